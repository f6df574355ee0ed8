"""The paper's experiment on any labelled set: mean errors over splits, and curves."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from hsface._estimator import Integers
from hsface._labels import as_labels, group_numbers, number_labels
from hsface.ksrvs.curves import ClosedSet, OpenSet, closed_set, open_set, spread_of
from hsface.ksrvs.methods import Method, Trials, sweep
from hsface.ksrvs.protocol import Protocol, Split, digests, without_overlaps

# Yale's 11 images give up to 462 combinations. Only a set of few samples tries them all.
_MOST_COMBINATIONS, _MOST_COMBINED, _FEW_SPLITS = 500, 2000, 10
_STEPS = 1000  # of progress, for each method and each pair of curves


class Score(NamedTuple):
    """A method's error, from 0 to 1, with `train` samples of each class enrolled."""

    method: Method
    train: int
    error: float  # the mean over the splits
    spread: float  # the standard deviation between splits; NaN for one split
    splits: int
    sampling: str  # "every combination", "random combinations", "random splits" or "first samples"
    wrong: int  # over all the splits, as is `probes`
    probes: int


class Curves(NamedTuple):
    """A method's closed-set and open-set results, at the largest `train`."""

    method: Method
    train: int
    splits: int
    closed: ClosedSet
    open: OpenSet | None  # None with fewer than three people to probe


class Evaluation(NamedTuple):
    """`scores` go method by method. `notes` are sentences that bear on how to read them."""

    scores: list[Score]
    curves: list[Curves]
    notes: list[str]


class _Plan(NamedTuple):
    """How to draw the splits."""

    classes: Integers
    groups: Integers | None
    positions: Integers | None
    side: int
    limit: int | None
    first: bool
    seed: int
    small: bool

    def splits(self, train: int) -> tuple[list[Split], str]:
        """The splits, and how they were drawn."""
        protocol = Protocol(self.classes, train, self.groups)
        every = self.small and 0 < protocol.combinations <= _MOST_COMBINATIONS
        limit = self.limit or (protocol.combinations if every else _FEW_SPLITS)
        if self.first:
            splits, sampling = protocol.first(), "first samples"
        else:
            splits, sampling = protocol.draw(limit, self.seed), "random splits"
            if protocol.combinations:
                whole = protocol.combinations <= limit
                sampling = "every combination" if whole else "random combinations"
        if self.positions is not None:
            splits = without_overlaps(splits, self.positions, self.side)
        return splits, sampling


