"""Writes a call of `fill` or `generate` as the `mf` command that does the same."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any


def format_command(arguments: list[str], options: Mapping[str, Any]) -> str:
    """Return a POSIX shell command. `options` are the library's keywords."""
    flags = [word for name, value in options.items() for word in _iter_flag_words(name, value)]
    return shlex.join(["mf", *arguments, *flags])


def format_path(path: str) -> str:
    """Return `path` in a form that cannot be taken for an option."""
    return f"./{path}" if path.startswith("-") else path


def _iter_flag_words(name: str, value: Any) -> Iterator[str]:
    flag = f"--{name.replace('_', '-')}"
    if value is True:
        yield flag
    elif value is not None and value is not False and (text := _format_value(name, value)):
        yield from [f"{flag}={text}"] if text.startswith("-") else [flag, text]


def _format_value(name: str, value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{part}={number}" for part, number in value.items())
    if isinstance(value, list | tuple):
        return ("-" if name == "bars" else ",").join(map(str, value))
    return str(value)
