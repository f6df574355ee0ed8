"""Working through arrays that may be larger than memory, a few samples at a time."""

import itertools
import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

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

    A large one is on disk. No part is kept, as small blocks that stay between large temporaries
    make the heap grow.
    """
    parts = iter(parts)
    first, start = next(parts), 0
    small = count * first[0].nbytes <= MOST_BYTES_IN_MEMORY
    shape = (count, *first.shape[1:])
    whole = np.empty(shape, first.dtype) if small else np.asarray(on_disk(shape, first.dtype))
    for part in itertools.chain([first], parts):
        whole[start : start + len(part)] = part
        start += len(part)
    return whole


def on_disk(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An empty array in a private file with no name, which goes when the array does."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    with tempfile.TemporaryFile(dir=_folder_on_disk(size)) as file:
        # Reserved now, since a full disk under a mapping kills the process.
        os.posix_fallocate(file.fileno(), 0, size)
        return np.memmap(file, dtype, "r+", shape=shape)


def _folder_on_disk(size: int) -> str:
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    in_memory = {line.split()[2] for line in mounts if " - tmpfs " in line or " - ramfs " in line}
    folders = (tempfile.gettempdir(), "/var/tmp", os.path.expanduser("~"))
    for folder in folders:
        if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > size:
            device = os.stat(folder).st_dev
            if f"{os.major(device)}:{os.minor(device)}" not in in_memory:
                return folder
    raise ValueError(
        f"the data needs {size / 1e9:,.1f} GB, and no disk under {', '.join(folders)} has room: "
        "point TMPDIR at one that has, or shrink the images with the max_side option"
    )
