"""A stable sort of records by tick, whose cost does not depend on the number of tracks."""

import numpy as np
from numpy.typing import NDArray

from ..kernels.arrays import reinterpret_array
from ..kernels.bits import count_set_bits, get_bit_length
from ..kernels.jit import compile_inline, compile_kernel
from ..kernels.scratch import allocate_scratch
from .messages import RECORD, Records

_MAX_SINGLE_PASS_RECORDS = 1 << 19
"""More records do not fit in the CPU cache, so scattering to fewer buckets per pass is faster."""
_MAX_DIGIT_BITS = 11
_MAX_MOVES_PER_RECORD = 2
"""If the insertion sort needs more, the radix sort is faster."""
_BUCKET_SLOT = np.dtype([("key", "u4"), ("index", "u4")], align=True)
"""A record's bucket and its index there. With both known, scattering updates no counter."""
Slots = NDArray[np.void]
Counts = NDArray[np.uint32]
Words = NDArray[np.uint64]


@compile_kernel
def sort_by_tick(
    records: Records, record_count: int, max_tick: int, scratch: NDArray[np.int64]
) -> Records:
    """Return the first `record_count` records, sorted, with capacity for one more.

    The result is `records` or lies in `scratch`. A bitmap of the ticks in use gives each tick its
    rank, so one counting sort suffices. If the bitmap would have more words than there are records,
    it omits the ticks' low bits, and an insertion sort orders the few records that share a rank.
    If that is too slow, or there are too many records, a radix sort is used.
    """
    buffer, scratch = allocate_scratch(scratch, 2 * (record_count + 1))
    target = reinterpret_array(buffer, RECORD)
    is_large = record_count > _MAX_SINGLE_PASS_RECORDS
    max_key_count = (0 if is_large else record_count) + (1 << _MAX_DIGIT_BITS)
    buffer, scratch = allocate_scratch(scratch, max_key_count // 2 + 1)
    counts = reinterpret_array(buffer, np.uint32)
    if not is_large:
        buffer, scratch = allocate_scratch(scratch, record_count)
        slots = reinterpret_array(buffer, _BUCKET_SLOT)
        shift = 0
        while max_tick >> shift + 6 > record_count:
            shift += 1
        word_count = (max_tick >> shift + 6) + 1
        words = reinterpret_array(allocate_scratch(scratch, 2 * word_count)[0], np.uint64)
        key_count = _rank_ticks(
            records, shift, slots, counts, words[:word_count], words[word_count:]
        )
        _convert_to_offsets(counts[:key_count])
        for index in range(record_count):
            slot = slots[index]
            target[np.uintp(counts[slot.key] + slot.index)] = records[index]
        if shift == 0 or _try_insertion_sort(target, record_count):
            return target

    tick_bits = get_bit_length(max_tick)
    pass_count = -(-tick_bits // _MAX_DIGIT_BITS)
    # An even pass count leaves a large file in `records`, so `target` is freed for the columns.
    pass_count += pass_count % 2 * is_large
    digit_bits = -(-tick_bits // pass_count)
    counts = counts[: 1 << digit_bits]
    for pass_index in range(pass_count):
        _sort_by_digit(records, target, record_count, pass_index * digit_bits, counts)
        records, target = target, records
    return records


@compile_inline
def _sort_by_digit(
    source: Records, target: Records, record_count: int, shift: int, counts: Counts
) -> None:
    """Copy `source` to `target`, ordered by `tick >> shift` modulo the size of buffer `counts`."""
    mask = len(counts) - 1
    for digit in range(len(counts)):
        counts[digit] = 0
    for index in range(record_count):
        counts[np.uintp(source[index].absolute_tick >> shift & mask)] += 1
    _convert_to_offsets(counts)
    for index in range(record_count):
        bucket = np.uintp(source[index].absolute_tick >> shift & mask)
        target[counts[bucket]] = source[index]
        counts[bucket] += 1


@compile_inline
def _convert_to_offsets(counts: Counts) -> None:
    """Replace each bucket's size by the total size of the earlier buckets."""
    total = 0
    for key in range(len(counts)):
        total, counts[key] = total + counts[key], total


@compile_inline
def _rank_ticks(
    records: Records, shift: int, slots: Slots, counts: Counts, bitmap: Words, prefix_counts: Words
) -> int:
    """Fill `slots` and `counts`, with the rank of `tick >> shift`, from 1, as a record's key.

    Return the highest rank plus 1. `bitmap` and `prefix_counts` are buffers with a word for every
    64 values: the values in use, and the number of bits set in earlier words.
    """
    for word in range(len(bitmap)):
        bitmap[word] = 0
    for index in range(len(slots)):
        value = records[index].absolute_tick >> shift
        bitmap[np.uintp(value >> 6)] |= np.uint64(1) << np.uint64(value & 63)
    rank_count = 0
    for word in range(len(bitmap)):
        prefix_counts[word] = rank_count
        rank_count += count_set_bits(bitmap[word])
    for rank in range(rank_count + 1):
        counts[rank] = 0
    for index in range(len(slots)):
        value = records[index].absolute_tick >> shift
        # The left shift drops the bits of higher values.
        rank_in_word = count_set_bits(bitmap[np.uintp(value >> 6)] << np.uint64(~value & 63))
        key = prefix_counts[np.uintp(value >> 6)] + np.uint64(rank_in_word)
        slots[index].key, slots[index].index = key, counts[key]
        counts[key] += 1
    return rank_count + 1


@compile_inline
def _try_insertion_sort(records: Records, record_count: int) -> bool:
    """Sort nearly sorted `records` in place, or return False after too many moves."""
    moves_left = _MAX_MOVES_PER_RECORD * record_count
    max_tick = 0
    for index in range(record_count):
        tick = records[index].absolute_tick
        if tick >= max_tick:
            max_tick = tick
            continue
        fields = records[index].fields
        target_index = index
        while target_index > 0 and records[np.uintp(target_index - 1)].absolute_tick > tick:
            records[np.uintp(target_index)] = records[np.uintp(target_index - 1)]
            target_index -= 1
        record = records[np.uintp(target_index)]
        record.absolute_tick, record.fields = tick, fields
        moves_left -= index - target_index
        if moves_left < 0:
            return False
    return True
