"""The input features of a row: which notes sound and for how long, the pedal, the beat, and so on.

One kernel computes them for training windows and for each sampled row, so the two cannot disagree.
To add a feature, give it an entry in `ROW_FEATURES` and a line that sets it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.jit import compile_inline, compile_kernel
from ...tokens.controllers import SUSTAIN
from ...tokens.events import DRUM_KIT, END, PROGRAM_CHANGE, TEMPO
from ...tokens.row_columns import (
    CHANNEL,
    DATA1,
    DATA2,
    DELTA_TICKS,
    EVENT,
    INSTRUMENT,
    MESSAGE_COLUMN_COUNT,
)
from ..feature_schema import FeatureSchema, VectorFeature
from ..relations import ABSENT
from .tracker_state import (
    CHANNEL_SLOT_COUNT,
    CONTROLLER_BANK,
    MATCH_STRENGTH_COUNT,
    PITCH_BANK,
    RECENT_PITCH_COUNT,
    apply_row,
    get_channel_index,
    get_key_bank,
    get_lag_match,
    update_lag_match,
)

AGE_CLASS_COUNT = 32
KEY_CLASS_COUNT = 2 * AGE_CLASS_COUNT
"""A key class is an age class or a match strength, with one flag, such as "is held"."""
_FINE_AGE_CLASS_COUNT = 120
_PHASE_COUNT = 48
_DRUM_BANK = 3

FIELD_ORDER = ("event", "channel", "instrument", "data1", "tick", "data2")
"""The fields in the order of prediction. A field's group depends on no later field."""
ROW_FEATURES = FeatureSchema(
    event={"kind": END + 2},
    channel={
        "channel_id": 2 * CHANNEL_SLOT_COUNT,
        "idle_age": AGE_CLASS_COUNT,
        "onset_age": AGE_CLASS_COUNT,
        "channel_voice_count": 16,
    },
    instrument={"program": 256},
    data1={
        "key_id": 4 * 128,
        "pitch_class": 13,
        "key_class": KEY_CLASS_COUNT,
        "key_age": _FINE_AGE_CLASS_COUNT,
        "key_value": 17,
        "lag_match_tick": _FINE_AGE_CLASS_COUNT,
        "lag_match_quality": 2 * MATCH_STRENGTH_COUNT,
    },
    tick={
        "fine_gap": _FINE_AGE_CLASS_COUNT,
        "gap": AGE_CLASS_COUNT,
        "length": _FINE_AGE_CLASS_COUNT,
        "onset_gap": AGE_CLASS_COUNT,
        "phase": _PHASE_COUNT,
    },
    data2={"value": 2 * 128, "coarse_value": 16},
    # The row's pitch, then its channel's latest ones. `ABSENT` for drums and other events.
    notes={"pitch": 0, "recent_pitches": VectorFeature(RECENT_PITCH_COUNT)},
    raw_row={"fields": VectorFeature(MESSAGE_COLUMN_COUNT), "tick_halves": VectorFeature(2)},
    context={
        "pedal": 9,
        "pedal_age": AGE_CLASS_COUNT,
        "sixteenth": 64,
        "tempo": AGE_CLASS_COUNT,
        "meter": 64,
        "key_signature": 32,
        "voice_count": 16,
        "lag_match_event": END + 1,
        "lag_match_strength": MATCH_STRENGTH_COUNT,
    },
    # For each pitch, 0 if no melodic channel holds it, and otherwise 1 + its age class.
    sound={"sounding_pitches": VectorFeature(128)},
    # For each value of a field, key classes for which the field's head outputs logits.
    by_channel={
        "channel_age_classes": VectorFeature(CHANNEL_SLOT_COUNT),
        "channel_match_classes": VectorFeature(CHANNEL_SLOT_COUNT),
    },
    by_key={
        "key_age_classes": VectorFeature(128),
        "key_row_age_classes": VectorFeature(128),
        "chroma_age_classes": VectorFeature(128),
        "key_match_classes": VectorFeature(128),
    },
    default_values={"last_channel": 0, "last_instrument": 0},
    value_anchors={"same_event_value": 0, "same_key_value": 0, "lag_match_value": 0},
)
CURRENT_ROW_WIDTH = ROW_FEATURES.get_columns("event", "raw_row").stop
"""The columns that describe the row itself. Those of the previous row follow the schema's."""
_FEATURES_DTYPE, _SCHEMA_WIDTH = ROW_FEATURES.dtype, ROW_FEATURES.width


