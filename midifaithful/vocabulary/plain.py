"""Encodes rows as plain ids (the ids of `table`, before BPE merges), and decodes them.

The encoder and the decoder update the same context, which predicts a row's value and instrument.
A row's `number` is its `data1` and its `value` is its `data2`. A pitch bend has them swapped, so
that its most significant bits are in the event id. A held note's `key` is `channel << 7 | pitch`,
and its `rank` is 0 for the latest note-on, 1 for the one before, etc. A cycle is `BEATS_PER_CYCLE`
quarter notes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel
from ..tokens import row_columns
from ..tokens.columns import Columns
from ..tokens.events import (
    CHANNEL_COUNT,
    CONTROL_CHANGE,
    DEFAULT_INSTRUMENTS,
    DRUM_CHANNEL,
    DRUM_KIT,
    END,
    MAX_TICK,
    NOTE_OFF,
    NOTE_ON,
    PITCH_BEND,
    PROGRAM_CHANGE,
    TEMPO,
    TIME_SIGNATURE,
)
from .table import (
    BEATS_PER_CYCLE,
    CHANNEL,
    CLOCK,
    CONTROLLER_DELTA,
    CONTROLLER_DELTA_COUNT,
    CONTROLLER_VALUE,
    EVENT,
    FREQUENT_CONTROLLERS,
    GRID_STEP,
    GRID_STEPS_PER_BEAT,
    GRID_STEPS_PER_CYCLE,
    HUGE_WAIT,
    HUGE_WAIT_DIGITS,
    INSTRUMENT,
    KIND_BY_ID,
    LONG_WAIT,
    LONG_WAIT_COUNT,
    MAX_CONTROLLER_DELTA,
    MAX_HELD_NOTES,
    PPQ_HIGH,
    PPQ_LOW,
    RELEASE,
    VALUE,
    WAIT,
    WAIT_BASE,
    WAIT_BITS,
    WAIT_RELEASE,
    WAIT_RELEASE_RANKS,
    WAIT_RELEASE_TICKS,
)

DEFAULT_PPQ = 480
_MIN_ON_GRID_FRACTION = 0.4
_MAX_IDS_PER_ROW = 5 + HUGE_WAIT_DIGITS
_NONE = -1
_META_SLOT = CHANNEL_COUNT
"""The context has a slot for each channel, and this one for the events without a channel."""

_CONTEXT_DTYPE = np.dtype(
    [
        ("held_keys", "i4", (MAX_HELD_NOTES,)),  # `channel << 7 | pitch`, the oldest first.
        ("held_count", "i8"),
        ("instruments", "u1", (_META_SLOT + 1,)),
        ("values", "u1", (_META_SLOT + 1, END + 1)),  # The last value by slot and event.
        ("controller_values", "u1", (_META_SLOT + 1, len(FREQUENT_CONTROLLERS))),
        ("drum_velocities", "u1", (128,)),  # The last velocity by drum key.
    ],
    align=True,
)
_INITIAL_CONTEXT = np.zeros(1, _CONTEXT_DTYPE)
_INITIAL_CONTEXT["instruments"][0, :_META_SLOT] = DEFAULT_INSTRUMENTS
_INITIAL_CONTEXT["values"][0, :, NOTE_ON] = 64
_INITIAL_CONTEXT["values"][0, :, TIME_SIGNATURE] = 2
_INITIAL_CONTEXT["drum_velocities"] = 64
_FREQUENT_INDEXES = np.full(128, _NONE)
"""Each controller's index in `FREQUENT_CONTROLLERS`."""
_FREQUENT_INDEXES[FREQUENT_CONTROLLERS] = np.arange(len(FREQUENT_CONTROLLERS))


def create_context() -> NDArray[np.void]:
    """Return the context before the first row, as an array of one record."""
    return _INITIAL_CONTEXT.copy()


@compile_kernel
def should_use_grid(columns: Columns, ppq: int, start_tick: int) -> bool:
    """Return whether enough notes start on a grid step for grid ids to be better than waits."""
    event, _, _, _, _, delta_ticks = columns
    current_tick = start_tick
    note_count = on_grid_count = 0
    for row in range(len(event)):
        current_tick += int(delta_ticks[row])
        if event[row] == NOTE_ON:
            note_count += 1
            on_grid_count += _find_grid_step(current_tick, ppq) >= 0
    return on_grid_count > _MIN_ON_GRID_FRACTION * note_count and ppq > 2 * GRID_STEPS_PER_BEAT


