"""`generate`: continues a prompt, or a primer from the training data."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from ..codec.decode import ensure_layout
from ..codec.editing import edit_and_mark
from ..codec.token_files import load_piece
from ..corpus.windows.primers import Primer
from ..errors import SettingsError
from ..io.output_files import StrPath
from ..io.validation import format_value, validate_integer, validate_number
from ..model.music import MusicModel
from ..tokens.events import KEY_SIGNATURE, TEMPO, TEMPO_FINE, TIME_SIGNATURE
from ..tokens.meters import BarGrid
from ..tokens.piece import Tokens
from ..tokens.row_columns import CHANNEL, COLUMN_COUNT, DELTA_TICKS, EVENT, INSTRUMENT, Rows
from ..tokens.tempo import make_tempo_rows
from .channel_state import find_muted_channels, restore_channel_state, restore_master_volume
from .generators import create_generator
from .new_parts import add_parts
from .request import MAX_BARS, MAX_EVENTS, CorpusStatistics, Request
from .spans import ContinuationSpan
from .splicing import GeneratedEvents, GeneratedTokens, splice_events

DEFAULT_SECONDS = 30
_MAX_CLOSING_REST_SECONDS = 30
"""A longer rest is ignored, because some files put their end hours after the last note."""
_MICROSECONDS_PER_MINUTE = 60e6
_LENGTH_VALIDATORS: dict[str, Callable[[str, Any], float]] = {
    "events": partial(validate_integer, low=1, high=MAX_EVENTS),
    "seconds": partial(validate_number, low=0.01, high=36_000),
    "bars": partial(validate_integer, low=1, high=MAX_BARS),
    "prompt_seconds": partial(validate_number, low=0, high=10**9),
    "prompt_bars": partial(validate_integer, low=0, high=10**9),
}


def generate(
    model: MusicModel,
    statistics: CorpusStatistics,
    *,
    prompt: Tokens | StrPath | bytes | None = None,
    prompt_seconds: float | None = None,
    prompt_bars: int | None = None,
    events: int | None = None,
    seconds: float | None = None,
    bars: int | None = None,
    tempo: float | None = None,
    meter: str | None = None,
    **options: Any,
) -> list[GeneratedTokens]:
    """Return continuations of `prompt`, or else of primers. See `Request` for `options`.

    One of `events`, `seconds` and `bars` sets the length of the new music. `tempo`, in quarter
    notes per minute, and `meter`, such as "3/4", apply from its start.
    """
    request = Request.from_options(options)
    if request.controls.keep:
        raise SettingsError("keep needs notes to keep, so it belongs to fill")
    needs_whole_bars = request.controls.ending or request.controls.loop
    if needs_whole_bars and events is not None:
        raise SettingsError("an ending or a loop needs a length in bars or seconds, not in events")
    length = _validate_length("length", events=events, seconds=seconds, bars=bars)
    length = length or {"seconds": DEFAULT_SECONDS}
    prompt_length = _validate_length(
        "length of the prompt", prompt_seconds=prompt_seconds, prompt_bars=prompt_bars
    )
    if prompt is None and prompt_length:
        raise SettingsError(f"{next(iter(prompt_length))} needs a prompt")
    timing_rows = _make_timing_rows(tempo, meter)
    if len(timing_rows) and not model.view.keeps_tempo:
        raise SettingsError(
            f"the {model.view.name} view has no beats, so its models take no tempo or meter"
        )
    generator = create_generator(model, request, statistics)

    def prepare_span(song: Tokens, start: int, primer: Primer | None) -> ContinuationSpan:
        """Give `song` its timing and new parts at the tick `start`, and return the span."""
        song, start = _apply_timing(song, start, timing_rows)
        instruments = generator.select_new_instruments(song, start)
        song, added_parts = add_parts(restore_master_volume(song, start), instruments, start)
        stop = _compute_stop_tick(song, start, length.get("bars"), length.get("seconds"))
        return ContinuationSpan(
            song,
            start,
            stop=_round_up_to_bar(song, stop) if stop and needs_whole_bars else stop,
            event_count=length.get("events"),
            has_fixed_timing="bars" in length or len(timing_rows) > 0,
            primer=primer,
            added_parts=added_parts,
        )

    if prompt is not None:
        song, start = _truncate_prompt(load_piece(prompt), **prompt_length)
        spans = [prepare_span(song, start, None)]
    else:
        # Setup rows are so rare in training that a model generates them badly, so they are copied.
        spans = []
        for primer in generator.select_primers(
            _select_matching_primers(model, statistics.primers, request)
        ):
            primer = _filter_primer(primer, request)
            song = ensure_layout(Tokens.from_stack(primer.setup_rows, model.view.ppq))
            spans.append(prepare_span(song, 0, primer))
    spans *= request.samples // len(spans)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(request.seed)
        samples = generator.generate_continuations(spans)
    return [_splice_continuation(span, sample) for span, sample in zip(spans, samples, strict=True)]


def _validate_length(description: str, **alternatives: float | None) -> dict[str, Any]:
    """Return the one of `alternatives` that is not None, validated, or an empty dict."""
    given = {name: value for name, value in alternatives.items() if value is not None}
    if len(given) > 1:
        raise SettingsError(f"give one {description}, not {' and '.join(given)}")
    return {name: _LENGTH_VALIDATORS[name](name, value) for name, value in given.items()}


def _make_timing_rows(tempo: float | None, meter: str | None) -> Rows:
    """Return the rows that set `tempo` and `meter`, each of which may be None."""
    rows = []
    if tempo is not None:
        quarters_per_minute = validate_number("tempo", tempo, 4, 1000)
        rows = make_tempo_rows(round(_MICROSECONDS_PER_MINUTE / quarters_per_minute))
    if meter is not None:
        match = re.fullmatch(r"\s*([1-9][0-9]?)\s*/\s*(1|2|4|8|16|32)\s*", str(meter))
        if not match:
            raise SettingsError(f"meter is {format_value(meter)}; write it as 3/4 or 6/8")
        log2_denominator = int(match[2]).bit_length() - 1
        rows.append([TIME_SIGNATURE, int(match[1]), log2_denominator, 0, 0, 0])
    return np.array(rows, np.int64).reshape(-1, COLUMN_COUNT)


def _truncate_prompt(
    song: Tokens, prompt_seconds: float | None = None, prompt_bars: int | None = None
) -> tuple[Tokens, int]:
    """Return `song` cut to the given length, and the tick at which its continuation starts.

    A note that starts before the cut keeps its full length.
    """
    song = ensure_layout(song)
    ticks = song.absolute_ticks()
    end_tick = int(ticks[-1])
    if song.seconds()[-1] - song.duration() > _MAX_CLOSING_REST_SECONDS:
        end_tick = int(ticks[song.event < TEMPO].max(initial=0))
    cut_tick = end_tick
    if prompt_seconds is not None:
        # The tolerance keeps a rounding error from adding a tick.
        cut_tick = min(int(np.ceil(song.tempo_map().ticks(prompt_seconds) - 1e-6)), end_tick)
    elif prompt_bars is not None:
        cut_tick = int(BarGrid(song.columns(), song.ppq).get_start_ticks(prompt_bars))
        if cut_tick >= end_tick:  # The remainder of the song's last bar counts as a rest.
            return song, min(cut_tick, _round_up_to_bar(song, end_tick))
    if cut_tick == end_tick:
        return song, end_tick
    notes = song.notes()
    is_removed = ticks >= max(cut_tick, 1)  # The setup at tick 0 always stays.
    is_removed[notes.row] = notes.start_tick >= cut_tick
    is_removed[notes.end_row[notes.released]] = is_removed[notes.row[notes.released]]
    return edit_and_mark(song, is_removed, None, cut=cut_tick)[0], cut_tick


def _select_matching_primers(
    model: MusicModel, primers: Sequence[Primer], request: Request
) -> list[Primer]:
    """Return the primers that match the most requested labels, or one empty primer."""
    requested = model.labels.encode_requested(request.labels)
    match_counts = [
        ((primer.label_classes == requested) & (requested > 0)).sum() for primer in primers
    ]
    max_count = max(match_counts, default=0)
    return [
        primer for primer, count in zip(primers, match_counts, strict=True) if count == max_count
    ] or [Primer()]


def _filter_primer(primer: Primer, request: Request) -> Primer:
    """Return `primer` without the channels whose instruments `request` does not allow."""
    rows, notes, arrangement = primer.setup_rows, primer.notes, primer.arrangement
    allowed = request.allowed_instruments
    excluded_channels = np.concatenate(
        [table["channel"][~allowed[table["instrument"]]] for table in (notes, arrangement)]
    )
    is_allowed = allowed[rows[:, INSTRUMENT]] & ~np.isin(rows[:, CHANNEL], excluded_channels)
    is_global = rows[:, EVENT] >= TEMPO
    is_replaced = (rows[:, EVENT] == KEY_SIGNATURE) & (request.controls.key is not None)
    return primer._replace(
        setup_rows=rows[(is_global | is_allowed) & ~is_replaced],
        notes=notes[~np.isin(notes["channel"], excluded_channels)],
        arrangement=arrangement[~np.isin(arrangement["channel"], excluded_channels)],
    )


def _apply_timing(song: Tokens, start: int, timing_rows: Rows) -> tuple[Tokens, int]:
    """Return `song` with `timing_rows` in force from the tick `start`, and that tick.

    If the rows set a meter, `start` first moves to the next bar line.
    """
    if not len(timing_rows):
        return song, start
    replaced_events = timing_rows[:, EVENT].tolist()
    if TIME_SIGNATURE in replaced_events:
        start = _round_up_to_bar(song, start)
    if TEMPO in replaced_events:
        replaced_events.append(TEMPO_FINE)
    rows = timing_rows.copy()
    rows[0, DELTA_TICKS] = start
    is_replaced = np.isin(song.event, replaced_events) & (song.absolute_ticks() >= start)
    return song.edit(remove=is_replaced, add=rows), start


def _round_up_to_bar(song: Tokens, tick: int) -> int:
    """Return the tick of the first bar line at or after `tick`."""
    bar_grid = BarGrid(song.columns(), song.ppq)
    return int(bar_grid.get_start_ticks(bar_grid.find_bars(tick - 1) + 1)) if tick else 0


def _compute_stop_tick(
    song: Tokens, start: int, bar_count: int | None, seconds: float | None
) -> int | None:
    """Return the tick `bar_count` bars or `seconds` after `start`, or None if both are None.

    If `start` is inside a bar, the remainder of that bar is additional to `bar_count`.
    """
    if bar_count is not None:
        bar_grid = BarGrid(song.columns(), song.ppq)
        first_bar = bar_grid.find_bars(_round_up_to_bar(song, start))
        return int(bar_grid.get_start_ticks(first_bar + bar_count))
    if seconds is not None:
        tempo_map = song.tempo_map()
        return max(round(float(tempo_map.ticks(tempo_map.seconds(start) + seconds))), start + 1)
    return None


def _splice_continuation(span: ContinuationSpan, sample: GeneratedEvents) -> GeneratedTokens:
    """Return the song of `span`, followed by `sample`."""
    song, start = span.song, span.start
    # `span.stop` was computed from the song's tempo, so it does not hold if the sample changes it.
    stop = None if TEMPO in sample.controls[:, EVENT] else span.stop
    channels = {channel: channel for channel in np.unique(sample.note_ons[:, CHANNEL]).tolist()}
    audible_from = dict.fromkeys(channels.keys() - find_muted_channels(song), start)
    sample = restore_channel_state(song, sample, start, None, channels, audible_from)
    return splice_events(
        song,
        song.notes(),
        sample,
        start,
        stop,
        parts_by_channel={part.channel: part for part in span.added_parts},
        added_parts=span.added_parts,
        ends_song=True,
    )
