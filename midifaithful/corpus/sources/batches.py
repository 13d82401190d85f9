"""Partitioning of a source's files into batches of bounded size."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from threading import Lock

from .source import Source

MAX_BATCH_FILES = 2048
MAX_BATCH_BYTES = 4 * 2**20
_SMALL_FILE_BYTES = 4096
_SMALL_BATCH_LOCK = Lock()


def make_batches(source: Source, names: Iterable[str]) -> list[list[str]]:
    """Partition `names` into consecutive batches, independently of the number of cores."""
    batches: list[list[str]] = []
    batch_bytes = 0
    for name in names:
        batch_bytes += source.entries[name].size
        if not batches or batch_bytes > MAX_BATCH_BYTES or len(batches[-1]) >= MAX_BATCH_FILES:
            batches.append([])
            batch_bytes = source.entries[name].size
        batches[-1].append(name)
    return batches


def get_batch_lock(source: Source, names: Sequence[str]) -> AbstractContextManager:
    """Return a shared lock if the files `names` are small on average, and otherwise a no-op.

    For small files, GIL contention between threads costs more than the work itself.
    """
    batch_bytes = sum(source.entries[name].size for name in names)
    return _SMALL_BATCH_LOCK if batch_bytes < _SMALL_FILE_BYTES * len(names) else nullcontext()
