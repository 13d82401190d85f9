"""The event table: the six fields of a row and the twelve event types."""

from enum import IntEnum


class Event(IntEnum):
    """A row's `event` field. Codes below `TEMPO` are channel messages."""

    NOTE_ON = 0
    NOTE_OFF = 1
    POLYTOUCH = 2
    PITCH_BEND = 3
    CHANNEL_PRESSURE = 4
    CONTROL_CHANGE = 5
    PROGRAM_CHANGE = 6
    TEMPO = 7
    TEMPO_FINE = 8
    TIME_SIGNATURE = 9
    KEY_SIGNATURE = 10
    END = 11


# The codes as plain integers, which numba and numpy handle faster than enum members.
NOTE_ON, NOTE_OFF, POLYTOUCH, PITCH_BEND, CHANNEL_PRESSURE, CONTROL_CHANGE = map(int, [*Event][:6])
PROGRAM_CHANGE, TEMPO, TEMPO_FINE, TIME_SIGNATURE, KEY_SIGNATURE, END = map(int, [*Event][6:])

FIELDS = ("event", "data1", "data2", "channel", "instrument", "tick")
FIELD_SIZES = (len(Event), 128, 128, 256, 256, 2**32)
"""The number of values of each field. A field ranges from 0 to its size minus 1."""

MAX_PPQ = 32767
MAX_TICK = FIELD_SIZES[-1] - 1
CHANNELS_PER_PORT = 16
CHANNEL_COUNT = 256
"""The channels of all 16 ports."""
DEFAULT_TEMPO = 500_000
"""Microseconds per quarter note until the first tempo row: 120 BPM."""
MAX_DENOMINATOR_LOG2 = 7
"""The log2 of the largest valid denominator of a time signature."""
DRUM_CHANNEL = 9
DRUM_KIT = 128
"""Added to the program in `instrument` on a drum channel."""
BASS_PROGRAMS = range(32, 40)
"""The General MIDI programs of the bass family."""
DEFAULT_INSTRUMENTS = [
    DRUM_KIT if channel % CHANNELS_PER_PORT == DRUM_CHANNEL else 0
    for channel in range(CHANNEL_COUNT)
]
"""Each channel's instrument before its first program change."""
BEND_CENTRE = 8192
"""The 14-bit pitch bend value that leaves the pitch unchanged."""
