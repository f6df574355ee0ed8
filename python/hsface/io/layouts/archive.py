"""A labelled set that is already arrays, in one NPZ or MAT file."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsface.io.dataset import Dataset
from hsface.io.errors import NoLabels
from hsface.io.formats.arrays import (
    choose,
    is_vector,
    listing,
    stored_wavelengths,
    wavelength_variable,
    with_axes,
)
from hsface.io.formats.variables import Variables, open_variables
from hsface.io.storage import allocate, blocks

_LABELS = ("labels", "label", "gnd", "y")


def holds_a_set(path: Path) -> bool:
    with open_variables(path) as variables:
        name = _named(variables, _LABELS)
        if name is None or variables[name].kind == "char" or math.prod(variables[name].shape) < 2:
            return "images" in variables
        # Beside one cube, `y` is more likely its coordinates.
        return name.lower() != "y" or "x" in map(str.lower, with_axes(variables, 2))


def read_archive(path: Path, wanted: str | None) -> Dataset:
    """The array `images`, and `labels`, `wavelengths` and `groups` if they are there."""
    with open_variables(path) as variables:
        labels, groups = _names(variables, _LABELS), _names(variables, ("groups", "group"))
        if labels is None and "images" not in variables:
            raise NoLabels(
                f"{path} needs the arrays images and labels, but has {listing(variables)}. "
                "If it is one scene, give the label_map option"
            )
        candidates = with_axes(variables, 2)
        name = choose(variables, ["images"] if "images" in candidates else candidates, wanted)
        images = variables[name].load()
        wavelengths, notes = stored_wavelengths(variables)
        listed = wavelength_variable(variables)
    if path.suffix.lower() == ".mat":
        count = images.shape[0 if images.ndim == 2 else -1] if labels is None else len(labels)
        images = _samples_first(images, count, name == "fea" and not listed)
    labels = np.full(len(images), "") if labels is None else labels
    _check(images, labels, groups, math.prod(variables[listed].shape) if listed else None)
    return Dataset(_as_float32(images), labels, wavelengths, groups=groups, notes=notes)


def _check(
    images: NDArray[Any],
    labels: NDArray[np.str_],
    groups: NDArray[np.str_] | None,
    bands: int | None,
) -> None:
    usable = 2 <= images.ndim <= 4 and images.dtype.kind != "c" and images.size
    if not usable or len(images) != len(labels):
        raise ValueError(
            "it needs real images (n, ...) and labels (n,), "
            f"but has {images.dtype} {images.shape} and {labels.shape}"
        )
    if groups is not None and groups.shape != labels.shape:
        raise ValueError(f"it has {len(labels)} labels, but {len(groups)} groups")
    if bands not in (None, 1 if images.ndim == 3 else images.shape[1]):
        raise ValueError(
            f"it has {bands} wavelengths, but its images have shape {images.shape}: "
            "bands belong on axis 1 of (n, bands) or (n, bands, H, W)"
        )


def _named(variables: Variables, names: tuple[str, ...]) -> str | None:
    vectors = {key.lower(): key for key, variable in variables.items() if is_vector(variable.shape)}
    return next((vectors[name] for name in names if name in vectors), None)


def _names(variables: Variables, names: tuple[str, ...]) -> NDArray[np.str_] | None:
    if (name := _named(variables, names)) is None:
        return None
    _, kind, load = variables[name]
    if kind not in ("numbers", "text"):
        raise ValueError(f"it must hold plain arrays of numbers or text, but {name} holds {kind}")
    values = load().ravel()
    if values.dtype.kind == "f":
        if not np.isfinite(values).all():
            raise ValueError(f"{name} holds NaN or infinity")
        if (values % 1 == 0).all():
            values = values.astype(np.int64)
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8")
    # MATLAB pads the rows of a text matrix with spaces.
    return np.strings.strip(np.array(values.astype(str).tolist(), str))


def _samples_first(images: NDArray[Any], count: int, flattened: bool) -> NDArray[Any]:
    """MATLAB stacks images along the last axis, with the bands before it."""
    if images.ndim == 2:
        images = images if len(images) == count else images.T
        side = math.isqrt(images.shape[1])
        # Deng Cai's face sets hold each square image in a row of `fea`, column by column.
        square = flattened and side * side == images.shape[1]
        return images.reshape(-1, side, side).swapaxes(1, 2) if square else images
    if images.shape[-1] != count or images.ndim > 4:
        return images
    return images.transpose(2, 0, 1) if images.ndim == 3 else images.transpose(3, 2, 0, 1)


def _as_float32(images: NDArray[Any]) -> NDArray[np.float32]:
    if images.dtype == np.float32 and images.flags.carray:
        return images
    result = allocate(images.shape)
    for part in blocks(result):
        result[part] = images[part]
    return result
