"""The state of a `RowTracker`, for a piece and each of its channels, and how a row updates it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.jit import compile_inline, compile_kernel
from ...tokens.actions import ALL_KEYS_UP, ALL_SILENT, KEY_DOWN, KEY_UP, get_action
from ...tokens.events import (
    CHANNEL_COUNT,
    CONTROL_CHANGE,
    DRUM_KIT,
    END,
    KEY_SIGNATURE,
    MAX_DENOMINATOR_LOG2,
    NOTE_ON,
    POLYTOUCH,
    TEMPO,
    TIME_SIGNATURE,
)
from ...tokens.row_columns import (
    AGE_TICKS,
    CHANNEL,
    COLUMN_COUNT,
    DATA1,
    DATA2,
    DELTA_TICKS,
    EVENT,
    INSTRUMENT,
)
from ...tokens.tempo import decode_tempo

RECENT_PITCH_COUNT = 6
"""How many of a channel's latest note-ons a pitch is related to."""
CHANNEL_SLOT_COUNT = 16
"""The channels of one port. Those of other ports share their slots."""
META_CHANNEL = CHANNEL_COUNT
"""The index of the channel state for events that have no channel."""
CLOCK_ORIGIN = 2**48
"""The first tick and row index, so that the 0 in a new state is far in the past."""
PITCH_BANK, CONTROLLER_BANK, OTHER_BANK = range(3)
"""A *key* is a row's `data1`. Each of these groups of events has its own table of keys."""
MATCH_STRENGTH_COUNT = 17
_HISTORY_SIZE = 256
"""A lag match lies fewer than this many rows back."""
_RELEASED, _HELD_DRUM, _HELD_PITCH = range(3)

CHANNEL_DTYPE = np.dtype(
    [
        # The latest row of each bank and key:
        ("key_ticks", "i8", (3, 128)),
        ("key_rows", "i8", (3, 128)),
        ("key_values", "u1", (3, 128)),
        ("held_keys", "u1", (128,)),  # `_RELEASED`, `_HELD_DRUM` or `_HELD_PITCH`.
        ("event_values", "u1", (END + 1,)),  # The latest `data2` of each event type.
        ("recent_pitches", "u1", (RECENT_PITCH_COUNT,)),  # Plus 1, most recent first.
        *((name, "i8") for name in ("last_tick", "onset_tick", "voice_count", "instrument")),
    ],
    align=True,
)
PIECE_DTYPE = np.dtype(
    [
        *((name, "i8") for name in ("tick", "row", "ppq", "tempo", "key_signature")),
        *((name, "i8") for name in ("voice_count", "last_channel", "max_channel")),
        *((name, "i8") for name in ("meter_tick", "numerator", "denominator_log2")),
        *((name, "i8", (128,)) for name in ("pitch_ticks", "pitch_voice_counts")),
        *((name, "i8", (12,)) for name in ("chroma_ticks", "chroma_voice_counts")),
        *((name, "i8", (CHANNEL_SLOT_COUNT,)) for name in ("slot_ticks", "slot_voice_counts")),
        ("history", "i8", (_HISTORY_SIZE, COLUMN_COUNT)),  # A ring buffer of rows.
        ("lag_similarities", "i8", (_HISTORY_SIZE,)),
        *((name, "i8") for name in ("history_count", "best_lag")),
    ]
)


@compile_inline
def get_key_bank(event: int) -> int:
    if event <= POLYTOUCH:
        return PITCH_BANK
    return CONTROLLER_BANK if event == CONTROL_CHANGE else OTHER_BANK


@compile_inline
def get_channel_index(row: NDArray) -> int:
    """Return the index of the channel state to which `row` belongs."""
    return row[CHANNEL] if row[EVENT] < TEMPO else META_CHANNEL


