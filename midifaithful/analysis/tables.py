"""The results of an analysis: `Analysis`, with its `Chords` and `Parts` tables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .chord_symbols import QUALITIES, format_chord, format_key

ROLES = ("melody", "chords", "bass", "drums", "other")
MELODY, CHORDS, BASS, DRUMS, OTHER = range(len(ROLES))


class _Table:
    """Columns of equal length. Iteration yields a dict for each row, as pandas and JSON expect."""

    COLUMNS: ClassVar[tuple[str, ...]]

    def to_dict(self) -> dict[str, NDArray]:
        """Return the array of each of `COLUMNS`."""
        return {name: getattr(self, name) for name in self.COLUMNS}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        rows = zip(*(column.tolist() for column in self.to_dict().values()), strict=True)
        return (dict(zip(self.COLUMNS, row, strict=True)) for row in rows)

    def __getitem__(self, selection: Any) -> Self:
        if isinstance(selection, int | np.integer | str):
            name = type(self).__name__
            raise TypeError(f"index {name} with a mask, a slice or a list; columns are attributes")
        arrays = {name: value for name, value in vars(self).items() if np.ndim(value)}
        return replace(self, **{name: array[selection] for name, array in arrays.items()})  # type: ignore[type-var]

    def __len__(self) -> int:
        return len(getattr(self, self.COLUMNS[0]))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self)} rows of {', '.join(self.COLUMNS)}>"


@dataclass(eq=False, repr=False)
class Chords(_Table):
    """Chords in time order, without overlap. Time with no chord has no row."""

    COLUMNS = ("start_tick", "end_tick", "root", "quality", "bass", "symbol")

    start_tick: NDArray[np.int64]
    end_tick: NDArray[np.int64]
    """Exclusive."""
    root: NDArray[np.int64]
    """A pitch class; 0 is C."""
    quality_index: NDArray[np.int64]
    """An index into `QUALITIES`."""
    bass: NDArray[np.int64]
    """A pitch class, equal to `root` in root position."""
    key_index: int | None = None
    """The key for which `symbol` is spelled."""

    @property
    def quality(self) -> NDArray[np.str_]:
        """Each quality as one of `QUALITIES`."""
        return np.array(QUALITIES)[self.quality_index]

    @property
    def symbol(self) -> NDArray[np.str_]:
        """Each chord as text, such as "F#m7" or "C/E"."""
        columns = self.root.tolist(), self.quality_index.tolist(), self.bass.tolist()
        chords = list(zip(*columns, strict=True))
        symbols = {chord: format_chord(chord, self.key_index) for chord in set(chords)}
        return np.array([symbols[chord] for chord in chords], np.str_)

    def find_indexes(self, ticks: ArrayLike) -> NDArray[np.int64]:
        """Return the row of the chord at each of `ticks`, or -1 where there is no chord."""
        indexes = self.start_tick.searchsorted(ticks, "right") - 1
        return np.where(np.less(ticks, np.append(self.end_tick, 0)[indexes]), indexes, -1)


@dataclass(eq=False, repr=False)
class Parts(_Table):
    """A row for each (track, channel) that has notes, sorted by track and then channel."""

    COLUMNS = ("track", "channel", "instrument", "role")

    track: NDArray[np.int64]
    channel: NDArray[np.int64]
    instrument: NDArray[np.int64]
    """The instrument of most of the part's notes."""
    role_index: NDArray[np.int64]
    """An index into `ROLES`."""
    note_count: NDArray[np.int64]

    @property
    def role(self) -> NDArray[np.str_]:
        """Each role as one of `ROLES`."""
        return np.array(ROLES)[self.role_index]

    def find_indexes(self, tracks: ArrayLike, channels: ArrayLike) -> NDArray[np.int64]:
        """Return the row of each pair of `tracks` and `channels`, or -1 where there is none."""
        part_ids = self.track * 256 + self.channel
        requested_ids = np.asarray(tracks, np.int64) * 256 + np.asarray(channels)
        indexes = part_ids.searchsorted(requested_ids)
        return np.where(np.append(part_ids, -1)[indexes] == requested_ids, indexes, -1)


@dataclass(slots=True, eq=False, repr=False)
class Analysis:
    """The key, chords and parts of a piece."""

    key_index: int | None
    """`tonic + 12 * is_minor`, or None without pitched notes."""
    chords: Chords
    parts: Parts
    has_chord_markers: bool
    """Whether the file has chord markers, which then replace the estimates in `chords`."""

    @property
    def key(self) -> str | None:
        """The key as text, such as "A minor" or "Eb major"."""
        return None if self.key_index is None else format_key(self.key_index)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON types, with a dict for each row of `chords` and `parts`."""
        return {
            "key": self.key,
            "chords": list(self.chords),
            "has_chord_markers": self.has_chord_markers,
            "parts": list(self.parts),
        }

    def __repr__(self) -> str:
        return f"<Analysis: {self.key}, {len(self.chords)} chords, {len(self.parts)} parts>"
