"""Finding the bands of a model or a gallery among those of a cube."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsface._estimator import Integers
from hsface.bands.camera import Camera
from hsface.bands.spectrum import Wavelengths

# In nm. People and cameras round wavelengths to whole nanometres.
_TOLERANCE = 0.5
_MOST_LISTED = 40


class Bands(NamedTuple):
    """The k bands in use, numbered among all those of a camera."""

    camera: Camera
    chosen: Integers
    level: float | None = None  # the usual magnitude of their values, if the units matter

    @property
    def spectrum(self) -> Wavelengths | None:
        """All of the camera's wavelengths, or None if its bands are only numbered."""
        return None if self.camera.numbered else self.camera.wavelengths

    @property
    def wavelengths(self) -> Wavelengths | None:
        """Those of the k bands."""
        return None if self.spectrum is None else self.spectrum[self.chosen]

    def __str__(self) -> str:
        total, text = len(self.camera.good), listed(len(self.chosen), self.wavelengths)
        if self.camera.filter_width is not None:
            return f"{text} from its filters, or all {listed(total, self.spectrum)}"
        return text if total == len(self.chosen) else f"{text}, chosen from {total}"

    def among(self, theirs: Camera, source: str, owner: str) -> "Pick":
        """How to get the k bands from the samples of another camera.

        Raises ValueError, calling those samples `source` and the user of these bands `owner`.
        """
        count, given = len(theirs.good), Bands(theirs, self.chosen).spectrum
        if given is None or self.spectrum is None:
            places = self._by_count(count)
            advice = "; give its wavelengths" * (self.spectrum is not None and count > 1)
        else:
            places = self._by_wavelength(given)
            repeats = len(np.unique(given)) < count
            advice = "; bands that share a wavelength cannot be told apart" * repeats
        if places is None:
            raise ValueError(
                f"{source} has {listed(count, given)}, but {owner} takes {self}{advice}"
            )
        if len(bad := places[~theirs.good[places]]):
            band = f"{bad[0] + 1}" if given is None else f"at {given[bad[0]]:g} nm"
            raise ValueError(
                f"{owner} needs the band {band}, which is bad in {source} or a file read with it"
            )
        return Pick(self, places, self._needs_filters(count))

    def seen(self) -> Integers:
        """The bands that reach the chosen ones through any filters."""
        if (responses := self.camera.responses) is None:
            return self.chosen
        return np.flatnonzero(responses[self.chosen].any(axis=0))

    def _needs_filters(self, count: int) -> bool:
        # Just k bands come from the k-band camera, whose filters have already acted.
        from_camera = count == len(self.chosen) < len(self.camera.good)
        return self.camera.filter_width is not None and not from_camera

    def _by_count(self, count: int) -> Integers | None:
        if count == len(self.camera.good):
            return self.seen()
        # Otherwise k bands could be in the spectrum's order or in rising order.
        rising = (np.diff(self.camera.wavelengths[self.chosen]) > 0).all()
        return np.arange(count) if count == len(self.chosen) and rising else None

    def _by_wavelength(self, given: Wavelengths) -> Integers | None:
        if np.array_equal(given.astype(np.float32), self.camera.wavelengths.astype(np.float32)):
            return self.seen()
        wanted = self.seen() if self._needs_filters(len(given)) else self.chosen
        offsets = np.abs(self.camera.wavelengths[wanted, None] - given)
        places, least = offsets.argmin(axis=1), offsets.min(axis=1, keepdims=True)
        one_each = (offsets == least).sum() == len(np.unique(places)) == len(places)
        return np.asarray(places) if one_each and least.max() <= _TOLERANCE else None


class Pick(NamedTuple):
    """Where some samples hold the bands that are needed."""

    bands: Bands
    places: Integers
    through_filters: bool

    def __call__(self, samples: NDArray[Any]) -> NDArray[Any]:
        """(n, bands, ...) -> (n, k, ...)."""
        if not self.through_filters:
            return samples[:, self.places]
        order = np.zeros(len(self.bands.camera.good), np.intp)  # no filter reads the rest
        order[self.bands.seen()] = self.places
        return self.bands.camera.record(samples[:, order], self.bands.chosen)


def listed(count: int, wavelengths: Wavelengths | None) -> str:
    """Bands in words, as in "3 bands at 450, 550, 650 nm"."""
    if wavelengths is None:
        return "one band" if count == 1 else f"{count} bands without wavelengths"
    entries = [f"{nm:g}" for nm in wavelengths]
    if count > _MOST_LISTED:
        entries[_MOST_LISTED // 2 : -_MOST_LISTED // 2] = ["..."]
    return f"{count} band{'s' * (count > 1)} at {', '.join(entries)} nm"
