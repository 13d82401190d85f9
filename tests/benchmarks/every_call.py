"""Time and peak memory of every command and public call, on generated input of three sizes.

    python tests/benchmarks/every_call.py [WORD ...]

Only jobs whose name contains one of the words are run, each in a separate process. A command is
measured over its entire process. A call is measured on its second run, and its memory is the
increase in the peak. Reads Linux's /proc.
"""

import os
import re
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import midifaithful as mf
from midifaithful.tokens.events import (
    CONTROL_CHANGE,
    DRUM_CHANNEL,
    DRUM_KIT,
    NOTE_OFF,
    NOTE_ON,
    PITCH_BEND,
    TEMPO,
)
from midifaithful.tokens.row_columns import ABSOLUTE_TICK, DELTA_TICKS

SIZES = {"small": 0.05, "usual": 1, "ten times": 10}
BASE_COUNTS = {
    "notes": 5000, "pieces": 200, "synthetic": 5000, "events": 100_000, "sampled": 1000,
    "melodies": 40, "compared": 2, "table": 10_000, "images": 2000, "values": 10_000,
}  # fmt: skip
COMMANDS = {
    "tokenize .npz": "tokenize song.mid -o out/a.npz",
    "tokenize .json": "tokenize song.mid -o out/a.json",
    "detokenize .npz": "detokenize song.npz -o out/a.mid",
    "detokenize .json": "detokenize song.json -o out/a.mid",
    "show": "show song.mid",
    "show --png": "show song.mid --png out/a.png",
    "show --wav": "show song.mid --wav out/a.wav",
    "tokenize DIRECTORY": "tokenize midi -o out/a",
    "detokenize DATASET": "detokenize dataset -o out/a",
    "verify": "verify midi",
    "show DATASET --png": "show dataset --png out/a.png",
    "slice": "slice dataset -o out/a",
    "synth": "synth rhythmic-random-scales -o out/a --pieces {synthetic}",
    "train": "train dataset -o out/a --events {events}",
    "eval": "eval ../run dataset",
    "generate": "generate ../run -o out/a.mid --events {sampled}",
    "generate --prompt": "generate ../run -o out/a.mid --events 100 --prompt song.mid",
    "fill": "fill starter song.mid -o out/a.mid --bars 2-5",
    "filter": "filter dataset -o out/a",
    "overlap": "overlap song.mid dataset",
    "judge": "judge song.mid dataset",
    "ids": "ids dataset -o out/a",
    "compare": "compare midi --files {compared}",
    "study counts": "study counts table.csv --target count --heads contin,chained",
    "study vae": "study vae images.idx --steps 100 -o out/a.png",
    "study intervals": "study intervals melodies --best --context 2 --folds 2",
    "study ticks": "study ticks -o out/a --kinds scales --heads bitwise --events {events}",
}
PIECE = "tokens = mf.tokenize('song.mid'); rows = tokens.stack(); bits = tokens.tick_bits()\n"
TRANSFORMS = PIECE + "from midifaithful.tokens import state, transforms, views\n"
CORPUS = (
    "from midifaithful.corpus import fingerprint, loader, packing, store\n"
    "split = store.open_corpus('dataset').splits['train']\n"
)
COUNTS = (
    "import torch; from midifaithful.distributions import HEADS, make_head\n"
    "counts, hidden = torch.randint(999, ({values},)), torch.randn({values}, 16)\n"
    "heads = [make_head(name, 16, targets=counts) for name in HEADS]\n"
)
# The calls behind the commands are timed through those.
CALLS = {
    "tokenize": (PIECE, "mf.tokenize('song.mid')"),
    "detokenize": (PIECE, "mf.detokenize(tokens)"),
    "with_stack, detokenize": (
        PIECE + f"rows[:, {DELTA_TICKS}] *= 2",
        "mf.detokenize(tokens.with_stack(rows))",
    ),
    "from_stack, detokenize": (PIECE, "mf.detokenize(mf.Tokens.from_stack(rows))"),
    "stack": (PIECE, "tokens.stack()"),
    "seconds": (PIECE, "tokens.seconds()"),
    "tick_bits, ticks_from_bits": (PIECE, "mf.ticks_from_bits(tokens.tick_bits())"),
    "save_tokens .npz": (PIECE, "mf.save_tokens(tokens, 'out/a.npz', force=True)"),
    "load_tokens .npz": (PIECE, "mf.load_tokens('song.npz')"),
    "save_tokens .json": (PIECE, "mf.save_tokens(tokens, 'out/a.json', force=True)"),
    "load_tokens .json": (PIECE, "mf.load_tokens('song.json')"),
    "to_mido": (PIECE, "mf.to_mido(tokens)"),
    "from_mido": (PIECE + "midi = mf.to_mido(tokens)", "mf.from_mido(midi)"),
    "to_pretty_midi": (PIECE, "mf.to_pretty_midi(tokens)"),
    "from_pretty_midi": (PIECE + "midi = mf.to_pretty_midi(tokens)", "mf.from_pretty_midi(midi)"),
    "apply_view": (TRANSFORMS, "views.apply_view(tokens, 'pedal')"),
    "transpose": (TRANSFORMS, "transforms.transpose(tokens, 1)"),
    "stretch": (TRANSFORMS, "transforms.stretch(tokens, 1.1)"),
    "shift_velocity": (TRANSFORMS, "transforms.shift_velocity(tokens, 1)"),
    "state_at": (TRANSFORMS, "state.state_at(tokens, len(tokens) - 1)"),
    "fingerprint": (PIECE + CORPUS, "fingerprint.fingerprint(tokens)"),
    "open_corpus, all pieces": (CORPUS, "list(store.open_corpus('dataset').splits['train'])"),
    "WindowDataset, 100 batches": (CORPUS, "[*map(loader.WindowDataset(split).batch, range(100))]"),
    "evaluation_batches": (
        CORPUS,
        "sum(1 for _ in loader.evaluation_batches(packing.PackedSplit(split)))",
    ),
    "log_prob, six heads": (COUNTS, "[head(hidden).log_prob(counts) for head in heads]"),
    "sample, six heads": (COUNTS, "[head(hidden).sample() for head in heads]"),
    "mean, six heads": (COUNTS, "[head(hidden).mean for head in heads]"),
}


