"""Reading zip and tar archives, including nested ones.

A tar can only be read sequentially, so its MIDI files are copied to a temporary spool file. So are
the files of every archive that is inside a directory or another archive.
"""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from threading import Lock
from typing import IO, Any, cast

from ...codec.limits import MAX_FILE_BYTES
from ...errors import OutputError
from ...io.zips import READ_ERRORS, open_member
from ..paths import add_copy_number, sanitize_paths
from .source import SIGNATURE_BYTES, Entry, Opener, Source, is_ignored

MAX_DEPTH = 3
"""The maximum nesting depth of archives."""
ARCHIVE_ERRORS = (*READ_ERRORS, tarfile.TarError)
ARCHIVE_SUFFIX = re.compile(r"(\.tar)?\.(zip|tar|t?gz|t?bz2|t?xz|zst)$", re.IGNORECASE)
_MAX_EXPANSION_RATIO = 200
_MIN_BUDGET_BYTES = 1 << 30
_BUDGET_BYTES_PER_FILE = 1024
"""Charged for each member, so that the budget also limits the number of empty files."""
_MAX_TAR_HEADER_BYTES = 1 << 20
_EXTENDED_TAR_HEADER_TYPES = b"xXgLK"
_ZIP_UTF8_FLAG = 0x800
_BLOCK_BYTES = 1 << 16
_MAX_SEQUENTIAL_COPY_NUMBER = 100


def _open_zstd(file: IO[bytes]) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(file, "zstd")


_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": _open_zstd,
}
"""By magic number."""


def is_stream_archive(header: bytes) -> bool:
    """Return whether `header`, a file's first 512 bytes, begins a tar or a compressed stream."""
    return header.startswith(tuple(_DECOMPRESSORS)) or _is_tar_header(header)


def _is_tar_header(header: bytes) -> bool:
    with suppress(tarfile.TarError):
        return bool(tarfile.TarInfo.frombuf(header[: tarfile.BLOCKSIZE], "utf-8", "replace"))
    return False


