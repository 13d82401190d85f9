import math
from contextlib import nullcontext

import pytest
import torch

from midifaithful.distributions import ACTIVATIONS, HEADS, Activation, make_head
from midifaithful.errors import SettingsError
from midifaithful.training.loop import make_warmup_cosine_schedule, train_steps

TARGETS = torch.tensor([0, 1, 63, 64, 220, 2**24 + 1, 2**32 - 1])
parametrize_heads = pytest.mark.parametrize("name", HEADS)


def compute_bits(head, hidden, targets):
    return -head(hidden).log_prob(targets).mean() / math.log(2)


def make_random_head(name, size=0.1, **options):
    torch.manual_seed(0)
    head = make_head(name, 8, targets=torch.tensor([3, 9, 20] + [110] * 9), **options)
    for parameter in head.parameters():
        torch.nn.init.normal_(parameter, std=size)
    return head


def train_head(name, hidden, targets, steps, activation=None):
    head = make_head(name, hidden.shape[1], targets=targets, activation=activation)
    optimizer = torch.optim.Adam(head.parameters(), 0.03, betas=(0.9, 0.9))
    for _ in train_steps(
        head,
        range(steps),
        lambda _: compute_bits(head, hidden, targets),
        [optimizer],
        schedule=make_warmup_cosine_schedule(steps),
    ):
        pass
    return head


@parametrize_heads
@pytest.mark.parametrize("scale", [0.5, 200, 3e7])
def test_a_head_starts_near_the_entropy_at_any_scale(name, scale):
    torch.manual_seed(0)
    train, test = torch.empty(2, 4000, dtype=torch.float64).exponential_(1 / scale).long()
    stop = -math.expm1(-1 / scale)
    entropy = -math.log2(stop) + (1 - stop) / stop / scale / math.log(2)
    head = make_head(name, 4, targets=train)
    assert entropy - 0.1 < compute_bits(head, torch.randn(4000, 4), test) < entropy + 0.6
    assert head(torch.randn(4)).mean.item() == pytest.approx(
        train.double().mean().item(), rel=0.5, abs=0.2
    )


@pytest.mark.parametrize(
    ("name", "activation"),
    [(name, None) for name in HEADS] + [("contin", name) for name in ACTIVATIONS[1:]],
)
def test_a_head_learns_from_its_input(name, activation):
    torch.manual_seed(0)
    group = torch.randint(4, (200,))
    targets = torch.poisson(2000 + 5000.0 * group).long()
    hidden = torch.eye(4)[group].repeat(1, 2)
    before = compute_bits(
        make_head(name, 8, targets=targets, activation=activation), hidden, targets
    )
    assert (
        compute_bits(train_head(name, hidden, targets, 100, activation), hidden, targets)
        < before - 0.8
    )


@pytest.mark.parametrize(("name", "cost"), [("mixture", 1), ("chained", 1), ("bitwise", 4)])
def test_code_length_of_two_equiprobable_values(name, cost):
    torch.manual_seed(0)
    targets = torch.tensor([110, 220] * 2000)
    head = train_head(name, torch.randn(4000, 2), targets, 30)
    assert compute_bits(head, torch.randn(4000, 2), targets).item() == pytest.approx(cost, abs=0.02)


@pytest.mark.parametrize("name", ["mixture", "chained"])
def test_exact_values_cost_thousandths_of_a_bit(name):
    torch.manual_seed(0)
    targets = torch.tensor([80, 84, 140, 1920, 3840, 2**32 - 1]).repeat(40)
    hidden = torch.eye(6).repeat(40, 4)
    head = train_head(name, hidden, targets, 150)
    assert compute_bits(head, hidden, targets) < 0.003
    assert torch.equal(head(hidden[:6]).sample(), targets[:6])


