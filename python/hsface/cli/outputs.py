"""Writing results: checked before the long work, in one step, and never over a file unasked."""

import contextlib
import csv
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from numbers import Real
from pathlib import Path

from hsface.report.text import plain

_FORMULA_STARTS = ("=", "+", "-", "@")


def check_outputs(*paths: Path | None, force: bool, inputs: Iterable[object] = ()) -> None:
    """Raise unless each path can be written, is new or forced, and is none of the `inputs`."""
    seen, read = set(), {entry.resolve() for entry in inputs if isinstance(entry, Path)}
    for path in filter(None, paths):
        if (target := path.resolve()) in seen:
            raise ValueError(f"{path} is named for two outputs: give each its own file")
        if target in read:
            raise ValueError(f"{path} is an input: name another file to write")
        seen.add(target)
        if target.exists() and not target.is_file():
            kind = "a folder" if target.is_dir() else "not an ordinary file"
            raise ValueError(f"{path} is {kind}: name a file to write")
        if target.exists() and not force:
            raise FileExistsError(f"{path} exists: name a new file, or replace it with --force")
        if not target.parent.is_dir():
            raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
        with _naming(path):
            tempfile.TemporaryFile(dir=target.parent).close()


@contextlib.contextmanager
def draft_of(path: Path, *, force: bool) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only if the block succeeds."""
    target = path.resolve()
    with _naming(path), tempfile.TemporaryDirectory(dir=target.parent, prefix=".hsface-") as folder:
        yield (draft := Path(folder, target.name))
        check_outputs(path, force=force)  # another run may have written it meanwhile
        draft.replace(target)


def write_report(path: Path, page: str, *, force: bool) -> None:
    """Write a page for its owner alone: it names people, and may show their spectra or faces."""
    with draft_of(path, force=force) as draft:
        draft.write_text(page, "utf-8")
        draft.chmod(0o600)


def write_csv(path: Path, rows: Iterable[Sequence[object]], *, force: bool) -> None:
    """Write rows for a spreadsheet, where no text becomes a formula. None is an empty cell."""
    # Without the byte-order mark, Excel misreads every letter beyond ASCII.
    with (
        draft_of(path, force=force) as draft,
        draft.open("w", newline="", encoding="utf-8-sig") as file,
    ):
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_cell(value) for value in row] for row in rows)


def _cell(value: object) -> object:
    if value is None or isinstance(value, Real):
        return value
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """The system's errors would name the draft, which the user never heard of."""
    try:
        yield
    except OSError as error:
        if error.strerror is None:
            raise
        raise OSError(f"cannot write {path}: {error.strerror}") from error
