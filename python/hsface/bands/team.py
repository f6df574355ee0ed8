"""The processes that share one fit, on torch.distributed's default group."""

import contextlib
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

import hsface_kernels as hk

Value = TypeVar("Value")

# Ranks meet only after each has read the whole data set. Gloo's own default is the same.
_SECONDS_TO_WAIT = 1800


class Team:
    """Every rank must make the same calls in the same order. A team of one never communicates."""

    def __init__(self, distributed: bool = False) -> None:
        ranks = hk.Ranks(timeout=_SECONDS_TO_WAIT) if distributed else None
        self.rank, self.size = (ranks.rank, ranks.count) if ranks else (0, 1)
        self._ranks = ranks if self.size > 1 else None

    def together(self, name: str) -> contextlib.AbstractContextManager[Any]:
        """A block without communication. If it raises on one rank it does on all, so none waits."""
        return self._ranks.step(name) if self._ranks else contextlib.nullcontext()

    def check_same(self, **values: Any) -> None:
        """Raise ValueError on every rank if any was given other values."""
        if self._ranks:
            with self._ranks.step(f"compare {', '.join(values)}") as step:
                step.same = values

    def gather(self, value: Value) -> list[Value]:
        """Each rank's value."""
        if not self._ranks:
            return [value]
        with self._ranks.step("gather") as step:
            step.note = value
        return step.notes

    def first(self, value: Value) -> Value:
        """Rank 0's value. Unlike processors round differently, so one rank has the last word."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0)
        return box[0]

    def copy_first_(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the tensors with rank 0's."""
        for tensor in tensors if self.size > 1 else ():
            dense = tensor.detach().contiguous()
            dist.broadcast(dense, src=0)
            tensor.detach().copy_(dense)

    def sum_(self, tensor: Tensor) -> Tensor:
        """Replace a contiguous tensor with its sum over the ranks."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def sum_and_copy_first_(self, summed: Tensor, copied: Tensor) -> Tensor:
        """The sum of `summed` over the ranks. The same exchange gives `copied` rank 0's values."""
        if self.size == 1:
            return summed
        own = torch.zeros_like(copied) if self.rank else copied
        both = self.sum_(torch.cat([summed.flatten(), own.flatten()]))
        copied.copy_(both[summed.numel() :].view(copied.shape))
        return both[: summed.numel()].view(summed.shape)
