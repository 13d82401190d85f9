"""The log of a file's deviations from the standard: written by kernels, formatted in Python.

A log is an int64 array. Element 0 counts the repairs, and each further element is one repair:
`byte_offset << 8 | code`. Token files and datasets store the formatted messages.
"""

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline

RepairLog = NDArray[np.int64]
MAX_LISTED = 1000
"""Repairs beyond this count are only counted."""
LOG_SIZE = 1 + MAX_LISTED

_MESSAGES: list[str] = []


def _register(message: str) -> int:
    """Return a new repair code for `message`."""
    _MESSAGES.append(message)
    return len(_MESSAGES) - 1


PREFIX = _register("the header starts here; the bytes before it give no rows")
HEADER_LENGTH = _register("the header's length is not 6")
FORMAT = _register("the format does not fit the tracks; they are read as playing together")
SEQUENTIAL_FORMAT = _register("format 2: the patterns are read one after another")
TRACK_COUNT = _register("the track count is wrong; every track that can be found is read")
SMPTE = _register("SMPTE time: one added tempo sets real time, and the file's tempos get no rows")
TRACK_LENGTH = _register("the track's length is wrong")
NO_END = _register("the track stops without an end-of-track event")
AFTER_END = _register("bytes after the end of the track give no rows")
FOREIGN_CHUNK = _register("a chunk that is not a track gives no rows")
STRAY_BYTES = _register("bytes outside any track give no rows")
SECOND_FILE = _register("a second file is joined on, and gives no rows")
TRUNCATED_EVENT = _register("the track is cut off inside an event; the events before it are read")
NO_STATUS = _register("an event has no status to run on; the rest of the track gives no rows")
HUGE_GAP = _register("a gap of 2^32 ticks or more; the rest of the track gives no rows")
LONG_DELTA = _register("a delta time takes more than four bytes")
INTERRUPTED_RUNNING_STATUS = _register("running status carries on across a meta event or a SysEx")
SYSTEM_BYTE = _register("a system message that does not belong in a file gives no row")
ESCAPED = _register("an F7 escape gives no row")
CLAMPED = _register("a data byte over 127 is read as 127")
HIGH_PITCH = _register("a note whose pitch is over 127 gives no row")
INVALID_META = _register(
    "a tempo, meter or key with a wrong length or an impossible value gives no row"
)
PORTS_WRAP = _register(
    "more than 16 ports are in use; this track shares an earlier port's channels"
)


@compile_inline
def log_repair(log: RepairLog, code: int, byte_offset: int) -> None:
    log[0] += 1
    if log[0] <= MAX_LISTED:
        log[log[0]] = byte_offset << 8 | code


def format_repairs(log: RepairLog) -> list[str]:
    """Return one message for each entry of `log`, sorted by byte offset."""
    repair_count, *entries = log.tolist()
    lines = [f"byte {entry >> 8}: {_MESSAGES[entry & 0xFF]}" for entry in sorted(entries)]
    if repair_count > MAX_LISTED:
        lines.append(f"and {repair_count - MAX_LISTED} more")
    return lines
