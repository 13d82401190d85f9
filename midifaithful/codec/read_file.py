"""The parsing kernel: reads every track, merges them by time, and completes the skeleton."""

import numpy as np
from numpy.typing import NDArray

from ..kernels.arrays import reinterpret_array
from ..kernels.jit import compile_inline, compile_kernel
from ..kernels.scratch import allocate_scratch
from ..tokens.events import END, TEMPO
from ..tokens.row_columns import CHANNEL, DATA1, DATA2, EVENT, INSTRUMENT, MESSAGE_COLUMN_COUNT
from ..tokens.tempo import encode_tempo
from . import chunks, header, merge, repairs, sort
from . import skeleton as steps
from .instruments import INITIAL_CHANNEL_STATE
from .messages import RECORD, Records
from .numbers import Bytes, copy_bytes, read_big_endian, read_byte, write_big_endian
from .ports import PORT_COUNT, read_ports
from .read_track import (
    IS_SMPTE,
    RECORD_COUNT,
    RECORD_COUNT_AT_LAST_STEP,
    SKELETON_SIZE,
    STATE_SIZE,
    TICK_LIMIT,
    ParserState,
    append_meta_records,
    append_record,
    begin_step,
    read_track,
)
from .repairs import RepairLog, log_repair

DONE, TOO_MANY_TRACKS = 0, -1
DELTA_TICKS, ORIGINS = range(2)
"""The indexes of the uint32 columns that `read_file` returns."""


