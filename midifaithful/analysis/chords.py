"""Estimates chords in two passes.

Viterbi decoding over triads finds where the harmony changes. Each segment then gets its root,
quality and bass from all of its frames together, so that an arpeggio counts as its chord.
"""

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel
from .chord_symbols import QUALITIES, QUALITY_INTERVALS, QUALITY_MASKS
from .chroma import LOWEST_HELD, LOWEST_ONSET, NO_PITCH
from .frames import BEAT_INDEX, BEATS_PER_BAR, END, START

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

ROOT, QUALITY, BASS = range(2, 5)
"""The columns of the chord table after `START` and `END`."""

_TRIADS = tuple(QUALITIES.index(quality) for quality in ("", "m", "dim"))
"""The state `12 * n + root` of the decoder has the quality `_TRIADS[n]`."""
_INTERVALS = np.array([(*steps, 0)[:4] for steps in QUALITY_INTERVALS.values()], np.uint8)
"""The semitones above the root in each quality, with 0 for a triad's fourth note."""

# Scores are in units of a pitch class that sounds through one frame.
_CHROMA_LIMIT = 1.7
_CONTEXT_WEIGHT = 0.1
"""For a pitch class that is common nearby. It decides the third of a chord that lacks one."""
_MIN_COMMON_SHARE = 0.1
_TIE_BREAK_WEIGHT = 0.2
"""Of the context weight, for the more frequent of two common pitch classes."""
_HELD_BASS_WEIGHT = 0.2
_BASS_ONSET_WEIGHT = 0.4
_INVERSION_WEIGHT = 0.35
"""The fraction of the bass weight that a chord gets if the bass is its third or fifth."""
_ALTERED_FIFTH_COST = 0.2
_CHANGE_COST = 0.65
_ACCENT_DISCOUNT = 0.2
_PERIODIC_ACCENT_DISCOUNT = 0.4
_DOWNBEAT_DISCOUNT = 0.15
_MIN_DOWNBEAT_CONTRAST = -0.1
"""A beat whose accents are weaker is no strong beat, whatever the file's bar lines say."""
_SPLIT_COST = 0.6
"""Where a change costs less than this, a triad's quality is decided anew."""
_SEVENTH_COST = 0.55
_SUSPENSION_COST = 0.4
_QUALITY_COSTS = (
    _SEVENTH_COST * (_INTERVALS[:, 3] > 0)
    + _SUSPENSION_COST * ~np.isin(_INTERVALS[:, 1], (3, 4))
    + _ALTERED_FIFTH_COST * (_INTERVALS[:, 2] != 7)
)
_BASS_ROOT_BONUS = 0.4
_TRIAD_ROOT_BONUS = 0.3

_CONTEXT_FRAME_COUNT = 16
_MIN_GAP_QUARTERS = 4
"""A shorter silence belongs to the chord before it."""


def estimate_chords(
    frames: Integers,
    chroma: Floats,
    basses: NDArray[np.int32],
    accents: Floats,
    sound_ends: Integers,
    ppq: int,
) -> Integers:
    """Return the chord table: a row for each chord, in time order.

    The arguments are the frame table and the arrays of `measure_frames`. `chroma` is overwritten.
    """
    context = _normalize_chroma(chroma)
    costs = _compute_change_costs(frames, accents)
    states = _decode_triads(chroma, context, basses, costs)
    return _label_segments(frames, chroma, context, basses, sound_ends, costs, states, ppq)


