"""The form of new bars: which earlier bars they are modelled on, and which of them repeat."""

import numpy as np
from numpy.typing import NDArray

from ...analysis.controls import NEW, SAME_NOTES, SAME_RHYTHM, UNSPECIFIED
from ...analysis.tables import BASS, CHORDS, DRUMS
from .plan import NO_BAR, PHRASE_BARS, Copy, Plan

_MAX_LAG_BARS = 32
_LAG_WEIGHTS = {8: 1.0, 4: 0.25, 2: 0.01, 1: 0.001}
"""The prior of a lag, by the first of these numbers that divides it."""
_SIMILARITY_WEIGHT = 4.0
_FULLNESS_WEIGHT = 4.0
"""Nats lost by a template phrase in which none of the parts that just played are playing."""
_RECENT_PART_BARS = 16
_PRIOR_PART_BARS = 2
"""The weight of a role's usual novelty, against the part's own bars."""
_REPEAT_LAGS = 4, 8, 2, 1, 16
_MELODY_REPEAT_LAGS = 8, 4, 16
_ACCOMPANIMENT_ROLES = BASS, CHORDS, DRUMS


def choose_template_lag(plan: Plan, phrase: range, random: np.random.Generator) -> int | None:
    """Return how many bars before `phrase` its template starts, or None if no bar has notes.

    A good template follows bars like those before `phrase`. A negative lag points past the new
    bars, which an introduction needs.
    """
    is_playing = plan.is_playing
    has_notes = is_playing.any(1)
    earlier = np.flatnonzero(has_notes[: phrase.start])
    if not len(earlier):
        later = np.flatnonzero(has_notes[plan.new_bars.stop :])
        return phrase.start - plan.new_bars.stop - int(later[0]) if len(later) else None
    lags = np.arange(
        1, min(phrase.start - earlier[0], _MAX_LAG_BARS + phrase.start - earlier[-1]) + 1
    )
    priors = np.select(
        [lags % divisor == 0 for divisor in _LAG_WEIGHTS], list(_LAG_WEIGHTS.values())
    )
    # Each lag's template bars, which wrap around if the lag is shorter than the phrase.
    templates = phrase.start - lags[:, None] + np.arange(len(phrase)) % lags[:, None]
    recent = earlier[-PHRASE_BARS:]
    before = recent - lags[:, None]
    hashes = plan.part_bars["notes_hash"] * is_playing
    first_chords = plan.bars["chords"][:, 0]
    similarity = (hashes[before.clip(0)] == hashes[recent]).mean(2)
    similarity += first_chords[before.clip(0)] == first_chords[recent]
    similarity = (similarity * (before >= 0)).mean(1) / 2
    current_parts = is_playing[recent].any(0)
    fullness = is_playing[templates].any(1)[:, current_parts].mean(1)
    is_usable = has_notes[templates] & (plan.step_counts[templates] == plan.step_counts[phrase])
    weights = priors * np.exp(_SIMILARITY_WEIGHT * similarity + _FULLNESS_WEIGHT * fullness)
    weights *= (is_usable.mean(1) + 0.01) ** 4
    return int(random.choice(lags, p=weights / weights.sum()))


def estimate_novelty(records: NDArray[np.void], role: int) -> tuple[float, float]:
    """Return the share of a part's bars that are new, and the share of those with an old rhythm.

    `records` are its part-bars in order. The first phrase is left out, as it is always new.
    """
    novelty = records["novelty"][records["note_count"] > 0][PHRASE_BARS:][-_RECENT_PART_BARS:]
    usual_new, usual_rhythm = (0.35, 0.7) if role in _ACCOMPANIMENT_ROLES else (0.6, 0.35)
    new_count = np.count_nonzero(novelty != SAME_NOTES)
    rhythm_count = np.count_nonzero(novelty == SAME_RHYTHM)
    return (
        (new_count + _PRIOR_PART_BARS * usual_new) / (len(novelty) + _PRIOR_PART_BARS),
        (rhythm_count + _PRIOR_PART_BARS * usual_rhythm) / (new_count + _PRIOR_PART_BARS),
    )


