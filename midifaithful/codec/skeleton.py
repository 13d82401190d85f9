"""The skeleton format: a file without its rows, as a list of steps that rebuild the file.

A skeleton is a head of `HEAD_SIZE` bytes, followed by steps. A step consists of:

- one byte, `detail << 2 | kind`;
- the number of rows to write before the step, as a variable-length quantity;
- the payload size, as a variable-length quantity;
- for an `EXTRA`, a time of `TIME_SIZE` bytes;
- the payload.

Token files and datasets store these bytes, so a change here is a new format version of both.
"""

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel
from .messages import META, META_END, Records
from .numbers import (
    Bytes,
    read_big_endian,
    read_byte,
    read_variable_length,
    to_int64,
    write_big_endian,
    write_byte,
    write_variable_length,
)

# The offsets of the head's fields, which are 4-byte big-endian integers.
ROW_CHECKSUM, ROUTING_CHECKSUM, FILE_SIZE, HEADER_OFFSET = 0, 4, 8, 12
HEAD_SIZE = 16

# The kinds of step.
RAW = 0
"""Bytes that are copied to the file unchanged."""
TRACK = 1
"""The start of a track. The payload is the length error: the declared end of the track minus the
offset of the next track, or of the file's end. The detail is 1 if time continues from the
previous track."""
EXTRA = 2
"""An event without a row. The detail is the width of its delta time. Its time is 4 bytes of anchor
row (counted from 1, or 0 for the start) and 4 bytes of ticks after that row, so that lyrics move
with their notes when ticks are edited."""
ENCODING = 3
"""The nonstandard encoding of the next row, with zeros for the values that the row holds. The
detail is the event of a meta row, or 0 for a channel message, whose payload is then its data bytes
above 127."""

TIME_SIZE = 8
MIN_STEP_SIZE = 3
LENGTH_ERROR_SIZE = 4
GROWTH = 7
"""A skeleton is at most this many times as large as its file, and vice versa."""

_ANCHOR_SEARCH = np.dtype([("offset", "i8"), ("absolute_tick", "i8"), ("row", "i8")])


def get_header_offset(skeleton: bytes | bytearray) -> int:
    """Return the offset of the header chunk in the file that `skeleton` was made from."""
    return int.from_bytes(skeleton[HEADER_OFFSET:HEAD_SIZE])


@compile_inline
def write_step_header(
    skeleton: Bytes, offset: int, kind: int, detail: int, row_count: int, payload_size: int
) -> int:
    """Write the part of a step before its time or payload, and return the next offset."""
    offset = write_byte(skeleton, offset, kind | detail << 2)
    offset = write_variable_length(skeleton, offset, row_count, 0)
    return write_variable_length(skeleton, offset, payload_size, 0)


@compile_inline
def read_step(skeleton: Bytes, offset: int) -> tuple[int, int, int, int, int]:
    """Return the kind, detail, row count, payload offset and payload size of the step at `offset`.

    The size is -1 if the step is corrupt.
    """
    kind = read_byte(skeleton, offset) & 3
    detail = read_byte(skeleton, offset) >> 2
    row_count, offset = read_variable_length(skeleton, offset + 1, len(skeleton))
    size, offset = read_variable_length(skeleton, offset, len(skeleton))
    offset += TIME_SIZE if kind == EXTRA else 0
    is_corrupt = (
        row_count < 0
        or size < 0
        or offset + size > len(skeleton)
        or (kind == TRACK and size != LENGTH_ERROR_SIZE)
    )
    return kind, detail, row_count, offset, -1 if is_corrupt else size


