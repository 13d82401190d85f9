"""`BarTracker`: from positions to features, for a training batch or for one sampled position.

One kernel serves training and sampling, so the two cannot disagree.
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...kernels.jit import compile_inline, compile_kernel
from ...tokens.events import DRUM_KIT, NOTE_ON
from ...tokens.positions import (
    BAR_START,
    COLUMNS,
    HALF_STEP_TICKS,
    KIND,
    LOOKAHEAD,
    MAX_GRID_STEPS,
    NUMBER,
    SPAN,
    STEP_TICKS,
    TRIM,
)
from .features import (
    BAR_FEATURES,
    encode_anchors,
    encode_context,
    encode_fields,
    encode_last_position,
    encode_matches,
    encode_note_classes,
    encode_number_classes,
    encode_pitch_classes,
    encode_step_classes,
    encode_timing_classes,
)
from .pointers import (
    extrapolate_pointers,
    follow_lookups,
    follow_matches,
    follow_ngram,
    mark_duplicates,
)
from .ranking import RANKING_DTYPE, collect_candidates, rank_candidates
from .tracker_state import (
    MAX_BAR_DISTANCE,
    META_SLOT,
    NO_LOOKAHEAD,
    PART_BAR_DTYPE,
    PART_DTYPE,
    PIECE_DTYPE,
    POSITION_DTYPE,
    SLOT_COUNT,
    TRACKED_STEP_COUNT,
    count_bar_steps,
    create_part_bar,
    hide_reached_lookahead,
    index_position,
    load_position,
    update_statistics,
    update_step_tables,
)

_CAPACITY_INCREMENT = 512
_RESERVED_COUNT = 4
"""The records besides a piece's positions: index 0, separators, and the position being loaded."""
_FEATURES_DTYPE, _FEATURE_WIDTH = BAR_FEATURES.dtype, BAR_FEATURES.width
_NO_STATES = np.empty((0, 0, len(COLUMNS)), np.int32)
_NO_MASKS = np.empty((0, 0), bool)
_SEPARATOR = np.where(np.arange(len(COLUMNS)) == KIND, BAR_START, 0).astype(np.int32)


class PartState(NamedTuple):
    """What a part has played so far in the current bar."""

    position_count: int
    note_count: int
    onset_count: int
    grid_step: int
    """That of its last position, or 0."""
    step_note_count: int
    """The notes that start at `grid_step`."""
    pitch: int
    """That of its last note, if it has one."""


class _Workspace(NamedTuple):
    """The state of some pieces. The first axis of each array is the piece."""

    pieces: NDArray[np.void]
    rankings: NDArray[np.void]
    parts: NDArray[np.void]
    histories: NDArray[np.void]
    part_bars: NDArray[np.void]

    @classmethod
    def allocate(cls, piece_count: int, position_count: int) -> "_Workspace":
        shape = piece_count, position_count + _RESERVED_COUNT
        return cls(
            np.zeros(piece_count, PIECE_DTYPE),
            np.zeros(piece_count, RANKING_DTYPE),
            np.zeros((piece_count, SLOT_COUNT), PART_DTYPE),
            np.empty(shape, POSITION_DTYPE),
            np.empty(shape, PART_BAR_DTYPE),
        )


class BarTracker:
    """Tracks a batch of pieces from the (B, S, 10) `state` in which each one starts."""

    position_dtype: ClassVar[type[np.integer]] = np.int32
    feature_width: ClassVar[int] = _FEATURE_WIDTH

    def __init__(self, state: NDArray[np.integer], state_mask: NDArray[np.bool_], ppq: int) -> None:
        self._free_capacity = _CAPACITY_INCREMENT
        self._workspace = _Workspace.allocate(len(state), state.shape[1] + self._free_capacity)
        no_features = np.empty((len(state), 0, _FEATURE_WIDTH), np.int16)
        _restore_and_track(self._workspace, state, state_mask, state[:, :0], no_features)

    @classmethod
    def write_features(
        cls, state: NDArray, state_mask: NDArray[np.bool_], ppq: int, rows: NDArray, out: NDArray
    ) -> None:
        """Write the features of `rows` after `state` to the first columns of contiguous `out`."""
        # The windows take turns in one piece's workspace, which stays in the processor's cache.
        workspace = _Workspace.allocate(1, state.shape[1] + rows.shape[1])
        _restore_and_track(workspace, state, state_mask, rows, out)

    def advance(self, rows: NDArray[np.integer]) -> NDArray[np.int16]:
        """Return the features of (B, L, 10) `rows`, and append them to the state."""
        self._free_capacity -= rows.shape[1]
        if self._free_capacity < 0:
            self._grow_workspace(_CAPACITY_INCREMENT - self._free_capacity)
        return self._compute_features(rows, True)

    def peek_features(self, rows: NDArray[np.integer]) -> NDArray[np.int16]:
        """Return the features of (B, 1, 10) `rows`, whose later fields may be undecided."""
        return self._compute_features(rows, False)

    def get_part_state(self, index: int = 0) -> PartState:
        """Return the state of the part that is open in the piece `index`."""
        piece = self._workspace.pieces[index]
        part_bar = self._workspace.part_bars[index, piece["open_part_bar"]]
        _, _, rhythm, start, stop, _, _, note_count = part_bar.item()
        onset_count = int(rhythm[0]).bit_count() + int(rhythm[1]).bit_count()
        last = self._workspace.histories[index, stop - 1]
        grid_step = int(last["grid_step"]) if stop > start else 0
        step_note_count = int(piece["step_position_count"]) if note_count else 0
        return PartState(
            stop - start, note_count, onset_count, grid_step, step_note_count, int(last["number"])
        )

    def find_sounding_pitches(self, grid_step: int, index: int = 0) -> NDArray[np.bool_]:
        """Return a (128,) mask of the open part's pitches that last beyond `grid_step`."""
        piece = self._workspace.pieces[index]
        end_steps = self._workspace.parts["pitch_end_steps"][index, piece["slot"]]
        return end_steps > piece["bar_start_step"] + grid_step

    def _compute_features(self, rows: NDArray[np.integer], appends: bool) -> NDArray[np.int16]:
        features = np.empty((len(rows), rows.shape[1], _FEATURE_WIDTH), np.int16)
        positions = np.ascontiguousarray(rows, np.int32)
        _track_pieces(*self._workspace, _NO_STATES, _NO_MASKS, positions, appends, features)
        return features

    def _grow_workspace(self, position_count: int) -> None:
        def extend_records(records: NDArray[np.void]) -> NDArray[np.void]:
            extension = np.empty((len(records), position_count), records.dtype)
            return np.hstack((records, extension), dtype=records.dtype)

        self._free_capacity += position_count
        self._workspace = self._workspace._replace(
            histories=extend_records(self._workspace.histories),
            part_bars=extend_records(self._workspace.part_bars),
        )


