import json
import math
import shutil
from pathlib import Path

import duckdb
import pytest
from corpus_pieces import get_split_paths, make_groove_files, write_tree

from midifaithful.corpus.build import build_dataset
from midifaithful.corpus.filtering import filter_dataset
from midifaithful.corpus.store import open_corpus
from midifaithful.errors import DatasetError

NAMES = ["a/1.mid", "a/é.mid", "b/3.MID"]
SPLITS = dict(zip(NAMES, ["test", "train", "validation"], strict=True))


def build_with_table(tmp_path, table, names=NAMES):
    (tmp_path / "table.csv").write_text(table, encoding="utf-8")
    source = write_tree(tmp_path / "midi", make_groove_files(names))
    build_dataset(source, tmp_path / "out", tmp_path / "table.csv")
    return open_corpus(tmp_path / "out")


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize(("version", "prefix"), [(1, ""), (2, "maestro-v2.0.0/"), (3, "x/y/")])
def test_maestro_table_is_found_at_any_depth(tmp_path, version, prefix, is_zipped):
    table = "canonical_composer,canonical_title,split,year,midi_filename,audio_filename,duration\n"
    for name, split in SPLITS.items():
        table += f'Dvořák,"Op. 1, {split}",{split},2004,{name},{name[:-4]}.wav,1.5\n'
    files = {**make_groove_files(NAMES), f"maestro-v{version}.0.0.csv": table.encode()}
    source = write_tree(tmp_path / "midi", {prefix + name: data for name, data in files.items()})
    corpus = open_corpus(shutil.make_archive(source, "zip", source) if is_zipped else source)
    assert get_split_paths(corpus) == {prefix + name: split for name, split in SPLITS.items()}
    cells = [corpus.splits["test"].load_column(name) for name in ("composer", "title", "year")]
    assert cells == [["Dvořák"], ["Op. 1, test"], [2004]]


@pytest.mark.parametrize(
    "table",
    [
        "file,split\na/1.mid,test\na/é.mid,train\nb/3.MID,validation\ngone.mid,test\n",
        "\ufeffMy files\n\nSet;Name\r\nTEST;1.mid\r\nTraining;e\u0301.mid\r\nval;3.mid\r\n",
        "id,path,Split\n3,.\\a\\1.mid,test\n1,midi/a/é.mid,train\n2,C:\\x\\b\\3.mid,dev\n",
        "piece\tsubset\n1\ttest\né\ttrain\n3\tvalid\n",
    ],
)
def test_csv_dialects_give_the_same_splits(tmp_path, table):
    assert get_split_paths(build_with_table(tmp_path, table)) == SPLITS


def test_row_does_not_match_an_equal_basename_in_another_directory(tmp_path):
    table = "file,split\nother/1.mid,train\nmidi/1.mid,test\n2.mid,validation\n"
    splits = get_split_paths(build_with_table(tmp_path, table, ["1.mid", "2.mid", "a/2.mid"]))
    assert splits == {"1.mid": "test", "2.mid": "validation", "a/2.mid": "train"}


def test_files_without_a_row_stay_out_of_the_declared_sets(tmp_path, caplog):
    table = "path,split,bpm,code\na/1.mid,test,90,007\nb/3.MID,validation,92.5,12\n"
    corpus = build_with_table(tmp_path, table, [*NAMES, *(f"c/{n}0.mid" for n in range(40))])
    assert [len(split) for split in corpus.splits.values()] == [41, 1, 1]
    assert "41 files have no row" in caplog.text
    test, train = (
        corpus.get_metadata(next(corpus.splits[name].records())) for name in ("test", "train")
    )
    assert test == {"table_path": "a/1.mid", "bpm": 90.0, "code": "007"}
    assert math.isnan(train["bpm"])
    assert train["code"] == ""


