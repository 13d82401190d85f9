"""Learns byte-pair merges of plain ids (Sennrich et al., 2016).

Each adjacent pair has a count and a list of its occurrences, so a merge costs time only where it
occurs. A merge creates pairs only with its new token, so the count of an existing pair never rises.
This is about ten times as fast as the trainer of `tokenizers`, which is tuned for repeated words.
"""

import heapq
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from .table import PAD, PLAIN_SIZE

MAX_SIZE = 2**18
MAX_TOKEN_LENGTH = 24
"""In plain ids."""
_MIN_PAIR_COUNT = 2
_NO_PAIR = 0
_POSITION_BITS = 27
"""With two token ids, a position fits in an int64."""
_PAIRS_PER_BLOCK = 1024


def learn_merges(sequences: Iterable[NDArray[np.int32]], size: int) -> list[tuple[int, int]]:
    """Return pairs of token ids in merge order. Merge `i` creates the token `PLAIN_SIZE + i`.

    Each is the most frequent pair in `sequences`, which have fewer than 2**27 plain ids in total.
    Learning stops at `size` tokens, or when no pair occurs twice.
    """
    trainer = _Trainer(sequences, size)
    merges = []
    for new_token in range(PLAIN_SIZE, size):
        pair = trainer.find_most_frequent_pair()
        if pair == _NO_PAIR:
            break
        merges.append(trainer.merge_pair(pair, new_token))
    return merges


class _Trainer:
    """The training ids and their pairs. A token's position is the index of its first plain id."""

    def __init__(self, sequences: Iterable[NDArray[np.int32]], size: int) -> None:
        # `PAD` separates the sequences. Its length keeps it out of every pair.
        parts = [part for sequence in sequences for part in (sequence, [PAD])]
        self._token_lengths = np.ones(size, np.int32)
        self._token_lengths[PAD] = MAX_TOKEN_LENGTH

        # By position. Entries inside a merged token are stale, except that their pair is reset.
        self._tokens = np.concatenate([[PAD], *parts], dtype=np.int32)
        position_count = len(self._tokens)
        self._previous_positions = np.arange(-1, position_count - 1, dtype=np.int32)
        self._pairs = np.full(position_count, _NO_PAIR, np.int32)

        # Each merged occurrence removes a token and adds at most two occurrences of new pairs.
        capacity = 3 * position_count
        self._occurrences = np.empty(capacity, np.int32)
        # By pair: its current count, and the end of its sorted positions in `_occurrences`.
        self._counts = np.zeros(capacity // _MIN_PAIR_COUNT + 1, np.int32)
        self._occurrence_ends = np.zeros_like(self._counts)
        self._next_pair = _NO_PAIR + 1
        # A heap of blocks of pairs: (negated upper bound of their counts, first pair, stop pair).
        self._blocks: list[tuple[int, int, int]] = []
        self._add_pairs(np.flatnonzero(self._tokens != PAD))

    def find_most_frequent_pair(self) -> int:
        """Return the pair with the highest count, or `_NO_PAIR` if none has `_MIN_PAIR_COUNT`."""
        while self._blocks and -self._blocks[0][0] >= _MIN_PAIR_COUNT:
            negated_bound, start, stop = self._blocks[0]
            pair = start + int(self._counts[start:stop].argmax())
            count = int(self._counts[pair])
            if count == -negated_bound:
                return pair
            heapq.heapreplace(self._blocks, (-count, start, stop))
        return _NO_PAIR

    def merge_pair(self, pair: int, new_token: int) -> tuple[int, int]:
        """Replace `pair` with `new_token` from left to right, and return its two tokens."""
        start, stop = self._occurrence_ends[pair - 1 : pair + 1]
        positions = self._occurrences[start:stop].astype(np.int64)
        positions = positions[self._pairs[positions] == pair]
        left_token = int(self._tokens[positions[0]])
        left_length = self._token_lengths[left_token]
        right_token = int(self._tokens[positions[0] + left_length])
        if left_token == right_token:
            positions = _drop_overlaps(positions, left_length)

        new_length = left_length + self._token_lengths[right_token]
        self._remove_pairs(positions + left_length)
        self._tokens[positions] = new_token
        self._token_lengths[new_token] = new_length
        self._previous_positions[positions + new_length] = positions

        previous = self._previous_positions[positions]
        previous_tokens = self._tokens[previous]
        # A previous `new_token` is in `positions` already, and `PAD` starts no pair.
        previous = previous[(previous_tokens != new_token) & (previous_tokens != PAD)]
        changed_positions = np.concatenate((previous, positions))
        self._remove_pairs(changed_positions)
        self._add_pairs(changed_positions)
        return left_token, right_token

    def _remove_pairs(self, positions: NDArray[np.int64]) -> None:
        """Remove the occurrences of the pairs that start at the distinct `positions`."""
        np.subtract.at(self._counts, self._pairs[positions], np.int32(1))
        self._pairs[positions] = _NO_PAIR

    def _add_pairs(self, positions: NDArray[np.int64]) -> None:
        """Index the new pairs that start at `positions`, except those too rare or long to merge."""
        left_tokens = self._tokens[positions]
        left_lengths = self._token_lengths[left_tokens]
        right_tokens = self._tokens[positions + left_lengths]
        is_short = left_lengths + self._token_lengths[right_tokens] <= MAX_TOKEN_LENGTH
        keys = left_tokens.astype(np.int64) * MAX_SIZE + right_tokens
        positions, counts = _group_repeated_keys(keys[is_short], positions[is_short])

        start, stop = self._next_pair, self._next_pair + len(counts)
        offset = self._occurrence_ends[start - 1]
        self._occurrences[offset : offset + len(positions)] = positions
        self._occurrence_ends[start:stop] = offset + counts.cumsum()
        self._counts[start:stop] = counts
        self._pairs[positions] = np.arange(start, stop, dtype=np.int32).repeat(counts)
        self._next_pair = stop
        for block_start in range(start, stop, _PAIRS_PER_BLOCK):
            block_stop = min(block_start + _PAIRS_PER_BLOCK, stop)
            heapq.heappush(self._blocks, (-len(positions), block_start, block_stop))


def _group_repeated_keys(
    keys: NDArray[np.int64], positions: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return `positions` sorted by key and then position, and the count of each distinct key.

    Keys with a count below `_MIN_PAIR_COUNT` are dropped from both.
    """
    packed = keys << _POSITION_BITS | positions  # Sorting values is much faster than `argsort`.
    packed.sort()
    sorted_keys = packed >> _POSITION_BITS
    is_boundary = np.ones(len(keys) + 1, bool)
    is_boundary[1:-1] = sorted_keys[1:] != sorted_keys[:-1]
    counts = np.diff(is_boundary.nonzero()[0])
    is_repeated = counts >= _MIN_PAIR_COUNT
    return packed[is_repeated.repeat(counts)] & (2**_POSITION_BITS - 1), counts[is_repeated]


def _drop_overlaps(positions: NDArray[np.int64], token_length: int) -> NDArray[np.int64]:
    """Keep every other one of the sorted `positions` within each run of a repeated token."""
    indexes = np.arange(len(positions))
    starts_run = np.append(True, np.diff(positions) != token_length)
    run_starts = np.maximum.accumulate(indexes * starts_run)
    return positions[(indexes - run_starts) % 2 == 0]
