"""A song's own chords as the text that `--chords` reads."""

from collections.abc import Sequence

import numpy as np

from ..analysis.analyze import analyze
from ..analysis.chord_symbols import Chord
from ..tokens.meters import BarGrid
from ..tokens.piece import Tokens
from .chord_charts import format_chart
from .selection import select_bars


def format_song_chart(song: Tokens, bars: Sequence[int]) -> str:
    """Return the chart of `bars`: the first and the last, counted from 1."""
    bar_range, analysis = select_bars(song, bars), analyze(song)
    bar_indexes = np.arange(bar_range.start, bar_range.stop + 1)
    bar_ticks = BarGrid(song.columns(), song.ppq).get_start_ticks(bar_indexes).tolist()
    table = analysis.chords
    columns = table.root.tolist(), table.quality_index.tolist(), table.bass.tolist()
    chords = [*map(Chord, *columns), None]  # The index -1 stands for no chord.
    change_ticks = np.unique(np.concatenate(([0], table.start_tick, table.end_tick)))
    changes = [chords[index] for index in table.find_indexes(change_ticks)]
    return format_chart(change_ticks, changes, bar_ticks, analysis.key_index)
