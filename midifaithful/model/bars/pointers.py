"""Pointers: earlier values that each field may copy, with a confidence byte for each.

The first four pointers follow the part-bars that `ranking` matched. Their source moves as fields
are decided: from the next position, to one of this kind, at this grid step, and with this number.

A *field word* is an int64 with a byte for each predicted field.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.jit import compile_inline
from ...tokens.events import NOTE_ON
from ...tokens.positions import (
    BAR_START,
    HALF_STEP_TICKS,
    MAX_GRID_STEPS,
    PART_START,
    PREDICTED_FIELDS,
    STEP_TICKS,
)
from .ranking import BY_NOTES, BY_RHYTHM, MATCH_COUNT, SIBLING
from .tracker_state import (
    CONTROL_SECTION,
    META_SLOT,
    NGRAM_ORDERS,
    NOTE_SECTION,
    get_length_ticks,
    hash_ngram,
    hash_number,
    hash_step_and_number,
)

NGRAM, PREVIOUS, SAME_STEP_AND_NUMBER, SAME_NUMBER, POINTER_COUNT = range(
    MATCH_COUNT, MATCH_COUNT + 5
)
"""`NGRAM` is what followed the part's latest pitches before, and `PREVIOUS` the last position of
this kind. The last two need the number. For the grid step, they hold the previous note's end and a
repeat of its gap, and for the number, the `BY_RHYTHM` and `SIBLING` matches transposed."""
CONFIDENCE_BITS = 8
"""From the lowest bit: whether the pointer was right for this field at each of the last three
positions; whether it is right for this position's previous field, and for all earlier fields; two
bits of strength; and whether a pointer before it has the same value."""
_PREVIOUS_FIELD_BIT, _EARLIER_FIELDS_BIT, _STRENGTH_BIT, _DUPLICATE_BIT = 3, 4, 5, 7
_HIT_COUNT = 3
_HIT_MASK = (1 << _HIT_COUNT) - 1
_WEAK = 1 << _STRENGTH_BIT

_FIELD_COUNT = len(PREDICTED_FIELDS)
_KIND, _STEP, NUMBER_FIELD, _OFFSET, _SPAN, _VALUE = map(
    PREDICTED_FIELDS.index, ("kind", "place", "number", "offset", "span", "value")
)
_VALUE_LIMITS = np.array(
    [BAR_START + 1, MAX_GRID_STEPS, 128, STEP_TICKS, 2**15, STEP_TICKS, 128, 128]
)
_ALL_FIELDS = 0x0101010101010101
"""A field word in which every byte is 1."""
_NO_VALUE = -1
_FIELDS, _POINTERS = np.divmod(np.arange(_FIELD_COUNT * POINTER_COUNT), POINTER_COUNT)
_IS_COPIED = (_POINTERS <= PREVIOUS) | (_FIELDS >= _OFFSET)
_DUPLICATE_FLAGS = ((np.arange(POINTER_COUNT)[:, None] <= _POINTERS) & _IS_COPIED).astype(
    np.uint8
) << _DUPLICATE_BIT
"""At [distance, index], the flag to set if a pointer equals the one `distance` before it."""
_MAX_CONTROL_DISTANCE = 12
_STRONG_SIMILARITY = 0.7


@compile_inline
def _compare_fields(first: Any, second: Any) -> Any:
    """Return a field word with 1 for each field in which two positions are equal."""
    differences = first.packed_fields ^ second.packed_fields
    differences |= np.uint64(first.span != second.span) << np.uint64(8 * _SPAN)
    # The sum carries into the top bit of each byte that has a lower bit set.
    low_bits = np.uint64(0x7F * _ALL_FIELDS)
    is_different = (differences & low_bits) + low_bits | differences
    return np.int64(~is_different >> np.uint64(7)) & _ALL_FIELDS


@compile_inline
def _compare_indexes(history: NDArray, first: int, second: int) -> int:
    """Like `_compare_fields`, but 0 if either index is 0."""
    exists = (first != 0) & (second != 0)
    return _compare_fields(history[np.uintp(first)], history[np.uintp(second)]) * exists


@compile_inline
def _find_predecessors(piece: Any, history: NDArray, part: Any, index: Any) -> tuple[Any, Any]:
    """Return the part's last position in the section of `index`, and the one before `index`."""
    source = history[np.uintp(index)]
    if source.kind >= PART_START:
        return np.uint32(piece.last_position), np.uint32(index - 1)
    return part.last_in_section[int(source.kind == NOTE_ON)], source.previous


