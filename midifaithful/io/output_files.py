"""Atomic output files. Each has one writer, and never overwrites an input."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import OutputError

StrPath = str | os.PathLike[str]

TEMPORARY_PREFIX = ".mf-"
"""The prefix of all temporary files and locks. Commands never treat such a file as user data."""
LOCK_NAME = f"{TEMPORARY_PREFIX}lock"
STAGING_NAME = f"{TEMPORARY_PREFIX}draft"
_OUTPUT_ONLY_SUFFIXES = (".png", ".svg", ".pdf", ".wav")
"""No command reads these, so they may be overwritten inside an input directory."""


def check_outputs(
    *outputs: StrPath | None, inputs: Iterable[StrPath | None] = (), force: bool = False
) -> None:
    """Raise `OutputError` if a file in `outputs` cannot be written. Call it before a long job."""
    inputs = list(inputs)
    real_paths = set()
    for path in filter(None, outputs):
        check_not_input(path, *inputs)
        if os.path.isdir(path):
            raise OutputError(f"{path}: is a directory, but the output must be a file")
        if os.path.exists(path) and not os.path.isfile(path):
            raise OutputError(f"{path}: is a device or a pipe, but the output must be a file")
        if os.path.lexists(path) and not force:
            raise OutputError(f"{path}: already exists; use --force to replace it")
        if os.path.realpath(path) in real_paths:
            raise OutputError(f"{path}: is given for two outputs; they must be different files")
        real_paths.add(os.path.realpath(path))


def check_not_input(output: StrPath, *inputs: StrPath | None) -> None:
    """Raise `OutputError` if `output` is one of `inputs` or a file in one, even through a link."""
    for source in filter(None, inputs):
        if is_same_file(source, output):
            raise OutputError(f"{output}: is the source; choose another output path")
        suffix = Path(output).suffix.lower()
        may_be_input = os.path.isfile(output) and suffix not in _OUTPUT_ONLY_SUFFIXES
        if may_be_input and any(is_same_file(file, output) for file in _walk_files(source)):
            raise OutputError(f"{output}: is part of the source; choose another output path")


def is_same_file(first: StrPath, second: StrPath) -> bool:
    """Return whether two paths refer to the same existing file or directory."""
    with suppress(OSError, ValueError):
        return os.path.samefile(first, second)
    return False


@contextmanager
def create_output_file(path: StrPath, *, force: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`, and rename it to `path` on success."""
    check_outputs(path, force=force)
    target = Path(os.path.realpath(path))
    # The name depends only on the target, so the next write replaces a killed writer's file.
    name_hash = hashlib.sha256(os.fsencode(os.path.normcase(target.name))).hexdigest()[:12]
    temporary_path = target.with_name(f"{STAGING_NAME}-{name_hash}{target.suffix}")
    with translate_write_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        with acquire_lock(target.with_name(f"{LOCK_NAME}-{name_hash}"), path):
            check_outputs(path, force=force)  # Another writer may have just finished.
            try:
                temporary_path.unlink(missing_ok=True)
                yield temporary_path
                temporary_path.replace(target)
            finally:
                temporary_path.unlink(missing_ok=True)


def remove_stale_temporary_files(directory: Path) -> None:
    """Delete the temporary files of `create_output_file` in `directory` that are not locked."""
    for path in directory.glob(f"{STAGING_NAME}-*"):
        lock_path = path.with_name(path.stem.replace(STAGING_NAME, LOCK_NAME))
        with suppress(OutputError, OSError), acquire_lock(lock_path, path):
            path.unlink()


@contextmanager
def acquire_lock(lock_path: Path, output: StrPath) -> Iterator[None]:
    """Hold the lock file `lock_path`, or raise an `OutputError` that names `output` if it is taken.

    The operating system releases the lock of a process that is killed.
    """
    from filelock import FileLock, Timeout

    try:
        lock = FileLock(lock_path, timeout=0).acquire()
    except Timeout:
        raise OutputError(f"{output}: another command is writing it") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows deletes the file on release instead.
                lock_path.unlink()


@contextmanager
def translate_write_errors(output: StrPath) -> Iterator[None]:
    """Convert an `OSError` to an `OutputError` that names `output` instead of a temporary path."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"{output}: cannot be written: {error.strerror or error}") from error


def _walk_files(directory: StrPath) -> Iterator[str]:
    """Yield the path of every file below `directory`. Links are followed, and cycles are cut."""
    visited = set()
    for parent, subdirectories, filenames in os.walk(directory, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:
            subdirectories.clear()
        visited.add(real_path)
        yield from (os.path.join(parent, name) for name in filenames)
