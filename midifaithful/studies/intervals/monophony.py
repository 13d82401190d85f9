"""Extracts a melody from timed notes, and rejects polyphony."""

import numpy as np
from numpy.typing import NDArray

from ...errors import DatasetError
from ...tokens.piece import Tokens
from .folds import PITCH_COUNT, Melody

START, END, PITCH = range(3)
"""The columns of the notes that `build_melody` takes."""
_SIMULTANEOUS_SECONDS = 0.025
_LEGATO_SECONDS = 0.1


def extract_melody(tokens: Tokens) -> Melody:
    """Return the pitches of a monophonic piece, ignoring drums."""
    notes = tokens.notes()
    notes = notes[~notes.is_drum]
    starts = notes.start
    # An unreleased note ends at the next onset, or after one second.
    next_starts = np.append(starts, np.inf)[starts.searchsorted(starts + _SIMULTANEOUS_SECONDS)]
    ends = np.where(notes.released, notes.end, np.minimum(next_starts, starts + 1))
    return build_melody(np.stack([starts, ends, notes.pitch], 1))


def build_melody(notes: NDArray[np.float64]) -> Melody:
    """Return the pitches of `notes`, (N, 3): start and end in seconds, and pitch.

    Legato overlap and unison doubling are allowed, and zero-length notes are dropped. Raise
    `DatasetError` at the first two notes that sound together.
    """
    notes = notes[notes[:, END] > notes[:, START]]
    if not len(notes):
        raise DatasetError("has no pitched notes")
    if not ((notes[:, PITCH] >= 0) & (notes[:, PITCH] < PITCH_COUNT)).all():
        raise DatasetError("has a note outside MIDI's range")
    notes = notes[np.lexsort((notes[:, PITCH], notes[:, START]))]
    is_doubled = (np.diff(notes[:, START]) < _SIMULTANEOUS_SECONDS) & (
        np.diff(notes[:, PITCH]) == 0
    )
    starts, ends, pitches = notes[np.append(True, ~is_doubled)].T

    lengths = ends - starts
    overlap = np.minimum(ends[:-1], ends[1:]) - starts[1:]
    is_chord = (overlap > np.minimum(lengths[:-1], lengths[1:]) / 2) & (
        (np.diff(starts) < _SIMULTANEOUS_SECONDS) | (overlap > _LEGATO_SECONDS)
    )
    if is_chord.any():
        first = is_chord.argmax() + 1
        raise DatasetError(f"is polyphonic: its notes {first} and {first + 1} sound together")
    return pitches.astype(np.int64)
