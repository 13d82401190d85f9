"""`RowTracker`: from rows to features, for a training batch or for one sampled row."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ...tokens.events import DEFAULT_INSTRUMENTS, DEFAULT_TEMPO, END
from ...tokens.meters import DEFAULT_METER
from ...tokens.row_columns import EVENT
from ..relations import ABSENT
from .features import CURRENT_ROW_WIDTH, ROW_FEATURES, track_rows
from .tracker_state import CHANNEL_DTYPE, CLOCK_ORIGIN, META_CHANNEL, PIECE_DTYPE, restore_states

_START_EVENT = END + 1
"""The event of the row that precedes a window."""


class RowTracker:
    """Tracks a batch of pieces from the (B, S, 6) `state` in which each one starts."""

    position_dtype: ClassVar[type[np.integer]] = np.int64
    feature_width: ClassVar[int] = ROW_FEATURES.width + CURRENT_ROW_WIDTH

    def __init__(self, state: NDArray[np.int64], state_mask: NDArray[np.bool_], ppq: int) -> None:
        self._channels = np.zeros((len(state), META_CHANNEL + 1), CHANNEL_DTYPE)
        self._channels["instrument"][:, :META_CHANNEL] = DEFAULT_INSTRUMENTS
        self._pieces = pieces = np.zeros(len(state), PIECE_DTYPE)
        pieces["tick"] = pieces["row"] = pieces["meter_tick"] = CLOCK_ORIGIN
        pieces["ppq"], pieces["tempo"] = ppq, DEFAULT_TEMPO
        pieces["numerator"], pieces["denominator_log2"] = DEFAULT_METER
        self._previous_features = np.zeros((len(state), CURRENT_ROW_WIDTH), np.int16)
        ROW_FEATURES.select(self._previous_features, "fields")[:, EVENT] = _START_EVENT
        ROW_FEATURES.select(self._previous_features, "notes")[:] = ABSENT
        state, state_mask = np.ascontiguousarray(state), np.ascontiguousarray(state_mask)
        restore_states(pieces, self._channels, state, state_mask)

    @classmethod
    def write_features(
        cls, state: NDArray, state_mask: NDArray[np.bool_], ppq: int, rows: NDArray, out: NDArray
    ) -> None:
        """Write the features of `rows` after `state` to the first columns of contiguous `out`."""
        cls(state, state_mask, ppq)._track_rows(rows, True, out)

    def advance(self, rows: NDArray[np.integer]) -> NDArray[np.int16]:
        """Return the features of (B, L, 6) `rows`, and append them to the state."""
        return self._compute_features(rows, True)

    def peek_features(self, rows: NDArray[np.integer]) -> NDArray[np.int16]:
        """Return the features of (B, 1, 6) `rows`, whose later fields may be undecided."""
        return self._compute_features(rows, False)

    def get_held_keys(self, channel: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return a (B, 128) mask of the keys that are held on each piece's `channel`."""
        return self._channels["held_keys"][np.arange(len(channel)), channel] > 0

    def get_instruments(self, channel: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the (B,) current instruments of each piece's `channel`."""
        return self._channels["instrument"][np.arange(len(channel)), channel]

    def get_sounding_channels(self) -> NDArray[np.bool_]:
        """Return a (B, 256) mask of the channels on which a key is held."""
        return self._channels["voice_count"][:, :META_CHANNEL] > 0

    def _compute_features(self, rows: NDArray[np.integer], appends: bool) -> NDArray[np.int16]:
        features = np.empty((*rows.shape[:2], self.feature_width), np.int16)
        self._track_rows(rows, appends, features)
        return features

    def _track_rows(self, rows: NDArray[np.integer], appends: bool, out: NDArray[np.int16]) -> None:
        rows = np.ascontiguousarray(rows, np.int64)
        track_rows(self._pieces, self._channels, self._previous_features, rows, appends, out)
