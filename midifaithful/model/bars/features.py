"""The input features of a position in the `bars` view, other than its pointers.

To add a feature, give it an entry in `BAR_FEATURES` and a line that sets it. Features start as 0.
Loops over the values of a field have a fixed length and no branches, so that they vectorise.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...analysis.control_features import INPUT_CONTROLS, STEP_CONTROLS
from ...kernels.bits import count_set_bits
from ...kernels.jit import compile_inline
from ...tokens.events import CHANNELS_PER_PORT, CONTROL_CHANGE, DRUM_KIT, NOTE_ON, PITCH_BEND
from ...tokens.positions import (
    BAR_START,
    HALF_STEP_TICKS,
    MAX_GRID_STEPS,
    PART_START,
    PPQ,
    PREDICTED_FIELDS,
    STEP_TICKS,
)
from ..feature_schema import ByteFeature, FeatureSchema, VectorFeature
from ..relations import ABSENT
from .pointers import NUMBER_FIELD, POINTER_COUNT
from .ranking import BY_NOTES, BY_RHYTHM, SIBLING
from .tracker_state import (
    BASS_DEPTH,
    CONTROL_SECTION,
    DRUM_COUNT,
    END_COUNT,
    HELD_CLASSES,
    NO_LOOKAHEAD,
    NOTE_SECTION,
    ONSET_COUNT,
    REFINED_RESOLUTIONS,
    RESOLUTION_COUNT,
    SPAN_CLASS_COUNT,
    STARTED_CLASSES,
    TABLE_SIZE,
    get_length_ticks,
    get_onset_ticks,
    get_ring_index,
    hash_number,
)

RECENT_PITCH_COUNT = 3
GAP_CLASS_COUNT = 49
SPAN_OCTAVE_COUNT = 24
"""Spans from `SPAN_CLASS_COUNT` on share a class for each doubling, and are uniform within it."""
FAMILY_COUNT = 18
"""The sixteen instrument families of General MIDI, drums, and positions that are not notes."""
_DRUM_FAMILY, _NO_FAMILY = 16, 17
_NO_INSTRUMENT = 256
_SIZE_CLASS_COUNT = 32
_EVENT_ID_COUNT = 5 * 128
_DEFAULT_TEMPO = 488
"""In units of 1,024 microseconds per quarter note, like `piece.tempo`."""
_SIBLING_ANCHOR, _LOOKAHEAD_ANCHOR, _ANCHOR_COUNT = range(
    RECENT_PITCH_COUNT, RECENT_PITCH_COUNT + 3
)

BAR_FEATURES = FeatureSchema(
    last_position={
        "last_kind": BAR_START + 1,
        "last_event_id": _EVENT_ID_COUNT,
        "last_pitch_class": 13,
        "last_register": 23,
        "last_grid_step": MAX_GRID_STEPS,
        "last_step_gap": GAP_CLASS_COUNT,
        "last_span": _SIZE_CLASS_COUNT,
        "last_offset": 16,
        "last_value": 32,
    },
    context={
        "instrument": _NO_INSTRUMENT + 1,
        "bar_step_count": MAX_GRID_STEPS + 1,
        "tempo": _SIZE_CLASS_COUNT,
        "bar_phase": 12,
        "lookahead_distance": 10,
        "bar_part_count": 16,
        "idle_bars": 10,  # Since the part last played.
        "written_note_count": _SIZE_CLASS_COUNT,
        "step_position_count": 8,
        "higher_pitch_count": 6,  # Of the part's recent pitches, above the last note.
        "piece_resolution": RESOLUTION_COUNT,
        "best_match_quality": 4 * 9,
        "best_match_lag": 19,
        "other_match_qualities": 25,
        "matched_kind": BAR_START + 2,  # Of the next position in the best match.
        "matched_step_gap": GAP_CLASS_COUNT + 1,
    },
    # The part's latest pitches, most recent first, or `ABSENT`.
    melody={"recent_pitches": VectorFeature(RECENT_PITCH_COUNT)},
    # A group for each predicted field, on which the later fields are conditioned.
    kind={"current_kind": BAR_START + 1, "note_instrument": _NO_INSTRUMENT + 1},
    place={"current_grid_step": MAX_GRID_STEPS, "step_gap": GAP_CLASS_COUNT, "step_activity": 27},
    number={
        "event_id": _EVENT_ID_COUNT,
        "number_class": 36,
        "harmony_class": 25,
        "onset_resolution": RESOLUTION_COUNT,
    },
    offset={"current_offset": 17},
    span={"current_span": _SIZE_CLASS_COUNT, "length_resolution": RESOLUTION_COUNT},
    trim={"current_trim": 17},
    value={"current_value": 32},
    current={"pitch": 0, "min_step": 0},
    pointer_values={"pointers": VectorFeature(len(PREDICTED_FIELDS) * POINTER_COUNT)},
    pointer_confidence={
        "confidence": VectorFeature(len(PREDICTED_FIELDS) * POINTER_COUNT, is_byte=True)
    },
    # For each value of a field, a class for which the field's head outputs a logit.
    by_value={
        "place_classes": VectorFeature(MAX_GRID_STEPS, 1 + 4 * 12, is_byte=True),
        "number_classes": VectorFeature(128, 36, is_byte=True),
        "offset_classes": VectorFeature(STEP_TICKS, 24, is_byte=True),
        "span_classes": VectorFeature(SPAN_CLASS_COUNT + SPAN_OCTAVE_COUNT, 36, is_byte=True),
        "trim_classes": VectorFeature(STEP_TICKS, 24, is_byte=True),
        "value_classes": VectorFeature(128, 9, is_byte=True),
    },
    # The same for each pitch class. Each vector's classes are numbered after the previous one's.
    by_pitch_class={
        "harmony_classes": VectorFeature(12, 25, is_byte=True),
        "scale_classes": VectorFeature(12, 9, is_byte=True),
        "bass_classes": VectorFeature(12, 13, is_byte=True),
        "chord_classes": VectorFeature(12, 64, is_byte=True),
    },
    # Written by the loader or the sampler, from a plan. See `analysis.control_features`.
    controls={name: ByteFeature(size) for name, size in (INPUT_CONTROLS | STEP_CONTROLS).items()},
    # The pitches from which intervals are scored: the recent ones, a sibling's, the lookahead's.
    intervals={"anchors": VectorFeature(_ANCHOR_COUNT), "instrument_family": FAMILY_COUNT},
)
_FIRST_SCALE_CLASS, _FIRST_BASS_CLASS, _FIRST_CHORD_CLASS = 25, 34, 47
_BELOW_LAST_PITCH, _LAST_PITCH = 34, 35
"""The number classes of the pitches that cannot follow in a chord, since chords ascend."""


def select_control_bytes(features: NDArray[np.int16]) -> NDArray[np.uint8]:
    """Return a writable view of the control features in (..., width) `features`."""
    return BAR_FEATURES.select(features.view(np.uint8), "controls")


_MAX_COUNT = 1023
_COUNTS = np.arange(_MAX_COUNT + 1)
_BIT_LENGTHS = np.frexp(_COUNTS)[1].astype(np.int8)
_LOG_SIZES = (4 * np.log2(_COUNTS | 1)).clip(max=_SIZE_CLASS_COUNT - 1)
_SIZE_CLASSES = np.where(_COUNTS < 16, _COUNTS, _LOG_SIZES).astype(np.int8)
_LOG_TEMPOS = (8 * np.log2(np.arange(2**14).clip(min=1))).astype(int) - 56
_TEMPO_CLASSES = _LOG_TEMPOS.clip(0, _SIZE_CLASS_COUNT - 1).astype(np.int8)
_STEPS = np.arange(MAX_GRID_STEPS)
_BEAT_STRENGTHS = np.sum([_STEPS % 3 == 0, _STEPS % 12 == 0, _STEPS == 0], 0, np.uint8)
_BEAT_MASK = 3
_HARMONY_WINDOW_STEPS, _UPCOMING_STEPS = 24, 6
_RECENT_NOTE_COUNT = 64


@compile_inline
def _clip(value: int, high: int) -> int:
    return min(max(value, 0), high)


@compile_inline
def _clear_lowest_bit(byte: np.uint8) -> np.uint8:
    return np.uint8(byte & np.uint8(byte - 1))


@compile_inline
def _classify_log(count: Any) -> Any:
    """Return the bit length of `count`, from 0 to 10."""
    return _BIT_LENGTHS[_clip(count, _MAX_COUNT)]


@compile_inline
def _classify_size(count: int) -> Any:
    """Return `count` if it is below 16, and otherwise one of four classes for each doubling."""
    return _SIZE_CLASSES[_clip(count, _MAX_COUNT)]


@compile_inline
def _classify_ticks(shifted_ticks: int) -> int:
    """Return the class of an offset or a trim. An exact zero has a class of its own."""
    return 16 if shifted_ticks == HALF_STEP_TICKS else shifted_ticks // 10


@compile_inline
def _get_event_id(position: Any, is_drum: bool) -> int:
    """Return an id for a pitch, drum, controller, bend or part, and one for all other kinds."""
    kind, number = position.kind, position.number
    if kind == NOTE_ON:
        return 128 * is_drum + number
    if kind in (CONTROL_CHANGE, PITCH_BEND):
        return 256 + 128 * (kind == PITCH_BEND) + number
    return 512 + (1 + number % CHANNELS_PER_PORT if kind == PART_START else 0)


@compile_inline
def encode_last_position(piece: Any, history: NDArray, part: Any, features: Any) -> None:
    """Set the features of the previous position and of the part's recent pitches."""
    last, is_drum = history[piece.last_position], part.instrument >= DRUM_KIT
    is_note = piece.section == NOTE_SECTION
    is_pitched = is_note & (not is_drum)
    features.last_kind = last.kind
    features.last_event_id = _get_event_id(last, is_drum)
    features.last_pitch_class = last.number % 12 if is_pitched else 12
    features.last_register = last.number // 6 if is_pitched else 22
    features.last_grid_step = last.grid_step
    step_gap = (last.tick - history[last.previous].tick + HALF_STEP_TICKS) // STEP_TICKS
    features.last_step_gap = _clip(step_gap, GAP_CLASS_COUNT - 1)
    features.last_span = _classify_size(last.span)
    features.last_offset = last.offset // 10
    features.last_value = last.value // 8 + 16 * is_note

    if is_note:
        oldest_note_count = np.int32(max(part.note_count - _RECENT_NOTE_COUNT, 0))
        higher_count = np.int32(0)
        for pitch in range(last.number + 1, 128):
            is_recent = part.pitch_note_counts[np.uintp(pitch)] > oldest_note_count
            higher_count = np.int32(higher_count + is_recent)
        features.higher_pitch_count = 1 + min(_classify_log(higher_count), 4)
    index = part.last_in_section[NOTE_SECTION]
    for age in range(RECENT_PITCH_COUNT):
        features.recent_pitches[age] = history[index].number if index and not is_drum else ABSENT
        index = history[index].previous


