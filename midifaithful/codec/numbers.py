"""Byte-level reading and writing of integers, for kernels.

Indexes are cast to `np.uintp`, which removes numba's check for a negative index. Every writing
function returns the offset after the bytes that it wrote.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline

Bytes = NDArray[np.uint8]

to_int64 = cast(Callable[[Any], int], np.int64)
"""Cast an array element to a signed 64-bit integer, so that arithmetic on it does not wrap."""

MAX_DELTA = 2**28 - 1
"""The largest variable-length quantity that the standard allows: four bytes of seven bits."""
MAX_WIDTH = 31
"""The maximum size in bytes of a padded variable-length quantity."""
TRUNCATED = -1
TOO_LARGE = -2
CONTINUATION_BIT = 0x80
"""Set in every byte of a variable-length quantity except the last."""

_CARRY_IF_TWO_BYTES = (1 << 14) - 128
"""Added to a 14-bit value, this carries into bit 14 exactly if the value is at least 128."""


@compile_inline
def read_byte(data: Bytes, offset: int) -> int:
    return to_int64(data[np.uintp(offset)])


@compile_inline
def write_byte(output: Bytes, offset: int, value: int) -> int:
    """Write the low byte of `value`."""
    output[np.uintp(offset)] = value & 0xFF
    return offset + 1


@compile_inline
def read_big_endian(data: Bytes, offset: int, size: int) -> int:
    """Return the big-endian integer in the `size` bytes at `offset`."""
    value = 0
    for index in range(offset, offset + size):
        value = value << 8 | read_byte(data, index)
    return value


@compile_inline
def read_little_endian_word(data: Bytes, offset: int) -> int:
    """Return the 8 bytes at `offset` as a little-endian integer.

    LLVM merges this expression into one load. It would not do so for a loop.
    """
    return (
        read_byte(data, offset)
        | read_byte(data, offset + 1) << 8
        | read_byte(data, offset + 2) << 16
        | read_byte(data, offset + 3) << 24
        | read_byte(data, offset + 4) << 32
        | read_byte(data, offset + 5) << 40
        | read_byte(data, offset + 6) << 48
        | read_byte(data, offset + 7) << 56
    )


@compile_inline
def write_big_endian(output: Bytes, offset: int, value: int, size: int) -> int:
    """Write the low `size` bytes of `value`, most significant first."""
    for index in range(size):
        write_byte(output, offset + index, value >> 8 * (size - 1 - index))
    return offset + size


@compile_inline
def copy_bytes(output: Bytes, offset: int, source: Bytes, start: int, size: int) -> int:
    """Copy `source[start : start + size]` to `output` at `offset`."""
    for index in range(size):
        write_byte(output, offset + index, read_byte(source, start + index))
    return offset + size


@compile_inline
def read_variable_length(data: Bytes, start: int, limit: int) -> tuple[int, int]:
    """Return the variable-length quantity at `start`, and the offset after it.

    The value is `TRUNCATED` if it does not end before `limit`, and `TOO_LARGE` if it exceeds 32
    bits or `MAX_WIDTH` bytes.
    """
    value = 0
    for offset in range(start, limit):
        digit = read_byte(data, offset)
        value = value << 7 | digit & 0x7F
        if value >> 32 or offset - start == MAX_WIDTH:
            return TOO_LARGE, offset
        if digit < CONTINUATION_BIT:
            return value, offset + 1
    return TRUNCATED, limit


@compile_inline
def write_variable_length(output: Bytes, offset: int, value: int, min_width: int) -> int:
    """Write `value` as a variable-length quantity of at least `min_width` bytes."""
    if value < 1 << 14 and min_width == 0:
        # The common case has no branch on the length: a one-byte value overwrites the high digit.
        write_byte(output, offset, value >> 7 | CONTINUATION_BIT)
        return write_byte(output, offset + (value + _CARRY_IF_TWO_BYTES >> 14), value & 0x7F)
    size = 1
    while size < min_width or (size < 9 and value >> 7 * size):
        size += 1
    for digit_index in range(size - 1, 0, -1):
        offset = write_byte(output, offset, value >> min(7 * digit_index, 63) | CONTINUATION_BIT)
    return write_byte(output, offset, value & 0x7F)