@compile_inline
def _measure_hits(history: NDArray, actual: Any, predicted: Any) -> int:
    """Return a field word with a bit for each of the last positions at which a copy was right.

    `actual` and `predicted` are the indexes from `_find_predecessors`.
    """
    hits = 0
    for age in range(_HIT_COUNT):
        hits |= _compare_indexes(history, actual, predicted) << age
        actual, predicted = history[actual].previous, history[predicted].previous
    return hits


@compile_inline
def _compute_confidences(position: Any, source: Any, hits: int, strength: int) -> int:
    """Return a field word of the confidences with which `position` may copy `source`."""
    agreement = _compare_fields(position, source)
    disagreement = agreement ^ _ALL_FIELDS
    all_earlier_agree = (disagreement ^ disagreement - 1) & _ALL_FIELDS
    confidences = hits | agreement << 8 + _PREVIOUS_FIELD_BIT
    confidences |= all_earlier_agree << _EARLIER_FIELDS_BIT
    # The kind and the grid step are judged by the previous position instead.
    leading = hits >> 8 * _STEP & _HIT_MASK | (hits >> 8 * NUMBER_FIELD & 1) << _PREVIOUS_FIELD_BIT
    leading |= (hits & _ALL_FIELDS == _ALL_FIELDS) << _EARLIER_FIELDS_BIT
    confidences = confidences & ~0xFFFF | leading << 8 * _KIND | leading << 8 * _STEP
    return confidences | strength * _ALL_FIELDS << _STRENGTH_BIT


@compile_inline
def _set_pointer(features: Any, field: int, pointer: int, value: int, confidences: int) -> None:
    """Set a pointer of `field` to `value`, or clear it if `value` is out of range."""
    index = np.uintp(field * POINTER_COUNT + pointer)
    is_valid = (value >= 0) & (value < _VALUE_LIMITS[field])
    features.pointers[index] = value if is_valid else _NO_VALUE
    features.confidence[index] = confidences >> 8 * field if is_valid else 0


@compile_inline
def _copy_details(features: Any, pointer: int, source: Any, confidences: int) -> None:
    """Set `pointer` to `source` for the offset and all later fields."""
    packed_fields: Any = np.int64(source.packed_fields)
    for field in range(_OFFSET, _FIELD_COUNT):
        value = source.span if field == _SPAN else packed_fields >> 8 * field & 255
        _set_pointer(features, field, pointer, value, confidences)


@compile_inline
def _set_derived_pointer(
    features: Any, field: int, pointer: int, value: int, confidence: int
) -> None:
    """Set a pointer to a computed `value` if it is in range, and check it for duplicates."""
    if 0 <= value < _VALUE_LIMITS[field]:
        first = field * POINTER_COUNT
        for earlier in range(POINTER_COUNT):
            is_duplicate = (earlier < pointer) & (features.pointers[first + earlier] == value)
            confidence |= is_duplicate << _DUPLICATE_BIT
        features.pointers[first + pointer] = value
        features.confidence[first + pointer] = confidence


@compile_inline
def _search_section(history: NDArray, low: int, high: int, section: int, key: int) -> int:
    """Return the first index in a range whose `grid_step << 7 | pitch` is at least `key`."""
    while low < high:
        middle = (low + high) >> 1
        candidate = history[np.uintp(middle)]
        is_below = candidate.grid_step << 7 | candidate.number * section < key
        low, high = (middle + 1, high) if is_below else (low, middle)
    return low


