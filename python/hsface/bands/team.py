"""The processes that share one fit, on torch.distributed's default group."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self, TypeVar

import torch.distributed as dist
from torch import Tensor

Value = TypeVar("Value")


class Team(NamedTuple):
    """Every rank must make the same calls in the same order. A team of one never communicates."""

    rank: int = 0
    size: int = 1

    @classmethod
    def of_all_ranks(cls) -> Self:
        """The default process group."""
        if not dist.is_initialized():
            raise ValueError(
                "distributed=True needs a process group: start the script with torchrun, "
                "and call torch.distributed.init_process_group() first"
            )
        return cls(dist.get_rank(), dist.get_world_size())

    def gather(self, value: Value) -> list[Value]:
        """Each rank's value."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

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

    def check_same(self, **values: Any) -> None:
        """Raise ValueError on every rank if any was given other values."""
        everyone = self.gather(values)
        for rank, theirs in enumerate(everyone):
            for name, value in everyone[0].items():
                if theirs.get(name) != value:
                    raise ValueError(
                        f"ranks 0 and {rank} differ in {name}: every rank needs the same settings "
                        "and the whole data set, which the fit divides"
                    )

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """If work without communication fails on one rank, raise on all, so that none waits."""
        try:
            yield
        except Exception as error:
            self.gather(f"{type(error).__name__}: {error}")
            raise
        for rank, failure in enumerate(self.gather("")):
            if failure:
                raise RuntimeError(f"rank {rank} failed with {failure}")
