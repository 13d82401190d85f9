"""Writes a MIDI file from rows and their layout. Memory-safe for any arrays of matching lengths.

Rows are first grouped by track as 64-bit items: `absolute_tick << 32 | value`. For a common
channel message, the value is the packed message (see `_pack_message`). For any other row it is
`_BY_INDEX | row`, and the slow path reads the row from the columns.
"""

import numpy as np
from numpy.typing import NDArray

from ..kernels.arrays import reinterpret_array
from ..kernels.jit import compile_inline, compile_kernel
from ..kernels.scratch import allocate_scratch
from ..tokens.columns import Columns, are_in_range
from ..tokens.events import END, TEMPO, TEMPO_FINE
from ..tokens.piece import TRACK_SHIFT
from ..tokens.row_columns import DATA1, DATA2, EVENT
from ..tokens.tempo import read_fine_tempo
from . import messages
from . import skeleton as steps
from .chunks import TRACK_TAG
from .messages import META_HEADER_SIZE, WIDTH_SHIFT
from .numbers import (
    MAX_DELTA,
    Bytes,
    copy_bytes,
    read_big_endian,
    read_byte,
    to_int64,
    write_big_endian,
    write_byte,
    write_variable_length,
)
from .unmerge import group_by_track

UNCHANGED, EDITED, ROUTING_EDITED, DAMAGED, OUT_OF_RANGE = range(-1, -6, -1)
"""Status codes. A status >= 0 is the index of a row whose delta in its track cannot be encoded."""

_MAX_ROW_BYTES = 12
_BY_INDEX = 1 << 31
_ROW_MASK = _BY_INDEX - 1

Int64Array = NDArray[np.int64]
Words = NDArray[np.uint32]


