"""Sets whose folders or file names tell who is who."""

import os
import re
from itertools import groupby
from pathlib import Path

from hsface.io.bands import UWA_SESSION, find_bands, is_uwa, named_as_bands
from hsface.io.errors import Reading
from hsface.io.files import (
    PREVIEW,
    Listing,
    holds_cubes,
    is_cube,
    list_entries,
    list_folder,
    samples_in,
)
from hsface.io.formats.arrays import POLYU
from hsface.io.formats.envi import header_or_self
from hsface.io.layouts import nesting
from hsface.io.layouts.columns import check_spelling
from hsface.io.layouts.samples import Found, Sample
from hsface.io.text import tidy

LOOSE = "not in a person's folder"
_INNER = "a folder inside a person's; the layout option `people` reads its files"
_NAMED = {"yale": re.compile(r"(subject\d\d)[._]?[a-z].*", re.IGNORECASE), "polyu": POLYU}


def find_people(root: Path, layout: str | None) -> Found:
    """The labelled samples under `root`."""
    walk, listing = _Walk(layout), nesting.unwrapped(list_folder(root))
    if not walk.by_file_name(listing):
        walk.people(listing)
        if layout is None and walk.found.layout != "sessions":
            nesting.check_levels(listing.folder, walk.found.samples)
    return walk.finished()


def find_samples(paths: list[Path], layout: str | None) -> Found:
    """Files, folders of bands and all that folders hold, with labels where there are any."""
    walk = _Walk(layout)
    for parent, run in groupby(paths, lambda path: None if path.is_dir() else path.parent):
        if parent is not None:
            walk.chosen(parent, list(run))
            continue
        for listing in map(nesting.unwrapped, map(list_folder, run)):
            if not (walk.as_bands(listing, "") or walk.by_file_name(listing)):
                walk.people(listing, unlabelled=True)
    return walk.finished()


def is_band_folder(listing: Listing, layout: str | None) -> bool:
    if layout == "people" or not (listing.images or listing.cubes):
        return False
    told = layout in ("bands", "uwa") and not (listing.folders or any(map(is_cube, listing.cubes)))
    return told or is_uwa(listing) or named_as_bands(listing)


class _Walk:
    """Collects samples, and settles the layout from what it meets unless one was given."""

    def __init__(self, layout: str | None) -> None:
        self.forced = layout
        self.found = Found(layout or "people")

    def finished(self) -> Found:
        if self.found.layout == "sessions":
            # Each session spells the names anew.
            check_spelling([sample.label for sample in self.found.samples], "label")
        self.found.samples = nesting.with_shared_groups(self.found.samples)
        return self.found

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

    def people(self, root: Listing, group: str = "", unlabelled: bool = False) -> None:
        """Take each folder of `root` as a person, or as a session of people.

        Files in no person's folder are taken too if they may be `unlabelled`.
        """
        capture = self.forced is None and nesting.is_capture(root)
        if capture and unlabelled:
            return self._person(root, "", group)
        if unlabelled:
            self.files(root, "", group)
        else:
            loose = root.cubes + root.images + (root.folders if capture else [])
            self.found.skipped |= root.skipped | dict.fromkeys(loose, LOOSE)
        named = self.forced != "people" and nesting.holds_sessions(root)
        sessions = not group and (named or self.forced == "sessions")
        for folder in [] if capture else root.folders:
            listing, name = list_folder(folder), tidy(folder.name)
            if self.forced in (None, "uwa") and UWA_SESSION.fullmatch(name):
                self.people(listing)
            elif sessions and not is_band_folder(listing, self.forced):
                self.found.layout = self.forced or "sessions"
                self.people(listing, name, unlabelled)
            elif not self.as_bands(
                listing, name if is_uwa(listing) or not unlabelled else "", group
            ):
                self._person(listing, name, group)

    def files(self, listing: Listing, label: str, group: str) -> None:
        self.found.samples += [Sample(path, label, group) for path in samples_in(listing)]
        self.found.skipped |= listing.skipped

    def chosen(self, folder: Path, files: list[Path]) -> None:
        """Take files that were named one by one. A shell's `*` brings strays and bands too."""
        if len(files) == 1:
            self.found.samples.append(Sample(files[0]))
            return
        places: dict[Path, int] = {}
        for file in files:
            places.setdefault(header_or_self(file), len(places))
        listing = list_entries(folder, places)
        if not self.as_bands(listing, ""):
            self.found.samples += map(Sample, sorted(samples_in(listing), key=places.__getitem__))
            self.found.skipped |= listing.skipped

    def as_bands(self, listing: Listing, label: str, group: str = "") -> bool:
        """Take the folder as one cube, if its names or the layout say that it is one."""
        if not is_band_folder(listing, self.forced):
            return False
        with Reading(listing.folder):
            bands = find_bands(listing)
        self.found.layout = self.forced or ("uwa" if is_uwa(listing) else "bands")
        self.found.samples.append(Sample(listing.folder, label, group, bands=bands))
        self.found.skipped |= bands.skipped
        return True

    def _person(self, own: Listing, label: str, group: str) -> None:
        """Take a person's cubes at any depth or, if there are none, their photographs."""
        if not own.folders:
            if not (own.images or own.cubes or own.skipped):
                self.found.skipped[own.folder] = "an empty folder"
            return self.files(own, label, group)
        tree = [own, *nesting.below(own)]
        cubes = {at.folder for at in tree if is_band_folder(at, self.forced) or holds_cubes(at)}
        has_own = own.folder in cubes if cubes else bool(own.images)
        scans = {at.folder for at in tree if nesting.is_capture(at)}
        for listing in tree:
            folder, inner = listing.folder, listing.folder.relative_to(own.folder).parts
            # A scan's folder is one sample, not a session.
            session = tidy(inner[0]) if inner and own.folder / inner[0] not in scans else ""
            if self.as_bands(listing, label, group or (session if inner[1:] else "")):
                continue
            if folder.parent in scans and folder.name.lower() != "capture":
                self.found.skipped[folder] = "beside `capture`, which holds the scan"
            elif cubes and folder not in cubes:
                self.found.skipped |= listing.skipped | dict.fromkeys(listing.images, PREVIEW)
            elif inner and (reason := self._why_not(listing, has_own, bool(cubes))):
                self.found.skipped[folder] = reason
            else:
                self.files(listing, label, group or session)

    def _why_not(self, inner: Listing, has_own: bool, cubes: bool) -> str | None:
        """Why a folder inside a person's is left out unless the layout is given."""
        if self.forced in ("people", "sessions"):
            return None
        if not cubes and any(path.suffix.lower() not in (".jpg", ".jpeg") for path in inner.images):
            return f"{_INNER} as photographs, and the layout option `bands` as one cube"
        # Beside the person's own files, it may hold copies or rejects.
        return _INNER if has_own and not nesting.SESSION.fullmatch(inner.folder.name) else None


def _holds_poses(root: Listing) -> bool:
    """Whether the folders hold PolyU files of several people each, and so are not people."""
    for folder in root.folders[:3]:
        matches = (POLYU.fullmatch(name) for name in os.listdir(folder))
        if len({match[1] for match in matches if match}) > 1:
            return True
    return False
