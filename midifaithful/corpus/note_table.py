"""`write_notes`: a table with one row for each note of a corpus."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..analysis.analyze import analyze
from ..errors import SettingsError
from ..io.output_files import StrPath, check_outputs
from ..io.progress import ProgressCallback
from ..io.table_writer import CSV, get_table_format, write_tables
from ..tokens.meters import BarGrid
from ..tokens.piece import Tokens
from .paths import escape_path, normalize_source_paths
from .pieces import map_pieces
from .store.manifest import check_outside_datasets

_FORMULA_START = re.compile("[\\s=+\\-@\uff1d\uff0b\uff0d\uff20]")
"""The characters, ASCII and full-width, with which a spreadsheet's formula can start."""


class NoteScores(Protocol):
    """Bits for each of a piece's `tokens.notes()`."""

    @property
    def note_bits(self) -> NDArray[np.float32]: ...

    @property
    def pitch_bits(self) -> NDArray[np.float32]: ...


@runtime_checkable
class NoteScorer(Protocol):
    """What the note table needs of a model from `load_model`."""

    def score(self, piece: Tokens) -> NoteScores: ...


class NoteTableSize(NamedTuple):
    """The number of pieces that were read, and of rows that were written."""

    pieces: int
    notes: int


def write_notes(
    src: Any,
    out: StrPath,
    *,
    model: NoteScorer | None = None,
    force: bool = False,
    report: ProgressCallback | None = None,
) -> NoteTableSize:
    """Write a row for each note of `src` to `out`, a `.parquet` or `.csv` file, as a stream.

    `src` is MIDI files, directories, archives, datasets, or a list of `Tokens`. A `model` from
    `load_model` adds the columns `bits` and `pitch_bits`. Unreadable files are skipped and logged.
    """
    if model is not None and not isinstance(model, NoteScorer):
        raise SettingsError(f"model must be a result of load_model, not {type(model).__name__}")
    is_csv = get_table_format(out) == CSV
    check_outputs(out, inputs=_list_input_paths(src), force=force)
    check_outside_datasets(out)
    piece_count = note_count = 0
    finished_fraction = 0.0

    def record_batch(batch_number: float, batch_count: float, _detail: str = "") -> None:
        # `map_pieces` reports a batch once it is read, which is before its pieces are processed.
        nonlocal finished_fraction
        finished_fraction = (batch_number - 1) / batch_count

    def iter_tables() -> Iterator[pa.Table]:
        nonlocal piece_count, note_count
        # Only tokens are prefetched: a piece's table is several times as large.
        for path, tokens in map_pieces(lambda *piece: piece, src, None, record_batch):
            table = _build_piece_table(_format_path(path, is_csv=is_csv), tokens, model)
            piece_count += 1
            note_count += len(table)
            if report:
                report(finished_fraction, 1, f"{piece_count:,} pieces, {note_count:,} notes")
            yield table

    empty_piece = Tokens.from_stack(np.zeros((0, 6), np.int64))
    schema = _build_piece_table("", empty_piece, model).schema
    write_tables(iter_tables(), schema, out, force=force)
    return NoteTableSize(piece_count, note_count)


def _list_input_paths(src: Any) -> list[str]:
    """Return the paths in `src`. Music that is already in memory has none."""
    try:
        return normalize_source_paths(src)
    except SettingsError:
        return []


def _format_path(path: str, *, is_csv: bool) -> str:
    """Return `path` as valid Unicode. In CSV, `./` keeps it from being read as a formula."""
    text = escape_path(path)
    return f"./{text}" if is_csv and _FORMULA_START.match(text) else text


def _build_piece_table(path: str, tokens: Tokens, model: NoteScorer | None) -> pa.Table:
    """Return the rows of one piece, in the order of `tokens.notes()`."""
    notes = tokens.notes()
    bars, beats = _locate_in_bars(tokens, notes.start_tick)
    chords = analyze(tokens).chords
    chord_indexes = chords.find_indexes(notes.start_tick)
    # A dictionary array stores the path once, however many notes the piece has.
    paths = pa.DictionaryArray.from_arrays(np.zeros(len(notes), np.int32), pa.array([path]))
    columns = {
        "path": paths,
        "row": notes.row,
        **notes.to_dict(),
        "bar": bars + 1,
        "beat": beats + 1,
        "chord": pa.array(chords.symbol.tolist(), pa.string()).take(
            pa.array(chord_indexes, mask=chord_indexes < 0)
        ),
    }
    if model is not None and len(notes):
        score = model.score(tokens)
        columns |= {"bits": score.note_bits, "pitch_bits": score.pitch_bits}
    elif model is not None:
        columns |= dict.fromkeys(("bits", "pitch_bits"), np.empty(0, np.float32))
    return pa.table(columns)


def _locate_in_bars(
    tokens: Tokens, ticks: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return the bar index of each of `ticks`, and its offset in beats of the meter's unit."""
    grid = BarGrid(tokens.columns(), tokens.ppq)
    bars = grid.find_bars(ticks)
    distinct_bars, bar_ranks = np.unique(bars, return_inverse=True)
    denominators = np.array([2 ** grid.get_meter(bar)[1] for bar in distinct_bars.tolist()])
    whole_notes = (ticks - grid.get_start_ticks(bars)) / (4 * tokens.ppq)
    return bars, whole_notes * denominators[bar_ranks]
