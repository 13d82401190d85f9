"""`TokenSampler`: temperature and top-p (nucleus) sampling of one field's value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..kernels.jit import compile_kernel
from ..model.music import MusicModel
from .request import Request

_CANDIDATE_COUNT = 64
_MIN_LOGIT = -1e4
_MIN_TEMPERATURE = 1e-6


@dataclass
class TokenSampler:
    """Samples at `temperature` from the likeliest values whose probabilities sum to `top_p`."""

    temperature: float
    top_p: float
    random: np.random.Generator

    def sample(self, logits: Tensor, allowed: NDArray[np.bool_] | None = None) -> NDArray[np.int64]:
        """Return sampled indexes into the last axis of `logits`, where `allowed` is true."""
        temperature = max(self.temperature, _MIN_TEMPERATURE)
        return self._sample_indexes(logits.numpy().astype(np.float64), 1 / temperature, allowed)

    def sample_value(self, logits: NDArray[np.float32], allowed: NDArray[np.bool_]) -> int:
        """Like `sample`, for one vector of `logits`."""
        scale = 1 / max(self.temperature, _MIN_TEMPERATURE)
        logits, uniforms = logits[None].astype(np.float64), self.random.random(1)
        return _sample_top_p(logits, allowed[None], uniforms, scale, float(self.top_p))[0]

    def sample_ticks(self, distribution: Any) -> NDArray[np.int64]:
        """Return a sample from the distribution of any tick head."""
        if hasattr(distribution, "sample_with"):
            ticks = distribution.sample_with(lambda logits: torch.from_numpy(self.sample(logits)))
            return ticks.numpy()
        # The support cannot be enumerated, so resample candidates by p ** (1 / temperature - 1).
        candidates = distribution.sample((_CANDIDATE_COUNT,))
        log_probs = distribution.log_prob(candidates).movedim(0, -1).numpy().astype(np.float64)
        exponent = 1 / max(self.temperature, _MIN_TEMPERATURE) - 1
        indexes = self._sample_indexes(log_probs, exponent, None)
        return np.take_along_axis(candidates.numpy(), indexes[None], 0)[0]

    def _sample_indexes(
        self, logits: NDArray, scale: float, allowed: NDArray | None
    ) -> NDArray[np.int64]:
        """Apply `_sample_top_p` to `logits` with any number of leading axes."""
        flat = np.ascontiguousarray(logits.reshape(-1, logits.shape[-1]))
        allowed = np.ones(flat.shape, bool) if allowed is None else allowed.reshape(flat.shape)
        uniforms = self.random.random(len(flat))
        indexes = _sample_top_p(
            flat, np.ascontiguousarray(allowed), uniforms, scale, float(self.top_p)
        )
        return indexes.reshape(logits.shape[:-1])


def create_token_sampler(
    model: MusicModel, request: Request, random: np.random.Generator
) -> TokenSampler:
    """Return a sampler with the request's temperature and top-p, or else the view's defaults."""
    default_temperature, default_top_p = model.view.default_sampling
    temperature = default_temperature if request.temperature is None else request.temperature
    return TokenSampler(
        temperature, default_top_p if request.top_p is None else request.top_p, random
    )


@compile_kernel
def _sample_top_p(
    logits: NDArray, allowed: NDArray, uniforms: NDArray, scale: float, top_p: float
) -> NDArray[np.int64]:
    """Return an allowed index for each row of (B, V) `logits`, weighted by `exp(scale * logits)`.

    Only the highest logits that make up `top_p` of the weight are eligible. `uniforms` has a random
    number in [0, 1) for each row. A row with no allowed index gives 0.
    """
    row_count, value_count = logits.shape
    sampled = np.zeros(row_count, np.int64)
    order = np.zeros(value_count, np.int64)
    cumulative_weights = np.zeros(value_count)
    for row in range(row_count):
        row_logits = logits[row]
        allowed_count = 0
        max_scaled = -np.inf
        for value in range(value_count):
            if allowed[row, value]:
                if not row_logits[value] > _MIN_LOGIT:  # This also replaces NaN.
                    row_logits[value] = _MIN_LOGIT
                order[allowed_count] = value
                allowed_count += 1
                max_scaled = max(max_scaled, scale * row_logits[value])
        total_weight = 0.0
        for rank in range(allowed_count):
            total_weight += np.exp(scale * row_logits[order[rank]] - max_scaled)

        # A selection sort that stops as soon as the nucleus is complete.
        nucleus_size = 0
        nucleus_weight = 0.0
        while nucleus_size < allowed_count and (
            not nucleus_size or nucleus_weight < top_p * total_weight
        ):
            for rank in range(nucleus_size + 1, allowed_count):
                if row_logits[order[rank]] > row_logits[order[nucleus_size]]:
                    order[rank], order[nucleus_size] = order[nucleus_size], order[rank]
            nucleus_weight += np.exp(scale * row_logits[order[nucleus_size]] - max_scaled)
            cumulative_weights[nucleus_size] = nucleus_weight
            nucleus_size += 1

        threshold = uniforms[row] * nucleus_weight
        rank = 0
        while rank < nucleus_size - 1 and cumulative_weights[rank] <= threshold:
            rank += 1
        sampled[row] = order[rank] if allowed_count else 0
    return sampled
