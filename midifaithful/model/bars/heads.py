"""The head of each field in the `bars` view.

A head outputs a logit for each value and pointer, and a logit for each *class* of value. A value's
classes come from the features, such as "this pitch is sounding in another part", or from its
distance to an *anchor*, such as the previous velocity. Its logit is the sum of all these.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...tokens.events import NOTE_ON
from ...tokens.positions import (
    BAR_START,
    FIELD_APPLIES,
    MAX_GRID_STEPS,
    PREDICTED_FIELDS,
    STEP_TICKS,
)
from ..config import ModelConfig
from ..layers import compute_initial_logits
from ..relations import INTERVAL_COUNT, shift_to_pitches
from .control_tables import HARMONY_CLASS_COUNT, HarmonyClasses, select_controls
from .features import BAR_FEATURES, FAMILY_COUNT, GAP_CLASS_COUNT, SPAN_OCTAVE_COUNT
from .pointer_mixture import MASKED_LOGIT, PointerMixture, classify_values
from .pointers import CONFIDENCE_BITS, POINTER_COUNT, PREVIOUS, SAME_NUMBER
from .tracker_state import SPAN_CLASS_COUNT

VALUE_COUNTS = dict.fromkeys(PREDICTED_FIELDS, 128) | {
    "kind": BAR_START + 1,
    "place": MAX_GRID_STEPS,
    "offset": STEP_TICKS,
    "span": SPAN_CLASS_COUNT,
    "trim": STEP_TICKS,
}
"""How many values of each field have a logit, and can be sampled."""

_TIED_FIELDS = "kind", "place", "number"
"""Fields in which a pointer adds the logit of its value, so that harmony can veto a copy."""
_ANCHOR_POINTERS = {"offset": [PREVIOUS], "trim": [PREVIOUS], "value": [PREVIOUS, SAME_NUMBER]}
_ANCHOR_CONTROLS = {"number": "register", "value": "velocity"}
"""The logits for the distance to these also go to the pointers, or a copy would override them."""
_CONFIDENCE_GAIN = 8.0
"""Scales the table of confidence logits, so that it learns faster than a weight would."""
_OUTPUT_MULTIPLE = 16
"""Matrix products are faster when the output size is a multiple of this."""
_DISTANCE_CLASS_COUNT = 42


def _make_distance_table(value_count: int) -> Tensor:
    """Return (anchors + 1, values) classes of signed distance. The last row is for no anchor."""
    values = torch.arange(value_count)
    distances = values - values[:, None]
    classes = 21 + distances.sign() * (5 * (distances.abs().double() / 3).log1p()).round().long()
    return functional.pad(classes, (0, 0, 0, 1))


def _make_gap_table() -> Tensor:
    """Return (anchors, values) classes of the grid steps from an anchor to a later value."""
    steps = torch.arange(MAX_GRID_STEPS)
    return (steps - steps[:, None]).clamp(0, GAP_CLASS_COUNT - 1)


class FieldHead(nn.Module):
    """Maps a hidden state and a position's features to the distribution of `field`."""

    confidence_bits: Tensor
    confidence_offsets: Tensor
    anchor_table: Tensor
    applies_by_kind: Tensor

    def __init__(
        self, field: str, config: ModelConfig, hidden_size: int, sample: Tensor, extra_size: int = 0
    ) -> None:
        """`sample` holds values of `field`. `extra_size` outputs are for `_add_extra_logits`."""
        super().__init__()
        field_index = PREDICTED_FIELDS.index(field)
        self.value_count = VALUE_COUNTS[field]
        self._is_tied = field in _TIED_FIELDS
        self._pointer_columns, self._confidence_columns = (
            slice(
                start := BAR_FEATURES.get_columns(name).start + field_index * POINTER_COUNT,
                start + POINTER_COUNT,
            )
            for name in ("pointers", "confidence")
        )
        self._kind_column = BAR_FEATURES.get_columns("current_kind").start
        codes = f"{field}_classes"
        self._code_columns = BAR_FEATURES.get_columns(codes) if codes in BAR_FEATURES else None
        code_class_count = BAR_FEATURES.get_class_counts(codes)[0] if self._code_columns else 0

        self._anchor_pointers = _ANCHOR_POINTERS.get(field, [])
        self._gap_column = BAR_FEATURES.get_columns("min_step").start if field == "place" else None
        anchor_table = (
            _make_gap_table() if field == "place" else _make_distance_table(self.value_count)
        )
        anchor_sizes = (
            [GAP_CLASS_COUNT]
            if field == "place"
            else [_DISTANCE_CLASS_COUNT] * len(self._anchor_pointers)
        )

        class_count = self.value_count + SPAN_OCTAVE_COUNT * (field == "span")
        self._control = _ANCHOR_CONTROLS.get(field) if config.controls else None
        # Controls come last, so that the weights of a model without them are a prefix.
        control_size = _DISTANCE_CLASS_COUNT if self._control else 0
        self._output_sizes = [class_count, POINTER_COUNT, code_class_count, *anchor_sizes]
        self._output_sizes += [extra_size, control_size]
        self._output_sizes.append(-sum(self._output_sizes) % _OUTPUT_MULTIPLE)
        self.hidden = nn.Linear(config.width + POINTER_COUNT * CONFIDENCE_BITS, hidden_size)
        self.out = nn.Linear(hidden_size, sum(self._output_sizes))
        bits = torch.arange(1 << CONFIDENCE_BITS)[:, None] >> torch.arange(CONFIDENCE_BITS) & 1
        # A logit for each pointer and confidence byte, which starts at the count of its hits.
        self.trust = nn.Parameter((bits[:, :5].sum(1) - 3).repeat(POINTER_COUNT) / _CONFIDENCE_GAIN)
        for name, buffer in {
            "confidence_bits": bits.float(),
            "confidence_offsets": torch.arange(POINTER_COUNT) << CONFIDENCE_BITS,
            "anchor_table": anchor_table,
            "applies_by_kind": torch.from_numpy(FIELD_APPLIES[:, field_index].copy()),
        }.items():
            self.register_buffer(name, buffer, persistent=False)
        with torch.no_grad():
            self.out.weight.mul_(0.1)
            classes = classify_values(sample[:, None], self.value_count, class_count)[0][:, 0]
            self.out.bias.zero_()[:class_count] = compute_initial_logits(classes, class_count)

    def forward(self, hidden: Tensor, features: Tensor) -> PointerMixture:
        feature_bytes = features.view(torch.uint8)
        pointers = features[..., self._pointer_columns].long()
        confidence = feature_bytes[..., self._confidence_columns].long()
        confidence_bits = torch.embedding(self.confidence_bits, confidence).flatten(-2)
        activations = self.hidden(torch.cat([hidden, confidence_bits], -1)).relu_()
        logits, pointer_logits, code_logits, *anchor_logits, extra_outputs, control_logits, _ = (
            self.out(activations).float().split_with_sizes(self._output_sizes, -1)
        )
        if self._code_columns:
            logits = logits + code_logits.gather(-1, feature_bytes[..., self._code_columns].long())
        anchors = [pointers[..., pointer] for pointer in self._anchor_pointers]
        if self._gap_column is not None:
            anchors = [features[..., self._gap_column].long()]
        for anchor, distance_logits in zip(anchors, anchor_logits, strict=True):
            logits = logits + distance_logits.gather(-1, self.anchor_table[anchor])
        logits = self._add_extra_logits(logits, extra_outputs, features)

        confidence_logits = self.trust.take(confidence + self.confidence_offsets)
        pointer_logits = pointer_logits.add(confidence_logits, alpha=_CONFIDENCE_GAIN)
        tied_logits = logits if self._is_tied else None
        if self._control:
            anchor = select_controls(features, self._control)[..., 0].long() - 1
            control_logits = control_logits.gather(-1, self.anchor_table[anchor])
            logits = logits + control_logits
            tied_logits = logits if self._is_tied else control_logits
        if tied_logits is not None:
            pointer_logits = pointer_logits + tied_logits.gather(-1, pointers.clamp(min=0))
        scores = torch.cat([logits, pointer_logits.masked_fill(pointers < 0, MASKED_LOGIT)], -1)
        is_applicable = self.applies_by_kind[features[..., self._kind_column].long()]
        return PointerMixture(scores, pointers, is_applicable, self.value_count)

    def _add_extra_logits(self, logits: Tensor, extra_outputs: Tensor, features: Tensor) -> Tensor:
        """Return the values' `logits` plus what a subclass derives from `extra_outputs`."""
        return logits


