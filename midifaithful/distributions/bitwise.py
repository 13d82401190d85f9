"""Bitwise: an integer as independent bits (Maat, section 3.4)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from ..errors import SettingsError
from .base import Chooser, IntegerDistribution, broadcast_parameters, choose_at_random

MAX_WIDTH = 32


class Bitwise(IntegerDistribution):
    """Integers whose bits are independent, with `logits` (..., width), most significant first.

    `signed` reads them as two's complement. `log_prob` sums over the bits, as a code length must;
    Maat reports their mean.
    """

    arg_constraints = {"logits": constraints.real_vector}  # noqa: RUF012

    def __init__(
        self, logits: Tensor, signed: bool = False, validate_args: bool | None = None
    ) -> None:
        (self.logits,) = broadcast_parameters(logits)
        self.width = self.logits.shape[-1] if self.logits.ndim else 0
        if not 1 <= self.width <= MAX_WIDTH:
            raise SettingsError(
                f"Bitwise takes 1 to {MAX_WIDTH} logits per value, not {self.width}"
            )
        self.signed = signed
        self.low = -(2 ** (self.width - 1)) if signed else 0
        self.high = self.low + 2**self.width - 1
        super().__init__(self.logits, self.logits.shape[:-1], validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(self.low, self.high)

    def log_prob(self, value: Tensor | float) -> Tensor:
        value = self._validate_value(value)
        logits = self._get_offset_logits()
        is_set = unpack_bits(value - self.low, self.width)
        log_prob = logsigmoid(torch.where(is_set, logits, -logits)).sum(-1)
        return log_prob.masked_fill((value < self.low) | (value > self.high), -math.inf)

    def cdf(self, value: Tensor | float) -> Tensor:
        value = self._floor_value(value)
        is_set = unpack_bits(value.clamp(self.low, self.high).long() - self.low, self.width)
        logits = self._get_offset_logits().double()
        prefix_probability = torch.where(is_set, logits, -logits).sigmoid().cumprod(-1)
        preceding_probability = torch.nn.functional.pad(
            prefix_probability[..., :-1], (1, 0), value=1
        )
        smaller_probability = (preceding_probability * is_set * (-logits).sigmoid()).sum(-1)
        return (
            (smaller_probability + prefix_probability[..., -1])
            .masked_fill(value < self.low, 0)
            .to(self.dtype)
        )

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.expand((*sample_shape, *self.batch_shape)).sample_with(choose_at_random)

    @torch.no_grad()
    def sample_with(self, choose: Chooser) -> Tensor:
        """Sample one value per batch element; `choose` selects each bit from its two logits."""
        logits = self._get_offset_logits()
        return self._pack_bits(choose(torch.stack([torch.zeros_like(logits), logits], dim=-1)))

    @property
    def mode(self) -> Tensor:
        """The value with each bit in its more probable state: Maat's point estimate."""
        return self._pack_bits(self._get_offset_logits() > 0)

    def _compute_moments(self) -> tuple[Tensor, Tensor]:
        logits = self._get_offset_logits().double()
        bit_weights = _make_bit_weights(self.width, self.device).double()
        variance = (logits.sigmoid() * (-logits).sigmoid() * bit_weights**2).sum(-1)
        return self._pack_bits(logits.sigmoid()), variance

    def _get_offset_logits(self) -> Tensor:
        """Return the logits of value - `low`, which is unsigned. Signed values flip the top bit."""
        if self.signed:
            return torch.cat([-self.logits[..., :1], self.logits[..., 1:]], dim=-1)
        return self.logits

    def _pack_bits(self, offset_bits: Tensor) -> Tensor:
        """Return `low` plus the integer whose bits are `offset_bits` (..., width)."""
        return self.low + (offset_bits * _make_bit_weights(self.width, self.device)).sum(-1)


def unpack_bits(value: Tensor, width: int) -> Tensor:
    """Return the low `width` bits of `value` as (..., width) booleans, most significant first."""
    return value.unsqueeze(-1) & _make_bit_weights(width, value.device) != 0


def _make_bit_weights(width: int, device: torch.device) -> Tensor:
    """Return the (width,) powers of two, largest first."""
    return 1 << torch.arange(width - 1, -1, -1, device=device)
