"""`SplitPlan`: combines the user's options and the corpus's declared splits."""

import logging
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import SettingsError
from ...io.validation import format_value, validate_number
from ..attributes import Attributes
from ..fingerprint import has_notes
from ..songs.clusters import SongClusters
from ..songs.titles import normalize_text
from ..sources.metadata import Metadata
from ..sources.source import Source
from ..split_names import SPLIT_INDEXES, TRAIN, UNDECLARED
from .assign import DEFAULT_SHARES, assign_splits, find_leaks, merge_groups
from .directories import find_directory_splits

_CLASS_ATTRIBUTES = ("key", "meter")
_log = logging.getLogger(__name__)


def parse_shares(split: str | Sequence[float] | None) -> tuple[float, ...] | None:
    """Return the percentages of train, validation and test, from "80,10,10" or from numbers."""
    if split is None:
        return None
    try:
        values = map(float, split.replace("/", ",").split(",")) if isinstance(split, str) else split
        shares = [validate_number("a share", value, 0, 1e9) for value in values]
    except (ValueError, TypeError):
        shares = []
    if len(shares) not in (2, 3) or not shares[0]:
        raise SettingsError(
            f"split is {format_value(split)}; give the shares of train, validation and test, as in "
            "80,10,10"
        )
    return tuple(round(100 * share / sum(shares), 6) for share in [*shares, 0][:3])


