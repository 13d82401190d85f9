"""The chained distribution against sums over every value that has any mass."""

import pytest
import torch
from scipy import stats

from midifaithful.distributions import Chained
from midifaithful.distributions.chained import MAGNITUDE_COUNT, DigitNetwork

MAX_COUNT = 2**32 - 1


def make_random_chained(upper_bound, batch=()):
    """Return a `Chained` with random weights and all its mass on values under `upper_bound`."""
    torch.manual_seed(0)
    digits = DigitNetwork(8).double().requires_grad_(False)
    digits.prior.normal_()
    logits = torch.randn(*batch, MAGNITUDE_COUNT, dtype=torch.float64)
    logits[..., digits.lower_bounds >= upper_bound] = -torch.inf
    return Chained(logits, torch.randn(*batch, 8, dtype=torch.float64), digits)


def assert_agrees_with_its_pmf(chained, values):
    pmf = chained.log_prob(values).exp()
    mean = (pmf * values).sum().item()
    variance = (pmf * (values.double() - mean) ** 2).sum().item()
    assert pmf.sum().item() == pytest.approx(1, rel=1e-10)
    assert chained.mean.item() == pytest.approx(mean, rel=1e-10)
    assert chained.variance.item() == pytest.approx(variance, rel=1e-10)
    torch.testing.assert_close(chained.cdf(values[::7]), pmf.cumsum(0)[::7], rtol=0, atol=1e-10)


def test_mass_sums_to_one_and_gives_the_moments_and_cdf():
    assert_agrees_with_its_pmf(make_random_chained(2**16), torch.arange(2**16))


def test_pmf_agrees_with_moments_and_cdf_up_to_the_maximum_count():
    # With only the digits 0 and F allowed, the values that have mass can be listed.
    chained = make_random_chained(2**32)
    chained.digits.prior[:, 1:15] = -1000
    values, longer = list(range(64)), list(range(1, 16))
    for _ in range(7):
        longer = [16 * value + digit for value in longer for digit in (0, 15)]
        values += [value for value in longer if value >= 64]
    assert values[-1] == MAX_COUNT
    assert_agrees_with_its_pmf(chained, torch.tensor(values))
    assert chained.cdf(MAX_COUNT).item() == pytest.approx(1, rel=1e-12)
    assert chained.cdf(-1) == 0


def test_samples_pass_a_chi_square_test():
    chained = make_random_chained(1024)
    expected = chained.log_prob(torch.arange(1024)).exp() * 50_000
    observed = chained.sample((50_000,)).bincount(minlength=1024)
    bins = torch.where(expected > 5, torch.arange(1024), expected.argmax())
    expected, observed = bins.bincount(expected), bins.bincount(observed.double())
    assert stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue > 1e-3


def test_batch_element_matches_the_unbatched_distribution():
    batch = make_random_chained(2**32, (2, 9))
    element = Chained(batch.logits[1, 8], batch.context[1, 8], batch.digits)
    values = batch.sample((3,))
    torch.testing.assert_close(batch.log_prob(values)[:, 1, 8], element.log_prob(values[:, 1, 8]))
    torch.testing.assert_close(batch.mean[1, 8], element.mean)
    torch.testing.assert_close(batch.variance[1, 8], element.variance)


def test_sample_with_calls_the_chooser_at_every_stage():
    chained, widths = make_random_chained(2**32), []

    def choose_last(logits):
        widths.append(logits.shape[-1])
        return torch.tensor(logits.shape[-1] - 1)

    assert chained.sample_with(choose_last) == MAX_COUNT
    assert widths == [MAGNITUDE_COUNT] + [16] * 7


def test_gradient_of_the_mean_matches_a_brute_force_sum():
    chained, values = make_random_chained(512, (40,)), torch.arange(512)[:, None]
    sources = [chained.context.requires_grad_(), *chained.digits.requires_grad_().parameters()]
    summed = (chained.log_prob(values).exp() * values).sum()
    torch.testing.assert_close(
        *(torch.autograd.grad(x, sources) for x in (chained.mean.sum(), summed))
    )