@compile_kernel
def write_layout(
    columns: Columns, ppq: int, origin: Words, skeleton: Bytes, scratch: Int64Array
) -> tuple[int, Bytes]:
    """Return a status and the file's bytes, which may lie in `scratch`.

    `skeleton` must have at least `HEAD_SIZE` bytes, and `origin` one element for each row.
    """
    event, data1, data2, channel, instrument, tick = columns
    if not are_in_range(columns):
        return OUT_OF_RANGE, skeleton
    absolute_ticks, scratch = allocate_scratch(scratch, len(tick) + 1)
    items, scratch = allocate_scratch(scratch, len(tick))
    # `scratch` is not advanced, so that `output` reuses the memory of `values`.
    values = reinterpret_array(allocate_scratch(scratch, len(tick) // 2 + 1)[0], np.uint32)
    padded_size = _pack_rows(columns, origin, values)
    track_ends = group_by_track(tick, origin, TRACK_SHIFT, values, absolute_ticks, items)
    capacity = _MAX_ROW_BYTES * len(origin) + padded_size + steps.GROWTH * len(skeleton)
    output = reinterpret_array(allocate_scratch(scratch, capacity // 8 + 2)[0], np.uint8)
    status, size = _write_steps(
        output, columns, origin, skeleton, absolute_ticks, items, track_ends
    )

    row_checksum, routing_checksum = steps.compute_checksums(
        event, data1, data2, channel, instrument, tick, ppq
    )
    if status == UNCHANGED and row_checksum != read_big_endian(skeleton, steps.ROW_CHECKSUM, 4):
        is_same_routing = routing_checksum == read_big_endian(skeleton, steps.ROUTING_CHECKSUM, 4)
        status = EDITED if is_same_routing else ROUTING_EDITED
    return status, output[:size]


@compile_inline
def _pack_message(columns: Columns, row: int, flags: int) -> int:
    """Return a channel row packed as, from the low byte up: status, data1, data2, `HAS_STATUS`."""
    event, data1, data2, channel, _, _ = columns
    status = messages.encode_status(
        read_byte(event, row), read_byte(data2, row), read_byte(channel, row), flags
    )
    data_bits = read_byte(data1, row) << 8 | read_byte(data2, row) << 16
    return status | data_bits | (flags & messages.HAS_STATUS) << 24


@compile_kernel
def _pack_rows(columns: Columns, origin: Words, values: Words) -> int:
    """Set each row's item value, and return the total size in bytes of the padded delta times."""
    event, _, _, _, _, tick = columns
    end_tick = padded_size = 0
    for row in range(len(tick)):
        end_tick += to_int64(tick[row])
        padded_size += (to_int64(origin[row]) & 0xFF) >> WIDTH_SHIFT
    for row in range(len(tick)):
        flags = to_int64(origin[row]) & 0xFF
        message = _pack_message(columns, row, flags)
        # `&` in place of `and` lets LLVM vectorize the loop.
        is_common = (
            (read_byte(event, row) < TEMPO) & (flags >> WIDTH_SHIFT == 0) & (end_tick <= MAX_DELTA)
        )
        values[row] = message if is_common else _BY_INDEX | row
    return padded_size


@compile_inline
def _get_item_tick(item: int, absolute_ticks: Int64Array) -> int:
    return absolute_ticks[np.uintp((item & _ROW_MASK) + 1)] if item & _BY_INDEX else item >> 32


@compile_inline
def _find_item_row(item_index: int, origin: Words, track_ends: Int64Array) -> int:
    """Return the row of the item at `item_index`. This overwrites `track_ends`."""
    for row in range(len(origin) - 1, -1, -1):
        track = origin[row] >> TRACK_SHIFT
        track_ends[track] -= 1
        if track_ends[track] == item_index:
            return row
    return 0


@compile_inline
def _write_steps(
    output: Bytes,
    columns: Columns,
    origin: Words,
    skeleton: Bytes,
    absolute_ticks: Int64Array,
    items: Int64Array,
    track_ends: Int64Array,
) -> tuple[int, int]:
    """Write each step of `skeleton` and the rows before it. Return the status and the file size."""
    step_offset = steps.HEAD_SIZE
    item_index = track_ends[0]  # Track 0 holds the rows that are not in the file, such as `END`.
    offset = tick = running_status = 0
    track = track_start = length_error = 0
    encoding_event = encoding_offset = encoding_size = 0
    while step_offset < len(skeleton):
        kind, detail, row_count, payload_offset, size = steps.read_step(skeleton, step_offset)
        if size < 0 or item_index + row_count > len(items):
            return DAMAGED, 0
        step_offset = payload_offset + size

        step_end = item_index + row_count
        while item_index < step_end:
            # A row with an `ENCODING` step is written by itself, and then patched.
            batch_end = item_index + 1 if encoding_size else step_end
            batch_offset = offset
            cursor = offset, tick, running_status, item_index
            offset, tick, running_status, item_index = _write_items(
                output, cursor, batch_end, columns, origin, absolute_ticks, items
            )
            if item_index < batch_end:
                return _find_item_row(item_index, origin, track_ends), 0
            if encoding_size and offset > batch_offset:
                encoding = encoding_event, encoding_offset, encoding_size
                item = items[item_index - 1]
                offset = _restore_encoding(output, offset, columns, item, skeleton, encoding)
            encoding_size = 0

        if kind == steps.ENCODING:
            encoding_event, encoding_offset, encoding_size = detail, payload_offset, size
        elif kind == steps.TRACK:
            _write_track_length(output, track_start, offset, length_error)
            offset = track_start = write_big_endian(output, offset, TRACK_TAG, 4) + 4
            track += 1
            length_error = read_big_endian(skeleton, payload_offset, steps.LENGTH_ERROR_SIZE)
            tick = tick if detail else 0
            running_status = 0
        else:
            if kind == steps.EXTRA:
                anchor_row, extra_tick = steps.read_extra_time(
                    skeleton, payload_offset, absolute_ticks
                )
                has_next_item = (
                    0 < track < len(track_ends)
                    and track_ends[track - 1] <= item_index < track_ends[track]
                )
                if has_next_item:
                    extra_tick = min(extra_tick, _get_item_tick(items[item_index], absolute_ticks))
                delta = max(extra_tick - tick, 0)
                if not _can_encode_delta(delta, detail):
                    return anchor_row, 0
                offset = write_variable_length(output, offset, delta, detail)
                tick += delta
                first_byte = read_byte(skeleton, payload_offset) if size else 0
                if messages.STATUS_BIT <= first_byte < messages.SYSEX:
                    running_status = first_byte
            offset = copy_bytes(output, offset, skeleton, payload_offset, size)
    _write_track_length(output, track_start, offset, length_error)
    return UNCHANGED if item_index == len(items) else DAMAGED, offset


@compile_inline
def _write_items(
    output: Bytes,
    cursor: tuple[int, int, int, int],
    end_index: int,
    columns: Columns,
    origin: Words,
    absolute_ticks: Int64Array,
    items: Int64Array,
) -> tuple[int, int, int, int]:
    """Write items of one track up to `end_index`, or to the first whose delta cannot be encoded.

    `cursor` and the result are (output offset, absolute tick, running status, item index).
    """
    offset, tick, running_status, index = cursor
    while index < end_index:
        item = items[np.uintp(index)]
        # The hot loop: packed messages whose delta has one or two bytes.
        while not (item & _BY_INDEX or (item >> 32) - tick >> 14):
            offset = write_variable_length(output, offset, (item >> 32) - tick, 0)
            offset = _write_packed_message(output, offset, item, running_status)
            tick = item >> 32
            running_status = item & 0xFF
            index += 1
            if index == end_index:
                return offset, tick, running_status, index
            item = items[np.uintp(index)]

        delta = _get_item_tick(item, absolute_ticks) - tick
        row = item & _ROW_MASK
        event = flags = 0
        if item & _BY_INDEX:
            event = read_byte(columns[EVENT], row)
            flags = to_int64(origin[row]) & 0xFF
            item = _pack_message(columns, row, flags)
        if not _can_encode_delta(delta, flags >> WIDTH_SHIFT):
            break
        if event != TEMPO_FINE and event < END:
            offset = write_variable_length(output, offset, delta, flags >> WIDTH_SHIFT)
            tick += delta
            if event < TEMPO:
                offset = _write_packed_message(output, offset, item, running_status)
                running_status = item & 0xFF
            else:
                data1, data2 = read_byte(columns[DATA1], row), read_byte(columns[DATA2], row)
                fine_tempo = read_fine_tempo(columns, row)
                offset = messages.write_meta_event(output, offset, event, data1, data2, fine_tempo)
                running_status = running_status if flags & messages.WAS_META else 0
        index += 1
    return offset, tick, running_status, index


@compile_inline
def _write_packed_message(output: Bytes, offset: int, message: int, running_status: int) -> int:
    """Write a `_pack_message` result, with a status byte if it had one or now needs one."""
    status = message & 0xFF
    has_status = message >> 24 & 1 | (status != running_status)
    return messages.write_message(output, offset, status, has_status, message >> 8, message >> 16)


@compile_inline
def _can_encode_delta(delta: int, original_width: int) -> bool:
    """Return whether `delta` is valid. It may exceed four bytes only if the original did."""
    return 0 <= delta <= MAX_DELTA or (original_width > 4 and 0 <= delta < 1 << 32)


@compile_inline
def _restore_encoding(
    output: Bytes,
    end_offset: int,
    columns: Columns,
    item: int,
    skeleton: Bytes,
    encoding: tuple[int, int, int],
) -> int:
    """Rewrite the event that ends at `end_offset` in its original encoding; return its new end.

    `encoding` is the detail, payload offset and payload size of an `ENCODING` step. The step is
    ignored where it no longer applies to the edited row.
    """
    encoding_event, encoding_offset, encoding_size = encoding
    row = item & _ROW_MASK
    status = item & 0xFF
    event = data1 = data2 = 0
    if item & _BY_INDEX:
        event = read_byte(columns[EVENT], row)
        data1, data2 = read_byte(columns[DATA1], row), read_byte(columns[DATA2], row)
        status = messages.encode_status(event, data2, 0, 0)

    if event < TEMPO and encoding_event == 0 and encoding_size == 2:
        data_size = messages.count_data_bytes(status)
        is_note = status < messages.FIRST_NON_NOTE_STATUS  # A pitch above 127 would lose the row.
        for index in range(1 if is_note else 0, data_size):
            data_offset = end_offset - data_size + index
            if output[data_offset] == 127:
                original = read_byte(skeleton, encoding_offset + index)
                write_byte(output, data_offset, max(original, 127))
    elif event >= TEMPO and event == encoding_event:
        payload_size = messages.get_meta_format(event)[1]
        if encoding_size >= META_HEADER_SIZE + payload_size:
            event_offset = end_offset - payload_size - META_HEADER_SIZE
            end_offset = copy_bytes(output, event_offset, skeleton, encoding_offset, encoding_size)
            fine_tempo = read_fine_tempo(columns, row)
            payload_offset = end_offset - payload_size
            messages.write_meta_fields(output, payload_offset, event, data1, data2, fine_tempo)
    return end_offset


@compile_inline
def _write_track_length(output: Bytes, start: int, end: int, length_error: int) -> None:
    """Write the length field of the track whose events begin at `start`, unless `start` is 0."""
    if start:
        write_big_endian(output, start - 4, end - start + length_error, 4)
