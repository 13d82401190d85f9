"""`JobRequest`: what the page asks of the model, as keywords of `fill` or `generate`."""

import secrets
from typing import Any, Literal

from pydantic import BaseModel, Field

from ..generation.part_options import build_part_options
from ..tokens.names import parse_instrument
from ..tokens.piece import Tokens

MAX_SAMPLE_COUNT = 8
_RANDOM_SEED_COUNT = 1_000_000
_PAGE_FIELDS = {"kind", "parts", "bar_count", "instruments"}
"""The other fields have the names and values of the library's keywords."""


class JobRequest(BaseModel, extra="forbid", allow_inf_nan=False):
    """The library checks the values, so that its messages reach the user."""

    kind: Literal["rewrite", "add", "insert", "humanize", "continue", "start"]
    samples: int = Field(1, ge=1, le=MAX_SAMPLE_COUNT)
    seed: int | None = None
    temperature: float | None = None
    bars: tuple[int, int] | None = None
    parts: list[tuple[int, int]] = []
    """Pairs of a track and a channel, counted from 0."""
    add: list[str] = []
    bar_count: int | None = None
    prompt_bars: int | None = None
    tempo: float | None = None
    meter: str | None = None
    instruments: list[str] = []
    chords: str | None = None
    key: str | None = None
    density: float | None = None
    register_shift: int | None = Field(None, alias="register")  # `BaseModel.register` is taken.
    polyphony: int | None = None
    velocity: int | None = None
    variation: float | None = None
    keep: str | None = None
    ending: bool = False
    loop: bool = False

    @property
    def is_fill(self) -> bool:
        return self.kind not in ("continue", "start")

    def build_options(self, song: Tokens) -> dict[str, Any]:
        """Return the keywords of the library call, without the song itself."""
        options = self.model_dump(exclude=_PAGE_FIELDS, exclude_defaults=True, by_alias=True)
        options.setdefault("seed", secrets.randbelow(_RANDOM_SEED_COUNT))
        if not self.is_fill:
            options["bars"] = self.bar_count
        if self.instruments:
            options["instruments"] = [parse_instrument(name) for name in self.instruments]
        if self.parts:
            options |= build_part_options(song.notes(), self.parts)
        if self.kind == "insert":
            options["insert"] = True
        if self.kind == "humanize":
            options["keep"] = "notes"
        return options

    def format_label(self) -> str:
        """Return a short description, such as "Rewrite bars 5-8"."""
        if self.kind == "add":
            return f"Add {', '.join(part.partition(':')[0] for part in self.add)}"
        if not self.is_fill:
            return f"{self.kind.title()} with {self.bar_count} bar{'s' * (self.bar_count != 1)}"
        if self.bars is None:
            return f"{self.kind.title()} all bars"
        first, last = self.bars
        bars = f"bar {first}" if first == last else f"bars {first}\N{EN DASH}{last}"
        return f"{self.kind.title()} {bars}"
