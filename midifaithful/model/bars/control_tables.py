"""Reading the control features on the device, and what they say about each pitch class."""

import torch
from torch import Tensor, nn

from ...analysis.chord_symbols import KEY_COUNT, QUALITY_MASKS
from ...analysis.control_features import INPUT_CONTROLS, STEP_CONTROLS
from ...analysis.controls import NO_CHORD_ID, QUALITY_COUNT
from .features import BAR_FEATURES

_COLUMNS = {name: BAR_FEATURES.get_columns(name).start for name in INPUT_CONTROLS | STEP_CONTROLS}
_HARMONY_CONTROLS = "planned_key", "chord", "chord_bass", "next_root"
_CLASSES_PER_CONTROL = 1 + 2 * 12
"""Unspecified, or an interval above a tonic or root, with one flag."""
HARMONY_CLASS_COUNT = len(_HARMONY_CONTROLS) * _CLASSES_PER_CONTROL


def select_controls(features: Tensor, *names: str) -> Tensor:
    """Return the (..., len(names)) uint8 classes of the consecutive control features `names`."""
    return features.view(torch.uint8)[..., _COLUMNS[names[0]] : _COLUMNS[names[-1]] + 1]


class HarmonyClasses(nn.Module):
    """Classifies the 12 pitch classes against the planned key, chord, bass and next root."""

    columns: Tensor
    offsets: Tensor
    table: Tensor

    def __init__(self) -> None:
        super().__init__()
        pitch_classes = torch.arange(12)
        intervals = (pitch_classes - pitch_classes[:, None]) % 12
        keys, chords = torch.arange(KEY_COUNT), torch.arange(NO_CHORD_ID)
        chord_intervals = intervals[chords // QUALITY_COUNT]
        chord_masks = torch.tensor(QUALITY_MASKS)[chords % QUALITY_COUNT, None]
        tables = [
            intervals[keys % 12] + 12 * (keys // 12)[:, None],  # The flag is the mode.
            chord_intervals + 12 * (chord_masks >> chord_intervals & 1),  # It marks chord tones.
            intervals,
            intervals,
        ]
        # Each gets a first row for an unspecified control, and a last one for "no chord".
        tables = [
            nn.functional.pad(1 + table, (0, 0, 1, 1)) + index * _CLASSES_PER_CONTROL
            for index, table in enumerate(tables)
        ]
        for name, buffer in {
            "columns": torch.tensor([_COLUMNS[name] for name in _HARMONY_CONTROLS]),
            "offsets": torch.tensor([0, *map(len, tables[:-1])]).cumsum(0),
            "table": torch.cat(tables),
        }.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """Return (..., 4 * 12) classes below `HARMONY_CLASS_COUNT`."""
        controls = features.view(torch.uint8).index_select(-1, self.columns)
        return torch.embedding(self.table, controls + self.offsets).flatten(-2)
