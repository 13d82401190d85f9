"""Writing a dataset atomically: it is staged in a hidden subdirectory and then published."""

import json
import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import DatasetError, MidiFaithfulError, OutputError
from ...io.output_directories import (
    check_replaceable,
    claim_directory,
    contains_text,
    publish_directory,
)
from ...io.output_files import StrPath
from ...tokens.events import FIELDS
from ...vocabulary import find_saved_files
from ..parallel import map_parallel
from ..split_names import SPLITS
from .card import format_dataset_card
from .manifest import (
    FORMAT_NAME,
    FORMAT_VERSION,
    MANIFEST_NAME,
    STAGING_NAME,
    Manifest,
    check_outside_datasets,
    find_dataset_files,
    format_shard_name,
    read_manifest,
)
from .shards import Record, compute_checksum, write_shard

RECORDS_PER_SHARD = 4096
_ROWS_PER_SHARD = 2**21
_CARD_NAME = "README.md"
_log = logging.getLogger(__name__)


class Shard(NamedTuple):
    """A written shard: its path relative to the dataset, and its record and event counts."""

    split: str
    name: str
    records: int
    events: int


def write_dataset(
    records: Iterable[Record],
    output_directory: StrPath,
    manifest_entries: Mapping[str, Any] = {},
    *,
    force: bool = False,
) -> Manifest:
    """Write `records`, whose splits may be interleaved, as a dataset, and return its manifest.

    `output_directory` is checked before the first record is consumed. `manifest_entries` is read
    after the last one, so the generator of `records` may still update it.
    """
    shards: list[Shard] = []
    pending_records: dict[str, list[Record]] = {split: [] for split in SPLITS}
    pending_row_counts = dict.fromkeys(SPLITS, 0)

    def flush_split(split: str) -> None:
        name = format_shard_name(split, sum(shard.split == split for shard in shards))
        write_shard(staging_directory / name, pending_records[split])
        event_count = sum(len(record.tokens) for record in pending_records[split])
        shards.append(Shard(split, name, len(pending_records[split]), event_count))
        pending_records[split] = []
        pending_row_counts[split] = 0

    with open_staging_directory(
        output_directory, force=force, resumable=False
    ) as staging_directory:
        for record in records:
            pending_records[record.split].append(record)
            # A window's state can have far more rows than the window.
            state_row_count = getattr(record.columns.get("state"), "size", 0) // len(FIELDS)
            pending_row_counts[record.split] += len(record.tokens) + state_row_count
            if (
                len(pending_records[record.split]) >= RECORDS_PER_SHARD
                or pending_row_counts[record.split] >= _ROWS_PER_SHARD
            ):
                flush_split(record.split)
        for split in SPLITS:
            if pending_records[split]:
                flush_split(split)
        if not shards:
            raise DatasetError(f"{output_directory}: there is nothing to put in this dataset")
        return publish_dataset(staging_directory, shards, manifest_entries)


@contextmanager
def open_staging_directory(
    output_directory: StrPath, *, force: bool, resumable: bool
) -> Iterator[Path]:
    """Lock `output_directory`, and yield the hidden subdirectory to write shards to.

    If `resumable`, that subdirectory is kept after an interruption or an `OutputError`.
    """
    check_outside_datasets(output_directory)
    staging_directory = Path(output_directory, STAGING_NAME)
    # A staged manifest shows that an earlier build was allowed here and began publishing.
    force = force or (staging_directory / MANIFEST_NAME).exists()
    with claim_directory(output_directory, force=force) as directory:
        first_names = (MANIFEST_NAME, *(format_shard_name(split, 0) for split in SPLITS))
        check_replaceable((directory / name for name in first_names), find_dataset_files(directory))
        for name in (STAGING_NAME, *SPLITS):
            if (directory / name).is_symlink() or (directory / name).is_file():
                raise OutputError(
                    f"{directory / name}: is in the way; choose another output directory"
                )
        staging_directory.mkdir(exist_ok=True)
        should_keep = resumable
        try:
            yield staging_directory
        except MidiFaithfulError as error:
            should_keep = resumable and isinstance(error, OutputError)
            raise
        finally:
            if not should_keep:
                shutil.rmtree(staging_directory, ignore_errors=True)


def publish_dataset(
    staging_directory: Path,
    shards: list[Shard],
    manifest_entries: Mapping[str, Any],
    vocabulary_files: Mapping[str, str] = {},
) -> Manifest:
    """Write the manifest and card for `shards`, and replace any dataset in the parent directory.

    `vocabulary_files` maps file names to their text. Returns the manifest.
    """
    manifest = _build_manifest(staging_directory, shards, manifest_entries)
    _remove_stale_files(staging_directory, shards)

    output_directory = staging_directory.parent
    replaced_files = find_dataset_files(output_directory)
    if vocabulary_files or contains_text(output_directory / MANIFEST_NAME, b'"ids": {'):
        replaced_files += find_saved_files(output_directory)
    for name, text in vocabulary_files.items():
        (staging_directory / name).write_bytes(text.encode())
    card_file = output_directory / _CARD_NAME
    if _can_replace_card(output_directory):
        replaced_files.append(card_file)
        (staging_directory / _CARD_NAME).write_text(format_dataset_card(manifest), encoding="utf-8")
    else:
        _log.warning(f"{card_file} is not as mf wrote it, so it is kept and not updated.")
    manifest_text = json.dumps(manifest, indent=1) + "\n"
    (staging_directory / MANIFEST_NAME).write_text(manifest_text, encoding="utf-8")
    publish_directory(staging_directory, output_directory, replaced_files)
    return manifest


def _build_manifest(directory: Path, shards: list[Shard], entries: Mapping[str, Any]) -> Manifest:
    """Return `entries` with the format, and the counts and checksums of `shards`."""
    manifest: Manifest = {
        "format": FORMAT_NAME,
        "format_version": FORMAT_VERSION,
        "splits": {},
        "skipped": [],
        **entries,
    }
    for split in SPLITS:
        if split_shards := [shard for shard in shards if shard.split == split]:
            manifest["splits"][split] = {
                "records": sum(shard.records for shard in split_shards),
                "events": sum(shard.events for shard in split_shards),
                "shards": [shard.name for shard in split_shards],
            }
    names = [shard.name for shard in shards]
    checksums = map_parallel(compute_checksum, [directory / name for name in names])
    manifest["sha256"] = dict(zip(names, checksums, strict=True))
    return manifest


def _remove_stale_files(staging_directory: Path, shards: list[Shard]) -> None:
    """Remove what an interrupted build staged, other than `shards` and hidden files."""
    shard_files = {staging_directory / shard.name for shard in shards}
    for file in {*staging_directory.glob("[!.]*/*")} - shard_files:
        file.unlink()
    for path in {*staging_directory.glob("[!.]*")} - {file.parent for file in shard_files}:
        if path.is_dir():
            path.rmdir()
        else:
            path.unlink()


def _can_replace_card(directory: Path) -> bool:
    """Return whether the card in `directory` is absent, or is exactly as mf generated it."""
    with suppress(DatasetError, OSError):
        card = (directory / _CARD_NAME).read_text("utf-8", "replace")
        return card == format_dataset_card(read_manifest(directory))
    return not (directory / _CARD_NAME).exists()
