"""The threshold that refuses strangers, calibrated on the gallery itself.

Each enrolled image is matched against the gallery less its own person, which makes it a stranger.
"""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import check_scalar
from torch import Tensor

from hsface.ksrvs.ranking import Matcher, Ranking, batch_size

# One person's images score alike, so beyond this many they add no evidence.
_MOST_PER_PERSON = 5
# A large gallery tries enough images for this many false accepts, and never fewer than the least.
_EXPECTED, _LEAST_TRIED = 40, 1000


class GalleryTooSmall(ValueError):
    """The gallery cannot support a false-accept rate. `lowest` is one that it can."""

    def __init__(self, message: str, lowest: float = 1.0) -> None:
        super().__init__(message)
        self.lowest = lowest


@dataclass(frozen=True, eq=False)
class Identification:
    """Who each probe is. `labels` is the likeliest person, and an answer only where `known`."""

    labels: NDArray[Any]  # (n,)
    known: NDArray[np.bool_]  # (n,): `ranking.match > threshold`; False for a stranger
    threshold: float
    ranking: Ranking


class Calibration:
    """Thresholds for one gallery, each worked out once."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._scores: dict[int, Tensor] = {}

    def threshold(self, rate: float) -> float:
        """The match score that a share `rate` of strangers exceeds."""
        if not 0 < check_scalar(rate, "false_accept_rate", Real) <= 1:
            raise ValueError(f"false_accept_rate must be above 0 and at most 1, not {rate}")
        if rate == 1:
            return -math.inf
        sizes = self._matcher.classes.bincount() // self._matcher.copies
        _check_support(sizes, rate)
        tried = min(int(sizes.sum()), max(_LEAST_TRIED, math.ceil(_EXPECTED / rate)))
        if tried not in self._scores:
            self._scores[tried] = _as_strangers(self._matcher, tried).sort(descending=True).values
        # A new stranger beats the j-th highest of n scores with probability j / (n + 1).
        return float(self._scores[tried][min(_false_accepts(rate, tried), tried) - 1])


def _false_accepts(rate: float, trials: int) -> int:
    return math.floor(rate * (trials + 1) + 1e-9)


def _check_support(sizes: Tensor, rate: float) -> None:
    # Among very few people, leaving one out changes the gallery too much to stand for it.
    people = len(sizes)
    trials = int(sizes.clamp(max=min(_MOST_PER_PERSON, people - 1)).sum())
    if _false_accepts(rate, trials):
        return
    cause = f"the gallery is too small for a false-accept rate of {rate:g}"
    if people == 1:
        raise GalleryTooSmall(
            f"{cause}: with one person it supports only 1, which accepts everybody"
        )
    step = 10.0 ** (math.floor(-math.log10(trials + 1)) - 1)
    lowest = round(math.ceil(1 / (trials + 1) / step - 1e-9) * step, 15)
    raise GalleryTooSmall(
        f"{cause}: {people} people with {int(sizes.sum())} images support {lowest:.2g} at the "
        "lowest. Enrol more people, or ask for a higher rate",
        lowest,
    )


def _as_strangers(matcher: Matcher, count: int) -> Tensor:
    """The match scores of `count` evenly spaced samples, each without its own class."""
    classes, total = matcher.classes, len(matcher.classes)
    samples = torch.arange(count, device=classes.device) * (total // matcher.copies) // count
    rows = samples * matcher.copies
    own_rows = classes.bincount()[classes[rows]]
    kept = (total - own_rows).clamp(max=matcher.n_neighbors)
    scores = []
    for n in kept.unique().tolist():
        k = min(total, n + int(own_rows[kept == n].max()))
        for some in rows[kept == n].split(min(batch_size(k), 4096)):
            probes = matcher.gallery.take(some)
            near = matcher.gallery.search(probes, k)[1]
            own = classes[near] == classes[some, None]
            others = near.gather(1, own.byte().argsort(dim=1, stable=True)[:, :n])
            scores.append(matcher.represent(probes, others).match())
    return torch.cat(scores)
