"""`detokenize`: converts tokens to a MIDI file."""

import numpy as np

from ..errors import SettingsError
from ..kernels.scratch import get_scratch_buffer
from ..tokens.columns import are_kernel_ready, is_kernel_ready, validate_columns
from ..tokens.piece import Tokens, validate_ppq
from .edit_verification import finalize_edited_file, make_damaged_layout_error, make_edit_error
from .encode import tokenize
from .skeleton import HEAD_SIZE
from .write_layout import DAMAGED, ROUTING_EDITED, UNCHANGED, write_layout
from .write_rows import write_rows

_UINT8 = np.dtype(np.uint8)
_UINT32 = np.dtype(np.uint32)


def detokenize(tokens: Tokens) -> bytes:
    """Return the bytes of the MIDI file that `tokens` describe.

    With a layout, that is the original file, byte for byte apart from any edits. An edit that the
    layout cannot express raises a `TokenError` that names the row. Without a layout, the result is
    a format 1 file with a tempo track and one track for each channel.
    """
    if not isinstance(tokens, Tokens):
        raise SettingsError(
            f"detokenize takes Tokens, not {type(tokens).__name__}; "
            "wrap rows with mf.Tokens.from_stack(rows, ppq=ppq)"
        )
    columns = tokens.columns()
    ppq = validate_ppq(tokens.ppq)
    layout = tokens.layout
    if layout is None:
        return write_rows(validate_columns(columns), ppq)
    columns = columns if are_kernel_ready(columns) else validate_columns(columns)
    tokens.check_layout_fits()
    origin, skeleton = layout
    if not (is_kernel_ready(origin, _UINT32) and is_kernel_ready(skeleton, _UINT8)):
        origin, skeleton = np.array(origin, _UINT32).ravel(), np.array(skeleton, _UINT8).ravel()
    if len(skeleton) < HEAD_SIZE or len(origin) == 0:
        raise make_damaged_layout_error()
    scratch = get_scratch_buffer(4 * len(origin))
    status, output = write_layout(columns, ppq, origin, skeleton, scratch)
    if status == UNCHANGED:
        return output.tobytes()
    validate_columns(columns)  # Raises for a value that is out of range.
    if status == DAMAGED:
        raise make_damaged_layout_error()
    if status >= 0:
        raise make_edit_error(status, "no delta time can hold its distance within its track")
    return finalize_edited_file(output.tobytes(), tokens, layout, status == ROUTING_EDITED)


def ensure_layout(tokens: Tokens) -> Tokens:
    """Return `tokens` if it has a layout, and otherwise the tokens of the file it decodes to."""
    return tokenize(detokenize(tokens)) if tokens.layout is None else tokens
