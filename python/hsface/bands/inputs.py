"""From samples to a network's input."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hsface._estimator import Integers
from hsface._large import collect, pieces


class Standardiser(NamedTuple):
    """Gives each band mean 0 and variance 1, so that the penalty cannot favour loud bands."""

    mean: NDArray[np.float64]
    scale: NDArray[np.float64]  # 0 for a constant band
    size: tuple[int, ...]  # the height and width that cubes are averaged to; () for spectra

    @classmethod
    def of(cls, parts: Iterable[NDArray[Any]], max_side: int) -> Self:
        """The statistics of samples (n, bands) or (n, bands, H, W) that come in parts."""
        origin, count, sums, squares = None, 0, np.zeros(1), np.zeros(1)
        for part in parts:
            values = np.array(part, np.float64, order="C").reshape(*part.shape[:2], -1)
            # Offsets from one of a band's own values do not cancel, and are 0 if it is constant.
            origin = values[0, :, :1].copy() if origin is None else origin
            values -= origin
            count += values[:, 0].size
            sums = sums + np.einsum("nbp->b", values)
            squares = squares + np.einsum("nbp,nbp->b", values, values)
        assert origin is not None
        scale = np.sqrt(np.maximum(squares / count - (sums / count) ** 2, 0))
        size = tuple(min(side, max_side) for side in part.shape[2:])
        return cls(origin[:, 0] + sums / count, scale, size)

    def only(self, bands: Integers) -> Self:
        """The same, for samples that hold these bands alone."""
        return self._replace(mean=self.mean[bands], scale=self.scale[bands])

    def __call__(self, samples: NDArray[Any]) -> Tensor:
        """The network's float32 input. A constant band becomes zero."""
        return self.joined(pieces(samples), len(samples))

    def joined(self, parts: Iterable[NDArray[Any]], count: int) -> Tensor:
        """The same for `count` samples that come in parts. A large result is file-backed."""
        return torch.from_numpy(collect(map(self._standardised, parts), count))

    def _standardised(self, part: NDArray[Any]) -> NDArray[np.float32]:
        values = torch.from_numpy(np.array(part, np.float64, order="C"))
        if values.shape[2:] != self.size:
            values = nn.functional.adaptive_avg_pool2d(values, (self.size[0], self.size[1]))
        shape = (-1, *[1] * len(self.size))
        mean, scale = (torch.tensor(x).view(shape) for x in (self.mean, self.scale))
        inputs = values.sub_(mean).div_(scale).float().numpy()
        inputs[:, self.scale == 0] = 0
        return inputs


def some_bands(inputs: Tensor, bands: Integers) -> Tensor:
    """`inputs[:, bands]` for rising bands, file-backed if it is large."""
    if len(bands) == inputs.shape[1]:
        return inputs
    parts = (piece[:, bands] for piece in pieces(inputs.numpy()))
    return torch.from_numpy(collect(parts, len(inputs)))


def band_levels(inputs: Tensor, rows: Tensor | None = None) -> Tensor:
    """Each band's mean in each sample, or in those of `rows`, as (n, bands) in float64."""
    parts = (piece.reshape(*piece.shape[:2], -1).mean(dim=2) for piece in pieces(inputs, rows))
    levels = collect((part.numpy() for part in parts), len(inputs if rows is None else rows))
    return torch.from_numpy(levels).double()
