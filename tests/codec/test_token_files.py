import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from midi_bytes import make_midi_bytes

import midifaithful as mf
from midifaithful.tokens.row_columns import CHANNEL, DATA1, DELTA_TICKS

STORED = Path(__file__).parent / "stored"
SONG = make_midi_bytes("00 FF 03 01 61  00 90 3C 40  10 3C 00")


@pytest.fixture
def json_path(tmp_path):
    mf.save_tokens(mf.tokenize(SONG), tmp_path / "song.json")
    return tmp_path / "song.json"


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("suffix", [".npz", ".JSON"])
def test_token_files_are_lossless(cases, tmp_path, suffix):
    for source in [*cases.glob("odd/[!d]*"), cases / "riff_rmid.rmi", cases / "no_notes.mid"]:
        tokens, path = mf.tokenize(source), tmp_path / (source.stem + suffix)
        mf.save_tokens(tokens, path, bits=True)
        loaded = mf.load_tokens(path)
        assert (mf.detokenize(loaded), loaded.repairs) == (source.read_bytes(), tokens.repairs)


@pytest.mark.parametrize("suffix", [".npz", ".json"])
@pytest.mark.parametrize("count", [0, 1, 70_000])
def test_tokens_without_layout_round_trip(tmp_path, suffix, count):
    rows = np.random.default_rng(0).integers(0, [12, 128, 128, 256, 256, 2**32], (count, 6))
    mf.save_tokens(mf.Tokens.from_stack(rows, ppq=7), tmp_path / f"rows{suffix}", bits=True)
    loaded = mf.load_tokens(tmp_path / f"rows{suffix}")
    assert (loaded.stack().tolist(), loaded.ppq, loaded.layout) == (rows.tolist(), 7, None)


@pytest.mark.parametrize("name", ["version1.npz", "version1.json"])
def test_files_of_every_released_version_load_losslessly(name):
    assert mf.detokenize(mf.load_tokens(STORED / name)) == (STORED / "source.mid").read_bytes()


def test_npz_opens_with_plain_numpy_and_can_be_edited_there(tmp_path):
    mf.save_tokens(mf.tokenize(SONG), tmp_path / "song.npz", bits=True)
    arrays = dict(np.load(tmp_path / "song.npz"))
    assert arrays["events"].tolist() == [[0, 60, 64, 0, 0, 0], [1, 60, 0, 0, 0, 16], [11] + [0] * 5]
    assert arrays["tick_bits"][1].tolist() == [0] * 27 + [1, 0, 0, 0, 0]
    arrays["events"][:2, DATA1] += 2
    np.savez(tmp_path / "song.npz", **arrays)
    assert mf.detokenize(mf.load_tokens(tmp_path / "song.npz")) == SONG.replace(b"\x3c", b"\x3e")
    arrays["events"][1, DELTA_TICKS] = 17
    np.savez(tmp_path / "song.npz", **arrays)
    with pytest.raises(mf.TokenError, match="row 1: tick is 17 but `tick_bits` encodes 16"):
        mf.load_tokens(tmp_path / "song.npz")


@pytest.mark.parametrize("order", "CF")
def test_bad_value_far_into_an_npz_names_its_row(tmp_path, order):
    rows = np.zeros((50_000, 6), int, order=order)
    rows[44_444, CHANNEL] = 256
    np.savez(tmp_path / "long.npz", events=rows, ppq=96, format_version=1)
    with pytest.raises(mf.TokenError, match="row 44444: channel is 256"):
        mf.load_tokens(tmp_path / "long.npz")


def test_npz_with_a_pickle_a_false_shape_or_truncation_is_rejected(tmp_path):
    np.savez(tmp_path / "pickle.npz", events=np.array([print]), ppq=1, format_version=1)
    false_header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        false_header, {"shape": (10**8, 6), "fortran_order": False, "descr": "<i8"}
    )
    with zipfile.ZipFile(tmp_path / "shape.npz", "w") as archive:
        archive.writestr("events.npy", false_header.getvalue())
    (tmp_path / "cut.npz").write_bytes((STORED / "version1.npz").read_bytes()[:-40])
    for name in ("pickle", "shape", "cut"):
        with pytest.raises(mf.TokenError, match=rf"{name}\.npz: "):
            mf.load_tokens(tmp_path / f"{name}.npz")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_loads_after_reformatting_and_reencoding(json_path, encoding):
    replace_text(json_path, "    [0, 60, 64, 0, 0, 0],\n", "\t[0, 60, 99.0, 0, 0, 0],\n")
    json_path.write_text(json_path.read_text(), encoding, newline="\r\n")
    assert mf.detokenize(mf.load_tokens(json_path)) == SONG.replace(b"\x40", b"\x63")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[1, 60, 0,", "[1, 160, 0,", "row 1: data1 is 160"),
        ("[1, 60, 0,", "[1, 60.5, 0,", "row 1: data1 is 60.5"),
        ("[1, 60, 0,", "[1, 60, true,", "row 1: data2 is True"),
        ("[1, 60, 0,", '[1, "C4", 0,', "row 1: data1 is 'C4'"),
        ("[1, 60, 0,", "[1, 60,", "row 1 must be six numbers"),
        ("0, 16]", f"0, {10**30}]", "row 1: tick is 1000"),
        ("0, 16],", "0, 16]", "line 8"),
        ('"ppq": 480', '"ppq": 0', "ppq is 0"),
        ('"ppq": 480', '"ppq": 480, "ppq": 96', "`ppq` is given twice"),
        ('"format_version": 1', '"format_version": 2', "format version is 2"),
        ('"data1", "data2"', '"data2", "data1"', "`fields` must be"),
        ('"layout_skeleton": [\n    "e', '"layout_skeleton": [\n    "A', "layout is damaged"),
    ],
)
def test_invalid_json_edit_names_its_cause(json_path, old, new, message):
    replace_text(json_path, old, new)
    with pytest.raises(mf.TokenError, match=rf"song\.json: .*{message}"):
        mf.load_tokens(json_path)


def test_removed_row_requires_rows_only(json_path, run_mf):
    replace_text(json_path, "    [1, 60, 0, 0, 0, 16],\n", "")
    output_path = json_path.with_name("out.mid")
    failure = run_mf("detokenize", json_path, "-o", output_path)
    assert (failure.status, output_path.exists()) == (1, False)
    assert "no longer fits" in failure.err
    assert "--rows-only" in failure.err
    assert run_mf("detokenize", json_path, "-o", output_path, "--rows-only").status == 0
    assert mf.tokenize(output_path).stack().tolist() == json.loads(json_path.read_text())["events"]


def test_commands_round_trip_and_overwrite_only_with_force(tmp_path, run_mf):
    song, tokens = tmp_path / "Song.KAR", tmp_path / "song.npz"
    song.write_bytes(SONG)
    assert run_mf("tokenize", song, "-o", tokens, "--json").json()["events"] == 3
    song.write_bytes(b"precious")
    assert "--force" in run_mf("detokenize", tokens, "-o", song).err
    assert song.read_bytes() == b"precious"
    assert run_mf("detokenize", tokens, "-o", song, "--force").status == 0
    assert (song.read_bytes(), len(list(tmp_path.iterdir()))) == (SONG, 2)
