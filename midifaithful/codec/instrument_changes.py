"""Locates the events that can change a channel's instrument."""

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_kernel
from ..tokens.events import CHANNELS_PER_PORT, PROGRAM_CHANGE
from ..tokens.piece import Tokens
from .extras import read_extra_events
from .instruments import DRUM_SWITCH, RESET, parse_sysex
from .messages import CHANNEL_SHIFT, SYSEX
from .numbers import Bytes, read_variable_length


def find_instrument_changes(tokens: Tokens, channel: int) -> NDArray[np.int64]:
    """Return the sorted ticks of `channel`'s program changes and drum switches, and of resets.

    SysEx messages of every port are included, so the result is a superset.
    """
    is_program = (tokens.event == PROGRAM_CHANGE) & (tokens.channel == channel)
    sysex_ticks = [
        tick
        for _, tick, data in read_extra_events(tokens)
        if data[0] == SYSEX
        and _can_change_instrument(
            np.frombuffer(data, np.uint8).copy(), channel % CHANNELS_PER_PORT
        )
    ]
    return np.union1d(tokens.absolute_ticks()[is_program], np.array(sysex_ticks, np.int64))


@compile_kernel
def _can_change_instrument(sysex: Bytes, channel: int) -> bool:
    """Return whether `sysex` is a reset, or a drum switch for `channel`."""
    payload_offset = read_variable_length(sysex, 1, len(sysex))[1]
    fields = parse_sysex(sysex, payload_offset, len(sysex) - payload_offset)
    event = fields & 0xFF
    return event == RESET or (event == DRUM_SWITCH and fields >> CHANNEL_SHIFT == channel)