@compile_kernel
def apply_row(piece: Any, channels: NDArray, row: NDArray, tick: int) -> None:
    """Update the keys, voices, tempo, meter and key signature with `row`, which is at `tick`."""
    event, key, value = row[EVENT], row[DATA1], row[DATA2]
    channel_index, instrument = row[CHANNEL], row[INSTRUMENT]
    channel, bank = channels[get_channel_index(row)], get_key_bank(event)
    piece.row += 1
    channel.last_tick = tick
    channel.event_values[event] = value
    if bank != PITCH_BANK or event == NOTE_ON:
        channel.key_ticks[bank, key] = tick
        channel.key_rows[bank, key] = piece.row
        channel.key_values[bank, key] = value
    if event < TEMPO:
        channel.instrument = instrument
        piece.last_channel = channel_index
        piece.max_channel = max(piece.max_channel, channel_index)
        piece.slot_ticks[channel_index % CHANNEL_SLOT_COUNT] = tick

    action = get_action(event, key, value)
    if action == KEY_DOWN:
        key_state = _HELD_DRUM if instrument >= DRUM_KIT else _HELD_PITCH
        _set_key_state(piece, channels, channel_index, key, key_state)
        channel.onset_tick = tick
        if key_state == _HELD_PITCH:
            piece.pitch_ticks[key] = piece.chroma_ticks[key % 12] = tick
            for age in range(RECENT_PITCH_COUNT - 1, 0, -1):
                channel.recent_pitches[age] = channel.recent_pitches[age - 1]
            channel.recent_pitches[0] = key + 1
    elif action == KEY_UP:
        _set_key_state(piece, channels, channel_index, key, _RELEASED)
    elif action in (ALL_KEYS_UP, ALL_SILENT):
        for pitch in range(128):
            _set_key_state(piece, channels, channel_index, pitch, _RELEASED)
    elif event == TEMPO:
        piece.tempo = decode_tempo(key, value, 0)
    elif event == TIME_SIGNATURE and key > 0 and value <= MAX_DENOMINATOR_LOG2:
        piece.meter_tick, piece.numerator, piece.denominator_log2 = tick, key, value
    elif event == KEY_SIGNATURE:
        piece.key_signature = 1 + min(key, 14) + 15 * min(value, 1)


@compile_inline
def _set_key_state(piece: Any, channels: NDArray, channel_index: int, key: int, state: int) -> None:
    """Press or release `key`, and update every count of voices."""
    channel = channels[channel_index]
    old_state = channel.held_keys[key]
    channel.held_keys[key] = state
    voice_change = int(state != _RELEASED) - int(old_state != _RELEASED)
    pitch_change = int(state == _HELD_PITCH) - int(old_state == _HELD_PITCH)
    channel.voice_count += voice_change
    piece.voice_count += voice_change
    piece.slot_voice_counts[channel_index % CHANNEL_SLOT_COUNT] += voice_change
    piece.pitch_voice_counts[key] += pitch_change
    piece.chroma_voice_counts[key % 12] += pitch_change
    if pitch_change < 0 and piece.pitch_voice_counts[key]:
        # The age of a pitch is that of its latest note that is still held.
        piece.pitch_ticks[key] = 0
        for other in channels[: piece.max_channel + 1]:
            if other.held_keys[key] == _HELD_PITCH:
                onset_tick = other.key_ticks[PITCH_BANK, key]
                piece.pitch_ticks[key] = max(piece.pitch_ticks[key], onset_tick)


@compile_inline
def update_lag_match(piece: Any, row: NDArray) -> None:
    """Append `row` to the history, and find the lag at which the latest rows repeat best.

    A lag's similarity is an exponential moving average of up to 4 points a row, scaled by 512.
    """
    similarities = piece.lag_similarities
    piece.best_lag = 0
    for lag in range(1, min(piece.history_count + 1, _HISTORY_SIZE)):
        earlier = piece.history[(piece.history_count - lag) % _HISTORY_SIZE]
        is_comparable = earlier[EVENT] == row[EVENT] and earlier[CHANNEL] == row[CHANNEL]
        points = 1 + 2 * (earlier[DATA1] == row[DATA1]) + (earlier[DELTA_TICKS] == row[DELTA_TICKS])
        similarities[lag] += 64 * points * is_comparable - (similarities[lag] + 7) // 8
        if similarities[lag] > similarities[piece.best_lag]:
            piece.best_lag = lag
    for column in range(COLUMN_COUNT):
        piece.history[piece.history_count % _HISTORY_SIZE, column] = row[column]
    piece.history_count += 1


@compile_inline
def get_lag_match(piece: Any) -> tuple[NDArray, int]:
    """Return the next row if the music repeats at the best lag, and the strength of that match."""
    row = piece.history[(piece.history_count - piece.best_lag) % _HISTORY_SIZE]
    return row, piece.lag_similarities[piece.best_lag] // 128


@compile_kernel
def restore_states(pieces: NDArray, channels: NDArray, states: NDArray, mask: NDArray) -> None:
    """Apply the (B, S, 6) rows of `states` for which `mask` is true, each at its age."""
    for piece_index in range(len(pieces)):
        for index in range(states.shape[1]):
            if mask[piece_index, index]:
                row = states[piece_index, index]
                tick = CLOCK_ORIGIN - row[AGE_TICKS]
                apply_row(pieces[piece_index], channels[piece_index], row, tick)
