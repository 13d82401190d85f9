"""Clusters the pieces that are one song: performances, arrangements, edits and excerpts.

Pieces that share phrase hashes are compared. Shared phrases count only at the pair's best
transposition, and weigh less the more songs contain them, so a stock accompaniment has little
weight. Two clusters merge if one piece is largely contained in another, or if most pairs across
the clusters match. That condition prevents the chaining of single-linkage clustering.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from ..kernels.arrays import find_max_index, sum_values
from ..kernels.jit import compile_inline, compile_kernel
from .hash_index import HashIndex
from .sketch import TRUNCATED, Sketch

_MAX_NEIGHBORS = 32
"""Each piece with a given hash is paired with at most this many others, so the work is linear."""
_MIN_SHARED_HASHES = 8
_NEAR_COPY_FRACTION, _NEAR_COPY_CELL_FRACTION = 0.2, 0.7
"""The shared fractions of the larger sketch and of its time cells at which two pieces are one song,
however common the phrases. A stock pattern first occurs early, so it covers few cells."""
_CONTAINMENT_FRACTION = 0.3
"""The shared fraction of the smaller sketch at which two clusters merge without further support."""
MIN_MATCH_WEIGHT, _MIN_MATCH_CELLS, MIN_MATCH_FRACTION = 12, 5, 0.02
"""A pair matches from this weight, this many time cells and this fraction of the smaller sketch."""
_MAX_FULL_WEIGHT_SONGS = 3
"""A phrase has weight 1 while no more songs than this contain it."""
_MIN_SUPPORT_FRACTION, _MAX_SUPPORT_PIECES = 0.5, 16
"""Two clusters merge if this fraction of the pairs among that many pieces of each match."""
_REWEIGHTING_ROUNDS = 3

_HIT_DTYPE = np.dtype([("left", "i8"), ("right", "i8"), ("shift", "i8")])
_PAIR_DTYPE = np.dtype(
    [
        ("left_piece", "i8"),
        ("right_piece", "i8"),
        ("weight", "f8"),
        ("cell_count", "f8"),
        ("smaller_size", "f8"),
        ("larger_size", "f8"),
    ]
)
"""Two piece indexes, the total weight of their shared phrases, the weighted number of time cells
with such a phrase, and the sizes of the two sketches."""


def cluster_songs(sketches: Sequence[Sketch], copy_ids: NDArray[np.int64] | None = None) -> NDArray:
    """Return, for each piece, the index of the first piece of its song.

    Pieces with equal `copy_ids` start in one cluster.
    """
    return match_songs(sketches, copy_ids)[0]


def match_songs(
    sketches: Sequence[Sketch],
    copy_ids: NDArray[np.int64] | None = None,
    known_versions: Iterable[tuple[int, int]] = (),
) -> tuple[NDArray, NDArray[np.void]]:
    """Return the result of `cluster_songs`, and the compared pairs as `_PAIR_DTYPE` records.

    The index pairs in `known_versions` are merged last, so that they cannot prevent a match.
    """
    index = HashIndex(sketches)
    clusters = _Clusters(np.arange(len(sketches)) if copy_ids is None else copy_ids)
    pairs = _find_candidate_pairs(
        index.sorted_pieces, index.sorted_hashes, index.ranks, index.offsets
    )
    _score_pairs(pairs, index.entries, index.offsets, np.ones(len(index.entries), np.uint8))
    cell_counts = np.array([len(set(sketch["cell"].tobytes())) for sketch in sketches], np.int64)
    larger_cell_counts = np.maximum(
        cell_counts[pairs["left_piece"]], cell_counts[pairs["right_piece"]]
    )
    is_near_copy = pairs["cell_count"] >= _NEAR_COPY_CELL_FRACTION * larger_cell_counts
    is_near_copy &= _has_shared_fraction(pairs, _NEAR_COPY_FRACTION, "larger_size")
    for left_piece, right_piece in pairs[["left_piece", "right_piece"]][is_near_copy].tolist():
        clusters.merge(left_piece, right_piece)
    for _ in range(_REWEIGHTING_ROUNDS):
        _score_pairs(pairs, index.entries, index.offsets, index.count_songs(clusters.get_labels()))
        clusters.merge_matches(pairs)
    for left_piece, right_piece in known_versions:
        clusters.merge(left_piece, right_piece)
    return clusters.get_labels(), pairs


def _has_shared_fraction(pairs: NDArray[np.void], fraction: float, size_field: str) -> NDArray:
    """Return, for each pair, whether its weight reaches `fraction` of its `size_field`."""
    return pairs["weight"] >= np.maximum(_MIN_SHARED_HASHES, fraction * pairs[size_field])


class _Clusters:
    """Disjoint sets of pieces. The pieces of one cluster share one list of members."""

    def __init__(self, labels: NDArray[np.int64]) -> None:
        members_by_label: dict[int, list[int]] = {}
        self._members = [members_by_label.setdefault(label, []) for label in labels.tolist()]
        for piece, members in enumerate(self._members):
            members.append(piece)

    def get_labels(self) -> NDArray[np.int64]:
        """Return, for each piece, the lowest piece index in its cluster."""
        first_pieces: dict[int, int] = {}
        labels = [
            first_pieces.setdefault(id(members), piece)
            for piece, members in enumerate(self._members)
        ]
        return np.array(labels, np.int64)

    def merge(self, left_piece: int, right_piece: int) -> None:
        """Merge the clusters of `left_piece` and `right_piece`."""
        smaller, larger = sorted((self._members[left_piece], self._members[right_piece]), key=len)
        if smaller is not larger:
            larger += smaller
            for piece in smaller:
                self._members[piece] = larger

    def merge_matches(self, pairs: NDArray[np.void]) -> None:
        """Merge the clusters of the `pairs` that match and have support, most similar first."""
        is_match = pairs["weight"] >= np.maximum(
            MIN_MATCH_WEIGHT, MIN_MATCH_FRACTION * pairs["smaller_size"]
        )
        is_match &= pairs["cell_count"] >= _MIN_MATCH_CELLS
        is_contained = _has_shared_fraction(pairs, _CONTAINMENT_FRACTION, "smaller_size")
        pairs, is_contained = pairs[is_match | is_contained], is_contained[is_match | is_contained]
        similarity = pairs["weight"] / np.sqrt(pairs["smaller_size"] * pairs["larger_size"])
        order = (-similarity).argsort()
        edges = pairs[["left_piece", "right_piece"]][order].tolist()
        edge_set = {*edges, *(edge[::-1] for edge in edges)}
        for (left_piece, right_piece), needs_no_support in zip(
            edges, is_contained[order], strict=True
        ):
            if self._members[left_piece] is self._members[right_piece]:
                continue
            left, right = (
                self._members[piece][:_MAX_SUPPORT_PIECES] for piece in (left_piece, right_piece)
            )
            support = sum((first, second) in edge_set for first in left for second in right)
            if needs_no_support or support >= _MIN_SUPPORT_FRACTION * len(left) * len(right):
                self.merge(left_piece, right_piece)


@compile_kernel
def _find_candidate_pairs(
    sorted_pieces: NDArray, sorted_hashes: NDArray, ranks: NDArray, offsets: NDArray
) -> NDArray:
    """Return the unscored pairs of pieces that share at least `_MIN_SHARED_HASHES` hashes."""
    pairs = np.empty(len(offsets), _PAIR_DTYPE)
    pair_count = 0
    # shared_counts[other] is valid while counted_for[other] is the current piece.
    shared_counts = np.zeros(len(offsets), np.int64)
    counted_for = np.full(len(offsets), -1)
    for piece in range(len(offsets) - 1):
        for rank in ranks[offsets[piece] : offsets[piece + 1]]:
            for neighbor in range(rank + 1, min(rank + 1 + _MAX_NEIGHBORS, len(sorted_hashes))):
                if sorted_hashes[neighbor] != sorted_hashes[rank]:
                    break
                other = sorted_pieces[neighbor]
                shared_counts[other] = (
                    shared_counts[other] + 1 if counted_for[other] == piece else 1
                )
                counted_for[other] = piece
                if shared_counts[other] == _MIN_SHARED_HASHES:
                    if pair_count == len(pairs):
                        pairs = np.concatenate((pairs, pairs))
                    pairs[pair_count].left_piece, pairs[pair_count].right_piece = piece, other
                    pair_count += 1
    return pairs[:pair_count]


@compile_kernel
def _score_pairs(pairs: NDArray, entries: NDArray, offsets: NDArray, song_counts: NDArray) -> None:
    """Fill in the weight, cell count and sizes of each pair, at its best transposition.

    `song_counts` has, for each of `entries`, the number of songs that contain its hash.
    """
    weights = np.empty(12)
    cell_weights = np.zeros((12, 2, 256), np.float32)  # (transposition, piece of the pair, cell)
    max_sketch_size = 0
    for piece in range(len(offsets) - 1):
        max_sketch_size = max(max_sketch_size, offsets[piece + 1] - offsets[piece])
    hits = np.empty(max_sketch_size, _HIT_DTYPE)
    for pair in pairs:
        left_start, left_end = offsets[pair.left_piece], offsets[pair.left_piece + 1]
        right_start, right_end = offsets[pair.right_piece], offsets[pair.right_piece + 1]
        # A merge join of the two sorted sketches.
        left, right = left_start, right_start
        hit_count = 0
        weights[:] = 0
        while left < left_end and right < right_end:
            left_entry, right_entry = entries[np.uintp(left)], entries[np.uintp(right)]
            if left_entry.hash == right_entry.hash:
                shift = (left_entry.pitch_class + 24 - right_entry.pitch_class) % 12
                weights[shift] += _compute_phrase_weight(song_counts[left])
                hit = hits[hit_count]
                hit.left, hit.right = left, right
                hit.shift = shift
                hit_count += 1
            left += left_entry.hash <= right_entry.hash
            right += right_entry.hash <= left_entry.hash

        best_shift = find_max_index(weights)
        cell_weights[best_shift] = 0
        for hit in hits[:hit_count]:
            left, right, shift = hit.left, hit.right, hit.shift
            weight = _compute_phrase_weight(song_counts[left])
            for side, cell in enumerate((entries[left].cell, entries[right].cell)):
                cell_weights[shift, side, cell] = max(cell_weights[shift, side, cell], weight)
        pair.weight = weights[best_shift]
        pair.cell_count = min(
            sum_values(cell_weights[best_shift, 0]), sum_values(cell_weights[best_shift, 1])
        )
        left_size = _count_comparable_entries(entries, left_start, left_end, right_end)
        right_size = _count_comparable_entries(entries, right_start, right_end, left_end)
        pair.smaller_size, pair.larger_size = min(left_size, right_size), max(left_size, right_size)


@compile_inline
def _compute_phrase_weight(song_count: int) -> float:
    return min(1.0, _MAX_FULL_WEIGHT_SONGS / song_count)


@compile_inline
def _count_comparable_entries(entries: NDArray, start: int, end: int, other_end: int) -> int:
    """Count the `entries[start:end]` within the hash range of the sketch that ends at `other_end`.

    A truncated sketch cannot contain a hash above its last one.
    """
    last = entries[other_end - 1]
    while last.pitch_class == TRUNCATED and end > start + 1 and entries[end - 1].hash > last.hash:
        end -= 1
    return end - start
