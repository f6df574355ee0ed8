"""Choosing the final bands together, by adding and swapping."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from hsface.bands.spectrum import Rules

Scores = Callable[[Sequence[Sequence[int]]], list[float]]

_LOOK_ALIKES, _SPREAD = 8, 40
_VALUES_COMPARED = 20_000


def look_alikes(inputs: Tensor, rules: Rules) -> list[list[int]]:
    """For each band of standardised inputs, the allowed bands that correlate with it most."""
    sample = inputs[:: max(1, inputs[:, 0].numel() // _VALUES_COMPARED)]
    values = sample.transpose(0, 1).flatten(1).double()
    allowed = torch.from_numpy(rules.allowed).nonzero()[:, 0]
    values = torch.nn.functional.normalize(values - values.mean(dim=1, keepdim=True))
    order = (values @ values[allowed].T).abs().argsort(descending=True, stable=True)
    return allowed[order[:, : _LOOK_ALIKES + 1]].tolist()


def refine(
    scores: Scores, rules: Rules, shortlist: Iterable[int], alike: list[list[int]]
) -> Iterable[list[int]]:
    """The best set found of each size up to k, each grown from the one before.

    The penalty keeps clumps, and one of several near copies by chance. So a band may also be
    swapped for one that resembles it, or for one of a few that are spread over the spectrum.
    """
    shortlist, everything = list(shortlist), rules.allowed.nonzero()[0].tolist()
    rivals = [*shortlist, *rules.evenly_spaced(min(_SPREAD, len(everything))).tolist()]

    def best(others: list[int], pool: Iterable[int]) -> int | None:
        fitting = [b for b in pool if b not in others and rules.permit([*others, b])]
        found = scores([[*others, band] for band in fitting])
        return fitting[found.index(max(found))] if fitting else None

    fixed, free = rules.required, list[int]()
    if fixed:
        yield sorted(fixed)
    while len(fixed) + len(free) < rules.k:
        added = best(fixed + free, shortlist)
        # The spacing can rule out the whole shortlist, but never every band.
        added = best(fixed + free, everything) if added is None else added
        assert added is not None
        free.append(added)
        settled = 0
        while settled < len(free):  # each swap raises the score, so this ends
            old = free.pop(0)
            new = best(fixed + free, [old, *rivals, *alike[old]])
            free.append(old if new is None else new)
            settled = settled + 1 if new == old else 0
        yield sorted(fixed + free)
