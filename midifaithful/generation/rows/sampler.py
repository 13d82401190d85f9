"""Autoregressive sampling of rows, with a key-value cache and a sliding window."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...model.kv_cache import KeyValueCache
from ...model.music import MusicModel
from ...model.rows.tracker import RowTracker
from ...tokens.row_columns import COLUMN_COUNT, Rows
from ..field_predictor import FieldPredictor
from ..request import Request
from .constraints import RowConstraints


class RowSampler:
    """Continues `request.samples` copies of `prompt`, in lockstep.

    When the window is full, its older half is folded into the state, so the model's input
    always has the form that it had in training: a state, then at most `context` rows.
    """

    def __init__(self, model: MusicModel, prompt: Rows, request: Request) -> None:
        self._model = model
        self._view = view = model.view
        self._predictor = predictor = FieldPredictor(model, request)
        sequence_count = request.samples * predictor.sequences_per_sample
        self._cache = KeyValueCache(model.config, sequence_count, predictor.device)
        window_start = max(0, len(prompt) - model.config.context + 1)
        state = view.advance_state(view.get_initial_state(), prompt[:window_start])
        self._states = [state] * request.samples
        self._window = np.zeros((request.samples, model.config.context, COLUMN_COUNT), np.int64)
        self._length = len(prompt) - window_start
        self._window[:, : self._length] = prompt[window_start:]
        self._prefill_window()

    @torch.inference_mode()
    def sample_next_rows(self, constraints: RowConstraints) -> Rows:
        """Sample one more row for each piece, and return the (B, 6) rows."""
        if self._length == self._model.config.context:
            self._slide_window()
        rows = np.zeros_like(self._window[:, :1])
        self._predictor.start_position(self._run_backbone(self._tracker.peek_features(rows)))

        def predict_field(field: str) -> Any:
            features = self._tracker.peek_features(rows)
            return self._predictor.predict_field(field, features, rows[:, 0])

        constraints.sample_fields(rows[:, 0], predict_field, self._tracker)
        self._tracker.advance(rows)
        self._window[:, self._length] = rows[:, 0]
        self._length += 1
        return rows[:, 0]

    def _slide_window(self) -> None:
        dropped_count = self._length // 2
        self._states = [
            self._view.advance_state(state, rows[:dropped_count])
            for state, rows in zip(self._states, self._window, strict=True)
        ]
        self._window = np.roll(self._window, -dropped_count, axis=1)
        self._length -= dropped_count
        self._prefill_window()

    @torch.inference_mode()
    def _prefill_window(self) -> None:
        sizes = np.array([len(state) for state in self._states])
        mask = np.arange(sizes.max()) < sizes[:, None]
        states = np.zeros((*mask.shape, COLUMN_COUNT), np.int64)
        states[mask] = np.concatenate(self._states)
        self._tracker = RowTracker(states, mask, self._view.ppq)
        self._cache.lengths[:] = 0
        if self._length:
            self._run_backbone(self._tracker.advance(self._window[:, : self._length]))

    def _run_backbone(self, features: NDArray[np.int16]) -> Tensor:
        inputs = self._predictor.make_inputs(features).to(self._predictor.device)
        return self._model.compute_hidden_states(inputs, self._cache.reserve_run(features.shape[1]))
