import io
import random

import mido
import numpy as np
import pytest
from midi_bytes import has_same_music, list_timed_rows, make_random_file, sort_by_channel

import midifaithful as mf
from midifaithful.tokens.row_columns import CHANNEL, DATA2, DELTA_TICKS, EVENT


def decode_rows(rows):
    return mf.detokenize(mf.Tokens.from_stack(rows, ppq=96))


def test_generated_files_keep_their_music():
    rng = random.Random(3)
    for _ in range(150):
        tokens = mf.tokenize(make_random_file(rng)[0])
        assert has_same_music(mf.tokenize(decode_rows(tokens.stack())), tokens)


@pytest.mark.parametrize("max_delta", [4, 2**32 - 200])
def test_any_rows_in_range_give_a_valid_file_with_their_notes(max_delta):
    rng = np.random.default_rng(max_delta)
    for _ in range(10):
        rows = rng.integers(0, [12, 128, 128, 40, 256, max_delta], (200, 6))
        rows[::5, :3] = [5, 0, 120]  # Drum banks conflict with melodic instruments.
        rows[1::7, 1:3] %= 3
        rows[rows[:, EVENT] == 0, DATA2] |= 1
        rows[rows[:, EVENT] >= 7, DELTA_TICKS] %= 2  # Dropped rows could make a gap of 2**32.
        data = decode_rows(rows)
        assert mido.MidiFile(file=io.BytesIO(data)).type == 1
        expected, actual = mf.Tokens.from_stack(rows), mf.tokenize(data)
        assert [row for row in sort_by_channel(actual) if row[EVENT] <= mf.Event.NOTE_OFF] == [
            row for row in sort_by_channel(expected) if row[EVENT] <= mf.Event.NOTE_OFF
        ]
        assert (actual.absolute_ticks()[-1], actual.repairs) == (rows[:, DELTA_TICKS].sum(), [])


def test_file_has_a_tempo_track_then_a_named_track_for_each_channel():
    rows = [[0, 60, 90, 9, 128, 0], [7, 3, 104, 0, 0, 0], [0, 60, 90, 2, 40, 5]]
    tracks = mido.MidiFile(file=io.BytesIO(decode_rows(rows))).tracks
    assert [[message.type for message in track[1:-1]] for track in tracks] == [
        ["set_tempo"],
        ["program_change", "note_on"],
        ["note_on"],
    ]
    assert tracks[1].name == "Violin"


def test_invalid_meta_rows_are_dropped_and_their_ticks_are_kept():
    invalid = [[7, 0, 0], [10, 15, 0], [8, 1, 1], [10, 7, 2], [9, 0, 2], [9, 4, 99], [11, 0, 0]]
    rows = [[*row, 0, 0, 1] for row in invalid] + [[0, 60, 90, 0, 0, 1]]
    assert list_timed_rows(mf.tokenize(decode_rows(rows))) == [(8, 0, 60, 90, 0), (8, 11, 0, 0, 0)]


def test_no_rows_give_an_empty_file():
    assert mf.tokenize(decode_rows([])).stack().tolist() == [[11, 0, 0, 0, 0, 0]]


def test_rows_whose_filler_events_exceed_the_size_limit_are_rejected():
    rows = np.tile([0, 60, 90, 0, 0, 2**32 - 1], (20_000, 1))
    rows[:, CHANNEL] = np.arange(20_000) % 256
    with pytest.raises(mf.TokenError, match="256 MiB"):
        decode_rows(rows)