def evaluate(
    X: ArrayLike,
    y: ArrayLike,
    methods: Sequence[Method] | None = None,
    *,
    train: Sequence[int] | None = None,
    splits: int | None = None,
    first: bool = False,
    groups: ArrayLike | None = None,
    positions: Integers | None = None,
    patch: int = 1,
    curves: bool = True,
    seed: int = 0,
    device: torch.device | str = "cpu",
    progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Enrol `train` samples of each class, identify the rest, and repeat over many splits.

    methods : from `sweep`; by default the project's KSRVS and the paper's.
    train : by default 1 to 5, while at least half of the classes have probes left.
    splits : at most this many for each `train`. By default every combination, if there are at most
        500 and X is small; otherwise, and for the curves, 10.
    first : use one split, which enrols each class's first samples.
    groups : one value per sample. No group is both enrolled and probed.
    positions, patch : a scene's patch centres and side. No probe overlaps an enrolled patch.
    curves : also rank and refuse strangers, with the first settings of each KSRVS method.
    """
    samples, names = np.asarray(X), np.asarray(as_labels(y))
    if samples.ndim < 2 or names.shape != samples.shape[:1]:
        raise ValueError(f"X of shape {samples.shape} needs one label each, not {names.shape}")
    labels, classes = number_labels(names)
    notes = _checked(samples, labels)
    if splits is not None and splits < 1:
        raise ValueError(f"splits must be at least 1, not {splits}")
    trials, numbers = Trials(samples, classes, seed, device), group_numbers(groups, len(classes))
    small = trials.small and len(samples) <= _MOST_COMBINED
    plan = _Plan(classes, numbers, positions, patch, splits, first, seed, small)
    counts = _counts(plan, train)
    methods = methods or sweep(["default", "paper"])
    ranked = {method.name: method for method in reversed(methods) if not method.is_baseline}
    traced = [method for method in methods if curves and ranked.get(method.name) is method]
    tickers = _tickers(len(methods) + len(traced), progress)
    scores = [s for method in methods for s in _scores(trials, method, plan, counts, next(tickers))]
    few = plan._replace(small=False).splits(counts[-1])[0]
    drawn = []
    for method, ticker in zip(traced, tickers, strict=False):
        model, tick = method.classifier(seed, device), ticker(2 * len(few))
        closed = _with_labels(closed_set(model, samples, classes, few, tick), labels)
        opened = open_set(model, samples, classes, few, seed, tick)
        drawn.append(Curves(method, counts[-1], len(few), closed, opened))
    return Evaluation(scores, drawn, notes + _split_notes(plan, few, counts[-1]))


def _checked(samples: NDArray[Any], labels: NDArray[Any]) -> list[str]:
    """Raise for a set that cannot be evaluated. Returns a note if samples are repeated."""
    if len(labels) < 2:
        raise ValueError(f"telling people apart needs two, but found only {labels.tolist()}")
    # A fit would count the samples of its own split, which the caller never sees.
    for index, sample in enumerate(samples):
        lowest, highest = sample.min(), sample.max()
        if not np.isfinite([lowest, highest]).all():
            raise ValueError(f"sample {index} of X has NaN or infinity")
        if lowest == highest and (sample.ndim > 1 or not lowest):
            raise ValueError(f"sample {index} of X is blank: all of its values are {lowest:g}")
    if not (copies := len(samples) - len(set(digests(samples)))):
        return []
    return [f"Exact copies of other samples: {copies}. They make the errors look smaller."]


def _counts(plan: _Plan, train: Sequence[int] | None) -> list[int]:
    """The numbers of samples to enrol, rising."""
    people, counts = plan.classes.max() + 1, list[int]()
    for count in sorted(set(train or range(1, 6))):
        if count < 1:
            raise ValueError(f"train must be at least 1, not {count}")
        splits = plan._replace(small=False).splits(count)[0]
        probed = max((len(np.unique(plan.classes[split.probes])) for split in splits), default=0)
        if counts and not train and 2 * probed < people:
            break
        if not probed:
            needs = f"somebody needs at least {count + 1} samples"
            if plan.groups is not None:
                needs = f"somebody needs {count} to enrol, and a sample in another group"
            elif plan.positions is not None:
                needs = "every other patch overlaps an enrolled one"
            raise ValueError(f"with {count} enrolled, nothing is left to identify: {needs}")
        counts.append(count)
    return counts


_Ticker = Callable[[int], Callable[[float], None]]


def _tickers(parts: int, progress: Callable[[int, int], None] | None) -> Iterator[_Ticker]:
    """For each equal part of the work: given its number of splits, a counter of those done."""

    def ticker(part: int, splits: int) -> Callable[[float], None]:
        done = 0.0

        def tick(more: float) -> None:
            nonlocal done
            done += more
            if progress:
                progress(round(_STEPS * (part + done / splits)), _STEPS * parts)

        return tick

    return (partial(ticker, part) for part in range(parts))


def _scores(
    trials: Trials, method: Method, plan: _Plan, counts: list[int], ticker: _Ticker
) -> Iterator[Score]:
    drawn = [plan.splits(count) for count in counts]
    every = [split for splits, _ in drawn for split in splits]
    answers = trials.answers(method, every, ticker(len(every)))
    mistakes = iter(
        [(a != plan.classes[s.probes]).sum() for a, s in zip(answers, every, strict=True)]
    )
    for count, (splits, sampling) in zip(counts, drawn, strict=True):
        wrong = np.array([*islice(mistakes, len(splits))])
        probes = np.array([split.probes.sum() for split in splits])
        spread = spread_of(wrong / probes)
        error, totals = float(np.mean(wrong / probes)), (int(wrong.sum()), int(probes.sum()))
        yield Score(method, count, error, spread, len(splits), sampling, *totals)


def _with_labels(closed: ClosedSet, labels: NDArray[Any]) -> ClosedSet:
    named = labels.tolist()
    return closed._replace(
        confusions=[
            entry._replace(person=named[entry.person], mistaken_for=named[entry.mistaken_for])
            for entry in closed.confusions
        ]
    )


def _split_notes(plan: _Plan, splits: list[Split], count: int) -> list[str]:
    notes, people = [], plan.classes.max() + 1
    probed = len(np.unique(plan.classes[np.any([split.probes for split in splits], axis=0)]))
    if probed < people:
        notes += [f"With {count} enrolled, only {probed} of {people} people have probes left."]
    if plan.groups is not None:
        notes += ["No group is both enrolled and probed, so some samples may go unused."]
    if plan.positions is not None:
        notes += ["Patches that overlap an enrolled one are not probed."]
    return notes
