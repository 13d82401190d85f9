"""An inverted index from phrase hashes to the pieces of a corpus that contain them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_kernel
from .sketch import PHRASE_HASH_DTYPE, Sketch

_HASH_SHIFT = np.uint64(32)
_INDEX_MASK = np.uint64(2**32 - 1)


class HashIndex:
    """The entries of many sketches, in their original order and sorted by hash.

    Attributes:
        entries: All sketches, concatenated.
        offsets: Piece `i` has `entries[offsets[i]:offsets[i + 1]]`.
        sorted_hashes: The hashes of all entries, ascending.
        sorted_pieces: The piece index of each of `sorted_hashes`.
        ranks: For each of `entries`, its index in `sorted_hashes`.
    """

    def __init__(self, sketches: Sequence[Sketch]) -> None:
        buffer = bytearray().join(map(np.ndarray.tobytes, sketches))
        self.entries = np.frombuffer(buffer, PHRASE_HASH_DTYPE)
        self.offsets = np.cumsum([0, *map(len, sketches)])
        sort_keys = _pack_sort_keys(self.entries)
        sort_keys.sort()
        self.sorted_hashes, self.sorted_pieces, self.ranks = _unpack_sort_keys(
            sort_keys, self.offsets
        )

    def count_songs(self, song_ids: NDArray[np.int64]) -> NDArray[np.uint8]:
        """Return, for each of `entries`, the number of songs with its hash, capped at 255.

        `song_ids` has a label below the piece count for each piece.
        """
        return _count_songs(self.sorted_hashes, self.sorted_pieces, song_ids)[self.ranks]


def find_equal_pairs(
    values: NDArray, sorted_values: NDArray
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the index arrays (i, j) of all pairs with `values[i] == sorted_values[j]`."""
    run_starts = sorted_values.searchsorted(values)
    run_lengths = sorted_values.searchsorted(values, "right") - run_starts
    value_indexes = np.arange(len(values)).repeat(run_lengths)
    output_starts = run_lengths.cumsum() - run_lengths
    sorted_indexes = np.arange(len(value_indexes)) + (run_starts - output_starts)[value_indexes]
    return value_indexes, sorted_indexes


@compile_kernel
def _pack_sort_keys(entries: NDArray) -> NDArray[np.uint64]:
    """Return a key for each entry, with its hash in the high 32 bits and its index in the low."""
    sort_keys = np.empty(len(entries), np.uint64)
    for index in range(len(entries)):
        sort_keys[index] = np.uint64(entries[index].hash) << _HASH_SHIFT | np.uint64(index)
    return sort_keys


@compile_kernel
def _unpack_sort_keys(
    sorted_keys: NDArray[np.uint64], offsets: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the `sorted_hashes`, `sorted_pieces` and `ranks` of `HashIndex`."""
    sorted_hashes = np.empty(len(sorted_keys), np.uint32)
    ranks = np.empty(len(sorted_keys), np.uint32)
    for rank, key in enumerate(sorted_keys):
        sorted_hashes[rank] = key >> _HASH_SHIFT
        ranks[key & _INDEX_MASK] = rank
    sorted_pieces = np.empty(len(sorted_keys), np.uint32)
    for piece in range(len(offsets) - 1):
        for entry in range(offsets[piece], offsets[piece + 1]):
            sorted_pieces[ranks[entry]] = piece
    return sorted_hashes, sorted_pieces, ranks


@compile_kernel
def _count_songs(
    sorted_hashes: NDArray, sorted_pieces: NDArray, song_ids: NDArray
) -> NDArray[np.uint8]:
    """Return, for each of `sorted_hashes`, the number of distinct songs in its run of equals."""
    song_counts = np.empty(len(sorted_hashes), np.uint8)
    last_run_of_song = np.full(len(song_ids), -1)
    run_start = 0
    while run_start < len(sorted_hashes):
        run_end = run_start
        song_count = 0
        while run_end < len(sorted_hashes) and sorted_hashes[run_end] == sorted_hashes[run_start]:
            song = song_ids[sorted_pieces[run_end]]
            song_count += last_run_of_song[song] != run_start
            last_run_of_song[song] = run_start
            run_end += 1
        for rank in range(run_start, run_end):
            song_counts[rank] = min(song_count, 255)
        run_start = run_end
    return song_counts
