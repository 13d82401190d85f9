"""Writes a file after rows were added or removed, by building a new skeleton.

The rows and the old skeleton's steps become items of one table, which is sorted into the order of
the new file. That table is serialized as a skeleton, and `write_layout` writes the file from it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import TokenError
from ..kernels.jit import compile_kernel
from ..kernels.scratch import get_scratch_buffer
from ..tokens.columns import split_columns
from ..tokens.events import END, MAX_TICK, NOTE_OFF, TEMPO
from ..tokens.piece import TRACK_SHIFT, Tokens
from ..tokens.row_columns import ABSOLUTE_TICK, EVENT, MESSAGE_COLUMN_COUNT, TimedRows
from ..tokens.tempo import compute_delta_ticks
from ..tokens.timed import convert_to_timed_rows
from . import header
from . import skeleton as steps
from .edit_verification import make_damaged_layout_error, patch_and_parse
from .extras import (
    DETAIL,
    KIND,
    PAYLOAD_OFFSET,
    PAYLOAD_SIZE,
    ROW_COUNT,
    STEP_COLUMN_COUNT,
    TICK,
    TRACK,
    Extra,
    read_steps,
)
from .messages import HAS_STATUS, META, META_END, META_TEXT, RECORD, WAS_META, WIDTH_SHIFT, Records
from .numbers import MAX_DELTA, Bytes, copy_bytes, write_big_endian
from .write_layout import write_layout

Items = NDArray[np.int64]
"""The columns of a step table, then `_RANK`. A row is an item whose kind is `_ROW`."""
_RANK = STEP_COLUMN_COUNT
"""The column that orders the items of one track and tick."""
_ITEM_COLUMN_COUNT = STEP_COLUMN_COUNT + 1
_ROW_INDEX = PAYLOAD_OFFSET
"""For a row item, the column of its index among the old rows and then the added ones."""
_FOLLOWS_REMOVED = ROW_COUNT
"""Items need no row count, so this column is 1 if the previous item was removed."""

_ROW = steps.ENCODING + 1
_TRACK_START, _LEADING_NOTE_OFF, _KEPT, _ADDED_EXTRA, _ADDED_ROW, _TRACK_END = range(6)
"""The values of `_RANK`."""
_AFTER_ALL_TICKS = 2**62
_MAX_STEP_HEADER_SIZE = 12
_MAX_HEADER_TRACK_COUNT = 0xFFFF
_END_OF_TRACK = bytes([META, META_END, 0])
_FILLER_EVENT = bytes([META, META_TEXT, 0])


class RewriteResult(NamedTuple):
    """The tokens of a rewritten file, and the rows that they are expected to have."""

    tokens: Tokens
    expected_rows: TimedRows
    """Without `END`."""
    source_rows: NDArray[np.int64]
    """Each expected row's index among the old rows and then the added ones."""


