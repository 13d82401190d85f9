"""Sketches: bottom-k samples of a piece's phrase hashes, used to find its other versions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_kernel
from ..tokens.events import DRUM_KIT
from ..tokens.notes import Notes
from .phrases import PhraseConfig, find_phrases

PHRASE_HASH_DTYPE = np.dtype([("hash", "<u4"), ("pitch_class", "u1"), ("cell", "u1")])
"""A phrase's hash, its first pitch class, and the time cell of its first occurrence, modulo 256."""
Sketch = NDArray[np.void]
"""`PHRASE_HASH_DTYPE` entries by ascending hash. A long piece keeps only its lowest hashes."""
TRUNCATED = 12
"""The `pitch_class` of the last entry of a sketch from which higher hashes were dropped."""

_CELL_SECONDS = 2
_MIN_SKETCH_SIZE, _MAX_SKETCH_SIZE = 64, 2048
_MAX_CORPUS_ENTRIES = 32_000_000
_TOP_VOICE_WITH_RHYTHM = PhraseConfig(
    by_channel=True, top_voice_only=True, with_rhythm=True,
    interval_count=7, min_distinct_intervals=4, sampling_modulus=2,
)  # fmt: skip
_TOP_VOICE = _TOP_VOICE_WITH_RHYTHM._replace(with_rhythm=False, interval_count=9)
_ALL_VOICES = PhraseConfig(
    by_channel=False, top_voice_only=False, with_rhythm=False,
    interval_count=10, min_distinct_intervals=5, sampling_modulus=4,
)  # fmt: skip
_CONFIGS = np.array([_TOP_VOICE_WITH_RHYTHM, _TOP_VOICE, _ALL_VOICES])
_PITCH_ONLY_CONFIGS = np.array([_TOP_VOICE, _ALL_VOICES])

# A sort key has a 32-bit hash, a 24-bit time cell and an 8-bit pitch class, from the top down.
_HASH_SHIFT, _CELL_SHIFT, _BYTE_MASK = np.uint64(32), np.uint64(8), np.uint64(255)
_MAX_CELL = 2**24 - 1


def get_max_sketch_size(piece_count: int) -> int:
    """Return the sketch size that bounds the memory of a corpus of `piece_count` pieces."""
    return max(_MIN_SKETCH_SIZE, min(_MAX_SKETCH_SIZE, _MAX_CORPUS_ENTRIES // max(piece_count, 1)))


def compute_sketch(notes: Notes, max_size: int = _MAX_SKETCH_SIZE) -> Sketch:
    """Return the sketch of `notes`, without drums, whose patterns unrelated songs share."""
    is_pitched = notes.instrument < DRUM_KIT
    columns = notes.start[is_pitched], notes.pitch[is_pitched], notes.channel[is_pitched]
    keys = _compute_sort_keys(*columns, _CONFIGS)
    keys.sort()
    return _build_sketch(keys, max_size)


def compute_melody_sketch(pitches: Sequence[int] | NDArray) -> Sketch:
    """Return the sketch of a monophonic sequence of `pitches` whose rhythm is unknown."""
    start = np.arange(len(pitches)) / 2
    zeros = np.zeros(len(pitches), np.int32)
    keys = _compute_sort_keys(start, np.array(pitches, np.int32), zeros, _PITCH_ONLY_CONFIGS)
    return _build_sketch(np.sort(keys), _MAX_SKETCH_SIZE)


@compile_kernel
def _compute_sort_keys(
    start: NDArray, pitch: NDArray, channel: NDArray, configs: NDArray
) -> NDArray[np.uint64]:
    """Return a sort key for each phrase of the notes."""
    phrases = find_phrases(start, pitch, channel, configs)
    keys = np.empty(len(phrases), np.uint64)
    for index, phrase in enumerate(phrases):
        cell = np.uint64(min(int(start[phrase.first_note] / _CELL_SECONDS), _MAX_CELL))
        high_hash_bits = phrase.hash >> _HASH_SHIFT << _HASH_SHIFT
        keys[index] = high_hash_bits | cell << _CELL_SHIFT | np.uint64(phrase.pitch % 12)
    return keys


@compile_kernel
def _build_sketch(sorted_keys: NDArray[np.uint64], max_size: int) -> Sketch:
    """Return the first occurrence of each of the `max_size` lowest hashes in `sorted_keys`."""
    sketch = np.empty(min(len(sorted_keys), max_size), PHRASE_HASH_DTYPE)
    size = 0
    for key in sorted_keys:
        if size and sketch[size - 1].hash == key >> _HASH_SHIFT:
            continue
        if size == max_size:
            sketch[size - 1].pitch_class = TRUNCATED
            break
        entry = sketch[size]
        entry.hash = key >> _HASH_SHIFT
        entry.cell = key >> _CELL_SHIFT & _BYTE_MASK
        entry.pitch_class = key & _BYTE_MASK
        size += 1
    return sketch[:size].copy()