@parametrize_heads
@pytest.mark.parametrize("size", [0.1, 10, 1000])
@pytest.mark.parametrize("autocast", [False, True])
def test_losses_and_gradients_are_finite_for_extreme_weights(name, size, autocast):
    head = make_random_head(name, size)
    hidden = torch.randn(50, 1, 8, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        loss = compute_bits(head, hidden.bfloat16() if autocast else hidden, TARGETS)
    loss.backward()
    assert loss.isfinite()
    assert all(tensor.grad.isfinite().all() for tensor in (hidden, *head.parameters()))


@parametrize_heads
def test_autocast_changes_no_probability(name):
    head, hidden = make_random_head(name), torch.randn(len(TARGETS), 8).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        inside = head(hidden).log_prob(TARGETS)
    assert torch.equal(inside, head(hidden.float()).log_prob(TARGETS))


@parametrize_heads
def test_state_dict_restores_the_head(name):
    head, hidden = make_random_head(name), torch.randn(len(TARGETS), 8)
    other = make_head(name, 8, targets=torch.tensor([0]))
    other.load_state_dict(head.state_dict())
    assert torch.equal(other(hidden).log_prob(TARGETS), head(hidden).log_prob(TARGETS))


@parametrize_heads
def test_shapes_are_data_independent_on_accelerators(name, monkeypatch):
    # The meta device holds no data, so any operation that would sync with a GPU fails.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    head = make_random_head(name).to("meta")
    assert head(torch.empty(3, 7, 8, device="meta")).log_prob(TARGETS.to("meta")).shape == (3, 7)


def test_the_chained_head_compiles_to_one_graph_with_the_same_result():
    head, hidden = make_random_head("chained"), torch.randn(len(TARGETS), 8)

    def log_prob():
        return head(hidden).log_prob(TARGETS)

    compiled = torch.compile(log_prob, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(), log_prob())


@pytest.mark.parametrize(
    ("name", "targets", "activation", "message"),
    [
        ("poisson", [1], None, "choose from contin"),
        ("contin", [1], "relu", "choose from exp"),
        ("chained", [1], "abs", "takes no activation"),
        ("contin", [-1], None, "from 0 to"),
        ("contin", [], None, "at least one"),
    ],
)
def test_invalid_argument_error_names_the_argument(name, targets, activation, message):
    with pytest.raises(SettingsError, match=message):
        make_head(name, 4, targets=torch.tensor(targets), activation=activation)


def test_activations_are_the_papers_equations():
    x, alpha, beta, low = torch.linspace(-40, 40, 161, dtype=torch.float64), 4, 25, 2
    sigmoid = 2 * beta / (1 + (-(x * alpha - low - beta) / (0.5 * beta)).exp())
    equations = {
        "abs": (x * alpha + beta).abs() + low,
        "para": alpha * (x + beta) ** 2 + low,
        "siglin": sigmoid.clamp(max=beta) + (x * alpha).clamp(min=beta + low) - beta,
        "softplus": -(1 / (1 + (x * alpha).exp())).log() * beta + low,
    }
    for name, expected in equations.items():
        torch.testing.assert_close(Activation(name, alpha, beta, low)(x), expected)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("value", [2.5, 30, 6e5])
def test_find_input_inverts_the_activation(name, value):
    activation = Activation(name, 4, 25, 2)
    x = torch.tensor(activation.find_input(value), dtype=torch.float64)
    assert activation(x).item() == pytest.approx(value)


@pytest.mark.parametrize(("name", "rows"), [("chained", 70), ("dnormal", 2100), ("dweibull", 2100)])
def test_batched_mean_saves_few_tensors_for_backward(name, rows):
    head, hidden, saved = make_random_head(name), torch.randn(rows, 8, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        means = head(hidden).mean
    assert sum(x.numel() for x in saved if not isinstance(x, torch.nn.Parameter)) < 300 * rows
    unbatched = head(hidden[-1]).mean
    torch.testing.assert_close(means[-1], unbatched)
    torch.testing.assert_close(*(torch.autograd.grad(x, hidden) for x in (means[-1], unbatched)))
