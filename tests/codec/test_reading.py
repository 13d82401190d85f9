import random

import pytest
from midi_bytes import (
    END_OF_TRACK,
    encode_variable_length,
    list_timed_rows,
    make_header,
    make_midi_bytes,
    make_random_file,
    make_track,
)

import midifaithful as mf
from midifaithful.codec import encode, limits
from midifaithful.codec.extras import read_extra_events

C, D, E = (f"00 90 {pitch:02X} 40  10 80 {pitch:02X} 40" for pitch in (60, 62, 64))
XG_ON = "00 F0 08 43 10 4C 00 00 7E 00 F7"


def parse_and_verify(data):
    """Return the tokens of `data`, after checking that they decode to the same bytes."""
    tokens = mf.tokenize(data)
    assert mf.detokenize(tokens) == data
    return tokens


def list_note_values(tokens, field):
    return getattr(tokens, field)[tokens.event == mf.Event.NOTE_ON].tolist()


@pytest.mark.parametrize("seed", range(8))
def test_generated_files_give_their_rows_and_no_repairs(seed):
    rng = random.Random(seed)
    for _ in range(40):
        data, rows = make_random_file(rng)
        tokens = parse_and_verify(data)
        assert (list_timed_rows(tokens), tokens.repairs) == (rows, [])


def test_tracks_merge_stably_with_one_distant_event():
    rng = random.Random(0)
    tracks = ["".join(f"{rng.randrange(3):02X} 9{n:X} 3C 40" for _ in range(300)) for n in range(9)]
    tokens = parse_and_verify(make_midi_bytes(*tracks, "FF FF FF 7F 9F 3C 40"))
    order = list(zip(tokens.absolute_ticks()[:-1], tokens.channel[:-1], strict=True))
    assert len(order) == 2701
    assert order == sorted(order)


@pytest.mark.parametrize(
    ("events", "instruments"),
    [
        ("00 99 24 40  00 C9 08  00 99 24 40", [128, 136]),
        ("00 B0 00 78  00 90 24 40  00 C0 01  00 90 24 40", [0, 129]),
        ("00 B0 00 78  00 C0 01  00 B0 00 00  00 90 24 40  00 C0 01  00 90 24 40", [129, 1]),
        ("00 B0 00 7F  00 C0 01  00 90 24 40", [1]),
        (
            f"{XG_ON}  00 B0 00 7F  00 C0 01  00 90 24 40  00 B1 00 7E  00 C1 02  00 91 24 40",
            [129, 130],
        ),
        ("00 B9 00 00  00 C9 05  00 99 24 40", [133]),
        ("00 F0 0A 41 10 42 12 40 10 15 00 1B F7  00 99 24 40", [0]),  # GS: part 10 melodic
        (
            "00 C0 07  00 F0 0A 41 10 42 12 40 11 15 02 18 F7  00 90 24 40",
            [128],
        ),  # GS: part 1, kit 0
        ("00 F0 08 43 10 4C 08 03 07 02 F7  00 93 24 40  00 92 24 40", [128, 0]),  # XG: part 4
    ],
)
def test_drums_follow_banks_and_part_modes(events, instruments):
    assert list_note_values(parse_and_verify(make_midi_bytes(events)), "instrument") == instruments


def test_ports_in_use_are_numbered_upwards_and_cover_their_track():
    silent_port_3, late_port_9 = "00 FF 21 01 03", f"{C} 00 FF 21 01 09  00 FF 21 01 00"
    tokens = parse_and_verify(
        make_midi_bytes(silent_port_3, late_port_9, "00 FF 21 01 05  00 99 24 40", D)
    )
    assert list_note_values(tokens, "channel") == [32, 25, 0]
    assert list_note_values(tokens, "instrument") == [0, 128, 0]


def test_drum_switch_applies_only_to_its_port():
    switch = "00 FF 21 01 01  00 F0 0A 41 10 42 12 40 11 15 02 18 F7"
    assert list_note_values(parse_and_verify(make_midi_bytes(switch + C, D)), "instrument") == [
        128,
        0,
    ]


def test_ports_past_sixteen_wrap_as_a_repair():
    tokens = parse_and_verify(
        make_midi_bytes(*(f"00 FF 21 01 {port:02X} {C}" for port in range(17)))
    )
    assert list_note_values(tokens, "channel") == [*range(0, 256, 16), 0]
    assert ["more than 16 ports" in line for line in tokens.repairs] == [True]


