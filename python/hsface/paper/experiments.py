"""The paper's experiments. A few random cubes per person train and form the gallery."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import clone
from torch import Tensor

from hsface._estimator import Floats, Integers, check_values
from hsface._labels import number_labels
from hsface._large import collect, pieces
from hsface.bands.accuracy import Accuracy
from hsface.bands.camera import Camera
from hsface.bands.checkpoint import Checkpoint
from hsface.bands.inputs import Standardiser
from hsface.bands.model import BandModel
from hsface.bands.spectrum import Wavelengths
from hsface.ksrvs import first_per_class
from hsface.paper.deep_ssl import DeepSSL, TooFewBands
from hsface.paper.rivals import RIVALS, match

LAMBDAS = (10.0, 1.0, 0.1, 0.01, 0.001)
_BASELINE = {"strength": 0.0, "n_bands": None}
_FOLDS = 5
_RIVALS_SIDE = 64


class Result(NamedTuple):
    """A method, the wavelengths that it used, and where each probe's own person ranked, from 1."""

    name: str
    wavelengths: NDArray[np.float64]
    ranks: Integers

    def accuracy(self, rank: int = 1) -> Accuracy:
        """One point of the cumulative match curve (CMC)."""
        return Accuracy.of(self.ranks <= rank)


class Protocol:
    """One draw of gallery and probes from cubes (n, bands, H, W), and a model's settings.

    The model's bad bands take part in no experiment.
    """

    def __init__(
        self, model: DeepSSL, cubes: Floats, labels: NDArray[Any], enrolled: int, seed: int
    ) -> None:
        if cubes.ndim != 4:
            raise ValueError(f"the experiments need cubes (n, bands, H, W), not {cubes.shape}")
        camera = Camera.checked(cubes.shape[1], model.wavelengths, model.good_bands)
        check_values(cubes, cubes, camera.good)
        self._bands, self._seed = np.flatnonzero(camera.good), seed
        self.wavelengths = camera.wavelengths[self._bands]
        self.model = clone(model).set_params(wavelengths=self.wavelengths, good_bands=None)
        self.classes, codes = number_labels(labels)
        order = np.random.default_rng(seed).permutation(len(codes))
        first = first_per_class(codes[order], enrolled)
        if first.all():
            raise ValueError(f"nobody has more than {enrolled} cube(s), so there are no probes")
        self.gallery, self.probes = (
            collect((piece[:, self._bands] for piece in pieces(cubes, rows)), len(rows))
            for rows in (order[first], order[~first])
        )
        self.codes, self.truth = codes[order[first]], codes[order[~first]]

    def trained(self, variants: dict[str, dict[str, Any]]) -> list[Result]:
        """Train with each named change to the settings, where `band` picks one band alone.

        With a checkpoint folder, finished variants wait there until all are done.
        """
        results, saved, folder = [], [], self.model.checkpoint
        data = [torch.from_numpy(a) for a in (self.gallery, self.probes, self.codes, self.truth)]
        for name, changes in variants.items():
            if folder is None:
                results.append(Result(name, *self._train(**changes)))
                continue
            # A callback's text holds its address, which another process would not repeat.
            own = self.model.get_params() | {"progress": None, "on_epoch": None}
            settings = (changes, own, self.wavelengths.tolist())
            saved.append(Checkpoint(folder, settings, data))
            if found := saved[-1].load():
                wavelengths, ranks = np.array(found[1]["wavelengths"]), np.array(found[1]["ranks"])
            else:
                wavelengths, ranks = self._train(**changes)
                saved[-1].save({}, {"wavelengths": wavelengths.tolist(), "ranks": ranks.tolist()})
            results.append(Result(name, wavelengths, ranks))
        for checkpoint in saved:
            checkpoint.path.unlink(missing_ok=True)
        return results

    def _train(self, band: int | None = None, **changes: Any) -> tuple[Wavelengths, Integers]:
        bands = slice(None) if band is None else slice(band, band + 1)
        model = clone(self.model).set_params(wavelengths=self.wavelengths[bands], **changes)
        try:
            model.fit(self.gallery[:, bands], self.codes)
        except TooFewBands:
            return np.zeros(0), np.full(len(self.truth), len(self.classes))
        return model.wavelengths_, self._matched(lambda X: model.embed(X[:, bands]))

    def lambdas(self, values: Sequence[float] = LAMBDAS) -> tuple[list[Result], float, Accuracy]:
        """Deep-SSL at each lambda, the best lambda, and its cross-validated accuracy.

        A gallery may hold one cube per person, so the folds divide the probes' people: each fold
        is scored with the lambda that did best on the others. Ties go to the larger lambda.
        """
        values = sorted(set(values), reverse=True)
        if len(people := np.unique(self.truth)) < 2:
            raise ValueError("cross-validation needs probes of at least two people")
        results = self.trained({f"lambda {value:g}": {"strength": value} for value in values})
        hits = np.array([result.ranks == 1 for result in results])
        validated = np.empty(len(self.truth), bool)
        people = np.random.default_rng(self._seed).permutation(people)
        for fold in np.array_split(people, min(_FOLDS, len(people))):
            held = np.isin(self.truth, fold)
            validated[held] = hits[hits[:, ~held].sum(axis=1).argmax(), held]
        return results, values[hits.sum(axis=1).argmax()], Accuracy.of(validated)

    def epochs(self) -> tuple[list[Accuracy], NDArray[np.float64]]:
        """The accuracy and the bands' norms after each epoch."""

        def hits(model: BandModel) -> Any:
            return (self._matched(model.embed) == 1).tolist()

        model = clone(self.model).set_params(on_epoch=hits).fit(self.gallery, self.codes)
        return [Accuracy.of(np.array(epoch)) for epoch in model.history_], model.epoch_norms_

    def single_bands(self) -> list[Result]:
        """The network without a penalty, on each band that is not constant."""
        bands = np.flatnonzero(np.ptp(self.gallery, axis=(0, 2, 3))).tolist()
        return self.trained(
            {f"band {self._bands[band]}": {"band": band, **_BASELINE} for band in bands}
        )

    def baseline_and_ssl(self) -> list[Result]:
        """The network without and with the penalty."""
        return self.trained({"Deep-Baseline": _BASELINE, "Deep-SSL": {}})

    def rivals(self) -> Iterator[Result]:
        """The small comparison methods, on all bands."""
        bands, size = len(self.wavelengths), np.minimum(self.gallery.shape[2:], _RIVALS_SIDE)
        shrink = Standardiser(np.zeros(bands), np.ones(bands), tuple(size.tolist()))
        gallery, probes = (shrink(cubes).double() for cubes in (self.gallery, self.probes))
        for name, method in RIVALS.items():
            costs = method(gallery, torch.from_numpy(self.codes), probes)
            yield Result(name, self.wavelengths, self._ranks(costs))

    def _matched(self, embed: Callable[[Floats], Floats]) -> Integers:
        gallery, probes = (torch.from_numpy(embed(cubes)) for cubes in (self.gallery, self.probes))
        return self._ranks(match(gallery, torch.from_numpy(self.codes), probes))

    def _ranks(self, costs: Tensor) -> Integers:
        """A tie, or a cost that is not a number, counts against the method."""
        own = costs[np.arange(len(costs)), self.truth]
        return (~(costs > own[:, None])).sum(dim=1).numpy()
