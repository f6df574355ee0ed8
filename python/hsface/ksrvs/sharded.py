"""KSRVS over the processes of a torch.distributed group, each with its own samples."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

import hsface_kernels as hk
from hsface._estimator import Integers, all_or_nothing, usable_device
from hsface._labels import number_labels
from hsface.ksrvs.classifier import KSRVS
from hsface.ksrvs.ranking import Matcher, Ranking

# Values of the neighbours that are fetched from the other ranks at a time.
_MOST_FETCHED = 1 << 24


class _Shard(NamedTuple):
    """What a rank tells the others of its samples."""

    shape: tuple[int, ...]
    dtype: str  # of its vectors
    classes: NDArray[Any]
    codes: Integers  # each gallery row's index into `classes`


class _ShardedMatcher(Matcher):
    def _solve(self, probes: Tensor, near: Tensor, mu: float) -> Sequence[Tensor]:
        """The rows come from the ranks that hold them."""
        step, parts = max(1, _MOST_FETCHED // (near.shape[1] * probes.shape[1])), []
        for some, theirs in zip(probes.split(step), near.split(step), strict=True):
            wanted, places = theirs.unique(return_inverse=True)
            rows = self.gallery.take(wanted)
            parts.append(hk.represent(some, rows, places, self.classes[wanted], mu))
        return [torch.cat(column) for column in zip(*parts, strict=True)]

    def class_distances(self, probes: Tensor, total: int) -> Tensor:
        """Each rank measures its own rows, and sends one distance for each class."""
        ranks = self.gallery.ranks
        with ranks.step("class distances"):
            classes = self.classes.split(self.gallery.sizes)[ranks.rank]
            own = Matcher(**vars(self) | {"gallery": self.gallery.shard, "classes": classes})
            nearest = own.class_distances(probes, total)
        every: Tensor = ranks.gather(nearest)
        return every.amin(dim=0)


class ShardedKSRVS(KSRVS):
    """`KSRVS` of all the ranks' samples in rank order, which are numbered in that order.

    Each rank fits on its own samples, and may have none. After that every rank makes each call
    with the same arguments and gets one process's answer, or else every rank raises. `group` and
    `timeout` are those of `hsface_kernels.ShardedGallery`, which `gallery_` is.
    """

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        mu: float | None = None,
        virtual: str = "auto",
        features: str = "auto",
        random_state: Any = 0,
        device: torch.device | str = "cpu",
        group: Any = None,
        timeout: float = 120.0,
    ) -> None:
        super().__init__(
            n_neighbors,
            mu=mu,
            virtual=virtual,
            features=features,
            random_state=random_state,
            device=device,
        )
        self.group = group
        self.timeout = timeout

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Enrol this rank's samples X under the labels y."""
        return self._fit_together(X, y, partial(super().fit, X, y))

    def fit_described(self, vectors: ArrayLike, y: ArrayLike, sample_shape: Any) -> Self:
        """`fit`, given what `describe` made of this rank's samples."""
        fit = partial(super().fit_described, vectors, y, sample_shape)
        return self._fit_together(vectors, y, fit)

    def rank(self, X: ArrayLike, n_candidates: int | None = 5) -> Ranking:
        """See `KSRVS.rank`."""
        self._agree("n_candidates", n_candidates)
        return super().rank(X, n_candidates)

    def threshold(self, false_accept_rate: float = 0.01) -> float:
        """See `KSRVS.threshold`."""
        self._agree("false_accept_rate", false_accept_rate)
        return super().threshold(false_accept_rate)

    def _fit_together(self, X: Any, y: Any, fit_alone: Callable[[], object]) -> Self:
        with all_or_nothing(self):
            with hk.Ranks(self.group, self.timeout).step("fit") as step:
                step.same = self._settings()
                if len(X) or len(y):
                    fit_alone()
                    dtype = self.gallery_.take([0]).dtype.name
                    codes = self._matcher.classes.numpy(force=True)
                    step.note = _Shard(self.sample_shape_, dtype, self.classes_, codes)
                else:
                    usable_device(self.device)
            shards = _alike(step.notes)
            if step.note is None:
                self._enrol_nobody(shards[0])
            self.gallery_ = hk.ShardedGallery(self.gallery_, self.group, timeout=self.timeout)
            self.classes_, codes = _joined_classes(shards)
            classes = torch.from_numpy(codes).to(self.device)
            matcher = _ShardedMatcher(**vars(self._matcher))
            matcher.gallery, matcher.classes = self.gallery_, classes
            self._match_with(matcher)
        return self

    def _settings(self) -> dict[str, Any]:
        """Those that decide the answers. Without a fixed seed, each rank draws its own noise."""
        settings: dict[str, Any] = self.get_params()
        if not isinstance(self.random_state, Integral):
            settings["random_state"] = None
        return {
            name: settings[name]
            for name in sorted(settings.keys() - {"device", "group", "timeout"})
        }

    def _enrol_nobody(self, other: _Shard) -> None:
        recipe = self._recipe_for(other.shape)
        self.sample_shape_, self.n_features_in_ = recipe.shape, recipe.shape[0]
        self._enrol(recipe, np.empty((0, recipe.width), np.float32), other.codes[:0])

    def _agree(self, name: str, value: Any) -> None:
        """After this, a bad value raises on every rank alike."""
        check_is_fitted(self)
        with self.gallery_.ranks.step(name) as step:
            step.same = {name: value}

    def _batches(self, X: ArrayLike) -> Iterator[tuple[Tensor, int]]:
        check_is_fitted(self)
        batches = super()._batches(X)
        while True:
            with self.gallery_.ranks.step("probes") as step:
                batch = next(batches, None)
                step.same = {"X": batch and batch[0]}
            if batch is None:
                return
            yield batch


def _alike(notes: list[_Shard | None]) -> list[_Shard]:
    """The shards that have samples, if one array could hold them all."""
    shards = {rank: shard for rank, shard in enumerate(notes) if shard is not None}
    if not shards:
        raise ValueError("X has no samples on any rank")
    kinds = {rank: f"{shard.shape} {shard.dtype}" for rank, shard in shards.items()}
    if len(set(kinds.values())) > 1:
        found = ", ".join(f"rank {rank} has {kind}" for rank, kind in kinds.items())
        raise ValueError(f"samples must have one shape and precision on every rank, but {found}")
    return list(shards.values())


def _joined_classes(shards: list[_Shard]) -> tuple[NDArray[Any], Integers]:
    """The classes of all the shards, and each gallery row's index into them."""
    # NumPy's common type would merge 1 with "1", and round int64 beside uint64 to floats.
    mixed = len({shard.classes.dtype.kind for shard in shards}) > 1
    every = np.concatenate([shard.classes for shard in shards], dtype=object if mixed else None)
    classes, places = number_labels(every)
    theirs = np.split(places, np.cumsum([len(shard.classes) for shard in shards[:-1]], dtype=int))
    return classes, np.concatenate([t[s.codes] for t, s in zip(theirs, shards, strict=True)])
