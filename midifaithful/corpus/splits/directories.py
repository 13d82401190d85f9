"""The splits that a corpus declares through its directory names."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..split_names import SPLIT_INDEXES

_SPLIT_PREFIX = re.compile(
    rf"({'|'.join(SPLIT_INDEXES)})(?:$|[-_. ]|(?=\d|set|data|split))", re.IGNORECASE
)
# A split directory without a sibling split must meet one of these limits.
_MIN_ISOLATED_FILE_SHARE = 0.05
_MAX_ISOLATED_SIBLINGS = 3
_log = logging.getLogger(__name__)


class SplitDirectories(NamedTuple):
    """The directories that are named like a split, each with its final slash."""

    accepted: dict[str, int]
    """The split index that each declares."""
    rejected: list[str]


def find_directory_splits(names: Sequence[str]) -> dict[str, int]:
    """Return the split index of each file that is in a split directory. The outermost one wins."""
    split_directories, rejected = find_split_directories(names)
    for directory in rejected:
        _log.info(f"{directory} has no sibling split directory, so it declares no split")
    splits: dict[str, int] = {}
    for name in names if split_directories else ():
        for directory in list_ancestors(name):
            if directory in split_directories:
                splits.setdefault(name, split_directories[directory])
    return splits


def find_split_directories(names: Sequence[str]) -> SplitDirectories:
    """Return which directories of the files `names` declare a split.

    Split directories are siblings and hold most of their parent's files, which distinguishes them
    from artists called Train or Test Dept. An isolated one must have exactly a split's name, and
    be near the root or at the depth of other split directories.
    """
    file_counts: Counter[str] = Counter()
    for directory, count in Counter(name[: name.rfind("/") + 1] for name in names).items():
        file_counts.update(dict.fromkeys(list_ancestors(directory), count))
    children = defaultdict(list)
    for directory in filter(None, file_counts):
        children[directory[: directory.rfind("/", 0, -1) + 1]].append(directory)

    accepted: dict[str, int] = {}
    isolated = []
    for parent, directories in children.items():
        candidates = {
            directory: SPLIT_INDEXES[match[1].lower()]
            for directory in directories
            if (match := _SPLIT_PREFIX.match(_get_basename(directory)))
        }
        candidate_file_count = sum(file_counts[directory] for directory in candidates)
        if len(set(candidates.values())) > 1 and 2 * candidate_file_count > file_counts[parent]:
            accepted |= candidates
        else:
            isolated += [
                (parent, directory)
                for directory in candidates
                if _get_basename(directory).lower() in SPLIT_INDEXES
            ]

    rejected = []
    accepted_depths = {directory.count("/") for directory in accepted}
    for parent, directory in isolated:
        is_top_level = file_counts[parent] == len(names) and parent.count("/") <= 1
        is_prominent = len(children[parent]) - 1 <= _MAX_ISOLATED_SIBLINGS or file_counts[
            directory
        ] >= _MIN_ISOLATED_FILE_SHARE * len(names)
        if (is_top_level and is_prominent) or directory.count("/") in accepted_depths:
            accepted[directory] = SPLIT_INDEXES[_get_basename(directory).lower()]
        elif not any(ancestor in accepted for ancestor in list_ancestors(parent)):
            rejected.append(directory)
    return SplitDirectories(accepted, rejected)


def _get_basename(directory: str) -> str:
    return directory.removesuffix("/").rpartition("/")[2]


def list_ancestors(path: str) -> list[str]:
    """Return `["", "a/", "a/b/"]` for the `path` `a/b/c.mid` or `a/b/`."""
    return ["", *(path[: slash.end()] for slash in re.finditer("/", path))]
