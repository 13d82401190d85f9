"""How well `mf notes --model` finds notes whose pitch was moved.

    python tests/benchmarks/wrong_notes.py pop909-half.zip [--model RUN] [--songs 40]

The songs are evenly spaced among the files outside `versions/` directories. In each, 1% of the
pitched notes move by one of `--semitones`, up or down. The AUC is over all notes of all songs.
"""

import argparse
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas
from scipy.stats import mannwhitneyu

import midifaithful as mf

MOVED_FRACTION = 0.01


def move_pitches(data, semitones, rng):
    """Return a MIDI file with some pitches moved, and the note-on rows of those notes."""
    tokens = mf.tokenize(data)
    notes = tokens.notes()
    notes = notes[notes.released & ~notes.is_drum]
    moved = notes[rng.choice(len(notes), round(MOVED_FRACTION * len(notes)), replace=False)]
    shifts = rng.choice(semitones, len(moved)) * rng.choice([-1, 1], len(moved))
    tokens.data1[moved.row] = tokens.data1[moved.end_row] = (moved.pitch + shifts).clip(0, 127)
    return mf.detokenize(tokens), moved.row


def compute_auc(scores, is_moved):
    """Return the probability that a moved note has a higher score than an unchanged one."""
    statistic = mannwhitneyu(scores[is_moved], scores[~is_moved]).statistic
    return statistic / (is_moved.sum() * (~is_moved).sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--songs", type=int, default=40)
    parser.add_argument("--semitones", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    moved_notes = set()
    with zipfile.ZipFile(arguments.archive) as archive, tempfile.TemporaryDirectory() as directory:
        names = [name for name in archive.namelist() if name.endswith(".mid")]
        names = sorted(name for name in names if "/versions/" not in name)
        for index in np.linspace(0, len(names) - 1, arguments.songs).astype(int):
            data, rows = move_pitches(archive.read(names[index]), arguments.semitones, rng)
            Path(directory, f"{index}.mid").write_bytes(data)
            moved_notes.update((f"{index}.mid", row) for row in rows.tolist())
        output = Path(directory, "notes.parquet")
        command = ["notes", directory, "-o", output, "--model", arguments.model]
        subprocess.run([sys.executable, "-m", "midifaithful.cli", *command], check=True)
        table = pandas.read_parquet(output)
    is_moved = table.set_index(["path", "row"]).index.isin(moved_notes)
    assert is_moved.sum() == len(moved_notes)
    print(f"{is_moved.sum():,} of {len(table):,} notes moved")
    for column in ("pitch_bits", "bits"):
        print(f"AUC of {column}: {compute_auc(table[column].to_numpy(), is_moved):.3f}")


if __name__ == "__main__":
    main()
