"""`Planner`: builds a task's default plan, and changes it by the user's controls."""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from ...analysis.controls import (
    BAR_CONTROLS_DTYPE,
    NEW,
    PART_BAR_DTYPE,
    PART_CONTROLS,
    SAME_RHYTHM,
    UNSPECIFIED,
    make_unspecified,
)
from ...analysis.tables import BASS, CHORDS, DRUMS
from ...tokens.events import DRUM_KIT
from ...tokens.positions import MAX_GRID_STEPS, STEP_TICKS
from ..controls import PART_OPTIONS
from ..request import CorpusStatistics, Request
from .chord_planning import ChordPlanner
from .form import (
    choose_template_lag,
    estimate_novelty,
    keep_original_repeats,
    plan_repeats,
    vary_counts,
)
from .instruments import WIND_PROGRAMS
from .plan import NO_BAR, PHRASE_BARS, Copy, Plan
from .plan_options import PartOptions, apply_part_options, plan_final_bar
from .profiles import (
    CHORD_NOTE_COUNT,
    PROFILE_BAR_STEPS,
    balance_profile,
    draw_profile,
    get_arrangement,
)
from .task import Task

_CONTEXT_BARS_BEFORE, _CONTEXT_BARS_AFTER = 64, 32
_FAR_FROM_END_BARS = 100
_SAME_LAG_PROBABILITY = 0.75
"""That the second half of eight bars goes on with the section of the first half."""
_NEW_SECTION_FACTOR = 0.8
"""A phrase gets new chords with this times the accompaniment's share of new bars."""
_ENTRY_PROBABILITY = 0.2
_MAX_MONOPHONIC_POLYPHONY = 1.1
_MIN_REGISTER_CHANGE = 3


class TakePlan(NamedTuple):
    """A `Plan`, with what else decoding needs to know about each open part."""

    plan: Plan
    register_shifts: list[int]
    polyphonies: list[int]
    """The exact number of notes at a time, or 0."""
    must_be_new: list[bool]
    """Whether a bar that is planned as new may not equal an earlier one."""
    has_new_density: list[bool]
    chords: str
    contradicts_song: bool
    """Whether the planned pitches may differ from those that the song leads a model to expect."""


