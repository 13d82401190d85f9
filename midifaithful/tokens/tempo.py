"""The encoding of tempo rows, and `TempoMap`, which converts between ticks and seconds."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..kernels.jit import compile_inline, compile_kernel, register_shared
from .columns import Columns
from .events import DEFAULT_TEMPO, MAX_TICK, TEMPO, TEMPO_FINE

MAX_TEMPO = 2**24 - 1
"""In microseconds per quarter note."""


class TempoMap(NamedTuple):
    """A piece's segments of constant tempo. The first has `DEFAULT_TEMPO`, and may be empty."""

    ppq: int
    rows: NDArray[np.int64]
    """The index of the tempo row that starts each segment, or -1 for the first segment."""
    starts: NDArray[np.int64]
    """The absolute tick at which each segment starts."""
    tempos: NDArray[np.int64]
    """In microseconds per quarter note."""
    elapsed: NDArray[np.float64]
    """The sum of ticks times tempo before each segment. In this unit no rounding accumulates."""

    @classmethod
    def from_columns(cls, columns: Columns, ppq: int) -> "TempoMap":
        """Create the tempo map of validated `columns`."""
        return cls(ppq, *find_tempo_segments(columns))

    def seconds(self, ticks: ArrayLike) -> NDArray[np.float64]:
        """Convert absolute `ticks`, which may be fractional, to seconds."""
        times = np.array(ticks, np.float64, order="C")
        convert_to_seconds(times.reshape(-1), self.starts, self.tempos, self.elapsed, int(self.ppq))
        return times

    def ticks(self, seconds: ArrayLike) -> NDArray[np.float64]:
        """Convert `seconds` to fractional absolute ticks."""
        elapsed = np.multiply(seconds, self.ppq * 1e6)
        segments = self.elapsed[1:].searchsorted(elapsed, "right")
        return self.starts[segments] + (elapsed - self.elapsed[segments]) / self.tempos[segments]

    def compute_fixed_tempo_ticks(
        self, delta_ticks: NDArray[np.uint32], ppq: int
    ) -> NDArray[np.int64]:
        """Return each row's absolute time in ticks of `ppq` at a constant `DEFAULT_TEMPO`.

        `delta_ticks` is the `tick` column of the piece that this map belongs to.
        """
        rate = Fraction(ppq, DEFAULT_TEMPO)
        # The delta of a tempo row elapses at the previous tempo.
        row_counts = np.diff(self.rows + 1, append=len(delta_ticks))
        factors = (self.tempos * rate.numerator).repeat(row_counts)
        return accumulate_rounded(delta_ticks * factors, self.ppq * rate.denominator)


@register_shared
def encode_tempo(microseconds: Any) -> tuple[Any, Any, Any]:
    """Split a 24-bit tempo into its row's `data1` and `data2`, and 10 bits for `TEMPO_FINE`."""
    return microseconds >> 17, microseconds >> 10 & 127, microseconds & 1023


@register_shared
def encode_fine_tempo(fine: Any) -> tuple[Any, Any]:
    """Split the low 10 bits of a tempo into the `data1` and `data2` of a `TEMPO_FINE` row."""
    return fine >> 3, fine & 7


@register_shared
def decode_tempo(data1: Any, data2: Any, fine: Any) -> Any:
    """Return the tempo in microseconds per quarter note. This inverts `encode_tempo`."""
    return data1 << 17 | data2 << 10 | fine


def make_tempo_rows(microseconds: int, tick: int = 0) -> list[list[int]]:
    """Return the one or two rows that set `microseconds` per quarter note, with delta `tick`."""
    data1, data2, fine = encode_tempo(microseconds)
    tempo_row = [TEMPO, data1, data2, 0, 0, tick]
    return [tempo_row, [TEMPO_FINE, *encode_fine_tempo(fine), 0, 0, 0]] if fine else [tempo_row]


