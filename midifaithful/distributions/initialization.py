"""Initial parameters for heads: distributions fitted to a sample of targets, with no features."""

import math

import torch
from torch import Tensor

from .bitwise import MAX_WIDTH, unpack_bits
from .chained import (
    BASE,
    MAGNITUDE_COUNT,
    MAX_DIGIT_COUNT,
    STATE_COUNT,
    DigitNetwork,
    compute_prefix_state,
    split_digit,
)

# Above the largest target, the mass decays with this power of the value. A larger value then costs
# a few more bits per doubling, and 2**32 has too little mass to move the mean.
_TAIL_POWER = 3


def fit_bit_logits(targets: Tensor) -> Tensor:
    """Return the log-odds (32,) that each bit of a target is 1."""
    set_counts = unpack_bits(targets, MAX_WIDTH).sum(0).double()
    pseudocounts = 0.5 * _compute_tail_weight(2.0 ** torch.arange(MAX_WIDTH - 1, -1, -1), targets)
    return ((set_counts + pseudocounts) / (len(targets) - set_counts + 0.5)).log()


def fit_magnitude_logits(targets: Tensor, digits: DigitNetwork) -> Tensor:
    """Return log-probabilities (166,) of the magnitudes, shrunk towards a kernel estimate."""
    counts = digits.find_magnitudes(targets).bincount(minlength=MAGNITUDE_COUNT).double()
    log_lower = (digits.lower_bounds.double() + 1).log()
    log_upper = (digits.lower_bounds + BASE**digits.digit_counts + 1.0).log()
    middles = (log_lower + log_upper) / 2
    widths = log_upper - log_lower
    kernel = widths * (-((middles[:, None] - middles) ** 2) / (2 * 0.25**2)).exp()
    smooth = counts @ (kernel / kernel.sum(1, keepdim=True))
    smooth = smooth + widths * _compute_tail_weight(digits.lower_bounds, targets)
    return _smooth_counts(counts[None], smooth / smooth.sum())[0].log()


def fit_digit_logits(targets: Tensor, digits: DigitNetwork) -> Tensor:
    """Return the log-probabilities (509, 16) of the next digit in each prefix state."""
    is_used = (
        torch.arange(MAX_DIGIT_COUNT) < digits.digit_counts[digits.find_magnitudes(targets), None]
    )
    row, position = is_used.nonzero(as_tuple=True)
    prefix, digit = split_digit(targets[row], position)
    counts = (compute_prefix_state(prefix, position) * BASE + digit).bincount(
        minlength=STATE_COUNT * BASE
    )
    return _smooth_counts(
        counts.view(STATE_COUNT, BASE).double(), torch.full((BASE,), 1 / BASE)
    ).log()


def find_spikes(targets: Tensor, max_count: int) -> Tensor:
    """Return up to `max_count` targets that are frequent, and far more so than their neighbours."""
    values, counts = targets.unique(return_counts=True)
    is_adjacent = values.diff() == 1
    neighbour_counts = torch.zeros_like(counts)
    neighbour_counts[1:] += counts[:-1] * is_adjacent
    neighbour_counts[:-1] += counts[1:] * is_adjacent
    is_spike = (counts >= 0.01 * len(targets)) & (counts >= 4 * (neighbour_counts + 1))
    return values[is_spike][counts[is_spike].argsort(descending=True, stable=True)[:max_count]]


def fit_weibull(targets: Tensor) -> tuple[float, float]:
    """Return a Weibull's scale and shape; the shape comes from the spread of log(`targets`)."""
    logs = (targets + 0.5).double().log()
    shape = math.pi / math.sqrt(6) / max(logs.std(correction=0).item(), 0.05)
    # The maximum-likelihood scale for this shape, so that no target lies far out in the tail.
    return math.exp(((shape * logs).logsumexp(0).item() - math.log(len(logs))) / shape), shape


def _compute_tail_weight(values: Tensor, targets: Tensor) -> Tensor:
    """Return 1 for `values` within the range of `targets`, and a power-law decay above it."""
    return (values.double() / (targets.max() + 1)).clamp(min=1) ** -_TAIL_POWER


def _smooth_counts(counts: Tensor, expected: Tensor) -> Tensor:
    """Return probabilities from `counts` (rows, K), shrunk towards `expected` (K,).

    This is the posterior mean under a mixture of Dirichlet priors of different concentrations,
    whose weights are fitted to all rows by expectation-maximization. A few exact values keep nearly
    all the mass, while the noise in a smooth histogram is removed.
    """
    concentration = torch.logspace(-1, 5, 13, dtype=torch.float64)[:, None]
    prior, counts = concentration * expected, counts[:, None]
    total = counts.sum(-1, keepdim=True) + concentration
    evidence = ((counts + prior).lgamma() - prior.lgamma()).sum(-1, keepdim=True)
    evidence = evidence + concentration.lgamma() - total.lgamma()
    has_counts = counts.sum(-1, keepdim=True) > 0
    weights = evidence.softmax(1)
    for _ in range(20):
        weights = (evidence + ((weights * has_counts).sum(0) + 0.01).log()).softmax(1)
    return (weights * (counts + prior) / total).sum(1)
