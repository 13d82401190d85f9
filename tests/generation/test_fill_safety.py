import io
import zipfile
from pathlib import Path

import mido
import numpy as np
import pytest
from fill_properties import JOBS, check_fill, choose_options, play_events, read_events
from songs import get_new_notes

import midifaithful as mf
from midifaithful.analysis.downbeat import estimate_downbeat_delay
from midifaithful.generation.inserting import insert_bars
from midifaithful.generation.selection import select_parts
from midifaithful.generation.splicing import GeneratedEvents, Part, transpose_blocked_parts
from midifaithful.tokens.controllers import DATA_ENTRY
from midifaithful.tokens.row_columns import DATA1

CASES = Path(__file__).parent / "cases"
BAR_TICKS = 1920
GM_RESET = mido.Message("sysex", data=[0x7E, 0x7F, 9, 1])


@pytest.fixture(scope="module")
def model():
    return mf.load_model("starter", device="cpu")


def read_case(name, *timed_messages):
    """Return a case file's bytes, with a further track for any (tick, message) pairs."""
    data = (CASES / f"{name}.mid").read_bytes()
    if not timed_messages:
        return data
    file = mido.MidiFile(file=io.BytesIO(data))
    deltas = np.diff([tick for tick, _ in timed_messages], prepend=0).tolist()
    messages = (
        message.copy(time=delta) for delta, (_, message) in zip(deltas, timed_messages, strict=True)
    )
    file.type, file.tracks = 1, [*file.tracks, mido.MidiTrack(messages)]
    file.save(file=(output := io.BytesIO()))
    return output.getvalue()


def find_messages(piece, message_type):
    events = read_events(mf.detokenize(piece))
    return [(tick, message) for tick, _, message in events if message.type == message_type]


def play_piece(piece):
    return play_events(read_events(mf.detokenize(piece)))


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("name", ["late_reset", "fade_out", "pickup", "spare_channels"])
def test_fills_have_the_safety_properties(model, name, job):
    data = read_case(name)
    options = choose_options(data, job, np.random.default_rng(0))
    check_fill(data, model.fill(data, **options)[0], **options)


@pytest.mark.parametrize("job", JOBS)
def test_a_fill_of_a_real_song_has_the_safety_properties(model, corpora, job):
    with zipfile.ZipFile(corpora / "lakh-songs.zip") as archive:
        data = archive.read(
            [name for name in archive.namelist() if ".mid" in name][JOBS.index(job)]
        )
    options = choose_options(data, job, np.random.default_rng(0))
    check_fill(data, model.fill(data, **options)[0], **options)


@pytest.mark.parametrize("name", ["late_reset", "spare_channels", "gs_second_drum_part_silent"])
def test_an_added_bass_inherits_nothing_from_its_channel(model, name):
    detuning = [
        (0, mido.Message("control_change", channel=channel, control=control, value=value))
        for channel in range(1, 16)
        for control, value in ((101, 0), (100, 2), (6, 70))
    ]
    data = read_case(name, *detuning, (BAR_TICKS + 5, GM_RESET), (2 * BAR_TICKS + 5, GM_RESET))
    for song in (read_case(name), data):
        (piece,) = model.fill(song, bars=(1, 4), add="bass")
        bass = [onset for onset in play_piece(piece) if onset.track == piece.track.max()]
        assert {onset[4:] for onset in bass} == {(33, 100, 127, 0, 0)}
        assert set(get_new_notes(piece).instrument) == {33}
    is_data_entry = (
        (piece.event == mf.Event.CONTROL_CHANGE)
        & (piece.data1 == DATA_ENTRY)
        & (piece.channel == bass[0].channel)
    )
    assert piece.data2[is_data_entry].tolist() == [70, 2, 64, 64]


def test_drums_take_another_channel_if_channel_10_is_melodic(model):
    switch = mido.Message("sysex", data=[0x41, 0x10, 0x42, 0x12, 0x40, 0x10, 0x15, 0, 0x1B])
    note = [(0, mido.Message("note_on", channel=9)), (99, mido.Message("note_off", channel=9))]
    data, options = read_case("comma_name", (0, switch), *note), {"bars": 2, "add": ["drums"]}
    check_fill(data, model.fill(data, **options)[0], **options)


