"""The parts of an embedding that need no network, and so carry over to new people."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

import hsface_kernels as hk
from hsface._estimator import Integers
from hsface._large import pieces, slices
from hsface.bands.inputs import band_levels
from hsface.bands.metric import class_errors, covariance, discriminant, small_sample
from hsface.bands.splits import folds

_WAVES = 512
_MOST_LEVELS = 2**22
# The kernel's sigma, in standard deviations within a class.
_KERNEL_WIDTH = 4.0
_RELIEF_SIDE, _RELIEF_WEIGHT, _LEAST_SKILL = 32, 3.0, 0.2
# The rest of an embedding's squared length is constant. That acts as a stronger ridge in KSRVS, so
# a person's samples are averaged where they would be fitted one by one.
_VARYING_SHARE, _STEADY_COLUMNS = 0.05, 64


class Embedder(NamedTuple):
    """Joins a network's features with the bands' levels and images. A part may be missing."""

    waves: Tensor | None = None  # (k, count): frequencies for the levels
    mean_relief: Tensor | None = None
    relief_weight: Tensor | None = None

    @classmethod
    def fitted(cls, inputs: Tensor, codes: Tensor, groups: Integers | None, seed: int) -> Self:
        """Fit to standardised inputs. The images weigh as much as they identify on their own."""
        waves = _waves(inputs, codes, seed)
        if inputs.ndim == 2 or waves is None:
            return cls(waves)
        sums = (_relief(piece).sum(dim=0).double() for piece in pieces(inputs))
        mean = (sum(sums, torch.zeros(())) / len(inputs)).float()
        skill = _skill(inputs, mean, codes, groups, seed)
        if skill < _LEAST_SKILL:
            return cls(waves)
        return cls(waves, mean, torch.tensor(_RELIEF_WEIGHT * skill**2, dtype=torch.float32))

    def __call__(self, inputs: Tensor, features: Tensor | None) -> Tensor:
        """Unit vectors."""
        parts = [] if features is None else [normalize(features)]
        if self.waves is not None:
            phases = band_levels(inputs) @ self.waves
            parts.append(normalize(torch.cat([phases.cos(), phases.sin()], dim=1)).float())
        if self.mean_relief is not None and self.relief_weight is not None:
            parts.append(self.relief_weight * normalize(_relief(inputs) - self.mean_relief))
        varying = normalize(torch.cat(parts, dim=1)) * _VARYING_SHARE**0.5
        steady = ((1 - _VARYING_SHARE) / _STEADY_COLUMNS) ** 0.5
        return torch.cat([varying, varying.new_full((len(inputs), _STEADY_COLUMNS), steady)], dim=1)


def _waves(inputs: Tensor, codes: Tensor, seed: int) -> Tensor | None:
    """Frequencies whose sines and cosines turn band levels into features of a Gaussian kernel.

    KSRVS scales samples to unit length, which would throw away the brightness of a few bands.
    These features all have one length, and their angles follow distance in the classes' metric.
    Returns None if no class has two samples to fit that metric.
    """
    order = torch.randperm(len(codes), generator=torch.Generator().manual_seed(seed))
    rows = order[: _MOST_LEVELS // inputs.shape[1]].sort().values
    levels = band_levels(inputs, rows)
    if not len(errors := class_errors(levels, codes[rows].unique(return_inverse=True)[1])):
        return None
    within = covariance(errors)
    blur = small_sample(within, len(errors))
    projection = discriminant(within + blur, covariance(levels - levels.mean(dim=0)) + blur)
    # Quasi-random frequencies approximate the kernel far better than random ones.
    engine = torch.quasirandom.SobolEngine(levels.shape[1], scramble=True, seed=seed)
    uniform = engine.draw(_WAVES, dtype=torch.float64)
    normal = math.sqrt(2) * torch.erfinv((2 * uniform - 1).clamp(-0.99999, 0.99999))
    return projection @ normal.T / _KERNEL_WIDTH


def _relief(inputs: Tensor) -> Tensor:
    """The band images less their levels, as one row per sample."""
    height, width = (min(side, _RELIEF_SIDE) for side in inputs.shape[2:])
    images = adaptive_avg_pool2d(inputs, (height, width))
    return (images - images.mean(dim=(2, 3), keepdim=True)).flatten(1)


def _skill(
    inputs: Tensor, mean: Tensor, codes: Tensor, groups: Integers | None, seed: int
) -> float:
    """How far one half's mean reliefs name the other half above chance, from 0 to 1."""
    first = torch.from_numpy(folds(codes.numpy(), groups, 2, seed) == 0)
    classes = codes[first].unique()
    probes = ~first & torch.isin(codes, classes)
    if len(classes) < 2 or not probes.any():
        return 0.0

    def reliefs(mask: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        rows = mask.nonzero()[:, 0]
        for part in slices(len(rows), inputs.shape[1:]):
            numbers = torch.searchsorted(classes, codes[rows[part]])
            yield numbers, normalize(_relief(inputs[rows[part]]) - mean)

    sums = mean.new_zeros(len(classes), len(mean))
    for numbers, relief in reliefs(first):
        sums.index_add_(0, numbers, relief)
    means, right = hk.Gallery(normalize(sums)), 0
    for numbers, relief in reliefs(probes):
        right += int((means.search(relief, 1)[1][:, 0] == numbers).sum())
    return (right / int(probes.sum()) * len(classes) - 1) / (len(classes) - 1)
