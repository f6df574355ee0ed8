"""What a camera buyer needs to know: accuracy against k, and how stable the choice is."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_scalar
from torch import Tensor

from hsface._estimator import Integers, Mask
from hsface._large import collect, pieces
from hsface.bands.model import BandModel
from hsface.bands.run import Run
from hsface.bands.selector import CHOICE_STAGES, BandSelector
from hsface.bands.shrink import Descent
from hsface.bands.spectrum import Wavelengths
from hsface.bands.splits import folds
from hsface.bands.task import Source, Task
from hsface.ksrvs import KSRVS, first_per_class

_Z = 1.96
_FOLDS, _RESAMPLE_FOLDS = 3, 5
# KSRVS holds its gallery in memory, so a larger one is thinned.
_MOST_GALLERY_VALUES = 2**26


class Accuracy(NamedTuple):
    """A count of right answers, with a 95% interval for their share."""

    right: int
    total: int
    low: float
    high: float

    @property
    def share(self) -> float:
        """right / total."""
        return self.right / self.total

    @classmethod
    def of(cls, hits: Mask, groups: Integers | None = None) -> Self:
        """Wilson's interval. Samples of one group err together, so they count for less.

        One group cannot show how groups differ, so its interval is for that group alone.
        """
        share, n = float(hits.mean()), float(len(hits))
        if groups is not None and (count := len(np.unique(groups))) > 1:
            spread = np.bincount(groups, hits - share) / n
            variance = float(spread @ spread) * count / (count - 1)
            n = min(n, share * (1 - share) / variance) if variance else count
        middle = (n * share + _Z**2 / 2) / (n + _Z**2)
        reach = _Z * (n * share * (1 - share) + _Z**2 / 4) ** 0.5 / (n + _Z**2)
        return cls(int(hits.sum()), len(hits), max(middle - reach, 0.0), min(middle + reach, 1.0))

    def __str__(self) -> str:
        return f"{self.share:.1%} ({self.right} of {self.total}; {self.low:.1%}-{self.high:.1%})"


class Trial(NamedTuple):
    """One list of bands, and how it did on the held-out samples."""

    bands: Integers
    wavelengths: Wavelengths
    accuracy: Accuracy
    hits: Mask  # for each sample of `Study.test`, whether it was named correctly


@dataclass(frozen=True, eq=False)
class Study:
    """The results of `study_bands`. `chosen` and `even` are keyed by the number of bands."""

    chosen: dict[int, Trial]
    even: dict[int, Trial]
    all_bands: Trial
    frequency: NDArray[np.float64]  # per band: the share of resamples that chose it
    descent: Descent
    test: Mask  # the held-out samples whose class was in training
    model: BandModel | None  # if asked for: the `n_bands` chosen, trained again on all samples


def study_bands(
    selector: BandSelector,
    X: ArrayLike,
    y: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    test: ArrayLike | None = None,
    sizes: Iterable[int] | None = None,
    resamples: int = 10,
    model: bool = False,
) -> Study:
    """Choose bands once, on part of the data, and test each size up to `n_bands` on the rest.

    `test` masks the held-out samples: by default a third, in whole groups. Every list of bands gets
    a new model, trained alike, whose embeddings `KSRVS` matches with the training samples. Each
    of the `resamples` chooses again on four fifths of the training samples, in whole groups.
    With `model`, the result also holds a model of the `n_bands` chosen, trained on all samples.
    The selector stays as it is. Its `progress` and `distributed` apply to the whole study.
    """
    check_scalar(resamples, "resamples", Integral, min_val=0)
    if not isinstance(selector, BandSelector):
        raise TypeError(f"selector must be a BandSelector, not {type(selector).__name__}")
    selector = copy.copy(selector)
    source = selector._source(X, y, groups, selector.filter_width)
    asked = None if sizes is None else list(dict.fromkeys(map(int, sizes)))
    run = selector._run(
        _stages(selector.n_bands if asked is None else len(asked), resamples, model)
    )
    with run.team.together("split"):
        held = _held_out(test, source.codes, source.groups, run.seed)
    run.team.check_same(test=held, sizes=asked, resamples=resamples, model=model)
    tested = held & np.isin(source.codes, source.codes[~held])
    training, testing = np.flatnonzero(~held), np.flatnonzero(tested)
    with run.repeatably():
        task = source.task(run, training)
        rules, _, descent, sets = selector._choose(task, run)
        wanted = list(sets) if asked is None else asked
        if unknown := set(wanted) - set(sets):
            raise ValueError(f"sizes has {min(unknown)}, outside {min(sets)} to {max(sets)}")
        trial = _tester(source, task, training, testing, selector.n_steps, run)
        chosen = {k: trial(sets[k]) for k in wanted}
        even = {k: trial(rules.evenly_spaced(k)) for k in wanted}
        all_bands = trial(np.flatnonzero(task.varying))
        del task, trial  # their copies of the samples may fill the disk
        frequency = _frequency(selector, source, training, resamples, run)
        best = sets[selector.n_bands]
        final = source.task(run).refit(best, selector.n_steps, run) if model else None
    return Study(chosen, even, all_bands, frequency, descent, tested, final)


def _stages(sizes: int, resamples: int, model: bool) -> int:
    """Of progress: the choices, reading the test samples, the trials, and the final model."""
    return (1 + resamples) * CHOICE_STAGES + 1 + (2 * sizes + 1) + 3 * model


def _held_out(test: ArrayLike | None, codes: Integers, groups: Integers | None, seed: int) -> Mask:
    """By default, a class that has nothing else stays in training: it could never be named."""
    if test is None:
        count = _FOLDS if groups is None else min(_FOLDS, len(np.unique(groups)))
        if count < 2:
            raise ValueError("a study needs two groups: one to train on, and one to test on")
        held: Mask = folds(codes, groups, count, seed) == 0
        if groups is None:
            held &= np.isin(codes, codes[~held])
    else:
        held = np.asarray(test)
        if held.dtype != bool or held.shape != codes.shape:
            raise ValueError(f"test must be a boolean mask of shape {codes.shape}")
        if groups is not None and np.isin(groups[held], groups[~held]).any():
            raise ValueError("test divides a group between training and testing")
    if len(np.unique(codes[~held])) == 1:
        raise ValueError("only one class is left to train on, but choosing bands needs two")
    if not np.isin(codes[held], codes[~held]).any():
        raise ValueError("nothing can be tested: no class has both training and held-out samples")
    return held


def _most(count: int, groups: Integers | None, seed: int) -> Mask:
    """Most of the groups, or of the samples. With only two groups, validation needs both."""
    units = np.arange(count) if groups is None or len(np.unique(groups)) <= 2 else groups
    names = np.random.default_rng(seed).permutation(np.unique(units))
    return np.isin(units, names[max(1, len(names) // _RESAMPLE_FOLDS) :])


def _frequency(
    selector: BandSelector, source: Source, training: Integers, resamples: int, run: Run
) -> NDArray[np.float64]:
    counts = np.zeros(source.samples.shape[1])
    groups = None if source.groups is None else source.groups[training]
    for draw in range(1, resamples + 1):
        again = replace(run, seed=run.seed + draw)
        rows = training[_most(len(training), groups, again.seed)]
        counts[selector._choose(source.task(again, rows), again).sets[selector.n_bands]] += 1
    return counts / max(resamples, 1)


def _tester(
    source: Source, task: Task, training: Integers, testing: Integers, steps: int | None, run: Run
) -> Callable[[Integers], Trial]:
    """Tries a list of bands: it trains on the task, and names the samples of `testing`."""
    probes = source.inputs(task.standardiser, testing, run)
    groups = None if source.groups is None else source.groups[testing]

    def trial(bands: Integers) -> Trial:
        model = task.refit(bands, steps, run)
        answers = _answers(model, task.inputs, source.codes[training], probes, run)
        hits = run.team.first(answers == source.codes[testing])
        return Trial(bands, model.wavelengths, Accuracy.of(hits, groups), hits)

    return trial


def _answers(
    model: BandModel, gallery: Tensor, codes: Integers, probes: Tensor, run: Run
) -> Integers:
    def embedded(inputs: Tensor, rows: Integers | None = None) -> Iterator[NDArray[np.float32]]:
        return (model.embed_inputs(piece[:, model.bands]) for piece in pieces(inputs, rows))

    rows, room = np.arange(len(codes)), _MOST_GALLERY_VALUES // next(embedded(gallery[:1])).size
    if len(rows) > room:
        rows = np.random.default_rng(run.seed).permutation(rows)
        rows = np.sort(rows[first_per_class(codes[rows], max(1, room // len(model.classes)))])
    recogniser = KSRVS(virtual="none", device=run.device)
    recogniser.fit(collect(embedded(gallery, rows), len(rows)), codes[rows])
    return collect(map(recogniser.predict, embedded(probes)), len(probes))
