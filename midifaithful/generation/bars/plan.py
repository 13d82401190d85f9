"""`Plan`: the controls of each bar and of each open part, which decoding follows."""

from copy import deepcopy
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...analysis.chord_symbols import QUALITY_MASKS
from ...analysis.controls import NO_CHORD_ID, PART_CONTROLS, QUALITY_COUNT

NO_BAR = -1
PHRASE_BARS = 4
SIXTEENTH_STEPS = 3
"""The grid steps in a sixteenth note."""

_TRIAD_BITS = 0b000111011101
"""The intervals above a root that are no sixth or seventh."""
_TRIAD_IDS = np.array(
    [
        *(root << 12 | mask & _TRIAD_BITS for root in range(12) for mask in QUALITY_MASKS),
        -1,  # No chord.
        -1,  # Unspecified, which is index -1.
    ]
)
assert len(_TRIAD_IDS) == NO_CHORD_ID + 2 == 12 * QUALITY_COUNT + 2


class Copy(IntEnum):
    """What a part-bar takes from its source bar."""

    NOTHING = 0
    RHYTHM = 1
    NOTES = 2


@dataclass
class Plan:
    """T consecutive bars by C open parts. Those in `new_bars` are generated; the rest are context.

    A bar is addressed by its index here. Adding `bar_offset` gives its number in the song.
    """

    bar_offset: int
    new_bars: range
    step_counts: NDArray[np.int64]
    """(T,): each bar's length in grid steps."""
    bars: NDArray[np.void]
    """(T,) of `BAR_CONTROLS_DTYPE`."""
    part_bars: NDArray[np.void]
    """(T, C) of `PART_BAR_DTYPE`. A part rests where its `note_count` is 0."""
    template_bars: NDArray[np.int64]
    """(T,): the bar on which each new bar is modelled, or `NO_BAR`."""
    source_bars: NDArray[np.int64]
    """(T, C): the bar from which a part-bar copies, or `NO_BAR`."""
    copies: NDArray[np.int64]
    """(T, C) of `Copy`."""

    def copy(self) -> Self:
        return deepcopy(self)

    @property
    def new_slice(self) -> slice:
        return slice(self.new_bars.start, self.new_bars.stop)

    @property
    def is_playing(self) -> NDArray[np.bool_]:
        """(T, C): whether each part has notes in each bar."""
        return self.part_bars["note_count"] != 0

    def get_harmony_signature(self, bar: int) -> bytes:
        """Return a value that is equal for bars of one length with the same triads."""
        return _TRIAD_IDS[self.bars["chords"][bar, : self.step_counts[bar]]].tobytes()

    def find_chord_changes(self, bar: int) -> list[int]:
        """Return the grid steps inside `bar` at which the triad changes."""
        triads = _TRIAD_IDS[self.bars["chords"][bar, : self.step_counts[bar]]]
        return (np.flatnonzero(np.diff(triads)) + 1).tolist()

    def set_part_bars(self, bar: int, parts: slice, records: NDArray, step_count: int) -> None:
        """Give `parts` of `bar` the controls of `records`, scaled from a bar of `step_count`."""
        target = self.part_bars[bar, parts]
        for name in (*PART_CONTROLS[1:], "notes_hash"):  # The role stays.
            target[name] = records[name]
        if step_count != self.step_counts[bar]:
            for name in ("note_count", "onset_count"):
                target[name] = np.ceil(target[name] * self.step_counts[bar] / max(step_count, 1))
