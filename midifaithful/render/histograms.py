"""Plots the statistics of a dataset."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ..corpus.statistics import Statistics
from ..io.output_files import StrPath
from ..tokens.names import get_drum_name, get_instrument_name, get_note_name
from .figure import PALETTE, create_figure
from .summary import rank_by_count

_MAX_RANKED_NAMES = 12


def save_histograms(
    statistics: Statistics, path: StrPath, title: str = "", force: bool = False
) -> None:
    """Plot the distributions of pitch, velocity and delta ticks, and the top instruments."""
    with create_figure(path, size=(13, 7), force=force) as figure:
        figure.suptitle(title[:100], fontsize=14)
        (pitch_axes, velocity_axes), (tick_axes, instrument_axes) = figure.subplots(2, 2)
        if statistics.pitches.any() or not statistics.drums.any():
            _draw_histogram(pitch_axes, statistics.pitches, "Pitch", "notes", PALETTE[0])
            octaves = range(0, 128, 12)
            pitch_axes.set_xticks(octaves, [get_note_name(pitch) for pitch in octaves])
        else:
            _draw_ranking(pitch_axes, statistics.drums, get_drum_name, "Drums", PALETTE[0])
        _draw_histogram(velocity_axes, statistics.velocities, "Velocity", "notes", PALETTE[1])

        # Bin i counts the deltas whose bit length is i.
        bin_count = len(np.trim_zeros(statistics.ticks, "b"))
        tick_counts = statistics.ticks[:bin_count]
        _draw_histogram(
            tick_axes, tick_counts, "Ticks since the event before", "events", PALETTE[2]
        )
        lower_bounds = [f"{2**bit_length // 2:,}" for bit_length in range(bin_count)]
        tick_axes.set_xticks(range(bin_count), lower_bounds, rotation=90 * (bin_count > 13))
        tick_axes.set_xlabel("each bar runs up to the next one's label")
        _draw_ranking(
            instrument_axes, statistics.instruments, get_instrument_name, "Instruments", PALETTE[3]
        )


def _draw_histogram(
    axes: Axes, counts: NDArray[np.int64], title: str, unit: str, color: str
) -> None:
    axes.bar(range(len(counts)), _compute_percentages(counts), width=0.85, color=color)
    axes.set(title=title, ylabel=f"% of {counts.sum():,} {unit}", ylim=(0, None))
    axes.margins(x=0.01)
    axes.grid(False, axis="x")


def _draw_ranking(
    axes: Axes, counts: NDArray[np.int64], get_name: Callable[[int], str], title: str, color: str
) -> None:
    """Draw a horizontal bar for each of the most frequent values in the histogram `counts`."""
    values = rank_by_count(counts)[:_MAX_RANKED_NAMES]
    axes.barh(range(len(values)), _compute_percentages(counts)[values], color=color)
    axes.set_yticks(range(len(values)), [get_name(value) for value in values])
    axes.set(title=title, xlabel="% of notes", ylim=(_MAX_RANKED_NAMES - 0.4, -0.6))
    axes.grid(False, axis="y")


def _compute_percentages(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    return 100 * counts / max(int(counts.sum()), 1)
