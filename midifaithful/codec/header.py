"""Finds the header chunk and reads its time division, or reports why the data is not MIDI."""

import re

from ..errors import MidiError
from .limits import MAX_HEADER_OFFSET

HEADER_SIZE = 14
LENGTH, FORMAT, TRACK_COUNT, DIVISION = 4, 8, 10, 12
"""The offsets of the header's fields. `LENGTH` has 4 bytes and the others have 2."""
STANDARD_PREFIX = b"MThd\0\0\0\6"
SEQUENTIAL_FORMAT = 2
"""The format whose tracks are patterns that play one after another."""
SMPTE_FLAG = 0x80
"""Set in the first byte of `DIVISION` if time is counted in SMPTE frames."""
MUSICXML_CAUSE = "it is a MusicXML score; export it as MIDI from a notation program"

# The tag must have a plausible length or a track right after it, so "MThd" in a text is no match.
_HEADER_PATTERN = re.compile(rb"MThd(?:\0\0\0[\x06-\xff].{6}|.{10}MTrk)", re.DOTALL)
_NON_MIDI_SIGNATURES = (
    (rb"\Z", "the file is empty"),
    (rb"MThd.{0,9}\Z", "it is cut off inside the header"),
    (rb"SMF2CLIP|SMF2CON1", "it is a MIDI 2.0 clip; export it as a Standard MIDI File"),
    (rb"version https://git-lfs", "it is a Git LFS pointer; `git lfs pull` fetches the real file"),
    (rb"\0\x05\x16\x07", "it is a macOS AppleDouble metadata file"),
    (rb"RIFF....WAVE|ID3|OggS|fLaC|FORM....AIF|....ftyp|\xff[\xfb\xf3\xf2]", "it is audio"),
    (rb"PK\x03\x04.*META-INF/container\.xml|.{0,1024}<score-(part|time)wise", MUSICXML_CAUSE),
    (rb"PK\x03\x04|\x1f\x8b", "it is a compressed archive"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<", "it is a web page or XML"),
)
_DROP_FRAME_RATE = 29
"""The SMPTE code for 29.97 frames a second, which is 30 frames in 1.001 seconds."""


def find_header(data: bytes, name: str) -> int:
    """Return the offset of the header chunk, or raise a `MidiError` that starts with `name`."""
    if match := _HEADER_PATTERN.search(data, 0, MAX_HEADER_OFFSET + HEADER_SIZE + 4):
        return match.start()
    causes = (
        cause for pattern, cause in _NON_MIDI_SIGNATURES if re.match(pattern, data, re.DOTALL)
    )
    raise MidiError(f"{name}: not MIDI: {next(causes, 'no header in its first 64 KiB')}")


def read_time_division(data: bytes, header_offset: int, name: str) -> tuple[int, int]:
    """Return the ticks per quarter note, and the SMPTE tempo.

    The SMPTE tempo, in microseconds per quarter note, makes a tick as long as the header says.
    It is 0 unless the file is in SMPTE time.
    """
    high_byte = data[header_offset + DIVISION]
    low_byte = data[header_offset + DIVISION + 1]
    if high_byte < SMPTE_FLAG:
        ppq, smpte_tempo = high_byte << 8 | low_byte, 0
    elif (frame_rate := 256 - high_byte) == _DROP_FRAME_RATE:
        ppq, smpte_tempo = 30 * low_byte, 1_001_000
    else:
        ppq, smpte_tempo = frame_rate * low_byte, 1_000_000
    if ppq == 0:
        raise MidiError(f"{name}: the header's time division is 0, so no event has a time")
    return ppq, smpte_tempo
