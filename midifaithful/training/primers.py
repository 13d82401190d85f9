"""What a checkpoint stores for the planner: primers, and the corpus's chord transitions."""

import numpy as np
from numpy.typing import NDArray

from ..analysis.chord_transitions import count_chord_transitions
from ..corpus.packing import PackedSplit
from ..corpus.windows.primers import Primer
from ..model.labels import LabelEmbedding
from .training_data import TrainingData

_EVENLY_SPACED_PRIMER_COUNT = 64
_MAX_PRIMERS_PER_VALUE = 4
_MAX_PRIMERS_PER_LABEL = 256


def select_primers(data: TrainingData, labels: LabelEmbedding) -> list[Primer]:
    """Return the primers of evenly spaced training pieces, and a few for each common label value.

    An endless synthetic source has none.
    """
    train = data.train
    if not isinstance(train, PackedSplit):
        return []
    label_classes = labels.encode_metadata(train.metadata)
    primer_count = _EVENLY_SPACED_PRIMER_COUNT
    pieces = set(train.find_pieces(np.arange(primer_count) * train.positions // primer_count))
    for piece_classes in label_classes.T:
        # Classes are numbered by falling frequency.
        common_classes = np.unique(piece_classes)[:_MAX_PRIMERS_PER_LABEL]
        count = min(_MAX_PRIMERS_PER_LABEL // len(common_classes), _MAX_PRIMERS_PER_VALUE)
        for label_class in common_classes:
            members = np.flatnonzero(piece_classes == label_class)
            pieces.update(members[np.arange(count) * len(members) // count])
    return [
        primer._replace(label_classes=label_classes[piece])
        for piece in sorted(pieces)
        if (primer := train.store.build_primer(piece))
    ]


def measure_chord_transitions(data: TrainingData) -> NDArray[np.float32]:
    """Return the counts of `count_chord_transitions` over the training pieces."""
    train = data.train
    if not isinstance(train, PackedSplit):
        return count_chord_transitions([])
    return count_chord_transitions(map(train.store.get_bar_controls, range(len(train.lengths))))
