"""The key-value cache for decoding. Each sequence of a batch has a length of its own."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .config import ModelConfig


class CacheSlots(NamedTuple):
    """Where one forward pass of L positions reads and writes the cache."""

    storage: Tensor
    """(layers, 2, B, heads, context, head size): keys and values."""
    positions: slice | Tensor
    """The L new positions: a slice if all sequences share them, else (B, 1) indexes."""
    length: int
    """The length of the longest sequence, with the new positions."""
    mask: Tensor | None
    """Which keys each query sees, unless that is all of them or a square causal mask."""

    def update_layer(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Store a layer's new (B, heads, L, head size) keys and values, and return all of them."""
        all_keys, all_values = self.storage[layer, :, :, :, : self.length]
        if isinstance(self.positions, slice):
            all_keys[:, :, self.positions] = keys
            all_values[:, :, self.positions] = values
        else:
            indexes = self.positions[:, :, None, None].expand_as(keys)
            all_keys.scatter_(2, indexes, keys)
            all_values.scatter_(2, indexes, values)
        return all_keys, all_values


class KeyValueCache:
    """The keys and values of `batch_size` sequences of up to `config.context` positions."""

    def __init__(self, config: ModelConfig, batch_size: int, device: torch.device) -> None:
        head_size = config.width // config.heads
        shape = config.layers, 2, batch_size, config.heads, config.context, head_size
        self._storage = torch.zeros(shape, device=device)
        self.lengths = np.zeros(batch_size, np.int64)
        """How many positions of each sequence are cached. Lower one to discard the rest."""

    def reserve_run(self, count: int, sequences: slice = slice(None)) -> CacheSlots:
        """Return the slots of the next `count` positions of `sequences`, which have one length."""
        start = int(self.lengths[sequences][0])
        stop = start + count
        self.lengths[sequences] = stop
        mask = None
        if start and count > 1:
            mask = self._storage.new_ones(count, stop, dtype=torch.bool).tril_(start)
        return CacheSlots(self._storage[:, :, sequences], slice(start, stop), stop, mask)

    def reserve_step(self, is_active: NDArray[np.bool_]) -> CacheSlots:
        """Return the slots of one more position of every sequence.

        Only the active sequences grow. The others overwrite their first free slot.
        """
        positions = torch.tensor(self.lengths[:, None], device=self._storage.device)
        length = int(self.lengths.max()) + 1
        self.lengths += is_active
        mask = torch.arange(length, device=positions.device) <= positions
        return CacheSlots(self._storage, positions, length, mask[:, None, None])
