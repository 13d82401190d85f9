"""The unvalidated contents of a token file of either format, and their validation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import TokenError
from ..io.validation import format_value
from ..tokens.piece import Layout, Tokens, ticks_from_bits, validate_ppq
from .limits import MAX_FILE_BYTES
from .skeleton import FILE_SIZE, GROWTH, HEAD_SIZE


def get_max_skeleton_size(head: bytes) -> int:
    """Return the maximum size of a skeleton that starts with `head`, to bound decompression."""
    file_size = int.from_bytes(head[FILE_SIZE : FILE_SIZE + 4])
    return HEAD_SIZE + GROWTH * file_size * (file_size <= MAX_FILE_BYTES)


@dataclass
class TokenFileContents:
    """The values in a token file, before validation. A missing value is None."""

    version: object
    ppq: Any
    row_blocks: Iterable[Any] | None
    tick_bit_blocks: Iterable[Any] | None
    repairs: object
    read_layout: Callable[[int], Layout | None]
    """Takes the row count. It is deferred, so that rows can be loaded despite a damaged layout."""

    def build_tokens(self, max_version: int, rows_only: bool) -> Tokens:
        """Return the validated tokens, without layout and repairs if `rows_only`."""
        for name, value in (("format_version", self.version), ("ppq", self.ppq)):
            if value is None:
                raise TokenError(f"not a token file: it has no `{name}`")
        if self.version not in range(1, max_version + 1):
            raise TokenError(
                f"its format version is {format_value(self.version)}, and this release reads up to "
                f"{max_version}; upgrade midifaithful"
            )
        if self.row_blocks is None:
            raise TokenError("not a token file: it has no `events`")
        tokens = Tokens.from_blocks(self.row_blocks, validate_ppq(self.ppq))
        if not rows_only:
            tokens.layout = self.read_layout(len(tokens))
            tokens.check_layout_fits()
            tokens.repairs = list(map(str, self.repairs)) if isinstance(self.repairs, list) else []
        if self.tick_bit_blocks is not None:
            _check_tick_bits(tokens, np.hstack([*map(ticks_from_bits, self.tick_bit_blocks)]))
        return tokens


def _check_tick_bits(tokens: Tokens, decoded_ticks: np.ndarray) -> None:
    """Raise `TokenError` if the ticks from `tick_bits` differ, so that no edit is silently lost."""
    if decoded_ticks.shape != tokens.tick.shape:
        raise TokenError(f"`tick_bits` does not have the {len(tokens)} rows of `events`; remove it")
    if len(mismatches := np.flatnonzero(decoded_ticks != tokens.tick)):
        row = mismatches[0]
        raise TokenError(
            f"row {row}: tick is {tokens.tick[row]} but `tick_bits` encodes {decoded_ticks[row]}; "
            "make them agree, or remove `tick_bits`"
        )
