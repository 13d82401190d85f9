"""Saves and loads token files: `.npz` for programs and `.json` for editing. Both are lossless."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import SettingsError, TokenError
from ..io.output_files import StrPath, check_not_input, create_output_file
from ..tokens.piece import Tokens
from .decode import detokenize
from .encode import tokenize
from .json_file import read_json, write_json
from .limits import MIDI_SUFFIXES, MUSICXML_ZIP_SUFFIX
from .npz_file import read_npz, write_npz

FORMAT_VERSION = 1
SUFFIXES = (".npz", ".json")
_MIDI_MAGIC = b"MThd"
_ZIP_MAGIC = b"PK"


def save_tokens(tokens: Tokens, path: StrPath, *, bits: bool = False, force: bool = False) -> None:
    """Write a `.npz` or `.json` file, chosen by the suffix. `bits` adds each tick as 32 bits."""
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise SettingsError(f"{path}: a token file's name must end in .npz or .json")
    tokens.check_layout_fits()
    write_file = write_npz if suffix == ".npz" else write_json
    with create_output_file(path, force=force) as temporary_path:
        write_file(tokens, temporary_path, FORMAT_VERSION, bits)


def load_tokens(path: StrPath, *, rows_only: bool = False) -> Tokens:
    """Read a token file of either format, detected by its content. No code in it is executed.

    `rows_only` omits the layout, which is necessary after rows were added or removed.
    """
    with _prefix_errors(path):
        magic = _read_magic(path)
        if magic == _MIDI_MAGIC:
            raise TokenError("is a MIDI file, not a token file")
        read_file = read_npz if magic.startswith(_ZIP_MAGIC) else read_json
        return read_file(Path(path)).build_tokens(FORMAT_VERSION, rows_only)


def restore_file(
    path: StrPath, output_path: StrPath, *, rows_only: bool = False, force: bool = False
) -> int:
    """Write the MIDI file that the token file at `path` describes; return its size in bytes."""
    check_not_input(output_path, path)
    with create_output_file(output_path, force=force) as temporary_path:
        tokens = load_tokens(path, rows_only=rows_only)
        with _prefix_errors(path):
            data = detokenize(tokens)
        return temporary_path.write_bytes(data)


def load_piece(source: Tokens | StrPath | bytes) -> Tokens:
    """Return the tokens of a MIDI file, MIDI bytes or a token file. `Tokens` pass through."""
    if isinstance(source, Tokens):
        return source
    if not isinstance(source, str | os.PathLike):
        return tokenize(source)
    suffix = Path(source).suffix.lower()
    if suffix in (*MIDI_SUFFIXES, MUSICXML_ZIP_SUFFIX) or not os.path.isfile(source):
        return tokenize(source)
    magic = _read_magic(source)
    is_token_file = magic.startswith((_ZIP_MAGIC, b"{")) or suffix in SUFFIXES
    return load_tokens(source) if is_token_file and magic != _MIDI_MAGIC else tokenize(source)


@contextmanager
def _prefix_errors(path: StrPath) -> Iterator[None]:
    """Convert a `TokenError` or `OSError` to a `TokenError` that starts with `path`."""
    try:
        yield
    except TokenError as error:
        raise TokenError(f"{path}: {error}") from error
    except OSError as error:
        raise TokenError(f"{path}: cannot be read: {error.strerror}") from error


def _read_magic(path: StrPath) -> bytes:
    with open(path, "rb") as file:
        return file.read(4)
