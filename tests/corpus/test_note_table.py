import csv
import os
import shutil
import subprocess
import sys
import zipfile

import duckdb
import mido
import numpy as np
import pyarrow as pa
import pytest
from midi_bytes import make_midi_bytes
from pyarrow import parquet
from songs import make_song, make_song_file

import midifaithful as mf
from midifaithful.io import table_writer


@pytest.fixture
def songs(tmp_path):
    directory = tmp_path / "songs"
    directory.mkdir()
    for seed in range(3):
        (directory / f"{seed}.mid").write_bytes(make_song_file(make_song(seed, bars=4)))
    return directory


def test_rows_match_the_note_ons_that_mido_reads(tmp_path, songs, run_mf):
    expected = []
    for file in sorted(songs.iterdir()):
        seconds = 0
        for message in mido.MidiFile(file):
            seconds += message.time
            if message.type == "note_on" and message.velocity:
                expected.append((file.name, message.note, message.channel, round(seconds, 6)))
    report = run_mf("notes", songs, "-o", tmp_path / "notes.parquet", "--json").json()
    assert report == {"pieces": 3, "notes": len(expected)}
    table = parquet.read_table(tmp_path / "notes.parquet")
    assert table.schema.field("path").type == table.schema.field("chord").type == pa.string()
    assert table.column_names[:2] == ["path", "row"]
    rows = table.to_pylist()
    actual = [(row["path"], row["pitch"], row["channel"], round(row["start"], 6)) for row in rows]
    assert actual == expected


def test_bars_beats_and_chords_follow_the_meters_and_markers(tmp_path):
    def make_marker(text):
        return f"00 FF 06 {len(text):02X} {text.encode().hex()} "

    note = "00 90 3C 40 82 68 80 3C 00 "  # It lasts 360 ticks, a dotted eighth.
    data = make_midi_bytes(
        "00 FF 58 04 03 02 18 08 " + make_marker("Am7") + 4 * note
        + "00 FF 58 04 06 03 18 08 " + make_marker("F/A") + 4 * note
        + make_marker("N.C.") + note
    )  # fmt: skip
    mf.write_notes([mf.tokenize(data)], tmp_path / "notes.parquet")
    table = parquet.read_table(tmp_path / "notes.parquet").to_pydict()
    assert table["bar"] == [1] * 4 + [2] * 4 + [3]
    assert table["beat"] == [1, 1.75, 2.5, 3.25, 1, 2.5, 4, 5.5, 1]
    assert table["chord"] == ["Am7"] * 4 + ["F/A"] * 4 + [None]


def test_every_kind_of_source_and_format_gives_the_same_rows(tmp_path, songs, monkeypatch):
    monkeypatch.setattr(table_writer, "_ROW_GROUP_SIZE", 100)
    mf.build_dataset(songs, tmp_path / "dataset")
    archive = shutil.make_archive(tmp_path / "archive", "zip", songs)

    def read_rows(source, name):
        mf.write_notes(source, tmp_path / name)
        return duckdb.sql(f"FROM '{tmp_path / name}' ORDER BY path, row").fetchall()

    expected = read_rows(songs, "directory.parquet")
    assert parquet.read_metadata(tmp_path / "directory.parquet").num_row_groups > 1
    assert read_rows(archive, "archive.parquet") == expected
    assert read_rows(tmp_path / "dataset", "dataset.CSV") == expected


