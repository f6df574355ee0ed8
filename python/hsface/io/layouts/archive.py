"""A labelled set that is already arrays, in one NPZ or MAT file."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsface.io.dataset import Dataset
from hsface.io.errors import NoLabels, sides
from hsface.io.formats.arrays import (
    choose,
    is_vector,
    listing,
    stored_wavelengths,
    with_axes,
)
from hsface.io.formats.axes import end_by_count, likely_end
from hsface.io.formats.variables import Variables, open_variables, short_name
from hsface.io.options import Hints
from hsface.io.storage import allocate, blocks
from hsface.io.text import tidy

_LABELS = ("labels", "label", "gnd", "y")


def holds_a_set(path: Path) -> bool:
    with open_variables(path) as variables:
        name = _named(variables, _LABELS)
        if name is None or math.prod(variables[name].shape) < 2:
            return "images" in map(short_name, variables)
        # Beside one cube, `y` is more likely its coordinates.
        return short_name(name) != "y" or "x" in map(short_name, with_axes(variables, 2))


def read_archive(path: Path, hints: Hints) -> Dataset:
    """The array `images`, and `labels`, `wavelengths` and `groups` if they are there."""
    with open_variables(path) as variables:
        labels, groups = _names(variables, _LABELS), _names(variables, ("groups", "group"))
        if labels is None and "images" not in map(short_name, variables):
            raise NoLabels(
                f"{path} needs the arrays images and labels, but has {listing(variables)}. "
                "If it is one scene, give the label_map option"
            )
        candidates = with_axes(variables, 2)
        named = [name for name in candidates if short_name(name) == "images"]
        images = variables[name := choose(variables, named or candidates, hints.variable)].load()
        wavelengths, notes = stored_wavelengths(variables, name, hints)
    if wavelengths is not None:
        hints = replace(hints, wavelengths=wavelengths)
    if path.suffix.lower() == ".mat":
        count = images.shape[0 if images.ndim == 2 else -1] if labels is None else len(labels)
        if images.ndim == 4 and images.shape[-1] == count:
            hints = replace(hints, band_axis=hints.band_axis or "last")
        stored = images.ndim
        if labels is not None and len(images) == images.shape[-1] == count > 1:
            end = "rows" if stored == 2 else "last axis"
            notes += (f"Both ends of {name} match the labels; samples were taken from its {end}.",)
        images = _samples_first(images, count, name == "fea" and hints.wavelengths is None)
        if images.ndim > stored:
            notes += ("Rows of fea were read as square images; with wavelengths they are spectra.",)
    if images.ndim == 4 and _band_end(images.shape[1:], hints) == "last":
        images = np.moveaxis(images, 3, 1)
    labels = np.full(len(images), "") if labels is None else labels
    _check(images, labels, groups, None if wavelengths is None else len(wavelengths))
    return Dataset(_as_float32(images), labels, wavelengths, groups=groups, notes=notes)


def _band_end(shape: tuple[int, ...], hints: Hints) -> str:
    end = hints.band_axis or end_by_count(shape, hints)
    if end is None and likely_end(shape) == "last":
        raise ValueError(
            f"its samples are {sides(shape)}, as if their bands were last: "
            "say first or last with the band_axis option"
        )
    return end or "first"


def _check(
    images: NDArray[Any],
    labels: NDArray[np.str_],
    groups: NDArray[np.str_] | None,
    bands: int | None,
) -> None:
    if not (2 <= images.ndim <= 4 and images.size) or len(images) != len(labels):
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
    vectors = {
        short_name(key): key for key, variable in variables.items() if is_vector(variable.shape)
    }
    return next((vectors[name] for name in names if name in vectors), None)


def _names(variables: Variables, names: tuple[str, ...]) -> NDArray[np.str_] | None:
    if (name := _named(variables, names)) is None:
        for key, variable in variables.items():
            if short_name(key) == names[0]:
                raise ValueError(
                    f"{key} is {sides(variable.shape)}, not one name or number for each sample"
                )
        return None
    _, kind, load, _ = variables[name]
    if kind not in ("numbers", "text", "cell"):
        raise ValueError(
            f"{name} holds {kind}, not numbers or text: save it as astype(str) or cellstr give it"
        )
    values = load().ravel()
    if kind == "cell":
        if any(np.size(cell) != 1 or np.asarray(cell).dtype.kind in "OV" for cell in values):
            raise ValueError(f"each cell of {name} must hold one name or one number")
        values = np.array([np.asarray(cell).item() for cell in values])
    if values.dtype.kind == "f":
        if not np.isfinite(values).all():
            raise ValueError(f"{name} holds NaN or infinity")
        if (values % 1 == 0).all():
            values = values.astype(np.int64)
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8")
    # MATLAB pads the rows of a text matrix with spaces.
    texts = [tidy(text) for text in values.astype(str).tolist()]
    if any(texts) and not all(texts):
        raise ValueError(f"{name} is empty for sample {texts.index('') + 1}")
    return np.array(texts, str)


def _samples_first(images: NDArray[Any], count: int, flattened: bool) -> NDArray[Any]:
    """MATLAB stacks images along the last axis."""
    if images.ndim == 2:
        images = images if len(images) == count else images.T
        side = math.isqrt(images.shape[1])
        # Deng Cai's face sets hold each square image in a row of `fea`, column by column.
        square = flattened and side * side == images.shape[1]
        return images.reshape(-1, side, side).swapaxes(1, 2) if square else images
    if images.shape[-1] != count or images.ndim > 4:
        return images
    return np.moveaxis(images, -1, 0)


def _as_float32(images: NDArray[Any]) -> NDArray[np.float32]:
    if images.dtype == np.float32 and images.flags.carray:
        return images
    result = allocate(images.shape)
    for part in blocks(result):
        result[part] = images[part]
    return result
