"""From samples as they were read to what `KSRVS` takes."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from hsface._large import collect, slices
from hsface.bands import BandModel
from hsface.bands.camera import Camera
from hsface.io import Dataset
from hsface.io.options import Progress
from hsface.people.matching import Bands

_USUAL_SIDE = 64
# More than exposure explains, and less than lies between counts and reflectance.
_MOST_GAIN = 40
# Crops of faces differ less in their proportions; portrait and landscape differ more.
_MOST_STRETCH = 1.5


class Samples(NamedTuple):
    """Samples with their bands on axis 1, a photograph's one band included."""

    values: NDArray[Any]
    camera: Camera
    sources: list[str]
    stored_sizes: tuple[tuple[int, ...], ...] = ()  # before they were resized

    @classmethod
    def of(
        cls,
        X: ArrayLike | Dataset,
        wavelengths: ArrayLike | None = None,
        sources: Sequence[Any] | None = None,
    ) -> Self:
        """From an array (n, d), (n, H, W) or (n, bands, H, W), or from a Dataset."""
        if not isinstance(X, Dataset):
            return cls._of_array(X, wavelengths, sources)
        if wavelengths is not None or sources is not None:
            raise TypeError("a Dataset has its own wavelengths and sources")
        return cls._of_dataset(X)

    @classmethod
    def _of_dataset(cls, data: Dataset) -> Self:
        """A file's path is its source. Those that share a file get "#1", "#2" and so on."""
        totals, seen, sources = Counter(data.paths), Counter[Any](), []
        for path in data.paths:
            seen[path] += 1
            sources.append(os.path.abspath(path) + f"#{seen[path]}" * (totals[path] > 1))
        samples = cls._checked(data.images, data.wavelengths, data.good_bands, sources)
        return samples._replace(stored_sizes=tuple(data.sizes))

    @classmethod
    def _of_array(
        cls, X: ArrayLike, wavelengths: ArrayLike | None, sources: Sequence[Any] | None
    ) -> Self:
        if np.ma.is_masked(X):
            raise ValueError("X has masked entries: fill or drop them first")
        values = check_array(X, allow_nd=True, ensure_all_finite=False)
        if sources is None:
            sources = [f"sample {n}" for n in range(len(values))]
        if isinstance(sources, str) or len(sources) != len(values):
            raise ValueError(f"sources must hold one text for each of the {len(values)} samples")
        return cls._checked(values, wavelengths, None, list(map(str, sources)))

    @classmethod
    def _checked(cls, values: NDArray[Any], nm: Any, good: Any, sources: list[str]) -> Self:
        if values.ndim > 4 or values.size == 0:
            raise ValueError(f"X must be (n, d), (n, H, W) or (n, bands, H, W), not {values.shape}")
        values = values[:, None] if values.ndim == 3 else values
        return cls(values, Camera.checked(values.shape[1], nm, good), sources)

    @property
    def size(self) -> tuple[int, ...]:
        """Height and width; () for spectra and other vectors."""
        return self.values.shape[2:]

    def bands_for(self, model: BandModel | None) -> Bands:
        """The model's bands or, without one, the good bands of these samples."""
        if model is None:
            return Bands(self.camera, np.flatnonzero(self.camera.good))
        if len(self.size) != len(model.standardiser.size):
            kinds = ("images", "spectra") if self.size else ("spectra", "images")
            raise ValueError(f"{self.sources[0]} holds {kinds[0]}, but the model takes {kinds[1]}")
        level = np.hypot(model.standardiser.mean, model.standardiser.scale).mean()
        return Bands(model.camera, model.bands, float(level))

    def check_proportions(self, owner: str) -> None:
        """Raise ValueError if resizing has distorted a face beyond recognition."""
        for height, width in self.stored_sizes if self.size else ():
            stretch = height * self.size[1] / (width * self.size[0])
            if max(stretch, 1 / stretch) > _MOST_STRETCH:
                others = " or a file read with it" * (len(self.stored_sizes) > 1)
                raise ValueError(
                    f"{self.sources[0]}{others} has {height} x {width} pixels (height x width), "
                    f"too far from the proportions of {owner}, {self.size[0]} x {self.size[1]}: "
                    "turn it upright, and crop it to the face like the others"
                )

    def pieces(
        self, bands: Bands, owner: str, progress: Progress | None = None
    ) -> Iterator[NDArray[Any]]:
        """Those bands of a few samples at a time. Raises ValueError for one that is unusable."""
        pick = bands.among(self.camera, self.sources[0], owner)
        total = len(self.values)
        for part in slices(total, self.values.shape[1:]):
            piece = pick(self.values[part])
            _check_usable(piece, self.sources[part])
            _check_units(piece, bands.level, self.sources[part.start], owner)
            yield piece
            if progress:
                progress(min(part.stop, total), total)


def _check_usable(piece: NDArray[Any], sources: list[str]) -> None:
    rows = piece.reshape(len(piece), -1)
    lowest, highest = rows.min(axis=1), rows.max(axis=1)
    if len(bad := np.flatnonzero(~(np.isfinite(lowest) & np.isfinite(highest)))):
        raise ValueError(f"{sources[bad[0]]} holds NaN or infinity")
    if piece.ndim > 2 and len(bad := np.flatnonzero(lowest == highest)):
        raise ValueError(f"{sources[bad[0]]} is blank: all of its values are {lowest[bad[0]]:g}")


def level_of(piece: NDArray[Any]) -> float:
    """The mean magnitude of the values."""
    return float(np.abs(piece, dtype=np.result_type(piece, np.float32)).mean())


def _check_units(piece: NDArray[Any], level: float | None, source: str, owner: str) -> None:
    if level and not level / _MOST_GAIN < (found := level_of(piece)) < level * _MOST_GAIN:
        raise ValueError(
            f"{source} has values of about {found:.3g}, but {owner} takes about {level:.3g}: "
            "give the same units, and --white and --dark either every time or never"
        )


def embedded(piece: NDArray[Any], model: BandModel | None) -> NDArray[Any]:
    """The model's embeddings of its k bands or, without one, the samples themselves."""
    if model is not None:
        return model.embed(piece)
    return piece[:, 0] if piece.ndim == 4 and piece.shape[1] == 1 else piece


def recogniser_input(
    data: Dataset, model: BandModel | None = None, progress: Progress | None = None
) -> NDArray[Any]:
    """X for `KSRVS`: the model's embeddings or, without one, the samples less their bad bands.

    The samples may hold all of the model's bands or just the k chosen ones, in any order. Raises
    ValueError, naming the file, for other wavelengths or units, a blank image, NaN or infinity.
    """
    samples = Samples.of(data)
    pieces = samples.pieces(samples.bands_for(model), "the model", progress)
    return collect((embedded(piece, model) for piece in pieces), len(samples.values))


def reading_side(model: BandModel | None = None) -> int:
    """The `max_side` beyond which larger images add nothing."""
    return max([_USUAL_SIDE, *(model.standardiser.size if model else ())])
