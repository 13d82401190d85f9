import copy
import io
import json
import pickle
from importlib.resources import files
from pathlib import Path

import mido
import numpy as np
import pretty_midi
import pytest

import midifaithful as mf

SONG = files("midifaithful.data") / "demo" / "song.mid"
CASES = Path(__file__).parent.parent / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
READABLE = [name for name, case in EXPECTED.items() if case["verdict"] == "read"]
NONSTANDARD = [
    f"odd/{path.name}" for path in sorted(CASES.glob("odd/*")) if path.stem != "division_zero"
]


def describe_piece(piece):
    """Return the contents of a PrettyMIDI as comparable values, with times rounded to 1 us."""

    def convert_to_tuples(events):
        return sorted(
            tuple(
                round(value + 1e-10, 6) if isinstance(value, float) else value
                for value in vars(event).values()
            )
            for event in events
        )

    parts = [
        (
            part.name,
            part.program,
            part.is_drum,
            convert_to_tuples(part.notes),
            convert_to_tuples(part.pitch_bends),
            convert_to_tuples(part.control_changes),
        )
        for part in piece.instruments
    ]
    meta_events = piece.lyrics, piece.key_signature_changes, piece.time_signature_changes
    return (
        parts,
        [convert_to_tuples(events) for events in meta_events],
        np.round(piece.get_tempo_changes(), 6).tolist(),
    )


def test_valid_file_matches_mido_and_round_trips():
    midi = mf.to_mido(mf.tokenize(SONG))
    assert midi.tracks == mido.MidiFile(SONG).tracks
    assert mf.detokenize(mf.from_mido(midi)) == SONG.read_bytes()


def test_valid_file_matches_pretty_midi():
    assert describe_piece(mf.to_pretty_midi(mf.tokenize(SONG))) == describe_piece(
        pretty_midi.PrettyMIDI(SONG)
    )


@pytest.mark.parametrize("name", READABLE + NONSTANDARD)
def test_every_playable_file_round_trips_through_mido(name):
    tokens = mf.tokenize(CASES / name)
    saved = io.BytesIO()
    mf.to_mido(tokens).save(file=saved)
    reopened = mido.MidiFile(file=io.BytesIO(saved.getvalue()))
    if name != "unknown_meta_with_delta.mid":
        assert mf.from_mido(reopened).stack().tolist() == tokens.stack().tolist()
    assert mf.tokenize(saved.getvalue()).stack().tolist() == tokens.stack().tolist()


@pytest.mark.parametrize("name", READABLE)
def test_to_pretty_midi_keeps_times_and_instruments(name):
    case, piece = EXPECTED[name], mf.to_pretty_midi(mf.tokenize(CASES / name))
    notes = [(part, note) for part in piece.instruments for note in part.notes]
    assert sorted((n.pitch, n.velocity) for _, n in notes) == sorted(
        tuple(n[2:]) for n in case["notes"]
    )
    if "seconds" in case:
        assert sorted(n.start for _, n in notes) == pytest.approx(sorted(case["seconds"]), abs=1e-5)
    if "instruments" in case:
        assert sorted(p.program + 128 * p.is_drum for p, _ in notes) == sorted(case["instruments"])


def test_a_file_that_mido_cannot_read_keeps_its_track_names_and_lyrics():
    truncated = SONG.read_bytes()[:-7]
    with pytest.raises(EOFError):
        mido.MidiFile(file=io.BytesIO(truncated))
    repaired, original = mf.to_mido(mf.tokenize(truncated)), mido.MidiFile(SONG)
    assert [track.name for track in repaired.tracks] == [track.name for track in original.tracks]
    assert [m.text for m in repaired if m.type == "lyrics"] == [
        m.text for m in original if m.type == "lyrics"
    ]


def test_tokens_without_layout_are_converted():
    tokens = mf.Tokens.from_stack([(0, 60, 90, 3, 40, 480), (1, 60, 0, 3, 40, 480)])
    assert describe_piece(mf.to_pretty_midi(tokens))[0][0][1:4] == (40, False, [(90, 60, 0.5, 1.0)])
    assert mf.to_mido(tokens).length == 1


def test_the_callers_objects_are_left_unchanged():
    midi, piece = mido.MidiFile(SONG), pretty_midi.PrettyMIDI(SONG)
    midi.type = 0
    tracks, pickled = copy.deepcopy(midi.tracks), pickle.dumps(piece)
    mf.from_mido(midi)
    assert describe_piece(mf.to_pretty_midi(mf.from_pretty_midi(piece)))[0][0][0] == "Ney"
    assert (midi.type, midi.tracks, pickle.dumps(piece)) == (0, tracks, pickled)


def test_more_instruments_than_channels_keep_their_programs():
    piece = pretty_midi.PrettyMIDI()
    for program in range(40):
        piece.instruments.append(pretty_midi.Instrument(program))
        piece.instruments[-1].notes.append(pretty_midi.Note(90, 60, 1, 2))
    tokens = mf.from_pretty_midi(piece)
    assert tokens.instrument[tokens.event == mf.Event.NOTE_ON].tolist() == [*range(40)]


def test_invalid_objects_raise_a_clear_error():
    in_seconds = mido.MidiFile(tracks=[mido.MidiTrack([mido.Message("note_on", time=0.5)])])
    with pytest.raises(mf.MidiError, match="MidiFile cannot be saved as MIDI: message time"):
        mf.from_mido(in_seconds)
    with pytest.raises(mf.MidiFaithfulError, match="expected a PrettyMIDI, not str"):
        mf.from_pretty_midi("song.mid")