def plan_repeats(
    plan: Plan,
    part: int,
    new_share: float,
    rhythm_share: float,
    may_copy_song: bool,
    random: np.random.Generator,
) -> None:
    """Make `new_share` of a part's new bars new, and let the others copy a bar with their chords.

    `rhythm_share` of the new ones keep the rhythm of another bar. Unless `may_copy_song`, only new
    bars are copied. A bar without a source is new in any case.
    """
    records = plan.part_bars[:, part]
    role = int(records["role"][plan.new_bars.start])
    is_playing = plan.is_playing[:, part]
    bars = [bar for bar in plan.new_bars if is_playing[bar]]
    is_source = is_playing.copy() if may_copy_song else np.zeros_like(is_playing)
    is_source[plan.new_slice] = False
    accepts_any_bar = role in _ACCOMPANIMENT_ROLES or new_share == 0

    def get_signature(bar: int) -> bytes:
        return (
            bytes(int(plan.step_counts[bar])) if role == DRUMS else plan.get_harmony_signature(bar)
        )

    def list_candidates(bar: int) -> list[int]:
        lags = _REPEAT_LAGS if role in _ACCOMPANIMENT_ROLES else _MELODY_REPEAT_LAGS
        candidates = int(plan.template_bars[bar]), *(bar - lag for lag in lags)
        return [other for other in candidates if other >= 0 and is_source[other]]

    # The source with each signature that is nearest before the new bars, or else after them.
    song_bars = np.flatnonzero(is_source)
    song_bars = np.append(
        song_bars[song_bars > plan.new_bars.start][::-1], song_bars[song_bars < plan.new_bars.start]
    )
    latest = {get_signature(bar): bar for bar in song_bars.tolist()}
    note_sources, rhythm_sources = {}, {}
    for bar in bars:
        signature, candidates = get_signature(bar), list_candidates(bar)
        matches = [other for other in candidates if get_signature(other) == signature]
        if matches or (accepts_any_bar and signature in latest):
            note_sources[bar] = matches[0] if matches else latest[signature]
        rhythm_sources[bar] = _find_rhythm_source(plan, bar, candidates)
        is_source[bar], latest[signature] = True, bar

    # New bars come in phrases, and where the template bar was new.
    phrase_noise = random.random(len(plan.new_bars) // PHRASE_BARS + 1)
    priorities = {
        bar: phrase_noise[(bar - plan.new_bars.start) // PHRASE_BARS]
        + 0.5 * random.random()
        + 0.5 * (records["novelty"][bar] != SAME_NOTES)
        for bar in note_sources
    }
    repeat_count = int((1 - new_share) * len(bars) + random.random())
    repeats = set(sorted(priorities, key=priorities.__getitem__)[:repeat_count])
    for bar in bars:
        source, copy, novelty = NO_BAR, Copy.NOTHING, NEW
        if bar in repeats:
            source, copy, novelty = note_sources[bar], Copy.NOTES, SAME_NOTES
        elif random.random() < rhythm_share and rhythm_sources[bar] != NO_BAR:
            novelty = SAME_RHYTHM
            if role != DRUMS:  # Other drums in the same rhythm are no variation of a groove.
                source, copy = rhythm_sources[bar], Copy.RHYTHM
        plan.source_bars[bar, part], plan.copies[bar, part] = source, copy
        records["novelty"][bar] = novelty


def vary_counts(plan: Plan, part: int, random: np.random.Generator) -> None:
    """Change the counts of a part's bars that are planned as new, but have a template.

    With the counts and the chords of its template, a model would mostly write that bar again.
    """
    records = plan.part_bars[:, part]
    for bar in plan.new_bars:
        record = records[bar]
        is_free = plan.copies[bar, part] == Copy.NOTHING and plan.template_bars[bar] != NO_BAR
        if not is_free or record["note_count"] <= 0:
            continue
        if record["novelty"] == SAME_RHYTHM:  # Drums: one stroke more or less.
            is_sparse = record["note_count"] == record["onset_count"]
            record["note_count"] += 1 if is_sparse else random.choice([-1, 1])
            continue
        change = random.choice([-1, 1]) if record["onset_count"] > 1 else 1
        onset_count = min(record["onset_count"] + change, plan.step_counts[bar])
        note_count = round(record["note_count"] * onset_count / record["onset_count"])
        record["note_count"], record["onset_count"] = max(note_count, onset_count), onset_count


def keep_original_repeats(plan: Plan, part: int, changed_novelty: int | None) -> None:
    """Let a rewritten part repeat a new bar wherever it repeated that bar before.

    Its other bars keep their novelty, unless controls changed the part: then a former repeat of the
    song gets `changed_novelty`.
    """
    records = plan.part_bars[:, part]
    first_bars: dict[tuple[int, bytes], int] = {}
    for bar in plan.new_bars:
        if records["note_count"][bar] <= 0 or records["novelty"][bar] == UNSPECIFIED:
            continue
        harmony = b"" if records["role"][bar] == DRUMS else plan.get_harmony_signature(bar)
        source = first_bars.setdefault((int(records["notes_hash"][bar]), harmony), bar)
        if source != bar and plan.step_counts[source] == plan.step_counts[bar]:
            plan.source_bars[bar, part], plan.copies[bar, part] = source, Copy.NOTES
        elif changed_novelty is not None:
            records["novelty"][bar] = min(records["novelty"][bar], changed_novelty)


def _find_rhythm_source(plan: Plan, bar: int, candidates: list[int]) -> int:
    """Return the first of `candidates` whose chords change where those of `bar` do, or `NO_BAR`."""
    changes = plan.find_chord_changes(bar)
    for other in candidates:
        if (
            plan.step_counts[other] == plan.step_counts[bar]
            and plan.find_chord_changes(other) == changes
        ):
            return other
    return NO_BAR
