"""How a labelled set is divided into gallery and probes."""

import hashlib
import math
from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsface._estimator import Integers, Mask


class Split(NamedTuple):
    """The samples to enrol and the samples to identify, as masks. A sample may be in neither."""

    gallery: Mask
    probes: Mask


def first_per_class(labels: Iterable[Hashable], count: int | None = None) -> Mask:
    """A mask of each class's first `count` samples; by default its first half, rounded up."""
    numbers: dict[Hashable, int] = {}
    classes = np.array([numbers.setdefault(label, len(numbers)) for label in labels], np.intp)
    return _places(classes) < (np.bincount(classes)[classes] / 2 if count is None else count)


def digests(samples: NDArray[Any]) -> list[bytes]:
    """A short key for each sample, which only its exact copies share."""
    return [hashlib.sha256(sample.tobytes()).digest() for sample in samples]


class Protocol:
    """Splits that enrol `count` samples of each class and probe with the rest.

    `classes` and `groups` are numbered from 0. A class with no more than `count` samples is
    enrolled whole. No group lies on both sides: the rest of an enrolled group goes unused.
    """

    def __init__(self, classes: Integers, count: int, groups: Integers | None = None) -> None:
        self.classes, self.count, self.groups = classes, count, groups
        sizes = np.bincount(classes)
        self._size = int(sizes[0]) if groups is None and (sizes == sizes[0]).all() else 0
        # The paper's splits enrol the same places, say the 2nd and 7th image, of everybody.
        self.combinations = math.comb(self._size, count)

    def first(self) -> list[Split]:
        """The split that enrols each class's first samples, unless it leaves no probe."""
        return _with_probes([self._in_order(np.arange(len(self.classes)))])

    def draw(self, limit: int, seed: int) -> list[Split]:
        """Every combination, or `limit` of them at random; without any, `limit` random splits."""
        generator = np.random.default_rng([seed, self.count])
        if not self.combinations:
            orders = (generator.permutation(len(self.classes)) for _ in range(limit))
            distinct = {split.gallery.tobytes(): split for split in map(self._in_order, orders)}
            return _with_probes(distinct.values())
        chosen: dict[tuple[int, ...], None] = {}
        if self.combinations <= limit:
            chosen = dict.fromkeys(combinations(range(self._size), self.count))
        while len(chosen) < min(limit, self.combinations):
            chosen[tuple(sorted(generator.choice(self._size, self.count, replace=False)))] = None
        places = _places(self.classes)
        galleries = (np.isin(np.arange(self._size), enrolled)[places] for enrolled in chosen)
        return _with_probes(Split(gallery, ~gallery) for gallery in galleries)

    def _in_order(self, order: Integers) -> Split:
        """The split that prefers the samples early in `order`."""
        classes, gallery = self.classes, np.zeros(len(order), bool)
        if self.groups is not None:
            spent = self._enrolled_groups(self.groups, order)[self.groups]
            order = order[spent[order]]
        gallery[order] = _places(classes[order]) < self.count
        if self.groups is None:
            return Split(gallery, ~gallery)
        return Split(gallery, ~spent & np.isin(classes, classes[gallery]))

    def _enrolled_groups(self, groups: Integers, order: Integers) -> Mask:
        """Take each group in turn, unless it ends the probes of more classes than still need it.

        A group may be one person's burst of frames, or a session that everybody attended.
        """
        members: dict[int, Counter[int]] = {}
        for group, owner in zip(groups[order].tolist(), self.classes[order].tolist(), strict=True):
            members.setdefault(group, Counter())[owner] += 1
        totals = np.bincount(self.classes).tolist()
        taken, enrolled = [0] * len(totals), np.zeros(len(members), bool)
        for group, counts in members.items():
            needing = sum(taken[owner] < self.count for owner in counts)
            ended = sum(taken[owner] + count == totals[owner] for owner, count in counts.items())
            if needing >= max(ended, 1):
                enrolled[group] = True
                for owner, count in counts.items():
                    taken[owner] += count
        return enrolled


def without_overlaps(splits: Iterable[Split], positions: Integers, side: int) -> list[Split]:
    """For the square patches of a scene: drop each probe that shares a pixel with the gallery."""
    from sklearn.neighbors import KDTree  # a tenth of a second that other commands need not pay

    def clear(gallery: Mask) -> Any:
        return KDTree(positions[gallery], metric="chebyshev").query(positions)[0][:, 0] >= side

    return _with_probes(Split(gallery, probes & clear(gallery)) for gallery, probes in splits)


def _with_probes(splits: Iterable[Split]) -> list[Split]:
    return [split for split in splits if split.probes.any()]


def _places(classes: Integers) -> Integers:
    """How many earlier samples have the same class."""
    order = np.argsort(classes, kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return places
