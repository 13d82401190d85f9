"""`Tracker`: from positions to a model's input features, for each family of views."""

from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from ..tokens.views import View, ViewFamily
from .bars.tracker import BarTracker
from .rows.tracker import RowTracker


class Tracker(Protocol):
    """The state of a batch of pieces, from which the features of their next positions follow."""

    position_dtype: ClassVar[type[np.integer]]
    """The narrowest type that holds every column of a position."""
    feature_width: ClassVar[int]

    def __init__(self, state: NDArray, state_mask: NDArray[np.bool_], ppq: int) -> None: ...

    @classmethod
    def write_features(
        cls, state: NDArray, state_mask: NDArray[np.bool_], ppq: int, rows: NDArray, out: NDArray
    ) -> None:
        """Write what a new tracker's `advance` would return to the first columns of `out`."""

    def advance(self, rows: NDArray[np.integer]) -> NDArray[np.int16]:
        """Return the (B, L, width) features of (B, L, F) `rows`, and append them to the state."""

    def peek_features(self, rows: NDArray[np.integer]) -> NDArray[np.int16]:
        """Return the features of (B, 1, F) `rows`, whose later fields may be undecided."""


TRACKERS: dict[ViewFamily, type[Tracker]] = {
    ViewFamily.ROWS: RowTracker,
    ViewFamily.BARS: BarTracker,
}


def create_tracker(view: View, state: NDArray, state_mask: NDArray[np.bool_]) -> Tracker:
    """Return a tracker of `view` that starts from (B, S, F) `state`, where `state_mask` is true."""
    return TRACKERS[view.family](state, state_mask, view.ppq)
