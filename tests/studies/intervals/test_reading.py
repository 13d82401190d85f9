import shutil
from pathlib import Path

import pytest
from tunes import make_melody_file, save_melody

from midifaithful.corpus.build import build_dataset
from midifaithful.errors import DatasetError
from midifaithful.studies.intervals import reading
from midifaithful.studies.intervals.reading import read_melodies

CASES = Path(__file__).parent / "cases"
KERN = "**kern\n*M4/4\n=1\n4c\n4r\n[2d\n=2\n4d]\n8qe\n4f#\n*-\n"


def read_pitches(src):
    melodies, skipped = read_melodies(src)
    return [melody.tolist() for melody in melodies], dict(skipped)


@pytest.mark.parametrize(
    "notes",
    [
        pytest.param([(0, 500, 64), (500, 1000, 60), (1000, 1500, 62)], id="plain"),
        pytest.param([(0, 650, 64), (500, 1150, 60), (1000, 1650, 62)], id="legato"),
        pytest.param([(0, 120, 64), (40, 160, 60), (80, 500, 62)], id="fast ornament"),
        pytest.param([(0, None, 64), (500, None, 60), (900, None, 62)], id="never released"),
        pytest.param([(0, 9, 64), (0, 9, 64, 1), (10, 19, 60), (20, 29, 62)], id="unison"),
        pytest.param([(0, 500, 64), (0, 500, 36, 9), (500, 600, 60), (600, 700, 62)], id="drums"),
    ],
)
def test_monophonic_notes_are_read_as_a_melody(tmp_path, notes):
    make_melody_file(notes).save(tmp_path / "a.mid")
    assert read_pitches(tmp_path / "a.mid") == ([[64, 60, 62]], {})


@pytest.mark.parametrize(
    "notes",
    [
        pytest.param([(0, 500, 60), (0, 500, 64)], id="chord"),
        pytest.param([(0, 60, 60), (10, 70, 64)], id="staccato chord"),
        pytest.param([(0, 900, 60), (60, 900, 64)], id="rolled chord"),
        pytest.param([(0, 2000, 36, 1), (500, 750, 64)], id="held bass"),
        pytest.param([(0, None, 60), (0, None, 64)], id="never released"),
    ],
)
def test_polyphony_error_names_the_notes(tmp_path, notes):
    make_melody_file(notes).save(tmp_path / "a.mid")
    with pytest.raises(DatasetError, match=r"a\.mid is polyphonic: its notes 1 and 2"):
        read_pitches(tmp_path)


@pytest.mark.parametrize(
    ("body", "pitches"),
    [
        ("K:G\nF=FF2|F4", [66, 65, 65, 66]),
        ("K:C\nC2^F2-|F2F2", [60, 66, 65]),
        ('K:C\n"Am"A2{g}z2 "G7"B,c\'', [69, 59, 84]),
        ("K:C\n|:CD:|\nw: a bad face\n\nA bad face", [60, 62]),
        ("K:C\n\nC2|\n\nD2|", [60, 62]),
        ("K:C\nF2[K:G]F2|F2\nK:F\nB2", [65, 66, 66, 70]),
        ("K: Es\nEF", [63, 65]),
    ],
    ids=["accidentals", "tie", "chord names", "words", "empty lines", "key changes", "German key"],
)
def test_abc_gives_the_written_pitches(tmp_path, body, pitches):
    text = f"\ufeffX:1\nT:Grüße\n{body}".replace("\n", "\r\n")
    (tmp_path / "a.ABC").write_bytes(text.encode())
    assert read_pitches(tmp_path / "a.ABC") == ([pitches], {})


def test_inline_clef_keeps_the_key_and_fermata_keeps_its_note():
    assert read_pitches(CASES / "inline_clef.abc") == ([[66, 67, 69, 66] * 2], {})
    assert read_pitches(CASES / "fermata.abc") == ([[60, 62, 64, 65, 67, 69, 71, 72]], {})


def test_two_abc_voices_are_polyphonic():
    with pytest.raises(DatasetError, match="tune 1 is polyphonic"):
        read_pitches(CASES / "two_voices.abc")


