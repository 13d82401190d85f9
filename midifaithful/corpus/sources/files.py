"""Opening MIDI files, directories, archives and datasets as one `Source`."""

import os
import stat
import tarfile
import tempfile
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from ...codec.limits import MIDI_SUFFIXES, MUSICXML_ZIP_SUFFIX
from ...errors import DatasetError
from ...io.output_files import StrPath
from ..paths import Sources, normalize_source_paths, sanitize_paths
from .archives import (
    ARCHIVE_ERRORS,
    ARCHIVE_SUFFIX,
    Spool,
    Unpacker,
    is_stream_archive,
    iter_zip_entries,
)
from .source import Entry, Source, is_ignored

_MAX_PATHS_IN_MESSAGES = 3


def is_corpus(path: StrPath) -> bool:
    """Return whether `path` is a directory, a dataset or an archive, as opposed to one piece."""
    if not os.path.isfile(path):
        return os.path.isdir(path)
    if str(path).lower().endswith(MUSICXML_ZIP_SUFFIX):
        return False  # It is a zip, but the codec's error names the format.
    header = _read_header(path)
    if not header.startswith(b"PK"):
        return is_stream_archive(header)
    with suppress(*ARCHIVE_ERRORS), zipfile.ZipFile(path) as archive:
        return "events.npy" not in archive.namelist()  # A token file is also a zip.
    return True


@contextmanager
def open_source(src: Sources, extra_suffixes: tuple[str, ...] = ()) -> Iterator[Source]:
    """Yield a `Source` of the MIDI files in `src`, and of the files with one of `extra_suffixes`.

    With several paths, each one's name is a prefix of its files' names. Raises `DatasetError`
    if a path contributes no file.
    """
    paths = normalize_source_paths(src)
    label = ", ".join(paths[:_MAX_PATHS_IN_MESSAGES])
    if len(paths) > _MAX_PATHS_IN_MESSAGES:
        label += ", ..."
    source = Source(label, (*sorted(MIDI_SUFFIXES), *extra_suffixes))
    with ExitStack() as stack:
        spool = Spool(stack.enter_context(tempfile.TemporaryFile()))
        for path, name in zip(paths, _get_source_names(paths), strict=True):
            entry_count, skipped_count = len(source.entries), len(source.skipped)
            _add_path(source, spool, stack, path, name, f"{name}/" if len(paths) > 1 else "")
            if len(source.entries) == entry_count:
                message = f"{path}: holds no MIDI files ({', '.join(source.suffixes)})"
                if len(source.skipped) > skipped_count:
                    message += "; {}: {}".format(*source.skipped[skipped_count])
                raise DatasetError(message)
        yield source


def _get_source_names(paths: list[str]) -> list[str]:
    """Return the fewest trailing components of each of `paths` that distinguish all of them."""
    split_paths = [Path(os.path.abspath(path)).parts[1:] for path in paths]
    distinguishing_depths = (
        depth
        for depth in range(1, max(map(len, split_paths)) + 1)
        if len({components[-depth:] for components in split_paths}) == len(paths)
    )
    depth = next(distinguishing_depths, 1)
    return sanitize_paths("/".join(components[-depth:]) for components in split_paths)


