"""A training set, from the user's array to a model on any list of its bands."""

import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hsface._estimator import Integers, Mask
from hsface._large import pieces, slices
from hsface.bands.backbones import Backbone
from hsface.bands.camera import Camera
from hsface.bands.embedding import Embedder
from hsface.bands.inputs import Standardiser, some_bands
from hsface.bands.model import BandModel
from hsface.bands.run import Run
from hsface.bands.training import Recipe, Trainer

_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 25, 300, 2000


class Task(NamedTuple):
    """Standardised samples, with all of their bands."""

    inputs: Tensor
    codes: Tensor
    classes: NDArray[Any]
    groups: Integers | None
    standardiser: Standardiser
    camera: Camera
    backbone: Backbone

    def trainer(
        self, bands: Integers, recipe: Recipe, run: Run, network: nn.Sequential | None = None
    ) -> Trainer:
        """This network, or a new one, for these bands, which must be in rising order."""
        with run.team.together("build"):
            inputs = some_bands(self.inputs, bands)
            if network is None:
                run.reseed()
                network = self.backbone.build(tuple(inputs.shape[1:]), len(self.classes))
        return Trainer(network, inputs, self.codes, recipe, run, self.backbone.is_foreign)

    def model(self, trainer: Trainer, bands: Integers) -> BandModel:
        """The trainer's network as a model. It shares the network's weights."""
        standardiser, classes = self.standardiser.only(bands), self.classes.tolist()
        return BandModel(trainer.network, standardiser, self.camera, bands, classes, self.backbone)

    def refit(self, bands: Integers, steps: int | None, run: Run) -> BandModel:
        """A new model for exactly these bands, trained alike for every list. One stage."""
        trainer = self.trainer(bands, self.recipe, run)
        trainer.train(steps or self.usual_steps, f"Training on {len(bands)} bands")
        trainer.network.cpu()
        embedder = Embedder.fitted(trainer.inputs, self.codes, self.groups, run.seed)
        return replace(self.model(trainer, bands), embedder=run.team.first(embedder))

    @property
    def varying(self) -> Mask:
        """Which bands are good and not constant."""
        return self.standardiser.scale > 0

    @property
    def recipe(self) -> Recipe:
        """A large or pretrained network needs gentler steps than the small one."""
        fresh = self.backbone.is_small and self.backbone.weights is None
        return Recipe() if fresh else Recipe(lr=1e-3, batch=32)

    @property
    def usual_steps(self) -> int:
        """Enough to converge, at a cost that stops growing with the data."""
        steps = _EPOCHS * self.recipe.batches(len(self.inputs))
        return int(np.clip(steps, _FEWEST_STEPS, _MOST_STEPS))


class Source(NamedTuple):
    """The user's checked samples, which may be larger than memory, and how to read them."""

    samples: NDArray[Any]
    codes: Integers
    classes: NDArray[Any]
    groups: Integers | None
    camera: Camera
    backbone: Backbone

    def task(self, run: Run, rows: Integers | None = None, scaled: bool = True) -> Task:
        """Standardise all samples, or those of `rows`, in two stages. Unscaled, only centre."""
        kept, side = slice(None) if rows is None else rows, self.backbone.max_side
        standardiser = Standardiser.of(self._read(rows, "Measuring the bands", run), side)
        if self.camera.responses is not None:
            # Through a filter, a dead band would seem to vary with its neighbours.
            bare = replace(self.camera, filter_width=None)
            raw = Standardiser.of(map(bare.record_all, pieces(self.samples, rows)), side)
            standardiser.scale[raw.scale == 0] = 0
        if not scaled:
            standardiser = standardiser._replace(scale=np.sign(standardiser.scale))
        standardiser = run.team.first(standardiser)
        present, codes = np.unique(self.codes[kept], return_inverse=True)
        groups = None if self.groups is None else self.groups[kept]
        if rows is not None and groups is not None and not np.ptp(groups):
            groups = None  # a study left one group to train on, so it must validate itself
        return Task(
            self.inputs(standardiser, rows, run),
            torch.from_numpy(codes),
            self.classes[present],
            groups,
            standardiser,
            self.camera,
            self.backbone,
        )

    def inputs(self, standardiser: Standardiser, rows: Integers | None, run: Run) -> Tensor:
        """A network's input for all samples, or for those of `rows`. One stage."""
        with run.team.together("read"):
            parts = self._read(rows, "Preparing the samples", run)
            return standardiser.joined(parts, len(self.samples if rows is None else rows))

    def fingerprints(self) -> dict[str, Any]:
        """What tells whether two ranks were given the same data."""
        checksum = 0
        for piece in pieces(self.samples):
            checksum = zlib.crc32(piece[:, self.camera.good].tobytes(), checksum)
        return {
            "wavelengths": self.camera.wavelengths,
            "good_bands": self.camera.good,
            "X": (self.samples.shape, checksum),
            "y": self.codes,
            "the labels": self.classes.tolist(),
            "groups": self.groups,
            "weights": self.backbone.weights is None,  # it decides the recipe; paths may differ
        }

    def _read(self, rows: Integers | None, label: str, run: Run) -> Iterable[NDArray[Any]]:
        total = len(slices(len(self.samples if rows is None else rows), self.samples.shape[1:]))
        parts = map(self.camera.record_all, pieces(self.samples, rows))
        return run.progress.track(parts, label, total)
