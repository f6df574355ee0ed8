"""Short stand-ins for wide rows that lie near a subspace, as images do.

A vector's sketch is its coordinates in the subspace, then the length of the rest. Sketches are
never farther apart than their vectors, so their scan loses no neighbour: docs/search-bound.md.
"""

import timeit
from typing import NamedTuple, Self

import torch
from torch import Tensor

from hsface_kernels._memory import piece_rows
from hsface_kernels.backends import Packed, cpu
from hsface_kernels.bounds import Frame

_SHARE, _MOST_COLUMNS, _SAMPLE = 0.125, 512, 1024
# Rows that keep more of their spread outside the subspace would nearly all survive the scan.
_MOST_OUTSIDE = 0.25
# Added to the rest's squared length, as a share of the whole: more than float64 can err by.
_MARGIN = 2.0**-28
# Sketching costs about as much as scanning for this many queries. A call costs 8 more than it has.
_PRICE, _PER_CALL, _TRIED = 2500, 8, 256


class Sketch(NamedTuple):
    """A float32 gallery's subspace, and its rows' sketches."""

    centre: Tensor  # (d,), float64
    axes: Tensor  # (d, p), float64, orthonormal
    packed: Packed
    rests: Tensor  # (G,): the sketches' last column

    @classmethod
    def of(cls, rows: Tensor) -> Self | None:
        """None if the rows fill their space, or are too large or small for float32 sketches."""
        generator = torch.Generator().manual_seed(0)
        columns = min(16 * round(_SHARE * rows.shape[1] / 16), _MOST_COLUMNS)

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")

        order = torch.randperm(len(rows), generator=generator, device="cpu")
        sample = rows[order[: _SAMPLE + 64]].double().nan_to_num_(0, 0, 0)
        centre = sample.mean(dim=0)
        held, sample = sample.sub_(centre).tensor_split([64])
        span = sample.T @ (sample @ (sample.T @ normal(len(sample), columns - 1)))
        # A random turn within the subspace evens out the coordinates, as int8 needs.
        axes = torch.linalg.qr(span).Q @ torch.linalg.qr(normal(columns - 1, columns - 1)).Q
        spread, inside = float(held.norm()), float((held @ axes).norm())
        if not 1e-6 < spread < 1e12 or inside**2 < (1 - _MOST_OUTSIDE) * spread**2:
            return None
        sketches = _sketches(rows, centre, axes)
        frame = Frame(sketches.new_zeros(columns), sketches.new_ones(()))
        packed = Packed(frame, cpu.pack(sketches, frame)[0])
        return cls(centre, axes, packed, sketches[:, -1].clone())

    def search(
        self, queries: Tensor, rows: Tensor, packed: Packed | None, k: int
    ) -> tuple[Tensor, Tensor, bool]:
        """The back end's `search`, for float32 queries."""
        sketched = _sketches(queries, self.centre, self.axes), self.packed, self.rests
        return cpu.search(queries, rows, packed, k, sketched=sketched)


class Sketcher:
    """Searches one unchanging gallery, and sketches it once the scans have cost as much as that."""

    def __init__(self) -> None:
        self.sketch: Sketch | None = None
        self._due: int | None = _PRICE

    def search(
        self, queries: Tensor, rows: Tensor, packed: Packed | None, k: int
    ) -> tuple[Tensor, Tensor, bool]:
        """The back end's `search`. Its results are the same with the sketch and without."""
        if queries.dtype is not torch.float32:
            return cpu.search(queries, rows, packed, k)
        if self._due is not None:
            self._due -= len(queries) + _PER_CALL
            if self._due < 0:
                self._due, self.sketch = None, _if_quicker(queries[:_TRIED], rows, packed, k)
        return (self.sketch or cpu).search(queries, rows, packed, k)


def _if_quicker(queries: Tensor, rows: Tensor, packed: Packed | None, k: int) -> Sketch | None:
    """The gain depends on the data and on the CPU's int8 and float64 rates, so it is measured."""
    if (sketch := Sketch.of(rows)) is None:
        return None
    short = timeit.repeat(lambda: sketch.search(queries, rows, packed, k), number=1, repeat=2)
    full = timeit.repeat(lambda: cpu.search(queries, rows, packed, k), number=1, repeat=2)
    return sketch if min(short) < min(full) else None


def _sketches(vectors: Tensor, centre: Tensor, axes: Tensor) -> Tensor:
    result, step = vectors.new_empty(len(vectors), axes.shape[1] + 1), piece_rows(vectors)
    for piece, out in zip(vectors.split(step), result.split(step), strict=True):
        centred = piece.double().sub_(centre)
        inside = centred @ axes
        whole = centred.norm(dim=1).square() * (1 + _MARGIN)
        out[:, :-1], out[:, -1] = inside, (whole - inside.norm(dim=1).square()).sqrt()
    return result
