import io

import mido
import numpy as np
import pytest

import midifaithful as mf
from midifaithful.errors import SettingsError
from midifaithful.tokens.events import KEY_SIGNATURE, NOTE_OFF, NOTE_ON, POLYTOUCH, TEMPO
from midifaithful.tokens.row_columns import DATA1
from midifaithful.tokens.transforms import Augmentation, shift_velocity, stretch, transpose
from midifaithful.tokens.views import apply_view


def test_transposition_moves_notes_and_pressure_but_no_drum():
    rows = [[event, 60, 64, 0, instrument, 1] for instrument in (0, 128) for event in range(7)]
    transposed = transpose(mf.Tokens.from_stack(rows), -5)
    assert transposed.data1.tolist() == [55] * 3 + [60] * 11


def test_note_offs_follow_their_note_ons_when_a_channel_switches_to_drums():
    events = [(NOTE_ON, 60, 0), (NOTE_ON, 40, 128), (POLYTOUCH, 60, 128), (NOTE_OFF, 60, 128)]
    events += [(NOTE_OFF, 40, 0), (NOTE_OFF, 50, 0)]
    piece = mf.Tokens.from_stack([[event, pitch, 9, 3, kit, 1] for event, pitch, kit in events])
    assert transpose(piece, 2).data1.tolist() == [62, 40, 62, 62, 40, 52]


@pytest.mark.parametrize(
    ("sharps", "semitones", "key"),
    [(0, 2, "D"), (0, -2, "Bb"), (0, 1, "Db"), (-3, 3, "F#"), (7, 12, "C#"), (-7, 1, "C")],
)
def test_transposition_changes_key_signatures(sharps, semitones, key):
    piece = mf.Tokens.from_stack([[KEY_SIGNATURE, sharps + 7, 0, 0, 0, 0]])
    file = mido.MidiFile(file=io.BytesIO(mf.detokenize(transpose(piece, semitones))))
    assert [message.key for message in file if message.type == "key_signature"] == [key]


def test_a_transposition_out_of_range_is_rejected():
    piece = mf.Tokens.from_stack([[NOTE_ON, pitch, 64, 0, 0, 0] for pitch in (3, 120)])
    assert transpose(piece, 7).data1.tolist() == [10, 127]
    for semitones in (8, -4, 0.5):
        with pytest.raises(SettingsError, match="from -3 to 7"):
            transpose(piece, semitones)


def test_inverse_transposition_restores_the_bytes(cases):
    file = cases / "karaoke.kar"
    transposed = transpose(mf.tokenize(file), 12)
    assert mf.detokenize(transposed) != file.read_bytes()
    assert mf.detokenize(transpose(transposed, -12)) == file.read_bytes()


def test_a_velocity_shift_never_silences_a_note():
    rows = [[NOTE_ON, 60, 5, 0, 0, 0], [NOTE_ON, 61, 120, 0, 0, 0], [NOTE_OFF, 60, 0, 0, 0, 0]]
    piece = mf.Tokens.from_stack(rows)
    assert shift_velocity(piece, -10).data2.tolist() == [1, 110, 0]
    assert shift_velocity(piece, 10).data2.tolist() == [15, 127, 0]


@pytest.mark.parametrize("name", ["tempo_in_later_track", "zero_length_notes", "plain_format1"])
def test_a_stretch_keeps_the_beats_and_scales_the_length(cases, name):
    piece = mf.tokenize(cases / f"{name}.mid")
    slower = stretch(piece, 1.37)
    beats = [p.absolute_ticks()[p.event < TEMPO].tolist() for p in (piece, slower)]
    assert beats[0] == beats[1]
    length = mido.MidiFile(file=io.BytesIO(mf.detokenize(slower))).length
    assert length == pytest.approx(1.37 * mido.MidiFile(cases / f"{name}.mid").length, rel=1e-5)


def test_a_stretch_in_real_time_does_not_drift():
    piece = apply_view(mf.Tokens.from_stack([[NOTE_ON, 60, 64, 0, 0, 1]] * 1000, 220), "notes")
    assert stretch(piece, 1.3, "notes").absolute_ticks()[-1] == 1300


def test_invalid_amounts_are_rejected():
    piece = mf.Tokens.from_stack([[NOTE_ON, 60, 64, 0, 0, 1]])
    for factor in (0, float("nan"), 100):
        with pytest.raises(SettingsError, match=str(factor)):
            stretch(piece, factor)
    for setting in ({"stretch": 1}, {"semitones": -1}, {"velocity": 1.5}):
        with pytest.raises(SettingsError, match=next(iter(setting))):
            Augmentation(**setting)


def test_augmentation_samples_only_transpositions_in_range():
    windows = np.array([[[NOTE_ON, 1, 64, 0, 0, 0], [NOTE_ON, 125, 64, 0, 0, 0]]] * 200)
    Augmentation(semitones=6).apply(windows, "notes", np.random.default_rng(0))
    assert set(map(tuple, windows[..., DATA1])) == {
        (1 + shift, 125 + shift) for shift in (-1, 0, 1, 2)
    }
