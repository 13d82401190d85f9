"""Pairs note-ons with note-offs, and finds the row at which each note stops sounding.

A note is open from its note-on until a row ends it. Pairing takes three steps:

1. Each note-off closes the latest open note of its key in its track. This identifies the notes that
   are never released.
2. A note-off that closed nothing goes to the oldest open note of its key in any track.
3. Where a track's notes overlap on a key, their note-offs are reassigned first in, first out.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.arrays import reinterpret_array
from ..kernels.jit import compile_inline, compile_kernel
from ..kernels.scratch import allocate_scratch
from .actions import (
    ALL_KEYS_UP,
    ALL_SILENT,
    KEY_DOWN,
    KEY_UP,
    LIFT_PEDALS,
    MOVE_SOSTENUTO,
    MOVE_SUSTAIN,
    NO_ACTION,
    get_action,
)
from .columns import Columns
from .controllers import PEDAL_DOWN
from .events import NOTE_ON

# Note indexes start at 1, so that they can be unsigned with 0 as the null link.
_NOTE_DTYPE = np.dtype(
    [
        ("start_row", "u4"),
        ("end_row", "u4"),
        ("sounding_end_row", "u4"),
        ("released", "u4"),
        ("track", "u4"),
        ("next_on_key", "u4"),
        ("previous_open", "u4"),  # The next entry in its key's stack of open notes.
        # Notes that overlap on a key in one track form a linked list, called a chain.
        ("chain_head", "u4"),  # 0 if the note is in no chain.
        ("chain_next", "u4"),
        ("chain_cursor", "u4"),  # Valid in the head. In step 1 it is the tail.
    ]
)
_NOTE_WORDS = _NOTE_DTYPE.itemsize // 8
# Each of these records takes one word.
_KEY_DTYPE = np.dtype([("open_note", "u4"), ("latest_note", "u4")])
_PEDAL_ROWS_DTYPE = np.dtype([("sustain", "i4"), ("sostenuto", "i4")])
_DEFERRED_DTYPE = np.dtype([("row", "u4"), ("note", "u4")])
_PEDAL_UP = -1
"""Replaces the row that pressed a pedal, while the pedal is up."""
_MAX_SEARCH_DEPTH = 256
"""The maximum number of other tracks' open notes that a search skips, to keep the time linear."""


