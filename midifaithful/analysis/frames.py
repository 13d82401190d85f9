"""Divides a piece into frames, the spans at whose starts a chord can change.

A frame is a beat if the notes follow the file's grid, and otherwise starts at an onset. Frames
exist only near onsets, so their number is bounded by the note count, whatever the ticks.
"""

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel
from ..tokens.columns import Columns
from ..tokens.events import MAX_DENOMINATOR_LOG2, TIME_SIGNATURE
from ..tokens.meters import DEFAULT_METER
from ..tokens.notes import Notes

START, END, BEAT_INDEX, BEATS_PER_BAR = range(4)
"""The columns of the frame table. `BEATS_PER_BAR` is 0 in a frame that is not a beat."""
ONSET_TOLERANCE = 0.2
"""The fraction of a frame by which an onset may miss the frame's start and still count as on it."""
END_OF_TIME = 2**62
"""A tick after every note."""

_MAX_EMPTY_BEATS = 7
"""How many beats after an onset get a frame."""
_GRID_SAMPLE_COUNT = 256
_MIN_ON_GRID_FRACTION = 0.42
"""Of note time within 1/16 quarter of an eighth note. Onsets at random times give 0.25."""
_CHORD_SPREAD_SECONDS, _MIN_FRAME_SECONDS, _MAX_FRAME_SECONDS = 0.06, 0.2, 0.5
_BASS_LEAP_SEMITONES = 5


def find_frames(columns: Columns, notes: Notes, ppq: int) -> NDArray[np.int64]:
    """Return the frame table of `notes`, sorted by onset, under the meters of checked `columns`."""
    event, data1, data2, _, _, delta = columns
    frames = _find_beat_frames(event, data1, data2, delta, notes.start_tick, notes.end_tick, ppq)
    if len(frames):
        return frames
    return _find_onset_frames(notes.start_tick, notes.start, notes.pitch, ppq)


@compile_kernel
def _find_beat_frames(
    event: NDArray[np.uint8],
    data1: NDArray[np.uint8],
    data2: NDArray[np.uint8],
    delta: NDArray[np.uint32],
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    ppq: int,
) -> NDArray[np.int64]:
    """Return the beats at and after the onsets `starts`, or none if the onsets ignore the grid."""
    meter_count = 2
    for row in range(len(event)):
        meter_count += event[row] == TIME_SIGNATURE
    meters = np.empty((meter_count, 3), np.int64)
    _list_meters(meters, event, data1, data2, delta)
    if not _is_on_grid(meters, starts, ends, ppq):
        return np.empty((0, 4), np.int64)
    frames = np.empty(((_MAX_EMPTY_BEATS + 1) * len(starts), 4), np.int64)
    frame_count = note = meter = 0
    while note < len(starts):
        meter_start, meter_end = meters[meter, 0], meters[meter + 1, 0]
        beat_ticks, beats_per_bar = _divide_bar(meters[meter, 1], meters[meter, 2], ppq)
        next_beat, tolerance, meter = 0, int(ONSET_TOLERANCE * beat_ticks), meter + 1
        while note < len(starts) and starts[note] + tolerance < meter_end:
            onset_beat = int(max(starts[note] + tolerance - meter_start, 0) / beat_ticks)
            for beat in range(max(onset_beat, next_beat), onset_beat + _MAX_EMPTY_BEATS + 1):
                start = meter_start + int(beat * beat_ticks)
                if start >= meter_end:
                    break
                end = min(meter_start + int((beat + 1) * beat_ticks), meter_end)
                frames[frame_count, START], frames[frame_count, END] = start, end
                frames[frame_count, BEAT_INDEX] = np.uint32(beat) % np.uint32(beats_per_bar)
                frames[frame_count, BEATS_PER_BAR] = beats_per_bar
                frame_count, next_beat = frame_count + 1, beat + 1
            beat_end = min(meter_start + int((onset_beat + 1) * beat_ticks), meter_end)
            note += 1
            while note < len(starts) and starts[np.uint64(note)] + tolerance < beat_end:
                note += 1
    return frames[:frame_count]


