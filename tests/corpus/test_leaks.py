"""File names, weak links and groups as protection against songs that cross splits."""

import unicodedata
from collections import Counter

import datasets
import numpy as np
import pytest
from corpus_pieces import get_split_paths, make_groove_files, read_tree, write_tree
from songs import make_song_file

import midifaithful as mf
from midifaithful.corpus.songs.titles import match_titles


def build_splits(directory, files, **options):
    manifest = mf.build_dataset(write_tree(directory / "midi", files), directory / "set", **options)
    return get_split_paths(mf.open_corpus(directory / "set")), manifest


@pytest.mark.parametrize(
    "paths",
    [
        ["a/Help.mid", "a/Help.1.mid", "a/Help (2).mid", "a/HELP.kar", "a/Help.1 - Copy.mid"],
        ["Help.1.mid", "Help.2.mid"],
        ["Café.mid", "Cafe\u0301_v2.mid"],
        ["Mambo No.5.mid", "Mambo No.5.1.mid"],
        ["Dove vai....mid", "Dove vai....1.mid"],
        ["1999.mid", "1999.1.mid"],
        ["夜曲.mid", "夜曲(1).mid"],
        ["POP909/007/007.mid", "POP909/007/versions/007-v1.mid"],
        ["Help.mid", *(f"Help.{number}.mid" for number in range(1, 17))],
    ],
)
def test_numbered_copies_of_a_title_are_versions(paths):
    assert match_titles(paths) == ([(0, index) for index in range(1, len(paths))], [])


@pytest.mark.parametrize(
    "paths",
    [
        ["track01.mid", "track01 (2).mid", "track02.mid", "Track.mid", "Track.1.mid"],
        ["a/midi_score.mid", "a/midi_score.1.mid", "b/midi_score.mid"],
        ["Abba/Intro.mid", "Queen/Intro.mid", "Queen/Intro (2).mid"],
        ["1.mid", "1.1.mid", "1.2.mid", "001.mid", "001 (2).mid"],
        ["Haydn Symphony No.5.mid", "Haydn Symphony No.6.mid", "Mozart K.1.mid", "Mozart K.2.mid"],
        ["Chopin Op.10.1.mid", "Chopin Op.10.2.mid", "Chopin Op.9.mid"],
        [f"waltz-{number:02d}.mid" for number in range(1, 13)],
        [f"Goldberg ({number}).mid" for number in range(1, 7)],
        ["Goldberg.mid", *(f"Goldberg.{number}.mid" for number in range(1, 31))],
        ["s1/1_funk_80_beat_4-4.mid", "s1/2_funk_80_beat_4-4.mid", "s2/1_funk_80_beat_4-4.mid"],
        ["data/aa/000001_0.mid", "data/aa/000002_0.mid"],
        [f"{number}/accompaniment.mid" for number in range(9)],
    ],
)
def test_generic_names_and_series_match_nothing(paths):
    assert match_titles(paths) == ([], [])


def test_versions_by_name_share_a_song_and_namesakes_stay_in_train(tmp_path):
    titles = [f"Blue {first}{second}" for first in "abcdef" for second in "ghijk"]
    versions = [f"a/{title}{suffix}.mid" for title in titles for suffix in ("", ".1", " (2)")]
    namesakes = [f"{artist}/Red {title}.mid" for title in titles for artist in "bc"]
    splits, manifest = build_splits(tmp_path, make_groove_files(versions + namesakes))
    assert manifest["songs"] == 30 + 60
    assert len({(path[:9], splits[path]) for path in versions}) == 30
    assert {splits[path] for path in versions} == {"train", "validation", "test"}
    assert {splits[path] for path in namesakes} == {"train"}
    reloaded = mf.open_corpus(mf.open_corpus(tmp_path / "set").to_datasets())
    assert len(set(reloaded.load_table()["song"])) == 90


