"""Batches of windows for PyTorch: an endless random stream, and one pass for evaluation.

A batch is a dict of tensors:

- `rows`, (B, L, 6) int64, padded on the right, and `mask`, (B, L), true for real rows;
- `state`, (B, S, 6) int64, padded on the left, and `state_mask`, (B, S). See `tokens.state`.
  In the `bars` view, these hold the ten columns of `tokens.positions` in place of six;
- `piece`, `offset` and `transposition`, all (B,): each window's piece index, the index of its first
  position in that piece, and the semitones by which augmentation moved it;
- each of `columns`: (B,) float32 for numbers, and otherwise a list;
- `controls`, (B, L, features), from a `PackedSplit` with `has_controls`;
- with a vocabulary, `input_ids`, `attention_mask` and `labels`, all (B, L), for `transformers`.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, count
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, get_worker_info

from ..errors import SettingsError
from ..io.validation import validate_integer
from ..tokens.events import END, FIELDS, TIME_SIGNATURE
from ..tokens.piece import Tokens
from ..tokens.row_columns import AGE_TICKS, EVENT
from ..tokens.transforms import Augmentation
from ..tokens.views import get_view
from ..vocabulary import IGNORED_LABEL, Vocabulary
from ..vocabulary.windows import MIN_WINDOW_IDS, encode_id_window
from .packing import PackedSplit
from .slicing import compute_window_offsets, validate_window_options
from .store.split import Split
from .synth import Synthesizer
from .windows.protocol import Windows

Batch = dict[str, Any]
_ID_KEYS = "input_ids", "attention_mask", "labels"
_BATCH_KEYS = *Windows._fields, "piece", "scored", *_ID_KEYS


class WindowDataset(IterableDataset[Batch]):
    """Endless batches of random windows, from batch number `start` on.

    Pieces are drawn in proportion to their length. Batch k depends on k and the settings alone, so
    `start=k` resumes exactly. The ranks take turns along one stream, as do the workers of
    `DataLoader(dataset, batch_size=None, num_workers=n)`, whose order does not depend on n.
    `view` defaults to that of a packed or sliced source, and otherwise to `full`. `columns` names
    columns of a split whose values each batch carries.

    `batch_size` defaults to 16. With a `vocabulary` and no `batch_size`, iteration yields each
    batch's windows one at a time, because `transformers.Trainer` does its own batching.
    """

    def __init__(
        self,
        source: Split | Sequence[Tokens] | PackedSplit | Synthesizer,
        view: str | None = None,
        *,
        length: int = 512,
        batch_size: int | None = None,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        start: int = 0,
        augmentation: Augmentation | None = None,
        vocabulary: Vocabulary | None = None,
        columns: Sequence[str] = (),
        fills: bool = False,
    ) -> None:
        self.vocabulary = vocabulary
        self.augmentation = augmentation
        self.fills = fills
        self.yields_windows = vocabulary is not None and batch_size is None
        self.batch_size, self.rank, self.world_size = _validate_sharding(
            16 if batch_size is None else batch_size, rank, world_size
        )
        self.length = validate_integer("length", length, MIN_WINDOW_IDS if vocabulary else 1)
        self.seed = validate_integer("seed", seed)
        self.start = validate_integer("start", start)
        columns = _validate_columns(columns, source)
        self.source: PackedSplit | Synthesizer
        self._column_values: dict[str, NDArray] = {}
        if isinstance(source, Synthesizer):
            self.source, self.view = source, get_view(view or "full").name
        else:
            packed = (
                source if isinstance(source, PackedSplit) else PackedSplit(source, view, columns)
            )
            self.source, self.view = packed, packed.view
            self._column_values = _collect_columns(packed, columns)
        if vocabulary and get_view(self.view).columns != FIELDS:
            raise SettingsError(f"ids encode rows, and the {self.view} view's windows are not rows")
        if view not in (None, self.view):
            raise SettingsError(f"the source is packed in the {self.view} view, not in {view}")

    def batch(self, number: int) -> Batch:
        """Return this rank's batch `number`, counted from 0."""
        stream_index = validate_integer("number", number) * self.world_size + self.rank
        random = np.random.default_rng((self.seed, stream_index))
        if isinstance(self.source, Synthesizer):
            drawn = [self.source.sample_piece(random) for _ in range(self.batch_size)]
            packed, pieces = PackedSplit(drawn, self.view), np.arange(self.batch_size)
        else:
            packed = self.source
            pieces = packed.find_pieces(random.integers(packed.positions, size=self.batch_size))
        # A window that hangs over an end slides inside, so that ends are seen as often as middles.
        piece_lengths = packed.lengths[pieces]
        offsets = random.integers(1 - self.length, piece_lengths)
        offsets = np.maximum(np.minimum(offsets, piece_lengths - self.length), 0)
        windows = packed.store.read_windows(
            pieces, offsets, self.length, random, self.augmentation, self.fills
        )
        batch = _make_batch(windows, pieces, self._column_values)
        return batch | _encode_ids(batch, self.vocabulary, self.view) if self.vocabulary else batch

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        first, step = (worker.id, worker.num_workers) if worker else (0, 1)
        batches = map(self.batch, count(self.start + first, step))
        return chain.from_iterable(map(_split_batch, batches)) if self.yields_windows else batches


