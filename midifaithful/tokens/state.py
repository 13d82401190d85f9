"""The state at a row: the earlier rows that are still active there.

A state is an (S, 6) array of those rows in their original order, so playing it configures a
synthesizer as the piece did. Its last column is each row's age in ticks at the last row before the
window, so it contains no information about the window itself.
"""

import numpy as np
from numpy.typing import NDArray

from ..io.validation import validate_integer
from ..kernels.jit import compile_inline, compile_kernel
from .actions import (
    ALL_KEYS_UP,
    ALL_SILENT,
    KEY_UP,
    LIFT_PEDALS,
    MOVE_SOSTENUTO,
    MOVE_SUSTAIN,
    get_action,
)
from .controllers import (
    BANK,
    BANK_FINE,
    DATA_ENTRY,
    DATA_ENTRY_FINE,
    DECREMENT,
    INCREMENT,
    NRPN_FINE,
    PEDAL_DOWN,
    RPN,
    SOSTENUTO,
    SUSTAIN,
)
from .events import (
    CHANNEL_COUNT,
    CONTROL_CHANGE,
    DRUM_KIT,
    END,
    MAX_TICK,
    NOTE_OFF,
    NOTE_ON,
    POLYTOUCH,
    PROGRAM_CHANGE,
    TEMPO,
    TEMPO_FINE,
)
from .piece import Tokens
from .row_columns import (
    ABSOLUTE_TICK,
    AGE_TICKS,
    CHANNEL,
    COLUMN_COUNT,
    DATA1,
    DATA2,
    DELTA_TICKS,
    EVENT,
    INSTRUMENT,
    MESSAGE_COLUMN_COUNT,
    Rows,
    StateRows,
)

EMPTY_STATE = np.empty((0, COLUMN_COUNT), np.int64)

_NONE = -1
_CHUNK_ROWS = 1 << 14
_SETTING_KEY_BITS = 20

# The columns of the tables in `find_active_rows`.
_SLOT_KEY, _SLOT_ROW = range(2)
_RELEASE_ROW, _PRESSURE_ROW = range(2)  # The dependencies of a note-on.
_FINE_TEMPO_ROW = 0  # The dependency of a tempo.
_LSB, _MSB = range(2)  # The dependencies of a program change or a data entry, and selector rows.
_BANK_LSB, _BANK_MSB = 2, 3  # Further selector rows, after those of the parameter number.
_SUSTAIN_ROW, _SOSTENUTO_ROW = range(2)


def state_at(tokens: Tokens, row: int) -> StateRows:
    """Return the state before `row`. For many rows of one piece, `advance_state` is faster."""
    row = validate_integer("row", row, 0, len(tokens))
    return advance_state(EMPTY_STATE, np.column_stack(tokens[:row].columns()))


def advance_state(state: NDArray[np.integer], rows: NDArray[np.integer]) -> StateRows:
    """Return the state after playing (N, 6) `rows` from `state`, in time linear in their sizes."""
    for start in range(0, len(rows), _CHUNK_ROWS):
        combined = np.concatenate((state, rows[start : start + _CHUNK_ROWS]), dtype=np.int64)
        state = _compute_state(np.ascontiguousarray(combined), len(state))
    return state.astype(np.int64)


@compile_kernel
def _compute_state(rows: NDArray[np.int64], state_length: int) -> StateRows:
    """Return the state after `rows`: `state_length` state rows, then rows with delta ticks.

    The last column of `rows` is overwritten.
    """
    messages = np.empty((len(rows), MESSAGE_COLUMN_COUNT), np.uint8)
    current_tick = 0
    for row in range(len(rows)):
        for column in range(MESSAGE_COLUMN_COUNT):
            messages[row, column] = rows[row, column]
        if row < state_length:
            rows[row, ABSOLUTE_TICK] = -rows[row, AGE_TICKS]
        else:
            current_tick += rows[row, DELTA_TICKS]
            rows[row, ABSOLUTE_TICK] = current_tick
    active_rows = find_active_rows(messages)
    state = np.empty((len(active_rows), COLUMN_COUNT), np.int64)
    for index, row in enumerate(active_rows):
        for column in range(MESSAGE_COLUMN_COUNT):
            state[index, column] = rows[row, column]
        state[index, AGE_TICKS] = min(current_tick - rows[row, ABSOLUTE_TICK], MAX_TICK)
    return state


