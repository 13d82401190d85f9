import numpy as np
import pytest
from midi_bytes import encode_variable_length, make_midi_bytes

import midifaithful as mf
from midifaithful.generation.new_notes import accumulate_new_notes, extract_notes
from midifaithful.generation.part_options import build_part_options
from midifaithful.generation.song_chart import format_song_chart


def make_notes(*onsets):
    """Return notes from pairs of a delta tick and a pitch."""
    return mf.Tokens.from_stack([[0, pitch, 64, 0, 0, delta] for delta, pitch in onsets]).notes()


def test_new_notes_stay_marked_through_an_insertion_and_a_rewrite():
    previous, was_new = make_notes((0, 60), (10, 62), (10, 64)), np.array([False, True, False])
    inserted = make_notes((0, 60), (10, 70), (10, 62), (10, 64))
    marked = accumulate_new_notes(previous, was_new, inserted, inserted.pitch == 70)
    assert inserted.pitch[marked].tolist() == [70, 62]
    rewritten = make_notes((0, 70), (5, 70), (5, 62), (10, 64))
    marked = accumulate_new_notes(previous, was_new, rewritten, rewritten.pitch == 70)
    assert rewritten.pitch[marked].tolist() == [70, 70, 62]


def test_extracted_notes_keep_their_length_program_and_tempo():
    tokens = mf.tokenize(
        make_midi_bytes(
            "00 FF 51 03 0F 42 40",
            "00 C0 28  00 90 3C 40  10 90 3E 41  10 80 3C 00  10 80 3E 00",
            "00 C1 20  00 91 24 40  10 81 24 00",
        )
    )
    extracted = mf.tokenize(mf.detokenize(extract_notes(tokens, tokens.notes().pitch == 0x3E)))
    notes = extracted.notes()
    assert (notes.pitch.tolist(), notes.instrument.tolist()) == ([0x3E], [40])
    assert (notes.start[0], notes.end[0]) == pytest.approx((16 / 480, 48 / 480))
    assert set(extracted.channel) == {0}


def test_song_chart_has_the_chords_of_its_markers():
    markers = {"Am": 0, "F#m7": 1920, "C/E": 960, "N.C.": 960, "G7": 1920}
    track = "".join(
        (encode_variable_length(delta) + bytes([0xFF, 6, len(text)]) + text.encode()).hex()
        for text, delta in markers.items()
    )
    song = mf.tokenize(make_midi_bytes(track, "00 90 45 40  BC 00 80 45 00"))
    assert format_song_chart(song, (1, 4)) == "Am | F#m7 C/E | N.C. | G7"
    assert format_song_chart(song, (2, 2)) == "F#m7 C/E |"


def test_parts_become_tracks_or_channels_that_select_nothing_else():
    tracks = "00 90 3C 40  00 91 3C 40  00 92 3C 40", "00 90 3E 40"
    notes = mf.tokenize(make_midi_bytes(*tracks)).notes()
    assert build_part_options(notes, [(1, 0)]) == {"tracks": [2]}
    assert build_part_options(notes, [(0, 2), (1, 0)]) == {"tracks": [2], "channels": [3]}
    with pytest.raises(mf.SettingsError, match="channel 1 of track 1 cannot be selected alone"):
        build_part_options(notes, [(0, 0)])
