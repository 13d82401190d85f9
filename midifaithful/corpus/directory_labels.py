"""Directory names as metadata columns, for corpora laid out as `Bach/fugue.mid`."""

import logging
from collections.abc import Sequence
from itertools import takewhile

from ..errors import DatasetError, SettingsError
from ..io.validation import format_value
from .sources.archives import ARCHIVE_SUFFIX
from .sources.source import Source
from .splits.directories import find_split_directories, list_ancestors

_SKIPPED_LEVEL = "_"
_MAX_LOGGED_LABELS = 3
_log = logging.getLogger(__name__)


def parse_label_columns(directory_labels: str | Sequence[str]) -> list[str]:
    """Return a column name for each directory level, from "composer,form" or from a list.

    The name `_SKIPPED_LEVEL` marks a level that gets no column.
    """
    names = directory_labels
    if isinstance(names, str):
        names = names.replace("/", ",").split(",")
    if isinstance(names, Sequence) and all(isinstance(name, str) for name in names):
        levels = [name.strip() for name in names]
        columns = [name.casefold() for name in levels if name != _SKIPPED_LEVEL]
        if not levels or (columns and all(columns) and len(set(columns)) == len(columns)):
            return levels
    raise SettingsError(
        f"directory_labels is {format_value(directory_labels)}; give a different column name for "
        "each directory level, as in composer or composer,form"
    )


def read_directory_labels(source: Source, levels: list[str]) -> dict[str, dict[str, str]]:
    """Return {column: {file name: directory name}}, for the column of each of `levels`.

    Split directories are not levels. Nor are leading directories that all files share, such as an
    archive's root, as long as enough levels remain. A file above a level gets "".
    """
    if not levels:
        return {}
    split_directories = find_split_directories(source.names).accepted
    directories_by_file = {
        name: [
            ARCHIVE_SUFFIX.sub("", directory.split("/")[-2])
            for directory in list_ancestors(name)
            if directory and directory not in split_directories
        ]
        for name in source.names
    }
    max_depth = max(map(len, directories_by_file.values()))
    if max_depth < len(levels):
        raise DatasetError(
            f"{source.path}: has {max_depth} levels of directories, apart from splits, but "
            f"--directory-labels names {len(levels)}"
        )
    names_by_depth = zip(*filter(None, directories_by_file.values()), strict=False)
    shared_depth = len([*takewhile(lambda names: len(set(names)) == 1, names_by_depth)])
    first_depth = min(shared_depth, max_depth - len(levels))

    columns = {}
    for depth, column in enumerate(levels, first_depth):
        if column != _SKIPPED_LEVEL:
            columns[column] = {
                name: directories[depth] if depth < len(directories) else ""
                for name, directories in directories_by_file.items()
            }
            _log_labels(column, list(columns[column].values()))
    return columns


def _log_labels(column: str, labels: list[str]) -> None:
    """Log examples of `labels`, so that a wrong directory level is noticed."""
    distinct = sorted(set(labels) - {""})
    examples = ", ".join(distinct[:_MAX_LOGGED_LABELS])
    message = f"{column}: {len(distinct):,} labels from directory names, such as {examples}"
    if unlabelled_count := labels.count(""):
        message += f"; {unlabelled_count:,} files have none"
    _log.info(message)
