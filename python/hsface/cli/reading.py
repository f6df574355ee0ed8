"""From the reader options to data, with a progress bar, and what was passed over on stderr."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hsface.cli.options import Reader, as_typed
from hsface.cli.terminal import note, progress

if TYPE_CHECKING:
    from hsface.io import Dataset

_LISTED = 10


def read_set(path: Path, reader: Reader, *, quiet: bool = False, **sizes: Any) -> "Dataset":
    """`load_dataset`. `sizes` are its `max_side` or `size`. `quiet` leaves out the remarks."""
    from hsface.io import load_dataset

    with progress("Reading") as advance:
        data = load_dataset(path, **reader_options(reader), **sizes, progress=advance)
    return data if quiet else remarked(data)


def read_samples(
    paths: Sequence[Path], reader: Reader, *, quiet: bool = False, **sizes: Any
) -> "Dataset":
    """`load_samples`, likewise."""
    from hsface.io import load_samples

    with progress("Reading") as advance:
        data = load_samples(paths, **reader_options(reader), **sizes, progress=advance)
    return data if quiet else remarked(data)


def reader_options(reader: Reader) -> dict[str, Any]:
    """The options that were given, as `hsface.io` takes them."""
    return {name: value for name, value in vars(reader).items() if value is not None}


def remarked(data: "Dataset") -> "Dataset":
    """Print how the data were understood and what was skipped, and hand them on."""
    for remark in data.notes:
        note(as_typed(remark))
    for path, reason in zip(data.skipped[:_LISTED], data.reasons, strict=False):
        note(f"Skipped {path}: {as_typed(reason)}")
    if len(data.skipped) > _LISTED:
        note(f"Skipped {len(data.skipped) - _LISTED} more, which `hsface inspect` lists.")
    return data
