"""Fingerprints that identify a piece in another key, tempo, PPQ or track order.

No hash can both ignore rounding, which merges close notes into chords, and depend on the order of
notes. A fingerprint therefore has two parts. Its `key` hashes the histogram of pitches relative to
the lowest, with drums counted separately. Its intervals, from `low` to `high`, locate a sample of
the notes within the piece. Copies have equal keys, and all of their intervals overlap.

pretty_midi drops notes with zero length or no note-off. A piece with such notes has a secondary
fingerprint, computed without them, after its primary one. Either may match.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from ..errors import DatasetError
from ..kernels.jit import compile_inline, compile_kernel
from ..tokens.events import DRUM_KIT, TEMPO
from ..tokens.notes import Notes
from ..tokens.piece import Tokens

_SAMPLE_COUNT = 24
FINGERPRINT_DTYPE = np.dtype(
    [
        ("key", "<u8"),
        ("split_hash", "<u8"),
        ("low", "<u2", _SAMPLE_COUNT),
        ("high", "<u2", _SAMPLE_COUNT),
    ]
)
"""`split_hash` draws the piece's split and is nearly always equal for copies. 0 marks a secondary
fingerprint. `low` and `high` are fractions of the piece, in units of 1 / `_MAX_WORD`."""

# Kernels write a fingerprint as 16-bit words. These are the word offsets of its fields.
_KEY_OFFSET, _SPLIT_HASH_OFFSET, _LOW_OFFSET, _HIGH_OFFSET = (
    field[1] // 2
    for field in FINGERPRINT_DTYPE.fields.values()  # type: ignore[union-attr]
)
_MAX_WORD = 0xFFFF
_PITCH_COUNT = 128
_CHANNEL_COUNT = 256
_MIN_DISTINCTIVE_CHANGES = 8
"""A histogram whose count changes this often between pitches is unlikely to match by chance."""
_MAX_TOLERANCE = 0.025
_RHYTHM_TOLERANCE = 0.004
"""How far a note may move in a copy, as a fraction of the piece."""
_RHYTHM_TOLERANCE_IN_GAPS = 0.15
"""The same limit as a fraction of the mean gap between notes. The smaller limit applies."""
_SORT_BUCKET_WIDTH = _MAX_WORD // 32
_HASH_MASK = 2**61 - 1
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_PROJECTION_BIAS = 0.318
"""Keeps the projections of evenly spaced notes away from integers, where the split hash changes."""
# These generate the pseudo-random weights of the two projections.
_WEIGHT_MULTIPLIER = 0.618034
_WEIGHT_AXIS_OFFSET = 31


def fingerprint(tokens: Tokens, notes: Notes | None = None) -> bytes:
    """Return the piece's fingerprint. Compare with `are_copies`: copies need not be equal."""
    notes = tokens.notes() if notes is None else notes
    primary = _compute_fingerprint(tokens, notes, slice(None))
    is_dropped = _find_dropped_notes(notes)
    if not 0 < is_dropped.sum() <= len(notes) // 2:  # Less than half of a piece is another piece.
        return primary.tobytes()
    secondary = _compute_fingerprint(tokens, notes, ~is_dropped)
    secondary["split_hash"] = 0
    return primary.tobytes() + secondary.tobytes()


def parse_fingerprints(fingerprints: Iterable[bytes]) -> NDArray[np.void]:
    """Return the primary and secondary `fingerprints` as one array of `FINGERPRINT_DTYPE`."""
    data = b"".join(fingerprints)
    if len(data) % FINGERPRINT_DTYPE.itemsize:
        raise DatasetError(
            f"fingerprints are damaged: each must be {FINGERPRINT_DTYPE.itemsize} bytes"
        )
    return np.frombuffer(data, FINGERPRINT_DTYPE)


def select_primary(fingerprints: NDArray[np.void]) -> NDArray[np.void]:
    """Return the primary `fingerprints`, one for each piece."""
    return fingerprints[fingerprints["split_hash"] != 0]


def has_notes(fingerprints: NDArray[np.void]) -> NDArray[np.bool_]:
    """Return, for each of `fingerprints`, whether its piece has a note."""
    return np.any(fingerprints["high"], axis=1)


def are_copies(fingerprints: Sequence[bytes], known: Sequence[bytes]) -> NDArray[np.bool_]:
    """Return, for each of `fingerprints`, whether its piece is a copy of one in `known`."""
    copy_ids = cluster_copies(parse_fingerprints([*fingerprints, *known]))
    return np.isin(copy_ids[: len(fingerprints)], copy_ids[len(fingerprints) :])


