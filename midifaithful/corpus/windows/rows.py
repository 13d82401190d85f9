"""Windows of rows, each with its state: the earlier rows that are still active."""

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from ...analysis.controls import BAR_CONTROLS_DTYPE
from ...tokens.events import END, MAX_TICK, NOTE_ON
from ...tokens.piece import Tokens
from ...tokens.row_columns import (
    ABSOLUTE_TICK,
    AGE_TICKS,
    COLUMN_COUNT,
    DELTA_TICKS,
    EVENT,
    MESSAGE_COLUMN_COUNT,
    TimedRows,
)
from ...tokens.state import find_active_rows
from ...tokens.transforms import Augmentation
from ...tokens.views import View
from .array_buffer import ArrayBuffer
from .primers import Primer
from .protocol import PieceSize, Windows

STATE_MULTIPLE = 16
"""States are padded to a multiple of this many rows, so that a model meets few shapes."""
_MIN_SNAPSHOT_SPACING = 256
_MAX_PRIMER_ROWS = 1024


class RowStore:
    """The `WindowStore` of the views of rows, which have no controls.

    Snapshots along each piece list the active rows, so a state costs no more late in a piece.
    """

    def __init__(self, view: View, on_disk: bool, has_controls: bool) -> None:
        self._view = view
        self._initial_state = view.get_initial_state()
        self._messages = ArrayBuffer(np.uint8, on_disk, MESSAGE_COLUMN_COUNT)
        self._ticks = ArrayBuffer(np.int64, on_disk)
        self._active_rows = ArrayBuffer(np.int64, on_disk)
        # For each snapshot: its row, and where its list ends in `_active_rows`.
        self._snapshots = ArrayBuffer(np.int64, False, 2)
        self._piece_ranges = ArrayBuffer(np.int64, False, 2)
        self.content_buffers: tuple[ArrayBuffer, ...] = self._messages, self._ticks
        self.buffers: tuple[ArrayBuffer, ...] = (
            *self.content_buffers,
            self._active_rows,
            self._snapshots,
            self._piece_ranges,
        )

    def add_piece(self, piece: Tokens) -> PieceSize:
        tokens, initial, base = self._view.apply(piece), self._initial_state, len(self._messages)
        if not len(tokens):
            return PieceSize(0, 0, 0)
        messages = np.vstack(
            (
                initial[:, :MESSAGE_COLUMN_COUNT].astype(np.uint8),
                np.column_stack(tokens.columns()[:MESSAGE_COLUMN_COUNT]),
            )
        )
        self._messages.extend(messages)
        self._ticks.extend(np.append(-initial[:, AGE_TICKS], tokens.absolute_ticks()))
        row, active = len(initial), np.arange(len(initial))
        while True:
            self._active_rows.extend(base + active)
            self._snapshots.extend([[base + row, len(self._active_rows)]])
            # Snapshots thin out where states are large, so the index never outgrows the rows.
            stop = row + max(_MIN_SNAPSHOT_SPACING, 4 * len(active))
            if stop >= len(messages):
                break
            row, active = stop, _advance_active_rows(messages, active, row, stop)
        self._piece_ranges.extend([[base + len(initial), base + len(messages)]])
        return PieceSize(len(tokens), len(tokens), tokens.duration())

    def read_windows(
        self,
        pieces: NDArray[np.int64],
        offsets: NDArray[np.int64],
        length: int,
        random: np.random.Generator,
        augmentation: Augmentation | None = None,
        fills: bool = False,
    ) -> Windows:
        timed, mask = self._read_timed_rows(pieces, offsets, length)
        transpositions = np.zeros(len(pieces), np.int64)
        if augmentation:
            transpositions = augmentation.apply(timed, self._view.name, random)
        state, rows = timed[:, :-length].copy(), timed[:, -length:].copy()
        state[..., AGE_TICKS] = np.minimum(-state[..., ABSOLUTE_TICK], MAX_TICK)
        rows[:, 1:, DELTA_TICKS] -= timed[:, -length:-1, ABSOLUTE_TICK]
        deltas = rows[..., DELTA_TICKS]
        np.clip(deltas, 0, MAX_TICK, out=deltas)  # The step into padding is negative.
        row_mask, state_mask = mask[:, -length:].copy(), mask[:, :-length].copy()
        return Windows(rows, row_mask, state, state_mask, offsets, transpositions)

    def get_bar_controls(self, piece: int) -> NDArray[np.void]:
        return np.empty(0, BAR_CONTROLS_DTYPE)

    def build_primer(self, piece: int) -> Primer | None:
        if not self._view.keeps_tempo:
            return None
        (timed,), (mask,) = self._read_timed_rows(
            np.array([piece]), np.zeros(1, int), _MAX_PRIMER_ROWS
        )
        rows = timed[-_MAX_PRIMER_ROWS:][mask[-_MAX_PRIMER_ROWS:]]
        # By time, not by row: later tracks' headers follow the first track's first note.
        first_onset = rows[np.argmax(rows[:, EVENT] == NOTE_ON), ABSOLUTE_TICK]
        rows = rows[(rows[:, ABSOLUTE_TICK] <= first_onset) & (rows[:, EVENT] != END)]
        rows[:, DELTA_TICKS] = 0
        return Primer.from_stored_rows(rows)

    def _read_timed_rows(
        self, pieces: NDArray, offsets: NDArray, length: int
    ) -> tuple[TimedRows, NDArray[np.bool_]]:
        """Return (B, S + length, 6) states and windows, and a mask of the rows that exist.

        Ticks count from the row before each window.
        """
        messages, ticks = self._messages.array, self._ticks.array
        first_rows, stop_rows = self._piece_ranges.array[pieces].T
        starts = first_rows + offsets
        states = [self._find_state_rows(start) for start in starts.tolist()]
        state_sizes = np.array([len(state) for state in states])
        state_width = -(-max(1, state_sizes.max()) // STATE_MULTIPLE) * STATE_MULTIPLE
        relative_rows = np.arange(-state_width, length)
        rows = starts[:, None] + relative_rows
        mask = (relative_rows >= -state_sizes[:, None]) & (rows < stop_rows[:, None])
        rows[:, :state_width][mask[:, :state_width]] = np.concatenate(states)

        timed = np.empty((*rows.shape, COLUMN_COUNT), np.int64)
        timed[..., :MESSAGE_COLUMN_COUNT] = messages.take(rows, axis=0, mode="clip")
        origins = np.where(offsets > 0, ticks[starts - 1], 0)
        timed[..., ABSOLUTE_TICK] = ticks.take(rows, mode="clip") - origins[:, None]
        timed[~mask] = END, 0, 0, 0, 0, 0
        return timed, mask

    def _find_state_rows(self, row: int) -> NDArray[np.int64]:
        """Return the indexes of the rows that are active at `row`, from the snapshot before it."""
        snapshot_rows, list_ends = self._snapshots.array.T
        index = bisect_right(snapshot_rows, row) - 1
        active = self._active_rows.array[list_ends[index - 1] if index else 0 : list_ends[index]]
        return _advance_active_rows(self._messages.array, active, snapshot_rows[index], row)


def _advance_active_rows(messages: NDArray, active: NDArray, start: int, stop: int) -> NDArray:
    """Return the rows that are active at `stop`, given those that are `active` at `start`."""
    rows = np.concatenate((active, np.arange(start, stop)))
    return rows[find_active_rows(messages.take(rows, axis=0))]
