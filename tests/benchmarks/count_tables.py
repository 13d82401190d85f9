"""Writes generated tables of counts, of the kinds that are hard for a regression.

python tests/benchmarks/count_tables.py OUTPUT_DIRECTORY

Each table's target is the column `count`.
"""

import csv
import sys
from pathlib import Path

import numpy as np


def make_heavy_tailed_table(row_count, rng):
    """Return columns like the paper's Upvotes: a tag, skewed features, counts up to 600,000."""
    tag = rng.integers(10, size=row_count)
    reputation = np.floor(rng.lognormal(7, 2, row_count))
    answers = rng.negative_binomial(2, 0.35, row_count)
    views = np.floor(rng.lognormal(9, 1.7, row_count))
    rate = 2e-5 * (1 + tag / 5) * (reputation + 50) ** 0.8 * views**0.9 * (1 + answers) ** 0.2
    count = np.minimum(rng.poisson(rate * rng.lognormal(0, 0.5, row_count)), 600_000)
    return {
        "id": rng.permutation(row_count),
        "tag": np.array(list("achijoprsx"))[tag],
        "reputation": reputation,
        "answers": answers,
        "views": views,
        "count": count,
    }


def make_zero_inflated_table(row_count, rng):
    """Return columns in which nine counts in ten are 0, like insurance claims."""
    risk, size = rng.normal(size=(2, row_count)).round(4)
    is_nonzero = rng.random(row_count) < 1 / (1 + np.exp(3 - 1.5 * risk))
    return {"risk": risk, "size": size, "count": is_nonzero * rng.poisson(np.exp(2 + 0.6 * size))}


def make_poisson_table(row_count, rng):
    """Return Poisson counts whose rate depends on two of six feature columns."""
    x = rng.normal(size=(6, row_count)).round(4)
    count = rng.poisson(np.exp(2.5 + 0.7 * x[0] - 0.4 * x[1]))
    return {**{f"x{i}": column for i, column in enumerate(x)}, "count": count}


def make_binary_table(row_count, rng):
    """Return counts of 110 or 220, independent of the feature: an entropy of one bit."""
    return {
        "noise": rng.normal(size=row_count).round(4),
        "count": rng.choice([110, 220], row_count),
    }


TABLES = {
    "heavy-tailed": (make_heavy_tailed_table, 330_000),
    "mostly-zeros": (make_zero_inflated_table, 5_000),
    "small": (make_poisson_table, 200),
    "even-choice": (make_binary_table, 2_000),
}


def write_table(path, columns):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, (make_table, row_count) in TABLES.items():
        write_table(
            output_directory / f"{name}.csv", make_table(row_count, np.random.default_rng(0))
        )
