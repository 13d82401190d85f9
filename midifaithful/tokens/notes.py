"""`Notes`: the table of a piece's notes, which all code that needs notes uses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.arrays import reinterpret_array
from ..kernels.jit import compile_kernel
from ..kernels.scratch import allocate_scratch, get_scratch_buffer
from .columns import Columns
from .controllers import PEDAL_DOWN, SOSTENUTO, SUSTAIN
from .events import CONTROL_CHANGE, DRUM_KIT
from .pairing import pair_rows
from .resets import Resets, insert_resets
from .tempo import convert_to_seconds, find_tempo_segments

# Indexes into the blocks of int32 fields and of times that `_compute_note_arrays` allocates.
_PITCH, _VELOCITY, _CHANNEL, _INSTRUMENT, _TRACK, _ROW, _END_ROW, _INT32_FIELD_COUNT = range(8)
_START, _END, _SOUNDING_END, _TIME_COUNT = range(4)


@dataclass(slots=True, eq=False, repr=False)
class Notes:
    """A piece's notes in the order of their note-ons, with one array for each column.

    A mask, a slice or a list of indexes selects notes: `notes[notes.track == 2]`. Iteration yields
    a dict for each note, so `pandas.DataFrame(notes)` works. `to_dict` is the faster way.
    """

    pitch: NDArray[np.int32]
    velocity: NDArray[np.int32]
    channel: NDArray[np.int32]
    instrument: NDArray[np.int32]
    track: NDArray[np.int32]
    row: NDArray[np.int32]
    """The index of the note-on row."""
    end_row: NDArray[np.int32]
    """The index of the row at which the key is released."""
    released: NDArray[np.bool_]
    """Whether `end_row` is a note-off that is paired with this note."""
    start_tick: NDArray[np.int64]
    end_tick: NDArray[np.int64]
    sounding_end_tick: NDArray[np.int64]
    start: NDArray[np.float64]
    """In seconds, as are `end` and `sounding_end`."""
    end: NDArray[np.float64]
    sounding_end: NDArray[np.float64]
    """When the sound stops, which is after `end` if a sustain or sostenuto pedal holds the note."""

    @property
    def is_drum(self) -> NDArray[np.bool_]:
        """Whether each note's instrument is a drum kit."""
        return self.instrument >= DRUM_KIT

    def to_dict(self) -> dict[str, NDArray]:
        """Return the array of each column by name, including `is_drum`."""
        columns = {column.name: getattr(self, column.name) for column in fields(self)}
        return columns | {"is_drum": self.is_drum}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        columns = self.to_dict()
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return (dict(zip(columns, row, strict=True)) for row in rows)

    def __getitem__(self, selection: Any) -> "Notes":
        if isinstance(selection, int | np.integer):
            raise TypeError("index Notes with a mask, a slice or a list, or index a column")
        return Notes(*(getattr(self, column.name)[selection] for column in fields(self)))

    def __len__(self) -> int:
        return len(self.pitch)

    def __repr__(self) -> str:
        return f"<Notes: {len(self)} notes in {len(np.unique(self.track))} tracks>"


def read_notes(
    columns: Columns, track: NDArray[np.int32], ppq: int, find_resets: Callable[[], Resets]
) -> Notes:
    """Return the notes of validated `columns`. `track` contains each row's track.

    System resets matter only because they lift the pedals, so `find_resets` is called only if a
    pedal sustains a note.
    """
    has_sustained_notes, arrays = _compute_note_arrays(
        columns, track, int(ppq), get_scratch_buffer()
    )
    notes = Notes(*arrays)
    if not has_sustained_notes or not (resets := find_resets()).row.any():
        return notes
    event, data1, data2, *_ = (column[: resets.row[-1]] for column in columns)
    is_pedal = (event == CONTROL_CHANGE) & ((data1 == SUSTAIN) | (data1 == SOSTENUTO))
    pedal_down_rows = np.flatnonzero(is_pedal & (data2 >= PEDAL_DOWN))
    if len(pedal_down_rows):
        columns, source_rows = insert_resets(columns, resets, pedal_down_rows)
        _, arrays = _compute_note_arrays(
            columns, track[source_rows], int(ppq), get_scratch_buffer()
        )
        notes_with_resets = Notes(*arrays)
        notes.sounding_end_tick = notes_with_resets.sounding_end_tick
        notes.sounding_end = notes_with_resets.sounding_end
    return notes


@compile_kernel
def _compute_note_arrays(
    columns: Columns, track: NDArray[np.int32], ppq: int, scratch: NDArray[np.int64]
) -> tuple:
    """Return whether a pedal sustains any note, and the fields of `Notes` in order.

    `track` contains each row's track, and `scratch` is working memory from `get_scratch_buffer`.
    """
    _, data1, data2, channel, instrument, delta_ticks = columns
    row_ticks, scratch = allocate_scratch(scratch, len(delta_ticks))
    pairs = pair_rows(columns, track, scratch)
    count = len(pairs)
    current_tick = 0
    for row in range(len(delta_ticks)):
        current_tick += int(delta_ticks[row])
        row_ticks[row] = current_tick

    # The numeric fields share one allocation, which is faster than one for each.
    storage = np.empty((2 * _TIME_COUNT + (_INT32_FIELD_COUNT + 1) // 2, count), np.int64)
    ticks = storage[:_TIME_COUNT]
    flat_seconds = reinterpret_array(storage[_TIME_COUNT : 2 * _TIME_COUNT], np.float64)
    seconds = flat_seconds.reshape(_TIME_COUNT, count)
    int32_storage = reinterpret_array(storage[2 * _TIME_COUNT :], np.int32)
    integers = int32_storage[: _INT32_FIELD_COUNT * count].reshape(_INT32_FIELD_COUNT, count)
    released = np.empty(count, np.bool_)

    has_sustained_notes = False
    for note in range(count):
        start_row, end_row = pairs[note].start_row, pairs[note].end_row
        integers[_PITCH, note] = data1[start_row]
        integers[_VELOCITY, note] = data2[start_row]
        integers[_CHANNEL, note] = channel[start_row]
        integers[_INSTRUMENT, note] = instrument[start_row]
        integers[_TRACK, note] = pairs[note].track
        integers[_ROW, note] = start_row
        integers[_END_ROW, note] = end_row
        released[note] = pairs[note].released
        has_sustained_notes |= pairs[note].sounding_end_row != end_row
    for note in range(count):
        pair = pairs[note]
        seconds[_START, note] = ticks[_START, note] = row_ticks[pair.start_row]
        seconds[_END, note] = ticks[_END, note] = row_ticks[pair.end_row]
        seconds[_SOUNDING_END, note] = ticks[_SOUNDING_END, note] = row_ticks[pair.sounding_end_row]

    # Without sustained notes, the sounding ends are copied from the ends instead of converted.
    converted_count = (_TIME_COUNT if has_sustained_notes else _SOUNDING_END) * count
    _, start_ticks, tempos, elapsed = find_tempo_segments(columns)
    convert_to_seconds(flat_seconds[:converted_count], start_ticks, tempos, elapsed, ppq)
    if not has_sustained_notes:
        for note in range(count):
            seconds[_SOUNDING_END, note] = seconds[_END, note]
    return has_sustained_notes, (
        integers[_PITCH], integers[_VELOCITY], integers[_CHANNEL], integers[_INSTRUMENT],
        integers[_TRACK], integers[_ROW], integers[_END_ROW], released,
        ticks[_START], ticks[_END], ticks[_SOUNDING_END],
        seconds[_START], seconds[_END], seconds[_SOUNDING_END],
    )  # fmt: skip
