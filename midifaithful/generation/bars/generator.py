"""`BarGenerator`: continuation and infilling with a model of the bars view."""

from collections.abc import Sequence

import numpy as np

from ...corpus.windows.primers import Primer
from ...errors import SettingsError
from ...model.music import MusicModel
from ...tokens.events import DRUM_KIT
from ...tokens.piece import Tokens
from ...tokens.positions import COLUMNS
from ..controls import CONSTRAINTS
from ..request import MAX_BARS, MAX_EVENTS, CorpusStatistics, Request
from ..spans import ContinuationSpan, InfillResult, InfillSpan
from ..splicing import GeneratedEvents
from ..token_sampler import create_token_sampler
from .articulation import convert_to_events
from .continuation import create_continuation_task, list_channels
from .decoding import TakeDecoder, decode_takes
from .infill import create_infill_task
from .layout import find_instruments
from .planner import Planner, TakePlan
from .task import Task

_MAX_NEW_PITCHED_PARTS = 6
_MIN_OPEN_ENDED_BARS = 16


class BarGenerator:
    """The `Generator` of the bars view. Each take has its own seed and its own plan."""

    def __init__(self, model: MusicModel, request: Request, statistics: CorpusStatistics) -> None:
        self._model, self._request, self._statistics = model, request, statistics
        self._randoms = [np.random.default_rng(seed) for seed in request.list_seeds()]
        self._require_controls(
            [name for name in request.controls.list_given() if name not in CONSTRAINTS]
        )

    def select_primers(self, candidates: Sequence[Primer]) -> list[Primer]:
        """Return a primer for each take."""
        return [candidates[int(random.integers(len(candidates)))] for random in self._randoms]

    def select_new_instruments(self, song: Tokens, start: int) -> list[int]:
        """Return requested instruments that no part of `song` has, or a piano if it has no part."""
        request = self._request
        present = find_instruments(song, start)[list_channels(song)]
        if not request.instruments:
            return [] if len(present) else [0]
        missing = np.setdiff1d(list(request.instruments), present)
        has_drums = request.allowed_instruments[present[present >= DRUM_KIT]].any()
        drums = [] if has_drums else missing[missing >= DRUM_KIT][:1].tolist()
        pitched = missing[missing < DRUM_KIT]
        count = min(len(pitched), _MAX_NEW_PITCHED_PARTS)
        return [*pitched[np.linspace(0, len(pitched) - 1, count).astype(int)].tolist(), *drums]

    def generate_continuations(self, spans: Sequence[ContinuationSpan]) -> list[GeneratedEvents]:
        """Return new events in the existing parts of each span's song."""
        unique_spans = {id(span): span for span in spans}
        tasks = {
            key: create_continuation_task(span, self._request) for key, span in unique_spans.items()
        }
        return self._generate([tasks[id(span)] for span in spans], spans[0].event_count)

    def generate_infills(self, span: InfillSpan) -> InfillResult:
        """Return new events for the rewritten and added parts, conditioned on the later bars."""
        self._require_controls(["roles"] * bool(span.added_roles))
        task, parts_by_channel = create_infill_task(span, self._request)
        return InfillResult(self._generate([task] * self._request.samples, None), parts_by_channel)

    def _require_controls(self, names: list[str]) -> None:
        if names and not self._model.config.controls:
            raise SettingsError(
                f"this model never learned to follow {' or '.join(names)}; fine-tune it with "
                "mf train MUSIC --init RUN -o NEW_RUN, which adds the controls"
            )

    def _generate(self, tasks: Sequence[Task], event_count: int | None) -> list[GeneratedEvents]:
        """Plan and decode a take for each of `tasks`."""
        model, request = self._model, self._request
        planners: dict[tuple[int, int], Planner] = {}

        def create_plan(task: Task, random: np.random.Generator) -> TakePlan:
            """Plan the task's bars or, if it has no end, more than `event_count` needs."""
            bar_count = task.layout.bar_count
            bar_count = _MIN_OPEN_ENDED_BARS if bar_count is None else max(bar_count, 1)
            while True:
                if (key := (id(task), bar_count)) not in planners:
                    planners[key] = Planner(task, request, self._statistics, bar_count)
                take_plan = planners[key].create_plan(random)
                note_count = take_plan.plan.part_bars["note_count"][take_plan.plan.new_slice].sum()
                if note_count >= (event_count or note_count) or bar_count >= MAX_BARS:
                    return take_plan
                bar_count = min(4 * bar_count, MAX_BARS)

        decoders = [
            TakeDecoder(
                model,
                request,
                task,
                create_plan(task, random),
                create_token_sampler(model, request, random),
                event_count or MAX_EVENTS,
            )
            for task, random in zip(tasks, self._randoms, strict=True)
        ]
        decode_takes(model, request, decoders, event_count)
        return [self._collect_events(decoder) for decoder in decoders]

    def _collect_events(self, decoder: TakeDecoder) -> GeneratedEvents:
        task, take_plan = decoder.task, decoder.take_plan
        generated = np.concatenate(decoder.generated).reshape(-1, len(COLUMNS))
        legato_channels = task.layout.channels[np.flatnonzero(take_plan.polyphonies)]
        events = convert_to_events(generated, task, legato_channels)
        return events._replace(chords=take_plan.chords if self._model.config.controls else None)
