"""The dataset store. `open_corpus` opens a dataset, or MIDI files as a temporary dataset."""

import logging
from pathlib import Path
from typing import Any

from ...errors import DatasetError
from ...io.progress import ProgressCallback
from ..parallel import map_parallel
from ..paths import normalize_source_paths
from .corpus import Corpus
from .manifest import Manifest, is_dataset, read_manifest
from .shards import validate_shard
from .split import SharedTemporaryDirectory, Split

_log = logging.getLogger(__name__)


def open_corpus(src: Any, report: ProgressCallback | None = None) -> Corpus:
    """Open a dataset, or files, directories and archives with the splits of `build_dataset`.

    `src` may also be a Hugging Face `Dataset` or `DatasetDict`, or a `Corpus`.
    """
    if isinstance(src, Corpus):
        return src
    temporary = None
    if _is_hugging_face_dataset(src):
        from .hub import write_hugging_face_dataset

        name = "the Hugging Face dataset"
        temporary = SharedTemporaryDirectory()
        write_hugging_face_dataset(src, temporary.path, name)
    elif is_stored(src):
        name = normalize_source_paths(src)[0]
    else:
        # The store's only upward import. Opening an existing dataset does not reach it.
        from ..build import build_dataset

        name = ", ".join(normalize_source_paths(src))
        temporary = SharedTemporaryDirectory()
        if skipped := build_dataset(src, temporary.path, report=report)["skipped"]:
            example = "{path}: {cause}".format_map(skipped[0])
            _log.warning(f"{name}: {len(skipped):,} skipped, such as {example}")
    manifest = read_manifest(temporary.path if temporary else name)
    if "ids" in manifest:
        raise DatasetError(
            f"{name}: holds ids, for other models; give the music they were made from"
        )
    if not temporary:
        _check_shards(Path(name), manifest)
    directory = temporary.path if temporary else Path(name).absolute()
    splits = {
        split: Split(split, [directory / shard for shard in entry["shards"]], temporary)
        for split, entry in manifest["splits"].items()
    }
    return Corpus(name, manifest, splits)


def open_pieces(src: Any, report: ProgressCallback | None = None) -> Corpus:
    """Call `open_corpus`, and raise `DatasetError` if `src` holds windows instead of pieces."""
    corpus = open_corpus(src, report)
    if "view" in corpus.manifest:
        raise DatasetError(f"{corpus.name}: holds windows; give the pieces they were cut from")
    return corpus


def is_stored(src: Any) -> bool:
    """Return whether `src` is already a dataset, as opposed to MIDI files."""
    if isinstance(src, Corpus) or _is_hugging_face_dataset(src):
        return True
    paths = normalize_source_paths(src)
    return len(paths) == 1 and is_dataset(paths[0])


def _is_hugging_face_dataset(src: Any) -> bool:
    return type(src).__module__.startswith("datasets.")


def _check_shards(directory: Path, manifest: Manifest) -> None:
    """Raise `DatasetError` unless the shards have the checksums and counts in `manifest`."""
    checksums = manifest.get("sha256")  # Format 1 has none.

    def measure_shard(name: str) -> tuple[int, int]:
        checksum = None if checksums is None else checksums.get(name, "")
        return validate_shard(directory / name, checksum)

    for split, entry in manifest["splits"].items():
        sizes = map_parallel(measure_shard, entry["shards"])
        record_count, event_count = map(sum, zip(*sizes, strict=True))
        if (record_count, event_count) != (entry["records"], entry["events"]):
            raise DatasetError(
                f"{directory / split}: holds {record_count:,} records and {event_count:,} events, "
                f"but the manifest says {entry['records']:,} and {entry['events']:,}; a shard was "
                "swapped or changed, so build or fetch the dataset again"
            )
