"""Building a dataset from MIDI files, in two passes.

The first pass summarizes every piece, which determines the songs and the splits. The second writes
a shard for each batch of pieces, and a marker file that lets an interrupted build resume.
"""

import hashlib
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, compress
from pathlib import Path
from typing import NamedTuple

from ..codec.encode import tokenize
from ..errors import DatasetError, MidiError, SettingsError
from ..io.output_files import TEMPORARY_PREFIX, StrPath, check_not_input
from ..io.progress import ProgressCallback, scale_progress
from .attributes import Attributes, compute_attributes
from .directory_labels import parse_label_columns, read_directory_labels
from .parallel import map_parallel
from .paths import Sources, escape_path, normalize_source_paths
from .songs.clusters import cluster_pieces
from .songs.summary import PieceSummary, summarize_piece
from .sources.batches import get_batch_lock, make_batches
from .sources.files import open_source
from .sources.metadata import read_metadata
from .sources.source import Skipped
from .split_names import SPLITS
from .splits.plan import SplitPlan, parse_shares
from .store.manifest import FORMAT_VERSION, Manifest, format_shard_name
from .store.shards import SONG_COLUMN, Record, write_shard
from .store.writer import Shard, open_staging_directory, publish_dataset

_MARKER_DIRECTORY = f"{TEMPORARY_PREFIX}receipts"
_MAX_CACHED_BYTES = 128 << 20
"""A source of up to this size stays in memory between the passes."""
_FIRST_PASS_PROGRESS_SHARE = 0.4


def build_dataset(
    src: Sources,
    out: StrPath,
    metadata: StrPath | None = None,
    force: bool = False,
    report: ProgressCallback | None = None,
    *,
    bits: bool = False,
    split: str | Sequence[float] | None = None,
    group_by: str | None = None,
    stratify_by: str | None = None,
    resplit: bool = False,
    directory_labels: str | Sequence[str] = (),
    file_column: str | Sequence[str] = (),
    split_column: str | None = None,
) -> Manifest:
    """Tokenize every MIDI file in `src` into the dataset `out`, and return its manifest.

    The options are those of `mf tokenize`. Files that cannot be read are listed under `skipped`.
    After an interruption, the same call resumes the build.
    """
    shares = parse_shares(split)
    label_levels = parse_label_columns(directory_labels)
    file_columns = [file_column] if isinstance(file_column, str) else file_column
    if metadata is None and (file_columns or split_column):
        raise SettingsError(
            "--file-column and --split-column need a table; name it with --metadata"
        )
    check_not_input(out, *normalize_source_paths(src))
    with open_source(src) as source:
        file_metadata = read_metadata(
            source,
            metadata,
            file_columns=file_columns,
            split_column=split_column,
            with_splits=not resplit,
            label_columns=read_directory_labels(source, label_levels),
        )
        plan = SplitPlan(source, file_metadata, shares, group_by, stratify_by, resplit)
        with open_staging_directory(out, force=force, resumable=True) as staging_directory:
            return _Builder(plan, staging_directory, bits).run_passes(report)


class _ScannedFile(NamedTuple):
    """The result of the first pass for one file."""

    summary: PieceSummary
    attributes: Attributes
    crc32: int
    row_count: int
    is_repaired: bool
    cached_data: bytes | None


