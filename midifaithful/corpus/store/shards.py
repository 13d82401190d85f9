"""Records, and reading, writing and validating the Parquet shards that store them."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ...analysis.features import Features
from ...codec.limits import MAX_FILE_BYTES, MAX_ROWS
from ...codec.skeleton import GROWTH
from ...errors import DatasetError
from ...tokens.columns import FIELD_TYPES
from ...tokens.events import FIELD_SIZES, FIELDS, MAX_PPQ
from ...tokens.piece import Layout, Tokens
from ..attributes import Attributes
from ..fingerprint import fingerprint
from ..paths import decode_path, escape_path
from . import arrow

_UINT8_LIST = pa.list_(pa.uint8())
_UINT32_LIST = pa.list_(pa.uint32())
CORE_COLUMNS = {
    "path": pa.string(),
    **{field: _UINT32_LIST if field == "tick" else _UINT8_LIST for field in FIELDS},
    "ppq": pa.int32(),
    "length": pa.int64(),
    "repairs": pa.list_(pa.string()),
    "origin": _UINT32_LIST,
    "skeleton": _UINT8_LIST,
    "crc32": pa.uint32(),
    "fingerprint": _UINT8_LIST,
    "path_bytes": _UINT8_LIST,
}
"""The columns that every shard has, with their types."""
WINDOW_COLUMNS = ("piece", "offset", "view", "state")
BITS_COLUMN = "tick_bits"
"""Written on request for other programs, and never read: it is redundant with `tick`."""
SONG_COLUMN = "song"
MEASURED_COLUMNS = (*Features._fields, SONG_COLUMN)
"""The columns that format 2 added."""
ATTRIBUTE_COLUMNS = Attributes._fields
"""The columns that format 3 added. In earlier formats, metadata may have these names."""
INSTRUMENTS_TYPE = _UINT8_LIST
_RESERVED_NAMES = {
    *CORE_COLUMNS, *WINDOW_COLUMNS, *MEASURED_COLUMNS, *ATTRIBUTE_COLUMNS, BITS_COLUMN, "split",
}  # fmt: skip
_BULK_COLUMNS = (*FIELDS, "origin", "skeleton", "fingerprint")
_EMPTY_LAYOUT = Layout(np.empty(0, np.uint32), np.empty(0, np.uint8))
_MAX_SHARD_RECORDS = MAX_ROWS // 16
_MAX_SHARD_EVENTS = 2 * MAX_ROWS
_MAX_SHARD_SKELETON_BYTES = 2 * GROWTH * MAX_FILE_BYTES
_log = logging.getLogger(__name__)


class Record(NamedTuple):
    """One row of a dataset: a piece or a window."""

    tokens: Tokens
    path: str
    split: str
    columns: Mapping[str, Any] = {}
    """Additional strings or None, numbers, or arrays (stored flat), under the same keys in all."""
    fingerprint: bytes = b""
    """Computed from `tokens` if empty. A window has the fingerprint of its piece."""
    crc32: int = 0
    """The checksum of the source file, or 0."""


def resolve_column_names(names: Sequence[str], owner: str) -> list[str]:
    """Prefix metadata `names` with `table_` until they are unique and not reserved, in any case.

    Each change is logged, with the `owner` of the columns: a table or a dataset.
    """
    original_names = {name.casefold() for name in names}
    used_names = set(_RESERVED_NAMES)
    resolved = []
    for name in names:
        new_name = name
        while new_name.casefold() in used_names or (
            new_name != name and new_name.casefold() in original_names
        ):
            new_name = f"table_{new_name}"
        if new_name != name:
            _log.info(f"{owner}: the name {name!r} is taken, so that column becomes {new_name!r}")
        used_names.add(new_name.casefold())
        resolved.append(new_name)
    return resolved


def write_shard(file: Path, records: Sequence[Record], *, bits: bool = False) -> None:
    """Write `records` to the Parquet `file`, with the column `tick_bits` if `bits` is true."""
    pieces = [record.tokens for record in records]
    layouts = [piece.layout or _EMPTY_LAYOUT for piece in pieces]
    paths = [escape_path(record.path) for record in records]
    path_bytes = [
        b"" if record.path == path else os.fsencode(record.path)
        for record, path in zip(records, paths, strict=True)
    ]
    fingerprints = [record.fingerprint or fingerprint(record.tokens) for record in records]

    columns = {"path": arrow.build_text_column(paths)}
    for field, dtype in zip(FIELDS, FIELD_TYPES, strict=True):
        columns[field] = arrow.build_list_column([getattr(piece, field) for piece in pieces], dtype)
    columns["ppq"] = arrow.build_number_column(np.array([piece.ppq for piece in pieces], np.int32))
    columns["length"] = arrow.build_number_column(np.array([*map(len, pieces)], np.int64))
    for name in records[0].columns:
        columns[name] = arrow.build_column([record.columns[name] for record in records])
    columns |= {
        "repairs": arrow.build_text_list_column([piece.repairs for piece in pieces]),
        "origin": arrow.build_list_column([layout.origin for layout in layouts], np.uint32),
        "skeleton": arrow.build_list_column([layout.skeleton for layout in layouts], np.uint8),
        "crc32": arrow.build_column([np.uint32(record.crc32) for record in records]),
        "fingerprint": arrow.build_bytes_column(fingerprints),
        "path_bytes": arrow.build_bytes_column(path_bytes),
    }
    if bits:
        columns[BITS_COLUMN] = arrow.build_matrix_column([piece.tick_bits() for piece in pieces])
    write_table(file, pa.Table.from_arrays(list(columns.values()), list(columns)))


def write_table(file: Path, table: pa.Table) -> None:
    """Write `table` to `file` with the Parquet options of a shard."""
    file.parent.mkdir(exist_ok=True)
    with file.open("wb") as sink:
        pq.write_table(
            table,
            sink,
            compression="zstd",
            # zstd finds repeats in byte-aligned values: faster than a dictionary, a fifth smaller.
            use_dictionary=False,
            column_encoding={f"{name}.list.element": "BYTE_STREAM_SPLIT" for name in _BULK_COLUMNS},
            write_statistics=False,
            write_page_checksum=True,
        )


def compute_checksum(file: Path) -> str:
    """Return the SHA-256 of a shard in hexadecimal, as the manifest records it."""
    with _translate_read_errors(file), file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def verify_checksum(file: Path, sha256: str | None) -> None:
    """Raise `DatasetError` unless `sha256` is None or the checksum of `file`."""
    if sha256 not in (None, compute_checksum(file)):
        raise DatasetError(
            f"{file}: is damaged, or is not the shard that this dataset was built with; "
            "build or fetch the dataset again"
        )


def validate_shard(file: Path, sha256: str | None) -> tuple[int, int]:
    """Return a shard's record and event counts. Raise `DatasetError` if it is damaged or a bomb."""
    verify_checksum(file, sha256)
    with _translate_read_errors(file), file.open("rb") as source:
        shard = pq.ParquetFile(source)
        if sha256 is None:  # pyarrow aborts the process on reading a damaged column's metadata.
            for name in shard.schema_arrow.names:
                shard.scan_contents([name])
        metadata = shard.metadata
        value_counts: Counter[str] = Counter()
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for column in map(group.column, range(group.num_columns)):
                value_counts[column.path_in_schema.partition(".")[0]] += column.num_values
    record_count = metadata.num_rows
    size_error = DatasetError(f"{file}: exceeds the size limits of a shard")
    if record_count > _MAX_SHARD_RECORDS or value_counts["skeleton"] > _MAX_SHARD_SKELETON_BYTES:
        raise size_error
    event_count = sum(read_columns(file, ["length"])["length"].to_pylist())
    if not 0 <= event_count <= _MAX_SHARD_EVENTS:
        raise size_error
    max_value_count = max(value_counts[name] for name in (*FIELDS, "origin"))
    if max_value_count > event_count + record_count:  # An empty list counts as one value.
        raise DatasetError(f"{file}: a record has more rows than its stated length")
    return record_count, event_count


