"""Matching the rows of a metadata table to files."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from ...codec.limits import MIDI_SUFFIXES
from ...errors import DatasetError
from ...io.tables import Table

RowsByFile = dict[str, list[int]]
"""For each matched file, the indexes of the rows that name it most exactly."""

_ID_COLUMNS = ("key", "id", "file_id")
_NUMBERED_STEM = re.compile(r"(\d+)(_\d+)?", re.ASCII)
"""An id with an optional segment number, as in Aria-MIDI's `000001_0`."""


class _CellMatch(NamedTuple):
    rank: int
    """0 for an exact match; a higher rank is a less exact one."""
    names: list[str]


class FileMatcher:
    """Resolves table cells to the files `names`, by full path or by trailing components.

    `root` is the location of the source, and `table_directory` that of the table inside it.
    A cell may match several files only if `are_identical` holds for them.
    """

    def __init__(
        self,
        names: Sequence[str],
        root: str,
        table_directory: str = "",
        are_identical: Callable[[str, str], bool] = lambda name, other_name: False,
    ) -> None:
        self._table_directory = table_directory
        self._names = set(names)
        self._are_identical = are_identical
        self._names_by_path: dict[str, list[str]] = defaultdict(list)
        self._names_by_tail: dict[str, list[str]] = defaultdict(list)
        root = os.path.abspath(root)
        self._root_components = _split_path(root if os.path.isdir(root) else os.path.dirname(root))
        for name in names:
            components = _split_path(name)
            self._names_by_path["/".join(components)].append(name)
            for tail in _list_tails(components):
                self._names_by_tail[tail].append(name)

    def match_table(self, table: Table, columns: Sequence[str] = ()) -> RowsByFile:
        """Return the rows of each file, by `columns` or else by the detected file columns.

        If no cell matches as a path, cells are matched as integer ids.
        """
        requested_columns = [table.require_column_name(column) for column in columns]
        matches: RowsByFile = defaultdict(list)
        for column in requested_columns or self._detect_file_columns(table):
            for name, rows in self._match_paths(table, column).items():
                matches[name] += rows
        for column in requested_columns or filter(None, map(table.find_column_name, _ID_COLUMNS)):
            matches = matches or self._match_ids(table, column)
        return {name: sorted(set(rows)) for name, rows in matches.items()}

    def find_files_in_header(self, table: Table) -> list[str]:
        """Return the files named in or above the header, which shows that `table` has none."""
        cells = (cell for cell in chain(*table.title_rows, table.columns) if _has_midi_suffix(cell))
        return [name for cell in cells for name in self._match_cell(cell).names]

    def _detect_file_columns(self, table: Table) -> list[str]:
        """Return the columns that name files, without those that add no file to another.

        Columns with MIDI suffixes take precedence, because an id may equal a file's stem.
        """
        rows_by_column: dict[str, dict[str, set[int]]] = {}
        candidates = []
        for column in table.columns:
            cells = table.get_column(column)
            names_by_cell = {cell: self._match_cell(cell).names for cell in set(cells)}
            rows_by_column[column] = defaultdict(set)
            for row, cell in enumerate(cells):
                if names := names_by_cell[cell]:
                    rows_by_column[column][names[0]].add(row)
            if any(names and _has_midi_suffix(cell) for cell, names in names_by_cell.items()):
                candidates.append(column)
        file_counts = {column: len(rows) for column, rows in rows_by_column.items()}
        if not candidates:
            max_count = max(file_counts.values(), default=0)
            candidates = [column for column, count in file_counts.items() if 2 * count > max_count]

        selected: list[str] = []
        for column in sorted(candidates, key=lambda column: -file_counts[column]):
            rows = rows_by_column[column]
            is_redundant = False
            for other_column in selected:
                other_rows = rows_by_column[other_column]
                shared_names = rows.keys() & other_rows.keys()
                if any(rows[name].isdisjoint(other_rows[name]) for name in shared_names):
                    raise DatasetError(
                        f"{table.name}: the columns {other_column!r} and {column!r} both name the "
                        "files, in different rows; choose one with --file-column"
                    )
                is_redundant |= len(shared_names) == len(rows)
            if not is_redundant:
                selected.append(column)
        return selected

    def _match_paths(self, table: Table, column: str) -> RowsByFile:
        """Match the cells of `column` as paths. Each file keeps only its best-ranked rows."""
        matches: RowsByFile = {}
        best_ranks: dict[str, int] = {}
        checked_cells = set()
        for row, cell in enumerate(table.get_column(column)):
            rank, names = self._match_cell(cell)
            if cell not in checked_cells:
                checked_cells.add(cell)
                for name in names[1:]:
                    if not self._are_identical(names[0], name):
                        raise _make_ambiguity_error(table, row, cell, names[0], name)
            for name in names:
                if name not in matches or rank < best_ranks[name]:
                    best_ranks[name] = rank
                    matches[name] = []
                if rank == best_ranks[name]:
                    matches[name].append(row)
        return matches

    def _match_ids(self, table: Table, column: str) -> RowsByFile:
        """Match integer cells to zero-padded file names. One id covers all of its segments."""
        names_by_id: dict[str, list[str]] = defaultdict(list)
        for path, names in self._names_by_path.items():
            if stem := _NUMBERED_STEM.fullmatch(path.rpartition("/")[2]):
                names_by_id[stem[1].lstrip("0")] += names
        matches: RowsByFile = defaultdict(list)
        for row, cell in enumerate(table.get_column(column)):
            names = names_by_id.get(cell.removesuffix(".0").lstrip("0"), []) if cell else []
            for name in names:
                if os.path.dirname(name) != os.path.dirname(names[0]):
                    raise _make_ambiguity_error(table, row, cell, names[0], name)
                matches[name].append(row)
        return matches

    def _match_cell(self, cell: str) -> _CellMatch:
        """Return the files that the most exact interpretation of `cell` names, if any."""
        if self._table_directory + cell in self._names:
            return _CellMatch(0, [self._table_directory + cell])
        components = _split_path(cell)
        candidates = [
            self._names_by_path.get("/".join(_split_path(self._table_directory) + components)),
            self._names_by_tail.get("/".join(components)),
        ]
        for depth in range(1, len(components)):  # A path relative to an ancestor of the source.
            if components[:depth] == self._root_components[-depth:]:
                candidates.append(self._names_by_path.get("/".join(components[depth:])))
        for names in candidates:
            if names:
                return _CellMatch(1, names)
        # A path from another machine: each leading component that is dropped worsens the rank.
        for rank, tail in enumerate(_list_tails(components), 2):
            if names := self._names_by_path.get(tail):
                return _CellMatch(rank, names)
        return _CellMatch(0, [])


def _make_ambiguity_error(
    table: Table, row: int, cell: str, name: str, other_name: str
) -> DatasetError:
    return DatasetError(
        f"{table.format_location(row)}: {cell} could be {name} or {other_name}; give its full path"
    )


def _has_midi_suffix(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in MIDI_SUFFIXES


def _split_path(path: str) -> list[str]:
    """Return the components of `path`, normalized for case, Unicode form, slashes and suffix."""
    stem = os.path.splitext(path)[0] if _has_midi_suffix(path) else path
    normalized = unicodedata.normalize("NFC", stem).casefold().replace("\\", "/")
    return [component for component in normalized.split("/") if component not in ("", ".", "..")]


def _list_tails(components: list[str]) -> list[str]:
    """Return `["a/b/c", "b/c", "c"]` for `["a", "b", "c"]`."""
    return ["/".join(components[start:]) for start in range(len(components))]
