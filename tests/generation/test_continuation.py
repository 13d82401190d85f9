import io
import shutil
from pathlib import Path

import mido
import numpy as np
import pytest
import torch

import midifaithful as mf
from midifaithful.distributions import Contin
from midifaithful.errors import SettingsError
from midifaithful.generation.request import Request
from midifaithful.generation.rows.constraints import RowConstraints
from midifaithful.generation.rows.sampler import RowSampler
from midifaithful.generation.token_sampler import TokenSampler
from midifaithful.model.music import MusicModel
from midifaithful.model.rows.features import FIELD_ORDER
from midifaithful.model.rows.tracker import RowTracker
from midifaithful.tokens.repairs import make_playable
from midifaithful.tokens.row_columns import CHANNEL, DATA1, DATA2, DELTA_TICKS, EVENT, INSTRUMENT
from midifaithful.tokens.state import advance_state
from midifaithful.tokens.views import VIEWS
from midifaithful.training import generate, train
from midifaithful.training.checkpoint import Checkpoint, RunProgress, load_checkpoint
from midifaithful.training.settings import complete_settings


def save_untrained_model(directory, small, **options):
    """Save a model with random weights, which tries every value that the constraints allow."""
    settings = complete_settings(small | options, torch.device("cpu"), 1)
    torch.manual_seed(0)
    sample = torch.randint(2**40, (999, 6)) % torch.tensor([12, 128, 128, 16, 256, 64])
    model = MusicModel(settings, None if settings.view == "bars" else sample)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    Checkpoint(model, settings, RunProgress(), []).save(directory / "best.safetensors")
    return directory


def read_playable_notes(piece):
    """Return the note-ons that mido reads, asserting that each key and pedal is released once."""
    held_keys, pedals, notes = set(), {}, []
    for message in mido.MidiFile(file=io.BytesIO(mf.detokenize(piece))):
        if message.type == "note_on" and message.velocity:
            assert (message.channel, message.note) not in held_keys
            held_keys.add((message.channel, message.note))
            notes.append(message)
        elif message.type in ("note_on", "note_off"):
            held_keys.remove((message.channel, message.note))
        elif message.type == "control_change" and message.control in (64, 66, 67):
            pedals[message.channel, message.control] = message.value
    assert not held_keys
    assert not any(pedals.values())
    return notes


@pytest.mark.parametrize(
    "options",
    [{"view": view} for view in VIEWS] + [{"preset": "paper"}, {"tick_head": "mixture"}],
    ids=str,
)
def test_untrained_model_generates_playable_midi(tmp_path, small, options):
    pieces = generate(
        save_untrained_model(tmp_path, small, **options), events=80, samples=6, top_p=1
    )
    assert min(map(len, pieces)) > 70
    assert sum(len(read_playable_notes(piece)) for piece in pieces) > 20


@pytest.mark.parametrize(("tick", "min_notes", "min_seconds"), [(0, 4, 1.5), (9, 1, 1)])
def test_model_biased_to_controllers_cannot_stall(tmp_path, small, tick, min_notes, min_seconds):
    settings = complete_settings(small, torch.device("cpu"), 1)
    model = MusicModel(settings, torch.tensor([[5, 101, 0, 0, 0, tick]]).repeat(50_000, 1))
    Checkpoint(model, settings, RunProgress(), []).save(tmp_path / "best.safetensors")
    (piece,) = generate(tmp_path, events=520, top_p=0.5)
    assert len(read_playable_notes(piece)) >= min_notes
    assert piece.duration() >= min_seconds


def test_pitch_and_instrument_constraints_hold(tmp_path, small):
    run = save_untrained_model(tmp_path, small)
    pieces = generate(run, events=100, samples=16, top_p=1, pitches=(60, 64), instruments=[40, 128])
    rows = np.concatenate([piece.stack() for piece in pieces])
    notes = rows[rows[:, EVENT] == mf.Event.NOTE_ON]
    assert set(notes[:, INSTRUMENT]) == {40, 128}
    assert set(notes[notes[:, INSTRUMENT] == 40, DATA1]) == set(range(60, 65))
    assert set(notes[notes[:, INSTRUMENT] == 128, CHANNEL] % 16) == {9}


def test_unprompted_sample_uses_the_tempo_and_parts_of_a_primer(tmp_path, small):
    header = [[7, 3, 0, 0, 0, 0], [6, 40, 0, 2, 40, 0], [6, 33, 0, 5, 33, 0]]
    notes = [[0, 60, 80, 2, 40, 0], [1, 60, 0, 2, 40, 480]] * 20
    (tmp_path / "song.mid").write_bytes(mf.detokenize(mf.Tokens.from_stack(header + notes)))
    train(tmp_path / "song.mid", tmp_path / "run", steps=1, view="full", **small)
    (piece,) = generate(tmp_path / "run", events=60, temperature=5)
    assert sorted(piece.stack()[:4].tolist()) == sorted([*header, notes[0]])
    assert set(piece.channel[piece.event == mf.Event.NOTE_ON]) <= {2, 5, 9}
    (piece,) = generate(tmp_path / "run", events=20, pitches=(70, 80), instruments=[40])
    notes = piece.stack()[piece.event == mf.Event.NOTE_ON]
    assert (notes[:, DATA1].min() >= 70, set(notes[:, INSTRUMENT])) == (True, {40})


