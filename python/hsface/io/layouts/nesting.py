"""Folders inside folders: which level names the people, and which the sessions."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hsface.io.files import Listing, list_folder
from hsface.io.layouts.samples import Sample

SESSION = re.compile(
    r"(hyperspec_face_)?(sess?(ion)?|visit|week|(mon|tues|wednes|thurs|fri|satur|sun)?day"
    r"|shot|scan|take|capture|train(ing)?|test(ing)?|val(id(ation)?)?|gallery|probes?)([-_ ]?\d.*)?"
    r"|\d{4}[-_.]\d\d[-_.]\d\d(\D.*)?",
    re.IGNORECASE,
)


def unwrapped(root: Listing) -> Listing:
    """The folder that was zipped, if `root` is only where it was unpacked."""
    if len(root.folders) != 1 or root.images or root.cubes:
        return root
    if root.folder / "__MACOSX" not in root.skipped and root.folders[0].name != root.folder.name:
        return root
    inner = list_folder(root.folders[0])
    inner.skipped |= root.skipped
    return inner if len(inner.folders) > 1 else root


def is_capture(listing: Listing) -> bool:
    """Whether it is one scan, laid out as Specim's cameras do it."""
    return any(folder.name.lower() == "capture" for folder in listing.folders)


def holds_sessions(root: Listing) -> bool:
    return bool(root.folders) and all(SESSION.fullmatch(folder.name) for folder in root.folders)


def below(listing: Listing, above: tuple[Path, ...] = ()) -> Iterator[Listing]:
    """Every folder inside this one, at any depth. A link back to one above it is left out."""
    above += (listing.folder.resolve(),)
    for folder in listing.folders:
        if not any(path.is_relative_to(folder.resolve()) for path in above):
            yield (inner := list_folder(folder))
            yield from below(inner, above)


def check_levels(root: Path, samples: Sequence[Sample]) -> None:
    """Refuse A/B/file where B may as well be the person: under one A, or under several."""
    labels: dict[str, set[str]] = {}
    for sample in samples:
        if sample.group and not SESSION.fullmatch(sample.group):
            labels.setdefault(sample.group, set()).add(sample.label)
    only_one = len({sample.label for sample in samples}) == 1
    shots = [s.path for s in samples if s.bands and not SESSION.fullmatch(s.path.name)]
    if only_one and len(shots) > 1 and not any(shot.name.isdigit() for shot in shots):
        raise ValueError(
            f"in {shots[0]}, either folder may be the person: give the layout option `bands` if it "
            f"is {samples[0].label}, or else the folder {shots[0].parent} itself"
        )
    alone = len(labels) > 1 and only_one
    for inner, outer in labels.items():
        if alone or len(outer) > 1:
            raise ValueError(
                f"in {root / min(outer) / inner}, either folder may be the person: give the layout "
                f"option `people` if it is {min(outer)}, or `sessions` if it is {inner}"
            )


def with_shared_groups(samples: list[Sample]) -> list[Sample]:
    """Folders make groups only if every sample lies in one, and people share them."""
    groups = {sample.group for sample in samples}
    if all(groups) and 1 < len(groups) < len({(s.label, s.group) for s in samples}):
        return samples
    return [sample._replace(group="") if sample.group else sample for sample in samples]
