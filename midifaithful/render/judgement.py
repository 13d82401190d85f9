"""Plots a `SetComparison`: the distribution of each measure on both sides."""

import math

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ..corpus.judging import SetComparison
from ..io.output_files import StrPath
from .figure import MUTED, PALETTE, create_figure

_BIN_COUNT = 16
_COLUMN_COUNT = 6


def save_judgement(judgement: SetComparison, path: StrPath, force: bool = False) -> None:
    """Plot a histogram of each measure, with the judged pieces over the reference."""
    row_count = math.ceil(len(judgement.features) / _COLUMN_COUNT)
    with create_figure(path, size=(15, 0.8 + 2.2 * row_count), force=force) as figure:
        for number, (name, comparison) in enumerate(judgement.features.items(), 1):
            axes = figure.add_subplot(row_count, _COLUMN_COUNT, number)
            axes.set(title=name.replace("_", " "), yticks=[])
            if comparison.distance is None:
                continue
            _draw_histograms(axes, *judgement.values[name])
            label = f"distance {comparison.distance:.2f}"
            if comparison.between_halves is not None:
                label += f"; halves {comparison.between_halves:.2f}"
            axes.set_xlabel(label)
        figure.suptitle(f"{judgement.describe_scope()}. {judgement.describe_auc()}")
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2
        )


def _draw_histograms(axes: Axes, judged: NDArray, real: NDArray) -> None:
    """Draw two normalized histograms on shared bins. Outliers count in the outermost bins."""
    limits = np.quantile(np.append(np.resize(judged, len(real)), real), (0.01, 0.98))
    margin = np.ptp(limits) / _BIN_COUNT + np.abs(limits).max() / 100 or 0.5
    edges = np.linspace(limits[0] - margin, limits[1] + margin, _BIN_COUNT + 1)
    judged_fractions, real_fractions = (
        np.histogram(values.clip(*limits), edges)[0] / len(values) for values in (judged, real)
    )
    axes.stairs(real_fractions, edges, color=MUTED, alpha=0.35, fill=True, label="reference")
    axes.stairs(judged_fractions, edges, color=PALETTE[1], linewidth=1.8, label="judged")
