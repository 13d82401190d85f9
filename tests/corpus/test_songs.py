import shutil
from collections import defaultdict
from pathlib import Path

import datasets
import numpy as np
import pytest
from corpus_pieces import get_split_paths, write_tree
from songs import (
    CHANNEL,
    LENGTH,
    PITCH,
    START,
    make_song,
    make_song_file,
    make_tokens,
    make_version,
)

import midifaithful as mf
from midifaithful.analysis.features import compute_features
from midifaithful.analysis.sketch import compute_sketch
from midifaithful.analysis.songs import cluster_songs


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    files = {}
    for seed in range(30):
        notes = make_song(seed)
        files[f"{seed}/whole.mid"] = make_song_file(notes)
        files[f"{seed}/played.mid"] = make_song_file(make_version(notes, seed, key=3), 150)
        files[f"{seed}/tune.mid"] = make_song_file(notes[notes[:, CHANNEL] == 0], 100)
        files[f"{seed}/excerpt.mid"] = make_song_file(notes[notes[:, START] >= 16 * 20])
    return write_tree(tmp_path_factory.mktemp("songs"), files)


def test_versions_share_a_song_and_split_despite_a_common_accompaniment(directory):
    corpus, seeds_by_song = mf.open_corpus(directory), defaultdict(set)
    for record in corpus.records():
        seeds_by_song[record.columns["song"], record.split].add(record.path.split("/")[0])
    assert [len(songs) for songs in seeds_by_song.values()] == [1] * 30
    assert (len(corpus.splits), corpus.manifest["songs"]) == (3, 30)


def test_song_with_hundreds_of_versions_is_one_group():
    pieces = [make_version(make_song(0), seed) for seed in range(150)] + [
        make_song(seed) for seed in range(1, 9)
    ]
    groups = cluster_songs([compute_sketch(make_tokens(notes).notes()) for notes in pieces])
    assert groups.tolist() == [0] * 150 + [*range(150, 158)]


def test_declared_leak_is_left_out_of_training_also_in_a_stored_dataset(directory, tmp_path):
    names = {"train/a": "0/whole", "train/b": "1/whole", "test/c": "0/played", "test/d": "2/whole"}
    files = {new: (directory / f"{old}.mid").read_bytes() for new, old in names.items()}
    mf.build_dataset(write_tree(tmp_path / "midi", files), tmp_path / "set")
    corpus = mf.open_corpus(tmp_path / "set")
    assert corpus.training_split().paths == ["train/b"]
    assert mf.open_corpus(corpus.to_datasets()).training_split().paths == ["train/b"]


def test_evaluation_detects_versions_of_training_songs_and_edited_card_is_kept(directory, tmp_path):
    settings = {"layers": 1, "width": 16, "context": 32, "steps": 1}
    loaded = mf.open_corpus(directory).to_datasets().filter(lambda row: "whole" in row["path"])
    mf.train(loaded, tmp_path / "run", **settings)
    assert mf.evaluate(tmp_path / "run", directory, about_events=99).seen_in_training == 0
    seen = mf.evaluate(tmp_path / "run", directory, "train", about_events=99).seen_in_training
    assert seen == 4 * len(loaded["train"])
    card = tmp_path / "run" / "README.md"
    card.write_text(edited := card.read_text().replace("(say where", "Mine. (say where"))
    mf.train(directory / "0", tmp_path / "run", force=True, **settings)
    assert card.read_text() == edited


def test_mapped_hugging_face_dataset_reopens_without_loss(directory, tmp_path):
    mf.build_dataset(directory, tmp_path / "set")
    loaded = datasets.load_dataset(str(tmp_path / "set"), cache_dir=str(tmp_path / "cache"))
    corpus = mf.open_corpus(loaded.map(lambda row: {"loud": max(row["data2"])}))
    assert get_split_paths(corpus) == get_split_paths(mf.open_corpus(directory))
    assert all(
        mf.detokenize(r.tokens) == (directory / r.path).read_bytes() for r in corpus.records()
    )
    assert list(mf.open_corpus(loaded["test"]).splits) == ["test"]
    with pytest.raises(mf.DatasetError, match="no column 'tick'"):
        mf.open_corpus(loaded.remove_columns("tick"))
    assert "How it was split" in (tmp_path / "set" / "README.md").read_text()


