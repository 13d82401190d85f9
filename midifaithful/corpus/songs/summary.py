"""`PieceSummary`: everything that a dataset build computes from one piece."""

from typing import NamedTuple

from ...analysis.features import Features, compute_features
from ...analysis.sketch import Sketch, compute_sketch, get_max_sketch_size
from ...tokens.notes import Notes
from ...tokens.piece import Tokens
from ..fingerprint import fingerprint


class PieceSummary(NamedTuple):
    """The `fingerprint` identifies copies, and the `sketch` other versions of the song."""

    fingerprint: bytes
    sketch: Sketch
    features: Features


def summarize_piece(tokens: Tokens, piece_count: int, notes: Notes | None = None) -> PieceSummary:
    """Return the summary of `tokens`. Pass `tokens.notes()` as `notes` if it is already computed.

    The `piece_count` of its corpus limits the size of the sketch.
    """
    notes = tokens.notes() if notes is None else notes
    sketch = compute_sketch(notes, get_max_sketch_size(piece_count))
    return PieceSummary(fingerprint(tokens, notes), sketch, compute_features(tokens, notes))
