import pytest

from midifaithful import Tokens
from midifaithful.render.performance import Performance

TICKS_PER_SECOND = 960


def make_performance(*rows):
    """Return the performance of (event, data1, data2, delta_seconds) rows on channel 0."""
    stack = [
        (event, data1, data2, 0, 0, delta_seconds * TICKS_PER_SECOND)
        for event, data1, data2, delta_seconds in rows
    ]
    return Performance.from_tokens(Tokens.from_stack(stack))


def test_unreleased_note_ends_at_all_notes_off_or_the_last_channel_message():
    performance = make_performance(
        (0, 60, 80, 0), (5, 123, 0, 1), (0, 62, 80, 0), (5, 7, 9, 2), (11, 0, 0, 999)
    )
    assert (performance.notes.end.tolist(), performance.notes.sounding_end.tolist()) == (
        [1, 3],
    ) * 2


def test_bends_follow_the_bend_range_the_tuning_and_a_reset():
    performance = make_performance(
        (0, 60, 80, 0), (3, 0, 96, 1),
        (5, 101, 0, 1), (5, 100, 0, 0), (5, 6, 12, 0), (5, 38, 50, 0),  # a range of 12.5
        (5, 99, 1, 1), (5, 98, 8, 0), (5, 6, 70, 0),  # another parameter's data
        (5, 101, 0, 1), (5, 100, 2, 0), (5, 6, 61, 0),  # three semitones down
        (5, 100, 1, 1), (5, 6, 96, 0),  # 50 cents up
        (5, 121, 0, 1),
    )  # fmt: skip
    bend = performance.controls[0].bend_semitones.get_values(range(7))
    assert bend == pytest.approx([0, 1, 6.25, 6.25, 3.25, 3.75, -2.5])
