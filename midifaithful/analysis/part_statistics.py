"""Groups notes into parts, one for each (track, channel), and sums what tells their roles apart."""

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel

PART_STATISTICS = np.dtype([(name, np.int64) for name in (
    "track",
    "channel",
    "instrument",  # That of the majority of the notes.
    "note_count",
    "onset_count",  # Notes that start together share one onset.
    "pitch_sum",
    "velocity_sum",
    "active_ticks",  # The time between onsets, counting at most _MAX_ACTIVE_QUARTERS for each.
    "overlap_count",  # Notes that start with the previous one, or over an eighth before its end.
    "step_count",  # Onsets 1 to 4 semitones from the previous note.
    "leap_count",  # Onsets more than 7 semitones from the previous note.
    # The state of the scan.
    "instrument_votes",
    "last_onset",
    "last_end",
    "last_pitch",
)])  # fmt: skip
_MAX_ACTIVE_QUARTERS = 2
_MAX_PAIR_COUNT = 2**14


def index_parts(
    tracks: NDArray[np.int32], channels: NDArray[np.int32]
) -> tuple[NDArray[np.uint32], int]:
    """Return each note's index among the sorted (track, channel) pairs, and their count."""
    part_indexes, part_count = _rank_pairs(tracks, channels)
    if part_count < 0:
        pairs, inverse = np.unique(tracks * 256 + channels, return_inverse=True)
        return inverse.astype(np.uint32), len(pairs)
    return part_indexes, part_count


@compile_kernel
def _rank_pairs(
    tracks: NDArray[np.int32], channels: NDArray[np.int32]
) -> tuple[NDArray[np.uint32], int]:
    """`index_parts` by a table of all pairs. The count is -1 above `_MAX_PAIR_COUNT` pairs."""
    last_track = last_channel = np.int32(0)
    for note in range(len(tracks)):
        last_track, last_channel = max(last_track, tracks[note]), max(last_channel, channels[note])
    pair_count = (last_track + 1) * (last_channel + 1)
    part_indexes, part_count = np.empty(len(tracks), np.uint32), 0
    if pair_count > _MAX_PAIR_COUNT:
        return part_indexes, -1
    ranks = np.zeros(pair_count, np.uint32)
    for note in range(len(tracks)):
        part_indexes[note] = tracks[note] * (last_channel + 1) + channels[note]
        ranks[part_indexes[note]] = 1
    for pair in range(len(ranks)):
        ranks[pair], part_count = part_count, part_count + ranks[pair]
    for note in range(len(tracks)):
        part_indexes[note] = ranks[part_indexes[note]]
    return part_indexes, part_count


@compile_inline
def add_note(
    part: np.void, instrument: int, pitch: int, velocity: int, start: int, end: int, ppq: int
) -> None:
    """Add a note to `part`, a `PART_STATISTICS` record. Notes must come in order of onset."""
    if part["note_count"] == 0:
        part["last_onset"], part["last_pitch"] = start - ppq, pitch
    if part["instrument_votes"] == 0:  # Boyer and Moore's majority vote.
        part["instrument"] = instrument
    part["instrument_votes"] += 1 if part["instrument"] == instrument else -1
    gap, interval = start - part["last_onset"], abs(pitch - part["last_pitch"])
    is_onset = 12 * gap > ppq
    part["note_count"] += 1
    part["onset_count"] += is_onset
    part["pitch_sum"] += pitch
    part["velocity_sum"] += velocity
    part["active_ticks"] += is_onset * min(gap, _MAX_ACTIVE_QUARTERS * ppq)
    part["overlap_count"] += (12 * gap <= ppq) | (2 * (part["last_end"] - start) > ppq)
    part["step_count"] += is_onset & (interval >= 1) & (interval <= 4)
    part["leap_count"] += is_onset & (interval > 7)
    part["last_onset"] += is_onset * gap
    part["last_end"], part["last_pitch"] = end, pitch
