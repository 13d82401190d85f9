"""Cross-validates every model on the same folds and the same notes."""

import logging
import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from ...errors import DatasetError, SettingsError
from ...io.progress import ProgressCallback
from ...io.validation import validate_integer, validate_integers
from .best import BestModel
from .folds import (
    PITCH_COUNT,
    Melody,
    MelodyGroup,
    Predictor,
    flatten_groups,
    group_copies,
    hold_out_fold,
    split_into_folds,
)
from .fusion import Variant, fit_fusion
from .ngram import NGram
from .results import BEST, NGRAM, Result, Study, list_paper_tables

CONTEXTS = tuple(range(2, 10))
MAX_CONTEXT = 32
_NGRAM_CONTEXTS = range(13)
_log = logging.getLogger(__name__)


class _Job(NamedTuple):
    """One model at one context. The best model has no context: it reads the melody so far."""

    model: Variant | str
    context: int | None

    @property
    def cost(self) -> int:
        """The job's approximate relative duration, for the progress estimate."""
        if self.context is None:
            return 80
        return 1 if self.model == NGRAM else 6 + 2 * self.context


def study_intervals(
    melodies: Sequence[ArrayLike],
    *,
    contexts: Sequence[int] = CONTEXTS,
    best: bool = False,
    cell: str = "lstm",
    folds: int = 5,
    seed: int = 0,
    workers: int = 1,
    report: ProgressCallback | None = None,
) -> Study:
    """Cross-validate the published models, or with `best` the best model, beside the baselines.

    Each of `melodies` is a sequence of MIDI pitches. Each of `contexts` is a number of preceding
    notes from which a model predicts the next pitch, and `cell` is the type of recurrent cell.
    `workers` above 1 starts processes, so a script then needs its `__main__` guard.
    """
    contexts, seed = validate_contexts(contexts), validate_integer("seed", seed)
    workers = validate_integer("workers", workers)
    tables = list_paper_tables(cell)
    groups = group_copies(map(_validate_melody, melodies))
    partitions = split_into_folds(
        groups, _limit_fold_count(folds, len(groups), len(melodies)), seed
    )

    variants = dict.fromkeys(variant for columns in tables.values() for variant in columns)
    networks = [Variant("one-hot", cell=cell)] if best else list(variants)
    jobs = [_Job(BEST, None)] if best else []
    jobs += [_Job(variant, context) for context in contexts for variant in networks]
    jobs += [_Job(NGRAM, context) for context in sorted({*contexts, *_NGRAM_CONTEXTS})]
    tasks = [(job, fold) for job in jobs for fold in range(len(partitions))]
    cumulative_costs = np.cumsum([job.cost for job, _ in tasks]).tolist()
    totals = []
    for index, total in enumerate(_map_tasks(partial(_run_task, partitions, seed), tasks, workers)):
        totals.append(total)
        if report is not None:
            report(cumulative_costs[index], cumulative_costs[-1])

    results = [
        Result.from_totals(str(job.model), job.context, by_fold)
        for job, by_fold in zip(jobs, np.reshape(totals, (len(jobs), -1, 3)), strict=True)
    ]
    return Study(
        melodies=len(melodies),
        distinct=len(groups),
        notes=sum(map(len, flatten_groups(groups))),
        folds=len(partitions),
        cell=cell,
        results=[result for result in results if result.context in (*contexts, None)],
        best_ngram=min(
            (result for result in results if result.model == NGRAM), key=lambda result: result.bits
        ),
    )


def validate_contexts(contexts: Sequence[int]) -> list[int]:
    """Return `contexts` sorted and unique. Raise `SettingsError` if one is out of range."""
    contexts = validate_integers("the contexts", contexts)
    if not contexts or not 2 <= min(contexts) <= max(contexts) <= MAX_CONTEXT:
        raise SettingsError(f"a context is 2 to {MAX_CONTEXT} notes; got {contexts}")
    return sorted(set(contexts))


def score_predictor(predict: Predictor, melodies: Sequence[Melody]) -> NDArray[np.float64]:
    """Return totals over all notes of `melodies`: bits, correct predictions and note count."""
    totals = np.zeros(3)
    for melody in melodies:
        distributions = predict(melody)  # (note, pitch)
        probabilities = distributions[np.arange(len(melody)), melody].astype(np.float64)
        correct_count = (distributions.argmax(1) == melody).sum()
        totals += -np.log2(probabilities).sum(), correct_count, len(melody)
    return totals


def _validate_melody(pitches: ArrayLike) -> Melody:
    """Return `pitches` as int64. Raise `DatasetError` unless they are one or more MIDI pitches."""
    melody = np.asarray(pitches)
    if melody.ndim != 1 or not len(melody) or not np.isin(melody, range(PITCH_COUNT)).all():
        raise DatasetError(f"a melody is one or more pitches from 0 to 127, not {pitches!r:.60}")
    return melody.astype(np.int64)


def _limit_fold_count(folds: int, group_count: int, melody_count: int) -> int:
    """Return `folds`, reduced to `group_count` if there are fewer distinct melodies."""
    folds = validate_integer("folds", folds, 2)
    if group_count < 2:
        detail = (
            f"all {melody_count:,} are copies of one"
            if melody_count > 1
            else f"there is {melody_count}"
        )
        raise DatasetError(f"cross-validation needs at least 2 different melodies, and {detail}")
    if group_count < folds:
        _log.warning(
            f"only {group_count} different melodies, so {group_count} folds and noisy results"
        )
    return min(folds, group_count)


def _run_task(
    partitions: list[list[MelodyGroup]], seed: int, task: tuple[_Job, int]
) -> NDArray[np.float64]:
    """Train the task's model without its fold, and return `score_predictor` on that fold."""
    (model, context), fold = task
    training, test = hold_out_fold(partitions, fold)
    predict: Predictor
    if context is None:
        predict = BestModel(training, seed + fold)
    elif isinstance(model, Variant):
        predict = fit_fusion(training, model, context, seed + fold).predict
    else:
        predict = NGram(training, context)
    return score_predictor(predict, flatten_groups(test))


def _map_tasks(run: Callable[..., NDArray], tasks: Sequence, workers: int) -> Iterator[NDArray]:
    """Map `run` over `tasks` in order, on `workers` processes.

    Each process uses one thread, because these models are too small to gain from more.
    """
    if workers == 1:
        yield from map(run, tasks)
        return
    with multiprocessing.get_context("spawn").Pool(workers, _initialize_worker) as pool:
        yield from pool.imap(run, tasks)


def _initialize_worker() -> None:
    """Make this pool process ignore SIGINT and use one torch thread."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C the parent ends the pool.
    torch.set_num_threads(1)
