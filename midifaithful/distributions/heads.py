"""Heads: modules that turn a hidden vector into a distribution over counts."""

import math

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, MixtureSameFamily

from ..errors import SettingsError
from . import initialization
from .activations import Activation, compute_clamped_exp
from .base import MAX_COUNT, clamp_straight_through
from .bitwise import Bitwise
from .chained import Chained, DigitNetwork
from .contin import Contin
from .normal import DiscreteNormal
from .weibull import DiscreteWeibull

# CONTIN's spread is -1 / log(gamma). This value gives Maat's minimum gamma, 1e-5.
_MIN_SPREAD = 1 / math.log(1e5)


class Head(nn.Module):
    """A linear layer whose outputs, added to `start`, are a distribution's raw parameters.

    The layer is initialized to zero, so a new head is a fit to the targets alone. `start` is a
    buffer, so weight decay does not affect it.
    """

    start: Tensor

    def __init__(self, in_features: int, start: Tensor) -> None:
        super().__init__()
        self.linear = _zero_layer(nn.Linear(in_features, len(start)))
        self.register_buffer("start", start.to(self.linear.weight.dtype))

    def forward(self, hidden: Tensor) -> Distribution:
        """Return the distribution, of batch shape (...), for `hidden` (..., in_features)."""
        weight, bias = self.linear.weight, self.linear.bias + self.start
        with torch.autocast(hidden.device.type, enabled=False):
            hidden = hidden.to(weight.dtype)
            return self._build_distribution(nn.functional.linear(hidden, weight, bias), hidden)

    def _build_distribution(self, raw: Tensor, hidden: Tensor) -> Distribution:
        """Return the distribution for the raw parameters `raw` (..., len(start))."""
        raise NotImplementedError


class ContinHead(Head):
    """One-way CONTIN: the activation gives mu."""

    def __init__(self, in_features: int, targets: Tensor, activation: Activation) -> None:
        super().__init__(in_features, _fit_contin(targets, activation))
        self.activation = activation

    def _build_distribution(self, raw: Tensor, hidden: Tensor) -> Distribution:
        return make_contin(self.activation(raw[..., 0]), raw[..., 1])


class NormalHead(Head):
    """The discrete normal: the activation gives mu."""

    def __init__(self, in_features: int, targets: Tensor, activation: Activation) -> None:
        sigma, mu = torch.std_mean(targets.double(), correction=0)
        start = [activation.find_input(mu.item()), math.log(sigma.item() + 0.1)]
        super().__init__(in_features, torch.tensor(start))
        self.activation = activation

    def _build_distribution(self, raw: Tensor, hidden: Tensor) -> Distribution:
        sigma = 0.05 + compute_clamped_exp(raw[..., 1])
        return DiscreteNormal(self.activation(raw[..., 0]), sigma, validate_args=False)


class WeibullHead(Head):
    """The discrete Weibull: the activation gives the scale."""

    def __init__(self, in_features: int, targets: Tensor, activation: Activation) -> None:
        scale, shape = initialization.fit_weibull(targets)
        super().__init__(in_features, torch.tensor([activation.find_input(scale), math.log(shape)]))
        self.activation = activation

    def _build_distribution(self, raw: Tensor, hidden: Tensor) -> Distribution:
        return make_weibull(self.activation(raw[..., 0]), raw[..., 1])


class MixtureHead(Head):
    """A mixture of CONTINs, with shared parameters and per-component offsets that learn slower.

    A component initialized on a spike of the targets is pinned there, and only its weight is
    learned: gradient descent cannot hold a peak within the 0.01 that a spike needs.
    """

    COMPONENT_COUNT = 12
    MAX_SPIKE_COUNT = 8
    OFFSET_SCALE = 0.2
    pinned: Tensor

    def __init__(self, in_features: int, targets: Tensor, activation: Activation) -> None:
        spikes = initialization.find_spikes(targets, self.MAX_SPIKE_COUNT)
        non_spikes = targets[~torch.isin(targets, spikes)]
        free_count = self.COMPONENT_COUNT - len(spikes)
        log_weights = torch.full(
            (self.COMPONENT_COUNT,), math.log((len(non_spikes) + 0.5) / free_count)
        )
        log_weights[free_count:] = (targets == spikes[:, None]).sum(1).log()
        non_spikes = non_spikes if len(non_spikes) else targets
        shared = _fit_contin(non_spikes, activation)
        offsets = torch.zeros(2, self.COMPONENT_COUNT)  # Raw mu, then log spread.
        # Each free component is fitted to one quantile range, then widened to overlap the next.
        for component, quantile_range in enumerate(
            non_spikes.sort().values.tensor_split(free_count)
        ):
            offsets[:, component] = (
                _fit_contin(quantile_range if len(quantile_range) else non_spikes, activation)
                - shared
            )
        offsets[1] += 1
        start = torch.cat([shared, offsets.flatten() / self.OFFSET_SCALE, log_weights])
        super().__init__(in_features, start)
        self.activation = activation
        self.register_buffer("pinned", nn.functional.pad(spikes, (free_count, 0), value=-1))

    def _build_distribution(self, raw: Tensor, hidden: Tensor) -> Distribution:
        raw_mu, log_spread, mu_offsets, spread_offsets, logits = raw.double().split(
            [1, 1, self.COMPONENT_COUNT, self.COMPONENT_COUNT, self.COMPONENT_COUNT], dim=-1
        )
        is_free = self.pinned < 0
        mu = torch.where(
            is_free, self.activation(raw_mu + self.OFFSET_SCALE * mu_offsets), self.pinned
        )
        log_spread = torch.where(is_free, log_spread + self.OFFSET_SCALE * spread_offsets, -20)
        weights = Categorical(logits=logits, validate_args=False)
        return MixtureSameFamily(weights, make_contin(mu, log_spread), validate_args=False)


