"""The input embedding and the field heads of each family of views."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor, nn

from ..tokens.views import ViewFamily, get_view
from .bars.networks import create_bar_networks
from .config import ModelConfig
from .feature_schema import FeatureSchema
from .rows.fields import create_row_networks


class FieldDistribution(Protocol):
    """A normalised distribution over one field's values, for each position of a batch."""

    def log_prob(self, value: Tensor) -> Tensor: ...


class FieldHeads(Protocol):
    """A torch module that predicts a position's fields, each given those before it in `order`."""

    @property
    def order(self) -> tuple[str, ...]: ...

    @property
    def feature_schema(self) -> FeatureSchema: ...

    def predict_field(self, field: str, hidden: Tensor, features: Tensor) -> FieldDistribution:
        """Return the distribution of `field`, from `hidden` conditioned on the fields before it."""

    def condition_on_field(self, field: str, hidden: Tensor, features: Tensor) -> Tensor:
        """Return (B, L, width) `hidden` plus the features that the value of `field` determines."""

    def list_hidden_matrices(self) -> list[nn.Parameter]:
        """Return the weights that are optimized like the transformer blocks' matrices."""


_FACTORIES: dict[
    ViewFamily, Callable[[ModelConfig, dict[str, Tensor]], tuple[nn.Module, FieldHeads]]
] = {
    ViewFamily.ROWS: create_row_networks,
    ViewFamily.BARS: create_bar_networks,
}


def create_networks(config: ModelConfig, sample: dict[str, Tensor]) -> tuple[nn.Module, FieldHeads]:
    """Return the embedding and the heads, initialised to the frequencies in `sample`'s columns."""
    return _FACTORIES[get_view(config.view).family](config, sample)
