"""The gallery file: vectors and their packed copy, with checksums. docs/ops.md has the layout.

It is a safetensors file, but that library cannot write a tensor in pieces, and maps files
copy-on-write, which the system refuses for one larger than memory.
"""

import itertools
import json
import math
import mmap
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor

from hsface_kernels._arrays import Array, to_matrix, to_tensor
from hsface_kernels._checks import finite_rows
from hsface_kernels._memory import piece_rows
from hsface_kernels._storage import FileFormat, FilePath, replacing
from hsface_kernels.backends import Packed, cpu
from hsface_kernels.bounds import Frame, fit_frame
from hsface_kernels.search import search_rows

_FORMAT = FileFormat("gallery", "2")
_TYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(code)
    for name, code in {"F32": "<f4", "F64": "<f8", "I32": "<i4", "U8": "u1"}.items()
}
_FLOATS = {torch.float32: "F32", torch.float64: "F64"}
_LINE = 64  # the vectors and the codes start on a cache line
_HEADER_ROOM = 2048  # for all but the caller's metadata
_SMALL_FILE = 16 << 20  # checking all of it takes a millisecond or two
_CHECKED_AT_A_TIME = 64 << 20  # between chances for Ctrl-C
_PACKED = ("codes", "stats", "row_checksums")


class _Entry(NamedTuple):
    """A tensor, as safetensors describes it."""

    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


def _layout(count: int, width: int, dtype: str) -> dict[str, _Entry]:
    """Every tensor in file order. The vectors' shape and type decide it all."""
    codes, stats = cpu.packed_shapes(count, width)
    tensors = {
        "vectors": (dtype, (count, width)),
        "padding": ("U8", (-count * width * _TYPES[dtype].itemsize % _LINE,)),
        "codes": ("U8", codes),
        "stats": ("F32", stats),
        "frame": (dtype, (width + 1,)),  # the centre, then the unit
        "row_checksums": ("I32", (count,)),
    }
    layout, end = {}, 0
    for name, (kind, shape) in tensors.items():
        start, end = end, end + math.prod(shape) * _TYPES[kind].itemsize
        layout[name] = _Entry(kind, shape, (start, end))
    return layout


def _data_size(layout: dict[str, _Entry]) -> int:
    return max(entry.data_offsets[1] for entry in layout.values())


def _header_size(notes: str) -> int:
    return (_HEADER_ROOM + len(json.dumps(notes))) // _LINE * _LINE


def _header(layout: dict[str, _Entry], notes: str, checksums: dict[str, str]) -> bytes:
    """All that precedes the tensors. It holds a checksum of its own contents."""
    metadata = _FORMAT.marks | {"metadata": notes, "checksums": json.dumps(checksums)}
    header = {"__metadata__": metadata} | {name: entry._asdict() for name, entry in layout.items()}
    metadata["header_checksum"] = xxhash.xxh3_64_hexdigest(json.dumps(header).encode())
    size = _header_size(notes) - 8
    return size.to_bytes(8, "little") + json.dumps(header).encode().ljust(size)


def _mapped(file: BinaryIO) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _view(mapping: mmap.mmap, start: int, entry: _Entry) -> Tensor:
    count, offset = math.prod(entry.shape), start + entry.data_offsets[0]
    array = np.frombuffer(mapping, _TYPES[entry.dtype], count, offset)
    return to_tensor(array.reshape(entry.shape), "gallery")


class _Section:
    """One tensor of a file that is being written, and its checksum so far."""

    def __init__(self, file: BinaryIO, position: int) -> None:
        self._file, self._position, self.checksum = file, position, xxhash.xxh3_64()

    def append(self, piece: Tensor) -> None:
        data = piece.cpu().contiguous().numpy().reshape(-1).data
        self.checksum.update(data)
        self._file.seek(self._position)
        self._position += self._file.write(data)


def write(path: FilePath, pieces: Iterable[Array], metadata: Mapping[str, str]) -> None:
    """Save matrices, end to end, as one gallery, a few megabytes at a time."""
    if not isinstance(metadata, Mapping) or not all(
        isinstance(text, str) for text in itertools.chain(*metadata.items())
    ):
        raise TypeError("metadata must map strings to strings")
    notes = json.dumps(dict(metadata))
    start, count = _header_size(notes), 0
    with replacing(path) as draft, draft.open("r+b") as file:
        sections = {"vectors": _Section(file, start)}
        for rows in _uniform(pieces):
            sections["vectors"].append(rows)
            count += len(rows)
        layout = _layout(count, rows.shape[1], _FLOATS[rows.dtype])
        for name, entry in layout.items():
            sections.setdefault(name, _Section(file, start + entry.data_offsets[0]))
        file.truncate(start + _data_size(layout))
        sections["padding"].append(rows.new_zeros(layout["padding"].shape, dtype=torch.uint8))
        _write_packed(_view(_mapped(file), start, layout["vectors"]), sections)
        file.seek(0)
        checksums = {name: section.checksum.hexdigest() for name, section in sections.items()}
        file.write(_header(layout, notes, checksums))


def _uniform(pieces: Iterable[Array]) -> Iterator[Tensor]:
    """The pieces cut small, with the width and dtype of the first. There is at least one."""
    width, dtype = 0, torch.float32
    for number, piece in enumerate(pieces):
        rows = to_matrix(piece, f"piece {number}").detach()
        if number == 0:
            width, dtype = rows.shape[1], rows.dtype
        if rows.shape[1] != width:
            raise ValueError(f"piece {number} has {rows.shape[1]} columns but piece 0 has {width}")
        if len(rows) and rows.itemsize > dtype.itemsize:
            raise ValueError(f"piece {number} needs float64 but piece 0 is float32: convert either")
        yield from (part.to(dtype) for part in rows.split(piece_rows(rows)))
    if width == 0:
        raise ValueError("pieces is empty: give at least one matrix, which may have no rows")


