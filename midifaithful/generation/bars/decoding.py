"""Decoding: each take works through its plan, and the takes share the model's forward passes."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ...analysis.control_features import STEP_CONTROLS, encode_controls
from ...model.bars.features import BAR_FEATURES, select_control_bytes
from ...model.bars.tracker import BarTracker
from ...model.music import MusicModel
from ...tokens.events import DRUM_KIT, NOTE_ON
from ...tokens.positions import (
    BAR_START,
    CHANNEL,
    COLUMNS,
    FIELD_APPLIES,
    GRID_STEP,
    INSTRUMENT,
    KIND,
    PART_START,
    PPQ,
    PREDICTED_FIELDS,
    Positions,
    append_lookahead,
    truncate_history,
)
from ..field_predictor import FieldPredictor
from ..request import Request
from ..token_sampler import TokenSampler
from .clashes import ClashPenalty
from .constraints import PartConstraints
from .context_windows import ContextWindows
from .part_goals import PartJobs, shift_velocities
from .planner import TakePlan
from .task import Task

_SAMPLED_FIELDS = FIELD_APPLIES.copy()
_SAMPLED_FIELDS[PART_START:] = False
"""By kind and field. Sampling `PART_START` or `BAR_START` only ends a part."""
_FIELD_COLUMNS = [COLUMNS.index(field) for field in PREDICTED_FIELDS]
_PITCH_CONTROLS = "register", "planned_key", "previous_chord", "change_step", *STEP_CONTROLS
_PITCH_CONTROL_COLUMNS = [BAR_FEATURES.get_columns(name).start for name in _PITCH_CONTROLS]
_PITCH_GUIDANCE = 3.0
"""The scale of classifier-free guidance on pitches, where a plan departs from the song."""


class TakeDecoder:
    """Writes one take. `generated` holds its `BAR_START` positions and its new positions."""

    def __init__(
        self,
        model: MusicModel,
        request: Request,
        task: Task,
        take_plan: TakePlan,
        token_sampler: TokenSampler,
        max_event_count: int,
    ) -> None:
        self.task, self.take_plan, self.token_sampler = task, take_plan, token_sampler
        self._has_controls = model.config.controls
        self._jobs = PartJobs(task, request, take_plan, self._has_controls)
        self._max_event_count = max_event_count
        self._prefill_count = model.config.context // 2
        self.generated: list[Positions] = []
        self.event_count = self.finished_bar_count = 0
        self.row = np.zeros(len(COLUMNS), np.int32)
        """The position that is being sampled."""
        self.pitch_guidance = 1.0
        self._clashes = ClashPenalty()

    def iter_open_parts(self, windows: ContextWindows, take: int) -> Iterator[PartConstraints]:
        """Write the take, and yield whenever the caller must sample all fields of `row`."""
        self._windows, self._take = windows, take
        self._read_history()
        plan, layout = self.take_plan.plan, self.task.layout
        for bar in plan.new_bars:
            number = bar + plan.bar_offset
            given, slots, grid_steps = layout.get_open_bar(number)
            song_controls = layout.song.select_part_bars(number, number + 1)
            self._append(given[:1])
            self.generated.append(given[:1])
            self._positions, self._bar_controls = given[:1], plan.bars[bar : bar + 1]
            self._part_controls = song_controls[~np.isin(song_controls["channel"], layout.channels)]
            self._append(given[1:])
            jobs = [
                self._jobs.create_job(bar, part, slot, grid_steps)
                for part, slot in enumerate(slots)
            ]
            self._clashes.add_notes(given)
            for slot, job in zip(slots, jobs, strict=True):
                self._clashes.add_notes(slot.given)
                if job:
                    self._clashes.add_notes(_assign_part(job.copied, slot.given[0]))
            for part, (slot, job) in enumerate(zip(slots, jobs, strict=True)):
                if job is None and len(slot.given) == 1:
                    continue
                is_channel = song_controls["channel"] == layout.channels[part]
                controls = job.controls if job else song_controls[is_channel]
                self._part_controls = np.concatenate((self._part_controls, controls))
                part_start = len(self._positions)
                self._append(slot.given)
                if job:
                    self._append_new(job.copied, slot.given[0])
                if job and job.goal:
                    constraints = PartConstraints(
                        self._tracker, job.limits or self._jobs.limits[part], job.goal
                    )
                    yield from self._sample_part(constraints, slot.given[0])
                    self._clashes.add_notes(self._positions[part_start:])
                    self._level_velocities(len(constraints.new_notes), job.controls)
                self._jobs.written[bar, part] = self._positions[part_start + 1 :]
                if self.event_count >= self._max_event_count:
                    return
            self._clashes.finish_bar(plan.step_counts[bar])
            self.finished_bar_count += 1

    def sample_pitch(
        self, constraints: PartConstraints, logits: NDArray[np.float32], allowed: NDArray[np.bool_]
    ) -> int:
        """Return the pitch of the note in `row`. A logit of -inf outranks the plan."""
        grid_step = int(self.row[GRID_STEP])
        if logits.min() == -np.inf:
            allowed = constraints.get_allowed_pitches(grid_step, logits > -np.inf)
        if self._is_pitched:
            logits = logits - self._clashes.compute_penalties(grid_step)
        return self.token_sampler.sample_value(logits, allowed)

    def write_features(self, out: NDArray[np.int16], updates_controls: bool) -> None:
        """Write the (1, width) features of `row` to `out`.

        Its control features stay unless `updates_controls`, as only the grid step changes them.
        """
        control_bytes = select_control_bytes(out)
        previous_controls = control_bytes.copy()
        out[:] = self._tracker.peek_features(self.row[None, None])[0]
        if not updates_controls:
            control_bytes[:] = previous_controls
        elif self._has_controls:
            self._write_controls(np.concatenate((self._positions, self.row[None])), out)

    def _sample_part(
        self, constraints: PartConstraints, part_start: NDArray
    ) -> Iterator[PartConstraints]:
        self._is_pitched = part_start[INSTRUMENT] < DRUM_KIT
        is_guided = self.take_plan.contradicts_song and self._is_pitched
        self.pitch_guidance = _PITCH_GUIDANCE if is_guided else 1.0
        while not constraints.is_complete and self.event_count < self._max_event_count:
            self.row = np.zeros_like(self.row)
            yield constraints
            if self.row[KIND] >= PART_START:
                return
            self._append_new(self.row[None], part_start)
            constraints.observe(self.row)

    def _level_velocities(self, note_count: int, controls: NDArray[np.void]) -> None:
        """Shift the last `note_count` notes to the planned mean velocity, keeping their accents.

        A model follows that control poorly after a part whose notes all have one velocity.
        """
        if note_count:
            notes = np.concatenate(self.generated[-note_count:])
            shift_velocities(notes, controls)
            self.generated[-note_count:] = [notes]

    def _read_history(self) -> None:
        """Start the tracker on the earlier bars, and queue the latest of them as context."""
        plan, song, task = self.take_plan.plan, self.task.layout.song, self.task
        first_bar = task.layout.first_bar
        history = song.select_bars(0, first_bar)
        bar_starts = np.flatnonzero(history[:, KIND] == BAR_START)
        numbers = song.bar_numbers[: len(bar_starts)]
        is_recent = (numbers >= plan.bar_offset) & (
            bar_starts >= len(history) - self._prefill_count
        )
        is_recent[-1:] = numbers[-1:] >= plan.bar_offset
        split = int(bar_starts[is_recent][0]) if is_recent.any() else len(history)
        state = truncate_history(history[:split])
        if len(task.lookahead):
            distance = int(is_recent.sum()) + 1 + task.lookahead_gap
            state = append_lookahead(state, task.lookahead, distance, task.lookahead_gap)
        self._tracker = BarTracker(state[None], np.ones((1, len(state)), bool), PPQ)
        self._positions = history[:0]
        self._bar_controls = plan.bars[numbers[is_recent] - plan.bar_offset]
        self._part_controls = song.select_part_bars(
            int(numbers[is_recent].min(initial=first_bar)), first_bar
        )
        self._append(history[split:])

    def _append_new(self, positions: Positions, part_start: NDArray) -> None:
        """Add generated `positions` to the part that begins with `part_start`, up to the limit."""
        event_counts = (1 + (positions[:, KIND] == NOTE_ON)).cumsum()
        count = event_counts.searchsorted(self._max_event_count - self.event_count) + 1
        if len(positions := _assign_part(positions[:count], part_start)):
            self.event_count += int(event_counts[len(positions) - 1])
            self.generated.append(positions)
            self._append(positions)

    def _append(self, positions: Positions) -> None:
        """Show finished `positions` to the tracker, and queue their features."""
        if not len(positions):
            return
        features = self._tracker.advance(positions[None])[0]
        self._positions = np.concatenate((self._positions, positions))
        if self._has_controls:
            self._write_controls(self._positions, features)
        self._windows.append_features(self._take, features)

    def _write_controls(self, positions: Positions, features: NDArray[np.int16]) -> None:
        """Write the control features of the last of `positions` to their (N, width) `features`."""
        control_bytes = select_control_bytes(features)
        controls = np.zeros_like(control_bytes)
        encode_controls(positions, self._bar_controls, self._part_controls, controls)
        control_bytes[:] = controls


def _assign_part(positions: Positions, part_start: NDArray) -> Positions:
    """Return a copy of `positions` with the channel and the instrument of `part_start`."""
    positions = positions.copy()
    positions[:, CHANNEL], positions[:, INSTRUMENT] = part_start[CHANNEL], part_start[INSTRUMENT]
    return positions


def decode_takes(
    model: MusicModel, request: Request, decoders: Sequence[TakeDecoder], event_count: int | None
) -> None:
    """Run `decoders` to their end. `event_count`, if it is their limit, measures the progress."""
    is_guided = model.config.controls and any(
        decoder.take_plan.contradicts_song for decoder in decoders
    )
    predictor = FieldPredictor(model, request, _PITCH_CONTROL_COLUMNS if is_guided else ())
    _run_decoders(
        ContextWindows(model, predictor, len(decoders)), predictor, decoders, request, event_count
    )


@torch.inference_mode()
def _run_decoders(
    windows: ContextWindows,
    predictor: FieldPredictor,
    decoders: Sequence[TakeDecoder],
    request: Request,
    event_count: int | None,
) -> None:
    features = np.zeros((len(decoders), 1, BAR_FEATURES.width), np.int16)
    iterators = {
        take: decoder.iter_open_parts(windows, take) for take, decoder in enumerate(decoders)
    }
    while open_parts := {
        take: part for take, parts in iterators.items() if (part := next(parts, None))
    }:
        for take in open_parts:
            decoders[take].write_features(features[take], updates_controls=True)
        predictor.start_position(windows.compute_hidden_states(list(open_parts), features))
        _sample_positions(predictor, decoders, open_parts, features)
        if request.report:
            fraction = min(
                decoder.event_count / event_count
                if event_count
                else decoder.finished_bar_count / len(decoder.take_plan.plan.new_bars)
                for decoder in (decoders[take] for take in open_parts)
            )
            total_count = sum(decoder.event_count for decoder in decoders)
            request.report(min(fraction, 1), 1, f"{total_count:,} events")


def _sample_positions(
    predictor: FieldPredictor,
    decoders: Sequence[TakeDecoder],
    open_parts: dict[int, PartConstraints],
    features: NDArray[np.int16],
) -> None:
    """Fill in the `row` of each take in `open_parts`. A head runs only if a take has a choice."""
    has_step_controls = set()
    for field_index, (field, column) in enumerate(
        zip(PREDICTED_FIELDS, _FIELD_COLUMNS, strict=True)
    ):
        masks = {}
        for take, constraints in open_parts.items():
            row = decoders[take].row
            if _SAMPLED_FIELDS[row[KIND], field_index]:
                allowed = constraints.get_allowed(field, row)
                if isinstance(allowed, int):
                    row[column] = allowed
                else:
                    masks[take] = allowed
        if not masks:
            continue
        # Every unfinished row is refreshed, as the hidden state absorbs its earlier fields now.
        for take in open_parts if field_index else ():
            if decoders[take].row[KIND] < PART_START:
                needs_controls = field_index > 1 and take not in has_step_controls
                decoders[take].write_features(features[take], needs_controls)
                if needs_controls:
                    has_step_controls.add(take)
        rows = [decoder.row for decoder in decoders]
        strengths = [decoder.pitch_guidance for decoder in decoders] if field == "number" else None
        logits = predictor.predict_field(field, features, rows, strengths).logits.numpy()
        for take, allowed in masks.items():
            decoder, take_logits = decoders[take], logits[take, 0]
            if field == "number" and decoder.row[KIND] == NOTE_ON:
                decoder.row[column] = decoder.sample_pitch(open_parts[take], take_logits, allowed)
            else:
                decoder.row[column] = decoder.token_sampler.sample_value(take_logits, allowed)
