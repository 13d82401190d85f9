"""Converts tokens to and from mido and pretty_midi objects. No function modifies its argument."""

import io
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import mido
import numpy as np
import pretty_midi
from mido.midifiles.meta import KeySignatureError, UnknownMetaMessage, build_meta_message

from ..errors import MidiError, SettingsError, TokenError
from ..io.gc_pause import pause_gc
from ..tokens.columns import validate_stack
from ..tokens.events import (
    BEND_CENTRE,
    CHANNELS_PER_PORT,
    CONTROL_CHANGE,
    DRUM_CHANNEL,
    DRUM_KIT,
    KEY_SIGNATURE,
    NOTE_OFF,
    NOTE_ON,
    PITCH_BEND,
    PROGRAM_CHANGE,
    TEMPO,
    TIME_SIGNATURE,
)
from ..tokens.piece import Tokens
from ..tokens.row_columns import ABSOLUTE_TICK, COLUMN_COUNT, DELTA_TICKS, INSTRUMENT, TimedRows
from ..tokens.tempo import compute_delta_ticks
from . import messages
from .decode import detokenize
from .encode import tokenize
from .extras import read_extra_events
from .ports import MAX_ACTIVE_PORTS
from .texts import META_LYRIC, get_payload, read_sysex_messages, read_text_events

_MIDO_ERRORS = (OSError, EOFError, ValueError, LookupError, KeySignatureError)
_MELODIC_CHANNELS = [channel for channel in range(CHANNELS_PER_PORT) if channel != DRUM_CHANNEL]
_META_TYPES_WITH_ROWS = (messages.META_TEMPO, messages.META_METER, messages.META_KEY)
_MIDO_TYPE_BY_EVENT = (
    "note_on", "note_off", "polytouch", "pitchwheel", "aftertouch", "control_change",
    "program_change",
)  # fmt: skip


class _TimedMessage(NamedTuple):
    track: int
    absolute_tick: int
    message: mido.Message


def to_mido(tokens: Tokens) -> mido.MidiFile:
    """Return the piece as a `mido.MidiFile`, with its tracks, text and SysEx.

    For a file that mido parses correctly, the result equals mido's. Otherwise it has the repaired
    music, without the events that mido cannot represent, such as F7 escapes.
    """
    data = detokenize(tokens)
    tokens = tokenize(data)
    if not tokens.repairs:
        with suppress(*_MIDO_ERRORS):
            midi = mido.MidiFile(file=io.BytesIO(data))
            # mido loses the delta time of an unknown meta event.
            if all(message.type != "unknown_meta" for track in midi.tracks for message in track):
                return midi
    messages_by_track = defaultdict(list)
    for iter_messages in (_iter_extra_messages, _iter_meta_messages, _iter_channel_messages):
        for timed_message in iter_messages(tokens):
            messages_by_track[timed_message.track].append(timed_message)
    track_count = max(messages_by_track, default=0) + 1
    tracks = [_build_track(messages_by_track[track]) for track in range(track_count)]
    return mido.MidiFile(ticks_per_beat=tokens.ppq, tracks=tracks)


def from_mido(midi: mido.MidiFile) -> Tokens:
    """Return the tokens of the file that `midi` would save."""
    _check_type(midi, mido.MidiFile)
    if midi.type == 0 and len(midi.tracks) != 1:  # mido reads such a file, but will not save it.
        midi = copy(midi)
        midi.type = 1
    data = io.BytesIO()
    with _translate_save_errors(midi):
        midi.save(file=data)
    return tokenize(data.getvalue(), name="the MidiFile")


def to_pretty_midi(tokens: Tokens) -> pretty_midi.PrettyMIDI:
    """Return the piece as a `PrettyMIDI`, with an instrument for each track, channel and program.

    Its notes are those of `tokens.notes()`. Programs and drum flags come from the rows'
    `instrument`, whichever track set them.
    """
    tokens = tokenize(detokenize(tokens))
    piece = _build_conductor(tokens)
    notes = tokens.notes()
    names = {name.track: name.data for name in read_text_events(tokens, [messages.META_TRACK_NAME])}
    part_keys = notes.track.astype(np.int64) << 16 | notes.channel << 8 | notes.instrument
    order = part_keys.argsort(kind="stable")
    part_indexes = np.split(order, np.flatnonzero(np.diff(part_keys[order], prepend=-1)))[1:]
    part_indexes.sort(key=lambda indexes: (notes.track[indexes[0]], indexes[0]))
    read_controls = _make_control_reader(tokens)
    with pause_gc():
        for indexes in part_indexes:
            part_notes = notes[indexes]
            is_drum, program = divmod(int(part_notes.instrument[0]), DRUM_KIT)
            name = names.get(part_notes.track[0], b"").decode("latin-1")
            part = pretty_midi.Instrument(program, bool(is_drum), name)
            columns = part_notes.velocity, part_notes.pitch, part_notes.start, part_notes.end
            part.notes = list(map(pretty_midi.Note, *(column.tolist() for column in columns)))
            # A controller applies to its channel, so every part on that channel gets it.
            bends, controls = read_controls(part_notes.channel[0])
            part.pitch_bends = list(map(pretty_midi.PitchBend, *bends))
            part.control_changes = list(map(pretty_midi.ControlChange, *controls))
            piece.instruments.append(part)
    return piece


