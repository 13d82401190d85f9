"""Measures an n-gram that is trained on all twelve transpositions, on the study's folds.

python tests/benchmarks/transposed_ngram.py SRC...
"""

import sys

from midifaithful.cli.console import print_table
from midifaithful.studies.intervals.folds import (
    PITCH_COUNT,
    flatten_groups,
    group_copies,
    hold_out_fold,
    split_into_folds,
)
from midifaithful.studies.intervals.ngram import NGram
from midifaithful.studies.intervals.reading import read_melodies
from midifaithful.studies.intervals.study import score_predictor

FOLD_COUNT = 5


def transpose_to_all_keys(melody):
    return [(melody + shift).clip(0, PITCH_COUNT - 1) for shift in range(-5, 7)]


def compute_bits_per_note(partitions, context):
    bits, _, notes = sum(
        score_predictor(
            NGram([*map(transpose_to_all_keys, flatten_groups(training))], context),
            flatten_groups(test),
        )
        for training, test in (hold_out_fold(partitions, fold) for fold in range(FOLD_COUNT))
    )
    return bits / notes


def measure_source(src):
    partitions = split_into_folds(group_copies(read_melodies(src)[0]), FOLD_COUNT, seed=0)
    bits, context = min(
        (compute_bits_per_note(partitions, context), context) for context in (2, 4, 6, 9, 12)
    )
    return src, context, f"{bits:.3f}"


if __name__ == "__main__":
    print_table(["source", "best context", "bits per note"], map(measure_source, sys.argv[1:]))
