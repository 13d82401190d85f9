"""`BarLayout`: the given positions and the open parts in each bar of a range."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...analysis.controls import measure_part_bars
from ...analysis.downbeat import estimate_downbeat_delay
from ...tokens import positions as bars
from ...tokens.events import DEFAULT_INSTRUMENTS, END, NOTE_ON, TEMPO, TIME_SIGNATURE
from ...tokens.meters import BarGrid
from ...tokens.piece import Tokens
from ...tokens.positions import (
    BAR_START,
    CHANNEL,
    GRID_STEP,
    HALF_STEP_TICKS,
    KIND,
    PART_START,
    PPQ,
    STEP_TICKS,
    Positions,
)
from ...tokens.row_columns import ABSOLUTE_TICK
from ...tokens.tempo import accumulate_rounded
from ...tokens.timed import convert_from_timed_rows, convert_to_timed_rows

_DOWNBEAT_WINDOW_QUARTERS = 48


class Slot(NamedTuple):
    """A part-bar in which a model may write."""

    given: Positions
    """Its `PART_START` position, and whatever the song has in it already."""
    required: Sequence[range]
    """Ascending ranges of grid steps, each of which must get a new note if the part plays."""


class OpenBar(NamedTuple):
    """One bar: `given` positions, then a slot for each open channel."""

    given: Positions
    slots: list[Slot]
    grid_steps: range
    """Where new notes may start."""


class IndexedSong:
    """A song's positions, with its bars and part-bars indexed by bar number."""

    def __init__(self, positions: Positions, bar_grid: BarGrid, roles: NDArray[np.int32]) -> None:
        self.positions = positions
        self._bar_starts = np.flatnonzero(positions[:, KIND] == BAR_START)
        self.bar_numbers = bar_grid.find_bars(bars.compute_start_ticks(positions)[self._bar_starts])
        self.part_bars = measure_part_bars(positions, roles)
        self.part_bars["bar"] = self.bar_numbers[self.part_bars["bar"]]

    def select_bars(self, first: int = 0, stop: int | None = None) -> Positions:
        """Return the positions of the bars from number `first` up to `stop`."""
        indexes = self.bar_numbers.searchsorted([first, np.inf if stop is None else stop])
        start, end = np.append(self._bar_starts, len(self.positions))[indexes]
        return self.positions[start:end]

    def select_part_bars(self, first: int, stop: int) -> NDArray[np.void]:
        """Return the records of the part-bars from bar number `first` up to `stop`."""
        return self.part_bars[slice(*self.part_bars["bar"].searchsorted([first, stop]))]

    def select_events(self, bar: int, channel: int) -> Positions:
        """Return the controls and notes of `channel` in the bar number `bar`."""
        records = self.select_part_bars(bar, bar + 1)
        for record in records[records["channel"] == channel]:
            return self.positions[record["start"] + 1 : record["stop"]]
        return self.positions[:0]


