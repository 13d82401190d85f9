"""Allocates a track and a channel for each added part, and initializes the channel."""

from collections.abc import Collection, Sequence

import numpy as np

from ..errors import SettingsError
from ..tokens import controllers as cc
from ..tokens.events import (
    CHANNEL_PRESSURE,
    CHANNELS_PER_PORT,
    CONTROL_CHANGE,
    DRUM_CHANNEL,
    DRUM_KIT,
    NOTE_OFF,
    NOTE_ON,
    PITCH_BEND,
    PROGRAM_CHANGE,
    TEMPO,
)
from ..tokens.names import get_instrument_name
from ..tokens.piece import Tokens
from ..tokens.repairs import CENTERED_BEND_BYTES
from ..tokens.timed import convert_to_timed_rows
from .channel_state import DEFAULT_LEVELS, find_muted_channels
from .splicing import Part, convert_to_edit_rows

Message = tuple[int, int, int]
"""A row's `event`, `data1` and `data2`."""

_PORTAMENTO, _LEGATO, _MONO_ON, _POLY_ON = 65, 68, 126, 127
_SOUND_CONTROLLERS = range(70, 79)
_DEFAULT_CONTROLLERS = {
    **DEFAULT_LEVELS,
    **dict.fromkeys((cc.BANK, cc.BANK_FINE, cc.MODULATION, _PORTAMENTO, _LEGATO, *cc.PEDALS), 0),
    **dict.fromkeys((cc.PAN, *_SOUND_CONTROLLERS), 64),
}
_DEFAULT_PARAMETERS = {cc.BEND_RANGE: 2, cc.FINE_TUNING: 64, cc.COARSE_TUNING: 64}
_NULL_PARAMETER = 127
_TEMPORARY_PITCH = 60


def add_parts(
    song: Tokens, instruments: Sequence[int], start: int, stop: int | None = None
) -> tuple[Tokens, dict[Part, int]]:
    """Return `song` with a named track for each of `instruments`, and each new part's instrument.

    Each part's channel has its instrument at `start`, and default controllers until `stop`.
    """
    if not instruments:
        return song, {}
    first_track = len(song.track_names)
    channels = _allocate_channels(song, instruments)
    parts = [Part(track, channel) for track, channel in enumerate(channels, first_track)]
    added_parts = dict(zip(parts, instruments, strict=True))
    channels_with_notes = set(song.channel[song.event == NOTE_ON].tolist())
    setup_rows, setup_tracks = [], []
    for (track, channel), instrument in added_parts.items():
        # A temporary note makes `edit` add the track's port, and any drum switch that it needs.
        messages = []
        if channel not in channels_with_notes:
            messages = _override_controls(song, channel, instrument, start, stop)
            messages.append((start, (PROGRAM_CHANGE, instrument % DRUM_KIT, 0)))
            messages.append((start, (NOTE_ON, _TEMPORARY_PITCH, 1)))
        messages.append((start, (NOTE_OFF, _TEMPORARY_PITCH, 0)))
        setup_rows += [(*message, channel, instrument, tick) for tick, message in messages]
        setup_tracks += [track] * len(messages)
    rows, tracks = convert_to_edit_rows(setup_rows, setup_tracks)
    names = [get_instrument_name(instrument) for instrument in instruments]
    song = song.edit(add=rows, track=tracks, names=names)
    is_temporary = (song.track >= first_track) & (song.event <= NOTE_OFF)
    return song.edit(remove=is_temporary), added_parts


def _allocate_channels(song: Tokens, instruments: Collection[int]) -> list[int]:
    """Return a first-port channel for each instrument, preferring those with the fewest rows."""
    is_note_on = song.event == NOTE_ON
    note_channels = set(song.channel[is_note_on].tolist())
    row_counts = np.bincount(song.channel[song.event < TEMPO], minlength=CHANNELS_PER_PORT)
    unused_channels = set(range(CHANNELS_PER_PORT)) - note_channels - {DRUM_CHANNEL}
    free_channels = sorted(unused_channels, key=lambda channel: (row_counts[channel], channel))
    kits = set(song.instrument[is_note_on & (song.channel == DRUM_CHANNEL)].tolist())
    can_use_drum_channel = min(kits, default=DRUM_KIT) >= DRUM_KIT
    can_use_drum_channel &= DRUM_CHANNEL not in find_muted_channels(song)
    channels = []
    for instrument in instruments:
        fits_kit = instrument == DRUM_KIT or (instrument > DRUM_KIT and kits <= {instrument})
        if can_use_drum_channel and fits_kit:
            channels.append(DRUM_CHANNEL)
            kits.add(instrument)
        elif free_channels:
            channels.append(free_channels.pop(0))
        else:
            raise SettingsError(
                f"there are {len(unused_channels)} free channels, too few for the parts to be added"
            )
    return channels


def _override_controls(
    song: Tokens, channel: int, instrument: int, start: int, stop: int | None
) -> list[tuple[int, Message]]:
    """Return (tick, message) pairs that undo the song's controls on a channel without notes.

    The new track is the last, so its messages follow the song's within a tick.
    """
    rows = convert_to_timed_rows(song)[(song.channel == channel) & (song.event < TEMPO)]
    overrides: dict[tuple[int, tuple[Message, ...]], None] = {}  # An ordered set.
    for event, data1, data2, _, _, tick in rows.tolist():
        # On XG devices the bank selects the drum mode, so a drum part keeps it.
        keeps_bank = instrument >= DRUM_KIT and (event, data1) == (CONTROL_CHANGE, cc.BANK)
        defaults = _get_default_messages(event, data1)
        is_default = defaults == ((event, data1, data2),)
        if (stop is None or tick <= stop) and not keeps_bank and not is_default:
            overrides[max(tick, start), defaults] = None
    return [(tick, message) for tick, messages in overrides for message in messages]


def _get_default_messages(event: int, data1: int) -> tuple[Message, ...]:
    """Return the messages that reset the state that a row sets to its General MIDI default."""
    if event == PITCH_BEND:
        return ((PITCH_BEND, *CENTERED_BEND_BYTES),)
    if event == CHANNEL_PRESSURE:
        return ((CHANNEL_PRESSURE, 0, 0),)
    if event != CONTROL_CHANGE:
        return ()
    controls = []
    if data1 in _DEFAULT_CONTROLLERS:
        controls = [(data1, _DEFAULT_CONTROLLERS[data1])]
    elif data1 == _MONO_ON:
        controls = [(_POLY_ON, 0)]
    elif data1 in (cc.DATA_ENTRY, cc.DATA_ENTRY_FINE, cc.INCREMENT, cc.DECREMENT):
        for parameter, value in _DEFAULT_PARAMETERS.items():
            controls += [(cc.RPN, 0), (cc.RPN_FINE, parameter)]
            controls += [(cc.DATA_ENTRY, value), (cc.DATA_ENTRY_FINE, 0)]
        controls += [(cc.RPN, _NULL_PARAMETER), (cc.RPN_FINE, _NULL_PARAMETER)]
    return tuple((CONTROL_CHANGE, controller, value) for controller, value in controls)
