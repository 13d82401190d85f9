"""A dataset as a source: its pieces are decoded to MIDI, and keep their splits and metadata."""

from ...errors import DatasetError, TokenError
from ..store import open_pieces
from ..store.decoding import decode_record
from .archives import Spool
from .source import Skipped, Source, StoredPiece


def add_dataset(source: Source, spool: Spool, path: str, dataset_name: str, prefix: str) -> None:
    """Add the pieces of the dataset at `path` to `source`, with `prefix` before their paths."""
    corpus = open_pieces(path)
    source.origins += corpus.manifest.get("sources", [dataset_name])
    for file in corpus.manifest["skipped"]:
        source.skipped.append(Skipped(prefix + file["path"], file["cause"]))
    source.has_declared_dataset_splits |= corpus.has_declared_splits
    for record in corpus.records():
        name = prefix + record.path
        try:
            source.entries[name] = spool.append_file(decode_record(record))
        except TokenError as error:
            raise DatasetError(f"{path}: {record.path}: {error}") from error
        source.stored_pieces[name] = StoredPiece(record.split, corpus.get_metadata(record))
