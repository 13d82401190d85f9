import gc
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import mido
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpus_pieces import (
    encode_tracks,
    get_split_paths,
    make_band,
    make_groove,
    make_tune,
    read_tree,
    write_tree,
)

import midifaithful as mf
from midifaithful.corpus import paths
from midifaithful.corpus.fingerprint import fingerprint
from midifaithful.corpus.restore import restore_tree
from midifaithful.corpus.statistics import compute_dataset_statistics
from midifaithful.corpus.store import open_corpus, writer
from midifaithful.corpus.store.shards import Record
from midifaithful.corpus.store.writer import write_dataset
from midifaithful.errors import DatasetError, OutputError
from midifaithful.tokens.views import apply_view

FORMAT_1_DATASET = Path(__file__).parent / "dataset-v1"
FILES = {
    "train/band.mid": encode_tracks(make_band(0)),
    "train/groove.mid": encode_tracks(make_groove(1), ppq=96),
    "test/tune.mid": encode_tracks(make_tune(2), tempo=600_001),
}
SHARD = "test/part-00000.parquet"


@pytest.fixture
def dataset(tmp_path):
    return shutil.copytree(FORMAT_1_DATASET, tmp_path / "set")


def edit_column(dataset, name, edit):
    table = pq.read_table(dataset / SHARD)
    column = pa.array([edit(cell) for cell in table[name].to_pylist()], table[name].type)
    pq.write_table(table.set_column(table.column_names.index(name), name, column), dataset / SHARD)


def test_format_1_opens_completely_and_is_not_modified(dataset, tmp_path):
    corpus = open_corpus(dataset)
    assert restore_tree(dataset, tmp_path / "back") == 3
    files = read_tree(tmp_path / "back")
    assert {name: mf.tokenize(data).stack().tolist() for name, data in FILES.items()} == {
        name: mf.tokenize(data).stack().tolist() for name, data in files.items()
    }
    for split in corpus.splits.values():
        for path, piece, stored in zip(split.paths, split, split.fingerprints, strict=True):
            original = mf.tokenize(FILES[path])
            assert np.array_equal(piece.stack(), original.stack())
            assert (piece.ppq, stored) == (original.ppq, fingerprint(original))
    assert read_tree(dataset) == read_tree(FORMAT_1_DATASET)


def test_midi_files_open_as_a_temporary_dataset_that_is_removed(tmp_path, monkeypatch):
    source = write_tree(tmp_path / "midi", FILES)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert get_split_paths(open_corpus(source)) == get_split_paths(open_corpus(FORMAT_1_DATASET))
    split = open_corpus(source / "test" / "tune.mid").split("train")
    gc.collect()
    assert split[0].data1.tolist() == pickle.loads(pickle.dumps(split))[0].data1.tolist()
    del split
    assert list(tmp_path.iterdir()) == [source]
    assert read_tree(source) == FILES


def test_written_records_keep_their_order_and_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "RECORDS_PER_SHARD", 2)
    piece = mf.tokenize(FILES["train/band.mid"])
    cells = [{"n": n, "text": "é" * n, "half": n / 2, "list": np.arange(n)} for n in range(9)]
    records = [Record(piece[:n], "a", ("test", "train")[n % 2], cells[n]) for n in range(9)]
    write_dataset(records, tmp_path, {"note": 1})
    corpus = open_corpus(tmp_path)
    assert (list(corpus.splits), corpus.manifest["note"]) == (["train", "test"], 1)
    assert [len(tokens) for tokens in corpus.splits["test"]] == [0, 2, 4, 6, 8]
    np.testing.assert_equal([r.columns for r in corpus.splits["train"].records()], cells[1::2])
    with pytest.raises(DatasetError, match="no validation split, only train, test"):
        corpus.split("validation")


