"""Rewrites an ABC tune into the subset that music21 reads correctly, or rejects it."""

import re
from typing import NamedTuple

from ...errors import DatasetError

# Unless it is told the version, music21 ends an accidental with its note, not with its bar.
_DEFAULTS = "%abc-2.1\nL:1/8\n"
_GERMAN_KEYS = {"H": "B", "Es": "Eb"}  # Found in Essen.
_FIELD_LINE = re.compile(r"[A-Za-z+]:(?![|:])")
_INLINE_FIELD = re.compile(r"\[([A-Za-z]:[^]\n]*)\]")
_NOTE_NAME = re.compile(r"[A-Ga-g]")
# Chord symbols, annotations, decorations and spacers. music21 drops or misreads notes beside them.
_MARKUP = re.compile(r'"[^"]*"|![^!\s|]*!|\+(?![A-G]{2})[^+\s|]*\+|[~.HJKLMOPRSTkuv]|y\d*')
_CLEF = re.compile(r"(?<!\S)([a-z]+=\S+|(treble|alto|tenor|bass|perc)\S*|-8va)", re.IGNORECASE)
_SUPPORTED_KEY = re.compile(
    r"hp|[a-g][#b]?\s*(m|(maj|min|ion|aeo|dor|phr|lyd|mix)[a-z]*)?", re.IGNORECASE
)
_MISREAD_MUSIC = {
    "a microtonal accidental": re.compile(r"[_^][\d/]"),
    "a double accidental that applies to a later note": re.compile(
        r"(?:\^\^|__)([a-g])[^|]*(?<![_=^])\1", re.IGNORECASE
    ),
    "an unknown symbol": re.compile(r"[H-Zh-y+]"),
}


class NormalizedTune(NamedTuple):
    text: str
    note_count: int
    """The number of written notes, with which to check music21's result."""


def normalize_abc(text: str) -> NormalizedTune:
    """Return the tune without clefs and markup. Raise `DatasetError` if it would be misread."""
    lines, music_lines, voices = [], [], set()
    voice, in_body = "", False
    for line in _split_lines(_remove_prose(text)):
        if line.startswith(("K:", "V:")) and re.search(r"octave=[+-]?[1-9]", line):
            raise _build_misread_error("an octave= shift")
        if line.startswith("V:"):
            # The header only declares voices, and the body starts in the first of them.
            voice = "".join(line[2:].split()[:1]) if in_body or not voice else voice
        elif line.startswith("K:"):
            if key := _normalize_key(line[2:]) or ("" if in_body else "C"):
                lines.append(f"K:{key}")
            in_body = True
        elif line.startswith(("%%", "L:", "M:")):
            lines.append(line)
        elif in_body and not _FIELD_LINE.match(line):
            music = re.sub(r"x|[XZ]\d*", "z", _MARKUP.sub("", line))
            lines.append(music)
            music_lines.append(music)
            if _NOTE_NAME.search(music):
                voices.add(voice or "1")
    music = "\n".join(music_lines)
    if len(voices) > 1 or "&" in music:
        raise DatasetError("is polyphonic: it has more than one voice")
    for feature, pattern in _MISREAD_MUSIC.items():
        if match := pattern.search(music):
            raise _build_misread_error(f"{feature}, {match[0][:20]!r}")
    return NormalizedTune(_DEFAULTS + "\n".join(lines) + "\n", len(_NOTE_NAME.findall(music)))


def _remove_prose(text: str) -> str:
    """Remove later paragraphs with no bar line: they are prose, which music21 reads as notes."""
    start = re.search(r"^K:.*\n\s*", text, re.MULTILINE)
    if start is None:
        raise DatasetError("is not an ABC tune: it has no K: line")
    first, *later = re.split(r"(?<=\n)\s*\n", text[start.end() :])
    return "".join(
        [text[: start.end()], first, *(paragraph for paragraph in later if "|" in paragraph)]
    )


def _split_lines(text: str) -> list[str]:
    """Split `text` into lines without comments, with each inline field on a separate line.

    music21 would otherwise read an inline field as a chord.
    """
    lines: list[str] = []
    for line in text.splitlines():
        content = line if line.startswith("%%") else line.partition("%")[0].strip()
        lines += [content] if _FIELD_LINE.match(content) else _INLINE_FIELD.split(content)
    return [line for line in lines if line]


def _normalize_key(field: str) -> str:
    """Return a K: field's tonic and mode, or an empty string if it sets only a clef."""
    key = _CLEF.sub("", field).strip()
    key = re.sub(r"^(H|Es)\b", lambda match: _GERMAN_KEYS[match[1]], "C" if key == "none" else key)
    if key and not _SUPPORTED_KEY.fullmatch(key):
        raise _build_misread_error(f"the key {key[:20]!r}")
    return key


def _build_misread_error(feature: str) -> DatasetError:
    return DatasetError(f"has {feature}, which music21 would misread; export the tune as MIDI")
