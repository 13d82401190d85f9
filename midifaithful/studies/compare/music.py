"""The scored content of a piece, on the time base of the original file."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...codec.texts import read_text_events
from ...tokens.events import BEND_CENTRE, CONTROL_CHANGE, DRUM_KIT, PITCH_BEND
from ...tokens.piece import Tokens

ONSET, END, PITCH, VELOCITY, PROGRAM = range(5)
"""The columns of `Music.notes`. All drum kits count as one program, 128."""


class Music(NamedTuple):
    """Arrays whose first column is a time in the original's ticks, not yet rounded."""

    notes: NDArray[np.float64]
    controllers: NDArray[np.float64]
    """Time, controller and value."""
    bends: NDArray[np.float64]
    """Time and value, from -8192 to 8191."""
    tempos: NDArray[np.float64]
    """Time and quarter notes a minute."""
    texts: list[bytes]


def stack_columns(*columns: ArrayLike) -> NDArray[np.float64]:
    """Stack `columns` into an (N, len(columns)) array. A scalar is broadcast to its column."""
    return np.stack(np.broadcast_arrays(*columns), axis=1, dtype=np.float64)


def extract_music(tokens: Tokens, times: NDArray) -> Music:
    """Return the scored content of `tokens`, given `times`, the time of each row.

    An unreleased note ends at the last note row.
    """
    notes, tempo_map = tokens.notes(), tokens.tempo_map()
    last_note_row = np.append(notes.row, notes.end_row[notes.released]).max(initial=0)
    ends = times[np.minimum(notes.end_row, last_note_row)]
    program = np.minimum(notes.instrument, DRUM_KIT)
    data1, data2 = tokens.data1.astype(np.int64), tokens.data2.astype(np.int64)
    return Music(
        notes=stack_columns(times[notes.row], ends, notes.pitch, notes.velocity, program),
        controllers=stack_columns(times, data1, data2)[tokens.event == CONTROL_CHANGE],
        bends=stack_columns(times, (data2 << 7 | data1) - BEND_CENTRE)[tokens.event == PITCH_BEND],
        tempos=stack_columns(times[tempo_map.rows[1:]], 6e7 / tempo_map.tempos[1:]),
        texts=[text.data for text in read_text_events(tokens) if text.data],
    )


def compute_note_keys(notes: NDArray) -> NDArray:
    """Return a key for each note that is unique to its program and pitch."""
    return notes[:, PROGRAM] * 128 + notes[:, PITCH]


def sort_notes(notes: NDArray) -> NDArray:
    """Sort `notes` by program, pitch and onset, and sort the ends of each pitch separately.

    MIDI does not specify which note-off ends which of two overlapping notes, so this makes all
    pairings compare equal.
    """
    ordered = notes[np.lexsort((notes[:, VELOCITY], notes[:, ONSET], compute_note_keys(notes)))]
    ordered[:, END] = notes[np.lexsort((notes[:, END], compute_note_keys(notes))), END]
    return ordered
