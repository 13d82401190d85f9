"""Chooses the track of each added row, and creates the name and port events of new tracks."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import SettingsError, TokenError
from ..io.validation import format_value
from ..tokens.events import CHANNELS_PER_PORT, NOTE_OFF, NOTE_ON, TEMPO
from ..tokens.names import get_instrument_name
from ..tokens.piece import Tokens
from ..tokens.row_columns import CHANNEL, DATA1, EVENT, INSTRUMENT, TimedRows
from .extras import Extra
from .messages import META_PORT, META_TRACK_NAME, encode_meta_event
from .ports import MAX_ACTIVE_PORTS, PORT_COUNT, get_track_ports

_CHANNEL_COUNT = 256
_PITCH_COUNT = 128
_NO_PITCH = _PITCH_COUNT


def find_default_tracks(tokens: Tokens, added_rows: TimedRows) -> NDArray[np.int64]:
    """Return the track of each added row: its channel's track, a new one, or 0 for a meta row.

    If several tracks share a channel, a note joins the one that plays its pitch most often, or
    else the nearest pitch.
    """
    row_tracks = tokens.track
    is_note_on = tokens.event == NOTE_ON
    track_table = np.full((_CHANNEL_COUNT, _PITCH_COUNT + 1), -1)  # By channel and pitch.
    for mask in (tokens.event < TEMPO, is_note_on):  # The first note overrides the first message.
        channels, first_rows = np.unique(tokens.channel[mask], return_index=True)
        track_table[channels] = row_tracks[mask][first_rows, None]

    is_channel_row = added_rows[:, EVENT] < TEMPO
    unused_channels = np.flatnonzero(track_table[:, _NO_PITCH] < 0)
    new_channels = np.intersect1d(added_rows[is_channel_row, CHANNEL], unused_channels)
    track_table[new_channels] = len(tokens.track_names) + np.arange(len(new_channels))[:, None]
    for channel in np.intersect1d(added_rows[:, CHANNEL], tokens.channel[is_note_on]):
        mask = is_note_on & (tokens.channel == channel)
        track_table[channel, :_PITCH_COUNT] = _map_pitches(row_tracks[mask], tokens.data1[mask])
    pitches = np.where(added_rows[:, EVENT] <= NOTE_OFF, added_rows[:, DATA1], _NO_PITCH)
    return track_table[added_rows[:, CHANNEL], pitches] * is_channel_row


def _map_pitches(note_tracks: NDArray, note_pitches: NDArray) -> NDArray[np.int64]:
    """Return, for each of 128 pitches, the track with the most notes on the nearest used one."""
    pairs, counts = np.unique(note_tracks.astype(int) << 7 | note_pitches, return_counts=True)
    tracks, pitches = np.divmod(pairs[(-counts).argsort(kind="stable")], _PITCH_COUNT)
    used_pitches, first_indexes = np.unique(pitches, return_index=True)
    nearest = np.abs(np.arange(_PITCH_COUNT)[:, None] - used_pitches).argmin(1)
    return tracks[first_indexes[nearest]]


def resolve_tracks(
    tokens: Tokens, added_rows: TimedRows, track: int | str | ArrayLike, names: Sequence[str]
) -> tuple[NDArray[np.int64], list[str]]:
    """Return each added row's track and each new track's name, from `Tokens.edit`'s arguments."""
    old_names = tokens.track_names
    old_count = len(old_names)
    names = [names] if isinstance(names, str) else list(names)
    if isinstance(track, str):
        names = [] if track in old_names else [track]
        track = [*old_names, *names].index(track)
    tracks = np.asarray(track)
    if tracks.dtype.kind not in "iu" or tracks.shape not in ((), added_rows.shape[:1]):
        raise SettingsError(
            f"track is {format_value(track)}; give a name, a number, or one for each row"
        )
    tracks = np.broadcast_to(tracks, len(added_rows)).astype(np.int64)
    new_indexes = np.union1d(tracks[tracks >= old_count] - old_count, np.arange(len(names)))
    if tracks.min(initial=0) < 0 or new_indexes.max(initial=-1) >= len(new_indexes):
        raise SettingsError(
            f"the piece has tracks 0 to {old_count - 1}, and new tracks must be numbered "
            f"consecutively from {old_count}"
        )
    for index in range(len(names), len(new_indexes)):
        track_rows = added_rows[tracks == old_count + index]
        first_note = np.argmax(track_rows[:, EVENT] == NOTE_ON)
        names.append(get_instrument_name(track_rows[first_note, INSTRUMENT]))
    return tracks, names


def make_track_events(
    tokens: Tokens, added_rows: TimedRows, tracks: NDArray[np.int64], names: list[str]
) -> list[Extra]:
    """Return the name and port events of the new tracks.

    Raise `TokenError` if a row is added to a track on a different port from its channel's.
    """
    first_new_track = len(tokens.track_names)
    track_ports = get_track_ports(tokens)
    active_tracks = np.unique(tokens.track[tokens.event < TEMPO]).tolist()
    ports_by_rank = sorted({track_ports.get(track, 0) for track in active_tracks}) or [0]
    ports_by_rank += range(ports_by_rank[-1] + 1, ports_by_rank[-1] + MAX_ACTIVE_PORTS)
    extras = [
        Extra(track, 0, encode_meta_event(META_TRACK_NAME, name.encode(errors="replace")))
        for track, name in enumerate(names, first_new_track)
        if name
    ]
    pairs = tracks * MAX_ACTIVE_PORTS + added_rows[:, CHANNEL] // CHANNELS_PER_PORT
    for pair in np.unique(pairs[added_rows[:, EVENT] < TEMPO]).tolist():
        track, port_rank = divmod(pair, MAX_ACTIVE_PORTS)
        port = min(ports_by_rank[port_rank], PORT_COUNT - 1)
        if track >= first_new_track and track not in track_ports:
            track_ports[track] = port
            if port > 0:
                extras.append(Extra(track, 0, encode_meta_event(META_PORT, bytes([port]))))
        if track_ports.get(track, 0) != port:
            raise TokenError(f"track {track} is on another port than a channel that is added to it")
    return extras
