"""A cube among the variables of a MAT, NPZ or NPY file."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from hsface.io.cube import Cube
from hsface.io.errors import sides
from hsface.io.formats.axes import bands_first
from hsface.io.formats.variables import Variables, open_variables, short_name
from hsface.io.options import Hints
from hsface.io.wavelengths import Wavelengths, to_nm

POLYU = re.compile(r"HyperFaceCube_[FLR]_([^_]+)_.+\.mat", re.IGNORECASE)
_POLYU_WAVELENGTHS = np.linspace(400, 720, 33)
_WAVELENGTHS = re.compile(r"(wave_?lengths?|wl|wvl|wav|lambda|bands)(_?(nm|um))?", re.IGNORECASE)


def read_array_cube(path: Path, hints: Hints) -> Cube:
    with open_variables(path) as variables:
        # A file of one array has no name to choose by.
        wanted = None if path.suffix.lower() == ".npy" else hints.variable
        names = with_axes(variables, 3) or with_axes(variables, 2) or with_axes(variables, 1)
        names = [name for name in names if name != wavelength_variable(variables)]
        array = variables[name := choose(variables, names, wanted)].load()
        wavelengths, notes = stored_wavelengths(variables, name, hints)
    if array.ndim and is_vector(array.shape):
        return Cube(array.reshape(-1, 1, 1), wavelengths, notes=notes)  # one spectrum
    if wavelengths is None and POLYU.fullmatch(path.name) and array.shape[2:] == (33,):
        wavelengths = _POLYU_WAVELENGTHS.copy()
    if hints.wavelengths is None:
        hints = replace(hints, wavelengths=wavelengths)
    is_mat = path.suffix.lower() == ".mat"
    if is_mat and array.ndim == 2 and hints.band_axis != "first":
        array = array[..., None]  # MATLAB drops a last axis of length 1
        hints = replace(hints, band_axis="last")
    data, assumed = bands_first(array, hints, "last" if is_mat else None, by_shape=not is_mat)
    return Cube(data, wavelengths, notes=notes + assumed)


def with_axes(variables: Variables, axes: int) -> list[str]:
    """The arrays of numbers with at least this many axes. MATLAB's vectors count as having one."""
    return [
        name
        for name, (shape, kind, *_) in variables.items()
        if kind == "numbers" and (1 if is_vector(shape) else len(shape)) >= axes
    ]


def is_vector(shape: tuple[int, ...]) -> bool:
    return len(shape) < 2 or (len(shape) == 2 and min(shape) == 1)


def choose(variables: Variables, candidates: list[str], wanted: str | None) -> str:
    """The wanted variable, or else the only candidate."""
    if wanted is not None:
        if wanted not in with_axes(variables, 1):
            raise ValueError(
                f"it has no array of numbers named {wanted}, only {listing(variables)}"
            )
        return wanted
    if not candidates:
        raise ValueError(f"it has no images among its arrays of numbers: {listing(variables)}")
    if len(candidates) > 1:
        raise ValueError(f"it holds {listing(variables)}: choose one with the variable option")
    return candidates[0]


def listing(variables: Variables) -> str:
    described = (f"{name} ({sides(shape)} {kind})" for name, (shape, kind, *_) in variables.items())
    return ", ".join(described) or "nothing"


def stored_wavelengths(
    variables: Variables, images: str, hints: Hints
) -> tuple[Wavelengths | None, tuple[str, ...]]:
    """The wavelengths that go with the array `images`, unless the caller gave some."""
    if hints.wavelengths is not None or (name := wavelength_variable(variables, images)) is None:
        return None, ()
    return to_nm(np.array(variables[name].load()), short_name(name).replace("_", " "))


def wavelength_variable(variables: Variables, images: str = "") -> str | None:
    """Of several, the one in the same struct as `images`, and with the plainest name."""
    struct, ranks = images.rpartition(".")[0], {}
    for name in with_axes(variables, 1):
        shape, vague = variables[name].shape, short_name(name) in ("bands", "lambda")
        # A lone number named `bands` is their count, and one named `lambda` a setting.
        if (
            _WAVELENGTHS.fullmatch(short_name(name))
            and is_vector(shape)
            and math.prod(shape) > vague
        ):
            ranks[name] = (name.rpartition(".")[0] != struct, vague)
    return min(ranks, key=ranks.__getitem__, default=None)
