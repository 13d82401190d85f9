"""`Generator`: what continuation and infilling require of a view, and its implementations."""

from collections.abc import Callable, Sequence
from typing import Protocol

from ..corpus.windows.primers import Primer
from ..model.music import MusicModel
from ..tokens.piece import Tokens
from ..tokens.views import ViewFamily
from .bars.generator import BarGenerator
from .request import CorpusStatistics, Request
from .rows.generator import RowGenerator
from .spans import ContinuationSpan, InfillResult, InfillSpan
from .splicing import GeneratedEvents


class Generator(Protocol):
    """Samples new events for one `Request`. It never edits a song."""

    def select_primers(self, candidates: Sequence[Primer]) -> list[Primer]:
        """Return one primer for all samples, or one for each, drawn from `candidates`."""

    def select_new_instruments(self, song: Tokens, start: int) -> list[int]:
        """Return the instruments that need a new part before `song` continues at tick `start`."""

    def generate_continuations(self, spans: Sequence[ContinuationSpan]) -> list[GeneratedEvents]:
        """Return the new events of each sample. `spans` has one item per sample."""

    def generate_infills(self, span: InfillSpan) -> InfillResult:
        """Return the new events of each sample. Raise `SettingsError` if the view cannot infill."""


_GENERATORS: dict[ViewFamily, Callable[[MusicModel, Request, CorpusStatistics], Generator]] = {
    ViewFamily.ROWS: RowGenerator,
    ViewFamily.BARS: BarGenerator,
}


def create_generator(
    model: MusicModel, request: Request, statistics: CorpusStatistics
) -> Generator:
    """Return the generator of `model`'s view."""
    return _GENERATORS[model.view.family](model, request, statistics)
