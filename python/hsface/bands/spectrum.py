"""Wavelengths, the filters that would see them, and the rules that a choice of bands must obey."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hsface._estimator import Integers, Mask

Wavelengths = NDArray[np.float64]

# Wavelengths that are typed or converted from micrometres differ by rounding.
_ROUNDING = 1e-6


def checked_wavelengths(wavelengths: ArrayLike | None, count: int) -> Wavelengths:
    """One wavelength per band, in any order. Without any, a band's number stands for it."""
    if wavelengths is None:
        return np.arange(count, dtype=np.float64)
    values = np.array(wavelengths, np.float64)
    if values.shape != (count,):
        raise ValueError(f"wavelengths has shape {values.shape}, but X has {count} bands")
    if not np.isfinite(values).all():
        raise ValueError(f"wavelengths is not finite at band {np.isfinite(values).argmin()}")
    return values


def _spans(wavelengths: Wavelengths) -> Wavelengths:
    """The width that each band stands for. A gap in the spectrum adds none."""
    distinct, places, repeats = np.unique(wavelengths, return_inverse=True, return_counts=True)
    if len(distinct) == 1:
        return np.ones(len(wavelengths))
    gaps = np.pad(np.diff(distinct), 1, "edge")
    below, above = gaps[:-1], gaps[1:]
    spans: Wavelengths = np.minimum((below + above) / 2, 2 * np.minimum(below, above)) / repeats
    return spans[places]


def filter_responses(
    wavelengths: Wavelengths, width: float, good: Mask | None = None
) -> NDArray[np.float64]:
    """Row b weighs the bands as a Gaussian filter on b does, of this full width at half maximum.

    A bad band's row and column are zero.
    """
    offsets = (wavelengths[:, None] - wavelengths) / width
    responses = np.where(np.abs(offsets) <= 2, 2 ** (-4 * offsets**2), 0) * _spans(wavelengths)
    if good is not None:
        responses *= good & good[:, None]
    sums = responses.sum(axis=1, keepdims=True)
    return np.asarray(responses / np.where(sums, sums, 1))


def _entries(values: Any, name: str) -> list[Any]:
    if isinstance(values, Iterator):
        raise TypeError(f"{name} must be a list: an iterator would be empty at the next fit")
    return [] if values is None else [values] if np.isscalar(values) else list(values)


class Rules:
    """Which sets of k bands may be chosen. Raises ValueError, naming the cause, if none can."""

    def __init__(
        self,
        wavelengths: Wavelengths,
        varying: Mask,
        k: int,
        within: Sequence[float] | None = None,
        excluded: Iterable[Any] | None = None,
        required: Iterable[float] | None = None,
        spacing: float = 0.0,
        good: Mask | None = None,
    ) -> None:
        if not 0 <= spacing < math.inf:
            raise ValueError(f"min_spacing must be finite and at least 0, not {spacing}")
        self.k, self._wavelengths, self._spacing = k, wavelengths, spacing - _ROUNDING
        inside = np.ones_like(varying) if within is None else self._range(within, "band_range")
        bad = np.zeros_like(varying) if good is None else ~good
        barred = self._excluded(excluded)
        self.required = sorted(
            {self._band(value, "require") for value in _entries(required, "require")}
        )
        self.allowed: Mask = varying & inside & ~barred
        for faults, reason in (
            (bad, "is marked as bad"),
            (~varying, "is constant in X"),
            (~inside, "lies outside band_range"),
            (barred, "is also excluded"),
        ):
            if culprits := [band for band in self.required if faults[band]]:
                raise ValueError(f"the required band at {wavelengths[culprits[0]]:g} {reason}")
        self._check_room(varying, bad)

    def permit(self, bands: Sequence[int]) -> bool:
        """Whether these allowed bands are far enough apart, and leave room to reach k."""
        if self._spacing <= 0:
            return True
        taken = np.sort(self._wavelengths[list(bands)])
        return bool((np.diff(taken) >= self._spacing).all()) and self._most(bands) >= self.k

    def evenly_spaced(self, count: int) -> Integers:
        """The middle band of each of `count` equal runs of the allowed bands, by wavelength."""
        bands = np.flatnonzero(self.allowed)
        bands = bands[self._wavelengths[bands].argsort(kind="stable")]
        return np.sort(bands[(2 * np.arange(count) + 1) * len(bands) // (2 * count)])

    def _most(self, bands: Sequence[int]) -> int:
        """The size of the largest spaced set that holds these. Filling from the left finds it."""
        free = self._wavelengths[self.allowed]
        clear = np.abs(free[:, None] - self._wavelengths[list(bands)]) >= self._spacing
        count, last = len(bands), -math.inf
        for value in np.sort(free[clear.all(axis=1)]).tolist():
            if value - last >= self._spacing:
                count, last = count + 1, value
        return count

    def _excluded(self, excluded: Iterable[Any] | None) -> Mask:
        if isinstance(excluded, tuple) and list(map(np.ndim, excluded)) == [0, 0]:
            raise ValueError(
                f"exclude={excluded} is ambiguous: write [{excluded}] for the range, "
                f"or {list(excluded)} for two bands"
            )
        values, barred = self._wavelengths, np.zeros(len(self._wavelengths), bool)
        for entry in _entries(excluded, "exclude"):
            ends = entry if np.ndim(entry) else [values[self._band(entry, "exclude")]] * 2
            barred |= self._range(ends, "exclude")
        return barred

    def _check_room(self, varying: Mask, bad: Mask) -> None:
        asked, required = f"n_bands is {self.k}, but", np.sort(self._wavelengths[self.required])
        if self.k > varying.sum():
            raise ValueError(
                f"{asked} only {varying.sum()} {'good ' * int(bad.any())}bands of X vary"
            )
        if self.k > self.allowed.sum():
            raise ValueError(f"{asked} band_range and exclude leave {self.allowed.sum()} bands")
        if self.k < len(required):
            raise ValueError(f"{asked} {len(required)} bands are required")
        if len(close := np.flatnonzero(np.diff(required) < self._spacing)):
            first, second = required[close[0] : close[0] + 2]
            raise ValueError(
                f"the required bands at {first:g} and {second:g} are closer than min_spacing"
            )
        if not self.permit(self.required):
            raise ValueError(f"{asked} min_spacing leaves room for {self._most(self.required)}")

    def _band(self, value: float, name: str) -> int:
        """The band that covers this wavelength."""
        offsets = np.abs(self._wavelengths - value)
        band = int(offsets.argmin())
        if not offsets[band] <= _spans(self._wavelengths)[band] / 2 + _ROUNDING:
            raise ValueError(
                f"{name} names {value:g}, but the nearest band is at {self._wavelengths[band]:g}"
            )
        return band

    def _range(self, ends: Sequence[float], name: str) -> Mask:
        if np.shape(ends) != (2,) or not ends[0] <= ends[1]:
            raise ValueError(f"a range in {name} must be (lowest, highest), not {ends!r}")
        values = self._wavelengths
        covered = (values >= ends[0] - _ROUNDING) & (values <= ends[1] + _ROUNDING)
        if ends[1] < values.min() - _ROUNDING or ends[0] > values.max() + _ROUNDING:
            raise ValueError(
                f"{name} names {ends[0]:g} to {ends[1]:g}, "
                f"but the bands run from {values.min():g} to {values.max():g}"
            )
        return covered