def test_column_whose_name_has_a_dot_is_read(tmp_path):
    corpus = build_with_table(tmp_path, "file,split,op,op.no\na/1.mid,test,x,y\n")
    assert next(corpus.splits["test"].records()).columns["op.no"] == "y"


def test_table_without_splits_adds_columns_only(tmp_path):
    corpus = build_with_table(tmp_path, "file,mood\na/1.mid,sad\na/é.mid,calm\nb/3.MID,glad\n")
    assert get_split_paths(corpus) == get_split_paths(open_corpus(tmp_path / "midi"))
    assert {r.path: r.columns["mood"] for r in corpus.records()}["a/é.mid"] == "calm"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("file,split\nx.mid,train\n", "no column names the files"),
        ("file,split\na/1.mid,holdout\n", "line 2: split is 'holdout'"),
        ("file,split\na/1.mid,test\na/1.mid,train\n", "lines 2 and 3 put a/1.mid in different"),
        ("file,split\n1.mid,test\n", "line 2: 1.mid could be a/1.mid or b/1.mid"),
    ],
)
def test_invalid_or_ambiguous_table_is_rejected(tmp_path, table, message):
    with pytest.raises(DatasetError, match=message):
        build_with_table(tmp_path, table, ["a/1.mid", "b/1.mid"])
    assert not (tmp_path / "out").exists()


def test_groove_keeps_its_official_split(corpora, tmp_path):
    rows = [line.split(",") for line in (corpora / "groove/info.csv").read_text().splitlines()]
    official = {row[7]: row[10] for row in rows if (corpora / "groove" / row[7]).exists()}
    build_dataset(corpora / "groove", tmp_path, corpora / "groove/info.csv")
    assert get_split_paths(open_corpus(tmp_path)) == official


CASES = Path(__file__).parent / "cases"


def build_case(tmp_path, source, table, **options):
    build_dataset(CASES / source, tmp_path / "out", CASES / table, **options)
    return open_corpus(tmp_path / "out")


def test_unmatched_row_is_not_validated(tmp_path):
    corpus = build_case(tmp_path, "giant", "giant.csv")
    assert [len(split) for split in corpus.splits.values()] == [3, 1, 1]


def test_files_of_several_columns_follow_their_row(tmp_path):
    rows = [line.split(",") for line in (CASES / "asap/metadata.csv").read_text().split()[1:]]
    expected = {path: row[3] for row in rows for path in row[1:3]}
    assert get_split_paths(build_case(tmp_path, "asap", "asap/metadata.csv")) == expected


def test_blank_column_name_loses_no_row(tmp_path):
    corpus = build_case(tmp_path, "tables/songs", "tables/late_notes.csv")
    assert corpus.splits["test"].paths == ["song1.mid", "song2.mid", "song3.mid"]
    assert "checked" in corpus.splits["train"].load_column("column 3")


def test_ambiguous_split_or_file_columns_are_rejected(tmp_path):
    with pytest.raises(DatasetError, match=r"'old_split' and 'new_split'.*--split-column"):
        build_case(tmp_path, "tables/songs", "tables/two_splits.csv")
    corpus = build_case(tmp_path, "tables/songs", "tables/two_splits.csv", split_column="new_split")
    assert corpus.splits["test"].load_column("old_split") == ["train", "train"]
    with pytest.raises(DatasetError, match=r"'file' and 'like'.*--file-column"):
        build_with_table(tmp_path, "file,like\na/1.mid,b/3.MID\nb/3.MID,a/1.mid\n")


def test_columns_that_would_clash_are_all_kept(tmp_path):
    corpus = build_case(tmp_path, "tables/songs", "tables/column_clash.csv")
    cells = corpus.get_metadata(next(corpus.records()))
    assert list(cells.items())[1:] == [
        *(("title", "mine"), ("canonical_title", "canon")),
        *(("table_table_length", 1), ("table_length", 2)),
    ]


RECORDS = [{"file": name, "split": split} for name, split in SPLITS.items()]


