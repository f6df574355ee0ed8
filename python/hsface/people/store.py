"""The file of a gallery of people: an `hk.Gallery` file with metadata. See docs/gallery.md."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

import hsface_kernels as hk
from hsface._large import slices

VERSION = "1"


@dataclass(frozen=True)
class Setup:
    """How samples become a gallery's vectors. The first enrolment settles it."""

    settings: dict[str, Any]  # KSRVS's
    feature_version: int
    size: list[int]  # height and width; empty for spectra
    max_side: int  # what the first files were shrunk to fit
    spectrum: list[float]  # all bands' wavelengths, or their numbers from 0
    good_bands: list[bool]
    bands: list[int]  # those in use
    filter_width: float | None
    level: float | None  # the usual magnitude of values; None for photographs without a model
    model: str | None  # its fingerprint
    model_paths: list[str]  # where it was last seen: from the gallery's folder, and from the root
    sample_shape: list[int]  # of what KSRVS describes


class Entry(NamedTuple):
    """One enrolled image."""

    name: str
    source: str
    digest: str


class Contents(NamedTuple):
    """A gallery as it was read: one entry for each row."""

    setup: Setup
    entries: list[Entry]
    rows: hk.Gallery

    @classmethod
    def read(cls, path: Path, verify: bool = True) -> Self:
        """Raises ValueError for a damaged, foreign or newer file. `verify` checks the rows too."""
        stamp(path)  # a missing file gets a plain message, and a pipe is never opened
        rows = hk.Gallery.open(path, verify=verify)
        if (version := rows.metadata.get("people_version")) is None:
            raise ValueError(f"{path} holds vectors, but it is not a gallery of people")
        if version != VERSION:
            raise ValueError(
                f"{path} has version {version} of the format for people, "
                f"but this release reads version {VERSION}: upgrade hsface-kernels"
            )
        try:
            setup = Setup(**json.loads(rows.metadata["setup"]))
            entries = [Entry(*entry) for entry in json.loads(rows.metadata["entries"])]
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged: its metadata is not a gallery's") from error
        if len(entries) != len(rows):
            raise ValueError(f"{path} is damaged: {len(entries)} names for {len(rows)} vectors")
        return cls(setup, entries, rows)

    def vectors(self, rows: Sequence[int]) -> Iterator[NDArray[Any]]:
        """These rows, a few at a time. The first piece is empty, and gives the width and dtype."""
        wanted = np.array(rows, np.int64)
        yield (none := self.rows.take(wanted[:0]))
        yield from (self.rows.take(wanted[part]) for part in slices(len(wanted), none.shape[1:]))


def by_person(entries: list[Entry]) -> dict[str, list[str]]:
    """The sources of each person's images, in the order of enrolment."""
    people: dict[str, list[str]] = {}
    for entry in entries:
        people.setdefault(entry.name, []).append(entry.source)
    return people


def extended(old: Contents | None, new: list[NDArray[Any]]) -> Iterator[NDArray[Any]]:
    """The pieces to `write` for the old rows and then the new ones, in the wider of their types."""
    rest = iter(new) if old is None else itertools.chain(old.vectors(range(len(old.rows))), new)
    first = next(rest)
    yield first.astype(np.result_type(first, *{piece.dtype for piece in new}))
    yield from rest


def stamp(path: Path) -> tuple[int, ...]:
    """Numbers that change whenever the file does."""
    if not path.is_file():
        if path.exists():
            raise ValueError(f"{path} is not a file, so it cannot be a gallery")
        raise FileNotFoundError(f"there is no gallery {path}")
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def write(path: Path, setup: Setup, entries: list[Entry], pieces: Iterator[NDArray[Any]]) -> None:
    """Replace the file in one step. The caller holds `locked(path)`."""
    metadata = {
        "people_version": VERSION,
        "setup": json.dumps(asdict(setup)),
        "entries": json.dumps(entries),
    }
    try:
        companion(path, "thresholds").unlink(missing_ok=True)
        hk.Gallery.write(path, pieces, metadata)
    except OSError as error:  # which would name the draft, or nothing
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for any other writer of this file."""
    # The lock file stays, empty: deleting it would let two writers lock two files.
    with FileLock(companion(path, "lock"), mode=0o600):
        yield


def companion(path: Path, kind: str) -> Path:
    """A hidden file beside the gallery itself, under whatever link that was named."""
    target = path.resolve()
    return target.with_name(f".{target.name}.{kind}")
