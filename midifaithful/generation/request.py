"""`Request`: the validated sampling options that continuation and infilling share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..corpus.windows.primers import Primer
from ..errors import SettingsError
from ..io.progress import ProgressCallback
from ..io.validation import validate_integer, validate_integers, validate_number
from .controls import CONTROL_OPTIONS, Controls, parse_controls

MAX_SAMPLES = 256
MAX_BARS = 10_000
MAX_EVENTS = 1_000_000
SEED_COUNT = 2**32

LogitsProcessor = Callable[[str, NDArray, NDArray[np.float32]], NDArray]
"""Maps a field's name, the position so far and the field's logits to new logits."""


class CorpusStatistics(NamedTuple):
    """What a checkpoint has recorded of its training corpus, for planning."""

    primers: Sequence[Primer] = ()
    chord_transitions: NDArray[np.float32] | None = None


@dataclass(kw_only=True)
class Request:
    """The keywords that `generate` and `fill` share. None selects the view's default."""

    samples: int = 1
    temperature: float | None = None
    top_p: float | None = None
    pitches: tuple[int, int] = (0, 127)
    """The lowest and highest pitch of new notes. Drums are exempt."""
    instruments: Collection[int] | None = None
    """The allowed values of a new note's `instrument` field."""
    labels: Mapping[str, object] | None = None
    label_strength: float = 1.0
    """The scale of classifier-free guidance. At 1, the model is only conditioned on `labels`."""
    seed: int = 0
    report: ProgressCallback | None = None
    logits_processors: Sequence[LogitsProcessor] = ()
    controls: Controls = field(default_factory=Controls)

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Return the request for a caller's keywords, which include those of `Controls`."""
        sampling = {name: value for name, value in options.items() if name not in CONTROL_OPTIONS}
        return cls(**sampling, controls=parse_controls(options))

    def __post_init__(self) -> None:
        self.samples = validate_integer("samples", self.samples, 1, MAX_SAMPLES)
        self.seed = validate_integer("seed", self.seed, 0, SEED_COUNT - 1)
        if self.temperature is not None:
            self.temperature = validate_number("temperature", self.temperature, 0, 100)
        if self.top_p is not None:
            self.top_p = validate_number("top_p", self.top_p, 0, 1)
        self.label_strength = validate_number("label_strength", self.label_strength, 0, 10)
        bounds = validate_integers("pitches", self.pitches, 0, 127)
        if len(bounds) != 2 or bounds[0] > bounds[1]:
            raise SettingsError(f"pitches is {bounds}; it must be a pair (lowest, highest)")
        self.pitches = bounds[0], bounds[1]
        if self.instruments is not None:
            self.instruments = validate_integers("instruments", self.instruments, 0, 255)
        processors = self.logits_processors or ()
        if not isinstance(processors, Sequence) or not all(map(callable, processors)):
            raise SettingsError("logits_processors must be a list of functions")
        if self.controls.keep in ("pitches", "notes") and self.pitches != (0, 127):
            raise SettingsError(
                f"pitch bounds would change the {self.controls.keep}, which keep preserves"
            )

    def list_seeds(self) -> list[int]:
        """Return the seed of each sample."""
        return [(self.seed + index) % SEED_COUNT for index in range(self.samples)]

    @property
    def allowed_instruments(self) -> NDArray[np.bool_]:
        """A (256,) mask of the instruments that new notes may have."""
        return np.isin(np.arange(256), list(self.instruments or range(256)))

    @property
    def allowed_pitches(self) -> NDArray[np.bool_]:
        """A (128,) mask of the pitches that new notes may have."""
        return np.isin(np.arange(128), range(self.pitches[0], self.pitches[1] + 1))
