"""The code length of one piece under a model: in total, by position, and by note."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from ..corpus.packing import PackedSplit
from ..errors import TrainingError
from ..model.music import MusicModel
from ..tokens.note_alignment import NO_POSITION, align_notes
from ..tokens.piece import Tokens
from ..training.evaluation import iter_code_lengths


@dataclass(frozen=True)
class Score:
    """A piece's code length in a model's view. `bits_per_note` is None without notes."""

    bits: float
    bits_per_event: float
    bits_per_note: float | None
    fields: dict[str, NDArray[np.float32]]
    """For each field, the bits at each position of the view."""
    note_bits: NDArray[np.float32]
    """For each of `tokens.notes()`, the bits of all fields of the positions that encode it."""
    pitch_bits: NDArray[np.float32]
    """For each of `tokens.notes()`, the part of `note_bits` that encodes its pitch."""


def score_piece(model: MusicModel, tokens: Tokens) -> Score:
    """Return the code length of `tokens`, computed as `mf eval` does but without labels."""
    packed = PackedSplit([tokens], model.view.name)
    nats = torch.cat([nats[scored] for nats, scored in iter_code_lengths(model, packed)])
    bits = nats.cpu().numpy() / math.log(2)  # (positions, fields)
    total_bits = float(bits.sum(dtype=np.float64))
    if math.isnan(total_bits):
        raise TrainingError("the model's output is NaN, so its weights are damaged")
    field_bits = dict(zip(model.view.fields, bits.T, strict=True))
    position_bits = bits.sum(axis=1)
    onsets, releases, pitch_field = align_notes(tokens, model.view)
    release_bits = np.where(releases == NO_POSITION, 0, position_bits[releases])
    return Score(
        bits=total_bits,
        bits_per_event=total_bits / packed.events,
        bits_per_note=total_bits / packed.notes if packed.notes else None,
        fields=field_bits,
        note_bits=position_bits[onsets] + release_bits,
        pitch_bits=field_bits[pitch_field][onsets],
    )