def read_schema(file: Path) -> pa.Schema:
    """Return the names and types of a shard's columns."""
    with _translate_read_errors(file), file.open("rb") as source:
        return pq.ParquetFile(source).schema_arrow


def has_attributes(schema: pa.Schema) -> bool:
    """Return whether the `ATTRIBUTE_COLUMNS` in `schema` are attributes, as opposed to metadata.

    The format version cannot tell, since windows keep the columns of an older dataset and Hugging
    Face datasets have no manifest. But `instruments` is a list, which metadata never is.
    """
    if "instruments" not in schema.names:
        return False
    column_type = schema.field("instruments").type
    return pa.types.is_list(column_type) and pa.types.is_integer(column_type.value_type)


def read_columns(file: Path, names: Sequence[str] | None = None) -> dict[str, pa.Array]:
    """Return the columns `names` of a shard, or all but `tick_bits`, with their types checked."""
    with _translate_read_errors(file), file.open("rb") as source:
        shard = pq.ParquetFile(source, page_checksum_verification=True)
        stored_names = [name for name in shard.schema_arrow.names if name != BITS_COLUMN]
        if missing := {*(names or CORE_COLUMNS)} - {*stored_names}:
            raise DatasetError(f"{file}: has no column {min(missing)!r}")
        # One column at a time, since decoding needs several times a column's size in memory.
        columns = {
            name: _combine_chunks(shard.read([name], use_threads=False)[name])
            for name in names or stored_names
        }
    for name, column in columns.items():
        if len(column) != shard.metadata.num_rows:
            raise DatasetError(f"{file}: is damaged: {name} lacks a cell for some records")
        if name in CORE_COLUMNS and (column.type != CORE_COLUMNS[name] or column.null_count):
            raise DatasetError(f"{file}: every {name} must be a {CORE_COLUMNS[name]}")
    return columns


