"""The music model: an embedding, the shared backbone, and heads for a view's fields."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from ..tokens.views import get_view
from .backbone import Backbone
from .config import ModelConfig
from .kv_cache import CacheSlots
from .labels import LabelEmbedding
from .networks import create_networks


class MusicModel(nn.Module):
    """Predicts each position from those before it.

    The heads start at the frequencies of the (N, columns) positions in `sample`. `labels` lists the
    values of each label column.
    """

    def __init__(
        self,
        config: ModelConfig,
        sample: Tensor | None = None,
        labels: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        self.view = get_view(config.view)
        names = self.view.columns
        columns = torch.arange(2).repeat(len(names), 1) if sample is None else sample.T.long()
        embedding, fields = create_networks(config, dict(zip(names, columns, strict=True)))
        self.embedding = embedding
        self.backbone = Backbone(config)
        self.fields = fields
        self.labels = LabelEmbedding(labels or {}, config.width)

    def forward(self, rows: Tensor, features: Tensor) -> Tensor:
        """Return the code length of each field of (B, L, columns) `rows`: (B, L, fields) nats."""
        hidden = self.compute_hidden_states(features)
        nats = {}
        for field in self.fields.order:
            value = rows[..., self.view.columns.index(field)].long()
            distribution = self.fields.predict_field(field, hidden, features)
            nats[field] = -distribution.log_prob(value).float()
            hidden = self.fields.condition_on_field(field, hidden, features)
        return torch.stack([nats[field] for field in self.view.fields], -1)

    def compute_hidden_states(self, features: Tensor, cache: CacheSlots | None = None) -> Tensor:
        """Return (B, L, width) hidden states, each of which sees only the positions before it."""
        return self.backbone(self.labels(self.embedding(features), features), cache)

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())
