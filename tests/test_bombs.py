"""Decompression bombs are rejected or skipped without allocating their decompressed size."""

import base64
import json
import tracemalloc
import zipfile
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpus_pieces import encode_tracks, make_band

import midifaithful as mf
from midifaithful.corpus.build import build_dataset
from midifaithful.corpus.sources.files import open_source
from midifaithful.corpus.store import open_corpus
from midifaithful.errors import DatasetError

BOMBS = Path(__file__).parent / "bombs"
SONG = encode_tracks(make_band(0))
BOMB_BYTES = 1 << 25


@contextmanager
def assert_low_peak_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < BOMB_BYTES // 2
    finally:
        tracemalloc.stop()


def test_an_ignored_bzip2_entry_is_not_inflated():
    with assert_low_peak_memory(), open_source(BOMBS / "bz.zip") as source:
        assert [len(source.read(name)) for name in source.names] == [6027]


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_each_zip_method_reads_midi_and_rejects_other_entries_early(tmp_path, method):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as archive:
        for name, data in {"song": SONG, "wrong.mid": SONG, "zeros.mid": bytes(BOMB_BYTES)}.items():
            archive.writestr(name, data)
        archive.getinfo("wrong.mid").CRC ^= 1
    with assert_low_peak_memory(), open_source(tmp_path / "a.zip") as source:
        assert source.read("song") == SONG
        for name, cause in (("wrong.mid", "CRC"), ("zeros.mid", "not MIDI")):
            with pytest.raises(mf.MidiError, match=cause):
                source.read(name)


def test_oversized_ppq_array_gives_a_one_line_error(run_mf):
    result = run_mf("show", BOMBS / "ppq-4M.npz")
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "`ppq` has the shape" in result.err
    assert len(result.err) < 300


@pytest.mark.parametrize(
    ("name", "dtype", "shape"),
    [
        ("ppq", "u1", (BOMB_BYTES,)),
        ("ppq", "u1", (BOMB_BYTES, 0)),
        ("format_version", f"S{BOMB_BYTES}", ()),
        ("repairs", "<U1", (BOMB_BYTES // 4,)),
        ("events", "u1", (1, BOMB_BYTES)),
        ("events", f"S{BOMB_BYTES // 6}", (1, 6)),
        ("tick_bits", "u1", (BOMB_BYTES // 32, 32)),
        ("layout_origin", "<u4", (BOMB_BYTES // 4,)),
        ("layout_skeleton", "u1", (BOMB_BYTES,)),
    ],
)
def test_oversized_npz_array_is_rejected_before_decompression(tmp_path, name, dtype, shape):
    mf.save_tokens(tokens := mf.tokenize(SONG), tmp_path / "song.npz")
    arrays = dict(np.load(tmp_path / "song.npz")) | {name: np.zeros(shape, dtype)}
    if name == "layout_skeleton":
        arrays[name][: len(tokens.layout.skeleton)] = tokens.layout.skeleton
    np.savez_compressed(tmp_path / "bomb.npz", **arrays)
    with assert_low_peak_memory(), pytest.raises(mf.TokenError, match=r"bomb\.npz: "):
        mf.load_tokens(tmp_path / "bomb.npz")


@pytest.mark.parametrize("name", ["layout_origin", "layout_skeleton"])
def test_oversized_json_layout_is_rejected_before_decompression(tmp_path, name):
    mf.save_tokens(mf.tokenize(SONG), path := tmp_path / "song.json")
    encoded = base64.b64encode(zlib.compress(bytes(BOMB_BYTES), 1)).decode()
    path.write_text(json.dumps(json.loads(path.read_text()) | {name: [encoded]}))
    with assert_low_peak_memory(), pytest.raises(mf.TokenError, match="layout"):
        mf.load_tokens(path)


def test_shard_with_more_rows_than_declared_is_rejected(tmp_path):
    (tmp_path / "song.mid").write_bytes(SONG)
    manifest = build_dataset(tmp_path / "song.mid", tmp_path / "set")
    table = pq.read_table(shard := tmp_path / "set" / "train" / "part-00000.parquet")
    zeros = pa.ListArray.from_arrays([0, BOMB_BYTES], np.zeros(BOMB_BYTES, np.uint8))
    pq.write_table(table.drop_columns("event").append_column("event", zeros), shard)
    del manifest["sha256"]
    (tmp_path / "set" / "manifest.json").write_text(json.dumps(manifest | {"format_version": 1}))
    with pytest.raises(DatasetError, match="more rows than its stated length"):
        open_corpus(tmp_path / "set")
