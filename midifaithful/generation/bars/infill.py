"""Turns an `InfillSpan` into a `Task`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...analysis.analyze import analyze
from ...analysis.controls import find_channel_roles
from ...tokens.events import CHANNELS_PER_PORT, DRUM_KIT, NOTE_ON, TEMPO
from ...tokens.notes import Notes
from ...tokens.piece import Tokens
from ...tokens.positions import get_anticipation_ticks
from ...tokens.row_columns import CHANNEL
from ...tokens.timed import convert_from_timed_rows, convert_to_timed_rows
from ..request import Request
from ..selection import is_in_part
from ..spans import InfillSpan
from ..splicing import Part
from .instruments import get_usual_role
from .layout import BarLayout, find_instruments
from .part_limits import ONLY_SUSTAIN, find_played_controls
from .task import Task

_NEARBY_QUARTERS = 8


def create_infill_task(span: InfillSpan, request: Request) -> tuple[Task, dict[int, Part]]:
    """Return the task for `span`, and the part that each of its open channels stands for."""
    notes = span.original_notes
    onset_stop = span.stop - get_anticipation_ticks(span.song.ppq)
    span_notes = notes[(notes.start_tick >= span.start) & (notes.start_tick < onset_stop)]
    required_ticks = _find_required_ticks(span, span_notes)
    parts_by_channel = _assign_unique_channels(span.original, list(required_ticks))
    song, original = (
        _move_parts(piece, parts_by_channel, list(span.added_parts))
        for piece in (span.song, span.original)
    )

    analysis = analyze(span.original)
    roles = find_channel_roles(analysis.parts)
    instruments = find_instruments(song, span.start)
    for channel, part in parts_by_channel.items():
        index = analysis.parts.find_indexes(*part)
        role = (
            analysis.parts.role_index[index]
            if index >= 0
            else get_usual_role(int(instruments[channel]))
        )
        roles[channel] = span.added_roles.get(part, role)
    layout = BarLayout(
        song,
        original,
        span.start,
        span.stop,
        channels=parts_by_channel,
        roles=roles,
        required={channel: required_ticks[part] for channel, part in parts_by_channel.items()},
        # A part can be generated up to its later notes only if those begin at a bar line.
        aligns_downbeat=(not span.rewritten_parts or span.is_entire_song)
        and not request.controls.chords,
    )

    is_kept = np.ones(len(span_notes), bool)
    for part in span.rewritten_parts:
        is_kept &= ~is_in_part(span_notes, part)
    # Where parts are only added, the later bars of the span lack nothing else, so they are known.
    lookahead_gap = (layout.bar_count or 1) if span.rewritten_parts else 1
    task = Task(
        layout,
        span.original,
        analysis,
        span.start,
        span.stop,
        roles,
        parts={channel: [part] for channel, part in parts_by_channel.items()},
        added_channels=[
            channel for channel, part in parts_by_channel.items() if part in span.added_parts
        ],
        # A rewritten part keeps its controls.
        allowed_controls=find_played_controls(song) & ONLY_SUSTAIN & span.is_insertion,
        lookahead=layout.song.select_bars(layout.first_bar + lookahead_gap),
        lookahead_gap=lookahead_gap,
        kept_notes=span_notes[is_kept] if len(span_notes) else None,
        is_insertion=span.is_insertion,
    )
    return task, parts_by_channel


def _find_required_ticks(span: InfillSpan, span_notes: Notes) -> dict[Part, NDArray[np.int64]]:
    """Return, for each part to generate, ticks in whose bars it must have a note.

    `span_notes` are the original notes inside the span. A rewritten part plays in the bars in which
    it played before, and an added part wherever the song plays. Past the song's end, the parts that
    play last go on.
    """
    parts = span.rewritten_parts
    ticks = {part: span_notes.start_tick[is_in_part(span_notes, part)] for part in parts}
    for part, instrument in span.added_parts.items():
        # An added pitched part may rest in bars that have only drums.
        follows_drums = instrument >= DRUM_KIT or span_notes.is_drum.all()
        onsets = span_notes.start_tick[~span_notes.is_drum | follows_drums]
        ticks[part] = onsets if len(onsets) else span.bar_ticks
    if span.has_named_parts or not len(span_notes):
        required_parts = parts if span.has_named_parts else _select_nearby_parts(span)
        ticks |= {part: span.bar_ticks for part in required_parts if not len(ticks[part])}
    ticks = {part: part_ticks for part, part_ticks in ticks.items() if len(part_ticks)}
    appended_ticks = span.bar_ticks[span.bar_ticks >= span.original.absolute_ticks()[-1]]
    if len(span_notes):
        recent_tick = span_notes.start_tick[-1] - _NEARBY_QUARTERS * span.song.ppq
        for part, part_ticks in ticks.items():
            if span.has_named_parts or part_ticks[-1] >= recent_tick:
                ticks[part] = np.union1d(part_ticks, appended_ticks)
    return ticks


def _select_nearby_parts(span: InfillSpan) -> list[Part]:
    """Return the rewritten parts that play nearest to an empty span, preferably before it."""
    notes = span.original_notes
    if not len(notes):
        return list(span.rewritten_parts)
    is_earlier = notes.start_tick < span.start
    notes = notes[is_earlier] if is_earlier.any() else notes
    distances = np.abs(notes.start_tick - span.start)
    nearby_notes = notes[distances <= distances.min() + _NEARBY_QUARTERS * span.song.ppq]
    return [part for part in span.rewritten_parts if is_in_part(nearby_notes, part).any()]


def _assign_unique_channels(song: Tokens, parts: Sequence[Part]) -> dict[int, Part]:
    """Return `parts` by a channel that each has to itself.

    The bars view has no tracks, so a part that shares its channel gets one on an unused port.
    """
    tracks, is_note_on = song.track, song.event == NOTE_ON
    used_channels = set(song.channel.tolist())
    parts_by_channel: dict[int, Part] = {}
    for part in parts:
        channel = part.channel
        is_shared = (is_note_on & (song.channel == channel) & (tracks != part.track)).any()
        if is_shared or channel in parts_by_channel:
            candidates = range(channel % CHANNELS_PER_PORT, 256, CHANNELS_PER_PORT)
            channel = next((other for other in candidates if other not in used_channels), channel)
        parts_by_channel[channel] = part
        used_channels.add(channel)
    return parts_by_channel


def _move_parts(
    song: Tokens, parts_by_channel: dict[int, Part], added_parts: Sequence[Part]
) -> Tokens:
    """Return the rows of `song` with each part on its channel in `parts_by_channel`.

    Other tracks' rows are dropped from the channels that `added_parts` took over.
    """
    rows, tracks = convert_to_timed_rows(song), song.track
    has_channel = song.event < TEMPO
    for channel, part in parts_by_channel.items():
        rows[has_channel & (song.channel == part.channel) & (tracks == part.track), CHANNEL] = (
            channel
        )
    claimed = np.setdiff1d(
        [part.channel for part in added_parts], song.channel[song.event == NOTE_ON]
    )
    is_overridden = has_channel & np.isin(song.channel, claimed)
    is_overridden &= ~np.isin(tracks, [part.track for part in parts_by_channel.values()])
    return convert_from_timed_rows(rows[~is_overridden], song.ppq)
