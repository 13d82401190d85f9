"""Transposition, time stretch and velocity shift, of one piece or randomly of a batch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import SettingsError
from ..io.validation import validate_integer, validate_number
from ..kernels.jit import compile_inline, compile_kernel
from .events import (
    CHANNEL_COUNT,
    DEFAULT_TEMPO,
    DRUM_KIT,
    KEY_SIGNATURE,
    NOTE_ON,
    POLYTOUCH,
    TEMPO,
    TEMPO_FINE,
)
from .piece import Tokens
from .row_columns import (
    ABSOLUTE_TICK,
    CHANNEL,
    DATA1,
    DATA2,
    DELTA_TICKS,
    EVENT,
    INSTRUMENT,
)
from .tempo import (
    MAX_TEMPO,
    compute_delta_ticks,
    decode_tempo,
    encode_fine_tempo,
    encode_tempo,
    make_tempo_rows,
)
from .views import get_view

MAX_STRETCH = 1000
_FIFTHS_PER_SEMITONE = 7
_FIVE_FLATS = 2
"""A key signature's `data1` is its sharps plus 7. Transposed keys have 5 flats to 6 sharps."""
_COARSE_TEMPO_STEP = 1024
"""The resolution in microseconds of a tempo row without a `TEMPO_FINE` row."""
_UNSEEN_KEY, _PITCHED_KEY, _DRUM_KEY = range(3)


def transpose(tokens: Tokens, semitones: int) -> Tokens:
    """Transpose notes, polytouch and key signatures, but not drums. The layout is kept.

    Raise `SettingsError` if a pitch would leave the range 0 to 127.
    """
    rows = tokens.stack()
    min_shift, max_shift = find_shift_limits(rows)
    reason = ", so that no pitch leaves 0 to 127"
    semitones = validate_integer(
        "semitones", semitones, min_shift, max_shift, message_suffix=reason
    )
    shift_pitches(rows, semitones)
    return tokens.with_stack(rows)


def shift_velocity(tokens: Tokens, amount: int) -> Tokens:
    """Add `amount` to every note-on's velocity, clamped to 1 to 127. The layout is kept."""
    amount = validate_integer("the velocity shift", amount, -127, 127)
    rows = tokens.stack()
    shift_velocities(rows, amount)
    return tokens.with_stack(rows)


def stretch(tokens: Tokens, factor: float, view: str = "full") -> Tokens:
    """Multiply the duration of `tokens` by `factor`. The result has no layout.

    If `view` keeps tempo rows, the tempos are scaled, so beats stay on their ticks. Otherwise the
    ticks are scaled.
    """
    factor = validate_number("factor", factor, 1 / MAX_STRETCH, MAX_STRETCH)
    rows = tokens.stack()
    if not get_view(view).keeps_tempo:
        scaled_ticks = np.rint(tokens.absolute_ticks() * factor).astype(np.int64)
        rows[:, DELTA_TICKS] = compute_delta_ticks(scaled_ticks)
        return Tokens.from_stack(rows, tokens.ppq)

    def make_scaled_tempo_rows(tempo: int, delta_ticks: int = 0) -> list[list[int]]:
        scaled_tempo = round(tempo * factor)
        if not 1 <= scaled_tempo <= MAX_TEMPO:
            raise SettingsError(
                f"a stretch factor of {factor} gives a tempo of {scaled_tempo:,} microseconds per "
                f"quarter note; MIDI allows 1 to {MAX_TEMPO:,}"
            )
        return make_tempo_rows(scaled_tempo, delta_ticks)

    tempo_map = tokens.tempo_map()
    tempo_rows, tempos = tempo_map.rows[1:], tempo_map.tempos[1:]
    starts_with_tempo = len(tempo_rows) > 0 and not tokens.tick[: tempo_rows[0] + 1].any()
    blocks: list = [] if starts_with_tempo else [make_scaled_tempo_rows(DEFAULT_TEMPO)]
    next_row = 0
    for row, tempo in zip(tempo_rows.tolist(), tempos.tolist(), strict=True):
        blocks += rows[next_row:row], make_scaled_tempo_rows(tempo, rows[row, DELTA_TICKS])
        next_row = row + len(make_tempo_rows(tempo))
    return Tokens.from_stack(np.concatenate((*blocks, rows[next_row:])), tokens.ppq)


class WindowChanges(NamedTuple):
    """The augmentation of each window of a batch."""

    semitones: NDArray[np.int64]
    velocity_shifts: NDArray[np.int64]
    stretch_factors: NDArray[np.float64]


@dataclass(frozen=True)
class Augmentation:
    """The maximum change of a window in either direction. Each amount is sampled uniformly."""

    semitones: int = 3
    stretch: float = 0.05
    velocity: int = 4

    def __post_init__(self) -> None:
        for name in ("semitones", "velocity"):
            object.__setattr__(self, name, validate_integer(name, getattr(self, name), 0, 127))
        object.__setattr__(self, "stretch", validate_number("stretch", self.stretch, 0, 0.999999))

    def sample_changes(
        self, shift_limits: NDArray[np.int64], random: np.random.Generator
    ) -> WindowChanges:
        """Sample the changes of B windows, given the (B, 2) `find_shift_limits` of each."""
        count = len(shift_limits)
        min_shifts, max_shifts = shift_limits.clip(-self.semitones, self.semitones).T
        return WindowChanges(
            random.integers(min_shifts, max_shifts + 1),
            random.integers(-self.velocity, self.velocity + 1, count),
            random.uniform(1 - self.stretch, 1 + self.stretch, count),
        )

    def apply(
        self, windows: NDArray[np.int64], view: str, random: np.random.Generator
    ) -> NDArray[np.int64]:
        """Augment the contiguous (batch, length, columns) array `windows` in place.

        Return each window's transposition in semitones. Windows of rows must have absolute ticks.
        """
        changes = self.sample_changes(_find_batch_shift_limits(windows), random)
        _change_batch(windows, *changes)
        if not get_view(view).keeps_tempo:
            scaled_ticks = windows[..., ABSOLUTE_TICK] * changes.stretch_factors[:, None]
            windows[..., ABSOLUTE_TICK] = np.rint(scaled_ticks)
        return changes.semitones


