import shutil
from pathlib import Path

import mido
import pytest

import midifaithful as mf
from midifaithful.corpus.slicing import slice_dataset
from midifaithful.distributions import HEADS
from midifaithful.errors import MidiFaithfulError
from midifaithful.training import evaluate, train


def test_bits_approach_the_entropy_of_random_music_from_above(trained, music, run_mf):
    report = run_mf("eval", trained, music, "--json").json()
    assert (report["events"], report["seen_in_training"]) == (10 * 200, 0)
    assert 4 < report["bits_per_note"] < 4.2
    assert list(report["fields"]) == list(mf.FIELDS)
    assert sum(report["fields"].values()) == pytest.approx(report["bits_per_event"])
    assert report["fields"]["channel"] + report["fields"]["instrument"] < 1e-3
    files = (music.parent / "midi" / "validation").iterdir()
    seconds = sum(mido.MidiFile(file).length for file in files)
    assert report["bits_per_second"] * seconds == pytest.approx(report["bits_per_event"] * 2000)


@pytest.mark.parametrize("head", HEADS)
def test_no_tick_head_of_the_paper_preset_scores_below_the_entropy(tmp_path, music, small, head):
    train(music, tmp_path, preset="paper", tick_head=head, steps=25, learning_rate=0.03, **small)
    fields = evaluate(tmp_path, music).fields
    assert 0.5 < fields["tick"] < 9
    assert 1.5 < fields["data1"] < 3.5


def test_version_1_checkpoint_gives_unchanged_bits(music):
    stored = Path(__file__).with_name("checkpoint-v1.safetensors")
    result = evaluate(stored, music, "test")
    assert result.bits_per_event == pytest.approx(2.6344, abs=1e-3)
    assert (result.view, evaluate(stored, music, "train").seen_in_training) == ("full", 30)


def test_sliced_dataset_scores_the_same_as_its_source(tmp_path, trained, music):
    slice_dataset(music, tmp_path / "notes", length=50, stride=20, view="notes")
    assert evaluate(trained, tmp_path / "notes") == evaluate(trained, music)
    slice_dataset(music, tmp_path / "pedal", view="pedal")
    with pytest.raises(MidiFaithfulError, match="view"):
        evaluate(trained, tmp_path / "pedal")


def test_transposed_training_piece_counts_as_seen(tmp_path, trained, music, run_mf):
    directory = shutil.copytree(music.parent / "midi" / "test", tmp_path / "test")
    tokens = mf.tokenize(music.parent / "midi" / "train" / "3.mid")
    tokens.data1[tokens.event <= mf.Event.NOTE_OFF] += 5
    (directory / "new.mid").write_bytes(mf.detokenize(tokens))
    result = run_mf("eval", trained, tmp_path, "--json")
    assert (result.json()["split"], result.json()["seen_in_training"]) == ("test", 1)
    assert "trained on 1 of the 3 pieces" in result.err


def test_several_runs_give_their_single_results_in_one_table(trained, music, run_mf):
    version_1 = Path(__file__).with_name("checkpoint-v1.safetensors")
    runs = [trained, version_1, "starter"]
    expected = [
        {"run": str(run), **run_mf("eval", run, music, "--split", "test", "--json").json()}
        for run in runs
    ]
    assert run_mf("eval", *runs, music, "--split", "test", "--json").json() == {"runs": expected}
    result = run_mf("eval", *runs, music, "--split", "test")
    for line, report in zip(result.out.splitlines()[2:], expected, strict=True):
        assert line.startswith(report["run"])
        assert f"{report['bits_per_note']:.3f}" in line.split()
    assert "not comparable" in result.err
    assert "not comparable" not in run_mf("eval", *runs[1:], music, "--split", "test").err


def test_several_runs_share_a_split_and_accept_several_sources(trained, music, run_mf):
    files = [music.parent / "midi" / "train" / f"{index}.mid" for index in range(10)]
    assert run_mf("eval", "starter", *files, "--json").json()["split"] == "all"
    first, second = run_mf("eval", "starter", trained, *files, "--json").json()["runs"]
    assert first["split"] == second["split"] == "validation"
    assert first["pieces"] == second["pieces"] == second["seen_in_training"]


def test_plain_files_are_all_scored_unless_the_run_trained_on_one(tmp_path, trained, music, run_mf):
    source = music.parent / "midi"
    shutil.copytree(source / "validation", tmp_path, dirs_exist_ok=True)
    assert (
        "all splits, notes view: 10 pieces, 2,000 events" in run_mf("eval", trained, tmp_path).out
    )
    assert evaluate(trained, tmp_path).bits_per_event == pytest.approx(
        evaluate(trained, music, "validation").bits_per_event
    )
    shutil.copy(source / "train" / "3.mid", tmp_path / "seen.mid")
    assert evaluate(trained, tmp_path).split == "validation"
    result = evaluate(trained, tmp_path, "all")
    assert (result.pieces, result.seen_in_training) == (11, 1)
