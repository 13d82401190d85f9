"""Resolves the bars, tracks and channels that a user names to a song's bar indexes and parts."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..codec.messages import META_TRACK_NAME
from ..codec.texts import read_text_events
from ..errors import SettingsError
from ..io.validation import format_value, validate_integer
from ..tokens.events import NOTE_ON, TEMPO
from ..tokens.meters import BarGrid
from ..tokens.notes import Notes
from ..tokens.piece import Tokens
from .request import MAX_BARS
from .splicing import Part

_CHANNEL_COUNT = 256
_SHOWN_NAME_LENGTH = 30
"""`mf show` truncates track names to this many characters."""


def ensure_list(value: Any) -> list:
    """Return the items of a collection, a list of one string or integer, or [] for None."""
    if isinstance(value, str | int | np.integer):
        return [value]
    return [] if value is None else list(value)


def select_bars(song: Tokens, bars: str | int | Sequence[int] | None) -> range:
    """Return the indexes, from 0, of `bars`, which count from 1 and may lie past the song's end."""
    onsets = song.absolute_ticks()[song.event == NOTE_ON]
    bar_count = max(BarGrid(song.columns(), song.ppq).count_bars_through(onsets), 1)
    if bars is None:
        bars = 1, bar_count
    elif isinstance(bars, str):
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[-\u2013]\s*([0-9]{1,9})\s*)?", bars)
        if not match:
            raise SettingsError(f"bars is {format_value(bars)}; write it as 5-8, or 5")
        bars = int(match[1]), int(match[2] or match[1])
    bounds = ensure_list(bars) or [0]
    first = validate_integer("the first bar", bounds[0], 1, bar_count + MAX_BARS)
    last = validate_integer("the last bar", bounds[-1], first, first + MAX_BARS - 1)
    return range(first - 1, last)


def select_parts(song: Tokens, tracks: list[int | str], channels: list[int | str]) -> list[Part]:
    """Return the parts of `tracks` and those of `channels`, or all parts if both are empty."""
    if not tracks and not channels:
        if parts := _find_parts(song, np.ones(len(song), bool)):
            return parts
        raise SettingsError("the song has no part to rewrite; add one")
    parts = [part for text in tracks for part in _select_tracks(song, str(text))]
    for text in (item.strip() for value in channels for item in str(value).split(",")):
        number = int(text) if re.fullmatch("[0-9]{1,3}", text) else text
        channel = validate_integer("a channel", number, 1, _CHANNEL_COUNT) - 1
        if not (channel_parts := _find_parts(song, song.channel == channel)):
            choices = ", ".join(map(str, np.unique(song.channel[song.event < TEMPO]) + np.int64(1)))
            raise SettingsError(f"channel {text} has no events in this song; choose from {choices}")
        parts += channel_parts
    return list(dict.fromkeys(parts))


def _find_parts(song: Tokens, mask: NDArray[np.bool_]) -> list[Part]:
    """Return the parts with notes among the rows of `mask`, or else those with channel rows."""
    is_note_on = mask & (song.event == NOTE_ON)
    rows = is_note_on if is_note_on.any() else mask & (song.event < TEMPO)
    pairs = np.unique(song.track[rows] * _CHANNEL_COUNT + song.channel[rows])
    return [Part(*divmod(pair, _CHANNEL_COUNT)) for pair in pairs.tolist()]


def _select_tracks(song: Tokens, text: str) -> list[Part]:
    """Return the parts of a comma-separated list of track names and numbers.

    A name may contain commas, so the longest run of items that is one name is matched first.
    """
    tracks_by_name = _index_tracks(song)
    items = text.split(",")
    parts = []
    while items:
        for count in range(len(items), 0, -1):
            if tracks := tracks_by_name.get(_normalize_name(",".join(items[:count]))):
                break
        else:
            names = song.track_names
            active_tracks = _list_active_tracks(song)
            labels = (f"{track + 1} {names[track].strip()}".strip() for track in active_tracks)
            choices = ", ".join(labels)
            raise SettingsError(
                f"track {format_value(items[0])} has no events in this song; choose from {choices}"
            )
        parts += _find_parts(song, np.isin(song.track, tracks))
        items = items[count:]
    return parts


def _list_active_tracks(song: Tokens) -> list[int]:
    """Return the indexes of the tracks that have channel rows."""
    return np.unique(song.track[song.event < TEMPO]).tolist()


def _index_tracks(song: Tokens) -> dict[str, list[int]]:
    """Return the tracks with channel rows, by normalized name and number. Numbers take precedence.

    Files do not state their encoding, and sequencers on Windows display names as Windows-1252.
    """
    names = song.track_names
    active_tracks = _list_active_tracks(song)
    spellings = [(track, names[track]) for track in active_tracks]
    spellings += [
        (track, data.decode("cp1252", "replace"))
        for track, _, data in read_text_events(song, [META_TRACK_NAME])
        if track in active_tracks and data.decode(errors="replace").strip(" \0") == names[track]
    ]
    truncated: dict[str, list[int]] = {}
    complete: dict[str, list[int]] = {}
    for track, name in spellings:
        truncated.setdefault(_normalize_name(name[:_SHOWN_NAME_LENGTH]), []).append(track)
        complete.setdefault(_normalize_name(name), []).append(track)
    tracks_by_name = truncated | complete | {str(track + 1): [track] for track in active_tracks}
    return {name: tracks for name, tracks in tracks_by_name.items() if name}


def _normalize_name(name: str) -> str:
    """Return `name` with its case, Unicode form, spacing and control codes normalized."""
    escaped = (
        ascii(character)[1:-1] if unicodedata.category(character) == "Cc" else character
        for character in name.strip(" \0")
    )
    return " ".join(unicodedata.normalize("NFKC", "".join(escaped)).casefold().split())


def is_in_part(notes: Notes, part: Part) -> NDArray[np.bool_]:
    """Return a mask of the `notes` that belong to `part`."""
    return (notes.track == part.track) & (notes.channel == part.channel)


def select_notes(notes: Notes, parts: Sequence[Part], start: int, stop: int) -> Notes:
    """Return the `notes` of `parts` whose onsets are from the tick `start` up to `stop`."""
    is_selected = np.zeros(len(notes), bool)
    for part in parts:
        is_selected |= is_in_part(notes, part)
    return notes[is_selected & (notes.start_tick >= start) & (notes.start_tick < stop)]
