"""A quick score for a set of bands: how well one half of the samples identifies the other."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

import hsface_kernels as hk
from hsface._estimator import Integers
from hsface.bands.descriptors import describe
from hsface.bands.metric import class_errors, covariance, discriminant, information, small_sample
from hsface.bands.run import Run
from hsface.bands.splits import folds

_MOST_ENROLLED, _MOST_PROBES = 2500, 1500
_NEIGHBOURS = 16
# Two samples of one Gaussian class fall off as exp(-d2 / 4). Dense classes want a narrower kernel.
_WIDTHS = (4.0, 1.0, 0.25, 0.0625)
_SMALLEST_CHANCE = 0.02
# Whitening in full would reward near copies for the noise in their difference.
_SHRINKAGE = 0.05
_LEAST_GAUSSIAN_SHARE = 0.02


class _Side(NamedTuple):
    """One half as the gallery and the other as probes. A row is one descriptor of one band."""

    rows: list[range]  # of each band; the first is its level
    gallery: Tensor
    probes: Tensor  # centred, as is the gallery
    errors: Tensor  # the samples' differences from their classes
    gallery_codes: Tensor
    probe_codes: Tensor
    gaussian_share: float


class Judge:
    """Scores sets of bands, in nats. Higher is better.

    The score is the mean log chance that a probe's neighbours in the other half, after whitening
    the differences within classes, vote for its class. Votes are noisy when classes are small, and
    saturate on easy tasks, so the information that Gaussian classes would carry is added, divided
    by the size of a class: in samples or, if there are groups, in groups.
    """

    def __init__(self, inputs: Tensor, codes: Tensor, groups: Integers | None, run: Run) -> None:
        first_half = torch.from_numpy(folds(codes.numpy(), groups, 2, run.seed) == 0)
        units = torch.arange(len(codes)) if groups is None else torch.from_numpy(groups)
        order = torch.randperm(len(codes), generator=torch.Generator().manual_seed(run.seed))
        halves = order[first_half[order]], order[~first_half[order]]
        pairs = (halves, halves[::-1])
        self._sides = [_side(inputs, codes, units, *pair, run.device) for pair in pairs]
        if groups is not None:
            # A few groups can confirm a pattern by luck, so both halves must.
            for band in range(inputs.shape[1]):
                if any(len(side.rows[band]) == 1 for side in self._sides):
                    for side in self._sides:
                        side.rows[band] = side.rows[band][:1]
        self._known: dict[frozenset[int], float] = {}
        self._team = run.team

    def __call__(self, sets: Sequence[Sequence[int]]) -> list[float]:
        """Each set's score. Ranks divide the new sets, and all learn the same scores."""
        keys, team = [frozenset(bands) for bands in sets], self._team
        new = [key for key in dict.fromkeys(keys) if key not in self._known]
        own = {
            key: sum(_score(side, sorted(key)) for side in self._sides) / 2
            for key in new[team.rank :: team.size]
        }
        for scores in team.gather(own):
            self._known |= scores
        return [self._known[key] for key in keys]


def _side(
    inputs: Tensor,
    codes: Tensor,
    units: Tensor,
    enrolled: Tensor,
    others: Tensor,
    device: torch.device,
) -> _Side:
    enrolled = enrolled[:_MOST_ENROLLED]
    others = others[torch.isin(codes[others], codes[enrolled])][:_MOST_PROBES]
    if not len(others):
        raise ValueError(
            "bands cannot be validated: no class has two samples (in different groups, if any)"
        )
    classes, gallery_codes = codes[enrolled].unique(return_inverse=True)
    probe_codes = torch.searchsorted(classes, codes[others])
    used = torch.cat([enrolled, others])
    found = describe(inputs, used, gallery_codes, probe_codes)
    ends = accumulate((part.shape[1] for part in found), initial=0)
    both = torch.cat(found, dim=1)
    both -= both.mean(dim=0)
    errors = class_errors(both, torch.cat([gallery_codes, probe_codes]))
    gallery, probes = both.tensor_split([len(enrolled)])
    independent = len((units[enrolled] * len(classes) + gallery_codes).unique())
    return _Side(
        [range(*pair) for pair in pairwise(ends)],
        gallery.T.contiguous().to(device),
        probes.T.contiguous().to(device),
        errors.T.contiguous().to(device),
        gallery_codes.to(device),
        probe_codes.to(device),
        max(_LEAST_GAUSSIAN_SHARE, len(classes) / independent),
    )


def _score(side: _Side, bands: list[int]) -> float:
    rows = [row for band in bands for row in side.rows[band]]
    gallery, probes = side.gallery[rows].T, side.probes[rows].T
    within, total = covariance(side.errors[rows].T), covariance(probes)
    floor = small_sample(within, side.errors.shape[1])
    within, total = within + floor, total + floor
    blur = _SHRINKAGE * within.diag().diag()
    projection = discriminant(within + blur, total + blur)
    count = min(_NEIGHBOURS, len(gallery))
    distances, near = hk.nearest(
        (probes @ projection).float(), (gallery @ projection).float(), count, check=False
    )
    right = side.gallery_codes[near.T] == side.probe_codes
    # Probes go last, where torch vectorises. The clamp keeps slow denormals out.
    gaps = (distances[:, :1] - distances).T.contiguous()
    votes = (gaps / gaps.new_tensor(_WIDTHS)[:, None, None]).clamp_min_(-30).exp_()
    chances = (votes * right).sum(dim=1) / votes.sum(dim=1) + _SMALLEST_CHANCE
    return float(chances.log().mean(dim=1).max() + side.gaussian_share * information(within, total))