def _write_packed(rows: Tensor, sections: dict[str, _Section]) -> None:
    """Packed afresh, so that the file owes nothing to the device or to rows that were removed."""
    frame = fit_frame(rows if len(rows) else rows.new_zeros(1, rows.shape[1]))
    sections["frame"].append(torch.cat([frame.centre, frame.unit[None]]))
    step = piece_rows(rows)
    for first in range(0, len(rows), step):
        piece = rows[first : first + step]
        checksums = piece.new_empty(len(piece), dtype=torch.int32)
        parts, alarm = cpu.pack(piece, frame, checksums)
        if alarm:
            finite_rows(rows, "gallery")
        for name, part in zip(_PACKED, (*parts, checksums), strict=True):
            sections[name].append(part)


class GalleryFile:
    """A saved gallery, mapped read-only. Opening reads and checks its header and its frame.

    `rows` is mapped for scattered reads, and is unchecked: the methods check what they read.
    """

    def __init__(self, path: FilePath) -> None:
        self._path = path
        with open(path, "rb") as file:
            if not (size := os.fstat(file.fileno()).st_size):
                raise ValueError(f"{path} is damaged or not a gallery file: it is empty")
            self._mapping, scattered = _mapped(file), _mapped(file)
        scattered.madvise(mmap.MADV_RANDOM)  # or each survivor would fetch its surroundings too
        self.is_small = size <= _SMALL_FILE
        self._start = 8 + int.from_bytes(self._mapping[:8], "little")
        self._layout, self._unchecked, self.metadata = self._read_header()
        self._check("frame")
        frame = self._tensor("frame").clone()
        if not (frame.isfinite().all() and frame[-1] > 0):
            raise ValueError(f"{path} is damaged: its frame is not finite, or has no unit")
        codes, stats, self._row_checksums = map(self._tensor, _PACKED)
        self.packed = Packed(Frame(frame[:-1], frame[-1]), (codes, stats))
        self.rows = _view(scattered, self._start, self._layout["vectors"])

    def is_packed_for(self, backend: object) -> bool:
        """Whether this back end can scan `packed`."""
        return len(self.rows) > 0 and backend is cpu

    def search(self, queries: Tensor, k: int, check: bool) -> tuple[Tensor, Tensor] | None:
        """The neighbours, from checked bytes alone. None if that takes `verified_rows`."""
        if queries.shape[0] == 0:
            return search_rows(queries, self.rows, None, k, check)
        self._check(*_PACKED)
        distances, indices, alarm = cpu.search(
            queries.contiguous(), self.rows, self.packed, k, self._row_checksums
        )
        if alarm and check:
            finite_rows(queries, "queries")
        return None if alarm else (distances, indices)

    def take(self, indices: Tensor) -> Tensor:
        """These rows, each checked."""
        rows = self.rows.index_select(0, indices)
        checksums = torch.empty_like(indices, dtype=torch.int32)
        if len(rows):
            cpu.pack(rows, self.packed.frame, checksums)
        if not torch.equal(checksums, self._row_checksums[indices]):
            raise ValueError(f"{self._path} is damaged: the checksum of a row is wrong")
        return rows

    def verified_rows(self) -> Tensor:
        """Check every byte, and return the rows mapped for reading from end to end."""
        self._check(*self._layout)
        return self._tensor("vectors")

    def _tensor(self, name: str) -> Tensor:
        return _view(self._mapping, self._start, self._layout[name])

    def _check(self, *names: str) -> None:
        for name in names:
            if name not in self._unchecked:
                continue
            first, end = (self._start + offset for offset in self._layout[name].data_offsets)
            data, checksum = memoryview(self._mapping)[first:end], xxhash.xxh3_64()
            for start in range(0, len(data), _CHECKED_AT_A_TIME):
                checksum.update(data[start : start + _CHECKED_AT_A_TIME])
            if checksum.hexdigest() != self._unchecked[name]:
                raise ValueError(f"{self._path} is damaged: the checksum of its {name} is wrong")
            del self._unchecked[name]

    def _read_header(self) -> tuple[dict[str, _Entry], dict[str, str], dict[str, str]]:
        """The layout, checksums and metadata, if `write` would give this very header for them.

        So no shape or offset is taken on trust, and the kernels stay inside the file.
        """
        path, size = self._path, len(self._mapping)
        try:
            # A wrong length must not draw the whole file into memory: JSON has no zero byte.
            if self._start > size or self._mapping.find(b"\0", 8, self._start) >= 0:
                raise ValueError("no header")
            header = json.loads(self._mapping[8 : self._start])
            marks = dict(header.get("__metadata__", {}))
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"{path} is damaged or not a gallery file") from error
        _FORMAT.recognise(path, marks)
        try:
            (count, width), dtype = header["vectors"]["shape"], header["vectors"]["dtype"]
            layout = _layout(int(count), int(width), dtype)
            checksums = {name: json.loads(marks["checksums"])[name] for name in layout}
            metadata = dict(json.loads(marks["metadata"]))
            same = self._mapping[: self._start] == _header(layout, marks["metadata"], checksums)
            if not (same and count >= 0 and width > 0 and dtype in _FLOATS.values()):
                raise ValueError("another header")
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            raise ValueError(f"{path} is damaged: its header is not as it was written") from error
        if size != (expected := self._start + _data_size(layout)):
            raise ValueError(f"{path} is damaged: it has {size} bytes instead of {expected}")
        return layout, checksums, metadata
