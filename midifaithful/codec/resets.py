"""Locates the GM, GM2, GS and XG resets among a piece's rows. They are SysEx, and have no row."""

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_kernel
from ..tokens.columns import is_kernel_ready
from ..tokens.events import CHANNELS_PER_PORT, TEMPO
from ..tokens.piece import TRACK_SHIFT, Tokens
from ..tokens.resets import NO_RESETS, Resets
from . import skeleton as steps
from .instruments import RESET, parse_sysex
from .messages import SYSEX
from .numbers import Bytes, read_byte, read_variable_length, to_int64
from .ports import PORT_COUNT, read_ports

_UINT32 = np.dtype(np.uint32)
_TICK, _TRACK, _ROWS_BEFORE = range(3)
"""The columns of a reset's location: its absolute tick, its track (counted from 1), and the number
of earlier rows in that track."""


def find_resets(tokens: Tokens) -> Resets:
    """Return the resets in playback order. Tokens without a layout have none."""
    if tokens.layout is None or not len(tokens):
        return NO_RESETS
    tokens.check_layout_fits()
    skeleton = np.array(tokens.layout.skeleton, np.uint8).ravel()
    delta_ticks, origin = (
        array if is_kernel_ready(array, _UINT32) else np.array(array, _UINT32).ravel()
        for array in (tokens.tick, tokens.layout.origin)
    )
    locations = _read_locations(skeleton, delta_ticks)
    if not len(locations):
        return NO_RESETS
    locations = locations[locations[:, _TICK].argsort(kind="stable")]
    next_rows = _find_next_rows(locations, delta_ticks, origin)
    first_channels = _find_first_channels(tokens, read_ports(skeleton))
    return Resets(next_rows, locations[:, _TICK], first_channels[locations[:, _TRACK]])


def _find_first_channels(tokens: Tokens, ports: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the lowest channel number of each track's port, indexed like `ports`.

    As in `assign_port_channels`, that is 0 for a port without channel rows.
    """
    ports = np.maximum(ports, 0)
    first_channels = np.zeros(PORT_COUNT, np.int64)
    if ports.any():
        is_channel_row = tokens.event < TEMPO
        row_ports = ports.take(tokens.track[is_channel_row] + 1, mode="clip")
        channels = tokens.channel[is_channel_row]
        first_channels[row_ports] = channels // CHANNELS_PER_PORT * CHANNELS_PER_PORT
    return first_channels[ports]


@compile_kernel
def _read_locations(skeleton: Bytes, delta_ticks: NDArray[np.uint32]) -> NDArray[np.int64]:
    """Return the location of each reset in file order, with shape (reset count, 3)."""
    max_extra_count = len(skeleton) // (steps.TIME_SIZE + steps.MIN_STEP_SIZE)
    locations = np.empty((max_extra_count + 1, 3), np.int64)
    # Resets are usually early, so `absolute_ticks` is filled only as far as needed.
    absolute_ticks = np.empty(len(delta_ticks) + 1, np.int64)
    absolute_ticks[0] = filled_count = 0
    track = track_row_count = reset_count = 0
    offset = steps.HEAD_SIZE
    while offset < len(skeleton):
        kind, _, row_count, start, size = steps.read_step(skeleton, offset)
        if size < 0:
            break
        offset = start + size
        track_row_count += row_count
        if kind == steps.TRACK:
            track += 1
            track_row_count = 0
        elif kind == steps.EXTRA and size and read_byte(skeleton, start) == SYSEX:
            payload_offset = read_variable_length(skeleton, start + 1, offset)[1]
            if parse_sysex(skeleton, payload_offset, offset - payload_offset) & 0xFF != RESET:
                continue
            while filled_count <= min(steps.read_anchor_row(skeleton, start), len(delta_ticks) - 1):
                delta = to_int64(delta_ticks[filled_count])
                absolute_ticks[filled_count + 1] = absolute_ticks[filled_count] + delta
                filled_count += 1
            location = locations[reset_count]
            location[_TICK] = steps.read_extra_time(skeleton, start, absolute_ticks)[1]
            location[_TRACK], location[_ROWS_BEFORE] = track, track_row_count
            reset_count += 1
    return locations[:reset_count]


@compile_kernel
def _find_next_rows(
    locations: NDArray[np.int64], delta_ticks: NDArray[np.uint32], origin: NDArray[np.uint32]
) -> NDArray[np.int64]:
    """Return the first row after each of the sorted `locations`. `END` follows all of them."""
    track_count = 0
    for index in range(len(locations)):
        track_count = max(track_count, locations[index, _TRACK] + 1)
    next_rows = np.empty(len(locations), np.int64)
    track_row_counts = np.zeros(track_count + 1, np.int64)
    row = tick = 0
    for index in range(len(locations)):
        location = locations[index]
        reset_key = location[_TICK], location[_TRACK], location[_ROWS_BEFORE]
        while row < len(delta_ticks) - 1:
            row_tick = tick + to_int64(delta_ticks[row])
            track = min(to_int64(origin[row]) >> TRACK_SHIFT, track_count)
            if (row_tick, track, track_row_counts[track]) >= reset_key:
                break
            track_row_counts[track] += 1
            tick = row_tick
            row += 1
        next_rows[index] = row
    return next_rows
