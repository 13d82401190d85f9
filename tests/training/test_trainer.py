import itertools
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from midifaithful.corpus.parallel import map_prefetched
from midifaithful.errors import OutputError, SettingsError, TrainingError
from midifaithful.training import evaluate, train
from midifaithful.training.checkpoint import load_checkpoint
from midifaithful.training.metrics import read_metrics
from midifaithful.training.optimizers import orthogonalize_matrices
from midifaithful.training.settings import read_options
from midifaithful.training.trainer import Trainer


def call_at_step(number, action):
    """Return a progress callback that calls `action` after step `number`."""
    calls = iter(range(1, 10**6))
    return lambda *_: next(calls) == number and action()


def raise_error():
    raise ZeroDivisionError


def read_untimed_metrics(run):
    timing_keys = ("seconds", "events_per_second")
    return [
        {key: value for key, value in record.items() if key not in timing_keys}
        for record in read_metrics(run)
    ]


@pytest.fixture(scope="module")
def resumable_options(small):
    return small | {"steps": 30, "dropout": 0.1, "accumulate": 2, "validate_every": 15}


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory, music, resumable_options):
    run = tmp_path_factory.mktemp("uninterrupted_run")
    train(music, run, **resumable_options)
    return run


@pytest.mark.parametrize(
    ("action", "stop", "saved_step"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGINT), KeyboardInterrupt, 24),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), SystemExit, 24),
        (raise_error, ZeroDivisionError, 17),
    ],
    ids=["ctrl-c", "sigterm", "crash"],
)
def test_resumed_run_equals_uninterrupted_run(
    tmp_path, music, resumable_options, uninterrupted_run, action, stop, saved_step
):
    with pytest.raises(stop):
        train(music, tmp_path, report=call_at_step(23, action), **resumable_options)
    assert load_checkpoint(tmp_path / "last.safetensors").progress.step == saved_step
    assert train(music, tmp_path, resume=True).steps == 30
    for name in ("last.safetensors", "best.safetensors"):
        resumed, expected = load_file(tmp_path / name), load_file(uninterrupted_run / name)
        torch.testing.assert_close(resumed, expected, rtol=0, atol=0)
    assert read_untimed_metrics(tmp_path) == read_untimed_metrics(uninterrupted_run)


def test_run_writes_plot_events_settings_and_best_checkpoint(trained):
    assert (trained / "loss.png").read_bytes().startswith(b"\x89PNG")
    events = EventAccumulator(str(trained / "tensorboard")).Reload()
    logged = [record for record in read_metrics(trained) if record["split"] == "validation"]
    assert [(event.step, round(event.value, 4)) for event in events.Scalars("validation/tick")] == [
        (record["step"], record["fields"]["tick"]) for record in logged
    ]
    assert read_options(trained / "settings.toml")["view"] == "notes"
    records = [record for record in read_metrics(trained) if record["split"] == "validation"]
    best = min(records, key=lambda record: record["bits_per_event"])
    assert (len(records), load_checkpoint(trained).progress.step) == (6 + 3, best["step"])


def test_small_corpus_is_validated_early_under_a_long_budget(tmp_path, music, small):
    with pytest.raises(ZeroDivisionError):
        train(
            music,
            tmp_path,
            minutes=600,
            report=call_at_step(7, raise_error),
            **small | {"batch": 64},
        )
    assert [record["step"] for record in read_metrics(tmp_path) if record["split"] != "train"] == [
        3,
        5,
    ]


def test_recorded_settings_reproduce_the_run(tmp_path, music, uninterrupted_run):
    train(music, tmp_path, config=uninterrupted_run / "settings.toml")
    assert read_untimed_metrics(tmp_path) == read_untimed_metrics(uninterrupted_run)


def test_resume_takes_a_longer_budget_but_no_other_model_or_music(
    tmp_path, music, uninterrupted_run
):
    run = shutil.copytree(uninterrupted_run, tmp_path / "run")
    with pytest.raises(SettingsError, match=r"width is 32, but .* was started with 16"):
        train(music, run, resume=True, width=32)
    with pytest.raises(TrainingError, match="is not the music"):
        train("synth:scales", run, resume=True)
    assert train(music, run, resume=True, steps=32).steps == 32


def test_nonempty_directory_requires_force_and_keeps_user_files(tmp_path, music, small):
    (tmp_path / "notes.txt").write_text("mine")
    for resume in (False, True):
        with pytest.raises(OutputError, match="is not empty"):
            train(music, tmp_path, steps=1, resume=resume, **small)
    train(music, tmp_path, steps=1, force=True, **small)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_fine_tuning_inherits_weights_and_known_music(tmp_path, music, trained):
    midi = tmp_path / "midi"
    shutil.copytree(music.parent / "midi" / "test", midi / "train")
    shutil.copytree(music.parent / "midi" / "train", midi / "validation")
    result = train(midi, tmp_path / "run", init=trained, steps=1, batch=2, learning_rate=1e-9)
    assert result.best_bits is None  # Every validation piece was trained on before.
    tuned = evaluate(tmp_path / "run", music, "train")
    assert tuned.seen_in_training == 30
    assert tuned.bits_per_event == pytest.approx(evaluate(trained, music, "train").bits_per_event)


