"""Moves nested notes to separate tracks. Within a track, notes of one pitch end in onset order."""

import numpy as np
from numpy.typing import NDArray

from ..tokens.events import CHANNELS_PER_PORT
from ..tokens.piece import Tokens
from ..tokens.row_columns import ABSOLUTE_TICK, CHANNEL, DELTA_TICKS, TimedRows
from ..tokens.tempo import compute_delta_ticks
from ..tokens.timed import convert_from_timed_rows
from .decode import ensure_layout
from .editing import edit_and_mark

_ALL_CHANNELS = range(256)


def separate_nested_notes(rows: TimedRows, depths: NDArray[np.int64], ppq: int) -> Tokens:
    """Return the sorted `rows` with a layout, with a new track for each port and depth above 0."""
    is_nested = depths > 0
    piece = ensure_layout(convert_from_timed_rows(rows[~is_nested], ppq))
    nested = rows[is_nested]
    groups = depths[is_nested] * CHANNELS_PER_PORT + nested[:, CHANNEL] // CHANNELS_PER_PORT
    tracks = len(piece.track_names) + np.unique(groups, return_inverse=True)[1]
    nested[:, DELTA_TICKS] = compute_delta_ticks(nested[:, ABSOLUTE_TICK])
    return edit_and_mark(piece, None, nested, tracks, following=_ALL_CHANNELS)[0]