def make_midi_file(rng, notes, channels=(0, 1, 2, 9)):
    """Return random MIDI bytes, with pedal, bends and tempo changes if there are many channels."""
    is_band = len(channels) > 1
    channel = rng.choice(channels, notes)
    pitch = rng.integers(48, 84, notes)
    velocity = rng.integers(40, 110, notes)
    onsets = np.cumsum(rng.choice([0, 60, 120, 240] if is_band else [240], notes))

    def make_rows(event, data1, data2, channel, ticks):
        instrument = np.where(channel == DRUM_CHANNEL, DRUM_KIT, 20 * channel)
        return np.column_stack(np.broadcast_arrays(event, data1, data2, channel, instrument, ticks))

    blocks = [
        make_rows(NOTE_ON, pitch, velocity, channel, onsets),
        make_rows(NOTE_OFF, pitch, 0, channel, onsets + 200),
    ]
    if is_band:
        blocks += [
            make_rows(CONTROL_CHANGE, 64, velocity, channel, onsets + 7)[::8],
            make_rows(PITCH_BEND, 0, velocity, channel, onsets + 7)[::4],
            make_rows(TEMPO, 3, velocity, 0, onsets + 7)[::200],
        ]
    rows = np.concatenate(blocks)
    rows = rows[rows[:, ABSOLUTE_TICK].argsort(kind="stable")]
    rows[:, DELTA_TICKS] = np.diff(rows[:, ABSOLUTE_TICK], prepend=0)
    return mf.detokenize(mf.Tokens.from_stack(rows))


