"""Conversion between a row's fields and the bytes of its MIDI message.

While a file is parsed, a row is a `RECORD` with an `absolute_tick` and 64 bits of `fields`. From
the low byte up, those are event, data1, data2, channel, and the row's 32-bit origin. An origin has
a byte of encoding flags, and above it the track number, counted from 1.
"""

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline
from ..tokens.events import (
    CHANNEL_PRESSURE,
    CONTROL_CHANGE,
    KEY_SIGNATURE,
    MAX_DENOMINATOR_LOG2,
    NOTE_OFF,
    NOTE_ON,
    PITCH_BEND,
    POLYTOUCH,
    PROGRAM_CHANGE,
    TEMPO,
    TIME_SIGNATURE,
)
from ..tokens.tempo import decode_tempo, encode_tempo
from .numbers import Bytes, read_big_endian, read_byte, write_big_endian, write_byte

RECORD = np.dtype([("absolute_tick", "i8"), ("fields", "i8")], align=True)
Records = NDArray[np.void]
DATA1_SHIFT, DATA2_SHIFT, CHANNEL_SHIFT, ORIGIN_SHIFT = 8, 16, 24, 32
"""The bit offsets in a record's `fields`. The event is in the low byte."""

# The encoding flags.
HAS_STATUS = 1
"""The message has a status byte, and does not use running status."""
TRUE_NOTE_OFF = 2
"""The message is a note-off, not a note-on of velocity 0."""
WAS_META = 4
"""The row was read from a meta event."""
WIDTH_SHIFT = 3
"""The remaining flag bits hold the size in bytes of a padded or overlong delta time, or 0."""

STATUS_BIT = 0x80
META, SYSEX, ESCAPE = 0xFF, 0xF0, 0xF7
META_TEXT, META_TRACK_NAME, META_DEVICE_NAME, META_PORT, META_END = 0x01, 0x03, 0x09, 0x21, 0x2F
META_TEMPO, META_METER, META_KEY = 0x51, 0x58, 0x59
META_HEADER_SIZE = 3
"""The status byte, the meta type and a one-byte length."""
DEFAULT_METRONOME = 24 << 8 | 8
"""The last two bytes of a time signature, which no row holds: 24 clocks a click, 8 32nds a beat."""
MAX_ACCIDENTALS = 7
"""Added to a key signature's signed count of sharps to give `data1`."""

_STATUS_BY_EVENT = {
    NOTE_ON: 0x90,
    NOTE_OFF: 0x80,
    POLYTOUCH: 0xA0,
    PITCH_BEND: 0xE0,
    CHANNEL_PRESSURE: 0xD0,
    CONTROL_CHANGE: 0xB0,
    PROGRAM_CHANGE: 0xC0,
}
_STATUS_NIBBLES = sum(status >> 4 << 4 * event for event, status in _STATUS_BY_EVENT.items())
"""The high status nibble of each event, packed. Unlike a table lookup, a shift vectorizes."""
FIRST_NON_NOTE_STATUS = _STATUS_BY_EVENT[POLYTOUCH]

NOT_TWO_DATA_BYTES = 0x80
FIELDS_BY_STATUS = np.full(256, NOT_TWO_DATA_BYTES, np.int64)
"""The record fields that a status byte determines, with `NOT_TWO_DATA_BYTES` set unless it starts
a channel message with two data bytes. An index without `STATUS_BIT` means running status."""
for _event, _status in _STATUS_BY_EVENT.items():
    FIELDS_BY_STATUS[_status & ~STATUS_BIT :][:16] = (
        _event
        | NOT_TWO_DATA_BYTES * (_event in (PROGRAM_CHANGE, CHANNEL_PRESSURE))
        | np.arange(16) << CHANNEL_SHIFT
        | (TRUE_NOTE_OFF << ORIGIN_SHIFT) * (_event == NOTE_OFF)
    )
FIELDS_BY_STATUS[STATUS_BIT:] = FIELDS_BY_STATUS[:STATUS_BIT] | HAS_STATUS << ORIGIN_SHIFT