def _add_path(
    source: Source, spool: Spool, stack: ExitStack, path: str, name: str, prefix: str
) -> None:
    """Add the file at `path` as `name`, or the files that it contains under `prefix`."""
    # The store loads pyarrow, which commands that call only `is_corpus` do not need.
    from ..store.manifest import is_dataset
    from .stored import add_dataset

    if not os.path.exists(path):
        raise DatasetError(f"{path}: no such file or directory")
    if is_dataset(path):
        add_dataset(source, spool, path, name, prefix)
        return
    source.origins.append(name)
    if os.path.isdir(path):
        _add_entries(source, spool, _walk_directory(source, path, prefix), depth=1)
    elif not os.path.isfile(path):
        raise DatasetError(f"{path}: is a device or a pipe; name a file, a directory or an archive")
    elif not is_corpus(path):
        source.entries[name] = _make_entry(path, os.stat(path))
    elif is_stream_archive(_read_header(path)):
        try:
            with open(path, "rb") as file:
                Unpacker(source, spool, os.path.getsize(path)).unpack_archive(file, name, prefix)
        except ARCHIVE_ERRORS as error:
            message = f"{path}: this archive cannot be read completely: {error}"
            raise DatasetError(message) from error
    else:
        try:
            archive = stack.enter_context(zipfile.ZipFile(path))
        except ARCHIVE_ERRORS as error:
            raise DatasetError(f"{path}: this zip is damaged or truncated: {error}") from error
        entries = ((prefix + member, entry) for member, entry in iter_zip_entries(archive))
        _add_entries(source, spool, entries, depth=2, zip_bytes=os.path.getsize(path))


def _add_entries(
    source: Source,
    spool: Spool,
    entries: Iterator[tuple[str, Entry]],
    depth: int,
    zip_bytes: int = 0,
) -> None:
    """Add the plain files among `entries`, and then unpack the archives among them.

    If `entries` come from a zip of `zip_bytes`, its inner archives share one expansion budget.
    """
    archives = []
    for name, entry in entries:
        if ARCHIVE_SUFFIX.search(name):
            archives.append((name, entry))
        else:
            source.add_file(name, entry)
    shared_unpacker = Unpacker(source, spool, zip_bytes)
    for name, entry in archives:
        previous_count = len(source.entries)
        unpacker = shared_unpacker if zip_bytes else Unpacker(source, spool, entry.size)
        unpacker.unpack_or_skip(entry.open, name, depth)
        members = list(islice(reversed(source.entries), len(source.entries) - previous_count))
        for member in members:
            if _has_extracted_copy(source, name, member):
                del source.entries[member]


def _has_extracted_copy(source: Source, archive_name: str, member: str) -> bool:
    """Return whether `member` is also beside its archive, or in a directory named after it."""
    inner_path = member.removeprefix(f"{archive_name}/")
    if inner_path == member:
        return False
    candidates = (
        archive_name[: archive_name.rfind("/") + 1] + inner_path,
        f"{ARCHIVE_SUFFIX.sub('', archive_name)}/{inner_path}",
    )
    return any(source.are_identical(member, candidate) for candidate in candidates)


def _read_header(path: StrPath) -> bytes:
    with open(path, "rb") as file:
        return file.read(tarfile.BLOCKSIZE)


def _open_binary(path: str) -> IO[bytes]:
    return open(path, "rb")


def _make_entry(path: str, status: os.stat_result) -> Entry:
    return Entry(status.st_size, partial(_open_binary, path))


def _walk_directory(source: Source, root: str, prefix: str) -> Iterator[tuple[str, Entry]]:
    """Yield the regular files below `root`, following symlinks. Errors go to `source.skipped`."""
    pending = deque([""])
    visited = set()
    while pending:
        relative_directory = pending.popleft()
        directory = f"{root}/{relative_directory}"
        if (real_path := os.path.realpath(directory)) in visited:
            continue
        visited.add(real_path)
        try:
            children = sorted(os.listdir(directory))
        except OSError as error:
            source.skip_file(prefix + relative_directory or ".", error)
            continue
        for child in children:
            if is_ignored(child):
                continue
            name = prefix + relative_directory + child
            try:
                status = os.stat(directory + child)
            except OSError as error:
                source.skip_file(name, error)
                continue
            if stat.S_ISREG(status.st_mode):
                yield name, _make_entry(directory + child, status)
            elif stat.S_ISDIR(status.st_mode):
                # Symlinks are visited last, so that a file is named by its real path.
                enqueue = (
                    pending.append if os.path.islink(directory + child) else pending.appendleft
                )
                enqueue(f"{relative_directory}{child}/")
            elif name.lower().endswith(source.suffixes):
                source.skip_file(name, "is a device or a pipe")