def cluster_copies(fingerprints: NDArray[np.void]) -> NDArray[np.int64]:
    """Return, for each piece, the index of the piece that represents all of its copies."""
    is_primary = fingerprints["split_hash"] != 0
    piece_indexes = np.cumsum(is_primary) - 1
    _, key_ids, key_counts = np.unique(fingerprints["key"], return_inverse=True, return_counts=True)
    candidates = np.flatnonzero(key_counts[key_ids] > 1)
    buckets = fingerprints["low"][candidates] // _SORT_BUCKET_WIDTH
    order = candidates[np.lexsort((*buckets.T, key_ids[candidates]))]
    # The two fingerprints of one piece start in the same set.
    _, first_indexes, inverse = np.unique(
        piece_indexes[order], return_index=True, return_inverse=True
    )
    parents = first_indexes[inverse]
    keys, low, high = (fingerprints[field][order] for field in ("key", "low", "high"))
    _merge_overlapping(keys, low, high, parents)
    copy_ids = np.arange(is_primary.sum(), dtype=np.int64)
    copy_ids[piece_indexes[order]] = piece_indexes[order[parents]]
    return copy_ids


def _compute_fingerprint(
    tokens: Tokens, notes: Notes, selection: slice | NDArray[np.bool_]
) -> NDArray[np.void]:
    """Return the fingerprint of `notes[selection]`, as an array of one element."""
    words = np.zeros(FINGERPRINT_DTYPE.itemsize // 2, np.uint16)
    initial_key = 0 if len(notes) else _hash_messages(*tokens.columns()[:3])
    columns = notes.start_tick[selection], notes.pitch[selection], notes.instrument[selection]
    _write_fingerprint(*columns, initial_key, words)
    return words.view(FINGERPRINT_DTYPE)


def _find_dropped_notes(notes: Notes) -> NDArray[np.bool_]:
    """Return a mask of the notes that pretty_midi drops: zero length, or no later note-off."""
    is_dropped = notes.released & (notes.end_tick == notes.start_tick)
    if not notes.released.all():
        key_ids = notes.channel * _PITCH_COUNT + notes.pitch
        last_note_off_rows = np.zeros(_CHANNEL_COUNT * _PITCH_COUNT, int)
        np.maximum.at(last_note_off_rows, key_ids[notes.released], notes.end_row[notes.released])
        is_dropped |= notes.row >= last_note_off_rows[key_ids]
    return is_dropped


@compile_inline
def _mix_hash(state: int, value: int) -> int:
    """Return the hash `state` updated with `value`. The result is never 0."""
    state = (state ^ value) * _HASH_MULTIPLIER & _HASH_MASK
    return (state ^ state >> 29) + 1


@compile_kernel
def _hash_messages(event: NDArray, data1: NDArray, data2: NDArray) -> int:
    """Return an order-independent hash of channel messages: the key of a piece without notes."""
    key = 0
    for row in range(len(event)):
        if event[row] < TEMPO:
            key += _mix_hash(int(event[row]), int(data1[row]) << 8 | int(data2[row])) >> 32
    return key


@compile_kernel
def _write_fingerprint(
    start_ticks: NDArray, pitches: NDArray, instruments: NDArray, key: int, words: NDArray
) -> None:
    """Write the fingerprint of notes in time order to `words`, continuing the hash `key`."""
    note_count = len(start_ticks)
    bins = np.empty(note_count, np.int64)  # The pitch, plus `_PITCH_COUNT` for drums.
    histogram = np.zeros(2 * _PITCH_COUNT, np.int64)
    for note in range(note_count):
        bins[note] = pitches[note] + _PITCH_COUNT * (instruments[note] >= DRUM_KIT)
        histogram[bins[note]] += 1

    change_count = 0
    for first_bin in range(0, 2 * _PITCH_COUNT, _PITCH_COUNT):
        lowest_bin = -1
        previous_count = 0
        for bin_index in range(first_bin, first_bin + _PITCH_COUNT):
            if histogram[bin_index]:
                lowest_bin = bin_index if lowest_bin < 0 else lowest_bin
                key = _mix_hash(key, histogram[bin_index] * _PITCH_COUNT + bin_index - lowest_bin)
                change_count += previous_count != 0 and previous_count != histogram[bin_index]
                previous_count = histogram[bin_index]

    # A counting sort by pitch and then time gives an order that retiming does not change.
    pitch_order = np.empty(note_count, np.int64)
    next_indexes = np.empty(2 * _PITCH_COUNT, np.int64)
    total = 0
    for bin_index in range(2 * _PITCH_COUNT):
        next_indexes[bin_index] = total
        total += histogram[bin_index]
    for note in range(note_count):
        pitch_order[next_indexes[bins[note]]] = note
        next_indexes[bins[note]] += 1

    projections = np.empty(2)
    projections[0] = projections[1] = _SAMPLE_COUNT * note_count + _PROJECTION_BIAS
    for sample in range(_SAMPLE_COUNT if note_count else 0):
        note = pitch_order[(2 * sample + 1) * note_count // (2 * _SAMPLE_COUNT)]
        if change_count >= _MIN_DISTINCTIVE_CHANGES:
            # The note indexes of the sample's chord are enough, and they survive rubato.
            first = last = note
            while first > 0 and start_ticks[first - 1] == start_ticks[note]:
                first -= 1
            while last + 1 < note_count and start_ticks[last + 1] == start_ticks[note]:
                last += 1
            low = first / note_count - _MAX_TOLERANCE
            high = last / note_count + _MAX_TOLERANCE
        else:
            # Grooves, loops and short tunes differ only in rhythm, so allow little but rounding.
            span_ticks = max(start_ticks[note_count - 1] - start_ticks[0], 1)
            position = (start_ticks[note] - start_ticks[0]) / span_ticks
            # The error accumulates if each delta was rounded separately.
            rounding_error = (1 + note_count**0.5 / 4) / span_ticks
            rhythm_tolerance = min(_RHYTHM_TOLERANCE_IN_GAPS / note_count, _RHYTHM_TOLERANCE)
            tolerance = min(rhythm_tolerance + rounding_error, _MAX_TOLERANCE)
            low = position - tolerance
            high = position + tolerance
            for axis in range(2):
                weight = (sample + _WEIGHT_AXIS_OFFSET * axis) ** 2 * _WEIGHT_MULTIPLIER % 2 - 1
                projections[axis] += position * note_count * weight
        words[_LOW_OFFSET + sample] = int(max(low, 0.0) * _MAX_WORD)
        words[_HIGH_OFFSET + sample] = int(min(high, 1.0) * _MAX_WORD)

    # Two random projections of the positions, quantized to the mean gap between notes, give
    # different split hashes to pieces that share a key.
    split_hash = _mix_hash(_mix_hash(_mix_hash(key, int(projections[0])), int(projections[1])), 0)
    for word in range(4):
        words[_KEY_OFFSET + word] = key >> 16 * word & _MAX_WORD
        words[_SPLIT_HASH_OFFSET + word] = split_hash >> 16 * word & _MAX_WORD


@compile_inline
def _find_root(parents: NDArray, index: int) -> int:
    while parents[index] != index:
        parents[index] = parents[parents[index]]
        index = parents[index]
    return index


@compile_inline
def _are_overlapping(
    low: NDArray, high: NDArray, index: int, other_low: NDArray, other_high: NDArray, other: int
) -> bool:
    """Return whether each interval of row `index` overlaps that of row `other`."""
    for sample in range(_SAMPLE_COUNT):
        if (
            other_low[other, sample] > high[index, sample]
            or low[index, sample] > other_high[other, sample]
        ):
            return False
    return True


@compile_kernel
def _merge_overlapping(keys: NDArray, low: NDArray, high: NDArray, parents: NDArray) -> None:
    """Merge matching fingerprints in the union-find `parents`, and leave each pointing at its root.

    The inputs are sorted by key, with similar intervals adjacent. As in a Fenwick tree, index `i`
    starts a block of `i & -i` fingerprints. A search skips a block whose bounding intervals it
    misses or whose set it is already in, which avoids quadratic time when many share a key.
    """
    count = len(keys)
    block_low, block_high = low.copy(), high.copy()
    is_single_set = np.zeros(count, np.uint8)  # For the block that starts at each index.
    for index in range(count - 1, -1, -1):
        other = index + 1
        while other < count and keys[other] == keys[index]:
            is_merged = is_single_set[other] and (
                _find_root(parents, other) == _find_root(parents, index)
            )
            if is_merged or not _are_overlapping(low, high, index, block_low, block_high, other):
                other += other & -other
                continue
            if _are_overlapping(low, high, index, low, high, other):
                parents[_find_root(parents, index)] = _find_root(parents, other)
            other += 1

        is_single_set[index] = 1
        child = index + 1
        while child < min(index + (index & -index), count):
            is_same_set = _find_root(parents, child) == _find_root(parents, index)
            is_single_set[index] &= is_single_set[child] & is_same_set
            for sample in range(_SAMPLE_COUNT):
                block_low[index, sample] = min(block_low[index, sample], block_low[child, sample])
                block_high[index, sample] = max(
                    block_high[index, sample], block_high[child, sample]
                )
            child += child & -child
    for index in range(count):
        parents[index] = _find_root(parents, index)