def rewrite_file(
    original: Tokens,
    is_kept: NDArray[np.bool_],
    added_rows: TimedRows,
    added_tracks: NDArray[np.int64],
    added_extras: Sequence[Extra],
    track_count: int,
    cut_tick: int | None = None,
    min_end_tick: int = 0,
) -> RewriteResult:
    """Write and parse a file with the `is_kept` rows of `original`, plus the added rows and extras.

    Tracks are appended up to `track_count`. Extras from `cut_tick` on are removed, and the file
    ends no earlier than `min_end_tick`.
    """
    assert original.layout is not None
    rows = np.concatenate((convert_to_timed_rows(original), added_rows))
    added_flags = HAS_STATUS | WAS_META * (added_rows[:, EVENT] >= TEMPO)
    added_origins = added_tracks + 1 << TRACK_SHIFT | added_flags
    origins = np.append(original.layout.origin, added_origins).astype(np.uint32)
    end_tick = rows[len(original) - 1, ABSOLUTE_TICK]

    payloads = _PayloadBuffer(original.layout.skeleton.tobytes())
    items = _build_kept_items(original, is_kept, payloads)
    if cut_tick is not None:
        items = _remove_late_extras(items, cut_tick)
        end_tick = min(end_tick, cut_tick)
    old_track_count = int(items[:, TRACK].max(initial=-1)) + 1
    added_steps = [
        payloads.add_step(steps.EXTRA, data, track, tick, _ADDED_EXTRA)
        for track, tick, data in added_extras
    ]
    added_steps += _add_tracks(items, payloads, old_track_count, track_count)
    added_items = _build_added_items(added_rows, added_tracks, len(original))
    items = np.vstack((items, *added_steps, added_items))
    if min_end_tick > end_tick:
        is_track_end = (items[:, KIND] == steps.EXTRA) & (items[:, _RANK] == _TRACK_END)
        items[np.flatnonzero(is_track_end)[:1], TICK] = end_tick = min_end_tick

    sort_ticks = np.where(items[:, _RANK] == _TRACK_END, _AFTER_ALL_TICKS, items[:, TICK])
    order = np.lexsort((items[:, _RANK], sort_ticks, items[:, TRACK]))
    items = items[order]
    is_row = items[:, KIND] == _ROW
    # Running status is valid only after the same item as before.
    has_new_predecessor = (np.diff(order, prepend=0) != 1) | (items[:, _FOLLOWS_REMOVED] > 0)
    origins[items[has_new_predecessor & is_row, _ROW_INDEX]] |= HAS_STATUS

    trackless_rows = np.flatnonzero((origins >> TRACK_SHIFT == 0) & (rows[:, EVENT] != END))
    source_rows = np.append(trackless_rows, items[is_row, _ROW_INDEX])
    source_rows = source_rows[rows[source_rows, ABSOLUTE_TICK].argsort(kind="stable")]
    rows = rows[source_rows]
    end_tick = max(end_tick, rows[:, ABSOLUTE_TICK].max(initial=0))
    data, skeleton = _write_file(
        np.vstack((rows, [END, 0, 0, 0, 0, end_tick])),
        np.append(origins[source_rows], np.uint32(0)),
        _insert_fillers(items, payloads),
        payloads,
        original.ppq,
    )
    if track_count > old_track_count:
        _set_track_count(data, steps.get_header_offset(payloads.data), track_count)
    return RewriteResult(patch_and_parse(data, skeleton, original.ppq)[1], rows, source_rows)


class _PayloadBuffer:
    """The old skeleton, followed by the payloads of added steps. Items hold offsets into it."""

    def __init__(self, skeleton: bytes) -> None:
        self.data = bytearray(skeleton)

    def add_step(self, kind: int, payload: bytes, track: int, tick: int, rank: int) -> list[int]:
        """Append `payload`, and return the item of a step that has it."""
        item = [0] * _ITEM_COLUMN_COUNT
        item[KIND], item[TRACK], item[TICK], item[_RANK] = kind, track, tick, rank
        item[PAYLOAD_OFFSET], item[PAYLOAD_SIZE] = len(self.data), len(payload)
        self.data += payload
        return item

    def set_length_error(self, payload_offset: int, length_error: int) -> None:
        """Overwrite the payload of a `TRACK` step."""
        payload = length_error.to_bytes(steps.LENGTH_ERROR_SIZE, signed=True)
        self.data[payload_offset : payload_offset + len(payload)] = payload


def _write_file(
    rows: TimedRows, origins: NDArray[np.uint32], items: Items, payloads: _PayloadBuffer, ppq: int
) -> tuple[bytearray, Bytes]:
    """Return the file and the skeleton for the sorted `rows`, which end in `END`, and `items`."""
    records = np.zeros(len(rows), RECORD)
    records["absolute_tick"] = rows[:, ABSOLUTE_TICK]
    skeleton = _serialize_items(np.frombuffer(payloads.data, np.uint8), items, records)
    delta_ticks = compute_delta_ticks(rows[:, ABSOLUTE_TICK])
    columns = *split_columns(rows)[:MESSAGE_COLUMN_COUNT], delta_ticks
    status, output = write_layout(columns, ppq, origins, skeleton, get_scratch_buffer())
    if status >= 0:
        raise TokenError("this edit leaves a gap in a track that no delta time can encode")
    return bytearray(output), skeleton


