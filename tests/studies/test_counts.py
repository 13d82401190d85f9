"""`mf study counts`, on tables whose entropy is known."""

from dataclasses import replace

import numpy as np
import pytest
from benchmarks.count_tables import (
    make_binary_table,
    make_heavy_tailed_table,
    make_poisson_table,
    write_table,
)
from scipy import stats

from midifaithful.distributions import HEADS
from midifaithful.io.tables import read_table
from midifaithful.studies.counts import tuning
from midifaithful.studies.counts.examples import prepare_examples
from midifaithful.studies.counts.fitting import Setting
from midifaithful.studies.counts.study import run_study


@pytest.fixture
def write_generated_table(tmp_path):
    return lambda make_table, rows: write_table(
        tmp_path / "t.csv", make_table(rows, np.random.default_rng(0))
    )


def run_counts_command(run_mf, table, *options):
    report = run_mf("study", "counts", table, "--json", *options).json()
    return {result["head"]: result for result in report["results"]}


def test_every_head_learns_a_heavy_tailed_table(run_mf, write_generated_table):
    results = run_counts_command(
        run_mf,
        write_generated_table(make_heavy_tailed_table, 2500),
        "--target",
        "count",
        "--steps",
        120,
    )
    assert list(results) == [*HEADS, "squared-error", "no-features"]
    assert results["squared-error"]["bits"] is None
    assert all(results[head]["bits"] < results["no-features"]["bits"] - 0.5 for head in HEADS)
    assert results["bitwise"]["paper_mean_over_32_bits"] == results["bitwise"]["bits"] / 32


def test_bits_approach_the_entropy_from_above(run_mf, write_generated_table):
    table = write_generated_table(make_poisson_table, 3000)
    x0, x1 = np.loadtxt(table, delimiter=",", skiprows=1, usecols=(0, 1), unpack=True)
    rates = np.exp(2.5 + 0.7 * x0 - 0.4 * x1)
    entropy = -stats.poisson.logpmf(np.arange(500)[:, None], rates)
    entropy = (np.exp(-entropy) * entropy).sum(0).mean() / np.log(2)
    result = run_counts_command(
        run_mf, table, "--target", "count", "--heads", "dnormal", "--steps", 250
    )
    assert entropy - 0.1 < result["dnormal"]["bits"] < entropy + 0.2
    assert result["dnormal"]["rmse"] == pytest.approx(np.sqrt(rates.mean()), rel=0.25)


def test_two_equiprobable_values_cost_one_bit(run_mf, write_generated_table):
    options = "--target", "count", "--heads", "mixture,chained", "--steps", 60
    results = run_counts_command(run_mf, write_generated_table(make_binary_table, 1000), *options)
    assert [results[head]["bits"] for head in ("mixture", "chained")] == pytest.approx(
        [1, 1], abs=0.02
    )


def test_tuning_uses_the_papers_grid_and_ignores_test_rows(write_generated_table, monkeypatch):
    sizes = [
        len(tuning.list_grid_settings(Setting("contin", name)))
        for name in ("abs", "para", "siglin")
    ]
    assert sizes == [96, 90, 96]
    monkeypatch.setattr(tuning, "LEARNING_RATES", (3.4e-3,))
    monkeypatch.setattr("midifaithful.studies.counts.study._FEATURELESS_STEPS", 5)
    examples = prepare_examples(read_table(write_generated_table(make_poisson_table, 200)), "count")
    other = replace(examples, test=examples.test._replace(targets=examples.test.targets + 50))
    first, second = (run_study(rows, ["contin"], tune=True, steps=8) for rows in (examples, other))
    assert [result.setting.activation for result in first[:4]] == ["exp", "abs", "para", "siglin"]
    for result, other_result in zip(first, second, strict=True):
        assert (result.setting, result.validation_bits) == (
            other_result.setting,
            other_result.validation_bits,
        )
        assert result.rmse != other_result.rmse


def test_command_prints_a_table_and_does_not_overwrite_the_plot(
    run_mf, write_generated_table, tmp_path
):
    png = tmp_path / "plot.png"
    command = (
        "study",
        "counts",
        write_generated_table(make_poisson_table, 60),
        "--target",
        "count",
        "--png",
        png,
    )
    assert "no-features" in run_mf(*command, "--steps", 2, "--heads", "contin").out
    assert png.read_bytes().startswith(b"\x89PNG")
    assert "--force" in run_mf(*command).err


def test_unknown_head_is_rejected(run_mf, write_generated_table):
    result = run_mf(
        "study",
        "counts",
        write_generated_table(make_poisson_table, 60),
        "--target",
        "count",
        "--heads",
        "x",
    )
    assert result.status == 1
    assert "no head 'x'" in result.err


def test_bicycles_has_the_papers_features_and_meets_its_targets(corpora):
    examples = prepare_examples(
        read_table(corpora / "bike-sharing" / "hour.csv"),
        "cnt",
        drop=["instant", "dteday", "casual", "registered"],
        categorical=["season", "mnth", "hr", "weekday", "weathersit"],
    )
    contin = run_study(examples, ["contin"])[0]
    assert examples.train.features.shape == (10_948, 58)
    assert contin.bits <= 6.45
    assert contin.rmse <= 44