def accumulate_rounded(deltas: NDArray[np.int64], divisor: int) -> NDArray[np.int64]:
    """Return the exact cumulative sum of `deltas / divisor`, rounded half up.

    Each quotient is clamped to `MAX_TICK`, so the sum cannot overflow.
    """
    quotients = deltas // divisor
    remainder_sums = (deltas - quotients * divisor).cumsum()
    return np.minimum(quotients, MAX_TICK).cumsum() + (remainder_sums + divisor // 2) // divisor


def compute_delta_ticks(absolute_ticks: NDArray[np.int64]) -> NDArray[np.uint32]:
    """Convert sorted `absolute_ticks` to deltas, each clamped to `MAX_TICK`."""
    deltas = absolute_ticks.copy()
    deltas[1:] -= absolute_ticks[:-1]
    return np.minimum(deltas, MAX_TICK, out=deltas).astype(np.uint32)


@compile_inline
def read_fine_tempo(columns: Columns, row: int) -> int:
    """Return the low 10 bits of the tempo at `row`, or 0 if no valid `TEMPO_FINE` row follows."""
    event, data1, data2, _, _, delta_ticks = columns
    next_row = row + 1
    if event[row] != TEMPO or next_row == len(event) or event[next_row] != TEMPO_FINE:
        return 0
    is_valid = delta_ticks[next_row] == 0 and data2[next_row] < 8
    return int(np.int64(data1[next_row]) << 3 | np.int64(data2[next_row])) if is_valid else 0


@compile_kernel
def find_tempo_segments(columns: Columns) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return `rows`, `starts`, `tempos` and `elapsed` of a `TempoMap`. Tempos of 0 are ignored."""
    event, data1, data2, _, _, delta_ticks = columns
    tempo_row_count = 0
    for row in range(len(event)):
        tempo_row_count += event[row] == TEMPO
    rows = np.empty(tempo_row_count + 1, np.int64)
    starts = np.empty(tempo_row_count + 1, np.int64)
    tempos = np.empty(tempo_row_count + 1, np.int64)
    elapsed = np.empty(tempo_row_count + 1, np.float64)
    rows[0], starts[0], tempos[0], elapsed[0] = -1, 0, DEFAULT_TEMPO, 0.0
    segment = row = current_tick = 0
    for _ in range(tempo_row_count):
        while event[np.uintp(row)] != TEMPO:
            current_tick += int(delta_ticks[np.uintp(row)])
            row += 1
        current_tick += int(delta_ticks[row])
        fine = read_fine_tempo(columns, row)
        tempo = decode_tempo(np.int64(data1[row]), np.int64(data2[row]), fine)
        if tempo:
            segment_ticks = current_tick - starts[segment]
            elapsed[segment + 1] = elapsed[segment] + segment_ticks * float(tempos[segment])
            segment += 1
            rows[segment], starts[segment], tempos[segment] = row, current_tick, tempo
        row += 1
    count = segment + 1
    return rows[:count], starts[:count], tempos[:count], elapsed[:count]


@compile_kernel
def convert_to_seconds(
    times: NDArray[np.float64], starts: NDArray, tempos: NDArray, elapsed: NDArray, ppq: int
) -> None:
    """Convert `times` from absolute ticks to seconds in place, with the arrays of a `TempoMap`.

    The last segment found is cached, so this is fastest for nearly sorted `times`.
    """
    last_segment = len(starts) - 1
    elapsed_per_second = ppq * 1e6
    if starts[last_segment] == 0:
        tempo = float(tempos[last_segment])
        for index in range(len(times)):
            times[index] = times[index] * tempo / elapsed_per_second
        return
    start_tick = end_tick = tempo = start_elapsed = 0.0
    for index in range(len(times)):
        tick = times[index]
        if not start_tick <= tick < end_tick:
            low, high = 0, last_segment + 1  # Binary search for the segment.
            while high - low > 1:
                middle = (low + high) >> 1
                low, high = (middle, high) if starts[middle] <= tick else (low, middle)
            start_tick = float(starts[low])
            end_tick = float(starts[high]) if low < last_segment else np.inf
            tempo = float(tempos[low])
            start_elapsed = elapsed[low]
        times[index] = (start_elapsed + (tick - start_tick) * tempo) / elapsed_per_second