def from_pretty_midi(piece: pretty_midi.PrettyMIDI) -> Tokens:
    """Return the tokens of the file that `piece` would write, with times at its `resolution`.

    The controllers of one tick keep their order, which RPNs such as the bend range need. Beyond
    15 instruments, where pretty_midi would share channels, further ports are used.
    """
    _check_type(piece, pretty_midi.PrettyMIDI)
    conductor = copy(piece)
    conductor.instruments = []
    with _translate_save_errors(piece):
        conductor.write(data := io.BytesIO())
        parts = [_build_part_rows(piece, index) for index in range(len(piece.instruments))]
    tokens = tokenize(data.getvalue(), name="the PrettyMIDI")
    rows = np.concatenate([np.empty((0, COLUMN_COUNT), np.int64), *parts])
    order = rows[:, ABSOLUTE_TICK].argsort(kind="stable")
    tracks = np.arange(1, len(parts) + 1).repeat([len(part) for part in parts])[order]
    rows = rows[order]
    rows[:, DELTA_TICKS] = compute_delta_ticks(rows[:, ABSOLUTE_TICK])
    with _translate_save_errors(piece):
        return tokens.edit(add=rows, track=tracks, names=[part.name for part in piece.instruments])


def _make_control_reader(tokens: Tokens) -> Callable[[int], tuple[list[list], list[list]]]:
    """Return a cached function from a channel to its pitch bends and its control changes.

    Each is a list of columns: the arguments of `PitchBend` and of `ControlChange`.
    """
    seconds = tokens.seconds()

    @cache
    def read_controls(channel: int) -> tuple[list[list], list[list]]:
        bend_rows = np.flatnonzero((tokens.event == PITCH_BEND) & (tokens.channel == channel))
        bends = tokens.data2[bend_rows].astype(np.int64) << 7 | tokens.data1[bend_rows]
        rows = np.flatnonzero((tokens.event == CONTROL_CHANGE) & (tokens.channel == channel))
        controls = [column[rows].tolist() for column in (tokens.data1, tokens.data2, seconds)]
        return [(bends - BEND_CENTRE).tolist(), seconds[bend_rows].tolist()], controls

    return read_controls


def _build_part_rows(piece: pretty_midi.PrettyMIDI, part_index: int) -> TimedRows:
    """Return the rows of one of `piece.instruments`.

    The order within a tick is: program, bends, controllers, then notes by pitch. For one pitch,
    note-offs come before note-ons, except those of notes without length.
    """

    def read_columns(objects: list, *names: str) -> np.ndarray:
        return np.array([list(map(attrgetter(name), objects)) for name in names], np.float64)

    part = piece.instruments[part_index]
    pitch, velocity, start, end = read_columns(part.notes, "pitch", "velocity", "start", "end")
    bend, bend_time = read_columns(part.pitch_bends, "pitch", "time")
    controller, value, control_time = read_columns(part.control_changes, "number", "value", "time")
    start, end = _convert_to_ticks(piece, start), _convert_to_ticks(piece, end)
    bend_high, bend_low = np.divmod(bend + BEND_CENTRE, 128)
    note_rank = 3 + 3 * pitch
    groups: tuple[tuple, ...] = (
        (PROGRAM_CHANGE, [part.program], 0, 0, 0),
        (PITCH_BEND, bend_low, bend_high, _convert_to_ticks(piece, bend_time), 1),
        (CONTROL_CHANGE, controller, value, _convert_to_ticks(piece, control_time), 2),
        (NOTE_ON, pitch, velocity, start, note_rank + 1),
        (NOTE_OFF, pitch, 0, np.maximum(start, end), note_rank + 2 * (end <= start)),
    )
    event, data1, data2, tick, rank = np.hstack([np.broadcast_arrays(*group) for group in groups])
    port, index_in_port = divmod(part_index, len(_MELODIC_CHANNELS))
    channel = DRUM_CHANNEL if part.is_drum else _MELODIC_CHANNELS[index_in_port]
    channel += port % MAX_ACTIVE_PORTS * CHANNELS_PER_PORT
    instrument = part.program + DRUM_KIT * bool(part.is_drum)
    fields: tuple = event, data1, data2, channel, instrument, tick
    rows = np.column_stack(np.broadcast_arrays(*fields))[np.lexsort((rank, tick))]
    return validate_stack(rows).astype(np.int64)


def _convert_to_ticks(piece: pretty_midi.PrettyMIDI, seconds: np.ndarray) -> np.ndarray:
    """Return `piece.time_to_tick` of every element of `seconds`."""
    start_seconds, bpm = piece.get_tempo_changes()
    tick_rates = bpm * piece.resolution / 60
    start_ticks = np.append(0, np.rint(np.diff(start_seconds) * tick_rates[:-1]).cumsum())
    segment = start_seconds[1:].searchsorted(seconds, "right")
    ticks = start_ticks[segment] + (seconds - start_seconds[segment]) * tick_rates[segment]
    return np.rint(ticks).clip(min=0)


