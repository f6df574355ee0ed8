"""What each entry of a folder is, and which ones are no samples."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from hsface.io.errors import Reading
from hsface.io.formats import envi, photograph, tiff, variables

PREVIEW = "a picture beside cubes, taken for a preview"
_CUBE_SUFFIXES = frozenset({".hdr", *variables.SUFFIXES})
_IMAGE_SUFFIXES = photograph.SUFFIXES | set(tiff.SUFFIXES)
_REFERENCE = re.compile(
    r"[-_ \d]*(white|dark)[-_ \d]*"
    r"|(.*[^a-z])?(white|dark|whitedark)[-_ ]?(ref(erence)?|cal|current|frame|panel)([^a-z].*)?",
    re.IGNORECASE,
)
# A camera's raw files are TIFFs inside, whose first image is a thumbnail.
_UNREAD_PHOTOGRAPHS = frozenset({".arw", ".cr2", ".cr3", ".dng", ".heic", ".heif", ".nef"})


@dataclass
class Listing:
    """One folder's entries, each kind in numeric order (2 before 10)."""

    folder: Path
    images: list[Path] = field(default_factory=list)  # photographs, bands and any TIFF
    cubes: list[Path] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)


def list_folder(folder: Path) -> Listing:
    with os.scandir(folder) as scan:
        return list_entries(folder, scan)


def list_entries(folder: Path, some: Iterable[Path | os.DirEntry[str]]) -> Listing:
    listing = Listing(folder)
    entries = sorted(some, key=lambda entry: (numeric_key(entry.name), entry.name))
    headers = {entry.name[:-4].lower() for entry in entries if entry.name[-4:].lower() == ".hdr"}
    for entry in entries:
        path, (stem, suffix) = folder / entry.name, os.path.splitext(entry.name)
        suffix = suffix.lower()
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
            listing.skipped[path] = "hidden"
        elif entry.is_dir():
            listing.folders.append(path)
        elif not entry.is_file() and path.exists():
            listing.skipped[path] = "not a regular file"
        elif suffix in _CUBE_SUFFIXES:
            listing.cubes.append(path)
        elif entry.name.lower() in headers or (
            stem.lower() in headers and suffix in envi.RAW_SUFFIXES
        ):
            continue  # read through its header
        elif suffix in _IMAGE_SUFFIXES:
            listing.images.append(path)
        elif reason := _why_not(path, suffix):
            listing.skipped[path] = reason
        else:
            listing.images.append(path)
    return listing


def samples_in(listing: Listing) -> list[Path]:
    """The cubes of a folder or, if it has none, its images. The rest joins `listing.skipped`."""
    cubes, images = listing.cubes, listing.images
    tiffs = [path for path in images if path.name.lower().endswith(tiff.SUFFIXES)]
    # Files of one kind and size are not opened twice to be told apart.
    if (cubes or tiffs) and not _alike(cubes + images):
        cubes, images = _told_apart(listing, tiffs)
    stems = {path.stem.lower() for path in cubes}
    for path in cubes or tiffs:
        match = _REFERENCE.fullmatch(stem := path.stem.lower())
        # Ms White's own files are no references.
        named = match and not (match[1] and match[1] in listing.folder.name.lower())
        if named and (cubes or is_cube(path)):
            listing.skipped[path] = "named as a white or dark reference, and not applied unasked"
        elif stem.startswith("reflectance_") and stem.removeprefix("reflectance_") in stems:
            listing.skipped[path] = "a processed copy of the scan beside it"
    if cubes:
        previews = sorted(set(images).difference(cubes))
        listing.skipped |= dict.fromkeys(previews, PREVIEW)
    return [path for path in cubes or images if not (listing.skipped and path in listing.skipped)]


def _told_apart(listing: Listing, tiffs: list[Path]) -> tuple[list[Path], list[Path]]:
    """The cubes and the images, by what the arrays and TIFFs hold."""
    flat = {
        path: "no cube, but numbers beside the samples"
        for path in listing.cubes
        if not is_cube(path)
    }
    if not listing.images and len(flat) == len(listing.cubes):
        return listing.cubes, []
    listing.skipped |= flat
    cubes, described = {path for path in listing.cubes if path not in flat}, set()
    for path in tiffs:
        header = envi.header_beside(path)
        if header and header in cubes:
            if envi.describes_tiff(header):
                described.add(path)  # read through its header
        elif is_cube(path):
            cubes.add(path)
    images = [path for path in listing.images if path not in described]
    return sorted(cubes, key=lambda path: (numeric_key(path.name), path.name)), images


def _alike(paths: list[Path]) -> bool:
    if len({path.suffix for path in paths}) > 1:
        return False
    sizes = [path.stat().st_size for path in paths if path.exists()]
    return max(sizes, default=0) <= 1.5 * min(sizes, default=0)


def holds_cubes(listing: Listing) -> bool:
    return any(map(is_cube, listing.cubes + listing.images))


@cache
def _natural() -> Any:
    from natsort import natsort_keygen, ns

    return natsort_keygen(alg=ns.IGNORECASE)


def numeric_key(name: str) -> Any:
    return _natural()(name)


def is_cube(path: Path) -> bool:
    suffix = path.suffix.lower()
    with Reading(path):
        if suffix in variables.SUFFIXES:
            with variables.open_variables(path) as found:
                return any(len(variable.shape) > 2 for variable in found.values())
        return suffix == ".hdr" or (suffix in tiff.SUFFIXES and tiff.has_bands(path))


def _why_not(path: Path, suffix: str) -> str | None:
    if suffix in _UNREAD_PHOTOGRAPHS:
        return f"{suffix[1:].upper()} is not read: export it as JPEG, PNG or TIFF"
    # A link to nothing is a sample gone missing, which is an error.
    with Reading(path):
        if photograph.is_photograph(path):
            return None
    if suffix and suffix in envi.RAW_SUFFIXES:
        return "raw data with no ENVI header beside it"
    return "not an image or a cube"
