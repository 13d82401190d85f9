"""The input embedding and the chain of field heads for the `bars` view."""

import torch
from torch import Tensor, nn

from ...analysis.control_features import INPUT_CONTROLS, STEP_CONTROLS
from ...tokens.positions import FIELD_APPLIES, PREDICTED_FIELDS
from ..config import ModelConfig
from ..layers import SummedEmbedding
from ..relations import INTERVAL_COUNT, MAX_INTERVAL, classify_intervals
from .control_tables import select_controls
from .features import BAR_FEATURES, RECENT_PITCH_COUNT
from .heads import FieldHead, NumberHead
from .pointer_mixture import PointerMixture

_HIDDEN_SIZE_QUARTERS = {"place": 4, "number": 6, "span": 3, "value": 3, "release": 1}
"""A head's hidden size in quarters of the model's width. The other fields have 2."""


class PositionEmbedding(nn.Module):
    """Embeds the previous position, its context, and its intervals from the notes before it."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self._has_relations = config.relations
        class_counts = BAR_FEATURES.get_class_counts("last_position", "context")
        class_counts += [INTERVAL_COUNT + 1] * (RECENT_PITCH_COUNT - 1) * config.relations
        self._has_controls = config.controls
        class_counts += list(INPUT_CONTROLS.values()) * config.controls
        self.classes = SummedEmbedding(class_counts, config.width)

    def forward(self, features: Tensor) -> Tensor:
        classes = [BAR_FEATURES.select(features, "last_position", "context")]
        if self._has_relations:
            recent = BAR_FEATURES.select(features, "recent_pitches")
            classes.append(classify_intervals(recent[..., 0], recent[..., 1:], MAX_INTERVAL))
        if self._has_controls:
            classes.append(select_controls(features, *INPUT_CONTROLS))
        return self.classes(torch.cat(classes, -1))


class PositionHeads(nn.Module):
    """The `FieldHeads` of the `bars` view."""

    order = PREDICTED_FIELDS
    feature_schema = BAR_FEATURES

    def __init__(self, config: ModelConfig, sample: dict[str, Tensor]) -> None:
        super().__init__()
        self._has_relations = config.relations
        self._has_controls = config.controls
        is_applicable = torch.from_numpy(FIELD_APPLIES)[sample["kind"]]
        self.heads = nn.ModuleDict()
        for index, field in enumerate(PREDICTED_FIELDS):
            hidden_size = config.width * _HIDDEN_SIZE_QUARTERS.get(field, 2) // 4
            if field == "number":
                self.heads[field] = NumberHead(config, hidden_size, sample)
            else:
                values = sample[field][is_applicable[:, index]]
                self.heads[field] = FieldHead(field, config, hidden_size, values)
        self.given = nn.ModuleDict()
        for field in PREDICTED_FIELDS[:-1]:
            class_counts = BAR_FEATURES.get_class_counts(field)
            class_counts += [INTERVAL_COUNT + 1] * (config.relations and field == "number")
            class_counts += list(STEP_CONTROLS.values()) * (config.controls and field == "place")
            self.given[field] = SummedEmbedding(class_counts, config.width)

    def list_hidden_matrices(self) -> list[nn.Parameter]:
        return [head.get_parameter("hidden.weight") for head in self.heads.children()]

    def predict_field(self, field: str, hidden: Tensor, features: Tensor) -> PointerMixture:
        return self.heads[field](hidden, features)

    def condition_on_field(self, field: str, hidden: Tensor, features: Tensor) -> Tensor:
        if field not in self.given:
            return hidden
        classes = BAR_FEATURES.select(features, field)
        if self._has_relations and field == "number":
            pitch = BAR_FEATURES.select(features, "pitch")
            previous_pitch = BAR_FEATURES.select(features, "recent_pitches")[..., :1]
            interval = classify_intervals(pitch, previous_pitch, MAX_INTERVAL)
            classes = torch.cat([classes, interval], -1)
        if self._has_controls and field == "place":
            classes = torch.cat([classes, select_controls(features, *STEP_CONTROLS)], -1)
        return hidden + self.given[field](classes)


def create_bar_networks(
    config: ModelConfig, sample: dict[str, Tensor]
) -> tuple[PositionEmbedding, PositionHeads]:
    """Return the embedding and the heads of a model of the `bars` view."""
    return PositionEmbedding(config), PositionHeads(config, sample)
