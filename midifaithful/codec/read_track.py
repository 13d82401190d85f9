"""Parses the events of one track into records and skeleton steps.

An event has up to three offsets after its delta time: `event_offset` (its status byte, if any),
`payload_offset` (its data, after any type and length) and `end_offset`.
"""

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel
from ..tokens.events import KEY_SIGNATURE, NOTE_OFF, TEMPO, TEMPO_FINE, TIME_SIGNATURE
from ..tokens.piece import TRACK_SHIFT
from ..tokens.tempo import encode_fine_tempo
from . import messages, repairs
from .instruments import parse_sysex
from .messages import (
    DATA1_SHIFT,
    DATA2_SHIFT,
    ESCAPE,
    FIELDS_BY_STATUS,
    META,
    NOT_TWO_DATA_BYTES,
    ORIGIN_SHIFT,
    STATUS_BIT,
    SYSEX,
    Records,
)
from .numbers import (
    CONTINUATION_BIT,
    TRUNCATED,
    Bytes,
    copy_bytes,
    read_big_endian,
    read_byte,
    read_little_endian_word,
    read_variable_length,
    write_big_endian,
)
from .repairs import RepairLog, log_repair
from .skeleton import ENCODING, EXTRA, TIME_SIZE, write_step_header

ParserState = NDArray[np.int64]
"""The parser's counters, in one array so that inlined functions can update them."""
RECORD_COUNT, RECORD_COUNT_AT_LAST_STEP, SKELETON_SIZE, TICK_LIMIT, IS_SMPTE = range(5)
"""The indexes of a `ParserState`. A track is parsed up to its first event at `TICK_LIMIT`."""
STATE_SIZE = 5
NO_TICK_LIMIT = 2**62

_MAX_STANDARD_WIDTH = 4
_SONG_POSITION, _TIME_CODE, _SONG_SELECT = 0xF2, 0xF1, 0xF3
_NO_RUNNING_STATUS = SYSEX & ~STATUS_BIT
"""An index of `FIELDS_BY_STATUS` that is no channel message."""
_HIGH_DIGIT_TICKS = np.maximum(np.arange(256) - CONTINUATION_BIT, 0) << 7
"""Indexed by the first byte of a delta time: its value if a second byte follows, else 0."""


@compile_kernel  # Not inlined, so that the hot loop has enough registers.
def read_track(
    data: Bytes,
    offset: int,
    limit: int,
    track: int,
    tick: int,
    records: Records,
    skeleton: Bytes,
    state: ParserState,
    log: RepairLog,
) -> tuple[int, int, bool, bool]:
    """Parse events from `offset` until an end of track, `limit` or an unparsable event.

    Return the offset and absolute tick after the last complete event, whether the track has a
    device name or a port other than 0, and whether that last event was an end of track.
    """
    track_bits = track << ORIGIN_SHIFT + TRACK_SHIFT
    running_status = 0
    has_port = uses_running_status = is_sysex_open = False
    is_interrupted = False  # A meta event or SysEx has followed the last channel message.
    while True:
        if not is_interrupted and state[TICK_LIMIT] == NO_TICK_LIMIT:
            # Two calls with a constant last argument compile to two specialized loops.
            if not uses_running_status:
                offset, tick, running_status = _read_common_messages(
                    data, offset, limit, tick, running_status, track_bits, records, state, False
                )
            else:
                offset, tick, running_status = _read_common_messages(
                    data, offset, limit, tick, running_status, track_bits, records, state, True
                )
        delta, event_offset = read_variable_length(data, offset, limit)
        status, payload_offset, end_offset = _measure_event(
            data, event_offset, limit, running_status
        )
        if offset >= limit or delta < 0 or end_offset < 0 or tick + delta >= state[TICK_LIMIT]:
            log_repair(log, _classify_failure(offset >= limit, delta, status, end_offset), offset)
            return offset, tick, has_port, False
        tick += delta
        delta_width = event_offset - offset
        if delta_width > _MAX_STANDARD_WIDTH:
            log_repair(log, repairs.LONG_DELTA, offset)
        elif read_byte(data, offset) != CONTINUATION_BIT:  # Not padded, so the width is implied.
            delta_width = 0
        origin_bits = track_bits | delta_width << ORIGIN_SHIFT + messages.WIDTH_SHIFT
        meta_type = read_byte(data, event_offset + 1) if status == META else -1

        if status < SYSEX:
            has_status = payload_offset - event_offset
            if is_interrupted and not has_status:
                log_repair(log, repairs.INTERRUPTED_RUNNING_STATUS, event_offset)
            origin_bits |= has_status * messages.HAS_STATUS << ORIGIN_SHIFT
            running_status = status
            is_interrupted = False
            uses_running_status = uses_running_status or not has_status
            has_row = _read_channel_message(
                data, status, payload_offset, tick, origin_bits, records, skeleton, state, log
            )
        else:
            is_interrupted = is_interrupted or status in (META, SYSEX, ESCAPE)
            offsets = event_offset, payload_offset, end_offset
            has_row = _read_meta_row(
                data, meta_type, offsets, tick, origin_bits, records, skeleton, state, log
            )
        if not has_row:
            event_size = end_offset - event_offset
            start = begin_step(skeleton, state, EXTRA, delta_width, event_size)
            start = write_big_endian(skeleton, start, tick, TIME_SIZE)
            state[SKELETON_SIZE] = copy_bytes(skeleton, start, data, event_offset, event_size)
        offset = end_offset

        if meta_type == messages.META_END:
            return offset, tick, has_port, True
        last_byte = read_byte(data, end_offset - 1)
        if meta_type in (messages.META_PORT, messages.META_DEVICE_NAME):
            has_port = has_port or meta_type != messages.META_PORT or last_byte != 0
        elif status == SYSEX or (status == ESCAPE and is_sysex_open):
            is_sysex_open = last_byte != ESCAPE
            payload_size = end_offset - payload_offset
            fields = parse_sysex(data, payload_offset, payload_size) if status == SYSEX else 0
            if fields:
                append_record(records, state, tick, fields | track_bits)
                state[RECORD_COUNT_AT_LAST_STEP] = state[RECORD_COUNT]  # It is not a row.
        elif SYSEX < status < META:
            code = repairs.ESCAPED if status == ESCAPE else repairs.SYSTEM_BYTE
            log_repair(log, code, event_offset)