def test_make_playable_keeps_legato_and_releases_stuck_notes_and_pedals():
    on, off, pedal = [0, 60, 80, 0, 0], [1, 60, 0, 0, 0], [5, 64, 100, 0, 0]
    rows = [[*off, 0], [*on, 0], [*on, 5], [*off, 0], [*off, 5], [*on, 0], [*pedal, 500]]
    assert make_playable(np.array(rows), ppq=10)[:, [EVENT, DATA2, DELTA_TICKS]].tolist() == [
        *([0, 80, 0], [1, 0, 5], [0, 80, 0], [1, 0, 5]),
        *([0, 80, 0], [1, 0, 500], [5, 100, 0], [5, 0, 5], [11, 0, 0]),
    ]


class RecordingSampler(TokenSampler):
    """Records the log-probability of each sampled value."""

    def sample(self, logits, allowed=None):
        sampled = super().sample(logits, allowed)
        if allowed is not None:
            self.log_probs.append(logits.log_softmax(-1)[0, 0, sampled[0, 0]])
        return sampled

    def sample_ticks(self, distribution):
        sampled = super().sample_ticks(distribution)
        self.log_probs.append(distribution.log_prob(torch.from_numpy(sampled))[0, 0])
        return sampled


@pytest.mark.parametrize("options", [{}, {"preset": "paper", "tick_head": "chained"}], ids=str)
def test_cached_log_probs_match_an_uncached_pass_across_a_window_slide(tmp_path, small, options):
    model = load_checkpoint(save_untrained_model(tmp_path, small, **options)).model
    token_sampler = RecordingSampler(1, 0.9, np.random.default_rng(0))
    constraints = RowConstraints(model.view, token_sampler, Request())
    token_sampler.log_probs = []
    sampler = RowSampler(model, np.empty((0, 6), np.int64), Request())
    rows = np.concatenate([sampler.sample_next_rows(constraints) for _ in range(48)])
    cached = torch.stack(token_sampler.log_probs).view(48, 6)[
        :, [FIELD_ORDER.index(name) for name in mf.FIELDS]
    ]
    for start, new in ((0, 1), (16, 32)):  # The tick of row 0 is clamped after sampling.
        state = advance_state(model.view.get_initial_state(), rows[:start])[None]
        window = rows[None, start : start + 32]
        features = RowTracker(state, np.ones(state.shape[:2], bool), model.view.ppq).advance(window)
        nats = model(torch.from_numpy(window), torch.from_numpy(features))[0]
        torch.testing.assert_close(cached[new : start + 32], -nats[new - start :])


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1, 1, [0.1, 0.6, 0.3]),
        (0.5, 1, [1 / 46, 36 / 46, 9 / 46]),
        (1, 0.8, [0, 2 / 3, 1 / 3]),
        (0, 1, [0, 1, 0]),
    ],
)
def test_temperature_and_top_p_give_the_expected_frequencies(temperature, top_p, expected):
    logits = torch.tensor([0.1, 0.6, 0.3]).log().expand(20_000, 3)
    sampled = TokenSampler(temperature, top_p, np.random.default_rng(0)).sample(logits)
    assert np.bincount(sampled, minlength=3) / 20_000 == pytest.approx(expected, abs=0.01)


def test_temperature_applies_to_a_head_without_enumerable_support():
    torch.manual_seed(0)
    ticks = Contin(torch.full((3000, 1), 50.0), torch.tensor(0.8))
    sampled = TokenSampler(0.5, 1, np.random.default_rng(0)).sample_ticks(ticks)
    squared = Contin(torch.tensor(50.0), torch.tensor(0.64))
    assert sampled.var() == pytest.approx(squared.variance.item(), rel=0.15)


def test_prompt_is_preserved_and_continued_for_the_requested_seconds(trained, music):
    song = music.parent / "midi" / "test" / "0.mid"
    prompt = mf.tokenize(song)[:-1]
    (piece,) = generate(trained, prompt=song, seconds=8)
    assert np.array_equal(piece.stack()[: len(prompt)], prompt.stack())
    assert piece.duration() - prompt.duration() == pytest.approx(8, abs=0.5)
    assert {note.note for note in read_playable_notes(piece)[100:]} <= set(range(60, 68))


def test_continuation_starts_after_the_closing_rest(trained):
    loop = mf.tokenize(Path(__file__).parent.parent / "tokens/cases/loop_with_closing_rest.mid")
    (piece,) = generate(trained, prompt=loop, seconds=3)
    assert 8 <= piece.notes().start[len(loop.notes())] < 9


def test_loaded_model_outlives_its_file_and_scores_as_eval_does(tmp_path, trained, music):
    song = music.parent / "midi" / "test" / "0.mid"
    state = torch.random.get_rng_state()
    model = mf.load_model(shutil.copy(trained / "best.safetensors", tmp_path))
    (tmp_path / "best.safetensors").unlink()
    assert len(model.generate(events=10, samples=2)) == 2
    assert model.score(song).bits_per_note == pytest.approx(
        mf.evaluate(trained, song).bits_per_note
    )
    assert torch.equal(state, torch.random.get_rng_state())


def test_seed_determines_the_sample(trained):
    first, again, other = (generate(trained, events=20, seed=seed)[0].stack() for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    "options",
    [{"events": 0}, {"events": 1, "seconds": 1}, {"top_p": float("nan")}, {"pitches": (70, 60)}],
)
def test_invalid_options_raise_settings_error(trained, options):
    with pytest.raises(SettingsError):
        generate(trained, **options)


def test_generate_command_numbers_samples_and_does_not_overwrite(tmp_path, trained, run_mf):
    command = ["generate", trained, "-o", tmp_path / "new.mid", "--events", 10, "--samples", 2]
    assert run_mf(*command).status == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new-1.mid", "new-2.mid"]
    assert "already exists" in run_mf(*command).err
