"""Reads tables: JSON, or CSV with any common separator and optional title rows."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from ..errors import DatasetError
from .json_tables import parse_json_records
from .output_files import StrPath

MAX_TABLE_BYTES = 2**29
MISSING_NUMBER = re.compile(
    r"|n/?a|nan|null|none|[-?.]|#(n/a|div/0!|value!|ref!|num!|name\?)", re.IGNORECASE
)
"""Matches the cells that people, pandas, R and spreadsheets write for a missing number."""
_MAX_JSON_CELLS = MAX_TABLE_BYTES // 8
_MAX_LISTED_COLUMNS = 40
_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 100_000
_END_SENTINEL = "\ud800"
"""Appended as a last line, to detect an unterminated quote. No UTF-8 decodes to a surrogate."""

_log = logging.getLogger(__name__)


class _CsvRow(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """A table of strings, each stripped of surrounding whitespace."""

    name: str
    columns: list[str]
    rows: list[list[str]]
    lines: list[int]
    """The line on which each row starts, or for JSON its record number, counted from 1."""
    separator: str
    """Empty for JSON."""
    title_rows: Sequence[list[str]] = ()
    """The rows before the header."""

    def format_location(self, *row_indexes: int) -> str:
        """Format the location of one or two rows for a message, as in "t.csv: lines 3 and 8"."""
        unit = "line" if self.separator else "record"
        plural = "s" if len(row_indexes) > 1 else ""
        numbers = " and ".join(str(self.lines[index]) for index in row_indexes)
        return f"{self.name}: {unit}{plural} {numbers}"

    def find_column_name(self, column: str) -> str | None:
        """Return the one column name that matches `column`, ignoring case and word separators."""
        if column in self.columns:
            return column
        normalized = _normalize_column_name(column)
        matches = [name for name in self.columns if _normalize_column_name(name) == normalized]
        return matches[0] if len(matches) == 1 else None

    def require_column_name(self, column: str) -> str:
        """Return `find_column_name(column)`, or raise a `DatasetError` that lists the columns."""
        name = self.find_column_name(column)
        if name is None:
            available = ", ".join(self.columns[:_MAX_LISTED_COLUMNS])
            if len(self.columns) > _MAX_LISTED_COLUMNS:
                available += ", ..."
            raise DatasetError(f"{self.name}: no column {column!r}; its columns are {available}")
        return name

    def get_column(self, column: str) -> list[str]:
        """Return the cells of `column`."""
        index = self.columns.index(self.require_column_name(column))
        return [row[index] for row in self.rows]


def read_table(path: StrPath) -> Table:
    """Read the UTF-8 table at `path`. A `DatasetError` names the invalid line, if there is one."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_TABLE_BYTES + 1)
    except OSError as error:
        raise DatasetError(f"{path}: {error.strerror}") from error
    return parse_table(content, str(path))


def parse_table(content: bytes, name: str) -> Table:
    """Parse `content` as `read_table` parses a file. Error messages start with `name`."""
    if len(content) > MAX_TABLE_BYTES:
        raise DatasetError(f"{name}: is over the limit of {MAX_TABLE_BYTES >> 20} MiB for a table")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DatasetError(f"{name}: line {line} is not UTF-8 text; save as CSV UTF-8") from None
    records = parse_json_records(text, name)
    return _parse_csv(text, name) if records is None else _build_json_table(records, name)


def _build_json_table(records: list[dict[str, str]], name: str) -> Table:
    """Return a table with a column for every key of `records`. Missing cells are empty."""
    columns = list(dict.fromkeys(chain.from_iterable(records)))
    if len(columns) * len(records) > _MAX_JSON_CELLS:
        raise DatasetError(f"{name}: its records have {len(columns):,} different keys")
    rows = [[record.get(column, "") for column in columns] for record in records]
    return Table(name, columns, rows, lines=list(range(1, len(rows) + 1)), separator="")


