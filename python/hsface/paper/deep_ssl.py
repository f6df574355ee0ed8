"""The paper's method, with its own settings."""

import math
import os
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_scalar
from torch import nn

import hsface_kernels as hk
from hsface._estimator import Integers, all_or_nothing
from hsface.bands.base import Selector
from hsface.bands.first_layer import prune
from hsface.bands.model import BandModel
from hsface.bands.progress import Callback
from hsface.bands.run import Run
from hsface.bands.task import Task
from hsface.bands.training import Recipe, Trainer

_RECIPE = Recipe(lr=1e-3, eps=1e-3, batch=32, centre_rate=0.001)
# A penalty in the loss never gives an exact zero. Below this share of the largest, a norm counts.
_NEGLIGIBLE = 0.01
_REFIT_SHARE = 0.1
_STAGES = 4  # of progress: two to read the samples, and two to train


class TooFewBands(ValueError):
    """The penalty removed bands that were needed."""


class DeepSSL(Selector):
    """VGG-19 on all bands, trained with softmax + centre loss + lambda * the group lasso.

    `strength=0` is the paper's Deep-Baseline. `BandSelector` chooses far better bands.

    Parameters
    ----------
    n_bands : keep this many, by norm. By default, those above 1% of the largest norm. If weights
        that are not zero are cut, the network trains on for a tenth of the epochs.
    strength : the paper's lambda, which weighs the penalty against a loss summed over 32 samples.
    penalty : "loss", as in the paper, or "prox", which gives exact zeros.
    epochs : passes over X.
    on_epoch : called with the `BandModel` for all bands after each epoch. What it returns must
        suit JSON, and goes to `history_`.
    The rest are as in `BandSelector`. An RGB start from `weights` is tiled over the bands.

    Attributes
    ----------
    epoch_norms_ : (epochs, bands), each band's first-layer norm after each epoch.
    history_ : what `on_epoch` returned.
    The rest are as in `BandSelector`.
    """

    def __init__(
        self,
        n_bands: int | None = None,
        *,
        strength: float = 0.1,
        penalty: str = "loss",
        epochs: int = 100,
        wavelengths: ArrayLike | None = None,
        good_bands: ArrayLike | None = None,
        backbone: str | nn.Module = "vgg19",
        weights: str | os.PathLike[str] | None = None,
        side: int | None = 224,
        on_epoch: Callable[[BandModel], Any] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | Callback = True,
        random_state: Any = 0,
        device: torch.device | str = "cpu",
        distributed: bool = False,
    ) -> None:
        self.n_bands = n_bands
        self.strength = strength
        self.penalty = penalty
        self.epochs = epochs
        self.wavelengths = wavelengths
        self.good_bands = good_bands
        self.backbone = backbone
        self.weights = weights
        self.side = side
        self.on_epoch = on_epoch
        self.checkpoint = checkpoint
        self.progress = progress
        self.random_state = random_state
        self.device = device
        self.distributed = distributed

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on the cubes X, and keep the bands whose weights survive."""
        with all_or_nothing(self):
            source = self._source(X, y, tiled=True)
            with (run := self._run(_STAGES)).repeatably():
                task = source.task(run, scaled=False)  # the paper only subtracts the mean
                self.standardiser_ = task.standardiser
                self._adopt(self._sparse_model(task, run))
        return self

    def _sparse_model(self, task: Task, run: Run) -> BandModel:
        if (self.n_bands or 1) > len(varying := np.flatnonzero(task.varying)):
            raise ValueError(f"only {len(varying)} bands of X vary, too few to choose from")
        everything, recipe = np.arange(len(task.varying)), _RECIPE._replace(penalty=self.penalty)
        trainer = task.trainer(everything, recipe, run)
        steps = self._train(trainer, task.model(trainer, everything))
        bands = varying[self._strongest(self.epoch_norms_[-1, varying])]
        trainer = task.trainer(bands, recipe, run, prune(trainer.network, bands))
        if np.delete(self.epoch_norms_[-1], bands).any():
            trainer.train(math.ceil(_REFIT_SHARE * steps), f"Training on {len(bands)} bands")
        trainer.network.cpu()
        return task.model(trainer, bands)

    def _train(self, trainer: Trainer, model: BandModel) -> int:
        each, notes = _RECIPE.batches(len(trainer.inputs)), trainer.notes
        notes.update(strength=float(self.strength), watched=bool(self.on_epoch))
        notes.update(norms=[], history=[])
        for step in trainer.steps(self.epochs * each, f"Training with lambda {self.strength:g}"):
            trainer.step(step, notes["strength"] / _RECIPE.batch)
            if (step + 1) % each == 0:
                notes["norms"].append(hk.group_norms(trainer.weight.detach()).tolist())
                if self.on_epoch:
                    notes["history"].append(self.on_epoch(model))
        self.epoch_norms_, self.history_ = np.array(notes["norms"]), notes["history"]
        return self.epochs * each

    def _strongest(self, norms: NDArray[np.float64]) -> Integers:
        if not norms.any():
            raise TooFewBands(f"strength {self.strength:g} removed every band: lower it")
        count = self.n_bands or (norms > _NEGLIGIBLE * norms.max() * bool(self.strength)).sum()
        if (norms > 0).sum() < count:
            raise TooFewBands(
                f"strength {self.strength:g} left {(norms > 0).sum()} of {count} bands: lower it"
            )
        return np.sort(np.argsort(-norms, kind="stable")[:count])

    def _check_settings(self) -> None:
        check_scalar(self.epochs, "epochs", Integral, min_val=1)
        if self.n_bands is not None:
            check_scalar(self.n_bands, "n_bands", Integral, min_val=1)
        if not 0 <= check_scalar(self.strength, "strength", Real) < math.inf:
            raise ValueError(f"strength must be finite and at least 0, not {self.strength}")
        if self.penalty not in ("loss", "prox"):
            raise ValueError(f"penalty must be 'loss' or 'prox', not {self.penalty!r}")
