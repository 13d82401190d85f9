"""Directory names as labels, and stratified splits."""

from collections import Counter

import numpy as np
import pytest
from corpus_pieces import make_groove_files, write_tree

import midifaithful as mf
from midifaithful.corpus.splits.selection import count_classes, select_stratified_groups


def build_records(directory, files, **options):
    mf.build_dataset(write_tree(directory / "midi", files), directory / "set", **options)
    return {record.path: record for record in mf.open_corpus(directory / "set").records()}


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ("composer", {"Bach/x/a.mid": ["Bach"], "Satie/b.mid": ["Satie"], "c.mid": [""]}),
        ("composer", {"v1/all/Bach/a.mid": ["Bach"], "v1/all/Satie/b.mid": ["Satie"]}),
        ("composer", {"train/Bach/a.mid": ["Bach"], "test/Bach/b.mid": ["Bach"]}),
        ("composer", {"Bach/train/a.mid": ["Bach"], "Satie/c.mid": ["Satie"]}),
        ("composer,form", {"Bach/Air/a.mid": ["Bach", "Air"], "Bach/b.mid": ["Bach", ""]}),
        (["_", "form"], {"Bach/Air/a.mid": ["Air"], "Satie/Waltz/b.mid": ["Waltz"]}),
        ("year", {"2004/a.mid": [2004], "2006/b.mid": [2006]}),
    ],
)
def test_labels_come_from_the_levels_below_roots_and_splits(tmp_path, levels, expected):
    build_records(tmp_path, make_groove_files(expected), directory_labels=levels)
    corpus = mf.open_corpus(tmp_path / "set")
    assert {r.path: [*corpus.get_metadata(r).values()] for r in corpus.records()} == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"directory_labels": "a,b"}, "has 1 levels"),
        ({"directory_labels": "a,A"}, "different column name"),
        ({"directory_labels": ""}, "different column name"),
        ({"directory_labels": "Mood"}, "the metadata has a column 'Mood'"),
        ({"stratify_by": "composer"}, "choose from folder, file, mood, key, meter"),
        ({"stratify_by": "file"}, "3 of 3 pieces have a value that no other has"),
        ({"stratify_by": "mood", "group_by": "Mood"}, "cannot both group and stratify"),
    ],
)
def test_unusable_label_and_stratify_options_are_rejected(tmp_path, options, message):
    (tmp_path / "table.csv").write_text("file,mood\nx.mid,sad\ny.mid,sad\nz.mid,calm\n")
    files = make_groove_files(["a/x.mid", "a/y.mid", "b/z.mid"])
    with pytest.raises(mf.MidiFaithfulError, match=message):
        build_records(tmp_path, files, metadata=tmp_path / "table.csv", **options)
    assert not (tmp_path / "set").exists()


def test_each_class_gets_the_shares_and_versions_stay_together(tmp_path, run_mf):
    song_counts = {"Bach": 30, "Satie": 10, "Ravel": 5, "Berg": 1}
    songs = [f"{name}/{name} {index}th" for name, n in song_counts.items() for index in range(n)]
    names = [f"{song}{suffix}.mid" for song in songs for suffix in ("", " (2)")]
    source = write_tree(tmp_path / "midi", make_groove_files(names))
    options = "--directory-labels", "composer", "--stratify-by", "composer", "--split", "60,20,20"
    assert (
        "stratified by `composer`"
        in run_mf("tokenize", source, "-o", tmp_path / "set", *options).out
    )
    records = list(mf.open_corpus(tmp_path / "set").records())
    assert len({(r.path.replace(" (2)", ""), r.split) for r in records}) == len(songs)
    counts = Counter((record.columns["composer"], record.split) for record in records)
    assert {
        name: [counts[name, split] for split in ("train", "validation", "test")]
        for name in song_counts
    } == {"Bach": [36, 12, 12], "Satie": [12, 4, 4], "Ravel": [6, 2, 2], "Berg": [2, 0, 0]}


def test_stratifying_by_meter_applies_to_the_undeclared_pieces(tmp_path, caplog):
    files = make_groove_files([*(f"{index}.mid" for index in range(16)), "test/a.mid"])
    for name in list(files)[:4]:
        rows = np.vstack(
            ([mf.Event.TIME_SIGNATURE, 3, 2, 0, 0, 0], mf.tokenize(files[name]).stack())
        )
        files[name] = mf.detokenize(mf.Tokens.from_stack(rows))
    records = build_records(tmp_path, files, stratify_by="Meter", split="50,25,25").values()
    assert Counter((record.split, record.columns["meter"]) for record in records) == {
        ("train", "4/4"): 9,
        ("train", "3/4"): 3,
        ("validation", "4/4"): 3,
        ("validation", "3/4"): 1,
        ("test", "4/4"): 1,
    }
    assert "1 pieces keep the splits" in caplog.text


def test_rare_classes_fill_the_share_together_and_stay_in_train():
    class_ids = np.arange(100).repeat(3)
    groups = np.arange(300)
    counts = count_classes(class_ids, groups, np.ones(300, bool))
    selected = select_stratified_groups(groups, counts, np.zeros(300, bool), 0.1)
    assert len(selected) == len(set(class_ids[selected])) == 30


@pytest.mark.parametrize("seed", range(5))
def test_groups_of_mixed_classes_give_each_class_its_share(seed):
    random = np.random.default_rng(seed)
    groups = random.integers(400, size=1000)
    class_ids = np.where(random.random(1000) < 0.8, groups % 7 % 4, random.integers(4, size=1000))
    counts = count_classes(class_ids, groups, np.ones(400, bool))
    selected = select_stratified_groups(np.unique(groups), counts, np.zeros(400, bool), 0.2)
    shares = np.bincount(class_ids, np.isin(groups, selected)) / np.bincount(class_ids)
    assert shares == pytest.approx([0.2] * 4, abs=0.04)
