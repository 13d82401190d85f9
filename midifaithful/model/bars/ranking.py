"""Finds the part-bars that the open part-bar is most likely to repeat.

A candidate is the same part in another bar, or a *sibling*: another part in the current bar. Its
score is the similarity of the bars around it to those around the open part-bar, minus penalties for
where it differs from the open part-bar's positions so far.

Trained models depend on every tie, so the order of operations and each rounding to float32 matter.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.bits import count_set_bits
from ...kernels.jit import compile_inline
from .tracker_state import BAR_RING_SIZE, MAX_BAR_DISTANCE, SLOT_COUNT, get_ring_index, is_bar_known

BY_NOTES, BY_RHYTHM, NEAREST, SIBLING, MATCH_COUNT = range(5)
"""The matches: the best candidate in another bar by notes, the best other one by rhythm, the first
one in order of distance, and the best sibling."""

_MAX_CANDIDATES = 2 * MAX_BAR_DISTANCE + SLOT_COUNT
_PER_CANDIDATE = (_MAX_CANDIDATES,)
_CACHE_SIZE = 4096
_CACHE_STRIDE = 2531
"""Near the golden section of `_CACHE_SIZE`, which spreads consecutive queries evenly."""
RANKING_DTYPE = np.dtype(
    [
        *((name, "i8") for name in ("ranked_part_bar", "ranked_position")),
        *((name, "i8") for name in ("candidate_count", "first_sibling")),
        # The candidates, with one contiguous array for each field so that loops vectorise.
        *((name, "u4", _PER_CANDIDATE) for name in ("candidates", "slots")),
        ("bars", "i4", _PER_CANDIDATE),
        *((name, "u8", (4, _MAX_CANDIDATES)) for name in ("notes", "details")),
        ("rhythm", "u8", (2, _MAX_CANDIDATES)),
        *((name, "f8", _PER_CANDIDATE) for name in ("note_priors", "rhythm_priors")),
        *((name, "i4", _PER_CANDIDATE) for name in ("note_misses", "detail_misses")),
        ("rhythm_misses", "i4", _PER_CANDIDATE),
        *((name, "f8", _PER_CANDIDATE) for name in ("note_scores", "rhythm_scores")),
        *((name, "f4") for name in ("max_prior", "max_sibling_prior")),
        # How much of the open part-bar the misses cover.
        *((name, "i8") for name in ("counted_steps", "counted_onsets")),
        *((name, "u8", (4,)) for name in ("counted_notes", "counted_details")),
        # Direct-mapped caches. Each pair of part-bars, or of bars, is compared several times.
        ("part_bar_pair_keys", "i8", (_CACHE_SIZE,)),
        ("part_bar_similarities", "f8", (_CACHE_SIZE, 2)),  # Of notes and of rhythm.
        ("bar_pair_keys", "i8", (2 * BAR_RING_SIZE,)),
        ("bar_similarities", "f8", (2 * BAR_RING_SIZE,)),
        # The result. A match that does not exist is 0 in all three.
        ("matches", "u4", (MATCH_COUNT,)),
        ("similarities", "f4", (MATCH_COUNT,)),
        ("miss_counts", "i4", (MATCH_COUNT,)),
    ],
    align=True,
)
_CONTEXT_BARS = (-1, 1.0), (-2, 0.5), (-3, 0.3), (1, 1.0)
"""The distance and the weight of each bar around a part-bar that counts toward the prior."""
_LAGS = np.arange(MAX_BAR_DISTANCE + 1)
_LAG_PRIORS = 0.1 * (_LAGS & _LAGS - 1 == 0) + 0.1 * (_LAGS % 4 == 0) - 0.001 * _LAGS
"""Favours near bars, and lags that are powers of two or multiples of four."""
_MAX_LAG_PRIOR = 0.2
_UNKNOWN_SIMILARITY = 0.4
_NO_CANDIDATE = -1
_TIE_ORIGIN = 1 << 15
_NO_KEY = -1 << 48 | _TIE_ORIGIN
"""Below the key of any score, and decoded as `_NO_CANDIDATE`."""


@compile_inline
def _measure_similarity(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> float:
    """Return the Jaccard index of two bitsets, or 0.5 if both are empty."""
    intersection = union = 0
    for word in range(len(first)):
        intersection += count_set_bits(first[word] & second[word])
        union += count_set_bits(first[word] | second[word])
    return intersection / union if union else 0.5


@compile_inline
def _list_candidates(piece: Any, part_bars: NDArray, ranking: Any) -> None:
    """List the candidates: earlier bars backwards, later bars, then siblings."""
    current_bar, open_slot, open_part_bar = piece.bar, piece.slot, piece.open_part_bar
    past_count = min(current_bar - 1, MAX_BAR_DISTANCE)
    bar_count = past_count + max(piece.lookahead_last_bar - current_bar, 0)
    count = first_sibling = 0
    for rank in range(bar_count + piece.used_slot_count):
        bar, slot = current_bar - 1 - rank, open_slot
        if rank >= bar_count:
            bar, slot = current_bar, (rank - bar_count) % (SLOT_COUNT - 1) + 1
        elif rank >= past_count:
            bar = current_bar + 1 + rank - past_count
        candidate = piece.part_bar_indexes[get_ring_index(bar), np.uintp(slot)]
        is_visible = bar <= current_bar or is_bar_known(piece, bar)
        if candidate in (0, open_part_bar) or not is_visible or count == _MAX_CANDIDATES:
            continue
        index, part_bar = np.uintp(count), part_bars[candidate]
        count += 1
        first_sibling += bar != current_bar
        ranking.candidates[index], ranking.bars[index], ranking.slots[index] = candidate, bar, slot
        lag_prior = _LAG_PRIORS[np.uintp(abs(current_bar - bar))]
        ranking.note_priors[index] = ranking.rhythm_priors[index] = lag_prior
        for word in range(len(part_bar.notes)):
            ranking.notes[word, index] = part_bar.notes[word]
            ranking.details[word, index] = part_bar.details[word]
        for word in range(len(part_bar.rhythm)):
            ranking.rhythm[word, index] = part_bar.rhythm[word]
    ranking.candidate_count, ranking.first_sibling = count, first_sibling


@compile_inline
def _compare_bars(piece: Any, ranking: Any, distance: int, bar: int) -> float:
    """Return the similarity of all notes of `bar` to the bar at `distance`, which is -1 or 1."""
    row = get_ring_index(bar)
    entry = row + BAR_RING_SIZE * (distance > 0)
    key = piece.bar + 1
    if ranking.bar_pair_keys[entry] != key:
        ranking.bar_pair_keys[entry] = key if bar != piece.bar else 0  # That may still change.
        query_notes = piece.bar_notes[get_ring_index(piece.bar + distance)]
        ranking.bar_similarities[entry] = _measure_similarity(query_notes, piece.bar_notes[row])
    return ranking.bar_similarities[entry]


@compile_inline
def _add_context_priors(
    piece: Any, part_bars: NDArray, ranking: Any, distance: int, weight: float
) -> None:
    """Add how similar the bars at `distance` from each candidate and from the open part-bar are."""
    query_index = piece.part_bar_indexes[get_ring_index(piece.bar + distance), piece.slot]
    query = part_bars[query_index]
    whole_bar_count = ranking.first_sibling if abs(distance) == 1 else 0
    for index in range(ranking.candidate_count):
        bar = ranking.bars[index] + distance
        note_similarity = rhythm_similarity = _UNKNOWN_SIMILARITY
        if is_bar_known(piece, bar):
            other_index = piece.part_bar_indexes[get_ring_index(bar), ranking.slots[index]]
            key = (query_index + 1) << 32 | np.int64(other_index)
            entry = query_index * _CACHE_STRIDE + bar & _CACHE_SIZE - 1
            cached = ranking.part_bar_similarities[entry]
            if ranking.part_bar_pair_keys[entry] != key:
                is_final = other_index != piece.open_part_bar
                ranking.part_bar_pair_keys[entry] = key if is_final else 0
                other = part_bars[other_index]
                detail_similarity = _measure_similarity(query.details, other.details)
                cached[0] = 0.7 * _measure_similarity(query.notes, other.notes)
                cached[0] += 0.3 * detail_similarity
                cached[1] = _measure_similarity(query.rhythm, other.rhythm)
            note_similarity, rhythm_similarity = cached[0], cached[1]
            if index < whole_bar_count:
                bar_similarity = _compare_bars(piece, ranking, distance, bar)
                note_similarity = 0.6 * note_similarity + 0.4 * bar_similarity
        ranking.note_priors[index] += weight * note_similarity
        ranking.rhythm_priors[index] += weight * rhythm_similarity


@compile_inline
def _add_closed_part_priors(piece: Any, ranking: Any) -> float:
    """Add the share of this bar's closed notes that each candidate's bar has. Return its weight."""
    closed_notes, closed_count = piece.closed_notes, 0
    for word in range(len(closed_notes)):
        closed_count += count_set_bits(closed_notes[word])
    weight = min(closed_count / 10, 3.0)
    for index in range(ranking.first_sibling if closed_count else 0):
        missing_count, bar_notes = 0, piece.bar_notes[get_ring_index(ranking.bars[index])]
        for word in range(len(bar_notes)):
            missing_count += count_set_bits(closed_notes[word] & ~bar_notes[word])
        ranking.note_priors[index] += weight * (1 - missing_count / closed_count)
    return weight


@compile_inline
def collect_candidates(piece: Any, part_bars: NDArray, ranking: Any) -> None:
    """List the candidates of a newly opened part-bar, and compute their priors."""
    ranking.ranked_part_bar = piece.open_part_bar
    _list_candidates(piece, part_bars, ranking)
    max_prior = _MAX_LAG_PRIOR
    for distance, weight in _CONTEXT_BARS:
        if is_bar_known(piece, piece.bar + distance):
            _add_context_priors(piece, part_bars, ranking, distance, weight)
            max_prior += weight
    ranking.max_sibling_prior = max_prior
    ranking.max_prior = max_prior + _add_closed_part_priors(piece, ranking)
    for index in range(ranking.candidate_count):
        ranking.note_priors[index] = np.float32(ranking.note_priors[index])
        ranking.rhythm_priors[index] = np.float32(ranking.rhythm_priors[index])
        ranking.note_misses[index] = ranking.detail_misses[index] = 0
        ranking.rhythm_misses[index] = 0
    ranking.counted_steps = ranking.counted_onsets = 0
    for word in range(len(ranking.counted_notes)):
        ranking.counted_notes[word] = ranking.counted_details[word] = 0


@compile_inline
def _count_new_misses(
    bitset: NDArray, counted: NDArray, candidate_bitsets: NDArray, misses: NDArray, count: int
) -> None:
    """Add to `misses` the bits of `bitset` that are not yet `counted` and a candidate lacks."""
    for word in range(len(bitset)):
        new_bits = bitset[word] & ~counted[word]
        counted[word] = bitset[word]
        while new_bits:
            lowest_bit = new_bits & ~(new_bits - np.uint64(1))
            new_bits ^= lowest_bit
            for index in range(count):
                misses[index] += not candidate_bitsets[word, index] & lowest_bit


@compile_inline
def _count_rhythm_misses(part_bar: Any, ranking: Any, step_count: int) -> None:
    """Count the steps, of the first `step_count`, at which just one of two part-bars has a note."""
    count = ranking.candidate_count
    onset_count = count_set_bits(part_bar.rhythm[0]) + count_set_bits(part_bar.rhythm[1])
    if step_count == ranking.counted_steps and onset_count == ranking.counted_onsets:
        return
    ranking.counted_steps, ranking.counted_onsets = step_count, onset_count
    for index in range(count):
        ranking.rhythm_misses[index] = 0
    for word in range((step_count + 63) >> 6):
        mask = ~np.uint64(0) >> np.uint64(max(64 * (word + 1) - step_count, 0))
        rhythm = part_bar.rhythm[word]
        for index in range(count):
            differences = (rhythm ^ ranking.rhythm[word, index]) & mask
            ranking.rhythm_misses[index] += count_set_bits(differences)


@compile_inline
def _find_best(scores: NDArray[np.float64], start: int, stop: int) -> int:
    """Return the index of the best score in a range, or `_NO_CANDIDATE`.

    Scores are compared as float32. Among equals, the last that was rounded down wins, or else the
    first. Both rules go into one integer key, whose maximum is a reduction that vectorises.
    """
    best_key: Any = _NO_KEY
    for index in range(start, stop):
        score = scores[np.uintp(index)]
        rounded = np.float32(score)
        bits = np.int64(np.float32(rounded + np.float32(0)).view(np.int32))  # Without -0.
        ordered_bits = bits ^ 0x7FFFFFFF if bits < 0 else bits
        tie_rank = _TIE_ORIGIN + 1 + index if score > rounded else _TIE_ORIGIN - 1 - index
        best_key = max(best_key, ordered_bits << 16 | tie_rank)
    return abs((best_key & 0xFFFF) - _TIE_ORIGIN) - 1


@compile_inline
def _set_match(ranking: Any, match: int, index: int) -> None:
    """Make the candidate at `index`, which may be `_NO_CANDIDATE`, the result for `match`."""
    ranking.matches[match] = ranking.similarities[match] = ranking.miss_counts[match] = 0
    if index != _NO_CANDIDATE:
        ranking.matches[match] = ranking.candidates[index]
        max_prior = ranking.max_sibling_prior if match == SIBLING else ranking.max_prior
        ranking.similarities[match] = np.float32(ranking.note_priors[index]) / max_prior
        note_misses = ranking.note_misses[index] if match in (BY_NOTES, NEAREST) else 0
        ranking.miss_counts[match] = ranking.rhythm_misses[index] + note_misses


@compile_inline
def rank_candidates(piece: Any, part_bar: Any, ranking: Any) -> None:
    """Score the candidates against the open `part_bar`, and update `ranking.matches`."""
    ranking.ranked_position = piece.last_position
    count = ranking.candidate_count
    _count_new_misses(
        part_bar.notes, ranking.counted_notes, ranking.notes, ranking.note_misses, count
    )
    _count_new_misses(
        part_bar.details, ranking.counted_details, ranking.details, ranking.detail_misses, count
    )
    _count_rhythm_misses(part_bar, ranking, piece.grid_step + 1 if part_bar.note_count else 0)
    for index in range(count):
        rhythm_misses = ranking.rhythm_misses[index]
        score = ranking.note_priors[index] - 0.7 * ranking.note_misses[index]
        score = score - 0.3 * ranking.detail_misses[index] - 0.5 * rhythm_misses
        ranking.note_scores[index] = score
        rhythm_score = ranking.rhythm_priors[index] - 0.7 * rhythm_misses
        ranking.rhythm_scores[index] = rhythm_score + 0.25 * score

    first_sibling = ranking.first_sibling
    best_index = _find_best(ranking.note_scores, 0, first_sibling)
    if best_index != _NO_CANDIDATE:
        ranking.rhythm_scores[best_index] = -np.inf  # `BY_RHYTHM` is another candidate.
    _set_match(ranking, BY_NOTES, best_index)
    other_count = first_sibling if first_sibling > 1 else 0
    _set_match(ranking, BY_RHYTHM, _find_best(ranking.rhythm_scores, 0, other_count))
    _set_match(ranking, NEAREST, 0 if first_sibling else _NO_CANDIDATE)
    _set_match(ranking, SIBLING, _find_best(ranking.rhythm_scores, first_sibling, count))
