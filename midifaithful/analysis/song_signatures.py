"""Song signatures: phrase hashes that a checkpoint stores to recognize its training songs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .hash_index import HashIndex, find_equal_pairs
from .sketch import TRUNCATED, Sketch
from .songs import MIN_MATCH_FRACTION, MIN_MATCH_WEIGHT

_TOTAL_HASH_BUDGET = 120_000
_SIGNATURE_SIZE_RANGE = 16, 256
_MIN_MATCHED_HASHES = 4
_MIN_MATCHED_CELLS = 3


def select_song_signatures(
    sketches: Sequence[Sketch], song_ids: NDArray, is_selected: NDArray[np.bool_]
) -> list[Sketch]:
    """Return, for each piece in `is_selected`, up to 256 phrase hashes unique to its song."""
    index = HashIndex(sketches)
    is_unique = index.count_songs(np.unique(song_ids, return_inverse=True)[1]) == 1
    is_unique &= index.entries["pitch_class"] != TRUNCATED
    max_size = np.clip(_TOTAL_HASH_BUDGET // max(int(is_selected.sum()), 1), *_SIGNATURE_SIZE_RANGE)
    spans = (slice(*index.offsets[piece : piece + 2]) for piece in np.flatnonzero(is_selected))
    return [index.entries[span][is_unique[span]][:max_size].copy() for span in spans]


def match_song_signatures(
    sketches: Sequence[Sketch], signatures: Sequence[Sketch]
) -> NDArray[np.bool_]:
    """Return, for each of `sketches`, whether it is a version of a piece in `signatures`."""
    index = HashIndex(signatures)
    sorted_entries = index.entries[index.ranks.argsort()]
    # A signature has the lowest hashes, so its highest gives the fraction of the sketch sampled.
    sampled_fractions = np.array([entries["hash"].max(initial=0) / 2**32 for entries in signatures])
    min_hit_counts = np.maximum(
        MIN_MATCH_WEIGHT * sampled_fractions, MIN_MATCH_FRACTION * np.diff(index.offsets)
    ).clip(min=_MIN_MATCHED_HASHES)

    def has_match(sketch: Sketch) -> bool:
        """Return whether enough hashes, in enough time cells, match one signature in one key."""
        sketch_indexes, ranks = find_equal_pairs(sketch["hash"], index.sorted_hashes)
        hits = sketch[sketch_indexes]
        transpositions = (hits["pitch_class"] + 12 - sorted_entries["pitch_class"][ranks]) % 12
        # A candidate is a signature in a transposition.
        candidates = index.sorted_pieces[ranks].astype(np.int64) * 12 + transpositions
        distinct_candidates, hit_counts = np.unique(candidates, return_counts=True)
        candidate_cells = np.unique(candidates * 256 + hits["cell"])
        cell_counts = np.unique(candidate_cells // 256, return_counts=True)[1]
        has_enough_hits = hit_counts >= min_hit_counts[distinct_candidates // 12]
        return bool((has_enough_hits & (cell_counts >= _MIN_MATCHED_CELLS)).any())

    return np.array([has_match(sketch) for sketch in sketches], bool)
