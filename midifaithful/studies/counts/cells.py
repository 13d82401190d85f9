"""Parses a table's cells as numbers or dates, with any decimal and thousands separators."""

import math
import re
import unicodedata
from datetime import datetime

import numpy as np

from ...distributions.base import MAX_COUNT
from ...errors import DatasetError
from ...io.tables import MISSING_NUMBER, Table

_NUMBER_WITH_MARK = re.compile(r"[-+]?[\d.,]*([.,])\d+")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}(?P<mark>[.,'\s])\d{3}((?P=mark)\d{3})*([.,]\d+)?")
_SAMPLE_ROW_COUNT = 2000
_MAX_MAGNITUDE = 1e30


class Cells:
    """Typed columns of one table. Errors name the line, the column and the cell."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._decimal_mark = _infer_decimal_mark(table)

    def read_counts(self, column: str) -> np.ndarray:
        """Return `column` as int64. Every cell must be an integer from 0 to 2**32 - 1."""
        values, _ = self._parse_column(column)
        problems = {
            "is not a number": np.isnan(values),
            "is negative": values < 0,
            "is not an integer": values != np.floor(values),
            f"is over {MAX_COUNT:,}": values > MAX_COUNT,
        }
        for row in np.flatnonzero(np.any(list(problems.values()), axis=0))[:1]:
            problem = next(problem for problem, mask in problems.items() if mask[row])
            raise self.make_error(row, column, f"{problem}; the target must be a count")
        return values.astype(np.int64)

    def read_numbers(self, column: str) -> np.ndarray | None:
        """Return `column` as float64, with NaN for missing values, or None if it is text."""
        values, unreadable = self._parse_column(column)
        if unreadable.sum() > 0.25 * np.isfinite(values).sum():
            return None
        for row in np.flatnonzero(unreadable)[:1]:
            fix = "correct it, or name the column in --categorical or --drop"
            raise self.make_error(row, column, f"is not a number like the rest; {fix}")
        return values

    def read_dates(self, column: str) -> list[datetime | None] | None:
        """Return `column` as ISO dates, with None for missing ones, or None if it is not dates."""
        try:
            return [
                None
                if MISSING_NUMBER.fullmatch(cell)
                else datetime.fromisoformat(cell.replace("/", "-"))
                for cell in self.table.get_column(column)
            ]
        except ValueError:
            return None

    def make_error(self, row: int, column: str, problem: str) -> DatasetError:
        """Return an error that reports `problem` for the cell at the zero-based `row`."""
        cell = self.table.get_column(column)[row]
        location = f"{self.table.name}: line {self.table.lines[row]} (data row {row + 1})"
        if not cell:
            return DatasetError(f"{location}: {column} is empty; fill it in or delete the row")
        return DatasetError(f"{location}: {column} {cell[:40]!r} {problem}")

    def _parse_column(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of `column`, NaN where absent, and a mask of unparsable cells."""
        cells = self.table.get_column(column)
        distinct = dict.fromkeys(cells)
        if self._decimal_mark is None:
            for cell in filter(_AMBIGUOUS_NUMBER.fullmatch, distinct):
                problem = "could have decimals or thousands; save it without a thousands mark"
                raise self.make_error(cells.index(cell), column, problem)
        value_by_cell = {cell: _parse_number(cell, self._decimal_mark or ".") for cell in distinct}
        values = np.array([value_by_cell[cell] for cell in cells], dtype=np.float64)
        unreadable = np.isinf(values)
        return np.where(unreadable, np.nan, values), unreadable


def _parse_number(cell: str, decimal_mark: str) -> float:
    """Return the value of `cell`: NaN if it is missing, infinity if it is not a usable number."""
    text = unicodedata.normalize("NFKC", cell).strip("%$€£¥ ").replace("\N{MINUS SIGN}", "-")
    grouped = _GROUPED_NUMBER.fullmatch(text)
    if grouped and grouped["mark"] != decimal_mark:
        text = text.replace(grouped["mark"], "")
    try:
        value = float(text.replace(decimal_mark, "."))
    except ValueError:
        return math.nan if MISSING_NUMBER.fullmatch(cell) else math.inf
    return math.inf if abs(value) > _MAX_MAGNITUDE or "_" in text else value


def _infer_decimal_mark(table: Table) -> str | None:
    """Return the decimal mark of the table's unambiguous numbers, or None if it is ambiguous."""
    votes = {".": 0, ",": 0}
    for cell in {cell for row in table.rows[:_SAMPLE_ROW_COUNT] for cell in row}:
        marked = _NUMBER_WITH_MARK.fullmatch(cell)
        if marked and cell.count(marked[1]) == 1 and not _AMBIGUOUS_NUMBER.fullmatch(cell):
            votes[marked[1]] += 1
    if not any(votes.values()):
        return "." if table.separator == "," else None
    return "," if votes[","] > votes["."] else "."
