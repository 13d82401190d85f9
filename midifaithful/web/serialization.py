"""The library's results as the JSON that `frontend/src/api.ts` and `song.ts` describe."""

import json
import math
from base64 import b64encode
from typing import Any

import numpy as np
from fastapi.responses import JSONResponse

from ..analysis.analyze import analyze
from ..analysis.tables import Parts
from ..corpus.attributes import compute_attributes
from ..corpus.catalog import CatalogEntry
from ..render.lyrics import read_syllables
from ..render.messages import list_messages
from ..render.summary import ROW_COLUMNS, describe_rows
from ..tokens.events import Event
from ..tokens.meters import BarGrid
from ..tokens.names import get_instrument_name
from ..tokens.piece import Tokens
from .documents import Document, NotFoundError, Version
from .jobs import Job

MAX_BAR_COUNT = 100_000
"""The timeline omits later notes, which a corrupt delta time can put months after the music."""
_JOB_FIELDS = "label", "state", "progress", "detail"
_SPARE_BAR_COUNT = 64
"""Bars past the song's end that the page can show and select."""


class ArrayResponse(JSONResponse):
    """JSON in which an array is an object with its `dtype` and its bytes as `base64`."""

    def render(self, content: Any) -> bytes:
        # ASCII escapes also carry the lone surrogates of a path that is not UTF-8.
        return json.dumps(content, default=_encode_array, separators=(",", ":")).encode()


def _encode_array(array: np.ndarray) -> dict[str, str]:
    data = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return {"dtype": array.dtype.name, "base64": b64encode(data).decode()}


def serialize_piece(piece_id: str, entry: CatalogEntry) -> dict[str, Any]:
    key, tempo, meter, instruments = entry.attributes or (None, math.nan, None, np.empty(0, int))
    return {
        "id": piece_id,
        "path": entry.path,
        "source": entry.source,
        "split": entry.split,
        "song": entry.song,
        "notes": entry.note_count,
        "seconds": round(entry.seconds, 2),
        "key": key,
        "tempo": None if math.isnan(tempo) else tempo,
        "meter": meter,
        "instruments": [get_instrument_name(instrument) for instrument in instruments.tolist()],
        "repairs": entry.repairs,
        "dropped": entry.dropped_cause,
    }


def serialize_document(document: Document, job: Job | None) -> dict[str, Any]:
    with document.lock:
        current = document.current
        needs_download = current.path is None and len(current.is_new) > 0
        return {
            "id": document.id,
            "name": document.name,
            "version": current.id,
            "is_edited": current.id != document.original_id,
            "can_undo": bool(document.undo_stack),
            "can_redo": bool(document.redo_stack),
            "takes": [
                {
                    "id": take.version.id,
                    "number": take.number,
                    "label": take.label,
                    "chords": take.chords,
                    "new_note_count": int(take.version.is_new.sum()),
                    "command": take.command,
                    "input_name": current.file_name if needs_download else None,
                }
                for take in current.takes
            ],
            "job": job and {name: getattr(job, name) for name in _JOB_FIELDS},
        }


def serialize_version(version: Version) -> dict[str, Any]:
    """Return everything that the page draws and plays. Times are in quarter notes or seconds."""
    tokens = version.load_tokens()
    notes, ppq, tempo_map = tokens.notes(), tokens.ppq, tokens.tempo_map()
    bar_grid = BarGrid(tokens.columns(), ppq)
    is_shown = notes.start_tick < bar_grid.get_start_ticks(MAX_BAR_COUNT)
    bar_count = bar_grid.count_bars_through(notes.start_tick[is_shown])
    analysis, attributes = analyze(tokens, notes), compute_attributes(tokens, notes)
    syllables = read_syllables(tokens)
    messages, sysex = list_messages(tokens)
    return {
        "version": version.id,
        "key": attributes.key,
        "tempo": attributes.tempo if len(notes) else None,
        "meter": attributes.meter,
        "seconds": tokens.duration(),
        "repairs": list(tokens.repairs),
        "bar_count": bar_count,
        "hidden_note_count": int(np.count_nonzero(~is_shown)),
        "bar_starts": bar_grid.get_start_ticks(np.arange(bar_count + _SPARE_BAR_COUNT)) / ppq,
        "tempos": {
            "start": tempo_map.starts / ppq,
            "seconds": tempo_map.seconds(tempo_map.starts),
            "bpm": 60e6 / np.maximum(tempo_map.tempos, 1),
        },
        "chords": {
            "start": analysis.chords.start_tick / ppq,
            "end": analysis.chords.end_tick / ppq,
            "symbol": analysis.chords.symbol.tolist(),
        },
        "lyrics": {
            "start": tempo_map.ticks([seconds for seconds, _ in syllables]) / ppq,
            "text": [text for _, text in syllables],
        },
        "parts": _serialize_parts(analysis.parts, tokens.track_names),
        "notes": {
            "start": notes.start_tick / ppq,
            "end": notes.end_tick / ppq,
            "sounding_end": notes.sounding_end_tick / ppq,
            "start_seconds": notes.start,
            "end_seconds": notes.end,
            "pitch": notes.pitch.astype(np.uint8),
            "velocity": notes.velocity.astype(np.uint8),
            "instrument": notes.instrument.astype(np.uint8),
            "part": analysis.parts.find_indexes(notes.track, notes.channel).astype(np.int32),
            "is_new": version.is_new.astype(np.uint8),
        },
        "messages": messages._asdict(),
        "sysex": [list(data) for data in sysex],
    }


def _serialize_parts(parts: Parts, track_names: list[str]) -> list[dict[str, Any]]:
    part_counts, serialized = np.bincount(parts.track), []
    for part in parts:
        track, instrument = part["track"], get_instrument_name(part["instrument"])
        # The name of a track with several channels describes none of them.
        name = track_names[track] if track_names[track] and part_counts[track] == 1 else instrument
        part_id = track * 256 + part["channel"]
        serialized.append(part | {"id": part_id, "name": name, "instrument": instrument})
    return serialized


def serialize_note_rows(tokens: Tokens, note_index: int) -> dict[str, Any]:
    """Return the note-on's row and the row that ends the note, as `mf show` lists them."""
    notes = tokens.notes()
    if not 0 <= note_index < len(notes):
        raise NotFoundError(f"there is no note {note_index}")
    indexes = int(notes.row[note_index]), int(notes.end_row[note_index])
    rows = [row for index in indexes for row in describe_rows(tokens, range(index, index + 1))]
    return {
        "meaning": rows[0][-1],
        "columns": ROW_COLUMNS[:-1],
        "rows": [
            [index, f"{seconds:.3f}", Event(event).name, *fields]
            for index, seconds, event, *fields, _ in rows
        ],
    }
