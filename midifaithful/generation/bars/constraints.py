"""`PartConstraints`: the values that each field of a position may have, within one part-bar."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...model.bars.heads import VALUE_COUNTS
from ...model.bars.tracker import BarTracker
from ...tokens.events import NOTE_ON
from ...tokens.positions import (
    BAR_START,
    COLUMNS,
    GRID_STEP,
    HALF_STEP_TICKS,
    KIND,
    NUMBER,
    OFFSET,
    PART_START,
    SPAN,
    VALUE,
    Positions,
)
from ..rows.constraints import ALLOWED_DATA2
from .part_limits import PITCHES, PartLimits
from .plan import SIXTEENTH_STEPS

Allowed = int | NDArray[np.bool_]
"""A field's only value, or a mask of its values."""

# Limits that break degenerate loops: controls of a part per bar, and notes per grid step.
_MAX_CONTROLS, _MAX_CHORD_NOTES = 128, 12
_MIN_STEPS_PER_ONSET = 2
"""With less room than this for its remaining onsets, a part may end before its planned count."""
_TRIAD_SIZE = 3
_REGISTER_TOLERANCE, _REGISTER_SLACK, _MIN_REGISTER_SLACK = 3, 5, 7
"""In semitones: the allowed error of a bar's mean pitch, what each later note can make up for,
and the least allowed error of the sum, which leaves a single note a choice."""
_PACING_FACTORS = 0.6, 1.5
"""The least and the greatest gap between evenly paced onsets, relative to their mean spacing."""
_HUMANIZED_OFFSET_TICKS, _HUMANIZED_VELOCITY_RANGE = 60, 20
"""How far a humanized note may move: a 32nd of a quarter note, and so many velocity steps."""
_FIELD_COLUMNS = {name: column for column, name in enumerate(COLUMNS)}
_VALUES = {field: np.arange(count) for field, count in VALUE_COUNTS.items()}
_ANY_VALUE = {field: np.ones(count, bool) for field, count in VALUE_COUNTS.items()}
_POSITIVE_TRIMS = _VALUES["trim"] > HALF_STEP_TICKS


class PartGoal(NamedTuple):
    """What the plan requires of one part-bar. Counts include the notes that are given."""

    grid_steps: range
    """Where new positions may lie."""
    required: Collection[range] = ()
    """Ascending ranges of grid steps, each of which needs a new note."""
    min_note_count: int = 0
    max_note_count: int = 2**31
    onset_count: int | None = None
    is_evenly_paced: bool = False
    """Whether each onset must come at about the mean spacing of those that are left."""
    register: int | None = None
    """The mean pitch that `planned_note_count` new notes must come near."""
    planned_note_count: int = 0
    polyphony: int = 0
    """The exact number of notes at each onset, or 0."""
    template: Positions | None = None
    """One note for each that is to be written. It replaces the counts."""
    fixed_fields: Collection[str] = ()
    """The fields that each note takes from its template."""
    step_pitches: dict[int, NDArray[np.bool_]] | None = None
    """For some grid steps, a mask of the pitches that are preferred there."""
    avoids_doubling: bool = False
    """Whether the first three notes of a chord have different pitch classes."""
    banned_endings: dict[tuple, list[int]] | None = None
    """The last note's pitches that would make a copy, by the earlier notes and its grid step."""