def playable(window: Tokens, state: NDArray[np.integer]) -> Tokens:
    """Return `window` as a standalone piece that starts with `state` and leaves no note sounding.

    Unless the window has the `END` row, keys and pedals are released a quarter note after it.
    """
    rows = window.stack()
    setup_rows = make_setup_rows(state)
    has_end_row = len(rows) > 0 and rows[-1, EVENT] == END
    releases = EMPTY_STATE if has_end_row else _make_release_rows(advance_state(setup_rows, rows))
    releases[:1, DELTA_TICKS] = window.ppq
    return Tokens.from_stack(np.concatenate((setup_rows, rows, releases)), window.ppq)


def make_setup_rows(state: NDArray[np.integer]) -> Rows:
    """Return the rows that restore `state`, all with a delta of 0 ticks."""
    # A drum note does not sustain, so repeating an earlier one would add a hit.
    is_drum_note = (state[:, EVENT] == NOTE_ON) & (state[:, INSTRUMENT] >= DRUM_KIT)
    is_past_drum_note = is_drum_note & (state[:, AGE_TICKS] > 0)
    rows = state.compress(~is_past_drum_note, 0).astype(np.int64, copy=False)
    rows[:, DELTA_TICKS] = 0
    return rows


def _make_release_rows(state: StateRows) -> Rows:
    """Return the rows that release every key and pedal that is down in `state`."""
    releases = {}
    for event, data1, data2, channel, instrument, _ in state.tolist():
        is_pedal = event == CONTROL_CHANGE and data1 in (SUSTAIN, SOSTENUTO)
        if event <= NOTE_OFF or is_pedal:
            release_event = CONTROL_CHANGE if is_pedal else NOTE_OFF
            is_down = data2 >= PEDAL_DOWN if is_pedal else event == NOTE_ON
            release_row = [release_event, data1, 0, channel, instrument, 0]
            releases[release_event, data1, channel] = release_row if is_down else None
    return np.array([row for row in releases.values() if row], np.int64).reshape(-1, COLUMN_COUNT)


