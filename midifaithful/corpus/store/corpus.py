"""`Corpus`: an open dataset."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...analysis.features import Features
from ...errors import DatasetError
from ..attributes import Attributes, compute_attributes
from ..parallel import map_parallel
from ..songs.clusters import cluster_pieces
from ..songs.summary import PieceSummary
from .manifest import Manifest
from .shards import (
    ATTRIBUTE_COLUMNS,
    BITS_COLUMN,
    CORE_COLUMNS,
    MEASURED_COLUMNS,
    SONG_COLUMN,
    WINDOW_COLUMNS,
    Record,
    has_attributes,
    read_records,
    read_schema,
    resolve_column_names,
)
from .split import Split
from .summaries import summarize_split

if TYPE_CHECKING:
    from datasets import DatasetDict

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    """A dataset's manifest and its non-empty splits. `name` identifies it in messages."""

    name: str
    manifest: Manifest
    splits: dict[str, Split]

    def split(self, name: str) -> Split:
        """Return the split `name`, or raise a `DatasetError` that lists the existing splits."""
        if name not in self.splits:
            raise DatasetError(f"{self.name}: has no {name} split, only {', '.join(self.splits)}")
        return self.splits[name]

    def merge_splits(self, name: str) -> Split:
        """Return every record as one split called `name`. It is valid while this corpus exists."""
        return Split(name, self.list_shards())

    def training_split(self) -> Split:
        """Return the train split without versions of held-out songs, which declared splits have."""
        train = self.split("train")
        if self.is_synthetic:  # Its splits hold out entire families of pieces.
            return train
        is_leaked = self.find_shared_songs("train", "validation", "test")
        if is_leaked.all():  # Training then removes these songs from validation instead.
            is_leaked = self.find_shared_songs("train", "test")
        if is_leaked.all():
            raise DatasetError(f"{self.name}: every training piece has a copy in the test split")
        if is_leaked.any():
            _log.info(f"{self.name}: leaving out {is_leaked.sum():,} versions of held-out songs")
            return train.drop_records(is_leaked)
        return train

    def find_shared_songs(self, split: str, *other_splits: str) -> NDArray[np.bool_]:
        """Return, for each record of `split`, whether its song is in any of `other_splits`."""
        other_ids = [self.songs[name] for name in other_splits if name in self.splits]
        return np.isin(self.songs[split], np.concatenate([[-1], *other_ids]))

    @cached_property
    def songs(self) -> dict[str, NDArray[np.int64]]:
        """The song id of each record, by split. Computed if the dataset does not store it."""
        if "songs" in self.manifest:
            return {
                name: np.array(split.load_column(SONG_COLUMN))
                for name, split in self.splits.items()
            }
        # The windows of a piece share one summary object, so its `id` identifies the piece.
        pieces = {
            id(summary): (summary, path)
            for name, split in self.splits.items()
            for summary, path in zip(self.summaries[name], split.paths, strict=True)
        }
        clusters = cluster_pieces(*zip(*pieces.values(), strict=True))
        song_ids = dict(zip(pieces, clusters.song_ids, strict=True))
        return {
            name: np.array([song_ids[id(summary)] for summary in summaries])
            for name, summaries in self.summaries.items()
        }

    @cached_property
    def summaries(self) -> dict[str, list[PieceSummary]]:
        """The summary of each record's piece, by split. The windows of a piece share one object."""
        piece_count = sum(len(set(split.paths)) for split in self.splits.values())
        return {name: summarize_split(split, piece_count) for name, split in self.splits.items()}

    @property
    def is_synthetic(self) -> bool:
        """Whether `mf synth` made the dataset. Its pieces repeat by design."""
        return "synthetic" in self.manifest

    @property
    def has_declared_splits(self) -> bool:
        """Whether the manifest records that the splits came from a table or from directories."""
        return self.is_synthetic or self.manifest.get("split_method", {}).get("declared", False)

    def load_table(self) -> dict[str, list[Any]]:
        """Return the metadata, feature, song and attribute columns, in the order of `records()`.

        Columns that an earlier format lacks are computed, except the attributes of windows.
        """
        table = {name: self.load_column(stored) for name, stored in self.metadata_columns.items()}
        return table | self.load_features() | self._load_attributes()

    def load_features(self) -> dict[str, list[Any]]:
        """Return the columns of `Features` and the song ids, computing any that are not stored."""
        if SONG_COLUMN in self._computed_columns:
            table = {name: self.load_column(name) for name in Features._fields}
        else:
            rows = [summary.features for group in self.summaries.values() for summary in group]
            table = {name: [getattr(row, name) for row in rows] for name in Features._fields}
        return table | {SONG_COLUMN: np.concatenate([*self.songs.values()]).tolist()}

    def load_column(self, name: str) -> list[Any]:
        """Return the stored column `name`, in the order of `records()`."""
        return [cell for split in self.splits.values() for cell in split.load_column(name)]

    def get_metadata(self, record: Record) -> dict[str, Any]:
        """Return the values of `record` in `metadata_columns`."""
        return {name: record.columns[stored] for name, stored in self.metadata_columns.items()}

    @cached_property
    def metadata_columns(self) -> dict[str, str]:
        """The stored name of each metadata column, by its name in the current format.

        The two differ where a later format reserved the name: `table_key` may be stored as `key`.
        """
        builtin = {*CORE_COLUMNS, *WINDOW_COLUMNS, BITS_COLUMN, *self._computed_columns}
        stored_names = [
            name for name in read_schema(self.list_shards()[0]).names if name not in builtin
        ]
        names = resolve_column_names(stored_names, self.name)
        return dict(zip(names, stored_names, strict=True))

    @cached_property
    def _computed_columns(self) -> set[str]:
        """The feature, song and attribute columns that the shards store."""
        schema = read_schema(self.list_shards()[0])
        columns = set(MEASURED_COLUMNS) if set(MEASURED_COLUMNS) <= set(schema.names) else set()
        if has_attributes(schema):
            columns |= set(ATTRIBUTE_COLUMNS) & set(schema.names)
        return columns

    def _load_attributes(self) -> dict[str, list[Any]]:
        """Return the `ATTRIBUTE_COLUMNS`, computing any that a dataset of pieces lacks."""

        def analyze_shard(shard: Path) -> list[Attributes]:
            pieces = (record.tokens for record in read_records(shard))
            return [compute_attributes(piece, piece.notes()) for piece in pieces]

        stored_names = [name for name in ATTRIBUTE_COLUMNS if name in self._computed_columns]
        table = {}
        if len(stored_names) < len(ATTRIBUTE_COLUMNS) and "view" not in self.manifest:
            rows = list(chain.from_iterable(map_parallel(analyze_shard, self.list_shards())))
            table = {name: [getattr(row, name) for row in rows] for name in ATTRIBUTE_COLUMNS}
        return table | {name: self.load_column(name) for name in stored_names}

    def to_datasets(self) -> "DatasetDict":
        """Return the corpus for Hugging Face `datasets`, memory-mapped from temporary files."""
        from .hub import build_dataset_dict

        return build_dataset_dict(self.splits)

    def list_shards(self) -> list[Path]:
        """Return the Parquet files of every split."""
        return [shard for split in self.splits.values() for shard in split.shards]

    def records(self) -> Iterator[Record]:
        """Yield every record of every split."""
        for split in self.splits.values():
            yield from split.records()
