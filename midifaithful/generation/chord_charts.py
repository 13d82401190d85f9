"""Chord charts: the text of `--chords`, such as "Am F C G" or "Am F | C"."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..analysis.chord_symbols import Chord, format_chord, parse_chord
from ..analysis.tables import Chords
from ..errors import SettingsError
from ..io.validation import format_value

Chart = list[list[Chord | None]]
"""For each bar, the chords that share it evenly. None is no chord."""

MAX_CHORDS_PER_BAR = 16
_SYMBOL = re.compile(r"(?:[^\s,(]|\([^)]*\)?)+")
"""Spaces and commas separate symbols, except inside parentheses."""


def parse_chart(text: object) -> Chart:
    """Parse one chord a bar or, if `text` has bar lines, the chords between them."""
    if not isinstance(text, str):
        raise SettingsError(f'chords is {format_value(text)}; write it as "Am F C G" or "Am F | C"')
    bars = [_SYMBOL.findall(bar) for bar in text.split("|")]
    bars = [bar for bar in bars if bar] if "|" in text else [[symbol] for symbol in bars[0]]
    if not bars:
        raise SettingsError('chords has no chord; write it as "Am F C G" or "Am F | C"')
    if (count := max(map(len, bars))) > MAX_CHORDS_PER_BAR:
        raise SettingsError(f"a bar of chords has {count}, and the limit is {MAX_CHORDS_PER_BAR}")
    return [[parse_chord(symbol) for symbol in bar] for bar in bars]


def expand_chart(chart: Chart, bar_ticks: Sequence[int]) -> Chords:
    """Return `chart` repeated over the bars between consecutive `bar_ticks`."""
    rows = []
    for index in range(len(bar_ticks) - 1):
        chords = chart[index % len(chart)]
        bounds = np.linspace(bar_ticks[index], bar_ticks[index + 1], len(chords) + 1).round()
        rows += [(*bounds[at : at + 2], *chord) for at, chord in enumerate(chords) if chord]
    start, end, root, quality, bass = np.array(rows, np.int64).reshape(-1, 5).T
    return Chords(start, end, root, quality, bass)


def format_chart(
    change_ticks: NDArray, chords: Sequence[Chord | None], bar_ticks: Sequence[int], key: int | None
) -> str:
    """Return the chart of `chords`, which start at `change_ticks`, over the bars of `bar_ticks`.

    Each bar gets the fewest even shares that have a boundary at each of its changes.
    """
    bars = []
    for index in range(len(bar_ticks) - 1):
        start, stop = bar_ticks[index], bar_ticks[index + 1]
        inside = change_ticks[slice(*change_ticks.searchsorted([start + 1, stop]))]
        fractions = (inside - start) / (stop - start)
        counts = np.arange(1, MAX_CHORDS_PER_BAR + 1)
        shares = fractions[:, None] * counts
        errors = (np.abs(shares - shares.round()) / counts).max(0, initial=0)
        count = int(np.maximum(errors, 0.02).argmin()) + 1
        centers = start + (np.arange(count) + 0.5) * (stop - start) / count
        indexes = (change_ticks.searchsorted(centers, "right") - 1).clip(min=0)
        bars.append(" ".join(format_chord(chords[at], key) for at in indexes))
    if not any(" " in bar for bar in bars):
        return " ".join(bars)
    return " | ".join(bars) + " |" * (len(bars) == 1)
