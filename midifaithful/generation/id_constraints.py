"""A logits processor that restricts a stock language model to well-formed sequences of flat ids."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..kernels.jit import compile_inline, compile_kernel
from ..tokens.events import CONTROL_CHANGE, END, NOTE_OFF, NOTE_ON, PITCH_BEND, TEMPO, TEMPO_FINE
from ..vocabulary import Vocabulary
from ..vocabulary import table as ids
from ..vocabulary.plain import DEFAULT_PPQ
from ..vocabulary.table import KIND_BY_ID
from .rows.constraints import ALLOWED_DATA_VALUES, MAX_GAP_QUARTERS

# The stages of the parser, named for the last id. Within a row, each id must advance the stage.
(
    _AT_START, _AFTER_PPQ_HIGH, _AFTER_HEADER, _AFTER_EVENT, _AFTER_VALUE, _AFTER_INSTRUMENT,
    _AFTER_LONG_WAIT, _AFTER_WAIT, _AFTER_CHANNEL, _AFTER_STOP,
) = range(10)  # fmt: skip
# The indexes into the parser's state vector.
_STAGE, _LAST_EVENT, _HELD_COUNT, _PPQ, _HAS_ROWS, _CAN_END, _STATE_SIZE = range(7)


class WellFormedRowsLogitsProcessor:
    """Masks every id that would give an incomplete or invalid row, or release no held note.

    Earlier processors take precedence: a piece cannot end while they mask the end id, and `scores`
    are returned unchanged if they mask every well-formed id.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._merges = vocabulary.merges

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        merges = self._merges
        end_offsets = merges.end_offsets[: scores.shape[1]]
        is_allowed = np.zeros(scores.shape, bool)
        is_unmasked = (scores > torch.finfo(scores.dtype).min).cpu().numpy()
        for index, sequence in enumerate(input_ids.cpu().numpy()):
            prefix = merges.expand(sequence[(sequence >= 0) & (sequence < len(merges.tokens))])
            can_end = bool(is_unmasked[index, ids.STOP])
            _mark_allowed_tokens(prefix, merges.plain_ids, end_offsets, can_end, is_allowed[index])
        is_allowed[~(is_allowed & is_unmasked).any(1)] = True
        return scores.masked_fill(~torch.from_numpy(is_allowed).to(scores.device), -torch.inf)


@compile_kernel
def _mark_allowed_tokens(
    prefix: NDArray, plain_ids: NDArray, end_offsets: NDArray, can_end: bool, is_allowed: NDArray
) -> None:
    """Set `is_allowed` for each token to whether it can follow the plain ids `prefix`.

    `plain_ids` and `end_offsets` are the token expansions of `Merges`.
    """
    state = np.zeros(_STATE_SIZE, np.int64)
    for plain_id in prefix:
        if state[_STAGE] == _AFTER_STOP:
            _resume_piece(state)
        if state[_STAGE] == _AT_START and KIND_BY_ID[plain_id] > ids.PPQ_HIGH:
            # The context has slid past the header, so the PPQ and the held notes are unknown.
            state[_PPQ] = DEFAULT_PPQ
            state[_HELD_COUNT] = ids.MAX_HELD_NOTES
        _consume_id(state, plain_id)
    state[_CAN_END] = can_end
    if state[_STAGE] == _AFTER_STOP or (state[_LAST_EVENT] == END and not can_end):
        # `generate` pads finished sequences itself, so this is a complete piece used as a prompt.
        _resume_piece(state)

    candidate_state = np.empty(_STATE_SIZE, np.int64)
    for token in range(len(end_offsets)):
        for index in range(_STATE_SIZE):
            candidate_state[index] = state[index]
        is_allowed[token] = True
        for plain_id in plain_ids[end_offsets[token - 1] if token else 0 : end_offsets[token]]:
            is_allowed[token] &= _consume_id(candidate_state, plain_id)


@compile_inline
def _resume_piece(state: Any) -> None:
    """Reopen a piece that has ended, so that a new row must follow."""
    state[_STAGE] = _AFTER_HEADER
    state[_LAST_EVENT] = NOTE_ON


