"""The columns `key`, `tempo`, `meter` and `instruments`, and `mf filter --where`."""

import json
import math
import shutil
import statistics
from collections import Counter
from pathlib import Path

import datasets
import duckdb
import numpy as np
import pytest
from corpus_pieces import CADENCE_FILES, get_split_paths, read_tree, write_tree

import midifaithful as mf
from midifaithful.corpus.attributes import compute_attributes
from midifaithful.corpus.query import evaluate_condition
from midifaithful.corpus.slicing import slice_dataset
from midifaithful.tokens.tempo import make_tempo_rows

FORMAT_1_DATASET = Path(__file__).parent / "dataset-v1"
FORMAT_2_DATASET = Path(__file__).parent / "dataset-v2"
"""`CADENCE_FILES` with `CLASHING_TABLE`, as written in format 2."""
CLASHING_TABLE = """\
file,key,tempo,meter,instruments,table_key,rating
waltz,k1,Presto,iambic,violin,t1,4.5
plain,k2,Largo,free,piano,t2,
drums,k3,Vivo,free,kit,t3,1
empty,k4,Grave,free,none,t4,2
jig,k5,Lento,dactylic,flute,t5,3
"""
EXPECTED_ATTRIBUTES = {
    "train/waltz.mid": ("A minor", 140, "3/4", [40]),
    "train/plain.mid": ("Eb major", 120, "4/4", [0]),
    "train/drums.mid": (None, 100, "4/4", [128]),
    "validation/empty.mid": (None, None, None, []),
    "test/jig.mid": ("D minor", 92.5, "6/8", [73]),
}
ATTRIBUTES = "key, tempo, meter, instruments"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("query")
    (directory / "table.csv").write_text(CLASHING_TABLE)
    source = write_tree(directory / "midi", CADENCE_FILES)
    mf.build_dataset(source, directory / "set", directory / "table.csv")
    return directory / "set"


def select_columns(dataset, columns):
    query = f"SELECT path, {columns} FROM read_parquet(?)"
    rows = duckdb.execute(query, [f"{dataset}/*/*.parquet"]).fetchall()
    return {path: tuple(values) for path, *values in rows}


def filter_stems(source, output, where):
    mf.filter_dataset(source, output, where=where)
    return {Path(path).stem for path in get_split_paths(mf.open_corpus(output))}


def test_attributes_have_known_values_and_nulls_in_duckdb(dataset):
    assert select_columns(dataset, ATTRIBUTES) == EXPECTED_ATTRIBUTES


def test_attributes_survive_hugging_face_windows_and_ids(dataset, tmp_path):
    loaded = datasets.load_dataset(str(dataset), cache_dir=str(tmp_path / "cache"))
    assert loaded["validation"][0]["key"] is None
    mapped = mf.open_corpus(loaded.map(lambda row: {"is_long": row["notes"] > 20}))
    table = mapped.load_table()
    assert table.pop("is_long").count(True) == 1
    expected = mf.open_corpus(dataset).load_table()
    np.testing.assert_equal({**table, "song": 0}, {**expected, "song": 0})
    slice_dataset(dataset, tmp_path / "windows", length=9)
    mf.write_ids(dataset, tmp_path / "ids")
    for name in ("windows", "ids"):
        rows = select_columns(tmp_path / name, ATTRIBUTES)
        assert "test/jig.mid" in rows
        assert rows == {path: EXPECTED_ATTRIBUTES[path] for path in rows}


@pytest.mark.parametrize("seed", range(20))
def test_tempo_and_meter_match_a_count_over_notes(seed):
    random = np.random.default_rng(seed)
    rows, tempos, meters = [], [], []
    tempo, meter = 500_000, "4/4"
    for _ in range(2 * random.integers(30) + 1):
        if random.random() < 0.2:
            tempo = int(random.integers(200_000, 900_000))
            rows += make_tempo_rows(tempo, 1)
        if random.random() < 0.2:
            numerator, log2 = random.choice([0, 3, 6]), random.choice([2, 3])
            rows.append([mf.Event.TIME_SIGNATURE, numerator, log2, 0, 0, 1])
            meter = f"{numerator}/{2**log2}" if numerator else meter
        rows += [mf.Event.NOTE_ON, 60, 80, 0, 0, 1], [mf.Event.NOTE_OFF, 60, 0, 0, 0, 99]
        tempos.append(tempo)
        meters.append(meter)
    tokens = mf.Tokens.from_stack(rows)
    attributes = compute_attributes(tokens, tokens.notes())
    assert attributes.tempo == round(60e6 / statistics.median(tempos), 2)
    assert meters.count(attributes.meter) == max(Counter(meters).values())


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("key LIKE '%minor' AND tempo > 120", {"waltz"}),
        ("key IS NULL", {"drums", "empty"}),
        ("Key != 'A minor' -- NULL is not true", {"plain", "jig"}),
        (["meter IN ('3/4', '6/8')", "split = 'test'"], {"jig"}),
        ("40 IN instruments OR list_contains(instruments, 128)", {"waltz", "drums"}),
        ("tempo > (SELECT median(tempo) FROM pieces)", {"waltz", "plain"}),
        ("table_tempo = 'Largo' AND rating IS NULL AND path LIKE '%.mid'", {"plain"}),
    ],
)
def test_where_selects_the_same_pieces_in_formats_2_and_3(dataset, tmp_path, where, expected):
    assert filter_stems(dataset, tmp_path / "new", where) == expected
    assert filter_stems(FORMAT_2_DATASET, tmp_path / "old", where) == expected


