"""Melodies from ABC and Humdrum kern, and the Essen collection, all through music21."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from music21 import common, converter, harmony

from ...errors import DatasetError
from .abc_text import normalize_abc
from .folds import Melody
from .monophony import END, START, build_melody

_SECONDS_PER_QUARTER = 0.5


def find_essen_books(names: str) -> list[Path]:
    """Return the paths of the comma-separated books `names`, or of every book if it is empty."""
    directory = common.getCorpusFilePath() / "essenFolksong"
    books = {path.stem.lower(): path for path in sorted(directory.glob("*.abc"))}
    if not books:
        raise DatasetError("essen: this copy of music21 was installed without its corpus")
    requested = [name.strip().removesuffix(".abc") for name in names.lower().split(",") if name]
    for name in requested:
        if name not in books:
            raise DatasetError(f"essen: has no book {name!r}; choose from {', '.join(books)}")
    return [books[name] for name in dict.fromkeys(requested or books)]


def split_abc(text: str) -> list[tuple[str, str]]:
    """Return the number and text of each tune, so that a bad tune cannot affect the others."""
    header, *tunes = re.split(r"^(?=X:)", text, flags=re.MULTILINE)
    shared = "".join(re.findall(r"^%%.*\n", header, re.MULTILINE))
    return [(tune[2:].partition("\n")[0].strip(), shared + tune) for tune in tunes] or [("1", text)]


def parse_abc_melody(text: str) -> Melody:
    """Return the pitches of one ABC tune as written, without expanding repeats."""
    tune = normalize_abc(text)
    return _parse_melody(tune.text, "abc", tune.note_count)


def parse_kern_melody(text: str) -> Melody:
    """Return the pitches of one Humdrum kern score, as written."""
    return _parse_melody(text, "humdrum")


def _parse_melody(text: str, notation: str, min_note_count: int = 0) -> Melody:
    """Parse `text` with music21, and fail if it finds fewer than `min_note_count` notes."""
    try:
        score = converter.parseData(text, format=notation).flatten()
        events = list(score.notes.getElementsNotOfClass(harmony.Harmony))
        notes = _list_timed_notes(events)
    except Exception as error:  # music21 has no single exception type for a bad score.
        raise DatasetError(f"cannot be read as {notation}: {error}") from error
    if (note_count := sum(len(event.pitches) for event in events)) < min_note_count:
        raise DatasetError(f"has {min_note_count} notes, of which music21 reads only {note_count}")
    timed_notes = np.array(notes, np.float64).reshape(-1, 3)
    timed_notes[:, [START, END]] *= _SECONDS_PER_QUARTER
    return build_melody(timed_notes)


def _list_timed_notes(events: list[Any]) -> list[list[float]]:
    """Return the start and end in quarter notes, and the pitch, of each note. Ties are joined."""
    notes: list[list[float]] = []
    tied: dict[int, list[float]] = {}  # By staff position: an accidental lasts through a tie.
    for event in events:
        start = float(event.offset)
        for pitch in event.pitches:
            note = tied.pop(pitch.diatonicNoteNum, None)
            if note is None or not np.isclose(note[END], start):
                notes.append(note := [start, start, round(pitch.ps)])
            note[END] = start + float(event.quarterLength)
            if event.tie is not None and event.tie.type != "stop":
                tied[pitch.diatonicNoteNum] = note
    return notes
