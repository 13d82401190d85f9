"""Converts parsed records to columns: assigns ports and instruments, and computes delta ticks."""

import numpy as np
from numpy.typing import NDArray

from ..kernels.arrays import reinterpret_array
from ..kernels.jit import compile_inline
from ..tokens.events import CONTROL_CHANGE, END, TEMPO
from ..tokens.piece import TRACK_SHIFT
from ..tokens.row_columns import CHANNEL, DATA1, DATA2, EVENT
from . import repairs
from .instruments import (
    DRUM_SWITCH,
    IS_STATELESS,
    NO_EFFECT,
    RESET,
    update_channel_state,
    update_mpe_zones,
)
from .messages import (
    CHANNEL_SHIFT,
    DATA1_SHIFT,
    DATA2_SHIFT,
    ORIGIN_SHIFT,
    Records,
    normalize_event,
)
from .numbers import Bytes, read_byte, write_byte
from .ports import MAX_ACTIVE_PORTS
from .repairs import RepairLog, log_repair

Words = NDArray[np.uint32]

_PORT_SHIFT = CHANNEL_SHIFT + 4
_RECORD_TRACK_SHIFT = ORIGIN_SHIFT + TRACK_SHIFT


@compile_inline
def assign_port_channels(
    records: Records,
    record_count: int,
    track_ports: NDArray[np.int64],
    track_offsets: NDArray[np.int64],
    port_ranks: Bytes,
    log: RepairLog,
) -> None:
    """Add 16 times the rank of its port, among the ports in use, to each record's channel.

    `track_ports` and `track_offsets` hold each track's port and byte offset. `NO_PORT` counts as
    port 0. `port_ranks` is a buffer of 256 zeros.
    """
    for index in range(record_count):
        fields = records[index].fields
        if fields & 0xFF < TEMPO:
            port_ranks[max(track_ports[fields >> _RECORD_TRACK_SHIFT], 0)] = 1

    # Ranks are stored plus 1. A rank that wraps around has `MAX_ACTIVE_PORTS` added as a mark.
    port_count = 0
    for port in range(len(port_ranks)):
        if port_ranks[port]:
            wrap_mark = MAX_ACTIVE_PORTS if port_count >= MAX_ACTIVE_PORTS else 0
            port_ranks[port] = 1 + port_count % MAX_ACTIVE_PORTS + wrap_mark
            port_count += 1

    last_logged_track = 0
    for index in range(record_count):
        fields = records[index].fields
        event = fields & 0xFF
        track = fields >> _RECORD_TRACK_SHIFT
        if event < TEMPO or event in (DRUM_SWITCH, RESET):
            # A reset on a port without channel rows is in the conductor track: it is for rank 0.
            port = max(track_ports[track], 0)
            rank = max(read_byte(port_ranks, port), 1 if event == RESET else 0) - 1
            port_bits = rank % MAX_ACTIVE_PORTS << _PORT_SHIFT
            records[index].fields = fields | port_bits if rank >= 0 else NO_EFFECT
            if rank >= MAX_ACTIVE_PORTS and track != last_logged_track:
                log_repair(log, repairs.PORTS_WRAP, track_offsets[track])
                last_logged_track = track


@compile_inline
def assign_instruments(
    records: Records, record_count: int, channel_state: Bytes, instruments: Bytes
) -> int:
    """Write the instrument of each row to `instruments`, and return the row count.

    The last record must be `END`, which stops the inner loop. Records without a row are removed by
    moving the earlier records towards the end, because such records are usually near the start.
    """
    row_count = index = last_removed = 0
    while index < record_count:
        fields = records[np.uintp(index)].fields
        while IS_STATELESS[np.uintp(fields & 0xFFFF)]:
            instrument = read_byte(channel_state, fields >> CHANNEL_SHIFT & 0xFF)
            row_count = write_byte(instruments, row_count, instrument)
            index += 1
            fields = records[np.uintp(index)].fields
        event = fields & 0xFF
        data1 = fields >> DATA1_SHIFT & 0xFF
        data2 = fields >> DATA2_SHIFT & 0xFF
        channel = fields >> CHANNEL_SHIFT & 0xFF
        update_channel_state(channel_state, event, channel, data1, data2)
        if event == CONTROL_CHANGE:
            update_mpe_zones(channel_state, channel, data1, data2)
        if event <= END:
            instrument = read_byte(channel_state, channel) if event < TEMPO else 0
            row_count = write_byte(instruments, row_count, instrument)
        else:
            last_removed = index
        index += 1

    target = last_removed
    for index in range(last_removed - 1, -1, -1):
        if records[index].fields & 0xFF <= END:
            records[target] = records[index]
            target -= 1
    return row_count


@compile_inline
def unpack_records(
    records: Records, byte_columns: Bytes, delta_ticks: Words, origins: Words, buffer: Words
) -> int:
    """Unpack `records` into the first four `byte_columns`, `delta_ticks` and `origins`.

    Return the absolute tick before the first delta that exceeds 32 bits, or -1 if none does.
    LLVM vectorizes the loops only on plain integers, and in two passes through `buffer`.
    """
    words = reinterpret_array(records, np.int64)
    previous_tick = 0
    for row in range(len(delta_ticks)):
        tick = words[np.uintp(2 * row)]
        fields = words[np.uintp(2 * row + 1)]
        buffer[row] = fields & 0xFFFFFFFF
        origins[row] = fields >> ORIGIN_SHIFT
        delta_ticks[row] = tick - previous_tick & 0xFFFFFFFF
        previous_tick = tick

    interleaved = reinterpret_array(buffer, np.uint8)
    event, channel = byte_columns[EVENT], byte_columns[CHANNEL]
    data1, data2 = byte_columns[DATA1], byte_columns[DATA2]
    for row in range(len(delta_ticks)):
        value = read_byte(interleaved, 4 * row + DATA2)
        event[row] = normalize_event(read_byte(interleaved, 4 * row + EVENT), value)
        data1[row] = read_byte(interleaved, 4 * row + DATA1)
        data2[row] = value
        channel[row] = read_byte(interleaved, 4 * row + CHANNEL)

    if previous_tick >> 32:
        previous_tick = 0
        for row in range(len(delta_ticks)):
            if records[row].absolute_tick - previous_tick >> 32:
                return previous_tick
            previous_tick = records[row].absolute_tick
    return -1
