"""The plain ids: their ranges, meanings and names.

A row is encoded as its time, if its delta is not 0; its channel, if that changes; one id for its
event; and then its value and its instrument, if they differ from the predicted ones. The ids are
stored in datasets and in users' models, so any change here needs a new format version.
"""

import numpy as np

from ..tokens import controllers
from ..tokens.events import (
    CHANNEL_COUNT,
    CONTROL_CHANGE,
    NOTE_OFF,
    NOTE_ON,
    PITCH_BEND,
    POLYTOUCH,
    Event,
)
from ..tokens.names import get_controller_name, get_instrument_name, get_note_name

GRID_STEPS_PER_BEAT = 24
BEATS_PER_CYCLE = 4
GRID_STEPS_PER_CYCLE = GRID_STEPS_PER_BEAT * BEATS_PER_CYCLE

WAIT_BITS = 10
WAIT_BASE = 1 << WAIT_BITS
"""Waits are written as digits in this base."""
LONG_WAIT_COUNT = 64
HUGE_WAIT_DIGITS = 4

MAX_HELD_NOTES = 64
"""A held note is identified by its rank: 0 for the latest note-on, 1 for the one before, etc."""
WAIT_RELEASE_TICKS = 64
WAIT_RELEASE_RANKS = 8

FREQUENT_CONTROLLERS = np.array(
    [
        controllers.SUSTAIN,
        controllers.EXPRESSION,
        controllers.VOLUME,
        controllers.PAN,
        controllers.SOFT,
        controllers.MODULATION,
    ]
)
"""These have an id for each value, and for each small delta from their previous value."""
MAX_CONTROLLER_DELTA = 24
CONTROLLER_DELTA_COUNT = 2 * MAX_CONTROLLER_DELTA + 1

_ID_COUNTS = {
    "special": 3,
    "ppq_high": 256,
    "ppq_low": 128,
    "clock": 1,  # The preceding waits set the phase in the cycle, and are no row's delta.
    "wait": WAIT_BASE,
    "long_wait": LONG_WAIT_COUNT,  # A multiple of `WAIT_BASE` ticks.
    "huge_wait": 1,  # `HUGE_WAIT_DIGITS` wait ids follow, so random ids rarely form one.
    "grid_step": GRID_STEPS_PER_CYCLE,  # Wait until this step of the cycle.
    "channel": CHANNEL_COUNT,
    "event": len(Event) * 128,
    "controller_value": len(FREQUENT_CONTROLLERS) * 128,
    "controller_delta": len(FREQUENT_CONTROLLERS) * CONTROLLER_DELTA_COUNT,
    "wait_release": WAIT_RELEASE_TICKS * WAIT_RELEASE_RANKS,  # A short wait and a release.
    "release": MAX_HELD_NOTES,  # The note-off of the held note of this rank.
    "value": 128,
    "instrument": 256,
}
_FIRST_IDS = np.cumsum([0, *_ID_COUNTS.values()])
(
    SPECIAL, PPQ_HIGH, PPQ_LOW, CLOCK, WAIT, LONG_WAIT, HUGE_WAIT, GRID_STEP, CHANNEL, EVENT,
    CONTROLLER_VALUE, CONTROLLER_DELTA, WAIT_RELEASE, RELEASE, VALUE, INSTRUMENT, PLAIN_SIZE,
) = _FIRST_IDS.tolist()  # fmt: skip
"""Each kind of id is represented by its first id. An id is its kind plus an argument."""
PAD, START, STOP = range(3)
SPECIAL_NAMES = "<pad>", "<start>", "<end>"

KIND_BY_ID = np.repeat(_FIRST_IDS[:-1], list(_ID_COUNTS.values()))


def get_plain_id_name(plain_id: int) -> str:
    """Return a short description of `plain_id`, such as "note on C4"."""
    kind = int(KIND_BY_ID[plain_id])
    argument = plain_id - kind
    if kind == SPECIAL:
        return SPECIAL_NAMES[argument]
    if kind == EVENT:
        event, number = divmod(argument, 128)
        return _format_event(Event(event), number)
    if kind == CONTROLLER_VALUE:
        index, value = divmod(argument, 128)
        return f"{get_controller_name(int(FREQUENT_CONTROLLERS[index]))} = {value}"
    if kind == CONTROLLER_DELTA:
        index, biased_delta = divmod(argument, CONTROLLER_DELTA_COUNT)
        name = get_controller_name(int(FREQUENT_CONTROLLERS[index]))
        return f"{name} {biased_delta - MAX_CONTROLLER_DELTA:+}"
    if kind == WAIT_RELEASE:
        wait_index, rank = divmod(argument, WAIT_RELEASE_RANKS)
        return f"{get_plain_id_name(WAIT + wait_index + 1)}, {get_plain_id_name(RELEASE + rank)}"
    if kind == GRID_STEP:
        beat, step = divmod(argument, GRID_STEPS_PER_BEAT)
        fraction = f" + {step}/{GRID_STEPS_PER_BEAT}" if step else ""
        return f"at beat {beat + 1}{fraction}"
    if kind == INSTRUMENT:
        return f"instrument {argument}, {get_instrument_name(argument)}"
    return {
        PPQ_HIGH: f"ppq {128 * argument}",
        PPQ_LOW: f"ppq + {argument}",
        CLOCK: "start here",
        WAIT: f"wait {argument}",
        LONG_WAIT: f"wait {argument} x {WAIT_BASE}",
        HUGE_WAIT: "wait, in four digits",
        CHANNEL: f"channel {argument}",
        RELEASE: f"release held note {argument + 1}",
        VALUE: f"value {argument}",
    }[kind]


def _format_event(event: Event, number: int) -> str:
    """Return the name of the `EVENT` id for `event` with the data byte `number`."""
    event_name = event.name.lower().replace("_", " ")
    if event in (NOTE_ON, NOTE_OFF, POLYTOUCH):
        return f"{event_name} {get_note_name(number)}"
    if event == CONTROL_CHANGE:
        return f"{event_name} {get_controller_name(number)}"
    return f"{event_name} {number - 64:+}" if event == PITCH_BEND else f"{event_name} {number}"
