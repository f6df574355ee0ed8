"""Work on more rows than memory holds: pieces, and buffers that a file backs."""

import math
import mmap
import os
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from hsface_kernels.backends import with_huge_pages

_PIECE_BYTES = 4 << 20
_GPU_PIECE_BYTES = 256 << 20

# A multiple of every back end's ROW_BLOCK, so that pieces pack one by one.
_ROW_MULTIPLE = 16


def piece_rows(rows: Tensor) -> int:
    """How many of these rows to handle at a time."""
    size = _PIECE_BYTES if rows.is_cpu else _GPU_PIECE_BYTES
    return _ROW_MULTIPLE * max(1, size // (_ROW_MULTIPLE * rows.shape[1] * rows.itemsize))


def allocate(shape: tuple[int, ...], like: Tensor, folder: Path | None = None) -> Tensor:
    """`like.new_empty(shape)`. Given a folder, a large one lives there in a nameless private file.

    The system's temporary folder is often memory, so it serves only if `folder` is read-only.
    """
    size = math.prod(shape) * like.itemsize
    if folder is None or size <= _PIECE_BYTES:
        return with_huge_pages(like.new_empty(shape))
    with tempfile.TemporaryFile(dir=folder if os.access(folder, os.W_OK) else None) as file:
        os.posix_fallocate(file.fileno(), 0, size)  # a full disk must be an OSError, not SIGBUS
        return torch.frombuffer(mmap.mmap(file.fileno(), size), dtype=like.dtype).view(shape)
