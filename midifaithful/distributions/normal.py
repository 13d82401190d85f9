"""The discrete normal distribution, truncated at 0."""

import math

import torch
from torch import Tensor
from torch.distributions import constraints

from .base import broadcast_parameters
from .binned import Binned

# The mass at this z-score underflows in any float. Clamping here keeps float32 losses finite.
_MAX_DEVIATIONS = 1e12
# Beyond this z-score, the normal's tail probability is too small for float64.
_FAR_TAIL_DEVIATIONS = 30


class DiscreteNormal(Binned):
    """A normal with mean `mu` and standard deviation `sigma`, rounded and truncated at 0."""

    arg_constraints = {"mu": constraints.real, "sigma": constraints.positive}  # noqa: RUF012

    def __init__(
        self, mu: Tensor | float, sigma: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.mu, self.sigma = broadcast_parameters(mu, sigma)
        super().__init__(self.mu, self.mu.shape, validate_args)

    def _compute_log_mass(self, value: Tensor) -> Tensor:
        # By symmetry each bin is taken in the upper tail, where its mass is a difference of
        # two small numbers.
        middle = self._standardize(value).abs()
        width = (1 / self.sigma.double()).clamp(max=_MAX_DEVIATIONS)
        near_edge, far_edge = middle - width / 2, middle + width / 2
        exponent_difference = torch.where(near_edge > 0, middle * width, far_edge**2 / 2)
        log_ratio = (
            _compute_log_scaled_tail(far_edge)
            - _compute_log_scaled_tail(near_edge)
            - exponent_difference
        )
        by_tails = _compute_log_tail(near_edge) + (-log_ratio.clamp(max=-1e-3).expm1()).log()
        # In a narrow bin that difference cancels, so a series of the density is used.
        curvature = (width**2 * (middle**2 - 1) / 24).clamp(min=-0.5)
        by_density = (width / math.sqrt(math.tau)).log() - middle**2 / 2 + curvature.log1p()
        is_narrow = width * (1 + middle) < 0.01
        log_normalizer = _compute_log_tail(self._standardize(-0.5))
        return torch.where(is_narrow, by_density, by_tails) - log_normalizer

    def _standardize(self, point: Tensor | float) -> Tensor:
        """Return the clamped z-score of `point`."""
        deviations = (point - self.mu.double()) / self.sigma.double()
        return deviations.clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)

    def _compute_log_survival(self, point: Tensor) -> Tensor:
        log_normalizer = _compute_log_tail(self._standardize(-0.5))
        return _compute_log_tail(self._standardize(point - 0.5)) - log_normalizer

    def _invert_log_survival(self, log_survival: Tensor) -> Tensor:
        truncation = self._standardize(-0.5)
        near_quantile = -torch.special.ndtri((log_survival + _compute_log_tail(truncation)).exp())
        # Where `ndtri` would underflow, solve for the quantile by fixed-point iteration.
        far_quantile = truncation
        at_truncation = _compute_log_scaled_tail(truncation)
        for _ in range(4):
            correction = _compute_log_scaled_tail(far_quantile) - at_truncation
            far_quantile = (truncation**2 + 2 * (correction - log_survival)).sqrt()
        return (
            self.mu
            + self.sigma
            * torch.where(truncation < _FAR_TAIL_DEVIATIONS, near_quantile, far_quantile)
            + 0.5
        )

    def _find_summation_range(self) -> tuple[Tensor, Tensor]:
        mu, radius = self.mu.double(), 9 * self.sigma.double()
        return mu - radius, mu + radius.hypot(mu.clamp(max=0)) + 1


def _compute_log_tail(deviations: Tensor) -> Tensor:
    """Return log P(Z > `deviations`). Unlike `log_ndtr`, it has accurate gradients far out."""
    return _compute_log_scaled_tail(deviations) - deviations.clamp(min=0) ** 2 / 2


def _compute_log_scaled_tail(deviations: Tensor) -> Tensor:
    """Return `_compute_log_tail` without the quadratic term that dominates it above 0."""
    above = torch.special.erfcx(deviations.clamp(min=0) / math.sqrt(2)) / 2
    below = torch.special.erfc(deviations / math.sqrt(2)) / 2
    return torch.where(deviations > 0, above, below).log()