def _check_type(value: object, expected_type: type) -> None:
    if not isinstance(value, expected_type):
        raise SettingsError(f"expected a {expected_type.__name__}, not {type(value).__name__}")


@contextmanager
def _translate_save_errors(source: object) -> Iterator[None]:
    """Convert the errors from serializing `source` to `MidiError`."""
    try:
        yield
    except (ValueError, TypeError, struct.error, TokenError) as error:
        raise MidiError(f"the {type(source).__name__} cannot be saved as MIDI: {error}") from error


def _build_conductor(tokens: Tokens) -> pretty_midi.PrettyMIDI:
    """Return a `PrettyMIDI` with only tempos, signatures and text, which it reads from track 0."""
    texts = (
        _TimedMessage(0, text.absolute_tick, build_meta_message(meta_type, text.data))
        for meta_type in (messages.META_TEXT, META_LYRIC)
        for text in read_text_events(tokens, [meta_type])
        if text.data
    )
    track = _build_track([*_iter_meta_messages(tokens), *texts])
    midi = mido.MidiFile(ticks_per_beat=tokens.ppq, tracks=[track])
    try:
        return pretty_midi.PrettyMIDI(mido_object=midi)
    except ValueError as error:
        raise TokenError(f"pretty_midi cannot hold this piece: {error}") from error


def _build_track(timed_messages: Iterable[_TimedMessage]) -> mido.MidiTrack:
    """Return the messages in time order with delta times, followed by one end of track."""
    track = mido.MidiTrack()
    previous_tick = tick = 0
    for _, tick, message in sorted(timed_messages, key=attrgetter("absolute_tick")):
        if message.type != "end_of_track":
            message.time = tick - previous_tick
            previous_tick = tick
            track.append(message)
    track.append(mido.MetaMessage("end_of_track", time=tick - previous_tick))
    return track


def _list_rows(tokens: Tokens, selection: np.ndarray) -> list[list[int]]:
    """Return [track, absolute tick, event, data1, data2, channel] for each selected row."""
    columns: tuple = tokens.track, tokens.absolute_ticks(), *tokens.columns()[:INSTRUMENT]
    return np.stack([column[selection] for column in columns], axis=1).tolist()


def _iter_channel_messages(tokens: Tokens) -> Iterator[_TimedMessage]:
    """Yield the mido message of each channel row."""
    for track, tick, event, data1, data2, channel in _list_rows(tokens, tokens.event < TEMPO):
        template = mido.Message(_MIDO_TYPE_BY_EVENT[event], channel=channel % CHANNELS_PER_PORT)
        status, *data = template.bytes()
        message = mido.Message.from_bytes([status, data1, data2][: 1 + len(data)])
        yield _TimedMessage(track, tick, message)


def _iter_meta_messages(tokens: Tokens) -> Iterator[_TimedMessage]:
    """Yield the mido message of each tempo, time signature and key signature."""
    _, tempo_rows, _, tempos, _ = tokens.tempo_map()
    for (track, tick, *_), tempo in zip(
        _list_rows(tokens, tempo_rows[1:]), tempos[1:].tolist(), strict=True
    ):
        yield _TimedMessage(track, tick, mido.MetaMessage("set_tempo", tempo=tempo))
    for track, tick, _, numerator, log2, _ in _list_rows(tokens, tokens.event == TIME_SIGNATURE):
        message = mido.MetaMessage("time_signature", numerator=numerator, denominator=2**log2)
        yield _TimedMessage(track, tick, message)
    for track, tick, _, data1, is_minor, _ in _list_rows(tokens, tokens.event == KEY_SIGNATURE):
        sharps = (data1 - messages.MAX_ACCIDENTALS) % 256
        yield _TimedMessage(track, tick, build_meta_message(messages.META_KEY, [sharps, is_minor]))


def _iter_extra_messages(tokens: Tokens) -> Iterator[_TimedMessage]:
    """Yield the mido message of each SysEx, and of each meta event that has no row."""
    for track, tick, data in read_sysex_messages(tokens):
        yield _TimedMessage(track, tick, mido.Message("sysex", data=data))
    for extra in read_extra_events(tokens):
        status, meta_type = extra.data.ljust(2)[:2]
        # A tempo or signature without a row is invalid, and was logged as a repair.
        if status == messages.META and meta_type not in _META_TYPES_WITH_ROWS:
            message = _build_meta_message(meta_type, get_payload(extra))
            yield _TimedMessage(extra.track, extra.absolute_tick, message)


def _build_meta_message(meta_type: int, payload: bytes) -> mido.MetaMessage:
    """Return the mido message of a meta event, as an unknown one if `payload` is invalid."""
    try:
        return build_meta_message(meta_type, payload)
    except _MIDO_ERRORS:
        return UnknownMetaMessage(meta_type, payload)