# The kernels below take rows or positions, whose first five columns agree.


@compile_inline
def _classify_pitched(rows: NDArray, index: int, key_types: NDArray[np.uint8]) -> bool:
    """Return whether `DATA1` of a row is a pitch and not a drum. Call it for the rows in order.

    A channel can switch to or from drums during a note, so a note-off or a polytouch is classified
    like its note-on. `key_types` records that for each channel and key.
    """
    event = rows[index, EVENT]
    if event > POLYTOUCH:
        return False
    channel, key = rows[index, CHANNEL], rows[index, DATA1]
    if event == NOTE_ON or key_types[channel, key] == _UNSEEN_KEY:
        key_types[channel, key] = _DRUM_KEY if rows[index, INSTRUMENT] >= DRUM_KIT else _PITCHED_KEY
    return key_types[channel, key] == _PITCHED_KEY


@compile_kernel
def find_shift_limits(rows: NDArray) -> tuple[int, int]:
    """Return the minimum and the maximum transposition that keeps pitches in 0 to 127."""
    key_types = np.zeros((CHANNEL_COUNT, 128), np.uint8)
    min_pitch, max_pitch = 127, 0
    for index in range(len(rows)):
        if _classify_pitched(rows, index, key_types):
            pitch: Any = np.int64(rows[index, DATA1])
            min_pitch, max_pitch = min(min_pitch, pitch), max(max_pitch, pitch)
    return -min_pitch, 127 - max_pitch


@compile_kernel
def shift_pitches(rows: NDArray, semitones: int) -> None:
    """Transpose the pitches and the key signatures of `rows`, in place."""
    key_types = np.zeros((CHANNEL_COUNT, 128), np.uint8)
    for index in range(len(rows)):
        if _classify_pitched(rows, index, key_types):
            rows[index, DATA1] += semitones
        elif rows[index, EVENT] == KEY_SIGNATURE and semitones % 12:
            fifths = rows[index, DATA1] + _FIFTHS_PER_SEMITONE * semitones
            rows[index, DATA1] = (fifths - _FIVE_FLATS) % 12 + _FIVE_FLATS


@compile_kernel
def shift_velocities(rows: NDArray, amount: int) -> None:
    """Add `amount` to the note-on velocities of `rows`, in place and clamped to 1 to 127."""
    for index in range(len(rows)):
        if rows[index, EVENT] == NOTE_ON:
            rows[index, DATA2] = min(max(rows[index, DATA2] + amount, 1), 127)


@compile_inline
def _write_tempo(row: NDArray, next_row: NDArray, tempo: int) -> None:
    """Store `tempo` in a tempo `row`, and in `next_row` if that is a fine row."""
    data1, data2, fine = encode_tempo(tempo)
    fine_data1, fine_data2 = encode_fine_tempo(fine)
    row[DATA1], row[DATA2] = data1, data2
    if next_row[EVENT] == TEMPO_FINE:
        next_row[DATA1], next_row[DATA2] = fine_data1, fine_data2


@compile_inline
def scale_tempos(rows: NDArray, factor: float) -> None:
    """Multiply the tempos of `rows` by `factor`, in place. Tempos of 0 are ignored.

    No row is added, so a tempo without a fine row is rounded to `_COARSE_TEMPO_STEP`.
    """
    for index in range(len(rows)):
        if rows[index, EVENT] != TEMPO:
            continue
        row, next_row = rows[index], rows[min(index + 1, len(rows) - 1)]
        has_fine_row = next_row[EVENT] == TEMPO_FINE
        is_fine_valid = has_fine_row and next_row[DATA2] < 8
        fine = next_row[DATA1] << 3 | next_row[DATA2] if is_fine_valid else 0
        tempo = decode_tempo(row[DATA1], row[DATA2], fine)
        step = 1 if has_fine_row else _COARSE_TEMPO_STEP
        step_count = min(max(int(np.rint(tempo * factor / step)), 1), MAX_TEMPO // step)
        if tempo:
            _write_tempo(row, next_row, step_count * step)


@compile_kernel
def _find_batch_shift_limits(windows: NDArray[np.int64]) -> NDArray[np.int64]:
    limits = np.empty((len(windows), 2), np.int64)
    for index in range(len(windows)):
        limits[index, 0], limits[index, 1] = find_shift_limits(windows[index])
    return limits


@compile_kernel
def _change_batch(
    windows: NDArray[np.int64], semitones: NDArray, velocity_shifts: NDArray, factors: NDArray
) -> None:
    for index in range(len(windows)):
        shift_pitches(windows[index], semitones[index])
        shift_velocities(windows[index], velocity_shifts[index])
        scale_tempos(windows[index], factors[index])
