"""Windows of ids. Each starts with its state, so that it can be decoded independently."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import compile_inline, compile_kernel
from ..tokens.columns import Columns, validate_columns
from ..tokens.controllers import PEDALS
from ..tokens.events import CONTROL_CHANGE, NOTE_OFF, PROGRAM_CHANGE
from ..tokens.piece import Tokens, validate_ppq
from ..tokens.row_columns import (
    CHANNEL,
    DATA1,
    DATA2,
    DELTA_TICKS,
    EVENT,
    INSTRUMENT,
    MESSAGE_COLUMN_COUNT,
    Rows,
    StateRows,
)
from ..tokens.state import EMPTY_STATE, advance_state, make_setup_rows
from . import Vocabulary
from .bpe_encoding import apply_merges
from .plain import create_context, encode_rows, should_use_grid
from .table import START, STOP

MIN_WINDOW_IDS = 32
_ROW_ESTIMATE_MARGIN = 1.15


class IdWindow(NamedTuple):
    """The first `state_length` ids encode the state, and the rest encode `rows` rows."""

    ids: NDArray[np.int32]
    state_length: int
    rows: int


def encode_id_windows(vocabulary: Vocabulary, tokens: Tokens, length: int) -> Iterator[IdWindow]:
    """Yield `tokens` as consecutive windows of at most `length` ids. The last ends with `STOP`."""
    ppq = validate_ppq(tokens.ppq)
    use_grid = should_use_grid(validate_columns(tokens.columns()), ppq, 0)
    rows = tokens.stack()
    state = EMPTY_STATE
    start_tick = 0
    row_estimate = length
    while len(rows):
        window = encode_id_window(
            vocabulary, state, rows[:row_estimate], ppq, start_tick, length - 1, use_grid
        )
        if window.rows == row_estimate < len(rows):
            row_estimate *= 2
            continue
        state = advance_state(state, rows[: window.rows])
        start_tick += int(rows[: window.rows, DELTA_TICKS].sum())
        rows = rows[window.rows :]
        row_estimate = int(_ROW_ESTIMATE_MARGIN * window.rows) + 1
        yield window if len(rows) else window._replace(ids=np.append(window.ids, np.int32(STOP)))


def encode_id_window(
    vocabulary: Vocabulary,
    state: StateRows,
    rows: NDArray[np.integer],
    ppq: int,
    start_tick: int,
    length: int,
    use_grid: bool | None = None,
) -> IdWindow:
    """Encode `state` and as many complete `rows` as fit in `length` ids.

    The first delta of `rows` counts from the absolute `start_tick`. The state is truncated to half
    of `length`. If `use_grid` is None, the rows are validated, and decide whether times are encoded
    as grid steps. A caller that passes `use_grid` must have validated them.
    """
    setup_rows = make_setup_rows(state)
    rows = np.ascontiguousarray(rows, np.int64)
    tables = vocabulary.merges.tables
    while True:
        has_grid = use_grid
        if has_grid is None:
            columns = validate_columns(_concatenate_as_columns(setup_rows, rows))
            has_grid = should_use_grid(columns, ppq, start_tick)
        ids, state_id_count, row_count = _encode_window(
            setup_rows, rows, ppq, start_tick, length, has_grid, create_context(), *tables
        )
        if len(ids):
            return IdWindow(ids, 1 + state_id_count, row_count)
        kept_count = len(setup_rows) * length // (2 * state_id_count)
        setup_rows = _select_by_priority(setup_rows, kept_count)


@compile_kernel
def _encode_window(
    setup_rows: Rows,
    rows: Rows,
    ppq: int,
    start_tick: int,
    length: int,
    use_grid: bool,
    context: NDArray,
    merges: NDArray[np.int32],
    rank_table: NDArray[np.int32],
    token_lengths: NDArray[np.int64],
) -> tuple[NDArray[np.int32], int, int]:
    """Return a window's ids, the id count of its state, and the count of `rows` that it contains.

    The ids are empty if `setup_rows` take more than half of `length`. This is one kernel so that
    threads rarely wait for the GIL.
    """
    columns = _concatenate_as_columns(setup_rows, rows)
    plain_ids, row_offsets = encode_rows(columns, ppq, start_tick, use_grid, context)
    row_offsets = row_offsets[len(setup_rows) :]
    state_ids = apply_merges(plain_ids[: row_offsets[0]], merges, rank_table)
    if 2 * len(state_ids) > length and len(setup_rows):
        return state_ids[:0], len(state_ids), 0

    row_ids = apply_merges(plain_ids[row_offsets[0] :], merges, rank_table)
    capacity = length - 1 - len(state_ids)
    id_count, tail_offset, row_count = _find_cut(row_ids, token_lengths, row_offsets, capacity)
    tail_ids = plain_ids[tail_offset : row_offsets[row_count]]
    ids = np.empty(1 + len(state_ids) + id_count + len(tail_ids), np.int32)
    ids[0] = START
    index = 1
    for part in (state_ids, row_ids[:id_count], tail_ids):
        for token in part:
            ids[index] = token
            index += 1
    return ids, len(state_ids), row_count


@compile_kernel
def _concatenate_as_columns(setup_rows: Rows, rows: Rows) -> Columns:
    """Return `setup_rows` followed by `rows` as the columns that `encode_rows` takes."""
    row_count = len(setup_rows) + len(rows)
    messages = np.empty((MESSAGE_COLUMN_COUNT, row_count), np.uint8)
    delta_ticks = np.empty(row_count, np.uint32)
    index = 0
    for block in (setup_rows, rows):
        for row in range(len(block)):
            for column in range(MESSAGE_COLUMN_COUNT):
                messages[column, index] = block[row, column]
            delta_ticks[index] = block[row, DELTA_TICKS]
            index += 1
    return (
        messages[EVENT], messages[DATA1], messages[DATA2], messages[CHANNEL], messages[INSTRUMENT],
        delta_ticks,
    )  # fmt: skip


@compile_inline
def _find_cut(
    ids: NDArray[np.int32], token_lengths: NDArray, row_offsets: NDArray[np.int64], capacity: int
) -> tuple[int, int, int]:
    """Find the maximum row count that fits in `capacity` ids. `ids` start at `row_offsets[0]`.

    A merged id may span the end of the last row, and its part of that row is then left as plain
    ids. Return the number of `ids` to keep, the plain offset at which they end, and the row count.
    """
    id_count, offset = 0, row_offsets[0]
    cut = id_count, offset, 0
    for row_count in range(1, len(row_offsets)):
        row_end = row_offsets[row_count]
        while offset < row_end and offset + token_lengths[ids[id_count]] <= row_end:
            offset += token_lengths[ids[id_count]]
            id_count += 1
        if id_count > capacity:
            break
        if id_count + row_end - offset <= capacity:
            cut = id_count, offset, row_count
    return cut


def _select_by_priority(setup_rows: Rows, count: int) -> Rows:
    """Return `count` of `setup_rows`: programs and meta events first, then notes and pedals."""
    event = setup_rows[:, EVENT]
    is_pedal = (event == CONTROL_CHANGE) & np.isin(setup_rows[:, DATA1], PEDALS)
    priorities = np.where(event >= PROGRAM_CHANGE, 2, (event <= NOTE_OFF) | is_pedal)
    return setup_rows[np.sort(priorities.argsort(kind="stable")[len(setup_rows) - count :])]
