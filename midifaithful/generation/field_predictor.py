"""`FieldPredictor`: a position's fields one after another, with labels and logits processors."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.distributions import Distribution

from ..errors import SettingsError
from ..model.labels import append_labels
from ..model.layers import Categorical
from ..model.music import MusicModel
from ..model.networks import FieldHeads
from .request import Request

_MIN_LOG_PROB = -25.0


class FieldPredictor:
    """Runs `model`'s heads for a batch of samples.

    With classifier-free guidance, the model sees each sample as two adjacent sequences: with its
    conditions and without. The conditions are the labels, if `request` strengthens them, and the
    feature bytes in `guided_columns`. The heads run on the CPU, so that a position takes one
    transfer to another device and one back.
    """

    def __init__(
        self, model: MusicModel, request: Request, guided_columns: Sequence[int] = ()
    ) -> None:
        self.device = next(model.parameters()).device
        self._heads = model.fields
        if self.device.type != "cpu":
            self._heads = cast(FieldHeads, deepcopy(cast(nn.Module, model.fields)).cpu())
        labels = model.labels.encode_requested(request.labels)
        self._label_strength = request.label_strength if labels.any() else 1
        self._guided_columns = list(guided_columns)
        self.sequences_per_sample = 2 if self._label_strength != 1 or guided_columns else 1
        unconditioned_labels = labels * (self._label_strength == 1)
        self._labels = np.stack([labels, unconditioned_labels][: self.sequences_per_sample])
        self._processors = request.logits_processors

    def make_inputs(self, features: NDArray[np.int16]) -> Tensor:
        """Return (B, L, width) `features` with labels, once for each sequence of each sample."""
        sample_count = len(features)
        if self.sequences_per_sample > 1:
            features = features.repeat(self.sequences_per_sample, 0)
            features.view(np.uint8)[1::2, :, self._guided_columns] = 0
        if self._labels.shape[1]:
            features = append_labels(features, np.tile(self._labels, (sample_count, 1)))
        return torch.from_numpy(features)

    def start_position(self, hidden: Tensor) -> None:
        """Begin a position, given the backbone's (sequences, 1, width) output for it."""
        self._hidden = hidden.cpu()
        self._conditioned_count = 0

    def predict_field(
        self,
        field: str,
        features: NDArray[np.int16],
        rows: Iterable[NDArray],
        strengths: Sequence[float] | None = None,
    ) -> Any:
        """Return the distribution of `field`, given the earlier fields of the (B, columns) `rows`.

        `features` are those of `rows`. Fields may be skipped, but must come in the model's order.
        `strengths` is each sample's scale of guidance for this field, if not that of the labels.
        """
        inputs = self.make_inputs(features)
        field_index = self._heads.order.index(field)
        for earlier in self._heads.order[self._conditioned_count : field_index]:
            self._hidden = self._heads.condition_on_field(earlier, self._hidden, inputs)
        self._conditioned_count = field_index
        prediction: Any = self._heads.predict_field(field, self._hidden, inputs)
        if isinstance(prediction, Distribution):  # A tick head, whose values cannot be enumerated.
            if self.sequences_per_sample == 1:
                return prediction
            return self._heads.predict_field(field, self._hidden[::2], inputs[::2])
        if self.sequences_per_sample > 1:
            log_probs = prediction.logits.log_softmax(-1).clamp(min=_MIN_LOG_PROB)
            scales = torch.tensor(strengths or [1.0])[:, None, None] + (self._label_strength - 1)
            prediction = Categorical(log_probs[1::2].lerp(log_probs[::2], scales))
        if self._processors:
            prediction = Categorical(self._process_logits(field, rows, prediction.logits))
        return prediction

    def _process_logits(self, field: str, rows: Iterable[NDArray], logits: Tensor) -> Tensor:
        """Apply the caller's processors to each sample's (1, values) `logits`."""
        processed = logits.numpy().copy()
        for row, (sample_logits,) in zip(rows, processed, strict=True):
            for processor in self._processors:
                result = processor(field, row.copy(), sample_logits)
                if np.shape(result) != sample_logits.shape:
                    raise SettingsError(
                        f"a logits processor must return {len(sample_logits)} logits for {field}, "
                        f"but returned the shape {np.shape(result)}"
                    )
                sample_logits[:] = result
        return torch.from_numpy(processed)