@compile_kernel
def find_active_rows(messages: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Return the indexes of the (N, 5) `messages` that are still active after the last one.

    These are the latest row for each setting and each sounding key, with their dependencies: the
    bank of a program, the number of a parameter, the fine row of a tempo, the pressure of a note,
    and the note-off of a note that a pedal holds.
    """
    row_count = len(messages)
    slot_count = 16
    while slot_count < 2 * row_count:
        slot_count *= 2
    latest = np.full((slot_count, 2), _NONE)  # A hash table from setting keys to rows.
    dependencies = np.full((row_count, 2), _NONE)
    # For each channel, the rows that pressed its pedals, or `row_count` for a pedal that is up.
    press_rows = np.full((CHANNEL_COUNT, 2), row_count)
    # For each channel, the rows that selected its parameter number and its bank.
    selector_rows = np.full((CHANNEL_COUNT, 4), _NONE)
    for row in range(row_count):
        event, data1, data2, channel = _read_message(messages, row)
        event = NOTE_OFF if get_action(event, data1, data2) == KEY_UP else event
        key = _make_setting_key(event, channel, data1 if event in (NOTE_ON, CONTROL_CHANGE) else 0)
        if event in (NOTE_OFF, POLYTOUCH):
            note_row = _find_note_on_row(latest, channel, data1)
            if note_row != _NONE and dependencies[note_row, _RELEASE_ROW] == _NONE:
                dependencies[note_row, _RELEASE_ROW if event == NOTE_OFF else _PRESSURE_ROW] = row
        elif event == TEMPO_FINE:
            if row > 0 and messages[row - 1, EVENT] == TEMPO:
                dependencies[row - 1, _FINE_TEMPO_ROW] = row
        elif event != END:
            if event == PROGRAM_CHANGE:
                dependencies[row, _LSB] = selector_rows[channel, _BANK_LSB]
                dependencies[row, _MSB] = selector_rows[channel, _BANK_MSB]
            elif event == CONTROL_CHANGE:
                parameter_id = _apply_control_change(
                    messages, row, latest, dependencies, press_rows, selector_rows
                )
                key |= parameter_id << _SETTING_KEY_BITS
            slot = _find_slot(latest, key)
            latest[slot, _SLOT_KEY] = key
            latest[slot, _SLOT_ROW] = row

    # The extra last entry absorbs the writes to the indexes `_NONE` and `row_count`.
    is_active = np.full(row_count + 1, 0)
    for row in latest[:, _SLOT_ROW]:
        if row == _NONE:
            continue
        sustain_row = press_rows[messages[row, CHANNEL], _SUSTAIN_ROW]
        sostenuto_row = press_rows[messages[row, CHANNEL], _SOSTENUTO_ROW]
        release_row = dependencies[row, _RELEASE_ROW]
        if messages[row, EVENT] == NOTE_ON and release_row != _NONE:
            is_held = sustain_row < release_row or row < sostenuto_row < release_row
            if release_row == row or not is_held:
                continue
        elif messages[row, EVENT] == CONTROL_CHANGE:
            is_active[sustain_row] = is_active[sostenuto_row] = 1
        is_active[row] = 1
        for column in range(2):
            is_active[dependencies[row, column]] = 1

    active_rows = is_active  # Compacted in place.
    active_count = 0
    for row in range(row_count):
        if is_active[row]:
            active_rows[active_count] = row
            active_count += 1
    return active_rows[:active_count]


@compile_inline
def _apply_control_change(
    messages: NDArray,
    row: int,
    latest: NDArray,
    dependencies: NDArray,
    press_rows: NDArray,
    selector_rows: NDArray,
) -> int:
    """Update the tables of `find_active_rows` for the control change at `row`.

    Return an id of the RPN or NRPN parameter that it sets, or 0 if it sets none.
    """
    _, controller, value, channel = _read_message(messages, row)
    action = get_action(CONTROL_CHANGE, controller, value)
    if action in (MOVE_SUSTAIN, MOVE_SOSTENUTO):
        pedal = _SOSTENUTO_ROW if action == MOVE_SOSTENUTO else _SUSTAIN_ROW
        if value >= PEDAL_DOWN:
            press_rows[channel, pedal] = min(press_rows[channel, pedal], row)
        else:
            press_rows[channel, pedal] = len(messages)
    elif controller in (BANK, BANK_FINE):
        selector_rows[channel, _BANK_LSB if controller == BANK_FINE else _BANK_MSB] = row
    elif NRPN_FINE <= controller <= RPN:
        selector_rows[channel, _MSB if controller % 2 else _LSB] = row
    elif controller in (DATA_ENTRY, DATA_ENTRY_FINE, INCREMENT, DECREMENT):
        parameter_id = 0
        for byte in range(_LSB, _MSB + 1):
            selector_row = dependencies[row, byte] = selector_rows[channel, byte]
            parameter_id <<= 14
            if selector_row != _NONE:
                _, selector, number, _ = _read_message(messages, selector_row)
                parameter_id |= selector << 7 | number
        return parameter_id
    elif action == LIFT_PEDALS:
        press_rows[channel, _SUSTAIN_ROW] = press_rows[channel, _SOSTENUTO_ROW] = len(messages)
        selector_rows[channel, _LSB] = selector_rows[channel, _MSB] = row
    elif action in (ALL_KEYS_UP, ALL_SILENT):
        for pitch in range(128):
            note_row = _find_note_on_row(latest, channel, pitch)
            if note_row != _NONE and action == ALL_SILENT:
                # A self-reference marks a note that no pedal can hold.
                dependencies[note_row, _RELEASE_ROW] = note_row
            elif note_row != _NONE and dependencies[note_row, _RELEASE_ROW] == _NONE:
                dependencies[note_row, _RELEASE_ROW] = row
    return 0


@compile_inline
def _read_message(messages: NDArray, row: int) -> tuple:
    """Return the event, data1, data2 and channel of `row`, widened to int64."""
    return (
        np.int64(messages[row, EVENT]),
        np.int64(messages[row, DATA1]),
        np.int64(messages[row, DATA2]),
        np.int64(messages[row, CHANNEL]),
    )


@compile_inline
def _make_setting_key(event: int, channel: int, number: int) -> int:
    """Return a key of `_SETTING_KEY_BITS` bits that is equal for rows that replace each other."""
    return event << 16 | channel << 8 | number


@compile_inline
def _find_note_on_row(latest: NDArray, channel: int, pitch: int) -> int:
    """Return the row of the latest note-on of `pitch` on `channel`, or `_NONE`."""
    return latest[_find_slot(latest, _make_setting_key(NOTE_ON, channel, pitch)), _SLOT_ROW]


@compile_inline
def _find_slot(table: NDArray, key: int) -> int:
    """Return the slot of `key` in a hash table with linear probing, or the empty slot for it."""
    mask = len(table) - 1
    # Knuth's multiplicative hash. The prime modulus keeps the product within 63 bits.
    slot = ((key % 1_000_000_007) * 2_654_435_761 >> 24) & mask
    while table[slot, _SLOT_KEY] != _NONE and table[slot, _SLOT_KEY] != key:
        slot = (slot + 1) & mask
    return slot
