"""Chained: a number's magnitude, then its hexadecimal digits, each conditioned on the earlier."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.distributions import constraints

from .base import MAX_COUNT, Chooser, IntegerDistribution, broadcast_parameters, choose_at_random
from .chunks import apply_in_chunks

EXACT_BELOW = 64
DIGIT_BITS = 4
BASE = 2**DIGIT_BITS
MAX_DIGIT_COUNT = 7
# A magnitude is (leading value, count of digits that follow it). A number below EXACT_BELOW is a
# magnitude by itself. A digit's position counts from the least significant, which is position 0.
_MAGNITUDES = [(value, 0) for value in range(EXACT_BELOW)] + [
    (leading_value, digit_count)
    for digit_count in range(1, MAX_DIGIT_COUNT + 1)
    for leading_value in range(1, BASE)
    if leading_value * BASE**digit_count >= EXACT_BELOW
]
MAGNITUDE_COUNT = len(_MAGNITUDES)
# A digit is conditioned on its prefix modulo this prime. That bounds the table sizes, and lets the
# moments be summed over 509 states instead of 2**32 values.
STATE_COUNT = 509
_CHUNK_ROW_COUNT = 32


class DigitNetwork(nn.Module):
    """Predicts a digit from a context vector, the digit's position and the digits before it."""

    leading_values: Tensor
    digit_counts: Tensor
    lower_bounds: Tensor
    prior: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.prefixes = nn.Embedding(STATE_COUNT, width)
        self.place_vectors = nn.Embedding(MAX_DIGIT_COUNT, width)
        self.output = nn.Linear(width, BASE)
        self.register_buffer("prior", torch.zeros(STATE_COUNT, BASE))
        leading_values, digit_counts = torch.tensor(_MAGNITUDES).T.contiguous()
        self.register_buffer("leading_values", leading_values, persistent=False)
        self.register_buffer("digit_counts", digit_counts, persistent=False)
        self.register_buffer(
            "lower_bounds", leading_values << DIGIT_BITS * digit_counts, persistent=False
        )

    def forward(self, context: Tensor, prefix: Tensor, position: Tensor) -> Tensor:
        """Return logits (..., 16) for the digit worth 16 ** `position` that follows `prefix`."""
        state = compute_prefix_state(prefix, position)
        with torch.autocast(context.device.type, enabled=False):
            hidden = context + (self.prefixes(state) + self.place_vectors(position))
            return self.output(hidden.relu()) + self.prior[state]

    def find_magnitudes(self, value: Tensor) -> Tensor:
        """Return the index of the magnitude that contains each element of `value`."""
        return torch.bucketize(value.contiguous(), self.lower_bounds, right=True) - 1


def compute_prefix_state(prefix: Tensor, position: Tensor) -> Tensor:
    """Return the table row of `prefix`, offset by `position` so that none below 4096 collide."""
    return (prefix - (512 >> position)) % STATE_COUNT


def split_digit(value: Tensor, position: Tensor) -> tuple[Tensor, Tensor]:
    """Return the number formed by the digits above `position`, and the digit at `position`."""
    prefix_with_digit = value >> DIGIT_BITS * position
    return prefix_with_digit >> DIGIT_BITS, prefix_with_digit & (BASE - 1)


