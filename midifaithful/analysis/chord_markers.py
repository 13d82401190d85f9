"""Reads the chord symbols that a file states in its marker and text events."""

import re
from collections import Counter, defaultdict
from functools import lru_cache
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..codec.texts import read_text_events
from ..errors import SettingsError
from ..tokens.piece import Tokens
from .chord_symbols import Chord, parse_chord
from .frames import END, START

META_TEXT, META_MARKER = 0x01, 0x06
_MIN_SYMBOL_FRACTION = 0.5
"""Of a track's texts. Lyrics have a few syllables that parse as chords, and many that do not."""
_MAX_AMBIGUOUS_SPACING = 16
"""Quarter notes between markers, above which bare letters are taken for section names."""
_MAX_UNMARKED_QUARTERS = 64
"""More music than this before the first marker or after the last one keeps its estimates."""
_MAX_SYMBOL_BYTES = 64
_PADDING = re.compile(r"[\s\0\[\]_]|(?<=\d)th")
"""What sequencers add to a symbol, as in "[Am]" and "F  min_7th"."""
_SYLLABLE = re.compile(r"[A-G]b?(o|ma|mi)|[Nn]")
_SECTION_NAME_OR_SYLLABLE = re.compile(r"[A-G][1-6]?|[AE][mb-]")
_KEY_NAME = re.compile(r"[A-G][#b]?(m|min|minor|maj|major)?")


class _Marker(NamedTuple):
    tick: int
    symbol: str
    chord: Chord | None


def read_chord_markers(tokens: Tokens) -> dict[int, Chord | None]:
    """Return the chord that each marker of `tokens` states, by tick in time order. N.C. is None."""
    markers: list[_Marker] = []
    for meta_type in (META_MARKER, META_TEXT):
        events_by_track = defaultdict(list)
        for track, tick, text in read_text_events(tokens, [meta_type]):
            events_by_track[track].append((tick, text))
        for events in events_by_track.values():
            markers = max(markers, _select_chord_markers(events, tokens.ppq), key=len)
    # A section letter can share a tick with a chord: the plainer, more frequent symbol wins.
    counts = Counter(marker.symbol for marker in markers)
    markers.sort(key=lambda each: (each.tick, not _is_ambiguous(each.symbol), counts[each.symbol]))
    return {marker.tick: marker.chord for marker in markers}


def apply_chord_markers(
    markers: dict[int, Chord | None], estimated: NDArray[np.int64], end_tick: int, ppq: int
) -> NDArray[np.int64]:
    """Return the chord table of `markers`, in a piece that ends at `end_tick`.

    A chord lasts until the next marker or the end. If markers cover only a passage, the rest of
    the piece keeps the `estimated` chord table, and the last marker is as long as the longest.
    """
    ticks, max_unmarked_ticks = list(markers), _MAX_UNMARKED_QUARTERS * ppq
    is_start_marked = not len(estimated) or ticks[0] - estimated[0, START] <= max_unmarked_ticks
    is_end_marked = not len(estimated) or estimated[-1, END] - ticks[-1] <= max_unmarked_ticks
    if not is_end_marked:
        end_tick = ticks[-1] + max((b - a for a, b in pairwise(ticks)), default=4 * ppq)
    spans = pairwise([*ticks, end_tick])
    rows = [(*span, *chord) for span, chord in zip(spans, markers.values(), strict=True) if chord]
    before, after = estimated.copy(), estimated.copy()
    before[:, END] = np.minimum(before[:, END], 0 if is_start_marked else ticks[0])
    after[:, START] = np.maximum(after[:, START], after[:, END] if is_end_marked else end_tick)
    table = np.vstack([before, np.array(rows, np.int64).reshape(-1, 5), after])
    return table[table[:, START] < table[:, END]]


def _select_chord_markers(events: list[tuple[int, bytes]], ppq: int) -> list[_Marker]:
    """Return the chords among one track's (tick, text) `events`, if they are a chord sequence."""
    parsed = ((tick, parse_marker(text)) for tick, text in events)
    markers = [_Marker(tick, *result) for tick, result in parsed if result]
    if not markers or len(markers) < _MIN_SYMBOL_FRACTION * sum(tick > 0 for tick, _ in events):
        return []
    symbols = {marker.symbol for marker in markers if marker.chord is not None}
    if len(markers) == 1 and _KEY_NAME.fullmatch(markers[0].symbol):
        return []
    if not all(map(_is_ambiguous, symbols)):
        return markers
    letters = sorted({ord(symbol[0]) for symbol in symbols})
    if not letters or letters[-1] - letters[0] < len(letters):  # Sections run A, B, C.
        return []
    spacing = median(after.tick - before.tick for before, after in pairwise(markers))
    return markers if 0 < spacing <= _MAX_AMBIGUOUS_SPACING * ppq else []


def _is_ambiguous(symbol: str) -> bool:
    return _SECTION_NAME_OR_SYLLABLE.fullmatch(symbol) is not None


def parse_marker(text: bytes) -> tuple[str, Chord | None] | None:
    """Return the symbol in `text` and its chord, or None if `text` is not a chord symbol."""
    return _parse_short_marker(text) if len(text) <= _MAX_SYMBOL_BYTES else None


@lru_cache(maxsize=4096)
def _parse_short_marker(text: bytes) -> tuple[str, Chord | None] | None:
    symbol = _PADDING.sub("", text.decode(errors="replace"))
    try:
        chord = parse_chord(symbol)
    except SettingsError:
        return None
    return None if _SYLLABLE.fullmatch(symbol) else (symbol, chord)
