"""The comparison as a chart."""

from ...io.output_files import StrPath
from ...render.figure import PALETTE, create_figure
from .adapters import TOKENIZER_NAME
from .study import Comparison

_PANELS = (
    ("Notes exact, %", "notes_exact", 100),
    ("Bits a note to restore the rest", "restoring_bits_per_note", 1),
    ("Positions a note", "positions_per_note", 1),
    ("Encoding, MB a second", "encode_mb_per_second", 1),
)
_PEER_COLOURS = {"default": PALETTE[4], "tuned": PALETTE[1]}


def save_chart(comparison: Comparison, path: StrPath, title: str = "", force: bool = False) -> None:
    """Plot each tokenizer's exact notes, restoring bits, sequence length and encoding speed."""
    results = comparison.results
    names = [f"{result.tokenizer}, {result.setting}" for result in results]
    colours = [
        PALETTE[0]
        if result.tokenizer == TOKENIZER_NAME
        else _PEER_COLOURS[result.setting.split()[0]]
        for result in results
    ]
    with create_figure(path, size=(13, 1.2 + 0.27 * len(results)), force=force) as figure:
        figure.suptitle(title[:100], fontsize=13)
        panels = figure.subplots(1, len(_PANELS), sharey=True)
        for axes, (heading, field, scale) in zip(panels, _PANELS, strict=True):
            values = [getattr(result, field) for result in results]
            bars = axes.barh(names, [scale * (value or 0) for value in values], color=colours)
            labels = ["-" if value is None else f"{scale * value:,.2f}" for value in values]
            axes.bar_label(bars, labels, padding=3, fontsize=8)
            axes.set(title=heading, xticks=[])
            axes.margins(x=0.25, y=0.01)
            axes.set_xlim(left=0)
            axes.spines["bottom"].set_visible(False)
            axes.grid(False)
        panels[0].invert_yaxis()
