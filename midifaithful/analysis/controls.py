"""Controls: a description of each bar, and of each part in each bar, that a model can follow.

Training measures controls on real music, and generation sets them from a plan. A *part-bar* is what
one channel plays in one bar. Any control may be `UNSPECIFIED`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel
from ..tokens.events import DRUM_KIT, NOTE_ON
from ..tokens.positions import (
    BAR_START,
    CHANNEL,
    GRID_STEP,
    HALF_STEP_TICKS,
    INSTRUMENT,
    KIND,
    MAX_GRID_STEPS,
    NUMBER,
    PART_START,
    PPQ,
    SPAN,
    STEP_TICKS,
    VALUE,
    Positions,
)
from .chord_symbols import QUALITIES
from .tables import OTHER, Chords, Parts

UNSPECIFIED = -1
QUALITY_COUNT = len(QUALITIES)
NO_CHORD_ID = 12 * QUALITY_COUNT
"""Any other chord's id is `root * QUALITY_COUNT + quality`."""
NEW, SAME_RHYTHM, SAME_NOTES = range(3)
"""A part-bar's novelty: what it shares with an earlier bar of its part."""

BAR_CONTROLS_DTYPE = np.dtype(
    [
        ("key", "i2"),  # As in `chord_symbols`.
        ("bars_left", "i2"),  # To the end of the piece, counting this bar.
        ("chords", "i2", (MAX_GRID_STEPS,)),  # A chord id for each grid step.
        ("basses", "i2", (MAX_GRID_STEPS,)),  # The pitch class of each chord's bass.
        ("next_chord", "i2"),  # The chord id with which the next bar starts.
    ]
)
PART_CONTROLS = "role", "note_count", "onset_count", "register", "length", "velocity", "novelty"
"""`onset_count` counts the grid steps at which notes start. `register` is the mean pitch, `length`
the geometric mean of the note lengths in grid steps, and `velocity` the mean velocity."""
PART_BAR_DTYPE = np.dtype(
    [
        *((name, "i4") for name in PART_CONTROLS),
        ("channel", "i4"),
        ("instrument", "i4"),
        ("bar", "i4"),  # Counted from the first `BAR_START` of the positions.
        ("start", "i4"),  # The index of its `PART_START`.
        ("stop", "i4"),  # The index after its last position.
        ("notes_hash", "u8"),  # Of its channel, grid steps and pitches.
        ("rhythm_hash", "u8"),  # Of its channel and grid steps.
    ]
)

_MAX_MEASURED_SPAN = 255
_LOG_SPANS = np.log(np.arange(_MAX_MEASURED_SPAN + 1).clip(min=1))
_MAX_BARS_LEFT = 2**15 - 1


def make_unspecified(count: int, dtype: np.dtype) -> NDArray[np.void]:
    """Return `count` records of `dtype` in which every control is `UNSPECIFIED`."""
    return np.full(count * dtype.itemsize, UNSPECIFIED, np.int8).view(dtype)


def find_channel_roles(parts: Parts) -> NDArray[np.int32]:
    """Return the role of each of the 256 channels: that of its part with the most notes."""
    roles = np.full(256, OTHER, np.int32)
    order = parts.note_count.argsort(kind="stable")
    roles[parts.channel[order]] = parts.role_index[order]
    return roles


