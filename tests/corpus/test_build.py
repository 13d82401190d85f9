import errno
import json
import signal
import subprocess
import sys

import datasets
import pytest
from corpus_pieces import (
    encode_tracks,
    get_split_paths,
    make_groove,
    make_groove_files,
    read_tree,
    write_tree,
)

import midifaithful as mf
from midifaithful.corpus import build
from midifaithful.corpus.build import build_dataset
from midifaithful.corpus.sources import batches
from midifaithful.corpus.store import open_corpus
from midifaithful.errors import DatasetError, OutputError

KILLED_BUILD_SCRIPT = """
import os, signal, sys
from midifaithful.corpus.sources import batches
from midifaithful.corpus import build
batches.MAX_BATCH_FILES = 8
def report(done, total):
    assert "pandas" not in sys.modules
    if done > 0.65:
        os.kill(os.getpid(), signal.SIGKILL)
build.build_dataset(sys.argv[1], sys.argv[2], report=report)
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH_FILES", 8)
    files = make_groove_files(f"{number:02d}.mid" for number in range(64))
    return write_tree(tmp_path / "midi", {**files, "03 bad.mid": b"<html>"})


def load_with_datasets(directory):
    return datasets.load_dataset(str(directory), cache_dir=str(directory.parent / "cache"))


def interrupt_build(source, out, **options):
    def report(done, total):
        if done > 0.7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build_dataset(source, out, report=report, **options)


def assert_equals_fresh_build(source, out):
    build_dataset(source, out.with_name("unbroken"))
    assert read_tree(out) == read_tree(out.with_name("unbroken"))


def test_dataset_loads_in_hugging_face_and_restores_every_case(cases, tmp_path, run_mf):
    manifest = run_mf("tokenize", cases, "-o", tmp_path / "set", "--json").json()
    assert manifest == json.loads((tmp_path / "set" / "manifest.json").read_text())
    loaded = load_with_datasets(tmp_path / "set")
    assert loaded.num_rows == {name: split["records"] for name, split in manifest["splits"].items()}
    for row in (row for split in loaded.values() for row in split):
        tokens = mf.tokenize(cases / row["path"])
        assert [row[field] for field in mf.FIELDS] == tokens.stack().T.tolist()
        assert (row["ppq"], row["repairs"]) == (tokens.ppq, tokens.repairs)

    assert run_mf("detokenize", tmp_path / "set", "-o", tmp_path / "back").status == 0
    skipped = {file["path"]: file["cause"] for file in manifest["skipped"]}
    assert "empty" in skipped["empty_file.mid"]
    expected = read_tree(cases)
    midi = {name for name in expected if name.endswith((".mid", ".kar", ".rmi"))}
    assert read_tree(tmp_path / "back") == {name: expected[name] for name in midi - set(skipped)}


def test_maestro_has_its_official_split_and_is_smaller_than_its_files(corpora, tmp_path):
    build_dataset(corpora / "maestro-v3.0.0-midi.zip", tmp_path / "set")
    assert sum(map(len, read_tree(tmp_path / "set").values())) < 83_000_000
    assert load_with_datasets(tmp_path / "set").num_rows == {
        "train": 962,
        "validation": 137,
        "test": 177,
    }


def test_killed_build_never_loads_and_resumes_to_the_same_bytes(source, tmp_path, monkeypatch):
    out = tmp_path / "set"
    killed = subprocess.run([sys.executable, "-c", KILLED_BUILD_SCRIPT, source, out], check=False)
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(DatasetError, match="unfinished"):
        open_corpus(out)
    with pytest.raises(FileNotFoundError):
        load_with_datasets(out)

    written, write = [], build.write_shard
    monkeypatch.setattr(
        build, "write_shard", lambda *arguments, bits: written.append(write(*arguments))
    )
    shards = build_dataset(source, out)["sha256"]
    assert len(written) <= len(shards) - 3
    assert_equals_fresh_build(source, out)


@pytest.mark.parametrize("change", ["edit", "add", "shrink", "cut shard", "cut receipt"])
def test_resumed_build_detects_changed_files(source, tmp_path, change):
    out = tmp_path / "set"
    interrupt_build(source, out)
    if change == "edit":
        (source / "01.mid").write_bytes(encode_tracks(make_groove(1), velocity=81))
    elif change == "add":
        (source / "0.mid").write_bytes(encode_tracks(make_groove(99)))
    elif change == "shrink":
        for file in sorted(source.iterdir())[10:]:
            file.unlink()
    else:
        min(out.rglob("part-*" if change == "cut shard" else "receipt-*")).write_bytes(b"[")
    build_dataset(source, out)
    assert_equals_fresh_build(source, out)


def test_full_disk_is_reported_and_the_build_resumes(source, tmp_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(build, "write_shard", raise_disk_full)
        with pytest.raises(OutputError, match="set: cannot be written: No space"):
            build_dataset(source, tmp_path / "set")
    build_dataset(source, tmp_path / "set")
    assert_equals_fresh_build(source, tmp_path / "set")


def test_force_replaces_the_dataset_atomically_and_keeps_other_files(source, tmp_path):
    out = tmp_path / "set"
    build_dataset(source, out)
    with pytest.raises(OutputError, match="--force"):
        build_dataset(source, out)
    before = get_split_paths(open_corpus(out))
    interrupt_build(source, out, force=True)
    assert get_split_paths(open_corpus(out)) == before

    user_files = {"notes.txt": b"mine", "test/mine.parquet": b"mine", "train/x/y.mid": b"mine"}
    write_tree(out, user_files)
    small_source = write_tree(tmp_path / "one", make_groove_files(["a.mid"]))
    build_dataset(small_source, out, force=True)
    build_dataset(small_source, tmp_path / "fresh")
    assert read_tree(out) == read_tree(tmp_path / "fresh") | user_files


def test_concurrent_build_into_one_directory_is_rejected(source, tmp_path):
    def report(done, total):
        with pytest.raises(OutputError, match="another command"):
            build_dataset(source, tmp_path / "set")

    build_dataset(source, tmp_path / "set", report=report)
    assert_equals_fresh_build(source, tmp_path / "set")


def test_output_may_be_inside_the_source_but_not_equal_to_it(source):
    before = get_split_paths(open_corpus(source))
    for _ in range(2):
        build_dataset(source, source / "set", force=True)
    assert (
        get_split_paths(open_corpus(source / "set"))
        == get_split_paths(open_corpus(source))
        == before
    )
    with pytest.raises(OutputError, match="is the source"):
        build_dataset(source, source, force=True)


def test_options_incompatible_with_the_source_are_rejected(source, tmp_path, run_mf):
    assert "name a directory" in run_mf("tokenize", source, "-o", tmp_path / "a.npz").err
    result = run_mf("tokenize", source / "00.mid", "-o", tmp_path / "a.npz", "--metadata", "a.csv")
    assert "--metadata requires a directory" in result.err
    assert not (tmp_path / "a.npz").exists()


def test_bits_adds_only_a_column_of_binary_ticks(source, run_mf):
    out = source.with_name("bits")
    interrupt_build(source, out)
    assert run_mf("tokenize", source, "-o", out, "--bits").status == 0
    for record in load_with_datasets(out)["train"]:
        bit_strings = ["".join(map(str, bits)) for bits in record["tick_bits"]]
        assert bit_strings == [f"{tick:032b}" for tick in record["tick"]]
    assert run_mf("verify", out, "--json").json()["identical"] == 64
    assert not any("tick_bits" in record.columns for record in open_corpus(out).records())


def test_interrupted_build_does_not_turn_a_midi_directory_into_a_dataset(source, tmp_path):
    library = write_tree(tmp_path / "lib", make_groove_files(["mine.mid"]))
    interrupt_build(source, library, force=True)
    assert build_dataset(library, tmp_path / "set")["splits"]["train"]["records"] == 1
    with pytest.raises(OutputError, match="--force"):
        build_dataset(source, library)


@pytest.mark.parametrize(
    "name", ["manifest.json", "train/part-00000.parquet", "train/part-00003.parquet"]
)
def test_force_refuses_to_replace_another_programs_file(source, tmp_path, name):
    out = write_tree(tmp_path / "set", {name: b"{}"})
    with pytest.raises(OutputError, match="mf did not write it"):
        build_dataset(source, out, force=True)
    assert {n: data for n, data in read_tree(out).items() if n[0] != "."} == {name: b"{}"}


def test_force_keeps_a_readme_that_the_user_wrote_or_added_to(source, tmp_path):
    out = write_tree(tmp_path / "set", {"README.md": b"mine"})
    build_dataset(source, out, force=True)
    assert (out / "README.md").read_text() == "mine"
    (out / "README.md").unlink()
    build_dataset(source, out, force=True)
    (out / "README.md").write_text(edited := (out / "README.md").read_text() + "Licence: mine")
    build_dataset(source, out, force=True)
    assert (out / "README.md").read_text() == edited


def test_force_rebuilds_a_dataset_with_an_empty_manifest(source, tmp_path):
    build_dataset(source, tmp_path / "set")
    (tmp_path / "set" / "manifest.json").write_bytes(b"")
    build_dataset(source, tmp_path / "set", force=True)
    assert_equals_fresh_build(source, tmp_path / "set")
