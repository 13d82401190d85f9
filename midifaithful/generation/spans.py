"""The records that describe to a `Generator` which range of a song to generate."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..corpus.windows.primers import Primer
from ..tokens.notes import Notes
from ..tokens.piece import Tokens
from .splicing import GeneratedEvents, Part


class ContinuationSpan(NamedTuple):
    """The range after the tick `start` of `song`: up to the tick `stop`, or `event_count` rows."""

    song: Tokens
    start: int
    stop: int | None
    event_count: int | None
    has_fixed_timing: bool
    """Whether the model must not change the tempo or the meter."""
    primer: Primer | None
    """The primer whose setup rows `song` has, or None if `song` is a prompt."""
    added_parts: Mapping[Part, int]
    """The instrument of each part that was added to `song` for this continuation."""


class InfillSpan(NamedTuple):
    """The bars of `song` from the tick `start` up to the tick `stop`."""

    song: Tokens
    """The song with its added parts, and without the notes that are replaced."""
    start: int
    stop: int
    bar_ticks: NDArray[np.int64]
    """The first tick of each bar in the span."""
    original: Tokens
    """The song with its added parts, before any notes were erased."""
    original_notes: Notes
    rewritten_parts: Sequence[Part]
    added_parts: Mapping[Part, int]
    """The instrument of each part that was added to `song` for this infill."""
    added_roles: Mapping[Part, int]
    """The index in `ROLES` of each added part whose role the caller gave."""
    has_named_parts: bool
    """Whether the caller selected `rewritten_parts` by track or channel."""
    is_insertion: bool
    is_entire_song: bool
    """Whether the caller selected no bars, so that the span covers them all."""


class InfillResult(NamedTuple):
    """The new events of each sample, and the part that each of their channels stands for."""

    samples: list[GeneratedEvents]
    parts_by_channel: Mapping[int, Part]
