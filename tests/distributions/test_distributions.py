"""Every distribution against sums over its own pmf, and against independent formulas."""

import itertools
import math

import pytest
import torch
from scipy import stats
from torch.distributions import Categorical, MixtureSameFamily

from midifaithful import MidiFaithfulError
from midifaithful.distributions import Bitwise, Contin, DiscreteNormal, DiscreteWeibull

MAX_COUNT = 2**32 - 1


def make_float64(*values):
    return [torch.tensor(value, dtype=torch.float64) for value in values]


def make_random_logits(width):
    return 2 * torch.randn(width, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


# Each with a range that holds all its mass.
CASES = {
    "contin": (Contin(*make_float64(2.3, 0.6)), 0, 200),
    "contin at its bound": (Contin(*make_float64(0, 0.5)), 0, 200),
    "contin wide": (Contin(*make_float64(20, 0.999)), 0, 60_000),
    "contin sharp": (Contin(*make_float64(7.25, 1e-9)), 0, 20),
    "contin unbounded": (Contin(*make_float64(-3.7, 0.9), low=None), -600, 600),
    "contin bounded above": (Contin(*make_float64(3.5, 0.8), low=None, high=5), -300, 5),
    "contin two-way": (Contin(*make_float64(2.3, 0.6), low=-2, high=4), -2, 4),
    "contin at its top": (Contin(*make_float64(255, 0.95), high=255), 0, 255),
    "contin nearly flat": (Contin(*make_float64(100.5, 1 - 1e-12), high=255), 0, 255),
    "normal": (DiscreteNormal(*make_float64(3.2, 2.5)), 0, 60),
    "normal sharp": (DiscreteNormal(*make_float64(40.4, 0.1)), 0, 60),
    "normal middling": (DiscreteNormal(*make_float64(500.3, 27)), 0, 1000),
    "normal wide": (DiscreteNormal(*make_float64(900, 3000)), 0, 40_000),
    "normal cut deep": (DiscreteNormal(*make_float64(-4000, 100)), 0, 300),
    "weibull": (DiscreteWeibull(*make_float64(5, 1.5)), 0, 200),
    "weibull heavy": (DiscreteWeibull(*make_float64(20, 0.5)), 0, 100_000),
    "weibull wide": (DiscreteWeibull(*make_float64(3000, 2.2)), 0, 30_000),
    "weibull steep": (DiscreteWeibull(*make_float64(450, 55)), 0, 600),
    "weibull nearly all 0": (DiscreteWeibull(*make_float64(0.3, 0.8)), 0, 200),
    "bitwise": (Bitwise(make_random_logits(9)), 0, 511),
    "bitwise of one bit": (Bitwise(make_random_logits(1)), 0, 1),
    "bitwise signed": (Bitwise(make_random_logits(6), signed=True), -32, 31),
}
parametrize_cases = pytest.mark.parametrize(
    ("distribution", "low", "high"), CASES.values(), ids=CASES
)
parametrize_families = pytest.mark.parametrize(
    "family", [Contin, DiscreteNormal, DiscreteWeibull, lambda a, b: Bitwise(make_bit_logits(a, b))]
)


def make_bit_logits(first, second):
    return (first - 4 * second)[..., None] * torch.linspace(-1, 1, 12, dtype=first.dtype)


def assert_agrees_with_its_pmf(distribution, values):
    pmf = distribution.log_prob(values).exp()
    mean = (pmf * values).sum().item()
    tolerance = {"rel": 1e-9, "abs": 1e-11}
    assert pmf.sum().item() == pytest.approx(1, **tolerance)
    assert distribution.mean.item() == pytest.approx(mean, **tolerance)
    variance = (pmf * (values.double() - mean) ** 2).sum().item()
    assert distribution.variance.item() == pytest.approx(variance, **tolerance)
    torch.testing.assert_close(distribution.cdf(values), pmf.cumsum(0), rtol=0, atol=1e-10)


@parametrize_cases
def test_mass_sums_to_one_and_gives_the_moments_and_cdf(distribution, low, high):
    assert_agrees_with_its_pmf(distribution, torch.arange(low, high + 1))
    assert distribution.cdf(-math.inf) == 0
    assert distribution.cdf(math.inf).item() == pytest.approx(1)
    assert distribution.cdf(low + 0.5) == distribution.cdf(low)


def test_moments_hold_at_random_parameters():
    torch.manual_seed(0)
    for first, second in torch.rand(25, 2, dtype=torch.float64):
        size = 2000**first
        values = torch.arange(int(80 * size) + 2000)
        assert_agrees_with_its_pmf(DiscreteWeibull(size, 0.9 * 300**second), values)
        assert_agrees_with_its_pmf(DiscreteNormal(size, size**second), values)
        assert_agrees_with_its_pmf(Contin(size, 0.97 * second), values)


@parametrize_cases
def test_samples_pass_a_chi_square_test(distribution, low, high):
    torch.manual_seed(0)
    samples = distribution.sample((20_000,))
    pmf = distribution.log_prob(torch.arange(low, high + 1)).exp()
    # Neighbouring values share a bin until it has 2% of the mass.
    bins = ((pmf.cumsum(0) - pmf / 2).clamp(max=0.99) * 50).long()
    expected = bins.bincount(pmf) * len(samples)
    observed = bins[samples - low].bincount(minlength=len(expected))
    assert samples.dtype == torch.int64
    assert low <= samples.min() <= samples.max() <= high
    assert stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue > 1e-3


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((None, None), (0.0792, 0.22, 0.18, 2.3, 7.71)),
        ((0, None), (0.0898774398547, 0.249659555152, 0.204266908761, 2.94711756695, 4.7189465259)),
        ((0, 4), (0.110122358176, 0.305895439377, 0.250278086763, 2.1468298109, 1.45341319795)),
    ],
)
def test_contin_has_the_values_of_the_papers_equations(bounds, expected):
    contin = Contin(*make_float64(2.3, 0.6), *bounds)
    pmf = contin.log_prob(torch.tensor([0, 2, 3])).exp().tolist()
    assert [*pmf, contin.mean.item(), contin.variance.item()] == pytest.approx(expected, abs=1e-10)