@compile_kernel
def pair_rows(columns: Columns, track: NDArray[np.int32], scratch: NDArray[np.int64]) -> NDArray:
    """Return a `_NOTE_DTYPE` record for each note, in row order. It may be a view of `scratch`."""
    event, data1, data2, channel, _, _ = columns
    row_count = len(event)
    note_on_count = 0
    max_channel = np.uint8(0)
    for row in range(row_count):
        note_on_count += event[row] == NOTE_ON
        max_channel = max(max_channel, channel[row])

    words, scratch = allocate_scratch(scratch, (note_on_count + 1) * _NOTE_WORDS)
    notes = reinterpret_array(words, _NOTE_DTYPE)
    keys_start = 3 * row_count
    pedals_start = keys_start + 128 * (int(max_channel) + 1)
    words, scratch = allocate_scratch(scratch, pedals_start + int(max_channel) + 1)
    words[keys_start:pedals_start] = 0
    words[pedals_start:] = _PEDAL_UP
    # For a row that releases keys: the rows that pressed the pedals that are down there.
    press_rows = reinterpret_array(words[:row_count], _PEDAL_ROWS_DTYPE)
    # For a row that presses a pedal: the row that lifts it.
    lift_rows = reinterpret_array(words[row_count : 2 * row_count], _PEDAL_ROWS_DTYPE)
    # The note-offs for steps 2 and 3.
    deferred = reinterpret_array(words[2 * row_count : keys_start], _DEFERRED_DTYPE)
    keys = reinterpret_array(words[keys_start:pedals_start], _KEY_DTYPE)
    channel_pedals = reinterpret_array(words[pedals_start:], _PEDAL_ROWS_DTYPE)

    note_count = deferred_count = 0
    for row in range(row_count):
        index = np.uintp(row)  # An unsigned index needs no check for wraparound.
        row_channel = channel[row]
        action = get_action(event[index], data1[index], data2[index])
        key = keys[_get_key_index(row_channel, data1[index])]
        if action == KEY_DOWN:
            note_count += 1
            _open_note(notes, key, np.uint32(note_count), row, track[index], row_count)
        elif action == KEY_UP:
            press_rows[index] = channel_pedals[row_channel]
            note = _close_note(notes, key, row, track[index])
            # Defer it if its note is in a chain, or if only other tracks have open notes.
            if notes[note].chain_head if note else key.open_note:
                deferred[deferred_count].row = row
                deferred[deferred_count].note = note
                deferred_count += 1
        elif action != NO_ACTION:
            is_down = data2[index] >= PEDAL_DOWN
            _update_pedals(channel_pedals[row_channel], lift_rows, action, is_down, row)
            press_rows[index] = channel_pedals[row_channel]
            if action == ALL_SILENT:
                press_rows[index].sustain = press_rows[index].sostenuto = _PEDAL_UP
            if action in (ALL_KEYS_UP, ALL_SILENT):
                for pitch in range(128):
                    _close_all_notes(notes, keys[_get_key_index(row_channel, pitch)], row)
    if deferred_count:
        _assign_deferred(notes[: note_count + 1], keys, deferred[:deferred_count], data1, channel)
    _set_sounding_ends(notes[: note_count + 1], press_rows, lift_rows)
    return notes[1 : note_count + 1]


@compile_inline
def _get_key_index(channel: int, pitch: int) -> np.uintp:
    return np.uintp(np.int64(channel) << 7 | np.int64(pitch))


@compile_inline
def _open_note(
    notes: NDArray, key: Any, note: np.uint32, row: int, track: int, row_count: int
) -> None:
    """Initialize `note`, push it on the stack of `key`, and chain it to a note that it overlaps."""
    new = notes[note]
    new.start_row = row
    new.end_row = row_count
    new.track = track
    new.previous_open = key.open_note
    new.released = new.next_on_key = new.chain_head = new.chain_next = 0
    notes[key.latest_note].next_on_key = note
    overlapped, _ = _find_open_note(notes, key.open_note, track)
    key.open_note = key.latest_note = note
    if overlapped:
        if not notes[overlapped].chain_head:
            notes[overlapped].chain_head = notes[overlapped].chain_cursor = overlapped
        new.chain_head = notes[overlapped].chain_head
        head = notes[new.chain_head]
        notes[head.chain_cursor].chain_next = note
        head.chain_cursor = note


@compile_inline
def _close_note(notes: NDArray, key: Any, row: int, track: int) -> np.uint32:
    """End the latest open note of `key` in `track` at `row`. Return its index, or 0 for none."""
    note, newer_note = _find_open_note(notes, key.open_note, track)
    if note:
        notes[note].end_row = row
        notes[note].released = 1
        notes[newer_note].previous_open = notes[note].previous_open
        key.open_note = key.open_note if newer_note else notes[note].previous_open
    return note


@compile_inline
def _find_open_note(notes: NDArray, note: np.uint32, track: int) -> tuple[np.uint32, np.uint32]:
    """Search a stack from `note` down. Return the first note in `track` and the one above it."""
    newer_note = np.uint32(0)
    depth = 0
    while note and notes[note].track != track:
        newer_note = note
        depth += 1
        note = notes[note].previous_open if depth < _MAX_SEARCH_DEPTH else np.uint32(0)
    return note, newer_note


