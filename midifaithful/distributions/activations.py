"""Maps from a network's output to a positive parameter (Maat, equations 3, 4, 5 and 9)."""

import math

import torch
from torch import Tensor, nn

from ..errors import SettingsError
from .base import clamp_straight_through

ACTIVATIONS = ("exp", "abs", "para", "siglin", "softplus")
_MAX_EXPONENT = 25


class Activation(nn.Module):
    """One of these functions of x, each bounded below by `low`:

    exp       beta exp(alpha x) + low
    abs       |alpha x + beta| + low
    para      alpha (x + beta) ** 2 + low
    siglin    alpha x above low + beta; below, 2 beta sigmoid(2 (alpha x - low - beta) / beta) + low
    softplus  beta softplus(alpha x) + low, Maat's equation 9

    Gradients come from autograd: those that Maat prints (6 to 8) are wrong.
    """

    alpha: Tensor
    beta: Tensor
    low: Tensor

    def __init__(self, name: str, alpha: float = 1, beta: float = 1, low: float = 0) -> None:
        super().__init__()
        if name not in ACTIVATIONS:
            raise SettingsError(f"no activation {name!r}; choose from {', '.join(ACTIVATIONS)}")
        if not alpha > 0 or not (beta > 0 or name in ("abs", "para")):
            raise SettingsError(f"{name} cannot have alpha {alpha} and beta {beta}")
        self.name = name
        for key, value in {"alpha": alpha, "beta": beta, "low": low}.items():
            self.register_buffer(key, torch.tensor(float(value)))

    @classmethod
    def from_scale(cls, name: str, scale: float) -> "Activation":
        """Return the activation `name` whose value and slope near x = 0 are about `scale`."""
        alpha_and_beta = {"abs": (scale, scale), "para": (scale / 4, 2), "siglin": (scale, scale)}
        return cls(name, *alpha_and_beta.get(name, (1, scale)))

    def forward(self, x: Tensor) -> Tensor:
        alpha, beta, low = self.alpha, self.beta, self.low
        if self.name == "exp":
            return beta * compute_clamped_exp(alpha * x) + low
        if self.name == "abs":
            return (alpha * x + beta).abs() + low
        if self.name == "para":
            return alpha * (x + beta) ** 2 + low
        if self.name == "siglin":
            z = 2 * (alpha * x - low - beta) / beta
            return torch.where(z < 0, 2 * beta * z.sigmoid() + low, alpha * x)
        return beta * nn.functional.softplus(alpha * x, threshold=40) + low

    def find_input(self, value: float) -> float:
        """Return an input x that maps to `value`, or to just above `low` if `value` <= `low`."""
        alpha, beta, low = self.alpha.item(), self.beta.item(), self.low.item()
        height = max(value - low, 1e-3)
        if self.name == "exp":
            return math.log(height / beta) / alpha
        if self.name == "abs":
            return (height - beta) / alpha
        if self.name == "para":
            return math.sqrt(height / alpha) - beta
        if self.name == "siglin":
            if height < beta:
                height = beta + beta / 2 * math.log(height / (2 * beta - height))
            return (height + low) / alpha
        return (height / beta + math.log(-math.expm1(-height / beta))) / alpha


def compute_clamped_exp(x: Tensor) -> Tensor:
    """Return exp(x), with x clamped to a range that covers every count and never overflows."""
    return clamp_straight_through(x, _MAX_EXPONENT).exp()