@compile_inline
def encode_context(piece: Any, part_bar: Any, part: Any, features: Any) -> None:
    """Set the features of the piece, the current bar and the open `part_bar`."""
    features.instrument = part.instrument if piece.slot else _NO_INSTRUMENT
    features.bar_step_count = piece.bar_step_count
    features.tempo = _TEMPO_CLASSES[piece.tempo or _DEFAULT_TEMPO]
    features.bar_phase = piece.bar if piece.bar < 4 else 4 + piece.bar % 8
    if piece.lookahead_first_bar != NO_LOOKAHEAD:
        features.lookahead_distance = min(piece.lookahead_first_bar - piece.bar, 9)
    features.bar_part_count = min(piece.bar_part_count, 15)
    features.idle_bars = 9 if piece.idle_bars < 0 else min(_classify_log(piece.idle_bars), 8)
    features.written_note_count = _classify_size(part_bar.note_count)
    features.step_position_count = min(piece.step_position_count, 7)
    features.piece_resolution = piece.resolution


@compile_inline
def encode_matches(
    piece: Any, history: NDArray, part_bars: NDArray, ranking: Any, next_index: int, features: Any
) -> None:
    """Set the features of the matches. `next_index` is the next position in the best one."""
    similarities = ranking.similarities
    similarity_class = _clip(int(8 * similarities[BY_NOTES]), 8)
    features.best_match_quality = 9 * min(ranking.miss_counts[BY_NOTES], 3) + similarity_class
    if ranking.matches[BY_NOTES]:
        lag = piece.bar - part_bars[ranking.matches[BY_NOTES]].bar
        features.best_match_lag = 18 if lag < 0 else min(lag, 17)
        features.matched_kind = history[next_index].kind + 1
    rhythm_class = _clip(int(5 * similarities[BY_RHYTHM]), 4)
    features.other_match_qualities = 5 * rhythm_class + _clip(int(5 * similarities[SIBLING]), 4)
    step_gap = history[next_index].grid_step - piece.grid_step
    features.matched_step_gap = _clip(step_gap + 1, GAP_CLASS_COUNT)