@compile_inline
def _get_section_range(part_bar: Any, section: int) -> tuple[int, int]:
    first_note = part_bar.stop - part_bar.note_count
    if section == NOTE_SECTION:
        return first_note, int(part_bar.stop)
    return int(part_bar.start), first_note


@compile_inline
def _find_next_position(piece: Any, history: NDArray, part_bar: Any, is_by_pitch: bool) -> int:
    """Return the index in `part_bar`, or of its end, that follows the open part-bar's progress."""
    if not piece.step_position_count:
        return part_bar.start
    step = piece.grid_step
    key, skip_count = step << 7, piece.step_position_count
    if is_by_pitch and piece.section == NOTE_SECTION:
        key, skip_count = key + history[piece.last_position].number + 1, 0
    start, stop = _get_section_range(part_bar, piece.section)
    index = _search_section(history, start, stop, piece.section, key)
    while skip_count and index < stop and history[np.uintp(index)].grid_step == step:
        jump = min(skip_count, stop - index)
        if history[np.uintp(index + jump - 1)].grid_step != step:
            jump = max(jump >> 1, 1)
        index += jump
        skip_count -= jump
    return index


@compile_inline
def _align_source(history: NDArray, part_bar: Any, index: int, position: Any, field: int) -> int:
    """Return the index near `index` that best fits `position`'s fields before `field`, or 0."""
    kind, step = position.kind, position.grid_step
    if kind >= PART_START:
        return part_bar.stop if history[part_bar.stop].kind == kind else 0
    section = int(kind == NOTE_ON)
    start, stop = _get_section_range(part_bar, section)
    index = max(index, start)
    if field > NUMBER_FIELD and section == NOTE_SECTION:
        match = _search_section(history, start, stop, section, step << 7 | position.number)
        source = history[np.uintp(match)]
        if match < stop and source.grid_step == step and source.number == position.number:
            index = match
    elif field > _STEP and (index >= stop or history[np.uintp(index)].grid_step != step):
        index = _search_section(history, start, stop, section, step << 7)
        if index != start and (index == stop or history[np.uintp(index)].grid_step != step):
            index -= 1
    if section == CONTROL_SECTION:
        for nearby in range(index, min(index + _MAX_CONTROL_DISTANCE, stop)):
            source = history[np.uintp(nearby)]
            if source.kind == kind and (field <= NUMBER_FIELD or source.number == position.number):
                return nearby
    return index if index < stop and history[np.uintp(index)].kind == kind else 0


@compile_inline
def _transpose_source(
    history: NDArray, actual: Any, predicted: Any, pitch: int, confidence: int
) -> tuple[int, int]:
    """Return `pitch` moved by the interval from `predicted` to `actual`, and its confidence."""
    if actual == 0 or predicted == 0:
        return _NO_VALUE, 0
    interval = history[actual].number - history[predicted].number
    confidence &= 1 << _PREVIOUS_FIELD_BIT | 3 << _STRENGTH_BIT
    confidence |= (interval % 12 == 0) << _EARLIER_FIELDS_BIT
    for age in range(_HIT_COUNT):
        actual, predicted = history[actual].previous, history[predicted].previous
        is_same_interval = history[actual].number - history[predicted].number == interval
        confidence |= ((actual != 0) & (predicted != 0) & is_same_interval) << age
    return pitch + interval if interval else _NO_VALUE, confidence


