"""`judge_continuations`: continues a corpus's songs, and compares the result with the originals."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..analysis.measures import compute_continuity, compute_range_measures, find_note_range
from ..codec.decode import detokenize
from ..corpus.judging import SetComparison, compare_measures
from ..corpus.overlap import resolve_paths
from ..corpus.paths import escape_path
from ..corpus.store import Corpus, open_pieces
from ..errors import DatasetError, SettingsError, TokenError
from ..io.output_directories import create_output_directory
from ..io.output_files import StrPath
from ..io.progress import ProgressCallback
from ..io.validation import validate_integer
from ..tokens.meters import BarGrid
from ..tokens.piece import Tokens
from ..training.evaluation import ALL_SPLITS
from ..training.known_music import KnownMusic
from .inference import TrainedModel, load_model
from .request import MAX_BARS, SEED_COUNT

_RESERVED_OPTIONS = {"prompt", "prompt_seconds", "seconds", "events", "samples"}
"""Options of `generate` that would change which bars are compared."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ContinuationJudgement(SetComparison):
    """The result of `judge_continuations`. The reference side is the real continuations."""

    split: str
    prompt_bars: int
    bars: int
    note_ratio: float
    """The mean, over songs, of the generated note count divided by the real one."""
    paths: list[str]
    """The songs that were continued, in order."""

    def describe_scope(self) -> str:
        return (
            f"{self.pieces:,} continuations beside the real ones: "
            f"{self.bars} bars after the first {self.prompt_bars}"
        )


class _Song(NamedTuple):
    path: str
    tokens: Tokens


def judge_continuations(
    model: TrainedModel | StrPath,
    src: Any,
    *,
    split: str = "validation",
    songs: int = 100,
    prompt_bars: int = 24,
    bars: int = 16,
    seed: int = 0,
    out: StrPath | None = None,
    force: bool = False,
    device: str = "auto",
    report: ProgressCallback | None = None,
    **options: Any,
) -> ContinuationJudgement:
    """Generate `bars` bars after the first `prompt_bars` of up to `songs` songs of `split`.

    Only the generated bars are measured, against the same bars of the real song. The songs do not
    depend on `seed`, and a smaller `songs` gives a prefix of them.

    `model` is a result of `load_model`, or a run to load on `device`. The songs that it was
    trained on are skipped. `options` go to its `generate`. If `out` is given, each prompt
    and its continuation are written to that directory as a MIDI file.
    """
    songs = validate_integer("songs", songs, 1)
    prompt_bars = validate_integer("prompt_bars", prompt_bars, 1, MAX_BARS)
    bars = validate_integer("bars", bars, 1, MAX_BARS)
    seed = validate_integer("seed", seed, 0, SEED_COUNT - 1)
    if reserved := sorted(_RESERVED_OPTIONS & options.keys()):
        raise SettingsError(f"judge_continuations sets {reserved[0]} itself; use songs and bars")
    if not isinstance(model, TrainedModel):
        model = load_model(model, device=device)
    selected = _select_songs(open_pieces(src), split, model.known_music, songs, prompt_bars, bars)

    generated_measures, real_measures, note_ratios = [], [], []
    with ExitStack() as stack:
        directory = out and stack.enter_context(
            create_output_directory(out, force=force, inputs=resolve_paths(src))
        )
        for index, (path, song) in enumerate(selected):
            song_seed = (seed + index) % SEED_COUNT
            try:
                (piece,) = model.generate(
                    prompt=song, prompt_bars=prompt_bars, bars=bars, seed=song_seed, **options
                )
            except TokenError as error:
                raise TokenError(f"{path}: {error}") from error
            generated_measures.append(_measure_continuation(piece, prompt_bars, bars))
            real_measures.append(_measure_continuation(song, prompt_bars, bars))
            generated_count = _count_notes(piece, prompt_bars, bars)
            note_ratios.append(generated_count / _count_notes(song, prompt_bars, bars))
            if directory:
                name = f"{index + 1:03}-{Path(path).stem[:50]}.mid"
                Path(directory, name).write_bytes(detokenize(piece))
            if report:
                report(index + 1, len(selected))

    song_ids = np.tile(np.arange(len(selected)), 2)
    return ContinuationJudgement(
        **vars(compare_measures(generated_measures, real_measures, song_ids)),
        split=split,
        prompt_bars=prompt_bars,
        bars=bars,
        note_ratio=float(np.mean(note_ratios)),
        paths=[song.path for song in selected],
    )