class NumberHead(FieldHead):
    """Also scores a pitch by its instrument's range, pitch class, intervals and the plan."""

    def __init__(self, config: ModelConfig, hidden_size: int, sample: dict[str, Tensor]) -> None:
        anchor_count = len(BAR_FEATURES.get_class_counts("anchors")) * config.relations
        pitch_class_size = sum(BAR_FEATURES.get_class_counts("by_pitch_class")[::12])
        self._extra_sizes = [pitch_class_size, anchor_count * INTERVAL_COUNT]
        self._extra_sizes.append(HARMONY_CLASS_COUNT * config.controls)
        extra_size = sum(self._extra_sizes)
        super().__init__("number", config, hidden_size, torch.arange(128), extra_size)
        self.harmony_classes = HarmonyClasses()
        family = (sample["instrument"] // 8).clamp(max=FAMILY_COUNT - 2)
        family[sample["kind"] != NOTE_ON] = FAMILY_COUNT - 1
        counts = torch.bincount(family * 128 + sample["number"], minlength=FAMILY_COUNT * 128)
        counts = counts.view(FAMILY_COUNT, 1, 128).float()
        counts[:-2] = functional.avg_pool1d(counts[:-2], 7, 1, 3)  # A pitch range has no holes.
        self.ranges = nn.Parameter(((counts + 0.3) / (counts.amax(-1, True) + 0.3)).log()[:, 0])

    def _add_extra_logits(self, logits: Tensor, extra_outputs: Tensor, features: Tensor) -> Tensor:
        class_logits, interval_logits, harmony_logits = extra_outputs.split_with_sizes(
            self._extra_sizes, -1
        )
        classes = BAR_FEATURES.select(features.view(torch.uint8), "by_pitch_class").long()
        pitch_class_logits = class_logits.gather(-1, classes)
        if harmony_logits.shape[-1]:
            planned_logits = harmony_logits.gather(-1, self.harmony_classes(features))
            pitch_class_logits = torch.cat([pitch_class_logits, planned_logits], -1)
        pitch_class_logits = pitch_class_logits.unflatten(-1, (-1, 12)).sum(-2)
        logits = logits + pitch_class_logits.repeat(1, 1, 11)[..., :128]
        if interval_logits.shape[-1]:
            anchors = BAR_FEATURES.select(features, "anchors").long()
            interval_logits = interval_logits.unflatten(-1, (-1, INTERVAL_COUNT))
            logits = logits + shift_to_pitches(interval_logits, anchors)
        return logits + torch.embedding(
            self.ranges, BAR_FEATURES.select(features, "instrument_family").long()
        )
