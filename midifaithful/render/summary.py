"""Text and JSON summaries of pieces, rows and datasets."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..analysis.analyze import analyze
from ..analysis.tables import ROLES
from ..tokens.events import (
    BEND_CENTRE,
    DRUM_KIT,
    FIELDS,
    KEY_SIGNATURE,
    MAX_DENOMINATOR_LOG2,
    TIME_SIGNATURE,
    Event,
)
from ..tokens.meters import BarGrid
from ..tokens.names import (
    get_controller_name,
    get_drum_name,
    get_instrument_name,
    get_key_signature_name,
    get_note_name,
)
from ..tokens.piece import Tokens
from .performance import Curve, resolve_time_range

if TYPE_CHECKING:
    from ..corpus.statistics import Statistics

ROW_COLUMNS = ("row", "seconds", *FIELDS, "meaning")
_MICROSECONDS_PER_MINUTE = 60e6
_ROWS_PER_BATCH = 4096


def format_time(seconds: float, decimals: int = 0) -> str:
    """Return `seconds` in the form "3:07" or "1:03:07"."""
    minutes, remainder = divmod(round(seconds, decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    width = 3 + decimals if decimals else 2
    seconds_text = f"{remainder:0{width}.{decimals}f}"
    return f"{hours}:{minutes:02}:{seconds_text}" if hours else f"{minutes}:{seconds_text}"


def rank_by_count(counts: NDArray[np.int64]) -> list[int]:
    """Return the indexes of the nonzero `counts`, by descending count."""
    return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()


def compute_tempo_curve(tokens: Tokens) -> Curve:
    """Return the tempo in quarter notes per minute, up to the last channel message."""
    tempo_map = tokens.tempo_map()
    seconds = tempo_map.seconds(tempo_map.starts)
    is_effective = (np.diff(seconds, append=np.inf) > 0) & (seconds < max(tokens.duration(), 1e-9))
    bpm = _MICROSECONDS_PER_MINUTE / tempo_map.tempos[is_effective]
    return Curve(np.append(-np.inf, seconds[is_effective][1:]), bpm)


def format_headline(tokens: Tokens, key: str | None) -> str:
    """Return one line with the duration, note count, tempo range, first meter and `key`.

    The file's first key signature follows if it names another key.
    """
    tempos = compute_tempo_curve(tokens).values
    tempo_range = dict.fromkeys(f"{bpm:.0f}" for bpm in (tempos.min(), tempos.max()))
    note_count = len(tokens.notes())
    items = [
        format_time(tokens.duration()),
        f"{note_count:,} note{'s' * (note_count != 1)}",
        f"{' to '.join(tempo_range)} BPM",
    ]
    items += filter(None, (_describe_first_event(tokens, TIME_SIGNATURE), key))
    if (signature := _describe_first_event(tokens, KEY_SIGNATURE)) not in (None, key):
        items.append(f"key signature {signature}")
    return ", ".join(items)


def _describe_first_event(tokens: Tokens, event: int) -> str | None:
    for row in np.flatnonzero(tokens.event == event):
        return _describe_event(event, int(tokens.data1[row]), int(tokens.data2[row]), 0)
    return None


def summarize_piece(tokens: Tokens) -> dict[str, Any]:
    """Return a piece's counts, key, parts and repairs.

    Here a part is an instrument on a channel, and its role is that of most of its notes.
    """
    notes, track_names = tokens.notes(), tokens.track_names
    event_counts = np.bincount(tokens.event, minlength=len(Event)).tolist()
    part_ids = notes.channel * 256 + notes.instrument
    analysis = analyze(tokens)
    roles = analysis.parts.role_index[analysis.parts.find_indexes(notes.track, notes.channel)]

    def summarize_part(part_id: int) -> dict[str, Any]:
        channel, instrument = divmod(part_id, 256)
        tracks = notes.track[part_ids == part_id]
        return {
            "channel": channel,
            "instrument": instrument,
            "name": get_instrument_name(instrument),
            "role": ROLES[np.bincount(roles[part_ids == part_id]).argmax()],
            "notes": len(tracks),
            "tracks": [
                {"number": track + 1, "name": track_names[track]}
                for track in np.unique(tracks).tolist()
            ],
        }

    return {
        "events": len(tokens),
        "notes": len(notes),
        "seconds": tokens.duration(),
        "bars": BarGrid(tokens.columns(), tokens.ppq).count_bars_through(notes.start_tick),
        "ppq": tokens.ppq,
        "key": analysis.key,
        "event_kinds": {event.name: event_counts[event] for event in Event},
        "parts": [summarize_part(part_id) for part_id in np.unique(part_ids).tolist()],
        "repairs": list(tokens.repairs),
    }


def summarize_dataset(statistics: "Statistics", manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Return a dataset's counts, in total and by split. A sliced dataset counts windows."""
    unit = "windows" if "view" in manifest else "pieces"
    splits = {
        name: {
            unit: split.records,
            "hours": split.seconds / 3600,
            "events": split.events,
            "notes": split.notes,
        }
        for name, split in statistics.splits.items()
    }
    totals = {
        key: sum(split[key] for split in splits.values())
        for key in (unit, "hours", "events", "notes")
    }
    return totals | {
        "splits": splits,
        **{key: manifest[key] for key in ("view", "synthetic", "split_method") if key in manifest},
        "songs": statistics.songs,
        "median_seconds": statistics.median_seconds,
        "outliers": [{"path": path, "longest_gap": gap} for path, gap in statistics.outliers],
        "event_kinds": {event.name: int(statistics.event_kinds[event]) for event in Event},
        "instruments": [
            {
                "instrument": instrument,
                "name": get_instrument_name(instrument),
                "notes": int(statistics.instruments[instrument]),
            }
            for instrument in rank_by_count(statistics.instruments)
        ],
        **{
            kind: [[{"split": split, "path": path} for split, path in group] for group in groups]
            for kind, groups in (
                ("duplicates", statistics.duplicates),
                ("versions", statistics.versions),
            )
        },
        "repaired": statistics.repaired,
        "skipped": statistics.skipped,
    }


