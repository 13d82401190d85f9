"""`ChordPlanner`: the key of the new bars, and their chords, from the best source that has them."""

import numpy as np
from numpy.typing import NDArray

from ...analysis.analyze import analyze
from ...analysis.chord_symbols import KEY_COUNT, Chord
from ...analysis.controls import (
    NO_CHORD_ID,
    QUALITY_COUNT,
    UNSPECIFIED,
    link_next_chords,
    measure_bars,
)
from ...analysis.tables import BASS, CHORDS, Chords
from ...tokens.events import NOTE_ON
from ...tokens.notes import Notes
from ...tokens.positions import KIND, MAX_GRID_STEPS, PPQ, STEP_TICKS
from ..chord_charts import expand_chart, format_chart
from ..controls import Controls
from .harmony import ChordModel, get_split_step, get_tonic_chord, measure_line_fit
from .plan import NO_BAR, Plan
from .task import Task

_MAX_LINE_POLYPHONY = 1.3
_CADENCE_BARS = 2
"""Before a chord that must be reached, these bars are drawn anew."""
_FORBIDDEN = -1000.0


class ChordPlanner:
    """Sets the chords that `task` and `controls` determine in `plan`, and draws the others."""

    def __init__(
        self, task: Task, controls: Controls, plan: Plan, corpus_counts: NDArray | None
    ) -> None:
        self._task, self._controls = task, controls
        primer_key = task.primer.key if task.primer else UNSPECIFIED
        keys = controls.key, task.analysis.key_index, primer_key
        self.key = next((key for key in keys if key in range(KEY_COUNT)), 0) or 0
        bar_numbers = np.arange(len(plan.bars) + 1) + plan.bar_offset
        self._bar_ticks = task.layout.get_start_ticks(bar_numbers)
        self._chart_ticks = task.list_chart_ticks(int(self._bar_ticks[plan.new_bars.stop]))
        self._log_likelihoods = np.zeros((len(plan.bars), 2, NO_CHORD_ID), np.float32)

        plan.bars[:] = self._measure(task.analysis.chords, task.song.ppq)
        is_same_key = controls.key in (None, task.analysis.key_index)
        song_bars = plan.bars.copy() if is_same_key else plan.bars[:0]
        self._model = ChordModel(corpus_counts, self.key, song_bars, controls.key is not None)
        self.may_reuse_song = is_same_key
        """Whether the song's own chords suit the key."""
        self._set_song_chords(plan)
        if controls.chords:
            self._set_typed_chords(plan)
        self._closing_chord = self._choose_closing_chord(plan)

    def complete_chords(
        self, plan: Plan, phrases: dict[range, bool], random: np.random.Generator
    ) -> None:
        """Fill in the open bars of each phrase: from their templates, unless it is marked new."""
        chords = plan.bars["chords"]
        is_open = chords[:, 0] == UNSPECIFIED
        last_bar = plan.new_bars.stop - 1
        has_goal = self._controls.ending or self._controls.loop
        is_drawn = np.zeros(len(chords), bool)
        for phrase, is_new in phrases.items():
            for bar in phrase:
                template = plan.template_bars[bar]
                is_reusable = template != NO_BAR and (
                    self.may_reuse_song or template in plan.new_bars
                )
                is_cadence = has_goal and bar > last_bar - _CADENCE_BARS - self._controls.ending
                is_drawn[bar] = is_open[bar] and (is_new or is_cadence or not is_reusable)
        bar = plan.new_bars.start
        while bar <= last_bar:
            stop = bar + 1
            if is_drawn[bar]:
                while stop <= last_bar and is_drawn[stop]:
                    stop += 1
                self._draw_chords(plan, range(bar, stop), random)
            elif is_open[bar]:
                for name in ("chords", "basses"):
                    plan.bars[name][bar] = plan.bars[name][plan.template_bars[bar]]
            bar = stop
        link_next_chords(plan.bars)
        plan.bars["next_chord"][last_bar] = self._get_closing_chord(plan)

    def format_chords(self, plan: Plan) -> str:
        """Return the chords of the new bars as a chart that `--chords` accepts."""
        is_step = np.arange(MAX_GRID_STEPS) < plan.step_counts[plan.new_slice, None]
        ticks = self._bar_ticks[plan.new_slice, None] + np.arange(MAX_GRID_STEPS) * STEP_TICKS
        bars = plan.bars[plan.new_slice]
        ids, basses = bars["chords"][is_step], bars["basses"][is_step]
        starts = np.flatnonzero(np.diff(ids, prepend=-2) | np.diff(basses, prepend=-2))
        chords = [
            Chord(chord // QUALITY_COUNT, chord % QUALITY_COUNT, bass)
            if 0 <= chord < NO_CHORD_ID
            else None
            for chord, bass in zip(ids[starts].tolist(), basses[starts].tolist(), strict=True)
        ]
        return format_chart(ticks[is_step][starts], chords, self._chart_ticks, self.key)

    def _measure(self, chords: Chords, ppq: int) -> NDArray[np.void]:
        return measure_bars(self._bar_ticks, chords, self.key, ppq)

    def _set_song_chords(self, plan: Plan) -> None:
        """Keep in the new bars only the chords that the song determines, and open the rest."""
        task, new_bars = self._task, plan.bars[plan.new_slice]
        chords = task.analysis.chords
        if task.kept_notes is None:
            is_marked = task.analysis.has_chord_markers and not task.is_insertion
            first_bar_tick = self._bar_ticks[plan.new_bars.start] * task.song.ppq / PPQ
            has_begun = (chords.start_tick < task.start) & (task.start > first_bar_tick + 1)
            known = chords[(chords.start_tick >= task.start) & is_marked | has_begun]
            new_bars[:] = self._measure(known, task.song.ppq)[plan.new_slice]
            if not is_marked:
                new_bars["chords"][1:] = NO_CHORD_ID
        elif not task.analysis.has_chord_markers:
            self._set_kept_chords(plan, task.kept_notes[~task.kept_notes.is_drum])
            if (
                BASS in task.roles[task.layout.channels]
            ):  # The upper parts' inversions do not count.
                new_bars["basses"] = new_bars["chords"] // QUALITY_COUNT
        for bar in new_bars:
            steps = np.flatnonzero(bar["chords"] != NO_CHORD_ID)
            if not len(steps):
                bar["chords"] = bar["basses"] = UNSPECIFIED
                continue
            # A chord lasts through the bar's rests.
            nearest = steps[(steps.searchsorted(np.arange(MAX_GRID_STEPS), "right") - 1).clip(0)]
            bar["chords"], bar["basses"] = bar["chords"][nearest], bar["basses"][nearest]

    def _set_kept_chords(self, plan: Plan, notes: Notes) -> None:
        """Use the chords of the pitched `notes` that stay, if they are more than a single line.

        Otherwise those of the replaced notes are the better guess, and without any, the line is
        harmonised.
        """
        task, new_bars = self._task, plan.bars[plan.new_slice]
        layout = task.layout
        if len(notes) and not _is_single_line(notes, task):
            chords = analyze(task.song, notes, use_markers=False).chords
            kept = self._measure(chords, task.song.ppq)[plan.new_slice]
            has_chord = (kept["chords"] != NO_CHORD_ID).any(1)
            new_bars[has_chord] = kept[has_chord]
            return
        replaced = plan.part_bars[plan.new_slice]
        has_replaced_notes = (replaced["register"] != UNSPECIFIED).any(1) & self.may_reuse_song
        new_bars["chords"][~has_replaced_notes] = NO_CHORD_ID
        first_number = plan.new_bars.start + plan.bar_offset
        for record in layout.song.select_part_bars(first_number, first_number + len(new_bars)):
            if record["register"] != UNSPECIFIED:
                events = layout.song.positions[record["start"] : record["stop"]]
                bar = record["bar"] - plan.bar_offset
                self._log_likelihoods[bar] += measure_line_fit(
                    events[events[:, KIND] == NOTE_ON],
                    plan.step_counts[bar],
                    record["role"] == BASS,
                )

    def _set_typed_chords(self, plan: Plan) -> None:
        typed = self._measure(expand_chart(self._controls.chords or [], self._chart_ticks), PPQ)
        step_ticks = self._bar_ticks[:-1, None] + np.arange(1, MAX_GRID_STEPS + 1) * STEP_TICKS
        is_typed = step_ticks > self._chart_ticks[0]
        is_typed &= step_ticks - STEP_TICKS < self._chart_ticks[-1]
        is_typed |= plan.bars["chords"] == UNSPECIFIED
        for name in ("chords", "basses"):
            where = is_typed[plan.new_slice]
            np.copyto(plan.bars[name][plan.new_slice], typed[name][plan.new_slice], where=where)

    def _choose_closing_chord(self, plan: Plan) -> int:
        """Return the chord that follows the new bars. For an ending, also set their last one."""
        if self._controls.ending and not self._controls.chords:
            _set_bar_chords(plan, plan.new_bars.stop - 1, *[get_tonic_chord(self.key)] * 2)
        chords = self._task.analysis.chords
        if self._controls.loop and len(chords) and chords.start_tick[0] < self._task.start:
            return int(chords.root[0] * QUALITY_COUNT + chords.quality_index[0])
        if self._controls.loop or self._controls.ending:
            return UNSPECIFIED
        return int(plan.bars["chords"][plan.new_bars.stop, 0])

    def _get_closing_chord(self, plan: Plan) -> int:
        if self._controls.loop and self._closing_chord == UNSPECIFIED:
            return int(plan.bars["chords"][plan.new_bars.start, 0])
        return self._closing_chord

    def _draw_chords(self, plan: Plan, bars: range, random: np.random.Generator) -> None:
        """Draw a progression for consecutive `bars`, from the chord before them to the next."""
        chords = plan.bars["chords"]
        log_likelihoods = self._log_likelihoods[bars.start : bars.stop].astype(np.float64)
        has_earlier_chord = (
            (chords[: bars.start] >= 0) & (chords[: bars.start] < NO_CHORD_ID)
        ).any()
        if not has_earlier_chord and not log_likelihoods.any():  # A piece starts on its tonic.
            log_likelihoods[0, 0, np.arange(NO_CHORD_ID) != get_tonic_chord(self.key)] = _FORBIDDEN
        previous_chord = int(chords[bars.start - 1, -1]) if bars.start else UNSPECIFIED
        next_chord = int(chords[bars.stop, 0])
        if bars.stop == plan.new_bars.stop:
            next_chord = self._get_closing_chord(plan)
        if next_chord == UNSPECIFIED and not has_earlier_chord:
            next_chord = get_tonic_chord(self.key)
        step_counts = plan.step_counts[bars.start : bars.stop]
        pairs = self._model.sample_chords(
            log_likelihoods, step_counts, previous_chord, next_chord, random
        )
        for bar, (first, second) in zip(bars, pairs.tolist(), strict=True):
            _set_bar_chords(plan, bar, first, second)


def _set_bar_chords(plan: Plan, bar: int, first: int, second: int) -> None:
    is_first = np.arange(MAX_GRID_STEPS) < get_split_step(int(plan.step_counts[bar]))
    plan.bars["chords"][bar] = np.where(is_first, first, second)
    plan.bars["basses"][bar] = plan.bars["chords"][bar] // QUALITY_COUNT


def _is_single_line(notes: Notes, task: Task) -> bool:
    """Return whether `notes` are one part that plays a melody or a bass line, and no chords."""
    parts = np.unique(task.analysis.parts.find_indexes(notes.track, notes.channel))
    polyphony = len(notes) / len(np.unique(notes.start_tick))
    is_accompaniment = task.analysis.parts.role_index[parts[0]] == CHORDS
    return len(parts) == 1 and polyphony <= _MAX_LINE_POLYPHONY and not is_accompaniment
