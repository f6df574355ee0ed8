"""Who is enrolled with which image: names, and the rule that an image counts once."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

import hsface_kernels as hk
from hsface._labels import folded, is_missing
from hsface.people import store
from hsface.people.store import Contents, Entry

Array = NDArray[Any]

# Of a vector's length. Two captures of one face differ hundreds of times more.
_ROUNDING = 1e-4


def person(name: object) -> str:
    """The name in Unicode's composed form, without the spaces around it; "" for a missing one."""
    if is_missing(name):
        return ""
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    text = name.decode() if isinstance(name, bytes) else str(name)
    return unicodedata.normalize("NFC", text).strip()


class Roll:
    """A gallery while it grows. `describe` gives the vectors of some samples."""

    def __init__(self, old: Contents | None, describe: Callable[[Array], Array]) -> None:
        self._old, self._describe = old, describe
        self._by_digest = {entry.digest: entry for entry in (old.entries if old else [])}
        self._names = {folded(entry.name): entry.name for entry in self._by_digest.values()}
        self.added: list[Entry] = []
        self.vectors: list[Array] = []  # of those added, in pieces
        self.repeated: list[tuple[Entry, Entry]] = []  # each with the entry that came first

    @property
    def entries(self) -> list[Entry]:
        """All of them, in the order of enrolment."""
        return (self._old.entries if self._old else []) + self.added

    def add(self, samples: Array, labels: Iterable[tuple[str, str]]) -> None:
        """Take those that are new. Each has a name and a source.

        Raises ValueError for an image that is here under another name, or a name spelt anew.
        """
        digests = [_digest(sample) for sample in samples]
        unseen = [n for n, digest in enumerate(digests) if digest not in self._by_digest]
        if unseen:
            vectors = self._describe(samples[unseen])
            # Plain spectra of two people can be alike but for their level.
            for n, twin in self._twins(vectors) if samples.ndim > 2 else ():
                digests[unseen[n]] = twin.digest
        pairs = zip(labels, digests, strict=True)
        new = np.array([self._admit(Entry(*label, digest)) for label, digest in pairs])
        if unseen:
            self.vectors.append(vectors[new[unseen]])

    def _twins(self, vectors: Array) -> list[tuple[int, Entry]]:
        """Enrolled images that differ by rounding alone, as a copy at another bit depth does."""
        if self._old is None or not self._old.entries:
            return []
        distances, rows = self._old.rows.search(vectors, 1)
        same = distances[:, 0] < _ROUNDING**2 * np.vecdot(vectors, vectors)
        return [(n, self._old.entries[rows[n, 0]]) for n in np.flatnonzero(same).tolist()]

    def _admit(self, entry: Entry) -> bool:
        # Under two names, a person is their own closest rival, and is refused as a stranger.
        if (usual := self._names.setdefault(folded(entry.name), entry.name)) != entry.name:
            raise ValueError(
                f"the name {entry.name!r} differs from {usual!r} only in case or spaces: "
                "spell one person's name alike, and give another person a distinct one"
            )
        first = self._by_digest.setdefault(entry.digest, entry)
        if first is entry:
            self.added.append(entry)
        elif first.name == entry.name:
            self.repeated.append((entry, first))
        else:
            raise ValueError(
                f"one image cannot show two people: {entry.source} for {entry.name!r} "
                f"is the same as {first.source} for {first.name!r}"
            )
        return first is entry


def _digest(sample: Array) -> str:
    """A hash of the values, whatever their type and whatever file they came from."""
    return xxhash.xxh3_128_hexdigest(np.ascontiguousarray(sample, "<f8").data)


def remove_people(path: Path, names: Iterable[str]) -> tuple[dict[str, int], dict[str, int]]:
    """Write the gallery without them. Counts the images of those removed, and of those left."""
    gone = dict.fromkeys(map(person, names))
    Contents.read(path, verify=False)  # no lock file beside what is not a gallery
    with store.locked(path):
        old = Contents.read(path)
        hk.Gallery.discard_drafts(path)  # a killed enrolment may be all that is left of them
        counts = Counter(entry.name for entry in old.entries)
        _check_enrolled(gone, counts, path)
        kept = [row for row, entry in enumerate(old.entries) if entry.name not in gone]
        store.write(path, old.setup, [old.entries[row] for row in kept], old.vectors(kept))
    return {name: counts.pop(name) for name in gone}, dict(counts)


def _check_enrolled(names: Iterable[str], enrolled: Iterable[str], gallery: Path) -> None:
    """Raise ValueError for a name that is not enrolled, and suggest the one that was meant."""
    known = set(enrolled)
    if not (unknown := [name for name in names if name not in known]):
        return
    spellings = {folded(name): name for name in known}
    close = difflib.get_close_matches(folded(unknown[0]), spellings, 1)
    raise ValueError(
        f"{gallery} has nobody named {' or '.join(map(repr, unknown))}, so nobody was removed"
        + (f". Did you mean {spellings[close[0]]!r}?" if close else "")
    )
