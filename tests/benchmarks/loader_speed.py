"""Events per second of CPU time from the window loader, with augmentation, in one process.

python tests/benchmarks/loader_speed.py SRC... where SRC is MIDI, a dataset or synth:KIND
"""

import argparse
from time import process_time

from midifaithful.cli.console import print_table
from midifaithful.corpus.loader import WindowDataset
from midifaithful.corpus.packing import PackedSplit
from midifaithful.corpus.store import open_corpus
from midifaithful.corpus.synth import Synthesizer
from midifaithful.tokens.transforms import Augmentation


def measure_event_rate(stream, seconds):
    """Return the events per CPU second of `stream`, read for `seconds` after one warmup batch."""
    stream.batch(0)
    start_time = process_time()
    event_count = 0
    for batch in stream:
        event_count += int(batch["mask"].sum())
        if (elapsed := process_time() - start_time) >= seconds:
            return event_count / elapsed
    raise AssertionError("the stream is endless")


def measure_views(src, options):
    """Yield a table row for each row view of `src`."""
    kind = src.removeprefix("synth:")
    split = open_corpus(src).split("train") if kind == src else None
    for view in ("full", "pedal", "notes"):
        start_time = process_time()
        source = Synthesizer(kind) if split is None else PackedSplit(split, view)
        setup_seconds = process_time() - start_time
        shape = {"length": options.length, "batch_size": options.batch_size}
        stream = WindowDataset(source, view, augmentation=Augmentation(), **shape)
        speed = measure_event_rate(stream, options.seconds)
        yield src, view, f"{setup_seconds:.2f} s", f"{speed / 1e6:.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=1.0)
    options = parser.parse_args()
    WindowDataset(Synthesizer("scales")).batch(0)  # Loads the compiled kernel.
    rows = [row for src in options.sources for row in measure_views(src, options)]
    print_table(("source", "view", "setup", "million events per second"), rows)