@compile_kernel
def anchor_extras(skeleton: Bytes, records: Records, row_count: int) -> None:
    """Replace the absolute tick of each `EXTRA` by an anchor row and a distance, in place.

    `records` holds the absolute ticks of `row_count` sorted rows, the last of which is `END`.
    """
    searches = np.empty(len(skeleton) // (TIME_SIZE + MIN_STEP_SIZE), _ANCHOR_SEARCH)
    search_count = 0
    offset = HEAD_SIZE
    while offset < len(skeleton):
        kind, _, _, payload_offset, size = read_step(skeleton, offset)
        offset = payload_offset + size
        if kind != EXTRA:
            continue
        time_offset = payload_offset - TIME_SIZE
        tick = read_big_endian(skeleton, time_offset, TIME_SIZE)
        is_end = size > 2 and read_big_endian(skeleton, payload_offset, 2) == META << 8 | META_END
        if is_end and tick == records[row_count - 1].absolute_tick:
            write_big_endian(skeleton, time_offset, row_count << 32, TIME_SIZE)
        elif tick:
            search = searches[search_count]
            search.offset, search.absolute_tick, search.row = time_offset, tick, 0
            search_count += 1

    # Find the first row at or after each tick. The branchless binary searches advance in lockstep,
    # so that their memory loads overlap.
    remaining = row_count
    while remaining > 1:
        half = remaining >> 1
        remaining -= half
        for index in range(search_count):
            search = searches[index]
            probe_tick = records[np.uintp(search.row + half - 1)].absolute_tick
            search.row += half & (probe_tick - search.absolute_tick) >> 63
    for index in range(search_count):
        search = searches[index]
        anchor_row = search.row + (records[search.row].absolute_tick == search.absolute_tick)
        anchor_tick = records[anchor_row - 1].absolute_tick if anchor_row else 0
        time = anchor_row << 32 | search.absolute_tick - anchor_tick
        write_big_endian(skeleton, search.offset, time, TIME_SIZE)


@compile_inline
def read_anchor_row(skeleton: Bytes, payload_offset: int) -> int:
    """Return the row that an `EXTRA` is anchored to, counted from 1, or 0 for the start."""
    return read_big_endian(skeleton, payload_offset - TIME_SIZE, 4)


@compile_inline
def read_extra_time(
    skeleton: Bytes, payload_offset: int, absolute_ticks: NDArray[np.int64]
) -> tuple[int, int]:
    """Return the index of an `EXTRA`'s anchor row, and its absolute tick.

    `absolute_ticks` holds a 0 and then the rows' ticks. The result never passes the next row.
    """
    last_row = len(absolute_ticks) - 1
    anchor_row = min(read_anchor_row(skeleton, payload_offset), last_row)
    tick = absolute_ticks[anchor_row] + read_big_endian(skeleton, payload_offset - 4, 4)
    return max(anchor_row - 1, 0), min(tick, absolute_ticks[min(anchor_row + 1, last_row)])


@compile_inline
def _mix_bits(value: int) -> int:
    """Return a multiply-xorshift hash of the low 32 bits of `value`."""
    product = (value & 0xFFFFFFFF) * 0x2C1B3C6D
    return product ^ product >> 29


@compile_kernel
def compute_checksums(
    event: Bytes,
    data1: Bytes,
    data2: Bytes,
    channel: Bytes,
    instrument: Bytes,
    tick: NDArray[np.uint32],
    ppq: int,
) -> tuple[int, int]:
    """Return the two 32-bit checksums that detect edited rows.

    The row checksum covers `ppq` and all fields. The routing checksum covers `event`, `channel`
    and `instrument`.
    """
    row_checksum = ppq
    routing_checksum = 0
    for row in range(len(event)):
        routing = (
            read_byte(event, row) | read_byte(channel, row) << 8 | read_byte(instrument, row) << 16
        )
        routing_hash = _mix_bits(_mix_bits(row) ^ routing)
        data_hash = _mix_bits(routing_hash ^ read_byte(data1, row) ^ read_byte(data2, row) << 8)
        routing_checksum ^= routing_hash
        row_checksum ^= _mix_bits(data_hash ^ to_int64(tick[row]))
    return row_checksum & 0xFFFFFFFF, routing_checksum & 0xFFFFFFFF
