"""From a position's hidden state to a distribution for each field of its row.

Every distribution is normalised over the field's whole range, whatever the data holds.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...distributions.heads import make_head
from ...tokens.events import FIELD_SIZES, FIELDS
from ..config import ModelConfig
from ..layers import (
    Categorical,
    SummedEmbedding,
    compute_initial_logits,
    create_hidden_layer,
    gather_log_prob,
)
from ..relations import INTERVAL_COUNT, shift_to_pitches
from .embeddings import INTERVAL_CLASS_COUNTS, FeatureEmbedding, PaperEmbedding, append_intervals
from .features import FIELD_ORDER, KEY_CLASS_COUNT, ROW_FEATURES
from .tracker_state import RECENT_PITCH_COUNT

_NIBBLE_COUNT = 16
_BYTE_FIELDS = "channel", "instrument"
_CONSTANT_FIELD_LOGIT = 8.0
"""The initial logit of the default value, for a field that is constant in the sample."""


class ByteMixture(NamedTuple):
    """A byte that is its `default` value, or else is drawn as a high and then a low nibble.

    Channels and instruments are seldom surprising, and this scores them with 33 outputs, not 256.
    """

    default: Tensor
    default_logit: Tensor
    high_logits: Tensor
    low_logits: Tensor
    low_given_high: Tensor
    """(16, 16): what each high nibble adds to `low_logits`."""

    def log_prob(self, value: Tensor) -> Tensor:
        high, low = value >> 4, value & 15
        low_bias = functional.one_hot(high, _NIBBLE_COUNT).float() @ self.low_given_high
        high_log_prob = gather_log_prob(self.high_logits, high)
        low_log_prob = gather_log_prob(self.low_logits + low_bias, low)
        return self._mix_log_probs(value == self.default, high_log_prob + low_log_prob)

    @property
    def logits(self) -> Tensor:
        """The log-probabilities of all 256 values."""
        low = (self.low_logits[..., None, :] + self.low_given_high).log_softmax(-1)
        drawn = (self.high_logits.log_softmax(-1)[..., None] + low).flatten(-2).movedim(-1, 0)
        is_default = functional.one_hot(self.default, 256).bool().movedim(-1, 0)
        return self._mix_log_probs(is_default, drawn).movedim(0, -1)

    def _mix_log_probs(self, is_default: Tensor, nibble_log_prob: Tensor) -> Tensor:
        default_logit = self.default_logit.float()
        drawn = nibble_log_prob + functional.logsigmoid(-default_logit)
        with_default = torch.logaddexp(drawn, functional.logsigmoid(default_logit))
        return torch.where(is_default, with_default, drawn)


class ValueLogits(nn.Module):
    """A value's logit: its own, plus those of its key classes and of its intervals from anchors."""

    def __init__(
        self,
        width: int,
        initial_logits: Tensor,
        *,
        hidden_size: int = 0,
        class_map_count: int = 0,
        anchor_count: int = 0,
    ) -> None:
        super().__init__()
        self._value_count = len(initial_logits)
        self._output_sizes = [
            self._value_count,
            class_map_count * KEY_CLASS_COUNT,
            anchor_count * INTERVAL_COUNT,
        ]
        self.network = create_hidden_layer(width, hidden_size) if hidden_size else nn.Identity()
        self.out = nn.Linear(hidden_size or width, sum(self._output_sizes))
        with torch.no_grad():
            self.out.weight.mul_(0.1)
            self.out.bias.zero_()[: self._value_count] = initial_logits

    def forward(
        self, hidden: Tensor, classes: Tensor | None = None, anchors: Tensor | None = None
    ) -> Tensor:
        """`classes` is (..., class_map_count * n), for the first n values."""
        outputs = self.out(self.network(hidden)).float()
        logits, class_logits, interval_logits = outputs.split(self._output_sizes, -1)
        if classes is not None:
            class_logits = class_logits.unflatten(-1, (-1, KEY_CLASS_COUNT))
            class_maps = classes.long().unflatten(-1, (class_logits.shape[-2], -1))
            summed = class_logits.gather(-1, class_maps).sum(-2)
            logits = logits + functional.pad(summed, (0, self._value_count - summed.shape[-1]))
        if anchors is not None:
            interval_logits = interval_logits.unflatten(-1, (-1, INTERVAL_COUNT))
            logits = logits + shift_to_pitches(interval_logits, anchors.long())
        return logits


def _compute_initial_byte_logits(values: Tensor) -> Tensor:
    """Return the logits of the low nibbles, the high nibbles and the default, given `values`."""
    low_logits = compute_initial_logits(values & 15, _NIBBLE_COUNT)
    high_logits = compute_initial_logits(values >> 4, _NIBBLE_COUNT)
    default_logit = _CONSTANT_FIELD_LOGIT if len(values.unique()) == 1 else 0.0
    return torch.cat([low_logits, high_logits, torch.tensor([default_logit])])


