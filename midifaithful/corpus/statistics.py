"""Corpus statistics: counts, histograms, duplicates and skipped files."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..analysis.features import MAX_VALID_GAP_SECONDS
from ..io.progress import ProgressCallback
from ..tokens.events import DRUM_KIT, NOTE_ON, Event
from .fingerprint import cluster_copies, has_notes, parse_fingerprints, select_primary
from .parallel import map_parallel
from .store import Corpus
from .store.shards import SONG_COLUMN, read_records

_PieceKey = tuple[str, str]
"""(split, path). The windows of a piece share a key, and so count as one piece."""


class SplitCounts(NamedTuple):
    """A split's size. `seconds` is the sum of the feature `playing_seconds`."""

    records: int
    events: int
    notes: int
    seconds: float


@dataclass(frozen=True)
class Statistics:
    """The statistics of a corpus. Each array is a histogram, indexed by value."""

    splits: dict[str, SplitCounts]
    event_kinds: NDArray[np.int64]
    instruments: NDArray[np.int64]
    """This and the next three histograms count notes, not rows."""
    pitches: NDArray[np.int64]
    drums: NDArray[np.int64]
    velocities: NDArray[np.int64]
    ticks: NDArray[np.int64]
    """Delta ticks by bit length: 0, 1, 2 to 3, 4 to 7, and so on."""
    duplicates: list[list[_PieceKey]]
    """Each group of copies. Groups that span splits come first."""
    versions: list[list[_PieceKey]]
    """Each song that has several pieces, in the same order."""
    songs: int
    median_seconds: float
    outliers: list[tuple[str, float]]
    """The path and longest gap of each piece above `MAX_VALID_GAP_SECONDS`, descending."""
    skipped: list[dict[str, str]]
    repaired: int


def compute_dataset_statistics(
    corpus: Corpus, report: ProgressCallback | None = None
) -> Statistics:
    """Compute the statistics of `corpus` in one pass over its shards."""
    shards = corpus.list_shards()
    shard_counts, histograms = zip(*map_parallel(_count_shard, shards, report), strict=True)
    table = corpus.load_features()
    keys = [(name, path) for name, split in corpus.splits.items() for path in split.paths]

    def get_piece_values(column: str) -> dict:
        return dict(zip(keys, table[column], strict=True))

    playing_seconds = get_piece_values("playing_seconds")
    splits = {}
    for name in corpus.splits:
        counts = compress(shard_counts, (shard.parent.name == name for shard in shards))
        record_count, event_count, note_count = map(sum, zip(*counts, strict=True))
        seconds = sum(value for (split, _), value in playing_seconds.items() if split == name)
        splits[name] = SplitCounts(record_count, event_count, note_count, seconds)
    gaps = get_piece_values("longest_gap")
    outliers = [(path, gap) for (_, path), gap in gaps.items() if gap > MAX_VALID_GAP_SECONDS]
    song_ids = get_piece_values(SONG_COLUMN)
    totals = {name: np.sum([shard[name] for shard in histograms], axis=0) for name in histograms[0]}
    return Statistics(
        splits=splits,
        duplicates=[] if corpus.is_synthetic else _find_duplicates(corpus),
        versions=[] if corpus.is_synthetic else _group_pieces(song_ids.items()),
        songs=len(set(song_ids.values())),
        median_seconds=float(np.median([*get_piece_values("seconds").values()])),
        outliers=sorted(outliers, key=lambda outlier: -outlier[1]),
        skipped=corpus.manifest["skipped"],
        repaired=corpus.manifest.get("repaired", 0),
        **totals,
    )


def _count_shard(shard: Path) -> tuple[tuple[int, int, int], dict[str, NDArray[np.int64]]]:
    """Return a shard's record, event and note counts, and its histograms for `Statistics`."""
    pieces = [record.tokens for record in read_records(shard)]
    columns = zip(*(piece.columns() for piece in pieces), strict=True)
    event, data1, data2, _, instrument, tick = map(np.concatenate, columns)
    note_rows = np.flatnonzero(event == NOTE_ON)
    pitches = data1[note_rows]
    is_drum = instrument[note_rows] >= DRUM_KIT
    _, tick_bit_lengths = np.frexp(tick)
    histograms = {
        "event_kinds": np.bincount(event, minlength=len(Event)),
        "instruments": np.bincount(instrument[note_rows], minlength=256),
        "pitches": np.bincount(pitches[~is_drum], minlength=128),
        "drums": np.bincount(pitches[is_drum], minlength=128),
        "velocities": np.bincount(data2[note_rows], minlength=128),
        "ticks": np.bincount(tick_bit_lengths, minlength=33),
    }
    return (len(pieces), len(event), len(note_rows)), histograms


def _find_duplicates(corpus: Corpus) -> list[list[_PieceKey]]:
    """Return the groups of copies, ignoring pieces without notes."""
    fingerprints_by_piece = {
        (name, path): fingerprint
        for name, split in corpus.splits.items()
        for path, fingerprint in zip(split.paths, split.fingerprints, strict=True)
    }
    fingerprints = parse_fingerprints(fingerprints_by_piece.values())
    copy_ids = zip(fingerprints_by_piece, cluster_copies(fingerprints).tolist(), strict=True)
    return _group_pieces(compress(copy_ids, has_notes(select_primary(fingerprints))))


def _group_pieces(group_ids: Iterable[tuple[_PieceKey, int]]) -> list[list[_PieceKey]]:
    """Return the groups of two or more pieces, those that span splits first."""
    members = defaultdict(list)
    for piece, group_id in group_ids:
        members[group_id].append(piece)
    groups = [group for group in members.values() if len(group) > 1]
    return sorted(groups, key=lambda group: len({split for split, _ in group}) == 1)
