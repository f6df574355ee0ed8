"""A look at the tags of a MAT v5 file, which SciPy trusts.

It allocates whatever size a tag states, and an unknown type of number crashes the process.
"""

import struct
import zlib
from typing import IO

from hsface.io.limits import check_expansion

_COMPRESSED, _COMPLEX = 15, 0x800
_PLAIN_CLASSES = {4, *range(6, 16)}  # text and numbers
_VALUE_TYPES = {*range(1, 8), 9, 12, 13, 16, 17, 18}


def complex_variables(file: IO[bytes], size: int) -> set[str]:
    """The names of the complex arrays. Raises ValueError for a tag that SciPy must not meet."""
    order, names = {b"IM": "<2I", b"MI": ">2I"}.get(file.read(128)[126:]), set()
    while order and len(tag := file.read(8)) == 8:
        kind, length = struct.unpack(order, tag)
        end, head = file.tell() + length, file.read(1024)
        if kind == _COMPRESSED:
            head = zlib.decompressobj().decompress(head[:length], 512)[8:]
        flags, at = struct.unpack_from(order, head, 8)[0], 16
        plain = flags & 0xFF in _PLAIN_CLASSES
        for part in ("shape", "name", "values")[: 3 if plain else 2]:
            kind, count = struct.unpack_from(order, head, at)
            # Up to 4 bytes share their tag.
            count, start = (kind >> 16, at + 4) if kind >> 16 else (count, at + 8)
            check_expansion((count,), 1, size)
            if kind & 0xFFFF not in _VALUE_TYPES:
                raise ValueError("it is damaged: an array has an unknown type of number")
            if part == "name" and flags & _COMPLEX:
                names.add(head[start : start + count].decode("latin-1"))
            at = -(-(start + count) // 8) * 8
        file.seek(end)
    return names
