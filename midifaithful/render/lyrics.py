"""Reads a song's lyrics from its lyric events, or from the text events of a karaoke file."""

import re

from ..codec.extras import Extra
from ..codec.messages import META_TEXT
from ..codec.texts import META_LYRIC, read_text_events
from ..tokens.piece import Tokens

_KARAOKE_HEADER = re.compile(b"@[KVILT]")
_MAX_SYLLABLE_BYTES = 80


def read_syllables(tokens: Tokens) -> list[tuple[float, str]]:
    """Return the time, in seconds, and the text of each syllable."""
    events = [event for event in read_text_events(tokens, [META_LYRIC]) if event.data.strip()]
    events = events or _read_karaoke_events(tokens)
    seconds = tokens.tempo_map().seconds([event.absolute_tick for event in events])
    texts = (event.data[:_MAX_SYLLABLE_BYTES].decode(errors="replace") for event in events)
    return list(zip(seconds.tolist(), (" ".join(text.split()) for text in texts), strict=True))


def _read_karaoke_events(tokens: Tokens) -> list[Extra]:
    """Return the text events after a .kar file's "@" headers, without their line-break slashes."""
    events = read_text_events(tokens, [META_TEXT])
    headers = [index for index, event in enumerate(events) if _KARAOKE_HEADER.match(event.data)]
    if not headers:
        return []
    return [
        event._replace(data=event.data.lstrip(b"/\\"))
        for event in events[headers[0] :]
        if not event.data.startswith(b"@")
    ]