def select_previous_row(features: Any) -> Any:
    """Return the previous row's features, in which `ROW_FEATURES` can select up to `raw_row`."""
    return features[..., _SCHEMA_WIDTH:]


_MAX_AGE = 2**16 - 1
_AGES = np.arange(_MAX_AGE + 1)
_AGE_CLASSES = np.minimum(2 * np.log2(_AGES + 1), AGE_CLASS_COUNT - 1).astype(np.uint8)
_FINE_AGE_CLASSES = np.where(_AGES < 32, _AGES, 8 * np.log2(_AGES | 1) - 8).astype(np.uint8)


@compile_inline
def _classify_age(age: int) -> Any:
    """Return one of two classes for each doubling of `age`."""
    return np.int64(_AGE_CLASSES[min(age, _MAX_AGE)])


@compile_inline
def _classify_fine_age(age: int) -> Any:
    """Return `age` if it is below 32, and otherwise one of eight classes for each doubling."""
    return np.int64(_FINE_AGE_CLASSES[min(age, _MAX_AGE)])


@compile_inline
def _classify_key(age: int, voice_count: int) -> int:
    return _classify_age(age) + AGE_CLASS_COUNT * (voice_count > 0)


@compile_inline
def _encode_context(piece: Any, channels: NDArray, features: Any) -> None:
    """Set the features that depend on earlier rows alone."""
    channel, tick = channels[piece.last_channel], piece.tick
    features.pedal = (channel.key_values[CONTROLLER_BANK, SUSTAIN] + 15) // 16
    features.pedal_age = _classify_age(tick - channel.key_ticks[CONTROLLER_BANK, SUSTAIN])
    bar_ticks = max(1, piece.numerator * 4 * piece.ppq >> piece.denominator_log2)
    features.sixteenth = min((tick - piece.meter_tick) % bar_ticks * 4 // piece.ppq, 63)
    tempo_class = _classify_fine_age(piece.tempo >> 10) - 48
    features.tempo = min(max(tempo_class, 0), AGE_CLASS_COUNT - 1)
    features.meter = min(piece.numerator, 15) * 4 + min(max(piece.denominator_log2 - 1, 0), 3)
    features.key_signature = piece.key_signature
    features.voice_count = min(piece.voice_count, 15)
    match, strength = get_lag_match(piece)
    features.lag_match_event, features.lag_match_strength = match[EVENT], strength
    for pitch in range(128):
        age_class = 1 + _classify_age(tick - piece.pitch_ticks[pitch])
        features.sounding_pitches[pitch] = age_class if piece.pitch_voice_counts[pitch] else 0


@compile_inline
def _encode_fields(piece: Any, channel: Any, row: NDArray, features: Any) -> None:
    """Set the group of each field of `row`, and `raw_row`."""
    event, key, value, delta_ticks = row[EVENT], row[DATA1], row[DATA2], row[DELTA_TICKS]
    tick, bank = piece.tick, get_key_bank(event)
    features.kind = event + 1
    features.channel_id = row[CHANNEL] % (2 * CHANNEL_SLOT_COUNT)
    features.idle_age = _classify_age(tick - channel.last_tick)
    features.onset_age = _classify_age(tick - channel.onset_tick)
    features.channel_voice_count = min(channel.voice_count, 15)
    features.program = row[INSTRUMENT]

    is_drum = bank == PITCH_BANK and row[INSTRUMENT] >= DRUM_KIT
    key_age = tick - channel.key_ticks[bank, key]
    features.key_id = key + 128 * (_DRUM_BANK if is_drum else bank)
    features.pitch_class = 1 + key % 12 if bank == PITCH_BANK and not is_drum else 0
    features.key_class = _classify_key(key_age, channel.held_keys[key] * (bank == PITCH_BANK))
    features.key_age = _classify_fine_age(key_age)
    features.key_value = (channel.key_values[bank, key] + 7) // 8
    match, strength = get_lag_match(piece)
    is_match = match[EVENT] == event and match[DATA1] == key and match[CHANNEL] == row[CHANNEL]
    features.lag_match_tick = _classify_fine_age(match[DELTA_TICKS])
    features.lag_match_quality = strength + MATCH_STRENGTH_COUNT * is_match

    row_tick = tick + delta_ticks
    features.fine_gap = _classify_fine_age(delta_ticks)
    features.gap = _classify_age(delta_ticks)
    features.length = _classify_fine_age(key_age + delta_ticks)
    features.onset_gap = _classify_age(row_tick - channel.onset_tick)
    features.phase = (row_tick - piece.meter_tick) % piece.ppq * _PHASE_COUNT // piece.ppq
    features.value = value + 128 * (bank != PITCH_BANK)
    features.coarse_value = value // 8

    for column in range(MESSAGE_COLUMN_COUNT):
        features.fields[column] = row[column]
    features.tick_halves[0], features.tick_halves[1] = delta_ticks >> 16, delta_ticks & 0xFFFF


@compile_inline
def _encode_keys(piece: Any, channel: Any, row: NDArray, features: Any) -> None:
    """Set the classes of each value of `data1`, and the pitches."""
    bank = get_key_bank(row[EVENT])
    is_pitched = bank == PITCH_BANK and row[INSTRUMENT] < DRUM_KIT
    for key in range(128):
        key_state = channel.held_keys[key] if bank == PITCH_BANK else 0
        tick_age = piece.tick - channel.key_ticks[bank, key]
        row_age = piece.row - channel.key_rows[bank, key]
        features.key_age_classes[key] = _classify_key(tick_age, key_state)
        features.key_row_age_classes[key] = _classify_key(row_age, key_state)
        features.key_match_classes[key] = 0
    match, strength = get_lag_match(piece)
    is_comparable = match[EVENT] == row[EVENT] and match[CHANNEL] == row[CHANNEL]
    features.key_match_classes[match[DATA1]] = strength + AGE_CLASS_COUNT * is_comparable
    for chroma in range(12):
        chroma_age = piece.tick - piece.chroma_ticks[chroma]
        chroma_class = _classify_key(chroma_age, piece.chroma_voice_counts[chroma])
        for key in range(chroma, 128, 12):
            features.chroma_age_classes[key] = chroma_class if is_pitched else 0
    if row[EVENT] == PROGRAM_CHANGE:  # Its `data1` is the program of its instrument.
        features.chroma_age_classes[row[INSTRUMENT] % DRUM_KIT] = AGE_CLASS_COUNT
    features.pitch = row[DATA1] if is_pitched else ABSENT
    for age in range(RECENT_PITCH_COUNT):
        features.recent_pitches[age] = channel.recent_pitches[age] - 1 if is_pitched else ABSENT


@compile_inline
def _encode_channels(piece: Any, channel: Any, row: NDArray, features: Any) -> None:
    """Set the classes of each channel, and the likely values of channel, instrument and `data2`."""
    event = row[EVENT]
    for slot in range(CHANNEL_SLOT_COUNT):
        age = piece.tick - piece.slot_ticks[slot]
        features.channel_age_classes[slot] = _classify_key(age, piece.slot_voice_counts[slot])
        features.channel_match_classes[slot] = 0
    match, strength = get_lag_match(piece)
    match_class = strength + AGE_CLASS_COUNT * (match[EVENT] == event)
    features.channel_match_classes[match[CHANNEL] % CHANNEL_SLOT_COUNT] = match_class
    features.last_channel = piece.last_channel if event < TEMPO else 0
    features.last_instrument = channel.instrument
    features.same_event_value = channel.event_values[event]
    features.same_key_value = channel.key_values[get_key_bank(event), row[DATA1]]
    features.lag_match_value = match[DATA2]


@compile_kernel
def track_rows(
    pieces: NDArray,
    all_channels: NDArray,
    previous_features: NDArray[np.int16],
    rows: NDArray[np.int64],
    appends: bool,
    out: NDArray[np.int16],
) -> None:
    """Write the features of (B, L, 6) `rows` to the first columns of `out`.

    `previous_features` holds the first `CURRENT_ROW_WIDTH` features of each piece's last row. With
    `appends`, each row is applied to it and to the state after its features are written.
    """
    for piece_index in range(len(pieces)):
        piece, channels = pieces[piece_index], all_channels[piece_index]
        for index in range(rows.shape[1]):
            row, columns = rows[piece_index, index], out[piece_index, index]
            features = columns[:_SCHEMA_WIDTH].view(_FEATURES_DTYPE)[0]
            channel = channels[get_channel_index(row)]
            _encode_context(piece, channels, features)
            _encode_fields(piece, channel, row, features)
            _encode_keys(piece, channel, row, features)
            _encode_channels(piece, channel, row, features)
            for column in range(CURRENT_ROW_WIDTH):
                columns[_SCHEMA_WIDTH + column] = previous_features[piece_index, column]
            if appends:
                for column in range(CURRENT_ROW_WIDTH):
                    previous_features[piece_index, column] = columns[column]
                piece.tick += row[DELTA_TICKS]
                apply_row(piece, channels, row, piece.tick)
                update_lag_match(piece, row)
