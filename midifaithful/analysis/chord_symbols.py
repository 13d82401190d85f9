"""Chords and keys as integers, and the text that musicians write for them.

A pitch class is 0 for C to 11 for B. A key is `tonic + 12 * is_minor`. In a 12-bit mask, bit `n`
stands for `n` semitones: above the root in `QUALITY_MASKS`, and above C everywhere else.
"""

import re
from typing import NamedTuple

from ..errors import SettingsError
from ..io.validation import format_value

QUALITY_INTERVALS = {
    "": (0, 4, 7),
    "m": (0, 3, 7),
    "7": (0, 4, 7, 10),
    "maj7": (0, 4, 7, 11),
    "m7": (0, 3, 7, 10),
    "m7b5": (0, 3, 6, 10),
    "dim7": (0, 3, 6, 9),
    "mmaj7": (0, 3, 7, 11),
    "dim": (0, 3, 6),
    "aug": (0, 4, 8),
    "sus2": (0, 2, 7),
    "sus4": (0, 5, 7),
}
QUALITIES = tuple(QUALITY_INTERVALS)
QUALITY_MASKS = tuple(sum(1 << step for step in steps) for steps in QUALITY_INTERVALS.values())
NO_CHORD = "N.C."
KEY_COUNT = 24

_MAJOR_SCALE_MASK, _NATURAL_MINOR_SCALE_MASK = 0b101010110101, 0b010110101101
_LETTERS_BY_FIFTHS = "FCGDAEB"
_MAJOR_SCALE_STEPS = (0, 2, 4, 5, 7, 9, 11)
_ASCII_SPELLINGS = str.maketrans({
    "\N{MUSIC SHARP SIGN}": "#",
    "\N{MUSIC FLAT SIGN}": "b",
    "\N{MINUS SIGN}": "-",
    "\N{EN DASH}": "-",
    "\N{GREEK CAPITAL LETTER DELTA}": "^",
    "\N{WHITE UP-POINTING TRIANGLE}": "^",
    "\N{INCREMENT}": "^",
    "\N{DEGREE SIGN}": "dim",
    "\N{MASCULINE ORDINAL INDICATOR}": "dim",
    "\N{LATIN SMALL LETTER O WITH STROKE}": "hdim",
    "\N{LATIN CAPITAL LETTER O WITH STROKE}": "hdim",
})  # fmt: skip
_NO_CHORD = re.compile(r"N\.?C\.?|N", re.IGNORECASE)
_CHORD = re.compile(
    r"""
    (?P<root>[A-G](?:\#{1,2}|b{1,2})?) :?
    (?: (?P<minor>(?i:minor|min)|mi|m|-) | (?P<half_diminished>hdim)
      | (?P<diminished>(?i:dim)|o) | (?P<augmented>(?i:aug)|\+) )?
    (?: [(/]? (?P<major>(?i:major|maj|ma)|M|\^) )?
    (?P<extension>6/?9|11|13|[245679])?
    (?P<major_suffix>M)?
    (?P<modifiers>(?:
        [(),] | (?i:sus)[24]? | (?i:aug|alt) | \+
        | (?: (?i:add|omit|no) | [\#b+-] | /[\#b+-](?=[159]) | (?<=[(,]) ) (?:11|13|[2-79])
    ){0,8})
    (?: / (?: (?P<bass>[A-Ga-g](?:\#{1,2}|b{1,2})?) | (?P<bass_degree>[\#b]{0,2}[1-79]) ) )?
    """,
    re.VERBOSE,
)
_KEY = re.compile(
    r"(?P<tonic>[A-Ga-g])(?:(?P<accidental>[#b])|[ -]?(?P<word>(?i:sharp|flat)))?"
    r"(?:[ :_-]*(?:(?P<major>(?i:major|maj)|M)|(?P<minor>(?i:minor|min)|m|-)))?"
)


class Chord(NamedTuple):
    """A chord as integers."""

    root: int
    """A pitch class."""
    quality: int
    """An index into `QUALITIES`."""
    bass: int
    """A pitch class, equal to `root` in root position."""


def transpose_mask(mask: int, semitones: int) -> int:
    """Rotate a 12-bit mask up by `semitones`."""
    shift = int(semitones) % 12
    return (mask << shift | mask >> (12 - shift)) & 0xFFF


SCALE_MASKS = tuple(
    transpose_mask(mask, tonic)
    for mask in (_MAJOR_SCALE_MASK, _NATURAL_MINOR_SCALE_MASK)
    for tonic in range(12)
)
"""The pitch classes of each key. A minor key has the natural minor scale."""


def get_chord_mask(root: int, quality: int) -> int:
    """Return the pitch classes of a chord as a 12-bit mask."""
    return transpose_mask(QUALITY_MASKS[quality], root)


def parse_chord(text: str) -> Chord | None:
    """Parse a symbol such as `Am`, `F#m7b5`, `C/E` or `C#:m7/E`. `N.C.` gives None.

    An extension reduces to the nearest of `QUALITIES`. Any other text raises `SettingsError`.
    """
    symbol = _normalize_text(text)
    if _NO_CHORD.fullmatch(symbol):
        return None
    match = _CHORD.fullmatch(symbol)
    if match is None or symbol.count("(") != symbol.count(")"):
        raise SettingsError(
            f"{format_value(text)} "
            f"is not a chord symbol; expected a root from A to G, then a quality "
            f"and a bass if any, as in C, Am, Bb7, F#m7b5, C/E or {NO_CHORD}"
        )
    root = bass = _parse_pitch_class(match["root"])
    if match["bass"]:
        bass = _parse_pitch_class(match["bass"])
    elif degree := match["bass_degree"]:
        interval = _MAJOR_SCALE_STEPS[(int(degree[-1]) - 1) % 7] + _sum_accidentals(degree)
        bass = (root + interval) % 12
    return Chord(root, QUALITIES.index(_reduce_quality(match)), bass)


