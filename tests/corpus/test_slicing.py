import shutil

import mido
import numpy as np
import pytest

import midifaithful as mf
from midifaithful.corpus.slicing import compute_window_offsets, slice_dataset
from midifaithful.corpus.store import open_corpus
from midifaithful.tokens.state import state_at
from midifaithful.tokens.views import VIEWS, apply_view

NAMES = ("microtones_pedals_aftertouch.mid", "two_ports.mid", "no_notes.mid", "plain_format1.mid")


@pytest.fixture
def directory(cases, tmp_path):
    (tmp_path / "midi").mkdir()
    for name in (*NAMES, "html_error_page.mid"):
        shutil.copy(cases / name, tmp_path / "midi")
    return tmp_path / "midi"


def test_last_window_is_the_first_to_reach_the_end():
    assert [*compute_window_offsets(10, 4, 4)] == [0, 4, 8]
    assert [*compute_window_offsets(8, 4, 4)] == [0, 4]
    assert [*compute_window_offsets(9, 4, 2)] == [0, 2, 4, 6]
    assert [*compute_window_offsets(3, 4, 1)] == [0]
    assert [*compute_window_offsets(0, 4, 4)] == []


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("stride", [5, 2])
def test_windows_hold_exactly_the_views_rows_and_their_state(directory, tmp_path, view, stride):
    manifest = slice_dataset(directory, tmp_path / "out", length=5, stride=stride, view=view)
    assert [skipped["path"] for skipped in manifest["skipped"]] == ["html_error_page.mid"]
    pieces = {name: apply_view(mf.tokenize(directory / name), view) for name in NAMES}
    splits = {record.path: record.split for record in open_corpus(directory).records()}
    covered = set()
    for window in open_corpus(tmp_path / "out").records():
        piece, offset = pieces[window.path], window.columns["offset"]
        assert (window.split, window.columns["view"]) == (splits[window.path], view)
        assert np.array_equal(window.tokens.stack(), piece.stack()[offset : offset + 5])
        assert np.array_equal(window.columns["state"].reshape(-1, 6), state_at(piece, offset))
        covered |= {(window.path, offset + row) for row in range(len(window.tokens))}
    assert len(covered) == sum(map(len, pieces.values()))


def test_windows_can_be_sliced_again_but_only_in_their_view(run_mf, directory, tmp_path):
    def slice_and_read(src, name, *options):
        assert run_mf("slice", src, "-o", tmp_path / name, *options).status == 0
        return [r.tokens.stack().tolist() for r in open_corpus(tmp_path / name).records()]

    slice_and_read(directory, "first", "--view", "pedal", "--length", 4, "--stride", 3)
    again = slice_and_read(tmp_path / "first", "again", "--length", 7)
    assert again == slice_and_read(directory, "direct", "--view", "pedal", "--length", 7)
    refused = run_mf("slice", tmp_path / "first", "-o", tmp_path / "no", "--view", "notes")
    assert "pedal view" in refused.err
    assert not (tmp_path / "no").exists()


def test_decoded_window_starts_with_its_tempo_and_channel_state(run_mf, tmp_path):
    def make_control_change(number, value):
        return mido.Message("control_change", control=number, value=value)

    setup = [mido.MetaMessage("set_tempo", tempo=654_321), make_control_change(0, 8)]
    setup += [
        mido.Message("program_change", program=19),
        make_control_change(101, 0),
        make_control_change(100, 0),
    ]
    setup += [
        make_control_change(6, 12),
        make_control_change(101, 127),
        make_control_change(100, 127),
    ]
    setup += [mido.Message("pitchwheel", pitch=999), make_control_change(64, 127)]
    setup += [mido.Message("note_on", note=48)]
    expression_changes = [make_control_change(11, value).copy(time=10) for value in range(100)]
    mido.MidiFile(tracks=[mido.MidiTrack(setup + expression_changes)]).save(tmp_path / "song.mid")
    run_mf("slice", tmp_path / "song.mid", "-o", tmp_path / "windows", "--length", 50)
    assert run_mf("detokenize", tmp_path / "windows", "-o", tmp_path / "back").status == 0

    middle = sorted((tmp_path / "back").rglob("*.mid"))[1]
    played = [m.copy(time=0) for m in mido.MidiFile(middle)]
    played = [m for m in played if not m.is_meta or m.type == "set_tempo"]
    assert played[:-2] == [*setup, *(make_control_change(11, value) for value in range(37, 88))]
    assert (played[-2], played[-1].note) == (make_control_change(64, 0), 48)


def test_slices_that_would_lose_rows_or_hold_none_are_rejected(run_mf, directory, tmp_path):
    out = tmp_path / "out"
    assert "left out" in run_mf("slice", directory, "-o", out, "--length", 4, "--stride", 5).err
    assert run_mf("slice", directory / "no_notes.mid", "-o", out, "--view", "notes").status == 1
    assert not out.exists()
