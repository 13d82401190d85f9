"""`filter_dataset`: writes a subset of a dataset, and records why each other piece was dropped."""

import math
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from typing import Any, NamedTuple

from ..analysis.features import MAX_VALID_GAP_SECONDS
from ..errors import DatasetError, SettingsError
from ..io.output_files import StrPath, check_not_input
from ..io.progress import ProgressCallback
from ..io.tables import read_table
from ..io.validation import validate_number
from .paths import Sources, escape_path, normalize_source_paths
from .sources.matching import FileMatcher
from .store import Corpus, open_pieces
from .store.manifest import Manifest, get_inherited_metadata
from .store.shards import SONG_COLUMN, Record
from .store.writer import write_dataset

_Table = dict[str, list[Any]]
_Causes = list[str]
"""For each piece, why it is dropped, or "" if it is kept."""


class Bound(NamedTuple):
    """The inclusive range allowed in a numeric column, and a description of a violation."""

    column: str
    low: float = -math.inf
    high: float = math.inf
    description: str = ""


SANITY_BOUNDS = (
    Bound("notes", low=1, description="has no notes"),
    Bound("seconds", low=0.05, description="has no length"),
    Bound("longest_gap", high=MAX_VALID_GAP_SECONDS, description="has a gap of minutes"),
    Bound("density", high=1000, description="is too fast to play"),
    Bound("unreleased", high=0.5, description="has notes that never end"),
)
"""A piece that violates one of these is broken."""


def filter_dataset(
    src: Sources,
    out: StrPath,
    *,
    where: str | Sequence[str] | None = None,
    at_least: Mapping[str, float] = {},
    at_most: Mapping[str, float] = {},
    exclude: str | Sequence[str] = (),
    only: StrPath | None = None,
    one_per_song: bool = False,
    drop_broken: bool = False,
    force: bool = False,
    report: ProgressCallback | None = None,
) -> Manifest:
    """Write the pieces of `src` that meet every rule to the dataset `out`, keeping their splits.

    The rules are those of `mf filter`; `where` is a SQL condition or a list of them. Without any
    rule, `SANITY_BOUNDS` apply. The returned manifest lists each other piece under `dropped`, with
    the first rule that it failed.
    """
    bounds = [Bound(name, low=validate_number(name, value)) for name, value in at_least.items()]
    bounds += [Bound(name, high=validate_number(name, value)) for name, value in at_most.items()]
    patterns = [exclude] if isinstance(exclude, str) else exclude
    conditions = [where] if isinstance(where, str) else where or []
    if drop_broken or not (conditions or bounds or patterns or only or one_per_song):
        bounds += SANITY_BOUNDS
    check_not_input(out, *normalize_source_paths(src))
    manifest_entries: Manifest = {}

    def iter_kept_records() -> Iterator[Record]:
        corpus = open_pieces(src, report)
        paths = [path for split in corpus.splits.values() for path in split.paths]
        table = corpus.load_table()
        causes_by_rule = [[""] * len(paths)]
        if only is not None:
            causes_by_rule.append(_apply_file_list(paths, only, corpus.name))
        causes_by_rule += [_apply_pattern(paths, pattern) for pattern in patterns]
        causes_by_rule += [_apply_bound(table, bound) for bound in bounds]
        causes_by_rule += [_apply_condition(corpus, table, condition) for condition in conditions]
        causes = [next(filter(None, row), "") for row in zip(*causes_by_rule, strict=True)]
        if one_per_song:
            _drop_other_versions(paths, table, causes)
        if all(causes):
            raise DatasetError(f"{corpus.name}: no piece would be left; {paths[0]} {causes[0]}")

        kept_songs = {table[SONG_COLUMN][index] for index, cause in enumerate(causes) if not cause}
        manifest_entries.update(get_inherited_metadata(corpus.manifest), songs=len(kept_songs))
        manifest_entries["metadata_columns"] = list(corpus.metadata_columns)
        manifest_entries["dropped"] = [
            {"path": path, "cause": cause}
            for path, cause in zip(paths, causes, strict=True)
            if cause
        ]
        for index, record in enumerate(corpus.records()):
            if not causes[index]:
                yield record._replace(columns={name: cells[index] for name, cells in table.items()})
            if report:
                report(index + 1, len(paths))

    return write_dataset(iter_kept_records(), out, manifest_entries, force=force)


def _apply_file_list(paths: list[str], list_path: StrPath, corpus_name: str) -> _Causes:
    """Drop the `paths` that are not named in the table or plain list at `list_path`."""
    table = read_table(list_path)
    matcher = FileMatcher(paths, corpus_name)
    listed_paths = {*matcher.match_table(table), *matcher.find_files_in_header(table)}
    if not listed_paths:
        raise DatasetError(f"{list_path}: names no piece of {corpus_name}, such as {paths[0]}")
    return ["" if path in listed_paths else "is not in the list" for path in paths]


def _apply_pattern(paths: list[str], pattern: str) -> _Causes:
    """Drop the `paths` in which the glob `pattern` matches one or more entire components."""
    pattern = escape_path(pattern)
    globs = [f"{prefix}{pattern}{suffix}" for prefix in ("", "*/") for suffix in ("", "/*")]
    cause = f"matches {pattern}"
    return [cause if any(fnmatch(path, glob) for glob in globs) else "" for path in paths]


def _apply_bound(table: _Table, bound: Bound) -> _Causes:
    """Drop the pieces whose value is missing or outside `bound`."""
    prefix = f"{bound.description}: " if bound.description else ""

    def describe_violation(value: float) -> str:
        if math.isnan(value):
            return f"{prefix}{bound.column} is empty"
        limit = f"below {bound.low:g}" if value < bound.low else f"above {bound.high:g}"
        return f"{prefix}{bound.column} is {value:.6g}, {limit}"

    values = _get_numeric_column(table, bound.column)
    return [
        "" if bound.low <= value <= bound.high else describe_violation(value) for value in values
    ]


def _apply_condition(corpus: Corpus, table: _Table, condition: str) -> _Causes:
    """Drop the pieces for which the SQL expression `condition` is false or NULL."""
    from .query import evaluate_condition  # DuckDB is loaded only for `where`.

    columns = {name: corpus.load_column(name) for name in ("path", "ppq", "length")}
    columns["split"] = [name for name, split in corpus.splits.items() for _ in range(len(split))]
    cause = f"does not satisfy {condition}"
    return ["" if is_met else cause for is_met in evaluate_condition(columns | table, condition)]


def _get_numeric_column(table: _Table, column: str) -> list[Any]:
    """Return the values of `column`, which may differ in case or have hyphens for underscores."""
    numeric_columns = {
        name.casefold(): cells for name, cells in table.items() if isinstance(cells[0], int | float)
    }
    for name in (column.casefold(), column.casefold().replace("-", "_")):
        if name in numeric_columns:
            return numeric_columns[name]
    problem = "does not hold numbers" if column in table else "is no feature or column"
    raise SettingsError(f"{column!r} {problem}; choose from {', '.join(numeric_columns)}")


def _drop_other_versions(paths: list[str], table: _Table, causes: _Causes) -> None:
    """Update `causes` to keep, of each song's remaining pieces, the one with the most notes."""
    kept_indexes: dict[int, int] = {}
    for index in sorted(range(len(paths)), key=lambda index: -table["notes"][index]):
        if not causes[index]:
            kept_index = kept_indexes.setdefault(table[SONG_COLUMN][index], index)
            if kept_index != index:
                causes[index] = f"is another version of {paths[kept_index]}"
