"""Scalar features of a piece, by which a corpus is described and filtered."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels.arrays import find_max_index, sum_values
from ..kernels.jit import compile_kernel
from ..tokens.events import DRUM_KIT
from ..tokens.notes import Notes
from ..tokens.piece import Tokens

MAX_COUNTED_GAP_SECONDS = 30.0
"""Only this much of a gap between onsets counts as playing time."""
MAX_VALID_GAP_SECONDS = 120.0
"""A longer gap between onsets indicates a corrupt file."""
GRIDS = (3, 4, 6, 8, 12)
"""The divisions of a quarter note to which music is commonly quantized."""
_PHASE_COUNT = 1536
_COSINES = np.cos(2 * np.pi * np.outer(GRIDS, np.arange(_PHASE_COUNT)) / _PHASE_COUNT)
"""A lookup table by grid and by position within a quarter note."""


class Features(NamedTuple):
    """The features that a dataset stores for each piece. An undefined feature is 0."""

    notes: int
    seconds: float
    """The time of the last channel message."""
    playing_seconds: float
    """`seconds`, with each gap between onsets capped at `MAX_COUNTED_GAP_SECONDS`."""
    longest_gap: float
    """The longest time without an onset, in seconds."""
    parts: int
    """The number of channels that have notes."""
    drums: float
    """The fraction of the notes that are drum notes."""
    density: float
    """Notes per second of playing time."""
    polyphony: float
    """The mean number of held pitched notes, over the time in which at least one is held."""
    lowest_pitch: int
    highest_pitch: int
    pitch_range: int
    grid: float
    """1 if every note starts on one of `GRIDS`, and about 0 if onsets ignore the file's beat."""
    unreleased: float
    """The fraction of the pitched notes that have no note-off."""


def compute_features(
    tokens: Tokens, notes: Notes | None = None, seconds: float | None = None
) -> Features:
    """Return the features of `tokens`, or of a subset of its `notes` that ends at `seconds`."""
    notes = tokens.notes() if notes is None else notes
    columns = notes.start, notes.end, notes.pitch, notes.channel, notes.instrument, notes.released
    seconds = tokens.duration() if seconds is None else float(seconds)
    return Features(*_compute_feature_values(*columns, notes.start_tick, int(tokens.ppq), seconds))


@compile_kernel
def compute_grid_alignment(ticks: NDArray[np.int64], ppq: int) -> NDArray[np.float64]:
    """Return, for each of `GRIDS`, the mean cosine of the phase of `ticks` on that grid."""
    cosine_sums = np.zeros(len(GRIDS))
    phases_per_tick = _PHASE_COUNT / ppq
    for tick in ticks:
        phase = np.uintp(tick * phases_per_tick + 0.5) % np.uintp(_PHASE_COUNT)
        for grid in range(len(GRIDS)):
            cosine_sums[grid] += _COSINES[grid, phase]
    for grid in range(len(GRIDS)):
        cosine_sums[grid] /= max(len(ticks), 1)
    return cosine_sums


@compile_kernel
def _compute_feature_values(
    start: NDArray,
    end: NDArray,
    pitch: NDArray,
    channel: NDArray,
    instrument: NDArray,
    released: NDArray,
    start_tick: NDArray,
    ppq: int,
    seconds: float,
) -> tuple:
    """Return the fields of `Features`, in order, from the columns of `Notes`."""
    note_count = len(start)
    playing_seconds = longest_gap = previous_onset = 0.0
    for note in range(note_count + 1):
        onset = start[note] if note < note_count else seconds
        playing_seconds += min(onset - previous_onset, MAX_COUNTED_GAP_SECONDS)
        longest_gap = max(longest_gap, onset - previous_onset)
        previous_onset = onset

    is_channel_used = np.zeros(256, np.int64)
    pitched_count = unreleased_count = 0
    lowest_pitch, highest_pitch = 127, 0
    note_seconds = sounding_seconds = latest_end = 0.0
    for note in range(note_count):
        is_channel_used[channel[note]] = 1
        if instrument[note] < DRUM_KIT:
            note_end = min(end[note], seconds)
            pitched_count += 1
            unreleased_count += not released[note]
            lowest_pitch = min(lowest_pitch, pitch[note])
            highest_pitch = max(highest_pitch, pitch[note])
            note_seconds += note_end - start[note]
            sounding_seconds += max(note_end - max(start[note], latest_end), 0.0)
            latest_end = max(latest_end, note_end)
    lowest_pitch = min(lowest_pitch, highest_pitch)

    channel_count = sum_values(is_channel_used)
    drums = (note_count - pitched_count) / max(note_count, 1)
    density = note_count / playing_seconds if playing_seconds else 0.0
    polyphony = note_seconds / sounding_seconds if sounding_seconds else 0.0
    alignments = compute_grid_alignment(start_tick, ppq)
    grid = max(alignments[find_max_index(alignments)], 0.0)
    unreleased = unreleased_count / max(pitched_count, 1)
    return (
        note_count, seconds, playing_seconds, longest_gap, channel_count, drums, density,
        polyphony, lowest_pitch, highest_pitch, highest_pitch - lowest_pitch, grid, unreleased,
    )  # fmt: skip
