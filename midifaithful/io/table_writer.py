"""Writes a stream of Arrow tables to one Parquet or CSV file, in bounded memory."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, parquet

from ..errors import OutputError
from .output_files import StrPath, create_output_file

CSV, PARQUET = ".csv", ".parquet"
_ROW_GROUP_SIZE = 2**17


def get_table_format(path: StrPath) -> str:
    """Return `CSV` or `PARQUET` from the suffix of `path`, or raise `OutputError`."""
    suffix = Path(path).suffix.lower()
    if suffix not in (CSV, PARQUET):
        raise OutputError(f"{path}: the name of a table must end in {PARQUET} or {CSV}")
    return suffix


def write_tables(
    tables: Iterable[pa.Table], schema: pa.Schema, path: StrPath, *, force: bool = False
) -> None:
    """Write `tables`, which all have `schema`, to `path`. The file appears only when complete.

    `force` allows an existing file to be replaced. Dictionary columns are read back as their plain
    values.
    """
    is_csv = get_table_format(path) == CSV
    with create_output_file(path, force=force) as temporary_path, temporary_path.open("wb") as file:
        if is_csv:
            writer = csv.CSVWriter(file, schema)
        else:
            writer = parquet.ParquetWriter(file, schema, compression="zstd", store_schema=False)
        with writer:
            for table in _merge_small_tables(tables):
                writer.write_table(table)


def _merge_small_tables(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield `tables` concatenated to at least `_ROW_GROUP_SIZE` rows each, except for the last.

    Parquet keeps metadata for each write, so small writes cost memory and file size.
    """
    pending: list[pa.Table] = []
    row_count = 0
    for table in tables:
        if not len(table):
            continue
        pending.append(table)
        row_count += len(table)
        if row_count >= _ROW_GROUP_SIZE:
            yield pa.concat_tables(pending).combine_chunks()
            pending, row_count = [], 0
    if pending:
        yield pa.concat_tables(pending).combine_chunks()
