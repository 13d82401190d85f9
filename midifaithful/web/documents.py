"""The songs that are open in the page, each with its versions, its takes and its undo history."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import PurePosixPath
from threading import RLock

import numpy as np
from numpy.typing import NDArray

from ..codec.decode import detokenize
from ..codec.encode import tokenize
from ..corpus.catalog import Catalog
from ..errors import MidiFaithfulError, SettingsError
from ..tokens.events import END
from ..tokens.piece import Tokens

MAX_UNDO_COUNT = 100
MAX_TAKE_COUNT = 16
"""For each version. Older takes are discarded."""
MAX_DOCUMENT_COUNT = 100
MAX_EVENT_COUNT = 2_000_000
_MAX_STEM_LENGTH = 60
_version_ids = count(1)


class NotFoundError(MidiFaithfulError):
    """An id that names no piece, document, version or note."""


@dataclass(eq=False)
class Version:
    """One state of a song. It is held as a MIDI file, so what is shown is what is downloaded."""

    data: bytes
    file_name: str
    is_new: NDArray[np.bool_]
    """For each note, whether the edit that made this version wrote it."""
    is_generated: NDArray[np.bool_]
    """For each note, whether that edit or any earlier one wrote it."""
    path: str | None = None
    """A file among the sources that holds `data`."""
    takes: list["Take"] = field(default_factory=list)
    id: int = field(default_factory=lambda: next(_version_ids))

    def load_tokens(self) -> Tokens:
        return tokenize(self.data, name=self.file_name)


@dataclass(frozen=True)
class Take:
    """A version that the model proposes, and the command that writes the same file."""

    version: Version
    number: int
    label: str
    chords: str | None
    command: str


class Document:
    """An open song. `current` is the version that jobs start from."""

    def __init__(self, document_id: str, name: str, data: bytes, path: str | None = None) -> None:
        tokens = tokenize(data, name=name)
        if len(tokens) > MAX_EVENT_COUNT:
            raise SettingsError(
                f"{name}: has {len(tokens):,} events, and the page's limit is {MAX_EVENT_COUNT:,}"
            )
        self.id, self.name = document_id, name
        self.stem = _make_file_stem(name)
        no_notes = np.zeros(len(tokens.notes()), bool)
        self.current = Version(data, f"{self.stem}.mid", no_notes, no_notes, path)
        self.original_id = self.current.id
        self.undo_stack: deque[Version] = deque(maxlen=MAX_UNDO_COUNT)
        self.redo_stack: list[Version] = []
        self.take_numbers = count(1)
        self.has_work = False
        """Whether it holds anything that the sources do not."""
        self.lock = RLock()

    def find_version(self, version_id: int) -> Version:
        with self.lock:
            for version in self._iter_versions():
                if version.id == version_id:
                    return version
        raise NotFoundError(f"{self.name}: has no version {version_id}; reload the page")

    def keep_take(self, version_id: int) -> None:
        """Make one of the current version's takes the current version."""
        with self.lock:
            version = self.find_version(version_id)
            if version not in (take.version for take in self.current.takes):
                raise NotFoundError(f"version {version_id} is not a current take; reload the page")
            if self.redo_stack and self.redo_stack[-1] is not version:
                self.redo_stack[-1].takes = []  # Frees the branch that is abandoned.
                self.redo_stack.clear()
            self.undo_stack.append(self.current)
            self.current = self.redo_stack.pop() if self.redo_stack else version

    def undo_edit(self) -> None:
        with self.lock:
            if self.undo_stack:
                self.redo_stack.append(self.current)
                self.current = self.undo_stack.pop()

    def redo_edit(self) -> None:
        with self.lock:
            if self.redo_stack:
                self.undo_stack.append(self.current)
                self.current = self.redo_stack.pop()

    def _iter_versions(self) -> Iterator[Version]:
        for version in (self.current, *self.undo_stack, *self.redo_stack):
            yield version
            yield from (take.version for take in version.takes)


class Workspace:
    """The open documents. Those without work are closed when room is needed."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.pieces = {f"piece-{index}": entry for index, entry in enumerate(catalog.entries)}
        self._documents: dict[str, Document] = {}
        self._upload_numbers = count(1)
        self._lock = RLock()

    def open_document(self, document_id: str) -> Document:
        """Return an open document, or else open the piece with that id."""
        with self._lock:
            if document_id in self._documents:
                return self._documents[document_id]
            if (entry := self.pieces.get(document_id)) is None:
                raise NotFoundError("this song is not open; reload the page")
            data = self.catalog.read_midi(entry)
            name, path = PurePosixPath(entry.path).name, self.catalog.find_file(entry, data)
            return self._add_document(Document(document_id, name, data, path))

    def add_upload(self, name: str, data: bytes) -> Document:
        document = Document(f"file-{next(self._upload_numbers)}", name, data)
        document.has_work = True
        return self._add_document(document)

    def add_empty_song(self) -> Document:
        return self.add_upload("New song", detokenize(Tokens.from_stack([[END, 0, 0, 0, 0, 0]])))

    def close_document(self, document_id: str) -> None:
        with self._lock:
            self._documents.pop(document_id, None)

    def list_documents_with_work(self) -> list[Document]:
        with self._lock:
            return [document for document in self._documents.values() if document.has_work]

    def _add_document(self, document: Document) -> Document:
        with self._lock:
            if len(self._documents) >= MAX_DOCUMENT_COUNT:
                unused = [each for each in self._documents.values() if not each.has_work]
                if not unused:
                    raise SettingsError(f"{MAX_DOCUMENT_COUNT} songs are open; close one first")
                self.close_document(unused[0].id)
            self._documents[document.id] = document
            return document


def _make_file_stem(name: str) -> str:
    """Return `name` without its suffix, in characters that every browser saves unchanged."""
    stem = PurePosixPath(name).stem[:_MAX_STEM_LENGTH]
    safe = "".join(each if each.isalnum() or each in "-_. ()" else "_" for each in stem)
    return safe.strip("-. ") or "song"
