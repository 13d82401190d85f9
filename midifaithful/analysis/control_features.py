"""Controls as a model reads them: a few classes for each position. Class 0 means unspecified.

One kernel serves training windows and the sampler, so the two cannot disagree.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel
from ..tokens.events import NOTE_ON
from ..tokens.positions import (
    BAR_START,
    GRID_STEP,
    KIND,
    MAX_GRID_STEPS,
    NUMBER,
    PART_START,
    SPAN,
    Positions,
)
from .chord_symbols import KEY_COUNT
from .controls import NO_CHORD_ID, QUALITY_COUNT, SAME_NOTES
from .tables import ROLES

_EXACT_COUNTS, _MAX_COUNT = 12, 255
_COUNTS = np.arange(_MAX_COUNT + 1)
_LOG_COUNTS = _EXACT_COUNTS + 3 * np.log2(_COUNTS.clip(min=1) / _EXACT_COUNTS)
_COUNT_CLASSES = 1 + np.where(_COUNTS <= _EXACT_COUNTS, _COUNTS, _LOG_COUNTS.round()).astype(int)
"""Small counts have a class each, and larger ones three for each doubling."""
_COUNT_CLASS_COUNT = int(_COUNT_CLASSES[-1]) + 1
_MAX_POLYPHONY, _MAX_BARS_LEFT = 6, 9

INPUT_CONTROLS = {
    "role": 1 + len(ROLES),
    "note_count": _COUNT_CLASS_COUNT,
    "notes_left": _COUNT_CLASS_COUNT,
    "onsets_left": _COUNT_CLASS_COUNT,
    "onset_spacing": _COUNT_CLASS_COUNT,  # The bar's remaining grid steps for each onset left.
    "polyphony": 2 * _MAX_POLYPHONY,  # Notes for each onset, in halves.
    "register": 1 + 128,
    "length": _COUNT_CLASS_COUNT,
    "velocity": 1 + 128,
    "novelty": 2 + SAME_NOTES,
    "bars_left": 1 + _MAX_BARS_LEFT,
    "planned_key": 1 + KEY_COUNT,
    "previous_chord": 2 + NO_CHORD_ID,  # At the previous note's grid step.
    "change_step": 2 + MAX_GRID_STEPS // 3,  # Where that chord ends, in sixteenth notes.
}
"""The class count of each feature that is known before any field of its position."""
STEP_CONTROLS = {
    "chord": 2 + NO_CHORD_ID,
    "chord_bass": 1 + 12,
    "next_root": 1 + 12,
    "chord_quality": 1 + QUALITY_COUNT,
    "steps_to_change": _COUNT_CLASS_COUNT,
    "previous_degree": 1 + 12,  # The interval from the chord's root to the previous note.
}
"""The same for the features that depend on the position's grid step."""
CONTROL_FEATURES_DTYPE = np.dtype([(name, "u1") for name in INPUT_CONTROLS | STEP_CONTROLS])


def encode_controls(
    positions: Positions,
    bars: NDArray[np.void],
    part_bars: NDArray[np.void],
    out: NDArray[np.uint8],
) -> None:
    """Write the control features of the last N of `positions` to the (N, features) array `out`.

    `bars` has a record for each `BAR_START` in `positions`, and `part_bars` for each `PART_START`.
    A position's features describe the bar and the part that are open before it.
    """
    write_control_features(positions, bars, part_bars, out.view(CONTROL_FEATURES_DTYPE)[:, 0])


@compile_inline
def _classify_count(count: int) -> Any:
    return _COUNT_CLASSES[min(max(count, 0), _MAX_COUNT)]


@compile_inline
def _find_chord_end(bar: Any, step: int, step_count: int) -> int:
    """Return the first grid step after `step` with another chord, or `step_count`."""
    end = step + 1
    while end < step_count and bar.chords[end] == bar.chords[step]:
        end += 1
    return end


@compile_inline
def _encode_bar(
    bar: Any, step_count: int, previous_step: int, previous_pitch: int, step: int, out: Any
) -> None:
    """Encode the key and the chords, for a position at `step`. -1 means no previous note."""
    out.bars_left = min(max(bar.bars_left, 0), _MAX_BARS_LEFT)
    out.planned_key = 1 + bar.key
    cursor = max(previous_step, 0)
    if bar.chords[cursor] >= 0:
        out.previous_chord = 1 + bar.chords[cursor]
        out.change_step = 1 + _find_chord_end(bar, cursor, step_count) // 3
    chord = bar.chords[step]
    out.chord = 1 + chord
    if not 0 <= chord < NO_CHORD_ID:
        return
    end = _find_chord_end(bar, step, step_count)
    next_chord = bar.chords[end] if end < step_count else bar.next_chord
    out.chord_bass = 1 + bar.basses[step]
    out.chord_quality = 1 + chord % QUALITY_COUNT
    out.steps_to_change = _classify_count(end - step)
    if 0 <= next_chord < NO_CHORD_ID:
        out.next_root = 1 + next_chord // QUALITY_COUNT
    if previous_pitch >= 0:
        out.previous_degree = 1 + (previous_pitch - chord // QUALITY_COUNT) % 12


@compile_inline
def _encode_part_bar(
    part_bar: Any, note_count: int, onset_count: int, steps_left: int, out: Any
) -> None:
    """Encode `part_bar`, of which `note_count` notes at `onset_count` onsets are written."""
    out.role = 1 + part_bar.role
    out.register = 1 + part_bar.register
    out.velocity = 1 + part_bar.velocity
    out.novelty = 1 + part_bar.novelty
    if part_bar.length >= 0:
        out.length = _classify_count(part_bar.length)
    if part_bar.note_count >= 0:
        out.note_count = _classify_count(part_bar.note_count)
        out.notes_left = _classify_count(part_bar.note_count - note_count)
    if part_bar.onset_count >= 0:
        onsets_left = max(part_bar.onset_count - onset_count, 0)
        out.onsets_left = _classify_count(onsets_left)
        out.onset_spacing = _classify_count(steps_left // (onsets_left + min(onset_count, 1) or 1))
    if part_bar.note_count > 0 and part_bar.onset_count > 0:
        halves = int(2 * part_bar.note_count / part_bar.onset_count + 0.5)
        out.polyphony = min(max(halves, 2), 2 * _MAX_POLYPHONY) - 1


@compile_kernel
def write_control_features(
    positions: Positions, bars: NDArray, part_bars: NDArray, out: NDArray
) -> None:
    first_index = len(positions) - len(out)
    bar_index = part_index = previous_step = previous_pitch = -1
    note_count = onset_count = step_count = 0
    is_in_part = False
    for index in range(len(positions)):
        position = positions[index]
        if index >= first_index and bar_index >= 0:
            features = out[index - first_index]
            step = position[GRID_STEP]
            _encode_bar(bars[bar_index], step_count, previous_step, previous_pitch, step, features)
            if is_in_part:
                steps_left = step_count - max(previous_step, 0)
                _encode_part_bar(
                    part_bars[part_index], note_count, onset_count, steps_left, features
                )
        if position[KIND] == NOTE_ON:
            note_count += 1
            onset_count += position[GRID_STEP] != previous_step
            previous_step, previous_pitch = position[GRID_STEP], position[NUMBER]
        elif position[KIND] >= PART_START:
            is_in_part = position[KIND] == PART_START
            part_index += is_in_part
            note_count = onset_count = 0
            previous_step = previous_pitch = -1
        if position[KIND] == BAR_START:
            bar_index += 1
            step_count = min(position[SPAN], MAX_GRID_STEPS)
