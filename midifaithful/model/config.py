"""`ModelConfig`: a model's architecture. A checkpoint stores it beside the weights."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The sizes and options of a `MusicModel`."""

    layers: int
    heads: int
    width: int
    context: int
    """The maximum number of positions that attention sees."""
    dropout: float = 0.0
    paper: bool = False
    """The published model: relative attention, plain embeddings and independent fields."""
    tick_head: str = "chained"
    activation: str | None = None
    relations: bool = True
    view: str = "full"
    controls: bool = False
    """Whether a model of the `bars` view reads the controls of a plan."""
