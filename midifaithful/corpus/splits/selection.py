"""Selecting groups of pieces for a held-out split, up to a size overall or in each class."""

from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

ClassCounts = list[Counter[int]]
"""For each group, its number of pieces in each class."""

_MAX_SHORTFALL = 0.25
"""The fraction of its target that a held-out split may lack before it takes linked groups."""


def select_groups(
    candidates: NDArray[np.int64], sizes: NDArray[np.int64], is_linked: NDArray, target_size: float
) -> list[int]:
    """Return the first `candidates` whose `sizes` sum to about `target_size`, unlinked first."""
    selected = []
    remaining = target_size
    for tier in (candidates[~is_linked[candidates]], candidates[is_linked[candidates]]):
        oversized = []
        for group in tier.tolist():
            if sizes[group] <= remaining:
                selected.append(group)
                remaining -= sizes[group]
            else:
                oversized.append(group)
        if oversized and sizes[smallest := min(oversized, key=sizes.__getitem__)] < 2 * remaining:
            selected.append(smallest)
            remaining -= sizes[smallest]
        if remaining <= _MAX_SHORTFALL * target_size:
            break
    return selected


def count_classes(
    class_ids: NDArray[np.int64], group_indexes: NDArray[np.int64], is_counted: NDArray[np.bool_]
) -> ClassCounts:
    """Count each piece's class in its group. Groups for which `is_counted` is false stay empty."""
    counts: ClassCounts = [Counter() for _ in is_counted]
    for class_id, group in zip(class_ids.tolist(), group_indexes.tolist(), strict=True):
        if is_counted[group]:
            counts[group][class_id] += 1
    return counts


def select_stratified_groups(
    candidates: NDArray[np.int64], class_counts: ClassCounts, is_linked: NDArray, fraction: float
) -> list[int]:
    """Return ranked `candidates` that hold about `fraction` of each class.

    A group is a candidate for its most frequent class, and its other pieces count towards their
    own classes. The last candidate of a class is not selected, so that train has every class.
    """
    class_sizes: Counter[int] = Counter()
    for counts in class_counts:
        class_sizes.update(counts)
    candidates_by_class = defaultdict(list)
    majority_sizes = np.zeros(len(class_counts), np.int64)
    for group in candidates.tolist():
        [(class_id, majority_sizes[group])] = class_counts[group].most_common(1)
        candidates_by_class[class_id].append(group)

    selected = []
    selected_sizes: Counter[int] = Counter()
    # Classes that are due less than one piece pool their fractions, instead of all rounding to 0.
    pooled_size = 0.0
    for class_id, class_size in class_sizes.most_common():
        is_rare = class_size * fraction < 1
        target_size = class_size * fraction - selected_sizes[class_id]
        if is_rare:
            target_size = min(target_size + pooled_size, 1)
        class_candidates = np.array(candidates_by_class[class_id], np.int64)
        groups = select_groups(class_candidates, majority_sizes, is_linked, target_size)
        for group in groups[: len(class_candidates) - 1]:
            selected.append(group)
            selected_sizes.update(class_counts[group])
        if is_rare:
            pooled_size += class_size * fraction - selected_sizes[class_id]
    return selected
