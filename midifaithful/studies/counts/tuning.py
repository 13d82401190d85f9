"""Maat's search over activations, alpha, beta and learning rates (its Table 1)."""

from dataclasses import replace
from itertools import product

from .fitting import Setting

LEARNING_RATES = (3.4e-3, 1e-3, 3.4e-4, 1e-4, 3.4e-5, 1e-5)
ALPHAS_AND_BETAS = {
    "abs": ((2, 4, 10, 16), (25, 50, 100, 200)),
    "para": ((0.1, 0.25, 0.5, 1, 2), (-25, 0, 25)),
    "siglin": ((2, 4, 8, 16), (25, 50, 100, 200)),
}
# Every setting trains for this fraction of the steps, and the best few are then trained in full.
TRIAL_STEP_FRACTION = 1 / 24
FINALIST_COUNT = 2


def list_grid_settings(default: Setting) -> list[Setting]:
    """Return Maat's grid of settings for the head and activation of `default`."""
    alphas, betas = ALPHAS_AND_BETAS.get(default.activation or "", ((None,), (None,)))
    return [
        replace(default, alpha=alpha, beta=beta, learning_rate=rate)
        for alpha, beta, rate in product(alphas, betas, LEARNING_RATES)
    ]
