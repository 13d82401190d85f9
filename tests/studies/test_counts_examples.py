"""Converting a table's text to features and targets."""

import numpy as np
import pytest
import torch

from midifaithful import MidiFaithfulError
from midifaithful.io.tables import parse_table
from midifaithful.studies.counts.cells import Cells
from midifaithful.studies.counts.examples import prepare_examples

ROW_COUNT = 200
RNG = np.random.default_rng(0)
X = RNG.normal(size=ROW_COUNT).round(4)
COUNT = RNG.poisson(20, ROW_COUNT)


def make_table(separator=",", **columns):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    text = "\n".join(separator.join(f'"{cell}"' for cell in row) for row in rows)
    return parse_table(text.encode(), "t.csv")


def replace_cell(column, row, cell):
    return [*column[:row], cell, *column[row + 1 :]]


def test_splits_are_disjoint_and_have_the_papers_sizes():
    examples = prepare_examples(make_table(n=range(17_379)), "n")
    splits = [rows.targets for rows in (examples.train, examples.validation, examples.test)]
    assert list(map(len, splits)) == [10_948, 1_217, 5_214]
    assert len(torch.cat(splits).unique()) == 17_379


def test_held_out_rows_do_not_affect_training_features():
    kind = np.array(["a", "b"] * 100, dtype=object)
    before = prepare_examples(make_table(x=X, kind=kind, n=range(ROW_COUNT)), "n")
    held_out = np.isin(range(ROW_COUNT), before.train.targets, invert=True)
    x, kind = np.where(held_out, 1e6, X), np.where(held_out, "new", kind)
    after = prepare_examples(make_table(x=x, kind=kind, n=range(ROW_COUNT)), "n")
    assert torch.equal(after.train.features, before.train.features)
    assert after.test.features.max() <= after.train.features.max()


def test_each_column_type_is_encoded_or_dropped_with_a_note():
    columns = {
        "x": replace_cell(X, 5, "n/a"),
        "colour": ["red", "green", "blue", "grey"] * 50,
        "code": [1, 2, 3, 4, 5] * 40,
        "user_id": range(ROW_COUNT),
        "comment": [f"text {row}" for row in range(ROW_COUNT)],
        "n": COUNT,
    }
    examples = prepare_examples(make_table(**columns), "n", categorical=["code"])
    assert [note.split()[0] for note in examples.notes] == ["comment", "user_id", "x"]
    assert examples.train.features.shape[1] == 2 + 4 + 5
    assert examples.train.features.isfinite().all()


def test_date_features_include_the_weekday():
    days = np.datetime64("2024-01-01") + np.arange(700)
    sundays = (np.arange(700) % 7 == 6).astype(int)
    train = prepare_examples(make_table(day=days, n=sundays), "n").train
    assert (train.targets == train.features.T).all(1).any()


def test_skewed_feature_is_log_scaled():
    features = prepare_examples(make_table(x=np.exp(3 * X), n=COUNT), "n").train.features
    assert features.abs().max() < 4


def test_columns_that_leak_the_target_are_reported():
    casual = RNG.poisson(5, ROW_COUNT)
    leaky = make_table(x=X, casual=casual, registered=COUNT, n=casual + COUNT)
    assert "--drop casual,registered" in prepare_examples(leaky, "n").notes[0]
    assert not prepare_examples(leaky, "n", drop=["registered"]).notes


@pytest.mark.parametrize(
    ("separator", "cells"),
    [
        (",", ["1234.5", "0.25", "-2000000"]),
        (",", ["1,234.5", "\uff10\uff0e25", "-2,000,000"]),
        (";", ["1.234,5", "0,25", "-2.000.000"]),
        (";", ["1\xa0234,5", ",25", "\N{MINUS SIGN}2 000 000"]),
        ("\t", ["$1'234.50", "0.25%", "-2e6"]),
    ],
)
def test_numbers_parse_with_any_separators(separator, cells):
    numbers = Cells(make_table(separator, x=cells, n=[1, 2, 3])).read_numbers("x")
    assert numbers.tolist() == [1234.5, 0.25, -2e6]


def test_ambiguous_separator_is_inferred_from_other_columns_or_rejected():
    counts = ["1.000", "5"]
    assert Cells(make_table(";", x=["0,5", "1"], n=counts)).read_counts("n").tolist() == [1000, 5]
    assert Cells(make_table(";", x=["0.5", "1"], n=counts)).read_counts("n").tolist() == [1, 5]
    with pytest.raises(MidiFaithfulError, match=r"line 2.*decimals or thousands"):
        Cells(make_table(";", x=["0", "1"], n=counts)).read_counts("n")


@pytest.mark.parametrize(
    ("column", "cell", "problem"),
    [
        ("n", "-3", "is negative"),
        ("n", "2.5", "is not an integer"),
        ("n", "", "is empty"),
        ("n", "many", "is not a number"),
        ("n", "4294967296", "is over 4,294,967,295"),
        ("x", "about 3", "is not a number like the rest"),
        ("x", "inf", "is not a number like the rest"),
    ],
)
def test_invalid_cell_error_names_its_row(column, cell, problem):
    columns = {"x": X, "n": COUNT}
    columns[column] = replace_cell(columns[column], 40, cell)
    with pytest.raises(MidiFaithfulError, match=rf"t\.csv: line 42 .*{column} .*{problem}"):
        prepare_examples(make_table(**columns), "n")


def test_totals_row_is_rejected():
    with pytest.raises(MidiFaithfulError, match=r"line 202.*total"):
        prepare_examples(
            make_table(kind=["a", "b"] * 100 + ["Total"], n=[*COUNT, COUNT.sum()]), "n"
        )


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROW_COUNT, {"drop": ["z"]}, "no column 'z'"),
        (ROW_COUNT, {"drop": ["n"]}, "target"),
        (9, {}, "9 rows"),
    ],
)
def test_invalid_options_and_short_tables_are_rejected(rows, options, message):
    with pytest.raises(MidiFaithfulError, match=message):
        prepare_examples(make_table(x=X[:rows], n=COUNT[:rows]), "n", **options)