def test_overlap_reports_the_bars_and_transposition_of_an_inserted_excerpt(
    directory, tmp_path, run_mf
):
    host, excerpt = make_song(99), make_song(5)
    excerpt = excerpt[(excerpt[:, START] >= 16 * 10) & (excerpt[:, START] < 16 * 18)]
    excerpt[:, START] += 16 * 22
    excerpt[excerpt[:, CHANNEL] != 9, PITCH] += 1
    files = {
        "planted.mid": make_song_file(np.vstack((host, excerpt)), 140),
        "own.mid": make_song_file(make_song(98)),
    }
    files["copy.mid"] = make_song_file(make_song(7), 90)
    copy, original, planted = run_mf(
        "overlap", write_tree(tmp_path, files), directory, "--json"
    ).json()["pieces"]
    assert (copy["copied"], original["copied"]) == (1, 0)
    assert planted["copied"] == pytest.approx(len(excerpt) / (len(host) + len(excerpt)), abs=0.04)
    match = next(entry for entry in planted["matches"] if entry["reference"] == "5/whole.mid")
    assert (match["reference_bars"], match["semitones"]) == ([11, 18], 1)
    assert match["seconds"] == pytest.approx([32 * 7 / 3, 40 * 7 / 3], abs=1)


def test_features_match_known_values():
    notes = np.array([(0, 8, 60, 0), (0, 4, 67, 0), (4, 1, 36, 9), (8 + 800, 4, 48, 1)], float)
    notes[:, LENGTH] /= 0.9  # `make_tokens` shortens each note by this factor.
    assert compute_features(make_tokens(notes))._asdict() == pytest.approx(
        {"notes": 4, "seconds": 101.5, "playing_seconds": 31, "longest_gap": 100.5, "parts": 3}
        | {"drums": 0.25, "density": 4 / 31, "polyphony": 4 / 3, "grid": 1, "unreleased": 0}
        | {"lowest_pitch": 48, "highest_pitch": 67, "pitch_range": 19}
    )
    assert compute_features(make_tokens(make_song(0), 127)).grid < 0.2


def test_filter_drops_broken_pieces_and_show_lists_outliers(directory, tmp_path, run_mf):
    source = Path(shutil.copytree(directory / "0", tmp_path / "midi"))
    gap = np.vstack((make_song(1), [10**6, 1, 60, 0]))
    write_tree(
        source,
        {"gap.mid": make_song_file(gap), "mute.mid": mf.detokenize(mf.Tokens.from_stack([]))},
    )
    shown = run_mf("show", source, "--json").json()
    assert [entry["path"] for entry in shown["outliers"]] == ["gap.mid"]
    assert shown["hours"] < 0.2
    dropped = run_mf("filter", source, "-o", tmp_path / "clean", "--json").json()["dropped"]
    assert {entry["path"]: entry["cause"].split(":")[0] for entry in dropped} == {
        "gap.mid": "has a gap of minutes",
        "mute.mid": "has no notes",
    }
    assert run_mf("verify", tmp_path / "clean", "--json").json()["identical"] == 4


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (["--one-per-song"], {"whole"}),
        (["--max", "parts=1"], {"tune"}),
        (["--min", "seconds=70", "--exclude", "played*"], set()),
        (["--min", "drums=0.1", "--exclude", "*/p*", "--exclude", "whole.mid"], {"excerpt"}),
    ],
)
def test_filter_follows_its_rules_and_keeps_the_splits(directory, tmp_path, run_mf, options, kept):
    result = run_mf("filter", directory, "-o", tmp_path / "less", *options)
    if not kept:
        assert "no piece would be left" in result.err
        return
    expected = {
        p: s for p, s in get_split_paths(mf.open_corpus(directory)).items() if Path(p).stem in kept
    }
    assert get_split_paths(mf.open_corpus(tmp_path / "less")) == expected


def test_filter_takes_a_plain_list_and_a_dataset_of_format_1(directory, tmp_path):
    (tmp_path / "list.txt").write_text("3/tune.mid\n4/whole.mid\n")
    mf.filter_dataset(directory, tmp_path / "two", only=tmp_path / "list.txt")
    assert sorted(get_split_paths(mf.open_corpus(tmp_path / "two"))) == [
        "3/tune.mid",
        "4/whole.mid",
    ]
    old = Path(__file__).parent / "dataset-v1"
    mf.filter_dataset(old, tmp_path / "new", at_least={"notes": 0})
    np.testing.assert_equal(
        mf.open_corpus(tmp_path / "new").load_table(), mf.open_corpus(old).load_table()
    )
