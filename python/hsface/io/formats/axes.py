"""Which end of a bare array holds the bands."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsface.io.errors import sides
from hsface.io.options import Hints

_FEW_BANDS = 40


def bands_first(
    array: NDArray[Any], hints: Hints, usual: str | None = None, *, by_shape: bool = True
) -> tuple[NDArray[Any], tuple[str, ...]]:
    """The array as (bands, H, W), and a note if that took a judgement.

    The option decides, then the number of wavelengths, then the shape, then the `usual` end.
    """
    if array.ndim == 2:
        return array[None], ()
    if array.ndim != 3:
        raise ValueError(
            f"its array is {sides(array.shape) or 'one number'}, but a cube has 3 axes"
        )
    end, notes = hints.band_axis or end_by_count(array.shape, hints), list[str]()
    if end is None:
        end = (likely_end(array.shape) if by_shape else None) or usual
        if end is None:
            raise ValueError(
                f"the bands of its {sides(array.shape)} array may be first or last: "
                "give the band_axis option, or the wavelengths option"
            )
        notes.append(f"Bands were taken from the {end} axis; the band_axis option changes that.")
    return (array if end == "first" else np.moveaxis(array, 2, 0)), tuple(notes)


def end_by_count(shape: tuple[int, ...], hints: Hints) -> str | None:
    if hints.wavelengths is None or shape[0] == shape[2]:
        return None
    return {shape[0]: "first", shape[2]: "last"}.get(len(hints.wavelengths))


def likely_end(shape: tuple[int, ...]) -> str | None:
    """The end that leaves a square image, or is the shortest axis and leaves a far squarer one."""
    for end, (bands, middle, far) in (("first", shape), ("last", shape[::-1])):
        if middle == far != bands:
            return end
        # A camera's hundreds of bands are easily taken for the side of a cropped image.
        few = bands <= max(_FEW_BANDS, min(middle, far) / 3)
        shortest = few and 0 < bands < min(middle, far)
        if shortest and middle / bands > 1.25 * max(middle / far, far / middle):
            return end
    return None
