"""Steps that the ranks of a torch.distributed group take together, and fail together."""

import contextlib
import math
import pickle
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import xxhash
from torch import Tensor

# Every step sends this many bytes, which hold its whole message unless that is unusually long.
_ENVELOPE = 128
_SHARED_ERRORS = (ValueError, TypeError, OSError)  # any other reaches the ranks as RuntimeError
_LOCKS: "weakref.WeakKeyDictionary[Any, threading.RLock]" = weakref.WeakKeyDictionary()


@dataclass
class Step:
    """Inside the block, set what to send. After it, `notes` has every rank's note, in order."""

    same: dict[str, Any] = field(default_factory=dict)  # values that the ranks must agree on
    note: Any = None
    notes: list[Any] = field(default_factory=list)


class Ranks:
    """The processes of `group`, by default all. Each must make the same calls in the same order.

    A rank that dies, or is `timeout` seconds late, ends the call with RuntimeError, and every
    later call too. Notes travel pickled, as in torch's own collectives: ranks trust each other.
    Hold `lock` from a step to the collectives that it prepares, or another thread's come between.
    """

    def __init__(self, group: dist.ProcessGroup | None = None, timeout: float = 120.0) -> None:
        if not dist.is_initialized():
            raise RuntimeError(
                "there is no process group: start the program with torchrun, and call "
                "torch.distributed.init_process_group first"
            )
        if not 0.001 <= timeout < math.inf:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout}")
        self.rank, self.count = dist.get_rank(group), dist.get_world_size(group)
        if self.rank < 0:
            raise ValueError("this process is not a member of the group")
        self.bytes_sent = 0  # what this rank has put into collectives
        # Weak, so that destroy_process_group ends gloo's threads, which can abort Python's exit.
        self._group: Callable[[], Any] = weakref.ref(group or dist.group.WORLD)
        self.lock = _LOCKS.setdefault(self._group(), threading.RLock())
        self._timeout, self._lost = timedelta(seconds=timeout), False
        on_cpu = "cpu:" in dist.get_backend_config(group)
        self._wire = torch.device("cpu" if on_cpu else f"cuda:{torch.cuda.current_device()}")

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[Step]:
        """A block of local work. If it raises on any rank, it raises on all."""
        step, failure = Step(), None
        try:
            yield step
            prints = [_fingerprint(value) for value in step.same.values()]
            message = pickle.dumps((name, None, prints, step.note))
        except Exception as error:
            kind = next((kind for kind in _SHARED_ERRORS if isinstance(error, kind)), RuntimeError)
            text = str(error) if isinstance(error, kind) else repr(error)
            message = pickle.dumps((name, kind(f"rank {self.rank}: {text}"), None, None))
            failure = error
        with self.lock:
            names, errors, all_prints, notes = zip(*self._exchange(message), strict=True)
        for shared in filter(None, errors):
            raise shared from failure
        if len(set(names)) > 1:
            raise RuntimeError(f"the ranks are making different calls: {', '.join(names)}")
        for rank, theirs in enumerate(all_prints):
            for what, first, other in zip(step.same, all_prints[0], theirs, strict=True):
                if first != other:
                    raise ValueError(
                        f"{what} must be the same on every rank, but ranks 0 and {rank} differ"
                    )
        step.notes = list(notes)

    def gather(self, tensor: Tensor) -> Tensor:
        """Every rank's tensor, stacked. A `step` must have shown that they have one shape."""

        def start(own: Tensor) -> tuple[Tensor, Any]:
            every = own.new_empty(self.count, *own.shape)
            return every, self._group().allgather(list(every), own, self._timeout)

        return self._collective(start, tensor)

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum of every rank's tensor, which it may overwrite. Shapes as for `gather`."""
        return self._collective(
            lambda own: (own, self._group().allreduce(own, dist.ReduceOp.SUM, self._timeout)),
            tensor,
        )

    def _collective(self, start: Callable[[Tensor], tuple[Tensor, Any]], tensor: Tensor) -> Tensor:
        if self._lost:
            raise RuntimeError("a rank was lost in an earlier call: restart the job")
        if self._group() is None:
            raise RuntimeError("the process group has been destroyed")
        self._lost = True  # until it ends well: after any interruption the ranks are out of step
        try:
            result, work = start(tensor.to(self._wire).contiguous())
            work.wait(self._timeout)  # NCCL honours this timeout, and gloo that of the call
        except RuntimeError as error:
            raise RuntimeError(
                f"a rank was lost, or is more than the timeout of "
                f"{self._timeout.total_seconds():g} s late: {error}"
            ) from error
        self._lost = False
        self.bytes_sent += tensor.nbytes
        return result.to(tensor.device)

    def _exchange(self, message: bytes) -> list[Any]:
        """Every rank's message, unpickled."""
        data = len(message).to_bytes(8, "little") + message
        every = self._gather_bytes(data, _ENVELOPE)
        longest = 8 + max(int.from_bytes(theirs[:8], "little") for theirs in every)
        if longest > _ENVELOPE:
            every = self._gather_bytes(data, longest)
        return [pickle.loads(theirs[8:]) for theirs in every]

    def _gather_bytes(self, data: bytes, size: int) -> list[bytes]:
        own = torch.frombuffer(bytearray(data[:size].ljust(size, b"\0")), dtype=torch.uint8)
        return [theirs.tobytes() for theirs in self.gather(own).numpy()]


def _fingerprint(value: Any) -> int:
    """A hash of an array's type, shape and bytes, or of any other value's repr."""
    if isinstance(value, Tensor):
        value = value.numpy(force=True)
    if not isinstance(value, np.ndarray):
        return xxhash.xxh3_64_intdigest(ascii(value).encode())
    digest = xxhash.xxh3_64(f"{value.dtype.str}{value.shape}".encode())
    digest.update(np.ascontiguousarray(value).reshape(-1).data)
    return digest.intdigest()
