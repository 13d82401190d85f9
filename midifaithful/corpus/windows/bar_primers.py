"""The `Primer` of a piece in the `bars` view: its setup, and the arrangement of a few bars."""

import numpy as np
from numpy.typing import NDArray

from ...analysis.controls import measure_part_bars
from ...tokens.controllers import EXPRESSION, MODULATION, PEDALS, SUSTAIN, VOLUME
from ...tokens.events import CONTROL_CHANGE, DRUM_KIT, NOTE_ON, PROGRAM_CHANGE, TEMPO
from ...tokens.positions import BAR_START, KIND, SPAN, Positions, tokens_of
from ...tokens.row_columns import CHANNEL, DATA1, DATA2, DELTA_TICKS, EVENT, INSTRUMENT, Rows
from ...tokens.state import EMPTY_STATE, advance_state
from .primers import ARRANGEMENT_BARS, Primer

PRIMER_POSITIONS = 4096
"""How much of a piece's start is read."""
_MIN_SETUP_VOLUME = 40
_META_CHANNEL = 256


def build_bar_primer(positions: Positions, roles: NDArray[np.int32]) -> Primer:
    """Return the primer for a piece's first `positions`, given each channel's role."""
    setup_rows = _extract_setup(tokens_of(positions).stack())
    bar_steps = positions[positions[:, KIND] == BAR_START, SPAN]
    part_bars = measure_part_bars(positions, roles)
    part_bars = part_bars[part_bars["note_count"] > 0]
    if not len(part_bars):
        return Primer(setup_rows)
    # Of the phrases that start a multiple of four bars after the first note, the fullest.
    first_bars = np.arange(part_bars["bar"][0], len(bar_steps), 4)
    starts, stops = part_bars["bar"].searchsorted([first_bars, first_bars + ARRANGEMENT_BARS])
    best = np.argmax(stops - starts)
    arrangement = part_bars[starts[best] : stops[best]]
    common_steps = int(np.median(bar_steps[arrangement["bar"]]))
    arrangement["bar"] -= first_bars[best]
    return Primer(setup_rows, arrangement=arrangement, bar_steps=common_steps)


def _extract_setup(rows: Rows) -> Rows:
    """Return, at tick 0, the rows that are active when each part plays its first note.

    A part that uses the sustain pedal also gets a row that lifts it.
    """
    note_ons = np.flatnonzero(rows[:, EVENT] == NOTE_ON)
    channels, first_indexes = np.unique(rows[note_ons, CHANNEL], return_index=True)
    entry_rows = np.zeros(_META_CHANNEL + 1, np.int64)
    entry_rows[channels] = note_ons[first_indexes]
    # Tempo and meter are read at the middle note, which lies past any pickup bar.
    entry_rows[_META_CHANNEL] = note_ons[len(note_ons) // 2] if len(note_ons) else 0
    row_channels = np.where(rows[:, EVENT] < TEMPO, rows[:, CHANNEL], _META_CHANNEL)
    is_setup = (np.arange(len(rows)) < entry_rows[row_channels]) & (
        rows[:, EVENT] >= CONTROL_CHANGE
    )
    programs = rows[note_ons[first_indexes]]
    programs[:, EVENT] = PROGRAM_CHANGE
    programs[:, DATA1] = programs[:, INSTRUMENT] % DRUM_KIT
    programs[:, DATA2] = 0
    setup = advance_state(EMPTY_STATE, np.concatenate((rows[is_setup], programs)))

    # A held pedal or a fade that is under way belongs to the piece's own notes.
    is_fade = np.isin(setup[:, DATA1], (VOLUME, EXPRESSION)) & (setup[:, DATA2] < _MIN_SETUP_VOLUME)
    is_transient = is_fade | np.isin(setup[:, DATA1], (MODULATION, *PEDALS))
    setup = setup[(setup[:, EVENT] != CONTROL_CHANGE) | ~is_transient]

    is_sustain = (rows[:, EVENT] == CONTROL_CHANGE) & (rows[:, DATA1] == SUSTAIN)
    pedals = rows[is_sustain & (rows[:, DATA2] > 0)]
    pedal_lifts = pedals[np.unique(pedals[:, CHANNEL], return_index=True)[1]]
    pedal_lifts[:, DATA2] = 0
    setup = np.vstack((setup, pedal_lifts))
    setup[:, DELTA_TICKS] = 0
    return setup