@compile_inline
def follow_matches(
    piece: Any,
    history: NDArray,
    part_bars: NDArray,
    part: Any,
    ranking: Any,
    position: Any,
    features: Any,
) -> int:
    """Clear all pointers, and set those of the matches. Return the next index in the best match."""
    for index in range(len(features.pointers)):
        features.pointers[index] = _NO_VALUE
    best_next_index = 0
    for pointer in range(MATCH_COUNT):
        if not ranking.matches[pointer]:
            continue
        part_bar = part_bars[ranking.matches[pointer]]
        is_exact = ranking.miss_counts[pointer] == 0
        strength = 1 + is_exact + (is_exact & (ranking.similarities[pointer] > _STRONG_SIMILARITY))
        index = next_index = _find_next_position(piece, history, part_bar, pointer == BY_NOTES)
        if pointer == BY_NOTES:
            best_next_index = next_index
        measured_index = confidences = 0
        actual = predicted = np.uint32(0)
        for field in range(_OFFSET + 1):
            if field != _KIND:
                index = index if index and field == _OFFSET else next_index
                index = _align_source(history, part_bar, index, position, field)
            if not index:
                continue
            source = history[np.uintp(index)]
            if index != measured_index:
                measured_index = index
                actual, predicted = _find_predecessors(piece, history, part, index)
                hits = _measure_hits(history, actual, predicted)
                confidences = _compute_confidences(position, source, hits, strength)
            if field == _OFFSET:
                _copy_details(features, pointer, source, confidences)
                continue
            value: Any = np.int64(source.packed_fields) >> 8 * field & 255
            _set_pointer(features, field, pointer, value, confidences)
            if field == NUMBER_FIELD and pointer in (BY_RHYTHM, SIBLING):
                confidence = confidences >> 8 * field
                value, confidence = _transpose_source(history, actual, predicted, value, confidence)
                target = SAME_NUMBER if pointer == SIBLING else SAME_STEP_AND_NUMBER
                _set_derived_pointer(features, NUMBER_FIELD, target, value, confidence)
    return best_next_index


@compile_inline
def _find_ngram_match(history: NDArray, part: Any, section: int) -> tuple[Any, int]:
    """Return what followed the longest known n-gram, and a strength from 3 to 1. 0 is no match."""
    last_number = history[part.last_in_section[section]].number
    strength = len(NGRAM_ORDERS)
    for order in NGRAM_ORDERS:
        index = part.last_by_ngram[hash_ngram(part.ngram_context[section], section, order)]
        previous = history[index].previous
        if previous and history[previous].number == last_number:
            return np.int64(index), strength
        strength -= 1
    return 0, 0


@compile_inline
def follow_ngram(piece: Any, history: NDArray, part: Any, position: Any, features: Any) -> None:
    """Set the `NGRAM` pointers. They copy the gap from the previous onset, across bar lines too."""
    expected_section = int(piece.section == NOTE_SECTION or not piece.step_position_count)
    actual_section = int(position.kind == NOTE_ON)
    for section in range(2):
        if section not in (expected_section, actual_section):
            continue
        index, strength = _find_ngram_match(history, part, section)
        if not index:
            continue
        source = history[index]
        actual_index, predicted_index = _find_predecessors(piece, history, part, index)
        actual, predicted = history[actual_index], history[predicted_index]
        actual_gap = actual.tick - history[actual.previous].tick
        gap_error = abs(actual_gap - predicted.tick + history[predicted.previous].tick)
        hits = _measure_hits(history, actual_index, predicted_index)
        hits &= ~(1 << 8 * _STEP | 1 << 8 * _OFFSET)
        hits |= (gap_error < HALF_STEP_TICKS) << 8 * _STEP | (gap_error == 0) << 8 * _OFFSET
        confidences = _compute_confidences(position, source, hits, strength)
        onset_tick = actual.tick + source.tick - predicted.tick
        shifted_ticks = onset_tick - piece.bar_start_tick + HALF_STEP_TICKS
        if section == expected_section:
            kind = PART_START if shifted_ticks >= piece.bar_ticks else source.kind
            _set_pointer(features, _KIND, NGRAM, kind, confidences)
        if section == actual_section and source.kind == position.kind:
            step, offset = divmod(shifted_ticks, STEP_TICKS)
            _set_pointer(features, _STEP, NGRAM, step, confidences)
            _set_pointer(features, NUMBER_FIELD, NGRAM, source.number, confidences)
            _copy_details(features, NGRAM, source, confidences)
            if step == position.grid_step:
                _set_pointer(features, _OFFSET, NGRAM, offset, confidences)


