"""The default description of a face: what stays when the pose, expression or lighting changes.

Its parts come from the logarithm of the image, so that lighting becomes a slow offset:

- edges: the gradient's directions, pooled over a coarse grid. Pooling does the work of shifted
  virtual samples without storing any.
- detail: the finest contrast, equalised. It needs aligned faces, but survives hard shadows.
- colour, for cubes: each region's spectrum, less its brightness.

No constant depends on the gallery, so a sample's vector never changes.
"""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize, pad

# Changes whenever a stored vector would.
FEATURE_VERSION = 1

# Sizes are the side of a square of the same area; an image keeps its proportions.
_EDGE_SIDE, _CELLS, _DIRECTIONS = 48, 7, 12
_DETAIL_SIDE, _DETAIL_WEIGHT = 32, 0.2
_COLOUR_VALUES, _COLOUR_WEIGHT = 1024, 2.0
# Added to the brightness, as a share of its mean, so that noise in the dark does not count.
_DARK = 0.02
# Contrast below this is rounding, which equalising must not turn into a pattern.
_FLAT = 1e-4


class _Grids(NamedTuple):
    edges: tuple[int, int]
    cells: tuple[int, int]
    detail: tuple[int, int]
    colour: tuple[int, int]


def gradient_vectors(samples: Tensor) -> Tensor:
    """(n, H, W) or (n, bands, H, W), none above 1 in magnitude -> (n, width), not yet unit."""
    cubes = samples.float().reshape(len(samples), -1, *samples.shape[-2:])
    cubes = cubes - cubes.amin(dim=(1, 2, 3), keepdim=True).clamp(max=0)
    grids = _grids(samples.shape[1:])
    grey = cubes.mean(dim=1) if cubes.shape[1] > 1 else cubes[:, 0]
    parts = [
        _edges(_logarithm(_resize(grey, grids.edges)), grids.cells),
        _DETAIL_WEIGHT * _detail(_logarithm(_resize(grey, grids.detail))),
    ]
    if cubes.shape[1] > 1:
        parts.append(_COLOUR_WEIGHT * _colour(_resize(cubes, grids.colour)))
    return torch.cat(parts, dim=1)


def mirror_order(sample_shape: tuple[int, ...]) -> Tensor:
    """The columns of a sample's gradient vector that make the vector of its mirror image."""
    grids, bands = _grids(sample_shape), math.prod(sample_shape[:-2])
    shapes = [(_DIRECTIONS, *grids.cells), (1, *grids.detail), (bands, *grids.colour)]
    sizes = [math.prod(shape) for shape in shapes[: 3 if bands > 1 else 2]]
    columns = torch.arange(sum(sizes)).split(sizes)
    parts = [part.view(shape).flip(-1) for part, shape in zip(columns, shapes, strict=False)]
    parts[0] = parts[0][(_DIRECTIONS // 2 - torch.arange(_DIRECTIONS)) % _DIRECTIONS]
    return torch.cat([part.flatten() for part in parts])


def _grids(sample_shape: tuple[int, ...]) -> _Grids:
    *bands, height, width = sample_shape
    stretch = math.sqrt(min(max(height / width, 1 / 4), 4))
    colour = min(_CELLS, math.sqrt(_COLOUR_VALUES / math.prod(bands)))
    sides = (_EDGE_SIDE, _CELLS, _DETAIL_SIDE, colour)
    return _Grids(*((max(1, round(s * stretch)), max(1, round(s / stretch))) for s in sides))


def _logarithm(images: Tensor) -> Tensor:
    return (images / _mean(images).clamp(min=1e-30) + _DARK).log()


def _edges(images: Tensor, cells: tuple[int, int]) -> Tensor:
    framed = pad(images, (1, 1, 1, 1), mode="replicate")
    across = framed[:, 1:-1, 2:] - framed[:, 1:-1, :-2]
    down = framed[:, 2:, 1:-1] - framed[:, :-2, 1:-1]
    strength = (across * across + down * down).sqrt()
    usual = _blur(strength, 3.0) + (0.5 * _mean(strength) + _FLAT)
    gradients = torch.stack([across, down, strength], dim=1) / usual[:, None]
    votes = torch.bmm(_directions().expand(len(images), -1, -1), gradients.flatten(2)).relu_()
    pooled = _blur(votes.unflatten(2, images.shape[1:]), 0.6 * _EDGE_SIDE / _CELLS, cells)
    return normalize(pooled.sqrt().flatten(1), eps=1.0)


def _detail(images: Tensor) -> Tensor:
    fine = images - _blur(images, 0.8)
    size = fine.abs()
    even = fine / (_blur(size, 1.0) + (0.1 * _mean(size) + _FLAT))
    return normalize((even / 1.5).tanh().flatten(1), eps=1.0)


def _colour(regions: Tensor) -> Tensor:
    brightness = regions.mean(dim=1, keepdim=True)
    # Dark regions, such as the background, have no colour to speak of.
    shares = (regions - brightness) / (brightness + 0.25 * _mean(brightness)).clamp(min=1e-30)
    return shares.flatten(1) / math.sqrt(shares[0].numel())


def _mean(images: Tensor) -> Tensor:
    return images.mean(dim=(-2, -1), keepdim=True)


def _resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    return _apply(images, *map(_resampler, images.shape[-2:], size))


def _blur(images: Tensor, sigma: float, size: tuple[int, int] | None = None) -> Tensor:
    old = images.shape[-2:]
    return _apply(images, *map(_gaussian, old, size or old, (sigma, sigma)))


def _apply(images: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Filter along both axes. One product per sample, so its bits do not depend on the batch."""
    count, (height, width) = len(images), images.shape[-2:]
    # BLAS rounds by alignment, so every sample's product must start on a cache line.
    wide = pad(across, (0, 0, 0, -len(across) % 16))
    narrow = torch.bmm(images.reshape(count, -1, width), wide.T.expand(count, -1, -1))
    lines = narrow.view(count, -1, height, len(wide)).transpose(1, 2).flatten(2)
    small = torch.bmm(down.expand(count, -1, -1), lines).view(count, len(down), -1, len(wide))
    small = small[..., : len(across)]
    return small.transpose(1, 2).reshape(*images.shape[:-2], len(down), len(across))


@functools.lru_cache
def _resampler(old: int, new: int) -> Tensor:
    unit = torch.eye(old, dtype=torch.float32)[None, None]
    return interpolate(unit, (new, old), mode="bilinear", antialias=True)[0, 0]


@functools.lru_cache
def _gaussian(old: int, new: int, sigma: float) -> Tensor:
    centres = (torch.arange(new, dtype=torch.float64) + 0.5) * old / new - 0.5
    offsets = (torch.arange(old) - centres[:, None]) / sigma
    # Cut off, because denormal weights would slow the products many times over.
    return normalize((-0.5 * offsets**2).exp() * (offsets.abs() < 5), p=1).float()


@functools.cache
def _directions() -> Tensor:
    """Takes (across, down, strength) to a vote that is positive within a step of each direction."""
    step = 2 * math.pi / _DIRECTIONS
    rows = [(math.cos(k * step), math.sin(k * step), -math.cos(step)) for k in range(_DIRECTIONS)]
    return torch.tensor(rows, dtype=torch.float32) / (1 - math.cos(step))
