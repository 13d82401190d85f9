import numpy as np
import pytest

from midifaithful.codec.messages import RECORD
from midifaithful.codec.sort import sort_by_tick
from midifaithful.kernels.scratch import get_scratch_buffer


@pytest.mark.parametrize(
    ("record_count", "tick_range", "last_tick"),
    [
        pytest.param(2, 1, 0, id="equal ticks"),
        pytest.param(3000, 1000, 0, id="exact bitmap"),
        pytest.param(3000, 10**8, 0, id="coarse bitmap and insertion sort"),
        pytest.param(3000, 1000, 2**40, id="radix sort after too many insertions"),
        pytest.param(600_000, 2**30, 0, id="radix sort of a large file"),
    ],
)
def test_sort_matches_numpy_stable_sort(record_count, tick_range, last_tick):
    ticks = np.random.default_rng(0).integers(0, tick_range, record_count)
    ticks[::7] = ticks[0]
    ticks[-1] = last_tick
    records = np.zeros(record_count + 1, RECORD)
    records["absolute_tick"][:-1] = ticks
    records["fields"] = np.arange(record_count + 1)
    result = sort_by_tick(records, record_count, ticks.max(), get_scratch_buffer())
    assert np.array_equal(result["fields"][:record_count], ticks.argsort(kind="stable"))
    assert np.array_equal(result["absolute_tick"][:record_count], np.sort(ticks))
