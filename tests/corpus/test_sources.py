import os
import sys
import zipfile

import pytest
from corpus_pieces import encode_tracks, make_groove_files, make_tune, read_tree, write_tree

from midifaithful.corpus.build import build_dataset
from midifaithful.corpus.paths import sanitize_paths
from midifaithful.corpus.restore import restore_tree
from midifaithful.corpus.sources import source as sources
from midifaithful.corpus.sources.files import is_corpus, open_source
from midifaithful.errors import DatasetError

SONG = encode_tracks(make_tune(0))


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def build_and_restore(source, tmp_path):
    manifest = build_dataset(source, tmp_path / "set")
    restore_tree(tmp_path / "set", tmp_path / "deep" / "back")
    causes = {file["path"]: file["cause"] for file in manifest["skipped"]}
    return read_tree(tmp_path / "deep" / "back"), causes


@pytest.mark.parametrize("write", [write_tree, write_zip])
def test_files_are_selected_by_suffix_or_signature_and_system_files_ignored(tmp_path, write):
    expected = ["a.MID", "b/c.Midi", "d.kar", "e.rmi", "no suffix", "曲.mid"]
    ignored = ["__MACOSX/b/._c.Midi", "._a.MID", ".git/annex/x.mid"]
    files = {**dict.fromkeys(expected + ignored, SONG), "notes.txt": b"MThd is the header"}
    with open_source(write(tmp_path / "source", files)) as source:
        assert source.names == expected
        assert {source.read(name) for name in expected} == {SONG}


@pytest.mark.skipif(sys.platform != "linux", reason="needs links, pipes and raw file names")
def test_directory_with_symlinks_pipes_and_non_utf8_names(tmp_path):
    latin1_name = os.fsdecode(b"caf\xe9/\xff.mid")
    files = make_groove_files(["real/a.mid", latin1_name, "back\\slash.mid"])
    source = write_tree(tmp_path / "midi", {**files, os.fsdecode(b"\xfe.mid"): b""})
    (source / "real" / "loop").symlink_to(source)
    (source / "alias").symlink_to(source / "real")
    (source / "outside").symlink_to(write_tree(tmp_path / "other", {"b.mid": SONG}))
    (source / "broken.mid").symlink_to("nowhere")
    os.mkfifo(source / "pipe.mid")
    tree, causes = build_and_restore(source, tmp_path)
    assert tree == {**files, "outside/b.mid": SONG}
    assert set(causes) == {"broken.mid", "pipe.mid", "\\xfe.mid"}


def test_zip_paths_are_sanitized_without_losing_files(tmp_path):
    names = [
        "../up.mid",
        f"{tmp_path}/root.mid",
        "up.mid",
        "w\\..\\..\\x.mid",
        "d.mid",
        "d.mid/e.mid",
    ]
    files = make_groove_files([*names, "long" * 100 + ".mid"])
    tree, _ = build_and_restore(write_zip(tmp_path / "a.zip", files), tmp_path)
    assert sorted(tree.values()) == sorted(files.values())
    assert {"up.mid", "up (2).mid", "w/x.mid", "d (2).mid", "d.mid/e.mid"} < set(tree)
    assert sorted(os.listdir(tmp_path)) == ["a.zip", "deep", "set"]
    assert os.listdir(tmp_path / "deep") == ["back"]


def test_numbered_paths_avoid_those_in_use():
    assert sanitize_paths(["a.mid", "a.mid", "a (2).mid", "/a.mid", ".."]) == [
        "a.mid", "a (3).mid", "a (2).mid", "a (4).mid", "unnamed.mid",
    ]  # fmt: skip


def test_bad_zip_entries_are_skipped_with_their_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("good", "locked", "corrupt", "odd"):
            archive.writestr(f"{name}.mid", SONG)
        for name in ("bomb", "liar"):
            archive.writestr(f"{name}.mid", SONG + bytes(10**6))
        archive.getinfo("locked.mid").flag_bits |= 1
        archive.getinfo("corrupt.mid").CRC ^= 1
        archive.getinfo("odd.mid").compress_type = 99
        archive.getinfo("liar.mid").file_size = 500
    tree, causes = build_and_restore(tmp_path / "a.zip", tmp_path)
    assert tree == {"good.mid": SONG}
    words = {
        "locked": "encrypted",
        "corrupt": "CRC",
        "odd": "method",
        "bomb": "limit",
        "liar": "CRC",
    }
    assert all(word in causes[f"{name}.mid"] for name, word in words.items())


def test_utf8_names_are_read_when_a_zip_does_not_flag_them(tmp_path):
    archive = write_zip(tmp_path / "a.zip", {"cafXX.mid": SONG})
    archive.write_bytes(archive.read_bytes().replace(b"cafXX", "café".encode()))
    assert build_and_restore(archive, tmp_path)[0] == {"café.mid": SONG}


def test_sources_without_midi_are_rejected_and_write_no_output(tmp_path):
    archive_bytes = write_zip(tmp_path / "whole.zip", {"a.mid": SONG}).read_bytes()
    write_tree(
        tmp_path, {"cut.zip": archive_bytes[:60], "text/a.txt": b"", "junk/a.mid": b"<html>"}
    )
    messages = {
        "cut.zip": "truncated",
        "text": "no MIDI files",
        "junk": "a.mid: not MIDI",
        "x": "no such",
    }
    for name, message in messages.items():
        with pytest.raises(DatasetError, match=message):
            build_dataset(tmp_path / name, tmp_path / "out")
        assert not (tmp_path / "out").exists()


def test_token_file_is_not_a_corpus_although_it_is_a_zip(tmp_path, run_mf):
    write_tree(tmp_path, {"a.mid": SONG})
    run_mf("tokenize", tmp_path / "a.mid", "-o", tmp_path / "a.npz")
    write_zip(tmp_path / "a.zip", {"a.mid": SONG})
    results = [is_corpus(tmp_path / name) for name in ("a.mid", "a.npz", "a.zip", ".")]
    assert results == [False, False, True, True]


def test_compressed_musicxml_is_reported_as_musicxml(tmp_path, run_mf):
    score = write_zip(tmp_path / "score.mxl", {"META-INF/container.xml": b"", "a.xml": b"<score/>"})
    for output in ("tokens.npz", "dataset"):
        result = run_mf("tokenize", score, "-o", tmp_path / output)
        assert (result.status, "MusicXML" in result.err) == (1, True)
    with pytest.raises(DatasetError, match=r"score\.mxl: .*MusicXML"):
        build_dataset(score, tmp_path / "dataset")
    assert os.listdir(tmp_path) == ["score.mxl"]
