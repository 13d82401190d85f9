import shutil
from importlib.resources import files

import mido
import pytest

import midifaithful as mf
from midifaithful.render.piano_roll import save_piano_roll

DEMO = files("midifaithful.data") / "demo"
SONG = DEMO / "song.mid"


def read_note_ons(path):
    return [
        message for message in mido.MidiFile(path) if message.type == "note_on" and message.velocity
    ]


def test_piped_output_lists_and_describes_every_row(run_mf):
    lines = run_mf("show", SONG).out.splitlines()
    assert sum(" NOTE_ON " in line for line in lines) == len(read_note_ons(SONG))
    assert " END " in lines[-1]
    for meaning in ("A4, Flute", "Low Conga", "Sustain Pedal = 127", "80 BPM", "bend -2048"):
        assert any(meaning in line for line in lines)


def test_time_range_selects_rows(run_mf):
    all_rows = run_mf("show", SONG, "--json").json()["rows"]
    range_rows = run_mf("show", SONG, "--start", 10, "--end", 12, "--json").json()["rows"]
    assert range_rows == [row for row in all_rows if 10 <= row[1] < 12]
    assert f"and {len(all_rows) - 3:,} more rows" in run_mf("show", SONG, "--rows", 3).out


@pytest.mark.parametrize("suffix", [".npz", ".json"])
def test_token_file_and_midi_file_list_equal_rows(run_mf, tmp_path, suffix):
    run_mf("tokenize", SONG, "-o", tmp_path / f"song{suffix}")
    summary = run_mf("show", tmp_path / f"song{suffix}", "--json").json()
    assert summary["rows"] == run_mf("show", SONG, "--json").json()["rows"]
    assert summary["seconds"] == pytest.approx(mido.MidiFile(SONG).length)


def test_repairs_are_listed(run_mf, cases):
    assert "byte " in run_mf("show", cases / "trailing_junk.mid").out


def test_nothing_is_written_if_either_output_exists(run_mf, tmp_path):
    png, wav = tmp_path / "roll.png", tmp_path / "sound.wav"
    png.write_text("existing")
    options = "show", SONG, "--png", png, "--wav", wav, "--end", 2
    assert "use --force" in run_mf(*options).err
    assert (png.read_text(), wav.exists()) == ("existing", False)
    assert run_mf(*options, "--force").status == 0
    assert (png.read_bytes()[1:4], wav.read_bytes()[8:12]) == (b"PNG", b"WAVE")


def test_model_colors_a_time_range_by_the_pitch_bits_of_the_whole_piece(run_mf, tmp_path):
    actual, expected = tmp_path / "actual.png", tmp_path / "expected.png"
    options = "--png", actual, "--model", "starter", "--start", 10, "--end", 12
    assert run_mf("show", SONG, *options).status == 0
    tokens = mf.tokenize(SONG)
    pitch_bits = mf.load_model("starter").score(tokens).pitch_bits
    save_piano_roll(
        tokens, expected, SONG.name, start_seconds=10, end_seconds=12, note_bits=pitch_bits
    )
    assert actual.read_bytes() == expected.read_bytes()


def test_model_accepts_a_piece_without_notes(run_mf, tmp_path, cases):
    png = tmp_path / "roll.png"
    assert run_mf("show", cases / "no_notes.mid", "--png", png, "--model", "starter").status == 0
    assert png.read_bytes()[1:4] == b"PNG"


def test_nothing_is_written_if_the_model_is_missing(run_mf, tmp_path):
    outputs = "--png", tmp_path / "roll.png", "--wav", tmp_path / "sound.wav"
    result = run_mf("show", SONG, *outputs, "--model", tmp_path / "missing_run")
    assert (result.status, list(tmp_path.iterdir())) == (1, [])
    assert "missing_run" in result.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((SONG, "--start", 99), "the piece lasts 37.8 s"),
        ((SONG, "--start", 5, "--end", 4), "must lie after the start"),
        ((DEMO, "--wav", "all.wav"), "contains several pieces"),
        ((DEMO, "--png", "all.png", "--model", "starter"), "contains several pieces"),
        ((SONG, "--model", "starter"), "needs --png"),
        ((DEMO / "missing.mid",), "missing.mid: cannot be read"),
    ],
)
def test_invalid_arguments_print_the_cause(run_mf, arguments, cause):
    result = run_mf("show", *arguments)
    assert (result.status, result.out) == (1, "")
    assert cause in result.err


def test_directory_and_dataset_report_counts_duplicates_and_skipped_files(run_mf, tmp_path):
    directory, dataset = tmp_path / "midi", tmp_path / "dataset"
    directory.mkdir()
    pieces = {"a.mid": SONG, "again.mid": SONG, "b.mid": DEMO / "waltz-01.mid"}
    for name, source in pieces.items():
        shutil.copy(source, directory / name)
    (directory / "page.mid").write_text("<html>")
    run_mf("tokenize", directory, "-o", dataset)

    summary = run_mf("show", dataset, "--json", "--png", tmp_path / "all.png").json()
    assert summary == run_mf("show", directory, "--json").json()
    assert summary["pieces"] == 3
    assert summary["notes"] == sum(len(read_note_ons(path)) for path in pieces.values())
    assert summary["hours"] * 3600 == pytest.approx(
        sum(mido.MidiFile(path).length for path in pieces.values())
    )
    assert [[copy["path"] for copy in group] for group in summary["duplicates"]] == [
        ["a.mid", "again.mid"]
    ]
    assert (tmp_path / "all.png").read_bytes()[1:4] == b"PNG"
    text = run_mf("show", dataset).out
    assert all(expected in text for expected in ("Flute", "PITCH_BEND", "again.mid", "web page"))


def test_key_and_roles_are_printed(run_mf):
    summary = run_mf("show", SONG, "--json").json()
    roles = {part["name"]: part["role"] for part in summary["parts"]}
    assert summary["key"] == "D minor"
    assert (roles["Acoustic Bass"], roles["Standard Drum Kit"]) == ("bass", "drums")
    headline, _, _, *part_lines = run_mf("show", SONG, "--rows", 0).out.splitlines()
    assert "4/4, D minor;" in headline
    assert all(f" {role} " in line for role, line in zip(roles.values(), part_lines, strict=True))
