from collections import defaultdict

import numpy as np
import pytest

import midifaithful as mf
from midifaithful.errors import SettingsError
from midifaithful.tokens.events import CONTROL_CHANGE, NOTE_OFF, NOTE_ON, Event
from midifaithful.tokens.row_columns import MESSAGE_COLUMN_COUNT
from midifaithful.tokens.state import EMPTY_STATE, advance_state, playable, state_at
from midifaithful.tokens.tempo import make_tempo_rows


class ChannelModel:
    """A reference model of one synthesizer channel."""

    def __init__(self):
        self.settings, self.parameter_selectors, self.notes = {}, {}, {}
        self.pressed_keys, self.sustained_keys, self.sostenuto_keys = set(), set(), set()

    def is_pedal_down(self, number):
        return self.settings.get(number, 0) >= 64

    def release_keys(self, pitches):
        if self.is_pedal_down(64):
            self.sustained_keys |= pitches & self.pressed_keys
        self.pressed_keys -= pitches

    def play_event(self, event, data1, data2):
        if event == NOTE_ON:
            self.notes[data1] = [data2, None]
            self.pressed_keys.add(data1)
            self.sustained_keys.discard(data1)
            self.sostenuto_keys.discard(data1)
        elif event == NOTE_OFF:
            self.release_keys({data1})
        elif event == Event.POLYTOUCH:
            if data1 in self.pressed_keys:
                self.notes[data1][1] = data2
        elif event == Event.PROGRAM_CHANGE:
            self.settings["program"] = (data1, self.settings.get(0), self.settings.get(32))
        elif event == CONTROL_CHANGE:
            self.apply_control_change(data1, data2)
        else:
            self.settings[Event(event).name] = (data1, data2)

    def apply_control_change(self, number, value):
        if number in (98, 99, 100, 101):
            self.parameter_selectors[number % 2] = (number, value)
        elif number in (6, 38):
            self.settings[
                number, self.parameter_selectors.get(0), self.parameter_selectors.get(1)
            ] = value
        elif number == 120:
            self.pressed_keys, self.sustained_keys, self.sostenuto_keys = set(), set(), set()
        elif number == 121:
            self.parameter_selectors = {0: "reset", 1: "reset"}
            for cleared in (1, 64, 66, "PITCH_BEND", "CHANNEL_PRESSURE"):
                self.settings.pop(cleared, None)
        elif number == 123:
            self.release_keys(set(self.pressed_keys))
        else:
            if number == 66 and not self.is_pedal_down(66):
                self.sostenuto_keys = set(self.pressed_keys)
            self.settings[number] = value
        self.sustained_keys &= self.notes.keys() if self.is_pedal_down(64) else set()
        self.sostenuto_keys &= self.notes.keys() if self.is_pedal_down(66) else set()

    def get_snapshot(self):
        notes = {
            pitch: self.notes[pitch]
            for pitch in self.pressed_keys | self.sustained_keys | self.sostenuto_keys
        }
        return self.settings, self.parameter_selectors, self.pressed_keys, notes


def simulate_channels(rows):
    """Play `rows`, and return the resulting snapshots of channels 0 and 255."""
    channels = defaultdict(ChannelModel)
    for event, data1, data2, channel, *_ in np.asarray(rows).tolist():
        channels[channel].play_event(event, data1, data2)
    return [channels[number].get_snapshot() for number in (0, 255)]


def make_random_rows(rng, count):
    controllers = [0, 1, 6, 7, 32, 38, 64, 64, 64, 66, 66, 98, 99, 100, 101, 120, 121, 123]
    event = rng.choice([0, 0, 0, 1, 1, 2, 3, 4, 5, 5, 5, 5, 5, 6], count)
    pitch, controller = rng.integers(60, 64, count), rng.choice(controllers, count)
    data1 = np.where(event == CONTROL_CHANGE, controller, pitch)
    data2 = rng.choice([1, 63, 64, 127], count) * (data1 != 121)
    channel, tick = rng.choice([0, 255], count), rng.integers(0, 9, count)
    return np.column_stack((event, data1, data2, channel, 0 * tick, tick))


@pytest.mark.parametrize("seed", range(20))
def test_playing_the_state_is_equivalent_to_playing_all_earlier_rows(seed):
    rows = make_random_rows(np.random.default_rng(seed), 400)
    piece, incremental_state = mf.Tokens.from_stack(rows), EMPTY_STATE
    for row in range(0, len(rows), 20):
        state = state_at(piece, row)
        assert simulate_channels(state) == simulate_channels(rows[:row])
        assert simulate_channels(np.vstack((state, rows[row : row + 9]))) == simulate_channels(
            rows[: row + 9]
        )
        assert np.array_equal(incremental_state, state)
        incremental_state = advance_state(incremental_state, rows[row : row + 20])


def test_ages_count_to_the_previous_row_and_superseded_rows_are_dropped():
    rows = [
        *make_tempo_rows(400_001),
        *make_tempo_rows(600_001, 5),
        [NOTE_ON, 60, 90, 0, 0, 10],
        [NOTE_ON, 62, 90, 0, 0, 20],
        [NOTE_OFF, 62, 0, 0, 0, 40],
        [NOTE_OFF, 60, 0, 0, 0, 80],
    ]
    tempo = [[*row[:MESSAGE_COLUMN_COUNT], 70] for row in make_tempo_rows(600_001)]
    assert state_at(mf.Tokens.from_stack(rows), 7).tolist() == [*tempo, [NOTE_ON, 60, 90, 0, 0, 60]]


def test_the_state_does_not_grow_with_the_piece():
    rows = make_random_rows(np.random.default_rng(0), 2000)
    short_state, long_state = (
        state_at(mf.Tokens.from_stack(np.tile(rows, (n, 1))), n * 2000) for n in (2, 50)
    )
    assert np.array_equal(short_state, long_state)


def test_a_playable_window_resumes_notes_but_not_drums_and_ends_in_silence():
    before = [[NOTE_ON, 36, 99, 9, 128, 0], [CONTROL_CHANGE, 64, 127, 0, 0, 5]]
    before += [[NOTE_ON, 60, 90, 0, 0, 5], [NOTE_OFF, 60, 0, 0, 0, 5]]
    piece = mf.Tokens.from_stack([*before, [NOTE_ON, 64, 90, 0, 0, 7]], 96)
    assert playable(piece[4:], state_at(piece, 4)).stack().tolist() == [
        *([*row[:MESSAGE_COLUMN_COUNT], 0] for row in before[1:]),
        [NOTE_ON, 64, 90, 0, 0, 7],
        [CONTROL_CHANGE, 64, 0, 0, 0, 96],
        [NOTE_OFF, 64, 0, 0, 0, 0],
    ]


def test_a_row_outside_the_piece_is_rejected():
    with pytest.raises(SettingsError, match="from 0 to 0"):
        state_at(mf.Tokens.from_stack([]), 1)
