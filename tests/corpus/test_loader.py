import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import midifaithful as mf
from midifaithful.corpus.loader import WindowDataset, evaluation_batches
from midifaithful.corpus.packing import PackedSplit
from midifaithful.corpus.slicing import slice_dataset
from midifaithful.corpus.store import open_corpus
from midifaithful.corpus.store.shards import Record
from midifaithful.corpus.store.writer import write_dataset
from midifaithful.corpus.synth import Synthesizer
from midifaithful.errors import DatasetError, SettingsError
from midifaithful.tokens.events import END, NOTE_OFF, NOTE_ON, TEMPO
from midifaithful.tokens.row_columns import CHANNEL, DATA1, DATA2, DELTA_TICKS, EVENT
from midifaithful.tokens.state import advance_state, playable
from midifaithful.tokens.tempo import make_tempo_rows
from midifaithful.tokens.transforms import Augmentation
from midifaithful.tokens.views import VIEWS

LENGTHS = (2000, 10, 700)


def make_indexed_piece(number, length):
    """Return random rows at 1920 PPQ, with `number` as channel and their index as delta."""
    random = np.random.default_rng(number)
    event = random.choice([0, 0, 1, 1, 3, 5], length)
    data = random.integers(60, 68, (2, length))
    rows = np.column_stack((event, *data, np.full(length, number), 0 * event, np.arange(length)))
    return mf.Tokens.from_stack(rows, 1920)


PIECES = [make_indexed_piece(number, length) for number, length in enumerate(LENGTHS)]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    write_dataset((Record(piece, f"{i}.mid", "train") for i, piece in enumerate(PIECES)), directory)
    return directory


@pytest.fixture(scope="module")
def packed(dataset):
    return PackedSplit(open_corpus(dataset).split("train"))


def iter_windows(batch):
    for index, (mask, state_mask) in enumerate(
        zip(batch["mask"], batch["state_mask"], strict=True)
    ):
        yield batch["state"][index][state_mask].numpy(), batch["rows"][index][mask].numpy()


def are_batches_equal(batches, other_batches):
    pairs = zip(batches, other_batches, strict=True)
    return all(torch.equal(first[name], second[name]) for first, second in pairs for name in first)


def test_a_window_is_a_slice_of_one_piece_with_its_state(packed):
    batch = WindowDataset(packed, length=64, batch_size=600).batch(0)
    assert batch["rows"].shape == (600, 64, 6)
    for state, rows in iter_windows(batch):
        piece, offset = PIECES[rows[0, CHANNEL]].stack(), rows[0, DELTA_TICKS]
        assert len(rows) == min(64, len(piece))
        assert np.array_equal(rows, piece[offset : offset + 64])
        assert np.array_equal(
            state, advance_state(VIEWS["full"].get_initial_state(), piece[:offset])
        )
    for name, mask in (("rows", "mask"), ("state", "state_mask")):
        assert batch[name][~batch[mask]].unique(dim=0).tolist() == [[END, 0, 0, 0, 0, 0]]


def test_pieces_are_sampled_by_length_and_their_rows_uniformly(packed):
    batch = WindowDataset(packed, length=200, batch_size=6000).batch(0)
    shares = np.bincount(batch["rows"][:, 0, CHANNEL]) / 6000
    assert shares == pytest.approx(np.array(LENGTHS) / sum(LENGTHS), abs=0.02)
    row_counts = np.bincount(
        batch["rows"][batch["rows"][:, 0, CHANNEL] == 0][..., DELTA_TICKS].flatten()
    )
    assert [row_counts[0], row_counts[-1]] == pytest.approx([row_counts[1000]] * 2, rel=0.2)


