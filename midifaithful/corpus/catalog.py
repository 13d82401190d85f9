"""`Catalog`: the pieces of several sources as one table, from which any piece can be read."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..errors import DatasetError
from ..io.output_files import StrPath
from ..io.progress import ProgressCallback
from .attributes import Attributes, compute_attributes
from .paths import escape_path, normalize_source_paths
from .store import open_pieces
from .store.corpus import Corpus
from .store.decoding import decode_record
from .store.manifest import is_dataset
from .store.shards import SONG_COLUMN, has_attributes, read_columns, read_records, read_schema

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class CatalogEntry:
    """One piece. Its record is number `record_index` of the Parquet file `shard`."""

    path: str
    source: str
    split: str
    song: int
    """Equal for the versions of a song within one dataset, or among the loose files."""
    note_count: int
    seconds: float
    repairs: list[str]
    shard: Path
    record_index: int
    attributes: Attributes | None = None
    """None until `compute_missing_attributes` reaches a piece whose dataset does not store them."""
    dropped_cause: str | None = None
    """Why another of the sources, which `mf filter` wrote, lacks this piece."""


class Catalog:
    """Opens each dataset as it is, and all other sources together as one temporary dataset."""

    def __init__(self, sources: Sequence[StrPath], report: ProgressCallback | None = None) -> None:
        paths = normalize_source_paths(sources) if sources else []
        self._loose_paths = [path for path in paths if not is_dataset(path)]
        groups = [self._loose_paths, *([path] for path in paths if is_dataset(path))]
        self._corpora = [open_pieces(group, report) for group in groups if group]
        self.entries: list[CatalogEntry] = []
        self.skipped = [file for corpus in self._corpora for file in corpus.manifest["skipped"]]
        """The `path` and `cause` of each file that could not be read."""
        for corpus in self._corpora:
            self.entries += self._list_entries(corpus)
        self.pending_count = sum(entry.attributes is None for entry in self.entries)
        """How many entries `compute_missing_attributes` has yet to reach."""

    def read_midi(self, entry: CatalogEntry) -> bytes:
        """Return the piece's MIDI file."""
        return decode_record(next(islice(read_records(entry.shard), entry.record_index, None)))

    def find_file(self, entry: CatalogEntry, data: bytes) -> str | None:
        """Return the path of a file among the sources whose content is `data`, if there is one."""
        components = entry.path.split("/")  # They may start with the source's own name.
        inner_paths = ["/".join(components[start:]) for start in range(len(components))]
        for source in self._loose_paths:
            for path in (source, *(os.path.join(source, inner) for inner in inner_paths)):
                has_size = os.path.isfile(path) and os.path.getsize(path) == len(data)
                if has_size and Path(path).read_bytes() == data:
                    return path
        return None

    def compute_missing_attributes(self) -> None:
        """Analyze the pieces of datasets before format 3. Other threads may read meanwhile."""
        entries_by_shard: dict[Path, list[CatalogEntry]] = {}
        for entry in self.entries:
            if entry.attributes is None:
                entries_by_shard.setdefault(entry.shard, []).append(entry)
        for shard, entries in entries_by_shard.items():
            try:
                for entry, record in zip(entries, read_records(shard), strict=True):
                    entry.attributes = compute_attributes(record.tokens, record.tokens.notes())
            except DatasetError as error:
                _log.warning(str(error))
            self.pending_count -= len(entries)

    def _list_entries(self, corpus: Corpus) -> list[CatalogEntry]:
        first_song = 1 + max((entry.song for entry in self.entries), default=-1)
        dropped_causes = {
            piece["path"]: piece["cause"]
            for other in self._corpora
            for piece in other.manifest.get("dropped", ())
        }
        features, source = corpus.load_features(), escape_path(corpus.name)
        entries: list[CatalogEntry] = []
        for shard in corpus.list_shards():
            columns = read_columns(shard, ["path", "repairs"])
            paths, repairs = columns["path"].to_pylist(), columns["repairs"].to_pylist()
            for record_index, path in enumerate(paths):
                index = len(entries)
                entry = CatalogEntry(
                    path=path,
                    source=source,
                    split=shard.parent.name,
                    song=first_song + features[SONG_COLUMN][index],
                    note_count=features["notes"][index],
                    seconds=features["seconds"][index],
                    repairs=repairs[record_index],
                    shard=shard,
                    record_index=record_index,
                    dropped_cause=dropped_causes.get(path),
                )
                entries.append(entry)
        if has_attributes(read_schema(corpus.list_shards()[0])):
            attribute_columns = map(corpus.load_column, Attributes._fields)
            for entry, *values in zip(entries, *attribute_columns, strict=True):
                entry.attributes = Attributes(*values)
        return entries