class Chained(IntegerDistribution):
    """The integers 0 to 2**32 - 1, as a chain of softmaxes, so any value can take all the mass.

    `logits` (..., 166) choose the magnitude. `digits` scores each later digit from `context`
    (..., width). `make_head("chained", ...)` builds all three.
    """

    arg_constraints = {  # noqa: RUF012
        "logits": constraints.real_vector,
        "context": constraints.real_vector,
    }
    support = constraints.integer_interval(0, MAX_COUNT)

    def __init__(
        self,
        logits: Tensor,
        context: Tensor,
        digits: DigitNetwork,
        validate_args: bool | None = None,
    ) -> None:
        (self.logits,) = broadcast_parameters(logits)
        self.context = context
        self.digits = digits
        super().__init__(self.logits, logits.shape[:-1], validate_args)

    def log_prob(self, value: Tensor | float) -> Tensor:
        value = self._validate_value(value)
        clamped, logits, context = self._flatten_batch(value.clamp(0, MAX_COUNT))
        magnitude = self.digits.find_magnitudes(clamped)
        log_prob = _gather_scores(logits.log_softmax(-1), magnitude)
        position = torch.arange(MAX_DIGIT_COUNT, device=self.device)
        is_used = position < self.digits.digit_counts[magnitude, None]
        if self.device.type == "cpu" and not torch.compiler.is_compiling():
            # Most numbers have few digits. On a GPU, skipping the others would force a sync.
            row, position = is_used.nonzero(as_tuple=True)
            scores = self._compute_digit_log_prob(
                context.index_select(0, row), clamped[row], position
            )
            log_prob = log_prob.index_add(0, row, scores)
        else:
            scores = self._compute_digit_log_prob(context[:, None], clamped[:, None], position)
            log_prob = log_prob + torch.where(is_used, scores, 0).sum(-1)
        log_prob = log_prob.view(torch.broadcast_shapes(value.shape, self.batch_shape))
        return log_prob.masked_fill((value < 0) | (value > MAX_COUNT), -math.inf)

    def cdf(self, value: Tensor | float) -> Tensor:
        value = self._floor_value(value)
        clamped, logits, context = self._flatten_batch(value.clamp(0, MAX_COUNT).long())
        magnitude = self.digits.find_magnitudes(clamped)
        cdf = logits.new_ones(len(clamped))
        for position in torch.arange(MAX_DIGIT_COUNT, device=self.device):
            prefix, digit = split_digit(clamped, position)
            extended_cdf = _compute_chain_cdf(self.digits(context, prefix, position), digit, cdf)
            cdf = torch.where(position < self.digits.digit_counts[magnitude], extended_cdf, cdf)
        cdf = _compute_chain_cdf(logits, magnitude, cdf)
        return cdf.view(torch.broadcast_shapes(value.shape, self.batch_shape)) * (value >= 0)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.expand((*sample_shape, *self.batch_shape)).sample_with(choose_at_random)

    @torch.no_grad()
    def sample_with(self, choose: Chooser) -> Tensor:
        """Sample one value per batch element; `choose` selects from each stage's logits.

        A sampler applies its temperature and top-p inside `choose`.
        """
        magnitude = choose(self.logits)
        value = self.digits.leading_values[magnitude]
        digit_counts = self.digits.digit_counts[magnitude]
        max_digit_count = int(digit_counts.max()) if digit_counts.numel() else 0
        for position in torch.arange(max_digit_count - 1, -1, -1, device=self.device):
            digit = choose(self.digits(self.context, value, position))
            value = torch.where(position < digit_counts, value * BASE + digit, value)
        return value

    def _flatten_batch(self, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Broadcast and flatten to values (N,), logits (N, 166) and contexts (N, width)."""
        shape = torch.broadcast_shapes(value.shape, self.batch_shape)
        logits, context = (
            tensor.expand(*shape, -1).reshape(-1, tensor.shape[-1])
            for tensor in (self.logits, self.context)
        )
        return value.expand(shape).reshape(-1), logits, context

    def _compute_digit_log_prob(self, context: Tensor, value: Tensor, position: Tensor) -> Tensor:
        """Return the log-probability of the digit of `value` at `position`, given its prefix."""
        prefix, digit = split_digit(value, position)
        return _gather_scores(self.digits(context, prefix, position).log_softmax(-1), digit)

    @property
    def mean(self) -> Tensor:
        # Studies need the means of many rows, and computing the variance would double the time.
        return self._sum_moments(with_variance=False)[0].to(self.dtype)

    def _compute_moments(self) -> tuple[Tensor, Tensor]:
        mean, variance = self._sum_moments(with_variance=True)
        return mean, variance

    def _sum_moments(self, with_variance: bool) -> Tensor:
        """Return the mean, (1, ...), or with `with_variance` the mean and variance, (2, ...)."""
        _, logits, contexts = self._flatten_batch(self.digits.leading_values[0])
        sum_chunk = partial(self._sum_chunk_moments, moment_count=1 + with_variance)
        moments = apply_in_chunks(
            sum_chunk, _CHUNK_ROW_COUNT, (logits, contexts), self.digits.parameters()
        )
        return moments.view(1 + with_variance, *self.batch_shape)

    def _sum_chunk_moments(self, logits: Tensor, context: Tensor, moment_count: int) -> Tensor:
        """Return the first `moment_count` moments of each of N rows, as (moment_count, N).

        Dynamic programming from the last digit to the first: `suffix_moments[k]` holds, for each
        prefix state, the moments of the k digits that follow it.
        """
        zero_moments = context.new_zeros(
            moment_count, len(context), STATE_COUNT, dtype=torch.float64
        )
        suffix_moments = [zero_moments]
        digits = torch.arange(BASE, device=self.device)
        digit_count = MAX_DIGIT_COUNT
        if moment_count == 1:
            digit_count = self._count_significant_digits(logits)
        for position in range(digit_count):
            prefix_count = min(STATE_COUNT, BASE ** (digit_count - position))
            prefixes = torch.arange(prefix_count, device=self.device)
            scores = self.digits(context[:, None], prefixes, prefixes.new_tensor(position))
            # Prefix p and digit d lead to the prefix 16 p + d, modulo STATE_COUNT.
            next_moments = suffix_moments[-1].repeat(1, 1, BASE).unflatten(-1, (STATE_COUNT, BASE))
            position_moments = _mix_moments(
                scores, digits * BASE**position, next_moments[:, :, :prefix_count]
            )
            suffix_moments.append(
                nn.functional.pad(position_moments, (0, STATE_COUNT - prefix_count))
            )
        suffix_moments += [zero_moments] * (MAX_DIGIT_COUNT - digit_count)
        by_length = torch.stack(suffix_moments, dim=2)
        by_magnitude = by_length[:, :, self.digits.digit_counts, self.digits.leading_values]
        return _mix_moments(logits, self.digits.lower_bounds, by_magnitude)

    def _count_significant_digits(self, logits: Tensor) -> int:
        """Return the largest digit count whose probability can change the mean in `dtype`."""
        contributions = logits.detach().softmax(-1) * self.digits.lower_bounds
        threshold = torch.finfo(self.dtype).eps / BASE * contributions.sum(-1, keepdim=True)
        is_significant = (contributions > threshold).any(0)
        return int((self.digits.digit_counts * is_significant).max())


def _gather_scores(scores: Tensor, index: Tensor) -> Tensor:
    """Return the element of `scores` (..., choices) at `index` (...)."""
    return scores.gather(-1, index.unsqueeze(-1)).squeeze(-1)


def _compute_chain_cdf(logits: Tensor, index: Tensor, suffix_cdf: Tensor) -> Tensor:
    """Return P(choice < `index`) + P(choice = `index`) * `suffix_cdf`."""
    probs = logits.softmax(-1)
    is_smaller = torch.arange(probs.shape[-1], device=probs.device) < index[:, None]
    return (probs * is_smaller).sum(-1) + _gather_scores(probs, index) * suffix_cdf


def _mix_moments(logits: Tensor, offsets: Tensor, suffix_moments: Tensor) -> Tensor:
    """Return the stacked moments of `offsets` + suffix, with the choice drawn from `logits`.

    The variance follows the law of total variance.
    """
    # An explicit softmax, because torch's is several times slower on short float64 rows.
    weights = (logits.double() - logits.amax(-1, keepdim=True)).exp()
    probs = weights / weights.sum(-1, keepdim=True)
    means = offsets + suffix_moments[0]
    mean = (probs * means).sum(-1)
    if len(suffix_moments) == 1:
        return mean[None]
    variance = (probs * (suffix_moments[1] + (means - mean[..., None]) ** 2)).sum(-1)
    return torch.stack([mean, variance])