def _restore_and_track(
    workspace: _Workspace, state: NDArray, state_mask: NDArray, rows: NDArray, out: NDArray
) -> None:
    """Call `_track_pieces` with the one signature for which it is compiled."""
    state, rows = np.ascontiguousarray(state, np.int32), np.ascontiguousarray(rows, np.int32)
    _track_pieces(*workspace, state, np.ascontiguousarray(state_mask), rows, True, out)


@compile_inline
def _clear_bytes(array: NDArray[np.uint8]) -> None:
    for index in range(len(array)):
        array[index] = 0


@compile_inline
def _start_history(
    piece: Any, history: NDArray, part_bars: NDArray, state: NDArray, mask: NDArray[np.bool_]
) -> tuple[int, int, int]:
    """Initialise a cleared `piece`, and leave space before its history for the lookahead.

    Return three indexes of `state`: the end of its padding, one before which no note can reach the
    last bar, and that of the `LOOKAHEAD` marker, or the length if there is none.
    """
    first_index, marker_index = 0, len(state)
    while first_index < len(state) and not mask[np.uintp(first_index)]:
        first_index += 1
    for index in range(first_index, len(state)):
        if state[np.uintp(index), KIND] == LOOKAHEAD and mask[index]:
            marker_index = index
    lookahead_size = 0
    for index in range(marker_index + 1, len(state)):
        lookahead_size += mask[np.uintp(index)]
    piece.last_position = 1 + lookahead_size
    load_position(_SEPARATOR, history[0])
    history[piece.last_position] = history[0]
    create_part_bar(piece, part_bars, 0, META_SLOT)
    piece.lookahead_first_bar, piece.bar_step_count = NO_LOOKAHEAD, MAX_GRID_STEPS

    first_audible_index, step_count = marker_index, 0
    while first_audible_index > first_index and step_count < TRACKED_STEP_COUNT + MAX_GRID_STEPS:
        first_audible_index -= 1
        row = state[first_audible_index]
        if mask[first_audible_index] and row[KIND] == BAR_START:
            step_count += count_bar_steps(row[SPAN] * STEP_TICKS + row[TRIM] - HALF_STEP_TICKS)
    return first_index, first_audible_index, marker_index


@compile_inline
def _restore_lookahead(
    piece: Any, history: NDArray, part_bars: NDArray, parts: NDArray, rows: NDArray, mask: NDArray
) -> None:
    """Index the `rows` after a first one that is a `LOOKAHEAD`. They go first in `history`."""
    last_position, open_part_bar = piece.last_position, piece.open_part_bar
    piece.lookahead_first_bar = piece.bar + rows[0, SPAN]
    piece.stride = rows[0, NUMBER]
    piece.last_position = 0
    create_part_bar(piece, part_bars, piece.lookahead_first_bar - 1, META_SLOT)
    for index in range(1, len(rows)):
        if not mask[index]:
            continue
        part_bar = part_bars[piece.open_part_bar]
        bar = part_bar.bar + (rows[index, KIND] == BAR_START)
        if bar > piece.bar + MAX_BAR_DISTANCE:
            break
        if bar > piece.bar:
            position = history[piece.last_position + 1]
            load_position(rows[index], position)
            index_position(piece, part_bars, parts, position, True)
            piece.lookahead_last_bar = bar
        else:
            part_bar.bar = bar
    history[piece.last_position + 1] = history[0]
    piece.last_position, piece.open_part_bar = last_position, open_part_bar
    hide_reached_lookahead(piece)


