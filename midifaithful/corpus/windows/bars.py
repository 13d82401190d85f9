"""Windows in the `bars` view. A window's state is the piece before it, and perhaps bars ahead."""

import numpy as np
from numpy.typing import NDArray

from ...analysis.analyze import analyze
from ...analysis.controls import (
    BAR_CONTROLS_DTYPE,
    UNSPECIFIED,
    find_channel_roles,
    measure_bars,
)
from ...tokens.events import NOTE_ON
from ...tokens.piece import Tokens
from ...tokens.positions import (
    BAR_START,
    COLUMNS,
    KIND,
    MAX_HISTORY_POSITIONS,
    SPAN,
    Positions,
    compute_length_ticks,
    positions_of,
)
from ...tokens.transforms import Augmentation
from ...tokens.views import View
from . import bar_examples
from .array_buffer import ArrayBuffer
from .bar_primers import PRIMER_POSITIONS, build_bar_primer
from .primers import Primer
from .protocol import PieceSize, Windows

_PIECE_DTYPE = np.dtype([(name, "i8") for name in ("start", "stop", "first_bar", "stop_bar")])
"""A piece's ranges in the buffers of positions and of bars."""


class BarStore:
    """The `WindowStore` of the `bars` view. With `has_controls`, it also analyses each piece."""

    def __init__(self, view: View, on_disk: bool, has_controls: bool) -> None:
        self._has_controls = has_controls
        self._position_bytes = ArrayBuffer(np.uint8, on_disk, len(COLUMNS))
        self._spans = ArrayBuffer(np.int32, on_disk)  # The one column that exceeds a byte.
        self._pieces = ArrayBuffer(_PIECE_DTYPE, False)
        self._bar_starts = ArrayBuffer(np.int64, on_disk)  # Indexes of positions, ascending.
        self._bar_controls = ArrayBuffer(BAR_CONTROLS_DTYPE, on_disk)
        self._roles = ArrayBuffer(np.int32, on_disk, 256)
        self.content_buffers: tuple[ArrayBuffer, ...] = self._position_bytes, self._spans
        self.buffers: tuple[ArrayBuffer, ...] = (
            *self.content_buffers,
            self._pieces,
            self._bar_starts,
            self._bar_controls,
            self._roles,
        )

    def add_piece(self, piece: Tokens) -> PieceSize:
        positions = positions_of(piece)
        if len(positions):
            start, first_bar = len(self._spans), len(self._bar_starts)
            self._position_bytes.extend(positions.astype(np.uint8))
            self._spans.extend(positions[:, SPAN])
            bar_offsets = np.flatnonzero(positions[:, KIND] == BAR_START)
            self._bar_starts.extend(start + bar_offsets)
            self._pieces.extend([(start, len(self._spans), first_bar, len(self._bar_starts))])
            if self._has_controls:
                self._add_controls(piece, positions, bar_offsets)
        return PieceSize(len(positions), len(piece), piece.duration())

    def read_windows(
        self,
        pieces: NDArray[np.int64],
        offsets: NDArray[np.int64],
        length: int,
        random: np.random.Generator,
        augmentation: Augmentation | None = None,
        fills: bool = False,
    ) -> Windows:
        position_bytes, piece_starts = (
            self._position_bytes.array,
            self._pieces.array["start"][pieces],
        )
        examples = np.zeros(len(pieces), bar_examples.EXAMPLE_DTYPE)
        examples["piece"], examples["start"] = pieces, piece_starts + offsets
        if fills:
            bar_examples.sample_tasks(examples, self._has_controls, random)
        self._locate_examples(examples, length)
        if augmentation:
            shift_limits = bar_examples.measure_shift_limits(position_bytes, examples)
            changes = augmentation.sample_changes(shift_limits, random)
            examples["semitones"], examples["velocity_shift"], examples["stretch_factor"] = changes
            examples["is_augmented"] = True
        store = position_bytes, self._spans.array, self._bar_controls.array, self._roles.array
        rows, mask, state, state_mask, controls = bar_examples.assemble_examples(
            *store, examples, length, random
        )
        return Windows(
            rows,
            mask,
            state,
            state_mask,
            offset=examples["start"] - piece_starts,
            transposition=examples["semitones"].copy(),
            controls=controls if fills and self._has_controls else None,
        )

    def build_primer(self, piece: int) -> Primer:
        start, stop, _, _ = self._pieces.array[piece].item()
        indexes = slice(start, min(start + PRIMER_POSITIONS, stop))
        positions = self._position_bytes.array[indexes].astype(np.int32)
        positions[:, SPAN] = self._spans.array[indexes]
        if not self._has_controls:
            return build_bar_primer(positions, np.full(256, UNSPECIFIED, np.int32))
        key = int(self.get_bar_controls(piece)["key"][0])
        return build_bar_primer(positions, self._roles.array[piece])._replace(key=key)

    def get_bar_controls(self, piece: int) -> NDArray[np.void]:
        _, _, first_bar, stop_bar = self._pieces.array[piece].item()
        return self._bar_controls.array[first_bar:stop_bar]

    def _add_controls(self, piece: Tokens, positions: Positions, bar_offsets: NDArray) -> None:
        analysis = analyze(piece, use_markers=False)
        bar_start_ticks = np.append(0, compute_length_ticks(positions[bar_offsets]).cumsum())
        bars = measure_bars(bar_start_ticks, analysis.chords, analysis.key_index, piece.ppq)
        last_note = np.flatnonzero(positions[:, KIND] == NOTE_ON).max(initial=0)
        silent_bar_count = len(bars) - int(bar_offsets.searchsorted(last_note, "right"))
        bars["bars_left"] = (bars["bars_left"] - np.int64(silent_bar_count)).clip(min=1)
        self._bar_controls.extend(bars)
        self._roles.extend([find_channel_roles(analysis.parts)])

    def _locate_examples(self, examples: NDArray[np.void], length: int) -> None:
        """Set the position and bar ranges of `examples`, given their `piece`, `start` and task."""
        bar_starts, pieces = self._bar_starts.array, self._pieces.array[examples["piece"]]
        start = examples["start"]
        stop = np.minimum(start + length, pieces["stop"])
        first_bar, stop_bar = (
            bar_starts.searchsorted(start, "right") - 1,
            bar_starts.searchsorted(stop),
        )
        next_bar_start = bar_starts.take(stop_bar, mode="clip")
        body_start = bar_starts[first_bar]
        body_stop = np.where(stop_bar < pieces["stop_bar"], next_bar_start, pieces["stop"])
        # A bar that is longer than any history is cut at the window, and gets no controls.
        has_whole_bars = body_stop - body_start <= length + MAX_HISTORY_POSITIONS
        examples["body_start"] = body_start = np.where(has_whole_bars, body_start, start)
        examples["body_stop"] = body_stop = np.where(has_whole_bars, body_stop, stop)
        examples["is_planned"] &= has_whole_bars
        examples["is_altered"] &= has_whole_bars
        examples["first_bar"], examples["bar_count"] = first_bar, stop_bar - first_bar
        starts_at_bar = examples["is_altered"] | examples["has_no_history"]
        examples["start"] = start = np.where(starts_at_bar, body_start, start)

        # The history is that of `truncate_history`.
        earliest = np.maximum(start - MAX_HISTORY_POSITIONS, pieces["start"])
        earliest_bar_start = bar_starts.take(bar_starts.searchsorted(earliest), mode="clip")
        has_bar_start = (earliest <= earliest_bar_start) & (earliest_bar_start < start)
        history_start = np.minimum(
            np.where(has_bar_start, earliest_bar_start, earliest), body_start
        )
        examples["read_start"] = np.where(examples["has_no_history"], start, history_start)
        lookahead_stop = np.minimum(start + length + MAX_HISTORY_POSITIONS, pieces["stop"])
        examples["read_stop"] = np.maximum(body_stop, lookahead_stop * examples["is_infill"])
