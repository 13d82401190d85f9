"""The properties that every fill must have, checked with mido as the reader."""

import io
import re
from collections import Counter, defaultdict
from itertools import accumulate
from typing import NamedTuple

import mido

import midifaithful as mf

JOBS = "add", "rewrite", "insert", "append"
MIN_AUDIBLE_LEVEL = 10
NOTE_OFF_STATUS, NOTE_ON_STATUS, PITCH_BEND_STATUS, META_STATUS = 0x80, 0x90, 0xE0, 0xFF
VOLUME, EXPRESSION, SUSTAIN, RESET_CONTROLLERS = 7, 11, 64, 121
RESET = re.compile(
    rb"\x7e.\x09[\x01\x03]|\x41.\x42\x12[\x40\x00]\x00\x7f|\x43.\x4c\x00\x00[\x7e\x7f]", re.S
)
GS_DRUM_SWITCH = re.compile(rb"\x41.\x42\x12\x40([\x10-\x1f])\x15(.)", re.S)
GS_PART_CHANNELS = [9, *range(9), *range(10, 16)]


class Onset(NamedTuple):
    """A note-on, with its instrument, and its channel's controllers at the end of its tick."""

    track: int
    channel: int
    tick: int
    pitch: int
    instrument: int
    volume: int
    expression: int
    bend: int
    sustain: int


def read_events(data):
    """Return (tick, track, message) in playback order, without the ends of tracks."""
    events = [
        (tick, index, message)
        for index, track in enumerate(mido.MidiFile(file=io.BytesIO(data)).tracks)
        for tick, message in zip(accumulate(item.time for item in track), track, strict=True)
        if message.type != "end_of_track"
    ]
    return sorted(events, key=lambda event: event[0])


def is_note_on(message):
    return message.type == "note_on" and message.velocity > 0


def play_events(events):
    """Return the onsets that a General MIDI player with GS drum switches produces."""
    ports = {
        track: message.port for _, track, message in reversed(events) if message.type == "midi_port"
    }
    states, onsets, pending = defaultdict(dict), [], []
    pending_tick = None
    for tick, track, message in [*events, (-1, 0, mido.MetaMessage("end_of_track"))]:
        if pending and pending_tick != tick:
            onsets += [Onset(*fields, *_get_controls(state)) for state, fields in pending]
            pending.clear()
        port = ports.get(track, 0)
        if message.type == "sysex":
            if RESET.match(bytes(message.data)):
                states.clear()
            elif match := GS_DRUM_SWITCH.match(bytes(message.data)):
                channel = GS_PART_CHANNELS[match[1][0] & 15]
                states[port, channel].update(drums=match[2] != b"\0", program=0)
        if message.is_meta or not hasattr(message, "channel"):
            continue
        state = states[port, message.channel]
        if message.type == "program_change":
            state["program"] = message.program
        elif message.type == "pitchwheel":
            state["bend"] = message.pitch
        elif message.is_cc(RESET_CONTROLLERS):
            state.update({"bend": 0, EXPRESSION: 127, SUSTAIN: 0})
        elif message.is_cc():
            state[message.control] = message.value
        elif is_note_on(message):
            instrument = state.get("program", 0) + 128 * state.get("drums", message.channel == 9)
            pending_tick = tick
            pending.append((state, (track, message.channel, tick, message.note, instrument)))
    return onsets


def _get_controls(state):
    return (
        state.get(VOLUME, 100),
        state.get(EXPRESSION, 127),
        state.get("bend", 0),
        state.get(SUSTAIN, 0),
    )


def is_audible(onset):
    return min(onset.volume, onset.expression) >= MIN_AUDIBLE_LEVEL


def choose_options(data, job, random):
    """Return options for a one-bar fill. A third are in the first bar that has a note."""
    song = mf.tokenize(data)
    notes = song.notes()
    index = 0 if random.random() < 1 / 3 else random.integers(len(notes))
    bar = int(song.bars().searchsorted(notes.start_tick[index], "right"))
    track = int(random.choice(notes.track)) + 1
    return {
        "add": {"bars": bar, "add": ["bass", "drums"]},
        "rewrite": {"bars": bar, "tracks": [track]},
        "insert": {"bars": bar if index else 1, "tracks": [track], "insert": True},
        "append": {"bars": len(song.bars()) + 1, "tracks": [track]},
    }[job]


