"""What a file may claim, checked before anything is decoded."""

import math

from hsface.io.errors import sides

MAX_BANDS = 2**16
MAX_VALUES = 2**40
MAX_HEADER_BYTES = 2**21
MAX_HEADER_LINES = 100_000
# Measured data shrinks 2 to 30 times, and a file of zeros 1000 times or more.
MAX_EXPANSION = 250
ALWAYS_ALLOWED_BYTES = 2**28


def check_cube(shape: tuple[int, ...]) -> None:
    """Refuse a (bands, H, W) that no camera writes."""
    if min(shape) < 1:
        raise ValueError(f"its size, {sides(shape)}, holds no values")
    if shape[0] > MAX_BANDS or math.prod(shape) > MAX_VALUES:
        raise ValueError(
            f"it claims {shape[0]:,} bands of {sides(shape[1:])} pixels, "
            f"and the limits are {MAX_BANDS:,} bands and {MAX_VALUES:,} values"
        )


def check_complete(needed: int, size: int) -> None:
    if size < needed:
        raise ValueError(f"it is cut off: it describes {needed:,} bytes, but has {size:,}")


def allowed_bytes(stored: int) -> int:
    return max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * stored)


def check_expansion(shape: tuple[int, ...], itemsize: int, stored: int, whose: str = "its") -> None:
    """Refuse an array that is too large to have come from `stored` bytes of real data."""
    claimed = math.prod(map(int, shape)) * itemsize
    if claimed > allowed_bytes(stored):
        raise ValueError(
            f"{whose} {stored:,} bytes claim {sides(shape)} values, or {claimed:,} bytes. "
            f"Above {ALWAYS_ALLOWED_BYTES >> 20} MiB the limit is {MAX_EXPANSION} times the "
            "file's size: if it is real data, save it uncompressed"
        )
