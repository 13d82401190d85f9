"""A piece's notes, with each channel's pitch bend, sustain pedal, gain and pan over time."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import SettingsError
from ..io.validation import validate_number
from ..tokens import controllers as cc
from ..tokens.events import BEND_CENTRE, CHANNELS_PER_PORT, CONTROL_CHANGE, PITCH_BEND
from ..tokens.notes import Notes
from ..tokens.piece import Tokens
from ..tokens.resets import INSERTED

_DEFAULT_BEND_SEMITONES = 2
_MPE_BEND_SEMITONES = 48
_MPE_MANAGER_CHANNELS = 0, 15
"""Within a port, the channels that can manage the lower and the upper MPE zone."""


class Curve(NamedTuple):
    """A step function that takes `values[i]` from `seconds[i]` on. `seconds[0]` is -inf."""

    seconds: NDArray[np.float64]
    values: NDArray[np.float64]

    def get_values(self, seconds: ArrayLike) -> NDArray[np.float64]:
        """Return the value at each of `seconds`."""
        return self.values[np.searchsorted(self.seconds, seconds, side="right") - 1]

    def add_curve(self, other: "Curve") -> "Curve":
        """Return the sum of this curve and `other`."""
        seconds = np.union1d(self.seconds, other.seconds)
        return Curve(seconds, self.get_values(seconds) + other.get_values(seconds))


class Controls(NamedTuple):
    """One channel's controllers over time."""

    bend_semitones: Curve
    """The pitch bend under the channel's bend range, plus its fine and coarse tuning."""
    pedal: Curve
    """The sustain pedal, from 0 to 127."""
    gain: Curve
    """The amplitude factor of volume and expression, from 0 to 1."""
    pan: Curve
    """From 0, left, to 1, right."""


@dataclass(frozen=True)
class Performance:
    """A piece's notes in onset order, and the controls of each channel that has notes."""

    notes: Notes
    controls: dict[int, Controls]

    @classmethod
    def from_tokens(cls, tokens: Tokens) -> "Performance":
        """Read `tokens`. Notes that still sound at the last channel message end there."""
        notes = tokens.notes()
        notes.end, notes.sounding_end = np.minimum(
            [notes.end, notes.sounding_end], tokens.duration()
        )
        tokens, source_rows = tokens.expand_resets(_find_control_rows(tokens))
        control_rows, seconds = _find_control_rows(tokens), tokens.seconds()

        @cache
        def read_channel(channel: int) -> tuple[Controls, int]:
            """Return the controls of `channel`, and the size of the MPE zone that it manages."""
            rows = control_rows[tokens.channel[control_rows] == channel]
            manager = find_mpe_manager(channel)
            bend_range = _DEFAULT_BEND_SEMITONES if manager is None else _MPE_BEND_SEMITONES
            controls, zone_size = _read_controls(
                tokens, rows, seconds[rows], source_rows[rows] == INSERTED, bend_range
            )
            if manager is None:
                return controls, zone_size
            bend = controls.bend_semitones.add_curve(read_channel(manager)[0].bend_semitones)
            return controls._replace(bend_semitones=bend), 0

        def find_mpe_manager(channel: int) -> int | None:
            """Return the manager of the MPE zone of which `channel` is a member, if any."""
            port, port_channel = divmod(channel, CHANNELS_PER_PORT)
            if port_channel in _MPE_MANAGER_CHANNELS:
                return None
            for manager in (port * CHANNELS_PER_PORT + index for index in _MPE_MANAGER_CHANNELS):
                _, zone_size = read_channel(manager)
                if zone_size >= abs(manager - channel):
                    return manager
            return None

        channels = np.unique(notes.channel).tolist()
        return cls(notes, {channel: read_channel(channel)[0] for channel in channels})


def resolve_time_range(
    tokens: Tokens, start_seconds: float, end_seconds: float | None
) -> tuple[float, float]:
    """Validate a time range, and return it with its end clamped to the duration of `tokens`."""
    duration = tokens.duration()
    start_seconds = validate_number("start_seconds", start_seconds)
    end_seconds = None if end_seconds is None else validate_number("end_seconds", end_seconds)
    if not 0 <= start_seconds <= duration:
        raise SettingsError(f"the start is {start_seconds:g} s; the piece lasts {duration:.1f} s")
    if end_seconds is not None and not end_seconds > start_seconds:
        raise SettingsError(
            f"the end, {end_seconds:g} s, must lie after the start, {start_seconds:g} s"
        )
    return start_seconds, duration if end_seconds is None else min(end_seconds, duration)


