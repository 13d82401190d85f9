import io
import random
from pathlib import Path

import mido
import numpy as np
import pytest
from midi_bytes import make_midi_bytes, make_random_file

import midifaithful as mf
from midifaithful.codec.extras import read_extra_events
from midifaithful.tokens.row_columns import DELTA_TICKS, INSTRUMENT

CASES = Path(__file__).parent.parent / "cases"
SONG = CASES.parent.parent / "data" / "demo" / "song.mid"
BASS = [[0, 40, 90, 14, 33, 480], [1, 40, 0, 14, 33, 480]]


def read_messages(data, keep=lambda message: True):
    """Return extra track's (absolute tick, message) pairs that `keep` accepts, parsed by mido."""
    return [
        [
            (int(time), message.copy(time=0))
            for time, message in zip(np.cumsum([m.time for m in track]), track, strict=True)
            if keep(message)
        ]
        for track in mido.MidiFile(file=io.BytesIO(data)).tracks
    ]


def list_extras_without_fillers(tokens):
    return [extra for extra in read_extra_events(tokens) if extra.data != b"\xff\x01\0"]


def iter_readable_cases():
    for path in sorted(CASES.glob("**/*.*")):
        try:
            yield pytest.param(path.read_bytes(), mf.tokenize(path), id=path.name)
        except mf.MidiError:
            continue


@pytest.mark.parametrize(("data", "tokens"), list(iter_readable_cases()))
def test_empty_edit_preserves_bytes_and_added_part_gets_a_new_track(data, tokens):
    assert mf.detokenize(tokens.edit(remove=np.zeros(len(tokens), bool))) == data
    tokens = tokens.edit(remove=tokens.channel == 14)
    if any("format 2" in repair for repair in tokens.repairs):
        with pytest.raises(mf.TokenError, match="added row"):
            tokens.edit(add=BASS, track="Bass")
        return
    edited = tokens.edit(add=BASS, track="Bass")
    notes = edited.notes()
    bass = notes[notes.track == len(tokens.track_names)]
    assert edited.track_names == [*tokens.track_names, "Bass"]
    assert np.ravel([bass.start_tick, bass.end_tick, bass.instrument]).tolist() == [480, 960, 33]
    assert len(notes) == len(tokens.notes()) + 1
    assert len(edited.repairs) <= len(tokens.repairs)


def test_removing_the_drums_leaves_every_other_message():
    tokens = mf.tokenize(SONG)
    data = mf.detokenize(tokens.edit(remove=tokens.instrument >= 128))
    others = read_messages(SONG.read_bytes(), lambda message: getattr(message, "channel", 0) != 9)
    assert read_messages(data) == others != read_messages(SONG.read_bytes())


def test_removed_rows_can_be_added_again():
    rng = random.Random(5)
    for _ in range(100):
        tokens = mf.tokenize(make_random_file(rng)[0])
        is_removed = np.array([rng.random() < 0.3 for _ in range(len(tokens))]) & (tokens.event > 0)
        is_removed &= (tokens.event < 7) & (tokens.channel < 16) & (tokens.channel.max() < 16)
        times = tokens.absolute_ticks()
        is_removed &= np.diff(times[~is_removed], prepend=0).max() < 2**32
        reduced = tokens.edit(remove=is_removed)
        assert np.array_equal(
            reduced.stack()[:, :INSTRUMENT], tokens.stack()[~is_removed, :INSTRUMENT]
        )
        assert np.array_equal(reduced.absolute_ticks(), times[~is_removed])
        assert list_extras_without_fillers(reduced) == list_extras_without_fillers(tokens)
        rows = tokens.stack()[is_removed]
        rows[:, DELTA_TICKS] = np.diff(times[is_removed], prepend=0)
        restored = reduced.edit(add=rows, track=tokens.track[is_removed])
        timed = [
            np.c_[t.absolute_ticks(), t.track, t.stack()[:, :INSTRUMENT]]
            for t in (restored, tokens)
        ]
        assert sorted(timed[0].tolist()) == sorted(timed[1].tolist())


def test_added_rows_join_their_channels_track_and_end_no_old_note():
    tokens = mf.tokenize(make_midi_bytes("00 FF 03 01 41", "10 90 3C 40 10 80 3C 00"))
    rows = [[0, 60, 70, 0, 0, 0], [1, 60, 0, 0, 0, 16], [0, 60, 70, 0, 0, 16], [1, 60, 0, 0, 0, 9]]
    notes = tokens.edit(add=rows).notes()
    assert np.c_[notes.track, notes.start_tick, notes.end_tick].tolist() == [
        *([1, 0, 16], [1, 16, 32], [1, 32, 41])
    ]


def test_a_format_0_file_becomes_format_1_for_a_second_track():
    edited = mf.tokenize(make_midi_bytes("00 90 3C 40", file_format=0)).edit(add=BASS)
    opened = mido.MidiFile(file=io.BytesIO(mf.detokenize(edited)))
    assert (opened.type, [track.name for track in opened.tracks]) == (
        1,
        ["", "Electric Bass (finger)"],
    )


def test_added_part_gets_its_port_drum_kit_and_ppq():
    drums = mf.Tokens.from_stack([[0, 36, 90, 19, 136, 96], [1, 36, 0, 19, 136, 96]], ppq=96)
    notes = mf.tokenize(make_midi_bytes("00 90 3C 40")).edit(add=drums).notes()
    assert (notes.channel[1], notes.instrument[1], notes.start_tick[1]) == (19, 136, 480)


def test_gap_above_max_delta_gets_filler_events():
    tokens = mf.tokenize(make_midi_bytes("FF FF FF 7F B0 07 00  FF FF FF 7F 90 3C 40"))
    edited = tokens.edit(remove=[0])
    assert (edited.absolute_ticks()[0], edited.repairs) == (2 * (2**28 - 1), [])


def test_edit_without_layout_adds_no_layout():
    edited = mf.Tokens.from_stack([[0, 60, 9, 0, 0, 500], [11, 0, 0, 0, 0, 0]]).edit(add=BASS)
    assert edited.layout is None
    assert np.c_[edited.event, edited.absolute_ticks()].tolist() == [
        *([0, 480], [0, 500], [1, 960], [11, 960])
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"remove": [True]}, "a mask of"),
        ({"remove": [10**6]}, "row numbers"),
        ({"add": BASS, "track": 99}, "numbered consecutively"),
        ({"add": [[0, 40, 90, 0, 99, 0]]}, "its instrument is 99"),
        ({"add": [[0, 40, 90, 16, 0, 0]], "track": 1}, "another port"),
        ({"add": [[9, 0, 0, 0, 0, 0]]}, "added row 0"),
    ],
)
def test_invalid_edit_names_its_cause(options, message):
    with pytest.raises(mf.MidiFaithfulError, match=message):
        mf.tokenize(SONG).edit(**options)


def test_note_on_a_shared_channel_joins_the_track_with_the_nearest_pitch():
    def make_note(pitch):
        return [[0, pitch, 80, 0, 0, 0], [1, pitch, 0, 0, 0, 10]]

    song = mf.Tokens.from_stack(make_note(72)).edit(add=make_note(40) + make_note(43), track="left")
    notes = song.edit(add=make_note(36) + make_note(43) + make_note(60) + make_note(90)).notes()
    by_pitch = dict(zip(notes.pitch.tolist(), notes.track.tolist(), strict=True))
    assert by_pitch == {72: 1, 60: 1, 90: 1, 40: 2, 43: 2, 36: 2}
