"""The measures of an excerpt by which generated music is compared with real music.

A part is a channel, and a part-bar is the notes of one part in one bar.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..tokens import positions
from ..tokens.notes import Notes
from ..tokens.piece import Tokens
from .analyze import analyze
from .features import compute_features
from .phrases import CHORD_SECONDS
from .roles import FIRST_UNPITCHED_INSTRUMENT
from .simultaneity import count_intervals_between_channels, find_clashes

_SCALES = np.array([np.roll([1, 0, 1, 0, 1, 1, 0, 1, 0, 1, 0, 1], root) for root in range(12)])
"""(root, pitch class): 1 if the pitch class is in the major scale on that root."""
_CONSONANCE = np.array([2, -2, -0.5, 0.5, 0.5, 0.5, -1.5, 0.5, 0.5, 0.5, -0.5, -2])
"""A score for each interval in semitones: highest for the unison, lowest for the semitone."""
_TRANSPOSED_CONSONANCE = np.column_stack([np.roll(_CONSONANCE, shift) for shift in range(12)])
"""(interval, transposition): the score of an interval after its lower note is transposed."""
_MIN_PART_INTERVALS = 4
_CHANNEL_RADIX, _PITCH_RADIX = 256, 128
"""The multipliers that pack a channel or a pitch into one integer key with other values."""


class Measures(NamedTuple):
    """The measures of an excerpt. An undefined measure is NaN."""

    grid: float
    """As in `Features`, like `pitch_range`, `density`, `polyphony` and `parts`."""
    key: float
    """The fraction of the pitched notes in the best-fitting major or natural minor scale."""
    pitch_class_entropy: float
    """In bits."""
    pitch_range: float
    density: float
    polyphony: float
    note_length: float
    """The median length of a pitched note, in seconds."""
    parts: float
    parts_kept: float
    """Of the parts that play in the first half, the fraction that play in the last quarter."""
    repetition: float
    """The fraction of the part-bars that repeat an earlier bar of the same part."""
    new_bars: float
    """The fraction of the part-bars that repeat no earlier bar, in the excerpt or before it."""
    new_rhythms: float
    """Like `new_bars`, but only the onsets are compared."""
    interval: float
    """The mean absolute interval between consecutive top notes of a part, in semitones."""
    steps: float
    """The fraction of those intervals that are 1 or 2 semitones."""
    clashes: float
    """The fraction of the pitched notes that start a semitone from a held note, in any octave."""
    consonance: float
    """The lowest, over parts, of the mean `_CONSONANCE` of a part's notes with the other parts."""
    transposition_gain: float
    """The most consonance that any part would gain by a transposition. Usually near 0."""
    chord_changes: float
    """The changes of the estimated chord's root per bar."""
    dynamics: float
    """The standard deviation of the velocity within a part, averaged over the parts."""


class Continuity(NamedTuple):
    """How an excerpt relates to the music before it. An undefined measure is NaN."""

    notes_vs_prompt: float
    """The ratio of the notes per tick."""
    parts_continued: float
    """The fraction of the earlier parts that still play."""
    parts_added: float
    """The number of parts that did not play in the earlier range."""
    harmony_vs_prompt: float
    """The cosine similarity of the pitch class histograms."""
    rhythm_vs_prompt: float
    """The cosine similarity of the onset counts by channel and grid step in the bar."""


def compute_measures(tokens: Tokens, seconds: float = np.inf) -> Measures:
    """Return the measures of the first `seconds` of `tokens`, counted from its first note."""
    notes = tokens.notes()
    if not len(notes):
        return _measure_excerpt(tokens, notes, 0, 0.0, 0.0)
    start = notes.start[0]
    notes = notes[notes.start - start <= seconds]
    return _measure_excerpt(tokens, notes, 0, start, min(tokens.duration(), start + seconds))


def compute_range_measures(tokens: Tokens, start_tick: int, stop_tick: int) -> Measures:
    """Return the measures of the notes that `find_note_range` selects.

    Earlier notes affect only `new_bars` and `new_rhythms`, and later notes affect nothing.
    """
    notes = tokens.notes()
    note_range = find_note_range(notes, tokens.ppq, start_tick, stop_tick)
    start, end = tokens.tempo_map().seconds([start_tick, stop_tick])
    return _measure_excerpt(tokens, notes[: note_range.stop], note_range.start, start, end)