@compile_inline
def _consume_id(state: Any, plain_id: int) -> bool:
    """Advance `state` past `plain_id`, and return whether the id is valid there."""
    kind = KIND_BY_ID[plain_id]
    argument = plain_id - kind
    stage, last_event = state[_STAGE], state[_LAST_EVENT]
    is_between_rows = (
        _AFTER_PPQ_HIGH <= stage <= _AFTER_INSTRUMENT and last_event != END and state[_PPQ] > 0
    )
    max_wait_ticks = MAX_GAP_QUARTERS * state[_PPQ]

    if kind == ids.SPECIAL:
        if plain_id == ids.START:
            for index in range(_STATE_SIZE):
                state[index] = 0
        elif plain_id == ids.STOP and stage != _AT_START:
            state[_STAGE] = _AFTER_STOP
        return plain_id == ids.STOP and _AFTER_EVENT <= stage <= _AFTER_INSTRUMENT
    if kind == ids.PPQ_HIGH:
        state[_PPQ] += argument << 7
        state[_STAGE] = _AFTER_PPQ_HIGH
        return stage == _AT_START
    if kind == ids.PPQ_LOW:
        state[_PPQ] += argument
        state[_STAGE] = _AFTER_HEADER
        return stage == _AFTER_PPQ_HIGH and argument > 0
    if kind == ids.CLOCK:
        state[_STAGE] = _AFTER_HEADER
        return stage in (_AFTER_LONG_WAIT, _AFTER_WAIT) and not state[_HAS_ROWS]
    if kind < ids.CHANNEL:  # A wait or a grid step. `HUGE_WAIT` is never valid.
        state[_STAGE] = _AFTER_LONG_WAIT if kind == ids.LONG_WAIT else _AFTER_WAIT
        if kind == ids.WAIT:
            return (is_between_rows or stage == _AFTER_LONG_WAIT) and 0 < argument <= max_wait_ticks
        if kind == ids.LONG_WAIT:
            return is_between_rows and 0 < argument < max_wait_ticks // ids.WAIT_BASE
        return is_between_rows and kind == ids.GRID_STEP

    accepts_event = is_between_rows or stage in (_AFTER_LONG_WAIT, _AFTER_WAIT)
    if kind == ids.CHANNEL:
        state[_STAGE] = _AFTER_CHANNEL
        return accepts_event
    if kind == ids.VALUE:
        state[_STAGE] = _AFTER_VALUE
        data_byte = 0 if last_event == PITCH_BEND else 1
        accepts_value = stage == _AFTER_EVENT and last_event != END
        return accepts_value and ALLOWED_DATA_VALUES[last_event, data_byte, argument]
    if kind == ids.INSTRUMENT:
        state[_STAGE] = _AFTER_INSTRUMENT
        return stage in (_AFTER_EVENT, _AFTER_VALUE) and last_event < TEMPO

    # Each remaining kind starts a row.
    state[_HAS_ROWS] = 1
    if kind == ids.WAIT_RELEASE:
        accepts_event = is_between_rows and argument // ids.WAIT_RELEASE_RANKS < max_wait_ticks
        kind, argument = ids.RELEASE, argument % ids.WAIT_RELEASE_RANKS
    if kind == ids.RELEASE:
        state[_STAGE] = _AFTER_EVENT
        state[_LAST_EVENT] = NOTE_OFF
        is_held = argument < state[_HELD_COUNT]
        state[_HELD_COUNT] -= is_held
        return accepts_event and is_held
    # The id of a frequent controller includes its value.
    event = argument >> 7 if kind == ids.EVENT else CONTROL_CHANGE
    state[_STAGE] = _AFTER_EVENT if kind == ids.EVENT else _AFTER_VALUE
    state[_LAST_EVENT] = event
    state[_HELD_COUNT] = min(state[_HELD_COUNT] + (event == NOTE_ON), ids.MAX_HELD_NOTES)
    if event == TEMPO_FINE:
        return is_between_rows and last_event == TEMPO
    number = argument & 127
    is_valid_event = (
        ALLOWED_DATA_VALUES[event, 0, number]
        and event != NOTE_OFF
        and (event != END or (number == 0 and state[_CAN_END] == 1))
    )
    return is_valid_event and (accepts_event or (stage == _AFTER_CHANNEL and event < TEMPO))
