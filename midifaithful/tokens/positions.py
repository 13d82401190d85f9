"""Converts between rows and the positions of the bars view, in which a note is one position.

A bar is a `BAR_START`, its tempos, meters and keys, and then a part for each channel that has
events in it, drums first. A part is a `PART_START`, its controls in their original order, and its
notes sorted by grid step and pitch.

Times are exact. An onset is a grid step in the bar plus an offset in ticks. A length is a span in
grid steps plus a trim in ticks.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..kernels.jit import compile_kernel
from .controllers import SOSTENUTO, SUSTAIN
from .events import (
    CHANNEL_COUNT,
    CHANNELS_PER_PORT,
    CONTROL_CHANGE,
    DEFAULT_INSTRUMENTS,
    DRUM_CHANNEL,
    DRUM_KIT,
    END,
    NOTE_OFF,
    NOTE_ON,
    PITCH_BEND,
    PROGRAM_CHANGE,
    TEMPO,
)
from .meters import BarGrid
from .piece import Tokens
from .row_columns import ABSOLUTE_TICK, COLUMN_COUNT, EVENT, MESSAGE_COLUMN_COUNT, TimedRows
from .tempo import accumulate_rounded
from .timed import convert_from_timed_rows

PPQ = 1920
STEP_TICKS = PPQ // 12
"""The length of a grid step."""
HALF_STEP_TICKS = STEP_TICKS // 2
"""Added to offsets and trims, which are signed, so that the stored values are non-negative."""
MAX_GRID_STEPS = 96
"""The length of the longest bar of a regular `BarGrid`."""

COLUMNS = (
    "kind", "number", "value", "channel", "instrument",
    "place", "offset", "span", "trim", "release",
)  # fmt: skip
"""The stored names of a position's columns. `place` is the grid step, and `release` the note-off
velocity. The first five are a row's, except that a pitch bend has its most significant bits first.
`channel` and `instrument` follow from earlier positions, so no model predicts them."""
KIND, NUMBER, VALUE, CHANNEL, INSTRUMENT, GRID_STEP, OFFSET, SPAN, TRIM, RELEASE = range(
    len(COLUMNS)
)

# A position's kind is a row's event, with `NOTE_ON` for a complete note, or one of these.
REORDERED_PEDAL = END + 1
"""A sustain pedal event before the note-offs of its tick, or a sostenuto after the note-ons."""
INSTRUMENT_SELECT = END + 2
"""An instrument change that has no program change, because a SysEx message caused it."""
PART_START = END + 3
BAR_START = END + 4
LOOKAHEAD = END + 5
"""In a state, the separator between the history and future bars. See `append_lookahead`."""

PREDICTED_FIELDS = ("kind", "place", "number", "offset", "span", "trim", "value", "release")
"""The columns that a model predicts, in prediction order."""
FIELD_APPLIES = np.ones((LOOKAHEAD + 1, len(PREDICTED_FIELDS)), bool)
"""Indexed by kind and predicted field. A field that does not apply is 0, and has no loss."""
FIELD_APPLIES[NOTE_ON + 1 :] = np.isin(
    PREDICTED_FIELDS, ("kind", "place", "number", "offset", "value")
)
FIELD_APPLIES[PART_START] = np.isin(PREDICTED_FIELDS, ("kind", "number", "value"))
FIELD_APPLIES[BAR_START] = np.isin(PREDICTED_FIELDS, ("kind", "span", "trim"))

MAX_HISTORY_POSITIONS = 16_384
_MAX_EMPTY_BARS = 16
"""In a longer run of empty bars, the excess is merged into one long bar."""
_MAX_NESTING_DEPTH = 16
_MAX_SPAN = 2**31 - 1
_DEFAULT_INSTRUMENTS = np.array(DEFAULT_INSTRUMENTS)
_ANY_INSTRUMENT = -1

# A position's sort key has its bar index, its part slot, and its order within the part.
_PART_SLOT_BITS = 9
_PART_ORDER_BITS = 16
_CONTROL_ORDER = 1
_FIRST_NOTE_ORDER = 1 << 15

# The order of the rows within one tick.
_EARLY_SUSTAINS, _NOTE_OFFS, _CONTROLS, _NOTE_ONS, _INSTANT_NOTE_OFFS, _LATE_SOSTENUTOS, _LAST = (
    range(7)
)

Positions = NDArray[np.int32]
"""An (N, 10) array of `COLUMNS`."""


def positions_of(tokens: Tokens, required_bars: ArrayLike = ()) -> Positions:
    """Return the positions of `tokens`. The bar indexes `required_bars` appear even if empty."""
    events, start_ticks = _build_event_positions(tokens)
    grid = build_bar_grid(tokens)
    shifted_ticks = start_ticks + HALF_STEP_TICKS
    event_bars = grid.find_bars(shifted_ticks)
    ticks_in_bar = shifted_ticks - grid.get_start_ticks(event_bars)
    events[:, GRID_STEP], events[:, OFFSET] = np.divmod(ticks_in_bar, STEP_TICKS)

    kept_bars = _select_bars(np.append(event_bars, required_bars).astype(np.int64))
    bar_starts = make_bar_starts(np.diff(grid.get_start_ticks(kept_bars + 1), prepend=0))
    positions = _arrange_in_bars(bar_starts, events, kept_bars.searchsorted(event_bars))

    # Fill in the instrument of each part start. Only these kinds affect it.
    indexes = np.flatnonzero(
        np.isin(positions[:, KIND], (PROGRAM_CHANGE, INSTRUMENT_SELECT, PART_START))
    )
    subset = positions[indexes]
    _propagate_instruments(subset, np.full(len(subset), _ANY_INSTRUMENT))
    positions[indexes] = subset
    return positions


def get_anticipation_ticks(ppq: int) -> int:
    """Return how many ticks of `ppq` a note can precede a bar line and still belong to that bar."""
    return HALF_STEP_TICKS * ppq // PPQ


def make_bar_starts(length_ticks: NDArray[np.int64]) -> Positions:
    """Return a `BAR_START` position for each bar length in `length_ticks`."""
    positions = np.zeros((len(length_ticks), len(COLUMNS)), np.int32)
    positions[:, KIND] = BAR_START
    _set_lengths(positions, length_ticks)
    return positions


def make_part_starts(channels: NDArray, instruments: ArrayLike = 0) -> Positions:
    """Return a `PART_START` for each of `channels`, with its instrument at the start of the bar."""
    positions = np.zeros((len(channels), len(COLUMNS)), np.int32)
    positions[:, KIND] = PART_START
    positions[:, CHANNEL] = channels
    positions[:, INSTRUMENT] = instruments
    positions[:, VALUE], positions[:, NUMBER] = np.divmod(channels, 128)
    return positions


def is_in_part(positions: Positions) -> NDArray[np.bool_]:
    """Return whether each position belongs to a channel, as opposed to the entire bar."""
    kind = positions[:, KIND]
    return (kind < TEMPO) | ((kind > END) & (kind < BAR_START))


def tokens_of(positions: Positions) -> Tokens:
    """Return the piece that any `positions` encode.

    It has a layout only if a note is nested in another on the same key. In one track their ends
    would be swapped, so the inner note gets another track.
    """
    rows, depths = expand_positions(positions)
    if not depths.any():
        return convert_from_timed_rows(rows, PPQ)
    from ..codec.nested_notes import separate_nested_notes

    return separate_nested_notes(rows, depths, PPQ)


def expand_positions(positions: Positions) -> tuple[TimedRows, NDArray[np.int64]]:
    """Return the sorted rows of any `positions`, and the nesting depth of each row's note.

    Within a tick, note-offs come first, then controls, then note-ons.
    """
    start_ticks = compute_start_ticks(positions).clip(min=0)
    indexes = np.flatnonzero(positions[:, KIND] < PART_START)
    indexes = indexes[np.lexsort((positions[indexes, KIND] == NOTE_ON, start_ticks[indexes]))]
    events, start_ticks = positions[indexes], start_ticks[indexes]
    _propagate_instruments(events, np.full(len(events), _ANY_INSTRUMENT))
    _swap_bend_bytes(events)

    kind = events[:, KIND]
    note_indexes = np.flatnonzero(kind == NOTE_ON)
    note_offs = events[note_indexes]
    note_offs[:, KIND] = NOTE_OFF
    note_offs[:, VALUE] = note_offs[:, RELEASE]
    note_start_ticks = start_ticks[note_indexes]
    length_ticks = compute_length_ticks(note_offs).clip(min=0)

    is_reordered = kind == REORDERED_PEDAL
    is_late_sostenuto = is_reordered & (events[:, NUMBER] == SOSTENUTO)
    event_phases = np.select(
        [kind == END, is_late_sostenuto, kind == NOTE_ON, is_reordered],
        [_LAST, _LATE_SOSTENUTOS, _NOTE_ONS, _EARLY_SUSTAINS],
        _CONTROLS,
    )
    note_off_phases = np.where(length_ticks > 0, _NOTE_OFFS, _INSTANT_NOTE_OFFS)
    events[is_reordered, KIND] = CONTROL_CHANGE

    rows = np.concatenate((events, note_offs))[:, :COLUMN_COUNT].astype(np.int64)
    rows[:, ABSOLUTE_TICK] = np.append(start_ticks, note_start_ticks + length_ticks)
    depths = np.zeros(len(rows), np.int64)
    note_depths = _find_nesting_depths(note_offs, note_start_ticks, length_ticks)
    depths[note_indexes] = depths[len(events) :] = note_depths
    order = np.lexsort((np.append(event_phases, note_off_phases), rows[:, ABSOLUTE_TICK]))
    order = order[rows[order, EVENT] != INSTRUMENT_SELECT]
    rows = rows[order]
    _set_note_off_instruments(rows)
    return rows, depths[order]


def build_bar_grid(tokens: Tokens) -> BarGrid:
    """Return the regular bar grid that the positions of `tokens` use, in ticks of `PPQ`."""
    delta_ticks = np.diff(_compute_row_ticks(tokens), prepend=0)
    return BarGrid((*tokens.columns()[:MESSAGE_COLUMN_COUNT], delta_ticks), PPQ, regular=True)


def compute_start_ticks(positions: Positions) -> NDArray[np.int64]:
    """Return each position's absolute tick. For a bar or part start, that is the bar's start."""
    is_bar_start = positions[:, KIND] == BAR_START
    bar_end_ticks = compute_length_ticks(positions[is_bar_start]).cumsum()
    # The first 0 is for positions before any bar start, and the second is for the first bar.
    bar_start_ticks = np.append([0, 0], bar_end_ticks)[is_bar_start.cumsum()]
    ticks_in_bar = positions[:, GRID_STEP] * STEP_TICKS + positions[:, OFFSET] - HALF_STEP_TICKS
    return bar_start_ticks + ticks_in_bar * (positions[:, KIND] < PART_START)


def compute_length_ticks(positions: Positions) -> NDArray[np.int64]:
    """Return the length in ticks of each note or bar."""
    span_ticks = positions[..., SPAN].astype(np.int64) * STEP_TICKS
    return span_ticks + positions[..., TRIM] - HALF_STEP_TICKS


def get_part_rank(channel: NDArray) -> NDArray[np.int64]:
    """Return the sort key of each channel within a bar: drum channels first, then the others."""
    port, port_channel = np.divmod(channel.astype(np.int64), CHANNELS_PER_PORT)
    return np.where(port_channel == DRUM_CHANNEL, port, channel + CHANNELS_PER_PORT)


def move_parts_last(positions: Positions, channels: NDArray) -> Positions:
    """Return `positions` with the parts on `channels` moved to the end of each bar."""
    is_moved = np.isin(positions[:, CHANNEL], channels) & is_in_part(positions)
    bar_numbers = (positions[:, KIND] == BAR_START).cumsum()
    return positions[(2 * bar_numbers + is_moved).argsort(kind="stable")]


def truncate_history(history: Positions) -> Positions:
    """Return at most the last `MAX_HISTORY_POSITIONS` of `history`, from a bar start if any."""
    history = history[-MAX_HISTORY_POSITIONS:]
    bar_indexes = np.flatnonzero(history[:, KIND] == BAR_START)
    return history[bar_indexes[0] :] if len(bar_indexes) else history


def append_lookahead(history: NDArray, future: Positions, gap: int, stride: int) -> Positions:
    """Return the state `history` followed by a `LOOKAHEAD` marker and the complete bars `future`.

    `future` starts `gap` bars after the last bar of `history`. When a model reaches those bars it
    must predict them too, so they are hidden from it `stride` bars at a time.
    """
    marker = np.zeros((1, len(COLUMNS)), np.int32)
    marker[:, KIND] = LOOKAHEAD
    marker[:, SPAN] = gap
    marker[:, NUMBER] = stride
    if len(future) > MAX_HISTORY_POSITIONS:
        bar_indexes = np.flatnonzero(future[: MAX_HISTORY_POSITIONS + 1, KIND] == BAR_START)
        future = future[: bar_indexes[-1]]
    return np.concatenate((history, marker, future))


def _compute_row_ticks(tokens: Tokens) -> NDArray[np.int64]:
    """Return each row's absolute time in ticks of `PPQ`."""
    return accumulate_rounded(tokens.tick.astype(np.int64) * PPQ, tokens.ppq)


