"""Sets whose folders or file names tell who is who."""

import os
import re
from itertools import groupby
from pathlib import Path

from hsface.io.bands import UWA_SESSION, band_files, is_uwa, named_as_bands
from hsface.io.errors import Reading
from hsface.io.files import PREVIEW, Listing, list_entries, list_folder, samples_in
from hsface.io.formats.arrays import POLYU
from hsface.io.formats.envi import RAW_SUFFIXES, header_beside
from hsface.io.layouts.samples import Found, Sample
from hsface.io.text import tidy

LAYOUTS = ("people", "bands", "uwa", "polyu", "yale")
LOOSE = "not in a person's folder"
_NAMED = {"yale": re.compile(r"(subject\d\d)[._]?[a-z].*", re.IGNORECASE), "polyu": POLYU}


def find_people(root: Path, layout: str | None) -> Found:
    """The labelled samples under `root`."""
    walk, listing = _Walk(layout), list_folder(root)
    if not walk.by_file_name(listing):
        for path in listing.cubes + listing.images:
            listing.skipped[path] = LOOSE
        walk.people(listing)
    return walk.found


def find_samples(paths: list[Path], layout: str | None) -> Found:
    """Files, folders of bands and all that folders hold, with labels where there are any."""
    walk = _Walk(layout)
    for parent, run in groupby(paths, lambda path: None if path.is_dir() else path.parent):
        if parent is not None:
            walk.chosen(parent, list(run))
            continue
        for listing in map(list_folder, run):
            if not (walk.as_bands(listing, "") or walk.by_file_name(listing)):
                walk.files(listing, "")
                walk.people(listing, bands_are_people=False)
    return walk.found


def is_band_folder(listing: Listing, layout: str | None) -> bool:
    if layout == "people" or not listing.images:
        return False
    told = layout in ("bands", "uwa") and not (listing.folders or listing.cubes)
    return told or is_uwa(listing) or named_as_bands(listing)


class _Walk:
    """Collects samples, and settles the layout from what it meets unless one was given."""

    def __init__(self, layout: str | None) -> None:
        self.forced = layout
        self.found = Found(layout or "people")

    def by_file_name(self, root: Listing) -> bool:
        """Take the Yale or PolyU files of `root`, if that is what it holds."""
        for layout in _NAMED if self.forced is None else _NAMED.keys() & {self.forced}:
            listings = [root]
            if layout == "polyu" and not root.cubes and (self.forced or _holds_poses(root)):
                listings += map(list_folder, root.folders)
            files = [path for listing in listings for path in listing.cubes + listing.images]
            folders = [path for listing in listings[1:] or listings for path in listing.folders]
            names = {path: m[1] for path in files if (m := _NAMED[layout].fullmatch(path.name))}
            if self.forced or len(names) > (len(files) + len(folders)) / 2:
                self.found.layout = layout
                self.found.samples += [Sample(path, name.lower()) for path, name in names.items()]
                others = (path for path in files + folders if path not in names)
                self.found.skipped |= dict.fromkeys(others, f"not named as {layout} files are")
                for listing in listings:
                    self.found.skipped |= listing.skipped
                return True
        return False

    def people(self, root: Listing, bands_are_people: bool = True) -> None:
        """Take each folder of `root` as a person, or as a UWA session of people."""
        self.found.skipped |= root.skipped
        for folder in root.folders:
            listing, label = list_folder(folder), tidy(folder.name)
            if self.forced in (None, "uwa") and UWA_SESSION.fullmatch(folder.name):
                stray = listing.cubes + listing.images
                listing.skipped |= dict.fromkeys(stray, LOOSE)
                self.people(listing)
            elif not self.as_bands(listing, label if bands_are_people or is_uwa(listing) else ""):
                self._person(listing, label)

    def files(self, listing: Listing, label: str) -> None:
        self.found.samples += [Sample(path, label) for path in samples_in(listing)]
        self.found.skipped |= listing.skipped

    def chosen(self, folder: Path, files: list[Path]) -> None:
        """Take files that were named one by one. A shell's `*` brings strays and bands too."""
        if len(files) == 1:
            self.found.samples.append(Sample(files[0]))
            return
        places: dict[Path, int] = {}
        for file in files:
            header = header_beside(file) if file.suffix.lower() in RAW_SUFFIXES else None
            places.setdefault(header or file, len(places))
        listing = list_entries(folder, places)
        if not self.as_bands(listing, ""):
            self.found.samples += map(Sample, sorted(samples_in(listing), key=places.__getitem__))
            self.found.skipped |= listing.skipped

    def as_bands(self, listing: Listing, label: str) -> bool:
        """Take the folder as one cube, if its names or the layout say that it is one."""
        if not is_band_folder(listing, self.forced):
            return False
        with Reading(listing.folder):
            band_files(listing)
        self.found.layout = self.forced or ("uwa" if is_uwa(listing) else "bands")
        self.found.samples.append(Sample(listing.folder, label, bands=listing))
        self.found.skipped |= listing.skipped
        self.found.skipped |= dict.fromkeys(listing.cubes + listing.folders, "not one of the bands")
        return True

    def _person(self, listing: Listing, label: str) -> None:
        if not (listing.images or listing.cubes or listing.folders or listing.skipped):
            self.found.skipped[listing.folder] = "an empty folder"
        before = len(self.found.samples)
        for shot in map(list_folder, listing.folders):
            if not self.as_bands(shot, label):
                advice = "; if it is one cube, give the layout option `bands`" * bool(shot.images)
                self.found.skipped[shot.folder] = "a folder inside a person's" + advice
        if len(self.found.samples) > before and not listing.cubes:
            previews = dict.fromkeys(listing.images, PREVIEW)
            self.found.skipped |= listing.skipped | previews
        else:
            self.files(listing, label)


def _holds_poses(root: Listing) -> bool:
    """Whether the folders hold PolyU files of several people each, and so are not people."""
    for folder in root.folders[:3]:
        matches = (POLYU.fullmatch(name) for name in os.listdir(folder))
        if len({match[1] for match in matches if match}) > 1:
            return True
    return False
