"""`Tokens.edit`: removes and adds rows, and leaves the rest of the file unchanged."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import SettingsError, TokenError
from ..io.validation import format_value
from ..tokens.columns import validate_stack
from ..tokens.events import CHANNELS_PER_PORT, END, NOTE_OFF, NOTE_ON, TEMPO, TEMPO_FINE
from ..tokens.piece import Tokens
from ..tokens.row_columns import ABSOLUTE_TICK, CHANNEL, DATA1, DATA2, DELTA_TICKS, EVENT, TimedRows
from ..tokens.tempo import accumulate_rounded
from ..tokens.timed import convert_from_timed_rows, convert_to_timed_rows
from . import header
from .decode import detokenize, ensure_layout
from .encode import tokenize
from .extras import PAYLOAD_OFFSET, Extra, read_steps
from .instrument_selection import find_instrument_mismatches, insert_program_changes
from .relayout import RewriteResult, find_leading_note_offs, rewrite_file
from .skeleton import get_header_offset
from .track_assignment import find_default_tracks, make_track_events, resolve_tracks


def edit(
    tokens: Tokens,
    remove: ArrayLike | None,
    add: ArrayLike | Tokens | None,
    track: int | str | ArrayLike | None,
    names: Sequence[str],
) -> Tokens:
    """Return the edited piece. `Tokens.edit` describes the parameters."""
    return edit_and_mark(tokens, remove, add, track, names)[0]


def edit_and_mark(
    tokens: Tokens,
    remove: ArrayLike | None,
    add: ArrayLike | Tokens | None,
    track: int | str | ArrayLike | None = None,
    names: Sequence[str] = (),
    *,
    cut: int | None = None,
    until: int = 0,
    following: Collection[int] = (),
    extras: Sequence[Extra] = (),
) -> tuple[Tokens, NDArray[np.bool_]]:
    """Return the edited piece, and a mask of its added rows.

    The keywords apply to a piece with a layout. Its events without a row are removed from the tick
    `cut` on, `extras` are added, and it ends no earlier than the tick `until`. Notes added to the
    channels in `following` take the file's instrument, so no program change is inserted for them.
    """
    is_kept = _find_kept_rows(tokens, remove)
    added_rows = _parse_added_rows(add, tokens.ppq)
    if tokens.layout is None:
        if track is None:
            return _merge_rows(tokens, is_kept, added_rows)
        tokens = ensure_layout(_merge_rows(tokens, is_kept, added_rows[:0])[0])
        is_kept = np.ones(len(tokens), bool)
    data = detokenize(tokens)  # Raises for a damaged layout, or for earlier invalid edits.
    if is_kept.all() and not len(added_rows) and cut is None and not (names or until or extras):
        return tokenize(data), ~is_kept

    if track is None:
        track = find_default_tracks(tokens, added_rows)
    tracks, names = resolve_tracks(tokens, added_rows, track, names)
    track_count = len(tokens.track_names) + len(names)
    extras = [*make_track_events(tokens, added_rows, tracks, names), *extras]
    is_end = added_rows[:, EVENT] == END
    added_rows, tracks = added_rows[~is_end], tracks[~is_end]
    with explain_format_limits(tokens):
        result = rewrite_file(tokens, is_kept, added_rows, tracks, extras, track_count, cut, until)
        result = verify_rewrite(result, len(tokens))
    if len(mismatches := find_instrument_mismatches(result, len(tokens), following)):
        added_rows, tracks, drum_switches = insert_program_changes(
            tokens, is_kept, added_rows, tracks, result, mismatches
        )
        extras += drum_switches
        result = rewrite_file(tokens, is_kept, added_rows, tracks, extras, track_count, cut, until)
        result = verify_rewrite(result, len(tokens))
    return result.tokens, np.append(result.source_rows >= len(tokens), False)


@contextmanager
def explain_format_limits(tokens: Tokens) -> Iterator[None]:
    """Add the cause to a `TokenError` if the file of `tokens` is in format 2 or in SMPTE time."""
    try:
        yield
    except TokenError as error:
        header_chunk = _read_header_chunk(tokens)
        file_format = int.from_bytes(header_chunk[header.FORMAT : header.TRACK_COUNT])
        if file_format == header.SEQUENTIAL_FORMAT:
            raise TokenError(f"{error}; the file is in format 2, so save it in format 1") from error
        if header_chunk[header.DIVISION] & header.SMPTE_FLAG:
            raise TokenError(f"{error}; the file is in SMPTE time, so save it in PPQ") from error
        raise


def _read_header_chunk(tokens: Tokens) -> bytes:
    """Return the header chunk in the layout of `tokens`, padded with zeros if that is damaged."""
    assert tokens.layout is not None
    skeleton = tokens.layout.skeleton.tobytes()
    file_start = read_steps(tokens)[:1, PAYLOAD_OFFSET].sum()  # The first step holds the header.
    start = file_start + get_header_offset(skeleton)
    return skeleton[start : start + header.HEADER_SIZE].ljust(header.HEADER_SIZE, b"\0")


def verify_rewrite(result: RewriteResult, old_row_count: int) -> RewriteResult:
    """Raise `TokenError` unless the file has the expected rows, ignoring ports and instruments.

    Return `result` without its `TEMPO_FINE` rows of 0, for which parsing gives no row.
    """
    expected = result.expected_rows
    has_row = (expected[:, EVENT] != TEMPO_FINE) | expected[:, [DATA1, DATA2]].any(1)
    expected, source_rows = expected[has_row], result.source_rows[has_row]
    actual = convert_to_timed_rows(result.tokens)[:-1]
    common_count = min(len(actual), len(expected))
    difference = actual[:common_count] - expected[:common_count]
    is_different = difference[:, [EVENT, DATA1, DATA2, ABSOLUTE_TICK]].any(1)
    is_different |= difference[:, CHANNEL] % CHANNELS_PER_PORT > 0
    if is_different.any() or len(actual) != len(expected):
        row = np.append(source_rows, old_row_count - 1)[np.append(is_different, True).argmax()]
        label = f"added row {row - old_row_count}" if row >= old_row_count else f"row {row}"
        raise TokenError(f"{label}: this file's layout cannot hold the row after this edit")
    return RewriteResult(result.tokens, expected, source_rows)


def _find_kept_rows(tokens: Tokens, remove: ArrayLike | None) -> NDArray[np.bool_]:
    """Return a mask of the rows to keep. `END` stays, and `TEMPO_FINE` goes with its `TEMPO`."""
    tokens.check_layout_fits()
    is_kept = np.ones(len(tokens), bool)
    selection = np.asarray([] if remove is None else remove)
    try:
        is_kept[selection if selection.size else []] = False
    except IndexError:
        raise SettingsError(
            f"remove is {format_value(remove)}; give a mask of {len(tokens):,} "
            f"values, or row numbers"
        ) from None
    tempo_rows = np.flatnonzero((tokens.event[:-1] == TEMPO) & (tokens.event[1:] == TEMPO_FINE))
    is_kept[tempo_rows + 1] &= is_kept[tempo_rows]
    return is_kept | (tokens.event == END)


def _parse_added_rows(add: ArrayLike | Tokens | None, ppq: int) -> TimedRows:
    """Return `add` with absolute ticks at `ppq`, and with note-ons of velocity 0 as note-offs."""
    stack: ArrayLike = add.stack() if isinstance(add, Tokens) else [] if add is None else add
    source_ppq = add.ppq if isinstance(add, Tokens) else ppq
    rows = validate_stack(stack).astype(np.int64)
    rows[:, ABSOLUTE_TICK] = accumulate_rounded(rows[:, DELTA_TICKS] * ppq, source_ppq)
    rows[(rows[:, EVENT] == NOTE_ON) & (rows[:, DATA2] == 0), EVENT] = NOTE_OFF
    return rows


def _merge_rows(
    tokens: Tokens, is_kept: NDArray[np.bool_], added_rows: TimedRows
) -> tuple[Tokens, NDArray[np.bool_]]:
    """Return the kept and added rows as tokens without a layout, and a mask of the added ones."""
    added_rows = added_rows[added_rows[:, EVENT] != END]
    rows = np.concatenate((convert_to_timed_rows(tokens)[is_kept], added_rows))
    is_added = np.arange(len(rows)) >= is_kept.sum()
    is_end = rows[:, EVENT] == END
    rows[is_end, ABSOLUTE_TICK] = rows[:, ABSOLUTE_TICK].max(initial=0)
    # The order within a tick: leading note-offs (-1), kept rows (0), added rows (1), `END` (2).
    ranks = 2 * is_end
    ranks[is_added] = np.where(find_leading_note_offs(added_rows, added_rows[:, CHANNEL]), -1, 1)
    order = np.lexsort((ranks, rows[:, ABSOLUTE_TICK]))
    return convert_from_timed_rows(rows[order], tokens.ppq), is_added[order]
