"""Validation of source paths, and sanitizing of the paths stored in archives and datasets."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from ..errors import SettingsError
from ..io.output_files import TEMPORARY_PREFIX, StrPath

Sources = StrPath | Sequence[StrPath]

_MAX_NAME_BYTES = 255
_TRUNCATED_NAME_LENGTH = _MAX_NAME_BYTES // 5
"""In characters. Each takes up to four bytes, and a copy number may be appended."""
# Only Linux accepts arbitrary bytes in a name. Python represents undecodable bytes as surrogates.
_FORBIDDEN_CHARACTERS = {
    "win32": r'[\x00-\x1f<>:"|?*\\\ud800-\udfff]',
    "darwin": r"[\x00\ud800-\udfff]",
}


def normalize_source_paths(src: Sources) -> list[str]:
    """Return `src`, one path or several, as a list without duplicates."""
    paths = [src] if isinstance(src, str | os.PathLike) else src
    if not isinstance(paths, Sequence) or not all(isinstance(p, str | os.PathLike) for p in paths):
        raise SettingsError(f"a source is a path or a list of paths, not {type(src).__name__}")
    if not paths:
        raise SettingsError("the list of sources is empty")
    return [*{os.path.realpath(path): os.fspath(path) for path in paths}.values()]


def sanitize_paths(paths: Iterable[str]) -> list[str]:
    """Return distinct relative paths that cannot escape a directory. Safe paths are unchanged.

    Like `unzip`, this drops a leading slash and `..`. A duplicate path gets a copy number.
    """
    sanitized = [_sanitize_path(path) for path in paths]
    directories = {path[: slash.start()] for path in sanitized for slash in re.finditer("/", path)}
    reserved = directories | set(sanitized)
    use_counts = dict.fromkeys(directories, 1)
    for index, path in enumerate(sanitized):
        use_counts[path] = use_counts.get(path, 0) + 1
        if use_counts[path] > 1:
            while (renamed := add_copy_number(path, use_counts[path])) in reserved:
                use_counts[path] += 1
            sanitized[index] = renamed
    return sanitized


def add_copy_number(path: str, number: int) -> str:
    """Return `song (2).mid` for the `path` `song.mid` and the `number` 2."""
    suffix = PurePosixPath(path).suffix
    return f"{path.removesuffix(suffix)} ({number}){suffix}"


def escape_path(path: str) -> str:
    """Return `path` with backslash escapes for the bytes that are not valid UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def decode_path(path_bytes: bytes) -> str:
    """Decode a path from any platform. `os.fsdecode` rejects some byte sequences on Windows."""
    return path_bytes.decode(sys.getfilesystemencoding(), "surrogateescape")


def _sanitize_path(path: str) -> str:
    """Return `path` as a relative path whose components are valid on this platform."""
    path = re.sub(_FORBIDDEN_CHARACTERS.get(sys.platform, r"\x00"), "_", path)
    names = (name for name in path.split("/") if name not in ("", ".", ".."))
    names = (f"_{name}" if name.startswith(TEMPORARY_PREFIX) else name for name in names)
    return "/".join(map(_truncate_name, names)) or "unnamed.mid"


def _truncate_name(name: str) -> str:
    return name if len(os.fsencode(name)) <= _MAX_NAME_BYTES else name[-_TRUNCATED_NAME_LENGTH:]
