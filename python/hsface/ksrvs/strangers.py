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
# The highest scores, whose spread says how far to go beyond them.
_TAIL = 20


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
        """The match score that at most a share `rate` of strangers exceeds."""
        if not 0 < check_scalar(rate, "false_accept_rate", Real) <= 1:
            raise ValueError(f"false_accept_rate must be above 0 and at most 1, not {rate}")
        if rate == 1:
            return -math.inf
        sizes = self._matcher.classes.bincount() // self._matcher.copies
        _check_support(sizes, rate)
        rows = _trial_rows(self._matcher, max(_LEAST_TRIED, math.ceil(_EXPECTED / rate)))
        if (tried := len(rows)) not in self._scores:
            self._scores[tried] = _as_strangers(self._matcher, rows).sort(descending=True).values
        return _exceeded_by(rate, self._scores[tried])


def _exceeded_by(rate: float, scores: Tensor) -> float:
    """A new stranger beats the j-th highest of n scores with probability j / (n + 1).

    One gallery's scores are few and not independent, so j is lowered by about its standard error.
    """
    expected = rate * (len(scores) + 1)
    place = expected / (1 + math.sqrt((1 - rate) / expected))
    if place >= 1:
        return float(scores[min(int(place), len(scores)) - 1])
    # Beyond the highest, scores are taken to thin out exponentially, as those below it do.
    tail = scores[: 2 + min(len(scores) // 4, _TAIL)]
    return float(tail[0] - (tail[:-1] - tail[-1]).mean() * math.log(place))


def _check_support(sizes: Tensor, rate: float) -> None:
    # Among very few people, leaving one out changes the gallery too much to stand for it.
    people = len(sizes)
    trials = int(sizes.clamp(max=min(_MOST_PER_PERSON, people - 1)).sum())
    if rate * (trials + 1) >= 1 - 1e-9:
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


def _trial_rows(matcher: Matcher, most: int) -> Tensor:
    """The rows of a few samples of each person, so that nobody's many images decide for all."""
    owners, samples = matcher.classes[:: matcher.copies].sort(stable=True)
    sizes = owners.bincount()[owners]
    places = torch.arange(len(owners), device=owners.device) - torch.searchsorted(owners, owners)
    samples = samples[places * _MOST_PER_PERSON % sizes < _MOST_PER_PERSON]  # evenly spaced
    count = min(most, len(samples))
    spaced = torch.arange(count, device=owners.device) * len(samples) // count
    return samples[spaced] * matcher.copies


def _as_strangers(matcher: Matcher, rows: Tensor) -> Tensor:
    """The match scores of these rows, each without its own class, in any order."""
    classes, total = matcher.classes, len(matcher.classes)
    own_rows = classes.bincount()[classes[rows]]
    kept = (total - own_rows).clamp(max=matcher.n_neighbors)
    scores = []
    for n in kept.unique().tolist():
        k = min(total, n + int(own_rows[kept == n].max()))
        for some in rows[kept == n].split(min(batch_size(k), 4096)):
            probes = matcher.gallery.take(some)
            distances, near = matcher.gallery.search(probes, k)
            own = classes[near] == classes[some, None]
            others = own.byte().argsort(dim=1, stable=True)[:, :n]
            distances, near = distances.gather(1, others), near.gather(1, others)
            scores.append(matcher.represent(probes, distances, near).match(distances))
    return torch.cat(scores)