@pytest.mark.parametrize(
    "table",
    [
        json.dumps(RECORDS, indent=1),
        "\ufeff" + "\r\n".join(map(json.dumps, RECORDS)),
        json.dumps({"version": 1, "data": RECORDS}),
        json.dumps(SPLITS),
        json.dumps({split: [name] for name, split in SPLITS.items()}),
        json.dumps({name: {"split": split} for name, split in SPLITS.items()}),
        json.dumps({"file": list(SPLITS), "split": list(SPLITS.values())}),
        json.dumps({"file": dict(enumerate(SPLITS)), "split": dict(enumerate(SPLITS.values()))}),
    ],
)
def test_json_in_every_usual_shape_gives_the_same_splits(tmp_path, table):
    assert get_split_paths(build_with_table(tmp_path, table)) == SPLITS


def test_one_row_matches_identical_files_and_a_missing_header_is_reported(tmp_path):
    data = make_groove_files(["1.mid", "2.mid"])
    files = {"a/1.mid": data["1.mid"], "b/1.mid": data["1.mid"], "2.mid": data["2.mid"]}
    write_tree(
        tmp_path, {"t.csv": b"file,mood\n1.mid,sad\n", "u.csv": b"2.mid,test\n1.mid,train\n"}
    )
    build_dataset(write_tree(tmp_path / "midi", files), tmp_path / "out", tmp_path / "t.csv")
    assert sorted(open_corpus(tmp_path / "out").load_table()["mood"]) == ["", "sad", "sad"]
    with pytest.raises(DatasetError, match=r"2\.mid is in the header line"):
        build_dataset(tmp_path / "midi", tmp_path / "other", tmp_path / "u.csv")


def test_missing_number_is_null_in_sql_also_after_filtering(tmp_path):
    cells = ["0.5", "-0.5", "", "NaN", "NA", "2"]
    table = "file,valence\n" + "".join(f"{n}.mid,{cell}\n" for n, cell in enumerate(cells))
    build_with_table(tmp_path, table, [f"{n}.mid" for n in range(12)])
    filter_dataset(tmp_path / "out", tmp_path / "all")
    build_dataset(tmp_path / "out", tmp_path / "rebuilt")
    query = (
        "SELECT count(*) FILTER (valence > 0), count(valence), sum(valence) FROM read_parquet(?)"
    )
    for name in ("out", "all", "rebuilt"):
        assert duckdb.execute(query, [f"{tmp_path / name}/*/*.parquet"]).fetchall() == [(2, 3, 2.0)]
    filter_dataset(tmp_path / "out", tmp_path / "positive", at_least={"valence": 0})
    assert sorted(get_split_paths(open_corpus(tmp_path / "positive"))) == ["0.mid", "5.mid"]


def test_aria_midi_ids_match_their_segments_and_nested_fields_become_columns(tmp_path):
    table = {
        "1": {"metadata": {"composer": "bach", "opus": 10}, "audio_scores": {"0": 0.9, "1": 1}},
        "2": {"metadata": {"opus": math.nan}, "audio_scores": {"0": 0.9}},
        "10": {"metadata": {"composer": "satie", "opus": 1}, "audio_scores": {"3": 0.9}},
    }
    expected = {
        "data/aa/000001_0.mid": "bach",
        "data/aa/000001_1.mid": "bach",
        "data/aa/000002_0.mid": "",
        "data/ab/000010_3.mid": "satie",
        "data/ab/000100_1.mid": "",
    }
    records = build_with_table(tmp_path, json.dumps(table), list(expected)).records()
    assert {record.path: record.columns["composer"] for record in records} == expected


def test_id_that_matches_files_in_two_directories_is_an_error(tmp_path):
    with pytest.raises(DatasetError, match=r"1\.0 could be a/01\.mid or b/01\.mid"):
        build_with_table(tmp_path, "id,mood\n1.0,sad\n", ["a/01.mid", "b/01.mid"])