def measure_bars(
    bar_start_ticks: NDArray[np.int64], chords: Chords, key: int | None, ppq: int
) -> NDArray[np.void]:
    """Return the controls of consecutive bars, the last of which ends the piece.

    `bar_start_ticks` are at the view's `PPQ`, with one more for the end of the last bar. The ticks
    of `chords` are at `ppq`.
    """
    step_centers = np.arange(MAX_GRID_STEPS) * STEP_TICKS + HALF_STEP_TICKS
    last_ticks = bar_start_ticks[1:, None] - 1
    ticks = np.minimum(bar_start_ticks[:-1, None] + step_centers, last_ticks)
    indexes = chords.find_indexes(ticks * ppq // PPQ)
    chord_ids = np.append(chords.root * QUALITY_COUNT + chords.quality_index, NO_CHORD_ID)
    bars = make_unspecified(len(ticks), BAR_CONTROLS_DTYPE)
    bars["key"] = UNSPECIFIED if key is None else key
    bars["bars_left"] = np.arange(len(bars), 0, -1).clip(max=_MAX_BARS_LEFT)
    bars["chords"] = chord_ids[indexes]
    bars["basses"] = np.append(chords.bass, UNSPECIFIED)[indexes]
    link_next_chords(bars)
    return bars


def link_next_chords(bars: NDArray[np.void]) -> None:
    """Set `next_chord` of all but the last of consecutive `bars`."""
    bars["next_chord"][:-1] = bars["chords"][1:, 0]


def transpose_bars(bars: NDArray[np.void], semitones: int) -> None:
    """Transpose the keys and chords of `bars` in place."""
    for name in ("chords", "next_chord"):
        ids = bars[name]
        is_chord = (ids >= 0) & (ids < NO_CHORD_ID)
        np.copyto(ids, (ids + semitones * QUALITY_COUNT) % NO_CHORD_ID, where=is_chord)
    for name in ("basses", "key"):  # A key is a tonic, plus 12 if it is minor.
        values = bars[name]
        np.copyto(values, values // 12 * 12 + (values + semitones) % 12, where=values >= 0)


def measure_part_bars(positions: Positions, roles: NDArray[np.int32]) -> NDArray[np.void]:
    """Return a record for each `PART_START` in `positions`, given each channel's role.

    Novelty is judged against the part-bars that come earlier in `positions`.
    """
    part_bars = np.empty(np.count_nonzero(positions[:, KIND] == PART_START), PART_BAR_DTYPE)
    seen_hashes = np.zeros(4 << len(part_bars).bit_length(), np.uint64)
    write_part_bars(np.ascontiguousarray(positions, np.int32), roles, seen_hashes, part_bars)
    return part_bars


@compile_inline
def _extend_hash(hash_value: Any, value: int) -> Any:
    mixed = (hash_value ^ np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ mixed >> np.uint64(29)


@compile_inline
def _insert_hash(table: NDArray[np.uint64], hash_value: Any) -> bool:
    """Add `hash_value` to an open-addressing set, and return whether it was there already."""
    index = np.int64(hash_value >> np.uint64(32)) & len(table) - 1
    while table[index] and table[index] != hash_value:
        index = index + 1 & len(table) - 1
    was_present = table[index] != 0
    table[index] = hash_value
    return was_present


@compile_inline
def _measure_notes(positions: Positions, part_bar: Any) -> None:
    """Set the fields of `part_bar` that follow from its positions alone, given its `start`."""
    note_count = onset_count = pitch_sum = velocity_sum = 0
    log_span_sum, previous_step = 0.0, -1
    notes_hash = _extend_hash(np.uint64(1 << 20), part_bar.channel)
    rhythm_hash = _extend_hash(np.uint64(2 << 20), part_bar.channel)
    index = part_bar.start + 1
    while index < len(positions) and positions[index, KIND] < PART_START:
        position = positions[index]
        index += 1
        if position[KIND] != NOTE_ON:
            continue
        if position[GRID_STEP] != previous_step:
            previous_step = position[GRID_STEP]
            onset_count += 1
            rhythm_hash = _extend_hash(rhythm_hash, previous_step)
        notes_hash = _extend_hash(notes_hash, previous_step << 7 | position[NUMBER])
        note_count += 1
        pitch_sum += position[NUMBER]
        velocity_sum += position[VALUE]
        log_span_sum += _LOG_SPANS[min(position[SPAN], _MAX_MEASURED_SPAN)]
        part_bar.instrument = position[INSTRUMENT]
    part_bar.stop = index
    part_bar.note_count, part_bar.onset_count = note_count, onset_count
    part_bar.notes_hash, part_bar.rhythm_hash = notes_hash, rhythm_hash
    part_bar.register = part_bar.length = part_bar.velocity = UNSPECIFIED
    if note_count:
        part_bar.velocity = int(velocity_sum / note_count + 0.5)
        if part_bar.instrument < DRUM_KIT:
            part_bar.register = int(pitch_sum / note_count + 0.5)
            part_bar.length = int(np.exp(log_span_sum / note_count) + 0.5)


@compile_kernel
def write_part_bars(
    positions: Positions, roles: NDArray, seen_hashes: NDArray, part_bars: NDArray
) -> None:
    bar, count = -1, 0
    for index in range(len(positions)):
        bar += positions[index, KIND] == BAR_START
        if positions[index, KIND] != PART_START:
            continue
        part_bar = part_bars[count]
        count += 1
        part_bar.channel = positions[index, CHANNEL]
        part_bar.instrument = positions[index, INSTRUMENT]
        part_bar.bar, part_bar.start, part_bar.role = bar, index, roles[part_bar.channel]
        _measure_notes(positions, part_bar)
        has_same_rhythm = _insert_hash(seen_hashes, part_bar.rhythm_hash)
        has_same_notes = _insert_hash(seen_hashes, part_bar.notes_hash)
        part_bar.novelty = SAME_NOTES if has_same_notes else SAME_RHYTHM if has_same_rhythm else NEW
