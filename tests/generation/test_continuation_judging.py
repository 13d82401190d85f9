import numpy as np
import pytest
from songs import START, make_song, make_song_file

import midifaithful as mf
from midifaithful.generation.inference import TrainedModel
from midifaithful.training.known_music import KnownMusic

BAR_TICKS = 1920
LENGTHS = {"prompt_bars": 2, "bars": 2}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Six validation songs, a second copy of one, a song that is too short, and one to train on."""
    directory = tmp_path_factory.mktemp("songs")
    songs = {f"validation/{seed}.mid": make_song(seed, 6) for seed in range(6)}
    songs["validation/copy.mid"] = make_song(0, 6)
    songs["validation/short.mid"] = make_song(6, 3)
    songs["train/other.mid"] = make_song(7, 6)
    for name, notes in songs.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(make_song_file(notes))
    return directory


class ReplayingModel(TrainedModel):
    """Continues a song with its own bars, or with silence, and records the options."""

    def __init__(self, is_silent=False):
        self.is_silent, self.calls = is_silent, []
        self.known_music = KnownMusic()

    def generate(self, *, prompt, **options):
        self.calls.append(options)
        bar_count = options["prompt_bars"] + (0 if self.is_silent else options["bars"])
        return [
            prompt.edit(
                remove=(prompt.absolute_ticks() >= bar_count * BAR_TICKS)
                & (prompt.event <= mf.Event.NOTE_OFF)
            )
        ]


def test_true_continuations_score_as_real_music(corpus):
    model = ReplayingModel()
    result = mf.judge_continuations(model, corpus, seed=7, temperature=0.5, **LENGTHS)
    assert len(result.paths) == 6
    assert not {"validation/short.mid", "train/other.mid"} & set(result.paths)
    assert model.calls == [LENGTHS | {"seed": seed, "temperature": 0.5} for seed in range(7, 13)]
    assert result.note_ratio == 1
    assert result.auc == pytest.approx(0.5, abs=0.1)
    assert {row.distance for row in result.features.values()} == {0}


def test_only_the_bars_after_the_prompt_are_measured(corpus):
    result = mf.judge_continuations(ReplayingModel(is_silent=True), corpus, **LENGTHS)
    assert (result.note_ratio, result.features["density"].src, result.auc) == (0, 0, 1)
    note_counts = [np.isin(make_song(seed, 6)[:, START] // 16, (2, 3)).sum() for seed in range(6)]
    assert result.features["density"].reference == pytest.approx(np.mean(note_counts) / 4)


def test_command_saves_continuations_that_keep_the_prompt(corpus, tmp_path, run_mf):
    options = "--songs", 1, "--prompt-bars", 2, "--bars", 1, "--png", tmp_path / "plot.png"
    result = run_mf(
        "judge", corpus, "--model", "starter", *options, "-o", tmp_path / "new", "--json"
    ).json()
    (saved_path,) = (tmp_path / "new").iterdir()
    saved, real = (mf.tokenize(path).notes() for path in (saved_path, corpus / result["paths"][0]))
    saved_bars, real_bars = ((notes.start_tick + 20) // BAR_TICKS for notes in (saved, real))
    assert saved.pitch[saved_bars < 2].tolist() == real.pitch[real_bars < 2].tolist()
    assert result["note_ratio"] == (saved_bars == 2).sum() / (real_bars == 2).sum()
    assert {"new_bars", "clashes", "rhythm_vs_prompt"} <= result["features"].keys()
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_songs_that_a_run_was_trained_on_are_not_continued(corpus, tmp_path, small):
    mf.train(corpus, tmp_path / "run", steps=1, **small)
    with pytest.raises(mf.DatasetError, match="no unseen songs"):
        mf.judge_continuations(tmp_path / "run", corpus, split="train", **LENGTHS)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ((), "give a REFERENCE"),
        (("--songs", 3), "--songs needs --model"),
        (("--model", "starter", "--songs", 0), "songs is 0"),
        (("--model", "starter"), "24 + 16 bars"),
    ],
)
def test_invalid_options_print_the_cause(corpus, run_mf, options, cause):
    result = run_mf("judge", corpus, *options)
    assert result.status == 1
    assert cause in result.err
