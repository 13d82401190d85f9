"""A piece as the timed MIDI messages that a real-time synthesizer is sent."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..codec.messages import SYSEX
from ..codec.texts import read_sysex_messages
from ..tokens.events import CHANNELS_PER_PORT, TEMPO
from ..tokens.piece import Tokens

_STATUS_BYTES = np.array([0x90, 0x80, 0xA0, 0xE0, 0xD0, 0xB0, 0xC0])
"""For each channel event."""


class Messages(NamedTuple):
    """Columns in time order. SysEx precedes the other messages of its instant."""

    seconds: NDArray[np.float64]
    status: NDArray[np.uint8]
    """The status byte, without the channel."""
    data1: NDArray[np.uint8]
    data2: NDArray[np.uint8]
    channel: NDArray[np.uint8]
    """Counted across ports. For SysEx it is the first channel of the port."""
    source: NDArray[np.int32]
    """`track * 256 + channel`, where a note-off has the track of its note. For SysEx, an index."""


def list_messages(tokens: Tokens) -> tuple[Messages, list[bytes]]:
    """Return the messages, and the content of each SysEx without its F0 and F7."""
    notes, tracks = tokens.notes(), tokens.track
    is_sent = tokens.event < TEMPO
    ports = np.zeros(len(tokens.track_names) + 1, np.int64)
    ports[tracks[is_sent]] = tokens.channel[is_sent] // CHANNELS_PER_PORT
    tracks[notes.end_row[notes.released]] = notes.track[notes.released]
    sysex = read_sysex_messages(tokens)
    sysex_columns = (
        [message.absolute_tick for message in sysex],
        [SYSEX] * len(sysex),
        [0] * len(sysex),
        [0] * len(sysex),
        [ports[message.track] * CHANNELS_PER_PORT for message in sysex],
        range(len(sysex)),
    )
    row_columns = (
        tokens.absolute_ticks(),
        _STATUS_BYTES[np.where(is_sent, tokens.event, 0)],
        tokens.data1,
        tokens.data2,
        tokens.channel,
        tracks * 256 + tokens.channel,
    )
    table = np.hstack((np.array(sysex_columns, np.int64), np.array(row_columns)[:, is_sent]))
    table = table[:, table[0].argsort(kind="stable")]
    status, data1, data2, channel = table[1:5].astype(np.uint8)
    seconds = tokens.tempo_map().seconds(table[0])
    messages = Messages(seconds, status, data1, data2, channel, table[5].astype(np.int32))
    return messages, [message.data for message in sysex]
