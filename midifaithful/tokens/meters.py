"""`BarGrid`: converts between ticks and bars, following a piece's time signatures."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import TokenError
from .columns import Columns
from .events import MAX_DENOMINATOR_LOG2, TIME_SIGNATURE

MAX_BARS = 10_000_000
DEFAULT_METER = 4, 2
"""The numerator and the log2 of the denominator before the first time signature: 4/4."""


class BarGrid:
    """A piece's bars, numbered from 0 and continuing past its end.

    The grid consists of segments of one meter. Every time signature starts a segment and a bar.
    With `regular`, a bar longer than eight quarter notes is split into equal bars, and bars of at
    most one quarter note are joined into bars of up to four.
    """

    def __init__(self, columns: Columns, ppq: int, *, regular: bool = False) -> None:
        event, data1, data2, _, _, delta_ticks = columns
        rows = np.flatnonzero(event == TIME_SIGNATURE)
        rows = rows[(data1[rows] > 0) & (data2[rows] <= MAX_DENOMINATOR_LOG2)]
        start_ticks = np.append(0, delta_ticks.cumsum(dtype=np.int64)[rows])
        meters = np.vstack((DEFAULT_METER, np.column_stack((data1[rows], data2[rows]))))
        is_last_at_tick = np.diff(start_ticks, append=-1) != 0

        # Each attribute has one entry for each segment.
        self._start_ticks = start_ticks[is_last_at_tick]
        self._meters = meters[is_last_at_tick]
        numerators, denominator_log2s = self._meters.T
        bar_ticks = np.maximum(4 * ppq * numerators / 2**denominator_log2s, 1)
        if regular:
            joined_ticks = bar_ticks * (4 * ppq // bar_ticks)
            split_ticks = bar_ticks / np.ceil(bar_ticks / (8 * ppq))
            bar_ticks = np.where(bar_ticks <= ppq, joined_ticks, split_ticks)
        self._bar_ticks = bar_ticks
        bar_counts = np.ceil(np.diff(self._start_ticks) / bar_ticks[:-1])
        self._first_bars = np.append(0, bar_counts.cumsum())

    def get_meter(self, bar: int) -> tuple[int, int]:
        """Return the numerator and the log2 of the denominator of the meter of `bar`."""
        numerator, denominator_log2 = self._meters[self._find_segments(bar)].tolist()
        return numerator, denominator_log2

    def is_truncated(self, bar: int) -> bool:
        """Return whether a time signature ends `bar` before its full length."""
        start_tick, end_tick = self.get_start_ticks([bar, bar + 1]).tolist()
        return bool(end_tick - start_tick < int(self._bar_ticks[self._find_segments(bar)]))

    def count_bars_through(self, ticks: NDArray[np.int64]) -> int:
        """Return the number of bars up to and including the one that contains `ticks.max()`."""
        return int(self.find_bars(ticks.max())) + 1 if len(ticks) else 0

    def get_start_ticks(self, bars: ArrayLike) -> NDArray[np.int64]:
        """Return the first tick of each of `bars`."""
        segments = self._find_segments(bars)
        offset_ticks = (bars - self._first_bars[segments]) * self._bar_ticks[segments]
        return self._start_ticks[segments] + offset_ticks.astype(np.int64)

    def find_bars(self, ticks: ArrayLike) -> NDArray[np.int64]:
        """Return the bar that contains each of `ticks`."""
        segments = self._start_ticks.searchsorted(ticks, "right") - 1
        offset_ticks = ticks - self._start_ticks[segments]
        offset_bars = np.ceil((offset_ticks + 1) / self._bar_ticks[segments]) - 1
        return (self._first_bars[segments] + offset_bars).astype(np.int64)

    def list_start_ticks(self, last_tick: int) -> NDArray[np.int64]:
        """Return the first tick of each bar that starts at or before `last_tick`."""
        bar_count = int(self.find_bars(last_tick)) + 1
        if bar_count > MAX_BARS:
            raise TokenError(f"the piece has {bar_count:,} bars, and the limit is {MAX_BARS:,}")
        return self.get_start_ticks(np.arange(bar_count))

    def _find_segments(self, bars: ArrayLike) -> NDArray[np.int64]:
        """Return the index of the segment that contains each of `bars`."""
        return self._first_bars.searchsorted(bars, "right") - 1
