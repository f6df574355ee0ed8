"""From samples as they were read to what `KSRVS` takes."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from hsface._large import collect, slices
from hsface.bands import BandModel
from hsface.bands.camera import Camera
from hsface.io import Dataset
from hsface.people.matching import Bands

Progress = Callable[[int, int], None]

_USUAL_SIDE = 64


class Samples(NamedTuple):
    """Samples with their bands on axis 1, a photograph's one band included."""

    values: NDArray[Any]
    camera: Camera
    sources: list[str]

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
        return cls._checked(data.images, data.wavelengths, data.good_bands, sources)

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
        return Bands(model.camera, model.bands)

    def pieces(
        self, bands: Bands, owner: str, progress: Progress | None = None
    ) -> Iterator[NDArray[Any]]:
        """Those bands of a few samples at a time. Raises ValueError for one that is unusable."""
        pick = bands.among(self.camera, self.sources[0], owner)
        total = len(self.values)
        for part in slices(total, self.values.shape[1:]):
            piece = pick(self.values[part])
            _check_usable(piece, self.sources[part])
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
    ValueError, naming the file, for other wavelengths, a blank image, NaN or infinity.
    """
    samples = Samples.of(data)
    pieces = samples.pieces(samples.bands_for(model), "the model", progress)
    return collect((embedded(piece, model) for piece in pieces), len(samples.values))


def reading_side(model: BandModel | None = None) -> int:
    """The `max_side` beyond which larger images add nothing."""
    return max([_USUAL_SIDE, *(model.standardiser.size if model else ())])
