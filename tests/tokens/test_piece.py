import numpy as np
import pytest

import midifaithful as mf
from midifaithful.tokens.tempo import make_tempo_rows


def test_tick_bits_are_binary_digits_and_invert():
    ticks = [0, 1, 220, 2**31, 2**32 - 1]
    bits = mf.Tokens.from_stack([[0, 60, 1, 0, 0, tick] for tick in ticks]).tick_bits()
    assert ["".join(map(str, row)) for row in bits] == [f"{tick:032b}" for tick in ticks]
    assert mf.ticks_from_bits(bits).tolist() == ticks
    with pytest.raises(mf.TokenError, match="0 or 1"):
        mf.ticks_from_bits(bits * 2)


def test_seconds_follow_tempos_and_duration_ends_at_the_last_channel_row():
    note = [0, 60, 1, 0, 0, 100]
    zero_tempo, end = [7, 0, 0, 0, 0, 0], [11, 0, 0, 0, 0, 1000]
    rows = [note, *make_tempo_rows(250_001, tick=100), note, zero_tempo, note, end]
    tokens = mf.Tokens.from_stack(rows, ppq=100)
    expected = [0.5, 1, 1, 1.250001, 1.250001, 1.500002, 4.000012]
    assert tokens.seconds() == pytest.approx(expected, abs=1e-12)
    assert tokens.duration() == pytest.approx(1.500002)
    assert mf.Tokens.from_stack([]).duration() == 0


@pytest.mark.parametrize(
    ("field", "value"),
    [(0, 12), (1, -1), (2, 128), (3, 256), (4, 1.5), (5, 2**32), (5, np.nan), (1, None)],
)
def test_value_out_of_range_names_row_and_field(field, value):
    rows = [[0, 60, 1, 0, 0, 0], [0, 60, 1, 0, 0, 0]]
    rows[1][field] = value
    with pytest.raises(mf.TokenError, match=f"row 1: {mf.FIELDS[field]} is"):
        mf.Tokens.from_stack(rows)


def test_shape_error_names_the_shape():
    with pytest.raises(mf.TokenError, match=r"\(N, 6\), not \(6, 3\)"):
        mf.Tokens.from_stack(np.zeros((6, 3), int))
