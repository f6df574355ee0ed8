"""A labelled set, and how it was understood."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples, with the label and file of each, and what was passed over."""

    images: NDArray[np.float32]  # (n, d), (n, H, W) or (n, bands, H, W); np.memmap when large
    labels: NDArray[np.str_]  # "" for a sample that has none
    wavelengths: NDArray[np.float64] | None = None  # in nm
    paths: tuple[Path, ...] = ()
    skipped: tuple[Path, ...] = ()
    reasons: tuple[str, ...] = ()  # one for each skipped path
    good_bands: NDArray[np.bool_] | None = None  # None for photographs
    groups: NDArray[np.str_] | None = None  # samples of one group are not independent
    positions: NDArray[np.intp] | None = None  # (n, 2): each patch's row and column in its scene
    layout: str = ""
    notes: tuple[str, ...] = ()
    sizes: dict[tuple[int, ...], int] = field(default_factory=dict)  # samples by (H, W) as stored
