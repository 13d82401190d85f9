"""`Source`: an index of MIDI files by name, independent of where they are stored."""

import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, NamedTuple

from ...codec.header import find_header
from ...codec.limits import MAX_FILE_BYTES, MAX_HEADER_OFFSET, MIDI_SUFFIXES
from ...errors import MidiError
from ...io.output_files import TEMPORARY_PREFIX
from ...io.zips import READ_ERRORS
from ..paths import escape_path

Opener = Callable[[], IO[bytes]]

SIGNATURE_BYTES = 12
"""The number of leading bytes that identify a MIDI file without a known suffix."""
_MAESTRO_TABLE = re.compile(r"(^|/)maestro[^/]*\.csv$", re.IGNORECASE)
_IGNORED_DIRECTORIES = ("__MACOSX", ".git")
_LARGE_FILE_BYTES = 1 << 20
_NON_MIDI_MUSIC_SUFFIX = re.compile(
    r"\.(abc|krn|ly|mei|musicxml|mxl|xml|msc[xz]|sib|musx?|gp[345x]?|nwc|xmi|hm[ip]|mids|xmf|sty"
    r"|mod|xm|s3m|it|wav|mp3|flac|ogg|m4a|aiff?)$"
)
_UNSUPPORTED_ARCHIVE_SUFFIXES = (".7z", ".rar", ".lzh", ".lha", ".arj", ".sit", ".iso")


class Skipped(NamedTuple):
    """A file that could not be used, and the cause."""

    path: str
    cause: str

    @classmethod
    def from_error(cls, name: str, error: Exception | str) -> "Skipped":
        """Describe the file `name`, removing that name from the start of the `error` message."""
        cause = getattr(error, "strerror", None) or str(error).removeprefix(f"{name}: ")
        return cls(escape_path(name), escape_path(cause))


class Entry(NamedTuple):
    """A file's size in bytes, and a function that opens it for binary reading."""

    size: int
    open: Opener


class StoredPiece(NamedTuple):
    """The split and the metadata that a piece has in the dataset it is read from."""

    split: str
    metadata: dict[str, Any]


class Source:
    """Files by name: the path from the source's root, with forward slashes. Thread-safe."""

    def __init__(self, path: str, suffixes: tuple[str, ...]) -> None:
        self.path = path
        self.suffixes = suffixes
        self.origins: list[str] = []
        """The names of the inputs. A dataset contributes the sources that its manifest lists."""
        self.entries: dict[str, Entry] = {}
        """The MIDI files."""
        self.tables: dict[str, Entry] = {}
        """MAESTRO's metadata tables."""
        self.skipped: list[Skipped] = []
        self.non_midi_counts: Counter[str] = Counter()
        """The number of files, by suffix, that may be music in another format."""
        self.stored_pieces: dict[str, StoredPiece] = {}
        """The entries that come from a dataset."""
        self.has_declared_dataset_splits = False

    @property
    def names(self) -> list[str]:
        """The names of the MIDI files, sorted."""
        return sorted(self.entries)

    def read(self, name: str) -> bytes:
        """Return the bytes of the MIDI file or table `name`, or raise `MidiError`."""
        size, open_file = self.entries.get(name) or self.tables[name]
        if size > MAX_FILE_BYTES:
            raise MidiError(f"{name}: is {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")
        try:
            if size > _LARGE_FILE_BYTES and name.lower().endswith(tuple(MIDI_SUFFIXES)):
                # Reject a decompression bomb by its header, before it is inflated.
                with open_file() as file:
                    find_header(file.read(2 * MAX_HEADER_OFFSET), name)
            with open_file() as file:
                data = file.read(size + 1)  # A zip member may be larger than its stated size.
        except READ_ERRORS as error:
            cause = getattr(error, "strerror", None) or str(error) or "it is truncated"
            raise MidiError(f"{name}: cannot be read: {cause}") from error
        if len(data) != size:
            raise MidiError(f"{name}: has {len(data):,} bytes or more, but was listed as {size:,}")
        return data

    def are_identical(self, name: str, other_name: str) -> bool:
        """Return whether both names are readable MIDI entries with the same bytes."""
        with suppress(KeyError, MidiError):
            is_same_size = self.entries[name].size == self.entries[other_name].size
            return is_same_size and self.read(name) == self.read(other_name)
        return False

    def classify_file(
        self, name: str, read_signature: Callable[[], bytes]
    ) -> dict[str, Entry] | None:
        """Return the index that the file `name` belongs in: `entries`, `tables` or None.

        `read_signature` returns the file's first `SIGNATURE_BYTES`. An unsupported archive is
        added to `skipped`, and other music formats are counted in `non_midi_counts`.
        """
        lower_name = name.lower()
        if lower_name.endswith(self.suffixes):
            return self.entries
        if _MAESTRO_TABLE.search(name):
            return self.tables
        with suppress(*READ_ERRORS):
            if _is_midi_signature(read_signature()):
                return self.entries
        if lower_name.endswith(_UNSUPPORTED_ARCHIVE_SUFFIXES):
            self.skip_file(name, "is an archive in an unsupported format; unpack it first")
        elif _NON_MIDI_MUSIC_SUFFIX.search(lower_name):
            self.non_midi_counts[os.path.splitext(lower_name)[1]] += 1
        return None

    def add_file(self, name: str, entry: Entry) -> None:
        """Index `entry` under `name` if it is a MIDI file or a MAESTRO table."""

        def read_signature() -> bytes:
            with entry.open() as file:
                return file.read(SIGNATURE_BYTES)

        if (index := self.classify_file(name, read_signature)) is not None:
            index[name] = entry

    def skip_file(self, name: str, cause: Exception | str) -> None:
        """Add the file `name` to `skipped`."""
        self.skipped.append(Skipped.from_error(name, cause))


def is_ignored(path: str) -> bool:
    """Return whether a component of `path` is macOS or git metadata, or a temporary file of mf."""
    return any(
        component in _IGNORED_DIRECTORIES or component.startswith(("._", TEMPORARY_PREFIX))
        for component in path.split("/")
    )


def _is_midi_signature(signature: bytes) -> bool:
    is_riff_midi = signature[:4] == b"RIFF" and signature[8:] == b"RMID"
    return is_riff_midi or signature.startswith((b"MThd\0\0\0", b"SMF2"))
