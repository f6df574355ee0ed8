"""Batch normalisation over a batch that is divided between ranks.

Torch's SyncBatchNorm runs on GPUs alone, and would have to replace the layers of a user's network.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from hsface.bands.team import Team


class WholeBatchNorm(TorchFunctionMode):
    """Within this context, every batch normalisation uses the statistics of all ranks' samples."""

    def __init__(self, team: Team) -> None:
        super().__init__()
        self._team = team

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # batch_norm hands over its input and running statistics by position, and the rest by name.
        if func is not nn.functional.batch_norm or not kwargs["training"]:
            return func(*args, **kwargs or {})
        inputs, running_mean, running_variance = args
        # As (n, channels, positions), also when this rank has no sample.
        values = inputs.unsqueeze(-1).flatten(2).float()
        count, mean, variance = _moments(values.detach(), self._team)
        if running_mean is not None:
            running_mean.lerp_(mean, kwargs["momentum"])
            running_variance.lerp_(variance * count / (count - 1), kwargs["momentum"])
        factor = (variance + kwargs["eps"]).rsqrt()
        values = _Normalise.apply(values, mean[:, None], factor[:, None], count, self._team)
        if kwargs["weight"] is not None:
            values = values * kwargs["weight"][:, None]
        if kwargs["bias"] is not None:
            values = values + kwargs["bias"][:, None]
        return values.reshape(inputs.shape).to(inputs.dtype)


def _moments(values: Tensor, team: Team) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's count, mean and variance. Ranks add raw moments, so those need float64."""
    count = values[:, 0].numel()
    mean = values.sum(dim=(0, 2)) / max(count, 1)
    spread = (values - mean[:, None]).square_().sum(dim=(0, 2)).double()
    mean = mean.double()
    own = torch.stack([torch.full_like(mean, count), count * mean, spread + count * mean**2])
    total, sums, squares = team.sum_(own)
    mean = sums / total
    return total.float(), mean.float(), (squares / total - mean**2).clamp_min(0).float()


class _Normalise(torch.autograd.Function):
    """(values - mean) * factor, with the gradient through both statistics of the whole batch."""

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, mean: Tensor, factor: Tensor, count: Tensor, team: Team
    ) -> Tensor:
        ctx.save_for_backward(values, mean, factor, count)
        ctx.team = team
        return (values - mean).mul_(factor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, mean, factor, count = ctx.saved_tensors
        normal = (values - mean).mul_(factor)
        own = torch.stack([gradient.sum(dim=(0, 2)), (gradient * normal).sum(dim=(0, 2))])
        level, slope = (ctx.team.sum_(own) / count)[..., None]
        return (gradient - level).sub_(normal.mul_(slope)).mul_(factor), None, None, None, None