def test_interrupted_write_leaves_no_files(tmp_path):
    def records():
        yield Record(mf.tokenize(FILES["test/tune.mid"]), "a", "train")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_dataset(records(), tmp_path / "set")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 4}, "format 4.*upgrade"),
        ({"format_version": 2}, "damaged at `sha256`"),
        ({"format_version": "1"}, "damaged"),
        ({"repaired": "none"}, "damaged at `repaired`"),
        ({"skipped": [{"path": 1, "cause": "x"}]}, "damaged at `skipped`"),
        ({"skipped": "cause"}, "damaged at `skipped`"),
        ({"view": ["notes"]}, "damaged at `view`"),
        ({"synthetic": 7}, "damaged at `synthetic`"),
        ({"synthetic": {"kind": "a", "entropy_floor": {"full": "1"}}}, "damaged at `synthetic`"),
        ({"splits": {"train": {"records": 1, "events": 17, "shards": [SHARD]}}}, "damaged"),
        ({"splits": []}, "damaged"),
        ({"splits": {}}, "damaged"),
        ({"splits": {"test": {"records": 1, "events": 1, "shards": ["../x.parquet"]}}}, "damaged"),
    ],
)
def test_newer_or_damaged_manifest_is_rejected(dataset, change, message):
    file = dataset / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(DatasetError, match=message):
        open_corpus(dataset)


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("event", lambda cell: [12] * len(cell), "event holds 12"),
        ("tick", lambda cell: cell[1:], "stated length"),
        ("ppq", lambda _: 0, "ppq must be"),
        ("path", lambda _: None, "path"),
    ],
)
def test_edited_shards_are_checked_before_use(dataset, name, edit, message):
    edit_column(dataset, name, edit)
    with pytest.raises(DatasetError, match=message):
        list(open_corpus(dataset).records())


def test_damaged_shard_raises_or_restores_correctly(dataset, tmp_path):
    restore_tree(dataset, tmp_path / "right")
    original, messages = (dataset / SHARD).read_bytes(), []
    for offset in range(0, len(original), 41):
        (dataset / SHARD).write_bytes(
            original[:offset] + bytes([original[offset] ^ 0x11]) + original[offset + 1 :]
        )
        try:
            restore_tree(dataset, tmp_path / str(offset))
        except DatasetError as error:
            messages.append(str(error))
            assert not (tmp_path / str(offset)).exists()
        else:
            assert read_tree(tmp_path / str(offset)) == read_tree(tmp_path / "right")
    assert messages
    assert all(str(dataset) in message for message in messages)


def test_restored_paths_stay_inside_the_output_directory(dataset, tmp_path):
    edit_column(dataset, "path", lambda _: "../../train/band.mid")
    restore_tree(dataset, tmp_path / "a" / "back")
    names = {"a/back/train/band.mid", "a/back/train/band (2).mid", "a/back/train/groove.mid"}
    assert {name for name in read_tree(tmp_path) if not name.startswith("set/")} == names
    with pytest.raises(OutputError, match="--force"):
        restore_tree(dataset, tmp_path / "a" / "back")


def test_windows_are_restored_under_their_offsets(dataset, tmp_path, run_mf):
    run_mf("slice", dataset, "-o", tmp_path / "windows", "--length", 100, "--view", "notes")
    restore_tree(tmp_path / "windows", tmp_path / "back")
    names = [name for name in sorted(read_tree(tmp_path / "back")) if "band" in name]
    assert names == [f"train/band.mid.{offset:08d}.mid" for offset in (0, 100, 200)]
    assert run_mf("verify", tmp_path / "windows", "--json").json()["identical"] == 5


@pytest.mark.parametrize("version", [1, 3])
def test_swapped_shard_is_rejected_by_every_command(dataset, tmp_path, run_mf, version):
    other = dataset / SHARD
    if version == 3:  # Even with the same numbers of pieces and events.
        softer = FILES | {"train/band.mid": encode_tracks(make_band(0), velocity=40)}
        for name, files in (("set", FILES), ("other", softer)):
            source = write_tree(tmp_path / f"{name}-midi", files)
            assert run_mf("tokenize", source, "-o", tmp_path / name, "--force").status == 0
        other = tmp_path / "other" / "train" / "part-00000.parquet"
    shutil.copy(other, dataset / "train")
    out = "-o", tmp_path / "out"
    for command, *arguments in (
        ["verify"],
        ["show"],
        ["detokenize", *out],
        ["slice", *out],
        ["train", *out],
    ):
        result = run_mf(command, dataset, *arguments)
        assert (result.status, str(dataset / "train") in result.err) == (1, True)
    assert not (tmp_path / "out").exists()


