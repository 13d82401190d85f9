"""Downbeat estimation for songs that were not recorded against the file's bar lines."""

import numpy as np

from ..tokens.notes import Notes

_MIN_NOTE_COUNT = 16
_MIN_GRID_ALIGNMENT = 0.7
"""The length of the onsets' mean phase vector below which they follow no sixteenth-note grid."""
_MAX_EXPRESSIVE_OFFSET = 0.08
"""In sixteenth notes. Players are this much early or late on purpose."""
_MIN_SCORE_RATIO = 1.8
"""A shifted bar line must score this many times as high as the file's to replace it."""
_DOMINANT_BEAT_RATIO = 3
"""A beat with this many times the weight of every other position is the downbeat."""


def estimate_downbeat_delay(notes: Notes, ppq: int, bar_start: int, bar_ticks: int) -> int:
    """Return the ticks by which the downbeats of `notes` lag the file's bar lines.

    `bar_start` is the tick of one bar line, and `bar_ticks` the bar length. The result is in
    [0, `bar_ticks`), and is 0 without clear evidence of another grid.
    """
    sixteenths = (notes.start_tick - bar_start) * 4 / ppq
    mean_phase = np.exp(2j * np.pi * sixteenths).sum() / max(len(notes), 1)
    if len(notes) < _MIN_NOTE_COUNT or abs(mean_phase) < _MIN_GRID_ALIGNMENT:
        return 0
    grid_offset = np.angle(mean_phase) / (2 * np.pi)
    step_count = max(round(bar_ticks * 4 / ppq), 1)

    # Long notes and low notes tend to start on strong beats.
    length_weights = np.minimum((notes.sounding_end_tick - notes.start_tick) / ppq, 4) + 0.25
    weights = length_weights * np.where(notes.pitch < np.quantile(notes.pitch, 0.2), 3, 1)
    grid_steps = np.rint(sixteenths - grid_offset).astype(int) % step_count
    histogram = np.bincount(grid_steps, weights, step_count)

    periods = (2, 4, 4, 8, step_count, step_count)
    metrical_strengths = sum(np.arange(step_count) % period == 0 for period in periods)
    scores = np.array(
        [np.roll(histogram, -shift) @ metrical_strengths for shift in range(step_count)]
    )
    best_shift = int(scores.argmax())
    runner_up_weight = np.delete(histogram, best_shift).max(initial=0)
    is_pickup = (
        best_shift in range(4, step_count, 4)
        and histogram[best_shift] >= _DOMINANT_BEAT_RATIO * runner_up_weight
    )
    is_on_grid = abs(grid_offset) < _MAX_EXPRESSIVE_OFFSET
    if is_on_grid and scores[best_shift] < _MIN_SCORE_RATIO * scores[0] and not is_pickup:
        return 0
    return round((best_shift + grid_offset) * ppq / 4) % bar_ticks
