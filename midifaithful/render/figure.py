"""The style that all plots share, and `create_figure`, which saves them atomically."""

import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from matplotlib import style, ticker
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text

from ..io.output_files import StrPath, create_output_file

INK = "#23272f"
MUTED = "#6b7280"
FAINT = "#e5e7eb"
PALETTE = (
    "#2563c9", "#e4572e", "#17a078", "#9b51c9", "#e3a008", "#18a5c9", "#d6458f", "#7a9a1e",
    "#96603a", "#4b4fa8", "#b3202c", "#0f6b5c",
)  # fmt: skip

_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": MUTED,
    "axes.grid": True,
    "axes.labelcolor": INK,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "figure.constrained_layout.w_pad": 0.12,
    "figure.titleweight": "bold",
    "font.size": 9.5,
    "grid.color": FAINT,
    "legend.frameon": False,
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
}


@contextmanager
def create_figure(
    path: StrPath | BinaryIO, *, size: tuple[float, float] = (8, 4.5), force: bool = False
) -> Iterator[Figure]:
    """Yield an empty figure of `size` inches, and save it to `path` unless the block raises.

    The file is a PNG unless its name ends in .svg or .pdf. Text is never parsed as mathtext.
    """
    target: AbstractContextManager[Path | BinaryIO]
    if isinstance(path, str | os.PathLike):
        target, suffix = create_output_file(path, force=force), Path(path).suffix.lower()
    else:
        target, suffix = nullcontext(path), ""
    with (
        target as output,
        style.context(["default", _STYLE]),
        warnings.catch_warnings(),
    ):
        # Glyphs that the font lacks are drawn as boxes, so the warning adds nothing.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=size, dpi=120, layout="constrained")
        yield figure
        _sanitize_text(figure)
        figure.savefig(output, format=suffix[1:] if suffix in (".svg", ".pdf") else "png")


def _sanitize_text(figure: Figure) -> None:
    """Replace unprintable characters with "?", and give logarithmic axes plain-text labels."""
    for text in figure.findobj(Text):
        characters = text.get_text()
        text.set_text(
            "".join(char if char.isprintable() or char == "\n" else "?" for char in characters)
        )
    # Their default formatters emit mathtext, which `_STYLE` disables.
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(axis.get_major_formatter(), ticker.LogFormatterMathtext):
            axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
        if isinstance(axis.get_minor_formatter(), ticker.LogFormatterMathtext):
            axis.set_minor_formatter(ticker.LogFormatter())
