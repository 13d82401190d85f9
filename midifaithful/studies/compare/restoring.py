"""Measures loss as the length of a code that restores the original notes from the decoded ones.

The corrections are lists of integers, and each list is written in the exponential Golomb code of
its best order. The decoded notes and these bits determine the original notes.
"""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .music import END, ONSET, PITCH, PROGRAM, VELOCITY, compute_note_keys

Integers = NDArray[np.int64]

ORDER_BITS = 5


class Corrections(NamedTuple):
    """The edits that turn the decoded notes into the original ones."""

    spurious: Integers
    """For each decoded note, 1 if it must be removed."""
    onsets: Integers
    """For each remaining note, the amount to add. The next three fields are also differences."""
    ends: Integers
    velocities: Integers
    programs: Integers
    missing: Integers
    """Notes to add, by onset: ticks since the one before, length, pitch, velocity and program."""


def match_notes(original: NDArray, decoded: NDArray) -> tuple[Integers, Integers]:
    """Return the indexes of paired original and decoded notes, in the decoded notes' order.

    Notes of the same program and pitch are paired in time order, and then the remaining notes by
    pitch alone.
    """
    partner = np.full(len(decoded), -1)
    for get_key in (compute_note_keys, lambda notes: notes[:, PITCH]):
        original_groups = _group_notes(
            original, np.setdiff1d(np.arange(len(original)), partner), get_key
        )
        decoded_groups = _group_notes(decoded, np.flatnonzero(partner < 0), get_key)
        for group in original_groups.keys() & decoded_groups.keys():
            in_original, in_decoded = original_groups[group], decoded_groups[group]
            original_onsets = original[in_original, ONSET]
            decoded_onsets = decoded[in_decoded, ONSET]
            if len(in_original) > len(in_decoded):
                in_original = in_original[_align_times(decoded_onsets, original_onsets)]
            else:
                in_decoded = in_decoded[_align_times(original_onsets, decoded_onsets)]
            partner[in_decoded] = in_original
    return partner[partner >= 0], np.flatnonzero(partner >= 0)


def compute_corrections(
    original: Integers, decoded: Integers, pairs: tuple[Integers, Integers]
) -> Corrections:
    """Return the differences between notes in integer ticks, given `pairs` from `match_notes`."""
    original_indexes, decoded_indexes = pairs
    spurious = np.ones(len(decoded), np.int64)
    spurious[decoded_indexes] = 0
    errors = original[original_indexes] - decoded[decoded_indexes]
    missing = np.delete(original, original_indexes, axis=0)
    missing = missing[np.argsort(missing[:, ONSET], kind="stable")]
    missing[:, END] -= missing[:, ONSET]
    missing[:, ONSET] = np.diff(missing[:, ONSET], prepend=0)
    onsets, ends, velocities, programs = errors[:, [ONSET, END, VELOCITY, PROGRAM]].T
    return Corrections(spurious, onsets, ends, velocities, programs, missing)


def count_code_bits(corrections: Corrections) -> int:
    """Return the code length for one file, which is 0 if there is nothing to correct."""
    if not (len(corrections.missing) or any(column.any() for column in corrections)):
        return 0
    # Some tokenizers round a note's end, and others its length: a bit says which is corrected.
    end_bits = min(
        _count_list_bits(_encode_zigzag(errors))
        for errors in (corrections.ends, corrections.ends - corrections.onsets)
    )
    others = (corrections.onsets, corrections.velocities, corrections.programs)
    return (
        _count_list_bits(corrections.spurious)
        + 1
        + end_bits
        + sum(_count_list_bits(_encode_zigzag(column)) for column in others)
        + _count_golomb_bits(np.array([len(corrections.missing)]))
        + sum(_count_list_bits(column) for column in corrections.missing.T)
    )


def _group_notes(notes: NDArray, indexes: Integers, get_key: Callable) -> dict[float, Integers]:
    """Group the note indexes `indexes` by `get_key`, with each group sorted by onset."""
    group = get_key(notes[indexes])
    order = np.lexsort((notes[indexes, ONSET], group))
    keys, starts = np.unique(group[order], return_index=True)
    return dict(zip(keys.tolist(), np.split(indexes[order], starts)[1:], strict=True))


def _align_times(few: NDArray, many: NDArray) -> Integers:
    """Return an increasing index into `many` for each of `few`, at the nearest time possible.

    Both arrays hold sorted times, and `few` is no longer than `many`.
    """
    ranks, surplus_count = np.arange(len(few)), len(many) - len(few)
    if not surplus_count:
        return ranks
    nearest = many[np.searchsorted((many[1:] + many[:-1]) / 2, few)]
    choices = ranks.clip(
        np.searchsorted(many, nearest), np.searchsorted(many, nearest, "right") - 1
    )
    # The count of skipped notes cannot decrease. L1 isotonic regression finds the closest such
    # sequence to the independent choices, so one bad choice cannot shift all later notes.
    heap: list[int] = []
    bounds = []
    for choice in (choices - ranks).tolist():
        heapq.heappush(heap, -choice)
        heapq.heappushpop(heap, -choice)
        bounds.append(-heap[0])
    return ranks + np.minimum.accumulate(bounds[::-1])[::-1].clip(0, surplus_count)


def _encode_zigzag(signed: Integers) -> Integers:
    """Map the signed integers 0, -1, 1, -2, 2 ... to 0, 1, 2, 3, 4 ..."""
    return 2 * np.abs(signed) - (signed < 0)


def _count_list_bits(numbers: Integers) -> int:
    """Return the bits for a flag and the shorter of a dense and a sparse code of `numbers`.

    The sparse code holds the count, index gaps and values of the non-zero numbers.
    """
    indexes = np.flatnonzero(numbers)
    sparse = np.array([len(indexes)]), np.diff(indexes, prepend=-1) - 1, numbers[indexes] - 1
    return 1 + min(_count_golomb_bits(numbers), sum(map(_count_golomb_bits, sparse)))


def _count_golomb_bits(numbers: Integers) -> int:
    """Return the bits for an order k and the exponential Golomb codes of `numbers`, at best k.

    The code of n is n + 2**k in binary, preceded by a 0 for each digit beyond the first k + 1.
    """
    if not len(numbers):
        return 0
    orders = range(min(int(numbers.max()).bit_length() + 1, 2**ORDER_BITS))
    lengths = (2 * np.frexp(numbers + 2**order)[1] - order - 1 for order in orders)
    return ORDER_BITS + min(int(length.sum()) for length in lengths)
