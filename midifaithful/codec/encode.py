"""`tokenize`: converts a MIDI file to tokens."""

import os
from typing import cast

import numpy as np

from ..errors import MidiError, SettingsError
from ..io.output_files import StrPath
from ..kernels.scratch import get_scratch_buffer
from ..tokens.piece import Layout, Tokens
from ..tokens.row_columns import CHANNEL, DATA1, DATA2, EVENT, INSTRUMENT
from .header import HEADER_SIZE, STANDARD_PREFIX, find_header, read_time_division
from .limits import MAX_FILE_BYTES, MAX_TRACKS
from .read_file import DELTA_TICKS, DONE, ORIGINS, TOO_MANY_TRACKS, read_file
from .read_track import NO_TICK_LIMIT
from .repairs import format_repairs

_UINT8 = np.dtype(np.uint8)
_DEFAULT_NAME = "the data"


def tokenize(source: StrPath | bytes | bytearray | memoryview, *, name: str = "") -> Tokens:
    """Parse a MIDI file, given as a path or as bytes, into rows and their layout.

    Any file that a MIDI player would play is accepted, and the result's `repairs` lists its
    deviations from the standard. Other input raises a `MidiError` that starts with `name`, which
    defaults to the path. Parsing releases the GIL.
    """
    if type(source) is bytes:
        data, name = source, name or _DEFAULT_NAME
    else:
        data, name = _read_source(source, name)
    if len(data) > MAX_FILE_BYTES:
        raise _make_size_error(name)
    has_standard_header = data.startswith(STANDARD_PREFIX) and len(data) >= HEADER_SIZE
    header_offset = 0 if has_standard_header else find_header(data, name)
    ppq, smpte_tempo = read_time_division(data, header_offset, name)

    array = np.frombuffer(data, _UINT8)
    tick_limit = NO_TICK_LIMIT
    while True:
        scratch = get_scratch_buffer(2 * len(data) + 64)
        status, byte_columns, word_columns, skeleton, log = read_file(
            array, header_offset, ppq, smpte_tempo, tick_limit, MAX_TRACKS, scratch
        )
        if status == DONE:
            return Tokens(
                byte_columns[EVENT],
                byte_columns[DATA1],
                byte_columns[DATA2],
                byte_columns[CHANNEL],
                byte_columns[INSTRUMENT],
                word_columns[DELTA_TICKS],
                ppq,
                Layout(word_columns[ORIGINS], skeleton),
                [] if log is None else format_repairs(log),
            )
        if status == TOO_MANY_TRACKS:
            raise MidiError(f"{name}: has more than {MAX_TRACKS:,} tracks, which is the limit")
        tick_limit = status


def _read_source(source: object, name: str) -> tuple[bytes, str]:
    """Return the bytes of a path or buffer, and its name for error messages."""
    if isinstance(source, str | os.PathLike):
        return _read_midi_bytes(source), name or os.fsdecode(source)
    is_array = isinstance(source, np.ndarray) and source.dtype == _UINT8
    if is_array or isinstance(source, bytes | bytearray | memoryview):
        return bytes(cast(bytes, source)), name or _DEFAULT_NAME
    raise SettingsError(f"tokenize takes a path or bytes, not {type(source).__name__}")


def _read_midi_bytes(path: StrPath) -> bytes:
    """Return a file's bytes. Raise `MidiError` if it is unreadable or exceeds `MAX_FILE_BYTES`."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > MAX_FILE_BYTES:
                raise _make_size_error(os.fsdecode(path))
            return file.read(size or MAX_FILE_BYTES + 1)  # A pipe reports a size of 0.
    except OSError as error:
        raise MidiError(f"{os.fsdecode(path)}: cannot be read: {error.strerror}") from error


def _make_size_error(name: str) -> MidiError:
    return MidiError(f"{name}: is larger than {MAX_FILE_BYTES >> 20} MiB, which is the limit")