def encode_meta_event(meta_type: int, payload: bytes) -> bytes:
    """Return the bytes of a meta event, without a delta time."""
    size = len(payload)
    high_digits = [size >> shift & 0x7F | 0x80 for shift in (21, 14, 7) if size >> shift]
    return bytes([META, meta_type, *high_digits, size & 0x7F]) + payload


@compile_inline
def count_data_bytes(status: int) -> int:
    """Return 1 for a program change (0xC0) or channel pressure (0xD0), and 2 for other statuses."""
    return 1 if status & 0xE0 == 0xC0 else 2


@compile_inline
def normalize_event(event: int, data2: int) -> int:
    """Return `NOTE_OFF` for a note-on of velocity 0, and otherwise `event`."""
    return event | (NOTE_OFF if (event ^ NOTE_ON) | data2 == 0 else 0)


@compile_inline
def encode_status(event: int, data2: int, channel: int, flags: int) -> int:
    """Return the status byte of a channel row.

    A note-off of velocity 0 is encoded as a note-on, unless `flags` has `TRUE_NOTE_OFF`.
    """
    is_silent_note_on = (event ^ NOTE_OFF) | data2 | flags & TRUE_NOTE_OFF == 0
    high_nibble = _STATUS_NIBBLES >> 4 * (event & 7) & 15
    return (high_nibble | is_silent_note_on) << 4 | channel & 15


@compile_inline
def write_message(
    output: Bytes, offset: int, status: int, has_status: int, data1: int, data2: int
) -> int:
    """Write a channel message without branching. Three bytes at `offset` may be overwritten."""
    write_byte(output, offset, status)
    offset += has_status
    write_byte(output, offset, data1)
    write_byte(output, offset + 1, data2)
    return offset + count_data_bytes(status)


@compile_inline
def get_meta_format(event: int) -> tuple[int, int]:
    """Return the meta type and payload size of a tempo, time signature or key signature."""
    if event == TEMPO:
        return META_TEMPO, 3
    return (META_METER, 4) if event == TIME_SIGNATURE else (META_KEY, 2)


@compile_inline
def read_meta_fields(event: int, data: Bytes, payload_offset: int) -> tuple[int, int, int]:
    """Return data1, data2, and the ten bits of `TEMPO_FINE` (0 unless `event` is a tempo)."""
    if event == TEMPO:
        return encode_tempo(read_big_endian(data, payload_offset, 3))
    bias = MAX_ACCIDENTALS if event == KEY_SIGNATURE else 0
    return read_byte(data, payload_offset) + bias & 0xFF, read_byte(data, payload_offset + 1), 0


@compile_inline
def write_meta_fields(
    output: Bytes, payload_offset: int, event: int, data1: int, data2: int, fine_tempo: int
) -> None:
    """Write the payload bytes that `read_meta_fields` reads."""
    if event == TEMPO:
        write_big_endian(output, payload_offset, decode_tempo(data1, data2, fine_tempo), 3)
    else:
        bias = MAX_ACCIDENTALS if event == KEY_SIGNATURE else 0
        write_byte(output, payload_offset, data1 - bias)
        write_byte(output, payload_offset + 1, data2)


@compile_inline
def is_valid_meta(event: int, data1: int, data2: int, fine_tempo: int) -> bool:
    """Return whether the fields are a valid tempo, time signature or key signature."""
    if event == TEMPO:
        return data1 | data2 | fine_tempo != 0
    if event == TIME_SIGNATURE:
        return 0 < data1 < 128 and data2 <= MAX_DENOMINATOR_LOG2
    return event == KEY_SIGNATURE and data1 <= 2 * MAX_ACCIDENTALS and data2 <= 1


@compile_inline
def write_meta_event(
    output: Bytes, offset: int, event: int, data1: int, data2: int, fine_tempo: int
) -> int:
    """Write a meta row in its default encoding. Seven bytes at `offset` may be overwritten."""
    meta_type, size = get_meta_format(event)
    meta_header = META << 16 | meta_type << 8 | size
    payload_offset = write_big_endian(output, offset, meta_header, META_HEADER_SIZE)
    write_big_endian(output, payload_offset, DEFAULT_METRONOME, 4)
    write_meta_fields(output, payload_offset, event, data1, data2, fine_tempo)
    return payload_offset + size