def _set_track_count(data: bytearray, header_offset: int, track_count: int) -> None:
    """Write `track_count` to the file's header, and change format 0 to 1 for several tracks."""
    format_field = slice(header_offset + header.FORMAT, header_offset + header.TRACK_COUNT)
    count_field = slice(header_offset + header.TRACK_COUNT, header_offset + header.DIVISION)
    data[format_field] = max(int.from_bytes(data[format_field]), track_count > 1).to_bytes(2)
    data[count_field] = min(track_count, _MAX_HEADER_TRACK_COUNT).to_bytes(2)


def _build_kept_items(
    original: Tokens, is_kept: NDArray[np.bool_], payloads: _PayloadBuffer
) -> Items:
    """Return the steps and the kept rows of `original`, in file order."""
    assert original.layout is not None
    step_table = read_steps(original)
    origin_tracks = original.layout.origin.astype(np.int64) >> TRACK_SHIFT
    file_rows = origin_tracks.argsort(kind="stable")[np.count_nonzero(origin_tracks == 0) :]
    if step_table[:, ROW_COUNT].sum() != len(file_rows):
        raise make_damaged_layout_error()
    row_items = np.zeros((len(file_rows), _ITEM_COLUMN_COUNT), np.int64)
    row_items[:, KIND] = _ROW
    row_items[:, DETAIL] = (original.layout.origin[file_rows] & 0xFF) >> WIDTH_SHIFT
    row_items[:, _ROW_INDEX] = file_rows
    row_items[:, TRACK] = origin_tracks[file_rows] - 1
    row_items[:, TICK] = original.absolute_ticks()[file_rows]
    row_items[:, _RANK] = _KEPT

    kinds, offsets = step_table[:, KIND], step_table[:, PAYLOAD_OFFSET]
    padded = np.frombuffer(bytes(payloads.data) + bytes(2), np.uint8)
    is_end_event = (padded[offsets] == META) & (padded[offsets + 1] == META_END)
    is_track_end = (kinds == steps.RAW) | ((kinds == steps.EXTRA) & is_end_event)
    ranks = np.select([kinds == steps.TRACK, is_track_end], [_TRACK_START, _TRACK_END], _KEPT)
    step_items = np.column_stack((step_table, ranks))
    items = np.insert(row_items, step_table[:, ROW_COUNT].cumsum(), step_items, axis=0)

    is_item_kept = np.ones(len(items), bool)
    is_item_kept[items[:, KIND] == _ROW] = is_kept[file_rows]
    encodings = np.flatnonzero(items[:-1, KIND] == steps.ENCODING)  # Each belongs to the next row.
    is_item_kept[encodings] = is_item_kept[encodings + 1]
    items[encodings, TICK] = items[encodings + 1, TICK]
    items[:, _FOLLOWS_REMOVED] = np.append(False, ~is_item_kept[:-1])
    return items[is_item_kept]


def _remove_late_extras(items: Items, cut_tick: int) -> Items:
    """Remove the extras from `cut_tick` on, except at tick 0. Ends of track move to `cut_tick`."""
    is_late = (items[:, KIND] == steps.EXTRA) & (items[:, TICK] >= max(cut_tick, 1))
    items[is_late, TICK] = cut_tick
    items[1:, _FOLLOWS_REMOVED] |= is_late[:-1]
    return items[~is_late | (items[:, _RANK] == _TRACK_END)]


def _build_added_items(rows: TimedRows, tracks: NDArray[np.int64], first_index: int) -> Items:
    """Return the items of the added `rows`, whose indexes start at `first_index`."""
    items = np.zeros((len(rows), _ITEM_COLUMN_COUNT), np.int64)
    items[:, KIND] = _ROW
    items[:, _ROW_INDEX] = first_index + np.arange(len(rows))
    items[:, TRACK] = tracks
    items[:, TICK] = rows[:, ABSOLUTE_TICK]
    items[:, _RANK] = np.where(find_leading_note_offs(rows, tracks), _LEADING_NOTE_OFF, _ADDED_ROW)
    return items


