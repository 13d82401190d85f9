"""Gives generated notes the program, controllers and audible level of their channel in a song."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ..codec.editing import edit_and_mark
from ..codec.extras import Extra
from ..codec.instrument_changes import find_instrument_changes
from ..codec.messages import ESCAPE, SYSEX
from ..codec.resets import find_resets
from ..codec.texts import read_sysex_messages
from ..tokens.controllers import ALL_SOUND_OFF, EXPRESSION, PEDALS, RESET_CONTROLLERS, VOLUME
from ..tokens.events import CHANNELS_PER_PORT, CONTROL_CHANGE, NOTE_ON, PROGRAM_CHANGE
from ..tokens.piece import Tokens
from ..tokens.row_columns import ABSOLUTE_TICK, CHANNEL, DATA1, DATA2, DELTA_TICKS, EVENT, TimedRows
from ..tokens.state import EMPTY_STATE, advance_state
from ..tokens.timed import convert_to_timed_rows
from .splicing import GeneratedEvents

DEFAULT_LEVELS = {VOLUME: 100, EXPRESSION: 127}
MIN_AUDIBLE_LEVEL = 20
"""A volume or expression below this is more than 32 dB under full scale in General MIDI."""


class _ChannelHistory:
    """One channel's rows in a song, with absolute ticks, and the ticks of its port's resets."""

    def __init__(self, rows: TimedRows, reset_ticks: NDArray[np.int64]) -> None:
        self.rows, self.reset_ticks = rows, reset_ticks
        self.note_indexes = np.flatnonzero(rows[:, EVENT] == NOTE_ON)
        self.onsets = rows[self.note_indexes, ABSOLUTE_TICK]

    def list_levels(
        self, controller: int, added: TimedRows = EMPTY_STATE
    ) -> tuple[NDArray, NDArray]:
        """Return the ticks and values of `controller`, with the rows `added`, from tick -1 on."""
        rows = np.concatenate((self.rows, added))
        default = DEFAULT_LEVELS[controller]
        numbers = (controller, RESET_CONTROLLERS) if controller == EXPRESSION else (controller,)
        rows = rows[(rows[:, EVENT] == CONTROL_CHANGE) & np.isin(rows[:, DATA1], numbers)]
        ticks = np.concatenate(([-1], self.reset_ticks, rows[:, ABSOLUTE_TICK]))
        values = np.full(len(ticks), default)
        values[len(ticks) - len(rows) :] = np.where(
            rows[:, DATA1] == controller, rows[:, DATA2], default
        )
        order = ticks.argsort(kind="stable")
        return ticks[order], values[order]

    def list_audible_levels(self, controller: int) -> NDArray[np.int64]:
        """Return the value of `controller` at each of the song's notes where it is audible."""
        ticks, values = self.list_levels(controller)
        levels = values[ticks.searchsorted(self.onsets, "right") - 1]
        return levels[levels >= MIN_AUDIBLE_LEVEL]

    def copy_setup(self, note_index: int) -> TimedRows:
        """Return the program and controller rows that are in force at the row `note_index`."""
        rows = self.rows[:note_index]
        _, _, _, channel, instrument, note_tick = self.rows[note_index]
        last_reset_tick = self.reset_ticks[self.reset_ticks <= note_tick].max(initial=0)
        is_setting = (rows[:, EVENT] == CONTROL_CHANGE) & (rows[:, DATA1] < ALL_SOUND_OFF)
        is_setting &= ~np.isin(rows[:, DATA1], PEDALS)
        is_setup = is_setting | (rows[:, EVENT] == PROGRAM_CHANGE)
        setup = rows[is_setup & (rows[:, ABSOLUTE_TICK] >= last_reset_tick)]
        if PROGRAM_CHANGE not in setup[:, EVENT]:  # The note has the default program.
            setup = np.vstack((setup, [PROGRAM_CHANGE, 0, 0, channel, instrument, 0]))
        setup[:, DELTA_TICKS] = 0
        return advance_state(EMPTY_STATE, setup)


def _read_histories(song: Tokens, channels: list[int]) -> dict[int, _ChannelHistory]:
    """Return the history of each of `channels` in `song`."""
    rows = convert_to_timed_rows(song)
    _, reset_ticks, first_channels = find_resets(song)
    return {
        channel: _ChannelHistory(
            rows[(rows[:, CHANNEL] == channel) & (rows[:, EVENT] <= PROGRAM_CHANGE)],
            reset_ticks[first_channels == channel - channel % CHANNELS_PER_PORT],
        )
        for channel in channels
    }


def find_muted_channels(song: Tokens) -> set[int]:
    """Return the channels that have notes, all at an inaudible volume or expression."""
    channels = np.unique(song.channel[song.event == NOTE_ON]).tolist()
    return {
        channel
        for channel, history in _read_histories(song, channels).items()
        if not all(len(history.list_audible_levels(controller)) for controller in DEFAULT_LEVELS)
    }


