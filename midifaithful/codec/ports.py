"""Assigns each track to a port, from the skeleton's port and device name events."""

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel
from ..tokens.piece import Tokens
from . import skeleton as steps
from .messages import META, META_DEVICE_NAME, META_HEADER_SIZE, META_PORT
from .numbers import Bytes, read_byte, read_variable_length

NO_PORT = -1
PORT_COUNT = 256
"""The number of values that a port event can have."""
MAX_ACTIVE_PORTS = 16
"""The number of ports that a row's `channel` can distinguish."""
_FNV_PRIME = 0x100000001B3
_SPACE = ord(" ")


def get_track_ports(tokens: Tokens) -> dict[int, int]:
    """Return the port of each track that has a port event or a device name."""
    if tokens.layout is None:
        return {}
    ports = read_ports(np.array(tokens.layout.skeleton, np.uint8).ravel())[1:]
    return {track: port for track, port in enumerate(ports.tolist()) if port != NO_PORT}


@compile_kernel
def read_ports(skeleton: Bytes) -> NDArray[np.int64]:
    """Return each track's port or `NO_PORT`, indexed by an origin's track, which starts at 1.

    A track's first port event decides. Without one, its first device name (RP-019) does. A name
    stands for the port of the first track that has it, or else for its index among the names.
    """
    max_track_count = len(skeleton) // (steps.MIN_STEP_SIZE + steps.LENGTH_ERROR_SIZE)
    ports = np.empty(max_track_count + 1, np.int64)
    name_hashes = np.empty(len(ports), np.int64)
    track = 0
    ports[track], name_hashes[track] = NO_PORT, 0
    offset = steps.HEAD_SIZE
    while offset < len(skeleton):
        kind, _, _, start, size = steps.read_step(skeleton, offset)
        if size < 0:
            break
        offset = start + size
        if kind == steps.TRACK:
            track += 1
            ports[track], name_hashes[track] = NO_PORT, 0
        elif kind == steps.EXTRA and size > META_HEADER_SIZE and read_byte(skeleton, start) == META:
            meta_type = read_byte(skeleton, start + 1)
            payload_offset = read_variable_length(skeleton, start + 2, offset)[1]
            if meta_type == META_PORT and offset - payload_offset == 1 and ports[track] == NO_PORT:
                ports[track] = read_byte(skeleton, payload_offset)
            elif meta_type == META_DEVICE_NAME and not name_hashes[track]:
                name_hashes[track] = _hash_name(skeleton, payload_offset, offset)
    _assign_named_ports(ports[: track + 1], name_hashes, np.empty(PORT_COUNT, np.int64))
    return ports[: track + 1]


@compile_inline
def _hash_name(data: Bytes, start: int, stop: int) -> int:
    """Return a 64-bit FNV-style hash that ignores spaces and NUL padding; 0 for a blank name."""
    name_hash = 0
    for offset in range(start, stop):
        if read_byte(data, offset) > _SPACE:
            name_hash = (name_hash ^ read_byte(data, offset)) * _FNV_PRIME
    return name_hash


@compile_inline
def _assign_named_ports(ports: NDArray, name_hashes: NDArray, first_tracks: NDArray) -> None:
    """Set `ports` for tracks with only a device name. `first_tracks` is a buffer, one per name."""
    name_count = 0
    for track in range(len(ports)):
        if not name_hashes[track]:
            continue
        index = 0
        while index < name_count and name_hashes[first_tracks[index]] != name_hashes[track]:
            index += 1
        if ports[track] == NO_PORT:
            is_known = index < name_count
            ports[track] = ports[first_tracks[index]] if is_known else min(index, PORT_COUNT - 1)
        if index == name_count < PORT_COUNT:
            first_tracks[index] = track
            name_count += 1