@pytest.mark.parametrize(
    ("body", "expected_pitches"),
    [
        ("K:G clef=bass\nF2[K:treble]F2[K:F bass]B2[K:none]B2", [66, 66, 70, 71]),
        ("K:C\nC[M:3/4]D[L:1/4][P:A]E[r:a bad face]F % a comment", [60, 62, 64, 65]),
        ('K:C\n+fermata+C !a-very-long-decoration-name!D T^F F "D.C."x G', [60, 62, 66, 66, 67]),
        ("V:1 name=Flute\nV:2\nK:C\nCD|\n[V:1]EF|\ns:a b", [60, 62, 64, 65]),
    ],
    ids=["clefs", "inline fields", "decorations", "one voice with notes"],
)
def test_abc_markup_changes_no_pitch(tmp_path, body, expected_pitches):
    (tmp_path / "a.abc").write_text(f"X:1\n{body}")
    assert read_pitches(tmp_path / "a.abc") == ([expected_pitches], {})


@pytest.mark.parametrize(
    ("body", "expected_cause"),
    [
        ("K:C\nCD & EF|", "is polyphonic"),
        ("K:C\nCD|\nV:2\nEF|", "is polyphonic"),
        ("K:D ^g\nG", "the key 'D \\^g', which music21 would misread"),
        ("K:B loc\nF", "the key 'B loc'"),
        ("K:C\nC[K:octave=-1]C", "an octave= shift"),
        ("K:C\n^/C", "a microtonal accidental"),
        ("K:C\n^^FGF", "a double accidental"),
        ("K:C\nC WD", "an unknown symbol, 'W'"),
    ],
)
def test_abc_that_music21_would_misread_is_skipped(tmp_path, body, expected_cause):
    (tmp_path / "a.abc").write_text(f"X:1\n{body}")
    with pytest.raises(DatasetError, match=expected_cause):
        read_pitches(tmp_path / "a.abc")


def test_invalid_tunes_and_files_in_a_directory_or_zip_are_skipped(tmp_path):
    directory = tmp_path / "songs"
    directory.mkdir()
    book = "L:1/8\n\nX:1\nK:C\nCD\n\nX:2\nT:no key\n\nX:3\nK:C\n[CEG]\n\nX:4\nK:C\nEF\n"
    (directory / "a.abc").write_text(book)
    (directory / "b.krn").write_text(KERN)
    (directory / "c.krn").write_text("**kern\t**kern\n4c\t4e\n*-\t*-\n")
    (directory / "d.krn").write_text("no score")
    (directory / "e.mid").write_text("no music")
    save_melody(directory / "f.mid", [70, 71])
    for src in (directory, shutil.make_archive(tmp_path / "songs", "zip", directory)):
        melodies, skipped = read_pitches(src)
        assert melodies == [[60, 62], [64, 65], [60, 62, 66], [70, 71]]
        assert list(skipped) == ["a.abc, tune 2", "a.abc, tune 3", "c.krn", "d.krn", "e.mid"]
        assert "polyphonic" in skipped["a.abc, tune 3"]
        assert "polyphonic" in skipped["c.krn"]


def test_a_dataset_gives_the_melodies_of_its_files(tmp_path):
    (tmp_path / "midi").mkdir()
    save_melody(tmp_path / "midi" / "a.mid", [60, 62, 67])
    build_dataset(tmp_path / "midi", tmp_path / "set")
    assert read_pitches(tmp_path / "set") == ([[60, 62, 67]], {})


def test_a_book_of_essen_is_read_by_name():
    melodies, skipped = read_pitches("essen:erk5")
    assert (len(melodies), skipped) == (27, {})
    with pytest.raises(DatasetError, match=r"no book 'kinder'; choose from .*kinder0"):
        read_pitches("essen:kinder")


def test_source_above_the_note_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_NOTES", 2)
    save_melody(tmp_path / "a.mid", [60, 62, 67])
    with pytest.raises(DatasetError, match="over 2 notes"):
        read_pitches(tmp_path)
