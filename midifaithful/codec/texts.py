"""Reads the content of events without a row: lyrics, track names, other text, and SysEx."""

import re
from collections.abc import Container
from operator import attrgetter

from ..tokens.piece import Tokens
from .decode import ensure_layout
from .extras import TRACK, Extra, read_extra_events, read_steps
from .messages import ESCAPE, META, META_TRACK_NAME, SYSEX

META_LYRIC = 0x05
ALL_TEXT = range(0x01, 0x10)

_EVENT_HEADER = re.compile(rb"(\xff.|.)[\x80-\xff]*.?", re.DOTALL)
"""The status byte, the type of a meta event, and the variable-length size."""


def get_payload(extra: Extra) -> bytes:
    """Return the bytes of a meta event or SysEx that follow its length."""
    return _EVENT_HEADER.split(extra.data, maxsplit=1)[-1]


def read_text_events(tokens: Tokens, meta_types: Container[int] = ALL_TEXT) -> list[Extra]:
    """Return the events of `meta_types` in time order, with the undecoded text as `data`."""
    events = (
        extra._replace(data=get_payload(extra))
        for extra in read_extra_events(tokens)
        if len(extra.data) > 1 and extra.data[0] == META and extra.data[1] in meta_types
    )
    return sorted(events, key=attrgetter("absolute_tick"))


def read_track_names(tokens: Tokens) -> list[str]:
    """Return each track's first name that is not blank, or an empty string."""
    tokens = ensure_layout(tokens)
    names = [""] * (read_steps(tokens)[:, TRACK].max(initial=-1) + 1)
    for track, _, name in read_text_events(tokens, [META_TRACK_NAME]):
        if track >= 0:
            names[track] = names[track] or name.decode(errors="replace").strip(" \0")
    return names


def read_sysex_messages(tokens: Tokens) -> list[Extra]:
    """Return the well-formed SysEx in time order, with packets joined, and without F0 and F7."""
    complete = []
    pending_by_track = {}
    for extra in read_extra_events(tokens):
        if extra.data[0] == SYSEX:
            pending_by_track[extra.track] = bytearray()
        if extra.data[0] in (SYSEX, ESCAPE) and extra.track in pending_by_track:
            pending_by_track[extra.track] += get_payload(extra)
            if pending_by_track[extra.track][-1:] == bytes([ESCAPE]):
                complete.append(extra._replace(data=bytes(pending_by_track.pop(extra.track)[:-1])))
    valid = (extra for extra in complete if extra.data and extra.data.isascii())
    return sorted(valid, key=attrgetter("absolute_tick"))