def write_inputs(directory, size):
    """Generate every job's input files in `directory`, with the counts in `size`."""
    rng = np.random.default_rng(2027)
    for name, count, notes, channels in (
        ("midi", size["pieces"], 1000, (0, 1, 2, 9)),
        ("melodies", max(size["melodies"], 6), 50, (0,)),
    ):
        (directory / name).mkdir(parents=True)
        for number in range(count):
            (directory / name / f"{number}.mid").write_bytes(make_midi_file(rng, notes, channels))
    (directory / "song.mid").write_bytes(make_midi_file(rng, size["notes"]))
    for suffix in ("npz", "json"):
        mf.save_tokens(mf.tokenize(directory / "song.mid"), directory / f"song.{suffix}")
    features = rng.normal(size=(size["table"], 8))
    table = np.column_stack([features, rng.poisson(np.exp(2 + features[:, 0]))])
    np.savetxt(
        directory / "table.csv", table, "%g", ",", header="a,b,c,d,e,f,g,h,count", comments=""
    )
    pixels = rng.bytes(size["images"] * 28 * 28)
    (directory / "images.idx").write_bytes(
        struct.pack(">4I", 0x803, size["images"], 28, 28) + pixels
    )
    time_command(directory, "tokenize midi -o dataset")


def time_command(directory, line):
    # A child's peak starts at its parent's size, so a small process in between starts the command.
    watcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter()\n"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)\n"
        "print(time.perf_counter() - start, resource.getrusage(-1).ru_maxrss)"
    )
    return _run_measurement(
        directory, "-c", watcher, sys.executable, "-m", "midifaithful.cli", *line.split()
    )


def time_call(directory, setup, call):
    return _run_measurement(directory, os.path.abspath(__file__), "--call", setup, call)


def _run_measurement(directory, *arguments):
    """Run Python with `arguments`, and return the seconds and megabytes that it reports."""
    with tempfile.TemporaryDirectory() as out:
        (directory / "out").symlink_to(out)
        run = subprocess.run(
            [sys.executable, *arguments], cwd=directory, capture_output=True, text=True
        )
        (directory / "out").unlink()
    if run.returncode:
        sys.exit(run.stderr)
    seconds, kilobytes = map(float, run.stdout.split())
    return seconds, kilobytes * 1024 / 1e6


def run_call(setup, call):
    """Print the seconds and added peak kilobytes of `call`, after `setup` and a warm-up run."""

    def read_kilobytes(name):
        return int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    names = {"mf": mf}
    exec(f"{setup}\n{call}", names)
    code = compile(call, "call", "exec")
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak memory counter.
    before, start = read_kilobytes("VmRSS"), time.perf_counter()
    exec(code, names)
    print(time.perf_counter() - start, max(read_kilobytes("VmHWM") - before, 0))


def main(words):
    def select_jobs(jobs, prefix=""):
        return [name for name in jobs if not words or any(w in prefix + name for w in words)]

    with tempfile.TemporaryDirectory() as scratch:
        sizes = {
            Path(scratch, name): {
                key: max(int(count * factor), 1) for key, count in BASE_COUNTS.items()
            }
            for name, factor in SIZES.items()
        }
        for directory, size in sizes.items():
            write_inputs(directory, size)
        time_command(Path(scratch, "small"), "train dataset -o ../run --steps 20")
        print("| job |", " | ".join(SIZES), "|")
        for name in select_jobs(COMMANDS, "mf "):
            runs = [
                time_command(directory, COMMANDS[name].format(**size))
                for directory, size in sizes.items()
            ]
            cells = (f"{seconds:.1f} s, {memory:,.0f} MB" for seconds, memory in runs)
            print(f"| `mf {name}` |", " | ".join(cells), "|", flush=True)
        for name in select_jobs(CALLS):
            setup, call = CALLS[name]
            runs = [
                time_call(directory, setup.format(**size), call)
                for directory, size in sizes.items()
            ]
            cells = (f"{1000 * seconds:,.2f} ms, {memory:,.0f} MB" for seconds, memory in runs)
            print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    run_call(*sys.argv[2:]) if sys.argv[1:2] == ["--call"] else main(sys.argv[1:])
