from importlib.resources import files

import mido

import midifaithful as mf
from midifaithful.corpus.fingerprint import are_copies, fingerprint
from midifaithful.data.compose import compose_demo_files

DEMO = files("midifaithful.data") / "demo"


def test_demo_files_match_the_composer_output():
    assert {path.name: path.read_bytes() for path in DEMO.iterdir()} == compose_demo_files()


def test_song_has_tracks_lyrics_pedal_bends_and_tempo_changes():
    song = mido.MidiFile(DEMO / "song.mid")
    messages = list(song)
    assert 30 < song.length < 45
    assert [track.name for track in song.tracks[1:]] == ["Ney", "Voice", "Piano", "Bass", "Drums"]
    assert "".join(m.text for m in messages if m.type == "lyrics").startswith("Every note I gave")
    assert any(m.is_cc(64) for m in messages)
    assert any(m.type == "pitchwheel" and m.pitch == -2048 for m in messages)
    assert len({m.tempo for m in messages if m.type == "set_tempo"}) > 3


def test_no_demo_piece_is_a_copy_of_another():
    fingerprints = [fingerprint(mf.tokenize(path)) for path in DEMO.iterdir()]
    assert not any(
        are_copies([fingerprints[i]], fingerprints[:i])[0] for i in range(1, len(fingerprints))
    )
