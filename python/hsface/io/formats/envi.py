"""ENVI: a text header beside a raw file, which is mapped."""

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsface.io.cube import Cube
from hsface.io.errors import Reading
from hsface.io.formats.tiff import read_tiff
from hsface.io.limits import MAX_HEADER_BYTES, MAX_HEADER_LINES, check_cube
from hsface.io.options import Hints
from hsface.io.text import read_text
from hsface.io.wavelengths import Wavelengths, from_names, to_nm

RAW_SUFFIXES = (
    "", ".raw", ".img", ".dat", ".bil", ".bip", ".bsq", ".bin", ".hyspex", ".cube", ".hsi",
    ".envi", ".float",
)  # fmt: skip
_TIFF_SUFFIXES = ("", ".tif", ".tiff")
_ORDERS = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}  # of (bands, lines, samples)
# The library reads on to the next line that ends in }, and so would swallow the keys between.
_AFTER_BRACE = re.compile(r"\}([ \t]*[;#].*|[^{}\n]+$)", re.MULTILINE)
# Free text, whose last line may look like a comment.
_DESCRIPTION = re.compile(r"description\s*=\s*\{[^{}]*\}")
Header = dict[str, Any]


def header_beside(raw: Path) -> Path | None:
    """`x.raw.hdr` or `x.hdr`, for `x.raw`."""
    names = [raw.name + ".hdr", raw.stem + ".hdr"]
    # Every TIFF of a large folder comes by here, so it is not listed for them.
    found = _beside(raw, names, search=raw.suffix.lower() in RAW_SUFFIXES[1:])
    return found[0] if found else None


def header_or_self(file: Path) -> Path:
    """The one name of a cube that may be given by its header or by its raw file."""
    return (header_beside(file) if file.suffix.lower() in RAW_SUFFIXES else None) or file


def files_beside(
    header: Path, suffixes: tuple[str, ...] = RAW_SUFFIXES + _TIFF_SUFFIXES[1:]
) -> list[Path]:
    """The files that the header may describe."""
    stem = header.name[:-4]
    return _beside(header, [stem + suffix for suffix in suffixes])


def describes_tiff(path: Path) -> bool:
    with Reading(path):
        return bool(_parse(path).get("file type") == "tiff")


def read_envi(path: Path, hints: Hints, raw: Path | None = None) -> Cube:
    """The cube that the header at `path` describes."""
    header = _parse(path)
    shape = tuple(_integer(header, key) for key in ("bands", "lines", "samples"))
    check_cube(shape)
    notes: tuple[str, ...] = ()
    if header.get("file type") == "tiff":
        tiff = raw or _data_file(path, _TIFF_SUFFIXES) or path.with_suffix(".tif")
        data = read_tiff(tiff, Hints(), colours_are_bands=True).data
    else:
        data, notes = _mapped(path, raw or _data_file(path, RAW_SUFFIXES), header, shape)
    given = hints.wavelengths is not None  # as they must be where the header's are wrong
    wavelengths, assumed = (None, ()) if given else _wavelengths(header, len(data))
    good = _numbers(header, "bbl", len(data))
    ignore_value = next(iter(_numbers(header, "data ignore value", 1)), None)
    [divisor] = _numbers(header, "reflectance scale factor", 1) or [1]
    bad_bands = tuple(band for band, flag in enumerate(good) if not flag)
    divisor = divisor if 0 < divisor < math.inf else 1
    return Cube(data, wavelengths, bad_bands, ignore_value, notes + assumed, divisor=divisor)


def _parse(path: Path) -> Header:
    from spectral.io import envi

    if path.stat().st_size > MAX_HEADER_BYTES:
        raise ValueError(f"it is above the limit of {MAX_HEADER_BYTES:,} bytes for an ENVI header")
    lines = _DESCRIPTION.sub("description = {}", read_text(path).lower()).strip().splitlines()
    if len(lines) > MAX_HEADER_LINES:
        raise ValueError(f"it is above the limit of {MAX_HEADER_LINES:,} lines for an ENVI header")
    lines = [line for line in map(str.strip, lines) if line and line[0] not in ";#"]
    if not lines or not lines[0].startswith("envi"):
        raise ValueError("it is not an ENVI header, whose first line is ENVI")
    text = _AFTER_BRACE.sub("}", "\n".join(["ENVI", *lines[1:], ""]))
    text = text.replace("=\n{", "= {").replace("µ", "u").replace("μ", "u").replace("\xa0", " ")
    # The library opens the header itself, in the locale's encoding, so it gets a plain copy.
    copy = os.memfd_create("header")  # which it closes
    os.pwrite(copy, text.encode("ascii", "replace"), 0)
    try:
        header = envi.read_envi_header(copy)
    except envi.EnviHeaderParsingError as error:
        raise ValueError("a { in it is never closed") from error
    return {
        " ".join(key.replace("_", " ").split()): (
            value.partition(";")[0].partition("#")[0].strip(' \t"')
            if isinstance(value, str)
            else value
        )
        for key, value in header.items()
    }