@compile_inline
def _read_common_messages(
    data: Bytes,
    offset: int,
    limit: int,
    tick: int,
    running_status: int,
    track_bits: int,
    records: Records,
    state: ParserState,
    uses_running_status: bool,
) -> tuple[int, int, int]:
    """Parse consecutive channel messages with a delta of one or two bytes and two data bytes.

    Return the new offset, tick and running status. This is the parser's hot loop. The delta's
    length and the use of running status are unpredictable, so both are resolved by arithmetic, and
    every branch exits the loop. The next bytes are loaded before this event's length is known, and
    then shifted. Many files never omit a status byte: unless `uses_running_status`, that half of
    the work is compiled out.
    """
    record_count = state[RECORD_COUNT]
    max_offset = min(limit - 5, len(data) - 11)  # A message has up to 5 bytes; a load ends at 11.
    word = read_little_endian_word(data, offset) if offset <= max_offset else 0
    running_index = running_status & ~STATUS_BIT if running_status else _NO_RUNNING_STATUS
    while offset <= max_offset:
        next_word = read_little_endian_word(data, offset + 3)
        first_byte = word & 0xFF
        # Both shifts are in bits: 8 if the optional byte is present, else 0.
        high_digit_shift = word >> 4 & 8
        status_shift = (word >> 12 | word >> 4 & word >> 20) & 8 if uses_running_status else 8
        aligned = word >> high_digit_shift  # Starts at the delta's last byte.
        low_digit = aligned & 0xFF
        status = aligned >> 8 & 0xFF if status_shift else running_index
        fields = FIELDS_BY_STATUS[np.uintp(status)] | aligned >> status_shift & 0xFFFF00
        # One mask tests for a longer delta, `NOT_TWO_DATA_BYTES` and data bytes above 127.
        if (
            (fields | low_digit) & 0x808080
            or first_byte == CONTINUATION_BIT
            or not (uses_running_status or status & STATUS_BIT)
        ):
            break
        tick += _HIGH_DIGIT_TICKS[np.uintp(first_byte)] + low_digit
        record = records[np.uintp(record_count)]
        record.absolute_tick, record.fields = tick, fields | track_bits
        record_count += 1
        word = next_word >> status_shift >> high_digit_shift
        offset = offset + 3 + (status_shift >> 3) + (first_byte >> 7)
        running_index = status & 0x7F
    state[RECORD_COUNT] = record_count
    return offset, tick, running_index | STATUS_BIT if running_index != _NO_RUNNING_STATUS else 0


@compile_inline
def _measure_event(
    data: Bytes, event_offset: int, limit: int, running_status: int
) -> tuple[int, int, int]:
    """Return an event's status, payload offset and end offset (-1 if it is incomplete)."""
    if event_offset >= limit:
        return META, event_offset, -1
    status = read_byte(data, event_offset)
    payload_offset = event_offset + 1
    if status < STATUS_BIT:
        status, payload_offset = running_status, event_offset
    if status in (META, SYSEX, ESCAPE):
        length_offset = payload_offset + (1 if status == META else 0)
        size, payload_offset = read_variable_length(data, length_offset, limit)
    elif status > SYSEX:
        size = 2 if status == _SONG_POSITION else 1 if status in (_TIME_CODE, _SONG_SELECT) else 0
    else:
        size = messages.count_data_bytes(status) if status else -1
    is_complete = 0 <= size <= limit - payload_offset
    return status, payload_offset, payload_offset + size if is_complete else -1


