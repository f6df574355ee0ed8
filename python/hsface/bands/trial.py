"""Trying a list of bands on held-out samples."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from hsface._estimator import Integers, Mask
from hsface._large import collect, pieces
from hsface.bands.accuracy import Accuracy
from hsface.bands.model import BandModel
from hsface.bands.run import Run
from hsface.bands.spectrum import Wavelengths
from hsface.bands.task import Source, Task
from hsface.ksrvs import KSRVS, first_per_class

# KSRVS holds its gallery in memory, so a larger one is thinned.
_MOST_GALLERY_VALUES = 2**26


class Trial(NamedTuple):
    """One list of bands, and how it did on the held-out samples."""

    bands: Integers
    wavelengths: Wavelengths
    accuracy: Accuracy
    hits: Mask  # for each sample of `Study.test`, whether it was named correctly


def tester(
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