def compute_continuity(
    tokens: Tokens, context_tick: int, start_tick: int, stop_tick: int
) -> Continuity:
    """Compare the notes in [`start_tick`, `stop_tick`) with [`context_tick`, `start_tick`)."""
    notes = tokens.notes()
    context = notes[find_note_range(notes, tokens.ppq, context_tick, start_tick)]
    excerpt = notes[find_note_range(notes, tokens.ppq, start_tick, stop_tick)]
    if not len(context):
        return Continuity(*[np.nan] * len(Continuity._fields))
    note_sets = context, excerpt
    pitch_classes = [subset.pitch[~subset.is_drum] % 12 for subset in note_sets]
    onset_keys = [
        _quantize_onsets(tokens, subset)[1] * _CHANNEL_RADIX + subset.channel
        for subset in note_sets
    ]
    length_ratio = (stop_tick - start_tick) / (start_tick - context_tick)
    return Continuity(
        notes_vs_prompt=len(excerpt) / len(context) / length_ratio,
        parts_continued=np.isin(np.unique(context.channel), excerpt.channel).mean(),
        parts_added=len(np.setdiff1d(excerpt.channel, context.channel)),
        harmony_vs_prompt=_compute_histogram_cosine(*pitch_classes),
        rhythm_vs_prompt=_compute_histogram_cosine(*onset_keys),
    )


def find_note_range(notes: Notes, ppq: int, start_tick: int, stop_tick: int) -> slice:
    """Return the slice of the `notes` that start from `start_tick` to before `stop_tick`.

    A note that is early by up to half a grid step belongs to the bar that it anticipates.
    """
    limits = np.array([start_tick, stop_tick]) * positions.PPQ // ppq
    return slice(*_shift_onsets(notes, ppq).searchsorted(limits).tolist())


def _shift_onsets(notes: Notes, ppq: int) -> NDArray[np.int64]:
    """Return the onsets at `positions.PPQ`, half a grid step late, so that flooring rounds them."""
    return notes.start_tick * positions.PPQ // ppq + positions.HALF_STEP_TICKS


