"""`ClashPenalty`: discourages a pitch a semitone from a note that the model may not have seen."""

import numpy as np
from numpy.typing import NDArray

from ...tokens.events import DRUM_KIT, NOTE_ON
from ...tokens.positions import GRID_STEP, INSTRUMENT, KIND, MAX_GRID_STEPS, NUMBER, SPAN, Positions
from .part_limits import PITCHES
from .plan import SIXTEENTH_STEPS

_PENALTY_NATS = 1.6
_IS_SEMITONE = np.isin((np.arange(12)[:, None] - PITCHES) % 12, (1, 11))
"""(pitch class, pitch): whether they are a semitone apart, in any octave."""
_CHECKED_STEPS = SIXTEENTH_STEPS
"""A new note is assumed to last a sixteenth note, as its length is sampled after its pitch."""


class ClashPenalty:
    """Knows the pitch classes that sound at each grid step of the current bar.

    The parts of a bar are written one after another, so the model cannot avoid the notes that
    later parts are going to copy.
    """

    def __init__(self) -> None:
        self._is_sounding = np.zeros((2 * MAX_GRID_STEPS, 12), bool)

    def add_notes(self, positions: Positions) -> None:
        """Mark the pitched notes among `positions`, which lie in the current bar."""
        notes = positions[(positions[:, KIND] == NOTE_ON) & (positions[:, INSTRUMENT] < DRUM_KIT)]
        for step, span, pitch in notes[:, [GRID_STEP, SPAN, NUMBER]].tolist():
            self._is_sounding[step : step + span, pitch % 12] = True

    def finish_bar(self, step_count: int) -> None:
        """Move on by a bar of `step_count` grid steps, and keep the notes that are held over."""
        self._is_sounding = np.roll(self._is_sounding, -step_count, 0)
        self._is_sounding[-step_count:] = False

    def compute_penalties(self, grid_step: int) -> NDArray[np.float32]:
        """Return the nats to subtract from the logit of each pitch that starts at `grid_step`."""
        is_sounding = self._is_sounding[grid_step : grid_step + _CHECKED_STEPS].any(0)
        return _PENALTY_NATS * (is_sounding @ _IS_SEMITONE).astype(np.float32)
