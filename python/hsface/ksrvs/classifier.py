"""The KSRVS classifier."""

import math
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_consistent_length, check_scalar, column_or_1d
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

import hsface_kernels as hk
from hsface._estimator import (
    FLOAT_DTYPES,
    Floats,
    Integers,
    all_or_nothing,
    check_values,
    draw_seed,
    new_samples,
    training_set,
    usable_device,
)
from hsface._labels import as_labels
from hsface.ksrvs.ranking import MU, Matcher, Ranking, batch_size
from hsface.ksrvs.samples import Recipe
from hsface.ksrvs.strangers import Calibration, Identification

_NEIGHBOURS = {"pixels": 35, "gradients": 100}


class KSRVS(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Names a probe by the class whose samples, among its nearest, reconstruct it best.

    X is (n, d), (n, H, W) or (n, bands, H, W), and every sample becomes a unit vector. A probe z
    is written over its nearest vectors X as a = (X^T X + mu I)^-1 X^T z, and the class c with the
    smallest |z - X_c a_c| wins. The paper ranks by a Gaussian kernel's distance, which gives the
    Euclidean order for every sigma. Its method is `KSRVS(virtual="noise", features="pixels")`.

    Parameters
    ----------
    n_neighbors : vectors that represent a probe, virtual ones included; at most the whole gallery.
        By default 100 for gradients and 35 for pixels, but at most half of a vector's length.
    mu : the ridge penalty. By default 0.01, but where "auto" features find no image, as in spectra,
        each probe takes less the closer its neighbours are, and `mu_` is None.
    virtual : a second vector for each training sample: its "mirror" image, a copy with faint
        "noise", or "none". "auto" mirrors when the features are gradients.
    features : "pixels", the values as given, or "gradients", which tolerate pose and lighting.
        "auto" takes gradients for images and cubes of at least 12 pixels a side.
    random_state : seeds the noise.
    device : "cpu" or a CUDA device, which holds the gallery. X and the answers stay NumPy arrays.

    Attributes
    ----------
    classes_, sample_shape_ : the distinct labels, and the shape of one sample.
    n_neighbors_, mu_, features_, virtual_ : the settings, with None and "auto" settled.
    gallery_ : an `hsface_kernels.Gallery` of each training sample, followed by its virtual one.
    """

    classes_: NDArray[Any]
    sample_shape_: tuple[int, ...]

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        mu: float | None = None,
        virtual: str = "auto",
        features: str = "auto",
        random_state: Any = 0,
        device: torch.device | str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mu = mu
        self.virtual = virtual
        self.features = features
        self.random_state = random_state
        self.device = device

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Enrol the samples X under the labels y. Raises ValueError for a blank image."""
        with all_or_nothing(self):
            samples, codes = training_set(self, X, y, dtype="numeric")
            recipe = self._recipe_for(samples.shape[1:])
            self._enrol(recipe, recipe.describe(samples), codes)
        return self

    def describe(self, X: ArrayLike) -> Floats:
        """One row per sample, to keep for `fit_described`. No fit or other sample alters it."""
        samples = check_array(X, allow_nd=True, ensure_all_finite=False)
        check_values(X, samples)
        return self._recipe_for(samples.shape[1:]).describe(samples)

    def fit_described(self, vectors: ArrayLike, y: ArrayLike, sample_shape: Any) -> Self:
        """`fit`, given what `describe` made of samples of that shape."""
        with all_or_nothing(self):
            rows, codes = training_set(self, vectors, y, dtype=FLOAT_DTYPES)
            recipe = self._recipe_for(tuple(sample_shape))
            if rows.shape[1:] != (recipe.width,):
                raise ValueError(
                    f"vectors must have shape (n, {recipe.width}), as `describe` gives for samples "
                    f"of shape {recipe.shape} with these settings, not {rows.shape}"
                )
            self.sample_shape_, self.n_features_in_ = recipe.shape, recipe.shape[0]
            self._enrol(recipe, rows, codes)
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The likeliest label of each probe in X, even for a stranger: see `identify`."""
        best = [self._matcher.match(*batch).best() for batch in self._batches(X)]
        return np.take(self.classes_, torch.cat(best).numpy(force=True))

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """(n, classes): minus each class's residual. For two classes, the second less the first.

        A class with no neighbour scores below the others, by the distance of its nearest sample.
        """
        parts = []
        for probes, first in self._batches(X):
            found = self._matcher.match(probes, first)
            classes, costs = self._matcher.candidates(probes, found, len(self.classes_))
            # Even in a tie, the highest score is the prediction's.
            costs[:, 1:].clamp_(min=costs[:, :1] * (1 + 1e-15) + 1e-300)
            parts.append(torch.empty_like(costs).scatter_(1, classes, -costs))
        scores = torch.cat(parts).numpy(force=True)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def rank(self, X: ArrayLike, n_candidates: int | None = 5) -> Ranking:
        """Each probe's best classes (all, for None), with the training samples behind each."""
        if n_candidates is not None:
            check_scalar(n_candidates, "n_candidates", Integral, min_val=1)
        batches = self._batches(X)
        return Ranking.joined(
            [self._matcher.rank(*b, n_candidates, self.classes_) for b in batches]
        )

    def threshold(self, false_accept_rate: float = 0.01) -> float:
        """The `Ranking.match` that at most this share of strangers exceeds, by the gallery.

        Raises ValueError, naming the lowest rate that it supports, if the gallery is too small.
        """
        check_is_fitted(self)
        return self._calibration.threshold(false_accept_rate)

    def identify(
        self, X: ArrayLike, false_accept_rate: float = 0.01, n_candidates: int | None = 5
    ) -> Identification:
        """Name each probe, or refuse it as a stranger. Raises as `threshold` does."""
        threshold, ranking = self.threshold(false_accept_rate), self.rank(X, n_candidates)
        return Identification(ranking.labels[:, 0], ranking.match > threshold, threshold, ranking)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> float:
        """The share of probes named correctly. scikit-learn's own refuses some label types."""
        answers, labels = self.predict(X), column_or_1d(as_labels(y))
        check_consistent_length(answers, labels, sample_weight)
        return float(np.average(answers == labels, weights=sample_weight))

    def _recipe_for(self, shape: tuple[int, ...]) -> Recipe:
        if self.n_neighbors is not None:
            check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1)
        if self.mu is not None and not 0 <= check_scalar(self.mu, "mu", Real) < math.inf:
            raise ValueError(f"mu must be finite and at least 0, not {self.mu}")
        usable_device(self.device)
        return Recipe.chosen(shape, self.features, self.virtual)

    def _enrol(self, recipe: Recipe, vectors: Floats, codes: Integers) -> None:
        rows = torch.from_numpy(recipe.gallery_rows(vectors, draw_seed(self.random_state)))
        classes = torch.from_numpy(codes.repeat(recipe.copies)).to(self.device)
        self.gallery_: Any = hk.Gallery(rows.to(self.device))
        # Neighbours that span the space would reconstruct any probe, and tell nothing.
        count = self.n_neighbors or min(_NEIGHBOURS[recipe.features], max(recipe.width // 2, 1))
        adapts = (self.features, recipe.features) == ("auto", "pixels")
        mu = MU if self.mu is None and not adapts else self.mu
        self._match_with(Matcher(self.gallery_, classes, recipe.copies, count, mu))
        self.n_neighbors_, self.mu_ = count, mu
        self._recipe, self.features_, self.virtual_ = recipe, recipe.features, recipe.virtual

    def _match_with(self, matcher: Matcher) -> None:
        self._matcher, self._calibration = matcher, Calibration(matcher)

    def _batches(self, X: ArrayLike) -> Iterator[tuple[Tensor, int]]:
        """Unit vectors of the probes, a bounded number at a time, with the first one's index."""
        samples = new_samples(self, X, same_shape=True, dtype="numeric")
        step = batch_size(max(self._recipe.width // 4, self._matcher.n_neighbors))
        for first in range(0, len(samples), step):
            rows = self._recipe.probe_rows(samples[first : first + step], first)
            yield torch.from_numpy(rows).to(self._matcher.classes.device), first

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
