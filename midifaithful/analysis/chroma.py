"""The evidence for chords in each frame: pitch classes, the bass note and the accent."""

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel
from .frames import END, END_OF_TIME, ONSET_TOLERANCE, START
from .roles import FIRST_UNPITCHED_INSTRUMENT
from .tables import DRUMS, MELODY, OTHER

NO_PITCH = 128
LOWEST_ONSET, LOWEST_HELD = range(2)
"""The columns of the bass table."""

_MIN_MELODY_WEIGHT = 0.15
_MIN_OTHER_WEIGHT = 0.4
_BARE_MELODY_WEIGHT = 0.7
"""Under 1, so that a tune alone does not get a chord for each note."""
_MAX_MELODY_BASS_PITCH = 52
"""Only notes of the melody this low can be a bass note, as in an arpeggio."""
_ONSET_WEIGHT = 0.3
"""What an onset adds, as a fraction of a note that is held for the whole frame."""
_TREBLE_DISCOUNT = 0.35
"""The weight that a note loses two octaves above middle C, and gains two octaves below."""
_PITCHES = np.arange(128)
_PITCH_CLASSES = (_PITCHES % 12).astype(np.uint8)
_REGISTER_WEIGHTS = (1 - _TREBLE_DISCOUNT * np.clip((_PITCHES - 60) / 24, -1, 1)).astype(np.float32)
_ACCENT_WEIGHTS = np.maximum((66 - _PITCHES) / 12, 0.2)
_MAX_ACCENT_FRAMES = 3.0
_MIN_HELD_FRACTION = 0.4
"""Of a frame, for a note to count as its held bass."""
_MAX_FRAMES_PER_NOTE = 32
_ROUNDING_ERROR = np.float32(1e-3)


@compile_kernel
def measure_frames(
    frames: NDArray[np.int64],
    pitches: NDArray[np.int32],
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    sounding_ends: NDArray[np.int64],
    instruments: NDArray[np.int32],
    part_indexes: NDArray[np.uint32],
    roles: NDArray[np.int64],
    note_counts: NDArray[np.int64],
) -> tuple[NDArray[np.float32], NDArray[np.int32], NDArray[np.float32], NDArray[np.int64]]:
    """Return four arrays with a row for each frame.

    They are the weight of each pitch class; the bass table, with `NO_PITCH` where only the melody
    plays; the accent of long, low notes that start the frame; and the tick at which the notes that
    start in the frame stop sounding, or 0 without such notes.
    """
    frame_count = len(frames)
    # First the differences between frames, so that a long note costs no more than a short one.
    chroma = np.zeros((frame_count + 1, 12), np.float32)
    basses = np.empty((frame_count, 2), np.int32)
    accents, sound_ends = np.empty(frame_count, np.float32), np.empty(frame_count, np.int64)
    part_weights = np.empty(len(roles), np.float32)
    _weigh_parts(part_weights, roles, note_counts)
    note = held_end = 0
    held = NO_PITCH
    for frame in range(frame_count):
        frame_start, length = frames[frame, START], frames[frame, END] - frames[frame, START]
        tolerance, scale = int(ONSET_TOLERANCE * length), 1 / max(length, 1)
        next_start = (
            frames[frame + 1, START] - tolerance if frame + 1 < frame_count else END_OF_TIME
        )
        min_held_ticks = int(_MIN_HELD_FRACTION * length)
        held = held if held_end - frame_start > min_held_ticks else NO_PITCH
        lowest_onset, accent, sound_end = NO_PITCH, 0.0, 0
        while note < len(starts) and starts[np.uint64(note)] < next_start:
            index, note = np.uint64(note), note + 1
            if instruments[index] >= FIRST_UNPITCHED_INSTRUMENT:
                continue
            pitch, part = pitches[index] & 127, part_indexes[index]
            start, end = max(starts[index], frame_start), max(ends[index], frame_start)
            weight = part_weights[part] * _REGISTER_WEIGHTS[pitch]
            start_fraction = min((start - frame_start) * scale, 1.0) - _ONSET_WEIGHT
            _add_step(chroma, frame, _PITCH_CLASSES[pitch], weight, start_fraction)
            end_frame, end_fraction = _locate_tick(frames, end, frame, scale)
            _add_step(chroma, end_frame, _PITCH_CLASSES[pitch], -weight, end_fraction)
            sound_end = max(sound_end, sounding_ends[index], start + 1)
            is_on_start = start - frame_start <= tolerance
            duration = min((sounding_ends[index] - start) * scale, _MAX_ACCENT_FRAMES)
            accent += is_on_start * duration * part_weights[part] * _ACCENT_WEIGHTS[pitch]
            if roles[part] == MELODY and pitch > _MAX_MELODY_BASS_PITCH:
                continue
            if pitch <= held and end - start > min_held_ticks:
                held, held_end = int(pitch), end
            if is_on_start:
                lowest_onset = min(lowest_onset, int(pitch))
        basses[frame, LOWEST_ONSET], basses[frame, LOWEST_HELD] = lowest_onset, held
        accents[frame], sound_ends[frame] = accent, sound_end
    flat = chroma.reshape(-1)
    for cell in range(12 * frame_count):
        flat[cell + 12] += flat[cell]
    for cell in range(12 * frame_count):
        flat[cell] = flat[cell] if flat[cell] > _ROUNDING_ERROR else 0
    return chroma[:frame_count], basses, accents, sound_ends


