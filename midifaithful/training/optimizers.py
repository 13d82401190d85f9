"""Muon for hidden matrices, AdamW for all other parameters, and their state as named tensors."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from ..model.music import MusicModel

_MOMENTUM = 0.95
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
"""Of s, s**3 and s**5 in the polynomial that one step applies to each singular value s."""
_ADAMW_UPDATE_RMS = 0.2
"""The typical root mean square of an AdamW update, to which Muon's updates are scaled."""


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return `matrices` (N, rows, columns) with singular values near 1, by Newton-Schulz steps."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    result = matrices / matrices.norm(dim=(-2, -1), keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.baddbmm(result, polynomial, result, beta=linear)
    return result


class Muon(Optimizer):
    """Orthogonalized momentum (Jordan et al., 2024), scaled to share AdamW's learning rate.

    Unlike `torch.optim.Muon`, it batches all matrices of one shape, and can compute in float32
    on a processor without bf16.
    """

    def __init__(
        self, matrices: Iterable[nn.Parameter], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        matrices_by_shape = defaultdict(list)
        for matrix in matrices:
            matrices_by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in matrices_by_shape.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every matrix. A group's stacked momenta are the state of its first matrix."""
        for group in self.param_groups:
            matrices = group["params"]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            state = self.state[matrices[0]]
            if not state:
                state["momenta"] = torch.zeros_like(gradients)
            state["momenta"].lerp_(gradients, 1 - _MOMENTUM)
            nesterov_momenta = gradients.lerp_(state["momenta"], _MOMENTUM)
            updates = orthogonalize_matrices(nesterov_momenta.to(self.dtype))
            step_size = group["lr"] * _ADAMW_UPDATE_RMS * max(matrices[0].shape) ** 0.5
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(matrices, gradients.copy_(updates).mul_(-step_size).unbind())


def make_optimizers(
    model: MusicModel, learning_rate: float, weight_decay: float, dtype: torch.dtype
) -> list[Optimizer]:
    """Return AdamW, followed by Muon if `model` has hidden matrices for it.

    The blocks of the `paper` model use AdamW, as published. `dtype` is that of Muon's products.
    """
    block_parameters = [] if model.config.paper else model.backbone.blocks.parameters()
    candidates = (*block_parameters, *model.fields.list_hidden_matrices())
    matrices = dict.fromkeys(weight for weight in candidates if weight.ndim == 2)
    others = [weight for weight in model.parameters() if weight not in matrices]
    groups = [
        {"params": [weight for weight in others if weight.ndim > 1], "weight_decay": weight_decay},
        {"params": [weight for weight in others if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    adamw = AdamW(groups, learning_rate, betas=(0.9, 0.98), fused=True)
    return [adamw, Muon(matrices, learning_rate, weight_decay, dtype)] if matrices else [adamw]


def export_optimizer_state(optimizers: list[Optimizer]) -> dict[str, Tensor]:
    """Return all state tensors, keyed by optimizer, parameter and name: `0.17.exp_avg`."""
    return {
        f"{optimizer_index}.{parameter_index}.{name}": tensor
        for optimizer_index, optimizer in enumerate(optimizers)
        for parameter_index, state in optimizer.state_dict()["state"].items()
        for name, tensor in state.items()
    }


def restore_optimizer_state(optimizers: list[Optimizer], tensors: dict[str, Tensor]) -> None:
    """Load the result of `export_optimizer_state`. Learning rates are not changed."""
    states: list[dict] = [{} for _ in optimizers]
    for key, tensor in tensors.items():
        optimizer_index, parameter_index, name = key.split(".")
        states[int(optimizer_index)].setdefault(int(parameter_index), {})[name] = tensor
    for optimizer, state in zip(optimizers, states, strict=True):
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
