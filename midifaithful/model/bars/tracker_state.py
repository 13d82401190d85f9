"""The state of a `BarTracker`: a piece's positions, indexed by bar and part, and their statistics.

A *part-bar* is what one part plays in one bar. It stores its notes as bitsets, so that two are
cheap to compare. A part-bar has two *sections*: its controls, then its notes. Positions and
part-bars are indexed from 1, and index 0 means none.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.jit import compile_inline
from ...tokens.events import CHANNEL_COUNT, DRUM_KIT, NOTE_ON, PROGRAM_CHANGE, TEMPO
from ...tokens.positions import (
    BAR_START,
    CHANNEL,
    COLUMNS,
    GRID_STEP,
    HALF_STEP_TICKS,
    INSTRUMENT,
    INSTRUMENT_SELECT,
    KIND,
    LOOKAHEAD,
    MAX_GRID_STEPS,
    NUMBER,
    OFFSET,
    PART_START,
    PPQ,
    PREDICTED_FIELDS,
    SPAN,
    STEP_TICKS,
    TRIM,
    VALUE,
)

MAX_BAR_DISTANCE = 255
"""How many bars before and after the current one are kept."""
BAR_RING_SIZE = 512
SLOT_COUNT, META_SLOT = 33, 0
"""Channels get the part slots after `META_SLOT` in order of appearance, and share them past 32."""
CONTROL_SECTION, NOTE_SECTION = range(2)
SPAN_CLASS_COUNT = 200
"""Each span below this has a class of its own, and can be sampled."""
TRACKED_STEP_COUNT = MAX_GRID_STEPS + SPAN_CLASS_COUNT
"""The grid steps from the start of the current bar for which sounding notes are tracked."""
TABLE_SIZE = 2048
NGRAM_ORDERS = 6, 3, 2
NO_LOOKAHEAD = 2**30
_PITCH_CLASS_DECAY = 0.9
"""The factor by which `pitch_class_weights` shrink at each bar line."""
_PACKED_COLUMNS = tuple(COLUMNS.index(name) for name in PREDICTED_FIELDS)

_PPQ_MULTIPLE = PPQ << 21
"""Makes any int32 positive, for a cheaper unsigned remainder."""
_DIVISORS = np.flatnonzero(PPQ % np.arange(1, PPQ + 1) == 0) + 1
RESOLUTION_COUNT = 1 + len(_DIVISORS)
"""A *resolution* is the greatest common divisor of `PPQ` and some times, as its rank from 1 among
the divisors of `PPQ`. It is 0 while there are no times."""
_COMMON_DIVISORS = np.gcd.outer(np.append(PPQ, _DIVISORS), np.arange(PPQ + STEP_TICKS))
REFINED_RESOLUTIONS = (1 + _DIVISORS.searchsorted(_COMMON_DIVISORS)).astype(np.uint8)
"""At [resolution, ticks % PPQ], the resolution once `ticks` is included. Each row is extended by a
grid step, so that the ticks of any step are contiguous."""

POSITION_DTYPE = np.dtype(
    [
        ("packed_fields", "u8"),  # A byte for each predicted field, but 0 for the span.
        *((name, "i2") for name in ("kind", "grid_step", "number", "offset", "trim", "value")),
        *((name, "i2") for name in ("channel", "instrument")),
        ("span", "i4"),
        ("tick", "i4"),
        # The indexes of earlier positions in the same part and section:
        ("previous", "u4"),
        ("same_number", "u4"),
        ("same_step_and_number", "u4"),
    ],
    align=True,
)
PART_BAR_DTYPE = np.dtype(
    [
        ("notes", "u8", (4,)),  # A bitset of hashes of grid step and pitch.
        ("details", "u8", (4,)),  # The same with timing and value, and for controls too.
        ("rhythm", "u8", (2,)),  # A bit for each grid step at which a note starts.
        *((name, "i4") for name in ("start", "stop", "bar", "slot", "note_count")),
    ],
    align=True,
)
PART_DTYPE = np.dtype(
    [
        ("ngram_context", "u8", (2,)),  # For each section, a byte for each latest position.
        *((name, "i4") for name in ("instrument", "channel", "last_bar", "note_count")),
        *((name, "i4") for name in ("onset_resolution", "length_resolution", "used_pitch_count")),
        # The index of the latest position with each property:
        ("last_in_section", "u4", (2,)),
        ("last_in_lookahead", "u4", (2,)),
        ("last_by_kind", "u4", (LOOKAHEAD + 1,)),
        ("last_by_number", "u4", (2, 256)),
        ("last_by_step_and_number", "u4", (TABLE_SIZE,)),
        ("last_by_ngram", "u4", (2 * TABLE_SIZE,)),
        ("used_pitches", "u1", (128,)),
        ("pitch_note_counts", "i4", (128,)),  # `note_count` after each pitch's latest note.
        ("pitch_end_steps", "i4", (128,)),  # Where that note ends, from the start of the piece.
        ("step_usage", "u1", (MAX_GRID_STEPS,)),  # A bit for each of the last eight part-bars.
        # Saturating histograms. The first repeats its start, so that any step's are contiguous.
        ("length_counts", "u1", (TABLE_SIZE + STEP_TICKS,)),
        ("offset_counts", "u1", (STEP_TICKS,)),
        ("velocity_counts", "u1", (128,)),
    ],
    align=True,
)
PIECE_DTYPE = np.dtype(
    [
        *((name, "i8") for name in ("last_position", "last_part_bar", "used_slot_count")),
        *((name, "i8") for name in ("resolution", "tempo")),
        # The current bar:
        *((name, "i8") for name in ("bar", "bar_start_tick", "bar_ticks", "bar_start_step")),
        *((name, "i8") for name in ("bar_step_count", "bar_part_count")),
        # The open part-bar. `step_position_count` counts its positions at `section, grid_step`.
        *((name, "i8") for name in ("open_part_bar", "slot", "idle_bars")),
        *((name, "i8") for name in ("section", "grid_step", "step_position_count")),
        # The visible bars of the lookahead, and how many are hidden each time that it is reached.
        *((name, "i8") for name in ("lookahead_first_bar", "lookahead_last_bar", "stride")),
        ("part_bar_indexes", "u4", (BAR_RING_SIZE, SLOT_COUNT)),
        ("bar_notes", "u8", (BAR_RING_SIZE, 8)),  # A bitset of channel, grid step and pitch.
        ("closed_notes", "u8", (8,)),  # That of the current bar, without the open part-bar.
        ("channel_slots", "u1", (CHANNEL_COUNT,)),
        ("pitch_class_weights", "f4", (12,)),
        ("step_tables", "u2", (6, TRACKED_STEP_COUNT)),
        # Temporary space for the feature kernels, which cannot allocate.
        ("pointer_scratch", "i2", (128,)),
        ("step_scratch", "u1", (TRACKED_STEP_COUNT + MAX_GRID_STEPS,)),
    ],
    align=True,
)
HELD_CLASSES, STARTED_CLASSES, BASS_DEPTH, ONSET_COUNT, DRUM_COUNT, END_COUNT = range(6)
"""The rows of `step_tables`: bitsets of the pitch classes that sound and that start at each grid
step, 128 minus the lowest pitch, and the counts of pitched onsets, drum hits and note ends."""


@compile_inline
def _hash(value: Any) -> Any:
    """Return a 24-bit multiplicative hash."""
    return np.int64(np.uint64(value) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40))


@compile_inline
def _set_bit(bitset: NDArray[np.uint64], bit: int) -> None:
    bitset[bit >> 6] |= np.uint64(1) << np.uint64(bit & 63)


@compile_inline
def get_ring_index(bar: int) -> int:
    """Return the row of `bar` in `part_bar_indexes` and `bar_notes`."""
    return bar & BAR_RING_SIZE - 1


@compile_inline
def hash_number(kind: int, number: int) -> int:
    """Return an index into `last_by_number`."""
    return number + 37 * kind & 255


@compile_inline
def hash_step_and_number(position: Any) -> int:
    """Return an index into `last_by_step_and_number`."""
    return _hash(position.kind << 14 | position.grid_step << 7 | position.number) & TABLE_SIZE - 1


@compile_inline
def hash_ngram(context: np.uint64, section: int, order: int) -> int:
    """Return an index into `last_by_ngram` for the last `order` positions of `context`."""
    ngram = np.int64(context) & (1 << 8 * order) - 1
    return _hash(ngram << 4 | order << 1 | section) & 2 * TABLE_SIZE - 1


@compile_inline
def get_onset_ticks(position: Any) -> int:
    """Return the ticks from the start of its bar to `position`."""
    return position.grid_step * STEP_TICKS + position.offset - HALF_STEP_TICKS


@compile_inline
def get_length_ticks(position: Any) -> int:
    return position.span * STEP_TICKS + position.trim - HALF_STEP_TICKS


@compile_inline
def count_bar_steps(bar_ticks: int) -> int:
    return min(max(bar_ticks - 1, 0) // STEP_TICKS + 1, MAX_GRID_STEPS)


@compile_inline
def is_bar_known(piece: Any, bar: int) -> bool:
    """Return whether all of `bar` is in the history or in the visible lookahead."""
    is_past = max(1, piece.bar - MAX_BAR_DISTANCE) <= bar < piece.bar
    return is_past or piece.lookahead_first_bar <= bar <= piece.lookahead_last_bar


@compile_inline
def load_position(row: NDArray[np.int32], position: Any) -> None:
    """Copy `row` to the record `position`, without a tick or links."""
    packed_fields = 0
    for field in range(len(_PACKED_COLUMNS)):
        column = _PACKED_COLUMNS[field]
        packed_fields |= (row[column] if column != SPAN else 0) << 8 * field
    position.packed_fields = packed_fields
    position.kind, position.number, position.value = row[KIND], row[NUMBER], row[VALUE]
    position.channel, position.instrument = row[CHANNEL], row[INSTRUMENT]
    position.grid_step, position.offset = row[GRID_STEP], row[OFFSET]
    position.span, position.trim = row[SPAN], row[TRIM]
    position.tick = position.previous = position.same_number = position.same_step_and_number = 0


@compile_inline
def create_part_bar(piece: Any, part_bars: NDArray, bar: int, slot: int) -> None:
    """Append an empty part-bar that starts after the last position, and open it."""
    piece.last_part_bar += 1
    piece.open_part_bar = piece.last_part_bar
    part_bar = part_bars[piece.last_part_bar]
    for word in range(len(part_bar.notes)):
        part_bar.notes[word] = part_bar.details[word] = part_bar.rhythm[word // 2] = 0
    part_bar.start = part_bar.stop = piece.last_position + 1
    part_bar.bar, part_bar.slot, part_bar.note_count = bar, slot, 0


@compile_inline
def index_position(
    piece: Any, part_bars: NDArray, parts: NDArray, position: Any, is_lookahead: bool
) -> None:
    """Make `position`, which is loaded after the last one, part of a bar and a part-bar."""
    piece.last_position += 1
    part_bar = part_bars[piece.open_part_bar]
    bar, slot = part_bar.bar, META_SLOT
    if position.kind == BAR_START:
        bar += 1
        for index in range(SLOT_COUNT):
            piece.part_bar_indexes[get_ring_index(bar), index] = 0
            piece.bar_notes[get_ring_index(bar), index & 7] = 0
    elif position.kind == PART_START:
        if not piece.channel_slots[position.channel]:
            piece.channel_slots[position.channel] = 1 + piece.used_slot_count % (SLOT_COUNT - 1)
            piece.used_slot_count += 1
        slot = piece.channel_slots[position.channel]
    if position.kind >= PART_START:
        create_part_bar(piece, part_bars, bar, slot)
        piece.part_bar_indexes[get_ring_index(bar), slot] = piece.last_part_bar
        return

    part, section = parts[part_bar.slot], int(position.kind == NOTE_ON)
    last_indexes = part.last_in_lookahead if is_lookahead else part.last_in_section
    position.previous = last_indexes[section]
    last_indexes[section] = piece.last_position
    part_bar.stop = piece.last_position + 1
    note_key = position.grid_step << 7 | position.number
    detail_key = position.value << 20 | position.offset << 12 | position.trim << 4 | position.kind
    _set_bit(part_bar.details, _hash(detail_key << 14 | note_key) & 255)
    if section == NOTE_SECTION:
        part_bar.note_count += 1
        _set_bit(part_bar.notes, _hash(note_key) & 255)
        _set_bit(part_bar.rhythm, position.grid_step)
        bar_bit = _hash(note_key << 8 | position.channel) & 511
        _set_bit(piece.bar_notes[get_ring_index(bar)], bar_bit)


@compile_inline
def update_statistics(piece: Any, part_bar: Any, part: Any, position: Any) -> None:
    """Account for `position`, which `index_position` has just put in `part_bar` of `part`."""
    kind, section = position.kind, int(position.kind == NOTE_ON)
    is_same_step = (section == piece.section) & (position.grid_step == piece.grid_step)
    piece.step_position_count = piece.step_position_count * is_same_step + 1
    piece.section, piece.grid_step = section, position.grid_step
    part.last_by_kind[kind] = piece.last_position
    if kind < PART_START:
        _link_position(piece, part, position, section)
    else:
        piece.bar, piece.slot, piece.step_position_count = part_bar.bar, part_bar.slot, 0
        for word in range(len(piece.closed_notes)):
            piece.closed_notes[word] = piece.bar_notes[get_ring_index(piece.bar), word]

    if kind == NOTE_ON:
        _count_note(piece, part, position, part_bar.note_count == 1)
    elif kind == PART_START:
        piece.bar_part_count += 1
        piece.idle_bars = piece.bar - part.last_bar if part.last_bar else -1
        part.channel, part.instrument = position.channel, position.instrument
        part.last_bar = piece.bar
    elif kind == BAR_START:
        _start_bar(piece, get_length_ticks(position))
    elif kind == TEMPO:
        piece.tempo = position.number << 7 | position.value
    elif kind == PROGRAM_CHANGE:
        part.instrument = part.instrument & DRUM_KIT | position.number
    elif kind == INSTRUMENT_SELECT:
        part.instrument = (position.value & 1) * DRUM_KIT | position.number


@compile_inline
def update_step_tables(piece: Any, part: Any, position: Any) -> None:
    """Add a note to `step_tables`, or move them to a new bar. Call before `update_statistics`."""
    tables = piece.step_tables
    if position.kind == BAR_START:
        kept_count = TRACKED_STEP_COUNT - piece.bar_step_count
        for table in range(len(tables)):
            for step in range(kept_count):
                tables[table, step] = tables[table, np.uintp(step + piece.bar_step_count)]
            for step in range(kept_count, TRACKED_STEP_COUNT):
                tables[table, np.uintp(step)] = 0
    elif position.kind == NOTE_ON and part.instrument >= DRUM_KIT:
        tables[DRUM_COUNT, position.grid_step] += 1
    elif position.kind == NOTE_ON:
        start, span = position.grid_step, position.span
        class_bit, depth = 1 << position.number % 12, np.uint16(128 - position.number)
        tables[ONSET_COUNT, start] += 1
        tables[STARTED_CLASSES, start] |= class_bit
        for elapsed in range(min(max(span, 1), SPAN_CLASS_COUNT)):
            held_step = np.uintp(start + elapsed)
            tables[HELD_CLASSES, held_step] |= class_bit
            tables[BASS_DEPTH, held_step] = max(tables[BASS_DEPTH, held_step], depth)
        if span < SPAN_CLASS_COUNT:
            tables[END_COUNT, start + span] += 1


@compile_inline
def hide_reached_lookahead(piece: Any) -> None:
    """Move the start of the visible lookahead past the current bar, `stride` bars at a time."""
    while piece.stride and piece.lookahead_first_bar <= piece.bar:
        piece.lookahead_first_bar += piece.stride


@compile_inline
def _start_bar(piece: Any, bar_ticks: int) -> None:
    piece.bar_start_tick += piece.bar_ticks
    piece.bar_start_step += piece.bar_step_count
    piece.bar_ticks, piece.bar_step_count = bar_ticks, count_bar_steps(bar_ticks)
    piece.bar_part_count = 0
    hide_reached_lookahead(piece)
    for pitch_class in range(12):
        piece.pitch_class_weights[pitch_class] *= _PITCH_CLASS_DECAY


@compile_inline
def _link_position(piece: Any, part: Any, position: Any, section: int) -> None:
    """Set the tick and links of a control or note, and enter it in the tables of `part`."""
    index = piece.last_position
    number_hash = hash_number(position.kind, position.number)
    step_hash = hash_step_and_number(position)
    position.same_number = part.last_by_number[section, number_hash]
    position.same_step_and_number = part.last_by_step_and_number[step_hash]
    part.last_by_number[section, number_hash] = part.last_by_step_and_number[step_hash] = index
    onset_ticks = get_onset_ticks(position)
    position.tick = piece.bar_start_tick + onset_ticks
    piece.resolution = _refine_resolution(piece.resolution, onset_ticks)

    context = part.ngram_context[section]
    for order in NGRAM_ORDERS:
        part.last_by_ngram[hash_ngram(context, section, order)] = index
    symbol = number_hash if section == NOTE_SECTION else number_hash + 29 * position.value & 255
    part.ngram_context[section] = context << np.uint64(8) | np.uint64(symbol)


@compile_inline
def _count_note(piece: Any, part: Any, note: Any, is_first_in_bar: bool) -> None:
    """Add `note` to the histograms, pitch tables and resolutions."""
    pitch, step = np.uint8(note.number), np.uint8(note.grid_step)
    if is_first_in_bar:
        for index in range(MAX_GRID_STEPS):
            part.step_usage[index] <<= 1
    part.step_usage[step] |= 1
    if not part.pitch_note_counts[pitch]:
        part.used_pitches[part.used_pitch_count] = pitch
        part.used_pitch_count += 1
    part.note_count += 1
    part.pitch_note_counts[pitch] = part.note_count
    part.pitch_end_steps[pitch] = piece.bar_start_step + note.grid_step + min(note.span, 1 << 16)
    piece.pitch_class_weights[pitch % np.uint8(12)] += part.instrument < DRUM_KIT

    length_ticks = get_length_ticks(note)
    length_index = length_ticks & TABLE_SIZE - 1
    _increment_count(part.length_counts, length_index)
    repeated_index = length_index + TABLE_SIZE * (length_index < STEP_TICKS)
    part.length_counts[repeated_index] = part.length_counts[length_index]
    _increment_count(part.offset_counts, note.offset)
    _increment_count(part.velocity_counts, note.value)
    part.onset_resolution = _refine_resolution(part.onset_resolution, get_onset_ticks(note))
    part.length_resolution = _refine_resolution(part.length_resolution, length_ticks)
    piece.resolution = _refine_resolution(piece.resolution, length_ticks)


@compile_inline
def _increment_count(counts: NDArray[np.uint8], index: int) -> None:
    counts[np.uintp(index)] += counts[np.uintp(index)] < 255


@compile_inline
def _refine_resolution(resolution: int, ticks: int) -> Any:
    """Return `resolution` with `ticks` included. Divisibility is tested on its low 32 bits."""
    refined = REFINED_RESOLUTIONS[np.uintp(resolution)]
    if refined[np.uintp(np.int32(ticks) + _PPQ_MULTIPLE) % np.uintp(PPQ)] == resolution:
        return resolution
    return refined[ticks % PPQ]