def _select_songs(
    corpus: Corpus, split: str, known_music: KnownMusic, count: int, prompt_bars: int, bars: int
) -> list[_Song]:
    """Return one piece each of up to `count` unseen songs that can be continued, in fixed order."""
    split_names = list(corpus.splits) if split == ALL_SPLITS else [corpus.split(split).name]
    pieces = corpus.merge_splits(split) if split == ALL_SPLITS else corpus.split(split)
    song_ids = np.concatenate([corpus.songs[name] for name in split_names])
    is_known = np.concatenate([known_music.match_split(corpus, name) for name in split_names])
    if is_known.any():
        _log.info(f"Skipping {is_known.sum():,} pieces whose songs the model was trained on.")

    def iter_usable_indexes() -> Iterator[int]:
        excluded_songs = set(song_ids[is_known].tolist())
        for index in np.random.default_rng(0).permutation(len(pieces)).tolist():
            song_id = song_ids[index]
            if song_id not in excluded_songs and _can_continue(pieces[index], prompt_bars, bars):
                excluded_songs.add(song_id)
                yield index

    indexes = list(islice(iter_usable_indexes(), count))
    scope = f"unseen songs with notes in {prompt_bars} + {bars} bars in the split {split!r}"
    if not indexes:
        raise DatasetError(f"{corpus.name}: has no {scope}; use fewer bars or another split")
    if len(indexes) < count:
        _log.warning(f"{corpus.name}: has only {len(indexes):,} {scope}")
    # Only records have layouts, so these keep their tracks and text events.
    selected_indexes = set(indexes)
    songs = {
        index: _Song(escape_path(record.path), record.tokens)
        for index, record in enumerate(pieces.records())
        if index in selected_indexes
    }
    return [songs[index] for index in indexes]


def _can_continue(song: Tokens, prompt_bars: int, bars: int) -> bool:
    """Return whether the prompt and the continuation average a note a bar, to the last bar."""
    return (
        _count_notes(song, 0, prompt_bars) >= prompt_bars
        and _count_notes(song, prompt_bars, bars) >= bars
        and _count_notes(song, prompt_bars + bars - 1, 1) > 0
    )


def _measure_continuation(song: Tokens, prompt_bars: int, bars: int) -> dict[str, float]:
    """Return the measures of the continuation, and its continuity with as many bars before it."""
    start_tick, stop_tick = _get_tick_range(song, prompt_bars, bars)
    context_tick, _ = _get_tick_range(song, max(prompt_bars - bars, 0), bars)
    measures = compute_range_measures(song, start_tick, stop_tick)
    continuity = compute_continuity(song, context_tick, start_tick, stop_tick)
    return measures._asdict() | continuity._asdict()


def _get_tick_range(song: Tokens, first_bar: int, bar_count: int) -> tuple[int, int]:
    """Return the start and stop ticks of `bar_count` bars from `first_bar`, counted from 0."""
    grid = BarGrid(song.columns(), song.ppq)
    start_tick, stop_tick = grid.get_start_ticks(np.array([first_bar, first_bar + bar_count]))
    return int(start_tick), int(stop_tick)


def _count_notes(song: Tokens, first_bar: int, bar_count: int) -> int:
    notes = song.notes()
    tick_range = _get_tick_range(song, first_bar, bar_count)
    return len(notes[find_note_range(notes, song.ppq, *tick_range)])
