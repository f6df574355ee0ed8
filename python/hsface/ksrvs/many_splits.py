"""KSRVS on hundreds of splits of one set, from one ranking and one Gram matrix.

The Cholesky factor of some rows' Gram matrix gives them in as many dimensions as there are rows,
with every inner product kept. Whatever the split, a probe's neighbours are among its few nearest
rows. So all the splits that test one probe go through `represent` together, on very short vectors.
A split whose gallery is small goes alone instead, in as many dimensions as it has rows.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import hsface_kernels as hk
from hsface._estimator import Integers, Mask
from hsface.ksrvs.protocol import Split

# The jitter lets equal rows be factorised. It adds to mu, which must be far larger.
_JITTER, LEAST_MU = 1e-11, 1e-5
# Two residuals this close could swap by rounding, so the original rows decide.
_CLOSE = 1e-5
# A factor of k rows takes about as long as this many k^2 terms of `represent`'s N x N x d.
_FACTOR_COST = 700


class SharedRows:
    """Unit `rows`: each sample of `classes`, perhaps followed by its virtual copy."""

    def __init__(self, rows: Tensor, classes: Integers) -> None:
        self._rows, self._copies = rows, len(rows) // len(classes)
        self._classes = classes.repeat(self._copies)
        self._ranking = hk.nearest(rows[:: self._copies], rows, len(rows))[1].numpy(force=True)
        # Each row's place in each ranking. NumPy sorts such short integers by radix.
        self._places = np.empty(self._ranking.shape, np.min_scalar_type(len(rows)))
        np.put_along_axis(self._places, self._ranking, np.arange(len(rows)), axis=1)
        wide = rows.double()
        self._gram = wide @ wide.T
        self._span = rows
        if len(rows) < rows.shape[1]:
            self._span = self._factor(np.arange(len(rows))).to(rows)

    def answers(
        self, splits: Sequence[Split], n_neighbors: int, mu: float, tick: Callable[[float], None]
    ) -> Integers:
        """(splits, n): what a KSRVS fitted to each split calls its probes, and -1 elsewhere."""
        n_neighbors = min(n_neighbors, len(self._rows))
        holds, tests = map(np.array, zip(*splits, strict=True))
        holds, answers = holds.repeat(self._copies, axis=1), np.full(tests.shape, -1)
        together, apart, depth = self._divided(holds, tests, n_neighbors)
        for split in apart:
            probes = np.flatnonzero(tests[split])
            answers[split, probes] = self._one_split(probes, holds[split], n_neighbors, mu)
            tick(1)
        by_row = holds[together].T.copy()
        for probe, asks in enumerate(tests[together].T):
            if asks.any():
                places = _first_held(self._ranking[probe], by_row, asks, n_neighbors, depth)
                answers[together[asks], probe] = self._one_probe(probe, places, mu)
            tick(len(together) / tests.shape[1])
        return answers

    def _divided(self, holds: Mask, tests: Mask, count: int) -> tuple[Integers, Integers, int]:
        """The splits that repay a factor for each probe, the others, and the factors' usual size.

        The smaller a gallery, the further down a probe's ranking its neighbours reach.
        """
        order = np.argsort(-holds.sum(axis=1), kind="stable")
        sizes, probes = holds[order].sum(axis=1), tests[order].sum(axis=1)
        depths = 1.5 * count * holds.shape[1] / sizes
        alone = np.minimum(*self._costs(sizes, probes, count))
        saved = alone.cumsum() - probes.cumsum() * count**2 * depths
        best = int(np.append(0, saved - _FACTOR_COST * tests.shape[1] * depths**2).argmax())
        return order[:best], order[best:], int(depths[best - 1])

    def _costs(self, sizes: Any, probes: Any, count: int) -> tuple[Any, Any]:
        """What a split costs alone: with a factor of its own, and without."""
        terms = probes * count**2
        return terms * sizes + 2 * _FACTOR_COST * sizes**2, terms * self._span.shape[1]

    def _one_split(self, probes: Integers, holds: Mask, count: int, mu: float) -> Integers:
        own, held = probes * self._copies, np.flatnonzero(holds)
        nearest = self._places[probes].take(held, axis=1).argsort(kind="stable")[:, :count]
        near = held[nearest]
        if np.less(*self._costs(len(held), len(probes), count)):
            # What lies outside the gallery's span adds the same to every class's residual.
            factor = self._factor(held)
            inside = torch.linalg.solve_triangular(factor, self._products(held, own), upper=False)
            short = inside.T.to(self._rows), factor.to(self._rows)
            names, unsure = _best(*short, nearest, self._classes[held], mu)
        else:
            names, unsure = _best(self._span[own], self._span, near, self._classes, mu)
        return self._settled(names, unsure, own[unsure], near[unsure], mu)

    def _one_probe(self, probe: int, places: Integers, mu: float) -> Integers:
        order, own = self._ranking[probe, : places.max() + 1], probe * self._copies
        short = self._factor(np.append(own, order)).to(self._rows)
        copies = short[0].expand(len(places), -1)
        names, unsure = _best(copies, short[1:], places, self._classes[order], mu)
        return self._settled(names, unsure, np.full(unsure.sum(), own), order[places[unsure]], mu)

    def _settled(
        self, names: Integers, unsure: Mask, probes: Integers, near: Integers, mu: float
    ) -> Integers:
        if len(probes):
            names[unsure] = _best(self._rows[probes], self._rows, near, self._classes, mu)[0]
        return names

    def _products(self, rows: Integers, others: Integers) -> Tensor:
        down, across = (torch.from_numpy(some).to(self._gram.device) for some in (rows, others))
        return self._gram.index_select(0, down).gather(1, across.expand(len(rows), -1))

    def _factor(self, rows: Integers) -> Tensor:
        gram = self._products(rows, rows)
        gram.diagonal().add_(_JITTER)
        factor: Tensor = torch.linalg.cholesky(gram, upper=True).T
        return factor


def _first_held(order: Integers, holds: Mask, asks: Mask, count: int, depth: int) -> Integers:
    """For each split that `asks`, the first `count` places of `order` whose rows it `holds`."""
    held = holds[order[:depth]].T[asks]
    flat, offsets = np.flatnonzero(held), held.shape[1] * np.arange(len(held) + 1)
    starts = np.searchsorted(flat, offsets)
    if np.diff(starts).min() < count:
        return _first_held(order, holds, asks, count, 2 * depth)
    places: Integers = flat[starts[:-1, None] + np.arange(count)] - offsets[:-1, None]
    return places


def _best(
    probes: Tensor, rows: Tensor, near: Integers, classes: Integers, mu: float
) -> tuple[Integers, Mask]:
    """Each probe's class of least residual, and whether another came close."""
    residuals = hk.represent(probes, rows, near, classes, mu)[1].numpy(force=True)
    owners, best = classes[near], (np.arange(len(near)), residuals.argmin(axis=1))
    close = residuals < residuals[best][:, None] + _CLOSE
    return owners[best], (close & (owners != owners[best][:, None])).any(axis=1)
