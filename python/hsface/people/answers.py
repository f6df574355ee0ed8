"""What a gallery says about a probe."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hsface.ksrvs import Ranking
from hsface.people.store import Entry


class Candidate(NamedTuple):
    """An enrolled person who resembles the probe."""

    name: str
    residual: float | None  # lower is closer; None if no image of theirs is among the neighbours
    images: list[str]  # the sources of their images that represent the probe, weightiest first


class Answer(NamedTuple):
    """Who a probe is. A stranger has candidates like any other probe, but no name."""

    source: str
    known: bool  # whether `match` exceeds `threshold`
    name: str | None
    match: float
    threshold: float
    candidates: list[Candidate]


def answers(
    ranking: Ranking, threshold: float, sources: list[str], entries: list[Entry]
) -> Iterator[Answer]:
    """KSRVS's result in terms of names and files."""
    for probe, source in enumerate(sources):
        columns = ranking.labels[probe], ranking.residuals[probe].tolist(), ranking.images[probe]
        candidates = [
            Candidate(
                name,
                None if math.isnan(residual) else residual,
                [entries[row].source for row in rows.tolist()],
            )
            for name, residual, rows in zip(*columns, strict=True)
        ]
        known = (match := float(ranking.match[probe])) > threshold
        name = candidates[0].name if known else None
        yield Answer(source, known, name, match, threshold, candidates)
