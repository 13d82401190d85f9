"""Restoring a dataset to a directory tree of MIDI files."""

from collections.abc import Iterator
from itertools import chain, count, islice
from pathlib import Path

from ..errors import DatasetError, TokenError
from ..io.output_directories import create_output_directory
from ..io.output_files import StrPath
from ..io.progress import ProgressCallback
from .ids import decode_id_windows
from .parallel import map_parallel
from .paths import add_copy_number, sanitize_paths
from .store import open_corpus
from .store.decoding import decode_record
from .store.manifest import MANIFEST_NAME, check_outside_datasets, read_manifest
from .store.shards import read_output_paths, read_records, verify_checksum


def restore_tree(
    dataset: StrPath,
    output_directory: StrPath,
    force: bool = False,
    report: ProgressCallback | None = None,
    *,
    rows_only: bool = False,
) -> int:
    """Write each record as a MIDI file below `output_directory`, and return the file count.

    A piece equals its source file byte for byte, unless `rows_only` discards its layout.
    """
    check_outside_datasets(output_directory)
    manifest = read_manifest(dataset)
    has_ids = "ids" in manifest
    has_windows = has_ids or "view" in manifest
    if has_ids:
        names = [name for split in manifest["splits"].values() for name in split["shards"]]
        for name in names:
            verify_checksum(Path(dataset, name), manifest["sha256"].get(name, ""))
        shards = [Path(dataset, name) for name in names]
    else:
        shards = open_corpus(dataset).list_shards()
    stored_paths = [read_output_paths(shard, has_windows=has_windows) for shard in shards]
    safe_paths = iter(sanitize_paths(chain.from_iterable(stored_paths)))
    paths_by_shard = [list(islice(safe_paths, len(paths))) for paths in stored_paths]

    def decode_shard(shard: Path) -> Iterator[bytes]:
        for record in read_records(shard):
            if rows_only:
                record.tokens.layout = None
            try:
                yield decode_record(record, is_window=has_windows)
            except TokenError as error:
                raise DatasetError(f"{dataset}: {record.path}: {error}") from error

    def restore_shard(index: int) -> int:
        shard, paths = shards[index], paths_by_shard[index]
        for directory in {path.rpartition("/")[0] for path in paths}:
            (staging / directory).mkdir(parents=True, exist_ok=True)
        files = decode_id_windows(dataset, shard) if has_ids else decode_shard(shard)
        for data, path in zip(files, paths, strict=True):
            _write_new_file(staging, path, data)
        return len(paths)

    inputs = [dataset, Path(dataset, MANIFEST_NAME), *shards]
    with create_output_directory(output_directory, force=force, inputs=inputs) as staging:
        return sum(map_parallel(restore_shard, range(len(shards)), report))


def _write_new_file(directory: Path, path: str, data: bytes) -> None:
    """Write `data` to `path`, adding a copy number on a case-insensitive name collision."""
    for number in count(1):
        candidate = add_copy_number(path, number) if number > 1 else path
        try:
            with open(f"{directory}/{candidate}", "xb") as file:
                file.write(data)
        except FileExistsError:
            continue
        return
