"""Exact nearest neighbours."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from hsface_kernels._arrays import Array, like, to_matrix
from hsface_kernels._checks import comparable, finite_rows, to_int
from hsface_kernels._dispatch import torch_op
from hsface_kernels.backends import Packed, backend_for
from hsface_kernels.bounds import fit_frame

if TYPE_CHECKING:
    from hsface_kernels.backends.cpu_sketch import Sketcher

# With fewer rows or columns, sketching the queries costs about as much as the shorter scan saves.
_LEAST_SKETCHED = 6000, 1024
# Wider rows leave a search's memory room for too few axes.
_WIDEST_SKETCHED = 1 << 16


def nearest(queries: Array, gallery: Array, k: int, *, check: bool = True) -> tuple[Array, Array]:
    """Each query's k nearest rows: (Q, d), (G, d) -> squared distances and indices, both (Q, k).

    Nearest first, ties to the lower index. `Gallery` prepares the rows once for many searches.
    Raises ValueError unless 1 <= k <= G, and for NaN or infinity, naming the row. With
    `check=False` such a query gets NaN distances, and such a gallery row ranks last.
    """
    rows = to_matrix(gallery, "gallery")
    q, k = checked_request(queries, rows, k)
    distances, indices = _nearest(q, rows.detach() if rows.requires_grad else rows, k, check)
    return like(distances, queries, gallery), like(indices, queries, gallery)


def checked_request(queries: Array, rows: Tensor, k: Any, elsewhere: int = 0) -> tuple[Tensor, int]:
    """The queries as a tensor, and k, once both suit the rows and those that other shards hold."""
    q, count = to_matrix(queries, "queries"), to_int(k, "k")
    comparable(q, "queries", rows)
    if (size := rows.shape[0] + elsewhere) == 0:
        raise ValueError("gallery has no rows")
    if not 1 <= count <= size:
        raise ValueError(f"k must be from 1 to the gallery's {size} rows, not {count}")
    return q.detach() if q.requires_grad else q, count


def sketcher_for(rows: Tensor) -> "Sketcher | None":
    """What searches these rows through a sketch of them, if that could pay."""
    large = (
        len(rows) >= _LEAST_SKETCHED[0] and _LEAST_SKETCHED[1] <= rows.shape[1] <= _WIDEST_SKETCHED
    )
    if not (large and rows.is_cpu and rows.dtype is torch.float32):
        return None
    from hsface_kernels.backends.cpu_sketch import Sketcher

    return Sketcher()


def search_rows(
    queries: Tensor,
    rows: Tensor,
    packed: Packed | None,
    k: int,
    check: bool,
    sketcher: "Sketcher | None" = None,
) -> tuple[Tensor, Tensor]:
    """Search contiguous rows, through their packed copy if there is one."""
    if queries.shape[0] == 0:
        return _empty(queries, rows, k)
    searcher = sketcher or backend_for(rows)
    distances, indices, alarm = searcher.search(queries.contiguous(), rows, packed, k)
    if check and alarm:
        finite_rows(queries, "queries")
        finite_rows(rows, "gallery")
    return distances, indices


def _empty(queries: Tensor, gallery: Tensor, k: int, check: bool = True) -> tuple[Tensor, Tensor]:
    shape, dtype = (queries.shape[0], k), torch.promote_types(queries.dtype, gallery.dtype)
    return queries.new_empty(shape, dtype=dtype), queries.new_empty(shape, dtype=torch.int64)


@torch_op(
    "nearest(Tensor queries, Tensor gallery, SymInt k, bool check) -> (Tensor, Tensor)", _empty
)
def _nearest(queries: Tensor, gallery: Tensor, k: int, check: bool) -> tuple[Tensor, Tensor]:
    backend, rows = backend_for(gallery), gallery.contiguous()
    if not backend.worth_packing(queries.shape[0], *rows.shape):
        return search_rows(queries, rows, None, k, check)
    frame = fit_frame(rows)
    parts, alarm = backend.pack(rows, frame)
    # The alarm is read last, so that a GPU is not left idle in between.
    found = search_rows(queries, rows, Packed(frame, parts), k, check)
    if check and alarm:
        finite_rows(rows, "gallery")
    return found
