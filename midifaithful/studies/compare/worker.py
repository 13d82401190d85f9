"""Runs one tokenizer's round trips in a subprocess, which isolates crashes and hangs."""

import faulthandler
import json
import os
import subprocess
import sys
import warnings
from collections.abc import Generator, Iterator
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple

from ...codec.encode import tokenize
from ...errors import MidiError
from .adapters import Grid, TokenizerAdapter, create_adapter
from .music import extract_music
from .scoring import score_music

# The time and memory limits for one file.
TIMEOUT_SECONDS = 10
TIMEOUT_SECONDS_PER_MEGABYTE = 200
MEMORY_GIGABYTES = 4
MEMORY_GIGABYTES_PER_MEGABYTE = 0.5

Outcome = dict[str, Any]
"""One file's counts, or the `cause` of its failure."""


class Job(NamedTuple):
    """A tokenizer and its input files, which are in `directory` and named 0, 1, 2 and so on.

    The files in `directory` that end in .mid are the training data for merges.
    """

    tokenizer: str
    setting: str
    grid: Grid
    directory: str
    file_count: int


def iter_outcomes(job: Job) -> Generator[Outcome, None, None]:
    """Yield each file's outcome. If a file kills the worker, record a failure and restart it."""
    done_count = 0
    while done_count < job.file_count:
        command = [sys.executable, "-P", "-m", __name__, json.dumps([*job, done_count])]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            assert process.stdout is not None
            try:
                start = json.loads(process.stdout.readline() or '{"cause": "it crashed"}')
                if "cause" in start:
                    yield from [{"cause": f"cannot start: {start['cause']}"}] * (
                        job.file_count - done_count
                    )
                    return
                for line in process.stdout:
                    done_count += 1
                    yield json.loads(line)
            finally:
                process.kill()
        if done_count < job.file_count:
            done_count += 1
            yield {"cause": "it crashed or ran out of time"}


def measure_round_trip(adapter: TokenizerAdapter, data: bytes) -> Outcome:
    """Encode and decode the MIDI file `data`, and return the timings and scores."""
    started_at = process_time()
    encoded, positions = adapter.encode(data)
    encoded_at = process_time()
    decoded, written = adapter.decode(encoded)
    outcome = {
        "bytes": len(data),
        "encode_seconds": encoded_at - started_at,
        "decode_seconds": process_time() - encoded_at,
        "identical": written == data,
    }
    try:
        original = tokenize(data)
    except MidiError:  # Only the peer can read it, so there is nothing to check it against.
        return outcome
    tempo_map = original.tempo_map()
    expected = extract_music(original, original.absolute_ticks())
    return (
        outcome
        | {"positions": positions}
        | score_music(expected, adapter.extract_scored_music(decoded, tempo_map), tempo_map)
    )


def _run_job(job: Job, first_index: int) -> Iterator[Outcome]:
    """Yield an empty outcome once the tokenizer is ready, then one per file from `first_index`."""
    examples = sorted(Path(job.directory).glob("*.mid"))
    try:
        adapter = create_adapter(job.tokenizer, job.setting, Grid(*job.grid), examples)
        # Loading compiled code and filling caches must not count towards the timings.
        measure_round_trip(adapter, (files("midifaithful.data") / "demo" / "song.mid").read_bytes())
    except Exception as error:
        yield _describe_failure(error)
        return
    yield {}
    for index in range(first_index, job.file_count):
        data = Path(job.directory, str(index)).read_bytes()
        _set_limits(megabytes=len(data) / 1e6)
        try:
            yield measure_round_trip(adapter, data)
        except Exception as error:  # A peer may raise anything.
            yield _describe_failure(error)


def _set_limits(megabytes: float) -> None:
    """Set this process's timeout and memory limit for a file of `megabytes`."""
    # This timer runs in a separate thread, so it also ends a hang inside compiled code.
    faulthandler.dump_traceback_later(
        TIMEOUT_SECONDS + TIMEOUT_SECONDS_PER_MEGABYTE * megabytes, exit=True
    )
    with suppress(ImportError, ValueError):  # Not every system can limit memory.
        import resource

        memory = int(1e9 * (MEMORY_GIGABYTES + MEMORY_GIGABYTES_PER_MEGABYTE * megabytes))
        resource.setrlimit(resource.RLIMIT_DATA, (memory, resource.RLIM_INFINITY))


def _describe_failure(error: Exception) -> Outcome:
    """Return the outcome that reports `error`."""
    if isinstance(error, MidiError):
        return {"cause": str(error).partition(": ")[2]}
    return {"cause": f"{type(error).__name__}: {error}".strip(": ")[:200]}


def _main() -> None:
    """Run the job in `sys.argv[1]`, and print each outcome as a line of JSON."""
    *job, first_index = json.loads(sys.argv[1])
    warnings.simplefilter("ignore")
    sys.modules["torch"] = None  # type: ignore[assignment]  # MidiTok would import it needlessly.
    # Redirect stdout to stderr, so that a peer's output cannot mix with the outcomes.
    with os.fdopen(os.dup(1), "w") as pipe:
        os.dup2(2, 1)
        for outcome in _run_job(Job(*job), first_index):
            print(json.dumps(outcome), file=pipe, flush=True)


if __name__ == "__main__":
    _main()