def _mapped(
    path: Path, raw: Path | None, header: Header, shape: tuple[int, ...]
) -> tuple[NDArray[Any], tuple[str, ...]]:
    dtype, offset = _dtype(header), _integer(header, "header offset", 0)
    interleave = header.get("interleave", "bsq" if shape[0] == 1 else "missing")
    if not (order := _ORDERS.get(str(interleave))):
        raise ValueError(f"its interleave is {interleave}, and must be bsq, bil or bip")
    if "spectral library" in header.get("file type", ""):
        raise ValueError("it is a spectral library, not a cube: export its spectra as CSV")
    for key in ("file compression", "major frame offsets", "minor frame offsets"):
        if any(_numbers(header, key)):
            raise ValueError(f"it uses {key}, which hsface does not read")
    needed = offset + math.prod(shape) * dtype.itemsize
    if raw is None:
        raise ValueError(
            f"it describes {needed:,} bytes, but 0 were found: "
            f"its raw file, such as {path.stem}.raw or {path.stem}.img, is missing. "
            "If it has another ending, give that file"
        )
    # Cameras add trailers, but a whole multiple means a wrong data type, which scrambles the cube.
    size = raw.stat().st_size
    if size < needed or (size > needed and (size - offset) % (needed - offset) == 0):
        raise ValueError(f"it describes {needed:,} bytes, but {raw} has {size:,}")
    notes = (
        [f"{raw.name} is {size - needed:,} bytes longer than described."] if size > needed else []
    )
    if "byte order" not in header and dtype.itemsize > 1:
        notes.append("The header gives no byte order, so little-endian was assumed.")
    stored = np.memmap(str(raw), dtype, "r", offset, tuple(shape[axis] for axis in order))
    return stored.transpose([order.index(axis) for axis in range(3)]), tuple(notes)


def _dtype(header: Header) -> np.dtype[Any]:
    from spectral.io.envi import envi_to_dtype

    code, order = _integer(header, "data type"), _integer(header, "byte order", 0)
    if (dtype := np.dtype(envi_to_dtype.get(str(code), "V"))).kind not in "fiu":
        raise ValueError(f"its data type, {code}, is not one of ENVI's real numbers")
    if order > 1:
        raise ValueError(f"its byte order is {order}, and must be 0 or 1")
    ordered: np.dtype[Any] = dtype.newbyteorder(">" if order else "<")
    return ordered


def _data_file(header: Path, suffixes: tuple[str, ...]) -> Path | None:
    """The largest file of the header's name: a smaller one holds notes or times."""
    files = files_beside(header, suffixes)
    if len(files) > 1:
        files.sort(key=os.path.getsize, reverse=True)
        if files[0].stat().st_size == files[1].stat().st_size and not files[0].samefile(files[1]):
            raise ValueError(f"it may describe {files[0].name} or {files[1].name}: give that file")
    return files[0] if files else None


def _beside(file: Path, names: list[str], search: bool = True) -> list[Path]:
    """The files with these names in any letter case, as on the camera's own computer."""
    start = str(file).removesuffix(file.name)
    found = [name for name in names if os.access(start + name, os.F_OK)]
    if files := [file.with_name(name) for name in found if os.path.isfile(start + name)]:
        return files
    if search:
        others = sorted(os.listdir(file.parent))
    else:
        others = [name[:-3] + suffix for name in names for suffix in ("HDR", "Hdr")]
    found = [other for name in map(str.lower, names) for other in others if other.lower() == name]
    return [file.with_name(name) for name in found if os.path.isfile(start + name)]


def _integer(header: Header, key: str, default: int | None = None) -> int:
    values = _numbers(header, key, 1)
    if not values:
        if default is None:
            raise ValueError(f"it does not give `{key}`")
        return default
    if values[0] < 0 or not values[0].is_integer():
        raise ValueError(f"its `{key}` must be a whole number from 0 up, not {header[key]}")
    return int(values[0])


def _numbers(header: Header, key: str, count: int | None = None) -> list[float]:
    if not (value := header.get(key)):
        return []
    try:
        numbers = [float(item) for item in ([value] if isinstance(value, str) else value) if item]
    except ValueError as error:
        raise ValueError(f"its `{key}` must hold numbers: {error}") from error
    if numbers and count not in (None, len(numbers)):
        raise ValueError(f"its `{key}` has {len(numbers)} values, where {count} are needed")
    return numbers


def _wavelengths(header: Header, bands: int) -> tuple[Wavelengths | None, tuple[str, ...]]:
    if values := _numbers(
        header, "wavelengths" if "wavelengths" in header else "wavelength", bands
    ):
        return to_nm(values, str(header.get("wavelength units", "")))
    names = header.get("band names", [])
    return from_names(names) if len(names) == bands else None, ()