def test_single_file_trains_with_a_warning_about_validation(tmp_path, music, run_mf):
    song = music.parent / "midi" / "train" / "0.mid"
    result = run_mf(
        "train", song, "-o", tmp_path, "--steps", 2, "--width", 16, "--batch", 1, "--json"
    )
    assert result.json()["best_bits"] is None
    assert "No piece is left for validation" in result.err


def test_a_silent_validation_piece_does_not_stop_training(tmp_path, music, cases, small):
    shutil.copytree(music.parent / "midi" / "test", tmp_path / "midi" / "train")
    (tmp_path / "midi" / "validation").mkdir()
    shutil.copy(cases / "no_notes.mid", tmp_path / "midi" / "validation")
    result = train(tmp_path / "midi", tmp_path / "run", view="notes", steps=1, **small)
    assert (result.steps, result.best_bits) == (1, None)


def test_loss_weights_change_learning_but_not_the_bits_reported(tmp_path, music, small):
    def train_one_step(name, **options):
        train(music, tmp_path / name, steps=1, learning_rate=0.1, view="full", **small, **options)
        return read_untimed_metrics(tmp_path / name)

    plain, weighted = (
        train_one_step("plain"),
        train_one_step("weighted", loss_weights={"tick": 0, "data1": 5}),
    )
    assert weighted[0] == plain[0]
    assert weighted[1] != plain[1]


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (lambda loss: loss * torch.nan, "no longer finite .* --learning-rate below"),
        (lambda loss: torch.empty(2**60), "out of memory; halve --batch"),
    ],
)
def test_a_fault_stops_with_advice_and_an_intact_checkpoint(
    tmp_path, music, small, monkeypatch, fault, advice
):
    compute_loss = Trainer._compute_loss

    batch_indexes = itertools.count()

    def compute_faulty_loss(self, inputs):
        loss = compute_loss(self, inputs)
        return fault(loss) if next(batch_indexes) == 9 else loss

    monkeypatch.setattr(Trainer, "_compute_loss", compute_faulty_loss)
    with pytest.raises(TrainingError, match=advice):
        train(music, tmp_path, steps=12, validate_every=5, **small)
    monkeypatch.setattr(Trainer, "_compute_loss", compute_loss)
    assert load_checkpoint(tmp_path / "last.safetensors").progress.step == 5
    assert train(music, tmp_path, resume=True, batch=2, accumulate=2).best_bits < 30


def test_budgets_in_events_and_minutes(tmp_path, small):
    by_events = train("synth:rhythm-only", tmp_path / "events", events=500, **small)
    assert (by_events.steps, by_events.events) == (3, 384)
    assert not load_checkpoint(tmp_path / "events").settings.augment
    assert train("synth:rhythm-only", tmp_path / "time", minutes=0.001, **small).seconds >= 0.06


def test_two_processes_match_gradient_accumulation(tmp_path, music, small):
    options = small | {"steps": 3, "precision": "float32"}
    flags = [f"--{name}={value}" for name, value in options.items()]
    launch = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    command = ["midifaithful.cli", "train", music, "-o", tmp_path / "two", "--accumulate=2", *flags]
    process = subprocess.run(
        [sys.executable, "-m", *launch, "-m", *command, "--json"],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    single_process = train(music, tmp_path / "one", accumulate=4, **options)
    two_processes = json.loads(process.stdout.splitlines()[-1])  # Some builds of gloo print too.
    assert two_processes["events"] == single_process.events
    assert two_processes["best_bits"] == pytest.approx(single_process.best_bits, abs=1e-4)


def test_newer_or_damaged_checkpoint_error_names_the_file(tmp_path, trained):
    save_file({}, tmp_path / "newer", {"midifaithful": '{"format_version": 4}'})
    save_file({"weight": torch.zeros(1)}, tmp_path / "foreign")
    (tmp_path / "cut").write_bytes((trained / "best.safetensors").read_bytes()[:-9])
    causes = {"newer": "version 4", "foreign": "not a check", "cut": "damaged", "no": "no such run"}
    for name, cause in causes.items():
        with pytest.raises(TrainingError, match=f"{name}: .*{cause}"):
            load_checkpoint(tmp_path / name)


@pytest.mark.parametrize("shape", [(3, 8, 32), (3, 32, 8)])
def test_orthogonalization_keeps_singular_vectors_and_equalizes_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    values = left.mT @ orthogonalize_matrices(matrices) @ right.mT
    torch.testing.assert_close(values, torch.eye(8).expand(3, 8, 8), atol=0.35, rtol=0)


def test_prefetched_batches_keep_their_order():
    batches = map_prefetched(str, itertools.count(5), 4)
    assert [next(batches) for _ in range(6)] == ["5", "6", "7", "8", "9", "10"]
