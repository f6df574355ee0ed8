"""From the reader options to data, with a progress bar, and what was passed over on stderr."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from hsface.cli.options import Reader
from hsface.cli.terminal import note, progress

if TYPE_CHECKING:
    from hsface.io import Dataset

_LISTED = 10
_MOST_STEPS = 100_000


def read_set(path: Path, reader: Reader, *, quiet: bool = False, **sizes: Any) -> "Dataset":
    """`load_dataset`. `sizes` are its `max_side` or `size`. `quiet` leaves out the remarks."""
    from hsface.io import load_dataset

    with progress("Reading") as advance:
        data = load_dataset(path, **reader_options(reader), **sizes, progress=advance)
    return data if quiet else _remarked(data)


def read_samples(
    paths: Sequence[Path], reader: Reader, *, quiet: bool = False, **sizes: Any
) -> "Dataset":
    """`load_samples`, likewise."""
    from hsface.io import load_samples

    with progress("Reading") as advance:
        data = load_samples(paths, **reader_options(reader), **sizes, progress=advance)
    return data if quiet else _remarked(data)


def reader_options(reader: Reader) -> dict[str, Any]:
    """The options that were given, as `hsface.io` takes them."""
    given = {name: value for name, value in vars(reader).items() if value is not None}
    if reader.wavelengths is not None:
        given["wavelengths"] = _wavelengths(reader.wavelengths)
    return given


def _wavelengths(text: str) -> list[float]:
    try:
        if ":" not in text:
            return [float(entry) for entry in re.split(r"[,;\s]+", text.strip(", "))]
        first, last, step = map(float, text.split(":"))
        steps = round((last - first) / step)
        if 0 < steps <= _MOST_STEPS and math.isclose(first + steps * step, last):
            return [first + step * band for band in range(steps + 1)]
        problem = f"steps of {step:g} do not lead from {first:g} to {last:g}"
    except (ValueError, ArithmeticError):
        problem = f"cannot read {text!r}"
    raise typer.BadParameter(
        f"{problem}. Write FIRST:LAST:STEP, as in 400:720:10, or a list, as in 450,550,650.",
        param_hint="--wavelengths",
    )


def _remarked(data: "Dataset") -> "Dataset":
    for remark in data.notes:
        note(remark)
    for path, reason in zip(data.skipped[:_LISTED], data.reasons, strict=False):
        note(f"Skipped {path}: {reason}")
    if len(data.skipped) > _LISTED:
        note(f"Skipped {len(data.skipped) - _LISTED} more, which `hsface inspect` lists.")
    return data
