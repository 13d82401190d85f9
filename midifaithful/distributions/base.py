"""The base class and tensor helpers of the distributions over integers."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Self

import torch
from torch import Tensor
from torch.distributions import Distribution

from ..errors import SettingsError

MAX_COUNT = 2**32 - 1
# Represents an open bound. It is exact in float64 and int64, and above any usable parameter.
UNBOUNDED = 2**62

# Maps logits (..., choices) to the chosen indexes (...).
Chooser = Callable[[Tensor], Tensor]


class IntegerDistribution(Distribution):
    """A distribution whose values are int64, since float32 skips integers past 2**24.

    Results have the parameters' dtype, at least float32. An invalid parameter or value raises
    `SettingsError`, a `ValueError`; with `validate_args=False`, a value outside the support has a
    log-probability of minus infinity.
    """

    def __init__(self, parameter: Tensor, batch_shape: torch.Size, validate_args: bool | None):
        self.dtype, self.device = parameter.dtype, parameter.device
        super().__init__(batch_shape, validate_args=False)
        self._validate_args = (
            Distribution._validate_args if validate_args is None else validate_args
        )
        if self._validate_args:
            with _raise_as_settings_error():
                super().__init__(batch_shape, validate_args=True)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        """Return this distribution broadcast to `batch_shape`, sharing the parameters' memory."""
        expanded = copy.copy(self)
        for name, tensor in vars(self).items():
            if isinstance(tensor, Tensor):
                event_shape = tensor.shape[len(self.batch_shape) :]
                setattr(expanded, name, tensor.expand(*batch_shape, *event_shape))
        expanded._batch_shape = torch.Size(batch_shape)
        return expanded

    @property
    def mean(self) -> Tensor:
        return self._compute_moments()[0].to(self.dtype)

    @property
    def variance(self) -> Tensor:
        return self._compute_moments()[1].to(self.dtype)

    def _compute_moments(self) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance, in float64."""
        raise NotImplementedError

    def _validate_value(self, value: Tensor | float) -> Tensor:
        """Return `value` as int64, checked against the support if validation is on."""
        if not isinstance(value, Tensor):
            value = torch.tensor(value, dtype=torch.float64, device=self.device)
        if self._validate_args:
            with _raise_as_settings_error():
                self._validate_sample(value)
        return value.long()

    def _floor_value(self, value: Tensor | float) -> Tensor:
        """Return floor(`value`) as float64. `cdf` accepts any real number."""
        return torch.as_tensor(value, dtype=torch.float64, device=self.device).floor()

    def _sample_uniform(self, sample_shape: Sequence[int]) -> Tensor:
        """Sample from (0, 1] in float64, which reaches further into a tail than float32."""
        shape = self._extended_shape(torch.Size(sample_shape))
        return 1 - torch.rand(shape, dtype=torch.float64, device=self.device)


def broadcast_parameters(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Broadcast `values` to one shape and one floating dtype of at least 32 bits."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    dtypes = [tensor.dtype for tensor in tensors] or [torch.get_default_dtype()]
    dtype = reduce(torch.promote_types, dtypes, torch.float32)
    device = tensors[0].device if tensors else None
    return torch.broadcast_tensors(
        *(torch.as_tensor(value, dtype=dtype, device=device) for value in values)
    )


def choose_at_random(logits: Tensor) -> Tensor:
    """Sample an index from softmax(`logits`) with the Gumbel-max trick. This is a `Chooser`."""
    return (logits - torch.empty_like(logits).exponential_().log()).argmax(-1)


def clamp_straight_through(value: Tensor, limit: float) -> Tensor:
    """Clamp `value` to ±`limit`, keeping its gradient so that training can bring it back."""
    return value.detach().clamp(-limit, limit) + (value - value.detach())


@contextmanager
def _raise_as_settings_error() -> Iterator[None]:
    """Re-raise torch's `ValueError` as `SettingsError`."""
    try:
        yield
    except ValueError as error:
        raise SettingsError(str(error)) from None
