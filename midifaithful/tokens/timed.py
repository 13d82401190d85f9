"""Converts between `Tokens` and `TimedRows`, whose absolute ticks let rows be moved and merged."""

from .piece import Tokens
from .row_columns import ABSOLUTE_TICK, DELTA_TICKS, TimedRows
from .tempo import compute_delta_ticks


def convert_to_timed_rows(tokens: Tokens) -> TimedRows:
    """Return the rows of `tokens` as a new (N, 6) array with absolute ticks."""
    rows = tokens.stack()
    rows[:, ABSOLUTE_TICK] = tokens.absolute_ticks()
    return rows


def convert_from_timed_rows(rows: TimedRows, ppq: int) -> Tokens:
    """Return `rows` as tokens without a layout, after a stable sort by absolute tick."""
    rows = rows[rows[:, ABSOLUTE_TICK].argsort(kind="stable")]
    rows[:, DELTA_TICKS] = compute_delta_ticks(rows[:, ABSOLUTE_TICK])
    return Tokens.from_stack(rows, ppq)
