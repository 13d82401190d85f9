"""The optimization loop, which the studies and `mf train` share."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from ..errors import TrainingError

Schedule = Callable[[int], float]
"""Maps the number of finished steps to a factor on every learning rate."""


class Step(NamedTuple):
    """One finished update. `loss` stays on its device, because reading it waits for the GPU."""

    number: int
    loss: Tensor


def make_warmup_cosine_schedule(step_count: int, warmup_fraction: float = 0.05) -> Schedule:
    """Return a cosine decay to 0 at `step_count`, with linear warmup over `warmup_fraction`."""

    def compute_factor(step: int) -> float:
        warmup_factor = min(1.0, (step + 1) / max(1.0, warmup_fraction * step_count))
        return warmup_factor * 0.5 * (1 + math.cos(math.pi * min(1.0, step / step_count)))

    return compute_factor


def train_steps[Batch](
    model: nn.Module,
    batches: Iterable[Batch],
    compute_loss: Callable[[Batch], Tensor],
    optimizers: Sequence[Optimizer],
    *,
    schedule: Schedule | None = None,
    first_step: int = 0,
    accumulate: int = 1,
    max_gradient_norm: float | None = None,
) -> Iterator[Step]:
    """Update `model` until `batches` is exhausted, and yield after each update.

    The caller validates, saves or stops between updates. An update averages the gradients of
    `accumulate` batches, and clips their norm to `max_gradient_norm`.
    """
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]

    def update_model(micro_batches: Sequence[Batch]) -> Tensor:
        losses = []
        for number, batch in enumerate(micro_batches, 1):
            defer_sync = isinstance(model, DistributedDataParallel) and number < len(micro_batches)
            with model.no_sync() if defer_sync else nullcontext():  # type: ignore[operator]
                loss = compute_loss(batch) / len(micro_batches)
                loss.backward()
            losses.append(loss.detach())
        if max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(parameters, max_gradient_norm)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return torch.stack(losses).sum()

    batch_iterator = iter(batches)
    step = first_step
    while micro_batches := list(islice(batch_iterator, accumulate)):
        if not model.training:
            model.train()
        if schedule is not None:
            _scale_learning_rates(groups, schedule(step))
        step += 1
        yield Step(step, update_model(micro_batches))


def _scale_learning_rates(groups: Iterable[dict], factor: float) -> None:
    """Set each parameter group's learning rate to `factor` times its initial one."""
    for group in groups:
        group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor


def read_finite_loss(step: Step) -> float:
    """Return the loss of `step`. Raise `TrainingError` if it is not finite."""
    loss = step.loss.item()
    if not math.isfinite(loss):
        raise TrainingError(f"the loss is {loss} at step {step.number}; try a lower learning rate")
    return loss