def evaluation_batches(
    packed: PackedSplit,
    length: int = 512,
    batch_size: int = 16,
    *,
    stride: int | None = None,
    rank: int = 0,
    world_size: int = 1,
) -> Iterator[Batch]:
    """Yield one pass in order. Over all ranks, `scored`, (B, L), is true once for every row.

    With a `stride` below `length`, a window's earlier rows are context only. The batches carry the
    `columns` with which `packed` was made, unless one has the name of another key.
    """
    length, stride = validate_window_options(length, stride)
    batch_size, rank, world_size = _validate_sharding(batch_size, rank, world_size)
    column_values = _collect_columns(packed, packed.columns)
    window_counts = np.array(
        [len(compute_window_offsets(size, length, stride)) for size in packed.lengths.tolist()]
    )
    window_ends = window_counts.cumsum()
    unused_random = np.random.default_rng(0)
    for first in range(rank * batch_size, window_ends[-1], world_size * batch_size):
        window_indexes = np.arange(first, min(first + batch_size, window_ends[-1]))
        pieces = window_ends.searchsorted(window_indexes, "right")
        offsets = (window_indexes - window_ends[pieces] + window_counts[pieces]) * stride
        batch = _make_batch(
            packed.store.read_windows(pieces, offsets, length, unused_random), pieces, column_values
        )
        is_new = (offsets[:, None] == 0) | (np.arange(length) >= length - stride)
        yield batch | {"scored": batch["mask"] & torch.from_numpy(is_new)}


def _validate_sharding(batch_size: int, rank: int, world_size: int) -> tuple[int, int, int]:
    world_size = validate_integer("world_size", world_size, 1)
    return (
        validate_integer("batch_size", batch_size, 1),
        validate_integer("rank", rank, 0, world_size - 1),
        world_size,
    )


def _validate_columns(columns: Sequence[str], source: object) -> list[str]:
    """Return `columns` as a list, or raise `SettingsError` if a batch cannot carry one."""
    names = [columns] if isinstance(columns, str) else list(columns)
    available = list(source.columns) if isinstance(source, PackedSplit) else []
    if names and isinstance(source, Split):
        available = list(next(source.records()).columns)
    for name in names:
        if name in _BATCH_KEYS:
            raise SettingsError(f"the column {name!r} has the name of another key of a batch")
        if name not in available:
            listed = ", ".join(available) or "none"
            raise SettingsError(f"the source has no column {name!r}; it has {listed}")
    return names


def _collect_columns(packed: PackedSplit, columns: Sequence[str]) -> dict[str, NDArray]:
    """Return each column's value for each piece: float32 with NaN for numbers, else objects."""
    arrays: dict[str, NDArray] = {}
    for name in set(columns) - set(_BATCH_KEYS):
        values = [cells[name] for cells in packed.metadata]
        is_numeric = all(isinstance(value, Real | None) for value in values)
        arrays[name] = np.array(values, np.float32) if is_numeric else np.fromiter(values, object)
    return arrays


def _make_batch(windows: Windows, pieces: NDArray, column_values: dict[str, NDArray]) -> Batch:
    arrays = windows._asdict() | {"piece": pieces}
    arrays |= {name: values[pieces] for name, values in column_values.items()}
    return {
        name: array.tolist() if array.dtype == object else torch.from_numpy(array)
        for name, array in arrays.items()
        if array is not None
    }


def _split_batch(batch: Batch) -> Iterator[Batch]:
    """Yield each window's model inputs, of shape (L,)."""
    for index in range(len(batch["input_ids"])):
        yield {name: batch[name][index] for name in _ID_KEYS}


def _encode_ids(batch: Batch, vocabulary: Vocabulary, view: str) -> Batch:
    """Encode each window's state and as many of its rows as fit in L ids."""
    ids = np.full(batch["mask"].shape, vocabulary.pad_id)
    arrays = (batch[name].numpy() for name in ("rows", "mask", "state", "state_mask"))
    ppq = get_view(view).ppq
    for window_ids, rows, mask, state, state_mask in zip(ids, *arrays, strict=True):
        rows, state = rows[mask], state[state_mask]
        meter_age = int(state[state[:, EVENT] == TIME_SIGNATURE, AGE_TICKS].sum())
        window = encode_id_window(vocabulary, state, rows, ppq, meter_age, len(window_ids) - 1)
        window_ids[: len(window.ids)] = window.ids
        if rows[window.rows - 1, EVENT] == END:
            window_ids[len(window.ids)] = vocabulary.end_id
    input_ids = torch.from_numpy(ids)
    is_token = input_ids != vocabulary.pad_id
    return {
        "input_ids": input_ids,
        "attention_mask": is_token.long(),
        "labels": input_ids.masked_fill(~is_token, IGNORED_LABEL),
    }