def _parse_csv(text: str, name: str) -> Table:
    """Parse CSV `text`, dropping repeated headers and columns without a name or a value."""
    separator = max(_SEPARATORS, key=lambda candidate: _score_separator(text, candidate, name))
    csv_rows = list(_iter_csv_rows(text, separator, name))
    if not csv_rows:
        raise DatasetError(f"{name}: is empty")
    header_index = _find_header_index([row.cells for row in csv_rows[:_SAMPLE_ROWS]])
    title_rows = [row.cells for row in csv_rows[:header_index]]
    header_line, header = csv_rows[header_index]
    if title_rows:
        _log.info(f"{name}: line {header_line} is its header; the lines before it are skipped")

    body = [row for row in csv_rows[header_index + 1 :] if row.cells != header]
    for line, cells in body:
        if any(cells[len(header) :]):
            raise DatasetError(
                f"{name}: line {line} has {len(cells)} cells, but the header on line "
                f"{header_line} has {len(header)}; quote cells that contain {separator!r}"
            )
        cells += [""] * (len(header) - len(cells))

    used_indexes = [
        index for index, title in enumerate(header) if title or any(r.cells[index] for r in body)
    ]
    columns = [header[index] or f"column {index + 1}" for index in used_indexes]
    for column, count in Counter(columns).items():
        if count > 1:
            raise DatasetError(f"{name}: line {header_line} names the column {column!r} twice")
    rows = [
        cells if len(cells) == len(used_indexes) else [cells[index] for index in used_indexes]
        for _, cells in body
    ]
    return Table(name, columns, rows, [row.line for row in body], separator, title_rows)


def _iter_csv_rows(text: str, separator: str, name: str) -> Iterator[_CsvRow]:
    """Yield the rows of `text`, except empty rows and Markdown code fences."""
    lines = chain(io.StringIO(text, newline=""), [_END_SENTINEL])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    with suppress(csv.Error):
        for raw_cells in reader:
            if raw_cells and raw_cells[-1].endswith(_END_SENTINEL):
                if raw_cells == [_END_SENTINEL]:
                    return
                break
            cells = [cell.strip() for cell in raw_cells]
            if any(cells) and not cells[0].startswith("```"):
                yield _CsvRow(line, cells)
            line = reader.line_num + 1
    raise DatasetError(f"{name}: line {line} has an unterminated quote or an oversized cell")


def _score_separator(text: str, separator: str, name: str) -> tuple[int, int]:
    """Return (row count, cell count) for the most common cell count above 1 in the first rows."""
    widths: Counter[int] = Counter()
    with suppress(DatasetError):
        for row in islice(_iter_csv_rows(text[:_SAMPLE_CHARACTERS], separator, name), _SAMPLE_ROWS):
            widths[len(row.cells)] += 1
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))


def _find_header_index(rows: list[list[str]]) -> int:
    """Return the index of the header among the first `rows` of a table.

    Title rows leave columns empty, so the candidate is the first row that fills every column that
    most rows fill. If its cells resemble those below it, it is data and the header has an empty
    cell. The header is then the nearest earlier row that does not resemble them.
    """
    fill_counts = Counter(index for cells in rows for index, cell in enumerate(cells) if cell)
    majority = sum(any(cells[1:]) for cells in rows) / 2
    dense_columns = [
        index for index, count in fill_counts.items() if index > 0 and count > majority
    ]

    def is_complete(cells: list[str]) -> bool:
        return all(index < len(cells) and cells[index] for index in dense_columns)

    def classify_row(cells: list[str]) -> set[tuple[int, str]]:
        return {(index, _classify_cell(cell)) for index, cell in enumerate(cells) if cell}

    candidate = next((index for index, cells in enumerate(rows) if is_complete(cells)), 0)
    later_rows = rows[candidate + 1 :]
    if rows[candidate] in later_rows:  # Concatenated exports repeat their header.
        return candidate
    data_classes = set().union(*map(classify_row, later_rows))
    for index in range(candidate, -1, -1):
        if data_classes.isdisjoint(classify_row(rows[index])):
            has_enough_names = sum(map(bool, rows[index])) >= min(2, len(dense_columns))
            return index if has_enough_names else candidate
    return candidate


def _classify_cell(cell: str) -> str:
    """Return a label that is equal for all numbers, for filenames of one suffix, or equal text."""
    if re.fullmatch(r"[-+]?\d[-\d.,:/]*", cell):
        return "a number"
    if suffix := re.search(r"\.[a-zA-Z]\w{1,3}$", cell):
        return f"a file{suffix[0].lower()}"
    return cell


def _normalize_column_name(column: str) -> str:
    return re.sub(r"[\s_-]+", "", column).casefold()
