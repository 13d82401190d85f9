"""`Tokens`: one piece as six columns, with the layout that restores its MIDI file."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import TokenError
from ..io.validation import format_value, validate_integer
from ..kernels.jit import compile_kernel
from .columns import Columns, is_kernel_ready, validate_columns, validate_stack
from .events import CHANNEL_COUNT, MAX_PPQ, NOTE_ON, TEMPO
from .meters import BarGrid
from .notes import Notes, read_notes
from .resets import Resets, insert_resets
from .row_columns import DELTA_TICKS, MESSAGE_COLUMN_COUNT, Rows
from .tempo import TempoMap

TRACK_SHIFT = 8
"""`origin >> TRACK_SHIFT` is a row's track index plus 1, or 0 for a row that is in no track."""

_ORIGIN_DTYPE = np.dtype(np.uint32)
_INTEGER_TYPES = (int, np.integer)
ROWS_ONLY_HINT = (
    "decode the rows without the layout, with `mf detokenize --rows-only` or "
    "`mf.detokenize(mf.Tokens.from_stack(rows, ppq=ppq))`"
)


class Layout(NamedTuple):
    """The part of a MIDI file that is not in its rows. Only the codec interprets these arrays."""

    origin: NDArray[np.uint32]
    """For each row, its track and its byte encoding, such as the use of running status."""
    skeleton: NDArray[np.uint8]
    """Every byte of the file that is in no row, with its location."""


@dataclass(slots=True, eq=False, repr=False)
class Tokens:
    """A piece as rows of six fields, in time order.

    Create one with `mf.tokenize` or `Tokens.from_stack`. The constructor validates nothing.
    """

    event: NDArray[np.uint8]
    data1: NDArray[np.uint8]
    data2: NDArray[np.uint8]
    channel: NDArray[np.uint8]
    instrument: NDArray[np.uint8]
    tick: NDArray[np.uint32]
    """The ticks since the previous row."""
    ppq: int
    layout: Layout | None = None
    repairs: Sequence[str] = ()

    @classmethod
    def from_stack(cls, rows: ArrayLike, ppq: int = 480) -> "Tokens":
        """Create tokens without a layout from (N, 6) `rows`, or raise `TokenError`."""
        return cls.from_blocks([rows], ppq)

    @classmethod
    def from_blocks(cls, blocks: Iterable[ArrayLike], ppq: int) -> "Tokens":
        """Create tokens like `from_stack` from consecutive `blocks` of rows, one at a time."""
        message_blocks = [np.empty((MESSAGE_COLUMN_COUNT, 0), np.uint8)]
        tick_blocks = [np.empty(0, np.uint32)]
        row_count = 0
        for block in blocks:
            stack = validate_stack(block, row_count)
            message_blocks.append(stack[:, :MESSAGE_COLUMN_COUNT].T.astype(np.uint8, order="C"))
            tick_blocks.append(stack[:, DELTA_TICKS].astype(np.uint32))
            row_count += len(stack)
        event, data1, data2, channel, instrument = np.ascontiguousarray(np.hstack(message_blocks))
        tick = np.hstack(tick_blocks)
        return cls(event, data1, data2, channel, instrument, tick, validate_ppq(ppq))

    def with_stack(self, rows: ArrayLike) -> "Tokens":
        """Return new tokens with `rows` and this layout. The row count must not change."""
        edited = Tokens.from_stack(rows, self.ppq)
        edited.layout = self.layout
        edited.repairs = self.repairs
        edited.check_layout_fits()
        return edited

    def edit(
        self,
        *,
        remove: ArrayLike | None = None,
        add: "ArrayLike | Tokens | None" = None,
        track: int | str | ArrayLike | None = None,
        names: Sequence[str] = (),
    ) -> "Tokens":
        """Return new tokens with rows removed and added. Other rows and the layout are preserved.

        `remove` is a mask or a list of row indexes. `add` is (N, 6) rows whose first delta counts
        from the start of the piece. They join the track that uses their channel, or else a new
        one. `track` overrides that with a name, an index, or an index for each row. Indexes past
        the last track create new tracks, which are named from `names`.
        """
        from ..codec.editing import edit

        return edit(self, remove, add, track, names)

    def check_layout_fits(self) -> None:
        """Raise `TokenError` if the row count differs from that of the layout."""
        if self.layout is not None and len(self.layout.origin) != len(self):
            raise make_layout_mismatch_error(len(self.layout.origin), len(self))

    def columns(self) -> Columns:
        """Return the arrays of the six fields, without copying them."""
        return self.event, self.data1, self.data2, self.channel, self.instrument, self.tick

    def stack(self) -> Rows:
        """Return a new (N, 6) array: event, data1, data2, channel, instrument, tick."""
        return np.stack(self.columns(), axis=1, dtype=np.int64)

    def tick_bits(self) -> NDArray[np.uint8]:
        """Return `tick` as (N, 32) bits, most significant first. `ticks_from_bits` inverts this."""
        return np.unpackbits(self.tick.astype(">u4").view(np.uint8)).reshape(-1, 32)

    def absolute_ticks(self) -> NDArray[np.int64]:
        """Return each row's time in ticks since the start of the piece."""
        return np.cumsum(self.tick, dtype=np.int64)

    def tempo_map(self) -> TempoMap:
        """Return the tempo map, which converts between ticks and seconds."""
        return TempoMap.from_columns(validate_columns(self.columns()), self.ppq)

    def seconds(self) -> NDArray[np.float64]:
        """Return each row's time in seconds since the start of the piece."""
        return self.tempo_map().seconds(self.absolute_ticks())

    def notes(self) -> Notes:
        """Return a table with one note for each note-on, in row order."""
        columns = validate_columns(self.columns())
        return read_notes(columns, self.track, self.ppq, self.find_resets)

    def find_resets(self) -> Resets:
        """Return the positions of the file's GM, GM2, GS and XG resets among the rows."""
        return _load_reset_finder()(self)

    def expand_resets(self, control_rows: NDArray[np.int64]) -> tuple["Tokens", NDArray[np.int64]]:
        """Apply `insert_resets` to this piece. If it inserts a row, the result has no layout."""
        columns, source_rows = insert_resets(self.columns(), self.find_resets(), control_rows)
        if len(source_rows) == len(self):
            return self, source_rows
        event, data1, data2, channel, instrument, tick = columns
        return Tokens(event, data1, data2, channel, instrument, tick, self.ppq), source_rows

    def bars(self, *, until: int | None = None) -> NDArray[np.int64]:
        """Return the start tick of each bar, up to the end of the piece or the tick `until`."""
        if until is None:
            # A row exactly on a bar line starts that bar only if it is a note-on.
            until = int((self.absolute_ticks() - (self.event != NOTE_ON)).max(initial=0))
        return BarGrid(self.columns(), self.ppq).list_start_ticks(validate_integer("until", until))

    @property
    def track(self) -> NDArray[np.int32]:
        """Each row's track index.

        Only the layout stores a file's tracks. If `layout` is None, as for a slice, a view or
        `split[i]`, these are NOT the original tracks but those that `detokenize` would write:
        track 0 for rows without a channel, then one track for each used channel in ascending order.
        """
        if self.layout is None:
            has_channel = self.event < TEMPO
            is_used = np.bincount(self.channel[has_channel], minlength=CHANNEL_COUNT) > 0
            return is_used.cumsum(dtype=np.int32)[self.channel] * has_channel
        self.check_layout_fits()
        origin = self.layout.origin
        if not is_kernel_ready(origin, _ORIGIN_DTYPE):
            origin = np.array(origin, _ORIGIN_DTYPE).ravel()
        return _extract_tracks(origin)

    @property
    def track_names(self) -> list[str]:
        """Each track's name, or an empty string for an unnamed track."""
        from ..codec.texts import read_track_names

        return read_track_names(self)

    def duration(self) -> float:
        """Return the seconds to the last channel row, or 0 without one. `END` can be much later."""
        has_channel = self.event < TEMPO
        stop_row = len(self) - has_channel[::-1].argmax() if has_channel.any() else 0
        return float(self.tempo_map().seconds(self.tick[:stop_row].sum(dtype=np.int64)))

    def __getitem__(self, rows: slice) -> "Tokens":
        """Return a slice of the rows, without a layout. It shares this piece's memory."""
        if not isinstance(rows, slice):
            raise TypeError("index Tokens with a slice, or use stack() for single rows")
        event, data1, data2, channel, instrument, tick = (field[rows] for field in self.columns())
        return Tokens(event, data1, data2, channel, instrument, tick, self.ppq)

    def __len__(self) -> int:
        return len(self.event)

    def __repr__(self) -> str:
        layout = "no layout (one track per channel)" if self.layout is None else "with layout"
        return f"<Tokens: {len(self)} rows, {self.ppq} PPQ, {layout}, {len(self.repairs)} repairs>"

    def _repr_png_(self) -> bytes:
        """Return the piano roll that a notebook displays."""
        from ..render.piano_roll import save_piano_roll

        save_piano_roll(self, image := BytesIO())
        return image.getvalue()


