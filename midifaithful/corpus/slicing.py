"""Slicing a corpus into a dataset of fixed-length windows."""

from collections.abc import Iterator

import numpy as np

from ..io.output_files import StrPath, check_not_input
from ..io.progress import ProgressCallback
from ..io.validation import validate_integer
from ..tokens.state import EMPTY_STATE, advance_state
from ..tokens.views import apply_view, get_view
from .paths import Sources, normalize_source_paths
from .store import Corpus, open_corpus
from .store.manifest import Manifest, get_inherited_metadata
from .store.shards import Record
from .store.window_records import check_view, iter_pieces
from .store.writer import write_dataset


def slice_dataset(
    src: Sources,
    out: StrPath,
    *,
    length: int = 512,
    stride: int | None = None,
    view: str | None = None,
    force: bool = False,
    report: ProgressCallback | None = None,
) -> Manifest:
    """Write every piece of `src` as windows of `length` rows, which start `stride` rows apart."""
    length, row_stride = validate_window_options(length, stride)
    check_not_input(out, *normalize_source_paths(src))
    manifest_entries: Manifest = {"length": length, "stride": row_stride}

    def iter_windows() -> Iterator[Record]:
        corpus = open_corpus(src, report)
        view_name = resolve_corpus_view(corpus, view)
        manifest_entries.update(view=view_name, **get_inherited_metadata(corpus.manifest))
        splits = corpus.splits.values()
        pieces = (piece for split in splits for piece in iter_pieces(split, view_name))
        total_count = sum(map(len, splits))
        done_count = 0
        for piece_id, (piece, record_count) in enumerate(pieces):
            yield from _slice_piece(piece, piece_id, view_name, length, row_stride)
            done_count += record_count
            if report:
                report(done_count, total_count)

    return write_dataset(iter_windows(), out, manifest_entries, force=force)


def validate_window_options(length: int, stride: int | None) -> tuple[int, int]:
    """Return `length` and `stride`, or raise `SettingsError` unless windows cover every row."""
    length = validate_integer("length", length, 1)
    stride = length if stride is None else stride
    return length, validate_integer(
        "stride", stride, 1, length, message_suffix=", or rows would be left out"
    )


def resolve_corpus_view(corpus: Corpus, requested: str | None = None, default: str = "full") -> str:
    """Return the view to read `corpus` in. For windows, `requested` must be their stored view."""
    stored_view = corpus.manifest.get("view")
    view = get_view(requested or stored_view or default).name
    if stored_view is not None:
        check_view(corpus.name, stored_view, view)
    return view


def compute_window_offsets(row_count: int, length: int, stride: int) -> range:
    """Return the first row of each window. The last window is the first to reach `row_count`."""
    return range(0, max(row_count - length, 0) + stride if row_count else 0, stride)


def _slice_piece(
    piece: Record, piece_id: int, view: str, length: int, stride: int
) -> Iterator[Record]:
    """Yield the windows of `piece` in `view`, each with the channel state at its offset."""
    tokens = apply_view(piece.tokens, view)
    rows = np.column_stack(tokens.columns())
    state = EMPTY_STATE
    for offset in compute_window_offsets(len(rows), length, stride):
        state = advance_state(state, rows[max(offset - stride, 0) : offset])
        columns = {
            **piece.columns,
            "piece": piece_id,
            "offset": offset,
            "view": view,
            "state": state.astype(np.uint32),
        }
        yield piece._replace(tokens=tokens[offset : offset + length], columns=columns, crc32=0)
