"""The default description of a face: what stays when the pose, expression or lighting changes.

Its parts come from the logarithm of the image, so that lighting becomes a slow offset:

- edges: the gradient's directions, pooled over a coarse grid. Pooling does the work of shifted
  virtual samples without storing any.
- detail: the finest contrast, equalised. It needs aligned faces, but survives hard shadows.
- colour, for cubes: each region's spectrum, less its brightness.

No constant depends on the gallery, so a sample's vector never changes. This is NumPy because its
products take one matrix at a time, while torch's round differently with the batch and the threads.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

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


def gradient_vectors(samples: Array) -> Array:
    """(n, H, W) or (n, bands, H, W), none above 1 in magnitude -> (n, width), not yet unit."""
    cubes = samples.astype(np.float32, copy=False).reshape(len(samples), -1, *samples.shape[-2:])
    if (lowest := cubes.min(axis=(1, 2, 3), keepdims=True, initial=0)).any():
        cubes = cubes - lowest
    grids = _grids(samples.shape[1:])
    grey = cubes.mean(axis=1) if cubes.shape[1] > 1 else cubes[:, 0]
    parts = [
        _edges(_logarithm(_resize(grey, grids.edges)), grids.cells),
        _DETAIL_WEIGHT * _detail(_logarithm(_resize(grey, grids.detail))),
    ]
    if cubes.shape[1] > 1:
        parts.append(_COLOUR_WEIGHT * _colour(_resize(cubes, grids.colour)))
    return np.concatenate(parts, axis=1)


@functools.lru_cache
def mirror_order(sample_shape: tuple[int, ...]) -> NDArray[np.intp]:
    """The columns of a sample's gradient vector that make the vector of its mirror image."""
    grids, bands = _grids(sample_shape), math.prod(sample_shape[:-2])
    shapes = [(_DIRECTIONS, *grids.cells), (1, *grids.detail), (bands, *grids.colour)]
    parts: list[Array] = []
    for shape in shapes[: 3 if bands > 1 else 2]:
        first = sum(part.size for part in parts)
        parts.append(first + np.arange(math.prod(shape)).reshape(shape)[..., ::-1])
    parts[0] = parts[0][(_DIRECTIONS // 2 - np.arange(_DIRECTIONS)) % _DIRECTIONS]
    return np.concatenate(parts, axis=None)


def _grids(sample_shape: tuple[int, ...]) -> _Grids:
    *bands, height, width = sample_shape
    stretch = math.sqrt(min(max(height / width, 1 / 4), 4))
    colour = min(_CELLS, math.sqrt(_COLOUR_VALUES / math.prod(bands)))
    sides = (_EDGE_SIDE, _CELLS, _DETAIL_SIDE, colour)
    return _Grids(*((max(1, round(s * stretch)), max(1, round(s / stretch))) for s in sides))


def _logarithm(images: Array) -> Array:
    return np.log(images / np.maximum(_mean(images), 1e-30) + _DARK)


def _edges(images: Array, cells: tuple[int, int]) -> Array:
    count, height, width = images.shape
    gradients = np.empty((count, 3, height, width), np.float32)
    across, down, strength = gradients.swapaxes(0, 1)
    framed = np.pad(images, ((0, 0), (1, 1), (1, 1)), mode="edge")
    np.subtract(framed[:, 1:-1, 2:], framed[:, 1:-1, :-2], out=across)
    np.subtract(framed[:, 2:, 1:-1], framed[:, :-2, 1:-1], out=down)
    np.sqrt(across * across + down * down, out=strength)
    gradients /= (_blur(strength, 3.0) + (0.5 * _mean(strength) + _FLAT))[:, None]
    votes = (_directions() @ gradients.reshape(count, 3, -1)).reshape(count, -1, height, width)
    np.maximum(votes, np.zeros((height, width), np.float32), out=votes)
    return _at_most_unit(np.sqrt(_blur(votes, 0.6 * _EDGE_SIDE / _CELLS, cells)))


def _detail(images: Array) -> Array:
    fine = images - _blur(images, 0.8)
    size = np.abs(fine)
    even = fine / (_blur(size, 1.0) + (0.1 * _mean(size) + _FLAT))
    return _at_most_unit(np.tanh(even / 1.5))


def _colour(regions: Array) -> Array:
    brightness = regions.mean(axis=1, keepdims=True)
    # Dark regions, such as the background, have no colour to speak of.
    shares: Array = (regions - brightness) / np.maximum(
        brightness + 0.25 * _mean(brightness), 1e-30
    )
    return shares.reshape(len(shares), -1) / math.sqrt(shares[0].size)


def _at_most_unit(parts: Array) -> Array:
    """Unit rows, except from a flat image, whose faint ones stay faint."""
    rows = parts.reshape(len(parts), -1)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
    return rows


def _mean(images: Array) -> Array:
    return np.asarray(images.mean(axis=(-2, -1), keepdims=True))


def _resize(images: Array, size: tuple[int, int]) -> Array:
    return _filtered(images, *map(_triangle, images.shape[-2:], size))


def _blur(images: Array, sigma: float, size: tuple[int, int] | None = None) -> Array:
    old = images.shape[-2:]
    return _filtered(images, *map(_gaussian, old, size or old, (sigma, sigma)))


def _filtered(images: Array, down: Array, across: Array) -> Array:
    return np.asarray(down @ images @ across.T)


@functools.lru_cache
def _triangle(old: int, new: int) -> Array:
    """Bilinear weights, widened when shrinking so that every pixel counts."""
    return _summing_to_one((1 - _offsets(old, new) / max(old / new, 1)).clip(min=0))


@functools.lru_cache
def _gaussian(old: int, new: int, sigma: float) -> Array:
    offsets = _offsets(old, new) / sigma
    # Cut off, because denormal weights would slow the products many times over.
    return _summing_to_one(np.exp(-0.5 * offsets**2) * (offsets < 5))


def _offsets(old: int, new: int) -> Array:
    """(new, old): how many old pixels lie between the centres."""
    return np.abs(np.arange(old) + 0.5 - (np.arange(new)[:, None] + 0.5) * old / new)


def _summing_to_one(weights: Array) -> Array:
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


@functools.cache
def _directions() -> Array:
    """Takes (across, down, strength) to a vote that is positive within a step of each direction."""
    step = 2 * math.pi / _DIRECTIONS
    rows = [(math.cos(k * step), math.sin(k * step), -math.cos(step)) for k in range(_DIRECTIONS)]
    return np.array(rows, np.float32) / (1 - math.cos(step))
