"""One gallery spread over the processes of a torch.distributed group."""

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from hsface_kernels._arrays import Array, like
from hsface_kernels._checks import row_indices
from hsface_kernels.backends import cpu
from hsface_kernels.gallery import Gallery
from hsface_kernels.ranks import Ranks
from hsface_kernels.search import checked_request

_NO_ROW = torch.iinfo(torch.int64).max  # as a distance's bits, it ranks after any number


class ShardedGallery:
    """The ranks' shards, end to end in rank order, searched as one `Gallery` would be.

    `shard` is this rank's `Gallery`, or its (rows, d) vectors; it may have no rows. Every rank
    makes each call with the same arguments and gets the whole answer, or else every rank raises.
    A rank that dies, or is `timeout` seconds late, gives RuntimeError. `sizes` has each shard's
    number of rows. After changing a shard, make a new `ShardedGallery` of it, which copies nothing.
    """

    def __init__(
        self, shard: Gallery | Array, group: ProcessGroup | None = None, *, timeout: float = 120.0
    ) -> None:
        self.ranks = Ranks(group, timeout)
        with self.ranks.step("ShardedGallery") as step:
            self.shard = shard if isinstance(shard, Gallery) else Gallery(shard)
            rows = self.shard._rows
            # Each kind of processor sums in its own order, which would part rows that tie.
            step.same = {
                "the number of columns": rows.shape[1],
                "the kind of device": rows.device.type,
                "the instruction set (see HSFACE_ISA)": rows.is_cpu and cpu.instruction_set(),
            }
            step.note = len(rows), rows.dtype is torch.float64
        self.sizes: tuple[int, ...] = tuple(size for size, _ in step.notes)
        wide = any(size and is_wide for size, is_wide in step.notes)
        self._dtype = torch.float64 if wide else torch.float32
        self._first, self._own = sum(self.sizes[: self.ranks.rank]), self.sizes[self.ranks.rank]

    def __len__(self) -> int:
        return sum(self.sizes)

    def __repr__(self) -> str:
        return f"ShardedGallery({len(self)} rows on {self.ranks.count} ranks, {self.shard!r} here)"

    def search(self, queries: Array, k: int) -> tuple[Array, Array]:
        """`Gallery.search` of all the rows. Each rank sends 16 k bytes per query."""
        with self.ranks.lock:
            with self.ranks.step("search") as step:
                q, k = checked_request(queries, self._own_rows(), k, len(self) - self._own)
                step.same = {"queries": q, "k": k}
                own = self._nearest_here(q, k)
            every = self.ranks.gather(own) if len(q) else own[None]
        keys, rows = every.permute(1, 2, 0, 3).flatten(2)
        # Ties stand in rank order, and in row order within a rank, and a stable sort keeps that.
        keys, order = keys.sort(dim=1, stable=True)
        dtype = torch.promote_types(q.dtype, self._dtype)
        distances = keys[:, :k].view(torch.float64).to(dtype).contiguous()
        return like(distances, queries), like(rows.gather(1, order[:, :k]), queries)

    def take(self, indices: Array) -> Array:
        """`Gallery.take` of all the rows. Each rank sends as many bytes as the result has."""
        with self.ranks.lock:
            with self.ranks.step("take") as step:
                rows = self._own_rows()
                wanted = row_indices(indices, len(self), rows.device)
                step.same = {"indices": wanted}
                here = (wanted >= self._first) & (wanted < self._first + self._own)
                found = rows.new_zeros(*wanted.shape, rows.shape[1], dtype=self._dtype)
                found[here] = self.shard.take(wanted[here] - self._first).to(self._dtype)
            if wanted.numel():
                # One rank has each row and the others have zeros. Integer sums keep every bit.
                found = self.ranks.sum(found.view(torch.int32)).view(self._dtype)
        return like(found, indices)

    def _own_rows(self) -> Tensor:
        if len(self.shard) != self._own:
            raise ValueError("the shard has changed size: make a new ShardedGallery of it")
        return self.shard._rows

    def _nearest_here(self, queries: Tensor, k: int) -> Tensor:
        """(2, Q, k): the bits of this shard's float64 distances, and their global indices."""
        found = queries.new_full((2, len(queries), k), _NO_ROW, dtype=torch.int64)
        if count := min(k, self._own):
            # float64 queries bring back the very distances by which the kernels rank.
            distances, indices = self.shard.search(queries.double(), count)
            found[0, :, :count] = distances.view(torch.int64)
            found[1, :, :count] = indices + self._first
        return found
