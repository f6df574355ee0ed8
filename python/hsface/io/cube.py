"""A cube, and what its file says about it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsface.io.storage import blocks

_CACHED_BYTES = 2**26


@dataclass(eq=False)
class Cube:
    """One image in each of several bands."""

    data: NDArray[Any]  # (bands, H, W); read-only where it maps the file
    wavelengths: NDArray[np.float64] | None = None  # in nm, in the order of the bands
    bad_bands: tuple[int, ...] = ()
    ignore_value: float | None = None  # stands for "not measured", as NaN always does
    notes: tuple[str, ...] = ()  # how the file was understood
    full_scale: int | None = None  # white in an 8-bit or a 16-bit image
    divisor: float = 1  # still to be applied to `data`; always 1 after `read_cube`

    @property
    def good_bands(self) -> NDArray[np.bool_]:
        """False for each band that the file marks as bad."""
        good = np.ones(len(self.data), bool)
        good[list(self.bad_bands)] = False
        return good

    @cached_property
    def ignored(self) -> NDArray[np.bool_] | None:
        """(H, W): the pixels that lack a value in a usable band, or None if there are none."""
        if self.ignore_value is None and self.data.dtype.kind != "f":
            return None
        measured = np.zeros(len(self.data), bool)
        for rows in blocks(self.data, 1):
            measured |= ~self.missing(rows).all(axis=(1, 2))
        usable = self.good_bands & measured if measured.any() else self.good_bands
        mask = np.vstack([self.missing(rows)[usable].any(axis=0) for rows in blocks(self.data, 1)])
        return mask if mask.any() else None

    def missing(self, rows: slice) -> NDArray[np.bool_]:
        """Which values of these rows were not measured."""
        values = self.data[:, rows]
        absent: NDArray[np.bool_] = ~np.isfinite(values)
        if self.ignore_value is not None:
            with np.errstate(over="ignore"):
                absent |= values == self.ignore_value
        return absent

    def copy_to(self, target: NDArray[np.float32]) -> None:
        """Write the values as float32, with NaN for the ignore value."""
        # Blocks of lines make BIP 3 times faster, and take one pass over a large BIL file.
        band, line, pixel = self.data.strides  # a photograph's `band` is 0
        by_lines = line > max(band, pixel) and (
            0 < band < pixel or self.data.nbytes > _CACHED_BYTES
        )
        with np.errstate(over="ignore"):  # the lowest float64 is a common ignore value
            for rows in blocks(self.data, 1) if by_lines else [slice(None)]:
                target[:, rows] = self.data[:, rows]
        for rows in blocks(self.data, 1) if self.ignore_value is not None else ():
            target[:, rows][self.missing(rows)] = np.nan


def fill_missing_(data: NDArray[np.float32]) -> tuple[int, list[int]]:
    """Give each NaN or infinity the mean of the rest of its band, which leaves that mean alone.

    Returns how many values were filled, and the bands that had none at all and are now 0.
    """
    if all_finite(data):
        return 0, []
    filled, empty = 0, []
    for number, band in enumerate(data):
        missing = ~np.isfinite(band)
        if missing.all():
            band[...] = 0
            empty.append(number)
        elif missing.any():
            band[missing] = band.mean(where=~missing, dtype=np.float64)
            filled += int(missing.sum())
    return filled, empty


def all_finite(data: NDArray[Any]) -> bool:
    return data.dtype.kind != "f" or all(np.isfinite(data[part]).all() for part in blocks(data))
