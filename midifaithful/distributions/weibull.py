"""The discrete Weibull distribution of type I (Nakagawa and Osaki, 1975)."""

import torch
from torch import Tensor
from torch.distributions import constraints

from .base import broadcast_parameters, clamp_straight_through
from .binned import Binned

# A mass of exp(-exp(45)) underflows in any float. Clamping here keeps float32 losses finite.
_MAX_LOG_HAZARD = 45


class DiscreteWeibull(Binned):
    """The counts with P(X >= x) = exp(-(x / scale) ** shape)."""

    arg_constraints = {"scale": constraints.positive, "shape": constraints.positive}  # noqa: RUF012

    def __init__(
        self, scale: Tensor | float, shape: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.scale, self.shape = broadcast_parameters(scale, shape)
        super().__init__(self.scale, self.scale.shape, validate_args)

    def _compute_log_mass(self, value: Tensor) -> Tensor:
        # The mass is P(X >= x) (1 - exp(-step)), where step is the hazard's rise from x to x + 1.
        positive = value.clamp(min=1)
        log_fraction = (-(-self.shape.double() * (1 / positive).log1p()).expm1()).log()
        log_step = self._compute_log_hazard(value + 1) + torch.where(value > 0, log_fraction, 0)
        log_stop = (-(-log_step.clamp(-40, 5).exp()).expm1()).log()
        log_stop = torch.where(log_step < -40, log_step, log_stop)
        return torch.where(value > 0, self._compute_log_survival(positive), 0) + log_stop

    def _compute_log_hazard(self, point: Tensor) -> Tensor:
        """Return the log of the cumulative hazard, (`point` / scale) ** shape."""
        return self.shape.double() * (point / self.scale.double()).log()

    def _compute_log_survival(self, point: Tensor) -> Tensor:
        log_hazard = self._compute_log_hazard(point).clamp(min=-700)
        return -torch.where(
            log_hazard > 0, clamp_straight_through(log_hazard, _MAX_LOG_HAZARD), log_hazard
        ).exp()

    def _invert_log_survival(self, log_survival: Tensor) -> Tensor:
        return self.scale.double() * (-log_survival) ** (1 / self.shape.double())

    def _find_summation_range(self) -> tuple[Tensor, Tensor]:
        shape = self.shape.double()
        first = self._invert_log_survival(torch.full_like(shape, -1e-16))
        return first, self._invert_log_survival(-50 - 6 / shape).clamp(max=1e150)
