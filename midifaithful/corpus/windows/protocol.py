"""`WindowStore`: what the loader requires of a view's storage."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ...tokens.piece import Tokens
from ...tokens.transforms import Augmentation
from .array_buffer import ArrayBuffer
from .primers import Primer


class Windows(NamedTuple):
    """(B, L, F) positions, padded on the right, and (B, S, F) states, padded on the left."""

    rows: NDArray[np.int64]
    mask: NDArray[np.bool_]
    state: NDArray[np.integer]
    state_mask: NDArray[np.bool_]
    offset: NDArray[np.int64]
    """(B,): the index in its piece of each window's first position."""
    transposition: NDArray[np.int64]
    controls: NDArray[np.uint8] | None = None
    """(B, L, features): see `analysis.control_features`."""


class PieceSize(NamedTuple):
    """The size of a piece in a view."""

    position_count: int
    event_count: int
    seconds: float


class WindowStore(Protocol):
    """The positions of many pieces, from which windows are read at random."""

    content_buffers: tuple[ArrayBuffer, ...]
    """The buffers that determine the music. A run's digest hashes them."""
    buffers: tuple[ArrayBuffer, ...]
    """All buffers. The caller closes them after the last `add_piece`."""

    def add_piece(self, piece: Tokens) -> PieceSize:
        """Append `piece`, unless it has no position in the view."""

    def read_windows(
        self,
        pieces: NDArray[np.int64],
        offsets: NDArray[np.int64],
        length: int,
        random: np.random.Generator,
        augmentation: Augmentation | None = None,
        fills: bool = False,
    ) -> Windows:
        """Return `length` positions of each of `pieces`, from the position in `offsets` on.

        `augmentation` changes each window together with its state. With `fills`, the store may
        turn windows into examples of other tasks than continuation. Only these two use `random`.
        """

    def get_bar_controls(self, piece: int) -> NDArray[np.void]:
        """Return the controls of a piece's bars. The array is empty if the store has none."""

    def build_primer(self, piece: int) -> Primer | None:
        """Return how the piece with index `piece` begins, or None if the view has no setup."""
