"""Writes rows without a layout as a format 1 file: a tempo track, then one track per channel.

A gap above `MAX_DELTA` ticks is split by filler events, which are empty text events.
"""

import struct

import numpy as np
from numpy.typing import NDArray

from ..errors import TokenError
from ..kernels.jit import compile_inline, compile_kernel
from ..kernels.scratch import allocate_scratch, get_scratch_buffer
from ..tokens.columns import Columns
from ..tokens.controllers import BANK
from ..tokens.events import (
    CHANNELS_PER_PORT,
    CONTROL_CHANGE,
    DRUM_KIT,
    NOTE_OFF,
    NOTE_ON,
    PROGRAM_CHANGE,
    TEMPO,
)
from ..tokens.names import get_instrument_name
from ..tokens.row_columns import CHANNEL, DATA1, DATA2, EVENT, INSTRUMENT
from ..tokens.tempo import read_fine_tempo
from . import messages
from .chunks import END_OF_TRACK
from .header import STANDARD_PREFIX
from .instruments import (
    DRUM_SWITCH,
    DRUM_SWITCH_SIZE,
    INITIAL_CHANNEL_STATE,
    get_bank,
    resolve_program,
    update_channel_state,
    write_drum_switch,
)
from .limits import MAX_FILE_BYTES
from .messages import encode_meta_event
from .numbers import (
    MAX_DELTA,
    Bytes,
    read_byte,
    to_int64,
    write_big_endian,
    write_byte,
    write_variable_length,
)
from .unmerge import group_by_track

_FILLER_EVENT = messages.META << 16 | messages.META_TEXT << 8
_FILLER_SIZE = 7
"""In bytes, with its delta time."""
_MAX_ROW_BYTES = DRUM_SWITCH_SIZE + 24
_ZERO_DELTA = b"\0"


