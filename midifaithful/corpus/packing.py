"""`PackedSplit`: a split in one view, stored so that any window and its state is a cheap read."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import DatasetError, OutputError
from ..tokens.events import NOTE_ON
from ..tokens.piece import Tokens
from ..tokens.views import get_view
from .store.split import Split
from .store.window_records import get_sliced_view, iter_pieces
from .windows.stores import STORES


class PackedSplit:
    """The pieces of a split or a list in `view`. A split's are mapped from temporary files.

    Pieces with nothing in the view are left out, and a sliced split's windows are joined again.
    `lengths` holds each piece's position count, and `metadata` its values in `columns`.
    `positions`, `events`, `notes` and `seconds` are totals. With `has_controls`, training windows
    in the `bars` view come with the controls of a plan.
    """

    def __init__(
        self,
        pieces: Split | Sequence[Tokens],
        view: str | None = None,
        columns: Sequence[str] = (),
        has_controls: bool = False,
    ) -> None:
        sliced_view = get_sliced_view(pieces) if isinstance(pieces, Split) and not view else None
        resolved_view = get_view(view or sliced_view or "full")
        self._source = pieces
        self._has_controls = has_controls
        self.view = resolved_view.name
        self.columns = columns
        self.events, self.notes, self.seconds = 0, 0, 0.0
        self.metadata: list[dict[str, Any]] = []
        lengths = []
        try:
            create_store = STORES[resolved_view.family]
            self.store = create_store(resolved_view, isinstance(pieces, Split), has_controls)
            for tokens, cells in self._iter_pieces():
                size = self.store.add_piece(tokens)
                if size.position_count:
                    lengths.append(size.position_count)
                    self.metadata.append({name: cells.get(name) for name in columns})
                    self.events += size.event_count
                    self.seconds += size.seconds
                    self.notes += int(np.count_nonzero(tokens.event == NOTE_ON))
            for buffer in self.store.buffers:
                buffer.close()
        except OSError as error:
            raise OutputError(
                f"{tempfile.gettempdir()}: cannot hold the rows: {error.strerror}; "
                "set TMPDIR to a directory with 15 free bytes for each row"
            ) from error
        if not lengths:
            prefix = f"the {pieces.name} split: " if isinstance(pieces, Split) else ""
            raise DatasetError(f"{prefix}no piece has a row in the {self.view} view")
        self.lengths = np.array(lengths)
        self._cumulative_weights = self.lengths.cumsum()
        self.positions = int(self._cumulative_weights[-1])

    def compute_digest(self) -> str:
        """Return a hash that changes with any field of any position."""
        digest = hashlib.sha256(self.lengths.astype(np.int64).data)
        for buffer in self.store.content_buffers:
            digest.update(buffer.array.data)
        return digest.hexdigest()

    def set_piece_weights(self, weights: NDArray[np.float64]) -> None:
        """Multiply each piece's probability of being drawn by its entry in `weights`."""
        cumulative = (self.lengths * weights).cumsum()
        scaled = cumulative / cumulative[-1] * self.positions
        self._cumulative_weights = np.rint(scaled).astype(np.int64)

    def find_pieces(self, indexes: NDArray[np.int64]) -> NDArray[np.int64]:
        """Map `indexes` below `positions` to pieces, in proportion to length times weight."""
        return self._cumulative_weights.searchsorted(indexes, "right")

    def __reduce__(self) -> tuple:
        # A spawned worker maps the rows for itself, and is not sent a copy of them.
        arguments = self._source, self.view, self.columns, self._has_controls
        return PackedSplit, arguments, {"_cumulative_weights": self._cumulative_weights}

    def _iter_pieces(self) -> Iterator[tuple[Tokens, Mapping[str, Any]]]:
        if isinstance(self._source, Split):
            records = iter_pieces(self._source, self.view)
            return ((record.tokens, record.columns) for record, _ in records)
        return ((piece, {}) for piece in self._source)
