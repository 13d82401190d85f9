import io

import mido
import numpy as np
import pytest
from songs import get_new_notes, make_song, make_tokens

import midifaithful as mf
from midifaithful.analysis.measures import find_repeated_bars
from midifaithful.errors import SettingsError
from midifaithful.generation.inserting import insert_bars

BAR_TICKS = 4 * 96
NOTE_START, NOTE_LENGTH, NOTE_PITCH, NOTE_CHANNEL = range(4)
"""The columns of `make_song`'s result. Times are in sixteenth notes."""


@pytest.fixture(scope="module")
def model():
    return mf.load_model("starter", device="cpu")


def make_track(name, timed_messages):
    """Return a named mido track of (absolute tick, message) pairs."""
    timed_messages = sorted(
        [(0, mido.MetaMessage("track_name", name=name)), *timed_messages], key=lambda pair: pair[0]
    )
    deltas = np.diff([tick for tick, _ in timed_messages], prepend=0).tolist()
    return mido.MidiTrack(
        message.copy(time=delta) for delta, (_, message) in zip(deltas, timed_messages, strict=True)
    )


def iter_note_messages(notes):
    for start, length, pitch, channel in notes.astype(int).tolist():
        yield 24 * start, mido.Message("note_on", channel=channel, note=pitch, velocity=80)
        yield 24 * (start + length) - 2, mido.Message("note_off", channel=channel, note=pitch)


@pytest.fixture(scope="module")
def song_bytes():
    """Twelve bars as a sequencer saves them, with lyrics, SysEx, a bend and drums in two tracks."""
    notes = make_song(0, 12)
    lyrics = [(BAR_TICKS * bar, mido.MetaMessage("lyrics", text=f"la{bar}")) for bar in range(12)]
    setup = [
        (0, mido.MetaMessage("set_tempo", tempo=555_555)),
        (5, mido.Message("sysex", data=[1, 2])),
    ]
    bends = [
        (BAR_TICKS * 4 + 50, mido.Message("pitchwheel", pitch=900)),
        (BAR_TICKS * 9, mido.Message("pitchwheel")),
    ]
    tracks = [
        make_track("Sketch", setup + lyrics),
        make_track(
            "Tune",
            [
                (0, mido.Message("program_change", program=73)),
                *bends,
                *iter_note_messages(notes[notes[:, NOTE_CHANNEL] == 0]),
            ],
        ),
        make_track("Left hand", iter_note_messages(notes[notes[:, NOTE_CHANNEL] == 1])),
        *(
            make_track(
                name,
                iter_note_messages(
                    notes[(notes[:, NOTE_CHANNEL] == 9) & (notes[:, NOTE_PITCH] == key)]
                ),
            )
            for name, key in (("Kick", 36), ("Snare", 38))
        ),
    ]
    mido.MidiFile(ticks_per_beat=96, tracks=tracks).save(file=(file := io.BytesIO()))
    return file.getvalue()


def read_track_messages(piece):
    """Return mido's messages by track name, with absolute ticks as their `time`."""
    file = mido.MidiFile(
        file=io.BytesIO(piece if isinstance(piece, bytes) else mf.detokenize(piece))
    )
    assert file.ticks_per_beat == 96
    return {
        track.name: [
            message.copy(time=int(tick))
            for message, tick in zip(
                track, np.cumsum([message.time for message in track]), strict=True
            )
            if message.type != "end_of_track"
        ]
        for track in file.tracks
    }


