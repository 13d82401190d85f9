"""`Controls`: the options with which a user changes the default plan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from ..analysis.chord_symbols import parse_key
from ..errors import SettingsError
from ..io.validation import format_value, validate_choice, validate_integer, validate_number
from .chord_charts import Chart, parse_chart

PartValues = dict[str | None, float]
"""A value for each part name. The key None stands for all parts."""

KEEP_CHOICES = "rhythm", "pitches", "notes"
CONSTRAINTS = "key", "keep", "loop"
"""The controls that hold for any model of the `bars` view, whether or not it learned controls."""
_PART_VALIDATORS: dict[str, Callable[[str, Any], float]] = {
    "density": partial(validate_number, low=0.05, high=16),
    "register": partial(validate_integer, low=-60, high=60),
    "polyphony": partial(validate_integer, low=1, high=10),
    "velocity": partial(validate_integer, low=1, high=127),
    "variation": partial(validate_number, low=0, high=1),
}
PART_OPTIONS = tuple(_PART_VALIDATORS)
_KEEP_CONFLICTS = {
    "rhythm": ("density", "polyphony", "ending"),
    "pitches": ("density", "polyphony", "ending", "register", "chords", "key"),
    "notes": ("density", "polyphony", "ending", "register", "chords", "key", "variation"),
}


@dataclass(frozen=True)
class Controls:
    """Validated controls. An option that was not given is None, False or empty."""

    chords: Chart | None = None
    key: int | None = None
    density: PartValues = field(default_factory=dict)
    register: PartValues = field(default_factory=dict)
    polyphony: PartValues = field(default_factory=dict)
    velocity: PartValues = field(default_factory=dict)
    variation: PartValues = field(default_factory=dict)
    keep: str | None = None
    ending: bool = False
    loop: bool = False

    def list_given(self) -> list[str]:
        """Return the names of the options that differ from their defaults."""
        return [name for name in CONTROL_OPTIONS if getattr(self, name) != getattr(_DEFAULTS, name)]


CONTROL_OPTIONS = tuple(item.name for item in fields(Controls))
_DEFAULTS = Controls()


def parse_controls(options: Mapping[str, Any]) -> Controls:
    """Return the `Controls` among `options`, or raise `SettingsError`."""
    given = {name: options[name] for name in CONTROL_OPTIONS if options.get(name) is not None}
    values: dict[str, Any] = {
        name: _parse_part_values(name, given[name]) for name in PART_OPTIONS if name in given
    }
    for name, neutral_value in (("density", 1), ("register", 0)):
        if values.get(name) == {None: neutral_value}:
            del values[name]
    if "chords" in given:
        values["chords"] = parse_chart(given["chords"])
    if "key" in given:
        values["key"] = parse_key(given["key"])
    if "keep" in given:
        values["keep"] = validate_choice("keep", given["keep"], KEEP_CHOICES)
    controls = Controls(**values, ending=bool(given.get("ending")), loop=bool(given.get("loop")))
    if controls.ending and controls.loop:
        raise SettingsError("give ending or loop, not both")
    for name in _KEEP_CONFLICTS.get(controls.keep or "", ()):
        if name in controls.list_given():
            raise SettingsError(f"{name} would change the {controls.keep}, which keep preserves")
    return controls


def _parse_part_values(name: str, value: object) -> PartValues:
    """Parse a number, a mapping from part names to numbers, or text such as "Bass=2,Keys=0.5"."""
    items: dict[str | None, object] = {}
    if isinstance(value, Mapping):
        items = {str(part): number for part, number in value.items()}
    elif isinstance(value, str) and "=" in value:
        part, *assignments = value.split("=")
        for index, assignment in enumerate(assignments, 1):  # A part's name may contain commas.
            number, next_part = assignment, ""
            if index < len(assignments):
                number, _, next_part = assignment.partition(",")
            items[part.strip()], part = number, next_part
    else:
        items = {None: value}
    return {part: _parse_number(name, number) for part, number in items.items()}


def _parse_number(name: str, value: object) -> float:
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            raise SettingsError(
                f"{name} is {format_value(value)}; give a number, or one for each part, as in "
                "Bass=2,Keys=1"
            ) from None
    is_integral = isinstance(value, float) and value.is_integer()
    return _PART_VALIDATORS[name](name, int(value) if is_integral else value)  # type: ignore[call-overload]
