"""The melodies of a source: MIDI, a dataset, ABC, kern, or books of the Essen collection."""

import logging
import os
from collections.abc import Callable, Iterator
from functools import partial

from ...codec.encode import tokenize
from ...corpus.sources.files import open_source
from ...corpus.sources.source import Skipped
from ...corpus.store import open_pieces
from ...corpus.store.manifest import is_dataset
from ...errors import DatasetError, MidiFaithfulError
from ...io.output_files import StrPath
from ...io.progress import ProgressCallback
from .folds import Melody
from .monophony import extract_melody

MAX_NOTES = 2_000_000
_SCORE_SUFFIXES = (".abc", ".krn", ".kern")
_MAX_LOGGED_SKIPS = 5
_log = logging.getLogger(__name__)

Tune = tuple[str, Callable[[], Melody]]
"""A name, and a function that returns the melody or raises the reason to skip it."""


def read_melodies(
    src: StrPath, report: ProgressCallback | None = None
) -> tuple[list[Melody], list[Skipped]]:
    """Return the melodies at `src` and the skipped entries, or `DatasetError` if it has none.

    `src` is a file, a directory, a zip, a dataset, `essen`, or books of it such as `essen:kinder0`.
    """
    melodies, note_count = [], 0
    skipped: list[Skipped] = []
    for name, read in _iter_tunes(src, skipped, report or (lambda *_: None)):
        try:
            melodies.append(read())
        except MidiFaithfulError as error:
            skipped.append(Skipped.from_error(name, error))
            continue
        note_count += len(melodies[-1])
        if note_count > MAX_NOTES:
            raise DatasetError(f"{src}: has over {MAX_NOTES:,} notes, the limit of this study")
    if not melodies:
        polyphonic = [entry for entry in skipped if "polyphonic" in entry.cause]
        example = "; {} {}".format(*(polyphonic or skipped)[0]) if skipped else ""
        raise DatasetError(f"{src}: contains no monophonic melody{example}")
    for path, cause in skipped[:_MAX_LOGGED_SKIPS]:
        _log.warning(f"skipped {path}: {cause}")
    if len(skipped) > _MAX_LOGGED_SKIPS:
        _log.warning(f"skipped {len(skipped) - _MAX_LOGGED_SKIPS:,} more; --json lists them all")
    return melodies, skipped


def _iter_tunes(src: StrPath, skipped: list[Skipped], report: ProgressCallback) -> Iterator[Tune]:
    """Yield each tune of `src`, and append unreadable files to `skipped`."""
    collection, _, books = os.fspath(src).partition(":")
    if collection == "essen":
        from .scores import find_essen_books

        tunes = [
            tune
            for path in find_essen_books(books)
            for tune in _list_file_tunes(path.name, path.read_bytes())
        ]
        for index, tune in enumerate(tunes):
            report(index, len(tunes))
            yield tune
    elif is_dataset(src):
        corpus = open_pieces(src)
        for record in corpus.records():
            yield record.path, partial(extract_melody, record.tokens)
    else:
        with open_source(src, extra_suffixes=_SCORE_SUFFIXES) as source:
            skipped += source.skipped
            for index, name in enumerate(source.names):
                report(index, len(source.entries))
                try:
                    yield from _list_file_tunes(name, source.read(name))
                except MidiFaithfulError as error:
                    skipped.append(Skipped.from_error(name, error))


def _list_file_tunes(name: str, data: bytes) -> list[Tune]:
    """Return the tunes in the file contents `data`, in the format that `name` implies."""
    if not name.lower().endswith(_SCORE_SUFFIXES):
        return [(name, partial(extract_melody, tokenize(data, name=name)))]
    from . import scores  # music21 is an extra, which MIDI does not need.

    text = "".join(f"{line}\n" for line in data.decode("utf-8-sig", "replace").splitlines())
    if not name.lower().endswith(".abc"):
        return [(name, partial(scores.parse_kern_melody, text))]
    return [
        (f"{name}, tune {number}", partial(scores.parse_abc_melody, tune))
        for number, tune in scores.split_abc(text)
    ]
