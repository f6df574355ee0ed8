"""What a camera buyer needs to know: accuracy against k, and how stable the choice is."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_scalar

from hsface._estimator import Integers, Mask
from hsface.bands.model import BandModel
from hsface.bands.run import Run
from hsface.bands.selector import CHOICE_STAGES, BandSelector
from hsface.bands.shrink import Descent
from hsface.bands.splits import folds
from hsface.bands.task import Source
from hsface.bands.team import Team
from hsface.bands.trial import Trial, tester

_FOLDS, _RESAMPLE_FOLDS = 3, 5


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
    if not isinstance(selector, BandSelector):
        raise TypeError(f"selector must be a BandSelector, not {type(selector).__name__}")
    selector = copy.copy(selector)
    with Team(selector.distributed).together("study"):
        check_scalar(resamples, "resamples", Integral, min_val=0)
        asked = None if sizes is None else list(dict.fromkeys(map(int, sizes)))
    source = selector._source(X, y, groups, selector.filter_width)
    count = selector.n_bands if asked is None else len(asked)
    # The stages: the choices, reading the test samples, the trials, and the final model.
    run = selector._run((1 + resamples) * CHOICE_STAGES + 1 + (2 * count + 1) + 3 * model)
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
        trial = tester(source, task, training, testing, selector.n_steps, run)
        chosen = {k: trial(sets[k]) for k in wanted}
        even = {k: trial(rules.evenly_spaced(k)) for k in wanted}
        all_bands = trial(np.flatnonzero(task.varying))
        del task, trial  # their copies of the samples may fill the disk
        frequency = _frequency(selector, source, training, resamples, run)
        best = sets[selector.n_bands]
        final = source.task(run).refit(best, selector.n_steps, run) if model else None
    return Study(chosen, even, all_bands, frequency, descent, tested, final)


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
