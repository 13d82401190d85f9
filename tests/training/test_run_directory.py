"""Run directories preserve earlier models and user files, and reject damaged checkpoints."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
from corpus_pieces import read_tree, write_tree
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.utils.tensorboard import SummaryWriter

import midifaithful as mf
from midifaithful.errors import OutputError, TrainingError
from midifaithful.tokens.transforms import shift_velocity, transpose
from midifaithful.training import evaluate, generate, train
from midifaithful.training.checkpoint import load_checkpoint
from midifaithful.training.metrics import read_metrics
from midifaithful.training.trainer import Trainer

VERSION_1 = Path(__file__).with_name("checkpoint-v1.safetensors")


@pytest.fixture
def run(tmp_path, trained):
    return shutil.copytree(trained, tmp_path / "run")


def force_out_of_memory(monkeypatch):
    monkeypatch.setattr(Trainer, "_compute_loss", lambda *_: torch.empty(2**60))


def copy_with_transform(music, directory, splits, change):
    shutil.copytree(music.parent / "midi", directory)
    for file in (file for split in splits for file in (directory / split).iterdir()):
        file.write_bytes(mf.detokenize(change(mf.tokenize(file))))
    return directory


def test_failed_forced_run_preserves_the_earlier_run(run, music, small, monkeypatch):
    before = read_tree(run)
    force_out_of_memory(monkeypatch)
    with pytest.raises(TrainingError, match="out of memory"):
        train(music, run, force=True, steps=2, **small)
    assert read_tree(run) == before


def test_forced_run_replaces_the_earlier_run_after_validation(run, music, small):
    before = read_tree(run)
    with pytest.raises(KeyboardInterrupt):
        train(
            music,
            run,
            force=True,
            steps=9,
            report=lambda *_: os.kill(os.getpid(), signal.SIGINT),
            **small,
        )
    assert read_tree(run).items() >= before.items()
    assert train(music, run, resume=True).steps == 9
    assert (load_checkpoint(run).progress.step, read_metrics(run)[-1]["step"]) == (9, 9)
    (event_file,) = (run / "tensorboard").iterdir()
    assert event_file.read_bytes() not in before.values()
    assert b"validation/" in event_file.read_bytes()
    assert "steps = 9" in (run / "settings.toml").read_text()
    assert not any(run.glob(".*"))


def test_untrained_weights_are_never_sampled(tmp_path, music, small, monkeypatch):
    force_out_of_memory(monkeypatch)
    with pytest.raises(TrainingError):
        train(music, tmp_path, steps=2, **small)
    with pytest.raises(TrainingError, match="stopped before it saved any training"):
        generate(tmp_path)


@pytest.mark.parametrize("as_config", [True, False])
def test_force_keeps_other_experiments_and_the_users_settings(run, music, small, as_config):
    for directory in (run / "tensorboard", run / "tensorboard" / "other"):
        with SummaryWriter(directory, filename_suffix=".mine") as writer:
            writer.add_scalar("accuracy", 1)
    (run / "settings.toml").write_text("seed = 3  # My best so far.\n")
    user_files = {
        name: data for name, data in read_tree(run).items() if name.endswith((".mine", ".toml"))
    }
    train(
        music,
        run,
        force=True,
        config=run / "settings.toml" if as_config else None,
        steps=1,
        **small,
    )
    train(music, run, resume=True, steps=2)
    assert (len(user_files), read_tree(run).items() >= user_files.items()) == (3, True)
    assert "steps = 2" in (run / "settings-used.toml").read_text()


def test_recorded_settings_are_not_replaced_while_they_are_the_config(run, music):
    before = (run / "settings.toml").read_text()
    train(music, run, force=True, config=run / "settings.toml", steps=1)
    assert (run / "settings.toml").read_text() == before


@pytest.mark.parametrize("name", ["best.safetensors", "metrics.jsonl", "loss.png"])
def test_force_refuses_to_replace_another_programs_file(tmp_path, music, small, name):
    write_tree(tmp_path, {name: b"mine"})
    with pytest.raises(OutputError, match="mf did not write it"):
        train(music, tmp_path, force=True, steps=1, **small)
    assert read_tree(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize("subdirectory", ["run", "train/runs/first", ""])
def test_run_directory_inside_a_dataset_is_rejected(tmp_path, music, run_mf, subdirectory):
    dataset = shutil.copytree(music, tmp_path / "dataset")
    paths_before = set(dataset.rglob("*"))
    result = run_mf("train", dataset, "-o", dataset / subdirectory, "--steps", 1, "--force")
    assert result.status == 1
    assert f"is inside the dataset {dataset}" in result.err
    assert set(dataset.rglob("*")) == paths_before


def test_fine_tuning_never_overwrites_the_pretrained_model(run, music):
    with pytest.raises(OutputError, match="is the source"):
        train(music, run, init=run, force=True, steps=1)


@pytest.mark.parametrize("second_options", [{}, {"force": True}, {"resume": True}])
def test_concurrent_training_in_one_directory_is_rejected(tmp_path, music, small, second_options):
    def start_second_run(*_):
        with pytest.raises(OutputError, match="another command"):
            train(music, tmp_path, steps=1, **second_options, **small)

    assert train(music, tmp_path, steps=2, report=start_second_run, **small).steps == 2


def test_stale_temporary_files_do_not_block_resuming(tmp_path, music, small):
    write_tree(tmp_path, {".mf-draft-0123456789ab.safetensors": b"half", ".mf-lock": b""})
    assert train(music, tmp_path, resume=True, steps=1, **small).steps == 1
    assert not any(tmp_path.glob(".*"))


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize(
    "change", [lambda tokens: transpose(tokens, 2), lambda tokens: shift_velocity(tokens, -9)]
)
def test_resume_rejects_changed_pitches_or_velocities(tmp_path, run, music, split, change):
    with pytest.raises(TrainingError, match="is not the music"):
        train(
            copy_with_transform(music, tmp_path / "midi", [split], change),
            run,
            resume=True,
            steps=201,
        )


def test_format_1_run_resumes_only_on_its_original_data(tmp_path, music, write_random_music):
    run = write_tree(
        tmp_path / "run",
        dict.fromkeys(("best.safetensors", "last.safetensors"), VERSION_1.read_bytes()),
    )
    stored = load_checkpoint(VERSION_1).progress
    transposed = copy_with_transform(
        music, tmp_path / "transposed", ["train"], lambda tokens: transpose(tokens, 2)
    )
    for other in (transposed, write_random_music(tmp_path / "other", {"train": 30}, seed=1)):
        with pytest.raises(TrainingError, match="is not the music"):
            train(other, run, resume=True)
    for extra_steps in (1, 2):
        result = train(music, run, resume=True, steps=stored.step + extra_steps, learning_rate=1e-9)
        assert result.steps == stored.step + extra_steps
        assert result.best_bits == pytest.approx(stored.best_bits, abs=0.01)


def test_a_loaded_checkpoint_no_longer_maps_its_file(run):
    checkpoint = load_checkpoint(run / "last.safetensors")
    assert checkpoint.optimizer_state
    assert str(run) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize(("version", "fill"), [(1, os.urandom), (2, os.urandom), (2, bytes)])
def test_corrupted_weights_give_a_one_line_error(run, music, run_mf, version, fill):
    best = run / "best.safetensors"
    original = (best if version == 2 else VERSION_1).read_bytes()
    for offset in range(len(original) // 10, len(original) - 4096, len(original) // 10):
        best.write_bytes(original[:offset] + fill(4096) + original[offset + 4096 :])
        if best.read_bytes() != original:
            result = run_mf("eval", run, music, "--json")
            assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
            assert "best.safetensors: is damaged" in result.err


@pytest.mark.parametrize(
    ("section", "change"),
    [
        ("progress", {"step": "9"}),
        ("progress", {"best_bits": [1]}),
        ("settings", {"width": None}),
        ("settings", {"width": 8192, "layers": 96}),
    ],
)
def test_checkpoint_with_invalid_metadata_is_rejected(tmp_path, music, section, change):
    with safe_open(VERSION_1, "pt") as file:
        metadata = json.loads(file.metadata()["midifaithful"])
    metadata[section] |= change
    save_file(load_file(VERSION_1), tmp_path / "invalid", {"midifaithful": json.dumps(metadata)})
    with pytest.raises(TrainingError, match="invalid: "):
        evaluate(tmp_path / "invalid", music)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require Unicode file names")
def test_commands_work_in_a_directory_whose_name_is_not_utf8(run_mf, tmp_path, write_random_music):
    directory = tmp_path / os.fsdecode(b"caf\xe9")
    midi = write_random_music(directory / "midi", {"train": 3, "validation": 1, "test": 1})
    dataset, run, ids = directory / "dataset", directory / "run", directory / "ids"
    for arguments in (
        ("tokenize", midi, "-o", dataset),
        ("train", dataset, "-o", run, "--steps", 1, "--layers", 1, "--width", 16, "--batch", 1),
        ("train", dataset, "-o", run, "--steps", 2, "--resume"),
        ("eval", run, dataset),
        ("generate", run, "-o", directory / "new.mid", "--bars", 1),
        ("ids", dataset, "-o", ids, "--merges-to", 5400),
        ("detokenize", ids, "-o", directory / "windows"),
    ):
        result = run_mf(*arguments)
        assert result.status == 0, (arguments, result.err)


def test_a_format_2_run_resumes_without_controls(tmp_path):
    shutil.copytree(Path(__file__).with_name("run-v2"), tmp_path / "run")
    demo = Path(__file__).parents[2] / "data" / "demo"
    assert train(demo, tmp_path / "run", resume=True, steps=22).steps == 22
    assert not load_checkpoint(tmp_path / "run").settings.controls