@pytest.mark.parametrize(
    "tracks",
    [
        [make_track(C, END_OF_TRACK, length=0), make_track(D, END_OF_TRACK, length=0)],
        [
            make_track(C, END_OF_TRACK, length=2**32 - 1),
            make_track(D, END_OF_TRACK, length=2**32 - 1),
        ],
        [make_track(C, END_OF_TRACK, length=11), make_track(D, END_OF_TRACK, length=11)],
        [
            make_track(C, END_OF_TRACK, length=32),
            make_track(D, END_OF_TRACK),
        ],  # Reaches the file's end.
        [make_track(C, length=99), make_track(D, length=3)],
        [make_track(C), b"\0" * 9, make_track(D), b"\x1a" * 30],
        [
            make_track(C),
            b"XFIH\0\0\0\x14" + make_track(E, END_OF_TRACK),
            make_track(D, END_OF_TRACK),
        ],
        [make_track(C, "00 90", length=77), make_track(D, END_OF_TRACK)],
        [make_track(C, "00 FF 01 FF FF FF 7F"), make_track(D, END_OF_TRACK)],
        [
            make_track("00 FF 01 07", b"MTrk is", C, END_OF_TRACK, length=99),
            make_track(D, END_OF_TRACK),
        ],
        [make_track(C), make_track(D), b"LIST\4\0\0\0INFO"],
        [make_track(C), make_track(D), b"\0LIST\4\0\0\0INFO"],
    ],
)
def test_tracks_are_found_despite_wrong_chunk_lengths(tracks):
    tokens = parse_and_verify(make_header(2) + b"".join(tracks))
    assert (list_note_values(tokens, "data1"), len(tokens)) == ([60, 62], 5)
    assert tokens.repairs


def test_unread_bytes_that_look_like_an_end_of_track_are_kept():
    assert len(parse_and_verify(make_header(1) + make_track("00 FF 03 01 61  FF 2F 00"))) == 1


def test_note_bytes_equal_to_a_chunk_tag_are_parsed_as_notes():
    tokens = parse_and_verify(make_midi_bytes("00 90 3C 40  4D 54 72  6B 00 01"))
    assert (list_note_values(tokens, "data1"), tokens.repairs) == ([0x3C, 0x54, 0], [])


def test_header_is_found_in_the_first_64_kib_only():
    assert list_note_values(
        parse_and_verify(b"MThd is near" + bytes(65_000) + make_midi_bytes(C)), "data1"
    ) == [60]
    with pytest.raises(mf.MidiError, match="no header"):
        mf.tokenize(bytes(66_000) + make_midi_bytes(C))


def test_gap_above_32_bits_truncates_only_its_track():
    rests = (encode_variable_length(2**28 - 1) + b"\xff\1\0").hex() * 17
    for distant_events in (rests + D, encode_variable_length(2**32).hex() + "90 3E 40"):
        tokens = parse_and_verify(make_midi_bytes(C + distant_events, E))
        assert list_note_values(tokens, "data1") == [60, 64]
        assert "2^32" in tokens.repairs[0]


def test_smpte_drop_frame_runs_in_real_time():
    tokens = parse_and_verify(
        make_midi_bytes("00 FF 51 03 01 00 00  92 60 90 3C 40", division=(256 - 29) << 8 | 80)
    )
    assert tokens.ppq == 2400
    assert tokens.duration() == pytest.approx(1.001)


def test_repairs_give_byte_offsets_and_stop_at_a_thousand():
    tokens = parse_and_verify(make_midi_bytes("00 FE" * 1500))
    assert tokens.repairs[1].startswith("byte 25: ")
    assert tokens.repairs[1000:] == ["and 500 more"]


def test_layout_holds_tracks_and_lyrics():
    tokens = parse_and_verify(make_midi_bytes(C, "08 FF 05 02 6C 61" + D))
    assert tokens.track.tolist() == [0, 1, 0, 1, 0]
    assert (1, 8, b"\xff\5\2la") in read_extra_events(tokens)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"RIFF\x24\0\0\0WAVEfmt " + bytes(40), "audio"),
        (b"ID3\4" + bytes(40), "audio"),
        (b"\n<!DOCTYPE html><p>MThd is how a MIDI file starts</p>", "web page"),
    ],
)
def test_error_identifies_other_file_types(tmp_path, data, cause):
    (tmp_path / "song.mid").write_bytes(data)
    with pytest.raises(mf.MidiError, match=rf"song\.mid: not MIDI: .*{cause}"):
        mf.tokenize(tmp_path / "song.mid")


def test_limits_and_missing_files_are_errors_that_name_the_file(tmp_path, monkeypatch):
    with (tmp_path / "huge.mid").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(mf.MidiError, match=r"huge\.mid: is larger than 256 MiB"):
        mf.tokenize(tmp_path / "huge.mid")
    with pytest.raises(mf.MidiError, match=r"gone\.mid: cannot be read"):
        mf.tokenize(tmp_path / "gone.mid")
    monkeypatch.setattr(encode, "MAX_TRACKS", 2)
    with pytest.raises(mf.MidiError, match="wide: has more than 2 tracks"):
        mf.tokenize(make_midi_bytes(C, D, E), name="wide")
