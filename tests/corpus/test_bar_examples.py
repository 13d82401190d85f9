"""The kernel that assembles examples of the `bars` view, against the numpy functions it mirrors."""

from itertools import combinations

import numpy as np
import pytest
from songs import make_song, make_tokens

from midifaithful.analysis.analyze import analyze
from midifaithful.analysis.control_features import CONTROL_FEATURES_DTYPE, encode_controls
from midifaithful.analysis.controls import find_channel_roles, measure_part_bars, transpose_bars
from midifaithful.corpus.loader import WindowDataset, evaluation_batches
from midifaithful.corpus.packing import PackedSplit
from midifaithful.tokens.positions import (
    BAR_START,
    CHANNEL,
    KIND,
    LOOKAHEAD,
    MAX_HISTORY_POSITIONS,
    NUMBER,
    append_lookahead,
    is_in_part,
    move_parts_last,
    positions_of,
    truncate_history,
)
from midifaithful.tokens.transforms import Augmentation, transpose

LENGTH = 64


def iter_windows(batch):
    """Yield the offset, the state and the positions of each window."""
    for index, offset in enumerate(batch["offset"].tolist()):
        state = batch["state"][index][batch["state_mask"][index]]
        yield offset, state.numpy(), batch["rows"][index][batch["mask"][index]].numpy()


def iter_infill_examples(positions, offset, gap_bars):
    """Yield the task, the state and the positions of each infill example that may be drawn."""
    bar_indexes = (positions[:, KIND] == BAR_START).cumsum()
    stop = offset + LENGTH + MAX_HISTORY_POSITIONS
    is_ahead = (bar_indexes >= bar_indexes[offset] + gap_bars)[:stop]
    distance = gap_bars + (positions[offset, KIND] == BAR_START)
    all_channels = np.unique(positions[:, CHANNEL])
    for count in (1, 2, 3):
        for channels in combinations(all_channels, count):
            moved = move_parts_last(positions[:stop], channels)
            is_moved = is_in_part(moved) & np.isin(moved[:, CHANNEL], channels)
            for task, is_known in (("infill", np.ones_like(is_moved)), ("added", ~is_moved)):
                history, future = moved[:offset][is_known[:offset]], moved[is_ahead & is_known]
                yield task, append_lookahead(history, future, distance, gap_bars), moved[offset:]


@pytest.fixture(scope="module")
def song():
    return make_tokens(make_song(0, 40))


def test_each_task_has_its_state_and_its_share(song):
    positions = positions_of(song)
    batch = WindowDataset([song], "bars", length=LENGTH, batch_size=400, fills=True).batch(0)
    tasks = []
    for offset, state, rows in iter_windows(batch):
        options = [("continuation", positions[:offset], positions[offset:])]
        if positions[offset, KIND] == BAR_START:
            options.append(("beginning", positions[:0], positions[offset:]))
        for marker in state[state[:, KIND] == LOOKAHEAD]:
            options = iter_infill_examples(positions, offset, marker[NUMBER])
        tasks.append(
            next(
                task
                for task, expected_state, expected_rows in options
                if np.array_equal(state, expected_state)
                and np.array_equal(rows, expected_rows[:LENGTH])
            )
        )
    assert tasks.count("beginning") / len(tasks) == pytest.approx(0.14, abs=0.05)
    assert 1 - (tasks.count("infill") + tasks.count("added")) / len(tasks) == pytest.approx(
        0.7, abs=0.06
    )
    assert 0 < tasks.count("added") < tasks.count("infill")


def test_a_long_history_and_a_long_lookahead_are_cut_at_bar_lines():
    notes = np.array([(step, 1, 40 + step % 50, 0) for step in range(3 * MAX_HISTORY_POSITIONS)])
    piece = make_tokens(notes)
    positions, packed = positions_of(piece), PackedSplit([piece], "bars")
    for batch in evaluation_batches(packed, 5001):
        for offset, state, _ in iter_windows(batch):
            assert np.array_equal(state, truncate_history(positions[:offset]))
    batch = WindowDataset(packed, length=LENGTH, batch_size=40, fills=True).batch(0)
    lookahead_sizes = []
    for offset, state, _ in iter_windows(batch):
        for index in np.flatnonzero(state[:, KIND] == LOOKAHEAD):
            _, expected, _ = next(iter_infill_examples(positions, offset, state[index, NUMBER]))
            assert np.array_equal(state[index:], expected[offset:])
            lookahead_sizes.append(len(state) - index - 1)
    assert MAX_HISTORY_POSITIONS - 20 < max(lookahead_sizes) <= MAX_HISTORY_POSITIONS


def test_controls_are_those_of_the_transposed_window_or_hidden(song):
    packed = PackedSplit([song], "bars", has_controls=True)
    roles = find_channel_roles(analyze(song, use_markers=False).parts)
    augmentation = Augmentation(stretch=0, velocity=0)
    options = {"length": LENGTH, "batch_size": 300, "augmentation": augmentation, "fills": True}
    batch = WindowDataset(packed, **options).batch(0)
    outcomes = []
    for index, (offset, state, rows) in enumerate(iter_windows(batch)):
        semitones = int(batch["transposition"][index])
        positions = positions_of(transpose(song, semitones))
        if (state[:, KIND] == LOOKAHEAD).any() or not len(state):
            continue
        assert np.array_equal(rows, positions[offset : offset + LENGTH])
        if not np.array_equal(state, positions[:offset]):
            assert rows[0, KIND] == BAR_START
            outcomes.append("altered")
            continue
        bars = packed.store.get_bar_controls(0).copy()
        transpose_bars(bars, semitones)
        expected = np.zeros((LENGTH, CONTROL_FEATURES_DTYPE.itemsize), np.uint8)
        encode_controls(
            positions[: offset + LENGTH], bars, measure_part_bars(positions, roles), expected
        )
        # The first position of a window at a bar line has no bar before it.
        controls, expected = batch["controls"][index].numpy()[1:], expected[1:]
        assert ((controls == expected) | (controls == 0)).all()
        is_complete = np.array_equal(controls, expected)
        outcomes.append("complete" if is_complete else "hidden" if controls.any() else "none")
    shares = [outcomes.count(name) / len(outcomes) for name in ("none", "altered", "complete")]
    assert shares == pytest.approx([0.25, 0.2, 0.19], abs=0.09)
