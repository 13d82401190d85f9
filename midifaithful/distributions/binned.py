"""Count distributions that discretize a continuous distribution into bins of width 1."""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from .base import UNBOUNDED, IntegerDistribution
from .chunks import apply_in_chunks

_CHUNK_ROW_COUNT = 1024
_EXPLICIT_TERM_COUNT = 256
# Gregory's formula: a smooth sum is its integral plus these multiples of its first differences.
_GREGORY_COEFFICIENTS = (
    1 / 2,
    -1 / 12,
    1 / 24,
    -19 / 720,
    3 / 160,
    -863 / 60480,
    275 / 24192,
    -33953 / 3628800,
)
_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(128)


class Binned(IntegerDistribution):
    """A distribution on 0, 1, 2, ..., defined by a smooth survival function P(X >= x).

    Subclasses compute in float64 and in logs: the difference of two float32 CDFs is often 0.
    """

    support = constraints.nonnegative_integer

    def log_prob(self, value: Tensor | float) -> Tensor:
        """Return log P(X = `value`), which is -inf for a negative `value`."""
        value = self._validate_value(value).double()
        return (
            self._compute_log_mass(value.clamp(min=0))
            .masked_fill(value < 0, -math.inf)
            .to(self.dtype)
        )

    def cdf(self, value: Tensor | float) -> Tensor:
        """Return P(X <= `value`)."""
        value = self._floor_value(value).clamp(max=UNBOUNDED)
        cdf = -self._compute_log_survival(value.clamp(min=0) + 1).expm1()
        return cdf.masked_fill(value < 0, 0).to(self.dtype)

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Return int64 samples, (*`sample_shape`, *`batch_shape`), by inverse transform."""
        return (
            self._invert_log_survival(self._sample_uniform(sample_shape).log())
            .clamp(0, UNBOUNDED)
            .long()
        )

    def _compute_moments(self) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance, from `_sum_moments` in chunks that bound the memory."""

        def sum_chunk(*parameters: Tensor) -> Tensor:
            chunk = copy.copy(self)
            vars(chunk).update(zip(self.arg_constraints, parameters, strict=True))
            return chunk._sum_moments()

        parameters = [getattr(self, name).reshape(-1) for name in self.arg_constraints]
        mean, variance = apply_in_chunks(sum_chunk, _CHUNK_ROW_COUNT, parameters).view(
            2, *self.batch_shape
        )
        return mean, variance

    def _sum_moments(self) -> Tensor:
        """Return the mean and variance, (2, N), for parameters of shape (N,).

        Both are sums over the survival function, with up to billions of terms. The first terms that
        differ from 1 are added explicitly. The remainder varies slowly, so Gauss-Legendre
        quadrature with Gregory's end corrections gives it to ten digits or more.
        """
        with torch.no_grad():
            first, last = self._find_summation_range()
            first = first.clamp(min=0).floor()

        def compute_terms(steps: Tensor) -> Tensor:
            """Return the terms of the first two moments of X - `first`, at offsets `steps`."""
            survival = self._compute_log_survival(first + steps).exp()
            return torch.stack([survival, (2 * steps - 1) * survival], dim=1)

        term_count = _EXPLICIT_TERM_COUNT + len(_GREGORY_COEFFICIENTS)
        steps = torch.arange(1, term_count + 1).to(first)[:, None]
        explicit_terms, differences = compute_terms(steps).split(
            [_EXPLICIT_TERM_COUNT, len(_GREGORY_COEFFICIENTS)]
        )
        total = explicit_terms.sum(0)
        for coefficient in _GREGORY_COEFFICIENTS:
            total, differences = total + coefficient * differences[0], differences.diff(dim=0)

        start = first + _EXPLICIT_TERM_COUNT + 1
        half_span = (last.maximum(start) / start).log() / 2
        points = start * (half_span * (1 + first.new_tensor(_QUADRATURE_NODES)[:, None])).exp()
        widths = first.new_tensor(_QUADRATURE_WEIGHTS)[:, None] * half_span * points
        mean, mean_square = total + (compute_terms(points - first) * widths.unsqueeze(1)).sum(0)
        return torch.stack([first + mean, (mean_square - mean**2).clamp(min=0)])

    def _compute_log_mass(self, value: Tensor) -> Tensor:
        """Return log P(X = `value`), for `value` >= 0."""
        raise NotImplementedError

    def _compute_log_survival(self, point: Tensor) -> Tensor:
        """Return log P(X >= `point`), for `point` >= 1, interpolated smoothly between integers."""
        raise NotImplementedError

    def _invert_log_survival(self, log_survival: Tensor) -> Tensor:
        """Return the point at which `_compute_log_survival` equals `log_survival`."""
        raise NotImplementedError

    def _find_summation_range(self) -> tuple[Tensor, Tensor]:
        """Return the bounds outside which no term changes the moments in float64."""
        raise NotImplementedError
