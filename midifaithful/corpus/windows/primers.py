"""`Primer`: how a training piece begins. Generation without a prompt starts from one."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...analysis.controls import PART_BAR_DTYPE, UNSPECIFIED
from ...tokens.events import NOTE_OFF, NOTE_ON
from ...tokens.row_columns import (
    CHANNEL,
    COLUMN_COUNT,
    DATA1,
    DATA2,
    DELTA_TICKS,
    EVENT,
    INSTRUMENT,
    Rows,
)

ARRANGEMENT_BARS = 8
_MESSAGE_FIELDS = {"pitch": DATA1, "velocity": DATA2, "channel": CHANNEL, "instrument": INSTRUMENT}
PRIMER_NOTE_DTYPE = np.dtype(
    [(name, np.int64) for name in (*_MESSAGE_FIELDS, "gap_ticks", "length_ticks")]
)
"""`gap_ticks` is the time since the previous onset of the note's part."""


class Primer(NamedTuple):
    """The setup of a piece, an outline of its music, and its labels."""

    setup_rows: Rows = np.zeros((0, COLUMN_COUNT), np.int64)
    """Tempo, meter, programs and controllers, all at tick 0."""
    notes: NDArray[np.void] = np.zeros(0, PRIMER_NOTE_DTYPE)
    """In a view of rows, the first notes. Format 2 has a sample of each part's in `bars`."""
    label_classes: NDArray[np.int16] = np.zeros(0, np.int16)
    arrangement: NDArray[np.void] = np.zeros(0, PART_BAR_DTYPE)
    """In the `bars` view, the controls of each part-bar in up to `ARRANGEMENT_BARS` bars."""
    bar_steps: int = 0
    """The length of those bars in grid steps."""
    key: int = UNSPECIFIED

    @classmethod
    def from_stored_rows(cls, rows: Rows) -> Self:
        """Parse the result of `to_stored_rows`. A note-on may lack its note-off."""
        note_ons = np.flatnonzero(rows[:, EVENT] == NOTE_ON)
        notes = np.zeros(len(note_ons), PRIMER_NOTE_DTYPE)
        for name, column in _MESSAGE_FIELDS.items():
            notes[name] = rows[note_ons, column]
        notes["gap_ticks"] = rows[note_ons, DELTA_TICKS]
        next_rows = rows.take(note_ons + 1, axis=0, mode="clip")
        notes["length_ticks"] = next_rows[:, DELTA_TICKS] * (next_rows[:, EVENT] == NOTE_OFF)
        return cls(rows[rows[:, EVENT] > NOTE_OFF], notes)

    def to_stored_rows(self) -> Rows:
        """Return the checkpoint form: the setup, then a note-on and a note-off for each note."""
        note_ons = self.make_note_on_rows()
        note_offs = note_ons.copy()
        note_offs[:, EVENT], note_offs[:, DELTA_TICKS] = NOTE_OFF, self.notes["length_ticks"]
        pairs = np.stack((note_ons, note_offs), axis=1).reshape(-1, COLUMN_COUNT)
        return np.concatenate((self.setup_rows, pairs))

    def make_note_on_rows(self) -> Rows:
        """Return a note-on row for each of `notes`."""
        rows = np.full((len(self.notes), COLUMN_COUNT), NOTE_ON, np.int64)
        for name, column in _MESSAGE_FIELDS.items():
            rows[:, column] = self.notes[name]
        rows[:, DELTA_TICKS] = self.notes["gap_ticks"]
        return rows
