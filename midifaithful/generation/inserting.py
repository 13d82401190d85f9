"""Inserts empty bars into a song, as a sequencer does."""

import numpy as np
from numpy.typing import NDArray

from ..codec.editing import edit_and_mark
from ..codec.retiming import delay_events
from ..errors import SettingsError
from ..tokens.controllers import SUSTAIN
from ..tokens.events import CONTROL_CHANGE, MAX_TICK, NOTE_OFF, PITCH_BEND, TIME_SIGNATURE
from ..tokens.meters import BarGrid
from ..tokens.notes import Notes
from ..tokens.piece import Tokens
from ..tokens.positions import get_anticipation_ticks
from ..tokens.repairs import CENTERED_BEND_BYTES
from ..tokens.row_columns import (
    ABSOLUTE_TICK,
    CHANNEL,
    COLUMN_COUNT,
    DATA1,
    DATA2,
    EVENT,
    INSTRUMENT,
    TimedRows,
)
from ..tokens.timed import convert_to_timed_rows
from .splicing import convert_to_edit_rows


def insert_bars(song: Tokens, first_bar: int, bar_count: int) -> Tokens:
    """Return `song` with `bar_count` empty bars before the bar `first_bar`, counted from 0.

    Earlier notes keep their lengths and bends. Sustain pedals and bends are neutral in the new
    bars, and are restored after them. The setup at tick 0 stays there.
    """
    bar_grid = BarGrid(song.columns(), song.ppq)
    start = int(bar_grid.get_start_ticks(first_bar))
    meter = _choose_meter(bar_grid, first_bar)
    meter_message = [TIME_SIGNATURE, *meter, 0, 0]
    inserted_grid = BarGrid(Tokens.from_stack([[*meter_message, 0]]).columns(), song.ppq)
    delay_ticks = int(inserted_grid.get_start_ticks(bar_count))
    max_delta_ticks = max(int(song.tick.max()), start) + delay_ticks
    if max_delta_ticks > MAX_TICK:
        raise SettingsError(
            f"too many bars to insert: {bar_count} bars can make a delta of {max_delta_ticks} "
            f"ticks, above the maximum of {MAX_TICK}"
        )
    previous_bar = max(first_bar - 1, 0)
    changes_meter = meter != bar_grid.get_meter(previous_bar) or bar_grid.is_truncated(previous_bar)

    # `delay_events` moves all rows from `cut_tick` on, except at tick 0. Two kinds of row are then
    # removed and added again: notes and meters at tick 0, and the note-offs of earlier notes.
    cut_tick = max(start - get_anticipation_ticks(song.ppq), 0)
    first_delayed_tick = max(cut_tick, 1)
    rows, notes = convert_to_timed_rows(song), song.notes()
    is_delayed = rows[:, ABSOLUTE_TICK] >= first_delayed_tick
    is_note_or_meter = (song.event <= NOTE_OFF) | ((song.event == TIME_SIGNATURE) & changes_meter)
    leaves_tick_zero = ~is_delayed & is_note_or_meter & (cut_tick == 0)
    rows[leaves_tick_zero, ABSOLUTE_TICK] += delay_ticks
    earlier_notes = notes[notes.start_tick < cut_tick]
    is_earlier_note_off = np.zeros(len(song), bool)
    is_earlier_note_off[earlier_notes.end_row[earlier_notes.released]] = True
    is_replaced = leaves_tick_zero | (is_earlier_note_off & is_delayed)

    restore_tick = first_delayed_tick + delay_ticks - 1
    controls, source_rows = _neutralize_controls(
        rows, ~is_delayed, earlier_notes, start, restore_tick
    )
    added = np.vstack((controls, rows[is_replaced]))
    tracks = song.track[np.append(source_rows, np.flatnonzero(is_replaced))]
    if changes_meter:
        added = np.vstack(([*meter_message, start], added))
        tracks = np.append(0, tracks)
    added, sorted_tracks = convert_to_edit_rows(added, tracks)
    song = delay_events(song, cut_tick, delay_ticks)
    return edit_and_mark(song, is_replaced, added, sorted_tracks, following=range(256))[0]


def _choose_meter(bar_grid: BarGrid, first_bar: int) -> tuple[int, int]:
    """Return the meter of the bar before `first_bar`, or of the next bar if that one is a pickup.

    A pickup is shorter than the bar after it, and its meter does not continue an earlier bar's.
    """
    previous = max(first_bar - 1, 0)
    length_ticks, next_length_ticks = np.diff(bar_grid.get_start_ticks(previous + np.arange(3)))
    starts_meter = not previous or bar_grid.get_meter(previous - 1) != bar_grid.get_meter(previous)
    is_pickup = starts_meter and length_ticks < next_length_ticks
    return bar_grid.get_meter(previous + 1 if is_pickup else previous)


def _neutralize_controls(
    rows: TimedRows,
    is_earlier: NDArray[np.bool_],
    earlier_notes: Notes,
    start: int,
    restore_tick: int,
) -> tuple[TimedRows, NDArray[np.int64]]:
    """Return rows that keep sustain pedals and bends neutral from `start` to `restore_tick`.

    `is_earlier` marks the `rows` before the insertion. A channel's later bends are first copied for
    as long as one of `earlier_notes` lasts on it. The second result gives, for each new row, the
    index in `rows` of the row whose track it joins.
    """
    is_pedal = (rows[:, EVENT] == CONTROL_CHANGE) & (rows[:, DATA1] == SUSTAIN)
    is_bend = rows[:, EVENT] == PITCH_BEND
    added, source_rows = [], []
    for event, is_control, neutral in (
        (CONTROL_CHANGE, is_pedal, (SUSTAIN, 0)),
        (PITCH_BEND, is_bend, CENTERED_BEND_BYTES),
    ):
        for channel in np.unique(rows[is_control, CHANNEL]):
            indexes = np.flatnonzero(is_control & (rows[:, CHANNEL] == channel))
            earlier = indexes[is_earlier[indexes]]
            later = rows[indexes[~is_earlier[indexes]]]
            source = earlier[-1] if len(earlier) else indexes[0]
            value = tuple(rows[source, [DATA1, DATA2]].tolist()) if len(earlier) else neutral
            neutral_tick = start
            if event == PITCH_BEND:
                end_ticks = earlier_notes.end_tick[earlier_notes.channel == channel]
                neutral_tick = min(end_ticks.max(initial=start), restore_tick)
            copied = later[later[:, ABSOLUTE_TICK] < neutral_tick].tolist()
            changes = [((row[DATA1], row[DATA2]), row[ABSOLUTE_TICK]) for row in copied]
            last_value = changes[-1][0] if changes else value
            if last_value != neutral:
                changes.append((neutral, neutral_tick))
            if value != neutral or event == CONTROL_CHANGE:  # A model may press the pedal.
                changes.append((value, restore_tick))
            instrument = rows[source, INSTRUMENT]
            added += [[event, *data, channel, instrument, tick] for data, tick in changes]
            source_rows += [source] * len(changes)
    return np.array(added, np.int64).reshape(-1, COLUMN_COUNT), np.array(source_rows, np.int64)
