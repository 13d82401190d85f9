"""Parses the common JSON encodings of a table into records of strings."""

import json
import re
from functools import partial
from typing import Any

from ..errors import DatasetError

_JSON_PREFIX = re.compile(r'\s*(```\w*\s*)?(\{\s*["}]|\[\s*[\[{"\]])')
_VALUE_SEPARATOR = re.compile(r"(\s|```\w*)*")
"""Whitespace and Markdown code fences around top-level values."""
_JSON_SUFFIXES = ".json", ".jsonl", ".ndjson"


def parse_json_records(text: str, filename: str) -> list[dict[str, str]] | None:
    """Return the records of a JSON or JSON Lines table, or None if `text` is neither."""
    if not (_JSON_PREFIX.match(text) or filename.lower().endswith(_JSON_SUFFIXES)):
        return None
    decoder = json.JSONDecoder(object_pairs_hook=partial(_build_object, filename))
    values = []
    try:
        offset = _skip_separator(text, 0)
        while offset < len(text):
            value, offset = decoder.raw_decode(text, offset)
            values.append(value)
            offset = _skip_separator(text, offset)
        records = _extract_records(values[0] if len(values) == 1 else values, filename)
        return [
            {key: _format_cell(value) for key, value in record.items()}
            for record in map(_flatten_metadata, records)
        ]
    except (ValueError, RecursionError) as error:
        raise DatasetError(f"{filename}: is not valid JSON: {error}") from None


def _skip_separator(text: str, offset: int) -> int:
    return _VALUE_SEPARATOR.match(text, offset).end()  # type: ignore[union-attr]


def _build_object(filename: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dict with stripped keys. Raise if a key has conflicting values."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        existing = members.setdefault(key.strip(), value)
        if existing is not value and existing != value:  # NaN is not equal to itself.
            raise DatasetError(f"{filename}: the key {key!r} has two different values")
    return members


def _extract_records(value: Any, filename: str) -> list[dict[str, Any]]:
    """Return the records that the parsed JSON `value` encodes."""
    if not value or not isinstance(value, list | dict):
        raise DatasetError(f"{filename}: contains no list of records")
    if isinstance(value, list):
        return _extract_array_records(value)
    return _extract_object_records(value, filename)


def _extract_array_records(items: list) -> list[dict[str, Any]]:
    """Return the records of an array of objects, of arrays of objects, of rows or of scalars."""
    if not all(isinstance(item, list) for item in items):
        return [item if isinstance(item, dict) else {"value": item} for item in items]
    if all(isinstance(cell, dict) for item in items for cell in item):
        return [record for item in items for record in item]
    header, *rows = items
    return [dict(zip(map(_format_cell, header), row, strict=True)) for row in rows]


def _extract_object_records(members: dict[str, Any], filename: str) -> list[dict[str, Any]]:
    """Return the records of a JSON object. Keys that identify records become the column `key`."""
    values = list(members.values())
    arrays = [value for value in values if isinstance(value, list)]
    if len(arrays) == 1 and arrays[0] and isinstance(arrays[0][0], dict) and len(values) > 1:
        return _extract_records(arrays[0], filename)  # The other members describe the file.
    if len(arrays) == len(values):
        if _are_columns(members):
            return [dict(zip(members, row, strict=True)) for row in zip(*arrays, strict=True)]
        return [
            {"key": key} | record
            for key, items in members.items()
            for record in _extract_array_records(items)
        ]
    if not all(isinstance(value, dict) for value in values):
        is_single_record = any(str(value).lower().endswith((".mid", ".midi")) for value in values)
        if is_single_record:
            return [members]
        return [{"key": key, "value": value} for key, value in members.items()]
    inner_keys = dict.fromkeys(key for value in values for key in value)
    if all(key.isdecimal() for key in inner_keys):  # pandas writes {column: {row index: cell}}.
        return [{column: cells.get(key) for column, cells in members.items()} for key in inner_keys]
    return [{"key": key} | record for key, record in members.items()]


def _flatten_metadata(record: dict[str, Any]) -> dict[str, Any]:
    """Return `record` with the members of its `metadata` object as columns, for Aria-MIDI."""
    if not isinstance(nested := record.get("metadata"), dict):
        return record
    outer = {key: value for key, value in record.items() if key != "metadata"}
    return outer | {f"metadata_{key}" if key in outer else key: nested[key] for key in nested}


def _are_columns(arrays: dict[str, list]) -> bool:
    """Return whether `arrays` have one length, contain no objects and are not named for splits."""
    has_objects = any(isinstance(item, dict) for items in arrays.values() for item in items)
    has_split_keys = any(key.lower().startswith(("train", "test")) for key in arrays)
    return not has_objects and len(set(map(len, arrays.values()))) == 1 and not has_split_keys


def _format_cell(value: Any) -> str:
    """Return a JSON value as a cell's text, which is empty for null and NaN."""
    if isinstance(value, str):
        return value.strip()
    return "" if value is None or value != value else json.dumps(value, ensure_ascii=False)