@compile_inline
def _measure_lookup_hits(history: NDArray, last_index: Any, index: Any, pointer: int) -> int:
    """Like `_measure_hits`, for a lookup by number: at the last two positions, and at `index`."""
    hits = 0
    for age, actual in enumerate((last_index, history[last_index].previous, index)):
        links = history[actual]
        predicted = links.same_number if pointer == SAME_NUMBER else links.same_step_and_number
        hits |= _compare_indexes(history, actual, predicted) << age
    return hits


@compile_inline
def follow_lookups(
    piece: Any, history: NDArray, parts: NDArray, position: Any, features: Any
) -> None:
    """Set the pointers to the latest positions with the same kind, grid step or number."""
    part, kind = parts[piece.slot], position.kind
    for pointer in range(PREVIOUS, POINTER_COUNT):
        if pointer == PREVIOUS:
            index = parts[META_SLOT if kind == BAR_START else piece.slot].last_by_kind[kind]
        elif pointer == SAME_NUMBER:
            index = part.last_by_number[int(kind == NOTE_ON), hash_number(kind, position.number)]
        else:
            index = part.last_by_step_and_number[hash_step_and_number(position)]
        source = history[index]
        if not index or source.kind != kind:
            continue
        actual, predicted = _find_predecessors(piece, history, part, np.int64(index))
        if pointer == PREVIOUS:
            hits = _measure_hits(history, actual, predicted)
        else:
            hits = _measure_lookup_hits(history, actual, index, pointer)
        age_ticks = piece.bar_start_tick - source.tick
        strength = 1 + (age_ticks < 4 * max(piece.bar_ticks, 1)) + (age_ticks < 0)
        confidences = _compute_confidences(position, source, hits, strength)
        _copy_details(features, pointer, source, confidences)
        if pointer == PREVIOUS:
            _set_pointer(features, _STEP, PREVIOUS, source.grid_step, confidences)
            _set_pointer(features, NUMBER_FIELD, PREVIOUS, source.number, confidences)


@compile_inline
def mark_duplicates(features: Any, padded: NDArray[np.int16]) -> None:
    """Set the duplicate bit of each copied pointer whose value an earlier pointer has too.

    `padded` is scratch space, with which all fields are compared in one loop that vectorises.
    """
    values = features.pointers
    for index in range(len(values)):
        padded[POINTER_COUNT + index] = values[index]
    for index in range(len(values)):
        value, flag = values[index], 0
        for distance in range(1, POINTER_COUNT):
            is_equal = padded[POINTER_COUNT + index - distance] == value
            flag |= _DUPLICATE_FLAGS[distance, index] * is_equal
        features.confidence[index] |= flag * (value != _NO_VALUE)


@compile_inline
def extrapolate_pointers(
    piece: Any, history: NDArray, part: Any, position: Any, features: Any
) -> None:
    """Set pointers to the grid steps and the control value that would continue the part's trend."""
    kind = position.kind
    last = history[part.last_by_kind[kind]]
    if kind >= PART_START or last.kind != kind:
        return
    second_last = history[last.previous]
    shifted_ticks = last.tick - piece.bar_start_tick + HALF_STEP_TICKS
    gap = last.tick - second_last.tick
    earlier_gap = second_last.tick - history[second_last.previous].tick
    is_steady = abs(gap - earlier_gap) < HALF_STEP_TICKS
    step = (shifted_ticks + gap) // STEP_TICKS
    _set_derived_pointer(features, _STEP, SAME_NUMBER, step, is_steady | _WEAK)
    if kind == NOTE_ON:
        is_legato = abs(gap - get_length_ticks(second_last)) < HALF_STEP_TICKS
        step = (shifted_ticks + get_length_ticks(last)) // STEP_TICKS
        _set_derived_pointer(features, _STEP, SAME_STEP_AND_NUMBER, step, is_legato | _WEAK)
        return
    last = history[part.last_by_number[CONTROL_SECTION, hash_number(kind, position.number)]]
    if last.same_number:
        second_last = history[last.same_number]
        change = last.value - second_last.value
        is_steady = change == second_last.value - history[second_last.same_number].value
        confidence = is_steady | (change > 0) << 1 | _WEAK
        _set_derived_pointer(features, _VALUE, PREVIOUS, last.value + change, confidence)