class PartConstraints:
    """Controls come first, and then notes by grid step and pitch. `tracker` follows the part."""

    def __init__(self, tracker: BarTracker, limits: PartLimits, goal: PartGoal) -> None:
        self._tracker, self._limits, self._goal = tracker, limits, goal
        self._allowed_pitches = np.flatnonzero(limits.pitches)
        releases = np.flatnonzero(limits.releases)
        self._releases: Allowed = int(releases[0]) if len(releases) == 1 else limits.releases
        self._control_kinds = np.zeros(VALUE_COUNTS["kind"], bool)
        self._control_kinds[: len(limits.controls)] = limits.controls.any(1)
        self._has_controls = goal.template is None and bool(self._control_kinds.any())
        self._required = list(goal.required)
        self._stop_step, self._onset_spacing = goal.grid_steps.stop, 1
        if goal.onset_count and len(goal.grid_steps) >= SIXTEENTH_STEPS * goal.onset_count:
            # Onsets that are left over must not pile up: each keeps a sixteenth note free.
            self._onset_spacing = SIXTEENTH_STEPS
            last_required_step = max((steps.start for steps in goal.required), default=0)
            self._stop_step = max(self._stop_step - SIXTEENTH_STEPS + 1, last_required_step + 1)
        self.new_notes: list[NDArray] = []
        self._pitch_sum = 0
        self._update()

    @property
    def is_complete(self) -> bool:
        """Whether nothing more can be written."""
        return not self._can_add_note

    def observe(self, position: NDArray) -> None:
        """Take note of a new `position`, which the tracker has already seen."""
        if position[KIND] == NOTE_ON:
            self.new_notes.append(position)
            self._pitch_sum += int(position[NUMBER])
            self._required = [
                steps for steps in self._required if steps.start > position[GRID_STEP]
            ]
        self._update()

    def get_allowed(self, field: str, row: NDArray) -> Allowed:
        """Return what `field` may be, given the fields of `row` before it."""
        if field == "kind":
            return self._get_allowed_kinds()
        if row[KIND] != NOTE_ON:
            return self._get_allowed_for_control(field, row[KIND])
        if field in self._goal.fixed_fields:
            return int(self._get_template_note()[_FIELD_COLUMNS[field]])
        match field:
            case "place":
                return self._get_allowed_steps()
            case "number":
                return self.get_allowed_pitches(int(row[GRID_STEP]))
            case "offset" | "value" if "span" in self._goal.fixed_fields:
                return self._get_humanized_values(field)
            case "trim" if not row[SPAN]:
                return _POSITIVE_TRIMS
            case "value":
                return ALLOWED_DATA2[NOTE_ON]
            case "release":
                return self._releases
        return _ANY_VALUE[field]

    def _update(self) -> None:
        """Work out from the tracker's state whether, and where, the next note can start."""
        goal, state = self._goal, self._tracker.get_part_state()
        self._state = state
        self._first_free_step = max(
            state.grid_step + 1 if state.note_count else 0, goal.grid_steps.start
        )
        self._required = [steps for steps in self._required if steps.stop > self._first_free_step]
        is_at_new_onset = bool(self.new_notes)
        has_higher_pitch = state.pitch < self._allowed_pitches[-1]
        if goal.template is not None:
            later_steps = goal.template[len(self.new_notes) :, GRID_STEP]
            self._can_add_note = self._must_add_note = len(later_steps) > 0
            self._onsets_left = len(np.unique(later_steps))
            previous_step = goal.template[len(self.new_notes) - 1, GRID_STEP]
            self._can_stay = is_at_new_onset and previous_step in later_steps[:1]
            self._must_stay = self._can_stay
            self._onsets_left -= self._can_stay
            return
        notes_left = goal.max_note_count - state.note_count
        self._onsets_left = 0 if goal.onset_count is None else goal.onset_count - state.onset_count
        max_chord_size = goal.polyphony or _MAX_CHORD_NOTES
        can_stay = is_at_new_onset and has_higher_pitch and state.step_note_count < max_chord_size
        room = self._stop_step - self._first_free_step
        if goal.polyphony:
            self._can_stay = self._must_stay = can_stay
        else:
            self._can_stay = can_stay and notes_left > max(self._onsets_left, len(self._required))
            has_all_onsets = goal.onset_count is not None and self._onsets_left <= 0
            self._must_stay = self._can_stay and (
                (has_all_onsets and not self._required) or room <= 0
            )
        self._can_add_note = self._must_stay or (
            room > 0 and (notes_left > 0 or bool(self._required))
        )
        is_short = state.note_count < goal.min_note_count
        is_short &= room >= _MIN_STEPS_PER_ONSET * self._onsets_left
        is_chord_open = self._must_stay and goal.polyphony > 0
        self._must_add_note = (
            is_short or is_chord_open or bool(self._required) or not state.position_count
        )

    def _get_template_note(self) -> NDArray:
        assert self._goal.template is not None
        return self._goal.template[len(self.new_notes)]

    def _get_allowed_kinds(self) -> Allowed:
        state = self._state
        can_add_control = self._has_controls and not state.note_count
        can_add_control &= state.position_count < _MAX_CONTROLS
        can_add_control &= state.grid_step < self._goal.grid_steps.stop
        if self._must_add_note and not can_add_control:
            return NOTE_ON
        allowed = self._control_kinds & can_add_control
        allowed[NOTE_ON] = True
        allowed[PART_START] = allowed[BAR_START] = not self._must_add_note
        return allowed

    def _get_allowed_for_control(self, field: str, kind: int) -> Allowed:
        if field == "place":
            first_step = max(self._state.grid_step, self._goal.grid_steps.start)
            return _make_range_mask(field, first_step, self._goal.grid_steps.stop)
        if field == "number":
            return self._limits.controls[kind]
        return ALLOWED_DATA2[kind] if field == "value" else _ANY_VALUE[field]

    def _get_allowed_steps(self) -> Allowed:
        if self._must_stay:
            return self._state.grid_step
        stop = self._stop_step - max(self._onsets_left - 1, 0) * self._onset_spacing
        first = self._first_free_step
        if self._goal.is_evenly_paced and self._onsets_left > 0:
            has_begun = self._state.note_count > 0
            cursor = first - has_begun
            spacing = (self._goal.grid_steps.stop - cursor) / (self._onsets_left + has_begun)
            min_gap, max_gap = (round(spacing * factor) for factor in _PACING_FACTORS)
            stop = min(stop, cursor + (max_gap if has_begun else min_gap) + 1)
            first = max(first, min(cursor + min_gap * has_begun, stop - 1))
        if self._required:
            stop = min(stop, self._required[0].stop)
            if len(self._required) >= self._onsets_left > 0:
                first = max(first, self._required[0].start)
        allowed = _make_range_mask("place", first, max(stop, first + 1))
        allowed[self._state.grid_step] |= self._can_stay
        return allowed

    def get_allowed_pitches(
        self, grid_step: int, *priority_masks: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """Return the part's pitches, narrowed by each mask and rule that leaves at least one."""
        goal, state = self._goal, self._state
        is_same_step = state.note_count > 0 and grid_step == state.grid_step
        masks = [state.pitch < PITCHES] if is_same_step else []
        later_chord_notes = goal.polyphony - 1 - is_same_step * state.step_note_count
        if goal.template is not None:
            later_steps = goal.template[len(self.new_notes) + 1 :, GRID_STEP]
            later_chord_notes = int(
                np.count_nonzero(later_steps == self._get_template_note()[GRID_STEP])
            )
            masks.append(~self._tracker.find_sounding_pitches(grid_step))  # Or one would be cut.
        if 0 < later_chord_notes < len(self._allowed_pitches):
            masks.insert(is_same_step, self._allowed_pitches[-later_chord_notes] > PITCHES)
        if goal.step_pitches and grid_step in goal.step_pitches:
            masks.append(goal.step_pitches[grid_step])
        if goal.avoids_doubling and is_same_step and state.step_note_count < _TRIAD_SIZE:
            chord = [note[NUMBER] % 12 for note in self.new_notes[-state.step_note_count :]]
            masks.append(~np.isin(PITCHES % 12, chord))
        later_note_count = goal.planned_note_count - len(self.new_notes) - 1
        if goal.register is not None and later_note_count >= 0:
            deviation = self._pitch_sum - goal.register * (len(self.new_notes) + 1)
            slack = (
                _REGISTER_TOLERANCE * goal.planned_note_count + _REGISTER_SLACK * later_note_count
            )
            masks.append(np.abs(PITCHES + deviation) <= max(slack, _MIN_REGISTER_SLACK))
        if goal.banned_endings:
            key = (
                *((note[GRID_STEP], note[NUMBER]) for note in self.new_notes),
                grid_step,
            )
            masks.append(~np.isin(PITCHES, goal.banned_endings.get(key, ())))
        allowed = self._limits.pitches
        for mask in (*priority_masks, *masks):
            narrowed = allowed & mask
            allowed = narrowed if narrowed.any() else allowed
        return allowed

    def _get_humanized_values(self, field: str) -> NDArray[np.bool_]:
        """Return the offsets or velocities near the template's, but not the previous note's.

        Left to itself, a model would continue a quantised part as it is.
        """
        column = OFFSET if field == "offset" else VALUE
        limit = _HUMANIZED_OFFSET_TICKS if field == "offset" else _HUMANIZED_VELOCITY_RANGE
        original = self._get_template_note()[column]
        allowed = _make_range_mask(
            field, max(original - limit, column == VALUE), original + limit + 1
        )
        allowed[self.new_notes[-1][column] if self.new_notes else original] = False
        return allowed


def _make_range_mask(field: str, start: int, stop: int) -> NDArray[np.bool_]:
    mask = np.zeros(VALUE_COUNTS[field], bool)
    mask[start:stop] = True
    return mask
