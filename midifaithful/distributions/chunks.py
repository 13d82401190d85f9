"""Row-wise computation in chunks, with bounded memory even when gradients are enabled."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor


def apply_in_chunks(
    function: Callable[..., Tensor],
    chunk_size: int,
    inputs: Sequence[Tensor],
    weights: Iterable[Tensor] = (),
) -> Tensor:
    """Apply `function` to `inputs`, `chunk_size` rows at a time, and concatenate the results.

    The results are joined along their last dimension. `weights` are the other tensors that
    `function` reads and that may need gradients.
    """
    return _Chunked.apply(function, chunk_size, len(inputs), *inputs, *weights)


class _Chunked(torch.autograd.Function):
    """Stores no graph: the backward pass recomputes each chunk."""

    @staticmethod
    def forward(
        ctx: Any,
        function: Callable[..., Tensor],
        chunk_size: int,
        input_count: int,
        *tensors: Tensor,
    ) -> Tensor:
        ctx.function, ctx.chunk_size, ctx.input_count = function, chunk_size, input_count
        ctx.save_for_backward(*tensors)
        chunks = zip(*(tensor.split(chunk_size) for tensor in tensors[:input_count]), strict=True)
        return torch.cat([function(*chunk) for chunk in chunks], dim=-1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        totals = [torch.zeros_like(tensor) for tensor in tensors]
        for start in range(0, gradient.shape[-1], ctx.chunk_size):
            rows = slice(start, start + ctx.chunk_size)
            chunk = [
                tensor[rows].detach().requires_grad_() for tensor in tensors[: ctx.input_count]
            ]
            sources = [*chunk, *tensors[ctx.input_count :]]
            differentiable = [i for i, source in enumerate(sources) if source.requires_grad]
            with torch.enable_grad():
                output = ctx.function(*chunk)
            chunk_gradients = torch.autograd.grad(
                output,
                [sources[i] for i in differentiable],
                gradient[..., rows],
                materialize_grads=True,
            )
            for i, chunk_gradient in zip(differentiable, chunk_gradients, strict=True):
                totals[i][rows if i < ctx.input_count else ...] += chunk_gradient
        return None, None, None, *totals
