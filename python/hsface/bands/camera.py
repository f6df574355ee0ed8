"""What a camera with some of the data's bands, or with filters on them, would record."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hsface._estimator import Integers, Mask
from hsface._large import collect, pieces
from hsface.bands.spectrum import Wavelengths, checked_wavelengths, filter_responses


@dataclass(frozen=True, eq=False)
class Camera:
    """All bands of the data. What a bad one holds never reaches a result."""

    wavelengths: Wavelengths
    good: Mask
    filter_width: float | None = None

    @classmethod
    def checked(
        cls,
        count: int,
        wavelengths: ArrayLike | None,
        good_bands: ArrayLike | None,
        filter_width: float | None = None,
    ) -> Self:
        """From a user's settings for `count` bands. ENVI writes its mask as zeros and ones."""
        good = np.ones(count, bool) if good_bands is None else np.asarray(good_bands)
        if good.shape != (count,) or not np.isin(good, (0, 1)).all():
            raise ValueError(f"good_bands must be one True or False for each of {count} bands")
        if not good.any():
            raise ValueError("good_bands marks every band as bad")
        if filter_width is not None and not 0 < filter_width < np.inf:
            raise ValueError(f"filter_width must be positive and finite, not {filter_width}")
        width = None if filter_width is None else float(filter_width)
        return cls(checked_wavelengths(wavelengths, count), good.astype(bool), width)

    @property
    def numbered(self) -> bool:
        """Whether the bands have no wavelengths, so that their numbers stand for them."""
        return np.array_equal(self.wavelengths, np.arange(len(self.wavelengths)))

    @cached_property
    def responses(self) -> NDArray[np.float64] | None:
        """Row b weighs the bands as the filter on b does. None without filters."""
        if self.filter_width is None:
            return None
        return filter_responses(self.wavelengths, self.filter_width, self.good)

    def record(self, samples: NDArray[Any], bands: Integers) -> NDArray[Any]:
        """These good bands of any number of samples, through any filters."""
        return collect((self._record(piece, bands) for piece in pieces(samples)), len(samples))

    def record_all(self, piece: NDArray[Any]) -> NDArray[Any]:
        """Every band of a few samples, through any filters. A bad band becomes zero."""
        if self.responses is not None:
            return self._record(piece, np.arange(len(self.good)))
        if self.good.all():
            return piece
        return np.where(self.good.reshape(-1, *[1] * (piece.ndim - 2)), piece, False)

    def _record(self, piece: NDArray[Any], bands: Integers) -> NDArray[Any]:
        if self.responses is None:
            return piece[:, bands]
        used = self.responses[bands].any(axis=0)
        weights = self.responses[np.ix_(bands, used)].astype(np.result_type(piece, np.float32))
        seen: NDArray[Any] = weights @ piece[:, used].reshape(len(piece), used.sum(), -1)
        return seen.reshape(len(piece), -1, *piece.shape[2:])