@dataclass
class _Builder:
    """The state of one build. Its dicts are keyed by file name."""

    plan: SplitPlan
    staging_directory: Path
    bits: bool
    files: dict[str, _ScannedFile] = field(default_factory=dict)
    song_ids: dict[str, int] = field(default_factory=dict)

    def run_passes(self, report: ProgressCallback | None) -> Manifest:
        """Scan the source, assign splits, write the shards, and return the published manifest."""
        source = self.plan.source
        skipped = self._scan_source(scale_progress(report, 0, _FIRST_PASS_PROGRESS_SHARE))
        names = sorted(self.files)
        clusters = cluster_pieces([self.files[name].summary for name in names], names)
        self.song_ids = dict(zip(names, clusters.song_ids.tolist(), strict=True))
        attributes = [self.files[name].attributes for name in names]
        splits, manifest_entries = self.plan.compute_splits(names, clusters, attributes)

        jobs = []
        for split_index, split in enumerate(SPLITS):
            batches = make_batches(source, compress(names, splits == split_index))
            jobs += [(split, shard_index, batch) for shard_index, batch in enumerate(batches)]
        (self.staging_directory / _MARKER_DIRECTORY).mkdir(exist_ok=True)
        report = scale_progress(report, _FIRST_PASS_PROGRESS_SHARE, 1)
        shards = list(map_parallel(lambda job: self._write_shard(*job), jobs, report))
        manifest_entries |= {
            "sources": [*dict.fromkeys(map(escape_path, source.origins))],
            "metadata_columns": list(self.plan.metadata.empty_row),
            "repaired": sum(file.is_repaired for file in self.files.values()),
            "skipped": [file._asdict() for file in skipped],
            "left_out": dict(sorted(source.non_midi_counts.items())),
        }
        return publish_dataset(self.staging_directory, shards, manifest_entries)

    def _scan_source(self, report: ProgressCallback | None) -> list[Skipped]:
        """Fill `files`, and return the skipped files. Raise `DatasetError` if all are skipped."""
        source = self.plan.source
        should_cache = sum(entry.size for entry in source.entries.values()) <= _MAX_CACHED_BYTES
        batches = make_batches(source, source.names)
        results = map_parallel(lambda names: self._scan_batch(names, should_cache), batches, report)
        skipped = sorted(chain(source.skipped, *results))
        if not self.files:
            path, cause = skipped[0]
            raise DatasetError(f"{source.path}: no file can be read as MIDI; {path}: {cause}")
        return skipped

    def _scan_batch(self, names: list[str], should_cache: bool) -> list[Skipped]:
        """Add the readable files among `names` to `files`, and return the others."""
        source = self.plan.source
        skipped = []
        with get_batch_lock(source, names):
            for name in names:
                try:
                    data = source.read(name)
                    tokens = tokenize(data, name=name)
                except MidiError as error:
                    skipped.append(Skipped.from_error(name, error))
                    continue
                notes = tokens.notes()
                self.files[name] = _ScannedFile(
                    summary=summarize_piece(tokens, len(source.entries), notes),
                    attributes=compute_attributes(tokens, notes),
                    crc32=zlib.crc32(data),
                    row_count=len(tokens),
                    is_repaired=bool(tokens.repairs),
                    cached_data=data if should_cache else None,
                )
        return skipped

    def _write_shard(self, split: str, shard_index: int, names: list[str]) -> Shard:
        """Write the files `names` as a shard, unless an interrupted build left an identical one."""
        event_count = sum(self.files[name].row_count for name in names)
        shard = Shard(split, format_shard_name(split, shard_index), len(names), event_count)
        shard_file = self.staging_directory / shard.name
        marker_file = self.staging_directory / _MARKER_DIRECTORY / f"receipt-{split}-{shard_index}"
        input_hash = self._hash_inputs(names)
        with suppress(OSError):
            if marker_file.read_bytes() == f"{input_hash} {shard_file.stat().st_size}".encode():
                return shard
        marker_file.unlink(missing_ok=True)
        with get_batch_lock(self.plan.source, names):
            records = [self._build_record(name, split) for name in names]
        write_shard(shard_file, records, bits=self.bits)
        marker_file.write_text(f"{input_hash} {shard_file.stat().st_size}")
        return shard

    def _hash_inputs(self, names: list[str]) -> str:
        """Return a hash of everything that determines the shard of the files `names`."""
        inputs = [
            (
                name,
                (self.files[name].crc32, self.files[name].row_count),
                self.song_ids[name],
                self.plan.metadata.get_row(name),
            )
            for name in names
        ]
        return hashlib.sha256(ascii((FORMAT_VERSION, self.bits, inputs)).encode()).hexdigest()

    def _build_record(self, name: str, split: str) -> Record:
        """Tokenize the file `name` again. Raise `DatasetError` if it changed between the passes."""
        file = self.files[name]
        data = file.cached_data
        if data is None:
            with suppress(MidiError):
                data = self.plan.source.read(name)
            if data is None or zlib.crc32(data) != file.crc32:
                raise DatasetError(f"{name}: changed while the dataset was built; run this again")
        columns = self.plan.metadata.get_row(name) | file.summary.features._asdict()
        columns[SONG_COLUMN] = self.song_ids[name]
        columns |= file.attributes._asdict()
        tokens = tokenize(data, name=name)
        return Record(tokens, name, split, columns, file.summary.fingerprint, file.crc32)
