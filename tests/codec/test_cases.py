import json
from pathlib import Path

import pytest
from midi_bytes import sort_by_channel

import midifaithful as mf

CASES = Path(__file__).parent.parent / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
READABLE = [name for name, case in EXPECTED.items() if case["verdict"] == "read"]

# For each nonstandard file: the pitches in its bytes, and a phrase of its first repair message.
NONSTANDARD = {
    "bare_realtime_bytes": ([0x50, 0x58, 0x37, 0x3F], "system message"),
    "cut_off_mid_note": ([0x44, 0x59, 0x4A], "length is wrong"),
    "five_byte_delta": ([0x37, 0x2D, 0x32, 0x34, 0x3C], "more than four bytes"),
    "format2_two_patterns": ([0x2B, 0x4D, 0x29, 0x3C, 0x47, 0x35, 0x2B, 0x38], "format 2"),
    "middle_track_length_too_long": ([42, 67, 62, 43, 56, 49, 71, 79], "length is wrong"),
    "note_inside_escape": ([0x54, 0x3F, 0x59, 0x4E], "escape"),
    "notes_after_end_of_track": ([0x47, 0x4C], "after the end"),
    "pad_byte_between_tracks": ([87, 74, 69, 86, 40, 61, 42, 55], "outside any track"),
    "pitch_over_127": ([0x4B, 0x32, 0x2C, 0x53], "pitch is over 127"),
    "status_carried_between_tracks": ([0x54, 0x4C, 0x4F, 0x42], "no status"),
    "tempo_zero": ([0x57, 0x4E, 0x2D, 0x29], "impossible value"),
    "track_count_too_low": ([65, 71, 86, 42, 54, 43, 69, 85], "track count"),
    "two_files_joined": ([0x3F, 0x3D, 0x2B, 0x35], "second file"),
    "velocity_over_127": ([0x54, 0x55, 0x4E, 0x34, 0x3C], "read as 127"),
}


@pytest.mark.parametrize("name", READABLE)
def test_case_gives_the_expected_notes(name):
    tokens, case = mf.tokenize(CASES / name), EXPECTED[name]
    columns = (tokens.absolute_ticks(), tokens.channel % 16, tokens.data1, tokens.data2)
    columns += (tokens.seconds(), tokens.instrument)
    notes = sorted(zip(*(column[tokens.event == 0].tolist() for column in columns), strict=True))
    assert [list(note[:4]) for note in notes] == case["notes"]
    assert [note[4] for note in notes] == pytest.approx(case["seconds"], abs=1e-6)
    assert [note[5] for note in notes] == case["instruments"]


@pytest.mark.parametrize("name", READABLE + [f"odd/{name}.mid" for name in NONSTANDARD])
def test_round_trip_preserves_bytes_and_events(name):
    data = (CASES / name).read_bytes()
    tokens = mf.tokenize(data)
    assert mf.detokenize(tokens) == data
    decoded = mf.tokenize(mf.detokenize(mf.Tokens.from_stack(tokens.stack(), ppq=tokens.ppq)))
    assert (sort_by_channel(decoded), decoded.repairs) == (sort_by_channel(tokens), [])


@pytest.mark.parametrize("name", NONSTANDARD)
def test_nonstandard_file_gives_playable_notes_and_a_repair(name):
    tokens = mf.tokenize(CASES / "odd" / f"{name}.mid")
    pitches, phrase = NONSTANDARD[name]
    assert tokens.data1[tokens.event == 0].tolist() == pitches
    assert phrase in tokens.repairs[0]


@pytest.mark.parametrize("name", sorted(set(EXPECTED) - set(READABLE)))
def test_error_names_the_file(name):
    with pytest.raises(mf.MidiError, match=f"{name}: not MIDI"):
        mf.tokenize(CASES / name)


def test_time_division_of_zero_is_rejected():
    with pytest.raises(mf.MidiError, match=r"division_zero\.mid: .*division is 0"):
        mf.tokenize(CASES / "odd" / "division_zero.mid")
