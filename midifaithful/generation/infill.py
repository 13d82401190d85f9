"""`fill`: regenerates selected bars and parts of a song, inserts bars, or adds parts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..analysis.tables import ROLES
from ..codec.decode import ensure_layout
from ..codec.token_files import load_piece
from ..errors import SettingsError
from ..io.output_files import StrPath
from ..io.validation import validate_choice
from ..model.music import MusicModel
from ..tokens.events import DRUM_KIT, TEMPO
from ..tokens.meters import BarGrid
from ..tokens.names import parse_instrument
from ..tokens.notes import Notes
from ..tokens.piece import Tokens
from ..tokens.positions import get_anticipation_ticks
from .channel_state import find_muted_channels, restore_channel_state
from .erasing import erase_notes
from .generators import create_generator
from .inserting import insert_bars
from .new_parts import add_parts
from .request import CorpusStatistics, Request
from .selection import ensure_list, select_bars, select_notes, select_parts
from .spans import InfillSpan
from .splicing import GeneratedTokens, splice_events, transpose_blocked_parts


def fill(
    model: MusicModel,
    statistics: CorpusStatistics,
    song: Tokens | StrPath | bytes,
    *,
    bars: str | int | Sequence[int] | None = None,
    tracks: Sequence[int | str] | str | int = (),
    channels: Sequence[int | str] | str | int = (),
    add: Sequence[int | str] | str | int = (),
    insert: bool = False,
    **options: Any,
) -> list[GeneratedTokens]:
    """Return variations of `song` with new notes in `bars` of `tracks` and `channels`.

    Bars, tracks and channels count from 1, as in a sequencer. `bars` defaults to the entire song.
    `add` lists new parts, as "bass" or "piano:chords". Without `tracks`, `channels` or `add`,
    every part is rewritten. With `insert`, `bars` are inserted and the later bars are delayed. See
    `Request` and `Controls` for `options`.
    """
    request = Request.from_options(options)
    if request.instruments is not None:
        raise SettingsError("fill takes no instruments, as a track keeps its instrument; use add")
    tracks, channels = ensure_list(tracks), ensure_list(channels)
    additions = [_parse_addition(text) for text in ensure_list(add)]
    instruments = [instrument for instrument, _ in additions]
    if request.controls.keep and (instruments or insert):
        raise SettingsError("keep needs notes to keep, so it goes with neither add nor insert")
    has_named_parts = bool(tracks or channels)
    if bars is None and not has_named_parts and not instruments:
        raise SettingsError("nothing is selected; specify bars, tracks, channels or add")
    if insert and bars is None:
        raise SettingsError("specify which bars to insert, as in 9-12")

    original = ensure_layout(load_piece(song))
    bar_range = select_bars(original, bars)
    if insert:
        original = insert_bars(original, bar_range.start, len(bar_range))
    bar_grid = BarGrid(original.columns(), original.ppq)
    start, stop = bar_grid.get_start_ticks([bar_range.start, bar_range.stop]).tolist()
    only_adds_parts = bool(instruments) and not (has_named_parts or insert)
    parts = [] if only_adds_parts else select_parts(original, tracks, channels)
    original, added_parts = add_parts(original, instruments, start, stop)

    notes = original.notes()
    erased_notes = select_notes(notes, parts, start, stop - get_anticipation_ticks(original.ppq))
    if request.controls.keep and not len(erased_notes):
        raise SettingsError("keep needs notes to keep, but the selection has none")
    context, kept_notes = original, notes
    if not insert:
        context = erase_notes(original, notes, erased_notes, parts, start, stop)
        # Erasing renumbers the rows, and can lengthen a note that an erased note-on had ended.
        kept_notes = context.notes()
    span = InfillSpan(
        context,
        start,
        stop,
        bar_ticks=bar_grid.get_start_ticks(np.array(bar_range)),
        original=original,
        original_notes=notes,
        rewritten_parts=parts,
        added_parts=added_parts,
        added_roles={
            part: role
            for part, (_, role) in zip(added_parts, additions, strict=True)
            if role is not None
        },
        has_named_parts=has_named_parts,
        is_insertion=insert,
        is_entire_song=bars is None,
    )
    samples, parts_by_channel = create_generator(model, request, statistics).generate_infills(span)

    song_channels = {channel: part.channel for channel, part in parts_by_channel.items()}
    audible_from = _find_audible_ticks(original, span, kept_notes, erased_notes)
    pieces = []
    for sample in samples:
        sample = transpose_blocked_parts(
            kept_notes, sample, start, stop, parts_by_channel, request.pitches
        )
        sample = restore_channel_state(original, sample, start, stop, song_channels, audible_from)
        piece = splice_events(
            context,
            kept_notes,
            sample,
            start,
            None if request.controls.keep in ("rhythm", "notes") else stop,  # Lengths are kept.
            parts_by_channel=parts_by_channel,
            added_parts=added_parts,
            ends_song=False,
        )
        pieces.append(piece)
    return pieces


def _parse_addition(text: object) -> tuple[int, int | None]:
    """Parse "instrument" or "instrument:role" into an instrument and an index in `ROLES`."""
    name, has_role, role = str(text).partition(":")
    instrument = parse_instrument(name)
    if not has_role:
        return instrument, None
    role = validate_choice("role", role.strip().lower(), ROLES)
    if (role == "drums") != (instrument >= DRUM_KIT):
        raise SettingsError(
            f"{name} cannot have the role {role}; drum kits, and only they, are drums"
        )
    return instrument, ROLES.index(role)


def _find_audible_ticks(
    song: Tokens, span: InfillSpan, kept_notes: Notes, erased_notes: Notes
) -> dict[int, int]:
    """Return the first tick at which each channel's level may be raised for new notes.

    Kept notes keep their level. A part that was not named or added keeps its mute and fade-out.
    """
    named_parts = span.rewritten_parts if span.has_named_parts else ()
    requested_channels = {part.channel for part in (*named_parts, *span.added_parts)}
    unmuted_channels = set(song.channel[song.event < TEMPO].tolist()) - find_muted_channels(song)
    earlier_notes = kept_notes[kept_notes.start_tick < span.stop]
    first_ticks = {}
    for channel in unmuted_channels | requested_channels:
        end_ticks = earlier_notes.end_tick[earlier_notes.channel == channel]
        if channel not in requested_channels:
            end_ticks = np.append(end_ticks, erased_notes.end_tick[erased_notes.channel == channel])
        first_ticks[channel] = int(end_ticks.max(initial=span.start))
    return first_ticks
