"""Inserts the program changes and drum switches that give added notes their instruments."""

from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from ..errors import TokenError
from ..tokens.controllers import BANK
from ..tokens.events import CONTROL_CHANGE, DRUM_KIT, NOTE_ON, PROGRAM_CHANGE
from ..tokens.piece import Tokens
from ..tokens.row_columns import ABSOLUTE_TICK, CHANNEL, EVENT, INSTRUMENT, TimedRows
from .extras import Extra
from .instrument_changes import find_instrument_changes
from .instruments import GM2_DRUM_BANK, encode_drum_switch
from .relayout import RewriteResult


def find_instrument_mismatches(
    result: RewriteResult, old_row_count: int, ignored_channels: Collection[int]
) -> NDArray[np.int64]:
    """Return the indexes in `result` of the added notes that play with the wrong instrument."""
    rows = result.expected_rows
    is_added_note = (rows[:, EVENT] == NOTE_ON) & (result.source_rows >= old_row_count)
    indexes = np.flatnonzero(is_added_note & (rows[:, INSTRUMENT] != result.tokens.instrument[:-1]))
    return indexes[~np.isin(rows[indexes, CHANNEL], list(ignored_channels))]


def insert_program_changes(
    tokens: Tokens,
    is_kept: NDArray[np.bool_],
    added_rows: TimedRows,
    tracks: NDArray[np.int64],
    result: RewriteResult,
    mismatches: NDArray[np.int64],
) -> tuple[TimedRows, NDArray[np.int64], list[Extra]]:
    """Return `added_rows` and `tracks` with program changes inserted, and the drum switches to add.

    `result` is the edit without them. Raise `TokenError` if one of the `mismatches` is on a channel
    with kept notes, whose sound a program change would alter.
    """
    rows = result.expected_rows
    occupied_channels = set(tokens.channel[is_kept & (tokens.event == NOTE_ON)].tolist())
    is_bank_select = (tokens.event == CONTROL_CHANGE) & (tokens.data1 == BANK) & (tokens.data2 > 0)
    insert_indexes, inserted_rows, drum_switches = [], [], []
    for channel in np.unique(rows[mismatches, CHANNEL]).tolist():
        if channel in occupied_channels:
            row = mismatches[rows[mismatches, CHANNEL] == channel][0]
            raise TokenError(
                f"added row {result.source_rows[row] - len(tokens)}: its instrument is "
                f"{rows[row, INSTRUMENT]}, but channel {channel} plays "
                f"{result.tokens.instrument[row]} there; use that, or a free channel"
            )
        has_bank = (is_bank_select & is_kept & (tokens.channel == channel)).any()
        for row, needs_drum_switch in _iter_selection_points(tokens, result, channel):
            index = result.source_rows[row] - len(tokens)
            is_drum, program = divmod(rows[row, INSTRUMENT], DRUM_KIT)
            messages = [[PROGRAM_CHANGE, program, 0]]
            if needs_drum_switch:
                sysex = encode_drum_switch(channel, bool(is_drum))
                drum_switches.append(Extra(tracks[index], added_rows[index, ABSOLUTE_TICK], sysex))
                if has_bank:
                    messages.insert(0, [CONTROL_CHANGE, BANK, GM2_DRUM_BANK * is_drum])
            insert_indexes += [index] * len(messages)
            inserted_rows += [[*message, *added_rows[index, CHANNEL:]] for message in messages]
    return (
        np.insert(added_rows, insert_indexes, inserted_rows, axis=0),
        np.insert(tracks, insert_indexes, tracks[insert_indexes]),
        drum_switches,
    )


def _iter_selection_points(
    tokens: Tokens, result: RewriteResult, channel: int
) -> Iterator[tuple[int, bool]]:
    """Yield each note-on of `channel` that needs a program change, and if it needs a drum switch.

    From the first mismatch on, that is every note where the requested or the file's instrument
    changes, or that follows a reset or program change of the file. Such an event undoes an inserted
    selection even if the file's instrument is the same after it.
    """
    rows = result.expected_rows
    note_rows = np.flatnonzero((rows[:, CHANNEL] == channel) & (rows[:, EVENT] == NOTE_ON))
    requested = rows[note_rows, INSTRUMENT]
    actual = result.tokens.instrument[note_rows].astype(np.int64)
    onsets = rows[note_rows, ABSOLUTE_TICK]
    change_ticks = find_instrument_changes(tokens, channel)
    segments = change_ticks.searchsorted(onsets) + change_ticks.searchsorted(onsets, "right")
    is_drum_part = actual[0] >= DRUM_KIT
    has_mismatched = False
    for note in np.flatnonzero(np.diff([requested, actual, segments], prepend=-1).any(0)):
        is_drum_in_file = actual[note] >= DRUM_KIT
        has_mismatched = has_mismatched or requested[note] != actual[note]
        if not has_mismatched:
            is_drum_part = is_drum_in_file
            continue
        is_drum = requested[note] >= DRUM_KIT
        was_reselected = segments[note] != segments[note - 1] and is_drum != is_drum_in_file
        yield note_rows[note], is_drum != is_drum_part or was_reselected
        is_drum_part = is_drum
