import csv
import json
import math
import zipfile

import numpy as np

import midifaithful as mf
from midifaithful.studies.published import chorales, maestro
from midifaithful.studies.published.study import study_published
from midifaithful.tokens import positions
from midifaithful.tokens.events import CONTROL_CHANGE, NOTE_OFF, NOTE_ON


def round_trip_notes(notes):
    """Return the rows that the model trains on: `notes` after a round trip through MIDI."""
    return mf.apply_view(mf.tokenize(mf.detokenize(maestro.build_piece(notes))), maestro.VIEW)


def test_performance_encoding_of_a_sustained_chord():
    rows = [
        (NOTE_ON, 64, 80, 0, 0, 0),
        (NOTE_ON, 60, 80, 0, 0, 2),
        (CONTROL_CHANGE, 64, 127, 0, 0, 5),
        (NOTE_OFF, 60, 0, 0, 0, 100),
        (NOTE_OFF, 64, 0, 0, 0, 0),
        (CONTROL_CHANGE, 64, 0, 0, 0, 1093),
    ]
    notes = maestro.quantize_notes(mf.Tokens.from_stack(rows))
    expected = [(3, 20), (0, 64), (0, 60), (2, 100), (2, 25), (1, 64), (1, 60)]
    assert maestro.encode_performance(round_trip_notes(notes)) == expected


def test_maestro_has_the_published_counts_and_round_trips(corpora):
    with (corpora / "published" / "maestro_v3_performance_counts.csv").open() as table:
        counted = [row for row in csv.DictReader(table) if row["split"] == "validation"][::12]
    with zipfile.ZipFile(corpora / "maestro-v3.0.0-midi.zip") as archive:
        for row in counted:
            notes = maestro.quantize_notes(
                mf.tokenize(archive.read(f"maestro-v3.0.0/{row['file']}"))
            )
            tokens = maestro.encode_performance(round_trip_notes(notes))
            counts = np.bincount([kind for kind, _ in tokens]).tolist()
            assert counts == [int(row[name]) for name in ("on", "off", "shift", "velocity")]
            assert tokens == maestro.encode_performance(maestro.build_piece(notes))


def rebuild_steps(position_rows):
    """Rebuild a chorale's (N, 4) pitches from the scored fields of its positions."""
    starts = positions.compute_start_ticks(position_rows) // (positions.PPQ // 4)
    kinds = position_rows[:, positions.KIND]
    steps = np.full((starts[kinds == mf.Event.END][0], 4), chorales.SILENT)
    for start, note in zip(starts[kinds == NOTE_ON], position_rows[kinds == NOTE_ON], strict=True):
        voice, length = note[positions.CHANNEL], note[positions.SPAN] // 3
        steps[start : start + length, voice] = note[positions.NUMBER]
    return steps


def test_chorales_have_the_published_count_and_round_trip(corpora):
    held_out = [
        steps
        for split, steps in chorales.read_chorales(corpora / "published")
        if split == "validation"
    ]
    assert sum(steps.size for steps in held_out) == 73_632
    for steps in held_out:
        position_rows = positions.positions_of(
            mf.tokenize(mf.detokenize(chorales.build_piece(steps)))
        )
        assert np.array_equal(rebuild_steps(position_rows), steps)
        unscored = position_rows[position_rows[:, positions.KIND] == NOTE_ON][
            :, [positions.OFFSET, positions.TRIM, positions.VALUE, positions.RELEASE]
        ]
        assert (unscored == [80, 80, 80, 0]).all()


def test_random_chorales_cost_no_less_than_their_entropy(tmp_path):
    random = np.random.default_rng(0)
    sets = {
        name: random.integers(60, 68, (6, 64, 4)).tolist() for name in ("train", "valid", "test")
    }
    (tmp_path / chorales.FILE).write_text(json.dumps(sets))
    metrics = study_published(
        "chorales", tmp_path, events=20_000, layers=1, width=16, context=32, batch=4
    )
    assert metrics["tokens"] == 6 * 64 * 4
    assert math.log(8) < metrics["nats_per_token"] < 1.5 * math.log(8)
