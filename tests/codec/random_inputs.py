"""Runs the codec on corrupt files, rows and layouts. `test_bounds.py` runs it as a script."""

import random
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from midi_bytes import (
    has_same_music,
    list_timed_rows,
    make_header,
    make_random_file,
    make_track,
    mutate_bytes,
)

import midifaithful as mf
from midifaithful.tokens.piece import Layout
from midifaithful.tokens.row_columns import CHANNEL, DATA1, DATA2, DELTA_TICKS, EVENT

DENSEST_TRACKS = ["00 C0 00" + "00 00" * 999, "00 FE" * 999, "00 B0 FF FF" + "00 00 FF" * 999]


def check_round_trip(data):
    """Return None if `data` is rejected, or its tokens after checking that they round-trip."""
    try:
        tokens = mf.tokenize(data)
    except mf.MidiError:
        return None
    assert mf.detokenize(tokens) == data, data.hex()
    assert tokens.event[-1] == mf.Event.END, data.hex()
    assert has_same_music(mf.tokenize(mf.detokenize(tokens[:])), tokens), data.hex()
    assert (tokens.notes().end_row > tokens.notes().row).all(), data.hex()
    return tokens


def check_random_edit(rng, tokens):
    """Check that a random edit of one field is either written correctly or rejected."""
    rows = tokens.stack()
    field = rng.choice([EVENT, DATA1, DATA2, CHANNEL, DELTA_TICKS])
    rows[rng.randrange(len(rows)), field] = rng.randrange([12, 128, 128, 17, 0, 300][field])
    rows[(rows[:, EVENT] == 0) & (rows[:, DATA2] == 0), EVENT] = 1
    expected = tokens.with_stack(rows)
    with suppress(mf.TokenError):
        actual = list_timed_rows(mf.tokenize(mf.detokenize(expected)))
        assert sorted(actual) == sorted(
            row for row in list_timed_rows(expected) if row[1:4] != (8, 0, 0)
        )


def check_corrupt_layout(rng, tokens):
    """Corrupt the layout of `tokens`, and check that no error but `TokenError` results."""
    origin, skeleton = tokens.layout
    origin[rng.randrange(len(origin))] = rng.getrandbits(rng.choice([8, 10, 20]))
    tokens.layout = Layout(origin, np.frombuffer(mutate_bytes(rng, skeleton.tobytes()), np.uint8))
    with suppress(mf.TokenError):
        mf.detokenize(tokens)
    with suppress(mf.TokenError):
        tokens.edit(remove=[0], add=[[0, 60, 90, 3, 7, 5]])


def main(mutation_count):
    """Check the samples and `mutation_count` mutations of them; print how many were parsed."""
    rng = random.Random(0)
    cases = sorted(Path(__file__).parent.parent.glob("cases/**/*.*"))
    samples = [path.read_bytes() for path in cases if path.suffix != ".json"]
    fuzzed = Path(__file__).with_name("stored") / "fuzzed.txt"  # Inputs found by fuzzing.
    samples += map(bytes.fromhex, fuzzed.read_text().split())
    samples += [make_header(1) + make_track(events) for events in DENSEST_TRACKS] + [
        make_header(9) + make_track() * 999
    ]
    samples += [make_random_file(rng)[0] for _ in range(30)]
    parsed_count = 0
    for data in [
        *samples,
        *(mutate_bytes(rng, rng.choice(samples)) for _ in range(mutation_count)),
    ]:
        if (tokens := check_round_trip(data)) is not None:
            check_random_edit(rng, tokens)
            check_corrupt_layout(rng, tokens)
            parsed_count += 1
    print(parsed_count)


if __name__ == "__main__":
    main(int(sys.argv[1]))
