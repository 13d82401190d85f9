"""Turns a `ContinuationSpan` into a `Task`."""

import numpy as np

from ...analysis.analyze import analyze
from ...analysis.controls import find_channel_roles
from ...analysis.roles import FIRST_UNPITCHED_INSTRUMENT
from ...analysis.tables import BASS, OTHER
from ...tokens.events import DRUM_KIT, NOTE_ON, TEMPO
from ...tokens.piece import Tokens
from ..channel_state import find_muted_channels
from ..request import Request
from ..spans import ContinuationSpan
from ..splicing import Part
from .instruments import get_usual_role
from .layout import BarLayout, find_instruments
from .part_limits import find_played_controls
from .task import Task


def create_continuation_task(span: ContinuationSpan, request: Request) -> Task:
    """Return the task of continuing every part of `span.song` whose instrument is allowed."""
    song = span.song
    channels = list_channels(song)
    instruments = find_instruments(song, span.start)
    added_channels = [part.channel for part in span.added_parts]
    entering_channels = list(added_channels)
    if span.primer is not None and request.instruments:  # Each instrument must be audible.
        first_indexes = np.unique(instruments[channels], return_index=True)[1]
        entering_channels += channels[first_indexes].tolist()
    open_channels = channels[request.allowed_instruments[instruments[channels]]]
    played_channels = np.intersect1d(open_channels, song.channel[song.event == NOTE_ON])
    # Many files reset every channel, so only one with a chosen instrument counts as waiting.
    optional_channels = np.setdiff1d(open_channels, [*played_channels, *entering_channels])
    optional_channels = optional_channels[instruments[optional_channels] % DRUM_KIT > 0]
    optional_channels = optional_channels[
        instruments[optional_channels] < FIRST_UNPITCHED_INSTRUMENT
    ]
    optional_channels = np.setdiff1d(optional_channels, list(find_muted_channels(song)))
    if len(played_channels):
        open_channels = np.append(played_channels, optional_channels)
    open_channels = np.union1d(open_channels, entering_channels).astype(np.int64)

    analysis = analyze(song)
    roles = find_channel_roles(analysis.parts)
    for channel in np.setdiff1d(open_channels, analysis.parts.channel):
        roles[channel] = get_usual_role(int(instruments[channel]))
        if (
            channel in optional_channels
            and roles[channel] == BASS
            and BASS in analysis.parts.role_index
        ):
            roles[channel] = OTHER
    if span.primer is not None:
        arrangement = span.primer.arrangement[span.primer.arrangement["role"] >= 0]
        arrangement = arrangement[~np.isin(arrangement["channel"], added_channels)]
        roles[arrangement["channel"]] = arrangement["role"]
    required_ticks = np.array([span.start])
    if span.stop is not None:
        required_ticks = np.append(required_ticks, song.bars(until=span.stop - 1))
    layout = BarLayout(
        song,
        song,
        span.start,
        span.stop,
        channels=open_channels.tolist(),
        roles=roles,
        required=dict.fromkeys(entering_channels, required_ticks[required_ticks >= span.start]),
        aligns_downbeat=not request.controls.chords,
    )
    tracks, has_channel = song.track, song.event < TEMPO
    parts = {
        channel: [
            Part(track, channel)
            for track in np.unique(tracks[has_channel & (song.channel == channel)]).tolist()
        ]
        for channel in open_channels.tolist()
    }
    return Task(
        layout,
        song,
        analysis,
        span.start,
        span.stop,
        roles,
        parts,
        added_channels,
        allowed_controls=find_played_controls(song),
        lookahead=layout.song.positions[:0],
        lookahead_gap=0,
        primer=span.primer,
        optional_channels=optional_channels.tolist(),
    )


def list_channels(song: Tokens) -> np.ndarray:
    """Return the channels on which `song` has any row."""
    return np.unique(song.channel[song.event < TEMPO]).astype(np.int64)
