"""Seeding and shuffling for studies that train on rows held in memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def seed_torch(seed: int) -> Iterator[None]:
    """Seed torch inside the `with` block, and restore the caller's random state afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def iter_shuffled_batches(row_count: int, batch_size: int) -> Iterator[Tensor]:
    """Yield batches of about `batch_size` row indexes indefinitely, reshuffled every epoch."""
    while True:
        yield from torch.randperm(row_count).tensor_split(max(1, row_count // batch_size))