@compile_inline
def _update_pedals(pedals: Any, lift_rows: NDArray, action: int, is_down: bool, row: int) -> None:
    """Apply the `action` of `row` to a channel's `pedals`, and record any lift in `lift_rows`."""
    is_sustain_down = pedals.sustain != _PEDAL_UP and action != LIFT_PEDALS
    is_sostenuto_down = pedals.sostenuto != _PEDAL_UP and action != LIFT_PEDALS
    if action == MOVE_SUSTAIN:
        is_sustain_down = is_down
    elif action == MOVE_SOSTENUTO:
        is_sostenuto_down = is_down
    # All Sound Off counts as lifting a pedal and pressing it again, so it holds no earlier note.
    if pedals.sustain != _PEDAL_UP and (action == ALL_SILENT or not is_sustain_down):
        lift_rows[pedals.sustain].sustain = row
        pedals.sustain = _PEDAL_UP
    if pedals.sostenuto != _PEDAL_UP and (action == ALL_SILENT or not is_sostenuto_down):
        lift_rows[pedals.sostenuto].sostenuto = row
        pedals.sostenuto = _PEDAL_UP
    lift_rows[row].sustain = lift_rows[row].sostenuto = len(lift_rows) - 1
    if is_sustain_down and pedals.sustain == _PEDAL_UP:
        pedals.sustain = row
    if is_sostenuto_down and pedals.sostenuto == _PEDAL_UP:
        pedals.sostenuto = row


@compile_inline
def _close_all_notes(notes: NDArray, key: Any, row: int) -> None:
    """End every open note of `key` at `row`, without marking it as released."""
    while key.open_note:
        notes[key.open_note].end_row = row
        key.open_note = notes[key.open_note].previous_open


@compile_inline
def _assign_deferred(
    notes: NDArray, keys: NDArray, deferred: NDArray, data1: NDArray, channel: NDArray
) -> None:
    """Run steps 2 and 3: give each `deferred` note-off to the oldest note that it can end."""
    # `open_note` and `chain_cursor` now become cursors that start at the oldest note.
    for index in range(len(notes) - 1, 0, -1):
        note = notes[np.uintp(index)]
        note.chain_cursor = index
        keys[_get_key_index(channel[note.start_row], data1[note.start_row])].open_note = index

    for note_off in deferred:
        key = keys[_get_key_index(channel[note_off.row], data1[note_off.row])]
        while key.open_note and (
            notes[key.open_note].released or notes[key.open_note].end_row < note_off.row
        ):
            key.open_note = notes[key.open_note].next_on_key
        if not note_off.note and key.open_note and notes[key.open_note].start_row < note_off.row:
            notes[key.open_note].end_row = note_off.row
            notes[key.open_note].released = 1
            note_off.note = key.open_note

    for note_off in deferred:
        if note_off.note and notes[note_off.note].chain_head:
            head = notes[notes[note_off.note].chain_head]
            while not notes[head.chain_cursor].released:
                head.chain_cursor = notes[head.chain_cursor].chain_next
            notes[head.chain_cursor].end_row = note_off.row
            head.chain_cursor = notes[head.chain_cursor].chain_next


@compile_inline
def _set_sounding_ends(notes: NDArray, press_rows: NDArray, lift_rows: NDArray) -> None:
    """Set each `sounding_end_row`, and end unreleased notes at the next note-on of their key."""
    notes[0].start_row = len(press_rows) - 1  # The null note starts at the last row.
    for note in notes[1:]:
        next_start_row = notes[note.next_on_key].start_row
        if not note.released and note.end_row > next_start_row:
            note.sounding_end_row = note.end_row = next_start_row
            continue
        pedals = press_rows[note.end_row]
        lift_row = 0
        if pedals.sustain != _PEDAL_UP:
            lift_row = lift_rows[pedals.sustain].sustain
        if pedals.sostenuto > note.start_row:
            lift_row = max(lift_row, lift_rows[pedals.sostenuto].sostenuto)
        note.sounding_end_row = max(note.end_row, min(lift_row, next_start_row))
