"""Dividing samples so that classes are spread out and groups stay together."""

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from hsface._estimator import Integers, Mask


def folds(codes: Integers, groups: Integers | None, count: int, seed: int) -> Integers:
    """Each sample's fold, from 0 to `count` - 1. A group is never divided."""
    result = np.empty(len(codes), np.intp)
    if groups is None:
        order = np.lexsort((np.random.default_rng(seed).random(len(codes)), codes))
        result[order] = np.arange(len(codes)) % count
        return result
    if (found := len(np.unique(groups))) < count:
        raise ValueError(f"groups names {found} group(s), but this split needs {count}")
    splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
    # It refuses small classes. Counting every sample `count` times changes no proportion.
    many = np.tile(codes, count)
    for fold, (_, held) in enumerate(splitter.split(many, many, np.tile(groups, count))):
        result[held % len(codes)] = fold
    return result


def scene_blocks(positions: Integers, block: int) -> Integers:
    """The number of the square block that each (row, column) lies in, for use as `groups`."""
    return np.unique(positions // block, axis=0, return_inverse=True)[1].ravel()


def block_split(positions: Integers, block: int, patch: int) -> tuple[Mask, Mask]:
    """Training and test masks from a scene's alternate blocks. No patch reaches into the other's.

    `positions` holds the row and column of each patch's centre, and `patch` is its side.
    """
    if block < patch:
        raise ValueError(f"a block of side {block} cannot hold a patch of side {patch}")
    offsets, reach = positions % block, patch // 2
    inside = ((offsets >= reach) & (offsets < block - reach)).all(axis=1)
    black = (positions // block).sum(axis=1) % 2 == 0
    return inside & black, inside & ~black
