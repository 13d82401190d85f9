"""`load_model`: a trained model for generation, infilling and scoring."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..codec.token_files import load_piece
from ..io.output_files import StrPath
from ..tokens.piece import Tokens
from ..training.checkpoint import Checkpoint, load_checkpoint
from ..training.devices import choose_device, translate_memory_errors
from .continuation import generate
from .infill import fill
from .request import CorpusStatistics
from .scoring import Score, score_piece
from .splicing import GeneratedTokens
from .takes import sample_takes


class TrainedModel:
    """A checkpoint in memory. `network` is its torch module, and `view` the name of its view."""

    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self.network = checkpoint.model.to(choose_device(device, checkpoint.settings.tick_head))
        self.view = checkpoint.settings.view
        self.known_music = checkpoint.known_music
        self._statistics = CorpusStatistics(checkpoint.primers, checkpoint.chord_transitions)

    @property
    def labels(self) -> dict[str, list[str]]:
        """The known values of each label column."""
        return self.network.labels.values

    def fill(self, song: Tokens | StrPath | bytes, **options: Any) -> list[GeneratedTokens]:
        """Return variations of `song`. The `options` are those of `mf fill`."""
        return self._sample_takes(partial(fill, self.network, self._statistics, song), options)

    def generate(self, **options: Any) -> list[GeneratedTokens]:
        """Return new pieces. The `options` are those of `mf generate`."""
        return self._sample_takes(partial(generate, self.network, self._statistics), options)

    def score(self, piece: Tokens | StrPath | bytes) -> Score:
        """Return the code length of `piece`: in total, by position, and for each of its notes."""
        return score_piece(self.network, load_piece(piece))

    def _sample_takes(
        self, sample_batch: Callable[..., list[GeneratedTokens]], options: dict[str, Any]
    ) -> list[GeneratedTokens]:
        with translate_memory_errors("reduce samples"):
            return sample_takes(sample_batch, options, can_vary=self.network.config.controls)


def load_model(run: StrPath, *, device: str = "auto") -> TrainedModel:
    """Load the best model of a run directory, or the model in a checkpoint file."""
    return TrainedModel(load_checkpoint(run), device)