@compile_kernel
def encode_rows(
    columns: Columns, ppq: int, start_tick: int, use_grid: bool, context_array: NDArray
) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Encode N rows whose first delta counts from the absolute `start_tick`.

    `use_grid` allows grid step ids. `context_array`, from `create_context`, is updated in place.
    Return the ids, and N + 1 offsets into them: the start of each row, and the end of the last.
    """
    events, data1, data2, channels, instruments, delta_ticks = columns
    ids = np.empty(_MAX_IDS_PER_ROW * (len(events) + 1), np.int32)
    row_offsets = np.empty(len(events) + 1, np.int64)
    context = context_array[0]
    cycle_ticks = BEATS_PER_CYCLE * ppq

    count = _append_id(ids, 0, PPQ_HIGH + (ppq >> 7), True)
    count = _append_id(ids, count, PPQ_LOW + (ppq & 127), ppq & 127 > 0)
    current_tick = start_tick % cycle_ticks if use_grid else 0
    count = _append_wait(ids, count, current_tick)
    count = _append_id(ids, count, CLOCK, current_tick > 0)

    current_channel = 0
    for row in range(len(events)):
        row_offsets[row] = count
        event, number, value = int(events[row]), int(data1[row]), int(data2[row])
        channel, instrument, delta = int(channels[row]), instruments[row], int(delta_ticks[row])
        slot = channel if event < TEMPO else _META_SLOT
        rank = _find_held_rank(context, channel << 7 | number) if event == NOTE_OFF else _NONE

        current_tick += delta
        may_use_grid = use_grid and 0 < delta <= cycle_ticks
        step = _find_grid_step(current_tick, ppq) if may_use_grid else _NONE
        is_wait_release = (
            step < 0 and 0 < delta <= WAIT_RELEASE_TICKS and 0 <= rank < WAIT_RELEASE_RANKS
        )
        if step >= 0:
            count = _append_id(ids, count, GRID_STEP + step, True)
        elif not is_wait_release:
            count = _append_wait(ids, count, delta)

        if rank >= 0:
            wait_release_id = WAIT_RELEASE + (delta - 1) * WAIT_RELEASE_RANKS + rank
            event_id = wait_release_id if is_wait_release else RELEASE + rank
            _pop_held_key(context, rank)
        else:
            expected_channel = current_channel if event < TEMPO else 0
            count = _append_id(ids, count, CHANNEL + channel, channel != expected_channel)
            current_channel = channel if event < TEMPO else current_channel
            if event == PITCH_BEND:
                number, value = value, number
            frequent_index = _FREQUENT_INDEXES[number] if event == CONTROL_CHANGE else _NONE
            if frequent_index >= 0:
                event_id = _encode_frequent_controller(context, slot, frequent_index, value)
                value = _predict_value(context, event, slot, number)  # So no value id follows.
            else:
                event_id = EVENT + 128 * event + number
            _record_event(context, event, slot, number)
        count = _append_id(ids, count, event_id, True)

        predicted_value = _predict_value(context, event, slot, number)
        count = _append_id(ids, count, VALUE + value, value != predicted_value)
        _record_value(context, event, slot, number, value)
        is_new_instrument = instrument != context.instruments[slot]
        count = _append_id(ids, count, INSTRUMENT + instrument, is_new_instrument)
        context.instruments[slot] = instrument
    row_offsets[len(events)] = count
    return ids[:count], row_offsets


@compile_kernel
def decode_ids(ids: NDArray[np.int32], context_array: NDArray) -> tuple[NDArray, NDArray, int]:
    """Decode any plain `ids`, skipping those that are invalid in their context.

    `context_array`, from `create_context`, is updated in place.
    Return the five byte columns as a (5, N) array, the N delta ticks, and the PPQ.
    """
    messages = np.empty((row_columns.MESSAGE_COLUMN_COUNT, len(ids)), np.uint8)
    delta_ticks = np.empty(len(ids), np.uint32)
    context = context_array[0]
    row_count = ppq = current_tick = current_channel = 0
    # These collect the ids that precede the next row's event id.
    pending_ticks = huge_wait_ticks = remaining_digits = 0
    pending_channel = _NONE
    # These describe the last row, which value and instrument ids modify while it is open.
    event = slot = number = 0
    is_open = is_frequent = False
    for plain_id in ids:
        kind = KIND_BY_ID[plain_id]
        argument = plain_id - kind
        if remaining_digits and kind == WAIT:
            huge_wait_ticks = huge_wait_ticks * WAIT_BASE + argument
            remaining_digits -= 1
            pending_ticks += 0 if remaining_digits else huge_wait_ticks
            continue
        remaining_digits = huge_wait_ticks = 0
        if kind == WAIT_RELEASE:
            pending_ticks += argument // WAIT_RELEASE_RANKS + 1
            kind, argument = RELEASE, argument % WAIT_RELEASE_RANKS

        if kind >= VALUE:
            if is_open and kind == INSTRUMENT:
                messages[row_columns.INSTRUMENT, row_count - 1] = argument
                context.instruments[slot] = argument
            elif is_open and not is_frequent:
                value_column = row_columns.DATA1 if event == PITCH_BEND else row_columns.DATA2
                messages[value_column, row_count - 1] = argument
                _record_value(context, event, slot, number, argument)
        elif kind >= EVENT:
            is_open = kind != RELEASE or argument < context.held_count
            if not is_open:
                continue
            is_frequent = kind in (CONTROLLER_VALUE, CONTROLLER_DELTA)
            controller_value = 0
            if kind == RELEASE:
                key = _pop_held_key(context, argument)
                event = NOTE_OFF
                slot = channel = key >> 7
                number = key & 127
            else:
                event = CONTROL_CHANGE if is_frequent else argument >> 7
                if event < TEMPO:
                    current_channel = pending_channel if pending_channel >= 0 else current_channel
                    slot = channel = current_channel
                else:
                    slot = _META_SLOT
                    channel = max(pending_channel, 0)
                if is_frequent:
                    number, controller_value = _decode_frequent_controller(
                        context, slot, kind, argument
                    )
                else:
                    number = argument & 127
                _record_event(context, event, slot, number)
            value = _predict_value(context, event, slot, number)
            _record_value(context, event, slot, number, value)
            value = controller_value if is_frequent else value

            messages[row_columns.EVENT, row_count] = event
            messages[row_columns.DATA1, row_count] = value if event == PITCH_BEND else number
            messages[row_columns.DATA2, row_count] = number if event == PITCH_BEND else value
            messages[row_columns.CHANNEL, row_count] = channel
            messages[row_columns.INSTRUMENT, row_count] = context.instruments[slot]
            delta = min(pending_ticks, MAX_TICK)
            delta_ticks[row_count] = delta
            current_tick += delta
            row_count += 1
            pending_ticks = 0
            pending_channel = _NONE
        elif kind == CHANNEL:
            pending_channel = argument
            is_open = False
        elif kind == GRID_STEP:
            tick = current_tick + pending_ticks
            pending_ticks += _compute_ticks_to_step(tick, argument, ppq or DEFAULT_PPQ)
        elif kind == HUGE_WAIT:
            remaining_digits = HUGE_WAIT_DIGITS
        elif kind >= WAIT:
            pending_ticks += argument if kind == WAIT else argument * WAIT_BASE
        elif kind == CLOCK:
            current_tick += pending_ticks
            pending_ticks = 0
        elif row_count == 0 and kind in (PPQ_HIGH, PPQ_LOW):
            ppq = argument << 7 if kind == PPQ_HIGH else (ppq & ~127) | argument
    return messages[:, :row_count], delta_ticks[:row_count], ppq or DEFAULT_PPQ


@compile_inline
def _append_id(ids: NDArray, count: int, plain_id: int, condition: bool) -> int:
    """Append `plain_id` to the first `count` ids if `condition` holds, and return the new count.

    The id is always written, to avoid a branch.
    """
    ids[np.uintp(count)] = plain_id
    return count + condition


@compile_inline
def _append_wait(ids: NDArray, count: int, ticks: int) -> int:
    """Append the ids of a wait of `ticks`, which are none for 0, and return the new count."""
    if ticks < WAIT_BASE * LONG_WAIT_COUNT:
        count = _append_id(ids, count, LONG_WAIT + ticks // WAIT_BASE, ticks >= WAIT_BASE)
        return _append_id(ids, count, WAIT + ticks % WAIT_BASE, ticks % WAIT_BASE > 0)
    count = _append_id(ids, count, HUGE_WAIT, True)
    for digit in range(HUGE_WAIT_DIGITS - 1, -1, -1):
        count = _append_id(ids, count, WAIT + (ticks >> WAIT_BITS * digit) % WAIT_BASE, True)
    return count


@compile_inline
def _find_grid_step(tick: int, ppq: int) -> int:
    """Return the step of the cycle on which the absolute `tick` lies exactly, or `_NONE`."""
    scaled_tick = np.uint64(tick % 2**58 * GRID_STEPS_PER_BEAT)  # The modulus prevents overflow.
    if scaled_tick % np.uint64(ppq) != 0:
        return _NONE
    return int(scaled_tick // np.uint64(ppq)) % GRID_STEPS_PER_CYCLE


@compile_inline
def _compute_ticks_to_step(tick: int, step: int, ppq: int) -> int:
    """Return the ticks from `tick` to the next occurrence of `step`: from 1 to a full cycle."""
    return (step * ppq // GRID_STEPS_PER_BEAT - tick - 1) % (BEATS_PER_CYCLE * ppq) + 1


@compile_inline
def _encode_frequent_controller(context: Any, slot: int, index: int, value: int) -> int:
    """Return the id that sets `FREQUENT_CONTROLLERS[index]` to `value`, and update `context`."""
    biased_delta = value - context.controller_values[slot, index] + MAX_CONTROLLER_DELTA
    context.controller_values[slot, index] = value
    if 0 <= biased_delta < CONTROLLER_DELTA_COUNT and 0 < value < 127:
        return CONTROLLER_DELTA + CONTROLLER_DELTA_COUNT * index + biased_delta
    return CONTROLLER_VALUE + 128 * index + value


@compile_inline
def _decode_frequent_controller(
    context: Any, slot: int, kind: int, argument: int
) -> tuple[int, int]:
    """Return the controller number and value of the id `kind + argument`, and update `context`."""
    if kind == CONTROLLER_DELTA:
        index = argument // CONTROLLER_DELTA_COUNT
        delta = argument % CONTROLLER_DELTA_COUNT - MAX_CONTROLLER_DELTA
        value = min(max(context.controller_values[slot, index] + delta, 0), 127)
    else:
        index, value = argument >> 7, argument & 127
    context.controller_values[slot, index] = value
    return FREQUENT_CONTROLLERS[index], value


@compile_inline
def _find_held_rank(context: Any, key: int) -> int:
    """Return the rank of the latest held note on `key`, or `_NONE`."""
    for rank in range(context.held_count):
        if context.held_keys[np.uintp(context.held_count - 1 - rank)] == key:
            return rank
    return _NONE


@compile_inline
def _pop_held_key(context: Any, rank: int) -> int:
    """Remove the held note of `rank`, and return its key."""
    context.held_count -= 1
    key = context.held_keys[context.held_count - rank]
    for index in range(context.held_count - rank, context.held_count):
        context.held_keys[np.uintp(index)] = context.held_keys[np.uintp(index + 1)]
    return key


@compile_inline
def _record_event(context: Any, event: int, slot: int, number: int) -> None:
    """Update the held notes for a note-on, or the instrument for a program change."""
    if event == NOTE_ON:
        if context.held_count == MAX_HELD_NOTES:
            _pop_held_key(context, MAX_HELD_NOTES - 1)
        context.held_keys[context.held_count] = slot << 7 | number
        context.held_count += 1
    elif event == PROGRAM_CHANGE:
        context.instruments[slot] = context.instruments[slot] & DRUM_KIT | number


@compile_inline
def _predict_value(context: Any, event: int, slot: int, number: int) -> int:
    """Return the last value of `event` in `slot`, or for a drum note that drum's last velocity."""
    is_drum_note = event == NOTE_ON and slot == DRUM_CHANNEL
    return int(context.drum_velocities[number] if is_drum_note else context.values[slot, event])


@compile_inline
def _record_value(context: Any, event: int, slot: int, number: int, value: int) -> None:
    """Store `value` for later calls of `_predict_value`."""
    context.values[slot, event] = value
    if event == NOTE_ON and slot == DRUM_CHANNEL:
        context.drum_velocities[number] = value
