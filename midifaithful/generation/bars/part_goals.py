"""Turns a plan's entry for one part-bar into notes to copy, or into a `PartGoal` to sample."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...analysis.controls import NEW, NO_CHORD_ID, UNSPECIFIED, measure_part_bars
from ...analysis.tables import BASS, CHORDS, DRUMS, MELODY
from ...tokens.events import CONTROL_CHANGE, NOTE_ON
from ...tokens.positions import (
    GRID_STEP,
    KIND,
    NUMBER,
    OFFSET,
    PREDICTED_FIELDS,
    REORDERED_PEDAL,
    VALUE,
    Positions,
)
from ..request import Request
from .constraints import PartGoal
from .harmony import CHORD_MASKS
from .layout import Slot
from .part_limits import ONLY_SUSTAIN, PITCHES, PartLimits, compute_part_limits
from .plan import Copy
from .planner import TakePlan
from .task import Task

_KEPT_FIELDS = {
    "rhythm": frozenset(PREDICTED_FIELDS) - {"number"},
    "pitches": frozenset(("number",)),
    "notes": frozenset(PREDICTED_FIELDS) - {"offset", "value"},
}
_UNCONTROLLED_COUNT_FACTOR = 1.5
"""A model that cannot count may exceed the planned notes by this factor, and fall short of them."""
_MAX_COMPARED_BARS = 64
_MAX_VOICING_DEPTH = 9
"""How many semitones the lowest note of an added chord may lie below the part's register."""
_MIN_VARIED_ONSETS = 3
"""With fewer, a bar that repeats a rhythm may also repeat its pitches, as it has no better."""


class PartJob(NamedTuple):
    """How to write one part-bar."""

    controls: NDArray[np.void]
    """One record, for the model."""
    copied: Positions
    """Positions that are written as they are."""
    goal: PartGoal | None
    """What is sampled after them, if anything."""
    limits: PartLimits | None = None
    """Narrower limits than the part's."""