@pytest.mark.parametrize("track", ["Tune", "snare", 3])
def test_only_the_selected_bars_of_the_selected_track_change(model, song_bytes, track):
    before, name = read_track_messages(song_bytes), {3: "Left hand"}.get(track) or track.title()
    pieces = model.fill(song_bytes, bars="5-8", tracks=[track], samples=3, temperature=1.5)
    for piece in pieces:
        after = read_track_messages(piece)
        assert after | {name: []} == before | {name: []}
        outside = [
            [
                message
                for message in side[name]
                if not 4 * BAR_TICKS <= message.time <= 8 * BAR_TICKS
            ]
            for side in (before, after)
        ]
        assert outside[0] == outside[1]
        assert {piece.track_names[index] for index in get_new_notes(piece).track} == {name}
        assert set(get_new_notes(piece).start_tick // BAR_TICKS) == {4, 5, 6, 7}
        assert piece.notes().released.all()
    assert len({piece.stack().tobytes() for piece in pieces}) == 3


def test_bends_are_erased_and_restored_after_the_filled_range(model, song_bytes):
    (piece,) = model.fill(song_bytes, bars=(5, 8), tracks="Tune")
    bends = [
        (message.time, message.pitch)
        for message in read_track_messages(piece)["Tune"]
        if message.type == "pitchwheel"
    ]
    assert bends == [(8 * BAR_TICKS - 1, 900), (9 * BAR_TICKS, 0)]


def test_added_parts_get_named_tracks_and_play_throughout(model, song_bytes):
    (piece,) = model.fill(song_bytes, add=[33, "drums"])
    before, after = read_track_messages(song_bytes), read_track_messages(piece)
    assert {name: after[name] for name in before} == before
    assert len(after) == 7
    new = get_new_notes(piece)
    assert set(zip(new.track, new.channel, new.instrument, strict=True)) == {
        (5, 2, 33),
        (6, 9, 128),
    }
    assert set(new.start_tick[new.track == 5] // BAR_TICKS) == set(range(12))
    assert np.median(new.pitch[new.track == 5]) < 52


def test_infill_is_conditioned_on_later_bars(model):
    notes = make_song(5, 4)
    twice = make_tokens(np.vstack([np.add(notes, [64 * repeat, 0, 0, 0]) for repeat in range(3)]))
    (piece,) = model.fill(twice, bars=2, tracks=[2], temperature=0)
    expected = {
        (int(start) * 120, int(pitch))
        for start, _, pitch, channel in notes
        if not channel and start // 16 == 1
    }
    generated = set(zip(get_new_notes(piece).start_tick, get_new_notes(piece).pitch, strict=True))
    assert len(expected & generated) > 0.7 * len(expected | generated)


def test_empty_bars_are_filled_by_nearby_parts(model):
    notes = make_song(1, 12)
    (piece,) = model.fill(make_tokens(notes[notes[:, NOTE_START] // 64 != 1]), bars="5-8")
    assert set(get_new_notes(piece).channel) == {0, 1, 9}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tracks": 2, "insert": True}, "which bars to insert"),
        ({"add": "violn"}, "Did you mean violin"),
        ({}, "nothing is selected"),
        ({"bars": "0-4"}, "the first bar"),
        ({"channels": [17, 0]}, "choose from 1, 2, 10"),
        ({"bars": "8-5"}, "the last bar"),
        ({"bars": "five"}, "5-8"),
        ({"tracks": ["Bass"]}, "2 Tune, 3 Left hand"),
        ({"tracks": [1]}, "has no events"),
        ({"add": ["kazoo"]}, "a program from 0 to 127"),
        ({"add": range(14)}, "13 free channels"),
        ({"bars": 1, "labels": {"collection": "jazz"}}, "groove"),
    ],
)
def test_invalid_options_raise_errors_that_list_valid_values(model, song_bytes, options, message):
    with pytest.raises(SettingsError, match=message):
        model.fill(song_bytes, **options)


def test_row_view_model_rejects_infilling(trained, song_bytes):
    with pytest.raises(SettingsError, match="--view bars"):
        mf.load_model(trained).fill(song_bytes, bars=1)


@pytest.mark.parametrize("view", ["bars", "notes"])
def test_prompt_is_preserved_and_new_rows_join_its_tracks(model, trained, song_bytes, view):
    model, before = (
        model if view == "bars" else mf.load_model(trained),
        read_track_messages(song_bytes),
    )
    (piece,) = model.generate(prompt=song_bytes, seconds=4)
    after = read_track_messages(piece)
    assert {name: after[name][: len(before[name])] for name in before} == before
    assert get_new_notes(piece).start_tick.min() >= 12 * BAR_TICKS - 2
    (piece,) = model.generate(prompt=song_bytes, prompt_bars=6, bars=2)
    after = read_track_messages(piece)
    assert all(
        [message for message in after[name] if message.time < 6 * BAR_TICKS]
        == [message for message in before[name] if message.time < 6 * BAR_TICKS]
        for name in before
    )
    assert after["Sketch"][-1].text == "la5"
    assert piece.absolute_ticks()[-1] == 8 * BAR_TICKS
    assert view != "bars" or after.keys() == before.keys()


def test_notes_that_span_the_prompt_cut_keep_their_lengths(model, song_bytes):
    old = mf.tokenize(song_bytes).notes()
    old = old[old.start < 5.1]
    (piece,) = model.generate(prompt=song_bytes, prompt_seconds=5.1, seconds=3, temperature=3)
    kept = piece.notes()[~piece.is_new[piece.notes().row]]
    assert old.end.max() > 5.1
    assert np.array_equal([kept.pitch, kept.end_tick], [old.pitch, old.end_tick])


def test_bars_tempo_meter_and_instruments_options_are_applied(tmp_path, run_mf):
    options = ["--bars", 4, "--tempo", 90, "--meter", "3/4", "--instruments", "0,33,drums"]
    assert run_mf("generate", "starter", "-o", tmp_path / "new.mid", *options).status == 0
    file = mido.MidiFile(tmp_path / "new.mid")
    assert file.length == pytest.approx(8, abs=1e-3)
    assert [message.tempo for message in file if message.type == "set_tempo"] == [666_667]
    assert [
        (message.numerator, message.denominator)
        for message in file
        if message.type == "time_signature"
    ] == [(3, 4)]
    assert (
        {0, 33}
        <= set(mf.tokenize(tmp_path / "new.mid").notes().instrument)
        <= {0, 33, *range(128, 256)}
    )


def test_fill_command_writes_variations_and_never_overwrites_its_input(
    tmp_path, run_mf, song_bytes
):
    (song := tmp_path / "song.mid").write_bytes(song_bytes)
    command = ["fill", "starter", song, "--bars", "3", "--tracks", "2,Kick"]
    assert run_mf(*command, "-o", tmp_path / "new.mid", "--samples", 2).status == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "new-1.mid",
        "new-2.mid",
        "song.mid",
    ]
    assert run_mf(*command, "-o", song, "--force").status == 1
    assert song.read_bytes() == song_bytes


@pytest.mark.parametrize("delay_steps", [0, 0.4, 5.5])
def test_continuation_follows_beats_that_are_offset_from_bar_lines(model, delay_steps):
    notes = np.add(make_song(2, 12), [delay_steps, 0, 0, 0])
    prompt = make_tokens(notes).edit(add=[[mf.Event.TIME_SIGNATURE, 1, 2, 0, 0, 0]])
    new = get_new_notes(model.generate(prompt=prompt, prompt_seconds=20, seconds=8)[0])
    assert np.mean((new.start_tick - round(120 * delay_steps)) % 120 == 0) > 0.9
    assert np.mean((new.start_tick[new.is_drum] - round(120 * delay_steps)) % 480 == 0) > 0.8


@pytest.mark.parametrize("first_bar", [1, 5, 6, 13])
def test_inserted_bars_delay_later_events_including_lyrics(model, song_bytes, first_bar):
    (piece,) = model.fill(song_bytes, bars=(first_bar, first_bar + 1), insert=True)
    start_tick, after = (first_bar - 1) * BAR_TICKS, read_track_messages(piece)
    for name, old in read_track_messages(song_bytes).items():
        expected = [
            message.copy(
                time=message.time
                + 2
                * BAR_TICKS
                * (
                    message.time >= start_tick
                    and (message.time > 0 or message.type in ("note_on", "lyrics"))
                )
            )
            for message in old
        ]
        inside = range(start_tick, start_tick + 2 * BAR_TICKS + 1)
        assert [message for message in after[name] if message.time not in inside] == [
            message for message in expected if message.time not in inside
        ]
        assert all(message in after[name] for message in expected)
    assert set(get_new_notes(piece).start_tick // BAR_TICKS) == {first_bar - 1, first_bar}


def test_insert_bars_keeps_held_notes_and_neutralizes_pedal_and_bend():
    on, off, pedal, bend = [0, 60, 80, 0, 0], [1, 60, 0, 0, 0], [5, 64, 127, 0, 0], [3, 0, 70, 0, 0]
    rows = [[*on, 0], [*pedal, 1], [*bend, 1], [*off, 500], [*on, 100], [*off, 10]]
    piece = insert_bars(mf.tokenize(mf.detokenize(mf.Tokens.from_stack(rows, 96))), 1, 2)
    notes, times = piece.notes(), piece.absolute_ticks()
    assert np.column_stack((notes.start_tick, notes.end_tick)).tolist() == [[0, 502], [1370, 1380]]
    for event, values, rest_tick in ((5, [127, 0, 127], BAR_TICKS), (3, [70, 64, 70], 502)):
        assert piece.data2[piece.event == event].tolist() == values
        assert times[piece.event == event][1:].tolist() == [rest_tick, 3 * BAR_TICKS - 5]


def test_inserted_bars_do_not_copy_a_looping_song(model):
    loop = make_song(5, 4)
    looped = make_tokens(np.vstack([np.add(loop, [64 * repeat, 0, 0, 0]) for repeat in range(4)]))
    for piece in model.fill(looped, bars="9-12", insert=True, samples=3):
        pitched = piece.notes()[~piece.notes().is_drum]
        firsts, repeated = find_repeated_bars(piece, pitched)
        assert repeated[pitched.start_tick[firsts] // (16 * 480) == 2].mean() < 0.3


def test_an_added_bass_plays_the_roots_of_the_chords(model):
    roots = np.resize([57, 53, 60, 55, 50, 52], 12)
    triads = [
        (16 * bar, 16, root + interval, 0)
        for bar, root in enumerate(roots)
        for interval in (7, 12, 15 + (root % 12 in (0, 5, 7)))
    ]
    for piece in model.fill(make_tokens(triads), add="bass", samples=3):
        bass = get_new_notes(piece)
        assert set(bass.instrument) == {33}
        assert bass.pitch.max() <= 55
        assert ((bass.pitch - roots[(bass.start_tick + 20) // 1920]) % 12 == 0).mean() > 0.6
