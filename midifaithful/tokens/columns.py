"""Validates rows against the ranges of their fields. Kernels rely on this, as they check none."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import TokenError
from ..io.validation import format_value
from ..kernels.jit import compile_kernel
from .events import END, FIELD_SIZES, FIELDS

Columns = tuple[NDArray, ...]
"""One array for each of the six fields, as `Tokens.columns` returns them."""
FIELD_TYPES: tuple[np.dtype, ...] = (np.dtype(np.uint8),) * 5 + (np.dtype(np.uint32),)


def validate_columns(columns: Columns) -> Columns:
    """Return `columns` in the form that kernels require, copied only if necessary.

    Users can replace or modify the arrays of `Tokens`, so invalid ones raise `TokenError`.
    """
    if are_kernel_ready(columns) and are_in_range(columns):
        return columns
    if len({np.shape(column) for column in columns}) > 1:
        raise TokenError("the six fields must have the same length")
    if all(map(_is_vector_of_type, columns, FIELD_TYPES)):
        columns = tuple(column.copy() for column in columns)
        if are_in_range(columns):
            return columns
    return split_columns(validate_stack(np.stack(columns, axis=-1)))


def split_columns(stack: NDArray) -> Columns:
    """Return the columns of a validated (N, 6) `stack` as new arrays of `FIELD_TYPES`."""
    return tuple(column.astype(dtype) for column, dtype in zip(stack.T, FIELD_TYPES, strict=True))


def are_kernel_ready(columns: Columns) -> bool:
    """Return whether every column `is_kernel_ready`. This does not check the values."""
    return all(map(is_kernel_ready, columns, FIELD_TYPES))


def is_kernel_ready(array: NDArray, dtype: np.dtype) -> bool:
    """Return whether `array` is a writable, contiguous vector of `dtype`.

    Any other array has a different numba type, and would trigger another compilation.
    """
    return (
        type(array) is np.ndarray
        and (array.dtype is dtype or array.dtype == dtype)  # `is` is faster, and usually true.
        and array.ndim == 1
        and array.flags.carray
    )


def _is_vector_of_type(array: NDArray, dtype: np.dtype) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == dtype and array.ndim == 1


@compile_kernel
def are_in_range(columns: Columns) -> bool:
    """Return whether kernel-ready `columns` have equal lengths and valid values."""
    event, data1, data2, channel, instrument, tick = columns
    if not len(event) == len(data1) == len(data2) == len(channel) == len(instrument) == len(tick):
        return False
    max_event = data_bits = np.uint8(0)
    for row in range(len(event)):
        max_event = max(max_event, event[row])
        data_bits = np.uint8(data_bits | data1[row] | data2[row])
    return int(max_event) <= END and int(data_bits) < 128


def validate_stack(rows: ArrayLike, first_row: int = 0) -> NDArray:
    """Return `rows` as an (N, 6) array. Raise `TokenError` unless all values are valid integers.

    Error messages number the rows from `first_row`.
    """
    try:
        stack = np.asarray(rows)
    except ValueError:  # The rows differ in length.
        stack = np.asarray(rows, dtype=object)
    if stack.shape == (0,):
        return np.empty((0, len(FIELDS)), np.int64)
    if stack.dtype.kind not in "iuf" and stack.ndim > 0:
        check_row_values(rows if isinstance(rows, list | tuple) else stack.tolist())
        stack = stack.astype(np.int64)
    if stack.ndim != 2 or stack.shape[1] != len(FIELDS):
        raise TokenError(f"rows must have shape (N, 6), not {stack.shape}")
    is_valid = (stack >= 0) & (stack < np.array(FIELD_SIZES))
    if stack.dtype.kind == "f":
        is_valid &= stack == np.floor(stack)
    if not is_valid.all():
        row, field = divmod(int(is_valid.argmin()), len(FIELDS))
        raise _make_range_error(first_row + row, field, stack[row, field].item())
    return stack


def check_row_values(rows: Sequence[object]) -> None:
    """Raise `TokenError` for the first row that is not six integers within the fields' ranges."""
    for index, row in enumerate(rows):
        if not isinstance(row, list | tuple | np.ndarray) or len(row) != len(FIELDS):
            raise TokenError(f"row {index} must be six numbers: {', '.join(FIELDS)}")
        for field, value in enumerate(row):
            is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
            if not is_integer or not 0 <= value < FIELD_SIZES[field]:
                raise _make_range_error(index, field, value)


def _make_range_error(row: int, field: int, value: object) -> TokenError:
    return TokenError(
        f"row {row}: {FIELDS[field]} is {format_value(value)}; "
        f"it must be an integer from 0 to {FIELD_SIZES[field] - 1}"
    )
