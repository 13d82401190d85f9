"""Estimates the key from the pitch classes, the melody, the chords and the key signature."""

import math

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel
from ..tokens.columns import Columns
from ..tokens.events import KEY_SIGNATURE
from ..tokens.notes import Notes
from .chord_symbols import KEY_COUNT, QUALITIES, QUALITY_MASKS, SCALE_MASKS, get_chord_mask
from .chords import QUALITY, ROOT
from .frames import END, START
from .tables import DRUMS, MELODY

_PROBE_TONE_RATINGS = np.array([
    [6.35, 2.23, 3.48, 2.33, 4.38, 4.09, 2.52, 5.19, 2.39, 3.66, 2.29, 2.88],
    [6.33, 2.68, 3.52, 5.38, 2.60, 3.53, 2.54, 4.75, 3.98, 2.69, 3.34, 3.17],
])  # fmt: skip
"""For major and minor, from Krumhansl and Kessler (1982)."""
_MINOR_TRIAD_MASK = QUALITY_MASKS[QUALITIES.index("m")]

# Each weight multiplies a fraction from 0 to 1.
_SCALE_WEIGHT = 20.0
_PROFILE_WEIGHT = 6.0
_MELODY_ON_TONIC_TRIAD_WEIGHT = 8.0
_TONIC_CHORD_WEIGHT = 2.0
_DOMINANT_CHORD_WEIGHT = 3.0
_OPENING_CHORD_WEIGHT = 5.0
_CLOSING_CHORD_WEIGHT = 2.0
_FINAL_NOTE_WEIGHT = 2.0
_MINOR_BIAS = 2.0
_SIGNATURE_WEIGHT = 2.0
_LEADING_TONE_FRACTION = 0.25
"""How much of the seventh degree's weight in a minor scale goes to the raised seventh."""
_DECAY_QUARTERS = 8
"""The time constant with which a chord stops counting as opening or closing."""

# Offsets in the feature vector: three of 12 pitch classes, then four of 24 triads or keys.
_PITCHES, _MELODY, _FINAL_NOTE = 0, 12, 24
_CHORDS, _OPENING, _CLOSING, _SIGNATURE = 36, 60, 84, 108
_FEATURE_COUNT = _SIGNATURE + KEY_COUNT


def _unpack_mask(mask: int) -> NDArray[np.float64]:
    return np.array([mask >> bit & 1 for bit in range(12)], np.float64)


def _build_weights(key: int) -> NDArray[np.float64]:
    """Return the weight of each feature in the score of `key`."""
    is_minor, tonic = divmod(key, 12)
    scale, ratings = _unpack_mask(SCALE_MASKS[key]), _PROBE_TONE_RATINGS[is_minor]
    if is_minor:
        scale[(tonic + 10) % 12] -= _LEADING_TONE_FRACTION
        scale[(tonic + 11) % 12] += _LEADING_TONE_FRACTION
    profile = np.roll((ratings - ratings.mean()) / ratings.std(), tonic)
    weights = np.zeros(_FEATURE_COUNT)
    weights[:_MELODY] = _SCALE_WEIGHT * scale + _PROFILE_WEIGHT * profile + _MINOR_BIAS * is_minor
    triad = _unpack_mask(get_chord_mask(tonic, quality=is_minor))
    weights[_MELODY:_FINAL_NOTE] = _MELODY_ON_TONIC_TRIAD_WEIGHT * triad
    weights[_FINAL_NOTE + tonic] = _FINAL_NOTE_WEIGHT
    weights[_CHORDS + key] = _TONIC_CHORD_WEIGHT
    weights[_CHORDS + (tonic + 7) % 12] = _DOMINANT_CHORD_WEIGHT
    weights[_OPENING + key] = _OPENING_CHORD_WEIGHT
    weights[_CLOSING + key] = _CLOSING_CHORD_WEIGHT
    # Many files state C major whatever they play, and state major for the relative minor.
    relative_major = (tonic + 3 * is_minor) % 12
    weights[_SIGNATURE + relative_major] = _SIGNATURE_WEIGHT * (relative_major != 0)
    relative_minor = 12 + (relative_major + 9) % 12
    weights[_SIGNATURE + relative_minor] = _SIGNATURE_WEIGHT * (2 if is_minor else 0.5)
    return weights