@compile_inline
def _classify_failure(is_at_limit: bool, delta: int, status: int, end_offset: int) -> int:
    """Return the repair code for a track that stops before an end of track."""
    if is_at_limit:
        return repairs.NO_END
    if delta < TRUNCATED or end_offset >= 0:
        return repairs.HUGE_GAP
    return repairs.TRUNCATED_EVENT if status else repairs.NO_STATUS


@compile_inline
def _read_channel_message(
    data: Bytes,
    status: int,
    payload_offset: int,
    tick: int,
    origin_bits: int,
    records: Records,
    skeleton: Bytes,
    state: ParserState,
    log: RepairLog,
) -> bool:
    """Append the record of a channel message. Return False if its pitch is too high for a row."""
    fields = FIELDS_BY_STATUS[status & ~STATUS_BIT] & ~NOT_TWO_DATA_BYTES
    data1 = read_byte(data, payload_offset)
    data2 = read_byte(data, payload_offset + 1) if messages.count_data_bytes(status) == 2 else 0
    if data1 > 127 and fields & 0xFF <= NOTE_OFF:
        log_repair(log, repairs.HIGH_PITCH, payload_offset)
        return False
    if data1 | data2 > 127:
        log_repair(log, repairs.CLAMPED, payload_offset if data1 > 127 else payload_offset + 1)
        clamped_bytes = data1 * (data1 >> 7) << 8 | data2 * (data2 >> 7)  # 0 for a valid byte.
        start = begin_step(skeleton, state, ENCODING, 0, 2)
        state[SKELETON_SIZE] = write_big_endian(skeleton, start, clamped_bytes, 2)
    fields |= min(data1, 127) << DATA1_SHIFT | min(data2, 127) << DATA2_SHIFT
    append_record(records, state, tick, fields | origin_bits)
    return True


@compile_inline
def _read_meta_row(
    data: Bytes,
    meta_type: int,
    offsets: tuple[int, int, int],
    tick: int,
    origin_bits: int,
    records: Records,
    skeleton: Bytes,
    state: ParserState,
    log: RepairLog,
) -> bool:
    """Append the records of a valid tempo, time signature or key signature, or return False."""
    event_offset, payload_offset, end_offset = offsets
    if meta_type == messages.META_TEMPO and not state[IS_SMPTE]:
        event = TEMPO
    elif meta_type in (messages.META_METER, messages.META_KEY):
        event = TIME_SIGNATURE if meta_type == messages.META_METER else KEY_SIGNATURE
    else:
        return False
    is_valid = end_offset - payload_offset == messages.get_meta_format(event)[1]
    data1 = data2 = fine_tempo = 0
    if is_valid:
        data1, data2, fine_tempo = messages.read_meta_fields(event, data, payload_offset)
    if not (is_valid and messages.is_valid_meta(event, data1, data2, fine_tempo)):
        log_repair(log, repairs.INVALID_META, event_offset)
        return False

    header_size = payload_offset - event_offset
    has_custom_metronome = (
        event == TIME_SIGNATURE
        and read_big_endian(data, end_offset - 2, 2) != messages.DEFAULT_METRONOME
    )
    if header_size > messages.META_HEADER_SIZE or has_custom_metronome:
        event_size = end_offset - event_offset
        start = begin_step(skeleton, state, ENCODING, event, event_size)
        state[SKELETON_SIZE] = copy_bytes(skeleton, start, data, event_offset, event_size)
        write_big_endian(skeleton, start + header_size, 0, 3 if event == TEMPO else 2)
    origin_bits |= (messages.HAS_STATUS | messages.WAS_META) << ORIGIN_SHIFT
    append_meta_records(records, state, tick, origin_bits, event, data1, data2, fine_tempo)
    return True


@compile_inline
def append_meta_records(
    records: Records,
    state: ParserState,
    tick: int,
    origin_bits: int,
    event: int,
    data1: int,
    data2: int,
    fine_tempo: int,
) -> None:
    """Append the record of a meta row, and a `TEMPO_FINE` record if `fine_tempo` is not 0."""
    fields = event | data1 << DATA1_SHIFT | data2 << DATA2_SHIFT
    append_record(records, state, tick, fields | origin_bits)
    if fine_tempo:
        data1, data2 = encode_fine_tempo(fine_tempo)
        fields = TEMPO_FINE | data1 << DATA1_SHIFT | data2 << DATA2_SHIFT
        append_record(records, state, tick, fields | origin_bits)


@compile_inline
def append_record(records: Records, state: ParserState, tick: int, fields: int) -> None:
    record = records[np.uintp(state[RECORD_COUNT])]
    record.absolute_tick, record.fields = tick, fields
    state[RECORD_COUNT] += 1


@compile_inline
def begin_step(skeleton: Bytes, state: ParserState, kind: int, detail: int, size: int) -> int:
    """Write the header of a step that follows the rows parsed so far; return the next offset."""
    row_count = state[RECORD_COUNT] - state[RECORD_COUNT_AT_LAST_STEP]
    state[RECORD_COUNT_AT_LAST_STEP] = state[RECORD_COUNT]
    return write_step_header(skeleton, state[SKELETON_SIZE], kind, detail, row_count, size)
