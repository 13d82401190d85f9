"""Cross-validation by melody, with the copies of a melody kept together."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from ...analysis.sketch import compute_melody_sketch
from ...analysis.songs import cluster_songs

PITCH_COUNT = 128
"""Every model predicts a distribution over all MIDI pitches, whichever the melodies use."""
MIN_EXCERPT_NOTES = 16
"""A shorter melody can occur inside another by chance."""

Melody = NDArray[np.int64]
"""MIDI pitches in order."""
MelodyGroup = list[Melody]
"""A melody and its copies."""
Predictor = Callable[[Melody], NDArray[np.floating]]
"""A trained model. Row t of its (notes, `PITCH_COUNT`) result is p(note t | earlier notes)."""


def group_copies(melodies: Iterable[Melody]) -> list[MelodyGroup]:
    """Group the versions of a song, and any melody with another that contains it.

    Melodies are compared by their interval sequences, so transposition does not matter.
    """
    by_intervals = defaultdict(list)
    for melody in melodies:
        by_intervals[np.diff(melody).astype(np.int8).tobytes()].append(melody)
    prefix_length = MIN_EXCERPT_NOTES - 1
    by_prefix = defaultdict(list)
    for intervals in by_intervals:
        by_prefix[intervals[:prefix_length]].append(intervals)
    related = DisjointSet(by_intervals)
    for intervals in by_intervals:
        for start in range(len(intervals) - prefix_length + 1):
            for excerpt in by_prefix.get(intervals[start : start + prefix_length], ()):
                if intervals.startswith(excerpt, start):
                    related.merge(intervals, excerpt)
    sequences = list(by_intervals)
    songs = cluster_songs(
        [compute_melody_sketch(by_intervals[intervals][0]) for intervals in sequences]
    )
    for intervals, representative in zip(sequences, songs, strict=True):
        related.merge(intervals, sequences[representative])
    groups: dict[bytes, MelodyGroup] = defaultdict(list)
    for intervals, copies in by_intervals.items():
        groups[related[intervals]] += copies
    return list(groups.values())


def split_into_folds(
    groups: Sequence[MelodyGroup], fold_count: int, seed: int
) -> list[list[MelodyGroup]]:
    """Split `groups` at random into `fold_count` partitions of nearly equal size."""
    order = np.random.default_rng(seed).permutation(len(groups))
    return [[groups[index] for index in order[fold::fold_count]] for fold in range(fold_count)]


def hold_out_fold(
    partitions: Sequence[list[MelodyGroup]], fold: int
) -> tuple[list[MelodyGroup], list[MelodyGroup]]:
    """Return the groups of every partition except `fold`, and the groups of `fold`."""
    training = [
        group for index, partition in enumerate(partitions) if index != fold for group in partition
    ]
    return training, partitions[fold]


def flatten_groups(groups: Iterable[MelodyGroup]) -> list[Melody]:
    """Return every melody in `groups`."""
    return [melody for group in groups for melody in group]
