"""A folder with one image for each band."""

import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hsface.io.cube import Cube
from hsface.io.errors import sides
from hsface.io.files import Listing
from hsface.io.limits import check_expansion
from hsface.io.storage import allocate
from hsface.io.wavelengths import Wavelengths, from_names

UWA_SESSION = re.compile(r"HyperSpec_Face_Session[ _]?\d+", re.IGNORECASE)
_UWA_BAND = re.compile(r"F_(\d\d)\.\w+", re.IGNORECASE)
_UWA_BANDS = 33
_NUMBERED = re.compile(r"(?<![a-z])band[-_ ]?(\d+)", re.IGNORECASE)
_BAND = re.compile(r"(?<![a-z])band[-_ ]?\d+|\d[\d.,]*[ _]?nm(?![a-z])", re.IGNORECASE)


def is_uwa(listing: Listing) -> bool:
    count = sum(bool(_UWA_BAND.fullmatch(path.name)) for path in listing.images)
    session = os.path.basename(os.path.dirname(os.path.abspath(listing.folder))) if count else ""
    return count == _UWA_BANDS or bool(UWA_SESSION.fullmatch(session))


def named_as_bands(listing: Listing) -> bool:
    """Whether most images have names such as band_7 or 450nm."""
    named = sum(bool(_BAND.search(path.name)) for path in listing.images)
    return not listing.cubes and named >= max(2, len(listing.images) / 2)


def band_files(listing: Listing) -> tuple[list[Path], Wavelengths | None]:
    """The bands in order, and their wavelengths. Other images join `listing.skipped`."""
    # The bands share a name but for its numbers; a preview does not.
    families: dict[str, list[Path]] = {}
    for path in listing.images:
        families.setdefault(re.sub(r"\d+([.,]\d+)?", "#", path.name.lower()), []).append(path)
    if not families:
        raise ValueError("it holds no images, and a folder is read as one image for each band")
    files, *others = sorted(families.values(), key=len, reverse=True)
    if others and len(others[0]) == len(files):
        raise ValueError(
            f"its bands need one name with a number in it, but it has {files[0].name} "
            f"and {others[0][0].name}"
        )
    for other in others:
        listing.skipped |= dict.fromkeys(other, f"not named as the bands are ({files[0].name})")
    marks = Counter(tuple(_BAND.findall(path.name.lower())) for path in files)
    if repeated := next((mark for mark, count in marks.items() if mark and count > 1), None):
        raise ValueError(
            f"several of its images are named {repeated[0]}: make one folder for each cube, "
            "or read them as photographs with the layout option `people`"
        )
    if is_uwa(listing) and _UWA_BAND.fullmatch(files[0].name):
        return files, np.array([390.0 + 10 * int(path.stem[2:]) for path in files])
    wavelengths = from_names([path.stem for path in files])
    if wavelengths is None:
        return files, None
    order = np.argsort(wavelengths)
    return [files[n] for n in order], wavelengths[order]


def check_same_bands(folders: list[Listing]) -> None:
    """Bands named band_1, band_2 and so on have only those numbers to show that they match."""
    seen: dict[tuple[int, ...], Path] = {}
    for listing in folders:
        found = (_NUMBERED.search(path.name) for path in band_files(listing)[0])
        if numbers := tuple(int(match[1]) for match in found if match):
            seen.setdefault(numbers, listing.folder)
    if len(seen) > 1 and len(set(map(len, seen))) == 1:
        (first, here), (second, there), *_ = seen.items()
        raise ValueError(
            f"the bands differ: {there} has numbers {list(second)}, and {here} has {list(first)}. "
            "If the bands are the same, give them with the wavelengths option"
        )


def read_bands(listing: Listing, read: Callable[[Path], Cube]) -> Cube:
    files, wavelengths = band_files(listing)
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
