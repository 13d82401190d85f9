"""Lays out text along the time axis of a piano roll, without overlap."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from numpy.typing import NDArray

FONT_SIZE = 7.5
_PADDING_POINTS = 3
_MIN_SPAN_POINTS, _MIN_LABEL_COUNT = 4, 20
"""A span narrower than this is labeled only while the lane has fewer labels than that."""


class Label(NamedTuple):
    """The text with index `item`, in the row `row`, with its left edge at `left` points."""

    item: int
    row: int
    left: float


@lru_cache(maxsize=4096)
def measure_text(text: str) -> float:
    """Return the width of `text` in points, with the padding that separates it from the next."""
    font = FontProperties(size=FONT_SIZE)
    width, _, _ = text_to_path.get_text_width_height_descent(text, font, ismath=False)
    return width + _PADDING_POINTS


def arrange_labels(
    texts: NDArray[np.str_], starts: NDArray, ends: NDArray, lane_width: float, row_count: int
) -> list[Label]:
    """Put each of `texts` at its start, in the first row with space. Positions are in points.

    Longer spans go first, so the labels that are left out are those of the shortest.
    """
    labels: list[Label] = []
    is_occupied = np.zeros((row_count, int(lane_width) + 1), bool)
    for item in np.argsort(starts - ends, kind="stable").tolist():
        if ends[item] - starts[item] < _MIN_SPAN_POINTS and len(labels) >= _MIN_LABEL_COUNT:
            break
        width = measure_text(str(texts[item]))
        left = min(starts[item], lane_width - width)
        points = slice(int(left), int(left + width))
        free_rows = np.flatnonzero(~is_occupied[:, points].any(axis=1))
        if len(free_rows):
            is_occupied[free_rows[0], points] = True
            labels.append(Label(item, int(free_rows[0]), left))
    return sorted(labels)
