"""Assignment of groups of pieces to splits. A split is represented by its index in `SPLITS`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..fingerprint import has_notes
from ..songs.clusters import SongClusters
from ..split_names import TEST, TRAIN, UNDECLARED, VALIDATION
from .selection import count_classes, select_groups, select_stratified_groups

DEFAULT_SHARES = 80.0, 10.0, 10.0
_MIN_GROUPS_FOR_TEST = 8
"""From this many groups on, the test split is never left empty."""
# A merged group may grow to the larger of these limits.
_MAX_MERGED_SHARE = 0.25
_MAX_MERGED_PIECES = 50


class _Groups(NamedTuple):
    """Arrays with an element for each group of pieces that must share a split."""

    sizes: NDArray[np.int64]
    hashes: NDArray[np.uint64]
    """The minimum split hash of the group's pieces."""
    link_weights: NDArray[np.float64]
    is_undeclared: NDArray[np.bool_]
    """Whether none of the group's pieces has a declared split."""
    has_notes: NDArray[np.bool_]


def assign_splits(
    clusters: SongClusters,
    group_ids: NDArray[np.int64],
    declared_splits: NDArray[np.int8],
    link_weights: NDArray[np.float64],
    shares: Sequence[float] = DEFAULT_SHARES,
    *,
    match_shares: bool = False,
    class_ids: NDArray[np.int64] | None = None,
) -> NDArray[np.int8]:
    """Return each piece's split: its declared one, else its group's declared one, else by hash.

    All array arguments have an element for each piece. A piece's hash depends only on its music,
    and a group takes its minimum, so adding files moves few existing pieces. No piece is drawn into
    a held-out split that the corpus declares. In held-out splits, groups with nonzero
    `link_weights` are replaced by groups without links. With `match_shares`, split sizes follow
    `shares` instead of the sizes that the hashes gave. With `class_ids`, they do so within each
    class.
    """
    _, group_indexes, sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    hashes = np.full(len(sizes), np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(hashes, group_indexes, _get_split_hashes(clusters))
    splits = np.full(len(sizes), UNDECLARED, np.int8)
    np.maximum.at(splits, group_indexes, declared_splits)
    group_link_weights = np.zeros(len(sizes))
    group_link_weights[group_indexes] = link_weights
    group_has_notes = np.bincount(group_indexes, has_notes(clusters.fingerprints)) > 0
    groups = _Groups(sizes, hashes, group_link_weights, splits == UNDECLARED, group_has_notes)

    closed_splits = {split for split, share in enumerate(shares) if not share}
    closed_splits.update(declared_splits.tolist())
    splits[groups.is_undeclared] = TRAIN
    for split in (TEST, VALIDATION):
        if split in closed_splits:
            continue
        candidates, hashed_size = _rank_candidates(groups, splits, split, shares)
        fraction = shares[split] / sum(shares)
        is_linked = groups.link_weights > 0
        if class_ids is not None:
            classes = count_classes(class_ids, group_indexes, groups.is_undeclared)
            selected = select_stratified_groups(candidates, classes, is_linked, fraction)
        else:
            requested_size = sizes[groups.is_undeclared].sum() * shares[split] / sum(shares)
            target_size = requested_size if match_shares else hashed_size
            selected = select_groups(candidates, sizes, is_linked, target_size)
        splits[selected] = split
    _fill_empty_splits(groups, splits, closed_splits)
    return np.where(declared_splits == UNDECLARED, splits[group_indexes], declared_splits)


def merge_groups(group_ids: NDArray[np.int64], song_ids: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return `group_ids` after a union-find merge of groups that share a song, up to a size."""
    sizes = np.bincount(group_ids).tolist()
    parents = list(range(len(sizes)))
    max_size = max(_MAX_MERGED_PIECES, _MAX_MERGED_SHARE * len(group_ids))

    def find_root(group: int) -> int:
        while parents[group] != group:
            parents[group] = parents[parents[group]]
            group = parents[group]
        return group

    for pair in zip(group_ids.tolist(), group_ids[song_ids].tolist(), strict=True):
        root, other_root = map(find_root, pair)
        if root != other_root and sizes[root] + sizes[other_root] <= max_size:
            parents[root] = other_root
            sizes[other_root] += sizes[root]
    return np.array([find_root(group) for group in group_ids.tolist()])


def find_leaks(group_ids: NDArray[np.int64], splits: NDArray[np.int8]) -> NDArray[np.bool_]:
    """Return, for each piece, whether its group also has a piece in a later split."""
    last_splits = np.zeros(len(group_ids), np.int8)
    np.maximum.at(last_splits, group_ids, splits)
    return splits < last_splits[group_ids]


def _get_split_hashes(clusters: SongClusters) -> NDArray[np.uint64]:
    """Return each piece's split hash. Copies all take that of the copy with the finest timing.

    Rounding of ticks can give copies different hashes.
    """
    fingerprints, copy_ids = clusters.fingerprints, clusters.copy_ids
    tolerances = fingerprints["high"].sum(axis=1) - fingerprints["low"].sum(axis=1)
    order = np.lexsort((fingerprints["split_hash"], tolerances, copy_ids))
    representatives = order[np.diff(copy_ids[order], prepend=-1) != 0]
    piece_representatives = representatives[copy_ids[representatives].searchsorted(copy_ids)]
    return fingerprints["split_hash"][piece_representatives]


def _rank_candidates(
    groups: _Groups, splits: NDArray[np.int8], split: int, shares: Sequence[float]
) -> tuple[NDArray[np.int64], int]:
    """Rank the undeclared groups still in train for the held-out `split`, best first.

    Also returns the number of undeclared pieces whose hash falls in `split`.
    """
    positions = _map_to_unit_interval(groups.hashes)
    hashed_splits = (np.cumsum(shares)[:-1] / sum(shares)).searchsorted(positions)
    hashed_size = groups.sizes[groups.is_undeclared & (hashed_splits == split)].sum()
    # Replacements come from opposite ends of train's range, so the two splits do not compete.
    distances = positions if split == TEST else -positions
    sort_keys = (
        groups.link_weights,
        hashed_splits != split,
        hashed_splits != TRAIN,
        distances,
        groups.hashes,
    )
    order = np.lexsort(sort_keys[::-1])
    is_available = groups.is_undeclared & (splits == TRAIN)
    return order[is_available[order]], int(hashed_size)


def _fill_empty_splits(groups: _Groups, splits: NDArray[np.int8], closed_splits: set[int]) -> None:
    """Move one small group into each open split that has no notes, by modifying `splits`."""
    # Real corpora contain files without notes. Such files do not make a split usable.
    is_usable = groups.has_notes | (not groups.has_notes.any())
    is_movable = is_usable & groups.is_undeclared
    donors_by_split = {TRAIN: [TEST, VALIDATION], VALIDATION: [TRAIN, TEST]}
    if is_movable.sum() >= _MIN_GROUPS_FOR_TEST:
        donors_by_split[TEST] = [TRAIN]
    for split, donors in donors_by_split.items():
        for donor in donors:
            if split in closed_splits or split in splits[is_usable]:
                break
            candidates = np.flatnonzero(is_movable & (splits == donor))
            would_empty_train = donor == TRAIN and (splits[is_usable] == TRAIN).sum() <= 1
            if len(candidates) and not would_empty_train:
                sort_keys = groups.hashes, groups.link_weights, groups.sizes
                order = np.lexsort([key[candidates] for key in sort_keys])
                splits[candidates[order[0]]] = split


def _map_to_unit_interval(hashes: NDArray[np.uint64]) -> NDArray[np.float64]:
    """Map `hashes` into (0, 1). The last decimal digit is the tenth, and six more subdivide it."""
    return (hashes % 10 + (hashes // 10 % 10**6 + 0.5) / 10**6) / 10
