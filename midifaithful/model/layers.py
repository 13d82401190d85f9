"""Layers and distributions that the embeddings and heads of all views share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class SummedEmbedding(nn.Module):
    """The sum of one embedding for each of several features: (..., features) to (..., width)."""

    offsets: Tensor

    def __init__(self, class_counts: Sequence[int], width: int, std: float = 0.1) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(sum(class_counts), width) * std)
        offsets = torch.tensor([0, *class_counts[:-1]]).cumsum(0)
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, classes: Tensor) -> Tensor:
        indexes = classes + self.offsets
        if indexes.shape[-2] == 1:  # One decoding step, for which `embedding_bag` is slow.
            return torch.embedding(self.table, indexes).sum(-2)
        indexes = indexes.flatten(0, -2)
        if indexes.is_cpu:
            summed = functional.embedding_bag(indexes, self.table, mode="sum")
        else:
            summed = self.sum_by_matmul(indexes)
        return summed.view(*classes.shape[:-1], -1)

    def sum_by_matmul(self, indexes: Tensor) -> Tensor:
        """Return the sum of the table's rows at (N, features) `indexes`, as a matrix product.

        On a GPU, the gradient of a lookup would serialise on the row of a constant feature.
        """
        multi_hot = self.table.new_zeros(len(indexes), len(self.table)).scatter_(1, indexes, 1.0)
        return (multi_hot @ self.table).float()


def gather_log_prob(logits: Tensor, value: Tensor) -> Tensor:
    """Return the float32 log-probability of each `value` under a softmax of `logits`."""
    return logits.log_softmax(-1, dtype=torch.float32).gather(-1, value[..., None])[..., 0]


class Categorical(NamedTuple):
    """A softmax over a field's values."""

    logits: Tensor

    def log_prob(self, value: Tensor) -> Tensor:
        return gather_log_prob(self.logits, value)


def create_hidden_layer(in_features: int, out_features: int) -> nn.Module:
    return nn.Sequential(nn.Linear(in_features, out_features), nn.ReLU(inplace=True))


def compute_initial_logits(values: Tensor, class_count: int) -> Tensor:
    """Return `class_count` logits that match the smoothed frequencies of `values`."""
    counts = torch.bincount(values, minlength=class_count) + 1
    return (counts / counts.max()).log()
