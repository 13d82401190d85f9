"""Times commands with an empty kernel cache and with a full one. The difference is compile time.

    python tests/benchmarks/first_run.py MIDI_DIRECTORY [PYTHON ...]

Each PYTHON is an interpreter with some version of the package installed; the default is this one.
The versions are interleaved, and each figure is the best of `ROUND_COUNT` rounds. The commands
share a cache and run in order, as on a new machine. CPU time includes child processes.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from midifaithful.cli.console import print_table

ROUND_COUNT = 2


def list_commands(source):
    return [
        ["tokenize", source, "-o", "dataset"],
        ["train", "dataset", "-o", "run", "--steps", "2", "--layers", "1", "--width", "32"],
        ["generate", "starter", "--bars", "1", "-o", "new.mid"],
    ]


def read_clocks():
    """Return the CPU seconds of all finished child processes, and the wall clock."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([usage.ru_utime + usage.ru_stime, time.perf_counter()])


def time_commands(python, commands, cache_directory):
    """Run `commands` in a new directory, and return the CPU and wall seconds of each."""
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
    seconds = []
    with tempfile.TemporaryDirectory() as directory:
        for arguments in commands:
            start = read_clocks()
            command = [python, "-m", "midifaithful.cli", *arguments]
            subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
            seconds.append(read_clocks() - start)
    return seconds


def time_both_runs(python, commands):
    """Return the times of `commands` with an empty cache, and then with the cache that it left."""
    with tempfile.TemporaryDirectory() as cache_directory:
        return [time_commands(python, commands, cache_directory) for _ in range(2)]


def main(source, *pythons):
    pythons = [os.path.abspath(python) for python in pythons] or [sys.executable]
    commands = list_commands(Path(source).resolve())
    rounds = [[time_both_runs(python, commands) for python in pythons] for _ in range(ROUND_COUNT)]
    rows = [
        [python, arguments[0], *(f"{value:.1f}" for value in (*(first - later), *later))]
        for python, (first_run, later_run) in zip(pythons, np.min(rounds, axis=0), strict=True)
        for arguments, first, later in zip(commands, first_run, later_run, strict=True)
    ]
    headers = ["python", "command", "compile CPU s", "compile wall s", "rest CPU s", "rest wall s"]
    print_table(headers, rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
