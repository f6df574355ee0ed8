"""What the two selectors share: scikit-learn's conventions, for spectra and cubes."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_array, check_scalar
from sklearn.utils.validation import check_is_fitted

import hsface_kernels as hk
from hsface._estimator import (
    Mask,
    check_values,
    draw_seed,
    labelled_samples,
    new_samples,
    usable_device,
)
from hsface._labels import group_numbers
from hsface.bands.backbones import Backbone
from hsface.bands.camera import Camera
from hsface.bands.first_layer import first_layer, widen
from hsface.bands.model import BandModel
from hsface.bands.progress import Progress
from hsface.bands.run import Run
from hsface.bands.task import Source
from hsface.bands.team import Team

# Settings that may differ between ranks, or whose text does.
_OWN_SETTINGS = {"weights", "on_epoch", "checkpoint", "progress", "random_state", "device"}


class Selector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """A selector whose `fit` ends in `_adopt`."""

    classes_: NDArray[Any]

    def transform(self, X: ArrayLike) -> NDArray[Any]:
        """The chosen bands of X in their order, through any filters. H and W may be any."""
        check_is_fitted(self)
        camera = self.model_.camera
        samples = new_samples(self, X, same_shape=False, dtype="numeric", good_bands=camera.good)
        return camera.record(samples, self.model_.bands)

    def inverse_transform(self, X: ArrayLike) -> NDArray[Any]:
        """The chosen bands back in their places, among bands of zeros."""
        support, chosen = self.get_support(), check_array(X, allow_nd=True)
        if chosen.shape[1] != support.sum():
            raise ValueError(f"X has {chosen.shape[1]} bands, but {support.sum()} were chosen")
        whole = np.zeros((len(chosen), len(support), *chosen.shape[2:]), chosen.dtype)
        whole[:, support] = chosen
        return whole

    def embed(self, X: ArrayLike) -> NDArray[np.float32]:
        """`model_.embed(transform(X))`: vectors for `KSRVS`, from samples with all bands."""
        chosen = self.transform(X)
        return self.model_.embed(chosen)

    def _run(self, stages: int) -> Run:
        """The setting of a fit in so many stages of progress. Rank 0 draws the seed and bars."""
        team = Team(self.distributed)
        with team.together("start"):
            device, seed = usable_device(self.device), draw_seed(self.random_state)
        progress = Progress((callable(self.progress) or not team.rank) and self.progress, stages)
        return Run(team.first(seed), device, progress, self.checkpoint, team)

    def _source(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        filter_width: float | None = None,
        tiled: bool = False,
    ) -> Source:
        """Check the settings and the training set, which is neither copied nor converted."""
        team = Team(self.distributed)
        with team.together("check"):
            self._check_settings()
            side = self.side
            if side is not None:
                side = int(check_scalar(side, "side", Integral, min_val=1))
            samples, codes = labelled_samples(self, X, y, dtype="numeric")
            self._check_shape(samples)
            camera = Camera.checked(
                samples.shape[1], self.wavelengths, self.good_bands, filter_width
            )
            check_values(X, samples, camera.good)
            numbers = group_numbers(groups, len(codes))
        backbone = Backbone(self.backbone, self.weights, side, tiled)
        source = Source(samples, codes, self.classes_, numbers, camera, backbone)
        if team.size > 1:
            settings = self.get_params().items()
            shared = {name: repr(value) for name, value in settings if name not in _OWN_SETTINGS}
            team.check_same(**shared | source.fingerprints())
        return source

    def _check_settings(self) -> None:
        raise NotImplementedError

    def _check_shape(self, samples: NDArray[Any]) -> None:
        if samples.ndim not in (2, 4):
            raise ValueError(f"X must be (n, bands) or (n, bands, H, W), not {samples.shape}")
        if len(self.classes_) < 2:
            raise ValueError("y has one class, but choosing bands needs at least two")
        if (self.n_bands or 0) > (bands := samples.shape[1]):
            raise ValueError(
                f"n_bands is {self.n_bands}, but X has only {bands} (n_features = {bands})"
            )

    def _adopt(self, model: BandModel) -> None:
        self.model_, self.wavelengths_ = model, model.wavelengths
        self.support_ = np.isin(np.arange(self.n_features_in_), model.bands)
        self.network_ = widen(model.network, model.bands, self.n_features_in_)
        self.band_norms_ = hk.group_norms(first_layer(self.network_).weight.detach()).numpy()

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