@compile_inline
def encode_fields(piece: Any, part: Any, position: Any, features: Any) -> None:
    """Set the features that follow from each field of `position`, once the classes are set."""
    is_note = position.kind == NOTE_ON
    features.current_kind = position.kind
    features.note_instrument = part.instrument if is_note else _NO_INSTRUMENT
    features.instrument_family = min(part.instrument // 8, _DRUM_FAMILY) if is_note else _NO_FAMILY

    step, tables = position.grid_step, piece.step_tables
    features.current_grid_step = step
    features.step_gap = _clip(step - features.min_step, GAP_CLASS_COUNT - 1)
    voice_class = min((count_set_bits(np.uint64(tables[HELD_CLASSES, step])) + 1) // 2, 2)
    onset_class, drum_class = min(tables[ONSET_COUNT, step], 2), min(tables[DRUM_COUNT, step], 2)
    features.step_activity = 9 * voice_class + 3 * onset_class + drum_class

    features.event_id = _get_event_id(position, part.instrument >= DRUM_KIT)
    features.number_class = features.number_classes[position.number]
    features.harmony_class = features.harmony_classes[position.number % 12]
    features.onset_resolution = part.onset_resolution if is_note else 0
    features.current_offset = _classify_ticks(position.offset)
    features.current_span = _classify_size(position.span)
    features.length_resolution = part.length_resolution
    features.current_trim = _classify_ticks(position.trim)
    features.current_value = position.value // 8 + 16 * is_note


@compile_inline
def encode_step_classes(piece: Any, part: Any, position: Any, features: Any) -> None:
    """Classify the bar's remaining grid steps by the part's use, and by what starts or ends."""
    tables, classes = piece.step_tables, features.place_classes
    for step in range(MAX_GRID_STEPS):
        # Half the number of set bits, rounded up and at most 3.
        usage, usage_class = part.step_usage[step], 0
        for _ in range(3):
            usage_class += usage > 0
            usage = _clear_lowest_bit(_clear_lowest_bit(usage))
        onset_count = tables[ONSET_COUNT, step]
        activity = (onset_count > 0) + (onset_count > 2) + 3 * (tables[DRUM_COUNT, step] > 0)
        classes[step] = 1 + usage_class + 4 * (activity + 6 * (tables[END_COUNT, step] > 0))
    min_step = piece.grid_step if piece.section == (position.kind == NOTE_ON) else 0
    features.min_step = min_step
    for step in range(min_step):
        classes[step] = 0
    for step in range(piece.bar_step_count, MAX_GRID_STEPS):
        classes[np.uintp(step)] = 0


@compile_inline
def encode_number_classes(
    piece: Any, history: NDArray, parts: NDArray, position: Any, features: Any
) -> None:
    """Classify the pitches, channels or controllers by how recently each was used."""
    part, kind, classes = parts[piece.slot], position.kind, features.number_classes
    if kind == NOTE_ON:
        onset_step = piece.bar_start_step + position.grid_step
        note_count = part.note_count
        for index in range(part.used_pitch_count):
            pitch = part.used_pitches[index]
            end_step = part.pitch_end_steps[pitch]
            held_class = (end_step > onset_step) + 2 * (end_step == onset_step)
            age_class = _classify_log(note_count - part.pitch_note_counts[pitch])
            classes[pitch] = 1 + age_class + 11 * held_class
        if piece.section == NOTE_SECTION and position.grid_step == piece.grid_step:
            last_pitch = history[piece.last_position].number
            for lower_pitch in range(last_pitch):
                classes[lower_pitch] = _BELOW_LAST_PITCH
            classes[last_pitch] = _LAST_PITCH
    elif kind == PART_START:
        allows_any = not piece.slot or part.instrument >= DRUM_KIT
        for channel in range(128):
            last_bar = parts[piece.channel_slots[channel]].last_bar
            if last_bar:
                is_later = allows_any or channel > part.channel
                classes[channel] = 1 + _classify_log(piece.bar - last_bar) + 11 * is_later
    elif kind < PART_START:
        for number in range(128):
            index = part.last_by_number[CONTROL_SECTION, hash_number(kind, number)]
            if index:
                classes[number] = 1 + _classify_log((piece.last_position - index) >> 1)


@compile_inline
def encode_pitch_classes(piece: Any, position: Any, features: Any) -> None:
    """Classify the 12 pitch classes against what sounds at and around a pitched note."""
    step, tables = position.grid_step, piece.step_tables
    held, started = np.int64(tables[HELD_CLASSES, step]), np.int64(tables[STARTED_CLASSES, step])
    nearby = upcoming = np.uint16(0)
    first_step = max(step - _HARMONY_WINDOW_STEPS, 0)
    for other_step in range(first_step, step + _HARMONY_WINDOW_STEPS):
        nearby = np.uint16(nearby | tables[HELD_CLASSES, np.uintp(other_step)])
    for distance in range(1, _UPCOMING_STEPS + 1):
        upcoming = np.uint16(upcoming | tables[HELD_CLASSES, np.uintp(step + distance)])
    chord = held | upcoming if count_set_bits(np.uint64(held)) < 3 else held
    has_bass = tables[BASS_DEPTH, step] > 0
    bass = (128 - tables[BASS_DEPTH, step]) % 12
    max_weight = 1e-6
    for pitch_class in range(12):
        max_weight = max(max_weight, piece.pitch_class_weights[pitch_class])

    for pitch_class in range(12):
        presence = (held >> pitch_class & 1) + 2 * (started >> pitch_class & 1)
        proximity = (nearby >> pitch_class & 1) + (upcoming >> pitch_class & 1)
        is_bass = has_bass & (bass == pitch_class)
        features.harmony_classes[pitch_class] = 1 + presence + 4 * is_bass + 8 * proximity
        weight_class = int(8 * np.sqrt(piece.pitch_class_weights[pitch_class] / max_weight))
        features.scale_classes[pitch_class] = _FIRST_SCALE_CLASS + 1 + min(weight_class, 7)
        bass_interval = pitch_class - bass + 12 * (pitch_class < bass)
        features.bass_classes[pitch_class] = _FIRST_BASS_CLASS + (1 + bass_interval) * has_bass
        # A bit for each interval above it in the chord: unison, thirds, fourth, fifth and seventh.
        above = (chord << 12 | chord) >> pitch_class
        intervals = above & 1 | above >> 2 & 14 | above >> 3 & 16 | above >> 5 & 32
        features.chord_classes[pitch_class] = _FIRST_CHORD_CLASS + intervals


@compile_inline
def encode_anchors(
    piece: Any, history: NDArray, part_bars: NDArray, part: Any, position: Any, features: Any
) -> None:
    """Set `pitch` and the anchors, once the pointers and the recent pitches are set."""
    anchors = features.anchors
    features.pitch = ABSENT
    for index in range(_ANCHOR_COUNT):
        anchors[index] = ABSENT
    if position.kind == NOTE_ON and part.instrument < DRUM_KIT:
        features.pitch = position.number
        for age in range(RECENT_PITCH_COUNT):
            anchors[age] = features.recent_pitches[age]
        anchors[_SIBLING_ANCHOR] = features.pointers[NUMBER_FIELD * POINTER_COUNT + SIBLING]
        if piece.lookahead_first_bar == piece.bar + 1 <= piece.lookahead_last_bar:
            following = part_bars[piece.part_bar_indexes[get_ring_index(piece.bar + 1), piece.slot]]
            if following.note_count:
                anchors[_LOOKAHEAD_ANCHOR] = history[following.stop - following.note_count].number
    elif position.kind == PITCH_BEND and part.last_by_kind[PITCH_BEND]:
        last = history[part.last_by_kind[PITCH_BEND]]
        anchors[0] = last.number
        anchors[1] = _clip(2 * last.number - history[last.previous].number, 127)


@compile_inline
def _classify_step_ticks(
    classes: NDArray[np.uint8],
    counts: NDArray[np.uint8],
    first_tick: int,
    resolutions: tuple[Any, Any],
    aligned_tick: int,
) -> None:
    """Classify the ticks of one grid step, from `first_tick` on.

    A class combines the tick's entry in `counts`, how many of `resolutions` divide it, and whether
    it is `aligned_tick`.
    """
    phase = first_tick % PPQ
    for index in range(STEP_TICKS):
        count = counts[index]
        tick_class = np.int64(count >= 1) + np.int64(count >= 3) + np.int64(count >= 10)
        for resolution in resolutions:
            tick_class += 4 * (
                REFINED_RESOLUTIONS[resolution, np.uintp(phase + index)] == resolution
            )
        classes[index] = tick_class
    if 0 <= aligned_tick - first_tick < STEP_TICKS:
        classes[aligned_tick - first_tick] += 12


@compile_inline
def encode_timing_classes(
    piece: Any, history: NDArray, part: Any, position: Any, features: Any
) -> None:
    """Classify the offsets and a note's trims. Those at the last note's end are marked."""
    last_note = history[part.last_in_section[NOTE_SECTION]]
    last_end_tick = last_note.tick - piece.bar_start_tick + get_length_ticks(last_note)
    is_note = position.kind == NOTE_ON
    piece_resolution = np.uint8(piece.resolution)
    # Other kinds have no counts, so their `trim_classes`, which are all 0, serve instead.
    counts = part.offset_counts[:] if is_note else features.trim_classes[:]
    first_tick = position.grid_step * STEP_TICKS - HALF_STEP_TICKS
    resolutions = piece_resolution, np.uint8(part.onset_resolution * is_note)
    _classify_step_ticks(features.offset_classes, counts, first_tick, resolutions, last_end_tick)
    if is_note:
        first_tick = position.span * STEP_TICKS - HALF_STEP_TICKS
        counts = part.length_counts[first_tick & TABLE_SIZE - 1 :]
        resolutions = piece_resolution, np.uint8(part.length_resolution)
        aligned_length = last_end_tick - get_onset_ticks(position)
        _classify_step_ticks(features.trim_classes, counts, first_tick, resolutions, aligned_length)


@compile_inline
def encode_note_classes(piece: Any, part: Any, position: Any, features: Any) -> None:
    """Classify a note's spans by the grid step at which it would end, and its velocities."""
    # The beat strengths and the part's use of steps repeat in each bar. A copy of `MAX_GRID_STEPS`
    # is made at each bar line, and the next overwrites what is beyond its bar.
    periodic = piece.step_scratch
    stop_step = position.grid_step + SPAN_CLASS_COUNT
    for bar_start in range(0, stop_step, piece.bar_step_count):
        for step in range(MAX_GRID_STEPS):
            is_used = part.step_usage[step] > 0
            periodic[np.uintp(bar_start + step)] = _BEAT_STRENGTHS[step] + 4 * is_used
    tables, onset_step = piece.step_tables, np.int64(position.grid_step)
    for span in range(SPAN_CLASS_COUNT):
        end_step = np.uintp(onset_step + span)
        step_class = periodic[end_step]
        onset_class = step_class & _BEAT_MASK | 8 if tables[ONSET_COUNT, end_step] else step_class
        end_count = tables[END_COUNT, end_step]
        features.span_classes[span] = onset_class + 12 * (end_count > 0) + 12 * (end_count > 1)
    for velocity in range(128):
        count = part.velocity_counts[velocity]
        bit_length = 0
        for bit in range(8):
            bit_length += count >= 1 << bit
        features.value_classes[velocity] = bit_length
