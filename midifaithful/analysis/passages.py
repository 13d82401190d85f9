"""Finds the passages that query pieces share with reference pieces, in any key and tempo.

Runs of equal phrase hashes establish that two pieces share music. An alignment of their notes then
finds the rest of it, where a performer's timing and slips break the hashes.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..tokens.notes import Notes
from .alignment import UNALIGNED, align_from_seeds
from .hash_index import find_equal_pairs
from .phrases import ALL_CHANNELS, CHORD_SECONDS, PhraseConfig, extract_phrases

_TOP_VOICE = PhraseConfig(
    by_channel=True, top_voice_only=True, with_rhythm=True,
    interval_count=7, min_distinct_intervals=4,
)  # fmt: skip
_CHANNEL = _TOP_VOICE._replace(top_voice_only=False, interval_count=8, min_distinct_intervals=3)
_MERGED_CHANNELS = _CHANNEL._replace(by_channel=False)
_DRUMS = _MERGED_CHANNELS._replace(interval_count=16, min_distinct_intervals=4)

_MAX_GAP_SECONDS = 2.0
"""A longer time without a shared phrase ends a passage."""

# Strummed chords produce many phrases that unrelated songs share. So a passage needs distinct
# top-voice phrases, and more of them if it covers only some parts; or else it must cover nearly
# every note.
_MIN_MELODY_PHRASES = 20
_MIN_SINGLE_PART_MELODY_PHRASES = 48
_MAX_MELODY_REPEATS = 4
_MIN_COVERAGE = 0.5
_FULL_COVERAGE = 0.95
_MIN_PHRASES = 10
_MIN_SECONDS = 3.0
_MAX_NOTES_PER_PHRASE = 8

_MIN_UNVERIFIED_NOTES = 200
"""Without a verified run, an alignment needs this many notes, and `_MIN_MELODY_PHRASES`."""

_MAX_OCCURRENCES = 16
"""The occurrences of each phrase that are considered when a passage is located in the reference."""
_OFFSET_BIN_NOTES = 16


class Passage(NamedTuple):
    """A span that the query with index `piece` shares with a reference. Times are in seconds."""

    piece: int
    start: float
    end: float
    reference_start: float
    reference_end: float
    semitones: int
    """The transposition from the reference to the query."""
    notes: NDArray[np.int64]
    """The indexes of the query's notes in the passage."""


class _PhrasedPiece(NamedTuple):
    """The phrases of a piece's pitched notes, or of its drums if it has no other notes."""

    note_indexes: NDArray[np.int64]
    """Maps the note numbers in `phrases` to indexes into the piece's `Notes`."""
    start: NDArray[np.float64]
    pitch: NDArray[np.int32]
    channel: NDArray[np.int32]
    has_only_drums: bool
    phrases: NDArray[np.void]

    @classmethod
    def from_notes(cls, notes: Notes) -> "_PhrasedPiece":
        has_only_drums = bool(notes.is_drum.all())
        note_indexes = np.flatnonzero(~notes.is_drum | has_only_drums)
        start, channel = notes.start[note_indexes], notes.channel[note_indexes]
        configs = [_TOP_VOICE, _CHANNEL]
        if has_only_drums:
            configs = [_DRUMS]
        elif len(np.unique(channel)) > 1:
            configs.append(_MERGED_CHANNELS)
        pitch = notes.pitch[note_indexes]
        phrases = extract_phrases(start, pitch, channel, configs)
        return cls(note_indexes, start, pitch, channel, has_only_drums, phrases)


