"""The readers' errors, and one way to say which file went wrong."""

from pathlib import Path
from types import TracebackType


class NoLabels(ValueError):
    """The path may hold samples, but does not say whose they are."""


class Reading:
    """Turns any failure inside it into a ValueError that names the file.

    On damaged files the format libraries raise a dozen kinds of error, KeyError among them.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        if not isinstance(error, Exception) or isinstance(error, _Named | NoLabels):
            return
        if isinstance(error, MemoryError):
            cause = "it needs more memory than is free"
        elif isinstance(error, ValueError | OSError):
            cause = getattr(error, "strerror", None) or str(error)
        else:
            cause = f"it is damaged ({error})"
        raise _Named(f"cannot read {self.path}: {cause}") from error


class _Named(ValueError):
    """Names its file already."""


def listed(names: list[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)


def sides(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))
