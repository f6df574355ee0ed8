"""Room for arrays: in memory, or in a private file when they are large."""

import functools
import math
import os
import resource
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hsface._large import on_disk, slices

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def allocate(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """An empty array. Above a quarter of the memory, it is on disk."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= memory_bytes() // 4:
        return np.empty(shape, dtype)
    return on_disk(shape, dtype)


def blocks(array: NDArray[Any], axis: int = 0) -> list[slice]:
    """Slices of an axis, each small enough to stay in the cache."""
    return slices(array.shape[axis], array.shape[:axis] + array.shape[axis + 1 :])


@functools.cache
def memory_bytes() -> int:
    """The memory that this process may use."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits.append(resource.getrlimit(resource.RLIMIT_DATA)[0])
    texts = [Path(name).read_text().strip() for name in _CONTAINER_LIMITS if os.path.exists(name)]
    limits += [int(text) for text in texts if text.isdigit()]
    return min(limit for limit in limits if limit > 0)
