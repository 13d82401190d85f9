"""Decoding a record to the bytes of a MIDI file."""

import zlib

from ...codec.decode import detokenize
from ...errors import TokenError
from ...tokens.events import FIELDS
from ...tokens.state import playable
from .shards import Record


def decode_record(record: Record, *, is_window: bool = False) -> bytes:
    """Return `record` as a MIDI file. A window is preceded by the rows of its initial state.

    Raises `TokenError` if a piece does not have the CRC-32 of its source file.
    """
    if is_window:
        state = record.columns["state"].reshape(-1, len(FIELDS))
        return detokenize(playable(record.tokens, state))
    data = detokenize(record.tokens)
    if record.tokens.layout is not None and record.crc32 not in (0, zlib.crc32(data)):
        raise TokenError("does not decode to the file that it was made from")
    return data
