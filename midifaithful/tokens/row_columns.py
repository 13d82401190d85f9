"""Column indexes and type aliases for (N, 6) arrays of rows.

The first five columns have a fixed meaning. The last contains a time, whose meaning depends on the
type of array, so each meaning has its own index name and alias.
"""

import numpy as np
from numpy.typing import NDArray

EVENT, DATA1, DATA2, CHANNEL, INSTRUMENT = range(5)
MESSAGE_COLUMN_COUNT = 5
"""The columns before the time."""
COLUMN_COUNT = 6

DELTA_TICKS = 5
"""In `Rows`: the ticks since the previous row."""
ABSOLUTE_TICK = 5
"""In `TimedRows`: the ticks since the start of the piece."""
AGE_TICKS = 5
"""In `StateRows`: the ticks from the row to the point at which the state was taken."""

Rows = NDArray[np.int64]
"""Rows as `Tokens.stack` returns them."""
TimedRows = NDArray[np.int64]
"""Rows with absolute times, which can be moved, merged and sorted."""
StateRows = NDArray[np.int64]
"""The earlier rows that are still active at some point of a piece. See `tokens.state`."""