def find_row_range(tokens: Tokens, start_seconds: float, end_seconds: float | None) -> range:
    """Return the rows in a time range. Without `end_seconds`, they include the `END` row."""
    resolve_time_range(tokens, start_seconds, end_seconds)
    end = np.inf if end_seconds is None else end_seconds
    return range(*np.searchsorted(tokens.seconds(), (start_seconds, end)))


def describe_rows(tokens: Tokens, rows: range) -> Iterator[tuple]:
    """Yield each of `rows` as `ROW_COLUMNS`: index, seconds, the six fields, and a description."""
    seconds = tokens.seconds()
    tempo_map = tokens.tempo_map()
    tempo_by_row = dict(zip(tempo_map.rows.tolist(), tempo_map.tempos.tolist(), strict=True))
    for batch_start in range(rows.start, rows.stop, _ROWS_PER_BATCH):
        batch = slice(batch_start, min(batch_start + _ROWS_PER_BATCH, rows.stop))
        columns = (column[batch].tolist() for column in (seconds, *tokens.columns()))
        for row, (time, *fields) in enumerate(zip(*columns, strict=True), batch_start):
            event, data1, data2, _, instrument, _ = fields
            if row in tempo_by_row:
                description = f"{_MICROSECONDS_PER_MINUTE / tempo_by_row[row]:.6g} BPM"
            else:
                description = _describe_event(event, data1, data2, instrument)
            yield row, time, *fields, description


@lru_cache(maxsize=2**16)
def _describe_event(event: int, data1: int, data2: int, instrument: int) -> str:
    """Return a description of a row's fields, such as "A4, Flute"."""
    key = get_drum_name(data1) if instrument >= DRUM_KIT else get_note_name(data1)
    match event:
        case Event.NOTE_ON | Event.NOTE_OFF | Event.POLYTOUCH:
            return f"{key}, {get_instrument_name(instrument)}"
        case Event.PITCH_BEND:
            return f"bend {(data2 << 7 | data1) - BEND_CENTRE:+} of {BEND_CENTRE}"
        case Event.CHANNEL_PRESSURE:
            return f"pressure {data1}"
        case Event.CONTROL_CHANGE:
            return f"{get_controller_name(data1)} = {data2}"
        case Event.PROGRAM_CHANGE:
            return get_instrument_name(instrument & DRUM_KIT | data1)
        case Event.TIME_SIGNATURE if data1 and data2 <= MAX_DENOMINATOR_LOG2:
            return f"{data1}/{2**data2}"
        case Event.KEY_SIGNATURE if data1 <= 14 and data2 <= 1:
            return get_key_signature_name(data1 - 7, bool(data2))
        case Event.TEMPO_FINE | Event.END:
            return ""
    return "impossible, and ignored"
