"""The transformer that all views share, with rotary or Transformer-XL attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .config import ModelConfig
from .kv_cache import CacheSlots

_MAX_EXPLICIT_ATTENTION_LENGTH = 512


def _compute_angles(position_count: int, size: int) -> Tensor:
    """Return the (position_count, size / 2) phases of a sinusoidal position encoding."""
    frequencies = 10_000 ** -(torch.arange(0, size, 2) / size)
    return torch.outer(torch.arange(position_count), frequencies)


class RotaryAttention(nn.Module):
    """Fused causal attention, with queries and keys rotated by their position (Su et al., 2021)."""

    cos: Tensor
    sin: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        angles = _compute_angles(config.context, config.width // config.heads)[:, None, None]
        self.register_buffer("cos", torch.cat([angles.cos(), angles.cos()], -1), persistent=False)
        self.register_buffer("sin", torch.cat([-angles.sin(), angles.sin()], -1), persistent=False)

    def forward(self, projected: Tensor, cache: CacheSlots | None, layer: int) -> Tensor:
        """Map (B, L, 3, H, D) queries, keys and values to (B, H, L, D) outputs."""
        length = projected.shape[1]
        positions = cache.positions if cache else slice(length)
        pair, values = projected.split_with_sizes([2, 1], dim=2)
        cos, sin = self.cos[positions].to(pair.dtype), self.sin[positions].to(pair.dtype)
        pair = torch.addcmul(pair * cos, pair.roll(pair.shape[-1] // 2, -1), sin)
        queries, keys = pair.permute(2, 0, 3, 1, 4).unbind()
        values = values.squeeze(2).transpose(1, 2)
        is_cpu_bf16 = queries.is_cpu and queries.dtype == torch.bfloat16
        if cache:
            keys, values = cache.update_layer(layer, keys, values)
        elif is_cpu_bf16 and length <= _MAX_EXPLICIT_ATTENTION_LENGTH:
            return _attend_explicitly(queries, keys, values)
        mask = cache.mask if cache else None
        return functional.scaled_dot_product_attention(
            queries, keys, values, mask, is_causal=mask is None and length > 1
        )


def _attend_explicitly(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Compute causal attention by matrix products: in bf16 on a CPU, twice as fast as fused."""
    batch, _, length, size = queries.shape
    future = queries.new_full((length, length), -torch.inf).triu(1)
    scores = torch.baddbmm(future, queries.flatten(0, 1), keys.flatten(0, 1).mT, alpha=size**-0.5)
    return (scores.softmax(-1) @ values.flatten(0, 1)).unflatten(0, (batch, -1))


class RelativeAttention(nn.Module):
    """Causal attention with a score for each distance, as in Dai et al. (2019), section 3.3."""

    distances: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        angles = _compute_angles(config.context, config.width).flip(0)
        self.register_buffer("distances", torch.cat([angles.sin(), angles.cos()], -1), False)
        self.project = nn.Linear(config.width, config.width, bias=False)
        self.biases = nn.Parameter(torch.zeros(2, config.heads, 1, config.width // config.heads))
        self.dropout = config.dropout

    def forward(self, projected: Tensor, cache: CacheSlots | None, layer: int) -> Tensor:
        """Like `RotaryAttention.forward`, but all cached sequences must have one length."""
        queries, keys, values = (part.transpose(1, 2) for part in projected.unbind(2))
        if cache:
            keys, values = cache.update_layer(layer, keys, values)
        (_, heads, length, size), span = queries.shape, keys.shape[2]
        content_bias, distance_bias = self.biases.to(queries.dtype)
        farthest_first = self.project(self.distances[-span:]).view(span, heads, size)
        scores = (queries + distance_bias) * size**-0.5 @ farthest_first.permute(1, 2, 0)
        # The padded column slides each query's scores from distances onto keys.
        scores = functional.pad(scores, (1, 0)).flatten(2)[..., length:].unflatten(2, (-1, span))
        future = torch.ones(length, span, dtype=torch.bool, device=keys.device)
        return functional.scaled_dot_product_attention(
            queries + content_bias,
            keys,
            values,
            attn_mask=scores.masked_fill(future.triu(span - length + 1), -torch.inf),
            dropout_p=self.dropout if self.training else 0.0,
        )


class Block(nn.Module):
    """A pre-norm block: attention, then a feed-forward network, each with a residual."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, bias = config.width, config.paper
        self.heads = config.heads
        self.attention_norm = nn.LayerNorm(width, elementwise_affine=bias)
        self.project = nn.Linear(width, 3 * width, bias=bias)
        self.attention = RelativeAttention(config) if config.paper else RotaryAttention(config)
        self.merge = nn.Linear(width, width, bias=bias)
        self.network_norm = nn.LayerNorm(width, elementwise_affine=bias)
        self.expand = nn.Linear(width, 4 * width, bias=bias)
        self.activation = nn.GELU() if config.paper else nn.ReLU(inplace=True)
        self.contract = nn.Linear(4 * width, width, bias=bias)
        self.dropout = nn.Dropout(config.dropout)
        for layer in (self.merge, self.contract):
            nn.init.normal_(layer.weight, std=0.02 / (2 * config.layers) ** 0.5)

    def forward(self, hidden: Tensor, cache: CacheSlots | None, layer: int) -> Tensor:
        projected = self.project(self.attention_norm(hidden)).unflatten(-1, (3, self.heads, -1))
        attended = self.attention(projected, cache, layer).transpose(1, 2).flatten(2)
        hidden = hidden + self.dropout(self.merge(attended))
        expanded = self.activation(self.expand(self.network_norm(hidden)))
        return hidden + self.dropout(self.contract(expanded))


class Backbone(nn.Module):
    """Maps (B, L, width) to (B, L, width), each position from itself and those before it."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.dropout = nn.Dropout(config.dropout)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)

    def forward(self, hidden: Tensor, cache: CacheSlots | None = None) -> Tensor:
        hidden = self.dropout(hidden)
        for index, block in enumerate(self.blocks):
            hidden = block(hidden, cache, index)
        return self.norm(hidden)