def test_normal_and_weibull_match_scipys_binned_densities():
    values = torch.arange(40)
    normal = stats.truncnorm((-0.5 - 6) / 9, math.inf, 6, 9)
    weibull = stats.weibull_min(1.7, scale=11)
    for distribution, reference, edge in (
        (DiscreteNormal(*make_float64(6, 9)), normal, -0.5),
        (DiscreteWeibull(*make_float64(11, 1.7)), weibull, 0),
    ):
        expected = reference.sf(values + edge) - reference.sf(values + edge + 1)
        assert distribution.log_prob(values).exp().numpy() == pytest.approx(expected, rel=1e-9)


def test_bitwise_is_twos_complement_with_the_top_bit_first():
    logits = 30.0 * torch.tensor([1, -1, 1, 1])
    assert Bitwise(logits).sample() == Bitwise(logits).mode == 0b1011
    assert Bitwise(logits, signed=True).sample() == Bitwise(logits, signed=True).mode == -5
    assert Bitwise(torch.zeros(32)).log_prob(MAX_COUNT).item() == pytest.approx(-32 * math.log(2))


def test_float32_parameters_distinguish_adjacent_large_targets():
    values = torch.tensor([MAX_COUNT - 1, MAX_COUNT])
    steps = Contin(torch.tensor(2.0**32), 0.5).log_prob(values).diff()
    assert steps.item() == pytest.approx(math.log(2))
    assert DiscreteNormal(2.0**32, 1.0).log_prob(values).tolist() == pytest.approx(
        DiscreteNormal(50.0, 1.0).log_prob(torch.tensor([48, 49])).tolist()
    )
    assert Bitwise(torch.full((32,), 30.0)).log_prob(values).tolist() == pytest.approx(
        [-30, 0], abs=1e-6
    )
    assert len(Contin(torch.tensor(2.0**31), 0.5).sample((200,)).unique()) > 5