def _quantize_onsets(tokens: Tokens, notes: Notes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the bar of each of `notes`, and its nearest grid step in that bar."""
    grid = positions.build_bar_grid(tokens)
    ticks = _shift_onsets(notes, tokens.ppq)
    bars = grid.find_bars(ticks)
    return bars, (ticks - grid.get_start_ticks(bars)) // positions.STEP_TICKS


def _compute_histogram_cosine(first: NDArray, second: NDArray) -> float:
    """Return the cosine similarity of the histograms of two arrays of non-negative integers."""
    if not len(first) or not len(second):
        return np.nan
    size = max(first.max(), second.max()) + 1
    histograms = [np.bincount(values, minlength=size) for values in (first, second)]
    return float(np.dot(*histograms) / np.prod(np.linalg.norm(histograms, axis=1)))


def _measure_excerpt(
    tokens: Tokens, history: Notes, first_note: int, start_seconds: float, end_seconds: float
) -> Measures:
    """Return the measures of `history[first_note:]`, from `start_seconds` to `end_seconds`.

    Notes are cut off at the end, so that an excerpt measures the same as a piece that stops there.
    """
    values = dict.fromkeys(Measures._fields, np.nan) | {"density": 0.0, "parts": 0.0}
    notes = history[first_note:]
    if not len(notes):
        return Measures(**values)
    end_tick = np.maximum(round(float(tokens.tempo_map().ticks(end_seconds))), notes.start_tick)
    notes.end_tick = np.minimum(notes.end_tick, end_tick)
    notes.sounding_end_tick = np.minimum(notes.sounding_end_tick, end_tick)
    notes.start = notes.start - start_seconds
    notes.end = np.minimum(notes.end, end_seconds) - start_seconds

    features = compute_features(tokens, notes, end_seconds - start_seconds)
    progress = notes.start / (notes.start[-1] or 1)
    early_channels = np.unique(notes.channel[progress <= max(0.5, progress[0])])
    unpitched_history = replace(history, pitch=np.zeros_like(history.pitch))
    values |= {
        "grid": features.grid,
        "density": features.density,
        "parts": features.parts,
        "parts_kept": np.isin(early_channels, notes.channel[progress >= 0.75]).mean(),
        "repetition": find_repeated_bars(tokens, notes)[1].mean(),
        "new_bars": _compute_new_fraction(tokens, history, first_note),
        "new_rhythms": _compute_new_fraction(tokens, unpitched_history, first_note),
        "dynamics": np.mean(
            [notes.velocity[notes.channel == part].std() for part in np.unique(notes.channel)]
        ),
    }
    if len(pitched := notes[~notes.is_drum]):
        histogram = np.bincount(pitched.pitch % 12, minlength=12) / len(pitched)
        values |= {
            "key": (_SCALES @ histogram).max(),
            "pitch_class_entropy": -histogram @ np.log2(histogram + (histogram == 0)),
            "pitch_range": features.pitch_range,
            "polyphony": features.polyphony,
            "note_length": np.median(pitched.end - pitched.start),
            "clashes": find_clashes(pitched).mean(),
            "chord_changes": _compute_chord_change_rate(tokens, notes),
        }
        if len(intervals := _find_melodic_intervals(pitched)):
            values |= {"interval": intervals.mean(), "steps": np.isin(intervals, (1, 2)).mean()}
        if len(scores := _compute_part_consonance(pitched)):
            values["consonance"] = scores[:, 0].min()
            values["transposition_gain"] = (scores.max(axis=1) - scores[:, 0]).max()
    return Measures(**values)


def _compute_new_fraction(tokens: Tokens, history: Notes, first_note: int) -> float:
    """Return the fraction of the part-bars from `first_note` on that repeat no earlier bar."""
    note_indexes, is_repeat = find_repeated_bars(tokens, history)
    is_new = ~is_repeat[note_indexes >= first_note]
    return float(is_new.mean()) if len(is_new) else np.nan


def _find_melodic_intervals(notes: Notes) -> NDArray[np.int32]:
    """Return the absolute intervals between the top notes of each channel's consecutive chords."""
    notes = notes[notes.channel.argsort(kind="stable")]
    is_chord_start = np.diff(notes.channel, prepend=-1) != 0
    is_chord_start |= np.diff(notes.start, prepend=-np.inf) > CHORD_SECONDS
    top_pitches = np.maximum.reduceat(notes.pitch, np.flatnonzero(is_chord_start))
    return np.abs(np.diff(top_pitches))[np.diff(notes.channel[is_chord_start]) == 0]


def _compute_part_consonance(notes: Notes) -> NDArray[np.float64]:
    """Return (part, transposition) mean consonances of each part with the others as they are.

    Percussive and effect programs, and parts that rarely sound with another, are left out.
    """
    counts = count_intervals_between_channels(notes[notes.instrument < FIRST_UNPITCHED_INSTRUMENT])
    counts = counts[counts.sum(axis=1) >= _MIN_PART_INTERVALS]
    return counts @ _TRANSPOSED_CONSONANCE / counts.sum(axis=1, keepdims=True)


def _compute_chord_change_rate(tokens: Tokens, notes: Notes) -> float:
    """Return the changes of chord root per bar. Track layout, names and markers are ignored."""
    single_track = replace(notes, track=np.zeros_like(notes.track))
    roots = analyze(replace(tokens, layout=None), single_track).chords.root
    (first_bar, last_bar), _ = _quantize_onsets(tokens, notes[[0, -1]])
    return np.count_nonzero(np.diff(roots)) / (last_bar - first_bar + 1)


def find_repeated_bars(tokens: Tokens, notes: Notes) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return, for each part-bar, the index of one of its `notes`, and whether it is a repeat.

    A part-bar repeats an earlier bar of its channel if the pitches are equal, and the onsets too
    when rounded to a twelfth of a quarter note.
    """
    bars, grid_steps = _quantize_onsets(tokens, notes)
    note_keys = (grid_steps * _PITCH_RADIX + notes.pitch) * _CHANNEL_RADIX + notes.channel
    part_bars = bars * _CHANNEL_RADIX + notes.channel
    order = np.lexsort((note_keys, part_bars))
    sorted_keys = note_keys[order]
    starts = np.flatnonzero(np.diff(part_bars[order], prepend=-1))
    first_occurrences: dict[bytes, int] = {}
    is_repeat = [
        first_occurrences.setdefault(sorted_keys[start:stop].tobytes(), start) < start
        for start, stop in pairwise([*starts.tolist(), len(notes)])
    ]
    return order[starts], np.array(is_repeat, bool)
