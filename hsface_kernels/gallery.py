"""A set of vectors prepared once for many exact searches."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from hsface_kernels._arrays import Array, like, to_matrix
from hsface_kernels._checks import comparable, finite_rows, row_indices
from hsface_kernels._memory import allocate, piece_rows
from hsface_kernels._storage import FilePath, without_stale_drafts
from hsface_kernels.backends import Packed, backend_for
from hsface_kernels.bounds import Frame, fit_frame
from hsface_kernels.search import checked_request, search_rows, sketcher_for

if TYPE_CHECKING:
    from hsface_kernels._gallery_file import GalleryFile


class Gallery:
    """Its own copy of `vectors`, shape (G, d), beside an int8 copy that searches scan.

    It lives on the device of `vectors`, may start with no rows, and can be shared by threads.
    NaN or infinity raises ValueError, naming the row; a call that raises changes nothing.
    `metadata` is the text that was last saved or opened with it.
    """

    _file: "GalleryFile | None"  # while the rows are those of a file that is not yet checked whole

    def __init__(self, vectors: Array, *, check: bool = True) -> None:
        self.metadata: dict[str, str] = {}
        self._lock = threading.Lock()
        self._folder: Path | None = None  # where an opened gallery keeps its large buffers
        rows = to_matrix(vectors, "vectors").detach()
        self._adopt(allocate(rows.shape, rows).copy_(rows), check)

    def __len__(self) -> int:
        return self._rows.shape[0]

    def __repr__(self) -> str:
        rows = self._rows
        return f"Gallery({len(rows)} x {rows.shape[1]}, {rows.dtype}, {rows.device})"

    def __reduce__(self) -> tuple[Any, ...]:
        # The packed copy depends on the device and instruction set, so a copy packs afresh.
        return partial(type(self), check=False), (self.vectors,), {"metadata": dict(self.metadata)}

    @property
    def vectors(self) -> Tensor:
        """A copy of the rows, in memory."""
        with self._lock:
            return self._checked_rows().clone()

    def search(self, queries: Array, k: int, *, check: bool = True) -> tuple[Array, Array]:
        """`nearest(queries, vectors, k)`, without preparing the vectors again."""
        with self._lock:
            q, k = checked_request(queries, self._rows, k)
            found = self._file and self._file.search(q, k, check)
            distances, indices = found or search_rows(
                q, self._checked_rows(), self._packed, k, check, self._sketcher
            )
        return like(distances, queries), like(indices, queries)

    def take(self, indices: Array) -> Array:
        """`vectors[indices]`, reading no other row."""
        with self._lock:
            wanted = row_indices(indices, len(self), self._rows.device)
            flat = wanted.flatten()
            rows = self._file.take(flat) if self._file else self._rows.index_select(0, flat)
        return like(rows.view(*wanted.shape, rows.shape[1]), indices)

    def add(self, vectors: Array, *, check: bool = True) -> None:
        """Append rows, in amortised time proportional to their number."""
        new = to_matrix(vectors, "vectors").detach()
        with self._lock, torch.inference_mode(False):
            comparable(new, "vectors", self._rows)
            if check:
                finite_rows(new, "vectors")
            count, total = len(self), len(self) + len(new)
            # float64 rows widen the whole gallery, since rounding them could change a neighbour.
            dtype = torch.promote_types(self._rows.dtype, new.dtype)
            # A forked process shares its parent's file-backed room, so it must not write there.
            if total > len(self._room) or dtype != self._rows.dtype or self._owner != os.getpid():
                self._move([self._checked_rows(), new], total + total // 2, dtype)
            elif total > count:
                assert self._packed is not None
                self._room[count:total] = new
                self._pack(self._room, self._packed_room, self._packed.frame, count, total)

    def remove(self, indices: Array) -> None:
        """Delete rows. Later rows move up, keeping their order."""
        with self._lock:
            gone = row_indices(indices, len(self), self._rows.device).unique()
            rows = self._checked_rows()
            self._move(_without(rows, gone), len(rows) - len(gone), rows.dtype)

    def save(self, path: FilePath, metadata: Mapping[str, str] | None = None) -> None:
        """Write one file, atomically, readable by its owner alone.

        `metadata` replaces the gallery's own, which is otherwise saved as it is.
        """
        from hsface_kernels._gallery_file import write

        with self._lock:
            rows = self._checked_rows()
        write(path, [rows], self.metadata if metadata is None else metadata)
        if metadata is not None:
            self.metadata = dict(metadata)

    @staticmethod
    def write(
        path: FilePath, pieces: Iterable[Array], metadata: Mapping[str, str] | None = None
    ) -> None:
        """Save these matrices, end to end, as `save` would, holding one of them at a time.

        The first gives the width and the dtype. The file appears only once it is whole.
        """
        from hsface_kernels._gallery_file import write

        write(path, pieces, {} if metadata is None else metadata)

    @staticmethod
    def discard_drafts(path: FilePath) -> None:
        """Delete what killed saves to this path left behind, as every save does first."""
        with without_stale_drafts(Path(path).resolve()):
            pass

    @classmethod
    def open(
        cls, path: FilePath, device: torch.device | str = "cpu", *, verify: bool = False
    ) -> Self:
        """Open a saved gallery, memory-mapped on the CPU. Changes reach the file only by `save`.

        `verify=True` checks every stored byte now. Otherwise a large file is checked as it is
        used. Raises ValueError for a file that is damaged, not a gallery, or of another version.
        """
        from hsface_kernels._gallery_file import GalleryFile

        file = GalleryFile(path)
        gallery = cls(file.rows[:0].to(device))
        gallery.metadata = file.metadata
        if gallery._rows.is_cpu:
            gallery._folder = Path(path).resolve().parent
        if file.is_packed_for(backend_for(gallery._rows)):
            gallery._hold(file.rows, len(file.rows), file.packed, ())
            gallery._file = file
            if verify or file.is_small:
                gallery._checked_rows()
        else:
            gallery._adopt(file.verified_rows().to(device), check=True)
        return gallery

    def _checked_rows(self) -> Tensor:
        """The rows, for a caller that holds the lock and may read any of them."""
        if self._file is not None:
            self._rows = self._room = self._file.verified_rows()
            self._file = None
        return self._rows

    def _hold(
        self, room: Tensor, count: int, packed: Packed | None, packed_room: tuple[Tensor, ...]
    ) -> None:
        """`_rows` and `_packed` are the filled start of `_room` and `_packed_room`."""
        self._rows, self._room = room[:count], room
        self._packed, self._packed_room = packed, packed_room
        self._file, self._owner = None, os.getpid()
        # A sketch is built in memory, from every row, which a mapped gallery must not need.
        self._sketcher = None if self._folder else sketcher_for(self._rows)

    def _adopt(self, rows: Tensor, check: bool) -> None:
        """Take these rows, with no room to spare, as the whole gallery."""
        packed = None
        if len(rows):
            frame = fit_frame(rows)
            parts, alarm = backend_for(rows).pack(rows, frame)
            if check and alarm:
                finite_rows(rows, "vectors")
            packed = Packed(frame, parts)
        self._hold(rows, len(rows), packed, ())

    def _move(self, pieces: Iterable[Tensor], capacity: int, dtype: torch.dtype) -> None:
        """Gather rows in new buffers. The frame is fitted again, so it follows rows that drift."""
        sample = self._rows[:0].to(dtype)
        room, count = allocate((capacity, sample.shape[1]), sample, self._folder), 0
        for piece in pieces:
            room[count : count + len(piece)] = piece
            count += len(piece)
        if count == 0:
            return self._adopt(room, check=False)
        backend, frame = backend_for(room), fit_frame(room[:count])
        blocks = -(-capacity // backend.ROW_BLOCK)
        packed_room = tuple(
            allocate((blocks, *part.shape[1:]), part, self._folder)
            for part in backend.pack(room[:1], frame)[0]
        )
        self._pack(room, packed_room, frame, 0, count)

    def _pack(
        self, room: Tensor, packed_room: tuple[Tensor, ...], frame: Frame, start: int, end: int
    ) -> None:
        """Pack rows start..end, with the older rows that share their first block, and hold them."""
        backend, step = backend_for(room), piece_rows(room)
        block = start // backend.ROW_BLOCK
        for first in range(block * backend.ROW_BLOCK, end, step):
            parts, _ = backend.pack(room[first : min(first + step, end)], frame)
            for spare, part in zip(packed_room, parts, strict=True):
                spare[block : block + len(part)] = part
            block += len(parts[0])
        packed = Packed(frame, tuple(spare[:block] for spare in packed_room))
        self._hold(room, end, packed, packed_room)


def _without(rows: Tensor, gone: Tensor) -> Iterator[Tensor]:
    """The rows that stay, a piece at a time. `gone` is sorted."""
    step = piece_rows(rows)
    cuts = torch.searchsorted(gone, torch.arange(step, step + len(rows), step, device=gone.device))
    for first, some in zip(range(0, len(rows), step), gone.tensor_split(cuts.cpu()), strict=False):
        piece = rows[first : first + step]
        if len(some):
            keep = torch.ones(len(piece), dtype=torch.bool, device=gone.device)
            piece = piece[keep.index_fill_(0, some - first, False)]
        yield piece
