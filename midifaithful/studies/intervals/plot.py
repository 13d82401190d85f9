"""Plots the study's tables."""

import numpy as np

from ...io.output_files import StrPath
from ...render.figure import INK, create_figure
from .results import BEST, Study


def save_plot(study: Study, path: StrPath, *, force: bool = False) -> None:
    """Plot bits and accuracy against context, a column per table, with error bars over folds."""
    tables = study.list_tables()
    with create_figure(path, size=(2 + 3.6 * len(tables), 7), force=force) as figure:
        figure.suptitle(f"{study.melodies:,} melodies, {study.folds} folds")
        grid = figure.subplots(2, len(tables), sharex=True, sharey="row", squeeze=False)
        for column, (title, models) in zip(grid.T, tables.items(), strict=True):
            for axes, metric in zip(column, ("bits", "accuracy"), strict=True):
                for index, model in enumerate(models):
                    results = study.get_results(model)
                    contexts = np.array([result.context for result in results])
                    offset = 0.06 * (index - (len(models) - 1) / 2)  # Separates the error bars.
                    axes.errorbar(
                        contexts + offset,
                        [getattr(result, metric) for result in results],
                        [getattr(result, f"{metric}_sd") for result in results],
                        marker="o", markersize=3, elinewidth=0.5, label=model,
                    )  # fmt: skip
                for result in study.get_results(BEST):
                    axes.axhline(getattr(result, metric), color=INK, linestyle="--", label=BEST)
            column[0].set_title(title)
            column[1].set(xlabel="context (notes)", xticks=contexts)
            column[1].legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2)
        grid[0, 0].set_ylabel("bits per note")
        grid[1, 0].set_ylabel("accuracy")
