"""Tracks which notes a model wrote over several edits, and extracts them."""

import numpy as np
from numpy.typing import NDArray

from ..tokens.events import NOTE_OFF, NOTE_ON, POLYTOUCH, TEMPO
from ..tokens.notes import Notes
from ..tokens.piece import Tokens


def accumulate_new_notes(
    previous: Notes, was_new: NDArray[np.bool_], notes: Notes, is_new: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return which of `notes` are new, either in this edit or as one of the `previous` notes.

    An edit that removes no note may move them all, as an insertion does, but keeps their order.
    Any other edit leaves the notes that it keeps at their ticks.
    """
    accumulated = is_new.copy()
    if np.count_nonzero(~is_new) == len(previous):
        accumulated[~is_new] = was_new
    else:
        accumulated |= np.isin(_encode_onsets(notes), _encode_onsets(previous[was_new]))
    return accumulated


def extract_notes(tokens: Tokens, is_kept: NDArray[np.bool_]) -> Tokens:
    """Return `tokens` with only the notes in `is_kept`, a mask of `tokens.notes()`.

    They keep their ticks, tracks, programs, controllers, tempos and meters.
    """
    notes = tokens.notes()[is_kept]
    is_removed = np.isin(tokens.event, (NOTE_ON, NOTE_OFF, POLYTOUCH))
    is_removed |= (tokens.event < TEMPO) & ~np.isin(tokens.channel, notes.channel)
    is_removed[notes.row] = is_removed[notes.end_row[notes.released]] = False
    return tokens.edit(remove=is_removed)


def _encode_onsets(notes: Notes) -> NDArray[np.int64]:
    return notes.start_tick << 15 | notes.channel << 7 | notes.pitch
