"""Loss totals: F + 1 sums that add across batches and processes.

They are the nats of each of a view's F fields, then the count of what was scored.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

FIELD_NATS = slice(None, -1)
COUNT = -1
"""The index of the count: of positions at first, and of events once a caller has rescaled it."""


def sum_losses(nats: Tensor, scored: Tensor) -> Tensor:
    """Return the loss totals of `nats` (B, L, F) over the positions where `scored` (B, L) holds."""
    field_nats = torch.where(scored[..., None], nats, 0).sum((0, 1))
    return torch.cat([field_nats, scored.sum().float()[None]])


def compute_field_bits(totals: Sequence[float], fields: Sequence[str]) -> dict[str, float]:
    """Return the bits per event of each of `fields`, from loss totals that count events."""
    return {name: totals[index] / totals[COUNT] / math.log(2) for index, name in enumerate(fields)}
