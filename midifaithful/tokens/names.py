"""Names of pitches, drums, instruments, controllers and key signatures."""

from difflib import get_close_matches

from pretty_midi.constants import DRUM_MAP, INSTRUMENT_MAP

from ..errors import SettingsError
from ..io.validation import format_value
from .controllers import CONTROLLER_NAMES
from .events import DRUM_KIT

_PITCH_CLASSES = ("C", "C#", "D", "Eb", "E", "F", "F#", "G", "Ab", "A", "Bb", "B")
_CIRCLE_OF_FIFTHS = (
    "Cb", "Gb", "Db", "Ab", "Eb", "Bb", "F", "C", "G", "D", "A", "E", "B", "F#", "C#", "G#", "D#",
    "A#",
)  # fmt: skip

# General MIDI defines the drum keys 35 to 81. General MIDI 2 extends them to 27 to 87.
_DRUM_NAMES = dict(enumerate((
    "High Q", "Slap", "Scratch Push", "Scratch Pull", "Sticks", "Square Click", "Metronome Click",
    "Metronome Bell", *DRUM_MAP, "Shaker", "Jingle Bell", "Bell Tree", "Castanets", "Mute Surdo",
    "Open Surdo",
), start=27))  # fmt: skip
_KIT_NAMES = {
    0: "Standard", 8: "Room", 16: "Power", 24: "Electronic", 25: "Analog", 32: "Jazz", 40: "Brush",
    48: "Orchestra", 56: "SFX",
}  # fmt: skip

_INSTRUMENT_ALIASES = {
    "piano": 0, "organ": 16, "guitar": 25, "bass": 33, "strings": 48, "drums": DRUM_KIT,
}  # fmt: skip
_INSTRUMENTS_BY_NAME = {
    name.lower(): program for program, name in enumerate(INSTRUMENT_MAP)
} | _INSTRUMENT_ALIASES
_LSB_OFFSET = 32
"""Controllers 32 to 63 are the least significant bytes of controllers 0 to 31."""


def get_note_name(pitch: int) -> str:
    """Return `pitch` in scientific pitch notation: 60 is "C4", middle C."""
    octave, pitch_class = divmod(int(pitch), 12)
    return f"{_PITCH_CLASSES[pitch_class]}{octave - 1}"


def get_drum_name(pitch: int) -> str:
    """Return the drum that `pitch` plays on a drum channel: 38 is "Acoustic Snare"."""
    return _DRUM_NAMES.get(pitch, f"Drum {pitch}")


def get_instrument_name(instrument: int) -> str:
    """Return the General MIDI name of `instrument`: 40 is "Violin", 128 "Standard Drum Kit"."""
    if instrument < DRUM_KIT:
        return INSTRUMENT_MAP[instrument]
    kit = instrument - DRUM_KIT
    return f"{_KIT_NAMES[kit]} Drum Kit" if kit in _KIT_NAMES else f"Drum Kit {kit}"


def get_controller_name(controller: int) -> str:
    """Return the name of `controller`: 64 is "Sustain Pedal"."""
    msb_controller = controller - _LSB_OFFSET
    if 0 <= msb_controller < _LSB_OFFSET and msb_controller in CONTROLLER_NAMES:
        return f"{CONTROLLER_NAMES[msb_controller]} LSB"
    return CONTROLLER_NAMES.get(controller, f"Controller {controller}")


def get_key_signature_name(sharps: int, minor: bool) -> str:
    """Return the key with -7 to 7 `sharps`, where flats are negative: (-1, True) is "D minor"."""
    tonic_index = _CIRCLE_OF_FIFTHS.index("A" if minor else "C") + sharps
    return f"{_CIRCLE_OF_FIFTHS[tonic_index]} {'minor' if minor else 'major'}"


def parse_instrument(value: object) -> int:
    """Return the instrument for a number from 0 to 255, a General MIDI name or an alias."""
    text = str(value).strip().lower()
    if text.isdecimal() and len(text) < 4 and int(text) < 2 * DRUM_KIT:
        return int(text)
    if text not in _INSTRUMENTS_BY_NAME:
        matches = get_close_matches(text[:100], _INSTRUMENTS_BY_NAME, 1)
        suggestion = f". Did you mean {matches[0]}?" if matches else ""
        raise SettingsError(
            f"there is no instrument {format_value(value)}; use a program from 0 to 127, "
            f"a General MIDI name, or one of {', '.join(_INSTRUMENT_ALIASES)}{suggestion}"
        )
    return _INSTRUMENTS_BY_NAME[text]
