"""`find_overlap`: finds the passages that pieces share with a reference corpus."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..analysis.passages import Passage, PassageFinder
from ..errors import SettingsError, TokenError
from ..io.progress import ProgressCallback
from ..tokens.notes import Notes
from ..tokens.piece import Tokens
from .paths import escape_path, normalize_source_paths
from .pieces import map_pieces

MAX_MATCHES = 20
_NOTES_PER_BATCH = 2_000_000
"""The query notes that are indexed for one pass over the reference."""


class Match(NamedTuple):
    """A shared passage. Each pair is its first and last second or bar; bars count from 1."""

    reference: str
    seconds: tuple[float, float]
    bars: tuple[int, int]
    reference_seconds: tuple[float, float]
    reference_bars: tuple[int, int]
    semitones: int
    notes: int


class Overlap(NamedTuple):
    """The result for one piece."""

    path: str
    notes: int
    copied: float
    """The fraction of the notes that lie in shared passages."""
    matches: list[Match]
    """Up to `MAX_MATCHES` passages, by descending note count."""


class _Query(NamedTuple):
    path: str
    notes: Notes
    bar_start_seconds: NDArray[np.float64]


def find_overlap(
    src: Any,
    reference: Any,
    *,
    split: str | None = None,
    reference_split: str | None = None,
    report: ProgressCallback | None = None,
) -> list[Overlap]:
    """Return an `Overlap` for each piece of `src`.

    If `src` and `reference` are the same corpus, a piece is not matched with itself.
    """
    is_same_corpus = src is reference or resolve_paths(src) == resolve_paths(reference) != []
    overlaps = []
    for queries in _batch_queries(map_pieces(_read_query, src, split)):
        overlaps += _search_reference(queries, reference, reference_split, is_same_corpus, report)
    return overlaps


def compute_copied_fraction(overlaps: list[Overlap]) -> float:
    """Return the fraction of the notes of all pieces that lie in shared passages."""
    copied_count = sum(overlap.copied * overlap.notes for overlap in overlaps)
    return copied_count / max(sum(overlap.notes for overlap in overlaps), 1)


def resolve_paths(src: Any) -> list[str]:
    """Return the real paths of `src`, or [] for a corpus in memory."""
    with suppress(SettingsError):
        return [os.path.realpath(path) for path in normalize_source_paths(src)]
    return []


def _read_query(path: str, tokens: Tokens) -> _Query:
    notes = tokens.notes()
    return _Query(escape_path(path), notes, _compute_bar_start_seconds(tokens, notes))


def _compute_bar_start_seconds(tokens: Tokens, notes: Notes) -> NDArray[np.float64]:
    """Return the start time of each bar up to the last onset in `notes`."""
    with suppress(TokenError):  # A corrupt gap can span millions of bars.
        return tokens.tempo_map().seconds(tokens.bars(until=int(notes.start_tick.max(initial=0))))
    return np.zeros(1)


def _batch_queries(queries: Iterator[_Query]) -> Iterator[list[_Query]]:
    """Yield lists of `queries` with about `_NOTES_PER_BATCH` notes each."""
    batch, note_count = [], 0
    for query in queries:
        batch.append(query)
        note_count += len(query.notes)
        if note_count >= _NOTES_PER_BATCH:
            yield batch
            batch, note_count = [], 0
    if batch:
        yield batch


def _search_reference(
    queries: list[_Query],
    reference: Any,
    reference_split: str | None,
    is_same_corpus: bool,
    report: ProgressCallback | None,
) -> list[Overlap]:
    """Return the `Overlap` of each of `queries`, from one pass over `reference`."""
    finder = PassageFinder([query.notes for query in queries])

    def find_matches(path: str, tokens: Tokens) -> list[tuple[Passage, Match]]:
        notes, path = tokens.notes(), escape_path(path)
        passages = [
            passage
            for passage in finder.find_passages(notes)
            if not is_same_corpus or queries[passage.piece].path != path
        ]
        if not passages:
            return []
        bar_start_seconds = _compute_bar_start_seconds(tokens, notes)
        return [
            (passage, _build_match(passage, queries[passage.piece], path, bar_start_seconds))
            for passage in passages
        ]

    copied_masks = [np.zeros(len(query.notes), bool) for query in queries]
    longest_matches: list[list[Match]] = [[] for _ in queries]
    results = map_pieces(find_matches, reference, reference_split, report)
    for passage, match in chain.from_iterable(results):
        copied_masks[passage.piece][passage.notes] = True
        ranked = sorted([*longest_matches[passage.piece], match], key=lambda match: -match.notes)
        longest_matches[passage.piece] = ranked[:MAX_MATCHES]
    return [
        Overlap(query.path, len(mask), float(mask.sum() / max(len(mask), 1)), matches)
        for query, mask, matches in zip(queries, copied_masks, longest_matches, strict=True)
    ]


def _build_match(
    passage: Passage, query: _Query, reference_path: str, reference_bar_start_seconds: NDArray
) -> Match:
    """Return `passage` as a `Match`, with rounded times and bar numbers."""

    def describe_span(start: float, end: float, bar_start_seconds: NDArray) -> tuple:
        first_bar, last_bar = bar_start_seconds.searchsorted((start, end), "right").tolist()
        return (round(float(start), 3), round(float(end), 3)), (first_bar, last_bar)

    seconds, bars = describe_span(passage.start, passage.end, query.bar_start_seconds)
    reference_seconds, reference_bars = describe_span(
        passage.reference_start, passage.reference_end, reference_bar_start_seconds
    )
    return Match(
        reference=reference_path,
        seconds=seconds,
        bars=bars,
        reference_seconds=reference_seconds,
        reference_bars=reference_bars,
        semitones=passage.semitones,
        notes=len(passage.notes),
    )
