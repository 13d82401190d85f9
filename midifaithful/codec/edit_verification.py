"""Completes a file that was written from edited rows, and verifies it by parsing it again."""

import struct

import numpy as np
from numpy.typing import NDArray

from ..errors import MidiError, TokenError
from ..tokens.events import END, FIELDS, TEMPO_FINE
from ..tokens.piece import ROWS_ONLY_HINT, TRACK_SHIFT, Layout, Tokens
from .encode import tokenize
from .header import DIVISION, HEADER_SIZE, SMPTE_FLAG
from .numbers import Bytes
from .skeleton import FILE_SIZE, HEADER_OFFSET


def make_edit_error(row: int, cause: str) -> TokenError:
    """Return the error for an edit of `row` that the layout cannot express."""
    return TokenError(f"row {row}: {cause}; undo that edit, or {ROWS_ONLY_HINT}")


def make_damaged_layout_error() -> TokenError:
    return TokenError(f"the layout is damaged; {ROWS_ONLY_HINT}")


def finalize_edited_file(
    written: bytes, tokens: Tokens, layout: Layout, is_routing_edited: bool
) -> bytes:
    """Return `written` with its header and wrapper updated, if it parses to the rows of `tokens`.

    Otherwise raise a `TokenError` that names the row. `instrument` and a channel's port are derived
    values, so they are compared only if an event, a channel or an instrument was edited.
    """
    data, parsed = patch_and_parse(bytearray(written), layout.skeleton, tokens.ppq)
    if parsed.ppq != tokens.ppq:
        raise TokenError(f"a file in SMPTE time cannot change its ppq; {ROWS_ONLY_HINT}")
    _verify_rows(tokens, parsed, is_routing_edited)
    return data


def patch_and_parse(data: bytearray, skeleton: Bytes, ppq: int) -> tuple[bytes, Tokens]:
    """Set the PPQ and RIFF sizes of a file written from `skeleton`; return it and its tokens."""
    (original_size,) = struct.unpack_from(">I", skeleton.data, FILE_SIZE)
    (header_offset,) = struct.unpack_from(">I", skeleton.data, HEADER_OFFSET)
    if header_offset + HEADER_SIZE > len(data):
        raise make_damaged_layout_error()
    if not data[header_offset + DIVISION] & SMPTE_FLAG:
        struct.pack_into(">H", data, header_offset + DIVISION, ppq)
    _resize_riff(data, header_offset, len(data) - original_size)
    try:
        return bytes(data), tokenize(data)
    except MidiError as error:
        raise make_damaged_layout_error() from error


def _resize_riff(data: bytearray, header_offset: int, size_change: int) -> None:
    """Update the two sizes and the pad byte of a RIFF wrapper, if `data` has one."""
    is_riff = data.startswith(b"RIFF") and data[header_offset - 8 : header_offset - 4] == b"data"
    if not size_change or not is_riff:
        return
    (old_size,) = struct.unpack_from("<I", data, header_offset - 4)
    new_size = old_size + size_change
    end = header_offset + new_size
    if header_offset < end <= len(data):
        old_padding_size = data[end : end + old_size % 2].count(0)
        data[end : end + old_padding_size] = bytes(new_size % 2)
        (outer_size,) = struct.unpack_from("<I", data, 4)
        outer_size += size_change + new_size % 2 - old_padding_size
        struct.pack_into("<I", data, header_offset - 4, new_size)
        struct.pack_into("<I", data, 4, outer_size % 2**32)


def _verify_rows(expected: Tokens, actual: Tokens, is_routing_edited: bool) -> None:
    """Raise a `TokenError` for the first row of `expected` that differs in `actual`."""
    skipped_fields = () if is_routing_edited else ("channel", "instrument")
    fields = [field for field in FIELDS if field not in skipped_fields]
    if all(np.array_equal(getattr(expected, field), getattr(actual, field)) for field in fields):
        return
    expected_rows, actual_rows = _order_rows_by_track(expected), _order_rows_by_track(actual)
    has_same_count = len(expected_rows) == len(actual_rows)
    common_count = min(len(expected_rows), len(actual_rows))
    mismatches = []
    for field in fields:
        expected_values = _get_comparable_column(expected, field)[expected_rows[:common_count]]
        actual_values = _get_comparable_column(actual, field)[actual_rows[:common_count]]
        if len(indexes := np.flatnonzero(expected_values != actual_values)):
            index = indexes[0]
            mismatches.append((index, field, expected_values[index], actual_values[index]))
    if mismatches:
        index, field, expected_value, actual_value = min(mismatches, key=lambda item: item[0])
        if not has_same_count or field == "event":
            raise make_edit_error(expected_rows[index], "a file cannot hold this row here")
        label = "its absolute tick" if field == "tick" else field
        cause = f"{label} is {expected_value}, but this layout would make it {actual_value}"
        raise make_edit_error(expected_rows[index], cause)
    if not has_same_count:
        raise make_edit_error(len(expected) - 1, "the last row must be the only END")


def _get_comparable_column(tokens: Tokens, field: str) -> NDArray:
    """Return the column `field`, with absolute ticks in place of deltas."""
    return tokens.absolute_ticks() if field == "tick" else getattr(tokens, field)


def _order_rows_by_track(tokens: Tokens) -> NDArray[np.int64]:
    """Return the row indexes sorted by track, since edited ticks can reorder ties between tracks.

    A `TEMPO_FINE` of 0 is omitted: it can be written, but parsing gives no row for it.
    """
    assert tokens.layout is not None
    tracks = tokens.layout.origin >> TRACK_SHIFT
    if tokens.event[-1] == END:
        tracks[-1] = tracks.max() + 1
    order = np.argsort(tracks, kind="stable")
    is_zero_fine = (tokens.event == TEMPO_FINE) & (tokens.data1 == 0) & (tokens.data2 == 0)
    return order[~is_zero_fine[order]]
