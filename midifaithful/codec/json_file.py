"""The `.json` token file, which has one row per line so that it can be edited in a text editor."""

import base64
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ..errors import TokenError
from ..io.gc_pause import pause_gc
from ..tokens.columns import check_row_values
from ..tokens.events import FIELDS
from ..tokens.piece import Layout, Tokens, make_layout_mismatch_error
from .edit_verification import make_damaged_layout_error
from .skeleton import HEAD_SIZE
from .stored import TokenFileContents, get_max_skeleton_size

MAX_JSON_ROWS = 10_000_000
MAX_JSON_BYTES = 1 << 30
_BLOCK_ROWS = 1 << 16
_BASE64_LINE_WIDTH = 96
_ORIGIN_DTYPE = np.dtype("<u4")


def write_json(tokens: Tokens, path: Path, version: int, include_bits: bool) -> None:
    """Write `tokens` to `path`, with `tick_bits` if `include_bits`."""
    if len(tokens) > MAX_JSON_ROWS:
        raise TokenError(f"a .json token file holds up to {MAX_JSON_ROWS:,} rows; use .npz")
    blocks = [tokens[start : start + _BLOCK_ROWS] for start in range(0, len(tokens), _BLOCK_ROWS)]
    with path.open("w", encoding="ascii") as file:
        file.write(f'{{\n  "format_version": {version},\n  "ppq": {tokens.ppq},\n')
        file.write(f'  "fields": {json.dumps(FIELDS)}')
        _write_list(file, "events", map(_format_rows, blocks))
        if include_bits:
            bit_blocks = (map('"{:032b}"'.format, block.tick.tolist()) for block in blocks)
            _write_list(file, "tick_bits", bit_blocks)
        _write_list(file, "repairs", [map(json.dumps, tokens.repairs)] if tokens.repairs else [])
        if tokens.layout is not None:
            origin, skeleton = tokens.layout
            _write_list(file, "layout_origin", [_encode_array(origin.astype(_ORIGIN_DTYPE))])
            _write_list(file, "layout_skeleton", [_encode_array(skeleton)])
        file.write("\n}\n")


def _write_list(file: TextIO, key: str, blocks: Iterable[Iterable[str]]) -> None:
    """Write `key` and a JSON list with one element per line. `blocks` hold formatted elements."""
    file.write(f',\n  "{key}": [')
    for index, lines in enumerate(blocks):
        file.write((",\n    " if index else "\n    ") + ",\n    ".join(lines))
    file.write("\n  ]")


def _format_rows(tokens: Tokens) -> Iterator[str]:
    columns = (column.tolist() for column in tokens.columns())
    return map("[%d, %d, %d, %d, %d, %d]".__mod__, zip(*columns, strict=True))


def _encode_array(array: np.ndarray) -> Iterator[str]:
    """Yield the bytes of `array`, compressed with zlib, as quoted lines of base64."""
    text = base64.b64encode(zlib.compress(array.tobytes(), 1)).decode()
    for start in range(0, len(text), _BASE64_LINE_WIDTH):
        yield f'"{text[start : start + _BASE64_LINE_WIDTH]}"'


@pause_gc()
def read_json(path: Path) -> TokenFileContents:
    """Parse a `.json` token file."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise TokenError(f"is larger than {MAX_JSON_BYTES >> 30} GiB, the limit for .json")
    try:
        document = json.loads(
            path.read_bytes(), parse_float=_parse_number, object_pairs_hook=_build_object
        )
    except (ValueError, RecursionError) as error:
        raise TokenError(f"not a token file: neither .npz nor valid JSON: {error}") from error
    if not isinstance(document, dict):
        raise TokenError("not a token file: its top level is not a JSON object")
    if document.get("fields", list(FIELDS)) != list(FIELDS):
        raise TokenError(f"`fields` must be {json.dumps(FIELDS)}")
    rows = document.get("events")
    if isinstance(rows, list) and (stack := _try_stack_rows(rows)) is not None:
        rows = stack
    elif isinstance(rows, list):
        check_row_values(rows)  # numpy would convert `true` to 1.
    bit_lines = document.get("tick_bits")
    return TokenFileContents(
        version=document.get("format_version"),
        ppq=document.get("ppq"),
        row_blocks=None if rows is None else [rows],
        tick_bit_blocks=None if bit_lines is None else [_parse_tick_bits(bit_lines)],
        repairs=document.get("repairs"),
        read_layout=partial(_read_layout, document),
    )


def _parse_number(text: str) -> float:
    """Parse a JSON float, as an int if it is one: some programs write 60 as 60.0."""
    return int(value) if (value := float(text)).is_integer() else value


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dict. Raise `TokenError` for a key with two different values."""
    document: dict[str, Any] = {}
    for key, value in pairs:
        if key in document and document[key] != value:
            raise TokenError(f"`{key}` is given twice")
        document[key] = value
    return document


def _try_stack_rows(rows: list) -> np.ndarray | None:
    """Return `rows` as an (N, 6) array, or None unless each row is six 64-bit integers."""
    if set(map(type, rows)) <= {list} and set(map(len, rows)) <= {len(FIELDS)}:
        values = list(chain.from_iterable(rows))
        with suppress(OverflowError):
            if set(map(type, values)) <= {int}:
                return np.array(values, np.int64).reshape(-1, len(FIELDS))
    return None


def _parse_tick_bits(lines: Any) -> np.ndarray:
    """Return strings of 32 digits as an (N, 32) array."""
    if not (
        isinstance(lines, list) and all(type(line) is str and len(line) == 32 for line in lines)
    ):
        raise TokenError("`tick_bits` must be a list of strings of 32 digits")
    digits = "".join(lines).encode("ascii", "replace")
    return np.frombuffer(digits, np.uint8).reshape(-1, 32) - ord("0")


def _read_layout(document: dict[str, Any], row_count: int) -> Layout | None:
    """Decode the layout, if there is one, with a bound on its decompressed size."""
    origin_lines: Any = document.get("layout_origin")
    skeleton_lines: Any = document.get("layout_skeleton")
    if origin_lines is None and skeleton_lines is None:
        return None
    try:
        compressed_origin = base64.b64decode("".join(origin_lines))
        compressed_skeleton = base64.b64decode("".join(skeleton_lines))
        # With a margin, so that the error after a few removed rows can state the old row count.
        origin = _decompress(compressed_origin, _ORIGIN_DTYPE.itemsize * (row_count + _BLOCK_ROWS))
        if origin is None:
            raise make_layout_mismatch_error("many more", row_count)
        head = zlib.decompressobj().decompress(compressed_skeleton, HEAD_SIZE)
        skeleton = _decompress(compressed_skeleton, get_max_skeleton_size(head))
        if skeleton is None:
            raise make_damaged_layout_error()
        return Layout(
            np.frombuffer(origin, _ORIGIN_DTYPE).copy(), np.frombuffer(skeleton, np.uint8).copy()
        )
    except (TypeError, ValueError, zlib.error) as error:
        raise make_damaged_layout_error() from error


def _decompress(compressed: bytes, max_size: int) -> bytes | None:
    """Return the decompressed bytes, or None if there are more than `max_size`."""
    decompressor = zlib.decompressobj()
    data = decompressor.decompress(compressed, max_size + 1)
    if len(data) > max_size:
        return None
    if not decompressor.eof:
        raise make_damaged_layout_error()
    return data
