"""Finds the track chunks of a file, even if its chunk lengths are wrong."""

import numpy as np

from ..kernels.jit import compile_inline
from . import repairs
from .numbers import Bytes, read_big_endian, read_byte
from .repairs import RepairLog, log_repair

TRACK_TAG = int.from_bytes(b"MTrk")
HEADER_TAG = int.from_bytes(b"MThd")
CHUNK_HEADER_SIZE = 8
"""A 4-byte tag, then a 4-byte length."""
END_OF_TRACK = 0xFF2F00

_RIFF_LIST_TAG = int.from_bytes(b"LIST")
_TAG_FIRST_BYTE = ord("M")
_IS_PADDING = np.zeros(256, np.uint8)
_IS_PADDING[[0x00, 0x0A, 0x0D, 0x1A, 0x20, 0xFF]] = 1


@compile_inline
def read_tag(data: Bytes, offset: int) -> int:
    """Return the chunk tag at `offset`, or 0 if `data` is too short for a chunk header there."""
    return read_big_endian(data, offset, 4) if offset + CHUNK_HEADER_SIZE <= len(data) else 0


@compile_inline
def read_declared_end(data: Bytes, chunk_offset: int) -> int:
    """Return the offset at which a chunk ends according to its length field."""
    return chunk_offset + CHUNK_HEADER_SIZE + read_big_endian(data, chunk_offset + 4, 4)


@compile_inline
def _is_printable(value: int) -> bool:
    return 0x20 <= value < 0x7F


@compile_inline
def find_chunk(data: Bytes, start: int, end: int) -> int:
    """Return the offset of the first track or header chunk in `[start, end)`, or `end`.

    A tag that is followed by a printable character is part of a text, and is skipped.
    """
    for offset in range(start, end):
        if read_byte(data, offset) == _TAG_FIRST_BYTE:
            tag = read_tag(data, offset)
            if tag in (TRACK_TAG, HEADER_TAG) and not _is_printable(read_byte(data, offset + 4)):
                return offset
    return end


@compile_inline
def _find_foreign_chunk_end(data: Bytes, offset: int) -> int:
    """Return the end of a chunk at `offset` with a printable tag that fits in `data`, or 0."""
    if offset + CHUNK_HEADER_SIZE > len(data):
        return 0
    for index in range(offset, offset + 4):
        if not _is_printable(read_byte(data, index)):
            return 0
    if read_big_endian(data, offset, 4) == _RIFF_LIST_TAG:  # Its length is little-endian.
        return find_chunk(data, offset, len(data))
    end = read_declared_end(data, offset)
    return end if end <= len(data) else 0


@compile_inline
def find_track_limit(data: Bytes, start: int, declared_end: int) -> int:
    """Return the offset up to which the track whose events begin at `start` is parsed.

    That is `declared_end` if the surrounding bytes confirm it, and otherwise the next chunk.
    """
    if declared_end <= len(data) and (
        declared_end == len(data)
        or read_tag(data, declared_end) in (TRACK_TAG, HEADER_TAG)
        or read_big_endian(data, declared_end - 3, 3) == END_OF_TRACK
    ):
        return declared_end
    next_chunk = find_chunk(data, start, len(data))
    if declared_end >= next_chunk or read_big_endian(data, next_chunk - 3, 3) == END_OF_TRACK:
        is_confirmed = declared_end < next_chunk and _find_foreign_chunk_end(data, declared_end) > 0
        return declared_end if is_confirmed else next_chunk
    for offset in range(declared_end, next_chunk):
        if not read_byte(_IS_PADDING, read_byte(data, offset)):
            return declared_end if _find_foreign_chunk_end(data, offset) else next_chunk
    return declared_end


@compile_inline
def find_next_track(data: Bytes, offset: int, track_count: int, log: RepairLog) -> int:
    """Return the offset of the first track chunk from `offset` on, or `len(data)`.

    Skipped bytes are logged. After `track_count` > 0 tracks, a second header ends the search.
    """
    while offset < len(data):
        tag = read_tag(data, offset)
        if tag == TRACK_TAG:
            return offset
        if tag == HEADER_TAG and track_count:
            log_repair(log, repairs.SECOND_FILE, offset)
            break
        chunk_end = _find_foreign_chunk_end(data, offset)
        log_repair(log, repairs.FOREIGN_CHUNK if chunk_end else repairs.STRAY_BYTES, offset)
        offset = chunk_end if chunk_end else find_chunk(data, offset + 1, len(data))
    return len(data)