def restore_channel_state(
    song: Tokens,
    sample: GeneratedEvents,
    start: int,
    stop: int | None,
    channels: Mapping[int, int],
    audible_from: Mapping[int, int],
) -> GeneratedEvents:
    """Return `sample` with the controls that its notes need between the ticks `start` and `stop`.

    `song` still has any notes that the sample replaces. `channels` maps the sample's channels to
    the song's. A song channel in `audible_from` may have its level raised from that tick on. `stop`
    is None for a continuation.
    """
    histories = _read_histories(song, list(channels.values()))
    controls = [sample.controls[~np.isin(sample.controls[:, CHANNEL], list(channels))]]
    for sample_channel, channel in channels.items():
        history = histories[channel]
        note_ons = sample.note_ons[sample.note_ons[:, CHANNEL] == sample_channel]
        onsets = np.unique(note_ons[:, ABSOLUTE_TICK].clip(min=start))
        onsets = onsets if stop is None else onsets[onsets < stop]
        rows = sample.controls[sample.controls[:, CHANNEL] == sample_channel]
        setups = _replay_setup(song, channel, history, onsets, is_continuation=stop is None)
        rows = np.concatenate((*setups, rows))
        if channel in audible_from:
            for controller in DEFAULT_LEVELS:
                late_onsets = onsets[onsets >= audible_from[channel]]
                rows = _raise_level(history, controller, rows, late_onsets, stop)
        rows[:, CHANNEL] = sample_channel
        controls.append(rows)
    return sample._replace(controls=np.concatenate(controls))


def _replay_setup(
    song: Tokens, channel: int, history: _ChannelHistory, onsets: NDArray, is_continuation: bool
) -> list[TimedRows]:
    """Return copies of the channel's setup, for `onsets` before its first note or after its last.

    A prompt may be cut just after a program change, so a continuation undoes only resets.
    """
    if not len(history.onsets):
        return []
    copies = []
    is_early, is_late = onsets < history.onsets[0], onsets > history.onsets[-1]
    # Early notes copy the setup of the song's first note, and late notes that of its last.
    for nearest, outside_ticks in ((0, onsets[is_early]), (-1, onsets[is_late])):
        if not len(outside_ticks):
            continue
        change_ticks = (
            history.reset_ticks if is_continuation else find_instrument_changes(song, channel)
        )
        # The changes divide time into segments. Each needs one copy, but for the nearest note's.
        segments, first_indexes = np.unique(
            change_ticks.searchsorted(outside_ticks, "right"), return_index=True
        )
        nearest_segment = change_ticks.searchsorted(history.onsets[nearest], "right")
        ticks = outside_ticks[first_indexes[segments != nearest_segment]]
        for tick in _repeat_after_ties(ticks, change_ticks):
            setup = history.copy_setup(history.note_indexes[nearest])
            setup[:, ABSOLUTE_TICK] = tick
            copies.append(setup)
    return copies


def _repeat_after_ties(ticks: NDArray, song_ticks: NDArray) -> NDArray[np.int64]:
    """Return `ticks`, plus the tick after any in `song_ticks`, since a later track wins a tie."""
    return np.union1d(ticks, np.intersect1d(ticks, song_ticks) + 1)


def _raise_level(
    history: _ChannelHistory, controller: int, rows: TimedRows, onsets: NDArray, stop: int | None
) -> TimedRows:
    """Return a sample's control `rows`, with `controller` at its median for inaudible `onsets`.

    A continuation never falls under half of the median. An infill keeps the song's fades, unless
    the majority of `onsets` are inaudible.
    """
    levels = history.list_audible_levels(controller)
    median_level = int(np.median(levels)) if len(levels) else DEFAULT_LEVELS[controller]
    min_level = max(median_level // 2 if stop is None else 0, MIN_AUDIBLE_LEVEL)
    is_level = (rows[:, EVENT] == CONTROL_CHANGE) & (rows[:, DATA1] == controller)
    rows = rows[~is_level | (rows[:, DATA2] >= min_level)]
    ticks, values = history.list_levels(controller, rows)
    level_indexes = ticks.searchsorted(onsets, "right") - 1
    is_low = values[level_indexes] < min_level
    if not is_low.any() or (stop is not None and is_low.mean() <= 0.5):
        return rows
    raised_ticks = onsets[is_low][np.unique(level_indexes[is_low], return_index=True)[1]]
    changes = [(tick, median_level) for tick in _repeat_after_ties(raised_ticks, ticks)]
    if stop is not None and history.onsets.max(initial=0) >= stop:
        ticks, values = history.list_levels(controller)
        changes.append((stop - 1, values[ticks.searchsorted(stop) - 1]))
    added = [[CONTROL_CHANGE, controller, value, 0, 0, tick] for tick, value in changes]
    return np.vstack((rows, added))


def _is_master_volume(data: bytes) -> bool:
    """Return whether a SysEx payload is `7F <device> 04 01 <low byte> <high byte>`."""
    return len(data) == 6 and data[0] == 0x7F and data[2:4] == b"\x04\x01"


def restore_master_volume(song: Tokens, tick: int) -> Tokens:
    """Return `song` with its highest Master Volume repeated at `tick`, if it has fallen by half."""
    messages = [extra for extra in read_sysex_messages(song) if _is_master_volume(extra.data)]
    loudest = max((extra.data for extra in messages), key=lambda data: data[-1], default=b"\0")
    if not messages or 2 * messages[-1].data[-1] >= loudest[-1]:
        return song
    data = bytes([SYSEX, len(loudest) + 1, *loudest, ESCAPE])
    return edit_and_mark(song, None, None, extras=[Extra(messages[-1].track, tick, data)])[0]
