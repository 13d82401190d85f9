"""Primers as the tensors of a checkpoint, whose stored names start with `opening`."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..analysis.chord_symbols import KEY_COUNT
from ..analysis.controls import PART_BAR_DTYPE, SAME_NOTES, UNSPECIFIED
from ..analysis.tables import ROLES
from ..corpus.windows.primers import ARRANGEMENT_BARS, Primer
from ..tokens.columns import validate_stack

_MAX_INT32 = 2**31 - 1
_ARRANGEMENT_RANGES = {
    "bar": (0, ARRANGEMENT_BARS - 1),
    "channel": (0, 255),
    "instrument": (0, 255),
    "role": (UNSPECIFIED, len(ROLES) - 1),
    "note_count": (1, _MAX_INT32),
    "onset_count": (1, _MAX_INT32),
    "register": (UNSPECIFIED, 127),
    "length": (UNSPECIFIED, _MAX_INT32),
    "velocity": (0, 127),
    "novelty": (0, SAME_NOTES),
}
"""The stored columns of an arrangement, in order, each with its minimum and maximum."""


def export_primers(primers: Sequence[Primer]) -> dict[str, Tensor]:
    """Return `primers` as checkpoint tensors by name, which `read_primers` reads back."""
    labels = [primer.label_classes.tolist() for primer in primers]
    outlines = [(primer.bar_steps, primer.key) for primer in primers]
    tensors = {
        "opening_labels": torch.tensor(labels, dtype=torch.int16),
        "opening_outlines": torch.tensor(outlines, dtype=torch.int32),
    }
    for index, primer in enumerate(primers):
        columns = [primer.arrangement[name] for name in _ARRANGEMENT_RANGES]
        tensors[f"opening.{index:03}"] = torch.from_numpy(primer.to_stored_rows())
        tensors[f"opening_arrangement.{index:03}"] = torch.from_numpy(np.column_stack(columns))
    return tensors


def read_primers(tensors: dict[str, Tensor]) -> list[Primer]:
    """Return the primers in `tensors`. Format 1 has no labels, and format 2 no arrangements."""
    primer_count = sum(name.startswith("opening.") for name in tensors)
    labels = tensors.get("opening_labels", torch.zeros(primer_count, 0)).numpy()
    primers = []
    for index, label_classes in zip(range(primer_count), labels, strict=True):
        rows = validate_stack(tensors[f"opening.{index:03}"].numpy())
        primer = Primer.from_stored_rows(rows)._replace(label_classes=label_classes)
        if "opening_outlines" in tensors:
            bar_steps, key = map(int, tensors["opening_outlines"][index])
            if not UNSPECIFIED <= key < KEY_COUNT or bar_steps < 0:
                raise ValueError(f"primer {index} has the key {key} and {bar_steps} steps in a bar")
            arrangement = _read_arrangement(tensors[f"opening_arrangement.{index:03}"].numpy())
            primer = primer._replace(arrangement=arrangement, bar_steps=bar_steps, key=key)
        primers.append(primer)
    return primers


def _read_arrangement(table: NDArray) -> NDArray[np.void]:
    """Return (N, columns) `table` as records, or raise `ValueError` for a value out of range."""
    arrangement = np.zeros(len(table), PART_BAR_DTYPE)
    for (name, (low, high)), column in zip(_ARRANGEMENT_RANGES.items(), table.T, strict=True):
        if not ((column >= low) & (column <= high)).all():
            raise ValueError(f"an arrangement's {name} is outside {low} to {high}")
        arrangement[name] = column
    return arrangement
