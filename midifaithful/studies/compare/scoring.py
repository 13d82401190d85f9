"""Scores the round trip of one file, as counts that can be summed over files."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from ...tokens.tempo import TempoMap
from .music import ONSET, Music, sort_notes
from .restoring import compute_corrections, count_code_bits, match_notes


def score_music(original: Music, decoded: Music, tempo_map: TempoMap) -> dict[str, float]:
    """Count the content of `original` that `decoded` preserves, with times rounded to ticks."""
    original_notes, decoded_notes = sort_notes(original.notes), sort_notes(decoded.notes)
    pairs = match_notes(original_notes, decoded_notes)
    original_indexes, decoded_indexes = pairs
    original_onsets = tempo_map.seconds(original_notes[original_indexes, ONSET])
    onset_errors = original_onsets - tempo_map.seconds(decoded_notes[decoded_indexes, ONSET])
    original_notes = _round_to_integers(original_notes)
    decoded_notes = _round_to_integers(decoded_notes)
    counts = {
        "notes": len(original_notes),
        "notes_decoded": len(decoded_notes),
        "notes_returned": len(onset_errors),
        "notes_exact": (_count_rows(original_notes) & _count_rows(decoded_notes)).total(),
        "onset_error_seconds": float(np.abs(onset_errors).sum()),
        "restoring_bits": count_code_bits(
            compute_corrections(original_notes, decoded_notes, pairs)
        ),
        "texts": len(original.texts),
        "texts_kept": (Counter(original.texts) & Counter(decoded.texts)).total(),
    }
    for kind in ("controllers", "bends", "tempos"):
        # Tracks often repeat a message at one time, so each counts once.
        expected, actual = (
            _count_rows(_round_to_integers(getattr(music, kind))) for music in (original, decoded)
        )
        counts |= {kind: len(expected), f"{kind}_kept": len(expected.keys() & actual.keys())}
    return counts


def _round_to_integers(values: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.rint(values).astype(np.int64, order="C")


def _count_rows(rows: NDArray[np.int64]) -> Counter[bytes]:
    """Count the occurrences of each distinct row, keyed by its bytes."""
    return Counter(rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist())