def _build_event_positions(tokens: Tokens) -> tuple[Positions, NDArray[np.int64]]:
    """Return a position for each note and each other row in time order, and their absolute ticks.

    `GRID_STEP` and `OFFSET` are not set yet.
    """
    row_ticks = _compute_row_ticks(tokens)
    notes = tokens.notes()
    control_rows = np.flatnonzero(tokens.event > NOTE_OFF)
    rows: NDArray = np.concatenate((control_rows, notes.row))
    events = np.zeros((len(rows), len(COLUMNS)), np.int32)
    for column, values in enumerate(tokens.columns()[:MESSAGE_COLUMN_COUNT]):
        events[:, column] = values[rows]
    _swap_bend_bytes(events)
    events[events[:, KIND] >= TEMPO, CHANNEL] = 0

    control_events, note_events = events[: len(control_rows)], events[len(control_rows) :]
    control_events[_find_reordered_pedals(tokens, row_ticks, control_rows), KIND] = REORDERED_PEDAL
    _set_lengths(note_events, row_ticks[notes.end_row] - row_ticks[notes.row])
    note_events[:, RELEASE] = tokens.data2[notes.end_row] * notes.released
    order = row_ticks[rows].argsort(kind="stable")
    return _insert_instrument_selects(events[order], row_ticks[rows[order]])


