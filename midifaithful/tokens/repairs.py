"""Repairs generated rows so that no note or pedal is stuck."""

import numpy as np
from numpy.typing import NDArray

from .controllers import PEDALS
from .events import BEND_CENTRE, CONTROL_CHANGE, END, NOTE_OFF, PITCH_BEND, TEMPO
from .notes import Notes
from .piece import Tokens
from .row_columns import (
    ABSOLUTE_TICK,
    CHANNEL,
    COLUMN_COUNT,
    DATA1,
    DELTA_TICKS,
    EVENT,
    INSTRUMENT,
    Rows,
    TimedRows,
)
from .tempo import compute_delta_ticks
from .timed import convert_to_timed_rows

MAX_NOTE_QUARTERS = 20
CENTERED_BEND_BYTES = 0, BEND_CENTRE >> 7
"""The `data1` and `data2` of a pitch bend of zero."""


def make_playable(rows: Rows, ppq: int, prompt_length: int = 0) -> Rows:
    """Return `rows` with one note-off for each note-on, all pedals lifted, and a final `END`.

    After the first `prompt_length` rows, a note longer than `MAX_NOTE_QUARTERS` is treated as
    stuck, and ends at the next row.
    """
    piece = Tokens.from_stack(np.vstack((rows, [END, 0, 0, 0, 0, ppq // 2])), ppq)
    timed_rows = convert_to_timed_rows(piece)
    row_ticks = timed_rows[:, ABSOLUTE_TICK]
    notes = piece.notes()
    end_rows = _limit_end_rows(notes, row_ticks, ppq, prompt_length)

    keeps_note_off = notes.released & (end_rows == notes.end_row)
    is_kept = timed_rows[:, EVENT] > NOTE_OFF
    is_kept[notes.row] = True
    is_kept[end_rows[keeps_note_off]] = True

    needs_note_off = ~keeps_note_off
    note_offs = np.zeros((needs_note_off.sum(), COLUMN_COUNT), np.int64)
    note_offs[:, EVENT] = NOTE_OFF
    note_offs[:, DATA1] = notes.pitch[needs_note_off]
    note_offs[:, CHANNEL] = notes.channel[needs_note_off]
    pedal_lifts = make_controller_resets(rows, bends=False)
    new_rows = np.concatenate((note_offs, pedal_lifts))
    insert_indexes = np.append(end_rows[needs_note_off], np.full(len(pedal_lifts), len(rows)))
    new_rows[:, ABSOLUTE_TICK] = row_ticks[insert_indexes]
    _copy_instruments(new_rows, insert_indexes, timed_rows)

    result = np.insert(timed_rows, insert_indexes, new_rows, axis=0)
    result = result[np.insert(is_kept, insert_indexes, True)]
    result[:, DELTA_TICKS] = compute_delta_ticks(result[:, ABSOLUTE_TICK])
    return result


def make_controller_resets(rows: Rows, *, bends: bool = True) -> Rows:
    """Return rows that lift the pedals that `rows` leave down and, with `bends`, zero the bends."""
    is_relevant = (rows[:, EVENT] == CONTROL_CHANGE) & np.isin(rows[:, DATA1], PEDALS)
    if bends:
        is_relevant |= rows[:, EVENT] == PITCH_BEND
    resets = {}
    for event, data1, data2, channel, instrument, _ in rows[is_relevant].tolist():
        neutral_data = CENTERED_BEND_BYTES if event == PITCH_BEND else (data1, 0)
        reset_row = [event, *neutral_data, channel, instrument, 0]
        resets[channel, neutral_data] = None if (data1, data2) == neutral_data else reset_row
    return np.array([row for row in resets.values() if row], np.int64).reshape(-1, COLUMN_COUNT)


def _limit_end_rows(
    notes: Notes, row_ticks: NDArray[np.int64], ppq: int, prompt_length: int
) -> NDArray[np.int64]:
    """Return each note's end row, limited by `MAX_NOTE_QUARTERS` and the next note on its key."""
    timeout_rows = row_ticks.searchsorted(notes.start_tick + MAX_NOTE_QUARTERS * ppq, "right")
    end_rows = np.minimum(notes.end_row, np.maximum(timeout_rows, prompt_length))
    order = np.lexsort((notes.pitch, notes.channel))
    is_same_key = np.diff(notes.channel[order] * 128 + notes.pitch[order]) == 0
    earlier, later = order[:-1][is_same_key], order[1:][is_same_key]
    end_rows[earlier] = np.minimum(end_rows[earlier], notes.row[later])
    return end_rows


def _copy_instruments(new_rows: TimedRows, insert_indexes: NDArray, rows: TimedRows) -> None:
    """Give each of `new_rows` the instrument of its channel's last row before its insert index."""
    for channel in np.unique(new_rows[:, CHANNEL]):
        channel_rows = np.flatnonzero((rows[:, CHANNEL] == channel) & (rows[:, EVENT] < TEMPO))
        is_on_channel = new_rows[:, CHANNEL] == channel
        previous_rows = channel_rows[channel_rows.searchsorted(insert_indexes[is_on_channel]) - 1]
        new_rows[is_on_channel, INSTRUMENT] = rows[previous_rows, INSTRUMENT]
