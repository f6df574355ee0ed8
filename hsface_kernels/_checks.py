"""Checks of arguments, shared by the public functions."""

import math
import numbers
import operator
from typing import Any

import torch
from torch import Tensor

from hsface_kernels._arrays import to_integers, to_tensor

Scalar = float | Tensor

_ELEMENTS_PER_CHECK = 1 << 24


def to_scalar(value: Any, name: str) -> Scalar:
    """A float, or a tensor of one element, which can carry a gradient."""
    if isinstance(value, (float, numbers.Real)):
        return value if type(value) is float else float(value)
    if getattr(value, "shape", None) not in ((), (1,)):
        raise TypeError(f"{name} must be one real number, not {type(value).__name__}")
    tensor = to_tensor(value, name).reshape(())
    return tensor if isinstance(value, Tensor) else float(tensor)


def to_int(value: Any, name: str) -> int:
    """A whole number of any integer type."""
    if not isinstance(value, bool):
        try:
            return value if isinstance(value, int) else operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{name} must be an integer, not {type(value).__name__}")


def non_negative(value: Scalar, name: str) -> float:
    """The value, if it is finite and at least 0."""
    number = float(value)
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, not {number}")
    return number


def same_device(first: Tensor, first_name: str, second: Tensor, second_name: str) -> None:
    """Raise unless both tensors are on one device."""
    if first.device != second.device:
        raise ValueError(
            f"{first_name} is on {first.device} but {second_name} is on {second.device}"
        )


def comparable(vectors: Tensor, name: str, gallery: Tensor) -> None:
    """Raise unless the vectors have the gallery's width and device."""
    if vectors.shape[1] != gallery.shape[1]:
        raise ValueError(
            f"{name} has {vectors.shape[1]} columns but gallery has {gallery.shape[1]}"
        )
    same_device(vectors, name, gallery, "gallery")


def first_true(flags: Tensor) -> int | None:
    """The first position on axis 0 where any flag is set."""
    hits = flags.unsqueeze(-1).flatten(1).any(dim=1).nonzero()
    return int(hits[0]) if len(hits) else None


def row_indices(value: Any, size: int, device: torch.device) -> Tensor:
    """`value` as int64 indices into a gallery of `size` rows."""
    indices = to_integers(value, "indices", device)
    flat = indices.flatten()
    if (bad := first_true((flat < 0) | (flat >= size))) is not None:
        raise ValueError(f"indices has {int(flat[bad])}, but gallery has {size} rows")
    return indices


def finite_rows(matrix: Tensor, name: str) -> None:
    """Raise for the first row with NaN or infinity. Called once a kernel has raised its alarm."""
    step = max(1, _ELEMENTS_PER_CHECK // matrix.shape[1])
    for start in range(0, len(matrix), step):
        row = first_true(~torch.isfinite(matrix[start : start + step]))
        if row is not None:
            raise ValueError(f"{name} has NaN or infinity in row {start + row}")