@dataclass
class SplitPlan:
    """The split options of one build. They are validated before any MIDI file is read."""

    source: Source
    metadata: Metadata
    shares: tuple[float, ...] | None
    group_by: str | None
    stratify_by: str | None
    resplit: bool

    def __post_init__(self) -> None:
        self._has_user_rules = bool(self.shares or self.group_by or self.stratify_by)
        self._declared = {} if self.resplit else self._find_declared_splits()
        if self.group_by is not None:
            self.group_by = self._resolve_column(self.group_by, "group")
        if self.stratify_by is not None:
            self.stratify_by = self._resolve_column(self.stratify_by, "stratify", _CLASS_ATTRIBUTES)
            if self.stratify_by == self.group_by:
                raise SettingsError(
                    f"cannot both group and stratify by {self.group_by!r}: grouping keeps each "
                    "value in one split, and stratifying spreads it over all"
                )

    def compute_splits(
        self, names: list[str], clusters: SongClusters, attributes: list[Attributes]
    ) -> tuple[NDArray[np.int8], dict[str, Any]]:
        """Return the split index of each of `names`, and the manifest entries that describe it."""
        declarations = [self._declared.get(name, ("content", UNDECLARED)) for name in names]
        origin_counts = Counter(origin for origin, _ in declarations)
        declared_splits = np.array([split for _, split in declarations], np.int8)
        group_ids = clusters.song_ids
        if self.group_by:
            group_ids = merge_groups(
                self._compute_group_ids(names, self.group_by), clusters.song_ids
            )
        class_ids = None
        if self.stratify_by:
            class_ids = self._compute_class_ids(names, self.stratify_by, attributes)
        shares = self.shares or DEFAULT_SHARES
        link_weights = clusters.measure_links(group_ids)
        splits = assign_splits(
            clusters,
            group_ids,
            declared_splits,
            link_weights,
            shares,
            match_shares=bool(self.group_by),
            class_ids=class_ids,
        )

        is_drawn = declared_splits == UNDECLARED
        is_linked = is_drawn & (link_weights > 0)
        is_nonempty = has_notes(clusters.fingerprints)
        leak_count = int(find_leaks(clusters.song_ids, splits)[is_nonempty].sum())
        self._log_warnings(int((~is_drawn).sum()), leak_count)
        is_declared = bool({"folders", "table"} & origin_counts.keys()) or (
            "dataset" in origin_counts and self.source.has_declared_dataset_splits
        )
        return splits, {
            "split_method": {
                "from": dict(origin_counts),
                "shares": list(shares),
                "group_by": self.group_by,
                "stratify_by": self.stratify_by,
                "outcome": {
                    "counts": np.bincount(splits[is_drawn], minlength=len(shares)).tolist(),
                    "linked": int(is_linked.sum()),
                    "linked_held_out": int((is_linked & (splits != TRAIN)).sum()),
                    "songs_intact": not leak_count,
                },
                "declared": is_declared,
            },
            "songs": len(np.unique(clusters.song_ids)),
            "crossing_copies": int(find_leaks(clusters.copy_ids, splits)[is_nonempty].sum()),
            "crossing_songs": leak_count,
        }

    def _find_declared_splits(self) -> dict[str, tuple[str, int]]:
        """Return the origin, as the manifest names it, and the index of each declared split."""
        stored_pieces = self.source.stored_pieces
        file_names = [name for name in self.source.names if name not in stored_pieces]
        # A dataset's splits yield to the user's rules, unless its source declared them.
        if self._has_user_rules and not self.source.has_declared_dataset_splits:
            stored_pieces = {}
        splits_by_origin = {  # A later origin overrides an earlier one.
            "folders": find_directory_splits(file_names),
            "dataset": {name: SPLIT_INDEXES[piece.split] for name, piece in stored_pieces.items()},
            "table": self.metadata.splits,
        }
        return {
            name: (origin, split)
            for origin, splits in splits_by_origin.items()
            for name, split in splits.items()
        }

    def _resolve_column(self, requested: str, action: str, attributes: Sequence[str] = ()) -> str:
        """Return the metadata column, "folder" or one of `attributes` that `requested` names.

        Letter case is ignored. A table's `key`, which is stored as `table_key`, takes precedence.
        """
        choices = ("folder", *self.metadata.empty_row)
        if requested in choices:
            return requested
        columns = {normalize_text(column): column for column in choices}
        name = normalize_text(str(requested))
        column = columns.get(name) or columns.get(f"table_{name}")
        if column is None and name not in attributes:
            listed = ", ".join([*columns.values(), *attributes])
            raise SettingsError(f"cannot {action} by {name!r}; choose from {listed}")
        return column or name

    def _get_values(self, names: list[str], column: str) -> list[Any]:
        """Return each file's normalized value in a metadata column or "folder", or None."""
        if column in self.metadata.empty_row:
            values = [self.metadata.get_row(name)[column] for name in names]
        else:
            values = [name.rpartition("/")[0] for name in names]
        values = [normalize_text(value) if isinstance(value, str) else value for value in values]
        # NaN is unequal to itself.
        return [None if value == "" or value != value else value for value in values]

    def _compute_group_ids(self, names: list[str], column: str) -> NDArray[np.int64]:
        """Return an id for each file's value in `column`. Each missing value gets a new id."""
        values = enumerate(self._get_values(names, column))
        return _encode_values([("missing", i) if value is None else value for i, value in values])

    def _compute_class_ids(
        self, names: list[str], column: str, attributes: list[Attributes]
    ) -> NDArray[np.int64]:
        """Return an id for each file's value in `column`. The missing values form one class."""
        if column in _CLASS_ATTRIBUTES:
            class_ids = _encode_values([getattr(piece, column) for piece in attributes])
        else:
            class_ids = _encode_values(self._get_values(names, column))
        unique_count = int((np.bincount(class_ids) == 1).sum())
        if 2 * unique_count > len(names):
            raise SettingsError(
                f"cannot stratify by {column!r}: {unique_count:,} of {len(names):,} pieces have a "
                "value that no other has; choose a column of categories"
            )
        return class_ids

    def _log_warnings(self, declared_count: int, leak_count: int) -> None:
        if self._has_user_rules and declared_count:
            _log.warning(
                f"{self.source.path}: {declared_count:,} pieces keep the splits "
                "that are declared for them; --resplit would ignore those"
            )
        if leak_count:
            _log.warning(
                f"{self.source.path}: {leak_count:,} pieces have a copy or another version in a "
                "held-out split. `mf show` lists them, and `mf train` leaves them out."
            )


def _encode_values(values: Sequence[Hashable]) -> NDArray[np.int64]:
    """Return consecutive ids for `values`, in order of first occurrence."""
    ids: dict[Hashable, int] = {}
    return np.array([ids.setdefault(value, len(ids)) for value in values])
