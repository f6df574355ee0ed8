"""Cubes, read one at a time, as one array of one size."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hsface.io.cube import Cube, fill_missing_
from hsface.io.dataset import Dataset
from hsface.io.errors import listed, sides
from hsface.io.options import Progress, Sizing
from hsface.io.storage import allocate
from hsface.io.wavelengths import Wavelengths, same


def stack(
    read: Callable[[int], Cube],
    paths: Sequence[Path],
    labels: NDArray[np.str_],
    sizing: Sizing,
    progress: Progress | None,
) -> Dataset:
    """The cubes `read(0)`, `read(1)`, ... at the commonest size; single bands as (n, H, W).

    Three of them suggest the size, so that a set is nearly always decoded once.
    """
    count = len(paths)
    early = {n: read(n) for n in sorted({0, count // 2, count - 1})}
    sizes = sorted(sizing.of(cube.data.shape) for cube in early.values())
    size = sizes[(len(sizes) - 1) // 2]
    while True:
        pile = _Pile(paths, size)
        for n in range(count):
            pile.add(n, early.pop(n) if n in early else read(n))
            if progress:
                progress(n + 1, count)
        votes: Counter[tuple[int, int]] = Counter()
        for shape, samples in pile.shapes.items():
            votes[sizing.of(shape)] += samples
        [(commonest, most)] = votes.most_common(1)
        if votes[size] == most:
            return pile.dataset(labels)
        size, progress = commonest, None


class _Pile:
    """The samples so far, and what they have in common."""

    images: NDArray[np.float32]
    wavelengths: Wavelengths | None

    def __init__(self, paths: Sequence[Path], size: tuple[int, int]) -> None:
        self.paths, self.size = paths, size
        self.shapes: Counter[tuple[int, ...]] = Counter()
        self.full_scales: list[int | None] = []
        self.bad_bands: set[int] = set()
        self.notes: dict[str, None] = {}
        self.filled = 0

    def add(self, n: int, cube: Cube) -> None:
        if n == 0:
            self.images = allocate((len(self.paths), len(cube.data), *self.size))
            self.wavelengths = cube.wavelengths
        self._check(n, cube)
        fits = cube.data.shape[1:] == self.size
        values = self.images[n] if fits else allocate(cube.data.shape)
        cube.copy_to(values)
        if cube.ignore_value is not None or cube.data.dtype.kind == "f":
            filled, empty = fill_missing_(values)
            if len(empty) == len(values):
                raise ValueError(f"{self.paths[n]} holds no measured value")
            self.filled += filled
            self.bad_bands.update(empty)
        if not fits:
            _resize(values, self.images[n])
        self.shapes[cube.data.shape[1:]] += 1
        self.full_scales.append(cube.full_scale)
        self.bad_bands.update(cube.bad_bands)
        self.notes.update(dict.fromkeys(cube.notes))

    def dataset(self, labels: NDArray[np.str_]) -> Dataset:
        notes = list(self.notes)
        if {255, 65535} <= set(self.full_scales):
            notes.append("8-bit images were scaled up to match the 16-bit ones.")
            for image, full_scale in zip(self.images, self.full_scales, strict=True):
                if full_scale == 255:
                    image *= 257
        if resized := len(self.paths) - self.shapes[self.size]:
            notes.append(f"{resized} of {len(self.paths)} were resized to {sides(self.size)}.")
        if self.filled:
            notes.append(f"{self.filled:,} values that were not measured took their band's mean.")
        good = ~np.isin(np.arange(self.images.shape[1]), list(self.bad_bands))
        plain = len(good) == 1 and self.wavelengths is None
        return Dataset(
            self.images[:, 0] if plain else self.images,
            labels,
            self.wavelengths,
            tuple(self.paths),
            good_bands=None if plain else good,
            notes=tuple(notes),
            sizes=dict(self.shapes.most_common()),
        )

    def _check(self, n: int, cube: Cube) -> None:
        if len(cube.data) != self.images.shape[1]:
            raise ValueError(
                f"the number of bands differs: {self.paths[n]} has {len(cube.data)}, "
                f"and {self.paths[0]} has {self.images.shape[1]}"
            )
        if not same(self.wavelengths, cube.wavelengths):
            raise ValueError(
                f"the wavelengths differ: {self.paths[n]} has {_listed(cube.wavelengths)}, "
                f"and {self.paths[0]} has {_listed(self.wavelengths)}. "
                "If the bands are the same, give them with the wavelengths option"
            )


def _listed(wavelengths: Wavelengths | None) -> str:
    return "none" if wavelengths is None else listed([f"{nm:g}" for nm in wavelengths], 40)


def _resize(cube: NDArray[np.float32], target: NDArray[np.float32]) -> None:
    """Block means where a whole factor gives the size, so `size` repeats what `max_side` did."""
    from PIL import Image

    size = target.shape[1:]
    by_blocks = Sizing(max(size)).of(cube.shape) == size
    factor = -(-max(cube.shape[1:]) // max(size))
    for band, slot in zip(cube, target, strict=True):
        image = Image.fromarray(band)
        if by_blocks:
            slot[:] = np.asarray(image.reduce(factor))
        else:
            slot[:] = np.asarray(image.resize((size[1], size[0]), Image.Resampling.BILINEAR))
