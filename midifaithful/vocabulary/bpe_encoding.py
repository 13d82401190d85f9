"""Kernels that apply byte-pair merges, with the same result as the BPE model of `tokenizers`.

A merge's rank is its index. Within each word, the pair of the lowest rank is merged first, and of
equal pairs the leftmost.
"""

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel

WORD_LENGTH = 512
"""Plain ids are split into words of this length, and no merge crosses a word boundary."""
_NO_RANK = 2**31 // WORD_LENGTH - 1
MAX_MERGE_COUNT = _NO_RANK
"""The limit at which a rank and a position in a word still fit in an int32."""
_NO_TOKEN = -1

LEFT_TOKEN, RIGHT_TOKEN, MERGED_TOKEN = range(3)
"""The columns of an array of merges."""
_SLOTS_PER_MERGE = 8
"""Most lookups miss, and a sparse table ends them at the first slot."""


def build_rank_table(merges: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return a hash table of the ranks of (M, 3) `merges`. A repeated pair has its last rank."""
    slot_count = 1 << (_SLOTS_PER_MERGE * len(merges)).bit_length()
    rank_table = np.full(slot_count, _NO_RANK, np.int32)
    _insert_ranks(rank_table, merges)
    return rank_table


@compile_kernel
def apply_merges(
    plain_ids: NDArray[np.int32], merges: NDArray[np.int32], rank_table: NDArray[np.int32]
) -> NDArray[np.int32]:
    """Return `plain_ids` with `merges` applied. `rank_table` is from `build_rank_table`."""
    if not len(merges):
        return plain_ids
    ids = np.empty(len(plain_ids), np.int32)
    id_count = 0
    # A word is a linked list of tokens. Each token's priority is that of the pair that it starts.
    tokens = np.empty(WORD_LENGTH + 1, np.int32)
    previous_positions = np.empty(WORD_LENGTH + 1, np.int32)
    next_positions = np.empty(WORD_LENGTH, np.int32)
    priorities = np.empty(WORD_LENGTH, np.int32)
    for word_start in range(0, len(plain_ids), WORD_LENGTH):
        length = min(len(plain_ids) - word_start, WORD_LENGTH)
        tokens[length] = _NO_TOKEN
        for position in range(length - 1, -1, -1):
            tokens[position] = plain_ids[word_start + position]
            previous_positions[position] = position - 1
            next_positions[position] = position + 1
            priorities[position] = _get_priority(rank_table, merges, tokens, position, position + 1)

        while True:
            # LLVM vectorizes this scan, which makes it faster than a heap.
            best = np.int32(_NO_RANK * WORD_LENGTH)
            for position in range(length):
                best = min(best, priorities[np.uintp(position)])
            rank, position = best // WORD_LENGTH, int(best) % WORD_LENGTH
            if rank == _NO_RANK:
                break
            removed = next_positions[position]
            previous, following = previous_positions[position], next_positions[removed]
            tokens[position] = merges[rank, MERGED_TOKEN]
            next_positions[position] = following
            previous_positions[following] = position
            priorities[removed] = _NO_RANK * WORD_LENGTH
            priorities[position] = _get_priority(rank_table, merges, tokens, position, following)
            if previous >= 0:
                priorities[previous] = _get_priority(rank_table, merges, tokens, previous, position)

        position = 0
        while position < length:
            ids[id_count] = tokens[position]
            id_count += 1
            position = next_positions[position]
    return ids[:id_count]


@compile_kernel
def _insert_ranks(rank_table: NDArray[np.int32], merges: NDArray[np.int32]) -> None:
    for rank in range(len(merges)):
        left, right = merges[rank, LEFT_TOKEN], merges[rank, RIGHT_TOKEN]
        rank_table[_find_pair_slot(rank_table, merges, left, right)] = rank


@compile_inline
def _get_priority(
    rank_table: NDArray, merges: NDArray, tokens: NDArray, position: int, next_position: int
) -> int:
    """Return a number that orders the pair at these positions by rank and then by position."""
    slot = _find_pair_slot(rank_table, merges, tokens[position], tokens[next_position])
    return rank_table[slot] * WORD_LENGTH + position


@compile_inline
def _find_pair_slot(rank_table: NDArray, merges: NDArray, left: int, right: int) -> np.uintp:
    """Return the slot with the rank of (`left`, `right`), or the empty slot where it belongs."""
    mask = len(rank_table) - 1
    # A multiplicative hash with linear probing. The factors are primes from xxHash.
    slot = ((left * 2_654_435_761 + right * 2_246_822_519) >> 12) & mask
    while True:
        rank = rank_table[np.uintp(slot)]
        if rank == _NO_RANK or (
            merges[rank, LEFT_TOKEN] == left and merges[rank, RIGHT_TOKEN] == right
        ):
            return np.uintp(slot)
        slot = (slot + 1) & mask
