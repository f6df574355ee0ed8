"""A folder with one image for each band."""

import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hsface.io.cube import Cube
from hsface.io.errors import sides
from hsface.io.files import Listing, is_cube, list_folder, samples_in
from hsface.io.limits import check_expansion
from hsface.io.storage import allocate
from hsface.io.wavelengths import IN_NAME, Wavelengths, from_names

UWA_SESSION = re.compile(r"HyperSpec_Face_Session[ _]?\d+", re.IGNORECASE)
_UWA_BAND = re.compile(r"F_(\d\d)\.\w+", re.IGNORECASE)
_UWA_BANDS = 33
_NUMBERED = re.compile(r"(?<![a-z])band[-_ ]?(\d+)")
_MARK = re.compile(f"{_NUMBERED.pattern}|{IN_NAME.pattern}")
_NO_BAND = re.compile(r"white|dark|preview|thumb|rgb|mask")


class Bands(NamedTuple):
    folder: Path
    files: list[Path]  # in the order of the bands
    wavelengths: Wavelengths | None
    numbers: tuple[int, ...]  # from names such as band_7, if all have one
    strays: list[Path]  # images that are not named as the bands are
    skipped: dict[Path, str]  # all the rest of the folder, and why


def is_uwa(listing: Listing) -> bool:
    count = sum(bool(_UWA_BAND.fullmatch(path.name)) for path in listing.images)
    session = os.path.basename(os.path.dirname(os.path.abspath(listing.folder))) if count else ""
    return count == _UWA_BANDS or bool(UWA_SESSION.fullmatch(session))


def named_as_bands(listing: Listing) -> bool:
    """Whether most images have names such as band_7 or 450nm, with no cube beside them."""
    images = listing.images or listing.cubes
    named = sum(bool(_MARK.search(path.name.lower())) for path in images)
    return named >= max(2, len(images) / 2) and not any(map(is_cube, listing.cubes))


def bands_in(folder: Path) -> Bands:
    """The bands of a folder that was given as one cube."""
    listing = list_folder(folder)
    if any(map(is_cube, listing.cubes)):
        first = (samples_in(listing) or listing.cubes)[0]
        raise ValueError(f"it is a folder of cubes, not bands: give one, {first.name}")
    if listing.folders and len(listing.images or listing.cubes) < 2:
        raise ValueError("it holds other folders, not one image for each band")
    return find_bands(listing)


def find_bands(listing: Listing) -> Bands:
    """The images of the folder that are bands or, if it has no images, its arrays."""
    images = listing.images or listing.cubes
    if not images:
        raise ValueError("it holds no images, and a folder is read as one image for each band")
    files, numbers = _without_strays(images), tuple[int, ...]()
    wavelengths = from_names([path.stem for path in files])
    if all(_UWA_BAND.fullmatch(path.name) for path in files) and is_uwa(listing):
        wavelengths = np.array([390.0 + 10 * int(path.stem[2:]) for path in files])
    elif wavelengths is not None:
        files, wavelengths = [files[n] for n in np.argsort(wavelengths)], np.sort(wavelengths)
    else:
        # A time or a serial number may come first in the name.
        found = sorted((int(m[1]), f) for f in files if (m := _NUMBERED.search(f.name.lower())))
        if len(dict(found)) == len(files):
            files, numbers = [file for _, file in found], tuple(number for number, _ in found)
    strays = sorted(set(images).difference(files))
    others = listing.folders + (listing.cubes if listing.images else [])
    skipped = listing.skipped | dict.fromkeys(others, "not one of the bands")
    skipped |= dict.fromkeys(strays, f"not named as the bands are ({files[0].name})")
    return Bands(listing.folder, files, wavelengths, numbers, strays, skipped)


def _without_strays(images: list[Path]) -> list[Path]:
    """Bands each name a band of their own, or share a name but for its numbers."""
    marks = {
        path: tuple(match[0] for match in _MARK.finditer(path.name.lower())) for path in images
    }
    marked = [path for path in images if marks[path] and not _NO_BAND.search(path.name.lower())]
    distinct = {marks[path] for path in marked}
    # A colour preview may name the three bands that it shows.
    even = len(set(map(len, distinct))) == 1
    if even and len(distinct) == len(marked) >= max(2, len(images) / 2):
        return marked
    families: dict[str, list[Path]] = {}
    for path in images:
        families.setdefault(re.sub(r"\d+([.,]\d+)?", "#", path.name.lower()), []).append(path)
    files, *others = sorted(families.values(), key=len, reverse=True)
    if others and len(others[0]) == len(files):
        raise ValueError(
            f"its bands need one name with a number in it, but it has {files[0].name} "
            f"and {others[0][0].name}"
        )
    counts = Counter(marks[path] for path in files)
    if repeated := next((mark for mark, count in counts.items() if mark and count > 1), None):
        raise ValueError(
            f"several of its images are named {repeated[0]}: make one folder for each cube, "
            "or read them as photographs with the layout option `people`"
        )
    return files


def check_same_bands(cubes: list[Bands]) -> None:
    """Bands named band_1, band_2 and so on have only those numbers to show that they match."""
    seen: dict[tuple[int, ...], Path] = {}
    for bands in cubes:
        if bands.numbers:
            seen.setdefault(bands.numbers, bands.folder)
    if len(seen) > 1:
        (first, here), (second, there), *_ = seen.items()
        raise ValueError(
            f"the bands differ: {there} has numbers {list(second)}, and {here} has {list(first)}. "
            "If the bands are the same, give them with the wavelengths option"
        )


def read_bands(bands: Bands, read: Callable[[Path], Cube]) -> Cube:
    files, wavelengths = bands.files, bands.wavelengths
    first = read(files[0])
    shape = (len(files), *first.data.shape[1:])
    check_expansion(shape, first.data.itemsize, sum(os.path.getsize(path) for path in files))
    data = allocate(shape, first.data.dtype)
    for number, path in enumerate(files):
        band = read(path).data if number else first.data
        if len(band) > 1:
            raise ValueError(f"{path.name} is a cube itself, not one band")
        if band.shape != first.data.shape or band.dtype.name != data.dtype.name:
            raise ValueError(
                f"its bands differ: {path.name} is {sides(band.shape[1:])} {band.dtype.name}, "
                f"and {files[0].name} is {sides(shape[1:])} {data.dtype.name}"
            )
        data[number] = band[0]
    return Cube(data, wavelengths, ignore_value=first.ignore_value, full_scale=first.full_scale)
