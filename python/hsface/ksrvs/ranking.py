"""From a probe's vector to its candidates: search, represent, and order the classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

import hsface_kernels as hk

# Neighbours of all probes that one search may return.
_MOST_PAIRS = 1 << 22
# Searching for a larger share of the rows than this is slower than measuring them all.
_MOST_SEARCHED = 1 / 50
# The paper's penalty, which suits neighbours as far away as faces have.
MU = 0.01
# Each of these squared distances that a probe's middle neighbour is within divides it by _EASING.
_CLOSE, _EASING = tuple(0.02 / 2**step for step in range(9)), 3


@dataclass(frozen=True, eq=False)
class Ranking:
    """Each probe's likeliest classes, best first."""

    labels: NDArray[Any]  # (n, k)
    residuals: NDArray[np.floating]  # (n, k): |z - X_c a_c|^2; NaN for a class with no neighbour
    match: NDArray[np.float64]  # (n,): how far the best class leads; 0 is a toss-up, more is surer
    # (n, N) each: a neighbour's training sample, its class's place in `labels`, its coefficient.
    _support: tuple[NDArray[Any], ...] = field(repr=False)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """The rankings of several batches of probes as one."""
        columns = zip(*((p.labels, p.residuals, p.match, *p._support) for p in parts), strict=True)
        labels, residuals, match, *support = map(np.concatenate, columns)
        return cls(labels, residuals, match, tuple(support))

    @cached_property
    def images(self) -> list[list[NDArray[np.intp]]]:
        """`images[probe][place]`: the training samples behind that candidate, weightiest first."""
        found = []
        for samples, places, coefficients in zip(*self._support, strict=True):
            distinct, first, same = np.unique(samples, return_index=True, return_inverse=True)
            order = np.argsort(-np.bincount(same, coefficients), kind="stable")
            distinct, owners = distinct[order], places[first[order]]
            found.append([distinct[owners == place] for place in range(self.labels.shape[1])])
        return found


class Representation(NamedTuple):
    """Probes as sums of their neighbours. Each part is (n, N)."""

    neighbours: Tensor
    classes: Tensor
    coefficients: Tensor
    residuals: Tensor

    def best(self) -> Tensor:
        """The winning class; the nearest, if several tie."""
        return self.classes.gather(1, self.residuals.argmin(dim=1, keepdim=True))[:, 0]

    def match(self, distances: Tensor) -> Tensor:
        """The log of the next class's residual over the winner's, per distance to other classes.

        Far from everybody else, as in a picture from another camera, a lead comes cheaply.
        """
        winner = self.classes == self.best()[:, None]
        residuals, distances = self.residuals.double().clamp(min=1e-12), distances.double()
        # A class with no neighbour would leave the whole probe, 1.
        lead = (residuals.masked_fill(winner, 1).amin(1).clamp(max=1) / residuals.amin(1)).log()
        nearest = distances.where(~winner, distances[:, -1:]).amin(dim=1)
        # The floor keeps one image under two names from seeming sure.
        floor = distances.masked_fill(winner, math.nan).nanmean(dim=1) / 2
        return lead / nearest.fmax(floor).clamp(min=1e-12)