@compile_inline
def _list_meters(
    meters: NDArray[np.int64],
    event: NDArray[np.uint8],
    data1: NDArray[np.uint8],
    data2: NDArray[np.uint8],
    delta: NDArray[np.uint32],
) -> None:
    """Fill `meters` with (tick, numerator, log2 of denominator), and then with `END_OF_TIME`."""
    meters[0, 0], meters[0, 1], meters[0, 2] = 0, DEFAULT_METER[0], DEFAULT_METER[1]
    count, tick = 1, 0
    for row in range(len(event)):
        if count == len(meters) - 1:
            break
        tick += int(delta[row])
        if event[row] == TIME_SIGNATURE and data1[row] and data2[row] <= MAX_DENOMINATOR_LOG2:
            meters[count, 0], meters[count, 1], meters[count, 2] = tick, data1[row], data2[row]
            count += 1
    meters[count, 0] = END_OF_TIME


@compile_inline
def _is_on_grid(
    meters: NDArray[np.int64], starts: NDArray[np.int64], ends: NDArray[np.int64], ppq: int
) -> bool:
    """Return whether a sample of the notes starts on eighth notes more often than by chance."""
    meter = on_grid_ticks = sampled_ticks = 0
    for note in range(0, len(starts), len(starts) // _GRID_SAMPLE_COUNT + 1):
        while meters[meter + 1, 0] <= starts[note]:
            meter += 1
        weight = min(ends[note] - starts[note], ppq) + 1
        eighths = (starts[note] - meters[meter, 0]) * (2 / ppq)
        on_grid_ticks += weight * (abs(eighths - np.rint(eighths)) <= 1 / 8)
        sampled_ticks += weight
    return on_grid_ticks >= _MIN_ON_GRID_FRACTION * sampled_ticks


@compile_inline
def _divide_bar(numerator: int, denominator_log2: int, ppq: int) -> tuple[float, int]:
    """Return the ticks of a beat, at least an eighth note, and the number of beats in a bar."""
    quarters = 4 * numerator / (1 << denominator_log2)
    if quarters < 1:
        return float(ppq), 4
    if 3 <= denominator_log2 <= 4 and numerator % 3 == 0:
        beat_count = numerator // 3
    elif denominator_log2 == 3 and numerator % 2:
        beat_count = numerator
    else:
        beat_count = int(quarters)
    return max(quarters * ppq / beat_count, 1.0), beat_count


@compile_kernel
def _find_onset_frames(
    starts: NDArray[np.int64], seconds: NDArray[np.float64], pitches: NDArray[np.int32], ppq: int
) -> NDArray[np.int64]:
    """Return frames that start at a chord, at a leap down to a bass note, or after a time limit."""
    frames = np.zeros((len(starts), 4), np.int64)
    frame_count = first = previous_lowest = 0
    frame_seconds = -np.inf
    while first < len(starts):
        stop, lowest = first + 1, pitches[first]
        while stop < len(starts) and seconds[stop] - seconds[first] < _CHORD_SPREAD_SECONDS:
            stop, lowest = stop + 1, min(lowest, pitches[stop])
        is_accent = stop - first >= 3 or lowest <= previous_lowest - _BASS_LEAP_SEMITONES
        min_seconds = _MIN_FRAME_SECONDS if is_accent else _MAX_FRAME_SECONDS
        if seconds[first] - frame_seconds >= min_seconds:
            if frame_count:
                frames[frame_count - 1, END] = min(frames[frame_count - 1, END], starts[first])
            frames[frame_count, START] = starts[first]
            frame_count, frame_seconds = frame_count + 1, seconds[first]
        frames[frame_count - 1, END] = starts[stop - 1] + ppq
        first, previous_lowest = stop, lowest
    return frames[:frame_count]
