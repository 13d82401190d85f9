"""Reads a skeleton as a table of steps, and lists the events that have no row."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_kernel
from ..tokens.piece import Tokens
from . import skeleton as steps
from .numbers import Bytes

KIND, DETAIL, ROW_COUNT, PAYLOAD_OFFSET, PAYLOAD_SIZE, TRACK, TICK = range(7)
"""The columns of a step table. `TRACK` is -1 before the first track. `TICK` is the absolute tick
of an `EXTRA`, and 0 for other steps."""
STEP_COLUMN_COUNT = 7
StepTable = NDArray[np.int64]


class Extra(NamedTuple):
    """An event without a row, such as a lyric, a track name, a SysEx or an end of track."""

    track: int
    absolute_tick: int
    data: bytes
    """The event's bytes in the file, without the delta time."""


def read_steps(tokens: Tokens) -> StepTable:
    """Return the steps of the skeleton of `tokens`, with shape (step count, 7)."""
    assert tokens.layout is not None
    skeleton = np.array(tokens.layout.skeleton, np.uint8).ravel()
    return _read_step_table(skeleton, np.append(0, tokens.absolute_ticks()))


def read_extra_events(tokens: Tokens) -> list[Extra]:
    """Return the events without a row, in file order. Tokens without a layout have none."""
    if tokens.layout is None:
        return []
    skeleton = tokens.layout.skeleton.tobytes()
    table = read_steps(tokens)
    extras = table[table[:, KIND] == steps.EXTRA][:, [PAYLOAD_OFFSET, PAYLOAD_SIZE, TRACK, TICK]]
    return [
        Extra(track, tick, skeleton[offset : offset + size])
        for offset, size, track, tick in extras.tolist()
    ]


@compile_kernel
def _read_step_table(skeleton: Bytes, absolute_ticks: NDArray[np.int64]) -> StepTable:
    """Return the steps up to the first corrupt one. `absolute_ticks` has a leading 0."""
    table = np.empty((len(skeleton) // steps.MIN_STEP_SIZE + 1, STEP_COLUMN_COUNT), np.int64)
    offset = steps.HEAD_SIZE
    track = -1
    step_count = 0
    while offset < len(skeleton):
        kind, detail, row_count, payload_offset, size = steps.read_step(skeleton, offset)
        if size < 0:
            break
        offset = payload_offset + size
        track += kind == steps.TRACK
        step = table[step_count]
        step[KIND], step[DETAIL], step[ROW_COUNT] = kind, detail, row_count
        step[PAYLOAD_OFFSET], step[PAYLOAD_SIZE] = payload_offset, size
        step[TRACK], step[TICK] = track, 0
        if kind == steps.EXTRA:
            step[TICK] = steps.read_extra_time(skeleton, payload_offset, absolute_ticks)[1]
        step_count += 1
    return table[:step_count]
