"""Classifies a row by its effect on the keys and pedals of its channel.

All code that tracks sounding notes uses `get_action`. Read row by row, a key is monophonic: a
note-on presses it and any note-off releases it. `Notes` can also look ahead, so it can decide which
of several note-ons a note-off belongs to.
"""

from ..kernels.jit import compile_inline
from .controllers import (
    ALL_NOTES_OFF,
    ALL_SOUND_OFF,
    RESET_CONTROLLERS,
    SOSTENUTO,
    SUSTAIN,
)
from .events import CONTROL_CHANGE, NOTE_OFF, NOTE_ON

KEY_DOWN = 0
KEY_UP = 1
ALL_KEYS_UP = 2
"""Releases every key. The pedals may still sustain the notes."""
ALL_SILENT = 3
"""Releases every key, and also stops the notes that the pedals sustain."""
MOVE_SUSTAIN = 4
MOVE_SOSTENUTO = 5
LIFT_PEDALS = 6
NO_ACTION = 7


@compile_inline
def get_action(event: int, data1: int, data2: int) -> int:
    """Return the action constant for a row with these fields."""
    if event <= NOTE_OFF:
        return KEY_DOWN if event == NOTE_ON and data2 > 0 else KEY_UP
    if event != CONTROL_CHANGE:
        return NO_ACTION
    if data1 == SUSTAIN:
        return MOVE_SUSTAIN
    if data1 == SOSTENUTO:
        return MOVE_SOSTENUTO
    if data1 == RESET_CONTROLLERS:
        return LIFT_PEDALS
    if data1 == ALL_SOUND_OFF:
        return ALL_SILENT
    return ALL_KEYS_UP if data1 >= ALL_NOTES_OFF else NO_ACTION
