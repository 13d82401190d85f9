import zipfile
from collections import Counter

import numpy as np
import pytest

import midifaithful as mf
from midifaithful.tokens import positions as bars
from midifaithful.tokens.positions import BAR_START, PART_START, positions_of, tokens_of
from midifaithful.tokens.row_columns import CHANNEL, DATA2, DELTA_TICKS, EVENT, INSTRUMENT
from midifaithful.tokens.timed import convert_to_timed_rows
from midifaithful.tokens.views import apply_view


def count_events(piece):
    """Return multisets of the onsets, note ends and controls, ignoring order within a tick."""
    piece = apply_view(piece, "full")
    notes, rows = piece.notes(), convert_to_timed_rows(piece)
    controls = np.delete(rows[rows[:, EVENT] > mf.Event.NOTE_OFF], INSTRUMENT, axis=1)
    key = notes.channel, notes.pitch
    return (
        Counter(zip(*key, notes.start_tick, notes.velocity, notes.instrument, strict=True)),
        Counter(zip(*key, notes.end_tick, strict=True)),
        Counter(map(tuple, controls.tolist())),
    )


def test_a_bar_lists_meta_events_then_drums_then_parts_with_controls_first():
    piece = mf.Tokens.from_stack(
        [
            [9, 3, 2, 0, 0, 0],
            [0, 64, 90, 0, 0, 0],
            [0, 60, 80, 0, 0, 0],
            [0, 36, 99, 9, 128, 482],
            [5, 64, 127, 0, 0, 0],
            [1, 36, 0, 9, 128, 38],
            [1, 60, 7, 0, 0, 0],
            [1, 64, 0, 0, 0, 1400],
        ]
    )
    positions = positions_of(piece)
    actual = positions[:, [bars.KIND, bars.NUMBER, bars.GRID_STEP, bars.SPAN]].tolist()
    assert actual == [
        *([BAR_START, 0, 0, 36], [9, 3, 0, 0], [PART_START, 9, 0, 0], [0, 36, 12, 1]),
        *([PART_START, 0, 0, 0], [5, 64, 12, 0], [0, 60, 0, 13], [0, 64, 0, 48]),
    ]
    assert (positions[3, [bars.OFFSET, bars.TRIM]] - bars.HALF_STEP_TICKS).tolist() == [8, -8]
    assert positions[6, bars.RELEASE] == 7


def test_nested_notes_of_two_tracks_keep_their_lengths():
    outer = mf.Tokens.from_stack([[0, 60, 80, 0, 0, 0], [1, 60, 0, 0, 0, 1920]])
    piece = outer.edit(add=[[0, 60, 90, 0, 0, 480], [1, 60, 0, 0, 0, 240]], track="Inner")
    viewed = apply_view(piece, "bars")
    for notes in (viewed.notes(), mf.tokenize(mf.detokenize(viewed)).notes()):
        assert [notes.start_tick.tolist(), notes.end_tick.tolist()] == [[0, 1920], [7680, 2880]]


def test_bars_view_preserves_the_events_of_every_case(cases):
    checked_count = 0
    for path in sorted(cases.rglob("*.mid")):
        try:
            piece = mf.tokenize(path)
        except mf.MidiError:
            continue
        assert count_events(apply_view(piece, "bars")) == count_events(piece), path.name
        checked_count += 1
    assert checked_count > 20


@pytest.mark.parametrize("seed", range(20))
def test_bars_view_preserves_random_rows_in_changing_meters(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers([0, 1, 1, 0, 0, 0], [2, 5, 128, 3, 1, 3], (300, 6))
    is_control = rng.random(300) < 0.3
    rows[is_control, EVENT] = rng.choice([2, 3, 4, 5, 9, 10], is_control.sum())
    rows[rows[:, EVENT] == mf.Event.TIME_SIGNATURE, DATA2] %= 8
    rows[rows[:, EVENT] >= mf.Event.TEMPO, CHANNEL] = 0
    rows[:, DELTA_TICKS] *= rng.choice([0, 1, 77, 480, 90_000], 300, p=[0.3, 0.2, 0.3, 0.19, 0.01])
    piece = mf.Tokens.from_stack(np.vstack((rows, [11, 0, 0, 0, 0, 5])))
    positions = positions_of(piece)
    assert count_events(tokens_of(positions)) == count_events(piece)
    unused = ~bars.FIELD_APPLIES[positions[:, bars.KIND]]
    assert not positions[:, [bars.COLUMNS.index(name) for name in bars.PREDICTED_FIELDS]][
        unused
    ].any()
    positions[positions[:, bars.KIND] < PART_START, bars.INSTRUMENT] = 99  # No model predicts it.
    assert count_events(tokens_of(positions)) == count_events(piece)


@pytest.mark.parametrize("name", ["lakh-songs", "pop909-half", "maestro-v3.0.0-midi"])
def test_bars_view_preserves_the_events_and_sustain_of_real_files(corpora, name):
    with zipfile.ZipFile(corpora / f"{name}.zip") as archive:
        files = [path for path in archive.namelist() if ".mid" in path]
        for piece in (mf.tokenize(archive.read(path)) for path in files[:: len(files) // 8]):
            viewed = apply_view(piece, "bars")
            assert count_events(viewed) == count_events(piece)
            sustained_ticks = [
                (n.sounding_end_tick - n.end_tick).sum()
                for n in (viewed.notes(), apply_view(piece, "full").notes())
            ]
            assert sustained_ticks[0] == pytest.approx(sustained_ticks[1], rel=1e-3)