def format_chord(chord: tuple[int, int, int] | None, key: int | None = None) -> str:
    """Return the symbol of a `(root, quality, bass)`, spelled for `key` (by default C major)."""
    if chord is None:
        return NO_CHORD
    root, quality, bass = map(int, chord)
    sharp_count = _count_sharps(key or 0)
    intervals = QUALITY_INTERVALS[QUALITIES[quality]]
    # Chromatic roots are flats under major chords (Ab), and sharps under diminished ones (G#dim).
    lowest_offset = -1 if 6 in intervals else -3 if 3 in intervals else -5
    root_fifths = _spell_pitch_class(root, sharp_count + lowest_offset, sharp_count)
    symbol = _format_note(root_fifths) + QUALITIES[quality]
    if bass == root:
        return symbol
    lowest_fifths = root_fifths - (9 if 6 in intervals else 3 if 8 in intervals else 5)
    return f"{symbol}/{_format_note(_spell_pitch_class(bass, lowest_fifths, sharp_count))}"


def parse_key(text: str) -> int:
    """Parse a key such as `A minor`, `Am`, `a`, `Eb` or `F# major`, or raise `SettingsError`.

    Without a mode, a lowercase tonic means minor.
    """
    match = _KEY.fullmatch(_normalize_text(text))
    if match is None:
        raise SettingsError(
            f"{format_value(text)} is not a key; expected a tonic from A to G and a mode, as in "
            "'A minor', 'Am', 'Eb' or 'F# major'"
        )
    word = (match["word"] or "").lower()
    accidental = match["accidental"] or {"sharp": "#", "flat": "b", "": ""}[word]
    is_minor = bool(match["minor"]) or (match["tonic"].islower() and not match["major"])
    return _parse_pitch_class(match["tonic"] + accidental) + 12 * is_minor


def format_key(key: int) -> str:
    """Return the name of `key`: 21 is "A minor" and 3 is "Eb major"."""
    sharp_count = _count_sharps(key)
    if key >= 12:
        return f"{_format_note(sharp_count + 3)} minor"
    return f"{_format_note(sharp_count)} major"


def _normalize_text(text: object) -> str:
    """Return `text` stripped and with ASCII signs, or "" if it is not a string."""
    return text.strip().translate(_ASCII_SPELLINGS) if isinstance(text, str) else ""


def _reduce_quality(match: re.Match[str]) -> str:
    """Return the member of `QUALITIES` that is nearest to a match of `_CHORD`."""
    extension, modifiers = match["extension"], match["modifiers"].lower()
    is_major_seventh = bool(match["major"] or match["major_suffix"])
    has_seventh = (
        extension in ("7", "9", "11", "13")
        or (match["major"] == "^" and not extension)
        or bool(match["major"] and match["minor"])
        or bool(re.search(r"alt|7", modifiers))
    )
    if "sus" in modifiers or (extension in ("2", "4") and not match["minor"]):
        return "sus2" if "sus2" in modifiers or extension == "2" else "sus4"
    if match["half_diminished"]:
        return "m7b5"
    if match["diminished"]:
        return "dim7" if has_seventh and not is_major_seventh else "dim"
    if match["minor"]:
        if re.search(r"[b-]5", modifiers):
            return "m7b5" if has_seventh and not is_major_seventh else "dim"
        return "m" if not has_seventh else "mmaj7" if is_major_seventh else "m7"
    if match["augmented"] or re.search(r"aug|[#+]5|\+(?!\d)", modifiers):
        return "aug"
    return "" if not has_seventh else "maj7" if is_major_seventh else "7"


def _sum_accidentals(text: str) -> int:
    return text.count("#") - text.count("b")


def _parse_pitch_class(name: str) -> int:
    fifths = _LETTERS_BY_FIFTHS.index(name[0].upper()) - 1
    return (7 * fifths + _sum_accidentals(name[1:])) % 12


def _count_sharps(key: int) -> int:
    """Return the signature of `key`, negative for flats. Six are F# major and Eb minor."""
    if key >= 12:
        return (7 * (int(key) + 3) + 6) % 12 - 6
    return (7 * int(key) + 5) % 12 - 5


def _spell_pitch_class(pitch_class: int, lowest_fifths: int, sharp_count: int) -> int:
    """Return a position on the line of fifths (C is 0), among the 12 from `lowest_fifths` on.

    A note of the signature keeps its spelling. Any other is respelled to lie from Gb to A#.
    """
    diatonic = (7 * pitch_class - sharp_count + 1) % 12
    if diatonic < 7:
        return diatonic + sharp_count - 1
    fifths = (7 * pitch_class - lowest_fifths) % 12 + lowest_fifths
    return fifths + 12 * (fifths < -6) - 12 * (fifths > 10)


def _format_note(fifths: int) -> str:
    sharp_count, letter = divmod(fifths + 1, 7)
    return _LETTERS_BY_FIFTHS[letter] + "#" * sharp_count + "b" * -sharp_count