def write_rows(columns: Columns, ppq: int) -> bytes:
    """Return the MIDI file for `columns`, which must have passed `validate_columns`."""
    scratch = get_scratch_buffer(2 * len(columns[EVENT]) + 1)
    is_within_limit, output, track_ends, instruments = _write_tracks(
        columns, MAX_FILE_BYTES, scratch
    )
    if not is_within_limit:
        raise TokenError(
            f"the rows span so many ticks that the filler events in their gaps would take more "
            f"than {MAX_FILE_BYTES >> 20} MiB, which is the limit"
        )
    has_ports = len(track_ends) > 1 + CHANNELS_PER_PORT
    parts: list[bytes | memoryview] = []
    start = 0
    for track, (end, instrument) in enumerate(
        zip(track_ends.tolist(), instruments.tolist(), strict=True)
    ):
        if end > start:
            name = get_instrument_name(instrument) if track else "Tempo"
            prefix = _ZERO_DELTA + encode_meta_event(messages.META_TRACK_NAME, name.encode())
            if has_ports and track:
                port = (track - 1) // CHANNELS_PER_PORT
                prefix += _ZERO_DELTA + encode_meta_event(messages.META_PORT, bytes([port]))
            chunk_header = struct.pack(">4sI", b"MTrk", len(prefix) + end - start)
            parts += (chunk_header + prefix, output.data[start:end])
        start = end
    return b"".join([STANDARD_PREFIX, struct.pack(">HHH", 1, len(parts) // 2, ppq), *parts])


@compile_kernel
def _write_tracks(
    columns: Columns, max_filler_bytes: int, scratch: NDArray[np.int64]
) -> tuple[bool, Bytes, NDArray, Bytes]:
    """Write the events of all tracks into one buffer, without chunk headers.

    Return whether the fillers fit in `max_filler_bytes`, the buffer, and each track's end offset
    and first instrument. Track 0 is the tempo track. Track c + 1 is channel c, and may be empty.
    """
    event, _, _, channel, instrument, tick = columns
    row_tracks = np.empty(len(event), np.uint32)
    row_order = np.empty(len(event), np.uint32)
    for row in range(len(event)):
        row_tracks[row] = read_byte(channel, row) + 1 if event[row] < TEMPO else 0
        row_order[row] = row
    absolute_ticks, scratch = allocate_scratch(scratch, len(tick) + 1)
    items = allocate_scratch(scratch, len(tick))[0]
    track_ends = group_by_track(tick, row_tracks, 0, row_order, absolute_ticks, items)
    for index in range(len(row_order)):
        row_order[index] = items[index] & 0xFFFFFFFF

    filler_count = absolute_ticks[-1] // MAX_DELTA
    for track in range(1, len(track_ends)):
        if track_ends[track] > track_ends[track - 1]:
            last_row = to_int64(row_order[track_ends[track] - 1])
            filler_count += absolute_ticks[last_row + 1] // MAX_DELTA
    is_within_limit = filler_count * _FILLER_SIZE <= max_filler_bytes
    capacity = _MAX_ROW_BYTES * (len(event) + len(track_ends))
    capacity += filler_count * _FILLER_SIZE if is_within_limit else 0
    output = np.empty(capacity, np.uint8)

    first_instruments = np.zeros(len(track_ends), np.uint8)
    channel_state = INITIAL_CHANNEL_STATE.copy()
    offset = start = 0
    for track in range(len(track_ends) if is_within_limit else 0):
        stop = track_ends[track]
        if track == 0:
            offset = _write_tempo_track(output, columns, absolute_ticks, row_order, stop)
        elif stop > start:
            offset = _write_channel_track(
                output, offset, columns, absolute_ticks, row_order, start, stop, channel_state
            )
            while start < stop - 1 and event[row_order[start]] != NOTE_ON:
                start += 1
            first_instruments[track] = instrument[row_order[start]]
        start = stop
        track_ends[track] = offset  # From an index of `row_order` to an offset in `output`.
    return is_within_limit, output, track_ends, first_instruments


@compile_inline
def _write_tempo_track(
    output: Bytes,
    columns: Columns,
    absolute_ticks: NDArray[np.int64],
    row_order: NDArray[np.uint32],
    stop: int,
) -> int:
    """Write the valid meta rows in `row_order[:stop]`, and an end of track at the last tick."""
    offset = tick = 0
    for index in range(stop):
        row = to_int64(row_order[index])
        event = read_byte(columns[EVENT], row)
        data1, data2 = read_byte(columns[DATA1], row), read_byte(columns[DATA2], row)
        fine_tempo = read_fine_tempo(columns, row)
        if messages.is_valid_meta(event, data1, data2, fine_tempo):
            offset = _write_delta(output, offset, absolute_ticks[row + 1] - tick)
            offset = messages.write_meta_event(output, offset, event, data1, data2, fine_tempo)
            tick = absolute_ticks[row + 1]
    offset = _write_delta(output, offset, absolute_ticks[-1] - tick)
    return write_big_endian(output, offset, END_OF_TRACK, 3)


@compile_inline
def _write_channel_track(
    output: Bytes,
    offset: int,
    columns: Columns,
    absolute_ticks: NDArray[np.int64],
    row_order: NDArray[np.uint32],
    start: int,
    stop: int,
    channel_state: Bytes,
) -> int:
    """Write the rows in `row_order[start:stop]`, which share a channel, and an end of track."""
    channel = read_byte(columns[CHANNEL], to_int64(row_order[start]))
    tick = running_status = 0
    for index in range(start, stop):
        row = to_int64(row_order[np.uintp(index)])
        event = read_byte(columns[EVENT], row)
        data1, data2 = read_byte(columns[DATA1], row), read_byte(columns[DATA2], row)
        instrument = read_byte(columns[INSTRUMENT], row)
        delta = absolute_ticks[np.uintp(row + 1)] - tick
        tick = absolute_ticks[np.uintp(row + 1)]
        offset = _write_delta(output, offset, delta)
        if (
            instrument != read_byte(channel_state, channel)
            or event == PROGRAM_CHANGE
            or delta > MAX_DELTA
        ):
            offset = _select_instrument(output, offset, channel_state, channel, event, instrument)
            running_status = 0
        update_channel_state(channel_state, event, channel, data1, data2)
        status = messages.encode_status(event, data2, channel, 0)
        has_status = (status ^ running_status) + 0xFF >> 8  # 1 if they differ, without a branch.
        offset = messages.write_message(output, offset, status, has_status, data1, data2)
        running_status = status
    return write_big_endian(output, offset, END_OF_TRACK, 4)  # With a delta of 0.


@compile_inline
def _select_instrument(
    output: Bytes, offset: int, channel_state: Bytes, channel: int, event: int, instrument: int
) -> int:
    """Insert the messages that give the next row its `instrument`, each followed by a delta of 0.

    A note always gets its instrument. For another `event`, only a drum switch is inserted.
    """
    is_note = event <= NOTE_OFF
    program = instrument % DRUM_KIT
    previous = read_byte(channel_state, channel)
    if is_note and previous == instrument:
        return offset
    sets_program = is_note or event == PROGRAM_CHANGE
    resolved = resolve_program(channel_state, channel, program) if sets_program else previous
    differs_in_drum_mode = resolved ^ instrument >= DRUM_KIT
    if differs_in_drum_mode and (sets_program or not program):
        is_drum = instrument // DRUM_KIT
        offset = write_byte(output, write_drum_switch(output, offset, channel, is_drum), 0)
        update_channel_state(channel_state, DRUM_SWITCH, channel, is_drum, 0)

    has_bank_conflict = resolve_program(channel_state, channel, program) != instrument
    # After a drum switch, some players keep the program and others select program 0.
    may_keep_program = previous % DRUM_KIT != 0 and not has_bank_conflict
    if is_note and (read_byte(channel_state, channel) != instrument or may_keep_program):
        bank = get_bank(channel_state, channel)
        if has_bank_conflict:
            offset = _insert_message(
                output, offset, channel_state, channel, CONTROL_CHANGE, BANK, 0
            )
        offset = _insert_message(output, offset, channel_state, channel, PROGRAM_CHANGE, program, 0)
        if has_bank_conflict:
            offset = _insert_message(
                output, offset, channel_state, channel, CONTROL_CHANGE, BANK, bank
            )
    return offset


@compile_inline
def _insert_message(
    output: Bytes,
    offset: int,
    channel_state: Bytes,
    channel: int,
    event: int,
    data1: int,
    data2: int,
) -> int:
    """Write a channel message followed by a delta of 0, and apply it to `channel_state`."""
    update_channel_state(channel_state, event, channel, data1, data2)
    status = messages.encode_status(event, data2, channel, 0)
    return write_byte(output, messages.write_message(output, offset, status, 1, data1, data2), 0)


@compile_inline
def _write_delta(output: Bytes, offset: int, delta: int) -> int:
    """Write a delta time, preceded by filler events if it exceeds `MAX_DELTA`."""
    while delta > MAX_DELTA:
        offset = write_variable_length(output, offset, MAX_DELTA, 0)
        offset = write_big_endian(output, offset, _FILLER_EVENT, messages.META_HEADER_SIZE)
        delta -= MAX_DELTA
    return write_variable_length(output, offset, delta, 0)