_WEIGHTS = np.array([_build_weights(key) for key in range(KEY_COUNT)])


def estimate_key(
    columns: Columns,
    notes: Notes,
    part_indexes: NDArray[np.uint32],
    roles: NDArray[np.int64],
    chroma: NDArray[np.float32],
    chords: NDArray[np.int64],
    ppq: int,
) -> int | None:
    """Return the key index, or None if there are no `chords` and so no pitched notes.

    Each note has the role `roles[part_indexes]`. `chords` is the result of `estimate_chords`.
    """
    if not chords.size:
        return None
    note_columns = notes.pitch, notes.start_tick, notes.end_tick, part_indexes
    features = _measure_features(*note_columns, roles, chroma, chords, ppq)
    if (signature := _find_signature(columns, notes.row[len(notes) // 2])) is not None:
        features[_SIGNATURE + signature] = 1
    return int(_WEIGHTS.dot(features).argmax())


def _find_signature(columns: Columns, row: int) -> int | None:
    """Return the key index of the last key signature before `row`, if it is a valid one."""
    index = columns[0][:row].tobytes().rfind(KEY_SIGNATURE)
    sharp_count, is_minor = int(columns[1][index]) - 7, int(columns[2][index])
    if index < 0 or sharp_count > 7 or is_minor > 1:
        return None
    return (7 * sharp_count + 9 * is_minor) % 12 + 12 * is_minor


@compile_kernel
def _measure_features(
    pitches: NDArray[np.int32],
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    part_indexes: NDArray[np.uint32],
    roles: NDArray[np.int64],
    chroma: NDArray[np.float32],
    chords: NDArray[np.int64],
    ppq: int,
) -> NDArray[np.float64]:
    """Return the feature vector without the signature. Each group of features sums to 1."""
    features = np.zeros(_FEATURE_COUNT)
    for frame in range(len(chroma)):
        for pitch_class in range(12):
            features[_PITCHES + pitch_class] += chroma[frame, pitch_class]
    _measure_melody(features, pitches, starts, ends, part_indexes, roles, ppq)
    decay_ticks = _DECAY_QUARTERS * ppq
    for index in range(len(chords)):
        start, end = chords[index, START], chords[index, END]
        mask, ticks = QUALITY_MASKS[chords[index, QUALITY]], min(end - start, decay_ticks)
        triad = chords[index, ROOT] + 12 * (mask & _MINOR_TRIAD_MASK == _MINOR_TRIAD_MASK)
        features[_CHORDS + triad] += ticks
        features[_OPENING + triad] += ticks * math.exp((chords[0, START] - start) / decay_ticks)
        features[_CLOSING + triad] += ticks * math.exp((end - chords[-1, END]) / decay_ticks)
    for first in (_PITCHES, _MELODY, _CHORDS, _OPENING, _CLOSING):
        stop, total = first + (12 if first < _CHORDS else 24), 1e-9
        for index in range(first, stop):
            total += features[index]
        for index in range(first, stop):
            features[index] /= total
    return features


@compile_inline
def _measure_melody(
    features: NDArray[np.float64],
    pitches: NDArray[np.int32],
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    part_indexes: NDArray[np.uint32],
    roles: NDArray[np.int64],
    ppq: int,
) -> None:
    """Set the melody's pitch classes in `features`, and its final note if it is unaccompanied."""
    melody_part, is_unaccompanied = -1, True
    for part in range(len(roles)):
        melody_part = part if roles[part] == MELODY else melody_part
        is_unaccompanied &= roles[part] == MELODY or roles[part] == DRUMS
    if melody_part < 0:  # All notes stand in for it.
        for pitch_class in range(12):
            features[_MELODY + pitch_class] = features[_PITCHES + pitch_class]
        return
    for note in range(len(pitches)):
        ticks = min(ends[note] - starts[note], 2 * ppq) + 1
        feature = _MELODY + np.uint32(pitches[note]) % np.uint32(12)
        features[feature] += ticks * (part_indexes[note] == melody_part)
    if is_unaccompanied:
        note = len(pitches) - 1
        while part_indexes[note] != melody_part:
            note -= 1
        features[_FINAL_NOTE + pitches[note] % 12] = 1
