"""Which samples choose the bands and which test them, for each kind of data."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsface._estimator import Integers, Mask
from hsface.bands import block_split, scene_blocks
from hsface.io import Dataset
from hsface.ksrvs.protocol import digests, first_per_class

_BLOCKS_ACROSS, _PATCHES_ACROSS = 10, 3
# With fewer groups than this in the test, the spread between them cannot be estimated.
_FEWEST_CLUSTERS = 5


class Holdout(NamedTuple):
    """What `study_bands` gets. `test`, `groups` and `units` have one entry for each of `rows`."""

    rows: Integers
    method: str
    test: Mask | None = None
    groups: NDArray[Any] | None = None
    units: Integers | None = None  # samples of one unit tend to be right or wrong together

    def clusters(self, tested: Mask, labels: NDArray[Any]) -> tuple[Integers | None, str]:
        """Which tested samples err together, and a sentence on what that makes of the intervals."""
        if self.units is None:
            return None, "The 95% intervals take the held-out samples as independent."
        units = self.units[tested]
        if len(np.unique(units)) >= _FEWEST_CLUSTERS:
            return units, "The 95% intervals allow for errors that cluster in a block or group."
        codes = np.unique(labels[tested], return_inverse=True)[1]
        return units * len(codes) + codes, (
            "Too few blocks or groups were held out to tell how results vary between them: "
            "the 95% intervals allow only for errors that cluster in a class."
        )


def patch_side(data: Dataset) -> int:
    """The side of a scene's samples, in pixels."""
    return int(data.images.shape[-1]) if data.images.ndim > 2 else 1


def plan_holdout(data: Dataset, block: int | None) -> Holdout:
    """A scene is divided by blocks, a set with groups by those, and any other at random."""
    if data.positions is not None:
        return _by_blocks(data.positions, patch_side(data), block)
    if block is not None:
        raise ValueError("--block divides a scene with a label map, but these data are no scene")
    # A held-out copy of a training sample would be named right whatever the bands.
    rows = np.flatnonzero(first_per_class(zip(data.labels, digests(data.images), strict=True), 1))
    copies = len(data.labels) - len(rows)
    groups = np.zeros(len(rows)) if data.groups is None else data.groups[rows]
    plan = _by_groups(rows, data.labels[rows], groups, ", exact copies aside" * (copies > 0))
    left_out = f" Exact copies were left out: {copies}." * (copies > 0)
    return plan._replace(method=plan.method + left_out)


def _by_groups(rows: Integers, labels: NDArray[Any], groups: NDArray[Any], aside: str) -> Holdout:
    names, units, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(names) == 1:
        _check_repeats(labels, aside)
        method = (
            "A third of the samples were held out, at random within each class. Shots of one "
            "sitting flatter the result, unless they are given as a group."
        )
        return Holdout(rows, method)
    if len(names) > 2:
        method = f"About a third of the {len(names)} groups were held out, whole."
        return Holdout(rows, method, groups=groups, units=units)
    test = units == (smaller := int(sizes[1] <= sizes[0]))
    _check_repeats(labels[~test], f" in the group {names[1 - smaller]}{aside}")
    return Holdout(rows, f"Of the two groups, {names[smaller]} was held out.", test, units=units)


def _by_blocks(positions: Integers, patch: int, block: int | None) -> Holdout:
    extent = int(np.ptp(positions, axis=0).max()) + 1
    block = block or max(_PATCHES_ACROSS * patch, extent // _BLOCKS_ACROSS)
    train, test = block_split(positions, block, patch)
    if not (train.any() and test.any()):
        raise ValueError(
            f"blocks of {block} pixels leave nothing to train or to test on: give another --block"
        )
    rows = np.flatnonzero(train | test)
    method = (
        f"The scene was cut into blocks of {block} x {block} pixels, and alternate blocks were "
        "held out. No held-out sample shares a pixel with one that chose the bands."
    )
    return Holdout(rows, method, test[rows], units=scene_blocks(positions[rows], block))


def _check_repeats(labels: NDArray[Any], where: str) -> None:
    if len(set(labels)) == len(labels):
        raise ValueError(
            f"every class has just one sample{where}, but bands are judged by how well "
            "a class's samples find each other"
        )
