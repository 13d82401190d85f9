import itertools

import pytest

from midifaithful import SettingsError
from midifaithful.analysis.chord_symbols import (
    QUALITIES,
    SCALE_MASKS,
    format_chord,
    format_key,
    get_chord_mask,
    parse_chord,
    parse_key,
)

SUFFIXES_BY_QUALITY = {
    "": "maj M 6 69 6/9 add9 (add9) 5 :maj :maj6 major (9)",
    "m": "m - min mi minor m6 madd9 m(add9) :min m6/9",
    "7": "7 9 11 13 7b9 7#9 7(b9,#11) 7alt 7b5 :7 7+9",
    "maj7": "maj7 M7 Δ Δ7 ^7 maj9 Maj7 ma7 maj7#11 7M",
    "m7": "m7 -7 min7 m9 m11 mi7 :min7",
    "m7b5": "m7b5 ø ø7 m7(b5) -7b5 m7-5 :hdim7 m7♭5",
    "dim7": "dim7 °7 o7",
    "mmaj7": "mmaj7 mM7 m(maj7) minmaj7 -Δ7 m/maj7",
    "dim": "dim ° o mb5",
    "aug": "aug + +7 7#5 aug7 7+ (#5)",
    "sus2": "sus2 2 7sus2",
    "sus4": "sus4 sus 7sus4 9sus 4 :sus4(b7)",
}


def list_pitch_classes(mask):
    return [bit for bit in range(12) if mask >> bit & 1]


@pytest.mark.parametrize("quality", QUALITIES)
def test_suffixes_reduce_to_quality(quality):
    for suffix in SUFFIXES_BY_QUALITY[quality].split():
        assert parse_chord(f"F#{suffix}") == (6, QUALITIES.index(quality), 6), suffix


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("B♭", (10, 0, 10)),
        (" Cb ", (11, 0, 11)),
        ("C/E", (0, 0, 4)),
        ("C#:m7/E", (1, 4, 4)),
        ("A:min/b3", (9, 1, 0)),
        ("C6/9/G", (0, 0, 7)),
        ("N.C.", None),
        ("nc", None),
    ],
)
def test_parse_chord_reads_root_and_bass(text, expected):
    assert parse_chord(text) == expected


@pytest.mark.parametrize(
    "text", ["", "H7", "Verse", "Cxyz", "C/", "C/H", "Am F", "C(7", "C77", "C3", 7]
)
def test_parse_chord_error_names_text(text):
    with pytest.raises(SettingsError, match="is not a chord symbol") as error:
        parse_chord(text)
    assert repr(text) in str(error.value)


def test_formatted_chords_and_keys_round_trip():
    for key, root, quality in itertools.product(range(24), range(12), range(12)):
        chord = (root, quality, (root + key + quality) % 12)
        assert parse_chord(format_chord(chord, key)) == chord
    assert [parse_key(format_key(key)) for key in range(24)] == list(range(24))


@pytest.mark.parametrize(
    ("key", "symbols"),
    [
        ("C", "Bb Ab Db F#m7b5 G#dim C#m D/F# Fm/Ab N.C."),
        ("E", "G#m C#m B/D# D#dim G# C"),
        ("Db", "Gb Ebm Ab7/Gb Bbm"),
        ("Am", "E/G# G#dim7 Bb"),
        ("Ebm", "Cb Gb Abm"),
    ],
)
def test_format_chord_spells_for_key(key, symbols):
    formatted = [format_chord(parse_chord(symbol), parse_key(key)) for symbol in symbols.split()]
    assert formatted == symbols.split()


@pytest.mark.parametrize(
    ("expected", "texts"),
    [
        ("A minor", ["A minor", "Am", "a", "A min", "a Minor", "A:min", "A-"]),
        ("Eb major", ["Eb", "E♭ maj", "eb major", "D#", "E flat major", "E-flat", "EbM"]),
        ("F# major", ["F# major", "Gb", "F♯"]),
        ("Bb minor", ["bb", "Bbm", "A# minor"]),
        ("B minor", ["b", "bm"]),
    ],
)
def test_parse_key_accepts_common_spellings(expected, texts):
    assert {format_key(parse_key(text)) for text in texts} == {expected}


@pytest.mark.parametrize("text", ["", "H", "C dorian", "Am7", None])
def test_parse_key_rejects_other_text(text):
    with pytest.raises(SettingsError, match="is not a key"):
        parse_key(text)


def test_masks_hold_expected_pitch_classes():
    assert list_pitch_classes(get_chord_mask(7, QUALITIES.index("7"))) == [2, 5, 7, 11]
    assert list_pitch_classes(SCALE_MASKS[parse_key("D")]) == [1, 2, 4, 6, 7, 9, 11]
    assert list_pitch_classes(SCALE_MASKS[parse_key("Cm")]) == [0, 2, 3, 5, 7, 8, 10]
