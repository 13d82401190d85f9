"""Counts of chord changes relative to the key, from which a planner draws progressions."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from .controls import NO_CHORD_ID, transpose_bars

ACROSS_BARS, WITHIN_BAR = range(2)
TRANSITIONS_SHAPE = 2, 2, NO_CHORD_ID, NO_CHORD_ID
"""By mode (minor is 1), kind of transition, chord and next chord. The tonic counts as C."""


def count_chord_transitions(pieces: Iterable[NDArray[np.void]]) -> NDArray[np.float32]:
    """Sum the transitions in the bar controls of each of `pieces`.

    A bar is read as its first and last chord. A piece adds the square root of each of its counts,
    so that a long loop does not outweigh many songs.
    """
    totals = np.zeros(TRANSITIONS_SHAPE, np.float32)
    for bars in pieces:
        if not len(bars) or bars["key"][0] < 0:
            continue
        is_minor, tonic = divmod(int(bars["key"][0]), 12)
        relative = bars.copy()
        transpose_bars(relative, -tonic)
        for kind, (chords, next_chords) in list_chord_transitions(relative).items():
            cells, counts = np.unique(chords * NO_CHORD_ID + next_chords, return_counts=True)
            totals[is_minor, kind].reshape(-1)[cells] += np.sqrt(counts)
    return totals


def list_chord_transitions(bars: NDArray[np.void]) -> dict[int, NDArray[np.int64]]:
    """Return, for each kind of transition, the (2, N) chord ids before and after each one."""
    first, last = bars["chords"][:, 0], bars["chords"][:, -1]
    transitions = {}
    for kind, pairs in ((ACROSS_BARS, (last[:-1], first[1:])), (WITHIN_BAR, (first, last))):
        chords = np.array(pairs, np.int64)
        transitions[kind] = chords[:, ((chords >= 0) & (chords < NO_CHORD_ID)).all(0)]
    return transitions
