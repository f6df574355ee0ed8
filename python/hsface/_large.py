"""Working through arrays that may be larger than memory, a few samples at a time."""

import itertools
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_BYTES_IN_MEMORY = 2**27
_PIECE_VALUES, _PIECE_SAMPLES = 2**19, 1024


def slices(count: int, sample_shape: Sequence[int]) -> list[slice]:
    """Where to cut so many samples. It depends on the shape alone, and so does any rounding."""
    step = min(_PIECE_SAMPLES, max(1, _PIECE_VALUES // max(1, math.prod(sample_shape))))
    return [slice(start, start + step) for start in range(0, count, step)]


def pieces(array: Any, rows: Any = None) -> Iterator[Any]:
    """The samples of an array or tensor, or those numbered in `rows`: a few MB, or one sample."""
    for part in slices(len(array if rows is None else rows), array.shape[1:]):
        yield array[part if rows is None else rows[part]]


def collect(parts: Iterable[NDArray[Any]], count: int) -> NDArray[Any]:
    """One array from parts that hold `count` samples in all, and at least one.

    A large one is mapped from a file that has no name, so it goes when the array or process does.
    """
    parts = iter(parts)
    first = next(parts)
    parts, shape = itertools.chain([first], parts), (count, *first.shape[1:])
    if (size := math.prod(shape) * first.itemsize) <= MOST_BYTES_IN_MEMORY:
        whole, start = np.empty(shape, first.dtype), 0
        for part in parts:
            whole[start : (start := start + len(part))] = part
        return whole
    # Many systems keep /tmp in memory.
    folder = os.environ.get("TMPDIR") or "/var/tmp"
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            # Writing through the map would turn a full disk into SIGBUS.
            file.writelines(np.ascontiguousarray(part, first.dtype).data for part in parts)
            file.flush()
            return np.asarray(np.memmap(file, first.dtype, "r+", shape=shape))
    except OSError as error:
        raise OSError(
            f"cannot keep {size / 1e6:,.0f} MB of working data in {folder}: "
            f"{error.strerror or error}. Set TMPDIR to a folder with room"
        ) from error
