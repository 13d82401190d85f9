"""Bach's chorales as four pitches per sixteenth note, a form that cannot show repeated notes.

Each voice is a part, and a pitch that lasts for several steps is one note.
"""

import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import DatasetError
from ...tokens import positions
from ...tokens.events import END, NOTE_OFF, NOTE_ON
from ...tokens.piece import Tokens
from ...tokens.timed import convert_from_timed_rows

VIEW = "bars"
SCORED_FIELDS = ("kind", "place", "number", "span")
"""The other fields are the same in every piece."""
FILE = "Jsb16thSeparated.json"
SILENT = -1
VOICE_COUNT = 4
_PIANO = 0
_VELOCITY = 80
_SIXTEENTH_TICKS = positions.PPQ // 4
_SPLITS = {"train": "train", "valid": "validation", "test": "test"}


def build_piece(steps: NDArray[np.int64]) -> Tokens:
    """Convert `steps`, the (N, 4) pitches of a chorale, to tokens with a channel per voice."""
    rows = []
    silence = [[SILENT] * VOICE_COUNT]
    for step, pair in enumerate(pairwise(silence + steps.tolist() + silence)):
        tick = step * _SIXTEENTH_TICKS
        for voice, (old_pitch, new_pitch) in enumerate(zip(*pair, strict=True)):
            if old_pitch not in (new_pitch, SILENT):
                rows.append([NOTE_OFF, old_pitch, 0, voice, _PIANO, tick])
            if new_pitch not in (old_pitch, SILENT):
                rows.append([NOTE_ON, new_pitch, _VELOCITY, voice, _PIANO, tick])
    rows.append([END, 0, 0, 0, 0, len(steps) * _SIXTEENTH_TICKS])
    return convert_from_timed_rows(np.array(rows, np.int64), positions.PPQ)


def read_chorales(src: Any) -> Iterator[tuple[str, NDArray[np.int64]]]:
    """Yield each chorale's split and (N, 4) pitches, from `FILE` or its directory."""
    path = Path(src, FILE) if Path(src).is_dir() else Path(src)
    try:
        chorales_by_key = json.loads(path.read_bytes())
        for key, split in _SPLITS.items():
            for chorale in chorales_by_key[key]:
                steps = np.nan_to_num(np.array(chorale, float), nan=SILENT).astype(np.int64)
                if steps.shape[1] != VOICE_COUNT or steps.min() < SILENT or steps.max() > 127:
                    raise ValueError("a step is not four pitches")
                yield split, steps
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise DatasetError(f"{path}: is not in the format of {FILE} ({error})") from None


def iter_pieces(src: Any) -> Iterator[tuple[str, Tokens, int]]:
    """Yield each chorale's split, its tokens, and its length in the benchmark's tokens."""
    return ((split, build_piece(steps), steps.size) for split, steps in read_chorales(src))
