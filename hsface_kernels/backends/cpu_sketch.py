"""Short stand-ins for wide rows that lie near a subspace, as images do.

A vector's sketch is its coordinates in the subspace, then the length of the rest. Sketches are
never farther apart than their vectors, so their scan loses no neighbour: docs/search-bound.md.
"""

import timeit
from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from hsface_kernels._memory import piece_rows
from hsface_kernels.backends import Packed, cpu
from hsface_kernels.bounds import Frame

_SHARE, _MOST_COLUMNS, _SAMPLE, _HELD_OUT = 0.125, 512, 1024, 64
# For the axes, which are held twice while they are found, and for a batch of queries.
_MOST_BYTES = 48 << 20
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
        if (subspace := _subspace(rows)) is None:
            return None
        columns, step = subspace[1].shape[1] + 1, piece_rows(rows)
        frame = Frame(rows.new_zeros(columns), rows.new_ones(()))
        of_codes, of_stats = cpu.packed_shapes(len(rows), columns)
        codes, stats = rows.new_empty(of_codes, dtype=torch.uint8), rows.new_empty(of_stats)
        rests, blocks = rows.new_empty(len(rows)), step // cpu.ROW_BLOCK
        parts = rows.split(step), rests.split(step), codes.split(blocks), stats.split(blocks)
        for piece, its_rests, its_codes, its_stats in zip(*parts, strict=True):
            sketches = _sketches(piece, *subspace)
            its_codes[:], its_stats[:] = cpu.pack(sketches, frame)[0]
            its_rests[:] = sketches[:, -1]
        return cls(*subspace, Packed(frame, (codes, stats)), rests)

    def search(
        self, queries: Tensor, rows: Tensor, packed: Packed | None, k: int
    ) -> tuple[Tensor, Tensor, bool]:
        """The back end's `search`."""
        shape, alarm = (len(queries), k), False
        found, indices = queries.new_empty(shape), queries.new_empty(shape, dtype=torch.int64)
        step = max(1, _MOST_BYTES // (8 * self.axes.shape[1] + 16 * k))
        for first in range(0, len(queries), step):
            some = slice(first, first + step)
            sketched = _sketches(queries[some], self.centre, self.axes), self.packed, self.rests
            found[some], indices[some], bad = cpu.search(
                queries[some], rows, packed, k, sketched=sketched
            )
            alarm |= bad
        return found, indices, alarm


class Sketcher:
    """Searches one unchanging gallery, and sketches it once the scans have cost as much as that."""

    def __init__(self) -> None:
        self.sketch: Sketch | None = None
        self._due: int | None = _PRICE

    def search(
        self, queries: Tensor, rows: Tensor, packed: Packed | None, k: int
    ) -> tuple[Tensor, Tensor, bool]:
        """The back end's `search`. Its results are the same with the sketch and without."""
        if self._due is not None:
            self._due -= len(queries) + _PER_CALL
            if self._due < 0:
                self._due = None  # first, so that a lack of memory does not stop every search
                self.sketch = _if_quicker(queries[:_TRIED], rows, packed, k)
        return (self.sketch or cpu).search(queries, rows, packed, k)


def _if_quicker(queries: Tensor, rows: Tensor, packed: Packed | None, k: int) -> Sketch | None:
    """The gain depends on the data and on the CPU's int8 and float64 rates, so it is measured."""
    if (sketch := Sketch.of(rows)) is None:
        return None
    short = timeit.repeat(lambda: sketch.search(queries, rows, packed, k), number=1, repeat=2)
    full = timeit.repeat(lambda: cpu.search(queries, rows, packed, k), number=1, repeat=2)
    return sketch if min(short) < min(full) else None


def _subspace(rows: Tensor) -> tuple[Tensor, Tensor] | None:
    """A centre and axes from a sample of the rows, if they suit another sample too."""
    width, generator = rows.shape[1], torch.Generator().manual_seed(0)
    most = min(_MOST_COLUMNS, _MOST_BYTES // (8 * width))
    count = 16 * min(round(_SHARE * width / 16), most // 16) - 1
    step, centre = piece_rows(rows), rows.new_zeros(width, dtype=torch.float64)
    # One buffer serves every piece: new ones can leave a hundred megabytes of holes in the heap.
    taken, buffer = rows.new_empty(step, width), centre.new_empty(step, width)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")

    def centred(chosen: Tensor) -> Iterator[Tensor]:
        for some in chosen.split(step):
            piece = torch.index_select(rows, 0, some, out=taken[: len(some)])
            yield buffer[: len(some)].copy_(piece).nan_to_num_(0, 0, 0).sub_(centre)

    def mixed(weights: Tensor) -> Tensor:
        """Each column is a weighted sum of the sample's rows."""
        sums = centre.new_zeros(width, weights.shape[1])
        for piece, its_weights in zip(centred(sample), weights.split(step), strict=True):
            sums.addmm_(piece.T, its_weights)
        return sums

    def along(axes: Tensor, chosen: Tensor) -> Tensor:
        return torch.cat([piece @ axes for piece in centred(chosen)])

    order = torch.randperm(len(rows), generator=generator, device="cpu")[: _HELD_OUT + _SAMPLE]
    held, sample = order.tensor_split([_HELD_OUT])
    centre += mixed(centre.new_ones(len(sample), 1))[:, 0] / len(sample)
    axes = torch.linalg.qr(mixed(along(mixed(normal(len(sample), count)), sample))).Q
    # A random turn within the subspace evens out the coordinates, as int8 needs.
    # They are stored axis by axis, which makes the products a tenth quicker.
    axes = (torch.linalg.qr(normal(count, count)).Q @ axes.T).T
    spread = sum(float(piece.square_().sum()) for piece in centred(held))
    inside = float(along(axes, held).square().sum())
    suits = 1e-12 < spread < 1e24 and inside >= (1 - _MOST_OUTSIDE) * spread
    return (centre, axes) if suits else None


def _sketches(vectors: Tensor, centre: Tensor, axes: Tensor) -> Tensor:
    result, step = vectors.new_empty(len(vectors), axes.shape[1] + 1), 3 * piece_rows(vectors)
    buffer = centre.new_empty(min(step, len(vectors)), len(centre))
    for piece, out in zip(vectors.split(step), result.split(step), strict=True):
        centred = buffer[: len(piece)].copy_(piece).sub_(centre)
        inside = centred @ axes
        whole = centred.norm(dim=1).square() * (1 + _MARGIN)
        out[:, :-1], out[:, -1] = inside, (whole - inside.norm(dim=1).square()).sqrt()
    return result
