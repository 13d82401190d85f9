"""Trains each head on a table, and evaluates it on rows unused in training and selection."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ...distributions import ACTIVATIONS, HEADS, HEADS_WITH_ACTIVATION
from ...distributions.bitwise import MAX_WIDTH
from ...errors import SettingsError
from ...io.progress import ProgressCallback
from .examples import Examples, LabelledRows
from .fitting import SQUARED_ERROR, Network, Setting, compute_default_steps, fit_network
from .tuning import ALPHAS_AND_BETAS, FINALIST_COUNT, TRIAL_STEP_FRACTION, list_grid_settings

NO_FEATURES = "no-features"
_FEATURELESS_STEPS = 300


@dataclass(frozen=True)
class Result:
    """One model's test metrics. The squared-error baseline has no distribution, so no bits."""

    setting: Setting
    bits: float | None
    validation_bits: float | None
    rmse: float
    estimates: Tensor

    def to_dict(self) -> dict[str, Any]:
        """Return the setting and the metrics, for Bitwise with Maat's mean over 32 bits."""
        metrics = {"bits": self.bits, "rmse": self.rmse, "validation_bits": self.validation_bits}
        if self.setting.head == "bitwise" and self.bits is not None:
            metrics["paper_mean_over_32_bits"] = self.bits / MAX_WIDTH
        return asdict(self.setting) | metrics


def run_study(
    examples: Examples,
    heads: Sequence[str] = HEADS,
    *,
    activation: str | None = None,
    tune: bool = False,
    steps: int | None = None,
    seed: int = 0,
    report: ProgressCallback | None = None,
) -> list[Result]:
    """Return a result for each head, then for the squared-error and no-features baselines.

    With `tune`, a head also has a result for each of Maat's activations, at the setting with the
    lowest validation loss. The default setting is always a candidate.
    """
    steps = steps or compute_default_steps(len(examples.train.targets))
    trial_steps = math.ceil(steps * TRIAL_STEP_FRACTION)
    defaults = [*_list_default_settings(heads, activation, tune), Setting(SQUARED_ERROR)]
    grids = [list_grid_settings(default) if tune else [] for default in defaults]
    total_steps = sum(
        len(settings) * trial_steps + (len(settings[:FINALIST_COUNT]) + 1) * steps
        for settings in grids
    )
    done_steps = 0

    def train_network(setting: Setting, steps: int) -> Network:
        nonlocal done_steps
        if report:
            report(done_steps, total_steps, f"{setting.head} {setting.activation or ''}")
        done_steps += steps
        return fit_network(setting, examples, steps, seed)

    results = []
    for default, settings in zip(defaults, grids, strict=True):
        settings.sort(
            key=lambda setting: train_network(setting, trial_steps).compute_loss(
                examples.validation
            )
        )
        networks = {
            setting: train_network(setting, steps)
            for setting in (default, *settings[:FINALIST_COUNT])
        }
        best = min(
            networks, key=lambda setting: networks[setting].compute_loss(examples.validation)
        )
        results.append(_evaluate_network(best, networks[best], examples))
    return [*results, _evaluate_featureless_baseline(examples, seed)]


def _list_default_settings(
    heads: Sequence[str], activation: str | None, tune: bool
) -> list[Setting]:
    """Validate the names, and return the default setting of each head and activation."""
    for head in heads:
        if head not in (*HEADS, SQUARED_ERROR, NO_FEATURES):
            raise SettingsError(f"no head {head!r}; choose from {', '.join(HEADS)}")
    if activation not in (None, *ACTIVATIONS):
        raise SettingsError(f"no activation {activation!r}; choose from {', '.join(ACTIVATIONS)}")
    activations = [activation] if activation else ["exp", *(ALPHAS_AND_BETAS if tune else ())]
    return [
        Setting(head, name)
        for head in dict.fromkeys(heads)
        for name in (activations if head in HEADS_WITH_ACTIVATION else [None])
        if head in HEADS
    ]


def _evaluate_network(setting: Setting, network: Network, examples: Examples) -> Result:
    estimates = network.estimate_rows(examples.test)
    rmse = _compute_rmse(estimates, examples.test)
    if setting.head == SQUARED_ERROR:
        return Result(setting, None, None, rmse, estimates)
    bits = network.compute_loss(examples.test), network.compute_loss(examples.validation)
    return Result(setting, *bits, rmse, estimates)


def _evaluate_featureless_baseline(examples: Examples, seed: int) -> Result:
    """Return the baseline that ignores the features.

    Its bits come from a smoothed histogram or a fitted mixture, whichever has the lower validation
    loss. Its point estimate is the training mean.
    """
    train, validation, test = (
        LabelledRows(torch.zeros(len(rows.targets), 1), rows.targets)
        for rows in (examples.train, examples.validation, examples.test)
    )
    featureless = replace(examples, train=train, validation=validation, test=test)
    networks = [
        fit_network(Setting("chained"), featureless, 0, seed),
        fit_network(Setting("mixture"), featureless, _FEATURELESS_STEPS, seed),
    ]
    network = min(networks, key=lambda network: network.compute_loss(validation))
    estimates = train.targets.double().mean().expand(len(test.targets))
    bits = network.compute_loss(test), network.compute_loss(validation)
    return Result(Setting(NO_FEATURES), *bits, _compute_rmse(estimates, test), estimates)


def _compute_rmse(estimates: Tensor, rows: LabelledRows) -> float:
    return (estimates - rows.targets).square().mean().sqrt().item()
