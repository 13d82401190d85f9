"""Repetition features for the best model: n-gram counts, and attention within a melody."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from ...model.relations import ABSENT

CONTEXTS = (1, 2, 3, 4, 6, 8, 12)
"""The lengths of context, in notes, whose continuations are counted."""
_FEATURE_COUNT = 20
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


class ContinuationCounts:
    """How often each of `size` pitches followed each context in `melodies`."""

    def __init__(self, melodies: Sequence[NDArray], size: int) -> None:
        keys = np.concatenate([_hash_contexts(melody) for melody in melodies])
        self.keys, rows = np.unique(keys.ravel(), return_inverse=True)
        pitches = np.concatenate(melodies).repeat(len(CONTEXTS))
        shape = len(self.keys) + 1, size  # The last row, of zeros, is for unseen contexts.
        self.counts = csr_array((np.ones(len(rows), np.float32), (rows, pitches)), shape)

    def get_counts(self, notes: NDArray) -> csr_array:
        """Return next-pitch counts for (..., T) `notes`, a row per note and context length."""
        keys = _hash_contexts(notes).ravel()
        rows = np.searchsorted(self.keys, keys)
        is_known = self.keys.take(rows, mode="clip") == keys
        return self.counts[np.where(is_known, rows, len(self.keys))]


def _hash_contexts(notes: NDArray) -> NDArray[np.uint64]:
    """Return (..., T, `CONTEXTS`) hashes of the notes before each note, up to the start."""
    earlier = notes.astype(np.uint64) + 2  # The value 1 is the padding before the start.
    key = np.zeros(notes.shape, np.uint64)
    keys = []
    for length in range(1, CONTEXTS[-1] + 1):
        earlier = np.insert(earlier[..., :-1], 0, 1, axis=-1)
        key = (key + earlier) * _HASH_FACTOR
        key ^= key >> 29
        if length in CONTEXTS:
            keys.append(key)
    return np.stack(keys, -1)


def shift_later(values: Tensor, steps: int = 1, fill: float = 0) -> Tensor:
    """Shift (B, T, ...) `values` along T, so that row t holds row t - `steps`, or `fill`."""
    padding = (0, 0) * (values.ndim - 2) + (steps, 0)
    return functional.pad(values, padding, value=fill)[:, : values.shape[1]]


def gather_lags(values: Tensor, fill: int) -> Tensor:
    """Return (B, T, T) for (B, T) `values`: [b, t, k] is `values`[b, t - k - 1], or `fill`."""
    length = values.shape[1]
    return functional.pad(values, (length, 0), value=fill)[:, :-1].unfold(1, length, 1).flip(-1)


def convert_to_scale_steps(intervals: Tensor) -> Tensor:
    """Round semitone `intervals` to scale steps, so that major and minor thirds are equal."""
    return (intervals.clamp(-12, 12) * (7 / 12)).round().long()


class RepeatAttention(nn.Module):
    """Attention from each note to the earlier notes that it may repeat.

    An earlier note is scored by its lag, and by the similarity of the notes that precede the two,
    in pitches and in scale steps. The weights are invariant to transposition.
    """

    def __init__(self, heads: int, width: int = 16) -> None:
        super().__init__()
        self.score = nn.Sequential(
            nn.Linear(_FEATURE_COUNT, width), nn.ReLU(), nn.Linear(width, heads)
        )

    def forward(self, notes: Tensor) -> Tensor:
        """Map (B, T) `notes` to (B, heads, T, T) weights by lag. Each row sums to less than 1."""
        earlier = gather_lags(notes, ABSENT)
        present = earlier != ABSENT
        steps = convert_to_scale_steps(notes - shift_later(notes))
        distance = (notes[..., None] - earlier).abs().clamp(max=8).masked_fill(~present, 8)
        lag = torch.arange(1, notes.shape[1] + 1)
        since_start = (lag - 1)[:, None] - lag
        features = [
            *_compute_similarity_features(distance == 0),
            *_compute_similarity_features(
                (steps[..., None] == gather_lags(steps, 0)) & (since_start > 0)
            ),
            shift_later(distance / 4),
            since_start == 0,
            shift_later(((distance == 0) | ~present).cummin(1).values),  # Repeats from the start.
            lag.log() / 2,
            lag == 1,
            lag == 2,
            lag % 2 == 0,
            lag % 4 == 0,
        ]
        stacked = torch.stack([feature.float().expand_as(earlier) for feature in features])
        scores = self.score(stacked.movedim(0, -1)[present])
        logits = scores.new_full((*present.shape, scores.shape[-1]), -torch.inf)
        logits = logits.index_put((present,), scores).movedim(-1, 1)
        # An extra logit of 0 represents repeating no note.
        return functional.pad(logits, (0, 1)).softmax(-1)[..., :-1]


def _compute_similarity_features(is_match: Tensor) -> list[Tensor]:
    """Return features of the (B, T, lags) matches `is_match` before each note.

    They are the last three matches, the log length of the current run, and two moving averages.
    """
    time = torch.arange(is_match.shape[1])[:, None]
    run_length = time - (time.where(~is_match, -1)).cummax(1).values
    age, matches = time - time.T, is_match.float()
    averages = [
        (1 - decay) * (decay ** age.clamp(0, 64)).tril(-1) @ matches for decay in (0.7, 0.9)
    ]
    return [
        *(shift_later(matches, steps) for steps in (1, 2, 3)),
        shift_later(run_length.log1p()),
        *averages,
    ]
