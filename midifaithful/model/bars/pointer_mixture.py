"""`PointerMixture`: the distribution of one field in the `bars` view."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .features import SPAN_OCTAVE_COUNT
from .pointers import POINTER_COUNT

MASKED_LOGIT = -1e4


class PointerMixture(NamedTuple):
    """One softmax over a field's classes and its pointers.

    A value's probability is that of its class plus those of the pointers that hold it, so the
    distribution is normalised whatever the pointers are.
    """

    scores: Tensor
    """(..., classes + POINTER_COUNT) logits."""
    pointers: Tensor
    """(..., POINTER_COUNT) values, or -1."""
    is_applicable: Tensor
    """(...). Where this is 0, the position has no such field, and any value costs nothing."""
    value_count: int
    """The values below this have a class each. Larger ones share a class for each doubling."""

    def log_prob(self, value: Tensor) -> Tensor:
        log_probs = self.scores.log_softmax(-1)
        class_count = log_probs.shape[-1] - POINTER_COUNT
        value = value[..., None]
        classes, log_share = classify_values(value, self.value_count, class_count)
        pointer_indexes = torch.arange(POINTER_COUNT, device=value.device) + class_count
        indexes = torch.cat([classes, pointer_indexes.expand_as(self.pointers)], -1)
        log_shares = torch.cat(
            [log_share, torch.where(self.pointers == value, 0.0, MASKED_LOGIT)], -1
        )
        log_prob = (log_probs.gather(-1, indexes) + log_shares).logsumexp(-1)
        return log_prob.clamp(max=0) * self.is_applicable

    @property
    def logits(self) -> Tensor:
        """The log-probabilities of the first `value_count` values."""
        probs = self.scores.softmax(-1)
        targets = self.pointers.clamp(0, self.value_count)
        return probs.scatter_add(-1, targets, probs[..., -POINTER_COUNT:])[
            ..., : self.value_count
        ].log()


def classify_values(values: Tensor, value_count: int, class_count: int) -> tuple[Tensor, Tensor]:
    """Return the class of each of (..., 1) `values`, and the log of its share of that class."""
    if class_count == value_count:
        return values, torch.zeros_like(values, dtype=torch.float32)
    octave_starts = value_count << torch.arange(SPAN_OCTAVE_COUNT, device=values.device)
    octave = (values >= octave_starts).sum(-1, keepdim=True) - 1
    log_share = -(math.log(value_count) + octave * math.log(2)) * (octave >= 0)
    return torch.where(octave < 0, values, value_count + octave), log_share
