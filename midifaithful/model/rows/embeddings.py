"""The transformer's input for a view of rows: the previous row and the features of its context."""

import torch
from torch import Tensor, nn

from ...tokens.events import FIELD_SIZES
from ..config import ModelConfig
from ..layers import SummedEmbedding
from ..relations import INTERVAL_COUNT, MAX_INTERVAL, classify_intervals
from .features import AGE_CLASS_COUNT, FIELD_ORDER, ROW_FEATURES, select_previous_row
from .tracker_state import RECENT_PITCH_COUNT

INTERVAL_CLASS_COUNTS = [INTERVAL_COUNT + 1] * RECENT_PITCH_COUNT
_TICK_BITS = 32


def append_intervals(classes: Tensor, features: Tensor) -> Tensor:
    """Return `classes`, followed by the intervals to a row's pitch from its recent pitches."""
    pitch = ROW_FEATURES.select(features, "pitch")
    recent_pitches = ROW_FEATURES.select(features, "recent_pitches")
    return torch.cat([classes, classify_intervals(pitch, recent_pitches, MAX_INTERVAL)], -1)


class FeatureEmbedding(nn.Module):
    """The default model's input: the previous row, its context and the sounding pitches."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self._has_relations = config.relations
        class_counts = ROW_FEATURES.get_class_counts(*FIELD_ORDER, "context")
        class_counts += INTERVAL_CLASS_COUNTS * config.relations
        self.classes = SummedEmbedding(class_counts, config.width)
        self.sounding = nn.Linear(2 * 128, config.width, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        previous_row = select_previous_row(features)
        row_classes = ROW_FEATURES.select(previous_row, "event", "data2")
        classes = torch.cat([row_classes, ROW_FEATURES.select(features, "context")], -1)
        if self._has_relations:
            classes = append_intervals(classes, previous_row)
        age_classes = ROW_FEATURES.select(features, "sounding_pitches")
        is_held = (age_classes > 0).float()
        recency = is_held - age_classes / AGE_CLASS_COUNT
        return self.classes(classes) + self.sounding(torch.cat([is_held, recency], -1))


class PaperEmbedding(nn.Module):
    """Maat's input (section 5.4): an embedding for each field, the tick as 32 bits and its log."""

    shifts: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        event_count, *byte_sizes, _ = FIELD_SIZES
        self.fields = SummedEmbedding([event_count + 1, *byte_sizes], config.width)
        self.tick = nn.Linear(_TICK_BITS + 1, config.width)
        self.register_buffer("shifts", torch.arange(_TICK_BITS - 1, -1, -1), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        previous_row = select_previous_row(features)
        high, low = (ROW_FEATURES.select(previous_row, "tick_halves").long() & 0xFFFF).split(1, -1)
        tick = high << 16 | low
        tick_inputs = torch.cat([((tick >> self.shifts) & 1).float(), tick.float().log1p()], -1)
        return self.fields(ROW_FEATURES.select(previous_row, "fields")) + self.tick(tick_inputs)
