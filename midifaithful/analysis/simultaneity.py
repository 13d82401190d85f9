"""Compares each pitched note with the notes that are held at its onset.

"At the onset" means `CHORD_SECONDS` after it, which includes the rest of a loosely played chord
and excludes the overlap of legato notes. Intervals are taken modulo the octave.
"""

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_kernel
from ..tokens.notes import Notes
from .phrases import CHORD_SECONDS


def find_clashes(notes: Notes) -> NDArray[np.bool_]:
    """Return, for each of `notes`, whether it starts a semitone from an earlier note that is held.

    Of notes with equal onsets the lower is earlier, so row order has no effect.
    """
    order = np.lexsort((notes.pitch, notes.start))
    has_clash = np.empty(len(notes), np.bool_)
    has_clash[order] = _find_clashes(notes.start[order], notes.end[order], notes.pitch[order] % 12)
    return has_clash


def count_intervals_between_channels(notes: Notes) -> NDArray[np.int64]:
    """Return (channel, 12) counts of the intervals from a channel's notes up to other channels.

    There is a row for each distinct channel of `notes`, which must be in onset order.
    """
    channels, channel_indexes = np.unique(notes.channel, return_inverse=True)
    counts = np.zeros((len(channels), 12), np.int64)
    _count_intervals(notes.start, notes.end, notes.pitch % 12, channel_indexes, counts)
    return counts


@compile_kernel
def _find_clashes(start: NDArray, end: NDArray, pitch_class: NDArray) -> NDArray[np.bool_]:
    has_clash = np.empty(len(start), np.bool_)
    latest_ends = np.full(12, -np.inf)
    for note in range(len(start)):
        below, above = (pitch_class[note] + 11) % 12, (pitch_class[note] + 1) % 12
        has_clash[note] = max(latest_ends[below], latest_ends[above]) > start[note] + CHORD_SECONDS
        latest_ends[pitch_class[note]] = max(latest_ends[pitch_class[note]], end[note])
    return has_clash


@compile_kernel
def _count_intervals(
    start: NDArray, end: NDArray, pitch_class: NDArray, channel: NDArray, counts: NDArray
) -> None:
    """Add to `counts[channel, interval]` for each note and each pitch class held elsewhere."""
    latest_ends = np.full(counts.shape, -np.inf)
    next_note = 0
    for note in range(len(start)):
        time = start[note] + CHORD_SECONDS
        while next_note < len(start) and start[next_note] <= time:
            cell = channel[next_note], pitch_class[next_note]
            latest_ends[cell] = max(latest_ends[cell], end[next_note])
            next_note += 1
        for other_channel in range(len(counts)):
            if other_channel != channel[note]:
                for interval in range(12):
                    held_until = latest_ends[other_channel, (pitch_class[note] + interval) % 12]
                    counts[channel[note], interval] += held_until > time
