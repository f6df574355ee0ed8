"""A look at the tags of a MAT v5 file, which SciPy trusts.

It allocates whatever size a tag states, and an unknown type of number crashes the process.
Its own listing fails on any file that holds a string, a table or a date.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from hsface.io.limits import check_complete, check_expansion

_ARRAY, _COMPRESSED, _COMPLEX = 14, 15, 0x800
_NUMBERS = ("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8")
_CLASSES = {1: "cell", 2: "struct", 3: "object", 4: "text", 5: "sparse"} | dict(
    enumerate(_NUMBERS, 6)
)
_PLAIN = {"text", *_NUMBERS}
_HANDLE, _SHAPELESS = 16, 17  # the latter is the class of string, table and datetime
_VALUE_TYPES = {*range(1, 8), 9, 12, 13, 16, 17, 18}
_DAMAGED = "it is damaged: an array has an unknown type of number"


class Part(NamedTuple):
    kind: int
    length: int  # as stated
    body: memoryview  # as much of it as was read


class Stored(NamedTuple):
    start: int  # of the variable's tag in the file
    end: int
    shape: tuple[int, ...]
    kind: str  # "numbers", "text", or what else it is
    itemsize: int


def stored_variables(file: IO[bytes], size: int) -> dict[str, Stored]:
    """The file's variables. Raises ValueError for a tag that SciPy must not meet."""
    order, found = _order(file), {}
    while len(tag := file.read(8)) == 8:
        kind, length = struct.unpack(order + "2I", tag)
        start, head = file.tell() - 8, file.read(1024)
        end = file.seek(start + 8 + length)
        if kind == _COMPRESSED:
            head = zlib.decompressobj().decompress(head[:length], 512)[8:]
        else:
            check_complete(end, size)
        name, shape, holds, itemsize = _described(_parts(memoryview(head), order), order, size)
        found[name] = Stored(start, end, shape, holds, itemsize)
    found.pop("", None)  # MATLAB's own store of objects
    return found


def _described(
    parts: Iterator[Part], order: str, size: int
) -> tuple[str, tuple[int, ...], str, int]:
    """An array's name, shape, kind and bytes for each value."""
    flags = struct.unpack_from(order + "I", next(parts).body)[0]
    kind = _CLASSES.get(flags & 0xFF, "object")
    if flags & 0xFF == _SHAPELESS:
        return str(next(parts).body, "latin-1"), (1, 1), kind, 1
    first = [next(parts) for _ in range(3 if kind in _PLAIN else 2)]
    for part in first:
        check_expansion((part.length,), 1, size)
        if part.kind not in _VALUE_TYPES:
            raise ValueError(_DAMAGED)
    name, shape = str(first[1].body, "latin-1"), _shape(first[0], order)
    if kind not in _NUMBERS:
        return name, shape[:-1] if kind == "text" else shape, kind, 4
    return name, shape, "complex" if flags & _COMPLEX else "numbers", int(kind[1])


def check_nested(file: IO[bytes], stored: Stored, size: int) -> None:
    """Look at every tag inside a struct or a cell array."""
    order = _order(file)
    file.seek(stored.start)
    data = memoryview(file.read(min(stored.end, size) - stored.start))
    if struct.unpack_from(order + "I", data)[0] == _COMPRESSED:
        length = struct.unpack(order + "2I", zlib.decompressobj().decompress(data[8:1024], 8))[1]
        check_expansion((length,), 1, size)
        data = memoryview(zlib.decompressobj().decompress(data[8:], length + 8))
    _check_array(data[8:], order)


def _check_array(data: memoryview, order: str) -> None:
    parts = list(_parts(data, order))
    if any(len(body) < claimed for _, claimed, body in parts):
        raise ValueError("it is cut off")
    if not parts:
        return  # an empty field
    flags = struct.unpack_from(order + "I", parts[0].body)[0]
    values, arrays = _expected(parts, flags, order)
    kinds = [part.kind for part in parts]
    if len(parts) != values + arrays or parts[0].length != 8:
        raise ValueError("it is damaged: an array lacks some of its parts")
    if not _VALUE_TYPES.issuperset(kinds[:values]) or set(kinds[values:]) - {_ARRAY}:
        raise ValueError(_DAMAGED)
    for part in parts[values:]:
        _check_array(part.body, order)


def _expected(parts: list[Part], flags: int, order: str) -> tuple[int, int]:
    """How many plain parts SciPy will read for this class, and how many arrays after them."""
    code = flags & 0xFF
    if code in (_HANDLE, _SHAPELESS):
        return 3 + (code == _SHAPELESS), 1
    count, holds = math.prod(_shape(parts[1], order)), _CLASSES.get(code)
    if holds == "cell":
        return 3, count
    if holds in ("struct", "object"):
        values = 5 + (holds == "object")
        [name_length] = struct.unpack(order + "i", parts[values - 2].body)
        fields = parts[values - 1].length // max(1, name_length)
        return values, count * fields if fields or count <= 1 else -1
    return (6 if holds == "sparse" else 4) + bool(flags & _COMPLEX), 0


def _shape(part: Part, order: str) -> tuple[int, ...]:
    if part.length < 8:
        raise ValueError("it is damaged: an array has no shape")
    return struct.unpack(f"{order}{part.length // 4}i", part.body)


def _order(file: IO[bytes]) -> str:
    file.seek(0)
    if not (order := {b"IM": "<", b"MI": ">"}.get(file.read(128)[126:])):
        raise ValueError("it is no MAT file of version 5 to 7.3: save it with -v7")
    return order


def _parts(data: memoryview, order: str) -> Iterator[Part]:
    at = 0
    while at < len(data):
        kind, count = struct.unpack_from(order + "2I", data, at)
        if not kind:
            raise ValueError(_DAMAGED)
        # Up to 4 bytes share their tag.
        count, start = (kind >> 16, at + 4) if kind >> 16 else (count, at + 8)
        yield Part(kind & 0xFFFF, count, data[start : start + count])
        at = -(-(start + count) // 8) * 8