@compile_kernel
def read_file(
    data: Bytes,
    header_offset: int,
    ppq: int,
    smpte_tempo: int,
    tick_limit: int,
    max_tracks: int,
    scratch: NDArray[np.int64],
) -> tuple:
    """Parse the MIDI file in `data`, leaving out the events from `tick_limit` on.

    Return a status, the (5, N) uint8 columns, the (2, N) uint32 columns, the skeleton, and the
    repair log, which may lie in `scratch` and is None if empty. The status is `DONE`,
    `TOO_MANY_TRACKS`, or, if two rows are 2**32 or more ticks apart, the `tick_limit` to retry
    with. Buffers are sized from `len(data)`, never from a length in the file, and their unused
    pages take no memory.
    """
    max_record_count = len(data) // 2 + 3
    buffer, scratch = allocate_scratch(scratch, 2 * max_record_count)
    records = reinterpret_array(buffer, RECORD)
    max_skeleton_size = steps.GROWTH * len(data) + steps.HEAD_SIZE
    buffer, scratch = allocate_scratch(scratch, max_skeleton_size // 8 + 1)
    skeleton = reinterpret_array(buffer, np.uint8)
    track_offsets, scratch = allocate_scratch(scratch, len(data) // chunks.CHUNK_HEADER_SIZE + 1)
    log, scratch = allocate_scratch(scratch, repairs.LOG_SIZE)
    log[0] = 0
    state, scratch = allocate_scratch(scratch, STATE_SIZE)
    state[RECORD_COUNT] = 0
    state[SKELETON_SIZE] = steps.HEAD_SIZE
    state[TICK_LIMIT] = tick_limit
    state[IS_SMPTE] = smpte_tempo
    if smpte_tempo:
        data1, data2, fine_tempo = encode_tempo(smpte_tempo)
        append_meta_records(records, state, 0, 0, TEMPO, data1, data2, fine_tempo)
    state[RECORD_COUNT_AT_LAST_STEP] = state[RECORD_COUNT]

    track_count, end_tick, max_tick, is_sorted, has_ports = _read_tracks(
        data, header_offset, max_tracks, records, skeleton, track_offsets, state, log
    )
    record_count = state[RECORD_COUNT]
    if has_ports:
        ports = read_ports(skeleton[: state[SKELETON_SIZE]])
        port_ranks = np.zeros(PORT_COUNT, np.uint8)
        merge.assign_port_channels(records, record_count, ports, track_offsets, port_ranks, log)
    if not is_sorted:
        records = sort.sort_by_tick(records, record_count, max_tick, scratch)
    append_record(records, state, end_tick, END)
    record_count += 1

    # Returning an array to Python costs as much as 100 rows, so the columns share two arrays.
    byte_columns = np.empty((MESSAGE_COLUMN_COUNT, record_count), np.uint8)
    row_count = merge.assign_instruments(
        records, record_count, INITIAL_CHANNEL_STATE.copy(), byte_columns[INSTRUMENT]
    )
    records = records[record_count - row_count :]
    word_columns = np.empty((2, row_count), np.uint32)
    tick_before_overflow = merge.unpack_records(
        records,
        byte_columns,
        word_columns[DELTA_TICKS],
        word_columns[ORIGINS],
        np.empty(row_count, np.uint32),
    )

    skeleton = skeleton[: state[SKELETON_SIZE]].copy()
    steps.anchor_extras(skeleton, records, row_count)
    row_checksum, routing_checksum = steps.compute_checksums(
        byte_columns[EVENT][:row_count],
        byte_columns[DATA1][:row_count],
        byte_columns[DATA2][:row_count],
        byte_columns[CHANNEL][:row_count],
        byte_columns[INSTRUMENT][:row_count],
        word_columns[DELTA_TICKS],
        ppq,
    )
    write_big_endian(skeleton, steps.ROW_CHECKSUM, row_checksum, 4)
    write_big_endian(skeleton, steps.ROUTING_CHECKSUM, routing_checksum, 4)
    write_big_endian(skeleton, steps.FILE_SIZE, len(data), 4)
    write_big_endian(skeleton, steps.HEADER_OFFSET, header_offset, 4)

    status = DONE if tick_before_overflow < 0 else tick_before_overflow + 2**32
    status = TOO_MANY_TRACKS if track_count > max_tracks else status
    used_log = log[: 1 + min(log[0], repairs.MAX_LISTED)] if log[0] else None
    return status, byte_columns[:, :row_count], word_columns, skeleton, used_log


@compile_inline
def _read_tracks(
    data: Bytes,
    header_offset: int,
    max_tracks: int,
    records: Records,
    skeleton: Bytes,
    track_offsets: NDArray[np.int64],
    state: ParserState,
    log: RepairLog,
) -> tuple[int, int, int, bool, bool]:
    """Parse up to `max_tracks + 1` tracks, and store the bytes between them as `RAW` steps.

    Return the track count, the tick of the latest end of track, the tick of the latest record,
    whether the records are already sorted by tick, and whether any track may be off port 0.
    """
    file_format = read_big_endian(data, header_offset + header.FORMAT, 2)
    is_sequential = 1 if file_format == header.SEQUENTIAL_FORMAT else 0
    standard_offset = header_offset + header.HEADER_SIZE
    offset = chunks.read_declared_end(data, header_offset)
    if offset < standard_offset or chunks.read_tag(data, offset) != chunks.TRACK_TAG:
        offset = standard_offset
    track_count = tick = end_tick = max_tick = 0
    consumed_size = length_error_offset = declared_end = 0
    is_sorted = True
    has_ports = False
    while track_count <= max_tracks:
        offset = chunks.find_next_track(data, offset, track_count, log)
        raw_size = offset - consumed_size
        if raw_size > 0 or state[RECORD_COUNT] > state[RECORD_COUNT_AT_LAST_STEP]:
            start = begin_step(skeleton, state, steps.RAW, 0, raw_size)
            state[SKELETON_SIZE] = copy_bytes(skeleton, start, data, consumed_size, raw_size)
        if track_count:
            length_error = declared_end - offset
            write_big_endian(skeleton, length_error_offset, length_error, steps.LENGTH_ERROR_SIZE)
        if offset == len(data):
            break
        track_count += 1
        track_offsets[track_count] = offset
        length_error_offset = begin_step(
            skeleton, state, steps.TRACK, is_sequential, steps.LENGTH_ERROR_SIZE
        )
        state[SKELETON_SIZE] = length_error_offset + steps.LENGTH_ERROR_SIZE

        first_record = state[RECORD_COUNT]
        events_offset = offset + chunks.CHUNK_HEADER_SIZE
        declared_end = chunks.read_declared_end(data, offset)
        limit = chunks.find_track_limit(data, events_offset, declared_end)
        start_tick = tick * is_sequential
        consumed_size, tick, has_port, has_end = read_track(
            data, events_offset, limit, track_count, start_tick, records, skeleton, state, log
        )
        has_ports = has_ports or has_port
        end_tick = max(end_tick, tick)
        if state[RECORD_COUNT] > first_record:
            is_sorted = is_sorted and records[first_record].absolute_tick >= max_tick
            max_tick = max(max_tick, records[state[RECORD_COUNT] - 1].absolute_tick)

        # A wrong length can coincide with the end of a later track, so search up to `limit`.
        if has_end and limit != declared_end:
            track_end = consumed_size
        else:
            track_end = chunks.find_chunk(data, consumed_size, limit)
        if track_end != declared_end:
            log_repair(log, repairs.TRACK_LENGTH, offset + 4)
        if has_end and consumed_size < track_end:
            log_repair(log, repairs.AFTER_END, consumed_size)
        offset = track_end
    _log_header_repairs(data, header_offset, track_count, log)
    return track_count, end_tick, max_tick, is_sorted, has_ports


@compile_inline
def _log_header_repairs(data: Bytes, header_offset: int, track_count: int, log: RepairLog) -> None:
    """Log each header field that is nonstandard or disagrees with the `track_count` found."""
    file_format = read_big_endian(data, header_offset + header.FORMAT, 2)
    if header_offset:
        log_repair(log, repairs.PREFIX, header_offset)
    if chunks.read_declared_end(data, header_offset) != header_offset + header.HEADER_SIZE:
        log_repair(log, repairs.HEADER_LENGTH, header_offset + header.LENGTH)
    if file_format == header.SEQUENTIAL_FORMAT:
        log_repair(log, repairs.SEQUENTIAL_FORMAT, header_offset + header.FORMAT)
    elif file_format > header.SEQUENTIAL_FORMAT or (file_format == 0 and track_count > 1):
        log_repair(log, repairs.FORMAT, header_offset + header.FORMAT)
    if read_big_endian(data, header_offset + header.TRACK_COUNT, 2) != track_count:
        log_repair(log, repairs.TRACK_COUNT, header_offset + header.TRACK_COUNT)
    if read_byte(data, header_offset + header.DIVISION) & header.SMPTE_FLAG:
        log_repair(log, repairs.SMPTE, header_offset + header.DIVISION)
