"""Kopparti and Weyde's models: a recurrent network with early, mid or late fusion of intervals."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import ceil, inf

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ...errors import SettingsError
from ...model.relations import ABSENT, UNITS, RelationUnits, shift_to_pitches
from ...training.loop import train_steps
from .folds import PITCH_COUNT, Melody, MelodyGroup, flatten_groups, hold_out_fold, split_into_folds

CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}
ENCODINGS = ("one-hot", "integer")
FUSIONS = ("early", "mid", "late")

# Kopparti and Weyde's settings.
HIDDEN_SIZE = 20
EPOCHS = 30
LEARNING_RATE = 0.01
# Settings that their paper does not specify.
MAX_PREDICTED_INTERVAL = 24
"""The widest interval that late fusion predicts, in semitones."""
_SEMITONES_PER_UNIT = 2
_BATCH_SIZE = 256
_MIN_BATCHES_PER_EPOCH = 4


@dataclass(frozen=True)
class Variant:
    """One column of Kopparti and Weyde's tables. Without `fusion` it is the plain network."""

    encoding: str = "integer"
    fusion: str | None = None
    units: str = "D"
    cell: str = "lstm"

    def __post_init__(self) -> None:
        allowed = {"encoding": ENCODINGS, "fusion": (*FUSIONS, None), "units": UNITS, "cell": CELLS}
        for field, choices in allowed.items():
            if (value := getattr(self, field)) not in choices:
                raise SettingsError(
                    f"{field} is {value!r}; choose from {', '.join(map(str, choices))}"
                )

    def __str__(self) -> str:
        relations = f" {self.fusion} {self.units}" if self.fusion else ""
        return f"{self.cell} {self.encoding}{relations}"


class FusionModel(nn.Module):
    """Two recurrent layers that predict a pitch from the `context` pitches before it.

    `pitches`, the training notes, set the one-hot alphabet, the centre of the integer input and
    the initial output bias. The output always covers every MIDI pitch.
    """

    codes: Tensor

    def __init__(self, variant: Variant, context: int, pitches: Tensor) -> None:
        super().__init__()
        self.context, self.fusion = context, variant.fusion
        if variant.encoding == "one-hot":
            codes = torch.eye(PITCH_COUNT)[:, pitches.unique()]
        else:  # An integer centre keeps the differences exact in floating point.
            codes = (torch.arange(PITCH_COUNT) - pitches.median())[:, None] / _SEMITONES_PER_UNIT
        self.register_buffer("codes", functional.pad(codes, (0, 0, 0, 1)))  # ABSENT indexes zeros.
        self.units = RelationUnits(context, variant.units, codes.shape[1])

        # A recurrent layer's gates read at most 4 * HIDDEN_SIZE linear combinations of the units,
        # so projecting to that size once, instead of at every step, loses nothing.
        units = self.units.out_features
        projected_size = min(units, 4 * HIDDEN_SIZE) if self.fusion in ("early", "mid") else units
        self.unit_projection = (
            nn.Linear(units, projected_size, bias=False)
            if projected_size < units
            else nn.Identity()
        )
        cell = CELLS[variant.cell]
        input_size = codes.shape[1] + 1
        self.first_layer = cell(
            input_size + projected_size * (self.fusion == "early"), HIDDEN_SIZE, batch_first=True
        )
        self.second_layer = cell(
            HIDDEN_SIZE + projected_size * (self.fusion == "mid"), HIDDEN_SIZE, batch_first=True
        )
        self.output = nn.Linear(HIDDEN_SIZE, PITCH_COUNT)
        self.output.bias.data = (pitches.bincount(minlength=PITCH_COUNT) + 0.1).log()
        if self.fusion == "late":
            self.to_intervals = nn.Sequential(
                nn.Linear(units + context, HIDDEN_SIZE),
                nn.ReLU(),
                nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE),
                nn.ReLU(),
                nn.Linear(HIDDEN_SIZE, context * (2 * MAX_PREDICTED_INTERVAL + 1)),
            )
            self.fusion_logit = nn.Parameter(torch.zeros(()))

    def forward(self, contexts: Tensor) -> Tensor:
        """Map (B, context) pitches, left-padded with `ABSENT`, to (B, 128) probabilities."""
        notes, present = self.codes[contexts], contexts != ABSENT
        hidden = torch.cat([notes, present[..., None]], -1)
        for fusion, layer in (("early", self.first_layer), ("mid", self.second_layer)):
            if self.fusion == fusion:
                units = self.unit_projection(self.units(notes, present))
                hidden = torch.cat([hidden, units[:, None].expand(-1, self.context, -1)], -1)
            hidden, _ = layer(hidden)
        plain = self.output(hidden[:, -1]).softmax(-1)
        if self.fusion != "late":
            return plain
        from_intervals = shift_to_pitches(
            self.interval_distributions(contexts), contexts, PITCH_COUNT
        )
        weight = self.fusion_logit.sigmoid() * present[:, -1:]  # A first note has no context.
        return torch.lerp(plain, functional.normalize(from_intervals, p=1, dim=-1), weight)

    def interval_distributions(self, contexts: Tensor) -> Tensor:
        """Return late fusion's distributions of the interval from each context note to the next.

        The shape is (B, context, 2 * `MAX_PREDICTED_INTERVAL` + 1).
        """
        present = contexts != ABSENT
        units = self.units(self.codes[contexts], present)
        scores = self.to_intervals(torch.cat([units, present], -1))
        return scores.unflatten(-1, (self.context, -1)).softmax(-1)

    @torch.no_grad()
    def predict(self, melody: Melody) -> NDArray[np.floating]:
        """Return (notes, 128) probabilities for `melody`. This method is a `Predictor`."""
        batches = make_windows([melody], self.context).split(_BATCH_SIZE)
        return torch.cat([self(batch[:, :-1]) for batch in batches]).numpy()