@pytest.mark.parametrize(
    ("family", "firsts", "seconds"),
    [
        (Contin, (0, 1e-6, 7, 1e6 + 0.5, 4e9), (1e-20, 1e-5, 0.5, 1 - 1e-7)),
        (DiscreteNormal, (-1e6, 0, 7, 7.5, 4e9), (1e-10, 1e-3, 1, 1e5, 1e12)),
        (DiscreteWeibull, (1e-8, 1, 7, 1e12), (1e-3, 0.5, 1, 50, 1e3)),
        (lambda a, b: Bitwise((a + b)[..., None].expand(-1, 32)), (-1e30, -50, 0, 1e30), (0,)),
    ],
)
def test_losses_and_gradients_are_finite_in_float32(family, firsts, seconds):
    targets = (0, 1, 7, 8, 2**24 + 1, MAX_COUNT)
    first, second, target = zip(*itertools.product(firsts, seconds, targets), strict=True)
    parameters = torch.tensor([first, second], requires_grad=True)
    log_prob = family(*parameters).log_prob(torch.tensor(target))
    log_prob.sum().backward()
    assert log_prob.dtype == torch.float32
    assert log_prob.isfinite().all()
    assert parameters.grad.isfinite().all()


@parametrize_families
def test_gradients_agree_with_finite_differences(family):
    parameters = [value.requires_grad_() for value in make_float64(3.3, 0.7)]
    values = torch.tensor([0, 1, 3, 4, 40])
    assert torch.autograd.gradcheck(lambda a, b: family(a, b).log_prob(values), parameters)


@parametrize_families
def test_parameters_broadcast_and_expand(family):
    first, second = make_float64([[1.5], [4], [9]], [0.6, 0.8])
    batch, element = family(first, second), family(first[2, 0], second[1])
    values = torch.arange(5)
    assert batch.sample((4,)).shape == (4, 3, 2)
    assert batch.expand((7, 3, 2)).mean.shape == (7, 3, 2)
    torch.testing.assert_close(
        batch.log_prob(values[:, None, None])[:, 2, 1], element.log_prob(values)
    )
    torch.testing.assert_close(batch.cdf(values[:, None, None])[:, 2, 1], element.cdf(values))
    torch.testing.assert_close(batch.variance[2, 1], element.variance)


@parametrize_families
def test_distributions_work_as_mixture_components(family):
    weights, first, second = make_float64([0.3, 0.7], [1.5, 9], [0.6, 0.8])
    mixture = MixtureSameFamily(Categorical(weights), family(first, second))
    assert_agrees_with_its_pmf(mixture, torch.arange(4096))
    assert mixture.sample((5,)).shape == (5,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Contin(1.0, 1.0), "gamma"),
        (lambda: Contin(1.0, 0.0), "gamma"),
        (lambda: Contin(1.0), "gamma"),
        (lambda: Contin(-1.0, 0.5), "mu"),
        (lambda: Contin(math.nan, 0.5, low=None), "mu"),
        (lambda: Contin(1.0, 0.5, low=3, high=2), "low"),
        (lambda: Contin(1.0, 0.5, high=4).log_prob(5), "support"),
        (lambda: DiscreteNormal(1.0, 0.0), "sigma"),
        (lambda: DiscreteNormal(1.0, 1.0).log_prob(1.5), "support"),
        (lambda: DiscreteWeibull(1.0, -1.0), "shape"),
        (lambda: DiscreteWeibull(1.0, 1.0).log_prob(-1), "support"),
        (lambda: Bitwise(torch.zeros(33)), "32"),
        (lambda: Bitwise(torch.zeros(3)).log_prob(8), "support"),
    ],
)
def test_invalid_argument_error_names_the_argument(call, message):
    with pytest.raises(ValueError, match=message) as caught:
        call()
    assert isinstance(caught.value, MidiFaithfulError)


def test_unvalidated_values_outside_the_support_have_no_mass():
    for distribution in (
        Contin(1.0, 0.5, validate_args=False),
        DiscreteNormal(1.0, 1.0, validate_args=False),
        Bitwise(torch.zeros(3), validate_args=False),
    ):
        assert distribution.log_prob(-1) == -math.inf
