"""System resets (GM, GM2, GS, XG) as rows, for code that reads controllers row by row."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .columns import Columns
from .controllers import RESET_CONTROLLERS
from .events import CHANNELS_PER_PORT, CONTROL_CHANGE
from .row_columns import CHANNEL

INSERTED = -1
"""The source row of a row that `insert_resets` added."""
_NO_RESET = -1


class Resets(NamedTuple):
    """A piece's system resets in playback order, with one array for each column."""

    row: NDArray[np.int64]
    """The index of the first row after the reset."""
    absolute_tick: NDArray[np.int64]
    first_channel: NDArray[np.int64]
    """The lowest of the 16 channels that it resets."""


NO_RESETS = Resets(*np.empty((3, 0), np.int64))


def insert_resets(
    columns: Columns, resets: Resets, control_rows: NDArray[np.int64]
) -> tuple[Columns, NDArray[np.int64]]:
    """Insert a Reset All Controllers row wherever one of `resets` cancels one of `control_rows`.

    Return the new columns, and for each new row its index in `columns`, or `INSERTED`.
    """
    *message_columns, delta_ticks = columns
    source_rows = np.arange(len(delta_ticks))
    reset_indexes, channels = _find_cancellations(columns[CHANNEL], resets, control_rows)
    if not len(channels):
        return columns, source_rows
    rows = resets.row[reset_indexes]
    # The instrument is 0, because a reset selects program 0 and these rows play no note.
    message: tuple[ArrayLike, ...] = CONTROL_CHANGE, RESET_CONTROLLERS, 0, channels, 0
    message_columns = [
        np.insert(column, rows, value)
        for column, value in zip(message_columns, message, strict=True)
    ]
    ticks = np.insert(delta_ticks.cumsum(dtype=np.int64), rows, resets.absolute_tick[reset_indexes])
    delta_ticks = np.diff(ticks, prepend=0).astype(np.uint32)
    return (*message_columns, delta_ticks), np.insert(source_rows, rows, INSERTED)


def _find_cancellations(
    channel: NDArray[np.uint8], resets: Resets, control_rows: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Pair each of `control_rows` with the next reset on its port.

    Return the distinct (reset index, channel) pairs in sorted order, as two arrays.
    """
    # The extra last row collects the entries for `_NO_RESET`.
    is_cancelled = np.zeros((len(resets.row) + 1, CHANNELS_PER_PORT), bool)
    control_ports = channel[control_rows] // CHANNELS_PER_PORT
    for first_channel in np.unique(resets.first_channel).tolist():
        port_resets = np.flatnonzero(resets.first_channel == first_channel)
        rows = control_rows[control_ports * CHANNELS_PER_PORT == first_channel]
        earlier_reset_counts = resets.row[port_resets].searchsorted(rows, "right")
        next_resets = np.append(port_resets, _NO_RESET)[earlier_reset_counts]
        is_cancelled[next_resets, channel[rows] % CHANNELS_PER_PORT] = True
    reset_indexes, port_channels = np.nonzero(is_cancelled[:_NO_RESET])
    return reset_indexes, resets.first_channel[reset_indexes] + port_channels