class BitwiseHead(Head):
    """32 unsigned bits."""

    def __init__(self, in_features: int, targets: Tensor) -> None:
        super().__init__(in_features, initialization.fit_bit_logits(targets))

    def _build_distribution(self, raw: Tensor, hidden: Tensor) -> Distribution:
        return Bitwise(raw, validate_args=False)


class ChainedHead(Head):
    """Predicts the magnitude with the linear layer, and the digits with a narrow network."""

    def __init__(self, in_features: int, targets: Tensor) -> None:
        width = max(32, in_features // 8)
        digits = DigitNetwork(width)
        digits.prior.copy_(initialization.fit_digit_logits(targets, digits))
        _zero_layer(digits.output)
        super().__init__(in_features, initialization.fit_magnitude_logits(targets, digits))
        self.context = nn.Linear(in_features, width)
        self.digits = digits

    def _build_distribution(self, raw: Tensor, hidden: Tensor) -> Distribution:
        return Chained(raw, self.context(hidden), self.digits, validate_args=False)


_WITH_ACTIVATION = {
    "contin": ContinHead,
    "dnormal": NormalHead,
    "dweibull": WeibullHead,
    "mixture": MixtureHead,
}
_WITHOUT_ACTIVATION = {"bitwise": BitwiseHead, "chained": ChainedHead}
HEADS = ("contin", "dnormal", "dweibull", "bitwise", "mixture", "chained")
HEADS_WITH_ACTIVATION = tuple(_WITH_ACTIVATION)


def make_head(
    name: str, in_features: int, *, targets: Tensor, activation: str | Activation | None = None
) -> Head:
    """Create the head `name`, initialized as a fit to `targets`, a sample of training counts.

    An `activation` given by name takes its alpha and beta from the mean of `targets`; the default
    is `exp`. The state dict holds everything derived from `targets`.
    """
    if name not in HEADS:
        raise SettingsError(f"no head {name!r}; choose from {', '.join(HEADS)}")
    targets = torch.as_tensor(targets).flatten().long().cpu()
    if not len(targets) or targets.min() < 0 or targets.max() > MAX_COUNT:
        raise SettingsError(f"a head needs at least one target, and all from 0 to {MAX_COUNT}")
    if name in _WITHOUT_ACTIVATION:
        if activation is not None:
            raise SettingsError(f"the {name} head takes no activation")
        return _WITHOUT_ACTIVATION[name](in_features, targets)
    if not isinstance(activation, Activation):
        scale = max(targets.double().mean().item(), 0.1)
        activation = Activation.from_scale(activation or "exp", scale)
    return _WITH_ACTIVATION[name](in_features, targets, activation)


def make_contin(mu: Tensor, log_spread: Tensor, high: int | None = None) -> Contin:
    """Return CONTIN on 0 to `high`, where `log_spread` is an unbounded network output."""
    log_gamma = -1 / (_MIN_SPREAD + compute_clamped_exp(log_spread))
    return Contin(mu, log_gamma=log_gamma, high=high, validate_args=False)


def make_weibull(scale: Tensor, log_shape: Tensor) -> DiscreteWeibull:
    """Return the discrete Weibull, where `log_shape` is an unbounded network output."""
    return DiscreteWeibull(
        scale + 1e-6, 0.1 + clamp_straight_through(log_shape, 7).exp(), validate_args=False
    )


def _fit_contin(targets: Tensor, activation: Activation) -> Tensor:
    """Return the raw mu and log spread that fit the median and spread of `targets`."""
    median = targets.median()
    spread = (targets - median).abs().double().mean().item()
    return torch.tensor([activation.find_input(max(median.item(), 0.1)), math.log(spread + 0.01)])


def _zero_layer(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
