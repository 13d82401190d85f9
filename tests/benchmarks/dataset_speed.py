"""Times `mf tokenize` on a corpus as a whole process, with its peak memory and the dataset's size.

python tests/benchmarks/dataset_speed.py maestro-v3.0.0-midi.zip --miditok
python tests/benchmarks/dataset_speed.py --small 10000 100000
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from midifaithful.corpus.sources.files import open_source

RUN_COUNT = 3


def write_small_files(directory, count, notes):
    """Write `count` distinct melodies of `notes` notes, 1,000 per directory."""
    random = np.random.default_rng(0)
    for number in range(count):
        pitch = random.integers(48, 84, notes)
        velocity = random.integers(40, 110, notes)
        length_ticks = random.choice([24, 48, 96], notes)
        note_on, note_off = (0, 0x90, pitch, velocity), (length_ticks, 0x80, pitch, 0)
        events = np.column_stack(np.broadcast_arrays(*note_on, *note_off)).astype(np.uint8)
        track = events.tobytes() + b"\0\xff\x2f\0"
        file = directory / f"{number // 1000:03d}" / f"tune-{number:06d}.mid"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"MThd\0\0\0\6\0\0\0\1\0\x60MTrk" + len(track).to_bytes(4) + track)


def measure_build(src):
    """Return the seconds, peak memory in MB and dataset size in MB of one build."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "midifaithful.cli", "tokenize", src, "-o", out]
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            sys.exit("mf tokenize failed")
        size = sum(file.stat().st_size for file in Path(out).rglob("*") if file.is_file())
    return seconds, usage.ru_maxrss * 1024 / 1e6, size / 1e6


def time_build(src):
    """Print the median of several builds, and return its seconds."""
    runs = [measure_build(src) for _ in range(RUN_COUNT)]
    seconds, peak_mb, size = map(statistics.median, zip(*runs, strict=True))
    with open_source(src) as source:
        file_count = len(source.entries)
        midi_bytes = sum(entry.size for entry in source.entries.values())
    print(
        f"{file_count:,} files, {midi_bytes / 1e6:.1f} MB: {seconds:.2f} s, "
        f"{file_count / seconds:,.0f} files/s, peak {peak_mb:.0f} MB, dataset {size:.1f} MB"
    )
    return seconds


def time_miditok(src):
    """Return the seconds that default REMI takes to encode `src` from memory."""
    from miditok import REMI
    from symusic import Score

    with open_source(src) as source:
        files = [source.read(name) for name in source.names]
    tokenizer, started = REMI(), time.perf_counter()
    for data in files:
        tokenizer.encode(Score.from_midi(data))
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", help="a directory or zip")
    parser.add_argument("--miditok", action="store_true", help="time MidiTok on it too")
    parser.add_argument("--small", nargs="*", type=int, default=[], help="counts of files to make")
    parser.add_argument("--notes", type=int, default=100, help="in each small file")
    options = parser.parse_args()
    # A child inherits its parent's peak memory, so the larger jobs of this process come last.
    for count in sorted(options.small):
        with tempfile.TemporaryDirectory() as directory:
            write_small_files(Path(directory), count, options.notes)
            time_build(directory)
    if options.corpus:
        build_seconds = time_build(options.corpus)
        if options.miditok:
            miditok_seconds = time_miditok(options.corpus)
            ratio = miditok_seconds / build_seconds
            print(f"MidiTok: {miditok_seconds:.1f} s, {ratio:.1f} times as long")


if __name__ == "__main__":
    main()
