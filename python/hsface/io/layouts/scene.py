"""A scene with a label map, as one small patch around each labelled pixel."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsface.io.cube import Cube, all_finite, fill_missing_
from hsface.io.dataset import Dataset
from hsface.io.errors import Reading, sides
from hsface.io.formats import arrays, photograph, tiff, variables
from hsface.io.options import Values
from hsface.io.reader import Reader, existing
from hsface.io.storage import allocate, blocks

PATCH = 5


def patches(scene: NDArray[Any], positions: NDArray[np.intp]) -> NDArray[np.float32]:
    """(n, bands, 5, 5) around each (row, column) of (bands, H, W), mirrored at the edges."""
    rows, columns = (
        np.pad(np.arange(side), PATCH // 2, mode="reflect")[centres[:, None] + np.arange(PATCH)]
        for side, centres in zip(scene.shape[1:], positions.T, strict=True)
    )
    result = allocate((len(positions), len(scene), PATCH, PATCH))
    pixels = np.moveaxis(scene, 0, 2)
    for part in blocks(result):
        result[part] = np.moveaxis(pixels[rows[part, :, None], columns[part, None]], 3, 1)
    return result


def read_scene(cube: Cube, label_map: Values) -> Dataset:
    """Pixels of class 0 or less, and ignored ones, get no patch."""
    classes = _classes(label_map)
    if classes.shape != cube.data.shape[1:]:
        raise ValueError(
            f"the label map is {sides(classes.shape)}, and the scene {sides(cube.data.shape[1:])}"
        )
    labelled, notes = classes > 0, list(cube.notes)
    if cube.ignored is not None:
        notes.append(f"{np.sum(labelled & cube.ignored):,} labelled pixels lack values: left out.")
        labelled &= ~cube.ignored
    codes = classes[labelled]
    if not codes.size or (codes % 1 != 0).any():
        raise ValueError("a label map needs whole numbers: 0 for no label, and some above 0")
    scene, good = cube.data, cube.good_bands
    if cube.ignore_value is not None or not all_finite(scene):
        scene = allocate(cube.data.shape)
        cube.copy_to(scene)
        good[fill_missing_(scene)[1]] = False
    positions = np.argwhere(labelled)
    notes.append(f"Each sample is the {PATCH} x {PATCH} patch around a labelled pixel.")
    return Dataset(
        patches(scene, positions),
        np.array([str(code) for code in codes.astype(np.int64).tolist()]),
        cube.wavelengths,
        good_bands=good,
        positions=positions,
        notes=tuple(notes),
    )


def _classes(label_map: Values) -> NDArray[Any]:
    if not isinstance(label_map, str | os.PathLike):
        if (classes := np.asarray(label_map)).dtype.kind not in "biuf":
            raise ValueError(f"a label map needs whole numbers, not {classes.dtype.name}")
        return classes
    path = existing(label_map)
    with Reading(path):
        suffix = path.suffix.lower()
        if suffix in photograph.SUFFIXES or (suffix in tiff.SUFFIXES and tiff.is_picture(path)):
            return photograph.read_codes(path)
        if suffix in variables.SUFFIXES:
            with variables.open_variables(path) as found:
                maps = [name for name in arrays.with_axes(found, 2) if len(found[name].shape) == 2]
                if len(maps) != 1:
                    raise ValueError(f"a label map is one 2-D array, not {arrays.listing(found)}")
                return found[maps[0]].load()
        cube = Reader().read(path)
        if len(cube.data) > 1:
            raise ValueError(f"a label map has one band, not {len(cube.data)}")
        return np.where(cube.missing(slice(None))[0], 0, cube.data[0])
