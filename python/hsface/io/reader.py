"""One cube from any format, with the caller's wavelengths and references applied."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hsface.io.bands import read_bands
from hsface.io.cube import Cube
from hsface.io.errors import Reading, sides
from hsface.io.files import Listing, list_folder
from hsface.io.formats import arrays, envi, photograph, tiff, variables
from hsface.io.layouts.spectra import read_spectra, spectra_header
from hsface.io.limits import check_cube
from hsface.io.options import Hints, PathLike, Values
from hsface.io.storage import allocate, blocks
from hsface.io.text import TABLE_SUFFIXES, Table
from hsface.io.wavelengths import from_option, same


def read_cube(
    path: PathLike,
    *,
    wavelengths: Values | None = None,
    white: Values | None = None,
    dark: Values | None = None,
    variable: str | None = None,
    band_axis: str | None = None,
) -> Cube:
    """Read ENVI, MAT, TIFF, NPY, NPZ, a folder of bands or a photograph as (bands, H, W).

    `wavelengths` replaces the file's own: nm as numbers, "450,550", "400:720:10" or a file.
    With `white` or `dark`, files or arrays, values are (counts - dark) / (white - dark).
    `variable` names the array in a MAT or NPZ file, and `band_axis` ("first" or "last") the end
    of it that holds the bands. Raises FileNotFoundError, or ValueError naming the file and cause.
    """
    return Reader(wavelengths, white, dark, variable, band_axis).read(existing(path))


def existing(path: PathLike) -> Path:
    found = Path(path).expanduser()
    if not (found.is_file() or found.is_dir()):
        raise FileNotFoundError(f"there is no file or folder {found}")
    return found


class Reader:
    """Reads cubes under one set of options, whose own files it reads once."""

    def __init__(
        self,
        wavelengths: Values | None = None,
        white: Values | None = None,
        dark: Values | None = None,
        variable: str | None = None,
        band_axis: str | None = None,
    ) -> None:
        nm = None if wavelengths is None else from_option(wavelengths)
        self.hints = Hints(nm, variable, band_axis)
        given = {name: v for name, v in (("white", white), ("dark", dark)) if v is not None}
        self.references = {name: self._reference(value) for name, value in given.items()}
        self.reference_paths = [
            existing(v) for v in given.values() if isinstance(v, str | os.PathLike)
        ]

    def read(self, source: Path | Listing) -> Cube:
        with Reading(source.folder if isinstance(source, Listing) else source):
            return self.finish(_read_file(source, self.hints))

    def finish(self, cube: Cube) -> Cube:
        """The cube with the options applied."""
        if cube.data.dtype.kind not in "biuf":
            raise ValueError(f"it holds {cube.data.dtype.name}, not real numbers")
        check_cube(cube.data.shape)
        stored = cube.wavelengths
        if self.hints.wavelengths is not None:
            cube.wavelengths = self.hints.wavelengths
        if cube.wavelengths is not None and len(cube.wavelengths) != len(cube.data):
            raise ValueError(
                f"it has {len(cube.data)} bands, but there are {len(cube.wavelengths)} wavelengths"
            )
        for name, reference in self.references.items():
            if len(reference.data) != len(cube.data):
                raise ValueError(
                    f"it has {len(cube.data)} bands, but the {name} reference {len(reference.data)}"
                )
            known = stored is not None and reference.wavelengths is not None
            if known and not same(stored, reference.wavelengths):
                raise ValueError(f"its wavelengths are not those of the {name} reference")
        return self._calibrated(cube) if self.references or cube.divisor != 1 else cube

    def _reference(self, value: Values) -> Cube:
        if isinstance(value, str | os.PathLike):
            with Reading(path := existing(value)):
                cube = _read_reference(path, self.hints)
        elif (array := np.asarray(value)).ndim in (1, 3):
            cube = Cube(array if array.ndim == 3 else array[:, None, None])
        else:
            raise ValueError(f"a reference is (bands,) or (bands, H, W), not {array.shape}")
        data = allocate(cube.data.shape)
        cube.copy_to(data)
        data /= cube.divisor
        return Cube(data, cube.wavelengths)

    def _calibrated(self, cube: Cube) -> Cube:
        data, notes = allocate(cube.data.shape), list(cube.notes)
        cube.copy_to(data)
        if cube.divisor != 1:
            data /= cube.divisor
            notes.append(f"Values were divided by the header's scale factor, {cube.divisor:g}.")
        levels = {"dark": np.broadcast_to(np.float32(0), data.shape)}
        for name, reference in self.references.items():
            level, how = _matched(reference.data, data.shape)
            levels[name] = np.broadcast_to(level, data.shape)
            notes.append(f"The {name} reference ({sides(reference.data.shape)}) was applied {how}.")
        lit = 0
        for rows in blocks(data, 1) if self.references else ():
            data[:, rows] -= levels["dark"][:, rows]
            if "white" in levels:
                span = levels["white"][:, rows] - levels["dark"][:, rows]
                data[:, rows] /= np.where(span > 0, span, np.float32("nan"))
                lit += np.count_nonzero(span > 0)
        if "white" in levels and lit < data.size / 2:
            raise ValueError("the white reference is mostly no brighter than the dark one")
        return Cube(data, cube.wavelengths, cube.bad_bands, notes=tuple(notes))


def _matched(
    reference: NDArray[np.float32], shape: tuple[int, ...]
) -> tuple[NDArray[np.float32], str]:
    """The reference as it applies to a cube of this shape, and how."""
    if reference.shape == shape:
        return reference, "pixel by pixel"
    # A line scanner records a few lines of each reference, as wide as the scan.
    by_column = reference.shape[2] == shape[2]
    axes, measured = (1,) if by_column else (1, 2), np.isfinite(reference)
    total = reference.sum(axes, np.float64, keepdims=True, where=measured)
    with np.errstate(invalid="ignore"):
        mean = (total / measured.sum(axes, keepdims=True)).astype(np.float32)
    return mean, "column by column" if by_column else "as its mean spectrum"


def _read_reference(path: Path, hints: Hints) -> Cube:
    if path.suffix.lower() in TABLE_SUFFIXES:
        if (header := spectra_header(table := Table(path))) is None:
            raise ValueError("a reference spectrum needs a header such as wavelength,white")
        spectra = read_spectra(table, header)
        return Cube(spectra.images.mean(axis=0)[:, None, None], spectra.wavelengths)
    try:
        return _read_file(path, replace(hints, variable=None))
    except ValueError:
        # The variable option names the samples' array, and perhaps this one too.
        return _read_file(path, hints)


def _read_file(source: Path | Listing, hints: Hints) -> Cube:
    if isinstance(source, Listing):
        return read_bands(source, _read_band)
    suffix = source.suffix.lower()
    if suffix in photograph.SUFFIXES:
        return photograph.read_photograph(source)
    if source.is_dir():
        listing = list_folder(source)
        if listing.cubes:
            raise ValueError(
                f"it is a folder of cubes, not bands: give one, {listing.cubes[0].name}"
            )
        return read_bands(listing, _read_band)
    if suffix == ".hdr":
        return envi.read_envi(source)
    if suffix in variables.SUFFIXES:
        return arrays.read_array_cube(source, hints)
    if header := envi.header_beside(source):
        with Reading(header):
            if (
                suffix in envi.RAW_SUFFIXES
                or header.stem == source.name
                or envi.describes_tiff(header)
            ):
                return envi.read_envi(header, source)
    if suffix in tiff.SUFFIXES:
        return tiff.read_tiff(source, hints)
    if suffix and suffix in envi.RAW_SUFFIXES and not photograph.is_photograph(source):
        raise ValueError(f"raw data needs its ENVI header, {source.stem}.hdr, beside it")
    return photograph.read_photograph(source)


def _read_band(path: Path) -> Cube:
    with Reading(path):
        return _read_file(path, Hints())
