"""Reading a split as pieces, whether its records are pieces or the windows of `mf slice`."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby

import numpy as np
from numpy.typing import NDArray

from ...errors import DatasetError
from ...tokens.piece import Tokens
from .shards import Record
from .split import Split


def get_sliced_view(split: Split) -> str | None:
    """Return the view of a split of windows, or None for a split of pieces."""
    first = next(split.records())
    return first.columns["view"] if _is_window(first) else None


def iter_pieces(split: Split, view: str) -> Iterator[tuple[Record, int]]:
    """Yield each piece of `split` and its record count. Windows must be in `view`."""
    for _, group in groupby(enumerate(split.records()), lambda pair: _get_piece_id(*pair)):
        records = (record for _, record in group)
        first = next(records)
        if _is_window(first):
            check_view(f"the {split.name} split", first.columns["view"], view)
            yield _join_windows(first, records)
        else:
            yield first, 1


def check_view(name: str, stored_view: str, requested_view: str) -> None:
    """Raise `DatasetError` unless the windows of `name` are stored in `requested_view`."""
    if stored_view != requested_view:
        raise DatasetError(
            f"{name}: holds windows in the {stored_view} view, so {requested_view} cannot be used"
        )


def _is_window(record: Record) -> bool:
    return isinstance(record.columns.get("state"), np.ndarray)


def _get_piece_id(record_index: int, record: Record) -> int:
    return record.columns["piece"] if _is_window(record) else record_index


def _join_windows(first: Record, others: Iterable[Record]) -> tuple[Record, int]:
    """Return the piece that consecutive, possibly overlapping windows cover, and their count."""
    chunks: list[NDArray] = []
    row_count = 0
    for window in chain([first], others):
        overlap = row_count - window.columns["offset"]
        if overlap < 0:
            raise DatasetError(f"{window.path}: the window at row {row_count} is missing")
        chunks.append(np.column_stack(window.tokens[overlap:].columns()))
        row_count += len(chunks[-1])
    tokens = Tokens.from_stack(np.concatenate(chunks), first.tokens.ppq)
    return first._replace(tokens=tokens), len(chunks)