class Spool:
    """A temporary file that stores the bytes of many files. Reads are thread-safe."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = 0
        self._lock = Lock()

    def append_file(self, data: bytes) -> Entry:
        """Store `data`, and return an entry that reads it back."""
        offset = self._size
        try:
            self._file.seek(offset)
            self._size += self._file.write(data)
        except OSError as error:
            raise OutputError(
                f"{tempfile.gettempdir()}: cannot store the unpacked files: {error.strerror}; "
                "set TMPDIR to a directory with more free space"
            ) from error
        return Entry(len(data), partial(self._open_range, offset, len(data)))

    def _open_range(self, offset: int, size: int) -> IO[bytes]:
        with self._lock:
            self._file.seek(offset)
            return io.BytesIO(self._file.read(size))


class Unpacker:
    """Unpacks an archive into `source`, within a byte budget proportional to `archive_bytes`."""

    def __init__(self, source: Source, spool: Spool, archive_bytes: int) -> None:
        self._source = source
        self._spool = spool
        self._budget_bytes = max(_MIN_BUDGET_BYTES, _MAX_EXPANSION_RATIO * archive_bytes)

    def unpack_archive(self, file: IO[bytes], name: str, prefix: str, depth: int = 1) -> None:
        """Add the members of the archive `name` to the source, with `prefix` before their paths."""
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested in {MAX_DEPTH} other archives, which is too deep")
        file = _ensure_buffered(file)
        decompress = _find_decompressor(_peek_header(file))
        if decompress:
            file = _ensure_buffered(decompress(file))
        if _is_tar_header(_peek_header(file)):
            for path, entry in _iter_tar_entries(file):
                self._add_member(prefix + path, entry, depth)
        elif decompress:  # A single compressed file, whose size is unknown.
            self._add_member(ARCHIVE_SUFFIX.sub("", name), Entry(0, lambda: file), depth)
        else:
            with tempfile.TemporaryFile() as seekable_copy:
                while block := file.read(_BLOCK_BYTES):
                    self._spend_budget(seekable_copy.write(block))
                for path, entry in iter_zip_entries(zipfile.ZipFile(seekable_copy)):
                    self._add_member(prefix + path, entry, depth)

    def unpack_or_skip(self, open_file: Opener, name: str, depth: int) -> None:
        """Unpack an inner archive. On an error, list it as skipped and keep the members so far."""
        try:
            with open_file() as file:
                self.unpack_archive(file, name, f"{name}/", depth)
        except ARCHIVE_ERRORS as error:
            cause = error or "it is truncated"
            self._source.skip_file(name, f"this archive cannot be read completely: {cause}")

    def _add_member(self, name: str, entry: Entry, depth: int) -> None:
        """Spool a member that the source accepts, or unpack it if it is an archive."""
        self._spend_budget(_BUDGET_BYTES_PER_FILE)
        if ARCHIVE_SUFFIX.search(name):
            self.unpack_or_skip(entry.open, name, depth + 1)
            return
        try:
            file = _ensure_buffered(entry.open())
            index = self._source.classify_file(name, lambda: _peek_header(file)[:SIGNATURE_BYTES])
            if index is None:
                return
            data = b"" if entry.size > MAX_FILE_BYTES else _read_up_to(file, MAX_FILE_BYTES + 1)
            if max(entry.size, len(data)) > MAX_FILE_BYTES:
                raise ValueError(f"is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        except ARCHIVE_ERRORS as error:
            self._source.skip_file(name, error if str(error) else "is truncated")
            return
        self._spend_budget(len(data))
        index[_find_unused_name(name, index)] = self._spool.append_file(data)

    def _spend_budget(self, byte_count: int) -> None:
        self._budget_bytes -= byte_count
        if self._budget_bytes < 0:
            raise ValueError(
                f"it unpacks to over {_MAX_EXPANSION_RATIO} times its size, which is the limit"
            )


def iter_zip_entries(archive: zipfile.ZipFile) -> Iterator[tuple[str, Entry]]:
    """Yield the sanitized path and the entry of each file in `archive`."""
    named_members = ((_decode_member_name(member), member) for member in archive.infolist())
    files = [
        (name, member)
        for name, member in named_members
        if not name.endswith("/") and not is_ignored(name)
    ]
    paths = sanitize_paths(name for name, _ in files)
    for path, (_, member) in zip(paths, files, strict=True):
        yield path, Entry(member.file_size, partial(open_member, archive, member))


def _decode_member_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not (member.flag_bits & _ZIP_UTF8_FLAG or name.isascii()):
        with suppress(UnicodeError):  # macOS and Linux write UTF-8 without setting the flag.
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _find_unused_name(name: str, index: dict[str, Entry]) -> str:
    """Return `name`, with a copy number if it is already in `index`."""
    candidate, number = name, 1
    while candidate in index:
        number += 1
        if number > _MAX_SEQUENTIAL_COPY_NUMBER:  # Jump ahead, to avoid quadratic time.
            number = max(number, len(index))
        candidate = add_copy_number(name, number)
    return candidate


class _ValidatedTarInfo(tarfile.TarInfo):
    """Rejects bad headers. tarfile reads a header of any size, and stops silently at damage."""

    @classmethod
    def frombuf(cls, buf: Any, encoding: str, errors: str) -> Any:
        if buf.strip(b"\0") and not _is_tar_header(buf):
            raise ValueError("it is damaged or truncated")
        header = super().frombuf(buf, encoding, errors)
        if header.type in _EXTENDED_TAR_HEADER_TYPES and header.size > _MAX_TAR_HEADER_BYTES:
            raise ValueError("it has a header of over 1 MiB")
        return header


def _iter_tar_entries(file: IO[bytes]) -> Iterator[tuple[str, Entry]]:
    """Yield each file's sanitized path and entry. An entry is valid until the next is yielded."""
    with tarfile.open(fileobj=file, mode="r|", tarinfo=_ValidatedTarInfo) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            if member.isfile() and not is_ignored(member.name):
                open_file = cast(Opener, partial(archive.extractfile, member))
                yield sanitize_paths([member.name])[0], Entry(member.size, open_file)


def _find_decompressor(header: bytes) -> Callable[[IO[bytes]], Any] | None:
    matches = (function for magic, function in _DECOMPRESSORS.items() if header.startswith(magic))
    return next(matches, None)


def _ensure_buffered(file: Any) -> IO[bytes]:
    return cast(IO[bytes], file if isinstance(file, io.BufferedReader) else io.BufferedReader(file))


def _peek_header(file: Any) -> bytes:
    return file.peek(tarfile.BLOCKSIZE)


def _read_up_to(file: IO[bytes], max_bytes: int) -> bytes:
    """Read in blocks, since `file.read(max_bytes)` allocates `max_bytes` even for a small file."""
    data = bytearray()
    while len(data) < max_bytes and (block := file.read(_BLOCK_BYTES)):
        data += block
    return bytes(data)
