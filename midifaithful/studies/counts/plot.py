"""Plots each model's estimates against the targets."""

import math
from collections.abc import Sequence

from torch import Tensor

from ...io.output_files import StrPath
from ...render.figure import MUTED, create_figure
from .study import NO_FEATURES, Result

_MAX_COLUMN_COUNT = 4
_MAX_POINT_COUNT = 6000


def save_predictions(
    results: Sequence[Result], targets: Tensor, path: StrPath, target: str, force: bool = False
) -> None:
    """Save a panel for each result. Heavy-tailed targets get logarithmic axes."""
    results = [result for result in results if result.setting.head != NO_FEATURES]
    column_count = min(_MAX_COLUMN_COUNT, len(results))
    row_count = math.ceil(len(results) / column_count)
    axis_limit = 1.05 * targets.max().item() + 1
    is_heavy_tailed = axis_limit > 100 * (targets.median().item() + 1)
    with create_figure(
        path, size=(2.7 * column_count, 2.7 * row_count + 0.3), force=force
    ) as figure:
        for panel, result in enumerate(results, 1):
            axes = figure.add_subplot(row_count, column_count, panel)
            # The test rows are in random order, so the first of them are an unbiased sample.
            points = (
                targets[:_MAX_POINT_COUNT],
                result.estimates[:_MAX_POINT_COUNT].clamp(0, axis_limit),
            )
            axes.scatter(*points, s=5, alpha=max(0.2, min(1, 300 / len(targets))), linewidths=0)
            axes.plot([0, axis_limit], [0, axis_limit], color=MUTED, linewidth=0.8)
            if is_heavy_tailed:
                axes.set(xscale="symlog", yscale="symlog")
                for axis in (axes.xaxis, axes.yaxis):
                    axis.set_ticks(
                        [0, *(100**k for k in range(1, int(math.log(axis_limit, 100)) + 1))]
                    )
            bits = "" if result.bits is None else f"{result.bits:.2f} bits, "
            name = f"{result.setting.head} {result.setting.activation or ''}"
            axes.set(xlim=(0, axis_limit), ylim=(0, axis_limit), box_aspect=1)
            axes.set_title(f"{name}\n{bits}RMSE {result.rmse:,.1f}", fontsize=9)
        figure.supxlabel(f"true {target}")
        figure.supylabel("estimate")
