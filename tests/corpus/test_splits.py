from collections import Counter, defaultdict

import pytest
from corpus_pieces import (
    COPY_OPTIONS,
    encode_tracks,
    get_split_paths,
    make_band,
    make_groove,
    make_groove_files,
    make_rhythm,
    make_tune,
    write_tree,
)

import midifaithful as mf
from midifaithful.corpus.sources import batches
from midifaithful.corpus.statistics import compute_dataset_statistics
from midifaithful.corpus.store import open_corpus


def split_files(directory, files):
    return get_split_paths(open_corpus(write_tree(directory, files)))


def test_transformed_copies_share_a_split(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH_FILES", 64)
    files = {
        f"{copy_name}/{make_piece.__name__}{seed}": encode_tracks(make_piece(seed), **options)
        for make_piece in (make_band, make_groove, make_tune, make_rhythm)
        for seed in range(12)
        for copy_name, options in COPY_OPTIONS.items()
    }
    splits_by_piece = defaultdict(set)
    for path, split in split_files(tmp_path, files).items():
        splits_by_piece[path.split("/")[1]].add(split)
    assert [len(splits) for splits in splits_by_piece.values()] == [1] * 48
    assert set.union(*splits_by_piece.values()) == {"train", "validation", "test"}


def test_old_pieces_keep_their_split_as_the_corpus_grows(tmp_path):
    files = make_groove_files(f"{number}.mid" for number in range(400))
    before = split_files(tmp_path, dict(list(files.items())[:100]))
    files |= {
        f"0 {n}.mid": encode_tracks(make_groove(n), **COPY_OPTIONS["everything"])
        for n in range(100)
    }
    after = split_files(tmp_path, files)
    assert before.items() <= after.items()
    counts = Counter(after.values())
    assert 25 < counts["validation"] < 80
    assert 25 < counts["test"] < 80


@pytest.mark.parametrize("seed", range(12))
def test_two_pieces_fill_train_and_validation_and_one_fills_train(tmp_path, seed):
    first = {
        "a.mid": encode_tracks(make_tune(seed)),
        "a2.mid": encode_tracks(make_tune(seed), semitones=1),
    }
    assert split_files(tmp_path, first) == {"a.mid": "train", "a2.mid": "train"}
    splits = split_files(tmp_path, {"b.mid": encode_tracks(make_groove(seed))})
    assert set(splits.values()) == {"train", "validation"}
    assert splits["a.mid"] == splits["a2.mid"]


@pytest.mark.parametrize("seed", range(6))
def test_files_without_notes_fill_no_split_and_are_no_duplicates(tmp_path, seed):
    files = {"a.mid": encode_tracks(make_tune(seed)), "b.mid": encode_tracks(make_groove(seed))}
    for number in range(20):
        files[f"{number}.mid"] = mf.detokenize(mf.Tokens.from_stack([[5, 7, number // 2, 0, 0, 0]]))
    splits = split_files(tmp_path, files)
    assert {splits["a.mid"], splits["b.mid"]} == {"train", "validation"}
    assert compute_dataset_statistics(open_corpus(tmp_path)).duplicates == []


@pytest.mark.parametrize("prefix", ["", "corpus-v1/"])
def test_directory_splits_are_kept_and_empty_splits_omitted(tmp_path, prefix):
    names = [f"{prefix}{split}/{n}.mid" for split in ("train", "Test") for n in range(15)]
    splits = split_files(tmp_path, make_groove_files(names))
    assert splits == {name: "test" if "Test/" in name else "train" for name in names}


def test_undeclared_files_join_a_declared_test_split_only_as_copies(tmp_path):
    files = make_groove_files(["test/0.mid", *(f"loose/{n}.mid" for n in range(60))])
    splits = split_files(tmp_path, files | {"copy.mid": encode_tracks(make_groove(0), ppq=96)})
    assert {path for path in splits if splits[path] == "test"} == {"test/0.mid", "copy.mid"}
    assert set(splits.values()) == {"train", "validation", "test"}


def test_declared_leak_is_kept_reported_and_not_trained_on(tmp_path, caplog):
    files = make_groove_files(["test/a.mid", "train/0.mid", "train/2.mid"])
    corpus = open_corpus(
        write_tree(tmp_path, files | {"train/1.mid": encode_tracks(make_groove(0), ppq=96)})
    )
    assert "1 pieces have a copy or another version in a held-out" in caplog.text
    assert compute_dataset_statistics(corpus).duplicates == [
        [("train", "train/1.mid"), ("test", "test/a.mid")]
    ]
    train, clean = corpus.splits["train"], corpus.training_split()
    assert len(train) == 3
    assert clean.paths == [record.path for record in clean.records()]
    assert clean.paths == ["train/0.mid", "train/2.mid"]
    assert clean[1].stack().tolist() == train[2].stack().tolist()


def test_training_split_always_excludes_test_songs(tmp_path):
    first, second = encode_tracks(make_band(0)), encode_tracks(make_band(1))
    files = {"train/a": first, "test/a": first, "train/b": second, "validation/b": second}
    assert open_corpus(write_tree(tmp_path / "some", files)).training_split().paths == ["train/b"]
    with pytest.raises(mf.MidiFaithfulError, match="every training piece has a copy in the test"):
        open_corpus(
            write_tree(tmp_path / "all", {"train/a": first, "test/a": first})
        ).training_split()
