"""`analyze`: the key, the chords and the part roles of a piece."""

from dataclasses import fields

import numpy as np

from ..codec.limits import MAX_TRACKS
from ..codec.token_files import load_piece
from ..errors import SettingsError
from ..io.output_files import StrPath
from ..tokens.columns import validate_columns
from ..tokens.notes import Notes
from ..tokens.piece import Tokens, validate_ppq
from .chord_markers import apply_chord_markers, read_chord_markers
from .chords import estimate_chords
from .chroma import measure_frames
from .frames import END_OF_TIME, find_frames
from .keys import estimate_key
from .roles import assign_roles
from .tables import Analysis, Chords
from .text_scan import scan_texts

_NOTE_COLUMN_LIMITS = {
    "track": MAX_TRACKS,
    "channel": 255,
    "instrument": 255,
    "pitch": 127,
    "start_tick": END_OF_TIME // 2,
    "end_tick": END_OF_TIME // 2,
}


def analyze(
    source: Tokens | StrPath | bytes, notes: Notes | None = None, *, use_markers: bool = True
) -> Analysis:
    """Estimate the key, chords and part roles of tokens, a MIDI or token file, or MIDI bytes.

    `notes` restricts the estimates to a subset of the piece's notes, such as `notes[mask]`.
    The file's chord markers replace the estimated chords, also outside that subset, unless
    `use_markers` is false.
    """
    tokens = load_piece(source)
    columns, ppq = validate_columns(tokens.columns()), validate_ppq(tokens.ppq)
    notes = tokens.notes() if notes is None else _prepare_notes(notes)
    track_names, may_have_markers = scan_texts(tokens)
    parts, part_indexes = assign_roles(notes, ppq, track_names)
    roles = parts.role_index

    frames = find_frames(columns, notes, ppq)
    ticks = notes.start_tick, notes.end_tick, notes.sounding_end_tick
    chroma, basses, accents, sound_ends = measure_frames(
        frames, notes.pitch, *ticks, notes.instrument, part_indexes, roles, parts.note_count
    )
    chords = estimate_chords(frames, chroma, basses, accents, sound_ends, ppq)
    key = estimate_key(columns, notes, part_indexes, roles, chroma, chords, ppq)

    markers = read_chord_markers(tokens) if use_markers and may_have_markers else {}
    if markers:
        chords = apply_chord_markers(markers, chords, int(tokens.tick.sum(dtype=np.int64)), ppq)
    table = chords.T.copy()
    result = Chords(table[0], table[1], table[2], table[3], table[4], key)
    return Analysis(key, result, parts, has_chord_markers=bool(markers))


def _prepare_notes(notes: Notes) -> Notes:
    """Return a copy of a caller's `notes` that is sorted by onset and safe for the kernels."""
    if not isinstance(notes, Notes):
        raise SettingsError(f"notes must be Notes, such as notes[mask], not {type(notes).__name__}")
    if len({np.shape(getattr(notes, field.name)) for field in fields(notes)}) > 1:
        raise SettingsError("the columns of notes must have the same length")
    for name, limit in _NOTE_COLUMN_LIMITS.items():
        column = getattr(notes, name)
        if len(column) and not 0 <= column.min() <= column.max() <= limit:
            raise SettingsError(f"notes.{name} has a value outside the range from 0 to {limit}")
    return notes[notes.start_tick.argsort(kind="stable")]
