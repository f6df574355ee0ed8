"""One cube from any format, with the caller's wavelengths and references applied."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from hsface.io.bands import Bands, bands_in, read_bands
from hsface.io.cube import Cube
from hsface.io.errors import Reading, listed
from hsface.io.formats import arrays, envi, photograph, tiff, variables
from hsface.io.layouts.spectra import read_spectra, spectra_header
from hsface.io.limits import allowed_bytes, check_cube, check_expansion
from hsface.io.options import Hints, PathLike, Values
from hsface.io.references import as_float32, calibrated
from hsface.io.text import TABLE_SUFFIXES, Table
from hsface.io.wavelengths import from_option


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
    found = (path if isinstance(path, Path) else Path(path)).expanduser()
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
        self._decoded, self._sources, self._stored = 0, list[Path](), 0

    def read(self, source: Path | Bands) -> Cube:
        with Reading(source.folder if isinstance(source, Bands) else source):
            if isinstance(source, Bands):
                cube, files = read_bands(source, _read_band), source.files
            else:
                cube, files = _read_file(source, self.hints), [source]
            self._count(files, cube.data.nbytes)
            return self.finish(cube)

    def finish(self, cube: Cube) -> Cube:
        """The cube with the options applied."""
        if cube.data.dtype.kind not in "biuf":
            raise ValueError(f"it holds {cube.data.dtype.name}, not real numbers")
        check_cube(cube.data.shape)
        if self.references:
            cube = calibrated(cube, self.references)
        elif cube.divisor != 1:
            cube = as_float32(cube)
        if self.hints.wavelengths is not None:
            cube.wavelengths = self.hints.wavelengths
        if cube.wavelengths is not None and len(cube.wavelengths) != len(cube.data):
            raise ValueError(
                f"it has {len(cube.data)} bands, but there are {len(cube.wavelengths)} wavelengths"
            )
        return cube

    def _count(self, files: list[Path], decoded: int) -> None:
        """Many small files may together expand no further than one of their total size."""
        self._decoded += decoded
        self._sources += files
        while self._sources and self._decoded > allowed_bytes(self._stored):
            self._stored += _stored_bytes(self._sources.pop())
        check_expansion((self._decoded,), 1, self._stored, "the set's first")

    def _reference(self, value: Values) -> Cube:
        if isinstance(value, str | os.PathLike):
            with Reading(path := existing(value)):
                cube = _read_reference(path, self.hints)
        elif (array := np.asarray(value)).ndim in (1, 3):
            cube = Cube(array if array.ndim == 3 else array[:, None, None])
        else:
            raise ValueError(f"a reference is (bands,) or (bands, H, W), not {array.shape}")
        return as_float32(cube)


def _stored_bytes(path: Path) -> int:
    if path.is_dir():
        return sum(map(_stored_bytes, bands_in(path).files))
    files = envi.files_beside(path) if path.suffix.lower() == ".hdr" else [path]
    return sum(file.stat().st_size for file in files)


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


def _read_file(source: Path, hints: Hints) -> Cube:
    suffix = source.suffix.lower()
    if suffix in photograph.SUFFIXES:
        return photograph.read_photograph(source)
    if source.is_dir():
        cube = read_bands(bands := bands_in(source), _read_band)
        if strays := [path.name for path in bands.strays]:
            cube.notes += (f"Not named as the bands are, and left out: {listed(strays)}.",)
        return cube
    if suffix == ".hdr":
        return envi.read_envi(source, hints)
    if suffix in variables.SUFFIXES:
        return arrays.read_array_cube(source, hints)
    if header := envi.header_beside(source):
        with Reading(header):
            # A TIFF beside a header is more often its preview than its data.
            if suffix not in tiff.SUFFIXES or envi.describes_tiff(header):
                return envi.read_envi(header, hints, source)
    if suffix in tiff.SUFFIXES:
        return tiff.read_tiff(source, hints)
    if suffix and suffix in envi.RAW_SUFFIXES and not photograph.is_photograph(source):
        raise ValueError(f"raw data needs its ENVI header, {source.stem}.hdr, beside it")
    return photograph.read_photograph(source)


def _read_band(path: Path) -> Cube:
    with Reading(path):
        return _read_file(path, Hints())
