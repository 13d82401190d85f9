"""Measures how much of each ASAP performance `mf overlap` finds in its score, and in other scores.

python tests/benchmarks/overlap_recall.py asap-half.zip [--half tuning]

Alternate works, in order of name, form the tuning half and the held-out half.
"""

import argparse
import re
from collections import defaultdict

import numpy as np

import midifaithful as mf

HALVES = "tuning", "held-out"


def load_works(path):
    """Return the score and the performances in each directory, grouped by work."""
    works = defaultdict(lambda: defaultdict(lambda: ([], [])))
    for record in mf.open_corpus(path).records():
        directory, _, name = record.path.rpartition("/")
        # A work with and without its repeats has two directories.
        work = re.sub(r"_(no|extra)_\w+$", "", directory)
        scores, performances = works[work][directory]
        (scores if name == "midi_score.mid" else performances).append(record.tokens)
    return [list(works[name].values()) for name in sorted(works)]


def report_overlap(works):
    """Print the copied fractions of the performances of `works`."""
    in_score = [
        overlap
        for work in works
        for scores, performances in work
        if scores and performances
        for overlap in mf.find_overlap(performances, scores)
    ]
    copied = np.array([overlap.copied for overlap in in_score])
    print(f"{len(copied)} performances of {len(works)} works, in their scores: {copied.mean():.1%}")
    weighted = np.average(copied, weights=[overlap.notes for overlap in in_score])
    print(f"  of all notes {weighted:.1%}; no match in {(copied == 0).sum()} performances")

    scores = [
        (index, score) for index, work in enumerate(works) for side, _ in work for score in side
    ]
    performances = [
        (index, piece) for index, work in enumerate(works) for _, side in work for piece in side
    ]
    overlaps = mf.find_overlap([piece for _, piece in performances], [piece for _, piece in scores])
    false_count = sum(
        any(scores[int(match.reference) - 1][0] != work for match in overlap.matches)
        for (work, _), overlap in zip(performances, overlaps, strict=True)
    )
    print(f"  performances that match another work's score: {false_count}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("asap")
    parser.add_argument("--half", choices=HALVES, default="held-out")
    arguments = parser.parse_args()
    report_overlap(load_works(arguments.asap)[HALVES.index(arguments.half) :: 2])


if __name__ == "__main__":
    main()
