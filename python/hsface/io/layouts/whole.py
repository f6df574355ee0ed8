"""The caller's options, applied to a set that came as one array."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hsface.io.cube import Cube, all_finite
from hsface.io.dataset import Dataset
from hsface.io.options import Progress, Sizing
from hsface.io.reader import Reader
from hsface.io.stack import stack


def finish_set(
    data: Dataset, path: Path, reader: Reader, sizing: Sizing, progress: Progress | None
) -> Dataset:
    data = replace(data, paths=(path,) * len(data.labels))
    if data.images.ndim == 2:
        return _finish_spectra(data, reader)
    cubes = data.images if data.images.ndim == 4 else data.images[:, None]

    def read(n: int) -> Cube:
        bad = () if data.good_bands is None else tuple(np.flatnonzero(~data.good_bands).tolist())
        return reader.finish(Cube(cubes[n], data.wavelengths, bad))

    if sizing.of(cubes.shape) == cubes.shape[2:] and not reader.references and all_finite(cubes):
        first, data = read(0), replace(data, sizes={cubes.shape[2:]: len(cubes)})
        if data.images.ndim == 3 and first.wavelengths is None:
            return data
        return replace(
            data, images=cubes, wavelengths=first.wavelengths, good_bands=first.good_bands
        )
    new = stack(read, data.paths, data.labels, sizing, progress)
    notes = data.notes + new.notes
    return replace(new, groups=data.groups, positions=data.positions, notes=notes)


def _finish_spectra(data: Dataset, reader: Reader) -> Dataset:
    if reader.references or reader.hints.wavelengths is not None:
        cube = reader.finish(Cube(data.images.T[..., None], data.wavelengths))
        images, notes = np.ascontiguousarray(cube.data[..., 0].T), data.notes + cube.notes
        data = replace(data, images=images, wavelengths=cube.wavelengths, notes=notes)
    good = np.ones(data.images.shape[1], bool)
    if not all_finite(data.images):
        finite = np.isfinite(data.images)
        good[:] = finite.any(axis=0)
        if not good.any() or not finite[:, good].all():
            sample = np.argmin(finite[:, good].all(axis=1))
            raise ValueError(f"sample {sample + 1} ({data.labels[sample]}) holds NaN or infinity")
        data.images[:, ~good] = 0
    return replace(data, good_bands=good)
