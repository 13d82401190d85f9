"""Model inputs: loader batches with their features, moved to a device."""

import os
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..corpus.loader import Batch
from ..corpus.parallel import count_available_cores, map_prefetched
from ..model.bars.features import select_control_bytes
from ..model.trackers import TRACKERS
from ..tokens.views import get_view

_MAX_PREFETCH_THREADS = 12
"""Each thread keeps two batches in pinned memory, so their number is bounded."""


class Inputs(NamedTuple):
    """A batch of B windows of L positions, in the form that `MusicModel` takes."""

    rows: Tensor
    """(B, L, columns): the positions."""
    scored: Tensor
    """(B, L): whether each position counts toward the loss."""
    features: Tensor
    """(B, L, features): the tracker's features of each position, then any label classes."""

    @classmethod
    def of(
        cls,
        batch: Batch,
        view: str,
        labels: NDArray[np.int16] | None = None,
        pin_memory: bool = False,
    ) -> "Inputs":
        """Compute the features of a loader `batch` in `view`.

        `labels` (pieces, labels) holds the label classes, and is indexed by `batch["piece"]`. With
        `pin_memory`, the features are written directly to pinned memory, for a copy to CUDA.
        """
        resolved_view = get_view(view)
        tracker_class = TRACKERS[resolved_view.family]
        rows = batch["rows"].numpy().astype(tracker_class.position_dtype, copy=False)
        width = tracker_class.feature_width
        shape = *rows.shape[:2], width + (0 if labels is None else labels.shape[1])
        # numpy requests huge pages for a large array, which torch's CPU allocator does not.
        features = (
            torch.empty(shape, dtype=torch.int16, pin_memory=True)
            if pin_memory
            else torch.from_numpy(np.empty(shape, np.int16))
        )
        out = features.numpy()
        state, state_mask = batch["state"].numpy(), batch["state_mask"].numpy()
        tracker_class.write_features(state, state_mask, resolved_view.ppq, rows, out)
        if "controls" in batch:
            select_control_bytes(out)[:] = batch["controls"].numpy()
        if labels is not None:
            out[..., width:] = labels[batch["piece"].numpy(), None]
        scored = batch["scored" if "scored" in batch else "mask"]
        return cls(torch.from_numpy(rows), scored, features)

    def to(self, device: torch.device) -> "Inputs":
        """Return the batch on `device`. A copy from pinned memory to CUDA is asynchronous."""
        return Inputs(*(tensor.to(device, non_blocking=device.type == "cuda") for tensor in self))

    def pin_memory(self) -> "Inputs":
        """Return the batch in pinned memory. A tensor that is pinned already is not copied."""
        return Inputs(*map(Tensor.pin_memory, self))


def iter_inputs(
    make_inputs: Callable[[int], Inputs], first_index: int, device: torch.device
) -> Iterator[Inputs]:
    """Yield `make_inputs(index)` on `device`, endlessly from `first_index`.

    For CUDA, background threads prefetch the batches into pinned memory.
    """
    if device.type != "cuda":
        return (make_inputs(index).to(device) for index in count(first_index))

    def make_pinned_inputs(index: int) -> Inputs:
        with torch.cuda.device(device):
            return make_inputs(index).pin_memory()

    prefetched = map_prefetched(make_pinned_inputs, count(first_index), count_prefetch_threads())
    return (inputs.to(device) for inputs in prefetched)


def count_prefetch_threads() -> int:
    """Return this process's share of the cores, less one for the thread that drives the GPU."""
    core_count = count_available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(max(core_count - 1, 2), _MAX_PREFETCH_THREADS)
