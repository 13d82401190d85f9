"""Merges generated events into a song, leaving the song's other events unchanged."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..codec.editing import edit_and_mark, find_default_tracks
from ..tokens.events import DRUM_KIT, END, NOTE_OFF, NOTE_ON, TEMPO, TEMPO_FINE
from ..tokens.notes import Notes
from ..tokens.piece import Tokens
from ..tokens.repairs import make_controller_resets
from ..tokens.row_columns import (
    ABSOLUTE_TICK,
    CHANNEL,
    COLUMN_COUNT,
    DATA1,
    DATA2,
    DELTA_TICKS,
    EVENT,
    INSTRUMENT,
    Rows,
    TimedRows,
)
from ..tokens.tempo import compute_delta_ticks, encode_tempo

_CHANNEL_COUNT = 256
_NO_TRACK = -1
_TICK_BITS = 47
"""A sort key has a note's tick in this many low bits, and its channel and pitch above them."""
_UNBOUNDED_TICK = 2 ** (_TICK_BITS - 1)
_UNBOUNDED_SORT_KEY = 2**62


@dataclass(slots=True, eq=False, repr=False)
class GeneratedTokens(Tokens):
    """A piece that contains generated rows."""

    is_new: NDArray[np.bool_] = field(kw_only=True)
    """For each row, whether it was generated."""
    chords: str | None = field(default=None, kw_only=True)
    """The planned chords, as `chords=` takes them. None if the model has no controls."""
    seed: int = field(default=0, kw_only=True)
    options: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """The keywords that repeat this take, together with `seed` and the same song."""


class Part(NamedTuple):
    """The events of one track on one channel. Both count from 0."""

    track: int
    channel: int


class GeneratedEvents(NamedTuple):
    """One sample's new rows, timed in the ticks of the song that they will be spliced into."""

    note_ons: TimedRows
    note_offs: TimedRows
    """One for each of `note_ons`, in the same order."""
    controls: TimedRows
    """All other rows."""
    sets_instruments: bool = True
    """If false, the notes take the instrument that their channel has in the song."""
    chords: str | None = None

    @classmethod
    def from_tokens(
        cls,
        piece: Tokens,
        convert_ticks: Callable[[NDArray], NDArray],
        prompt_note_count: int = 0,
        prompt_control_count: int = 0,
    ) -> Self:
        """Return the events of `piece`, without the leading notes and controls of its prompt.

        `convert_ticks` maps the absolute ticks of `piece` to those of the song.
        """
        rows = piece.stack()
        rows[:, ABSOLUTE_TICK] = np.floor(convert_ticks(piece.absolute_ticks()) + 0.5)

        is_control = ~np.isin(piece.event, (NOTE_ON, NOTE_OFF, TEMPO_FINE, END))
        # A MIDI file can store a `TEMPO_FINE` row only as part of the tempo just before it.
        tempo_map = piece.tempo_map()
        _, _, fine_values = encode_tempo(tempo_map.tempos[1:])
        is_control[tempo_map.rows[1:][fine_values > 0] + 1] = True
        is_control[np.flatnonzero(piece.event > NOTE_OFF)[:prompt_control_count]] = False

        notes = piece.notes()[prompt_note_count:]
        note_offs = rows[notes.row]
        note_offs[:, EVENT] = NOTE_OFF
        note_offs[:, DATA2] = rows[notes.end_row, DATA2] * notes.released
        note_offs[:, ABSOLUTE_TICK] = rows[notes.end_row, ABSOLUTE_TICK]
        return cls(rows[notes.row], note_offs, rows[is_control])


def convert_to_edit_rows(
    timed_rows: ArrayLike, tracks: ArrayLike
) -> tuple[Rows, NDArray[np.int64]]:
    """Return rows and their `tracks` as `Tokens.edit` takes them: sorted, with delta ticks."""
    rows = np.array(timed_rows, np.int64).reshape(-1, COLUMN_COUNT)
    order = rows[:, ABSOLUTE_TICK].argsort(kind="stable")
    rows = rows[order]
    rows[:, DELTA_TICKS] = compute_delta_ticks(rows[:, ABSOLUTE_TICK])
    return rows, np.array(tracks, np.int64)[order]


def splice_events(
    song: Tokens,
    song_notes: Notes,
    sample: GeneratedEvents,
    start: int,
    stop: int | None,
    *,
    parts_by_channel: Mapping[int, Part],
    added_parts: Mapping[Part, int],
    ends_song: bool,
) -> GeneratedTokens:
    """Return `song`, whose notes are `song_notes`, with `sample` clipped to `start` and `stop`.

    `parts_by_channel` gives the destination of some of the sample's channels. The others keep their
    number and go to their default track. `added_parts` has the instrument of each added part, which
    is selected again after any reset or program change in `song`. If the sample `ends_song`, it is
    followed by rows that release the pedals and centre the bends.
    """
    track_map, channel_map = _map_parts(parts_by_channel)
    sample = _clip_events(sample, start, _UNBOUNDED_TICK if stop is None else stop)
    sample = _remove_key_overlaps(song_notes, sample, channel_map)
    rows = np.concatenate((sample.note_offs, sample.controls, sample.note_ons))
    rows = rows[rows[:, ABSOLUTE_TICK].argsort(kind="stable")]
    if ends_song:
        resets = make_controller_resets(np.concatenate((song.stack(), rows)))
        last_tick = rows[:, ABSOLUTE_TICK].max(initial=start)
        resets[:, ABSOLUTE_TICK] = last_tick if stop is None else stop
        rows = np.concatenate((rows, resets))

    has_channel = rows[:, EVENT] < TEMPO
    tracks = np.where(has_channel, track_map[rows[:, CHANNEL]], 0)
    rows[:, CHANNEL] = np.where(has_channel, channel_map[rows[:, CHANNEL]], 0)
    tracks[tracks == _NO_TRACK] = find_default_tracks(song, rows[tracks == _NO_TRACK])
    rows[:, DELTA_TICKS] = compute_delta_ticks(rows[:, ABSOLUTE_TICK])
    for part, instrument in added_parts.items():
        rows[has_channel & (rows[:, CHANNEL] == part.channel), INSTRUMENT] = instrument

    # On these channels, new notes take the instrument that the song selects.
    inheriting_channels = set(song_notes.channel.tolist())
    if not sample.sets_instruments:
        inheriting_channels |= set(range(_CHANNEL_COUNT)) - {part.channel for part in added_parts}
    min_end_tick = stop if ends_song and stop else 0
    piece, is_new = edit_and_mark(
        song, None, rows, tracks, until=min_end_tick, following=sorted(inheriting_channels)
    )
    values = (getattr(piece, attribute.name) for attribute in fields(Tokens))
    return GeneratedTokens(*values, is_new=is_new, chords=sample.chords)


