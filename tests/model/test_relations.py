import doctest
from itertools import combinations

import pytest
import torch

from midifaithful.errors import SettingsError
from midifaithful.model import relations
from midifaithful.model.relations import ABSENT, RelationUnits, classify_intervals, shift_to_pitches


def test_docstring_examples_pass():
    result = doctest.testmod(relations)
    assert result.attempted
    assert not result.failed


def test_units_are_the_differences_of_pairs_that_are_present():
    pitches = [ABSENT, 67, 60, 72, 60]
    signed = [0 if first == ABSENT else last - first for first, last in combinations(pitches, 2)]
    magnitudes = [abs(interval) for interval in signed]
    notes = torch.tensor(pitches)
    for unit_types, expected in {
        "D": signed,
        "DR": magnitudes,
        "D+DR": signed + magnitudes,
    }.items():
        units = RelationUnits(5, unit_types)
        assert units(notes[:, None], notes != ABSENT).tolist() == expected
        assert units.out_features == len(expected)


def test_one_hot_notes_have_a_unit_for_each_pair_and_pitch():
    notes = torch.eye(3)[[0, 2, 2]]
    units = RelationUnits(3, "D", note_size=3)(notes, torch.ones(3, dtype=torch.bool))
    assert units.tolist() == [-1, 0, 1, -1, 0, 1, 0, 0, 0]


def test_unknown_units_are_rejected():
    with pytest.raises(SettingsError, match="choose from D, DR"):
        RelationUnits(3, "R")


def test_interval_classes_clamp_and_mark_absent_notes():
    anchors = torch.tensor([[60, 62, 20, 127, ABSENT]] * 2)
    classes = classify_intervals(torch.tensor([60, ABSENT]), anchors, max_interval=12)
    assert classes.tolist() == [[12, 10, 24, 0, 25], [25] * 5]


@pytest.mark.parametrize(("max_interval", "pitches"), [(0, 4), (3, 12), (20, 12)])
def test_shift_to_pitches_matches_an_explicit_loop(max_interval, pitches):
    torch.manual_seed(0)
    scores = torch.randn(40, 3, 2 * max_interval + 1)
    anchors = torch.randint(ABSENT, pitches, (40, 3))
    expected = torch.zeros(40, pitches)
    for row, notes in enumerate(anchors.tolist()):
        for note, anchor in enumerate(notes):
            for pitch in range(pitches):
                if anchor != ABSENT and abs(pitch - anchor) <= max_interval:
                    expected[row, pitch] += scores[row, note, pitch - anchor + max_interval]
    torch.testing.assert_close(shift_to_pitches(scores, anchors, pitches), expected)
