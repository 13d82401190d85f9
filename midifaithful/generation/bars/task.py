"""`Task`: one range of a song to plan and decode, whether it is continued or filled."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...analysis.tables import ROLES, Analysis
from ...corpus.windows.primers import Primer
from ...errors import SettingsError
from ...io.validation import format_value
from ...tokens.meters import BarGrid
from ...tokens.names import parse_instrument
from ...tokens.notes import Notes
from ...tokens.piece import Tokens
from ...tokens.positions import PPQ, Positions
from ..controls import PartValues
from ..selection import select_parts
from ..splicing import Part
from .layout import BarLayout


class Task(NamedTuple):
    """Arrays with one entry for each open part follow the order of `layout.channels`."""

    layout: BarLayout
    song: Tokens
    """The user's song with its added parts, before any notes were erased."""
    analysis: Analysis
    """Of `song`."""
    start: int
    stop: int | None
    roles: NDArray[np.int32]
    """For each of the layout's 256 channels."""
    parts: Mapping[int, Collection[Part]]
    """The parts of `song` that each open channel stands for."""
    added_channels: Collection[int]
    allowed_controls: NDArray[np.bool_]
    """By channel, kind and number: the controls that may be generated."""
    lookahead: Positions
    """The later bars that the model may see."""
    lookahead_gap: int
    """The bars from the first new bar to `lookahead`."""
    kept_notes: Notes | None = None
    """The notes that stay in the range. None if it is empty, so that its bars are composed anew."""
    is_insertion: bool = False
    primer: Primer | None = None
    optional_channels: Collection[int] = ()
    """Channels that a prompt has set up but not yet played, which the planner may bring in."""

    def list_chart_ticks(self, end_tick: int) -> list[int]:
        """Return the file's bar lines from `start` to `end_tick` or just past it, at `PPQ`."""
        grid = BarGrid(self.song.columns(), self.song.ppq)
        first_bar = int(grid.find_bars(self.start - 1)) + 1 if self.start else 0
        last_tick = (end_tick * self.song.ppq // PPQ if self.stop is None else self.stop) - 1
        numbers = np.arange(first_bar, max(int(grid.find_bars(last_tick)), first_bar) + 2)
        return (grid.get_start_ticks(numbers) * PPQ // self.song.ppq).tolist()

    def resolve_part_values(self, values: PartValues) -> NDArray[np.float64]:
        """Return the value of each open part, or NaN where `values` gives it none."""
        resolved = np.full(len(self.layout.channels), np.nan)
        for name, value in values.items():
            resolved[slice(None) if name is None else self._match_parts(name)] = value
        return resolved

    def _match_parts(self, name: str) -> NDArray[np.bool_]:
        """Return a mask of the open parts with the track, else instrument, else role `name`."""
        channels = self.layout.channels
        roles = np.array(ROLES)[self.roles[channels]]
        for match_name in (self._match_track, self._match_instrument):
            try:
                if (is_match := match_name(name)).any():
                    return is_match
            except SettingsError:
                continue
        if (is_match := roles == name.strip().lower()).any():
            return is_match
        track_names = self.song.track_names
        tracks = sorted({part.track for parts in self.parts.values() for part in parts})
        choices = [track_names[track].strip() or str(track + 1) for track in tracks]
        raise SettingsError(
            f"no part that is being written is called {format_value(name)}; "
            f"choose from {', '.join(dict.fromkeys([*choices, *roles.tolist()]))}"
        )

    def _match_track(self, name: str) -> NDArray[np.bool_]:
        named = set(select_parts(self.song, [name], []))
        channels = self.layout.channels.tolist()
        return np.array([not named.isdisjoint(self.parts[channel]) for channel in channels], bool)

    def _match_instrument(self, name: str) -> NDArray[np.bool_]:
        return self.layout.instruments == parse_instrument(name)
