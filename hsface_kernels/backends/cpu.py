"""The CPU back end: allocates results and hands addresses to the kernels in csrc/cpu."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, float64, get_num_threads

from hsface_kernels import _cpu, bounds
from hsface_kernels.backends import Groups, Packed
from hsface_kernels.bounds import Frame

ROW_BLOCK = _cpu.ROW_BLOCK
WEIGHT_DTYPES = (torch.float32, float64)

# Narrower rows are as quick to scan as their codes and bounds are.
_NARROWEST_CODED = 12

_Quantiser = tuple[int, float, float, float, float, int]
_NO_QUANTISER: _Quantiser = (0, 1.0, 0.0, 0.0, 0.0, 0)

_SETS = _cpu.detect(os.environ.get("HSFACE_ISA", "").strip().lower())

# OpenMP's threads do not survive a fork, and the child would wait for them for ever, whether in
# these kernels or in the torch calls around them.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def instruction_sets() -> list[str]:
    """The instruction sets that this CPU runs, best first, none above `HSFACE_ISA`."""
    return list(_SETS)


def instruction_set() -> str:
    """The instruction set in use."""
    return _cpu.selected()


@contextmanager
def using(name: str) -> Iterator[None]:
    """Use one of `instruction_sets()` for a while, in every thread. Galleries work under any."""
    if name not in _SETS:
        raise ValueError(f"name must be one of {', '.join(_SETS)} on this CPU, not {name!r}")
    before = instruction_set()
    _cpu.select(_SETS.index(name))
    try:
        yield
    finally:
        _cpu.select(_SETS.index(before))


def group_norms(weight: Tensor, groups: Groups) -> Tensor:
    norms, wide = weight.new_empty(groups[1]), weight.dtype is float64
    _cpu.prox(weight.data_ptr(), wide, groups, False, 0.0, 0, norms.data_ptr(), get_num_threads())
    return norms


def group_shrink_(weight: Tensor, groups: Groups, threshold: float | Tensor) -> Tensor:
    norms, wide = weight.new_empty(groups[1]), weight.dtype is float64
    one, each = (threshold, 0) if isinstance(threshold, float) else (0.0, threshold.data_ptr())
    _cpu.prox(weight.data_ptr(), wide, groups, True, one, each, norms.data_ptr(), get_num_threads())
    return norms


def adam_shrink_(
    weight: Tensor,
    grad: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    step: Tensor,
    groups: Groups,
    settings: tuple[float, float, float, float, float],
) -> None:
    _cpu.adam(
        weight.data_ptr(), grad.data_ptr(), exp_avg.data_ptr(), exp_avg_sq.data_ptr(),
        step.data_ptr(), weight.dtype is float64, groups, settings, get_num_threads(),
    )  # fmt: skip


def distances(queries: Tensor, gallery: Tensor, form: int, gamma: float) -> tuple[Tensor, bool]:
    count, (size, width) = queries.shape[0], gallery.shape
    result = queries.new_empty((count, size))
    return result, _cpu.distances(
        queries.data_ptr(), gallery.data_ptr(), queries.dtype is float64, count, size, width,
        form, gamma, result.data_ptr(), get_num_threads(),
    )  # fmt: skip


def pull(own: Tensor, other: Tensor, weights: Tensor, factor: float) -> Tensor:
    """factor * sum_j weights[i, j] * (own[i] - other[j]), for any strides."""
    own, other, result = own.contiguous(), other.contiguous(), own.new_empty(own.shape)
    along, across = weights.stride()
    _cpu.pull(
        own.data_ptr(), other.data_ptr(), weights.data_ptr(), own.dtype is float64, own.shape[0],
        other.shape[0], own.shape[1], along, across, factor, result.data_ptr(), get_num_threads(),
    )  # fmt: skip
    return result


def worth_packing(queries: int, rows: int, width: int) -> bool:
    # `search` packs a few rows at a time by itself, which needs no memory for a whole copy.
    return False


def _quantiser(frame: Frame, width: int) -> _Quantiser:
    return (
        frame.centre.data_ptr(), frame.unit.item(), bounds.RELATIVE_SLACK, bounds.ABSOLUTE_SLACK,
        bounds.LARGEST_NORM, bounds.code_limit(width),
    )  # fmt: skip


def packed_shapes(size: int, width: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shapes of the codes and of the stats."""
    blocks = -(-size // ROW_BLOCK)
    return (blocks, -(-width // 4), ROW_BLOCK, 4), (blocks, _cpu.STATS, ROW_BLOCK)


def pack(
    rows: Tensor, frame: Frame, checksums: Tensor | None = None
) -> tuple[tuple[Tensor, ...], bool]:
    """Given an int32 per row to fill with its checksum, packs for a file: for any CPU to scan."""
    size, width = rows.shape
    of_codes, of_stats = packed_shapes(size, width)
    codes = rows.new_empty(of_codes, dtype=torch.uint8)
    stats = rows.new_empty(of_stats, dtype=torch.float32)
    return (codes, stats), _cpu.pack(
        rows.data_ptr(), rows.dtype is float64, size, width, _quantiser(frame, width),
        codes.data_ptr(), stats.data_ptr(), 0 if checksums is None else checksums.data_ptr(),
        get_num_threads(),
    )  # fmt: skip


def search(
    queries: Tensor,
    rows: Tensor,
    packed: Packed | None,
    k: int,
    checksums: Tensor | None = None,
    sketched: tuple[Tensor, Packed, Tensor] | None = None,
) -> tuple[Tensor, Tensor, bool]:
    """With `checksums`, an alarm voids the result: a row is damaged, or all have to be read.

    `sketched` is the queries' sketches, the rows' packed sketches, and the last column of those.
    """
    sketch = None
    if sketched is not None:
        short, (short_frame, parts), rests = sketched
        sketch = (
            short.shape[1], _quantiser(short_frame, short.shape[1]), parts[0].data_ptr(),
            parts[1].data_ptr(), short.data_ptr(), rests.data_ptr(),
        )  # fmt: skip
    count, (size, width), wide_rows = queries.shape[0], rows.shape, rows.dtype is float64
    if wide_rows:
        queries = queries.double()
    quantiser, codes, stats = _NO_QUANTISER, 0, 0
    if width >= _NARROWEST_CODED:
        if packed is not None:
            quantiser = _quantiser(packed.frame, width)
            codes, stats = packed.parts[0].data_ptr(), packed.parts[1].data_ptr()
        elif count >= 32 * get_num_threads() and count * size >= 1 << 19:
            frame = bounds.fit_frame(rows)
            quantiser = _quantiser(frame, width)
    found, indices = queries.new_empty((count, k)), queries.new_empty((count, k), dtype=torch.int64)
    return found, indices, _cpu.search(
        rows.data_ptr(), wide_rows, size, width, quantiser, codes, stats,
        0 if checksums is None else checksums.data_ptr(), queries.data_ptr(),
        queries.dtype is float64, count, k, found.data_ptr(), indices.data_ptr(), sketch,
        get_num_threads(),
    )  # fmt: skip


def solves(problems: int, width: int, columns: int, targets: int) -> bool:
    return True


def _with_lines(batch: Tensor) -> Tensor:
    """The matrices, copied unless their rows or their columns are contiguous."""
    return batch if 1 in batch.stride()[1:] else batch.clone(memory_format=torch.contiguous_format)


def ridge(X: Tensor, z: Tensor, mu: float) -> tuple[Tensor, bool]:
    X, z = _with_lines(X), _with_lines(z)
    (count, width, columns), targets = X.shape, z.shape[2]
    result = X.new_empty((count, columns, targets))
    return result, _cpu.ridge(
        (X.data_ptr(), X.stride()), (z.data_ptr(), z.stride()), X.dtype is float64, count, width,
        columns, targets, mu, bounds.PIVOT_FLOOR, result.data_ptr(), get_num_threads(),
    )  # fmt: skip


def represent(
    queries: Tensor, rows: Tensor, indices: Tensor, labels: Tensor, mu: float
) -> tuple[Tensor, Tensor, bool]:
    (count, columns), (size, width), wide_rows = indices.shape, rows.shape, rows.dtype is float64
    if wide_rows:
        queries = queries.double()
    coefficients, residuals = queries.new_empty(indices.shape), queries.new_empty(indices.shape)
    return coefficients, residuals, _cpu.represent(
        queries.data_ptr(), rows.data_ptr(), queries.dtype is float64, wide_rows, count, size,
        width, columns, indices.data_ptr(), labels.data_ptr(), mu, bounds.PIVOT_FLOOR,
        coefficients.data_ptr(), residuals.data_ptr(), get_num_threads(),
    )  # fmt: skip