def _select_bars(used_bars: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the sorted, distinct `used_bars`, each after up to `_MAX_EMPTY_BARS` empty bars."""
    used_bars = np.unique(used_bars)
    run_lengths = np.minimum(np.diff(used_bars, prepend=-1), _MAX_EMPTY_BARS + 1)
    skipped_counts = used_bars + 1 - run_lengths.cumsum()
    return np.arange(run_lengths.sum()) + skipped_counts.repeat(run_lengths)


def _arrange_in_bars(
    bar_starts: Positions, events: Positions, bar_indexes: NDArray[np.int64]
) -> Positions:
    """Merge `bar_starts`, `events` and new part starts into the order of the bars view.

    `bar_indexes` has the index in `bar_starts` of each event's bar.
    """
    has_part = is_in_part(events)
    part_slots = (get_part_rank(events[:, CHANNEL]) + 1) * has_part  # Slot 0 is the bar itself.
    groups = bar_indexes << _PART_SLOT_BITS | part_slots
    _, first_events = np.unique(groups, return_index=True)
    first_events = first_events[has_part[first_events]]
    part_starts = make_part_starts(events[first_events, CHANNEL])

    note_order = _FIRST_NOTE_ORDER | events[:, GRID_STEP] << 7 | events[:, NUMBER]
    order_in_part = np.where(events[:, KIND] == NOTE_ON, note_order, _CONTROL_ORDER)
    sort_keys = np.concatenate(
        (
            np.arange(len(bar_starts)) << (_PART_SLOT_BITS + _PART_ORDER_BITS),
            groups[first_events] << _PART_ORDER_BITS,
            groups << _PART_ORDER_BITS | order_in_part,
        )
    )
    return np.concatenate((bar_starts, part_starts, events))[sort_keys.argsort(kind="stable")]


def _find_nesting_depths(
    notes: Positions, start_ticks: NDArray, length_ticks: NDArray
) -> NDArray[np.int64]:
    """Return a depth for each note, such that notes of one depth and key end in onset order."""
    keys = notes[:, CHANNEL].astype(np.int64) << 7 | notes[:, NUMBER]
    # With the key in the high bits, one running maximum serves all keys.
    keyed_ends = keys << 47 | (start_ticks + length_ticks)
    depths = np.zeros(len(notes), np.int64)
    nested = np.lexsort((length_ticks, start_ticks, keys))
    for depth in range(1, _MAX_NESTING_DEPTH + 1):
        nested = nested[keyed_ends[nested] < np.maximum.accumulate(keyed_ends[nested])]
        depths[nested] = depth
    return depths


def _set_lengths(positions: Positions, length_ticks: NDArray[np.int64]) -> None:
    """Store `length_ticks` in the `SPAN` and `TRIM` columns."""
    shifted_ticks = np.minimum(length_ticks + HALF_STEP_TICKS, STEP_TICKS * _MAX_SPAN)
    positions[:, SPAN], positions[:, TRIM] = np.divmod(shifted_ticks, STEP_TICKS)


def _swap_bend_bytes(positions: Positions) -> None:
    """Swap the two data bytes of each pitch bend, in place."""
    indexes = np.flatnonzero(positions[:, KIND] == PITCH_BEND)
    bends = positions[indexes]
    positions[indexes, NUMBER] = bends[:, VALUE]
    positions[indexes, VALUE] = bends[:, NUMBER]


def _find_reordered_pedals(
    tokens: Tokens, row_ticks: NDArray[np.int64], rows: NDArray
) -> NDArray[np.bool_]:
    """Return which of `rows` are pedals that would hold other notes in the default row order.

    These are a sustain event before a note-off of its tick and channel, and a sostenuto event
    after a note-on of its tick and channel.
    """
    is_reordered = np.zeros(len(rows), bool)
    tick_channels = row_ticks << 8 | tokens.channel
    for pedal, note_event, direction in ((SUSTAIN, NOTE_OFF, 1), (SOSTENUTO, NOTE_ON, -1)):
        is_pedal = (tokens.event[rows] == CONTROL_CHANGE) & (tokens.data1[rows] == pedal)
        # In this order, `np.unique` finds the last note-off or the first note-on of each group.
        note_rows = np.flatnonzero(tokens.event == note_event)[::-direction]
        if is_pedal.any() and len(note_rows):
            pedal_rows = rows[is_pedal]
            groups, first_indexes = np.unique(tick_channels[note_rows], return_index=True)
            matches = groups.searchsorted(tick_channels[pedal_rows]).clip(max=len(groups) - 1)
            has_group = groups[matches] == tick_channels[pedal_rows]
            row_distances = note_rows[first_indexes[matches]] - pedal_rows
            is_reordered[is_pedal] = has_group & (direction * row_distances > 0)
    return is_reordered


def _insert_instrument_selects(
    events: Positions, start_ticks: NDArray[np.int64]
) -> tuple[Positions, NDArray]:
    """Insert an `INSTRUMENT_SELECT` before each note whose instrument no program change set.

    Return the new `events` and `start_ticks`.
    """
    is_note = events[:, KIND] == NOTE_ON
    required = np.where(is_note, events[:, INSTRUMENT], _ANY_INSTRUMENT).astype(np.int64)
    indexes = np.flatnonzero(_propagate_instruments(events, required))
    selects = np.zeros((len(indexes), len(COLUMNS)), np.int32)
    selects[:, KIND] = INSTRUMENT_SELECT
    selects[:, CHANNEL] = events[indexes, CHANNEL]
    selects[:, INSTRUMENT] = events[indexes, INSTRUMENT]
    selects[:, VALUE], selects[:, NUMBER] = np.divmod(required[indexes], DRUM_KIT)
    return (
        np.insert(events, indexes, selects, axis=0),
        np.insert(start_ticks, indexes, start_ticks[indexes]),
    )


@compile_kernel
def _propagate_instruments(positions: Positions, required: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Set each `INSTRUMENT` in `positions` to the current instrument of its channel.

    An entry of `required` other than `_ANY_INSTRUMENT` overrides the current instrument from there
    on. Return where an override changed it.
    """
    instruments = _DEFAULT_INSTRUMENTS.copy()
    is_changed = np.zeros(len(positions), np.bool_)
    for index, position in enumerate(positions):
        kind, channel = position[KIND], position[CHANNEL]
        if kind == PROGRAM_CHANGE:
            instruments[channel] = instruments[channel] & DRUM_KIT | position[NUMBER]
        elif kind == INSTRUMENT_SELECT:
            instruments[channel] = position[VALUE] % 2 * DRUM_KIT | position[NUMBER]
        elif required[index] != _ANY_INSTRUMENT:
            is_changed[index] = required[index] != instruments[channel]
            instruments[channel] = required[index]
        position[INSTRUMENT] = 0 if TEMPO <= kind <= END else instruments[channel]
    return is_changed


@compile_kernel
def _set_note_off_instruments(rows: TimedRows) -> None:
    """Give each note-off the instrument of the previous row on its channel, as the codec does."""
    instruments = np.zeros(CHANNEL_COUNT, np.int64)
    for row in rows:
        if row[EVENT] == NOTE_OFF:
            row[INSTRUMENT] = instruments[row[CHANNEL]]
        elif row[EVENT] < TEMPO:
            instruments[row[CHANNEL]] = row[INSTRUMENT]
