"""Finds the positions of a view that encode each note of a piece."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .controllers import ALL_SOUND_OFF
from .events import CONTROL_CHANGE, NOTE_OFF, NOTE_ON
from .piece import Tokens
from .positions import CHANNEL, KIND, NUMBER, positions_of
from .views import View, ViewFamily

NO_POSITION = -1


class NoteAlignment(NamedTuple):
    """Indexes into a piece's positions in a view, with one entry for each of `tokens.notes()`."""

    onset_positions: NDArray[np.int64]
    """The position that starts the note."""
    release_positions: NDArray[np.int64]
    """The separate position that ends the note, or `NO_POSITION`."""
    pitch_field: str
    """The field that holds the pitch at an onset position."""


def align_notes(tokens: Tokens, view: View) -> NoteAlignment:
    """Return the positions of `view` that encode each of `tokens.notes()`."""
    return _ALIGNERS[view.family](tokens, view)


def _align_to_rows(tokens: Tokens, view: View) -> NoteAlignment:
    """Align notes to a row view, which keeps all note-ons and note-offs in their order."""
    notes = tokens.notes()
    view_events = view.apply(tokens).event
    view_note_offs = np.flatnonzero(view_events == NOTE_OFF)
    note_off_rows = np.flatnonzero(tokens.event == NOTE_OFF)
    if len(view_note_offs) > len(note_off_rows):
        # A view without channel mode messages adds a note-off for each note that one of them ends.
        is_mode_message = (tokens.event == CONTROL_CHANGE) & (tokens.data1 >= ALL_SOUND_OFF)
        implied_rows = notes.end_row[is_mode_message[notes.end_row]]
        note_off_rows = np.sort(np.append(note_off_rows, implied_rows))
    release_positions = np.full(len(notes), NO_POSITION)
    note_off_ranks = note_off_rows.searchsorted(notes.end_row[notes.released])
    release_positions[notes.released] = view_note_offs[note_off_ranks]
    return NoteAlignment(np.flatnonzero(view_events == NOTE_ON), release_positions, "data1")


def _align_to_bars(tokens: Tokens, _view: View) -> NoteAlignment:
    """Align notes to the bars view, in which one position holds a complete note.

    The view reorders notes, but those of one channel and pitch keep their order. So a stable sort
    by channel and pitch puts the notes and the note positions in the same sequence.
    """
    notes = tokens.notes()
    positions = positions_of(tokens)
    note_positions = np.flatnonzero(positions[:, KIND] == NOTE_ON)
    order = np.lexsort((positions[note_positions, NUMBER], positions[note_positions, CHANNEL]))
    onset_positions = np.empty_like(note_positions)
    onset_positions[np.lexsort((notes.pitch, notes.channel))] = note_positions[order]
    return NoteAlignment(onset_positions, np.full(len(notes), NO_POSITION), "number")


_ALIGNERS: dict[ViewFamily, Callable[[Tokens, View], NoteAlignment]] = {
    ViewFamily.ROWS: _align_to_rows,
    ViewFamily.BARS: _align_to_bars,
}
