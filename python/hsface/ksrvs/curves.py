"""How a KSRVS ranks people, refuses strangers and errs, over several splits."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsface._estimator import Floats, Integers, Mask
from hsface.ksrvs.classifier import KSRVS
from hsface.ksrvs.methods import in_chunks
from hsface.ksrvs.protocol import Split
from hsface.ksrvs.strangers import GalleryTooSmall

ASKED_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)
_RATES = np.array([step / 10**power for power in (4, 3, 2, 1) for step in range(1, 10)] + [1])
_RANKS = 20


class Confusion(NamedTuple):
    """One person taken for another, with an example: a probe and the sample that it resembled."""

    person: Any
    mistaken_for: Any
    times: int
    probes: int  # how often the person was probed
    probe: int
    resembled: int


class ClosedSet(NamedTuple):
    """Everybody is enrolled."""

    cmc: Floats  # the share of probes whose person is among the first 1, 2, ... candidates
    confusions: list[Confusion]  # commonest first


class Calibration(NamedTuple):
    """What the gallery's own threshold gave, when asked for a rate of false accepts."""

    asked: float
    got: float
    spread: float  # the standard deviation of `got` between splits; NaN for one split
    named: float  # the share of enrolled people's probes that were accepted under the right name


class OpenSet(NamedTuple):
    """Half of the people are enrolled, and the rest are strangers. Figures are means of splits."""

    false_accepts: Floats
    named: Floats  # the most that any threshold names correctly within each of those rates
    calibration: list[Calibration]  # those of `ASKED_RATES` that every gallery could support
    people: int  # enrolled in each split, at most


def spread_of(values: Floats) -> float:
    """The standard deviation between splits; NaN for one split."""
    return float(values.std(ddof=1)) if len(values) > 1 else np.nan


def closed_set(
    model: KSRVS,
    samples: NDArray[Any],
    classes: Integers,
    splits: Sequence[Split],
    tick: Callable[[float], None] = lambda splits: None,
) -> ClosedSet:
    """The CMC curve, as a mean of the splits, and the confusions between class numbers."""
    ranks = min(_RANKS, int(classes.max()) + 1)
    found, probed = np.zeros(ranks), Counter[int]()
    mistakes: dict[tuple[int, ...], list[tuple[int, int]]] = {}
    for gallery, probes in splits:
        enrolled = np.flatnonzero(gallery)
        model.fit(samples[enrolled], classes[enrolled])
        probed.update(classes[probes].tolist())
        for chunk in in_chunks(probes, samples[0].size):
            ranking = model.rank(samples[chunk], min(ranks, len(model.classes_)))
            hits = ranking.labels == classes[chunk, None]
            found[: hits.shape[1]] += hits.sum(axis=0) / probes.sum()
            if len(wrong := chunk[~hits[:, 0]]):
                # Listing the images behind every candidate of every probe would take longer.
                for probe, [images] in zip(
                    wrong, model.rank(samples[wrong], 1).images, strict=True
                ):
                    example = int(probe), int(enrolled[images[0]])
                    mistakes.setdefault(tuple(classes[[*example]].tolist()), []).append(example)
        tick(1)
    confusions = [
        Confusion(person, other, len(cases), probed[person], *Counter(cases).most_common(1)[0][0])
        for (person, other), cases in sorted(mistakes.items(), key=lambda entry: -len(entry[1]))
    ]
    return ClosedSet(np.minimum(found.cumsum() / len(splits), 1), confusions)


def open_set(
    model: KSRVS,
    samples: NDArray[Any],
    classes: Integers,
    splits: Sequence[Split],
    seed: int,
    tick: Callable[[float], None] = lambda splits: None,
) -> OpenSet | None:
    """Hold a random half of the probed people out of each split. None if too few are probed."""
    generator, draws, thresholds = np.random.default_rng(seed), [], []
    for gallery, probes in splits:
        people = generator.permutation(np.unique(classes[probes]))
        if len(people) < 3:
            return None
        strangers = np.isin(classes, people[: len(people) // 2])
        model.fit(samples[gallery & ~strangers], classes[gallery & ~strangers])
        rankings = [model.rank(samples[chunk], 1) for chunk in in_chunks(probes, samples[0].size)]
        match = np.concatenate([ranking.match for ranking in rankings])
        right = np.concatenate([ranking.labels[:, 0] for ranking in rankings]) == classes[probes]
        unknown = strangers[probes]
        draws.append(_Draw(match[unknown], match[~unknown], right[~unknown], len(model.classes_)))
        thresholds.append([_threshold(model, rate) for rate in ASKED_RATES])
        tick(1)
    # Below one stranger's worth, a rate cannot be measured.
    rates = _RATES[_RATES * min(len(draw.strangers) for draw in draws) >= 1]
    calibration = [
        _calibration(rate, *np.transpose([*map(_Draw.at, draws, limits)]))
        for rate, limits in zip(ASKED_RATES, np.transpose(thresholds), strict=True)
        if not np.isnan(limits).any()
    ]
    named = np.mean([draw.named_within(rates) for draw in draws], axis=0)
    return OpenSet(rates, named, calibration, max(draw.people for draw in draws))


class _Draw(NamedTuple):
    """The match scores of one gallery's probes."""

    strangers: Floats
    enrolled: Floats
    right: Mask
    people: int

    def at(self, threshold: float) -> tuple[float, float]:
        named = self.right & (self.enrolled > threshold)
        return float((self.strangers > threshold).mean()), float(named.mean())

    def named_within(self, rates: Floats) -> Floats:
        surest = np.append(np.sort(self.strangers)[::-1], -np.inf)
        first_refused = surest[(rates * len(self.strangers) + 1e-9).astype(int)]
        named: Floats = (self.right & (self.enrolled > first_refused[:, None])).mean(axis=1)
        return named


def _calibration(asked: float, got: Floats, named: Floats) -> Calibration:
    return Calibration(asked, float(got.mean()), spread_of(got), float(named.mean()))


def _threshold(model: KSRVS, rate: float) -> float:
    try:
        return model.threshold(rate)
    except GalleryTooSmall:
        return np.nan