@pytest.mark.parametrize("synthetic", [False, True])
def test_the_stream_is_the_same_when_resumed_sharded_or_pickled(packed, synthetic):
    def make_stream(**options):
        source = Synthesizer("scales") if synthetic else packed
        return WindowDataset(source, length=32, augmentation=Augmentation(), **options)

    expected = list(islice(make_stream(), 6))
    assert not are_batches_equal(expected[:1], expected[1:2])
    assert not are_batches_equal(expected[:1], islice(make_stream(seed=1), 1))
    assert are_batches_equal(expected[4:], islice(make_stream(start=4), 2))
    assert are_batches_equal(expected[1::2], islice(make_stream(rank=1, world_size=2), 3))
    assert are_batches_equal(expected, islice(pickle.loads(pickle.dumps(make_stream())), 6))
    assert are_batches_equal(
        expected[1:], islice(DataLoader(make_stream(start=1), batch_size=None, num_workers=2), 5)
    )


@pytest.mark.parametrize("view", ["full", "notes"])
def test_augmentation_changes_a_window_and_its_state_together(view):
    note = [[NOTE_ON, 60, 64, 0, 0, 220], [NOTE_OFF, 60, 0, 0, 0, 220]]
    piece = mf.Tokens.from_stack([*make_tempo_rows(500_000), *note * 50], 220)
    augmentation = Augmentation(semitones=2, stretch=0.2, velocity=1)
    stream = WindowDataset([piece], view, length=20, batch_size=300, augmentation=augmentation)
    changes, factors = set(), []
    for state, rows in iter_windows(stream.batch(0)):
        all_rows = np.vstack((state, rows))
        (pitch,) = set(all_rows[all_rows[:, EVENT] <= NOTE_OFF, DATA1])
        (velocity,) = set(all_rows[all_rows[:, EVENT] == NOTE_ON, DATA2])
        changes.add((pitch, velocity))
        window = playable(mf.Tokens.from_stack(rows, 1920 if view == "full" else 220), state)
        gaps = np.diff(window.seconds()[window.event == NOTE_ON])[1:]
        assert np.ptp(gaps) < 1.01 / 440
        factors.append(gaps.mean())
        assert view != "full" or (rows[rows[:, EVENT] < TEMPO, DELTA_TICKS] == 1920).all()
    assert changes == {(pitch, velocity) for pitch in range(58, 63) for velocity in (63, 64, 65)}
    assert [min(factors), max(factors)] == pytest.approx([0.8, 1.2], abs=0.01)


@pytest.mark.parametrize(("stride", "world_size"), [(None, 1), (23, 1), (40, 3)])
def test_evaluation_scores_every_row_once(packed, stride, world_size):
    scored = Counter(
        (row[CHANNEL], row[DELTA_TICKS])
        for rank in range(world_size)
        for batch in evaluation_batches(
            packed, 64, 7, stride=stride, rank=rank, world_size=world_size
        )
        for row in batch["rows"][batch["scored"]].tolist()
    )
    assert scored == Counter((i, row) for i, length in enumerate(LENGTHS) for row in range(length))


def test_overlapping_slices_load_as_the_pieces_they_came_from(dataset, tmp_path):
    slice_dataset(dataset, tmp_path, length=50, stride=20, view="notes")
    split = open_corpus(tmp_path).split("train")
    sliced, unsliced = PackedSplit(split), PackedSplit(PIECES, "notes")
    assert are_batches_equal(evaluation_batches(sliced, 64), evaluation_batches(unsliced, 64))
    assert sliced.notes == sum((piece.event == NOTE_ON).sum() for piece in PIECES)
    ends = [piece.seconds()[piece.event <= NOTE_OFF][-1] for piece in PIECES]
    assert sliced.seconds == pytest.approx(sum(ends), abs=0.01)
    with pytest.raises(DatasetError, match="notes view"):
        PackedSplit(split, "full")


def test_pieces_without_a_row_in_the_view_are_left_out():
    silent = mf.Tokens.from_stack([[END, 0, 0, 0, 0, 5]])
    assert len(PackedSplit([silent, PIECES[0], silent], "notes").lengths) == 1
    with pytest.raises(DatasetError, match="no piece has a row in the notes view"):
        PackedSplit([silent], "notes")


@pytest.mark.parametrize("setting", [{"length": 0}, {"rank": 1}, {"start": -1}, {"view": "notes"}])
def test_invalid_settings_are_named_in_the_error(packed, setting):
    with pytest.raises(SettingsError, match=next(iter(setting))):
        WindowDataset(packed, **setting)
