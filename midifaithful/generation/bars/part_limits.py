"""The pitches, release velocities and controls that each part of a song may generate."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...analysis.chord_symbols import SCALE_MASKS, format_key
from ...errors import SettingsError
from ...tokens.controllers import (
    BREATH,
    EXPRESSION,
    MODULATION,
    PAN,
    PEDAL_DOWN,
    PEDALS,
    SUSTAIN,
    VOLUME,
)
from ...tokens.events import (
    CHANNEL_PRESSURE,
    CONTROL_CHANGE,
    DRUM_KIT,
    NOTE_ON,
    PITCH_BEND,
    POLYTOUCH,
    TEMPO,
)
from ...tokens.piece import Tokens
from ...tokens.positions import CHANNEL, KIND, NUMBER, RELEASE
from ..request import Request
from .instruments import DRUM_KEYS, PLAYABLE_RANGES
from .task import Task

ONLY_SUSTAIN = np.outer(np.arange(TEMPO) == CONTROL_CHANGE, np.arange(128) == SUSTAIN)

PITCHES = np.arange(128)

_RANGE_MARGIN_SEMITONES = 7
"""By this much, a part may leave the range that it has in the song."""
_SHIFTED_RANGE_MARGIN_SEMITONES = 2
_MIN_NOTES_FOR_RANGE = 16
_MIN_RANGE_SEMITONES = 7
"""A part's range gives way to the requested bounds if it would leave fewer pitches."""
_EXPRESSIVE = [MODULATION, BREATH, VOLUME, PAN, EXPRESSION, *PEDALS]
_MAX_SETUP_COUNT = 3
"""A control that comes no more often than this only sets a part up."""


class PartLimits(NamedTuple):
    """Masks of what one part may play."""

    pitches: NDArray[np.bool_]
    requested_pitches: NDArray[np.bool_]
    """The pitches that the user's bounds and key allow, which include `pitches`."""
    releases: NDArray[np.bool_]
    controls: NDArray[np.bool_]
    """By kind and number."""


def compute_part_limits(task: Task, request: Request, part: int, shift: int) -> PartLimits:
    """Return the limits of the open part with index `part`, whose register moves by `shift`."""
    channel, instrument = task.layout.channels[part], task.layout.instruments[part]
    positions = task.layout.original.positions
    notes = positions[(positions[:, KIND] == NOTE_ON) & (positions[:, CHANNEL] == channel)]
    releases = np.isin(PITCHES, notes[:, RELEASE] if len(notes) else 0)
    controls = task.allowed_controls[channel]
    if instrument >= DRUM_KIT:
        keys = np.isin(PITCHES, [*DRUM_KEYS, *np.unique(notes[:, NUMBER])])
        return PartLimits(keys, np.ones(128, bool), releases, controls)

    requested = request.allowed_pitches
    if (key := request.controls.key) is not None:
        requested &= SCALE_MASKS[key] >> PITCHES % 12 & 1 == 1
        if not requested.any():
            raise SettingsError(
                f"no pitch within pitches={request.pitches} is in {format_key(key)}"
            )
    low, high = PLAYABLE_RANGES[instrument]
    if len(notes):
        song_low, song_high = notes[:, NUMBER].min() + shift, notes[:, NUMBER].max() + shift
        if len(notes) >= _MIN_NOTES_FOR_RANGE:
            margin = _SHIFTED_RANGE_MARGIN_SEMITONES if shift else _RANGE_MARGIN_SEMITONES
            low, high = max(low, song_low - margin), min(high, song_high + margin)
        # What the song itself plays, or the user asks for, counts as playable.
        low, high = min(low, song_low), max(high, song_high)
    else:
        low, high = low + min(shift, 0), high + max(shift, 0)
    overlap = min(high, request.pitches[1]) - max(low, request.pitches[0])
    pitches = requested & (low <= PITCHES) & (high >= PITCHES)
    return PartLimits(
        pitches if overlap >= _MIN_RANGE_SEMITONES else requested, requested, releases, controls
    )


def find_played_controls(song: Tokens) -> NDArray[np.bool_]:
    """Return a (channel, event, number) mask of the controls that are played, not only set up."""
    counts, rows = np.zeros((256, TEMPO, 128), np.int64), song.event < TEMPO
    rows &= song.event > POLYTOUCH
    numbers = song.data1[rows] * (song.event[rows] == CONTROL_CHANGE)
    np.add.at(counts, (song.channel[rows], song.event[rows], numbers), 1)
    played = np.zeros(counts.shape, bool)
    played[:, [PITCH_BEND, CHANNEL_PRESSURE]] = (
        counts[:, [PITCH_BEND, CHANNEL_PRESSURE], :1] > _MAX_SETUP_COUNT
    )
    played[:, CONTROL_CHANGE, _EXPRESSIVE] = (
        counts[:, CONTROL_CHANGE, _EXPRESSIVE] > _MAX_SETUP_COUNT
    )
    # A primer has no notes, and shows by a lifted pedal that a part uses one.
    pedals = (song.event == CONTROL_CHANGE) & (song.data1 == SUSTAIN)
    pedals &= (song.data2 >= PEDAL_DOWN) | ~(song.event == NOTE_ON).any()
    played[:, CONTROL_CHANGE, SUSTAIN] = np.isin(np.arange(256), song.channel[pedals])
    return played
