"""Validation of arguments and of stored JSON. numpy and torch scalars count as Python numbers."""

import math
import reprlib
from collections.abc import Collection, Iterable
from numbers import Real
from typing import Any

from ..errors import SettingsError


def unwrap_scalar(value: Any) -> Any:
    """Return a numpy or torch scalar as a Python number, and any other `value` unchanged."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def format_value(value: object) -> str:
    """Return a short, single-line `repr` of `value` for an error message."""
    return reprlib.repr(unwrap_scalar(value)).replace("\n", "")


def validate_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `value` as a float. Raise `SettingsError` unless it is a number in [`low`, `high`]."""
    if not _is_in_range(unwrap_scalar(value), low, high):
        raise _make_range_error(name, value, "a number", low, high)
    return float(value)


def validate_integer(
    name: str, value: Any, low: int = 0, high: float = math.inf, *, message_suffix: str = ""
) -> int:
    """Return `value` as an int. Raise `SettingsError` unless it is an integer in [`low`, `high`].

    `message_suffix` is appended to the error message, to explain the bounds.
    """
    value = unwrap_scalar(value)
    if not _is_in_range(value, low, high) or value % 1:
        raise _make_range_error(name, value, "an integer", low, high, message_suffix)
    return int(value)


def validate_integers(name: str, values: Any, low: int = 0, high: float = math.inf) -> list[int]:
    """Apply `validate_integer` to each item of the list, array or other iterable `values`."""
    if not isinstance(unwrap_scalar(values), Iterable) or isinstance(values, str):
        raise SettingsError(f"{name} is {format_value(values)}; it must be a list of integers")
    return [validate_integer(f"one of {name}", value, low, high) for value in values]


def validate_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return `value`. Raise `SettingsError` unless it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise SettingsError(f"{name} is {format_value(value)}; choose from {', '.join(choices)}")
    return str(value)


def matches_schema(value: Any, schema: Any) -> bool:
    """Return whether the parsed JSON `value` matches `schema`, which is one of:

    - a type. `float` accepts any number but NaN, and `int` accepts 0 to 2**63 - 1;
    - a string or None, which matches itself;
    - a tuple of alternative schemas;
    - `[schema]`, for an array;
    - `{str: schema}`, for an object with any keys;
    - a dict from keys to schemas. A key is optional if its schema accepts None.
    """
    if isinstance(schema, tuple):
        return any(matches_schema(value, alternative) for alternative in schema)
    if isinstance(schema, list):
        return isinstance(value, list) and all(matches_schema(item, schema[0]) for item in value)
    if isinstance(schema, dict) and isinstance(value, dict):
        member_schemas = dict.fromkeys(value, schema[str]) if str in schema else schema
        return all(matches_schema(value.get(key), member_schemas[key]) for key in member_schemas)
    if schema is float:
        return _is_in_range(value, -math.inf, math.inf)
    if schema is int:
        return type(value) is int and 0 <= value < 2**63
    return type(value) is schema or (isinstance(schema, str | None) and value == schema)


def _is_in_range(value: object, low: float, high: float) -> bool:
    """Return whether `value` is a real number, not a bool, in [`low`, `high`]."""
    return isinstance(value, Real) and not isinstance(value, bool) and low <= value <= high  # type: ignore[operator]


def _make_range_error(
    name: str, value: object, type_name: str, low: float, high: float, reason: str = ""
) -> SettingsError:
    """Return the error for an argument `name` that is not `type_name` in [`low`, `high`]."""
    if low == -math.inf:
        bounds = ""
    elif high < math.inf:
        bounds = f" from {low:,} to {high:,}"
    else:
        bounds = f", {low:,} or more"
    return SettingsError(f"{name} is {format_value(value)}; it must be {type_name}{bounds}{reason}")
