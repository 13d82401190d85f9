"""Per-file metadata and declared splits, from a table or from a source dataset."""

import logging
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...errors import DatasetError, MidiError, SettingsError
from ...io.output_files import StrPath
from ...io.tables import MISSING_NUMBER, Table, parse_table, read_table
from ..split_names import SPLIT_INDEXES, UNDECLARED
from ..store.shards import resolve_column_names
from .matching import FileMatcher, RowsByFile
from .source import Source

_MAX_MAESTRO_TABLE_BYTES = 4 << 20
_MAESTRO_RENAMES = {"canonical_composer": "composer", "canonical_title": "title"}
_SPLIT_CELLS = {**SPLIT_INDEXES, "": UNDECLARED}
_INTEGER = re.compile(r"0|-?[1-9]\d{0,14}", re.ASCII)
_OPTIONAL_DECIMAL = re.compile(rf"({_INTEGER.pattern}|-0)(\.\d+)?([eE][-+]?\d\d?)?|", re.ASCII)
_log = logging.getLogger(__name__)


@dataclass
class Metadata:
    """The declared split index and the row of metadata of each file, by file name."""

    splits: dict[str, int] = field(default_factory=dict)
    rows: dict[str, dict[str, Any]] = field(default_factory=dict)
    empty_row: dict[str, Any] = field(default_factory=dict)
    """The value of each column for a file that has no row: "" or NaN."""

    def get_row(self, name: str) -> dict[str, Any]:
        """Return the value of each metadata column for the file `name`."""
        return self.rows.get(name, self.empty_row)


def read_metadata(
    source: Source,
    table_path: StrPath | None = None,
    *,
    file_columns: Sequence[str] = (),
    split_column: str | None = None,
    with_splits: bool = True,
    label_columns: Mapping[str, Mapping[str, str]] = {},
) -> Metadata:
    """Match the table at `table_path`, or else MAESTRO's tables in `source`, to the files.

    A table's values are merged into the metadata of the pieces that come from a dataset.
    `label_columns` has further columns, each as the cell of every file.
    """
    splits: dict[str, int] = {}
    rows = {
        name: _format_row(piece.metadata)
        for name, piece in source.stored_pieces.items()
        if piece.metadata
    }
    matched_names: set[str] = set()
    for table, table_directory in _iter_tables(source, table_path):
        matcher = FileMatcher(source.names, source.path, table_directory, source.are_identical)
        if names_in_header := matcher.find_files_in_header(table):
            raise DatasetError(
                f"{table.name}: {names_in_header[0]} is in the header line; "
                "begin with a line that names every column"
            )
        matches = matcher.match_table(table, file_columns)
        if not matches and table_path is not None:
            raise _make_no_match_error(table, source, file_columns)
        column = _find_split_column(table, matches, split_column) if with_splits else None
        if column:
            splits |= _read_declared_splits(table, column, matches)
        renames = _rename_columns([name for name in table.columns if name != column], table.name)
        for name, (first_row, *_) in matches.items():
            cells = zip(table.columns, table.rows[first_row], strict=True)
            row = {renames[heading]: cell for heading, cell in cells if heading in renames}
            rows[name] = rows.get(name, {}) | row
        matched_names |= matches.keys()
        _log_matches(table, matches, column)
    if matched_names and (unmatched_count := len(source.entries) - len(matched_names)):
        _log.warning(f"{source.path}: {unmatched_count:,} files have no row in the table")
    _add_label_columns(rows, label_columns)
    empty_row = _convert_numeric_columns(rows, has_missing_rows=len(rows) < len(source.entries))
    # Every shard must have its columns in the same order.
    return Metadata(splits, {name: empty_row | row for name, row in rows.items()}, empty_row)


def _iter_tables(source: Source, table_path: StrPath | None) -> Iterator[tuple[Table, str]]:
    """Yield each table, with the directory inside `source` that its paths are relative to."""
    if table_path is not None:
        directory = os.path.relpath(os.path.dirname(os.path.abspath(table_path)), source.path)
        yield read_table(table_path), "" if directory.startswith(".") else f"{directory}/"
        return
    for name in sorted(source.tables):  # A later MAESTRO version overrides an earlier one.
        if source.tables[name].size > _MAX_MAESTRO_TABLE_BYTES:
            _log.warning(f"skipped {name}: it is far larger than MAESTRO's table")
            continue
        try:
            table = parse_table(source.read(name), name)
        except MidiError as error:
            raise DatasetError(f"{source.path}: {error}") from error
        if table.find_column_name("midi_filename"):
            yield table, name[: name.rfind("/") + 1]


def _make_no_match_error(table: Table, source: Source, columns: Sequence[str]) -> DatasetError:
    """Return an error that shows the first row's most path-like cell beside a real file name."""
    cells = dict(zip(table.columns, table.rows[0], strict=True)) if table.rows else {}
    candidates = [
        column for column in cells if not columns or column == table.find_column_name(columns[0])
    ]
    example = "it has no rows"
    if candidates:
        column = max(candidates, key=lambda name: (".mid" in cells[name].lower(), len(cells[name])))
        example = f"{column!r} holds {cells[column]!r}"
    return DatasetError(
        f"{table.name}: no column names the files of {source.path}: {example}, "
        f"and a file is {source.names[0]}"
    )