class BarLayout:
    """The view's bars between two ticks of `song`, in which `channels` are open and come last.

    `original` is `song` before any notes were erased. `required` gives a channel some ticks, in
    whose bars it must have a note. With `aligns_downbeat`, the bars are where the notes put them,
    whatever the file says. Otherwise `required` applies to each of the file's bars, even where the
    view joins them.
    """

    def __init__(
        self,
        song: Tokens,
        original: Tokens,
        start: int,
        stop: int | None,
        *,
        channels: Collection[int],
        roles: NDArray[np.int32],
        required: Mapping[int, ArrayLike],
        aligns_downbeat: bool,
    ) -> None:
        self.ppq = song.ppq
        self._delay = _measure_downbeat_delay(original, start) if aligns_downbeat else 0
        self._grid = bars.build_bar_grid(song)
        durations = np.array([start + self._delay, (stop or start) - start]) * PPQ
        self._start, end = accumulate_rounded(durations, song.ppq).tolist()
        self._end = None if stop is None else end
        self.first_bar = int(self._grid.find_bars(self._start))
        self.first_bar += not self._list_grid_steps(self.first_bar)
        self.bar_count = None
        """None if the range has no end."""
        if stop is not None:
            self.bar_count = max(int(self._grid.find_bars(end - 1)) + 1 - self.first_bar, 0)

        unsorted = np.array(list(channels), np.int64)
        self.channels = unsorted[bars.get_part_rank(unsorted).argsort()]
        self.instruments = find_instruments(song, start)[self.channels]
        self._empty_parts = bars.make_part_starts(self.channels, self.instruments)
        self._required = self._find_required_steps(song, required, aligns_downbeat)
        self.song = self._index_song(song, roles)
        self.original = self.song if original is song else self._index_song(original, roles)

    def get_start_ticks(self, bar_numbers: ArrayLike) -> NDArray[np.int64]:
        """Return the start of each of `bar_numbers`, in the song's time at the view's `PPQ`."""
        return self._grid.get_start_ticks(bar_numbers) - self._delay * PPQ // self.ppq

    def get_origin(self) -> float:
        """Return the start of the first bar like `get_start_ticks`, but without rounding."""
        return int(self._grid.get_start_ticks(self.first_bar)) - self._delay * PPQ / self.ppq

    def is_required(self, bar: int, channel: int) -> bool:
        return (channel, bar) in self._required

    def get_open_bar(self, bar: int) -> OpenBar:
        """Return what is given in the bar number `bar`, and its slots."""
        bar_start = bars.make_bar_starts(np.diff(self._grid.get_start_ticks([bar, bar + 1])))
        contents = self.song.select_bars(bar, bar + 1)[1:]
        shared, *parts = np.split(contents, np.flatnonzero(contents[:, KIND] == PART_START))
        parts_by_channel = {int(part[0, CHANNEL]): part for part in parts}
        slots = []
        for index, channel in enumerate(self.channels.tolist()):
            given = parts_by_channel.pop(channel, self._empty_parts[index : index + 1])
            slots.append(Slot(given, self._required.get((channel, bar), ())))
        given = np.concatenate((bar_start, shared, *parts_by_channel.values()))
        return OpenBar(given, slots, self._list_grid_steps(bar))

    def _index_song(self, song: Tokens, roles: NDArray[np.int32]) -> IndexedSong:
        if self._delay:
            rows = convert_to_timed_rows(song)
            rows[:, ABSOLUTE_TICK] += self._delay * (song.event != TIME_SIGNATURE)
            song = convert_from_timed_rows(rows, song.ppq)
        stop_bar = self.first_bar + (self.bar_count or 0)
        positions = bars.positions_of(song, [self.first_bar, stop_bar])
        positions = bars.move_parts_last(positions[positions[:, KIND] != END], self.channels)
        if self._end is not None:
            # Notes are written in order, so a kept note after the range would block new ones.
            step_ticks = bars.compute_start_ticks(positions) + HALF_STEP_TICKS
            is_later = step_ticks - step_ticks % STEP_TICKS >= self._end
            is_later &= step_ticks < self._grid.get_start_ticks(stop_bar)
            is_later &= (positions[:, KIND] == NOTE_ON) & (positions[:, GRID_STEP] > 0)
            positions = positions[~(is_later & np.isin(positions[:, CHANNEL], self.channels))]
        return IndexedSong(positions, self._grid, roles)

    def _find_required_steps(
        self, song: Tokens, required: Mapping[int, ArrayLike], by_view_bar: bool
    ) -> dict[tuple[int, int], list[range]]:
        """Return, by channel and bar number, the ranges of grid steps that need a note."""
        file_grid = BarGrid(song.columns(), song.ppq)
        required_steps: dict[tuple[int, int], list[range]] = {}
        for channel, ticks in required.items():
            view_ticks = np.add(ticks, self._delay) * PPQ // song.ppq + HALF_STEP_TICKS
            view_bars = self._grid.find_bars(view_ticks).clip(min=self.first_bar)
            file_bars = file_grid.find_bars(np.add(ticks, bars.get_anticipation_ticks(song.ppq)))
            bounds = file_grid.get_start_ticks(np.column_stack((file_bars, file_bars + 1)))
            table = np.column_stack((view_bars, bounds * PPQ // song.ppq))
            for bar, *bound in np.unique(table[:, : 1 if by_view_bar else 3], axis=0).tolist():
                if grid_steps := self._select_grid_steps(bar, *bound):
                    required_steps.setdefault((channel, bar), []).append(grid_steps)
        return required_steps

    def _list_grid_steps(self, bar: int) -> range:
        """Return the grid steps of `bar` that do not lie before the range's start."""
        bar_start, bar_end = self._grid.get_start_ticks([bar, bar + 1]).tolist()
        first_step = max(_count_steps(self._start - bar_start), 0)
        return range(first_step, _count_steps(bar_end - bar_start))

    def _select_grid_steps(self, bar: int, start: int = 0, stop: int | None = None) -> range:
        """Return the grid steps of `bar` inside the range, and between two ticks of the view."""
        grid_steps, bar_start = self._list_grid_steps(bar), int(self._grid.get_start_ticks(bar))
        stops = [_count_steps(tick - bar_start) for tick in (stop, self._end) if tick is not None]
        first_step = max(grid_steps.start, _count_steps(start - bar_start))
        return range(first_step, min([grid_steps.stop, *stops]))


def _count_steps(ticks: int) -> int:
    """Return `ticks` in grid steps, rounded up."""
    return -(-ticks // STEP_TICKS)


def _measure_downbeat_delay(song: Tokens, tick: int) -> int:
    """Return the ticks by which to delay `song` so that its downbeats near `tick` are bar lines."""
    notes, grid = song.notes(), bars.build_bar_grid(song)
    bar = grid.find_bars(tick * PPQ // song.ppq)
    bar_start, bar_end = (grid.get_start_ticks([bar, bar + 1]) * song.ppq // PPQ).tolist()
    if bar_end == bar_start:
        return 0
    nearby = notes[np.abs(notes.start_tick - tick) < _DOWNBEAT_WINDOW_QUARTERS * song.ppq]
    lag = estimate_downbeat_delay(nearby, song.ppq, bar_start, bar_end - bar_start)
    return bar_end - bar_start - lag if lag else 0


def find_instruments(song: Tokens, tick: int) -> NDArray[np.int64]:
    """Return each channel's instrument at `tick`. One that is silent until later has its first."""
    instruments = np.array(DEFAULT_INSTRUMENTS)
    channel_rows = np.flatnonzero(song.event < TEMPO)
    is_earlier = song.absolute_ticks()[channel_rows] <= tick
    for rows in (channel_rows[~is_earlier], channel_rows[is_earlier][::-1]):
        channels, first_indexes = np.unique(song.channel[rows], return_index=True)
        instruments[channels] = song.instrument[rows[first_indexes]]
    return instruments
