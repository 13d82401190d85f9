"""Groups time-ordered rows by track, which is the first step of both writers."""

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_kernel
from .numbers import to_int64

_LANE_COUNT = 4


@compile_kernel
def group_by_track(
    delta_ticks: NDArray[np.uint32],
    track_keys: NDArray[np.uint32],
    track_shift: int,
    values: NDArray[np.uint32],
    absolute_ticks: NDArray[np.int64],
    items: NDArray[np.int64],
) -> NDArray[np.int64]:
    """Fill `items` with the rows, stably sorted by track, and return each track's end in `items`.

    Row i is in track `track_keys[i] >> track_shift`, and its item is `tick << 32 | values[i]`,
    with the low 32 bits of its absolute tick. `absolute_ticks` receives a 0 and then the ticks.
    """
    row_count = len(delta_ticks)
    max_key = np.uint32(0)
    for row in range(row_count):
        max_key = max(max_key, track_keys[row])

    # Consecutive rows often share a track. Several counters per track avoid a dependency chain.
    lane_counts = np.zeros(((to_int64(max_key) >> track_shift) + 1, _LANE_COUNT), np.uint32)
    for row in range(row_count):
        track = np.uintp(to_int64(track_keys[row]) >> track_shift)
        lane_counts[track, row & _LANE_COUNT - 1] += 1
    cursors = np.empty(len(lane_counts), np.int64)
    total = 0
    for index in range(len(cursors)):
        cursors[index] = total
        for lane in range(_LANE_COUNT):
            total += lane_counts[index, lane]

    absolute_ticks[0] = tick = 0
    for row in range(row_count):
        tick += to_int64(delta_ticks[row])
        absolute_ticks[row + 1] = tick
        track = np.uintp(to_int64(track_keys[row]) >> track_shift)
        item_index = cursors[track]
        cursors[track] = item_index + 1
        items[np.uintp(item_index)] = tick << 32 | to_int64(values[row])
    return cursors