class PassageFinder:
    """An index of the phrases of query pieces, searched with one reference piece at a time."""

    def __init__(self, queries: Sequence[Notes]) -> None:
        pieces = [_PhrasedPiece.from_notes(notes) for notes in queries]
        self._onsets = [notes.start for notes in queries]
        self._pieces = [piece._replace(phrases=piece.phrases[:0].copy()) for piece in pieces]

        # Every array below is sorted by hash. Contiguous copies of the fields index faster.
        phrases = np.concatenate([piece.phrases for piece in pieces])
        order = phrases["hash"].argsort()
        self._phrases = phrases.take(order)
        self._hashes = self._phrases["hash"].copy()
        self._is_top_voice = self._phrases["is_top_voice"].copy()
        self._first_notes = self._phrases["first_note"].copy()
        self._last_notes = self._phrases["last_note"].copy()
        phrase_counts = [len(piece.phrases) for piece in pieces]
        self._piece_indexes = np.arange(len(pieces)).repeat(phrase_counts)[order]
        self._piece_pitch_keys = self._piece_indexes * 256 + self._phrases["pitch"]
        spans = [
            piece.start[[piece.phrases["first_note"], piece.phrases["last_note"]]]
            for piece in pieces
        ]
        self._starts, self._ends = np.hstack(spans)[:, order]

        # A Bloom filter on the high bits of the hash rejects most reference phrases at once.
        self._filter_shift = np.uint64(61 - len(order).bit_length())
        self._filter = np.zeros(2 ** (64 - int(self._filter_shift)), bool)
        self._filter[self._hashes >> self._filter_shift] = True

    def find_passages(self, reference_notes: Notes) -> Iterator[Passage]:
        """Yield the passages of the queries that occur in `reference_notes`."""
        reference = _PhrasedPiece.from_notes(reference_notes)
        may_match = self._filter.take(reference.phrases["hash"] >> self._filter_shift)
        phrases = reference.phrases.compress(may_match)
        reference = reference._replace(phrases=phrases.take(phrases["hash"].argsort(kind="stable")))
        hashes, pitches = reference.phrases["hash"], reference.phrases["pitch"]
        # A repeated phrase is looked up once for each starting pitch.
        _, distinct = np.unique(hashes + pitches.astype(np.uint64), return_index=True)
        reference_hits, hits = find_equal_pairs(hashes[distinct], self._hashes)

        # A group is a query in a transposition: piece index * 256 + semitones + 128.
        groups = self._piece_pitch_keys[hits] + 128 - pitches[distinct][reference_hits]
        buckets = groups & 0xFFFF
        is_frequent = np.bincount(buckets)[buckets] >= _MIN_PHRASES
        hits, groups = hits[is_frequent], groups[is_frequent]
        order = np.lexsort((self._starts[hits], groups))
        hits, groups = hits[order], groups[order]
        passages_by_group: dict[int, list[Passage]] = {
            group: [] for group in self._find_melodic_groups(hits, groups)
        }
        for run in self._find_candidate_runs(hits, groups):
            group = int(groups[run.start])
            if passage := self._verify_run(hits[run], reference, group % 256 - 128):
                passages_by_group.setdefault(group, []).append(passage)
        for group, passages in passages_by_group.items():
            group_hits = hits[slice(*groups.searchsorted((group, group + 1)))]
            query = self._pieces[group // 256]._replace(phrases=self._phrases.take(group_hits))
            piece_index, semitones = group // 256, group % 256 - 128
            yield from _merge_alignments(
                passages, _align_pieces(query, reference, piece_index, semitones), query
            )

    def _find_melodic_groups(self, hits: NDArray, groups: NDArray) -> list[int]:
        """Return the groups that share enough distinct top-voice phrases, at any time."""
        is_melody = self._is_top_voice[hits]
        melody_groups = groups[is_melody].astype(np.uint64)
        _, distinct = np.unique(self._hashes[hits[is_melody]] + melody_groups, return_index=True)
        candidates, counts = np.unique(melody_groups[distinct], return_counts=True)
        return candidates[counts >= _MIN_MELODY_PHRASES].tolist()

    def _find_candidate_runs(self, hits: NDArray, groups: NDArray) -> list[slice]:
        """Split `hits`, sorted by group and time, at gaps, and drop the runs with too few hits."""
        if not len(hits):
            return []
        starts, ends = self._starts[hits], self._ends[hits]
        # Shift each group to a time range of its own, so that one running maximum serves all.
        group_numbers = (np.diff(groups, prepend=-1) != 0).cumsum()
        time_offsets = group_numbers * (ends.max() + 2 * _MAX_GAP_SECONDS)
        previous_ends = np.append(-np.inf, np.maximum.accumulate(ends + time_offsets)[:-1])
        run_starts = np.flatnonzero(starts + time_offsets > previous_ends + _MAX_GAP_SECONDS)

        hit_counts = np.diff(run_starts, append=len(hits))
        last_notes = np.maximum.reduceat(self._last_notes[hits], run_starts)
        note_counts = last_notes - self._first_notes[hits[run_starts]]
        melody_counts = np.add.reduceat(self._is_top_voice[hits], run_starts, dtype=int)
        is_dense = (hit_counts >= _MIN_PHRASES) & (2 * hit_counts >= note_counts)
        runs = np.column_stack((run_starts, run_starts + hit_counts))
        is_candidate = is_dense | (melody_counts >= _MIN_MELODY_PHRASES)
        return [slice(*run) for run in runs[is_candidate].tolist()]

    def _verify_run(
        self, hits: NDArray[np.int64], reference: _PhrasedPiece, semitones: int
    ) -> Passage | None:
        """Return the passage that a run of `hits` spans, or None if its evidence is too weak."""
        piece_index = int(self._piece_indexes[hits[0]])
        piece, phrases = self._pieces[piece_index], self._phrases.take(hits)
        start, end = self._starts[hits[0]], self._ends[hits].max()
        first_note, stop_note = piece.start.searchsorted((start, end + CHORD_SECONDS))
        note_count = stop_note - first_note

        melody_hashes = phrases["hash"][phrases["is_top_voice"]]
        melody_count = len(set(melody_hashes.tolist()))
        distinct_count = len(set(phrases["hash"].tolist()))
        is_long = end - start >= _MIN_SECONDS or note_count == len(piece.start)
        is_varied = distinct_count >= max(_MIN_PHRASES, note_count / _MAX_NOTES_PER_PHRASE)
        if melody_count < _MIN_MELODY_PHRASES and not (is_long and is_varied):
            return None

        is_covered = _find_covered_notes(piece, phrases, first_note, stop_note)
        coverage = is_covered.mean()
        has_long_melody = melody_count >= _MIN_SINGLE_PART_MELODY_PHRASES
        # A short loop, as in an accompaniment, is no evidence about the other parts.
        has_melody = melody_count >= max(
            _MIN_MELODY_PHRASES, len(melody_hashes) / _MAX_MELODY_REPEATS
        )
        if coverage >= (_MIN_COVERAGE if has_long_melody else _FULL_COVERAGE):
            # The passage takes every note in its span, drums included.
            span_start = -np.inf if first_note == 0 else start
            span_end = np.inf if stop_note == len(piece.start) else end + CHORD_SECONDS
            notes = np.arange(*self._onsets[piece_index].searchsorted((span_start, span_end)))
        elif has_long_melody or (has_melody and coverage >= _MIN_COVERAGE):
            notes = piece.note_indexes[first_note:stop_note][is_covered]
        else:
            return None
        reference_span = _locate_in_reference(reference, phrases, semitones)
        return Passage(piece_index, start, end, *reference_span, semitones, notes)


def _merge_alignments(
    passages: list[Passage], alignments: Iterable[Passage], query: _PhrasedPiece
) -> list[Passage]:
    """Return the verified `passages` of one group, with those `alignments` that add notes.

    An alignment absorbs the passages within it. Without any passage, one of the alignments must
    itself be strong evidence.
    """
    alignments = list(alignments)
    if not passages:
        return alignments if any(_is_conclusive(aligned, query) for aligned in alignments) else []
    verified_notes = np.concatenate([passage.notes for passage in passages])
    extended = []
    for aligned in alignments:
        if np.isin(aligned.notes, verified_notes).all():
            continue
        start, end = aligned.start - _MAX_GAP_SECONDS, aligned.end + _MAX_GAP_SECONDS
        inner = [
            passage.notes for passage in passages if start <= passage.start and passage.end <= end
        ]
        passages = [passage for passage in passages if passage.start < start or end < passage.end]
        extended.append(aligned._replace(notes=np.unique(np.concatenate([aligned.notes, *inner]))))
    return passages + extended


def _is_conclusive(aligned: Passage, query: _PhrasedPiece) -> bool:
    """Return whether `aligned` is long, and spans enough of the query's shared melody phrases."""
    phrases = query.phrases[query.phrases["is_top_voice"]]
    starts = query.start[phrases["first_note"]]
    melody_hashes = np.unique(phrases["hash"][(aligned.start <= starts) & (starts <= aligned.end)])
    return len(aligned.notes) >= _MIN_UNVERIFIED_NOTES and len(melody_hashes) >= _MIN_MELODY_PHRASES


def _align_pieces(
    query: _PhrasedPiece, reference: _PhrasedPiece, piece_index: int, semitones: int
) -> Iterator[Passage]:
    """Yield the alignments that grow from the phrases of `query`, with their matched notes."""
    if query.has_only_drums:  # With so few distinct keys, any two patterns would align.
        return
    query_hits, occurrences = _find_occurrences(query.phrases, reference)
    query_phrases = query.phrases[query_hits]
    is_in_key = occurrences["pitch"].astype(int) + semitones == query_phrases["pitch"]
    seeds = np.column_stack((query_phrases["first_note"], occurrences["first_note"]))[is_in_key]
    seeds = seeds[seeds[:, 0].argsort(kind="stable")].astype(np.int64)
    # Sorting each chord by pitch makes the alignment independent of the order of the tracks.
    query_order, reference_order = (
        np.lexsort((piece.pitch, piece.start)) for piece in (query, reference)
    )
    spans, matches = align_from_seeds(
        query.pitch[query_order], reference.pitch[reference_order] + semitones, seeds
    )
    for span in starmap(slice, spans.tolist()):
        is_matched = matches[span] != UNALIGNED
        notes = query_order[span][is_matched]
        reference_times = reference.start[matches[span][is_matched]]
        yield Passage(
            piece_index,
            query.start[notes[0]],
            query.start[notes[-1]],
            reference_times.min(),
            reference_times.max(),
            semitones,
            query.note_indexes[notes],
        )


def _find_occurrences(
    phrases: NDArray[np.void], reference: _PhrasedPiece
) -> tuple[NDArray[np.int64], NDArray[np.void]]:
    """Return indexes into `phrases`, and for each a phrase of `reference` with the same hash."""
    hashes = reference.phrases["hash"]
    is_considered = np.arange(len(hashes)) - hashes.searchsorted(hashes) < _MAX_OCCURRENCES
    query_hits, reference_hits = find_equal_pairs(phrases["hash"], hashes[is_considered])
    return query_hits, reference.phrases[is_considered][reference_hits]


def _find_covered_notes(
    piece: _PhrasedPiece, phrases: NDArray[np.void], first_note: int, stop_note: int
) -> NDArray[np.bool_]:
    """Return, for each note in [`first_note`, `stop_note`), whether one of `phrases` spans it."""
    note_count = stop_note - first_note
    channels = piece.channel[first_note:stop_note]
    phrase_ends = piece.start[phrases["last_note"]] + CHORD_SECONDS
    starts = (phrases["first_note"] - first_note).clip(min=0)
    stops = piece.start.searchsorted(phrase_ends).clip(max=stop_note) - first_note
    is_covered = np.zeros(note_count, bool)
    for channel in np.unique(phrases["channel"]):
        in_channel = phrases["channel"] == channel
        depth_changes = np.bincount(starts[in_channel], minlength=note_count + 1)
        depth_changes -= np.bincount(stops[in_channel], minlength=note_count + 1)
        is_spanned = depth_changes.cumsum()[:-1] > 0
        is_covered |= is_spanned & ((channels == channel) | (channel == ALL_CHANNELS))
    return is_covered


def _locate_in_reference(
    reference: _PhrasedPiece, phrases: NDArray[np.void], semitones: int
) -> tuple[float, float]:
    """Return the start and end, in seconds, of the query's `phrases` in `reference`.

    A phrase may occur several times. The occurrences vote on a note offset between the pieces,
    and each phrase then takes the occurrence nearest to that offset.
    """
    query_hits, occurrences = _find_occurrences(phrases, reference)
    offsets = occurrences["first_note"] - phrases["first_note"][query_hits]
    is_in_key = occurrences["pitch"].astype(int) + semitones == phrases["pitch"][query_hits]
    voting_offsets = offsets[is_in_key] if is_in_key.any() else offsets
    bins, votes = np.unique(voting_offsets // _OFFSET_BIN_NOTES, return_counts=True)
    best_offset = bins[votes.argmax()] * _OFFSET_BIN_NOTES + _OFFSET_BIN_NOTES // 2

    order = np.lexsort((abs(offsets - best_offset), query_hits))
    nearest_offsets = offsets[order[np.diff(query_hits[order], prepend=-1) > 0]]
    edge_count = max(3, len(nearest_offsets) // 20)
    edge_notes = (
        phrases["first_note"].min() + np.median(nearest_offsets[:edge_count]),
        phrases["last_note"].max() + np.median(nearest_offsets[-edge_count:]),
    )
    note_indexes = np.sort(np.clip(edge_notes, 0, len(reference.start) - 1)).astype(int)
    start, end = reference.start[note_indexes]
    return float(start), float(end)
