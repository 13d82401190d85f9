"""Draws the manual's picture of each distribution.

python tests/benchmarks/plot_distributions.py docs/images/distributions.png
"""

import sys

import torch

from midifaithful.distributions import (
    ACTIVATIONS,
    Activation,
    Contin,
    DiscreteNormal,
    DiscreteWeibull,
    make_head,
)
from midifaithful.render.figure import create_figure


def fit_distribution(name, targets):
    return make_head(name, 1, targets=targets)(torch.zeros(1))


torch.manual_seed(0)
ticks = torch.cat([torch.tensor([80, 140, 220] * 300), Contin(20.0, 0.93).sample((3000,))])
two_values = torch.tensor([110, 220] * 500)
PANELS = {
    "Contin(2.3, 0.6, low=None)": (Contin(2.3, 0.6, low=None), -6, 12),
    "Contin(2.3, 0.6)": (Contin(2.3, 0.6), 0, 12),
    "Contin(2.3, 0.6, high=4)": (Contin(2.3, 0.6, high=4), 0, 4),
    "DiscreteNormal(4, 3)": (DiscreteNormal(4, 3), 0, 16),
    "DiscreteWeibull(5, 1.5)": (DiscreteWeibull(5, 1.5), 0, 16),
    "Bitwise, fitted to 110 or 220": (fit_distribution("bitwise", two_values), 0, 255),
    "mixture, with three exact values": (fit_distribution("mixture", ticks), 0, 255),
    "chained, on the same data": (fit_distribution("chained", ticks), 0, 255),
}

with torch.no_grad(), create_figure(sys.argv[1], size=(9.5, 6.5), force=True) as figure:
    *panels, last = figure.subplots(3, 3).flat
    for axes, (title, (distribution, low, high)) in zip(panels, PANELS.items(), strict=True):
        values = torch.arange(low, high + 1)
        width = 0.8 if high < 100 else 1.5
        axes.bar(values, distribution.log_prob(values).exp(), width)
        axes.locator_params("x", integer=True, nbins=6)
        axes.set_title(title)
    x = torch.linspace(-3, 2, 200)
    for name in ACTIVATIONS:
        last.plot(x, Activation.from_scale(name, 10)(x), label=name)
    last.set(title="Activations at a scale of 10", ylim=(0, 45))
    last.legend(ncols=2, fontsize=8)
