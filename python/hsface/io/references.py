"""From counts to reflectance, by a white and a dark reference."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from hsface.io.cube import Cube
from hsface.io.errors import sides
from hsface.io.storage import allocate, blocks
from hsface.io.wavelengths import same


def as_float32(cube: Cube) -> Cube:
    """A copy with the header's scale factor applied, and NaN for what was not measured."""
    data, notes = allocate(cube.data.shape), cube.notes
    cube.copy_to(data)
    if cube.divisor != 1:
        data /= cube.divisor
        notes += (f"Values were divided by the header's scale factor, {cube.divisor:g}.",)
    return Cube(data, cube.wavelengths, cube.bad_bands, notes=notes)


def calibrated(counts: Cube, references: Mapping[str, Cube]) -> Cube:
    """(counts - dark) / (white - dark), and NaN where white is no brighter than dark."""
    cube = as_float32(counts)
    data = cube.data
    levels = {"dark": np.broadcast_to(np.float32(0), data.shape)}
    for name, reference in references.items():
        _check(cube, reference, name)
        level, how = _matched(reference.data, data.shape)
        levels[name] = np.broadcast_to(level, data.shape)
        cube.notes += (f"The {name} reference ({sides(reference.data.shape)}) was applied {how}.",)
    lit = 0
    for rows in blocks(data, 1):
        data[:, rows] -= levels["dark"][:, rows]
        if "white" in levels:
            span = levels["white"][:, rows] - levels["dark"][:, rows]
            data[:, rows] /= np.where(span > 0, span, np.float32("nan"))
            lit += int(np.count_nonzero(span > 0))
    if "white" in levels and lit < data.size / 2:
        raise ValueError("the white reference is mostly no brighter than the dark one")
    return cube


def _check(cube: Cube, reference: Cube, name: str) -> None:
    if len(reference.data) != len(cube.data):
        raise ValueError(
            f"it has {len(cube.data)} bands, but the {name} reference {len(reference.data)}"
        )
    known = cube.wavelengths is not None and reference.wavelengths is not None
    if known and not same(cube.wavelengths, reference.wavelengths):
        raise ValueError(f"its wavelengths are not those of the {name} reference")


def _matched(
    reference: NDArray[np.float32], shape: tuple[int, ...]
) -> tuple[NDArray[np.float32], str]:
    """The reference as it applies to a cube of this shape, and how."""
    if reference.shape == shape:
        return reference, "pixel by pixel"
    # A line scanner records a few lines of each reference, as wide as the scan.
    by_column = reference.shape[2] == shape[2]
    axes, measured = (1,) if by_column else (1, 2), np.isfinite(reference)
    total = reference.sum(axes, np.float64, keepdims=True, where=measured)
    with np.errstate(invalid="ignore"):
        mean = (total / measured.sum(axes, keepdims=True)).astype(np.float32)
    return mean, "column by column" if by_column else "as its mean spectrum"
