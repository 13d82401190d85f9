"""Phrases: n-grams of pitch intervals, hashed so that they are invariant to key and tempo."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel

CHORD_SECONDS = 0.035
"""Notes whose onsets lie this close together form a chord, which is read from the bottom up."""
ALL_CHANNELS = -1

PHRASE_DTYPE = np.dtype(
    [
        ("hash", "u8"),
        ("first_note", "i4"),
        ("last_note", "i4"),
        ("channel", "i2"),
        ("pitch", "i1"),
        ("is_top_voice", "?"),
    ]
)
"""`first_note` and `last_note` index the earliest notes of the phrase's first and last chords.
`pitch` is its first pitch. `channel` is `ALL_CHANNELS` if the channels were merged."""

_CHANNEL_COUNT = 256
_LONGER_GAP_RATIO, _SHORTER_GAP_RATIO = 1.25, 0.8
# A symbol has an interval plus 128 in its low byte, and the rhythm flags above it.
_INTERVAL_MASK, _LONGER_GAP_FLAG, _SHORTER_GAP_FLAG = 255, 256, 512
_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)
_HASH_BASE_INVERSE = np.uint64(pow(int(_HASH_BASE), -1, 2**64))
_MIX_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_PITCH, _CHORD_NOTE = range(2)
"""The columns of a pitch sequence. `_CHORD_NOTE` indexes the earliest note of the pitch's chord."""


class PhraseConfig(NamedTuple):
    """How notes are flattened into a pitch sequence, and which of its n-grams are kept."""

    by_channel: bool
    """Whether each channel is a sequence of its own."""
    top_voice_only: bool
    """Whether only the highest note of each chord is read."""
    with_rhythm: bool
    """Whether the hash covers each inter-onset gap as longer than the last, shorter, or equal."""
    interval_count: int
    min_distinct_intervals: int
    """Excludes scales, trills and most arpeggios."""
    sampling_modulus: int = 1
    """A power of two. Only phrases whose hash is a multiple of it are kept."""


def extract_phrases(
    start: NDArray[np.float64], pitch: NDArray, channel: NDArray, configs: Sequence[PhraseConfig]
) -> NDArray[np.void]:
    """Return the `PHRASE_DTYPE` records of notes that are sorted by `start`, in seconds."""
    pitch, channel = np.array([pitch, channel], np.int32)
    return find_phrases(np.ascontiguousarray(start), pitch, channel, np.array(configs, np.int64))


@compile_kernel
def find_phrases(start: NDArray, pitch: NDArray, channel: NDArray, configs: NDArray) -> NDArray:
    """Implement `extract_phrases`. Each row of `configs` has the fields of a `PhraseConfig`."""
    note_count = len(start)
    # A counting sort, after which channel c has notes_by_channel[offsets[c]:offsets[c + 1]].
    offsets = np.zeros(_CHANNEL_COUNT + 2, np.int64)
    for note in range(note_count):
        offsets[channel[note] + 2] += 1
    for index in range(2, len(offsets)):
        offsets[index] += offsets[index - 1]
    notes_by_channel = np.empty(note_count, np.int64)
    for note in range(note_count):
        notes_by_channel[offsets[channel[note] + 1]] = note
        offsets[channel[note] + 1] += 1

    all_notes = np.arange(note_count)
    phrases = np.empty(note_count * len(configs), PHRASE_DTYPE)
    phrase_count = 0
    sequence = np.empty((note_count, 2), np.int64)
    symbols = np.empty(note_count, np.int64)
    for config in configs:
        by_channel, top_voice_only, _, interval_count, _, _ = config
        for group in range(_CHANNEL_COUNT if by_channel else 1):
            channel_notes = notes_by_channel[offsets[group] : offsets[group + 1]]
            notes = channel_notes if by_channel else all_notes
            if len(notes) <= interval_count:
                continue
            length = _flatten_chords(start, pitch, notes, top_voice_only, sequence)
            output = phrases[phrase_count:]
            new_count = _hash_ngrams(start, sequence[:length], config, symbols, output)
            for phrase in output[:new_count]:
                phrase.channel = group if by_channel else ALL_CHANNELS
                phrase.is_top_voice = top_voice_only
            phrase_count += new_count
    return phrases[:phrase_count]


