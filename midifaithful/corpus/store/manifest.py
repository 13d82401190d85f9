"""A dataset's `manifest.json`: its format version, counts, shards and skipped files."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ...errors import DatasetError, OutputError
from ...io.output_directories import PUBLISH_MARKER, contains_text, has_contents
from ...io.output_files import TEMPORARY_PREFIX, StrPath
from ...io.validation import matches_schema
from ...tokens.views import VIEWS
from ..split_names import SPLITS

FORMAT_NAME = "midifaithful-dataset"
FORMAT_VERSION = 3
MANIFEST_NAME = "manifest.json"
STAGING_NAME = f"{TEMPORARY_PREFIX}building"
"""The subdirectory that holds an unfinished dataset. `datasets` ignores its leading dot."""
_SHARD_NAME = re.compile(rf"({'|'.join(SPLITS)})/part-\d+\.parquet")

Manifest = dict[str, Any]

_SCHEMA = {
    "splits": {str: {"records": int, "events": int, "shards": [str]}},
    "skipped": [{"path": str, "cause": str}],
    "sha256": {str: str},
    **dict.fromkeys(("repaired", "crossing_copies", "crossing_songs", "songs"), int),
    **dict.fromkeys(("length", "stride"), int),
    "split_method": {
        "from": {str: int},
        "shares": [float],
        "group_by": (str, None),
        "stratify_by": (str, None),
        "declared": bool,
    },
    "left_out": {str: int},
    "sources": [str],
    "metadata_columns": [str],
    "ids": {"length": int, "view": (*VIEWS, None), "vocabulary_size": int},
    "dropped": [{"path": str, "cause": str}],
    "view": tuple(VIEWS),
    "synthetic": {"kind": str, "entropy_floor": {str: float}},
}
_OUTCOME_SCHEMA = {"counts": [int], "linked": int, "linked_held_out": int, "songs_intact": bool}
"""The schema of `split_method["outcome"]`, which older manifests lack."""
_INHERITED_KEYS = (
    "skipped",
    "left_out",
    "synthetic",
    "split_method",
    "songs",
    "sources",
    "metadata_columns",
)


def get_inherited_metadata(manifest: Manifest) -> Manifest:
    """Return the entries of `manifest` that a dataset derived from it keeps."""
    return {key: manifest[key] for key in _INHERITED_KEYS if key in manifest}


def format_shard_name(split: str, index: int) -> str:
    """Return a shard's path relative to its dataset."""
    return f"{split}/part-{index:05d}.parquet"


def is_dataset(path: StrPath) -> bool:
    """Return whether `path` is the directory of a finished, unfinished or damaged dataset."""
    # A staging directory beside other files is from an interrupted build that changed nothing.
    return bool(find_dataset_files(Path(path))) or (_is_unfinished(path) and not has_contents(path))


def find_dataset_files(directory: Path) -> list[Path]:
    """Return the manifest and the shards that `mf` wrote in `directory`, even if damaged."""
    manifest_file = directory / MANIFEST_NAME
    has_manifest = contains_text(manifest_file, FORMAT_NAME.encode())
    manifest_text = manifest_file.read_text("utf-8", "replace") if has_manifest else ""
    listed_names = set(re.findall(r'"([^"]*\.parquet)"', manifest_text))
    shards = [
        file
        for split in SPLITS
        for file in (directory / split).glob("part-*.parquet")
        if f"{split}/{file.name}" in listed_names or contains_text(file, b"path_bytes")
    ]
    return [manifest_file, *shards] if has_manifest or shards else []


def check_outside_datasets(output_directory: StrPath) -> None:
    """Raise `OutputError` if `output_directory` is below a dataset, also through a symlink."""
    for parent in Path(os.path.realpath(output_directory)).parents:
        if find_dataset_files(parent):
            raise OutputError(
                f"{output_directory}: is inside the dataset {parent}, and load_dataset would read "
                "its files as part of that dataset; choose a directory outside it"
            )


def read_manifest(directory: StrPath) -> Manifest:
    """Return the validated manifest of a finished dataset, or raise `DatasetError`."""
    file = Path(directory, MANIFEST_NAME)
    is_publishing = Path(directory, PUBLISH_MARKER).is_dir()
    if is_publishing or (not file.is_file() and _is_unfinished(directory)):
        raise DatasetError(f"{directory}: is unfinished; run the command that builds it again")
    if not file.is_file():
        raise DatasetError(f"{directory}: is not a dataset: it has no {MANIFEST_NAME}")
    try:
        manifest = json.loads(file.read_bytes())
    except (ValueError, RecursionError):
        manifest = None
    if not matches_schema(manifest, {"format_version": int}) or manifest["format_version"] < 1:
        raise DatasetError(f"{file}: is damaged; build the dataset again")
    if manifest["format_version"] > FORMAT_VERSION:
        raise DatasetError(
            f"{directory}: has dataset format {manifest['format_version']}, and this "
            f"midifaithful reads up to {FORMAT_VERSION}; upgrade it"
        )
    if key := _find_invalid_key(manifest):
        raise DatasetError(f"{file}: is damaged at `{key}`; build the dataset again")
    return manifest


def _find_invalid_key(manifest: Manifest) -> str | None:
    """Return the first top-level key that is missing or has an invalid value."""
    required_keys = {"splits", "skipped"}
    if manifest["format_version"] > 1:
        required_keys.add("sha256")
    for key, schema in _SCHEMA.items():
        is_expected = key in manifest or key in required_keys
        if is_expected and not matches_schema(manifest.get(key), schema):
            return key
    outcome = manifest.get("split_method", {}).get("outcome")
    if outcome is not None and not matches_schema(outcome, _OUTCOME_SCHEMA):
        return "split_method"
    splits = manifest["splits"]
    if not splits or not all(_is_valid_split(name, entry) for name, entry in splits.items()):
        return "splits"
    return None


def _is_unfinished(directory: StrPath) -> bool:
    is_staging = Path(directory, STAGING_NAME).is_dir()
    return is_staging or Path(directory, PUBLISH_MARKER, MANIFEST_NAME).is_file()


def _is_valid_split(name: str, entry: Manifest) -> bool:
    """Return whether the split has records, in distinct shards inside the directory `name`."""
    shards = entry["shards"]
    valid = {shard for shard in shards if _SHARD_NAME.fullmatch(shard) and shard.startswith(name)}
    return name in SPLITS and entry["records"] > 0 and 0 < len(valid) == len(shards)
