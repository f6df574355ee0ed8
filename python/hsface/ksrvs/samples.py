"""From samples to the vectors that a gallery holds."""

import math
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from hsface._estimator import Floats
from hsface.ksrvs.features import gradient_vectors, mirror_order

# The paper's virtual sample, on grey levels up to _WHITE.
_ALPHA, _BETA, _WHITE = 2.0, 0.8, 255.0
# Smaller images, such as a scene's patches, have no edges to speak of.
LEAST_SIDE = 12
# Samples are worked on in pieces that stay in the cache.
_PIECE_VALUES, _MOST_PER_PIECE = 1 << 18, 32
_MOST_THREADS = 8  # more would mostly wait for the interpreter


class Recipe(NamedTuple):
    """How samples of one shape become vectors, with "auto" settled."""

    shape: tuple[int, ...]
    features: str
    virtual: str

    @classmethod
    def chosen(cls, shape: tuple[int, ...], features: str, virtual: str) -> Self:
        """Raises ValueError for a setting that is unknown, or needs images and has none."""
        if features not in ("auto", "gradients", "pixels"):
            raise ValueError(f"features must be 'auto', 'gradients' or 'pixels', not {features!r}")
        if virtual not in ("auto", "mirror", "noise", "none"):
            raise ValueError(
                f"virtual must be 'auto', 'mirror', 'noise' or 'none', not {virtual!r}"
            )
        if not 1 <= len(shape) <= 3 or 0 in shape:
            raise ValueError(f"X must be (n, d), (n, H, W) or (n, bands, H, W), not (n, *{shape})")
        if len(shape) == 1 and (features == "gradients" or virtual == "mirror"):
            setting = "features='gradients'" if features == "gradients" else "virtual='mirror'"
            raise ValueError(
                f"{setting} needs images, but X holds vectors: reshape it to (n, H, W)"
            )
        if features != "pixels" and _has_bands_last(shape):
            raise ValueError(
                f"samples of shape {shape} seem to have their bands or colours last: pass "
                "np.moveaxis(X, -1, 1) or, if the bands are first, features='pixels'"
            )
        if features == "auto":
            features = "gradients" if len(shape) > 1 and min(shape[-2:]) >= LEAST_SIDE else "pixels"
        if virtual == "auto":
            virtual = "mirror" if features == "gradients" else "none"
        return cls(shape, features, virtual)

    @property
    def copies(self) -> int:
        """Gallery rows for each sample."""
        return 1 if self.virtual == "none" else 2

    @property
    def width(self) -> int:
        """The length of a vector."""
        return math.prod(self.shape) if self.features == "pixels" else len(self._mirror_order())

    def describe(self, samples: NDArray[Any]) -> Floats:
        """Each sample's vector, from which its gallery rows follow."""
        return self._vectors(samples, 0, unit=False)

    def probe_rows(self, samples: NDArray[Any], first: int) -> Floats:
        """Each sample's unit vector. Errors count the samples from `first`."""
        return self._vectors(samples, first, unit=True)

    def gallery_rows(self, vectors: Floats, seed: int) -> Floats:
        """Unit rows: each described sample, followed by its virtual one."""
        rows = np.empty((len(vectors), self.copies, self.width), vectors.dtype)
        order = self._mirror_order()

        def fill(piece: slice) -> None:
            rows[piece, 0] = vectors[piece]
            if self.virtual == "noise":
                rows[piece, 1] = noise_copies(vectors[piece], seed)
            elif self.virtual == "mirror":
                rows[piece, 1] = vectors[piece].take(order, axis=1)
            to_unit_length_(rows[piece].reshape(-1, len(order)))

        _in_pieces(fill, vectors, torch.get_num_threads())
        return rows.reshape(-1, len(order))

    def _vectors(self, samples: NDArray[Any], first: int, unit: bool) -> Floats:
        wide = samples.dtype.kind == "f" and samples.itemsize >= 8
        dtype = np.float64 if wide else np.float32
        pixels = self.features == "pixels"
        vectors = np.empty((len(samples), self.width), dtype if pixels else np.float32)

        def describe(piece: slice) -> None:
            rows = pixel_vectors(samples[piece].astype(dtype, copy=False), first + piece.start)
            if not pixels:
                rows = gradient_vectors(rows.reshape(-1, *self.shape))
            vectors[piece] = to_unit_length_(rows) if unit else rows

        _in_pieces(describe, samples, threads=1 if pixels else torch.get_num_threads())
        return vectors

    def _mirror_order(self) -> NDArray[np.intp]:
        if self.features == "gradients":
            return mirror_order(self.shape)
        return np.arange(math.prod(self.shape)).reshape(self.shape)[..., ::-1].ravel()


def pixel_vectors(samples: Floats, first: int = 0) -> Floats:
    """Each sample as one row whose largest magnitude is 1, so that no square can overflow.

    An image of one value raises ValueError, which counts from `first`. A plain vector may be zero.
    """
    rows = samples.reshape(len(samples), -1)
    highest, lowest = rows.max(axis=1), rows.min(axis=1)
    if samples.ndim > 2 and len(blank := np.flatnonzero(highest == lowest)):
        raise ValueError(
            f"sample {first + blank[0]} of X is blank: all of its values are {highest[blank[0]]:g}"
        )
    peaks = np.maximum(highest, -lowest)
    scaled: Floats = np.divide(rows, np.where(peaks, peaks, 1)[:, None], order="C")
    return scaled


def noise_copies(rows: Floats, seed: int) -> Floats:
    """beta * x + alpha * gamma for each of `pixel_vectors`' rows, with gamma uniform in 0..1.

    A row's peak counts as white, so the noise is as faint on reflectances as on grey levels. Each
    row seeds its own noise, so the order of enrolment does not matter.
    """
    copies = _BETA * rows
    for row, copy in zip(rows, copies, strict=True):
        generator = np.random.default_rng([seed, zlib.crc32(row.astype("<f4").tobytes())])
        copy += _ALPHA / _WHITE * row.any() * generator.random(len(row), dtype=np.float32)
    return copies


def to_unit_length_(rows: Floats) -> Floats:
    """Scale the rows in place, and return them."""
    lengths = np.sqrt(np.vecdot(rows, rows))
    rows /= np.where(lengths, lengths, 1)[:, None]
    return rows


def _has_bands_last(shape: tuple[int, ...]) -> bool:
    if len(shape) != 3:
        return False
    return shape[2] < LEAST_SIDE <= min(shape[:2]) and 2 * shape[2] <= shape[1]


def _in_pieces(work: Callable[[slice], None], samples: NDArray[Any], threads: int) -> None:
    """Do the work on each piece of the samples. The earliest piece's error is the one raised."""
    step = min(max(1, _PIECE_VALUES // math.prod(samples.shape[1:])), _MOST_PER_PIECE)
    pieces = [slice(start, start + step) for start in range(0, len(samples), step)]
    with ThreadPoolExecutor(min(threads, _MOST_THREADS)) as pool:
        list((pool.map if min(threads, len(pieces)) > 1 else map)(work, pieces))
