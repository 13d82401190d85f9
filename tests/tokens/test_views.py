import math
from fractions import Fraction

import mido
import numpy as np
import pytest

import midifaithful as mf
from midifaithful.errors import SettingsError
from midifaithful.tokens.events import CONTROL_CHANGE, END, MAX_TICK, NOTE_OFF, NOTE_ON
from midifaithful.tokens.row_columns import DELTA_TICKS, INSTRUMENT
from midifaithful.tokens.tempo import make_tempo_rows
from midifaithful.tokens.views import VIEWS, apply_view


def round_half_up(time):
    return math.floor(time + Fraction(1, 2))


@pytest.mark.parametrize("ppq", [1, 7, 96, 384, 32767])
def test_absolute_ticks_are_exact_values_rounded_once(ppq):
    rng = np.random.default_rng(ppq)
    rows, beats, note_ticks = [], [], []
    beat, seconds, tempo = Fraction(0), Fraction(0), 500_000
    for tick in (2 ** rng.uniform(-1, 17, 2000)).astype(int).tolist():
        beat += Fraction(tick, ppq)
        seconds += Fraction(tick * tempo, ppq * 10**6)
        if rng.random() < 0.2:
            tempo = int(rng.integers(1, 2**24))
            rows += make_tempo_rows(tempo, tick)
        else:
            rows.append([NOTE_ON, 60, 64, 0, 0, tick])
            note_ticks.append(round_half_up(seconds * 440))
        beats += [beat] * (len(rows) - len(beats))
    piece = mf.Tokens.from_stack(rows, ppq)
    assert apply_view(piece, "full").absolute_ticks().tolist() == [
        round_half_up(b * 1920) for b in beats
    ]
    assert apply_view(piece, "notes").absolute_ticks().tolist() == note_ticks


@pytest.mark.parametrize("name", ["tempo_in_later_track", "microtones_pedals_aftertouch"])
def test_notes_view_matches_the_notes_of_mido(cases, name):
    seconds, expected, times = 0.0, [], []
    for message in mido.MidiFile(cases / f"{name}.mid"):
        seconds += message.time
        if message.type in ("note_on", "note_off"):
            velocity = message.velocity * (message.type == "note_on")
            expected.append([int(velocity == 0), message.note, velocity, message.channel])
            times.append(seconds)
    viewed = apply_view(mf.tokenize(cases / f"{name}.mid"), "notes")
    assert viewed.stack()[:, :INSTRUMENT].tolist() == expected
    assert viewed.seconds() == pytest.approx(times, abs=1 / 880 + 1e-9)


def test_pedal_view_keeps_only_pedal_changes_of_each_channel():
    controls = [(64, 10, 0), (64, 70, 0), (64, 90, 1), (64, 99, 0), (7, 0, 0), (64, 63, 0)]
    controls += [(121, 0, 0), (121, 0, 1)]
    rows = [[CONTROL_CHANGE, *control, 0, 10] for control in controls]
    piece = mf.Tokens.from_stack([*rows, [NOTE_OFF, 60, 33, 0, 0, 10]], 220)
    assert apply_view(piece, "pedal").stack().tolist() == [
        [CONTROL_CHANGE, 64, 127, 0, 0, 20],
        [CONTROL_CHANGE, 64, 127, 1, 0, 10],
        [CONTROL_CHANGE, 64, 0, 0, 0, 30],
        [CONTROL_CHANGE, 64, 0, 1, 0, 20],
        [NOTE_OFF, 60, 0, 0, 0, 10],
    ]
    assert piece.data2[-1] == 33


@pytest.mark.parametrize("view", ["full", "pedal", "notes"])
def test_deltas_are_clamped_to_max_tick_and_later_deltas_stay_exact(view):
    rows = np.array([[NOTE_ON, 60, 64, 0, 0, MAX_TICK]] * 300_000)
    rows[-1, DELTA_TICKS] = 1
    piece = mf.Tokens.from_stack(np.vstack((make_tempo_rows(16_000_000), rows)), 1)
    ticks = apply_view(piece, view).tick[-len(rows) :]
    assert (ticks[:-1] == MAX_TICK).all()
    assert ticks[-1] == (1920 if view == "full" else 16 * 440)


def test_a_late_end_is_kept_only_in_full():
    piece = mf.Tokens.from_stack([[NOTE_ON, 60, 64, 0, 0, 0], [END, 0, 0, 0, 0, 2**24]], 96)
    assert apply_view(piece, "full").tick.tolist() == [0, 20 * 2**24]
    assert apply_view(piece, "pedal").tick.tolist() == [0]


@pytest.mark.parametrize("view", VIEWS)
def test_views_are_idempotent_and_accept_an_empty_piece(cases, view):
    viewed = apply_view(mf.tokenize(cases / "microtones_pedals_aftertouch.mid"), view)
    assert (viewed.ppq, viewed.layout) == (VIEWS[view].ppq, None)
    assert np.array_equal(apply_view(viewed, view).stack(), viewed.stack())
    assert len(apply_view(viewed[:0], view)) == 0


def test_an_unknown_view_names_the_choices():
    with pytest.raises(SettingsError, match="full, pedal, notes"):
        apply_view(mf.Tokens.from_stack([]), "piano")
