"""`RowGenerator`: continuation with a model whose positions are rows."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ...corpus.windows.primers import Primer
from ...errors import SettingsError
from ...io.progress import ProgressCallback
from ...model.music import MusicModel
from ...tokens.events import DRUM_KIT, END, NOTE_OFF, NOTE_ON, TEMPO
from ...tokens.piece import Tokens
from ...tokens.repairs import make_playable
from ...tokens.row_columns import DATA1, DATA2, DELTA_TICKS, EVENT, INSTRUMENT, Rows
from ...tokens.tempo import decode_tempo
from ..request import MAX_EVENTS, CorpusStatistics, Request
from ..spans import ContinuationSpan, InfillResult, InfillSpan
from ..splicing import GeneratedEvents
from ..token_sampler import create_token_sampler
from .constraints import RowConstraints
from .sampler import RowSampler

_MAX_EVENTS_PER_SECOND = 500
_MIN_SECONDS = 0.01

_log = logging.getLogger(__name__)


class RowGenerator:
    """The `Generator` of the row views. All samples of a batch continue the same span."""

    def __init__(self, model: MusicModel, request: Request, statistics: CorpusStatistics) -> None:
        self._model, self._request = model, request
        self._random = np.random.default_rng(request.seed)
        if names := request.controls.list_given():
            raise SettingsError(
                f"{names[0]} needs a model of the bars view, not of the {model.view.name} view; "
                "train with --view bars"
            )

    def select_primers(self, candidates: Sequence[Primer]) -> list[Primer]:
        """Return one primer, because its rows are the prompt that the batch shares."""
        return [candidates[self._random.permutation(len(candidates))[0]]]

    def select_new_instruments(self, song: Tokens, start: int) -> list[int]:
        """Return no instruments, because the model samples each row's channel and instrument."""
        return []

    def generate_infills(self, span: InfillSpan) -> InfillResult:
        """Raise `SettingsError`, because a model of rows is not conditioned on later rows."""
        raise SettingsError(
            f"fill needs a model of the bars view, not of the {self._model.view.name} view; "
            "train with --view bars"
        )

    def generate_continuations(self, spans: Sequence[ContinuationSpan]) -> list[GeneratedEvents]:
        """Return the new events of each sample. All `spans` are the same."""
        span, view, request = spans[0], self._model.view, self._request
        song_tempo_map = span.song.tempo_map()
        start_seconds = float(song_tempo_map.seconds(span.start))
        stop_seconds = np.inf if span.stop is None else float(song_tempo_map.seconds(span.stop))

        viewed = view.apply(span.song)
        view_start = round(float(viewed.tempo_map().ticks(start_seconds)))
        song_rows = viewed.stack()[(viewed.event != END) & (viewed.absolute_ticks() <= view_start)]
        primer_rows = self._make_primer_rows(span.primer or Primer())
        prompt = Tokens.from_stack(np.concatenate((song_rows, primer_rows)), view.ppq)

        token_sampler = create_token_sampler(self._model, request, self._random)
        constraints = RowConstraints(view, token_sampler, request, span.has_fixed_timing)
        constraints.set_prompt(prompt.stack(), view_start - song_rows[:, DELTA_TICKS].sum())
        sampler = RowSampler(self._model, prompt.stack(), request)
        sampled_rows = _sample_rows(
            lambda: sampler.sample_next_rows(constraints),
            prompt,
            span.event_count,
            stop_seconds - prompt.seconds().max(initial=0),
            request.report,
        )

        def convert_to_song_ticks(view_ticks: NDArray[np.int64]) -> NDArray:
            if view.keeps_tempo:
                return view_ticks * span.song.ppq / view.ppq
            return song_tempo_map.ticks(prompt.tempo_map().seconds(view_ticks))

        note_count = (song_rows[:, EVENT] == NOTE_ON).sum()
        control_count = (song_rows[:, EVENT] > NOTE_OFF).sum()
        max_seconds = max(stop_seconds, start_seconds + _MIN_SECONDS)
        samples = []
        for new_rows in sampled_rows:
            rows = np.concatenate((prompt.stack(), new_rows))
            rows = rows[Tokens.from_stack(rows, view.ppq).seconds() <= max_seconds]
            piece = Tokens.from_stack(make_playable(rows, view.ppq, len(prompt)), view.ppq)
            samples.append(
                GeneratedEvents.from_tokens(piece, convert_to_song_ticks, note_count, control_count)
            )
        return samples

    def _make_primer_rows(self, primer: Primer) -> Rows:
        """Return the note-ons of `primer` that are drums or have an allowed pitch."""
        rows = primer.make_note_on_rows()
        is_drum = rows[:, INSTRUMENT] >= DRUM_KIT
        return rows[is_drum | self._request.allowed_pitches[rows[:, DATA1]]]


def _sample_rows(
    sample_next_rows: Callable[[], Rows],
    prompt: Tokens,
    event_count: int | None,
    seconds: float,
    report: ProgressCallback | None,
) -> NDArray[np.int64]:
    """Return (samples, N, 6) new rows: `event_count` of them, or enough to last `seconds`."""
    seconds = max(seconds, _MIN_SECONDS)
    max_count = event_count or min(MAX_EVENTS, int(_MAX_EVENTS_PER_SECOND * (seconds + 1)))
    tempos = prompt.tempo_map().tempos[-1:]  # Microseconds per quarter note, for each sample.
    elapsed_seconds = np.zeros(1)
    steps: list[Rows] = []
    while len(steps) < max_count and elapsed_seconds.min() <= seconds:
        rows = sample_next_rows()
        steps.append(rows)
        elapsed_seconds = elapsed_seconds + rows[:, DELTA_TICKS] * tempos / (prompt.ppq * 1e6)
        new_tempos = decode_tempo(rows[:, DATA1], rows[:, DATA2], 0)
        tempos = np.where(rows[:, EVENT] == TEMPO, new_tempos, tempos)
        if report:
            fraction = max(len(steps) / max_count, min(elapsed_seconds.min() / seconds, 1))
            report(fraction, 1, f"{len(steps):,} events")
    if event_count is None and elapsed_seconds.min() < seconds:
        _log.warning(
            f"stopped after {max_count:,} events, which last only {elapsed_seconds.min():.1f} s"
        )
    return np.stack(steps, axis=1)