@cache
def _load_reset_finder() -> Callable[[Tokens], Resets]:
    """Import the codec's `find_resets` once, to keep the import out of every call of `notes`."""
    from ..codec.resets import find_resets

    return find_resets


@compile_kernel
def _extract_tracks(origin: NDArray[np.uint32]) -> NDArray[np.int32]:
    """Return the track index in each `origin`, or 0 for a row that is in no track."""
    track = np.empty(len(origin), np.int32)
    for row in range(len(origin)):
        track[row] = max(int(origin[row] >> TRACK_SHIFT), 1) - 1
    return track


def ticks_from_bits(bits: ArrayLike) -> NDArray[np.uint32]:
    """Return the ticks that (..., 32) `bits` encode, most significant bit first."""
    array = np.asarray(bits)
    if array.shape[-1:] != (32,) or not ((array == 0) | (array == 1)).all():
        raise TokenError(
            f"tick bits must be 0 or 1, with shape (N, 32); the shape is {array.shape}"
        )
    packed = np.packbits(array.astype(np.uint8, order="C"), axis=-1)
    return packed.view(">u4")[..., 0].astype(np.uint32)


def make_layout_mismatch_error(layout_row_count: object, row_count: int) -> TokenError:
    """Return the error for a layout of `layout_row_count` rows that is used with `row_count`."""
    return TokenError(
        f"rows were added or removed, so the layout no longer fits: it was made for "
        f"{layout_row_count} rows and there are {row_count}; use `tokens.edit`, or {ROWS_ONLY_HINT}"
    )


def validate_ppq(ppq: object) -> int:
    """Return `ppq` as an int. Raise `TokenError` if a MIDI header cannot store it."""
    if isinstance(ppq, bool) or not isinstance(ppq, _INTEGER_TYPES) or not 1 <= ppq <= MAX_PPQ:
        raise TokenError(f"ppq is {format_value(ppq)}; it must be an integer from 1 to {MAX_PPQ}")
    return int(ppq)
