"""Conversion between a corpus and Hugging Face `datasets`."""

import atexit
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import DatasetError
from ...tokens.views import VIEWS
from ..split_names import SPLIT_INDEXES, SPLITS, TRAIN
from .manifest import format_shard_name
from .shards import CORE_COLUMNS, INSTRUMENTS_TYPE, has_attributes, read_columns, write_table
from .split import SharedTemporaryDirectory, Split
from .writer import Shard, open_staging_directory, publish_dataset

_RECORDS_PER_SHARD = 256


def build_dataset_dict(splits: Mapping[str, Split]) -> datasets.DatasetDict:
    """Return a `Dataset` for each of `splits`, backed by temporary Arrow files.

    The files last until the process exits, because `Dataset.map` writes its cache beside them.
    """
    temporary = SharedTemporaryDirectory()
    atexit.register(lambda: temporary)  # The closure keeps a reference.
    dataset_dict = datasets.DatasetDict()
    for name, split in splits.items():
        file = str(temporary.path / f"{name}.arrow")
        tables = (pa.table(read_columns(shard)) for shard in split.shards)
        first_table = next(tables)
        with pa.ipc.new_stream(file, first_table.schema) as stream:
            stream.write_table(first_table)
            for table in tables:
                stream.write_table(table)
        dataset_dict[name] = datasets.Dataset.from_file(file, split=datasets.NamedSplit(name))
    return dataset_dict


def write_hugging_face_dataset(loaded: Any, output_directory: Path, name: str) -> None:
    """Write the `DatasetDict` or `Dataset` `loaded` as a dataset. A `Dataset` keeps its split.

    The manifest has no `songs`, so they are recomputed: rows may have been joined or changed.
    """
    if isinstance(loaded, datasets.Dataset):
        loaded = {_parse_split_name(str(loaded.split)): loaded}
    if not isinstance(loaded, dict) or not all(
        isinstance(dataset, datasets.Dataset) for dataset in loaded.values()
    ):
        raise DatasetError(f"{name}: is streamed; load it without `streaming=True`")
    shards: list[Shard] = []
    manifest_entries = {}
    with open_staging_directory(output_directory, force=False, resumable=False) as staging:
        for split_name, dataset in loaded.items():
            if split_name not in SPLIT_INDEXES:
                raise DatasetError(f"{name}: has a split {split_name!r}; use {', '.join(SPLITS)}")
            if missing := CORE_COLUMNS.keys() - {*dataset.column_names}:
                raise DatasetError(
                    f"{name}: has no column {min(missing)!r}; keep every column that mf wrote"
                )
            split = SPLITS[SPLIT_INDEXES[split_name]]
            for batch in dataset.with_format("arrow").iter(_RECORDS_PER_SHARD):
                table = _cast_columns(batch, name)
                shard_name = format_shard_name(split, len(shards))
                write_table(staging / shard_name, table)
                shards.append(Shard(split, shard_name, len(table), pc.sum(table["length"]).as_py()))
                if "state" in table.column_names and table["view"][0].as_py() in VIEWS:
                    manifest_entries["view"] = table["view"][0].as_py()
        if not shards:
            raise DatasetError(f"{name}: has no rows")
        publish_dataset(staging, shards, manifest_entries)


def _parse_split_name(specification: str) -> str:
    """Return the split for a specification such as `test[:50%]`. A union takes its earliest."""
    names = (re.sub(r"\[.*", "", term).strip() for term in specification.split("+"))
    return SPLITS[min(SPLIT_INDEXES.get(name, TRAIN) for name in names)]


def _cast_columns(table: pa.Table, name: str) -> pa.Table:
    """Restore built-in columns' types, which `Dataset.map` widens, and drop other nested ones."""
    types = dict(CORE_COLUMNS)
    if has_attributes(table.schema):
        types["instruments"] = INSTRUMENTS_TYPE
    columns = {}
    for column in table.column_names:
        column_type = types.get(column, table[column].type)
        try:
            if column in types or column == "state" or not pa.types.is_nested(column_type):
                columns[column] = table[column].cast(column_type)
        except pa.ArrowException as error:
            raise DatasetError(f"{name}: {column} is out of range: {error}") from error
    return pa.table(columns)
