"""What the commands print: results on stdout, all else on stderr. Users' text stays plain."""

import contextlib
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from hsface.report.text import plain

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(text: str, style: str | None = None, console: Console = out) -> None:
    """Print one line, which the terminal may wrap."""
    console.print(plain(text), style=style, soft_wrap=True)


def note(text: str) -> None:
    """Print a line that is no part of the result."""
    say(text, "dim", err)


def warn(text: str) -> None:
    """Print a line that should change how the result is read."""
    say(f"Warning: {text}", "yellow", err)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. In a pipe or a file, each row stays on one line."""
    grid = Table(box=box.SIMPLE_HEAD)
    for heading in headings:
        grid.add_column(plain(heading), overflow="fold")
    for row in rows:
        grid.add_row(*map(plain, row))
    wide = Console(markup=False, emoji=False, highlight=False, width=sys.maxsize)
    (out if out.is_terminal else wide).print(grid)


def share(count: int, total: int) -> str:
    """A percentage, with the counts behind it."""
    return f"{count / total:.1%} ({count} of {total})"


@contextlib.contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on stderr, if that is a terminal. It pulses until it is told (done, total)."""
    from rich.progress import Progress  # help has no use for it

    with Progress(
        console=err, transient=True, redirect_stdout=False, disable=not err.is_terminal
    ) as bars:
        task = bars.add_task(label, total=None)
        yield lambda done, total: bars.update(task, completed=done, total=total)


def emit_json(result: object) -> None:
    """Print strict JSON. Arrays become lists, named tuples objects, paths text, and NaN null."""
    print(json.dumps(_jsonable(result), indent=2, default=str), flush=True)


def _jsonable(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): _jsonable(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
