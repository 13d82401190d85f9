"""Labels and sampling weights of training pieces, read from a corpus's metadata columns."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..corpus.packing import PackedSplit
from ..errors import DatasetError
from ..model.labels import MAX_LABEL_VALUES, format_label

_MAX_PIECE_WEIGHT = 10**9


def collect_label_values(
    packed: PackedSplit, columns: Sequence[str], inherited: Mapping[str, Sequence[str]]
) -> dict[str, list[str]]:
    """Return each label's values: `inherited` first, then those of `packed` by falling frequency.

    A label keeps at most `MAX_LABEL_VALUES`. One without any value raises `DatasetError`.
    """
    values = {column: list(column_values) for column, column_values in inherited.items()}
    for column in columns:
        counts = Counter(filter(None, (format_label(cells[column]) for cells in packed.metadata)))
        by_frequency = [value for value, _ in counts.most_common()]
        distinct_values = list(dict.fromkeys([*values.get(column, ()), *by_frequency]))
        if not distinct_values:
            raise DatasetError(f"no training piece has a value in the column {column!r}")
        values[column] = distinct_values[:MAX_LABEL_VALUES]
    return values


def read_piece_weights(packed: PackedSplit, column: str) -> NDArray[np.float64]:
    """Return each piece's sampling weight from `column`. An empty cell gives 1."""
    try:
        weights = np.array([format_label(cells[column]) or 1 for cells in packed.metadata], float)
        if not ((weights >= 0) & (weights <= _MAX_PIECE_WEIGHT)).all() or not weights.any():
            raise ValueError(f"they must be from 0 to {_MAX_PIECE_WEIGHT:,}, and not all 0")
    except ValueError as error:
        raise DatasetError(f"the column {column!r} does not hold weights: {error}") from None
    return weights