@compile_inline
def _flatten_chords(
    start: NDArray, pitch: NDArray, notes: NDArray, top_voice_only: int, sequence: NDArray
) -> int:
    """Write the pitches of `notes` to `sequence`, without immediate repeats; return its length."""
    length = position = 0
    while position < len(notes):
        chord_note = notes[position]
        chord_start = length
        while position < len(notes) and start[notes[position]] - start[chord_note] <= CHORD_SECONDS:
            new_pitch = pitch[notes[position]]
            position += 1
            if top_voice_only and length > chord_start:
                sequence[chord_start, _PITCH] = max(sequence[chord_start, _PITCH], new_pitch)
                continue
            # Insertion sort within the chord, which drops duplicate pitches.
            index = length
            while index > chord_start and sequence[index - 1, _PITCH] > new_pitch:
                index -= 1
            if index == chord_start or sequence[index - 1, _PITCH] != new_pitch:
                for higher in range(length, index, -1):
                    sequence[higher, _PITCH] = sequence[higher - 1, _PITCH]
                sequence[index, _PITCH] = new_pitch
                sequence[length, _CHORD_NOTE] = chord_note
                length += 1
        if chord_start and sequence[chord_start, _PITCH] == sequence[chord_start - 1, _PITCH]:
            length -= 1
            for index in range(chord_start, length):
                sequence[index, _PITCH] = sequence[index + 1, _PITCH]
    return length


@compile_inline
def _hash_ngrams(
    start: NDArray, sequence: NDArray, config: NDArray, symbols: NDArray, phrases: NDArray
) -> int:
    """Write the n-grams of `sequence` that `config` keeps to `phrases`; return their count.

    `symbols` is scratch memory. The hash is a polynomial rolling hash, mixed at the end.
    """
    _, top_voice_only, with_rhythm, interval_count, min_distinct_intervals, modulus = config
    outgoing_power = np.uint64(1)
    for _ in range(interval_count):
        outgoing_power *= _HASH_BASE
    leading_power = outgoing_power * _HASH_BASE_INVERSE
    rolling_hash = np.uint64(0)
    previous_gap = 1.0
    phrase_count = 0
    for last in range(1, len(sequence)):
        symbols[last] = sequence[last, _PITCH] - sequence[last - 1, _PITCH] + 128
        if with_rhythm:
            gap = start[sequence[last, _CHORD_NOTE]] - start[sequence[last - 1, _CHORD_NOTE]]
            symbols[last] += _LONGER_GAP_FLAG * (gap > _LONGER_GAP_RATIO * previous_gap)
            symbols[last] += _SHORTER_GAP_FLAG * (gap < _SHORTER_GAP_RATIO * previous_gap)
            previous_gap = gap
        rolling_hash = rolling_hash * _HASH_BASE + np.uint64(symbols[last])
        first = last - interval_count
        if first < 0:
            continue
        rolling_hash -= np.uint64(symbols[first]) * outgoing_power if first else np.uint64(0)
        # The first symbol's rhythm flags refer to a gap before the phrase, so remove them.
        raw_hash = rolling_hash - np.uint64(symbols[first + 1] & ~_INTERVAL_MASK) * leading_power
        mixed = (raw_hash ^ raw_hash >> np.uint64(31) ^ np.uint64(top_voice_only)) * _MIX_MULTIPLIER
        mixed ^= mixed >> np.uint64(29)
        if mixed & np.uint64(modulus - 1):
            continue
        interval_bitset = distinct_count = 0
        for symbol in symbols[first + 1 : last + 1]:
            distinct_count += ~interval_bitset >> (symbol & 63) & 1
            interval_bitset |= 1 << (symbol & 63)
        # Branch-free: a phrase that is not counted is overwritten by the next one.
        phrase = phrases[phrase_count]
        phrase.hash = mixed
        phrase.pitch = sequence[first, _PITCH]
        phrase.first_note = sequence[first, _CHORD_NOTE]
        phrase.last_note = sequence[last, _CHORD_NOTE]
        phrase_count += distinct_count >= min_distinct_intervals
    return phrase_count