def test_indexing_a_split_returns_a_copy(dataset):
    split = open_corpus(dataset).split("train")
    before = split[0].stack()
    split[0].data1[:] = 0
    assert np.array_equal(split[0].stack(), before)
    piece = split[0]
    apply_view(piece, "full").data1[:] = 0
    assert np.array_equal(piece.stack(), before)


def test_name_that_is_not_utf8_opens_and_restores_on_windows(tmp_path, monkeypatch):
    write_dataset(
        [Record(mf.tokenize(FILES["test/tune.mid"]), "caf\udce9.mid", "train")], tmp_path / "set"
    )
    monkeypatch.setattr(os, "fsdecode", lambda name: name.decode("utf-8", "surrogatepass"))
    monkeypatch.setattr(
        paths, "sys", SimpleNamespace(platform="win32", getfilesystemencoding=lambda: "utf-8")
    )
    restore_tree(tmp_path / "set", tmp_path / "back")
    assert read_tree(tmp_path / "back") == {"caf_.mid": FILES["test/tune.mid"]}


def test_verify_counts_files_and_finds_a_changed_note(dataset, tmp_path, run_mf):
    bad_files = {"cut.mid": FILES["train/band.mid"][:-9], "page.mid": b"<html>"}
    source = write_tree(tmp_path / "midi", FILES | bad_files)
    for path in (source, shutil.make_archive(source, "zip", source)):
        report = run_mf("verify", path, "--json").json()
        assert [
            report[semitones] for semitones in ("files", "identical", "repaired", "refused")
        ] == [
            5,
            4,
            1,
            1,
        ]
    assert run_mf("verify", source / "cut.mid", "--json").json()["repaired"] == 1
    assert run_mf("verify", source / "page.mid").status == 1

    assert run_mf("verify", dataset, "--json").json()["identical"] == 3
    edit_column(dataset, "data1", lambda cell: [61 if pitch == 60 else pitch for pitch in cell])
    result = run_mf("verify", dataset)
    assert (result.status, "different: test/tune.mid" in result.err) == (1, True)


def test_statistics_agree_with_mido(tmp_path):
    source = write_tree(
        tmp_path, {**FILES, "train/copy.mid": encode_tracks(make_band(0), semitones=1)}
    )
    statistics = compute_dataset_statistics(open_corpus(source))
    files = [mido.MidiFile(path) for path in (source / "train").iterdir()]
    assert statistics.splits["train"].seconds == pytest.approx(sum(file.length for file in files))
    files.append(mido.MidiFile(source / "test" / "tune.mid"))
    notes = [m for file in files for m in file if m.type == "note_on" and m.velocity]
    for counts, drums in ((statistics.pitches, False), (statistics.drums, True)):
        expected = Counter(note.note for note in notes if (note.channel == 9) == drums)
        assert {pitch: count for pitch, count in enumerate(counts) if count} == expected
    assert statistics.event_kinds[mf.Event.NOTE_ON] == statistics.velocities[80] == len(notes)
    ticks = [int(t) for path in source.rglob("*.mid") for t in mf.tokenize(path).tick]
    assert statistics.ticks.tolist() == [sum(t.bit_length() == n for t in ticks) for n in range(33)]
    assert statistics.duplicates == [[("train", "train/band.mid"), ("train", "train/copy.mid")]]


def test_opening_a_dataset_does_not_import_the_builder():
    script = "import sys, midifaithful as mf; mf.open_corpus(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, FORMAT_1_DATASET], text=True)
    assert "midifaithful.corpus.store" in modules
    assert not re.findall(r"midifaithful\.corpus\.(build|sources|splits)\b", modules)
