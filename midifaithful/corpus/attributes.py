"""The musical attributes that a dataset stores for each piece: key, tempo, meter, instruments."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..tokens.events import MAX_DENOMINATOR_LOG2, TIME_SIGNATURE
from ..tokens.meters import DEFAULT_METER
from ..tokens.notes import Notes
from ..tokens.piece import Tokens

_MICROSECONDS_PER_MINUTE = 60_000_000
_TEMPO_DECIMALS = 2
"""MIDI stores 140 BPM as 140.00014. After rounding, `tempo = 140` is true."""


class Attributes(NamedTuple):
    """One piece's attributes. None and NaN, as for a piece without notes, are stored as NULL."""

    key: str | None
    """As in `Analysis.key`, such as "A minor"."""
    tempo: float
    """In quarter notes per minute: the median over the notes' onsets."""
    meter: str | None
    """The time signature under which the most notes start, such as "3/4"."""
    instruments: NDArray[np.uint8]
    """The distinct values of `Notes.instrument`, ascending."""


def compute_attributes(tokens: Tokens, notes: Notes) -> Attributes:
    """Return the attributes of `tokens`, whose notes are `notes`.

    MIDI's defaults, 120 BPM and 4/4, apply until the piece sets a tempo or a time signature.
    """
    # Imported here so that opening a dataset does not load the analysis and the codec.
    from ..analysis.analyze import analyze

    instruments = np.flatnonzero(np.bincount(notes.instrument)).astype(np.uint8)
    if not len(notes):
        return Attributes(None, math.nan, None, instruments)
    return Attributes(
        key=analyze(tokens, notes).key,
        tempo=_compute_median_tempo(tokens, notes),
        meter=_find_main_meter(tokens, notes),
        instruments=instruments,
    )


def _compute_median_tempo(tokens: Tokens, notes: Notes) -> float:
    """Return the median tempo at the onsets of `notes`. A count-in or a ritardando is ignored."""
    tempo_map = tokens.tempo_map()
    first_notes = notes.start_tick.searchsorted(tempo_map.starts)
    note_counts = np.append(first_notes[1:], len(notes)) - first_notes
    order = tempo_map.tempos.argsort()
    median_index = order[note_counts[order].cumsum().searchsorted(len(notes) / 2)]
    return round(_MICROSECONDS_PER_MINUTE / int(tempo_map.tempos[median_index]), _TEMPO_DECIMALS)


def _find_main_meter(tokens: Tokens, notes: Notes) -> str:
    """Return the valid time signature that the most `notes` follow. The earliest wins a tie."""
    rows = np.flatnonzero(tokens.event == TIME_SIGNATURE)
    signatures = zip(tokens.data1[rows].tolist(), tokens.data2[rows].tolist(), strict=True)
    next_notes = notes.row.searchsorted(rows.astype(notes.row.dtype)).tolist()
    note_counts: Counter[tuple[int, int]] = Counter()
    meter, first_note = DEFAULT_METER, 0
    for (numerator, denominator_log2), next_note in zip(signatures, next_notes, strict=True):
        if numerator > 0 and denominator_log2 <= MAX_DENOMINATOR_LOG2:
            note_counts[meter] += next_note - first_note
            meter, first_note = (numerator, denominator_log2), next_note
    note_counts[meter] += len(notes) - first_note
    numerator, denominator_log2 = max(note_counts, key=note_counts.__getitem__)
    return f"{numerator}/{2**denominator_log2}"
