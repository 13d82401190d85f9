"""Times the codec against symusic, on one core, on bytes that are already in memory.

    python tests/benchmarks/codec_speed.py [--tuning] DIRECTORY_OR_ZIP [DIRECTORY_OR_ZIP ...]

Each corpus is split in two by alternating its sorted names. Use `--tuning` while changing the
codec, and report the other half, which is the default.

Each pass goes once through all files, so no branch predictor learns one of them. The tools are
interleaved, and each keeps its best pass. Files that either tool rejects are excluded for both.
"""

import argparse
import random
import time
from contextlib import suppress

import symusic

import midifaithful as mf
from midifaithful.cli.console import print_table
from midifaithful.corpus.sources.files import open_source

MAX_FILES = 300
PASS_COUNT = 15


def sample_readable_files(path, is_tuning):
    files = []
    with open_source(path) as source:
        names = sorted(source.names)[0 if is_tuning else 1 :: 2]
        for name in random.Random(0).sample(names, min(len(names), MAX_FILES)):
            with suppress(mf.MidiError, RuntimeError, ValueError):
                data = source.read(name)
                mf.tokenize(data), symusic.Score.from_midi(data).dumps_midi()
                files.append(data)
    return files


def measure_best_seconds(jobs):
    best = [float("inf")] * len(jobs)
    for _ in range(PASS_COUNT):
        for index, (call, inputs) in enumerate(jobs):
            start = time.thread_time()
            for item in inputs:
                call(item)
            best[index] = min(best[index], time.thread_time() - start)
    return best


def measure_corpus(path, is_tuning):
    files = sample_readable_files(path, is_tuning)
    tokens = [mf.tokenize(data) for data in files]
    scores = [symusic.Score.from_midi(data) for data in files]
    read, read_notes, peer_read, write, write_rows, peer_write = measure_best_seconds(
        [
            (mf.tokenize, files),
            (lambda data: mf.tokenize(data).notes(), files),
            (symusic.Score.from_midi, files),
            (mf.detokenize, tokens),
            (mf.detokenize, [piece[:] for piece in tokens]),
            (type(scores[0]).dumps_midi, scores),
        ]
    )
    size = sum(map(len, files)) / 1e6
    return [
        path.rstrip("/").rsplit("/", 1)[-1],
        len(files),
        f"{1000 * size / len(files):.1f}",
        *(f"{size / read:.0f}", f"{size / peer_read:.0f}", f"{peer_read / read:.2f}x"),
        *(f"{size / write:.0f}", f"{size / peer_write:.0f}", f"{peer_write / write:.2f}x"),
        f"{peer_write / write_rows:.1f}x",
        f"{peer_read / read_notes:.1f}x",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("corpora", nargs="+")
    parser.add_argument("--tuning", action="store_true")
    arguments = parser.parse_args()
    headers = ["corpus", "files", "mean KB", "tokenize MB/s", "symusic", "ratio"]
    headers += ["detokenize MB/s", "symusic", "ratio", "rows alone", "with notes"]
    print_table(headers, [measure_corpus(path, arguments.tuning) for path in arguments.corpora])
