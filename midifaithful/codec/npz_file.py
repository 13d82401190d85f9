"""The `.npz` token file, which `np.load` can open."""

import math
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from ..errors import TokenError
from ..io.zips import READ_ERRORS, open_member
from ..tokens.events import FIELDS
from ..tokens.piece import Layout, Tokens, make_layout_mismatch_error
from .edit_verification import make_damaged_layout_error
from .limits import MAX_ROWS
from .skeleton import HEAD_SIZE
from .stored import TokenFileContents, get_max_skeleton_size

_BLOCK_ROWS = 1 << 16
_BLOCK_BYTES = 1 << 20
_MAX_SCALAR_BYTES = 64
_MAX_REPAIRS_BYTES = 1 << 20
_FORMAT_ERRORS = (*READ_ERRORS, tokenize.TokenError, KeyError)


def write_npz(tokens: Tokens, path: Path, version: int, include_bits: bool) -> None:
    """Write `tokens` to `path`, with `tick_bits` if `include_bits`."""
    arrays: dict[str, Any] = {"format_version": version, "ppq": tokens.ppq}
    arrays["repairs"] = np.array(tokens.repairs, dtype=str)
    if tokens.layout is not None:
        arrays |= {"layout_origin": tokens.layout.origin, "layout_skeleton": tokens.layout.skeleton}
    tables = {"events": Tokens.stack} | ({"tick_bits": Tokens.tick_bits} if include_bits else {})
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, build_table in tables.items():
            # Written in blocks, because the stack takes 48 bytes per row.
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = npy.header_data_from_array_1_0(build_table(tokens[:2]))
                header |= {"shape": (len(tokens), header["shape"][1]), "fortran_order": False}
                npy.write_array_header_1_0(member, header)
                for start in range(0, len(tokens), _BLOCK_ROWS):
                    member.write(build_table(tokens[start : start + _BLOCK_ROWS]).data.cast("B"))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, np.asarray(array), allow_pickle=False)


def read_npz(path: Path) -> TokenFileContents:
    """Open a `.npz` token file. Each array's declared shape is checked before decompression."""
    with _translate_errors(), zipfile.ZipFile(path) as archive:
        names = {name.removesuffix(".npy") for name in archive.namelist()}

    def read_small_array(name: str, max_bytes: int) -> Any:
        """Return the array `name` as a Python value, or None if it is missing."""
        if name not in names:
            return None
        with _open_array(path, name) as array:
            # An empty array with a long axis has no bytes, but `tolist` would make many lists.
            list_size = math.prod(max(length, 1) for length in array.shape)
            if max(array.byte_count, list_size) > max_bytes:
                raise TokenError(f"`{name}` has the shape {array.shape}, which is far too large")
            return array.read_values().tolist()

    row_count = _validate_table(path, "events", len(FIELDS)) if "events" in names else None
    if "tick_bits" in names and _validate_table(path, "tick_bits", 32) != row_count and row_count:
        raise TokenError(f"`tick_bits` does not have the {row_count} rows of `events`; remove it")
    layout_names = names & {"layout_origin", "layout_skeleton"}
    if len(layout_names) == 1:
        raise make_damaged_layout_error()
    return TokenFileContents(
        version=read_small_array("format_version", _MAX_SCALAR_BYTES),
        ppq=read_small_array("ppq", _MAX_SCALAR_BYTES),
        row_blocks=_iter_blocks(path, "events") if "events" in names else None,
        tick_bit_blocks=_iter_blocks(path, "tick_bits") if "tick_bits" in names else None,
        repairs=read_small_array("repairs", _MAX_REPAIRS_BYTES),
        read_layout=lambda count: _read_layout(path, count) if layout_names else None,
    )


class _ArrayReader(NamedTuple):
    """The header of a `.npy` member, and its stream, positioned at the first value."""

    shape: tuple[int, ...]
    is_fortran_order: bool
    dtype: np.dtype
    stream: IO[bytes]

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read_values(self, prefix: bytes = b"") -> np.ndarray:
        """Return the array. `prefix` holds the bytes that were already read from `stream`."""
        data = bytearray(prefix)
        while block := self.stream.read(min(self.byte_count - len(data), _BLOCK_BYTES)):
            data += block
        order: Any = "F" if self.is_fortran_order else "C"
        return np.frombuffer(data, self.dtype).reshape(self.shape, order=order)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert the errors of a corrupt archive or array to `TokenError`."""
    try:
        yield
    except _FORMAT_ERRORS as error:
        raise TokenError(f"cannot be read as .npz: {error}") from error


@contextmanager
def _open_array(path: Path, name: str) -> Iterator[_ArrayReader]:
    """Open the array `name`, and read only its header."""
    with (
        _translate_errors(),
        zipfile.ZipFile(path) as archive,
        open_member(archive, archive.getinfo(f"{name}.npy")) as member,
    ):
        npy.read_magic(member)
        array = _ArrayReader(*npy.read_array_header_1_0(member), member)
        if array.dtype.hasobject or min(array.shape, default=0) < 0:
            raise TokenError(f"`{name}` holds Python objects, or has a negative dimension")
        yield array


def _validate_table(path: Path, name: str, column_count: int) -> int:
    """Return the row count of the array `name`, which must be numeric with `column_count`."""
    with _open_array(path, name) as table:
        is_table = table.shape[1:] == (column_count,) and table.dtype.kind in "biuf"
        if table.shape != (0,) and not is_table:
            raise TokenError(
                f"`{name}` must be numbers of shape (N, {column_count}), "
                f"not {table.dtype} {table.shape}"
            )
        if table.shape[0] > MAX_ROWS:
            raise TokenError(f"`{name}` has more than {MAX_ROWS:,} rows, which is the limit")
        return table.shape[0]


def _iter_blocks(path: Path, name: str) -> Iterator[np.ndarray]:
    """Yield a table in blocks of rows. Unlike `np.load`, do not allocate by its declared shape."""
    with _open_array(path, name) as table:
        if table.is_fortran_order or table.byte_count <= _BLOCK_BYTES:
            yield table.read_values()
            return
        row_count, column_count = table.shape
        for start in range(0, row_count, _BLOCK_ROWS):
            block_shape = min(_BLOCK_ROWS, row_count - start), column_count
            yield table._replace(shape=block_shape).read_values()


def _read_layout(path: Path, row_count: int) -> Layout:
    """Return the layout, after checking that its arrays have plausible types and sizes."""
    with (
        _open_array(path, "layout_origin") as origin,
        _open_array(path, "layout_skeleton") as skeleton,
    ):
        array_types = [(array.dtype, len(array.shape)) for array in (origin, skeleton)]
        head = skeleton.stream.read(min(HEAD_SIZE, skeleton.byte_count))
        is_too_large = skeleton.byte_count > get_max_skeleton_size(head)
        if array_types != [(np.uint32, 1), (np.uint8, 1)] or is_too_large:
            raise make_damaged_layout_error()
        if origin.shape != (row_count,):
            raise make_layout_mismatch_error(origin.shape[0], row_count)
        return Layout(origin.read_values(), skeleton.read_values(head))
