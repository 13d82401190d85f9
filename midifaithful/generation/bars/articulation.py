"""Turns a take's positions into events, with note lengths and controllers that are safe to play."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from ...tokens import positions as bars
from ...tokens.controllers import PEDAL_DOWN, SUSTAIN
from ...tokens.events import CONTROL_CHANGE, NOTE_ON, PITCH_BEND
from ...tokens.positions import (
    CHANNEL,
    HALF_STEP_TICKS,
    KIND,
    OFFSET,
    PPQ,
    SPAN,
    STEP_TICKS,
    TRIM,
    Positions,
)
from ...tokens.repairs import CENTERED_BEND_BYTES
from ...tokens.row_columns import ABSOLUTE_TICK, DATA1, DATA2, EVENT, TimedRows
from ...tokens.timed import convert_from_timed_rows, convert_to_timed_rows
from ..splicing import GeneratedEvents
from .task import Task

_MAX_BEND_QUARTERS, _MAX_PEDAL_QUARTERS = 4, 8
"""How long a control may stay untouched away from rest, unless the song holds it for longer."""


def convert_to_events(
    generated: Positions, task: Task, legato_channels: Collection[int]
) -> GeneratedEvents:
    """Return `generated` in the song's ticks. Notes on `legato_channels` end by the next onset."""
    # A leading bar of one grid step keeps the tick of an anticipated first note positive.
    positions = np.concatenate((bars.make_bar_starts(np.array([STEP_TICKS])), generated))
    for channel in legato_channels:
        _end_notes_at_next_onset(positions, channel)
    piece = convert_from_timed_rows(bars.expand_positions(positions)[0], PPQ)
    origin = task.layout.get_origin() - STEP_TICKS
    events = GeneratedEvents.from_tokens(
        piece, lambda ticks: (ticks + origin) * task.song.ppq / PPQ
    )
    controls = np.concatenate((events.controls, *_release_stuck_controls(events, task)))
    return events._replace(controls=controls, sets_instruments=False)


def _end_notes_at_next_onset(positions: Positions, channel: int) -> None:
    indexes = np.flatnonzero((positions[:, KIND] == NOTE_ON) & (positions[:, CHANNEL] == channel))
    if not len(indexes):
        return
    starts = bars.compute_start_ticks(positions)[indexes]
    is_new_onset = np.diff(starts - positions[indexes, OFFSET], prepend=-PPQ) != 0
    onsets = np.minimum.reduceat(starts, np.flatnonzero(is_new_onset))
    next_onsets = np.append(onsets, np.iinfo(np.int32).max)[is_new_onset.cumsum()]
    lengths = np.minimum(bars.compute_length_ticks(positions[indexes]), next_onsets - starts)
    lengths = lengths.clip(min=1) + HALF_STEP_TICKS
    positions[indexes, SPAN], positions[indexes, TRIM] = np.divmod(lengths, STEP_TICKS)


def _release_stuck_controls(events: GeneratedEvents, task: Task) -> list[TimedRows]:
    """Return rows that centre each bend, and lift each sustain pedal, that the take leaves held."""
    song_rows = convert_to_timed_rows(task.song)
    song_rows = song_rows[song_rows[:, ABSOLUTE_TICK] < task.start]
    end_tick = events.note_offs[:, ABSOLUTE_TICK].max(initial=task.start)
    rows = np.concatenate((song_rows, events.controls))
    is_bend = rows[:, EVENT] == PITCH_BEND
    is_pedal = (rows[:, EVENT] == CONTROL_CHANGE) & (rows[:, DATA1] == SUSTAIN)
    is_held = np.where(
        is_bend, rows[:, DATA2] != CENTERED_BEND_BYTES[1], rows[:, DATA2] >= PEDAL_DOWN
    )
    resets = []
    for is_control, rest_bytes, max_quarters, allowed in (
        (is_bend, CENTERED_BEND_BYTES, _MAX_BEND_QUARTERS, task.allowed_controls[:, PITCH_BEND, 0]),
        (
            is_pedal,
            (SUSTAIN, 0),
            _MAX_PEDAL_QUARTERS,
            task.allowed_controls[:, CONTROL_CHANGE, SUSTAIN],
        ),
    ):
        for channel in task.layout.channels[allowed[task.layout.channels]]:
            indexes = np.flatnonzero(is_control & (rows[:, CHANNEL] == channel))
            ticks = rows[indexes, ABSOLUTE_TICK]
            durations: NDArray = np.diff(ticks, append=end_tick) * is_held[indexes]
            song_durations = durations[indexes < len(song_rows)][:-1]
            limit = max(song_durations.max(initial=0), max_quarters * task.song.ppq)
            stuck = rows[indexes[durations > limit]]
            stuck[:, [DATA1, DATA2]] = rest_bytes
            stuck[:, ABSOLUTE_TICK] += limit
            resets.append(stuck)
    return resets