def make_windows(melodies: Sequence[Melody], context: int) -> Tensor:
    """Return (notes, context + 1) windows: each note, preceded by its `context` notes."""
    padded = (
        functional.pad(torch.tensor(melody), (context, 0), value=ABSENT) for melody in melodies
    )
    return torch.cat([melody.unfold(0, context + 1, 1) for melody in padded])


def fit_fusion(
    training: Sequence[MelodyGroup], variant: Variant, context: int, seed: int = 0
) -> FusionModel:
    """Train as Kopparti and Weyde do, and keep the best epoch on a 10% validation split."""
    torch.manual_seed(seed)
    train_groups, validation_groups = hold_out_fold(split_into_folds(training, 10, seed), 0)
    examples, validation_examples = (
        make_windows(flatten_groups(part), context)
        for part in (train_groups or validation_groups, validation_groups)
    )
    model = FusionModel(variant, context, examples[:, -1])
    batches_per_epoch = min(
        len(examples), max(_MIN_BATCHES_PER_EPOCH, ceil(len(examples) / _BATCH_SIZE))
    )
    batches = (
        batch
        for _ in range(EPOCHS)
        for batch in examples[torch.randperm(len(examples))].tensor_split(batches_per_epoch)
    )

    def compute_losses(batch: Tensor) -> Tensor:
        return -(model(batch[:, :-1]).gather(1, batch[:, -1:]) + 1e-30).log()

    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)
    best_loss, best_state = inf, model.state_dict()
    for step in train_steps(
        model, batches, lambda batch: compute_losses(batch).mean(), [optimizer]
    ):
        if step.number % batches_per_epoch == 0:
            with torch.no_grad():
                loss = sum(
                    compute_losses(batch).sum().item()
                    for batch in validation_examples.split(4 * _BATCH_SIZE)
                )
            if loss < best_loss:
                best_loss, best_state = loss, deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    return model.eval()
