"""`Split`: the records of one split, read from its shards on demand."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...tokens.columns import FIELD_TYPES
from ...tokens.events import FIELDS
from ...tokens.piece import Tokens
from . import arrow
from .shards import Record, read_columns, read_records, validate_fields


class SharedTemporaryDirectory:
    """A directory that is removed with its last reference, but never by a worker process."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="midifaithful-"))
        weakref.finalize(self, self._remove_directory, self.path, os.getpid())

    @staticmethod
    def _remove_directory(path: Path, creator_pid: int) -> None:
        if os.getpid() == creator_pid:
            shutil.rmtree(path, ignore_errors=True)


class Split:
    """The records of one split. `split[i]` returns only the rows; `records()` returns everything.

    `temporary_directory` is referenced to keep temporary `shards` alive. The stored records at
    `dropped_indexes` are hidden.
    """

    def __init__(
        self,
        name: str,
        shards: list[Path],
        temporary_directory: SharedTemporaryDirectory | None = None,
        dropped_indexes: frozenset[int] = frozenset(),
    ) -> None:
        self.name = name
        self.shards = shards
        self._temporary_directory = temporary_directory
        self._dropped_indexes = dropped_indexes

    def load_column(self, name: str) -> list[Any]:
        """Return each record's value in the column `name`: a string, a number or an array."""
        return self.select_kept(self._iter_stored_column(name))

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """Each record's row count."""
        lengths = np.array(self.load_column("length"), np.int64)
        lengths.flags.writeable = False
        return lengths

    @cached_property
    def paths(self) -> list[str]:
        """Each record's path, relative to the source."""
        return self.load_column("path")

    @cached_property
    def fingerprints(self) -> list[bytes]:
        """Each record's fingerprint, for `are_copies`."""
        return [cell.tobytes() for cell in self.load_column("fingerprint")]

    @cached_property
    def _row_offsets(self) -> NDArray[np.int64]:
        """The index in `_fields` of each record's first row."""
        offsets = [0, *accumulate(self._iter_stored_column("length"))]
        return np.fromiter(self._iter_kept(offsets[:-1]), np.int64)

    @cached_property
    def _fields(self) -> tuple[NDArray, ...]:
        """The six fields, concatenated over records and mapped from anonymous temporary files."""
        with ExitStack() as stack:
            files = [stack.enter_context(tempfile.TemporaryFile()) for _ in FIELDS]
            for shard in self.shards:
                columns = read_columns(shard, [*FIELDS, "length", "ppq"])
                for file, values in zip(files, validate_fields(shard, columns), strict=True):
                    file.write(values.data)
            return tuple(
                np.asarray(np.memmap(file, dtype)) if file.tell() else np.empty(0, dtype)
                for file, dtype in zip(files, FIELD_TYPES, strict=True)
            )

    @cached_property
    def _ppqs(self) -> list[int]:
        return self.load_column("ppq")

    def records(self) -> Iterator[Record]:
        """Yield every record in order, with its layout and columns, reading a shard at a time."""
        return self._iter_kept(record for shard in self.shards for record in read_records(shard))

    def select_kept[Value](self, stored_values: Iterable[Value]) -> list[Value]:
        """Return `stored_values`, one for each stored record, without those of dropped records."""
        return list(self._iter_kept(stored_values))

    def drop_records(self, is_dropped: NDArray[np.bool_]) -> "Split":
        """Return this split without the records for which `is_dropped` is true."""
        stored_count = len(self) + len(self._dropped_indexes)
        stored_indexes = np.fromiter(self._iter_kept(range(stored_count)), np.int64)
        dropped_indexes = self._dropped_indexes.union(stored_indexes[is_dropped].tolist())
        return Split(self.name, self.shards, self._temporary_directory, dropped_indexes)

    def _iter_stored_column(self, name: str) -> Iterator[Any]:
        for shard in self.shards:
            yield from arrow.read_cells(read_columns(shard, [name])[name])

    def _iter_kept[Value](self, stored_values: Iterable[Value]) -> Iterator[Value]:
        for index, value in enumerate(stored_values):
            if index not in self._dropped_indexes:
                yield value

    def __getitem__(self, index: int) -> Tokens:
        start = self._row_offsets[index]
        rows = slice(start, start + self.lengths[index])
        event, data1, data2, channel, instrument, tick = (
            field[rows].copy() for field in self._fields
        )
        return Tokens(event, data1, data2, channel, instrument, tick, self._ppqs[index])

    def __iter__(self) -> Iterator[Tokens]:
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker maps the rows itself instead of receiving a pickled copy.
        return {name: value for name, value in vars(self).items() if name != "_fields"}