def transpose_blocked_parts(
    song_notes: Notes,
    sample: GeneratedEvents,
    start: int,
    stop: int,
    parts_by_channel: Mapping[int, Part],
    pitches: tuple[int, int],
) -> GeneratedEvents:
    """Return `sample` with each pitched part moved an octave if splicing would drop all its notes.

    That happens when `song_notes` hold the same keys. Moved notes stay within the bounds `pitches`.
    """
    _, channel_map = _map_parts(parts_by_channel)
    note_ons, note_offs = sample.note_ons.copy(), sample.note_offs.copy()
    moved = sample._replace(note_ons=note_ons, note_offs=note_offs)
    is_pitched = note_ons[:, INSTRUMENT] < DRUM_KIT
    for semitones in (12, -12):
        kept = _remove_key_overlaps(song_notes, _clip_events(moved, start, stop), channel_map)
        is_blocked = ~np.isin(note_ons[:, CHANNEL], kept.note_ons[:, CHANNEL])
        new_pitches = sample.note_ons[:, DATA1] + semitones
        is_allowed = (new_pitches >= pitches[0]) & (new_pitches <= pitches[1])
        is_moved = is_blocked & is_pitched & is_allowed
        note_ons[is_moved, DATA1] = note_offs[is_moved, DATA1] = new_pitches[is_moved]
    return moved


def _map_parts(parts_by_channel: Mapping[int, Part]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the song's track, or `_NO_TRACK`, and the song's channel for each sample channel."""
    track_map = np.full(_CHANNEL_COUNT, _NO_TRACK)
    channel_map = np.arange(_CHANNEL_COUNT)
    for sample_channel, part in parts_by_channel.items():
        track_map[sample_channel], channel_map[sample_channel] = part
    return track_map, channel_map


def _clip_events(sample: GeneratedEvents, start: int, stop: int) -> GeneratedEvents:
    """Return a copy of `sample` with nothing before `start`, and no note that lasts past `stop`.

    Controls from `stop` on are dropped. A note that starts there is left without a positive length.
    """
    note_ons = sample.note_ons.copy()
    note_offs = sample.note_offs.copy()
    controls = sample.controls.copy()
    for rows in (note_ons, controls):
        rows[:, ABSOLUTE_TICK] = rows[:, ABSOLUTE_TICK].clip(min=start)
    min_end_ticks = note_ons[:, ABSOLUTE_TICK] + 1
    note_offs[:, ABSOLUTE_TICK] = note_offs[:, ABSOLUTE_TICK].clip(min_end_ticks, stop)
    controls = controls[controls[:, ABSOLUTE_TICK] < stop]
    return sample._replace(note_ons=note_ons, note_offs=note_offs, controls=controls)


def _remove_key_overlaps(
    song_notes: Notes, sample: GeneratedEvents, channel_map: NDArray[np.int64]
) -> GeneratedEvents:
    """Return `sample` with no note that overlaps another, old or new, of its channel and pitch.

    A new note is dropped if the song holds its key at its onset, and is otherwise shortened to the
    key's next onset. Notes without a positive length are dropped too.
    """
    note_ons, note_offs = sample.note_ons, sample.note_offs.copy()
    old_keys = (song_notes.channel * 128 + song_notes.pitch).astype(np.int64) << _TICK_BITS
    new_keys = (channel_map[note_ons[:, CHANNEL]] * 128 + note_ons[:, DATA1]) << _TICK_BITS
    onsets = np.append(old_keys | song_notes.start_tick, new_keys | note_ons[:, ABSOLUTE_TICK])
    order = onsets.argsort(kind="stable")
    new_ranks = order.argsort()[len(song_notes) :]

    # A note without a note-off holds its key for one tick, as the next note-on would end it anyway.
    old_end_ticks = np.maximum(song_notes.end_tick * song_notes.released, song_notes.start_tick + 1)
    ends = np.append(old_keys | old_end_ticks, np.zeros_like(new_keys))
    is_key_free = onsets[order] >= np.maximum.accumulate(ends[order])

    next_onsets = np.append(onsets[order][1:], _UNBOUNDED_SORT_KEY)
    max_end_ticks = next_onsets[new_ranks] - new_keys
    note_offs[:, ABSOLUTE_TICK] = np.minimum(note_offs[:, ABSOLUTE_TICK], max_end_ticks)
    is_kept = is_key_free[new_ranks] & (note_offs[:, ABSOLUTE_TICK] > note_ons[:, ABSOLUTE_TICK])
    return sample._replace(note_ons=note_ons[is_kept], note_offs=note_offs[is_kept])
