"""Atomic output directories. Each has one writer, and keeps its old files until the new ones exist.

A result is written to a hidden staging directory inside the output directory. Renaming the staging
directory to `PUBLISH_MARKER` commits it. If the process is killed while it moves the files out of
there, the next `claim_directory` completes the move.
"""

import filecmp
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import OutputError
from .output_files import (
    LOCK_NAME,
    STAGING_NAME,
    TEMPORARY_PREFIX,
    StrPath,
    acquire_lock,
    check_not_input,
    remove_stale_temporary_files,
    translate_write_errors,
)

PUBLISH_MARKER = f"{TEMPORARY_PREFIX}moving"
_TOMBSTONES = f"{TEMPORARY_PREFIX}delete"
"""A subdirectory of the staging directory, with an empty file for each old file to delete."""
_SEARCH_BYTES = 1 << 16


def has_contents(directory: StrPath) -> bool:
    """Return whether `directory` exists and contains anything but temporary files and locks."""
    return os.path.isdir(directory) and any(
        not name.startswith(TEMPORARY_PREFIX) for name in os.listdir(directory)
    )


def contains_text(path: Path, text: bytes) -> bool:
    """Return whether the first or last 64 KiB of a file contain `text`, such as a marker of mf."""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(_SEARCH_BYTES)
        file.seek(max(0, path.stat().st_size - len(head)))
        return text in head or text in file.read()
    return False


def check_replaceable(paths: Iterable[Path], owned_paths: Collection[Path]) -> None:
    """Raise `OutputError` if one of `paths` exists and is not in `owned_paths`, which mf wrote."""
    for path in paths:
        if os.path.lexists(path) and path not in owned_paths:
            raise OutputError(
                f"{path}: already exists, and mf did not write it; "
                "move it, or choose another output directory"
            )


@contextmanager
def claim_directory(path: StrPath, *, force: bool) -> Iterator[Path]:
    """Create and lock the directory `path`, and yield it. Without `force`, it must be empty.

    A directory that this call created is removed on exit if it is still empty.
    """
    directory = Path(path)
    existed = os.path.exists(path)
    if existed and not directory.is_dir():
        raise OutputError(f"{path}: is a file, but the output must be a directory")
    try:
        with translate_write_errors(path):
            os.makedirs(os.path.realpath(path), exist_ok=True)
        with translate_write_errors(path), acquire_lock(directory / LOCK_NAME, path):
            if (directory / PUBLISH_MARKER).is_dir():
                _complete_publish(directory)
            elif has_contents(directory) and not force:
                raise OutputError(f"{path}: is not empty; use --force to write into it")
            remove_stale_temporary_files(directory)
            yield directory
    finally:
        if not existed:
            with suppress(OSError):
                directory.rmdir()


@contextmanager
def create_output_directory(
    path: StrPath, *, force: bool = False, inputs: Collection[StrPath] = ()
) -> Iterator[Path]:
    """Yield a staging directory, whose files move to `path` if the block raises no exception.

    With `force`, files of the same name are replaced unless they are `inputs`. Other files stay.
    """
    check_not_input(path, *inputs)
    with claim_directory(path, force=force) as directory:
        staging = directory / STAGING_NAME
        shutil.rmtree(staging, ignore_errors=True)
        try:
            staging.mkdir()
            yield staging
            input_paths = {os.path.realpath(file) for file in inputs}
            for _, target in _iter_renames(staging, directory, directory):
                if os.path.realpath(target) in input_paths:
                    check_not_input(target, *inputs)
            publish_directory(staging, directory)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def publish_directory(
    staging: Path, directory: Path, previous_files: Collection[Path] | None = None
) -> None:
    """Move the contents of `staging` into the claimed `directory`, or raise before anything moves.

    If the `previous_files` of an earlier result are given, they are replaced or deleted, and no
    other file may be replaced.
    """
    targets = [target for _, target in _iter_renames(staging, directory, directory)]
    if previous_files is not None:
        check_replaceable(targets, previous_files)
    shutil.rmtree(staging / _TOMBSTONES, ignore_errors=True)
    for obsolete in set(previous_files or ()) - set(targets):
        tombstone = staging / _TOMBSTONES / obsolete.relative_to(directory)
        tombstone.parent.mkdir(parents=True, exist_ok=True)
        tombstone.touch()
    staging.rename(directory / PUBLISH_MARKER)
    try:
        _complete_publish(directory)
    except (KeyboardInterrupt, SystemExit):
        _complete_publish(directory)
        raise


def _complete_publish(directory: Path) -> None:
    """Apply the deletions and renames committed in `directory`. This is idempotent."""
    committed = directory / PUBLISH_MARKER
    for tombstone in sorted((committed / _TOMBSTONES).rglob("*"), reverse=True):
        obsolete = directory / tombstone.relative_to(committed / _TOMBSTONES)
        if _is_inside(obsolete.parent, directory):
            with suppress(OSError):
                obsolete.rmdir() if tombstone.is_dir() else obsolete.unlink()
    if committed.exists():
        for source, target in list(_iter_renames(committed, directory, directory)):
            source.replace(target)
    shutil.rmtree(committed, ignore_errors=True)


def _iter_renames(source: Path, target: Path, root: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the (from, to) paths that merge the directory `source` into `target`.

    Raise `OutputError` if a rename is impossible, or would follow a link out of `root`. An entry
    is skipped instead if an identical file is already there.
    """
    is_inside_root = _is_inside(target, root)
    is_writable = os.access(target, os.W_OK | os.X_OK)
    for name in sorted(os.listdir(source)):
        if name.startswith(TEMPORARY_PREFIX):
            continue
        new, old = source / name, target / name
        if new.is_dir() and old.is_dir():
            yield from _iter_renames(new, old, root)
        elif os.path.lexists(old) and new.is_dir() != old.is_dir():
            required_type = "directory" if new.is_dir() else "file"
            raise OutputError(f"{old}: already exists, but must be a {required_type}; move it")
        elif is_inside_root and is_writable:
            yield new, old
        elif not (old.is_file() and filecmp.cmp(new, old, shallow=False)):
            cause = "cannot be written" if is_inside_root else f"links to a path outside {root}"
            raise OutputError(
                f"{target}: {cause}, so nothing was changed; choose another output directory"
            )


def _is_inside(path: Path, directory: Path) -> bool:
    return path.resolve().is_relative_to(directory.resolve())
