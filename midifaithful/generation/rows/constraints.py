"""Constrained decoding for the row views: the allowed values of each field of a row."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import SettingsError
from ...model.rows.features import FIELD_ORDER
from ...model.rows.tracker import RowTracker
from ...model.rows.tracker_state import CHANNEL_SLOT_COUNT
from ...tokens.controllers import SUSTAIN
from ...tokens.events import (
    CONTROL_CHANGE,
    DRUM_CHANNEL,
    DRUM_KIT,
    END,
    FIELDS,
    KEY_SIGNATURE,
    NOTE_OFF,
    NOTE_ON,
    PROGRAM_CHANGE,
    TEMPO,
    Event,
)
from ...tokens.row_columns import CHANNEL, DELTA_TICKS, EVENT, INSTRUMENT, Rows
from ...tokens.views import View
from ..request import Request
from ..token_sampler import TokenSampler

MAX_GAP_QUARTERS = 8

# These three limits break degenerate loops.
_MAX_ROWS_PER_TICK_BEFORE_NOTES_ONLY = 64
_MAX_ROWS_PER_TICK = 128
_MAX_ROWS_WITHOUT_NOTE_ON = 512

_EVENT_VALUES = np.arange(len(Event))
_BYTE_VALUES = np.arange(256)
_DATA_VALUES = np.arange(128)


def _make_data_masks(bounds: dict[Event, tuple[int, int]]) -> NDArray[np.bool_]:
    """Return (events, 128) masks of the values within `bounds`, which default to 0 and 127."""
    minimums, maximums = np.array([bounds.get(event, (0, 127)) for event in Event]).T
    return (minimums[:, None] <= _DATA_VALUES) & (maximums[:, None] >= _DATA_VALUES)


_ALLOWED_DATA1 = _make_data_masks(
    {
        Event.TEMPO: (1, 22),  # 20 to 457 BPM.
        Event.TIME_SIGNATURE: (1, 127),
        Event.KEY_SIGNATURE: (0, 14),
    }
)
ALLOWED_DATA2 = _make_data_masks(
    {
        Event.NOTE_ON: (1, 127),
        Event.CHANNEL_PRESSURE: (0, 0),
        Event.PROGRAM_CHANGE: (0, 0),
        Event.TEMPO_FINE: (0, 7),
        Event.TIME_SIGNATURE: (0, 7),
        Event.KEY_SIGNATURE: (0, 1),
    }
)
ALLOWED_DATA_VALUES = np.stack((_ALLOWED_DATA1, ALLOWED_DATA2), axis=1)
"""By event, then `data1` or `data2`, then value: whether a sampled row may have it."""


class RowConstraints:
    """Samples each field of a row in `view` from the values that its earlier fields allow."""

    def __init__(
        self,
        view: View,
        token_sampler: TokenSampler,
        request: Request,
        has_fixed_timing: bool = False,
    ) -> None:
        self._ppq = view.ppq
        self._token_sampler = token_sampler
        self._has_started = False
        self._min_delta_ticks = 0
        self._rows_at_tick = np.zeros((1, 1), np.int64)
        self._rows_since_note_on = np.zeros((1, 1), np.int64)

        self._allowed_events = np.isin(_EVENT_VALUES, view.events) & (_EVENT_VALUES != END)
        if has_fixed_timing:
            self._allowed_events[TEMPO:KEY_SIGNATURE] = False
        self._allowed_data1 = _ALLOWED_DATA1.copy()
        self._allowed_data2 = ALLOWED_DATA2.copy()
        if not view.keeps_tempo:
            self._allowed_data1[CONTROL_CHANGE] = _DATA_VALUES == SUSTAIN
            self._allowed_data2[CONTROL_CHANGE] = np.isin(_DATA_VALUES, (0, 127))
            self._allowed_data2[NOTE_OFF] = _DATA_VALUES == 0
        self._allowed_pitches = request.allowed_pitches
        self._allowed_instruments = request.allowed_instruments

        # Every player expects drums, and only drums, on the drum channel.
        is_drum_channel = _BYTE_VALUES % CHANNEL_SLOT_COUNT == DRUM_CHANNEL
        is_compatible = is_drum_channel[:, None] == (_BYTE_VALUES >= DRUM_KIT)
        self._instruments_by_channel = is_compatible & self._allowed_instruments
        is_first_port = _BYTE_VALUES < CHANNEL_SLOT_COUNT  # Many players support no other.
        self._allowed_channels = self._instruments_by_channel.any(1) & is_first_port

    def set_prompt(self, prompt: Rows, rest_ticks: int) -> None:
        """Constrain the next rows to follow `prompt` after at least `rest_ticks`.

        A channel with notes keeps its instrument. If the prompt sets programs and no instruments
        are requested, new rows use only its channels and the drum channel.
        """
        self._has_started = len(prompt) > 0
        self._min_delta_ticks = rest_ticks
        channel_rows = prompt[prompt[:, EVENT] < TEMPO]
        for channel in np.unique(prompt[prompt[:, EVENT] == NOTE_ON, CHANNEL]):
            instrument = channel_rows[channel_rows[:, CHANNEL] == channel, INSTRUMENT][-1]
            is_instrument = instrument == _BYTE_VALUES
            self._instruments_by_channel[channel] = is_instrument & self._allowed_instruments
        if (prompt[:, EVENT] == PROGRAM_CHANGE).any() and self._allowed_instruments.all():
            self._allowed_channels = _BYTE_VALUES == DRUM_CHANNEL
        self._allowed_channels |= np.isin(_BYTE_VALUES, channel_rows[:, CHANNEL])
        self._allowed_channels &= self._instruments_by_channel.any(1)
        if not self._allowed_channels.any():
            raise SettingsError("the prompt leaves no channel free for the requested instruments")

    def sample_fields(self, rows: Rows, predict: Callable[[str], Any], tracker: RowTracker) -> None:
        """Sample the (B, 6) `rows` in place. `predict` returns a field's distribution."""
        for field in FIELD_ORDER:
            if field == "tick":
                values = self._sample_delta_ticks(predict(field))
            else:
                logits = predict(field).logits
                values = self._token_sampler.sample(logits, self._get_mask(field, rows, tracker))
            rows[:, FIELDS.index(field)] = values[:, 0]
        self._has_started = True
        self._min_delta_ticks = 0
        self._rows_at_tick = (self._rows_at_tick + 1) * (rows[:, [DELTA_TICKS]] == 0)
        self._rows_since_note_on = (self._rows_since_note_on + 1) * (rows[:, [EVENT]] != NOTE_ON)

    def _sample_delta_ticks(self, distribution: Any) -> NDArray[np.int64]:
        """Return (B, 1) deltas, clamped so that time neither stalls nor skips a long silence."""
        min_ticks = np.where(self._rows_at_tick >= _MAX_ROWS_PER_TICK, self._ppq, 0)
        ticks = self._token_sampler.sample_ticks(distribution)
        ticks = ticks.clip(min_ticks, MAX_GAP_QUARTERS * self._ppq)
        # A piece's first row falls on the first beat.
        return np.maximum(ticks * self._has_started, self._min_delta_ticks)

    def _get_mask(self, field: str, rows: Rows, tracker: RowTracker) -> NDArray[np.bool_]:
        """Return the (B, values) mask of `field`'s allowed values. Each row has at least one."""
        event, instrument = rows[:, [EVENT]], rows[:, [INSTRUMENT]]
        channel = rows[:, CHANNEL]
        if field == "event":
            is_crowded = self._rows_at_tick >= _MAX_ROWS_PER_TICK_BEFORE_NOTES_ONLY
            needs_note_on = self._rows_since_note_on >= _MAX_ROWS_WITHOUT_NOTE_ON
            max_event = np.where(needs_note_on, NOTE_ON, np.where(is_crowded, NOTE_OFF, END))
            has_held_key = tracker.get_sounding_channels().any(1, keepdims=True)
            is_possible = has_held_key | (_EVENT_VALUES != NOTE_OFF)
            return self._allowed_events & (max_event >= _EVENT_VALUES) & is_possible
        if field == "channel":
            sounding_channels = tracker.get_sounding_channels()
            channels = np.where(event == NOTE_OFF, sounding_channels, self._allowed_channels)
            return np.where(event < TEMPO, channels, _BYTE_VALUES == 0)
        if field == "instrument":
            current = np.where(event < TEMPO, tracker.get_instruments(channel)[:, None], 0)
            is_current = current == _BYTE_VALUES
            is_selectable = self._instruments_by_channel[channel]
            is_selectable |= is_current & self._allowed_instruments
            can_select = (event == NOTE_ON) | (event == PROGRAM_CHANGE)
            return np.where(can_select, is_selectable, is_current)
        if field == "data2":
            return self._allowed_data2[rows[:, EVENT]]
        mask = self._allowed_data1[rows[:, EVENT]]
        mask = np.where(event == NOTE_OFF, tracker.get_held_keys(channel), mask)
        mask = np.where((event == NOTE_ON) & (instrument < DRUM_KIT), self._allowed_pitches, mask)
        return np.where(event == PROGRAM_CHANGE, instrument % DRUM_KIT == _DATA_VALUES, mask)