class PartJobs:
    """Makes the `PartJob` of each slot of one take. `written` holds its finished part-bars."""

    def __init__(
        self, task: Task, request: Request, take_plan: TakePlan, has_controls: bool
    ) -> None:
        self._task, self._request, self._has_controls = task, request, has_controls
        self._take_plan, self._plan = take_plan, take_plan.plan
        self.limits: list[PartLimits] = [
            compute_part_limits(task, request, part, shift)
            for part, shift in enumerate(take_plan.register_shifts)
        ]
        self.written: dict[tuple[int, int], Positions] = {}
        """The controls and notes of each bar index and part."""

    def create_job(self, bar: int, part: int, slot: Slot, grid_steps: range) -> PartJob | None:
        """Return the job for `slot`, or None if nothing is to be added to it."""
        plan, keep = self._plan, self._request.controls.keep
        controls = plan.part_bars[bar, part : part + 1].copy()
        if not controls["note_count"][0] or not grid_steps:
            return None
        is_whole_bar = not grid_steps.start and not (slot.given[:, KIND] == NOTE_ON).any()
        copy = plan.copies[bar, part] if is_whole_bar else Copy.NOTHING
        if copy != Copy.NOTHING and not self._request.logits_processors:
            source = self._get_events(int(plan.source_bars[bar, part]), part)
            job = self._create_copy_job(bar, part, slot, grid_steps, source, controls)
            if job and (not keep or self._has_same_original(bar, part)):
                return job
        if keep:
            template = self._get_replaced_notes(bar, part, slot)
            if not len(template):
                return None
            goal = PartGoal(
                grid_steps,
                template=template,
                fixed_fields=_KEPT_FIELDS[keep],
                step_pitches=self._choose_step_pitches(bar, part),
            )
            return PartJob(controls, template[:0], _hold_register(goal, controls))
        goal = self._create_free_goal(bar, part, slot, grid_steps, controls)
        limits = self.limits[part]
        if self._is_final_bar(bar) and goal.step_pitches:
            chord_tones = limits.pitches & goal.step_pitches[0]
            limits = limits._replace(pitches=chord_tones) if chord_tones.any() else limits
        return PartJob(controls, slot.given[:0], goal, limits)

    def _get_events(self, bar: int, part: int) -> Positions:
        if bar in self._plan.new_bars:
            return self.written.get((bar, part), self._task.lookahead[:0])
        channel = self._task.layout.channels[part]
        return self._task.layout.song.select_events(bar + self._plan.bar_offset, channel)

    def _get_original_notes(self, bar: int, part: int) -> Positions:
        layout = self._task.layout
        events = layout.original.select_events(bar + self._plan.bar_offset, layout.channels[part])
        return events[events[:, KIND] == NOTE_ON]

    def _has_same_original(self, bar: int, part: int) -> bool:
        """Return whether `bar` and its source were equal, down to their timing and velocities."""
        source = int(self._plan.source_bars[bar, part])
        return np.array_equal(
            self._get_original_notes(bar, part), self._get_original_notes(source, part)
        )

    def _get_replaced_notes(self, bar: int, part: int, slot: Slot) -> Positions:
        """Return a copy of the original notes of a part-bar, less those that are still given."""
        notes, columns = self._get_original_notes(bar, part), [KIND, GRID_STEP, NUMBER, OFFSET]
        is_given = (notes[:, None, columns] == slot.given[None, :, columns]).all(2).any(1)
        return notes[~is_given]

    def _create_copy_job(
        self,
        bar: int,
        part: int,
        slot: Slot,
        grid_steps: range,
        source: Positions,
        planned: NDArray,
    ) -> PartJob | None:
        """Return a job that copies the notes or the rhythm of `source`, if it fits the slot."""
        limits = self.limits[part]
        notes, others = source[source[:, KIND] == NOTE_ON], source[source[:, KIND] != NOTE_ON]
        steps = notes[:, GRID_STEP]
        polyphony = self._take_plan.polyphonies[part]
        if (
            not len(notes)
            or steps[-1] >= grid_steps.stop
            or not all(
                ((steps >= span.start) & (steps < span.stop)).any() for span in slot.required
            )
            or (polyphony and len(notes) != polyphony * len(np.unique(steps)))
            or (self._request.controls.density and len(notes) != planned["note_count"][0])
        ):
            return None
        shift_velocities(notes, planned)
        copies_notes = self._plan.copies[bar, part] == Copy.NOTES
        copies_notes &= limits.requested_pitches[notes[:, NUMBER]].all()
        # Bends and expression belong to their notes, but pedalling belongs to the rhythm.
        allowed_controls = limits.controls & (copies_notes | ONLY_SUSTAIN)
        kinds = np.where(others[:, KIND] == REORDERED_PEDAL, CONTROL_CHANGE, others[:, KIND])
        is_control = kinds < len(allowed_controls)
        others = others[is_control][allowed_controls[kinds[is_control], others[is_control, NUMBER]]]
        controls = measure_part_bars(np.concatenate((slot.given[:1], notes)), self._task.roles)
        controls["novelty"] = planned["novelty"]
        if copies_notes:
            return PartJob(controls, np.concatenate((others, notes)), None)
        controls["register"] = planned["register"]
        goal = PartGoal(
            grid_steps,
            template=notes,
            fixed_fields=_KEPT_FIELDS["rhythm"],
            step_pitches=self._choose_step_pitches(bar, part),
            banned_endings=self._list_banned_endings(bar, part),
        )
        return PartJob(controls, others, _hold_register(goal, controls))

    def _create_free_goal(
        self, bar: int, part: int, slot: Slot, grid_steps: range, controls: NDArray[np.void]
    ) -> PartGoal:
        """Return the goal of a part-bar without a template. It may change `controls`."""
        step_pitches = self._choose_step_pitches(bar, part)
        required = list(slot.required)
        if self._is_final_bar(bar):
            grid_steps = range(grid_steps.start, grid_steps.start + 1)
            required = [grid_steps]
        elif step_pitches and len(required) <= 1 and not self._request.controls.density:
            changes = (0, *self._plan.find_chord_changes(bar))
            required = [
                range(step, step + 1)
                for step in changes
                if step in step_pitches and step in grid_steps
            ] or required
            for name in ("onset_count", "note_count"):
                controls[name] = np.maximum(controls[name], len(required))
        goal = PartGoal(
            grid_steps,
            required,
            polyphony=self._take_plan.polyphonies[part],
            avoids_doubling=self._is_final_bar(bar)
            or self._task.layout.channels[part] in self._task.added_channels,
            step_pitches=step_pitches,
            banned_endings=self._list_banned_endings(bar, part),
        )
        if grid_steps.start and self._task.kept_notes is None:  # The rest of a prompt's last bar.
            controls["note_count"] = controls["onset_count"] = UNSPECIFIED
        note_count = int(controls["note_count"][0])
        if note_count == UNSPECIFIED:
            return goal
        goal = _hold_register(goal, controls)
        if not self._has_controls:
            return goal._replace(
                min_note_count=1, max_note_count=int(note_count * _UNCONTROLLED_COUNT_FACTOR) + 1
            )
        onset_count = int(controls["onset_count"][0])
        return goal._replace(
            min_note_count=note_count,
            max_note_count=note_count,
            onset_count=onset_count,
            is_evenly_paced=self._take_plan.has_new_density[part],
        )

    def _is_final_bar(self, bar: int) -> bool:
        return self._request.controls.ending and bar == self._plan.new_bars[-1]

    def _choose_step_pitches(self, bar: int, part: int) -> dict[int, NDArray[np.bool_]]:
        """Return the pitches that a part prefers at some grid steps of `bar`.

        A closing chord and added chords keep to chord tones. A bass that is added, or that is given
        typed chords, plays each chord's bass note where the chord starts.
        """
        plan, channel = self._plan, self._task.layout.channels[part]
        role, (chords, basses) = self._task.roles[channel], plan.bars[["chords", "basses"]][bar]
        is_added = channel in self._task.added_channels
        follows_roots = role == BASS and (is_added or bool(self._request.controls.chords))
        if role != DRUMS and (follows_roots or self._is_final_bar(bar)):
            steps = [0, *plan.find_chord_changes(bar)]
        elif role == CHORDS and is_added:
            steps = list(range(plan.step_counts[bar]))
        else:
            return {}
        is_single_line = (
            role in (BASS, MELODY)
            and plan.part_bars["note_count"][bar, part] <= plan.part_bars["onset_count"][bar, part]
        )
        register = plan.part_bars["register"][bar, part] if role == CHORDS and is_added else 0
        is_high_enough = register - _MAX_VOICING_DEPTH <= PITCHES
        pitches = {}
        for step in steps:
            if 0 <= chords[step] < NO_CHORD_ID:
                mask = 1 << int(basses[step]) if is_single_line else CHORD_MASKS[chords[step]]
                pitches[step] = (mask >> PITCHES % 12 & 1 == 1) & is_high_enough
        return pitches

    def _list_banned_endings(self, bar: int, part: int) -> dict[tuple, list[int]]:
        """Return the `banned_endings` of a part-bar that must not repeat an earlier one."""
        plan = self._plan
        is_new = plan.part_bars["novelty"][bar, part] == NEW or plan.copies[bar, part] != Copy.NOTES
        is_long_rhythm = (
            plan.copies[bar, part] == Copy.RHYTHM
            and plan.part_bars["onset_count"][bar, part] >= _MIN_VARIED_ONSETS
        )
        if not ((self._take_plan.must_be_new[part] and is_new) or is_long_rhythm):
            return {}
        endings: dict[tuple, list[int]] = {}
        others = (
            range(max(bar - _MAX_COMPARED_BARS, 0), bar),
            range(plan.new_bars.stop, len(plan.bars)),
        )
        sources = [self._get_events(other, part) for span in others for other in span]
        for events in (*sources, self._get_original_notes(bar, part)):
            notes = events[events[:, KIND] == NOTE_ON][:, [GRID_STEP, NUMBER]].tolist()
            if notes:
                *earlier, (step, pitch) = map(tuple, notes)
                endings.setdefault((*earlier, step), []).append(pitch)
        return endings


def _hold_register(goal: PartGoal, controls: NDArray[np.void]) -> PartGoal:
    """Return `goal` with the register of `controls`, if that is specified."""
    register, note_count = controls[["register", "note_count"]][0].item()
    return (
        goal
        if register == UNSPECIFIED
        else goal._replace(register=register, planned_note_count=note_count)
    )


def shift_velocities(notes: Positions, planned: NDArray[np.void]) -> None:
    """Move the mean velocity of `notes` to the planned one, in place."""
    if (velocity := planned["velocity"][0]) != UNSPECIFIED:
        shift = velocity - int(notes[:, VALUE].mean() + 0.5)
        notes[:, VALUE] = (notes[:, VALUE] + shift).clip(1, 127)
