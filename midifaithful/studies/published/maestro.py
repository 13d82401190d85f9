"""Piano performances in the encoding of Oore et al. (2018), as the note-seq library writes it.

A step of 10 ms is one tick of the `notes` view. The rows are that encoding's note-ons and note-offs
in the same order, so each representation can be derived from the other.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...corpus.store import open_corpus
from ...tokens.controllers import PEDAL_DOWN, SUSTAIN
from ...tokens.events import CONTROL_CHANGE, END, NOTE_OFF, NOTE_ON, TEMPO
from ...tokens.piece import Tokens
from ...tokens.row_columns import ABSOLUTE_TICK, COLUMN_COUNT, DATA1, DATA2, EVENT
from ...tokens.timed import convert_from_timed_rows, convert_to_timed_rows
from ...tokens.views import VIEWS

VIEW = "notes"
SCORED_FIELDS = ("event", "data1", "data2", "tick")
"""The other fields are the same in every piece."""
ON, OFF, SHIFT, VELOCITY = range(4)
"""The kinds of token in the performance encoding."""
_MAX_SHIFT_STEPS = 100
_STEPS_PER_SECOND = 100
_VELOCITIES_PER_BIN = 4


class QuantizedNotes(NamedTuple):
    """(N,) arrays that describe notes at the resolution of the performance encoding."""

    start_step: NDArray[np.int64]
    end_step: NDArray[np.int64]
    pitch: NDArray
    velocity_bin: NDArray


def quantize_notes(tokens: Tokens) -> QuantizedNotes:
    """Return the notes, extended by the sustain pedal, sorted by exact onset and then pitch."""
    rows = convert_to_timed_rows(tokens)
    events = rows[:, EVENT]
    is_pedal = (events == CONTROL_CHANGE) & (rows[:, DATA1] == SUSTAIN)
    is_kept = is_pedal | (events != CONTROL_CHANGE)
    last_tick = rows[is_kept & (events < TEMPO), ABSOLUTE_TICK].max(initial=0)
    rows[events == END, ABSOLUTE_TICK] = last_tick
    # Within one tick, note-seq applies pedal presses, then pedal releases, then notes.
    rank = np.where(is_pedal, rows[:, DATA2] < PEDAL_DOWN, 2)
    order = np.lexsort((rank, rows[:, ABSOLUTE_TICK]))
    notes = convert_from_timed_rows(rows[order[is_kept[order]]], tokens.ppq).notes()
    notes = notes[np.lexsort((notes.pitch, notes.start))]
    start, end = (
        (_STEPS_PER_SECOND * seconds + 0.5).astype(np.int64)
        for seconds in (notes.start, notes.sounding_end)
    )
    velocity_bin = (notes.velocity - 1) // _VELOCITIES_PER_BIN + 1
    return QuantizedNotes(start, np.maximum(end, start + 1), notes.pitch, velocity_bin)


def build_piece(notes: QuantizedNotes) -> Tokens:
    """Convert `notes` to tokens. Rows within one step keep the order of their notes."""
    rows = np.zeros((len(notes.pitch), 2, COLUMN_COUNT), np.int64)
    rows[..., EVENT] = NOTE_ON, NOTE_OFF
    rows[..., DATA1] = notes.pitch[:, None]
    note_ons, note_offs = rows.swapaxes(0, 1)
    note_ons[:, DATA2] = notes.velocity_bin
    note_ons[:, ABSOLUTE_TICK] = notes.start_step
    note_offs[:, ABSOLUTE_TICK] = notes.end_step
    return convert_from_timed_rows(rows.reshape(-1, COLUMN_COUNT), VIEWS[VIEW].ppq)


def encode_performance(piece: Tokens) -> list[tuple[int, int]]:
    """Return the (kind, value) performance tokens of `piece`, using only `SCORED_FIELDS`."""
    tokens, current_velocity = [], 0
    for event, pitch, velocity, _, _, tick in piece.stack().tolist():
        full_shift_count, remainder = divmod(tick, _MAX_SHIFT_STEPS)
        tokens += [(SHIFT, _MAX_SHIFT_STEPS)] * full_shift_count + [(SHIFT, remainder)] * (
            remainder > 0
        )
        if event == NOTE_ON and velocity != current_velocity:
            tokens.append((VELOCITY, current_velocity := velocity))
        tokens.append((ON if event == NOTE_ON else OFF, pitch))
    return tokens


def iter_pieces(src: Any) -> Iterator[tuple[str, Tokens, int]]:
    """Yield each piece's split, its tokens, and for validation its performance token count."""
    for name, split in open_corpus(src).splits.items():
        for record in split.records():
            piece = build_piece(quantize_notes(record.tokens))
            yield name, piece, len(encode_performance(piece)) if name == "validation" else 0
