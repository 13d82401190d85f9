"""Every Python call treats numpy scalars and arrays like Python numbers and lists."""

from pathlib import Path

import numpy as np
import pytest
from tunes import make_tunes

import midifaithful as mf
from midifaithful.corpus.loader import WindowDataset, evaluation_batches
from midifaithful.corpus.packing import PackedSplit
from midifaithful.corpus.slicing import slice_dataset
from midifaithful.corpus.synth import Synthesizer
from midifaithful.corpus.synth_sets import write_synthetic
from midifaithful.errors import SettingsError
from midifaithful.render.audio import save_wav
from midifaithful.studies.compare.study import compare
from midifaithful.studies.intervals.study import study_intervals
from midifaithful.tokens.state import state_at
from midifaithful.tokens.transforms import Augmentation, shift_velocity, stretch, transpose
from midifaithful.training import evaluate, generate, train

SONG = Path(__file__).parent.parent / "data" / "demo" / "song.mid"
MODEL = Path(__file__).parent / "training" / "checkpoint-v1.safetensors"


def load_song():
    return mf.tokenize(SONG)


def save_and_read(save, path, *arguments, **options):
    save(*arguments, path, **options)
    return path.read_bytes()


# Each call takes a constructor for integers, a constructor for lists, and an output path.
CALLS = {
    "transpose": lambda scalar, array, out: transpose(load_song(), scalar(2)).stack(),
    "shift_velocity": lambda scalar, array, out: shift_velocity(load_song(), scalar(100)).stack(),
    "stretch": lambda scalar, array, out: stretch(load_song(), scalar(2)).stack(),
    "state_at": lambda scalar, array, out: state_at(load_song(), scalar(250)),
    "save_tokens": lambda scalar, array, out: save_and_read(
        mf.save_tokens, out.with_suffix(".json"), mf.Tokens.from_stack([], scalar(96))
    ),
    "save_wav": lambda scalar, array, out: save_and_read(
        save_wav, out, load_song(), start_seconds=scalar(1), end_seconds=scalar(2)
    ),
    "slice": lambda scalar, array, out: slice_dataset(
        SONG, out, length=scalar(200), stride=scalar(100)
    ),
    "synth": lambda scalar, array, out: write_synthetic(
        "scales", out, pieces=scalar(3), seed=scalar(1)
    ),
    "pieces": lambda scalar, array, out: (
        Synthesizer("scales", notes=scalar(200)).pieces(scalar(2), scalar(1))[1].stack()
    ),
    "windows": lambda scalar, array, out: (
        WindowDataset(
            [load_song()],
            length=scalar(200),
            batch_size=scalar(2),
            seed=scalar(1),
            world_size=scalar(2),
            augmentation=Augmentation(scalar(3), 0, scalar(4)),
        )
        .batch(scalar(200))["rows"]
        .numpy()
    ),
    "evaluation": lambda scalar, array, out: [
        batch["scored"].numpy()
        for batch in evaluation_batches(
            PackedSplit([load_song()]), scalar(200), scalar(2), stride=scalar(100)
        )
    ],
    "train": lambda scalar, array, out: (
        train(
            "synth:scales",
            out,
            steps=scalar(1),
            width=scalar(16),
            layers=scalar(1),
            context=scalar(16),
            seed=scalar(1),
            augment=scalar(0) > 0,
        ).best_bits
    ),
    "evaluate": lambda scalar, array, out: (
        evaluate(MODEL, SONG, about_events=scalar(200)).bits_per_event
    ),
    "generate": lambda scalar, array, out: generate(
        MODEL,
        events=scalar(9),
        samples=scalar(2),
        seed=scalar(1),
        temperature=scalar(1),
        pitches=array([50, 70]),
        instruments=array([0, 33]),
    )[1].stack(),
    "compare": lambda scalar, array, out: (
        compare(SONG.parent, files=scalar(2), peers=[], seed=scalar(1))
        .results[0]
        .positions_per_note
    ),
    "intervals": lambda scalar, array, out: study_intervals(
        np.array(make_tunes(2)), contexts=array([2]), best=True, folds=scalar(2), seed=scalar(1)
    ).to_dict(),
}


@pytest.mark.parametrize("name", CALLS)
def test_numpy_arguments_give_the_same_results_as_python_values(tmp_path, name):
    actual = CALLS[name](np.uint8, lambda values: np.array(values, np.uint8), tmp_path / "a")
    np.testing.assert_equal(actual, CALLS[name](int, list, tmp_path / "b"))


@pytest.mark.parametrize("name", sorted(CALLS.keys() - {"train"}))
def test_a_string_for_a_number_raises_a_package_error(tmp_path, name):
    with pytest.raises(mf.MidiFaithfulError, match=r"number|integer"):
        CALLS[name](str, list, tmp_path / "a")


def test_a_prompt_may_be_a_path_bytes_or_tokens(tmp_path):
    data = SONG.read_bytes()
    prompts = SONG, data, np.frombuffer(data, np.uint8), load_song()
    first, *others = (generate(MODEL, prompt=p, prompt_seconds=1, events=3)[0] for p in prompts)
    assert all(np.array_equal(other.stack(), first.stack()) for other in others)
    with pytest.raises(SettingsError, match="a path or bytes, not list"):
        generate(MODEL, prompt=[[0, 60, 80, 0, 0, 0]])