class Planner:
    """Plans `bar_count` bars of `task`. The work that takes share is done once."""

    def __init__(
        self, task: Task, request: Request, statistics: CorpusStatistics, bar_count: int
    ) -> None:
        self._task, self._request, self._statistics = task, request, statistics
        self._controls = controls = request.controls
        self._layout = layout = task.layout
        self._roles = task.roles[layout.channels].tolist()
        values = [task.resolve_part_values(getattr(controls, name)) for name in PART_OPTIONS]
        self._options = [PartOptions(*row) for row in np.transpose(values).tolist()]
        song_records = layout.original.part_bars[layout.original.part_bars["note_count"] > 0]
        self._song_records = [
            song_records[song_records["channel"] == channel] for channel in layout.channels
        ]
        self._base_plan = self._measure_song(bar_count)
        self._chord_planner = ChordPlanner(
            task, controls, self._base_plan, statistics.chord_transitions
        )

    def create_plan(self, random: np.random.Generator) -> TakePlan:
        """Return the plan of one take."""
        plan = self._base_plan.copy()
        phrases = {
            range(bars[0], bars[-1] + 1): True for bars in batched(plan.new_bars, PHRASE_BARS)
        }
        if self._task.kept_notes is None:
            phrases = self._choose_templates(plan, list(phrases), random)
        is_guessed = [self._complete_part(plan, part, random) for part in range(len(self._roles))]
        self._chord_planner.complete_chords(plan, phrases, random)
        polyphonies = [self._choose_polyphony(part) for part in range(len(self._roles))]
        register_shifts = []
        for part, options in enumerate(self._options):
            options = options._replace(polyphony=polyphonies[part] or np.nan)
            register_shifts.append(apply_part_options(plan, part, options, self._request.pitches))
            self._plan_novelty(plan, part, register_shifts[-1], is_guessed[part], random)
        if self._controls.ending:
            plan_final_bar(plan)
        self._set_bars_left(plan)
        must_be_new = [
            options.variation > 0 or self._is_bridge(part)
            for part, options in enumerate(self._options)
        ]
        chords = self._chord_planner.format_chords(plan)
        has_new_density = [
            options.density > 0 and options.density != 1 for options in self._options
        ]
        has_other_harmony = bool(self._controls.chords) or self._controls.key is not None
        contradicts_song = has_other_harmony or self._task.is_insertion or any(register_shifts)
        return TakePlan(
            plan,
            register_shifts,
            polyphonies,
            must_be_new,
            has_new_density,
            chords,
            contradicts_song,
        )

    def _measure_song(self, bar_count: int) -> Plan:
        """Return a plan that describes the original song, around and inside the new bars."""
        layout = self._layout
        offset = max(layout.first_bar - _CONTEXT_BARS_BEFORE, 0)
        new_bars = range(layout.first_bar - offset, layout.first_bar - offset + bar_count)
        total_count, part_count = new_bars.stop + _CONTEXT_BARS_AFTER, len(layout.channels)
        bar_ticks = np.diff(layout.get_start_ticks(np.arange(total_count + 1) + offset))
        part_bars = make_unspecified(total_count * part_count, PART_BAR_DTYPE)
        part_bars = part_bars.reshape(total_count, part_count)
        part_bars["note_count"] = 0
        for part, records in enumerate(self._song_records):
            records = records[(records["bar"] >= offset) & (records["bar"] < offset + total_count)]
            part_bars[records["bar"] - offset, part] = records
        part_bars["role"] = self._roles
        return Plan(
            offset,
            new_bars,
            step_counts=(-(-bar_ticks // STEP_TICKS)).clip(max=MAX_GRID_STEPS),
            bars=make_unspecified(total_count, BAR_CONTROLS_DTYPE),
            part_bars=part_bars,
            template_bars=np.full(total_count, NO_BAR),
            source_bars=np.full(part_bars.shape, NO_BAR),
            copies=np.full(part_bars.shape, Copy.NOTHING),
        )

    def _choose_templates(
        self, plan: Plan, phrases: list[range], random: np.random.Generator
    ) -> dict[range, bool]:
        """Model each phrase on other bars, and return whether each gets new chords."""
        arranged_count = self._apply_arrangement(plan)
        new_probability = self._estimate_new_section_probability()
        is_new: dict[range, bool] = {}
        lag = None
        for index, phrase in enumerate(phrases):
            continues_section = index % 2 == 1 and random.random() < _SAME_LAG_PROBABILITY
            if phrase.start - plan.new_bars.start < arranged_count:
                lag = PHRASE_BARS if index else None
            elif lag is None or not continues_section:
                lag = choose_template_lag(plan, phrase, random)
            is_new[phrase] = self._task.is_insertion or random.random() < new_probability
            if continues_section and is_new[phrases[index - 1]] and not self._task.is_insertion:
                lag, is_new[phrase] = PHRASE_BARS, random.random() < 0.5
            if lag is None:
                continue
            for bar in phrase:
                template = self._find_playing_bar(plan, bar, bar - lag)
                if plan.step_counts[template] == plan.step_counts[bar]:
                    plan.template_bars[bar] = template
                if bar - plan.new_bars.start >= arranged_count:
                    records, step_count = plan.part_bars[template], plan.step_counts[template]
                    plan.set_part_bars(bar, slice(None), records, step_count)
        self._plan_entries(plan, random)
        return is_new

    def _plan_entries(self, plan: Plan, random: np.random.Generator) -> None:
        """At the start of each section of a continuation, let a waiting part join the others."""
        if self._task.primer is not None:
            return
        waiting = [part for part, records in enumerate(self._song_records) if not len(records)]
        for bar in plan.new_bars[:: 2 * PHRASE_BARS]:
            for part in list(waiting):
                if (
                    self._layout.channels[part] in self._task.optional_channels
                    and random.random() < _ENTRY_PROBABILITY
                ):
                    waiting.remove(part)
                    self._set_profile(plan, part, range(bar, plan.new_bars.stop), random)

    def _find_playing_bar(self, plan: Plan, bar: int, preferred: int) -> int:
        """Return the bar with notes that is nearest to `preferred`, and is known before `bar`."""
        if 0 <= preferred < len(plan.bars) and plan.part_bars["note_count"][preferred].any():
            return preferred
        has_notes = plan.is_playing.any(1)
        has_notes[bar : plan.new_bars.stop] = False
        candidates = np.flatnonzero(has_notes)
        return int(candidates[np.abs(candidates - preferred).argmin()]) if len(candidates) else bar

    def _apply_arrangement(self, plan: Plan) -> int:
        """Set the first new bars from the primer's arrangement, and return how many they are."""
        if self._task.primer is None:
            return 0
        arrangement, step_count = get_arrangement(self._task.primer)
        arrangement = arrangement[np.isin(arrangement["channel"], self._layout.channels)]
        bar_numbers = np.unique(arrangement["bar"])[: len(plan.new_bars)]
        parts = {channel: part for part, channel in enumerate(self._layout.channels.tolist())}
        for bar, number in zip(plan.new_bars, bar_numbers, strict=False):
            for record in arrangement[arrangement["bar"] == number]:
                part = parts[record["channel"]]
                plan.set_part_bars(bar, slice(part, part + 1), record, step_count)
        return len(bar_numbers)

    def _estimate_new_section_probability(self) -> float:
        """Return the chance that a phrase has new chords: about how often accompaniment is new."""
        pitched = [part for part, role in enumerate(self._roles) if role != DRUMS]
        parts = [part for part in pitched if self._roles[part] in (BASS, CHORDS)] or pitched
        variations = [self._options[part].variation for part in pitched]
        if variations and not np.isnan(variations).any():
            return min(variations)
        shares = [self._estimate_novelty(part)[0] for part in parts]
        return _NEW_SECTION_FACTOR * float(np.mean(shares)) if shares else 0.0

    def _estimate_novelty(self, part: int) -> tuple[float, float]:
        records = self._song_records[part]
        if self._task.kept_notes is None and (records["bar"] < self._layout.first_bar).any():
            records = records[records["bar"] < self._layout.first_bar]
        return estimate_novelty(records, self._roles[part])

    def _complete_part(self, plan: Plan, part: int, random: np.random.Generator) -> list[int]:
        """Give `part` controls in the bars in which it must play but has none, and return those.

        They come from its nearest bar, or from a profile if it has never played.
        """
        channel = self._layout.channels[part]
        is_playing = plan.is_playing
        is_silent = not is_playing[plan.new_slice].any() and self._task.kept_notes is None
        bars = [
            bar
            for bar in plan.new_bars
            if not is_playing[bar, part]
            and (is_silent or self._layout.is_required(bar + plan.bar_offset, channel))
        ]
        if not bars:
            return []
        records = self._song_records[part]
        if not len(records):
            records = plan.part_bars[is_playing[:, part], part]
            records["bar"] = np.flatnonzero(is_playing[:, part]) + plan.bar_offset
        if len(records):
            bar_ticks = self._layout.get_start_ticks(records["bar"][:, None] + np.arange(2))
            step_counts = -(-np.diff(bar_ticks)[:, 0] // STEP_TICKS)
            for bar in bars:
                lags = records["bar"] - (bar + plan.bar_offset)
                nearest = (np.abs(lags) + PHRASE_BARS * (lags % 2) + (lags > 0)).argmin()
                plan.set_part_bars(
                    bar, slice(part, part + 1), records[nearest], step_counts[nearest]
                )
            return bars
        self._set_profile(plan, part, bars, random)
        return []

    def _set_profile(
        self, plan: Plan, part: int, bars: Sequence[int], random: np.random.Generator
    ) -> None:
        """Let `part`, which has never played, play in `bars` like a part of the training corpus."""
        role, instrument = self._roles[part], int(self._layout.instruments[part])
        profile = draw_profile(self._statistics.primers, role, instrument, random)
        context = self._layout.original.select_part_bars(
            plan.bar_offset, plan.bar_offset + len(plan.bars)
        )
        balance_profile(profile, role, instrument, context)
        for bar in bars:
            record = profile[(bar - bars[0]) % len(profile)]
            plan.set_part_bars(bar, slice(part, part + 1), record, PROFILE_BAR_STEPS)

    def _choose_polyphony(self, part: int) -> int:
        """Return the exact notes at a time for `part`, or 0 if its bars decide."""
        instrument, records = self._layout.instruments[part], self._song_records[part]
        if self._options[part].polyphony > 0:
            return int(self._options[part].polyphony)
        if instrument >= DRUM_KIT or self._controls.keep:
            return 0
        if len(records):  # A part that already plays chords on a wind sound stands for a section.
            polyphony = records["note_count"].sum() / records["onset_count"].sum()
            return int(instrument in WIND_PROGRAMS and polyphony <= _MAX_MONOPHONIC_POLYPHONY)
        if instrument in WIND_PROGRAMS:
            return 1
        if (
            self._task.primer is not None
            and self._layout.channels[part] not in self._task.added_channels
        ):
            return 0
        return CHORD_NOTE_COUNT if self._roles[part] == CHORDS else 1

    def _plan_novelty(
        self,
        plan: Plan,
        part: int,
        register_shift: int,
        guessed_bars: list[int],
        random: np.random.Generator,
    ) -> None:
        """Decide which bars of `part` copy another bar."""
        options, controls = self._options[part], self._controls
        has_new_rhythm = options.density > 0 or options.polyphony > 0 or controls.keep == "pitches"
        has_new_pitches = abs(register_shift) >= _MIN_REGISTER_CHANGE or controls.keep == "rhythm"
        if controls.keep:
            plan.part_bars["novelty"][plan.new_slice, part] = NEW if has_new_rhythm else SAME_RHYTHM
        is_rewritten = self._task.kept_notes is not None and len(self._song_records[part])
        if is_rewritten and (controls.keep or np.isnan(options.variation)):
            is_changed = has_new_rhythm or has_new_pitches or options.velocity > 0
            plan.part_bars["novelty"][guessed_bars, part] = UNSPECIFIED
            if not is_changed:  # The model infers more from the song than one nearby bar tells.
                for name in PART_CONTROLS[1:]:
                    plan.part_bars[name][guessed_bars, part] = UNSPECIFIED
            has_new_pitches |= bool(controls.chords) and self._roles[part] != DRUMS
            changed_novelty = NEW if has_new_rhythm else SAME_RHYTHM if has_new_pitches else None
            if controls.keep != "notes":
                keep_original_repeats(plan, part, changed_novelty)
            return
        new_share, rhythm_share = self._estimate_novelty(part)
        if not np.isnan(options.variation):
            new_share = options.variation
        may_copy_song = not (has_new_rhythm or has_new_pitches or self._is_bridge(part))
        plan_repeats(plan, part, new_share, rhythm_share, may_copy_song, random)
        if not options.density > 0:
            vary_counts(plan, part, random)

    def _is_bridge(self, part: int) -> bool:
        """Return whether `part` is in inserted bars, which by default copy nothing of the song."""
        has_default_variation = np.isnan(self._options[part].variation)
        return self._task.is_insertion and self._roles[part] != DRUMS and has_default_variation

    def _set_bars_left(self, plan: Plan) -> None:
        """Tell the model how near the piece's end each bar is."""
        last_bar = plan.new_bars.stop + _FAR_FROM_END_BARS
        if self._controls.ending:
            last_bar = plan.new_bars.stop - 1
        elif self._task.kept_notes is not None and not self._controls.loop:
            last_bar = self._layout.original.part_bars["bar"].max(initial=0) - plan.bar_offset
        plan.bars["bars_left"] = (last_bar + 1 - np.arange(len(plan.bars))).clip(
            1, _FAR_FROM_END_BARS
        )
