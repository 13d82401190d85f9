"""Applies the user's per-part controls, and an ending, to a default plan."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...analysis.controls import NEW, UNSPECIFIED
from ...analysis.tables import CHORDS, DRUMS
from .plan import NO_BAR, SIXTEENTH_STEPS, Copy, Plan
from .profiles import CHORD_NOTE_COUNT

_MIN_ONSET_SPACING_STEPS = SIXTEENTH_STEPS
"""A part that is made denser gets no closer onsets, if it can play chords."""
_REGISTER_MARGIN_SEMITONES = 4
_FINAL_DRUM_COUNT = 2


class PartOptions(NamedTuple):
    """The controls of one part. NaN means that an option was not given."""

    density: float
    register: float
    polyphony: float
    velocity: float
    variation: float


def apply_part_options(
    plan: Plan, part: int, options: PartOptions, pitch_bounds: tuple[int, int]
) -> int:
    """Change the controls of `part` in the new bars, and return the shift of its register."""
    records = plan.part_bars[plan.new_slice, part]
    is_playing = records["note_count"] > 0
    if not is_playing.any():
        return 0
    if options.polyphony > 0:
        records["note_count"][is_playing] = records["onset_count"][is_playing] * options.polyphony
    if options.density > 0:
        _scale_density(records, plan.step_counts[plan.new_slice], options)
    if options.velocity > 0:  # The differences between bars stay.
        velocities = records["velocity"][is_playing]
        mean = np.average(velocities, weights=records["note_count"][is_playing].clip(min=1))
        records["velocity"][is_playing] = (
            (velocities + options.velocity - mean).round().clip(1, 127)
        )

    is_pitched = is_playing & (records["register"] != UNSPECIFIED)
    if not is_pitched.any():
        return 0
    registers = records["register"][is_pitched]
    low, high = pitch_bounds
    margin = min(_REGISTER_MARGIN_SEMITONES, (high - low) // 2)
    shifted = (registers + np.nan_to_num(options.register)).clip(low + margin, high - margin)
    records["register"][is_pitched] = shifted
    return round(float((shifted - registers).mean()))


def _scale_density(records: NDArray[np.void], step_counts: NDArray, options: PartOptions) -> None:
    """Multiply the note counts by `options.density`, through the onsets as far as they fit."""
    is_playing = records["note_count"] > 0
    notes, onsets = records["note_count"][is_playing], records["onset_count"][is_playing]
    polyphony = notes / onsets
    has_fixed_polyphony = (polyphony == 1) & (records["role"][0] != DRUMS) | (options.polyphony > 0)
    min_spacing = _MIN_ONSET_SPACING_STEPS - has_fixed_polyphony
    max_onsets = np.maximum(step_counts[is_playing] // min_spacing, onsets)
    new_onsets = np.minimum(_round_cumulatively(onsets * options.density), max_onsets)
    if not new_onsets.any():
        new_onsets[0] = 1
    new_notes = np.maximum(_round_cumulatively(notes * options.density), new_onsets)
    new_notes = np.where(has_fixed_polyphony, new_onsets * polyphony, new_notes * (new_onsets > 0))
    records["note_count"][is_playing] = new_notes.round()
    records["onset_count"][is_playing] = new_onsets
    lengths = records["length"][is_playing]
    new_lengths = (lengths * onsets / new_onsets.clip(min=1)).round().clip(min=1)
    records["length"][is_playing] = np.where(lengths == UNSPECIFIED, lengths, new_lengths)


def _round_cumulatively(values: NDArray) -> NDArray[np.int64]:
    """Round `values` so that their running sum stays right."""
    return np.diff(np.floor(values.cumsum() + 0.5), prepend=0).astype(np.int64)


def plan_final_bar(plan: Plan) -> None:
    """Give each part that plays in the last two new bars one held chord in the last."""
    bar = plan.new_bars[-1]
    for part, record in enumerate(plan.part_bars[bar]):
        if not record["note_count"] and bar:
            plan.part_bars[bar, part] = plan.part_bars[bar - 1, part]  # `record` is a view of it.
        if record["note_count"] <= 0:
            continue
        polyphony = round(record["note_count"] / record["onset_count"])
        if record["role"] == CHORDS:  # Also a part that plays arpeggios.
            polyphony = max(polyphony, CHORD_NOTE_COUNT)
        record["note_count"] = _FINAL_DRUM_COUNT if record["role"] == DRUMS else polyphony
        record["onset_count"], record["novelty"] = 1, NEW
        if record["length"] != UNSPECIFIED:
            record["length"] = plan.step_counts[bar]
    plan.copies[bar], plan.source_bars[bar] = Copy.NOTHING, NO_BAR
