"""Delays the later part of a file, including the events that have no row."""

import numpy as np

from ..errors import TokenError
from ..tokens.events import END
from ..tokens.piece import Layout, Tokens
from ..tokens.row_columns import DELTA_TICKS
from . import skeleton as steps
from .editing import explain_format_limits, verify_rewrite
from .extras import KIND, PAYLOAD_OFFSET, PAYLOAD_SIZE, TICK, TRACK, StepTable, read_steps
from .messages import META, META_END, RECORD
from .relayout import rewrite_file
from .texts import META_LYRIC

_META_MARKER, _META_CUE_POINT = 0x06, 0x07
_MAX_PARTIAL_EVENT_SIZE = 4
"""Unparsed bytes up to this count are a truncated last event, which no player uses."""


def delay_events(tokens: Tokens, first_tick: int, delay: int) -> Tokens:
    """Return `tokens`, which needs a layout, with the events from `first_tick` on delayed.

    `delay` is in ticks. Tick 0 holds the file's setup, so there only lyrics, markers and cue points
    are delayed.
    """
    assert tokens.layout is not None
    skeleton = np.array(tokens.layout.skeleton, np.uint8)
    step_table = read_steps(tokens)
    extras = step_table[step_table[:, KIND] == steps.EXTRA]
    is_meta = skeleton.take(extras[:, PAYLOAD_OFFSET], mode="clip") == META
    meta_types = skeleton.take(extras[:, PAYLOAD_OFFSET] + 1, mode="clip")
    _check_tracks_parsed(step_table, extras[is_meta & (meta_types == META_END), TRACK])
    is_cue = is_meta & np.isin(meta_types, (META_LYRIC, _META_MARKER, _META_CUE_POINT))
    extra_ticks = extras[:, TICK] + delay * (extras[:, TICK] >= np.maximum(first_tick, ~is_cue))
    time_offsets = extras[:, PAYLOAD_OFFSET, None] + np.arange(-steps.TIME_SIZE, 0)
    skeleton[time_offsets] = extra_ticks.astype(">u8")[:, None].view(np.uint8)

    rows = tokens.stack()
    is_delayed = tokens.absolute_ticks() >= np.maximum(first_tick, tokens.event != END)
    rows[is_delayed.argmax(), DELTA_TICKS] += delay * is_delayed.any()
    delayed = Tokens.from_stack(rows, tokens.ppq)
    records = np.zeros(len(rows), RECORD)
    records["absolute_tick"] = delayed.absolute_ticks()
    steps.anchor_extras(skeleton, records, len(rows))
    delayed.layout = Layout(tokens.layout.origin, skeleton)
    is_kept = np.ones(len(rows), bool)
    with explain_format_limits(tokens):
        result = rewrite_file(delayed, is_kept, rows[:0], np.empty(0, np.int64), [], track_count=0)
        return verify_rewrite(result, len(rows)).tokens


def _check_tracks_parsed(step_table: StepTable, ended_tracks: np.ndarray) -> None:
    """Raise `TokenError` if a track's events are followed by unparsed ones, which cannot move."""
    raw = step_table[(step_table[:, KIND] == steps.RAW) & (step_table[:, TRACK] >= 0)]
    is_unended = ~np.isin(raw[:, TRACK], ended_tracks)
    unparsed = raw[is_unended & (raw[:, PAYLOAD_SIZE] > _MAX_PARTIAL_EVENT_SIZE)]
    if len(unparsed):
        track, size = unparsed[0, TRACK], unparsed[0, PAYLOAD_SIZE]
        raise TokenError(
            f"track {track + 1} is damaged, and its last {size:,} bytes "
            "cannot be parsed or moved; repair the file before inserting bars"
        )
