"""CPU time and peak memory of the codec on generated files of 1, 10 and 100 MB with 4,000 tracks.

python tests/benchmarks/codec_scale.py

Each time is the best of five new processes.
"""

import resource
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import midifaithful as mf
from midifaithful.cli.console import print_table

TRACK_COUNT = 4000


def write_file(path, size):
    """Write about `size` bytes of 3-byte notes in running status, the densest note encoding."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(b"MThd" + struct.pack(">IHHH", 6, 1, TRACK_COUNT, 480))
        for track in range(TRACK_COUNT):
            notes = rng.integers(0, 128, size // TRACK_COUNT // 3 * 3, np.uint8).tobytes()
            body = bytes([0, 0x90 | track % 16, 60, 64]) + notes + b"\0\xff\x2f\0"
            file.write(b"MTrk" + struct.pack(">I", len(body)) + body)


def get_peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure_file(path):
    """Print the row count, both times in seconds, the added memory ratio and the peak in MB."""
    mf.detokenize(mf.tokenize(Path(__file__).parent.parent / "cases" / "plain_format1.mid"))
    initial_peak = get_peak_bytes()
    start = time.process_time()
    tokens = mf.tokenize(path)
    middle = time.process_time()
    data = mf.detokenize(tokens)
    end = time.process_time()
    peak = get_peak_bytes()
    assert data == path.read_bytes()
    print(f"{len(tokens):,} {middle - start:.4f} {end - middle:.4f}", end=" ")
    print(f"{(peak - initial_peak) / len(data):.1f}x {peak / 1e6:,.0f}")


def measure_size(megabytes):
    """Return the table row for a generated file of `megabytes`."""
    with tempfile.TemporaryDirectory() as directory:
        write_file(Path(directory, "big.mid"), megabytes * 10**6)
        command = [sys.executable, __file__, Path(directory, "big.mid")]
        runs = [subprocess.check_output(command, text=True).split() for _ in range(5)]
    rows, read_seconds, write_seconds, *memory = zip(*runs, strict=True)
    return [
        megabytes,
        rows[0],
        min(read_seconds, key=float),
        min(write_seconds, key=float),
        *(values[0] for values in memory),
    ]


if __name__ == "__main__" and len(sys.argv) > 1:
    measure_file(Path(sys.argv[1]))
elif __name__ == "__main__":
    headers = ["MB", "rows", "tokenize s", "detokenize s", "memory / size", "process MB"]
    print_table(headers, [measure_size(megabytes) for megabytes in (1, 10, 100)])
