"""Evaluating a user's SQL condition on a dataset's columns, in a DuckDB without file access."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from ..errors import SettingsError
from ..io.validation import format_value
from .store import arrow

_Columns = Mapping[str, Sequence[Any]]

_TABLE_NAME = "pieces"
_INDEX_COLUMN = "piece"
"""This name is reserved in datasets, so no metadata column has it."""
_SANDBOX_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,  # Python variables would be readable as tables.
    "temp_directory": "",  # Never spill to disk.
    "lock_configuration": True,
}
_NUMERAL = re.compile(r"-?[0-9.]+")
_UNKNOWN_COLUMN = re.compile(r'(?:Referenced column|column named) "(.*?)"(?: not found| was|\s|$)')


def evaluate_condition(columns: _Columns, condition: str) -> list[bool]:
    """Return, for each row of `columns`, whether the SQL expression `condition` is true.

    NULL counts as false, as in a WHERE clause. A subquery may read the table `pieces`. Raises
    `SettingsError` for anything but one valid expression on `columns`.
    """
    if not isinstance(condition, str) or not condition.strip():
        raise SettingsError(
            f"where is {format_value(condition)}; give a SQL condition, such as tempo > 120"
        )
    indexes = range(len(next(iter(columns.values()))))
    arrays = {name: arrow.build_column(cells) for name, cells in columns.items()}
    table = pa.table(arrays | {_INDEX_COLUMN: arrow.build_column(indexes)})
    # DuckDB takes only valid UTF-8, and stops parsing at a NUL.
    condition = condition.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
    try:
        with duckdb.connect(config=_SANDBOX_SETTINGS) as connection:
            expression = duckdb.SQLExpression(condition)  # Rejects a second statement.
            _reject_table_functions(connection, condition)
            connection.from_arrow(table).create(_TABLE_NAME)
            rows = connection.table(_TABLE_NAME).filter(expression).select(_INDEX_COLUMN)
            matched_indexes = {index for (index,) in rows.fetchall()}
    except duckdb.Error as error:
        raise SettingsError(f"where: {_describe_error(error, columns, condition)}") from error
    return [index in matched_indexes for index in indexes]


def _reject_table_functions(connection: duckdb.DuckDBPyConnection, condition: str) -> None:
    """Raise `SettingsError` if `condition` calls a table function.

    Those are how an expression could open a file, change a setting or run a statement.
    """
    statement = f"SELECT {condition}"
    [(syntax_tree,)] = connection.execute("SELECT json_serialize_sql(?)", [statement]).fetchall()
    # Quotes in the user's literals are escaped in this JSON, so a literal cannot match.
    if not syntax_tree.startswith('{"error":false') or '"type":"TABLE_FUNCTION"' in syntax_tree:
        raise SettingsError(
            f"where: a condition reads only the table {_TABLE_NAME}, and no file or table function"
        )


def _describe_error(error: duckdb.Error, columns: _Columns, condition: str) -> str:
    """Return the first line of DuckDB's message, with the names or types that the user needs."""
    message = str(error).partition("\n")[0]
    if match := _UNKNOWN_COLUMN.search(message):
        return (
            f"there is no column {format_value(match[1])}; the columns are "
            f"{', '.join(columns)}. Text values need single quotes, as in key = 'A minor'"
        )
    descriptions = [
        f"{name} holds {_describe_cells(cells)}"
        for name, cells in columns.items()
        if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", condition, re.IGNORECASE)
    ]
    is_type_error = isinstance(error, duckdb.BinderException | duckdb.ConversionException)
    return f"{message} ({'; '.join(descriptions)})" if is_type_error and descriptions else message


def _describe_cells(cells: Sequence[Any]) -> str:
    """Return the kind of `cells`. For text, the example is a cell that is not a number, if any."""
    if isinstance(cells[0], np.ndarray):
        return "lists of numbers"
    if texts := [cell for cell in cells if isinstance(cell, str) and cell]:
        example = next((text for text in texts if not _NUMERAL.fullmatch(text)), texts[0])
        return f"text, such as {format_value(example)}"
    return "numbers" if isinstance(cells[0], int | float) else "no text or numbers"