@compile_inline
def _append_position(piece: Any, part_bars: NDArray, parts: NDArray, position: Any) -> None:
    """Make `position`, which is loaded after the last one, the last position of the history."""
    index_position(piece, part_bars, parts, position, False)
    part_bar = part_bars[piece.open_part_bar]
    update_statistics(piece, part_bar, parts[part_bar.slot], position)


@compile_inline
def _restore_state(
    piece: Any, history: NDArray, part_bars: NDArray, parts: NDArray, state: NDArray, mask: NDArray
) -> None:
    """Bring a cleared `piece` to the end of the history in `state`, and add any lookahead."""
    first_index, first_audible_index, marker_index = _start_history(
        piece, history, part_bars, state, mask
    )
    for index in range(first_index, marker_index):
        if mask[np.uintp(index)]:
            position = history[piece.last_position + 1]
            load_position(state[np.uintp(index)], position)
            if index >= first_audible_index:
                update_step_tables(piece, parts[piece.slot], position)
            _append_position(piece, part_bars, parts, position)
    if marker_index < len(state):
        lookahead, lookahead_mask = state[marker_index:], mask[marker_index:]
        _restore_lookahead(piece, history, part_bars, parts, lookahead, lookahead_mask)


@compile_inline
def _encode_position(
    piece: Any, history: NDArray, part_bars: NDArray, parts: NDArray, ranking: Any, features: Any
) -> None:
    """Set the zeroed `features` of the position that is loaded after the last one."""
    position, part = history[piece.last_position + 1], parts[piece.slot]
    part_bar = part_bars[piece.open_part_bar]
    if ranking.ranked_part_bar != piece.open_part_bar:
        collect_candidates(piece, part_bars, ranking)
    if ranking.ranked_position != piece.last_position:
        rank_candidates(piece, part_bar, ranking)

    next_index = follow_matches(piece, history, part_bars, part, ranking, position, features)
    follow_ngram(piece, history, part, position, features)
    follow_lookups(piece, history, parts, position, features)
    mark_duplicates(features, piece.pointer_scratch)
    extrapolate_pointers(piece, history, part, position, features)

    encode_last_position(piece, history, part, features)
    encode_context(piece, part_bar, part, features)
    encode_matches(piece, history, part_bars, ranking, next_index, features)
    encode_anchors(piece, history, part_bars, part, position, features)
    encode_step_classes(piece, part, position, features)
    encode_number_classes(piece, history, parts, position, features)
    encode_timing_classes(piece, history, part, position, features)
    if position.kind == NOTE_ON:
        encode_note_classes(piece, part, position, features)
        if part.instrument < DRUM_KIT:
            encode_pitch_classes(piece, position, features)
    encode_fields(piece, part, position, features)


@compile_inline
def _track_rows(
    piece: Any,
    history: NDArray,
    part_bars: NDArray,
    parts: NDArray,
    ranking: Any,
    rows: NDArray,
    appends: bool,
    out: NDArray,
) -> None:
    """Write the features of one piece's `rows` to `out`."""
    for index in range(len(rows)):
        position = history[piece.last_position + 1]
        load_position(rows[index], position)
        feature_bytes = out[index, :_FEATURE_WIDTH].view(np.uint8)
        _clear_bytes(feature_bytes)
        features = feature_bytes.view(_FEATURES_DTYPE)[0]
        _encode_position(piece, history, part_bars, parts, ranking, features)
        if appends:
            update_step_tables(piece, parts[piece.slot], position)
            _append_position(piece, part_bars, parts, position)


@compile_kernel
def _track_pieces(
    pieces: NDArray,
    rankings: NDArray,
    all_parts: NDArray,
    histories: NDArray,
    all_part_bars: NDArray,
    states: NDArray[np.int32],
    masks: NDArray[np.bool_],
    rows: NDArray[np.int32],
    appends: bool,
    out: NDArray[np.int16],
) -> None:
    """Restore each piece from `states` unless that is empty, and write the features of `rows`.

    The first five arrays are a `_Workspace`, whose entries are reused if there are fewer than
    pieces. With `appends`, each row is appended to the state after its features are written.
    """
    for piece_index in range(len(rows)):
        entry = piece_index % len(pieces)
        piece, ranking, parts = pieces[entry], rankings[entry], all_parts[entry]
        history, part_bars = histories[entry], all_part_bars[entry]
        if len(states):
            _clear_bytes(parts[: piece.used_slot_count + 1].view(np.uint8))
            _clear_bytes(part_bars[:1].view(np.uint8))
            _clear_bytes(pieces[entry : entry + 1].view(np.uint8))
            _clear_bytes(rankings[entry : entry + 1].view(np.uint8))
            _restore_state(
                piece, history, part_bars, parts, states[piece_index], masks[piece_index]
            )
        _track_rows(
            piece, history, part_bars, parts, ranking, rows[piece_index], appends, out[piece_index]
        )