def _create_tick_head(config: ModelConfig, width: int, ticks: Tensor) -> nn.Module:
    return make_head(config.tick_head, width, targets=ticks, activation=config.activation)


class IndependentFields(nn.Module):
    """Maat's heads, which predict each field from the hidden state alone."""

    order = FIELD_ORDER
    feature_schema = ROW_FEATURES

    def __init__(self, config: ModelConfig, sample: dict[str, Tensor]) -> None:
        super().__init__()
        self.scores = nn.ModuleDict(
            {
                name: ValueLogits(config.width, compute_initial_logits(sample[name], size))
                for name, size in zip(FIELDS[:-1], FIELD_SIZES, strict=False)
            }
        )
        self.tick = _create_tick_head(config, config.width, sample["tick"])

    def list_hidden_matrices(self) -> list[nn.Parameter]:
        return []

    def predict_field(self, field: str, hidden: Tensor, features: Tensor) -> Any:
        return self.tick(hidden) if field == "tick" else Categorical(self.scores[field](hidden))

    def condition_on_field(self, field: str, hidden: Tensor, features: Tensor) -> Tensor:
        return hidden


class ChainedFields(nn.Module):
    """The default heads, which condition each field of `FIELD_ORDER` on the fields before it."""

    order = FIELD_ORDER
    feature_schema = ROW_FEATURES

    def __init__(self, config: ModelConfig, sample: dict[str, Tensor]) -> None:
        super().__init__()
        width, hidden_size = config.width, config.width + min(config.width, 64)
        self._has_relations = config.relations
        self.event = ValueLogits(width, compute_initial_logits(sample["event"], FIELD_SIZES[0]))
        self.channel = ValueLogits(
            width,
            _compute_initial_byte_logits(sample["channel"]),
            hidden_size=hidden_size // 4,
            class_map_count=2,
        )
        self.instrument = ValueLogits(width, _compute_initial_byte_logits(sample["instrument"]))
        self.low_given_high = nn.Parameter(
            torch.zeros(len(_BYTE_FIELDS), _NIBBLE_COUNT, _NIBBLE_COUNT)
        )
        self.data1 = ValueLogits(
            width,
            compute_initial_logits(sample["data1"], 128),
            hidden_size=hidden_size,
            class_map_count=4,
            anchor_count=RECENT_PITCH_COUNT * config.relations,
        )
        self.tick = nn.Sequential(
            create_hidden_layer(width, hidden_size),
            _create_tick_head(config, hidden_size, sample["tick"]),
        )
        self.data2 = ValueLogits(
            width, compute_initial_logits(sample["data2"], 128), hidden_size=width, anchor_count=3
        )
        self.given = nn.ModuleDict()
        for field in FIELD_ORDER[:-1]:
            class_counts = ROW_FEATURES.get_class_counts(field)
            class_counts += INTERVAL_CLASS_COUNTS * (config.relations and field == "data1")
            self.given[field] = SummedEmbedding(class_counts, width)

    def list_hidden_matrices(self) -> list[nn.Parameter]:
        return []

    def predict_field(self, field: str, hidden: Tensor, features: Tensor) -> Any:
        """Return the distribution of `field`. `hidden` is conditioned on the fields before it."""
        select = ROW_FEATURES.select
        if field == "event":
            return Categorical(self.event(hidden))
        if field == "channel":
            logits = self.channel(hidden, select(features, "by_channel"))
            return self._make_byte_mixture(field, logits, select(features, "last_channel"))
        if field == "instrument":
            logits = self.instrument(hidden)
            return self._make_byte_mixture(field, logits, select(features, "last_instrument"))
        if field == "data1":
            anchors = select(features, "recent_pitches") if self._has_relations else None
            return Categorical(self.data1(hidden, select(features, "by_key"), anchors))
        if field == "tick":
            return self.tick(hidden)
        return Categorical(self.data2(hidden, anchors=select(features, "value_anchors")))

    def condition_on_field(self, field: str, hidden: Tensor, features: Tensor) -> Tensor:
        """Return `hidden` plus the embedding of the features that follow from `field`."""
        if field not in self.given:
            return hidden
        classes = ROW_FEATURES.select(features, field)
        if self._has_relations and field == "data1":
            classes = append_intervals(classes, features)
        return hidden + self.given[field](classes)

    def _make_byte_mixture(self, field: str, logits: Tensor, default: Tensor) -> ByteMixture:
        low_logits, high_logits, default_logit = logits.split(_NIBBLE_COUNT, -1)
        low_given_high = self.low_given_high[_BYTE_FIELDS.index(field)]
        return ByteMixture(
            default.long(), default_logit[..., 0], high_logits, low_logits, low_given_high
        )


def create_row_networks(
    config: ModelConfig, sample: dict[str, Tensor]
) -> tuple[nn.Module, IndependentFields | ChainedFields]:
    """Return the embedding and the heads of a model of rows."""
    if config.paper:
        return PaperEmbedding(config), IndependentFields(config, sample)
    return FeatureEmbedding(config), ChainedFields(config, sample)
