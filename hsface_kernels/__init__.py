"""Exact kernels for sparse band selection and representation-based recognition."""

import importlib
from typing import TYPE_CHECKING, Any

from hsface_kernels import reference
from hsface_kernels._storage import FileFormat
from hsface_kernels.distance import gaussian_kernel, kernel_distance, squared_distance
from hsface_kernels.gallery import Gallery
from hsface_kernels.optim import GroupLassoAdam
from hsface_kernels.prox import group_lasso, group_norms, group_prox, group_prox_
from hsface_kernels.ridge import represent, ridge_solve
from hsface_kernels.search import nearest

if TYPE_CHECKING:
    from hsface_kernels.ranks import Ranks
    from hsface_kernels.sharded import ShardedGallery

__version__ = "0.1.0"

__all__ = [
    "FileFormat",
    "Gallery",
    "GroupLassoAdam",
    "Ranks",
    "ShardedGallery",
    "gaussian_kernel",
    "group_lasso",
    "group_norms",
    "group_prox",
    "group_prox_",
    "kernel_distance",
    "nearest",
    "reference",
    "represent",
    "ridge_solve",
    "squared_distance",
]

# Imported on first use, so that a program of one process does not pay for them.
_LAZY = {"Ranks": "ranks", "ShardedGallery": "sharded"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
