"""Scores same-song detection and `mf overlap` against labels from real corpora's file names.

python tests/benchmarks/same_song.py CORPORA
"""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import midifaithful as mf
from midifaithful.tokens.row_columns import ABSOLUTE_TICK, DELTA_TICKS

SONG_LABELERS = {
    "asap-half.zip": lambda path: path.rpartition("/")[0],
    "pop909-half.zip": lambda path: path.split("/")[1],
    "lakh-songs.zip": lambda path: re.sub(r"(\.\d+)?\.mid$", "", Path(path).name).lower(),
}
EXCERPT_COUNT = 100


def count_pairs(*labels):
    """Return the number of pairs of pieces that agree in every array of `labels`."""
    counts = np.unique(np.column_stack(labels), axis=0, return_counts=True)[1]
    return (counts * (counts - 1) // 2).sum()


def sample_excerpt(tokens, random):
    """Return eight random bars as transposed, retimed rows, or None if one has no pitched note."""
    bars, notes = tokens.bars(), tokens.notes()
    first = random.integers(max(len(bars) - 8, 1))
    edges = bars[first : first + 9]
    if len(edges) < 9 or not np.histogram(notes.start_tick[~notes.is_drum], edges)[0].all():
        return None
    notes = notes[(notes.start_tick >= edges[0]) & (notes.start_tick < edges[-1])]
    pitch = np.clip(notes.pitch + ~notes.is_drum * random.choice([-5, -2, 1, 3]), 0, 127)
    ticks = (notes.start - notes.start[0]) * 960 * random.uniform(0.75, 1.3)
    return np.c_[0 * pitch, pitch, notes.velocity, notes.channel, notes.instrument, ticks.round()]


def report_songs(label, corpus, get_truth):
    """Print pairwise recall and precision of the song ids, and the share of leaked songs."""
    paths = [path for split in corpus.splits.values() for path in split.paths]
    true_ids = np.unique(list(map(get_truth, paths)), return_inverse=True)[1]
    song_ids = np.concatenate([*corpus.songs.values()])
    train_count = len(corpus.splits["train"])
    recall = count_pairs(true_ids, song_ids) / count_pairs(true_ids)
    precision = count_pairs(true_ids, song_ids) / count_pairs(song_ids)
    leaked = np.isin(true_ids[train_count:], true_ids[:train_count]).mean()
    linked = corpus.manifest["split_method"]["outcome"]["linked"] / len(paths)
    print(f"{label}: recall {recall:.1%}, precision {precision:.1%},")
    print(f"  weakly linked {linked:.0%}, held out with their song in train {leaked:.1%}")


def report_songs_without_names(label, corpus, get_truth):
    """Run `report_songs` on a copy of `corpus` whose file names are anonymous."""
    truths = {}
    with tempfile.TemporaryDirectory() as directory:
        for index, record in enumerate(sorted(corpus.records(), key=lambda record: record.path)):
            name = f"track{index:06d}.mid"
            truths[name] = get_truth(record.path)
            Path(directory, name).write_bytes(mf.detokenize(record.tokens))
        report_songs(f"{label}, names hidden", mf.open_corpus(directory), truths.get)


def main(corpora):
    random = np.random.default_rng(0)
    for name, get_truth in SONG_LABELERS.items():
        corpus = mf.open_corpus(corpora / name)
        report_songs(name, corpus, get_truth)
        report_songs_without_names(name, corpus, get_truth)

        reference, hosts, queries, origins = corpus.split("train"), corpus.split("test"), [], []
        while len(queries) < EXCERPT_COUNT:
            origin, host = random.integers(len(reference)), hosts[random.integers(len(hosts))]
            if (rows := sample_excerpt(reference[origin], random)) is not None:
                host_rows = mf.apply_view(host, "notes").stack()[:600]
                host_rows[:, DELTA_TICKS] *= 2
                rows[:, DELTA_TICKS] = np.diff(rows[:, ABSOLUTE_TICK], prepend=-480)
                queries.append(mf.Tokens.from_stack(np.vstack((host_rows, rows))))
                origins.append(reference.paths[origin])
        results = mf.find_overlap(queries, corpus, reference_split="train")
        matched_paths = [[match.reference for match in result.matches] for result in results]
        hits = [
            any(get_truth(path) == get_truth(origin) for path in paths)
            for origin, paths in zip(origins, matched_paths, strict=True)
        ]
        results = mf.find_overlap(corpus, corpus, split="test", reference_split="train")
        seen = {*map(get_truth, reference.paths)}
        copied = np.array(
            [result.copied for result in results if get_truth(result.path) not in seen]
        )
        print(f"  planted excerpts found {np.mean(hits):.0%}; unrelated songs copied", end=" ")
        print(
            f"{copied.mean():.2%} on average, and over 5% in {(copied > 0.05).sum()} of "
            f"{len(copied)}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