@dataclass(eq=False)
class Matcher:
    """A gallery of unit vectors, in which each sample has `copies` rows, its own first."""

    gallery: Any  # an hk.Gallery, or anything with its `search`, `take` and `len`
    classes: Tensor  # of each row, counted from 0 with no gaps
    copies: int
    n_neighbors: int
    mu: float | None  # None suits it to each probe

    def match(self, probes: Tensor, first: int) -> Representation:
        """Represent each probe by its nearest rows. Errors count the probes from `first`."""
        return self.represent(probes, *self._nearest(probes, first))

    def _nearest(self, probes: Tensor, first: int) -> tuple[Tensor, Tensor]:
        distances, near = self.gallery.search(probes, min(self.n_neighbors, len(self.gallery)))
        # Zero is equally far from every unit vector, so only an enrolled zero can name it.
        if len(blank := ((probes.norm(dim=1) == 0) & (distances[:, 0] > 0)).nonzero()):
            raise ValueError(
                f"sample {first + int(blank[0])} of X is blank: all of its values are 0"
            )
        return distances, near

    def represent(self, probes: Tensor, distances: Tensor, near: Tensor) -> Representation:
        """Represent each probe by the given rows, whose squared distances rise.

        Spectra lie so close together that a penalty fit for faces would drown their differences.
        A few steps of mu keep the solves batched, and no answer depends on another probe.
        """
        if self.mu is not None:
            return Representation(near, self.classes[near], *self._solve(probes, near, self.mu))
        steps = (distances[:, near.shape[1] // 2, None] < distances.new_tensor(_CLOSE)).sum(dim=1)
        coefficients, residuals = torch.empty_like(distances), torch.empty_like(distances)
        for step in steps.unique().tolist():
            some = (steps == step).nonzero()[:, 0]
            solved = self._solve(probes[some], near[some], MU / _EASING**step)
            coefficients[some], residuals[some] = solved
        return Representation(near, self.classes[near], coefficients, residuals)

    def _solve(self, probes: Tensor, near: Tensor, mu: float) -> Sequence[Tensor]:
        return hk.represent(probes, self.gallery, near, self.classes, mu)

    def candidates(
        self, probes: Tensor, found: Representation, count: int
    ) -> tuple[Tensor, Tensor]:
        """The best `count` classes and their costs, which rise from left to right.

        A class's cost is its residual. One with no neighbour comes after those, by its nearest row.
        """
        classes, costs = _cheapest(found.classes, found.residuals.double(), count)
        k, total = found.classes.shape[1], int(self.classes.max()) + 1
        while len(short := costs[:, -1].isinf().nonzero()[:, 0]):
            k = max(4 * k, math.ceil(count * len(self.classes) / total))
            few = k < _MOST_SEARCHED * len(self.classes)
            for some in short.split(batch_size(k if few else total)):
                if few:
                    distances, near = self.gallery.search(probes[some], k)
                    others = self.classes[near]
                else:
                    distances = self.class_distances(probes[some], total)
                    others = torch.arange(total, device=some.device).expand_as(distances)
                residuals = found.residuals[some].double()
                beyond = residuals.amax(dim=1, keepdim=True).clamp(min=1) + distances
                every = (
                    torch.cat([found.classes[some], others], 1),
                    torch.cat([residuals, beyond], 1),
                )
                classes[some], costs[some] = _cheapest(*every, count)
        return classes, costs

    def class_distances(self, probes: Tensor, total: int) -> Tensor:
        """(n, total): the squared distance to each class's nearest row; infinity if it has none."""
        nearest = probes.new_full((len(probes), total), math.inf, dtype=torch.float64)
        rows = torch.arange(len(self.classes), device=probes.device)
        for some in rows.split(batch_size(max(probes.shape))) if len(rows) else ():
            distances = hk.squared_distance(probes, self.gallery.take(some)).double()
            nearest.scatter_reduce_(1, self.classes[some].expand_as(distances), distances, "amin")
        return nearest

    def rank(self, probes: Tensor, first: int, count: int | None, labels: NDArray[Any]) -> Ranking:
        """The best `count` candidates, or all, under the classes' labels."""
        distances, near = self._nearest(probes, first)
        found = self.represent(probes, distances, near)
        count = min(count or len(labels), len(labels))
        classes, costs = self.candidates(probes, found, count)
        ordered, places = classes.sort(dim=1)
        at = torch.searchsorted(ordered, found.classes).clamp(max=count - 1)
        places = places.gather(1, at).where(ordered.gather(1, at) == found.classes, count)
        residuals = costs.new_full((len(probes), count + 1), math.nan)
        residuals = residuals.scatter(1, places, found.residuals.double())[:, :count]
        support = (found.neighbours // self.copies, places, found.coefficients)
        return Ranking(
            labels[classes.numpy(force=True)],
            residuals.numpy(force=True),
            found.match(distances).numpy(force=True),
            tuple(part.numpy(force=True) for part in support),
        )


def batch_size(k: int) -> int:
    """How many probes to search at once for k neighbours each."""
    return max(1, _MOST_PAIRS // k)


def _cheapest(classes: Tensor, costs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's `count` distinct classes of least first cost. Missing ones cost infinity."""
    grouped, order = classes.sort(dim=1, stable=True)
    again = pad(grouped[:, 1:] == grouped[:, :-1], (1, 0))
    again = torch.empty_like(again).scatter_(1, order, again)
    costs, order = costs.masked_fill(again, math.inf).sort(dim=1, stable=True)
    room = (0, count - classes.shape[1])
    return pad(classes.gather(1, order), room), pad(costs, room, value=math.inf)