@pytest.mark.parametrize("bars", [(5, 6), (6, 7), (8, 9)])
def test_short_bars_select_exactly_their_ticks(model, bars):
    old = mf.tokenize(read_case("meter_1_4")).notes()
    for piece in model.fill(read_case("meter_1_4"), bars=bars, samples=3):
        assert set((get_new_notes(piece).start_tick + 20) // 480 + 1) == set(bars)
        kept = piece.notes()[~piece.is_new[piece.notes().row]]
        assert np.array_equal(kept.start_tick, np.delete(old.start_tick, np.subtract(bars, 1)))


def test_a_held_note_keeps_its_bends(model):
    song = mf.tokenize(read_case("bend_held"))
    for piece in (model.fill(song, bars=3)[0], insert_bars(song, 2, 2)):
        bends = [(tick, message.pitch) for tick, message in find_messages(piece, "pitchwheel")]
        assert [bend for bend in bends if bend[0] < 5660] == [(2120, 4096), (4320, 8000)]


def test_insertion_rejects_a_damaged_track(model):
    with pytest.raises(mf.TokenError, match="track 1 is damaged"):
        model.fill(read_case("damaged_conductor"), bars="2-3", insert=True)


def test_only_a_format_2_file_gets_the_hint_about_its_format(model, cases):
    with pytest.raises(mf.TokenError, match="in format 2"):
        model.fill(next(cases.rglob("format2_two_patterns.*")), bars=1, add="bass")


@pytest.mark.parametrize(
    ("first_bar", "expected"), [(0, [1920] * 4 + [480, 1920]), (1, [480] + [1920] * 5)]
)
def test_inserted_bars_do_not_take_the_meter_of_a_pickup(first_bar, expected):
    song = mf.tokenize(read_case("pickup"))
    piece = insert_bars(song, first_bar, 4)
    assert np.diff(piece.bars())[:6].tolist() == expected
    assert piece.notes().start_tick[1] == song.notes().start_tick[1] + 4 * BAR_TICKS


def test_markers_move_with_inserted_bars():
    markers = find_messages(insert_bars(mf.tokenize(read_case("pop_loop")), 0, 4), "marker")
    assert [(tick / BAR_TICKS, message.text) for tick, message in markers] == [
        (4, "Verse"), (12, "Chorus"), (20, "loopEnd")
    ]  # fmt: skip


def test_a_pickup_without_a_meter_shifts_the_downbeat():
    notes = mf.tokenize(read_case("pickup_without_own_meter")).notes()
    assert estimate_downbeat_delay(notes, 480, 0, BAR_TICKS) == 480
    assert estimate_downbeat_delay(notes, 480, 480, BAR_TICKS) == 0


@pytest.mark.parametrize(
    ("name", "tracks", "channels", "expected"),
    [
        ("comma_name", ["Violin I, II"], [], [(0, 0)]),
        ("comma_name", ["bass,Violin I, II"], [], [(1, 1), (0, 0)]),
        ("latin1_name", ["Flöte"], [], [(0, 0)]),
        ("latin1_name", ["Fl\ufffdte"], [], [(0, 0)]),
        ("pop_loop", ["Keys"], ["2,10"], [(1, 0), (2, 1), (3, 9)]),
    ],
)
def test_parts_are_selected_by_displayed_name_or_channel(name, tracks, channels, expected):
    assert select_parts(mf.tokenize(read_case(name)), tracks, channels) == expected


def test_the_command_takes_channels_and_names_with_commas(tmp_path, run_mf):
    command = "fill", "starter", CASES / "comma_name.mid", "--bars", 2, "-o", tmp_path / "out.mid"
    assert "choose from 1, 2" in run_mf(*command, "--channels", 3).err
    assert run_mf(*command, "--channels", 2, "--tracks", "Violin I, II").status == 0


def test_a_continuation_after_a_fade_out_is_audible(model):
    master_volumes = [
        (tick, mido.Message("sysex", data=[0x7F, 0x7F, 4, 1, 0, level]))
        for tick, level in ((0, 120), (7 * BAR_TICKS, 3))
    ]
    for piece in model.generate(prompt=read_case("fade_out", *master_volumes), bars=2, samples=3):
        assert min(onset.volume for onset in play_piece(piece) if onset.tick >= 15280) >= 50
        assert [message.data[-1] for _, message in find_messages(piece, "sysex")] == [120, 3, 120]


def test_a_continuation_after_a_closing_reset_keeps_its_instrument(model):
    (piece,) = model.generate(prompt=read_case("late_reset", (9520, GM_RESET)), bars=1)
    assert set(get_new_notes(piece).instrument) == {40}


def test_an_intro_gets_the_setup_that_follows_a_reset_in_a_later_track(model):
    (piece,) = model.fill(read_case("late_reset", (0, GM_RESET)), bars=1, insert=True)
    assert set(get_new_notes(piece).instrument) == {40}


def test_drums_join_channel_10_of_a_port_other_than_0(model):
    file = mido.MidiFile(CASES / "pop_loop.mid")
    for track in file.tracks:
        track.insert(0, mido.MetaMessage("midi_port", port=1))
    file.save(file=(output := io.BytesIO()))
    (piece,) = model.fill(output.getvalue(), bars=2, add="drums")
    assert set(get_new_notes(piece).channel) == {9}


def test_an_insertion_keeps_the_bends_of_the_setup(model):
    data = read_case(
        "comma_name",
        (0, mido.Message("note_on", channel=2)),
        (0, mido.Message("pitchwheel", channel=2, pitch=-2000)),
    )
    options = {"bars": 1, "tracks": [3], "insert": True}
    check_fill(data, model.fill(data, **options)[0], **options)


@pytest.mark.parametrize(("pitches", "expected"), [((0, 127), 72), ((0, 71), 48)])
def test_new_notes_on_a_held_key_move_by_an_octave(pitches, expected):
    on, off = np.array([[[0, 60, 80, 0, 0, 4000]], [[1, 60, 0, 0, 0, 4400]]])
    notes = mf.tokenize(read_case("bend_held")).notes()
    sample = GeneratedEvents(on, off, on[:0])
    moved = transpose_blocked_parts(
        notes, sample, 2 * BAR_TICKS, 3 * BAR_TICKS, {0: Part(0, 0)}, pitches
    )
    assert (moved.note_ons[0, DATA1], moved.note_offs[0, DATA1]) == (expected, expected)


@pytest.mark.parametrize(("name", "expected"), [("late_reset", 40), ("bend_held", 0)])
def test_appended_notes_ignore_a_program_change_after_the_last_note(model, name, expected):
    data = read_case(name, (7 * BAR_TICKS, mido.Message("program_change", program=126)))
    assert set(get_new_notes(model.fill(data, bars=9)[0]).instrument) == {expected}


def test_bars_past_the_end_are_appended(model):
    (piece,) = model.fill(read_case("fade_out"), bars="9-10")
    assert set((get_new_notes(piece).start_tick + 20) // BAR_TICKS + 1) == {9, 10}
    assert min(onset.volume for onset in play_piece(piece) if onset.tick >= 8 * BAR_TICKS) == 100