def test_tables_are_written_and_released_while_the_input_is_read(tmp_path):
    table_bytes = 2**20
    schema = pa.schema({"value": pa.int64()})
    allocated_bytes = []

    def iter_tables():
        for _ in range(30):
            allocated_bytes.append(pa.total_allocated_bytes())
            yield pa.table({"value": pa.repeat(1, table_bytes // 8)})

    table_writer.write_tables(iter_tables(), schema, tmp_path / "values.parquet")
    assert parquet.read_metadata(tmp_path / "values.parquet").num_rows == 30 * table_bytes // 8
    assert max(allocated_bytes) - allocated_bytes[0] < 10 * table_bytes


def test_csv_paths_stay_text_in_a_spreadsheet(tmp_path, songs):
    formulas = ["=1+1.mid", "+a.mid", "-a.mid", "@SUM(A1).mid", "\t=a.mid"]
    plain_names = ['a, "b";=c.mid', "line\n=break.mid", "café.mid"]
    with zipfile.ZipFile(tmp_path / "names.zip", "w") as archive:
        for name in formulas + plain_names:
            archive.write(songs / "0.mid", name)
    for output in ("notes.csv", "notes.parquet"):
        mf.write_notes(tmp_path / "names.zip", tmp_path / output)
    with (tmp_path / "notes.csv").open(encoding="utf-8", newline="") as file:
        csv_paths = {row["path"] for row in csv.DictReader(file)}
    assert csv_paths == {*(f"./{name}" for name in formulas), *plain_names}
    parquet_paths = parquet.read_table(tmp_path / "notes.parquet")["path"].to_pylist()
    assert set(parquet_paths) == {*formulas, *plain_names}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require Unicode file names")
def test_names_that_are_not_utf8_are_escaped(tmp_path, songs):
    name = os.fsdecode(b"caf\xe9")
    (songs / "0.mid").rename(songs / f"{name}.mid")
    mf.write_notes(songs, tmp_path / name / "notes.parquet")
    with (tmp_path / name / "notes.parquet").open("rb") as file:
        assert "caf\\xe9.mid" in parquet.read_table(file)["path"].to_pylist()


def test_model_adds_the_bits_of_each_note_and_odd_files_do_not_stop_it(tmp_path, cases, run_mf):
    output = tmp_path / "notes.parquet"
    names = ["empty_file", "no_notes", "overlapping_same_pitch", "missing_note_offs", "two_ports"]
    files = [cases / f"{name}.mid" for name in names]
    result = run_mf("notes", *files, "-o", output, "--model", "starter", "--json")
    assert result.json()["pieces"] == 4
    assert "1 skipped" in result.err
    table = parquet.read_table(output).to_pandas()
    model = mf.load_model("starter")
    for file in files[2:]:
        rows, score = table[table.path.str.endswith(file.name)], model.score(file)
        np.testing.assert_array_equal(rows.bits, score.note_bits)
        np.testing.assert_array_equal(rows.pitch_bits, score.pitch_bits)
        assert 0 < rows.pitch_bits.sum() < rows.bits.sum() < score.bits


@pytest.mark.parametrize("name", ["notes.csv", "notes.parquet"])
def test_a_piece_without_notes_gives_an_empty_table_with_columns(tmp_path, cases, name):
    assert mf.write_notes(cases / "no_notes.mid", tmp_path / name) == (1, 0)
    assert duckdb.sql(f"SELECT path, pitch, chord FROM '{tmp_path / name}'").fetchall() == []


def test_bad_arguments_are_rejected_and_nothing_is_written(tmp_path, songs, cases, run_mf):
    mf.build_dataset(songs, dataset := tmp_path / "dataset")
    (tmp_path / "taken.csv").write_text("kept")
    shard = next(dataset.rglob("*.parquet"))
    paths_before = set(tmp_path.rglob("*"))
    for arguments, cause in [
        ((songs, "-o", tmp_path / "notes.xlsx"), "must end in .parquet or .csv"),
        ((songs, "-o", tmp_path / "taken.csv"), "--force"),
        ((dataset, "-o", shard, "--force"), "part of the source"),
        ((songs, "-o", dataset / "notes.parquet"), "inside the dataset"),
        ((cases / "empty_file.mid", "-o", tmp_path / "notes.csv"), "empty_file.mid"),
    ]:
        result = run_mf("notes", *arguments)
        assert (result.status, cause in result.err) == (1, True), result.err
    with pytest.raises(mf.SettingsError, match="load_model"):
        mf.write_notes(songs, tmp_path / "notes.csv", model="starter")
    assert set(tmp_path.rglob("*")) == paths_before


def test_the_command_needs_no_torch_without_a_model(tmp_path, songs):
    program = (
        "import sys; sys.modules['torch'] = None; from midifaithful.cli.main import main; main()"
    )
    arguments = ["notes", songs, "-o", tmp_path / "notes.csv"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True, timeout=300)
    assert (tmp_path / "notes.csv").read_text().startswith('"path","row","pitch"')
