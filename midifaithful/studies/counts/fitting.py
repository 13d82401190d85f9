"""Maat's network, a head on one hidden layer of 128 units, and its training."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor, nn

from ...distributions import Activation, Bitwise, make_head
from ...training.loop import make_warmup_cosine_schedule, train_steps
from ..shuffling import iter_shuffled_batches, seed_torch
from .examples import Examples, LabelledRows

SQUARED_ERROR = "squared-error"
HIDDEN_UNITS = 128
LEARNING_RATE = 0.02
WEIGHT_DECAY = 0.15
BATCH_SIZE = 256
MAX_GRADIENT_NORM = 1.0
DROPOUT = 0.2
_VALIDATION_COUNT = 40
_CHUNK_ROW_COUNT = 4096


@dataclass(frozen=True)
class Setting:
    """One model's hyperparameters. Without `alpha` and `beta`, the targets' scale sets them."""

    head: str
    activation: str | None = None
    alpha: float | None = None
    beta: float | None = None
    learning_rate: float = LEARNING_RATE


class Network(nn.Module):
    """Predicts a distribution; its loss is the code length in bits."""

    def __init__(self, setting: Setting, train: LabelledRows) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(train.features.shape[1], HIDDEN_UNITS), nn.ReLU(), nn.Dropout(DROPOUT)
        )
        self.head = self._build_head(setting, train.targets)

    def _build_head(self, setting: Setting, targets: Tensor) -> nn.Module:
        activation: Activation | str | None = setting.activation
        if setting.activation and setting.alpha is not None and setting.beta is not None:
            activation = Activation(setting.activation, setting.alpha, setting.beta)
        return make_head(setting.head, HIDDEN_UNITS, targets=targets, activation=activation)

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        """Return the loss of each row."""
        return self.head(self.body(features)).log_prob(targets) / -math.log(2)

    def estimate_targets(self, features: Tensor) -> Tensor:
        """Return Maat's point estimate: the mean, or for Bitwise the thresholded bits."""
        distribution = self.head(self.body(features))
        return distribution.mode if isinstance(distribution, Bitwise) else distribution.mean

    @torch.no_grad()
    def compute_loss(self, rows: LabelledRows) -> float:
        """Return the mean loss over `rows`."""
        self.eval()
        chunks = zip(*(tensor.split(_CHUNK_ROW_COUNT) for tensor in rows), strict=True)
        return sum(self(*chunk).double().sum().item() for chunk in chunks) / len(rows.targets)

    @torch.no_grad()
    def estimate_rows(self, rows: LabelledRows) -> Tensor:
        """Return the float64 point estimate for each of `rows`."""
        self.eval()
        return torch.cat(
            [
                self.estimate_targets(chunk).double()
                for chunk in rows.features.split(_CHUNK_ROW_COUNT)
            ]
        )


class SquaredErrorNetwork(Network):
    """The point-estimate baseline. Its loss is the squared error over the targets' variance."""

    def _build_head(self, setting: Setting, targets: Tensor) -> nn.Module:
        self.mean = targets.double().mean().item()
        self.deviation = targets.double().std().item() or 1
        head = nn.Linear(HIDDEN_UNITS, 1)
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
        return head

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        return ((self.estimate_targets(features) - targets) / self.deviation) ** 2

    def estimate_targets(self, features: Tensor) -> Tensor:
        return self.mean + self.deviation * self.head(self.body(features))[:, 0].double()


def compute_default_steps(row_count: int) -> int:
    """Return a step count that grows with the training `row_count`, from 400 to 6,000."""
    return min(max(row_count // 3, 400), 6000)


def fit_network(setting: Setting, examples: Examples, steps: int, seed: int) -> Network:
    """Train a network, and return it with the weights that had the lowest validation loss."""
    train, validation = examples.train, examples.validation
    with seed_torch(seed), _use_one_thread():
        network_class = SquaredErrorNetwork if setting.head == SQUARED_ERROR else Network
        network = network_class(setting, train)
        optimizer = _create_optimizer(network, setting.learning_rate)
        best_loss, best_state = network.compute_loss(validation), deepcopy(network.state_dict())
        for step in train_steps(
            network,
            islice(iter_shuffled_batches(len(train.targets), BATCH_SIZE), steps),
            lambda index: network(train.features[index], train.targets[index]).mean(),
            [optimizer],
            schedule=make_warmup_cosine_schedule(steps),
            max_gradient_norm=MAX_GRADIENT_NORM,
        ):
            if (steps - step.number) % max(20, steps // _VALIDATION_COUNT) == 0:
                loss = network.compute_loss(validation)
                if loss < best_loss:
                    best_loss, best_state = loss, deepcopy(network.state_dict())
    network.load_state_dict(best_state)
    return network


def _create_optimizer(network: Network, learning_rate: float) -> torch.optim.AdamW:
    """Create AdamW, with a tenth of the rate and ten times the decay for the chained digits.

    The low digits of a table's counts are mostly noise.
    """
    digit_parameters: list[nn.Parameter] = []
    other_parameters: list[nn.Parameter] = []
    for name, parameter in network.named_parameters():
        (
            digit_parameters
            if name.startswith(("head.digits", "head.context"))
            else other_parameters
        ).append(parameter)
    groups = [
        {"params": other_parameters, "lr": learning_rate, "weight_decay": WEIGHT_DECAY},
        {"params": digit_parameters, "lr": learning_rate / 10, "weight_decay": WEIGHT_DECAY * 10},
    ]
    return torch.optim.AdamW(groups, fused=True)


@contextmanager
def _use_one_thread() -> Iterator[None]:
    """Limit torch to one thread: more do not speed up these steps, and stall under load."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
