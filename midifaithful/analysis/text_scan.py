"""One pass over a layout's text events, so that lyrics cost no Python time."""

import numpy as np
from numpy.typing import NDArray

from ..codec import skeleton as steps
from ..codec.messages import META, META_TRACK_NAME
from ..codec.numbers import Bytes, read_byte, read_variable_length
from ..kernels.jit import compile_inline, compile_kernel
from ..tokens.piece import Tokens
from .chord_markers import META_MARKER, META_TEXT, parse_marker

_MAX_TEXTS_PER_SYMBOL = 4
_HEADER_TEXT_COUNT = 16
"""Titles and credits that can precede the chord symbols of a track."""
_A, _G, _BRACKET, _SPACE, _LOWERCASE_A = b"AG[ a"
_FIRST_SUFFIX_LETTERS = sum(1 << (letter - _LOWERCASE_A) for letter in b"abdhmos")


def scan_texts(tokens: Tokens) -> tuple[dict[int, bytes], bool]:
    """Return the first name of each named track, and whether there may be chord markers."""
    if tokens.layout is None:
        return {}, False
    skeleton = np.array(tokens.layout.skeleton, np.uint8).ravel()
    spans, has_enough_symbols = _scan_skeleton(skeleton)
    data, has_symbol = skeleton.tobytes(), False
    names: dict[int, bytes] = {}
    for meta_type, track, start, end in spans.tolist():
        if meta_type == META_TRACK_NAME:
            names[track] = names.get(track) or data[start:end]
        elif has_enough_symbols and not has_symbol:
            has_symbol = parse_marker(data[start:end]) is not None
    return names, has_symbol


@compile_kernel
def _scan_skeleton(skeleton: Bytes) -> tuple[NDArray[np.int64], bool]:
    """Return the spans of names and possible chord symbols, and whether the symbols are enough.

    A span is (meta type, track, start, end).
    """
    spans = np.empty((len(skeleton) // steps.TIME_SIZE + 1, 4), np.int64)
    offset, track, span_count = steps.HEAD_SIZE, -1, 0
    text_count = symbol_count = 0
    may_have_markers = False
    while offset < len(skeleton):
        kind, _, _, payload, size = steps.read_step(skeleton, offset)
        if size < 0:
            break
        offset = payload + size
        if kind == steps.TRACK:
            may_have_markers |= _is_enough(symbol_count, text_count)
            track, text_count, symbol_count = track + 1, 0, 0
        if kind != steps.EXTRA or size < 4 or read_byte(skeleton, payload) != META:
            continue
        meta_type = read_byte(skeleton, payload + 1)
        start = read_variable_length(skeleton, payload + 2, offset)[1]
        is_text = meta_type in (META_TEXT, META_MARKER)
        is_symbol = is_text and _starts_like_symbol(skeleton, start, offset)
        may_have_markers |= is_symbol and meta_type == META_MARKER
        text_count, symbol_count = text_count + (meta_type == META_TEXT), symbol_count + is_symbol
        if is_symbol or (meta_type == META_TRACK_NAME and track >= 0):
            spans[span_count, 0], spans[span_count, 1] = meta_type, track
            spans[span_count, 2], spans[span_count, 3] = start, offset
            span_count += 1
    return spans[:span_count], may_have_markers or _is_enough(symbol_count, text_count)


@compile_inline
def _is_enough(symbol_count: int, text_count: int) -> bool:
    return symbol_count * _MAX_TEXTS_PER_SYMBOL >= max(text_count - _HEADER_TEXT_COUNT, 1)


@compile_inline
def _starts_like_symbol(data: Bytes, start: int, end: int) -> bool:
    """Return whether `data[start:end]` has a root, followed by no letter that excludes a chord."""
    while start < end and (read_byte(data, start) <= _SPACE or read_byte(data, start) == _BRACKET):
        start += 1
    if start >= end or not _A <= read_byte(data, start) <= _G:
        return False
    letter = read_byte(data, start + 1) - _LOWERCASE_A if start + 1 < end else -1
    return not 0 <= letter < 26 or _FIRST_SUFFIX_LETTERS >> letter & 1 == 1
