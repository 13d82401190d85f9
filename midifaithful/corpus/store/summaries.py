"""Computing the `PieceSummary` of each record in a stored split."""

from pathlib import Path

from ..parallel import map_parallel
from ..songs.summary import PieceSummary, summarize_piece
from .shards import read_records
from .split import Split
from .window_records import get_sliced_view, iter_pieces


def summarize_split(split: Split, piece_count: int) -> list[PieceSummary]:
    """Return a summary for each record of `split`, in a corpus of `piece_count` pieces.

    The windows of a piece share one summary, which has the piece's stored fingerprint.
    """

    def summarize_shard(shard: Path) -> list[PieceSummary]:
        return [summarize_piece(record.tokens, piece_count) for record in read_records(shard)]

    summaries = []
    if view := get_sliced_view(split):
        for piece, window_count in iter_pieces(split, view):
            summary = summarize_piece(piece.tokens, piece_count)
            summaries += [summary._replace(fingerprint=piece.fingerprint)] * window_count
    else:
        for shard_summaries in map_parallel(summarize_shard, split.shards):
            summaries += shard_summaries
    return summaries
