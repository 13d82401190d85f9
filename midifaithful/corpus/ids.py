"""`write_ids`: writes a corpus as windows of `input_ids`. Also decodes such windows to MIDI."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..codec.decode import detokenize
from ..errors import DatasetError
from ..io.output_directories import check_replaceable
from ..io.output_files import StrPath, check_not_input
from ..io.progress import ProgressCallback, scale_progress
from ..io.validation import validate_integer
from ..tokens.piece import Tokens
from ..tokens.views import apply_view, get_view
from ..vocabulary import FILENAMES, Vocabulary, find_saved_files
from ..vocabulary.windows import MIN_WINDOW_IDS, encode_id_windows
from .parallel import map_parallel
from .paths import Sources, escape_path, normalize_source_paths
from .store import arrow, open_pieces
from .store.manifest import Manifest, get_inherited_metadata
from .store.shards import read_columns, read_records, write_table
from .store.split import Split
from .store.writer import Shard, open_staging_directory, publish_dataset

_WINDOW_COLUMNS = ("input_ids", "state_length", "rows")
"""The columns for the fields of `IdWindow`. Metadata columns of these names get a prefix."""
_MAX_WINDOW_IDS = 2**24
_OPEN_PROGRESS = 0.2


def write_ids(
    src: Sources,
    out: StrPath,
    *,
    view: str | None = None,
    merges_to: int | None = None,
    length: int = 1024,
    vocabulary: Vocabulary | None = None,
    force: bool = False,
    report: ProgressCallback | None = None,
) -> Manifest:
    """Write the pieces of `src` to `out` as windows of at most `length` ids, with the vocabulary.

    Without a `vocabulary`, merges are learned on the training split up to `merges_to` ids, or
    the plain ids are used. `view` is applied to each piece first.
    """
    length = validate_integer("length", length, MIN_WINDOW_IDS, _MAX_WINDOW_IDS)
    view = view and get_view(view).name
    check_not_input(out, *normalize_source_paths(src))
    with open_staging_directory(out, force=force, resumable=False) as staging:
        check_replaceable((Path(out, name) for name in FILENAMES), find_saved_files(out))
        corpus = open_pieces(src, scale_progress(report, 0, _OPEN_PROGRESS))
        get_training_split = cache(corpus.training_split)  # It logs the pieces that it leaves out.
        if vocabulary is None and merges_to is not None:
            vocabulary = _train_vocabulary(get_training_split(), view, merges_to)
        elif vocabulary is None:
            vocabulary = Vocabulary()
        # A declared training split may contain versions of held-out songs, which are left out.
        training_paths = set(get_training_split().paths) if "train" in corpus.splits else set()

        def write_shard(source_path: Path) -> Shard:
            split = source_path.parent.name
            name = f"{split}/{source_path.name}"
            records = list(_encode_shard(source_path, vocabulary, view, length, training_paths))
            if records:
                keys = list(records[0])
                columns = [arrow.build_column([record[key] for record in records]) for key in keys]
                write_table(staging / name, pa.Table.from_arrays(columns, keys))
            return Shard(split, name, len(records), sum(record["rows"] for record in records))

        shard_report = scale_progress(report, _OPEN_PROGRESS, 1)
        all_shards = map_parallel(write_shard, corpus.list_shards(), shard_report)
        shards = [shard for shard in all_shards if shard.records]
        if not shards:
            raise DatasetError(f"{corpus.name}: no piece has a row in the {view} view")
        settings = {"length": length, "view": view, "vocabulary_size": len(vocabulary)}
        metadata = get_inherited_metadata(corpus.manifest) | {"ids": settings}
        return publish_dataset(staging, shards, metadata, vocabulary.format_files())


def decode_id_windows(dataset: StrPath, shard: Path) -> Iterator[bytes]:
    """Yield each window in `shard` of the ids `dataset` as the bytes of a MIDI file."""
    vocabulary = Vocabulary.load(dataset)
    for ids in arrow.read_cells(read_columns(shard, ["input_ids"])["input_ids"]):
        yield detokenize(vocabulary.decode(ids, repair=True))


def _train_vocabulary(split: Split, view: str | None, size: int) -> Vocabulary:
    return Vocabulary.train(split if view is None else _SplitInView(split, view), size=size)


class _SplitInView:
    """A split that applies a view to each piece as it is read."""

    def __init__(self, split: Split, view: str) -> None:
        self._split = split
        self._view = view
        self.lengths = split.lengths

    def __getitem__(self, index: int) -> Tokens:
        return apply_view(self._split[index], self._view)

    def __len__(self) -> int:
        return len(self._split)


def _encode_shard(
    shard: Path, vocabulary: Vocabulary, view: str | None, length: int, training_paths: set[str]
) -> Iterator[dict[str, Any]]:
    """Yield an output record for each window of each piece in `shard`.

    Pieces of the training split are skipped unless they are in `training_paths`.
    """
    for record in read_records(shard):
        path = escape_path(record.path)
        if record.split == "train" and path not in training_paths:
            continue
        metadata = {
            f"table_{key}" if key in _WINDOW_COLUMNS else key: cell
            for key, cell in record.columns.items()
        }
        tokens = apply_view(record.tokens, view) if view else record.tokens
        row_offset = 0
        for window in encode_id_windows(vocabulary, tokens, length):
            cells = dict(zip(_WINDOW_COLUMNS, window, strict=True), path=path, offset=row_offset)
            yield cells | metadata
            row_offset += window.rows