def _log_matches(table: Table, matches: RowsByFile, split_column: str | None) -> None:
    content = "metadata, but no split,"
    if split_column:
        content = f"splits from {split_column!r}, and metadata,"
    message = f"{table.name}: {content} for {len(matches):,} files"
    if unmatched_count := len(table.rows) - len(_list_matched_rows(matches)):
        message += f"; {unmatched_count:,} rows have no file"
    if repeated_count := sum(len(rows) > 1 for rows in matches.values()):
        message += f"; {repeated_count:,} files have several rows, and take the first"
    _log.info(message)


def _list_matched_rows(matches: RowsByFile) -> list[int]:
    return sorted({row for rows in matches.values() for row in rows})


def _rename_columns(columns: list[str], table_name: str) -> dict[str, str]:
    """Return the name in the dataset of each of a table's `columns`."""
    existing = {column.casefold() for column in columns}
    renames = {old: new for old, new in _MAESTRO_RENAMES.items() if new not in existing}
    new_names = resolve_column_names(
        [renames.get(column, column) for column in columns], table_name
    )
    return dict(zip(columns, new_names, strict=True))


def _find_split_column(table: Table, matches: RowsByFile, requested: str | None) -> str | None:
    """Return the column `requested`, else `split`, else the one that mostly holds split names."""
    if requested or table.find_column_name("split"):
        return table.require_column_name(requested or "split")
    rows = _list_matched_rows(matches)
    columns_by_splits: dict[tuple, str] = {}
    for index, column in enumerate(table.columns):
        splits = tuple(_SPLIT_CELLS.get(table.rows[row][index].lower()) for row in rows)
        nonempty_count = len(splits) - splits.count(UNDECLARED)
        if splits.count(None) < nonempty_count / 2:
            columns_by_splits.setdefault(splits, column)
    if len(columns_by_splits) > 1:
        raise DatasetError(
            f"{table.name}: the columns {' and '.join(map(repr, columns_by_splits.values()))} "
            "hold different splits; choose one with --split-column"
        )
    return next(iter(columns_by_splits.values()), None)


def _read_declared_splits(table: Table, column: str, matches: RowsByFile) -> dict[str, int]:
    """Return the split index of each file that has a non-empty cell in `column`."""
    cells = table.get_column(column)
    splits: dict[str, int] = {}
    for name, rows in matches.items():
        nonempty_rows = [row for row in rows if cells[row]]
        for row in nonempty_rows:
            split = _SPLIT_CELLS.get(cells[row].lower())
            if split is None:
                raise DatasetError(
                    f"{table.format_location(row)}: {column} is {cells[row]!r} for {name}; "
                    "it must be train, validation, test or empty"
                )
            if splits.setdefault(name, split) != split:
                location = table.format_location(nonempty_rows[0], row)
                raise DatasetError(f"{location} put {name} in different splits")
    return splits


def _add_label_columns(
    rows: dict[str, dict[str, Any]], label_columns: Mapping[str, Mapping[str, str]]
) -> None:
    """Add `label_columns` to `rows`. Raise `SettingsError` if one would replace a column."""
    existing = {column.casefold() for row in rows.values() for column in row}
    columns = resolve_column_names(list(label_columns), "--directory-labels")
    for column, labels in zip(columns, label_columns.values(), strict=True):
        if column.casefold() in existing:
            raise SettingsError(
                f"--directory-labels: the metadata has a column {column!r}; choose another name"
            )
        for name, label in labels.items():
            rows.setdefault(name, {})[column] = label


def _format_row(row: dict[str, Any]) -> dict[str, str]:
    """Convert typed values back to table cells. None and NaN (unequal to itself) become ""."""
    return {
        column: "" if value is None or value != value else str(value)
        for column, value in row.items()
    }


def _convert_numeric_columns(
    rows: dict[str, dict[str, Any]], *, has_missing_rows: bool
) -> dict[str, Any]:
    """Convert, in `rows`, each column that holds only numbers, and return the empty row.

    A column with a missing value is float, so that NaN can represent it.
    """
    empty_row: dict[str, Any] = {column: "" for row in rows.values() for column in row}
    for column in empty_row:
        cells = [row.get(column, "") for row in rows.values()]
        numerals = ["" if MISSING_NUMBER.fullmatch(cell) else cell for cell in cells]
        if not has_missing_rows and all(map(_INTEGER.fullmatch, cells)):
            cells = [int(cell) for cell in cells]
        elif any(numerals) and all(map(_OPTIONAL_DECIMAL.fullmatch, numerals)):
            cells = [float(numeral or "nan") for numeral in numerals]
            empty_row[column] = math.nan
        for row, cell in zip(rows.values(), cells, strict=True):
            row[column] = cell
    return empty_row
