"""Conversion to and from Arrow arrays through buffers. `pyarrow.array` imports pandas (0.3 s)."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, DTypeLike, NDArray


def build_number_column(values: NDArray) -> pa.Array:
    """Wrap the 1-D `values` without a copy. NaN becomes NULL, which SQL treats as missing."""
    validity = _build_validity(~np.isnan(values)) if values.dtype.kind == "f" else None
    buffers = [validity, pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def build_list_column(arrays: Sequence[NDArray], dtype: DTypeLike) -> pa.Array:
    """Return a column with one of the 1-D `arrays` in each cell."""
    return _wrap_in_lists(arrays, build_number_column(np.concatenate(arrays, dtype=dtype)))


def build_bytes_column(cells: Sequence[bytes]) -> pa.Array:
    """Return `cells` as lists of uint8. `datasets` strips trailing zeros from a binary column."""
    return _wrap_in_lists(cells, build_number_column(np.frombuffer(b"".join(cells), np.uint8)))


def build_matrix_column(arrays: Sequence[NDArray]) -> pa.Array:
    """Return a column with one of the 2-D `arrays`, which have equal widths, in each cell."""
    rows = np.concatenate(arrays)
    row_lists = pa.FixedSizeListArray.from_arrays(build_number_column(rows.ravel()), rows.shape[1])
    return _wrap_in_lists(arrays, row_lists)


def build_text_column(cells: Sequence[str | None]) -> pa.Array:
    """Return a string column. None becomes NULL, and surrogates become backslash escapes."""
    encoded = [(cell or "").encode(errors="backslashreplace") for cell in cells]
    validity = _build_validity([cell is not None for cell in cells])
    buffers = [validity, _build_offsets(encoded), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers)


def build_text_list_column(cells: Sequence[Sequence[str]]) -> pa.Array:
    """Return a column with a list of strings in each cell."""
    return _wrap_in_lists(cells, build_text_column([text for cell in cells for text in cell]))


def build_column(cells: Sequence[Any]) -> pa.Array:
    """Return a column of strings, numbers or flattened arrays. All None gives strings."""
    first = next((cell for cell in cells if cell is not None), "")
    if isinstance(first, str):
        return build_text_column(cells)
    if isinstance(first, np.ndarray):
        return build_list_column([cell.ravel() for cell in cells], first.dtype)
    values = np.array(cells)
    # A Hugging Face dataset may add other types, such as booleans or integers with NULLs.
    return build_number_column(values) if values.dtype.kind in "iuf" else pa.array(cells)


def flatten_lists(column: pa.Array) -> tuple[NDArray, NDArray[np.int32]]:
    """Return the concatenated numbers of a column of N lists, and their N + 1 offsets."""
    offsets = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1)
    dtype = np.dtype(str(column.type.value_type).replace("float", "single"))
    values = np.frombuffer(column.values.buffers()[1] or b"", dtype, offsets[-1])
    # numba would compile a second version of each kernel for read-only arrays.
    return np.require(values, requirements="W"), offsets


def read_cells(column: pa.Array) -> list[Any]:
    """Return the cells as Python values. A list of numbers is an array; a NULL float is NaN."""
    if pa.types.is_list(column.type) and not pa.types.is_string(column.type.value_type):
        values, offsets = flatten_lists(column)
        return [values[start:stop] for start, stop in pairwise(offsets.tolist())]
    if pa.types.is_floating(column.type) and column.null_count:
        return [math.nan if cell is None else cell for cell in column.to_pylist()]
    return column.to_pylist()


def _build_validity(is_valid: ArrayLike) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.asarray(is_valid, bool), bitorder="little"))


def _build_offsets(cells: Sequence[Any]) -> pa.Buffer:
    return pa.py_buffer(np.cumsum([0, *map(len, cells)], dtype=np.int32))


def _wrap_in_lists(cells: Sequence[Any], values: pa.Array) -> pa.Array:
    """Partition `values` into lists with the lengths of `cells`."""
    buffers = [None, _build_offsets(cells)]
    return pa.Array.from_buffers(pa.list_(values.type), len(cells), buffers, children=[values])
