"""The default band selector."""

import os
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar
from torch import nn

from hsface._estimator import Integers, all_or_nothing
from hsface.bands.base import Selector
from hsface.bands.judge import Judge
from hsface.bands.progress import Callback
from hsface.bands.refine import look_alikes, refine
from hsface.bands.run import Run
from hsface.bands.shrink import Descent, shrink_to
from hsface.bands.spectrum import Rules
from hsface.bands.task import Task

# Of progress: two to read the samples, one for the shortlist, and one to add and swap.
CHOICE_STAGES = 4
# On samples this small, a second thread saves a tenth, and stalls every call on a busy machine.
_SERIAL_VALUES = 8192


class Choice(NamedTuple):
    """All that is found before the final training."""

    rules: Rules
    shortlist: Integers
    descent: Descent
    sets: dict[int, Integers]


class BandSelector(Selector):
    """Chooses k bands that tell classes apart, and trains a model on them.

    X is (n, bands) or (n, bands, H, W). A network trains under a rising group lasso until a
    shortlist of bands has weights. Adding and swapping then finds the k that best identify
    held-out samples, and a new network trains on those alone. A constant band is never chosen.
    X may be memory-mapped, and larger than memory.

    Parameters
    ----------
    n_bands : how many bands to keep.
    wavelengths : one per band, in nm. `band_range` to `filter_width` are in the same unit; without
        wavelengths, they count bands from 0.
    good_bands : True or False per band, as ENVI's bbl. A bad band is unused, and may hold NaN.
    band_range : (lowest, highest) to choose within.
    exclude : wavelengths, and (lowest, highest) ranges, never to choose.
    require : wavelengths always to choose.
    min_spacing : the least distance between chosen bands.
    filter_width : judge and transform bands as Gaussian filters of this full width at half maximum.
    shortlist : how many bands the network keeps, at least `n_bands`. None searches all bands.
    backbone : "small" (an MLP or CNN), "vgg19", "timm/NAME", or a module that gives features.
    weights : a safetensors file or torch state dict to start the backbone from.
    side : resize cubes to this square. By default they are only shrunk, to 32 ("small") or 224.
    n_steps : batches per training. By default 25 epochs, within 300 to 2000.
    checkpoint : a folder for the training state. The same call resumes from it after a kill.
    progress : True shows bars on a terminal. A callable is told (done, total) of the whole fit.
    random_state : a fit repeats exactly on one machine, device and thread count.
    device : "cpu" or a CUDA device, to train on. X and the results stay on the CPU.
    distributed : divide the work between the ranks of torch.distributed's default group. Each
        makes the same calls with the whole data set, and ends with the same result.

    Attributes
    ----------
    support_, wavelengths_ : the mask of the chosen bands, and their wavelengths.
    model_ : the `BandModel` for those bands.
    sets_ : the best bands found for each size up to `n_bands`, as {size: band numbers}.
    shortlist_, descent_ : the bands that the penalty kept, and the bands' norms as lambda rose.
    network_ : `model_.network` for `standardiser_(X)` with all bands; the others' weights are zero.
        With `filter_width`, X must have passed through the filters.
    band_norms_ : the norm of each band's first-layer weights in `network_`.
    """

    def __init__(
        self,
        n_bands: int = 5,
        *,
        wavelengths: ArrayLike | None = None,
        good_bands: ArrayLike | None = None,
        band_range: Sequence[float] | None = None,
        exclude: Iterable[Any] | None = None,
        require: Iterable[float] | None = None,
        min_spacing: float = 0.0,
        filter_width: float | None = None,
        shortlist: int | None = 30,
        backbone: str | nn.Module = "small",
        weights: str | os.PathLike[str] | None = None,
        side: int | None = None,
        n_steps: int | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | Callback = True,
        random_state: Any = 0,
        device: torch.device | str = "cpu",
        distributed: bool = False,
    ) -> None:
        self.n_bands = n_bands
        self.wavelengths = wavelengths
        self.good_bands = good_bands
        self.band_range = band_range
        self.exclude = exclude
        self.require = require
        self.min_spacing = min_spacing
        self.filter_width = filter_width
        self.shortlist = shortlist
        self.backbone = backbone
        self.weights = weights
        self.side = side
        self.n_steps = n_steps
        self.checkpoint = checkpoint
        self.progress = progress
        self.random_state = random_state
        self.device = device
        self.distributed = distributed

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Choose the bands. Samples that share a value of `groups` never validate each other."""
        with all_or_nothing(self):
            source = self._source(X, y, groups, self.filter_width)
            with (run := self._run(CHOICE_STAGES + 1)).repeatably():
                task = source.task(run)
                _, self.shortlist_, self.descent_, self.sets_ = self._choose(task, run)
                self.standardiser_ = task.standardiser
                self._adopt(task.refit(self.sets_[self.n_bands], self.n_steps, run))
        return self

    def _check_settings(self) -> None:
        check_scalar(self.n_bands, "n_bands", Integral, min_val=1)
        for name in ("shortlist", "n_steps"):
            if getattr(self, name) is not None:
                check_scalar(getattr(self, name), name, Integral, min_val=1)

    def _choose(self, task: Task, run: Run) -> Choice:
        if task.backbone.is_small and task.inputs[0].numel() <= _SERIAL_VALUES:
            torch.set_num_threads(1)  # until the run ends
        rules = Rules(
            task.camera.wavelengths,
            task.varying,
            self.n_bands,
            self.band_range,
            self.exclude,
            self.require,
            self.min_spacing,
            task.camera.good,
        )
        judge = Judge(task.inputs, task.codes, task.groups, run)
        shortlist, descent = self._shortlist(task, np.flatnonzero(rules.allowed), run)
        alike = run.team.first(look_alikes(task.inputs, rules))
        sets = refine(judge, rules, shortlist.tolist(), alike)
        sets = run.progress.track(sets, "Adding and swapping bands", self.n_bands)
        return Choice(rules, shortlist, descent, {len(bands): np.array(bands) for bands in sets})

    def _shortlist(self, task: Task, allowed: Integers, run: Run) -> tuple[Integers, Descent]:
        total = task.inputs.shape[1]
        if self.shortlist is None or (size := max(self.shortlist, self.n_bands)) >= len(allowed):
            run.progress.skip()
            return allowed, Descent(np.zeros(0), np.zeros((0, total)))
        trainer = task.trainer(allowed, task.recipe, run)
        lambdas, norms = shrink_to(trainer, size, self.n_steps or task.usual_steps)
        descent = Descent(lambdas, np.zeros((len(lambdas), total)))
        descent.norms[:, allowed] = norms
        return np.flatnonzero(descent.norms[-1]), descent