def test_command_combines_rules_and_filters_format_1(tmp_path, run_mf):
    options = "--where", "meter = '4/4'", "--where", "128 IN instruments", "--max", "notes=100"
    manifest = run_mf("filter", FORMAT_1_DATASET, "-o", tmp_path / "set", *options, "--json").json()
    assert {piece["path"]: piece["cause"] for piece in manifest["dropped"]} == {
        "train/band.mid": "notes is 146, above 100",
        "test/tune.mid": "does not satisfy 128 IN instruments",
    }


def test_format_2_opens_with_its_stored_names_and_restores(tmp_path, run_mf):
    corpus = mf.open_corpus(FORMAT_2_DATASET)
    assert corpus.manifest["format_version"] == 2
    assert corpus.split("test").load_column("key") == ["k5"]
    assert run_mf("detokenize", FORMAT_2_DATASET, "-o", tmp_path / "midi").status == 0
    assert read_tree(tmp_path / "midi") == CADENCE_FILES


@pytest.mark.parametrize("route", ["filter", "rebuild", "hugging face"])
def test_clashing_metadata_of_format_2_is_renamed_as_in_a_new_build(dataset, tmp_path, route):
    output = tmp_path / "set"
    if route == "filter":
        mf.filter_dataset(FORMAT_2_DATASET, output, where="true")
    elif route == "rebuild":
        mf.build_dataset(FORMAT_2_DATASET, output)
    else:
        output = mf.open_corpus(FORMAT_2_DATASET).to_datasets()
    table = mf.open_corpus(output).load_table()
    np.testing.assert_equal(
        {**table, "song": 0}, {**mf.open_corpus(dataset).load_table(), "song": 0}
    )
    renamed = "table_table_key", "table_key", "table_tempo", "table_meter", "table_instruments"
    assert [table[name][-1] for name in renamed] == ["k5", "t5", "Lento", "dactylic", "flute"]


def test_windows_of_format_2_keep_clashing_columns_as_metadata(tmp_path):
    slice_dataset(FORMAT_2_DATASET, tmp_path / "windows")
    table = mf.open_corpus(tmp_path / "windows").load_table()
    assert (table["table_tempo"][-1], "tempo" in table) == ("Lento", False)


def test_unedited_card_of_format_2_is_replaced(dataset, tmp_path):
    output = shutil.copytree(FORMAT_2_DATASET, tmp_path / "set")
    mf.build_dataset(dataset, output, force=True)
    assert "## Sources\n\n- `midi`\n" in (output / "README.md").read_text()


def test_card_lists_columns_and_sources_as_code(tmp_path):
    source = write_tree(tmp_path / "[a](b) <i>", CADENCE_FILES)
    table = tmp_path / "table.json"
    table.write_text(json.dumps([{"file": "jig", "`<b>\n# {x}``": 1}]))
    mf.build_dataset(source, tmp_path / "set", table)
    mf.filter_dataset(tmp_path / "set", tmp_path / "subset")
    for name in ("set", "subset"):
        assert (tmp_path / name / "README.md").read_text().splitlines()[-8:] == [
            "## Metadata columns",
            "",
            "- `file`",
            "- ``` `<b>\\n# {x}`` ```",
            "",
            "## Sources",
            "",
            "- `[a](b) <i>`",
        ]


def test_unknown_column_is_named_with_the_real_ones_and_nothing_is_written(
    dataset, tmp_path, run_mf
):
    result = run_mf("filter", dataset, "-o", tmp_path / "set", "--where", "bpm > 120")
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "no column 'bpm'" in result.err
    assert all(f" {name}," in result.err for name in ("tempo", "key", "rating", "notes"))
    assert not (tmp_path / "set").exists()


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ('key = "A minor"', "no column 'A minor'.*single quotes"),
        ("pieces.bpm > 1", "no column 'bpm'"),
        ("tempo >", "syntax error"),
        ("tempo > 'fast'", "fast.*tempo holds numbers"),
        ("key > 1.5", "key holds text, such as 'A minor'"),
        (" ", "give a SQL condition"),
        ("true\0; SELECT 1", "where: "),
        ("true; COPY pieces TO 'out.csv'", "more than one statement"),
        ("true; LOAD json", "more than one statement"),
        ("true) UNION (SELECT 1", "syntax error"),
        ("key IN (SELECT key FROM read_csv('keys.csv'))", "no file or table function"),
        ("key IN (SELECT key FROM 'keys.csv')", "keys.csv"),
        ("EXISTS (FROM glob('*'))", "no file or table function"),
        ("EXISTS (FROM query('SELECT 1'))", "no file or table function"),
        ("EXISTS (FROM enable_logging(storage_path = 'log.csv'))", "no file or table function"),
        ("EXISTS (FROM arrays)", "arrays"),
    ],
)
def test_invalid_conditions_and_file_access_are_rejected(tmp_path, monkeypatch, condition, message):
    files = {"keys.csv": b"key\nA minor\n"}
    monkeypatch.chdir(write_tree(tmp_path, files))
    with pytest.raises(mf.SettingsError, match=message):
        evaluate_condition({"key": ["A minor", None], "tempo": [90.0, math.nan]}, condition)
    assert read_tree(tmp_path) == files


def test_quotes_and_keywords_in_names_and_literals_stay_text():
    text = '"type":"TABLE_FUNCTION"; --'
    columns = {'my "col"; --': [text, ""], "order": [1, 1], "is_long": [True, False]}
    condition = f""""my ""col""; --" = '{text}' AND "order" = 1 AND is_long"""
    assert evaluate_condition(columns, condition) == [True, False]


def test_training_rejects_the_list_of_instruments_as_a_label(dataset, tmp_path):
    with pytest.raises(mf.DatasetError, match="no column 'instruments' of single values"):
        mf.train(dataset, tmp_path / "run", labels=["instruments"], steps=1)