def test_songs_that_share_a_passage_are_replaced_in_held_out_splits(tmp_path):
    files = make_groove_files(f"{number}.mid" for number in range(60))
    random = np.random.default_rng(0)
    for pair in range(12):
        passage = random.integers(48, 84, 24)
        for member in "ab":
            pitches = np.concatenate((passage, random.integers(48, 84, 200)))
            notes = np.array([(step, 1, pitch, 0) for step, pitch in enumerate(pitches)])
            files[f"linked/{pair}{member}.mid"] = make_song_file(notes)
    splits, manifest = build_splits(tmp_path, files, split="60,20,20")
    assert manifest["songs"] == len(files)
    assert {split for path, split in splits.items() if "linked" in path} == {"train"}
    assert Counter(splits.values())["train"] == pytest.approx(0.6 * len(files), abs=9)


def test_linked_songs_are_held_out_and_reported_if_there_are_no_others(tmp_path):
    names = [f"{artist}/Red {letter}.mid" for letter in "abcdefghijklmnopqrst" for artist in "ab"]
    splits, _ = build_splits(tmp_path, make_groove_files(names))
    held_out_count = len(names) - Counter(splits.values())["train"]
    assert held_out_count >= 4
    assert f"{held_out_count} are held out although" in (tmp_path / "set/README.md").read_text()


def test_group_by_ignores_case_unicode_form_and_whitespace(tmp_path):
    titles = {}
    for number in range(20):
        title = f"Café Song {number}"
        spellings = [title, title.upper(), unicodedata.normalize("NFD", title)]
        spellings += [title.replace(" ", space) for space in ("\u00a0", "  ", "\u3000")]
        titles |= {f"{number}-{index}.mid": spelling for index, spelling in enumerate(spellings)}
    table = tmp_path / "titles.csv"
    table.write_text("file,title\n" + "\n".join(map(",".join, titles.items())), encoding="utf-8")
    splits, _ = build_splits(tmp_path, make_groove_files(titles), metadata=table, group_by="Title")
    assert len({(path.split("-")[0], split) for path, split in splits.items()}) == 20
    assert Counter(splits.values()) == {"train": 96, "validation": 12, "test": 12}


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([40, 25, 9, 7, 5, 4, 3, 2, 2, 1, 1, 1], [80, 10, 10]), ([30, 20], [60, 40, 0])],
)
def test_uneven_groups_approach_the_shares_and_report_the_result(tmp_path, run_mf, sizes, expected):
    names = [f"{group}/x{index}.mid" for group, size in enumerate(sizes) for index in range(size)]
    source = write_tree(tmp_path / "midi", make_groove_files(names))
    result = run_mf("tokenize", source, "-o", tmp_path / "set", "--group-by", "folder")
    counts = Counter(get_split_paths(mf.open_corpus(tmp_path / "set")).values())
    shares = [100 * counts[split] // len(names) for split in ("train", "validation", "test")]
    assert shares == pytest.approx(expected, abs=2)
    summary = "drawn {}/{}/{} (80/10/10 was requested)".format(*shares)
    assert summary in " ".join(result.out.split())


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("leaks")
    names = [f"{split}/{n}.mid" for split in ("train", "validation", "test") for n in range(4)]
    build_splits(directory, make_groove_files(names))
    return directory / "set"


@pytest.mark.parametrize("command", ["tokenize", "filter", "slice", "ids", "detokenize"])
def test_output_inside_a_dataset_is_rejected(dataset, run_mf, command):
    before = read_tree(dataset)
    result = run_mf(command, dataset, "-o", dataset / "new" / "nested", "--force")
    assert result.status != 0
    assert "is inside the dataset" in result.err
    assert read_tree(dataset) == before


@pytest.mark.parametrize(
    ("specification", "expected"),
    [
        ("test[:50%]", {"test": 2}),
        ("validation[:1]+validation[-2:]", {"validation": 3}),
        ("test+validation[:1]", {"validation": 5}),
        ("train+validation", {"train": 8}),
    ],
)
def test_slice_of_a_loaded_split_keeps_its_split(dataset, specification, expected):
    cache_directory = str(dataset.parent / "cache")
    loaded = datasets.load_dataset(str(dataset), split=specification, cache_dir=cache_directory)
    assert {name: len(split) for name, split in mf.open_corpus(loaded).splits.items()} == expected