def check_fill(data, piece, bars, tracks=(), add=(), insert=False):
    """Assert the properties of `piece`, which is the file `data` after a fill of the bar `bars`."""
    before, after = read_events(data), read_events(mf.detokenize(piece))
    bar_ticks = piece.bars(until=int(piece.absolute_ticks()[-1]) + 512 * piece.ppq)
    start, stop = bar_ticks[bars - 1 : bars + 1]
    anticipation_ticks = piece.ppq // 24
    selected_tracks = {track - 1 for track in tracks}
    track_count = len(mido.MidiFile(file=io.BytesIO(data)).tracks)
    old_onsets, new_onsets = play_events(before), play_events(after)
    if insert:
        _check_insertion(before, after, start - anticipation_ticks, start, stop)
        old_onsets = [
            onset._replace(
                tick=onset.tick + (stop - start) * (onset.tick >= start - anticipation_ticks)
            )
            for onset in old_onsets
        ]
    else:
        _check_replacement(before, after, selected_tracks, track_count, start, stop)

    def is_replaced(onset):
        return (
            onset.track in selected_tracks
            and start <= onset.tick < stop - anticipation_ticks
            and not insert
        )

    kept = Counter(onset for onset in old_onsets if not is_replaced(onset))
    assert not (changed := kept - Counter(new_onsets)), f"kept notes changed: {[*changed][:2]}"
    generated = [*(Counter(new_onsets) - kept)]
    for track in selected_tracks:
        track_onsets = [onset for onset in generated if onset.track == track]
        assert track_onsets, f"track {track + 1} has no new notes"
        channels = {onset.channel for onset in old_onsets if onset.track == track}
        instruments = {onset.instrument for onset in old_onsets if onset.channel in channels}
        assert {onset.instrument for onset in track_onsets} <= instruments, (
            f"wrong instrument: {track_onsets[0]}"
        )
        assert any(map(is_audible, track_onsets)), f"inaudible: {track_onsets[0]}"
    for track, name in enumerate(add, track_count):
        track_onsets = [onset for onset in generated if onset.track == track]
        assert track_onsets, f"{name} has no notes"
        assert all(map(is_audible, track_onsets)), f"inaudible: {track_onsets[0]}"
        if name == "drums":
            assert all(onset.instrument >= 128 for onset in track_onsets), (
                f"not drums: {track_onsets[0]}"
            )
        else:
            states = {(onset.instrument, onset.bend, onset.sustain) for onset in track_onsets}
            assert states == {(33, 0, 0)}, f"not a plain bass: {states}"


def _count_events(events):
    return Counter((tick, track, bytes(message.bytes())) for tick, track, message in events)


def _check_replacement(before, after, selected_tracks, track_count, start, stop):
    """Assert that events were removed and added only in the selected tracks and ticks."""
    old, new = _count_events(before), _count_events(after)
    for tick, track, data in old - new:
        status = data[0] & 0xF0
        is_release = status == NOTE_OFF_STATUS or (status == NOTE_ON_STATUS and not data[2])
        is_inside = tick < stop and status in (NOTE_ON_STATUS, PITCH_BEND_STATUS)
        is_allowed = track in selected_tracks and tick >= start and (is_release or is_inside)
        assert is_allowed, f"removed {data.hex()} at tick {tick} of track {track + 1}"
    for tick, track, data in new - old:
        is_new_track = track >= track_count
        is_allowed = (track in selected_tracks or is_new_track) and start <= tick <= stop
        assert is_allowed or (is_new_track and data[0] == META_STATUS), (
            f"added {data.hex()} at {tick}"
        )


def _check_insertion(before, after, cut, start, stop):
    """Assert that each event is delayed, unless it is earlier, setup or a held note's release."""
    new = _count_events(after)
    for tick, track, message in before:
        is_cue = message.type in ("marker", "cue_marker", "lyrics") or is_note_on(message)
        ticks = [tick + stop - start] if tick >= cut and (tick or is_cue) else [tick]
        if tick >= cut and not is_cue and message.type in ("note_on", "note_off", "time_signature"):
            ticks = [tick + stop - start, tick]
        keys = [(new_tick, track, bytes(message.bytes())) for new_tick in ticks]
        if message.type in ("note_on", "note_off") and not is_cue:  # Both spellings are a release.
            keys += [
                (tick, track, bytes([status | message.channel, message.note, message.velocity]))
                for status in (NOTE_OFF_STATUS, NOTE_ON_STATUS)
            ]
        key = next((candidate for candidate in keys if new[candidate]), None)
        assert key, f"lost {message} at tick {tick} of track {track + 1}"
        new[key] -= 1
