"""CONTIN: two geometric tails that meet at a real-valued peak (Maat, equations 2, 10 and 11)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import constraints

from ..errors import SettingsError
from .base import UNBOUNDED, IntegerDistribution, broadcast_parameters


class _OpenUnitInterval(constraints.Constraint):
    def check(self, value: Tensor) -> Tensor:
        return (value > 0) & (value < 1)


class Contin(IntegerDistribution):
    """The integers `low` to `high`, with a peak at `mu` and tails that decay by `gamma` a step.

    With m = floor(mu) and f = mu - m, the mass is proportional to

        (1 - f + f gamma) gamma ** (m - x)          for x <= m
        (f + (1 - f) gamma) gamma ** (x - m - 1)    for x > m

    A bound of None leaves that side open. `mu` is the mean only when both sides are open. Give
    `log_gamma` instead of `gamma` for a spread so wide that `gamma` would round to 1.
    """

    def __init__(
        self,
        mu: Tensor | float,
        gamma: Tensor | float | None = None,
        low: int | None = 0,
        high: int | None = None,
        *,
        log_gamma: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.low, self.high = low, high
        self._low = -UNBOUNDED if low is None else low
        self._high = UNBOUNDED if high is None else high
        if self._low % 1 or self._high % 1 or self._low > self._high:
            raise SettingsError(f"low and high must be integers in order, not {low} and {high}")
        if gamma is not None and log_gamma is None:
            self.mu, self.gamma = broadcast_parameters(mu, gamma)
            self.log_gamma, self._spread_name = self.gamma.double().log(), "gamma"
        elif log_gamma is not None and gamma is None:
            self.mu, self.log_gamma = broadcast_parameters(mu, log_gamma)
            self.gamma, self._spread_name = self.log_gamma.exp(), "log_gamma"
        else:
            raise SettingsError("Contin takes either gamma or log_gamma")
        super().__init__(self.mu, self.mu.shape, validate_args)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        spread = _OpenUnitInterval() if self._spread_name == "gamma" else constraints.less_than(0)
        return {"mu": constraints.interval(self._low, self._high), self._spread_name: spread}

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(self._low, self._high)

    def log_prob(self, value: Tensor | float) -> Tensor:
        value = self._validate_value(value)
        peak, rate, left, right = self._compute_tails()
        offset = value - peak
        on_left = offset <= 0
        height = torch.where(on_left, left, right) * _compute_tail_fraction(1, rate)
        log_prob = height.log() - torch.where(on_left, -offset, offset - 1) * rate
        is_outside = (value < self._low) | (value > self._high)
        return log_prob.masked_fill(is_outside, -math.inf).to(self.dtype)

    def cdf(self, value: Tensor | float) -> Tensor:
        value = self._floor_value(value).clamp(self._low - 1, self._high)
        peak, rate, left, right = self._compute_tails()
        last_left = value.minimum(peak)
        below = (
            left
            * ((last_left - peak) * rate).exp()
            * _compute_tail_fraction(last_left - self._low + 1, rate)
        )
        return (
            (below + right * _compute_tail_fraction(value - last_left, rate))
            .clamp(0, 1)
            .to(self.dtype)
        )

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        peak, rate, _, right = self._compute_tails()
        right_mass = right * _compute_tail_fraction(self._high - peak, rate)
        on_right = self._sample_uniform(sample_shape) <= right_mass
        length = torch.where(on_right, self._high - peak, peak - self._low + 1)
        steps = (
            -(
                (self._sample_uniform(sample_shape) - 1) * _compute_tail_fraction(length, rate)
            ).log1p()
            / rate
        )
        steps = steps.floor().minimum(length - 1)
        return torch.where(on_right, peak + 1 + steps, peak - steps).long()

    @property
    def mode(self) -> Tensor:
        return self.mu.round().long()

    def _compute_moments(self) -> tuple[Tensor, Tensor]:
        peak, rate, left, right = self._compute_tails()
        left_length, right_length = peak - self._low + 1, self._high - peak
        left = left * _compute_tail_fraction(left_length, rate)
        right = right * _compute_tail_fraction(right_length, rate)
        left_mean, left_variance = _compute_geometric_moments(left_length, rate)
        right_mean, right_variance = _compute_geometric_moments(right_length, rate)
        between_tail_variance = left * right * (left_mean + 1 + right_mean) ** 2
        mean = peak - left * left_mean + right * (1 + right_mean)
        return mean, (left * left_variance + right * right_variance + between_tail_variance).clamp(
            min=0
        )

    def _compute_tails(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return floor(mu), -log(gamma), and the mass each tail would have if it were infinite."""
        mu, rate = self.mu.double(), -self.log_gamma.double()
        peak = mu.detach().floor()
        fraction = mu - peak
        gamma = (-rate).exp().clamp(min=torch.finfo(self.dtype).tiny)
        left, right = 1 - fraction + fraction * gamma, fraction + (1 - fraction) * gamma
        left_mass = left * _compute_tail_fraction(peak - self._low + 1, rate)
        right_mass = right * _compute_tail_fraction(self._high - peak, rate)
        total = left_mass + right_mass
        return peak, rate, left / total, right / total


def _compute_tail_fraction(steps: Tensor | int, rate: Tensor) -> Tensor:
    """Return 1 - gamma ** `steps`, the part of an infinite tail in its first `steps` values."""
    return -(-steps * rate).expm1()


def _compute_geometric_moments(length: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and variance of x in 0 to `length` - 1, weighted by exp(-`rate` x)."""
    mean, variance = _compute_excess_moments(rate)
    cut_mean, cut_variance = _compute_excess_moments(length * rate)
    return mean - length * cut_mean, variance - length**2 * cut_variance


def _compute_excess_moments(rate: Tensor) -> tuple[Tensor, Tensor]:
    """Return a geometric distribution's mean and variance minus those of an exponential.

    The exponential's terms would cancel in the caller and lose precision. A `rate` below 0.1 uses a
    Taylor series.
    """
    small, large = rate.clamp(max=0.1), rate.clamp(min=0.1)
    mean = (-large).exp() / _compute_tail_fraction(1, large)
    mean_series = -1 / 2 + small / 12 - small**3 / 720 + small**5 / 30240 - small**7 / 1209600
    variance_series = -1 / 12 + small**2 / 240 - small**4 / 6048 + small**6 / 172800
    return (
        torch.where(rate < 0.1, mean_series, mean - 1 / large),
        torch.where(rate < 0.1, variance_series, mean * (1 + mean) - large**-2),
    )
