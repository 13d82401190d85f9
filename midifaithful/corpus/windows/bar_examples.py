"""Training examples in the `bars` view: continuing, beginning, infilling, and following a plan.

One kernel assembles all examples of a batch, so that loader threads seldom hold the GIL.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...analysis.control_features import CONTROL_FEATURES_DTYPE, write_control_features
from ...analysis.controls import (
    BAR_CONTROLS_DTYPE,
    NO_CHORD_ID,
    PART_BAR_DTYPE,
    PART_CONTROLS,
    UNSPECIFIED,
    make_unspecified,
    transpose_bars,
    write_part_bars,
)
from ...kernels.jit import compile_inline, compile_kernel, register_shared
from ...tokens.events import CHANNEL_COUNT, DRUM_KIT, END, NOTE_ON, TEMPO
from ...tokens.positions import (
    BAR_START,
    CHANNEL,
    COLUMNS,
    GRID_STEP,
    INSTRUMENT,
    KIND,
    LOOKAHEAD,
    MAX_HISTORY_POSITIONS,
    NUMBER,
    PART_START,
    SPAN,
    VALUE,
    Positions,
)
from ...tokens.transforms import find_shift_limits, scale_tempos, shift_pitches, shift_velocities

_INFILL_SHARE = 0.3
_ADDED_PART_SHARE = 0.4
"""Of the infill examples, those whose parts are missing from the rest of the piece."""
_NO_HISTORY_SHARE = 0.2
"""Of the other examples. Without them, a model learns to copy, and hardly how to begin."""
_INFILL_PART_COUNTS = np.array([1, 1, 1, 2, 3])
_INFILL_GAP_BARS = np.array([1, 1, 2, 4, 8, 16])

_PLANNED_SHARE = 0.75
"""The examples that come with controls. The rest teach what evaluation measures."""
_ALTERED_STATE_SHARE = 0.3
"""Of the planned examples, those whose state contradicts their controls."""
_HIDING_PROBABILITIES = np.array([0.0, 0.2, 0.5])
"""An example draws one of these, and hides each control with it."""

_ALTERATIONS = np.arange(4)
_TRANSPOSE, _SHIFT_PARTS, _THIN_PARTS, _SWAP_CHANNELS = range(len(_ALTERATIONS))
_STATE_TRANSPOSITIONS = np.array([-5, -4, -3, -2, 2, 3, 4, 5])
_OCTAVE_SHIFTS = np.array([-12, 12])
_VELOCITY_SHIFTS = np.arange(-40, 41)
_THINNING_STEPS = np.array([6, 12, 24])
_COLUMN_COUNT = len(COLUMNS)

EXAMPLE_DTYPE = np.dtype(
    [
        # Indexes of a store's positions, in ascending order. The *body* is the window's whole bars.
        *((name, "i8") for name in ("read_start", "body_start", "start", "body_stop", "read_stop")),
        *((name, "?") for name in ("is_infill", "has_no_history", "is_planned", "is_altered")),
        ("is_augmented", "?"),
        *((name, "i8") for name in ("piece", "semitones", "velocity_shift")),
        *((name, "f8") for name in ("stretch_factor", "hiding_probability")),
        *((name, "i8") for name in ("first_bar", "bar_count")),  # Those of the body, in the store.
    ],
    align=True,
)
"""The specification of one example."""


def _tabulate_transpositions(control: str) -> NDArray[np.int16]:
    """Return what `transpose_bars` makes of a control, at [semitones % 12, value + 1]."""
    tables = []
    for semitones in range(12):
        bars = make_unspecified(NO_CHORD_ID + 2, BAR_CONTROLS_DTYPE)
        bars[control] = np.arange(UNSPECIFIED, NO_CHORD_ID + 1)
        transpose_bars(bars, semitones)
        tables.append(bars[control])
    return np.array(tables)


_TRANSPOSED_CHORDS = _tabulate_transpositions("next_chord")
_TRANSPOSED_KEYS = _tabulate_transpositions("key")
"""Also serves for basses, which are pitch classes like the tonics of major keys."""


def sample_tasks(
    examples: NDArray[np.void], has_controls: bool, random: np.random.Generator
) -> None:
    """Set the flags of `examples` that select their tasks, and their `hiding_probability`."""
    infill, no_history, planned, altered = random.random((4, len(examples)))
    examples["is_infill"] = infill < _INFILL_SHARE
    examples["has_no_history"] = ~examples["is_infill"] & (no_history < _NO_HISTORY_SHARE)
    examples["is_planned"] = has_controls & (planned < _PLANNED_SHARE)
    examples["is_altered"] = examples["is_planned"] & (altered < _ALTERED_STATE_SHARE)
    examples["hiding_probability"] = random.choice(_HIDING_PROBABILITIES, len(examples))


@compile_kernel
def measure_shift_limits(position_bytes: NDArray[np.uint8], examples: NDArray) -> NDArray[np.int64]:
    """Return the (B, 2) `find_shift_limits` of the positions that each example reads."""
    limits = np.empty((len(examples), 2), np.int64)
    for index in range(len(examples)):
        positions = position_bytes[examples[index].read_start : examples[index].read_stop]
        limits[index, 0], limits[index, 1] = find_shift_limits(positions)
    return limits


def assemble_examples(
    position_bytes: NDArray[np.uint8],
    spans: NDArray[np.int32],
    bars: NDArray[np.void],
    roles: NDArray[np.int32],
    examples: NDArray[np.void],
    length: int,
    random: np.random.Generator,
) -> tuple[NDArray, NDArray, NDArray, NDArray, NDArray[np.uint8]]:
    """Return the rows, mask, state, state mask and control features of `examples`, as in `Windows`.

    The first four arguments are a store's arrays. An example's `start` is updated if its task moves
    the window.
    """
    count = len(examples)
    lookahead_sizes = 1 + np.minimum(
        examples["read_stop"] - examples["start"], MAX_HISTORY_POSITIONS
    )
    state_sizes = (
        examples["start"] - examples["read_start"] + lookahead_sizes * examples["is_infill"]
    )
    rows = np.zeros((count, length, _COLUMN_COUNT), np.int64)
    mask = np.zeros((count, length), bool)
    state = np.zeros((count, state_sizes.max(), _COLUMN_COUNT), np.int32)
    state_mask = np.zeros(state.shape[:2], bool)
    controls = np.zeros((count, length), CONTROL_FEATURES_DTYPE)
    capacity = 1 + int((examples["read_stop"] - examples["read_start"]).max())
    part_bars = np.empty(capacity, PART_BAR_DTYPE)
    _assemble_examples(
        (position_bytes, spans, bars, roles),
        examples,
        random,
        np.empty((3, capacity, _COLUMN_COUNT), np.int32),
        np.empty((2, CHANNEL_COUNT), np.int64),
        np.empty(_get_hash_capacity(capacity), np.uint64),
        np.empty(examples["bar_count"].max(), BAR_CONTROLS_DTYPE),
        part_bars,
        part_bars.view(np.int32).reshape(capacity, -1),
        (rows, mask, state, state_mask, controls),
    )
    return rows, mask, state, state_mask, controls[..., None].view(np.uint8)


@register_shared
def _get_hash_capacity(part_bar_count: int) -> int:
    """Return a power of two that holds two hashes of each part-bar at a load of one half."""
    capacity = 4
    while capacity < 4 * part_bar_count:
        capacity *= 2
    return capacity


@compile_inline
def _choose(options: NDArray[np.int64], random: Any) -> int:
    return options[int(random.random() * len(options))]


@compile_inline
def _copy_position(source: NDArray, source_index: int, target: NDArray, target_index: int) -> None:
    for column in range(_COLUMN_COUNT):
        target[np.uintp(target_index), column] = source[np.uintp(source_index), column]


@compile_inline
def _copy_positions(source: NDArray, target: NDArray) -> None:
    """Copy all of `source` to the start of `target`, as one flat loop that vectorises."""
    source_values, target_values = source.flat, target.flat
    for index in range(source.size):
        target_values[index] = source_values[index]


@compile_inline
def _is_in_part(kind: int) -> bool:
    """Return `is_in_part` for one position of `kind`."""
    return kind < TEMPO or END < kind < BAR_START


@compile_inline
def _is_in_selected_part(positions: Positions, index: int, is_selected: NDArray) -> bool:
    return is_selected[positions[index, CHANNEL]] != 0 and _is_in_part(positions[index, KIND])


@compile_inline
def _shuffle_channels(
    positions: Positions, max_instrument: int, random: Any, is_present: NDArray, out: NDArray
) -> int:
    """Count the channels that have a note of an instrument up to `max_instrument`.

    They are marked in `is_present`, and written to `out` in random order.
    """
    for channel in range(CHANNEL_COUNT):
        is_present[channel] = False
    count = 0
    for index in range(len(positions)):
        channel = positions[index, CHANNEL]
        is_match = (
            positions[index, KIND] == NOTE_ON and positions[index, INSTRUMENT] <= max_instrument
        )
        if is_match and not is_present[channel]:
            is_present[channel] = True
            target = int(random.random() * (count + 1))
            out[count] = out[target]
            out[target] = channel
            count += 1
    return count


@compile_inline
def _move_parts_last(positions: Positions, is_moved: NDArray, out: Positions) -> None:
    """Write `move_parts_last` of `positions` to `out`, for the channels marked in `is_moved`."""
    bar_start = count = 0
    for bar_stop in range(1, len(positions) + 1):
        if bar_stop < len(positions) and positions[bar_stop, KIND] != BAR_START:
            continue
        for is_last in range(2):
            for index in range(bar_start, bar_stop):
                if _is_in_selected_part(positions, index, is_moved) == is_last:
                    _copy_position(positions, index, out, count)
                    count += 1
        bar_start = bar_stop


@compile_inline
def _write_infill_state(
    positions: Positions, start: int, gap_bars: int, is_hidden: NDArray, out: Positions
) -> int:
    """Write a state with a lookahead, as `append_lookahead` does, and return its size.

    It has `positions` before `start`, and the bars from `gap_bars` after that of `start` on. The
    parts on the channels marked in `is_hidden` are left out.
    """
    size = 0
    for index in range(start):
        _copy_position(positions, index, out, size)
        size += not _is_in_selected_part(positions, index, is_hidden)
    for column in range(_COLUMN_COUNT):
        out[size, column] = 0
    out[size, KIND], out[size, NUMBER] = LOOKAHEAD, gap_bars
    out[size, SPAN] = gap_bars + (positions[start, KIND] == BAR_START)
    size += 1
    bar_distance, whole_bars_size, max_size = 0, size, size + MAX_HISTORY_POSITIONS
    for index in range(start + 1, len(positions)):
        if positions[index, KIND] == BAR_START:
            bar_distance, whole_bars_size = bar_distance + 1, size
        if bar_distance >= gap_bars and not _is_in_selected_part(positions, index, is_hidden):
            if size == max_size:
                return whole_bars_size
            _copy_position(positions, index, out, size)
            size += 1
    return size


@compile_inline
def _arrange_infill(
    example: Any, buffers: NDArray, channel_tables: NDArray, length: int, random: Any
) -> int:
    """Make an example in which some parts come last in each bar, and bars after a gap are known.

    Read `buffers[0]`, and write its reordering and the state to the others. Return the state size.
    """
    positions = buffers[0, : example.read_stop - example.read_start]
    is_selected, channels = channel_tables[0], channel_tables[1]
    start = example.start - example.read_start
    window = positions[start : start + length]
    playing_count = _shuffle_channels(window, 2 * DRUM_KIT, random, is_selected, channels)
    selected_count = _choose(_INFILL_PART_COUNTS, random)
    for index in range(selected_count, playing_count):
        is_selected[channels[index]] = False
    reordered = buffers[1, : len(positions)]
    _move_parts_last(positions, is_selected, reordered)
    if playing_count > selected_count and random.random() < _ADDED_PART_SHARE:
        example.start = example.body_start
    else:  # The selected parts stay in the state.
        for index in range(playing_count):
            is_selected[channels[index]] = False
    start, gap_bars = example.start - example.read_start, _choose(_INFILL_GAP_BARS, random)
    return _write_infill_state(reordered, start, gap_bars, is_selected, buffers[2])


@compile_inline
def _swap_channels(state: Positions, channel_tables: NDArray, random: Any) -> None:
    """Permute the channels that have pitched notes."""
    new_channels, shuffled = channel_tables[0], channel_tables[1]
    _shuffle_channels(state, DRUM_KIT - 1, random, new_channels, shuffled)
    count = 0
    for channel in range(CHANNEL_COUNT):
        is_present = new_channels[channel]
        new_channels[channel] = shuffled[count] if is_present else channel
        count += is_present
    for index in range(len(state)):
        if _is_in_part(state[index, KIND]):
            state[index, CHANNEL] = new_channels[state[index, CHANNEL]]
        if state[index, KIND] == PART_START:
            state[index, NUMBER] = state[index, CHANNEL] % 128


@compile_inline
def _alter_state(state: Positions, channel_tables: NDArray, random: Any) -> int:
    """Change the music around a window against the window's controls. Return the state's new size.

    In real music, controls seldom contradict the past. A model trained on that alone ignores a
    user who asks for other chords, or for another density, register or velocity.
    """
    alteration = _choose(_ALTERATIONS, random)
    if alteration == _SWAP_CHANNELS:
        _swap_channels(state, channel_tables, random)
        return len(state)
    is_selected = channel_tables[0]
    for channel in range(CHANNEL_COUNT):
        is_selected[channel] = alteration == _TRANSPOSE or random.random() < 0.5
    semitones = _choose(
        _STATE_TRANSPOSITIONS if alteration == _TRANSPOSE else _OCTAVE_SHIFTS, random
    )
    velocity_shift = _choose(_VELOCITY_SHIFTS, random)
    kept_steps = _choose(_THINNING_STEPS, random)
    size = 0
    for index in range(len(state)):
        position = state[index]
        if position[KIND] == NOTE_ON and is_selected[position[CHANNEL]]:
            if alteration == _THIN_PARTS and position[GRID_STEP] % kept_steps:
                continue
            if alteration != _THIN_PARTS and position[INSTRUMENT] < DRUM_KIT:
                position[NUMBER] = min(max(position[NUMBER] + semitones, 1), 127)
            if alteration == _SHIFT_PARTS:
                position[VALUE] = min(max(position[VALUE] + velocity_shift, 1), 127)
        _copy_position(state, index, state, size)
        size += 1
    return size


@compile_inline
def _append_body(buffer: Positions, state_size: int, body: Positions, window_index: int) -> int:
    """Write `body` after the whole bars of history in `buffer`, and return their position count.

    `buffer` starts with the state of a window that begins at `window_index` of `body`.
    """
    history_size = 0
    while history_size < state_size and buffer[history_size, KIND] != LOOKAHEAD:
        history_size += 1
    history_size = max(history_size - window_index, 0)
    for index in range(len(body)):
        _copy_position(body, index, buffer, history_size + index)
    return history_size


@compile_inline
def _read_bar_controls(example: Any, stored_bars: NDArray, random: Any, out: NDArray) -> None:
    """Copy the controls of the bars of `example`, transposed like it, and hide some in all bars."""
    keys, chords = (
        _TRANSPOSED_KEYS[example.semitones % 12],
        _TRANSPOSED_CHORDS[example.semitones % 12],
    )
    hides_key = random.random() < example.hiding_probability
    hides_bars_left = random.random() < example.hiding_probability
    hides_chords = random.random() < example.hiding_probability
    for index in range(example.bar_count):
        stored, bar = stored_bars[example.first_bar + index], out[index]
        bar.key = UNSPECIFIED if hides_key else keys[stored.key + 1]
        bar.bars_left = UNSPECIFIED if hides_bars_left else stored.bars_left
        bar.next_chord = chords[stored.next_chord + 1]
        for step in range(len(bar.chords)):
            bar.chords[step] = UNSPECIFIED if hides_chords else chords[stored.chords[step] + 1]
            bar.basses[step] = keys[stored.basses[step] + 1]


@compile_inline
def _count_part_starts(positions: Positions) -> int:
    count = 0
    for index in range(len(positions)):
        count += positions[index, KIND] == PART_START
    return count


@compile_kernel
def _assemble_examples(
    store: tuple[NDArray, NDArray, NDArray, NDArray],
    examples: NDArray,
    random: np.random.Generator,
    buffers: NDArray[np.int32],
    channel_tables: NDArray[np.int64],
    seen_hashes: NDArray[np.uint64],
    bars: NDArray,
    part_bars: NDArray,
    part_bar_fields: NDArray[np.int32],
    outputs: tuple[NDArray, NDArray, NDArray, NDArray, NDArray],
) -> None:
    """Fill the zeroed `outputs` of `assemble_examples`.

    The arguments from `buffers` to `part_bars` are scratch space, and `part_bar_fields` is a view
    of `part_bars`, whose first fields are the `PART_CONTROLS`.
    """
    position_bytes, spans, stored_bars, roles = store
    rows, mask, states, state_mask, controls = outputs
    length = rows.shape[1]
    for example_index in range(len(examples)):
        example = examples[example_index]
        origin = example.read_start
        positions = buffers[0, : example.read_stop - origin]
        _copy_positions(position_bytes[origin : example.read_stop], positions)
        for index in range(len(positions)):
            positions[index, SPAN] = spans[np.uintp(origin + index)]
        if example.is_augmented:
            shift_pitches(positions, example.semitones)
            shift_velocities(positions, example.velocity_shift)
            scale_tempos(positions, example.stretch_factor)

        # Without infill, the state is the start of `positions`, and is altered there.
        state, state_size = positions, example.start - origin
        if example.is_infill:
            state_size = _arrange_infill(example, buffers, channel_tables, length, random)
            positions, state = buffers[1], buffers[2]
        if example.is_altered:
            state_size = _alter_state(state[:state_size], channel_tables, random)
        padding = states.shape[1] - state_size
        _copy_positions(state[:state_size], states[example_index, padding:])
        state_mask[example_index, padding:] = True

        body = positions[example.body_start - origin : example.body_stop - origin]
        window_index = example.start - example.body_start
        window_size = min(len(body) - window_index, length)
        _copy_positions(body[window_index : window_index + window_size], rows[example_index])
        rows[example_index, window_size:, KIND] = BAR_START
        mask[example_index, :window_size] = True
        if not example.is_planned:
            continue

        # Novelty is judged against the whole bars before the window.
        history_size = _append_body(state, state_size, body, window_index)
        measured = state[: history_size + len(body)]
        body = measured[history_size:]
        part_count, body_part_count = _count_part_starts(measured), _count_part_starts(body)
        hash_table = seen_hashes[: _get_hash_capacity(part_count)]
        hash_table[:] = 0
        write_part_bars(measured, roles[example.piece], hash_table, part_bars)
        for index in range(part_count - body_part_count, part_count):
            for control in range(len(PART_CONTROLS)):
                if random.random() < example.hiding_probability:
                    part_bar_fields[index, control] = UNSPECIFIED
        _read_bar_controls(example, stored_bars, random, bars)
        write_control_features(
            body[: window_index + window_size],
            bars,
            part_bars[part_count - body_part_count :],
            controls[example_index, :window_size],
        )
