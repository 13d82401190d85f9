"""Clustering of a corpus's pieces into copies and songs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...analysis.songs import match_songs
from ..fingerprint import cluster_copies, has_notes, parse_fingerprints, select_primary
from .summary import PieceSummary
from .titles import match_titles

WEAK_LINK_WEIGHT = 8
"""The minimum weight of shared phrases at which two pieces may be versions of one song."""


class SongClusters(NamedTuple):
    """The clusters of N pieces. A cluster's id is the index of one of its pieces."""

    fingerprints: NDArray[np.void]
    """(N,) primary fingerprints."""
    copy_ids: NDArray[np.int64]
    """(N,), equal for pieces with the same notes."""
    song_ids: NDArray[np.int64]
    """(N,), equal for versions of one song."""
    links: NDArray[np.int64]
    """(L, 2) indexes of pieces that may be one song, judged by their phrases or their titles."""
    link_weights: NDArray[np.float64]
    """(L,)."""

    def measure_links(self, group_ids: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return, for each piece, the maximum weight of a link from its group to another, or 0.

        `group_ids` are below N. A song that spans two groups is a link of infinite weight.
        """
        piece_count = len(group_ids)
        same_song_links = np.column_stack((np.arange(piece_count), self.song_ids))
        linked_groups = group_ids[np.vstack((self.links, same_song_links))]
        weights = np.concatenate((self.link_weights, np.full(piece_count, np.inf)))
        first_groups, second_groups = linked_groups.T
        is_external = first_groups != second_groups
        max_weights = np.zeros(piece_count)
        np.maximum.at(max_weights, linked_groups[is_external], weights[is_external, None])
        return max_weights[group_ids]


def cluster_pieces(summaries: Sequence[PieceSummary], paths: Sequence[str]) -> SongClusters:
    """Find copies and songs. Pieces without notes can be copies, but each is a separate song."""
    all_fingerprints = parse_fingerprints(summary.fingerprint for summary in summaries)
    fingerprints = select_primary(all_fingerprints)
    copy_ids = cluster_copies(all_fingerprints)
    unique_ids = -1 - np.arange(len(copy_ids))
    initial_ids = np.where(has_notes(fingerprints), copy_ids, unique_ids)

    nonempty_indexes = np.flatnonzero(has_notes(fingerprints))
    versions, namesakes = (
        nonempty_indexes[np.array(index_pairs, np.int64).reshape(-1, 2)]
        for index_pairs in match_titles([paths[index] for index in nonempty_indexes.tolist()])
    )
    sketches = [summary.sketch for summary in summaries]
    song_ids, pairs = match_songs(sketches, initial_ids, versions.tolist())

    pairs = pairs[pairs["weight"] >= WEAK_LINK_WEIGHT]
    links = np.vstack((np.column_stack((pairs["left_piece"], pairs["right_piece"])), namesakes))
    weights = np.concatenate((pairs["weight"], np.full(len(namesakes), WEAK_LINK_WEIGHT)))
    return SongClusters(fingerprints, copy_ids, song_ids, links, weights)
