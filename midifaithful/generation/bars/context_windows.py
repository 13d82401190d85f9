"""`ContextWindows`: the features and the key-value cache of takes that advance independently."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ...model.bars.features import BAR_FEATURES
from ...model.kv_cache import CacheSlots, KeyValueCache
from ...model.music import MusicModel
from ..field_predictor import FieldPredictor

_KEPT_FRACTION = 1 / 3
"""Of a full window, when it slides. The features carry the older music."""


class ContextWindows:
    """Given positions only queue their features. The backbone reads them all in one pass, when the
    next position is sampled, and never reads those that have left the window by then.
    """

    def __init__(self, model: MusicModel, predictor: FieldPredictor, take_count: int) -> None:
        self._model, self._predictor = model, predictor
        self._sequences_per_take = predictor.sequences_per_sample
        sequence_count = take_count * self._sequences_per_take
        self._cache = KeyValueCache(model.config, sequence_count, predictor.device)
        # The cache keeps a slot for the sampled position, and a free one for an idle take.
        self._capacity = model.config.context - 2
        self._features = np.zeros((take_count, self._capacity + 1, BAR_FEATURES.width), np.int16)
        self._lengths = [0] * take_count

    def append_features(self, take: int, features: NDArray[np.int16]) -> None:
        """Add the (N, width) `features` of finished positions to the window of `take`."""
        window, length = self._features[take], self._lengths[take]
        if length + len(features) > self._capacity:
            features = np.concatenate((window[:length], features))
            features = features[len(features) - int(self._capacity * _KEPT_FRACTION) :]
            length = self._cache.lengths[self._get_sequences(take)] = 0
        window[length : length + len(features)] = features
        self._lengths[take] = length + len(features)

    def compute_hidden_states(self, takes: Sequence[int], features: NDArray[np.int16]) -> Tensor:
        """Return (sequences, 1, width) hidden states for the next position of each of `takes`.

        `features`, (all takes, 1, width), are those of the next positions. The states of other
        takes are arbitrary.
        """
        is_stepping = np.zeros(len(self._cache.lengths), bool)
        prefilled = []
        for take in takes:
            sequences = self._get_sequences(take)
            cached_count, length = self._cache.lengths[sequences.start], self._lengths[take]
            if cached_count == length and len(features) > 1:
                is_stepping[sequences] = True
                continue
            self._features[take, length] = features[take]
            queued = self._features[take : take + 1, cached_count : length + 1]
            slots = self._cache.reserve_run(queued.shape[1], sequences)
            prefilled.append((sequences, self._run_backbone(queued, slots)[:, -1:]))
        if len(features) == 1:
            return prefilled[0][1]
        if is_stepping.any():
            hidden = self._run_backbone(features, self._cache.reserve_step(is_stepping))
        else:
            hidden = prefilled[0][1].repeat(len(features), 1, 1)
        for sequences, take_hidden in prefilled:
            hidden[sequences] = take_hidden
        return hidden

    def _get_sequences(self, take: int) -> slice:
        return slice(take * self._sequences_per_take, (take + 1) * self._sequences_per_take)

    def _run_backbone(self, features: NDArray[np.int16], slots: CacheSlots) -> Tensor:
        inputs = self._predictor.make_inputs(features).to(self._predictor.device)
        return self._model.compute_hidden_states(inputs, slots)