def find_leading_note_offs(rows: TimedRows, tracks: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return a mask of the note-offs that precede all other `rows` of their track and tick.

    They are sorted before the existing rows of that tick, so that they end no existing note.
    """
    order = np.lexsort((rows[:, ABSOLUTE_TICK], tracks))
    starts_group = np.diff([tracks[order], rows[order, ABSOLUTE_TICK]], prepend=-1).any(0)
    is_other = rows[order, EVENT] != NOTE_OFF
    other_count = is_other.cumsum()
    other_count_before_group = np.maximum.accumulate((other_count - is_other) * starts_group)
    is_leading = np.empty(len(rows), bool)
    is_leading[order] = other_count == other_count_before_group
    return is_leading


def _add_tracks(
    items: Items, payloads: _PayloadBuffer, old_track_count: int, track_count: int
) -> list[list[int]]:
    """Return the start and end items of the new tracks.

    Bytes that follow the last old track are moved behind the new ones, by changing `items`.
    """
    added = []
    for track in range(old_track_count, track_count):
        length_error = bytes(steps.LENGTH_ERROR_SIZE)
        added.append(payloads.add_step(steps.TRACK, length_error, track, 0, _TRACK_START))
        added.append(payloads.add_step(steps.EXTRA, _END_OF_TRACK, track, 0, _TRACK_END))
    if added and old_track_count:
        in_last_track = items[:, TRACK] == old_track_count - 1
        error_offset = items[in_last_track][0, PAYLOAD_OFFSET]
        has_negative_error = payloads.data[error_offset] > 127
        is_trailing = in_last_track & (items[:, KIND] == steps.RAW) & has_negative_error
        trailing_size = int(items[is_trailing, PAYLOAD_SIZE].sum())
        payloads.set_length_error(error_offset, 0)
        payloads.set_length_error(added[-2][PAYLOAD_OFFSET], -trailing_size)
        items[is_trailing, TRACK] = track_count
    return added


def _insert_fillers(items: Items, payloads: _PayloadBuffer) -> Items:
    """Return `items` with empty text events in each gap that is too long for a delta time."""
    was_overlong = (items[1:, DETAIL] > 4) & (items[1:, KIND] != steps.ENCODING)
    max_gaps = np.where(was_overlong, MAX_TICK, MAX_DELTA)
    is_too_long = (np.diff(items[:, TICK]) > max_gaps) & (items[1:, KIND] != steps.TRACK)
    indexes, fillers = [], []
    for index in np.flatnonzero(is_too_long) + 1:
        for tick in range(items[index - 1, TICK], items[index, TICK], MAX_DELTA):
            indexes.append(index)
            track = items[index, TRACK]
            fillers.append(payloads.add_step(steps.EXTRA, _FILLER_EVENT, track, tick, _ADDED_EXTRA))
    return np.insert(items, indexes, fillers, axis=0) if fillers else items


@compile_kernel
def _serialize_items(payloads: Bytes, items: Items, records: Records) -> Bytes:
    """Return the skeleton of `items`. `records` holds the absolute ticks of the sorted rows."""
    capacity = len(payloads) + _MAX_STEP_HEADER_SIZE
    for item in items:
        capacity += (item[KIND] != _ROW) * (_MAX_STEP_HEADER_SIZE + steps.TIME_SIZE)
    skeleton = np.empty(capacity, np.uint8)
    offset = copy_bytes(skeleton, 0, payloads, 0, steps.HEAD_SIZE)
    row_count = 0
    for item in items:
        if item[KIND] == _ROW:
            row_count += 1
            continue
        size = item[PAYLOAD_SIZE]
        offset = steps.write_step_header(
            skeleton, offset, item[KIND], item[DETAIL], row_count, size
        )
        row_count = 0
        if item[KIND] == steps.EXTRA:
            offset = write_big_endian(skeleton, offset, item[TICK], steps.TIME_SIZE)
        offset = copy_bytes(skeleton, offset, payloads, item[PAYLOAD_OFFSET], size)
    skeleton = skeleton[: steps.write_step_header(skeleton, offset, steps.RAW, 0, row_count, 0)]
    steps.anchor_extras(skeleton, records, len(records))
    return skeleton
