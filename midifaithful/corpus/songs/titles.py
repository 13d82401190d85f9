"""File names as evidence that pieces are versions of one song."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...codec.limits import MIDI_SUFFIXES

_COPY_SUFFIX = re.compile(r"(\.[1-9]\d?| ?\([1-9]\d?\)|[-_ ]v[1-9]\d?| - copy| copy( [1-9]\d?)?)$")
_CATALOGUE_ENDING = re.compile(r"(\d|(\b|_)(no|nr|n|op|opus|bwv|kv?|d|hob|vol|pt|part|mo?vt?))$")
"""After such an ending, as in `Symphony No.5` and `Op.10.1`, a number identifies the work."""
_WORD = re.compile(r"[^\W\d_]+")
_GENERIC_WORD = re.compile(
    r"(audio|clip|copy|data|default|demo|download|example|export|file|generated|input|mid|midi"
    r"|music|my|new|out|output|performance|piece|project|recording|sample|score|seq|sequence"
    r"|session|song|take|temp|test|track|tune|unknown|unnamed|untitled"
    r"|bass|beat|chord|drum|fill|groove|guitar|lead|loop|melody|part|pattern|piano"
    r"|bridge|chorus|ending|finale|interlude|intro|main|opening|outro|theme|title|verse"
    r"|adagio|allegro|andante|chorale|etude|étude|fugue|march|menuet|minuet|movement|nocturne"
    r"|prelude|prélude|sonata|symphony|waltz|no|op)s?"
)
_YEAR = re.compile(r"(19|20)\d\d")
_MAX_VERSIONS, _MAX_VERSIONS_WITHOUT_ORIGINAL = 20, 4
"""More files than this with one title are a numbered series of different pieces."""
_MAX_DIRECTORIES = 4
"""A title in more directories than this is a naming convention."""


class TitleMatches(NamedTuple):
    """Pairs of indexes into a list of paths."""

    versions: list[tuple[int, int]]
    """Files with one title in one directory, which are one song."""
    namesakes: list[tuple[int, int]]
    """Files with one title in different directories: covers, or unrelated songs."""


def normalize_text(text: str) -> str:
    """Normalize the case, Unicode form, whitespace and zero-width characters of `text`."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(re.sub("[\u200b\u2060\ufeff]", "", folded).split())


def match_titles(paths: Sequence[str]) -> TitleMatches:
    """Match `Title.mid`, `Title.1.mid` and `Title (2).mid`, except generic names and series."""
    stems = [_split_path(path) for path in paths]
    existing = set(stems)
    families: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, (directory, stem) in enumerate(stems):
        titles = list(_strip_copy_suffixes(stem))
        originals = [title for title in titles[1:] if (directory, title) in existing]
        if not originals:
            originals = [stem, *(t for t in titles[1:2] if not _CATALOGUE_ENDING.search(t))]
        families[directory, originals[-1]].append(index)

    matches = TitleMatches([], [])
    indexes_by_title: dict[str, list[int]] = defaultdict(list)
    for (directory, title), (first, *others) in families.items():
        limit = _MAX_VERSIONS if (directory, title) in existing else _MAX_VERSIONS_WITHOUT_ORIGINAL
        if len(others) < limit and not _is_generic(title, directory):
            matches.versions.extend((first, other) for other in others)
            indexes_by_title[title].append(first)
    for title, (first, *others) in indexes_by_title.items():
        # Across directories, a name with digits is usually an identifier, such as `Shi01`.
        if len(others) < _MAX_DIRECTORIES and not re.search(r"\d", title):
            matches.namesakes.extend((first, other) for other in others)
    return matches


def _split_path(path: str) -> tuple[str, str]:
    """Return the directory of `path`, and its normalized file name without a MIDI extension.

    A `versions` subdirectory, as in POP909, counts as its parent.
    """
    directory, _, name = path.rpartition("/")
    directory = re.sub(r"(^|/)versions$", "", directory, flags=re.IGNORECASE)
    stem, dot, extension = name.rpartition(".")
    return directory, normalize_text(stem if dot + extension.lower() in MIDI_SUFFIXES else name)


def _strip_copy_suffixes(stem: str) -> Iterator[str]:
    """Yield `stem`, and then what remains after each further copy suffix is removed."""
    yield stem
    while suffix := _COPY_SUFFIX.search(stem):
        stem = stem[: suffix.start()].rstrip()
        yield stem


def _is_generic(title: str, directory: str) -> bool:
    """Return whether `title` names no song. A number names one if it is a year or `directory`."""
    if title.isdecimal():
        return not _YEAR.fullmatch(title) and title != directory.rpartition("/")[2]
    return all(map(_GENERIC_WORD.fullmatch, _WORD.findall(title)))
