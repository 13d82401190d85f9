import numpy as np
import pytest
from songs import make_song_file

import midifaithful as mf
from midifaithful.training.training_data import open_training_data


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Return a dataset of random melodies, 3 bits per note, labelled with their register."""
    directory = tmp_path_factory.mktemp("labelled")
    rng = np.random.default_rng(0)
    table = ["file,split,register,weight"]
    for number in range(60):
        pitches = rng.integers(8, size=48) + (40, 80)[number % 2]
        (directory / f"{number}.mid").write_bytes(
            make_song_file([(4 * index, 4, pitch, 0) for index, pitch in enumerate(pitches)])
        )
        split = "train" if number < 50 else "validation"
        table.append(f"{number}.mid,{split},{('low', 'high')[number % 2]},{1 + 8 * (number % 2)}")
    (directory / "metadata.csv").write_text("\n".join(table))
    mf.build_dataset(
        directory, dataset := tmp_path_factory.mktemp("dataset"), directory / "metadata.csv"
    )
    return dataset


@pytest.fixture(scope="module")
def run(tmp_path_factory, labelled, small):
    directory = tmp_path_factory.mktemp("run")
    mf.train(
        labelled,
        directory,
        labels="register",
        steps=200,
        augment=False,
        learning_rate=0.02,
        **small,
    )
    return directory


@pytest.mark.parametrize("strength", [1, 2])
@pytest.mark.parametrize(("value", "is_high"), [("low", False), ("high", True)])
def test_samples_follow_a_register_label(run, value, is_high, strength):
    options = {"labels": {"register": value}, "label_strength": strength}
    pieces = mf.load_model(run).generate(bars=2, samples=20, **options)
    assert sum((np.median(piece.notes().pitch) > 64) == is_high for piece in pieces) >= 18


def test_samples_follow_a_note_length_label(tmp_path, small):
    rng = np.random.default_rng(0)
    table = ["file,note_length"]
    for number, length in enumerate([2, 8] * 10):
        pitches = rng.integers(55, 75, 128 // length)
        notes = [(length * index, length, pitch, 0) for index, pitch in enumerate(pitches)]
        (tmp_path / f"{number}.mid").write_bytes(make_song_file(notes))
        table.append(f"{number}.mid,{length}")
    (tmp_path / "note_length.csv").write_text("\n".join(table))
    mf.build_dataset(
        tmp_path, dataset := tmp_path.with_suffix(".dataset"), tmp_path / "note_length.csv"
    )
    mf.train(
        dataset, tmp_path / "run", labels="note_length", steps=300, learning_rate=0.02, **small
    )
    for length in (2, 8):
        pieces = mf.load_model(tmp_path / "run").generate(
            bars=2, samples=20, labels={"note_length": length}
        )
        assert sum((len(piece.notes()) > 8) == (length == 2) for piece in pieces) >= 18


def test_unconditioned_samples_cover_both_label_values(run):
    pieces = mf.load_model(run).generate(bars=2, samples=20)
    assert 3 <= sum(np.median(piece.notes().pitch) > 64 for piece in pieces) <= 17


def test_bars_view_approaches_a_known_entropy_from_above(run, labelled):
    result = mf.evaluate(run, labelled)
    assert (result.view, result.labels) == ("bars", ["register"])
    assert result.events == sum(mf.open_corpus(labelled).split("validation").lengths)
    assert 3 < result.bits_per_note < 3.6


def test_errors_list_the_valid_label_values_and_columns(run, labelled, tmp_path, run_mf):
    result = run_mf("generate", run, "-o", tmp_path / "new.mid", "--label", "register=middle")
    assert (result.status, "low, high" in result.err) == (1, True)
    result = run_mf("train", labelled, "-o", tmp_path / "run", "--labels", "composer")
    assert (result.status, "register" in result.err) == (1, True)


def test_fine_tuning_keeps_old_labels_and_learns_new_ones(run, labelled, tmp_path):
    mf.train(labelled, tmp_path, init=run, labels=["weight"], steps=1, batch=2)
    mf.train(labelled, tmp_path, resume=True, steps=2)
    assert mf.load_model(tmp_path).labels == {"register": ["low", "high"], "weight": ["1", "9"]}


def test_weights_set_the_sampling_frequency_of_pieces(labelled):
    train = open_training_data(
        labelled, "bars", label_columns=["register"], weight_column="weight"
    ).train
    sampled = train.find_pieces(np.arange(train.positions))
    assert np.mean(
        [train.metadata[piece]["register"] == "high" for piece in sampled]
    ) == pytest.approx(0.9, abs=0.01)
