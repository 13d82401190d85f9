"""The `WindowStore` of each family of views."""

from collections.abc import Callable

from ...tokens.views import View, ViewFamily
from .bars import BarStore
from .protocol import WindowStore
from .rows import RowStore

STORES: dict[ViewFamily, Callable[[View, bool, bool], WindowStore]] = {
    ViewFamily.ROWS: RowStore,
    ViewFamily.BARS: BarStore,
}
"""Each takes the view, whether to keep the positions on disk, and whether to measure controls."""
