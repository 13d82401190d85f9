"""Interval relations (Kopparti and Weyde, 2019), shared by the melody study and the transformer."""

import torch
from torch import Tensor, nn

from ..errors import SettingsError

ABSENT = -1
"""The pitch of a missing note, such as one before the start of a melody."""
MAX_INTERVAL = 24
"""The widest interval that has a class of its own in the transformer, in semitones."""
INTERVAL_COUNT = 2 * MAX_INTERVAL + 1
UNITS = ("D", "DR", "D+DR")


class RelationUnits(nn.Module):
    """For each pair of notes i < j: D, the difference xj - xi; DR, its magnitude; or both.

    A note is a vector: one number for an integer pitch, or one for each pitch if it is one-hot.
    The units have no weights, and those of a pair with an absent note are 0.

    >>> RelationUnits(3, "D+DR")(torch.tensor([[60], [64], [62]]), torch.ones(3, dtype=bool))
    tensor([ 4,  2, -2,  4,  2,  2])
    """

    pairs: Tensor

    def __init__(self, notes: int, units: str = "D", note_size: int = 1) -> None:
        super().__init__()
        if units not in UNITS:
            raise SettingsError(f"units is {units!r}; choose from {', '.join(UNITS)}")
        self.unit_types = units.split("+")
        self.register_buffer("pairs", torch.triu_indices(notes, notes, 1), persistent=False)
        self.out_features = len(self.unit_types) * self.pairs.shape[1] * note_size

    def forward(self, notes: Tensor, present: Tensor) -> Tensor:
        """Map (..., notes, note_size) `notes` and a (..., notes) mask to (..., out_features)."""
        earlier, later = self.pairs
        are_present = present[..., earlier] & present[..., later]
        differences = (notes[..., later, :] - notes[..., earlier, :]) * are_present[..., None]
        signed = differences.flatten(-2)
        return torch.cat([signed if name == "D" else signed.abs() for name in self.unit_types], -1)


def classify_intervals(pitch: Tensor, anchors: Tensor, max_interval: int) -> Tensor:
    """Return the class of the interval from each of (..., K) `anchors` to (...) `pitch`.

    Intervals are clamped to `max_interval` in either direction, and numbered from 0. Where either
    note is `ABSENT`, the class is 2 * `max_interval` + 1.
    """
    pitch = pitch[..., None]
    classes = (pitch - anchors).clamp(-max_interval, max_interval) + max_interval
    return classes.masked_fill((anchors == ABSENT) | (pitch == ABSENT), 2 * max_interval + 1)


def shift_to_pitches(scores: Tensor, anchors: Tensor, pitches: int = 128) -> Tensor:
    """Shift each anchor's interval scores into pitch space, and sum them.

    `scores` is (..., K, 2 * n + 1), for the intervals -n to n from each of (..., K) `anchors`,
    which are pitches below `pitches` or `ABSENT`. The result is (..., `pitches`):
    at y, the sum over k of the score of y - anchors[k]. An absent anchor adds nothing.

    >>> shift_to_pitches(torch.tensor([[1, 2, 3], [10, 20, 30]]), torch.tensor([0, 2]), pitches=5)
    tensor([ 2, 13, 20, 30,  0])
    """
    interval_count = scores.shape[-1]
    max_interval = interval_count // 2
    # The padding receives the scores of pitches out of range, and all those of an absent anchor.
    padded = scores.new_zeros(*scores.shape[:-2], max_interval + pitches + interval_count)
    starts = anchors.masked_fill(anchors == ABSENT, max_interval + pitches)
    indexes = starts[..., None] + torch.arange(interval_count, device=scores.device)
    summed = padded.scatter_add(-1, indexes.flatten(-2), scores.flatten(-2))
    return summed[..., max_interval : max_interval + pitches]