def validate_fields(file: Path, columns: Mapping[str, pa.Array]) -> list[NDArray]:
    """Return each of the six `FIELDS`, concatenated over records. Kernels rely on these checks."""
    fields = []
    for field, size in zip(FIELDS, FIELD_SIZES, strict=True):
        values, offsets = arrow.flatten_lists(columns[field])
        if np.diff(offsets).tolist() != columns["length"].to_pylist():
            raise DatasetError(f"{file}: a record's {field} does not have its stated length")
        if int(values.max(initial=0)) >= size:
            raise DatasetError(f"{file}: {field} holds {values.max()}; the maximum is {size - 1}")
        fields.append(values)
    if not all(0 < ppq <= MAX_PPQ for ppq in columns["ppq"].to_pylist()):
        raise DatasetError(f"{file}: ppq must be from 1 to {MAX_PPQ}")
    return fields


def read_output_paths(file: Path, *, has_windows: bool) -> list[str]:
    """Return the path that each record is restored to. A window's path includes its offset."""
    columns = read_columns(file, ["path", "offset" if has_windows else "path_bytes"])
    pairs = zip(*map(arrow.read_cells, columns.values()), strict=True)
    if has_windows:
        return [f"{path}.{offset:08d}.mid" for path, offset in pairs]
    return [_get_original_path(path, path_bytes) for path, path_bytes in pairs]


def read_records(file: Path) -> Iterator[Record]:
    """Yield the records of a shard, with their layouts."""
    columns = read_columns(file)
    validate_fields(file, columns)
    with _translate_read_errors(file):
        cells = [arrow.read_cells(column) for column in columns.values()]
    for values in zip(*cells, strict=True):
        row = dict(zip(columns, values, strict=True))
        layout = Layout(row["origin"], row["skeleton"]) if len(row["skeleton"]) else None
        fields = {field: row[field] for field in FIELDS}
        yield Record(
            tokens=Tokens(**fields, ppq=row["ppq"], layout=layout, repairs=row["repairs"]),
            path=_get_original_path(row["path"], row["path_bytes"]),
            split=file.parent.name,
            columns={name: cell for name, cell in row.items() if name not in CORE_COLUMNS},
            fingerprint=row["fingerprint"].tobytes(),
            crc32=row["crc32"],
        )


def _get_original_path(path: str, path_bytes: NDArray[np.uint8]) -> str:
    return decode_path(path_bytes.tobytes()) or path


def _combine_chunks(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)


@contextmanager
def _translate_read_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or error
        raise DatasetError(f"{file}: this part of the dataset cannot be read: {cause}") from error
