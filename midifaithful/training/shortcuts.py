"""`generate`: the one call of this package that reaches up into `generation`."""

from collections.abc import Sequence
from typing import Any

from ..io.output_files import StrPath
from ..tokens.piece import Tokens


def generate(run: StrPath, *, device: str = "auto", **options: Any) -> Sequence[Tokens]:
    """Return `load_model(run, device=device).generate(**options)`."""
    from ..generation.inference import load_model

    return load_model(run, device=device).generate(**options)