def _find_control_rows(tokens: Tokens) -> NDArray[np.int64]:
    return np.flatnonzero(np.isin(tokens.event, (CONTROL_CHANGE, PITCH_BEND)))


def _read_controls(
    tokens: Tokens, rows: NDArray, seconds: NDArray, is_system_reset: NDArray, bend_range: int
) -> tuple[Controls, int]:
    """Return the controls that one channel's `rows` set, and the size of its MPE zone.

    `seconds` and `is_system_reset` have an element for each of `rows`. `bend_range` is the
    initial range in semitones.
    """
    is_bend = tokens.event[rows] == PITCH_BEND
    data1, data2 = tokens.data1[rows].astype(np.int16), tokens.data2[rows].astype(np.int16)
    controller = np.where(is_bend, -1, data1)
    is_reset = controller == cc.RESET_CONTROLLERS

    def fill_forward(
        is_set: NDArray, initial: int, values: NDArray = data2, resets: NDArray = is_system_reset
    ) -> NDArray:
        """Return the latest of `values[is_set]`, before the first row and after each row.

        The rows that `resets` marks restore `initial`.
        """
        is_change, values = is_set | resets, np.where(resets, initial, values)
        return np.append(initial, values[is_change])[np.append(0, np.cumsum(is_change))]

    def build_curve(values: NDArray) -> Curve:
        is_change = np.append(True, values[1:] != values[:-1])
        return Curve(np.append(-np.inf, seconds)[is_change], values[is_change].astype(np.float64))

    # Data entry applies to a registered parameter (RPN) only if no NRPN was selected since.
    is_selector = (controller >= cc.NRPN_FINE) & (controller <= cc.RPN)
    is_rpn = fill_forward(is_selector, cc.NRPN_FINE, controller, resets=is_reset) >= cc.RPN_FINE
    rpn_msb = fill_forward(controller == cc.RPN, 0)
    rpn_lsb = fill_forward(controller == cc.RPN_FINE, 127)
    selected_rpn = np.where(is_rpn, rpn_msb << 7 | rpn_lsb, -1)[1:]

    def read_rpn(number: int, initial: int, lsb_per_unit: int) -> NDArray:
        """Return the value of RPN `number` in units of its MSB.

        As MIDI 1.0 requires, a data entry MSB sets the LSB to 0.
        """
        is_msb = (selected_rpn == number) & (controller == cc.DATA_ENTRY)
        is_lsb = (selected_rpn == number) & (controller == cc.DATA_ENTRY_FINE)
        lsb = fill_forward(is_lsb, 0, resets=is_msb | is_system_reset)
        return fill_forward(is_msb, initial) + lsb / lsb_per_unit

    raw_bend = fill_forward(is_bend, BEND_CENTRE, data2 << 7 | data1, resets=is_reset)
    bend_semitones = (raw_bend / BEND_CENTRE - 1) * read_rpn(cc.BEND_RANGE, bend_range, 100)
    fine_semitones = read_rpn(cc.FINE_TUNING, 64, 128) / 64 - 1
    tuning_semitones = fine_semitones + read_rpn(cc.COARSE_TUNING, 64, 128) // 1 - 64
    volume = fill_forward(controller == cc.VOLUME, 100)
    expression = fill_forward(controller == cc.EXPRESSION, 127, resets=is_reset)
    controls = Controls(
        bend_semitones=build_curve(bend_semitones + tuning_semitones),
        pedal=build_curve(fill_forward(controller == cc.SUSTAIN, 0, resets=is_reset)),
        gain=build_curve((volume * expression / 127**2) ** 2),
        pan=build_curve(fill_forward(controller == cc.PAN, 64) / 127),
    )
    return controls, int(read_rpn(cc.MPE_ZONE, 0, 128).max())
