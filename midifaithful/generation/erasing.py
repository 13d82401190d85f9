"""Removes the notes that an infill replaces, with their pitch bends."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ..tokens.events import PITCH_BEND
from ..tokens.notes import Notes
from ..tokens.piece import Tokens
from ..tokens.repairs import CENTERED_BEND_BYTES
from .splicing import Part, convert_to_edit_rows


def erase_notes(
    song: Tokens, notes: Notes, erased_notes: Notes, parts: Sequence[Part], start: int, stop: int
) -> Tokens:
    """Return `song` without `erased_notes`, and without the bends of `parts` between two ticks.

    `notes` are all of the song's notes. Bends apply to a channel, so they stay wherever a kept note
    of the channel sounds. Where bends are removed, the bend is centred, and is restored afterwards.
    """
    ticks, tracks = song.absolute_ticks(), song.track
    is_removed = np.zeros(len(song), bool)
    is_removed[erased_notes.row] = True
    is_removed[erased_notes.end_row[erased_notes.released]] = True
    kept_notes = notes[~is_removed[notes.row]]
    added_rows, added_tracks = [], []
    for channel in sorted({part.channel for part in parts}):
        bend_rows = np.flatnonzero((song.event == PITCH_BEND) & (song.channel == channel))
        selected_tracks = [part.track for part in parts if part.channel == channel]
        is_selected = np.isin(tracks[bend_rows], selected_tracks)
        channel_notes = kept_notes[kept_notes.channel == channel]
        for gap_start, gap_stop in _find_gaps(channel_notes, start, stop):
            first, last = ticks[bend_rows].searchsorted([gap_start, gap_stop])
            removed_rows = bend_rows[first:last][is_selected[first:last]]
            if not len(removed_rows):
                continue
            is_removed[removed_rows] = True
            changes = []
            if _get_final_bend(song, bend_rows[:first]) != CENTERED_BEND_BYTES:
                changes.append((gap_start, CENTERED_BEND_BYTES))
            final_bend = _get_final_bend(song, bend_rows[:last])
            if final_bend != CENTERED_BEND_BYTES or not is_selected[first:last].all():
                changes.append((gap_stop - 1, final_bend))
            for tick, bend in changes:
                added_rows.append(
                    (PITCH_BEND, *bend, channel, song.instrument[removed_rows[0]], tick)
                )
                added_tracks.append(tracks[removed_rows[0]])
    rows, row_tracks = convert_to_edit_rows(added_rows, added_tracks)
    return song.edit(remove=is_removed, add=rows, track=row_tracks)


def _get_final_bend(song: Tokens, bend_rows: NDArray[np.int64]) -> tuple[int, int]:
    """Return the data bytes of the bend that is in force after the row indexes `bend_rows`."""
    if not len(bend_rows):
        return CENTERED_BEND_BYTES
    return song.data1[bend_rows[-1]], song.data2[bend_rows[-1]]


def _find_gaps(notes: Notes, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Return the tick ranges between `start` and `stop` in which none of `notes` sounds."""
    notes = notes[(notes.start_tick < stop) & (notes.sounding_end_tick > start)]
    gap_starts = np.maximum.accumulate(np.append(start, notes.sounding_end_tick))
    gaps = zip(gap_starts.tolist(), [*notes.start_tick.tolist(), stop], strict=True)
    return ((gap_start, gap_stop) for gap_start, gap_stop in gaps if gap_start < gap_stop)
