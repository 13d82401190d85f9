"""Seed-and-extend alignment of two pitch sequences, tolerant of a performer's deviations.

From a seed, each query note is matched with the nearest unused reference note of its pitch near
the expected position. So notes may be reordered, wrong, added or missing, and timing is ignored.
As in BLAST (Altschul et al., 1990), an extension stops once its score is far below its maximum.
"""

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel

UNALIGNED = -1
_SEARCH_RADIUS = 6
"""In notes, on each side of the expected position in the reference."""
_TRACKING_GAIN = 0.3
"""The fraction of a match's distance from the expected position by which that position moves."""
_MISMATCH_PENALTY = 4
"""A match scores 1, so the score rises only where over 80% of the notes match."""
_MAX_SCORE_DROP = 40
_MIN_SCORE = 50


@compile_kernel
def align_from_seeds(
    query: NDArray, reference: NDArray, seeds: NDArray
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the aligned (start, stop) spans of `query`, and each note's index in `reference`.

    That index is `UNALIGNED` for a note without a match. `seeds` has (query index, reference index)
    rows, sorted by the former. Of the seeds at one query index, the best-scoring one is kept.
    """
    spans = np.empty((len(query) // _MIN_SCORE, 2), np.int64)
    reference_indexes = np.full(len(query), UNALIGNED)
    trial_indexes = np.empty(len(query), np.int64)
    used_in_trial = np.zeros(len(reference), np.int64)
    trial = span_count = free_from = 0
    best_score = best_start = best_stop = 0
    for number, (query_index, reference_index) in enumerate(seeds):
        if query_index < free_from:
            continue
        trial += 1
        buffers = trial_indexes, used_in_trial, trial
        forward_score, stop = _extend_match(
            query, reference, query_index, len(query), reference_index, 1, buffers
        )
        backward_score, before_start = _extend_match(
            query, reference, query_index - 1, free_from - 1, reference_index - 1, -1, buffers
        )
        if forward_score + backward_score >= max(_MIN_SCORE, best_score + 1):
            reference_indexes[best_start:best_stop] = UNALIGNED
            best_score, best_start, best_stop = (
                forward_score + backward_score,
                before_start + 1,
                stop,
            )
            reference_indexes[best_start:best_stop] = trial_indexes[best_start:best_stop]
        is_last_candidate = number + 1 == len(seeds) or seeds[number + 1, 0] != query_index
        if is_last_candidate and best_score:
            spans[span_count] = best_start, best_stop
            span_count += 1
            free_from = best_stop
            best_score = best_start = best_stop = 0
    return spans[:span_count], reference_indexes


@compile_inline
def _extend_match(
    query: NDArray,
    reference: NDArray,
    start: int,
    stop: int,
    reference_start: int,
    step: int,
    buffers: tuple,
) -> tuple[int, int]:
    """Match the query notes in `range(start, stop, step)`; return the best score and its stop."""
    reference_indexes, used_in_trial, trial = buffers
    expected = float(reference_start)
    score = best_score = 0
    best_stop = start
    for note in range(start, stop, step):
        match = UNALIGNED
        center = round(expected)
        for index in range(
            max(center - _SEARCH_RADIUS, 0), min(center + _SEARCH_RADIUS + 1, len(reference))
        ):
            is_candidate = reference[index] == query[note] and used_in_trial[index] != trial
            if is_candidate and (
                match == UNALIGNED or abs(index - expected) < abs(match - expected)
            ):
                match = index
        reference_indexes[note] = match
        if match == UNALIGNED:
            score -= _MISMATCH_PENALTY
            expected += step / 2  # The note is either wrong or added.
        else:
            score += 1
            used_in_trial[match] = trial
            expected += step + _TRACKING_GAIN * (match - expected)
        if score > best_score:
            best_score, best_stop = score, note + step
        elif score < best_score - _MAX_SCORE_DROP:
            break
    return best_score, best_stop
