"""Measures ids per note, and speed relative to MidiTok's default REMI, with and without BPE.

python tests/benchmarks/ids.py DATASET
"""

import os
import sys
import tempfile
import time
from pathlib import Path

os.environ["RAYON_NUM_THREADS"] = "1"

import miditok
import symusic

import midifaithful as mf

PEER_FILE_COUNT = 24


def measure_cpu_seconds(function, items):
    """Return the results of `function` for `items`, and their CPU seconds after one warm-up."""
    function(items[0])
    start = time.process_time()
    results = [function(item) for item in items]
    return results, time.process_time() - start


def train_peer(peer, split, size):
    """Train the BPE of `peer` to `size` tokens on evenly spaced pieces of `split`."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.mid") for index in range(PEER_FILE_COUNT)]
        for index, path in enumerate(paths):
            path.write_bytes(mf.detokenize(split[index * len(split) // PEER_FILE_COUNT]))
        peer.train(size, files_paths=paths)


def measure_speedups(vocabulary, peer, files):
    """Return the peer's CPU time divided by the vocabulary's, for encoding and for decoding."""
    ids, encode_seconds = measure_cpu_seconds(vocabulary.encode, files)
    _, decode_seconds = measure_cpu_seconds(
        lambda item: mf.detokenize(vocabulary.decode(item)), ids
    )
    peer_ids, peer_encode_seconds = measure_cpu_seconds(
        lambda data: peer.encode(symusic.Score.from_midi(data)), files
    )
    _, peer_decode_seconds = measure_cpu_seconds(
        lambda item: peer.decode(item).dumps_midi(), peer_ids
    )
    return peer_encode_seconds / encode_seconds, peer_decode_seconds / decode_seconds


def main(src):
    corpus = mf.open_corpus(src)
    files = [mf.detokenize(record.tokens) for record in corpus.split("test").records()]
    note_count = sum(len(mf.tokenize(data).notes()) for data in files)
    # MidiTok rejects files that need repairs.
    valid_files = [data for data in files if not mf.tokenize(data).repairs]
    timed_files = valid_files[:: len(valid_files) // PEER_FILE_COUNT]
    peer = miditok.REMI()
    for vocabulary in (mf.Vocabulary(), mf.Vocabulary.train(corpus)):
        if vocabulary.merges.pairs:
            train_peer(peer, corpus.split("train"), len(vocabulary))
        ids_per_note = sum(len(vocabulary.encode(data)) for data in files) / note_count
        encode_speedup, decode_speedup = measure_speedups(vocabulary, peer, timed_files)
        print(f"{vocabulary}: {ids_per_note:.2f} ids per note;", end=" ")
        print(f"{encode_speedup:.1f}x MidiTok to encode, {decode_speedup:.1f}x to decode")


if __name__ == "__main__":
    main(sys.argv[1])
