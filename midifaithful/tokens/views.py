"""Views: the representations of a piece that models read, each with a fixed time base.

A view is data. Each higher layer that depends on the view has a table keyed by `ViewFamily`.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ..io.validation import validate_choice
from . import positions as bars
from .controllers import ALL_SOUND_OFF, PEDAL_DOWN, RESET_CONTROLLERS, SUSTAIN
from .events import CONTROL_CHANGE, DEFAULT_TEMPO, FIELDS, NOTE_OFF, NOTE_ON, TIME_SIGNATURE, Event
from .meters import DEFAULT_METER
from .piece import Tokens
from .row_columns import MESSAGE_COLUMN_COUNT
from .state import EMPTY_STATE, advance_state
from .tempo import accumulate_rounded, compute_delta_ticks, make_tempo_rows


class ViewFamily(Enum):
    """The type of a model's positions. A family's views share storage, networks and generation."""

    ROWS = auto()
    BARS = auto()


@dataclass(frozen=True)
class View:
    """The base view: every row is a position, with its time in ticks of `ppq` per quarter note."""

    name: str
    ppq: int
    events: tuple[int, ...] = tuple(Event)
    """The event types that the view keeps."""

    fields: ClassVar[tuple[str, ...]] = FIELDS
    """The columns of a position that a model predicts."""
    columns: ClassVar[tuple[str, ...]] = FIELDS
    """All columns of a position."""
    keeps_tempo: ClassVar[bool] = True
    """Whether the view has tempo rows. If so, a stretch scales the tempos instead of the ticks."""
    default_sampling: ClassVar[tuple[float, float]] = 1.0, 0.96
    """The default temperature and top-p of its models."""
    family: ClassVar[ViewFamily] = ViewFamily.ROWS
    has_controls: ClassVar[bool] = False
    """Whether its models can learn to follow a plan."""

    def apply(self, tokens: Tokens) -> Tokens:
        """Return the rows of `tokens` that the view keeps, converted to its time base."""
        ticks = accumulate_rounded(tokens.tick.astype(np.int64) * self.ppq, tokens.ppq)
        message_columns = tokens.columns()[:MESSAGE_COLUMN_COUNT]
        event, data1, data2, channel, instrument = map(np.copy, message_columns)
        delta_ticks = compute_delta_ticks(ticks)
        return Tokens(event, data1, data2, channel, instrument, delta_ticks, self.ppq)

    def get_initial_state(self) -> NDArray[np.int64]:
        """Return the state before a piece's first position: MIDI's default 120 BPM and 4/4."""
        meter_row = [TIME_SIGNATURE, *DEFAULT_METER, 0, 0, 0]
        return np.array([*make_tempo_rows(DEFAULT_TEMPO), meter_row])

    def advance_state(
        self, state: NDArray[np.int64], positions: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """Return the state after `positions`, starting from `state`."""
        return advance_state(state, positions)


@dataclass(frozen=True)
class SteadyView(View):
    """Notes and optionally the sustain pedal, at a fixed tempo, so a tick has a fixed duration."""

    keeps_tempo = False

    def apply(self, tokens: Tokens) -> Tokens:
        pedal_rows, is_pedal_down = np.zeros(0, np.int64), np.zeros(0, bool)
        if CONTROL_CHANGE in self.events:
            is_sustain = (tokens.event == CONTROL_CHANGE) & (tokens.data1 == SUSTAIN)
            press_rows = np.flatnonzero(is_sustain & (tokens.data2 >= PEDAL_DOWN))
            tokens, _ = tokens.expand_resets(press_rows)
            pedal_rows, is_pedal_down = _find_sustain_changes(tokens)
        is_kept = tokens.event <= NOTE_OFF
        is_kept[pedal_rows] = True
        rows = np.flatnonzero(is_kept)

        messages = np.stack([column[rows] for column in tokens.columns()[:MESSAGE_COLUMN_COUNT]])
        event, data1, data2, _, _ = messages
        data2 *= event == NOTE_ON
        is_pedal = event == CONTROL_CHANGE
        data1[is_pedal] = SUSTAIN
        data2[is_pedal] = 127 * is_pedal_down
        messages, rows = _insert_implied_note_offs(tokens, messages, rows)

        ticks = tokens.tempo_map().compute_fixed_tempo_ticks(tokens.tick, self.ppq)[rows]
        event, data1, data2, channel, instrument = np.ascontiguousarray(messages)
        delta_ticks = compute_delta_ticks(ticks)
        return Tokens(event, data1, data2, channel, instrument, delta_ticks, self.ppq)

    def get_initial_state(self) -> NDArray[np.int64]:
        return EMPTY_STATE


@dataclass(frozen=True)
class BarView(View):
    """Complete notes, grouped by bar and then by part. Its state is the history of positions."""

    fields = bars.PREDICTED_FIELDS
    columns = bars.COLUMNS
    default_sampling = 0.85, 0.98
    family = ViewFamily.BARS
    has_controls = True

    def apply(self, tokens: Tokens) -> Tokens:
        return bars.tokens_of(bars.positions_of(tokens))

    def get_initial_state(self) -> NDArray:
        return np.empty((0, len(self.columns)), np.int32)

    def advance_state(self, state: NDArray, positions: NDArray) -> NDArray:
        """Append `positions` to the history in `state`, and shorten the gap to any lookahead."""
        marker_indexes = np.flatnonzero(state[:, bars.KIND] == bars.LOOKAHEAD)
        history_length = marker_indexes[0] if len(marker_indexes) else len(state)
        history, lookahead = np.split(state, [history_length])
        history = bars.truncate_history(np.concatenate((history, positions), dtype=np.int32))
        state = np.concatenate((history, lookahead), dtype=np.int32)
        if len(lookahead):
            state[len(history), bars.SPAN] -= (positions[:, bars.KIND] == bars.BAR_START).sum()
        return state


VIEWS = {
    view.name: view
    for view in (
        BarView("bars", bars.PPQ),
        View("full", 1920),
        SteadyView("pedal", 220, (NOTE_ON, NOTE_OFF, CONTROL_CHANGE)),
        SteadyView("notes", 220, (NOTE_ON, NOTE_OFF)),
    )
}


def get_view(name: str) -> View:
    """Return the view `name`. Raise `SettingsError` if there is none."""
    return VIEWS[validate_choice("view", name, VIEWS)]


def apply_view(tokens: Tokens, view: str) -> Tokens:
    """Return the rows of `tokens` that `view` keeps, on its time base. The layout is dropped.

    Each absolute time is the exact value rounded half up. Deltas are clamped to `MAX_TICK`.
    """
    return get_view(view).apply(tokens)


def _find_sustain_changes(tokens: Tokens) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return the rows at which a channel's sustain pedal changes, and whether each presses it."""
    affects_pedal = (tokens.data1 == SUSTAIN) | (tokens.data1 == RESET_CONTROLLERS)
    rows = np.flatnonzero((tokens.event == CONTROL_CHANGE) & affects_pedal)
    is_down = (tokens.data1[rows] == SUSTAIN) & (tokens.data2[rows] >= PEDAL_DOWN)
    channel = tokens.channel[rows]
    order = channel.argsort(kind="stable")
    later, earlier = order[1:], order[:-1]
    was_down = np.zeros_like(is_down)
    was_down[later] = is_down[earlier] & (channel[later] == channel[earlier])
    is_change = is_down != was_down
    return rows[is_change], is_down[is_change]


def _insert_implied_note_offs(
    tokens: Tokens, messages: NDArray[np.uint8], rows: NDArray[np.int64]
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Insert a note-off for each note that a channel mode message, such as All Notes Off, ends.

    `messages` has shape (5, N), and `rows` has the index in `tokens` of each. Return both extended.
    """
    is_mode_message = (tokens.event == CONTROL_CHANGE) & (tokens.data1 >= ALL_SOUND_OFF)
    if not is_mode_message.any():
        return messages, rows
    notes = tokens.notes()
    notes = notes[is_mode_message[notes.end_row]]
    notes = notes[notes.end_row.argsort(kind="stable")]
    note_offs = np.broadcast_arrays(NOTE_OFF, notes.pitch, 0, notes.channel, notes.instrument)
    indexes = rows.searchsorted(notes.end_row)
    return np.insert(messages, indexes, note_offs, axis=1), np.insert(rows, indexes, notes.end_row)
