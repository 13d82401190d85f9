import numpy as np
import pytest

import midifaithful as mf
from midifaithful.tokens.row_columns import DATA1, DELTA_TICKS

_NOTE_ON_ROW = [mf.Event.NOTE_ON, 0, 80, 0, 0, 10]
_NOTE_OFF_ROW = [mf.Event.NOTE_OFF, 0, 0, 0, 0, 0]


@pytest.fixture(scope="session")
def small():
    """Return the options of a model that trains in a few milliseconds per step."""
    return {"layers": 1, "width": 16, "context": 32, "batch": 4, "device": "cpu"}


@pytest.fixture(scope="session")
def write_random_music():
    """Return a function that writes pieces of 100 notes, with 8 pitches and 2 lengths: 4 bits."""

    def write_pieces(directory, piece_counts, seed=0):
        rng = np.random.default_rng(seed)
        for split, count in piece_counts.items():
            (directory / split).mkdir(parents=True)
            for index in range(count):
                rows = np.tile([_NOTE_ON_ROW, _NOTE_OFF_ROW], (100, 1))
                rows[:, DATA1] = rng.integers(60, 68, 100).repeat(2)
                rows[1::2, DELTA_TICKS] = rng.choice([110, 220], 100)
                data = mf.detokenize(mf.Tokens.from_stack(rows, ppq=220))
                (directory / split / f"{index}.mid").write_bytes(data)
        return directory

    return write_pieces


@pytest.fixture(scope="session")
def music(tmp_path_factory, write_random_music):
    """Return a dataset of random pieces. Its MIDI files are in the sibling directory `midi`."""
    from midifaithful.corpus.build import build_dataset

    root = tmp_path_factory.mktemp("music")
    write_random_music(root / "midi", {"train": 30, "validation": 10, "test": 2})
    build_dataset(root / "midi", root / "dataset")
    return root / "dataset"


@pytest.fixture(scope="session")
def trained(tmp_path_factory, music, small):
    """Return the directory of a run that converged on `music`, in the notes view."""
    from midifaithful.training import train

    run = tmp_path_factory.mktemp("trained")
    train(music, run, view="notes", steps=200, augment=False, learning_rate=0.02, **small)
    return run