@compile_inline
def _weigh_parts(
    weights: NDArray[np.float32], roles: NDArray[np.int64], note_counts: NDArray[np.int64]
) -> None:
    """Set `weights` to how much the notes of each part say about the chords.

    The melody and other single voices count little beside an accompaniment, and more if they
    have most of the notes, as in a chorale, an arpeggio or a bare tune.
    """
    pitched_count = melody_count = other_count = 0
    for part in range(len(roles)):
        pitched_count += note_counts[part] * (roles[part] != DRUMS)
        melody_count += note_counts[part] * (roles[part] == MELODY)
        other_count += note_counts[part] * (roles[part] == OTHER)
    for part in range(len(roles)):
        weights[part] = 1
        if roles[part] == MELODY or roles[part] == OTHER:
            is_melody = roles[part] == MELODY
            share = (melody_count if is_melody else other_count) / pitched_count
            min_weight = _MIN_MELODY_WEIGHT if is_melody else _MIN_OTHER_WEIGHT
            max_weight = _BARE_MELODY_WEIGHT if share == 1 else 1.0
            weights[part] = min(max(2 * share - 0.5, min_weight), max_weight)


@compile_inline
def _locate_tick(
    frames: NDArray[np.int64], tick: int, first: int, scale: float
) -> tuple[int, float]:
    """Return the frame that holds `tick`, from `first` on, and the fraction of it before `tick`.

    `tick` is not before frame `first`. `scale` is that frame's inverse length, which predicts the
    result when frames are beats.
    """
    position = (tick - frames[np.uint64(first), START]) * scale
    last = min(first + _MAX_FRAMES_PER_NOTE, len(frames) - 1)
    frame = min(first + int(position), last)
    while frames[np.uint64(frame), START] > tick:
        frame -= 1
    while frames[np.uint64(frame), END] < tick and frame < last and frames[frame + 1, START] < tick:
        frame += 1
    start, end = frames[np.uint64(frame), START], frames[np.uint64(frame), END]
    return frame, min((tick - start) / max(end - start, 1), 1.0)


@compile_inline
def _add_step(
    differences: NDArray[np.float32], frame: int, pitch_class: int, weight: float, fraction: float
) -> None:
    """Raise `pitch_class` by `weight` from `fraction` of the way through `frame` onward."""
    delayed = weight * np.float32(fraction)
    differences[np.uint64(frame), pitch_class] += weight - delayed
    differences[np.uint64(frame + 1), pitch_class] += delayed