@compile_kernel
def _normalize_chroma(chroma: Floats) -> Floats:
    """Limit `chroma` in place, and return how common each pitch class is around each block."""
    block_count = len(chroma) // _CONTEXT_FRAME_COUNT + 1
    sums = np.zeros((block_count + 2, 12), np.float32)
    for frame in range(len(chroma)):
        scale = np.float32(_CHROMA_LIMIT / max(float(_find_row_max(chroma, frame)), _CHROMA_LIMIT))
        for pitch_class in range(12):
            chroma[frame, pitch_class] *= scale
            sums[frame // _CONTEXT_FRAME_COUNT + 1, pitch_class] += chroma[frame, pitch_class]
    for block in range(block_count):
        for pitch_class in range(12):
            sums[block, pitch_class] += sums[block + 1, pitch_class] + sums[block + 2, pitch_class]
        largest = _find_row_max(sums, block) + 1e-9
        for pitch_class in range(12):
            share = sums[block, pitch_class] / largest
            presence = min(share / _MIN_COMMON_SHARE, 1.0)
            sums[block, pitch_class] = _CONTEXT_WEIGHT * (presence + _TIE_BREAK_WEIGHT * share)
    return sums


@compile_inline
def _find_row_max(table: Floats, row: int) -> np.float32:
    largest = table[row, 0]
    for column in range(1, 12):
        largest = max(largest, table[row, column])
    return largest


@compile_kernel
def _compute_change_costs(frames: Integers, accents: Floats) -> Floats:
    """Return the cost of a chord change at each frame.

    It is lower at an accent, and at a beat that has accents in the neighbouring bars. That finds
    the real downbeats when a pickup or an inserted beat has shifted them from the bar lines.
    """
    frame_count = len(frames)
    costs, contrasts = np.zeros(frame_count, np.float32), np.zeros(frame_count, np.float32)
    for frame in range(frame_count):
        around = (accents[max(frame - 1, 0)] + accents[min(frame + 1, frame_count - 1)]) / 2
        contrasts[frame] = (accents[frame] - around) / (accents[frame] + around + 1)
    for frame in range(frame_count):
        beat, period = frames[frame, BEAT_INDEX], frames[frame, BEATS_PER_BAR]
        periodic = 0.0
        for bar in range(-3, 4):
            periodic += contrasts[min(max(frame + bar * period, 0), frame_count - 1)] * (1 / 7)
        strength = 1.0 if period and beat == 0 else 0.5 if 2 * beat == period else 0.0
        strength *= periodic > _MIN_DOWNBEAT_CONTRAST
        costs[frame] = (
            _CHANGE_COST
            - _ACCENT_DISCOUNT * contrasts[frame]
            - _PERIODIC_ACCENT_DISCOUNT * periodic
            - _DOWNBEAT_DISCOUNT * strength
        )
    return costs


@compile_inline
def _add_bass_weights(weights: Floats, basses: NDArray[np.int32], frame: int) -> None:
    """Add the evidence of `frame` for each pitch class being the bass to `weights`."""
    held, onset = basses[frame, LOWEST_HELD], basses[frame, LOWEST_ONSET]
    before = min(basses[max(frame - 1, 0), LOWEST_ONSET], 72)
    after = min(basses[min(frame + 1, len(basses) - 1), LOWEST_ONSET], 72)
    depth = min(max((before + after - 2 * onset) * (1 / 24) + 0.3, 0.0), 1.0)
    weights[np.uint32(held) % np.uint32(12)] += _HELD_BASS_WEIGHT * (held != NO_PITCH)
    weights[np.uint32(onset) % np.uint32(12)] += _BASS_ONSET_WEIGHT * depth


@compile_kernel
def _decode_triads(
    chroma: Floats, context: Floats, basses: NDArray[np.int32], costs: Floats
) -> Integers:
    """Return the state of each frame on the best path."""
    frame_count = len(chroma)
    scores = np.zeros((frame_count + 1, 36), np.float32)
    best_scores = np.zeros(frame_count + 1, np.float32)
    tones, bass_weights = np.zeros(24, np.float32), np.zeros(12, np.float32)
    for frame in range(frame_count):
        _add_bass_weights(bass_weights, basses, frame)
        for pitch_class in range(12):
            tones[pitch_class] = tones[pitch_class + 12] = (
                chroma[frame, pitch_class]
                + context[frame // _CONTEXT_FRAME_COUNT, pitch_class]
                + np.float32(_INVERSION_WEIGHT) * bass_weights[pitch_class]
            )
        # Scores are relative to the best of the previous frame, which keeps float32 exact enough.
        offset, best = best_scores[frame], np.float32(-np.inf)
        floor = offset - costs[frame]
        for root in range(12):
            base = tones[root] + np.float32(1 - _INVERSION_WEIGHT) * bass_weights[root] - offset
            base += context[frame // _CONTEXT_FRAME_COUNT, root]  # A root counts twice.
            with_fifth, minor_third = base + tones[root + 7], tones[root + 3]
            major = with_fifth + tones[root + 4] + max(scores[frame, root], floor)
            minor = with_fifth + minor_third + max(scores[frame, root + 12], floor)
            diminished = base + minor_third + tones[root + 6] - np.float32(_ALTERED_FIFTH_COST)
            diminished += max(scores[frame, root + 24], floor)
            scores[frame + 1, root], scores[frame + 1, root + 12] = major, minor
            scores[frame + 1, root + 24], bass_weights[root] = diminished, 0
            best = max(best, max(major, minor, diminished))
        best_scores[frame + 1] = best
    states, state = np.zeros(frame_count, np.int64), -1
    for frame in range(frame_count, 0, -1):
        if state < 0 or scores[frame, state] - best_scores[frame] < -costs[frame]:
            state = 35
            for candidate in range(36):
                is_best = scores[frame, candidate] == best_scores[frame]
                state = min(state, candidate if is_best else 35)
        states[frame - 1] = state
    return states


@compile_kernel
def _label_segments(
    frames: Integers,
    chroma: Floats,
    context: Floats,
    basses: NDArray[np.int32],
    sound_ends: Integers,
    costs: Floats,
    states: Integers,
    ppq: int,
) -> Integers:
    """Return the chords of the runs of `states`, without the silences."""
    chords, chord_count = np.empty((len(frames), 5), np.int64), 0
    tones, bass_weights = np.zeros(24, np.float32), np.zeros(12, np.float32)
    stop = sound_end = 0
    max_gap = _MIN_GAP_QUARTERS * ppq - 1
    while stop < len(frames):
        first, stop = stop, stop + 1
        sound_end = max(sound_end, sound_ends[first])
        if not sound_ends[first] and sound_end <= frames[first, START]:
            continue
        while stop < len(frames) and states[stop] == states[first]:
            if frames[stop, START] - sound_end > max_gap:
                break
            if costs[stop] < _SPLIT_COST and stop - first >= 2 and sound_ends[stop]:
                break
            sound_end, stop = max(sound_end, sound_ends[stop]), stop + 1
        for pitch_class in range(12):
            tones[pitch_class] = bass_weights[pitch_class] = 0
        _add_bass_weights(bass_weights, basses, first)
        end = max(sound_end, frames[first, START] + 1)
        for frame in range(first, stop):
            _add_bass_weights(bass_weights, basses, frame)
            for pitch_class in range(12):
                tones[pitch_class] += chroma[frame, pitch_class]
            if frames[frame, START] < sound_end and frames[frame, BEATS_PER_BAR]:
                end = max(end, frames[frame, END])
        _compress_tones(tones, context, first // _CONTEXT_FRAME_COUNT)
        root, quality, bass = _choose_chord(tones, bass_weights, states[first])

        start, previous = frames[first, START], chord_count - 1
        if chord_count and start - chords[previous, END] <= max_gap:
            is_downbeat = frames[first, BEATS_PER_BAR] and not frames[first, BEAT_INDEX]
            is_same = chords[previous, ROOT] == root and chords[previous, QUALITY] == quality
            if is_same and (chords[previous, BASS] == bass or not is_downbeat):
                chords[previous, END] = end
                continue
            chords[previous, END] = start
        for column, value in enumerate((start, end, root, quality, bass)):
            chords[chord_count, column] = value
        chord_count += 1
    return chords[:chord_count]


@compile_inline
def _compress_tones(tones: Floats, context: Floats, block: int) -> None:
    """Scale the first 12 `tones` to at most 1, raise the weak ones, and repeat them in the rest."""
    largest = np.float32(1e-9)
    for pitch_class in range(12):
        largest = max(largest, tones[pitch_class])
    scale = np.float32(1) / largest
    for pitch_class in range(12):
        tone = np.sqrt(tones[pitch_class] * scale) + context[block, pitch_class]
        tones[pitch_class] = tones[pitch_class + 12] = tone - np.float32(_CONTEXT_WEIGHT)


@compile_inline
def _choose_chord(tones: Floats, bass_weights: Floats, state: int) -> tuple[int, int, int]:
    """Return the root, quality index and bass of a segment that the decoder gave `state`."""
    triad_root, bass, bass_weight = state % 12, 0, np.float32(0)
    for pitch_class in range(12):
        bass = pitch_class if bass_weights[pitch_class] > bass_weight else bass
        bass_weight = max(bass_weight, bass_weights[pitch_class])
    best_root, best_quality, best_score = triad_root, _TRIADS[state // 12], -np.inf
    if bass_weight == 0:  # A melody alone does not tell sevenths from passing notes.
        return best_root, best_quality, best_root
    for candidate in range(1 if bass == triad_root else 2):
        root = (bass if candidate else triad_root) & 15  # Spares the checks for negative indexes.
        bonus = _BASS_ROOT_BONUS * (root == bass) + _TRIAD_ROOT_BONUS * (root == triad_root)
        for quality in range(len(_INTERVALS)):
            third, fifth = _INTERVALS[quality, 1], _INTERVALS[quality, 2]
            score = bonus + tones[root] + tones[root + third] + tones[root + fifth]
            seventh = _INTERVALS[quality, 3]
            score += (tones[root + seventh] if seventh else 0.0) - _QUALITY_COSTS[quality]
            if score > best_score:
                best_root, best_quality, best_score = root, quality, score
    is_chord_tone = QUALITY_MASKS[best_quality] >> (bass - best_root + 12) % 12 & 1
    return best_root, best_quality, bass if is_chord_tone else best_root
