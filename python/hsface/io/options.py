"""What the caller said about how to read."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from numpy.typing import ArrayLike

from hsface.io.wavelengths import Wavelengths

PathLike = str | os.PathLike[str]
Values = ArrayLike | os.PathLike[str]  # numbers, or the path of a file that holds them
Progress = Callable[[int, int], None]
FOLDER_LAYOUTS = ("people", "sessions", "bands", "uwa", "polyu", "yale")
LAYOUTS = (*FOLDER_LAYOUTS, "manifest", "spectra", "arrays", "scene")


@dataclass(frozen=True, eq=False)
class Hints:
    """What a file may not tell about its cube."""

    wavelengths: Wavelengths | None = None
    variable: str | None = None
    band_axis: str | None = None

    def __post_init__(self) -> None:
        if self.band_axis not in (None, "first", "last"):
            raise ValueError(f"band_axis must be first or last, not {self.band_axis!r}")


@dataclass(frozen=True)
class Sizing:
    """How large the images of a set are to be."""

    max_side: int | None = None
    size: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.max_side is not None and self.max_side < 1:
            raise ValueError(f"max_side must be at least 1, not {self.max_side}")
        if self.size is not None and (len(self.size) != 2 or min(self.size) < 1):
            raise ValueError(f"size must be a height and a width of at least 1, not {self.size}")

    def of(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """The size that an image of this shape would take alone."""
        height, width = self.size or shape[-2:]
        if self.size or self.max_side is None:
            return height, width
        factor = -(-max(height, width) // self.max_side)
        return -(-height // factor), -(-width // factor)
