"""Decorators for numba kernels, which compile once, are cached on disk and release the GIL."""

import re
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from ..io.progress import compile_progress, work_clock

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*|.*)", re.MULTILINE)
_COMMON_OPTIONS = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_TESTED_NUMBA_VERSIONS = [(0, 68)]
HAS_FAST_COMPILER = (
    numba.version_info.short in _TESTED_NUMBA_VERSIONS and not numba.config.DISABLE_JIT
)
"""Whether `compiler` is used. Otherwise `numba.jit` gives the same results, but compiles slower."""
if HAS_FAST_COMPILER:
    from .compiler import HelperDispatcher, KernelDispatcher


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on its first call, and cache the machine code on disk."""
    options = _COMMON_OPTIONS | {"nogil": True}
    if HAS_FAST_COMPILER:
        dispatcher = KernelDispatcher(function, options)
    else:
        dispatcher = numba.jit(function, **options)
    if dispatcher is not function:  # They are identical under NUMBA_DISABLE_JIT.
        configured_directory = numba.config.CACHE_DIR
        cache_root = Path(configured_directory or _PACKAGE_DIRECTORY / "__pycache__")
        cache_key = _compute_cache_key(Path(function.__code__.co_filename))
        numba.config.CACHE_DIR = str(cache_root / cache_key)
        with suppress(RuntimeError):  # No directory is writable, so each process compiles.
            dispatcher.enable_caching()
        numba.config.CACHE_DIR = configured_directory
    return cast(Function, dispatcher)


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that only kernels can call. It is inlined into them and cached with them.

    Reference counting is disabled, because it slows inner loops, so `function` cannot allocate.
    """
    options = _COMMON_OPTIONS | {"no_cpython_wrapper": True, "forceinline": True, "_nrt": False}
    if HAS_FAST_COMPILER:
        return cast(Function, HelperDispatcher(function, options))
    return cast(Function, numba.jit(function, **options))


def register_shared[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` callable from kernels. Python callers still run it uncompiled."""
    return cast(Function, register_jitable(inline="always")(function))


class _SourceFile(NamedTuple):
    checksum: int
    imported_paths: set[Path]
    """The files that its top-level relative imports name."""


@cache
def _compute_cache_key(path: Path) -> str:
    """Return a directory name that changes with the source at `path` or any transitive import.

    numba checks only the file that defines a kernel, so it would keep stale callees and constants.
    """
    pending = [path, Path(__file__).with_name("compiler.py")]
    visited = set(pending)
    while pending:
        new_paths = _scan_source(pending.pop()).imported_paths - visited
        pending += new_paths
        visited |= new_paths
    checksums = [_scan_source(dependency).checksum for dependency in sorted(visited)]
    return f"kernels-{zlib.crc32(str(checksums).encode()):08x}-{numba.config.BOUNDSCHECK or 0}"


@cache
def _scan_source(path: Path) -> _SourceFile:
    """Return the checksum and the relative imports of the source file at `path`."""
    text = path.read_text("utf-8")
    modules = []
    for dots, module_name, names in _RELATIVE_IMPORT.findall(text):
        module = path.parents[len(dots) - 1].joinpath(*module_name.split("."))
        if module.is_dir():  # In `from .package import name`, each name may be a submodule.
            modules += [module / name for name in re.findall(r"\w+", names)]
        else:
            modules.append(module)
    candidates = (module.with_suffix(".py") for module in modules)
    return _SourceFile(zlib.crc32(text.encode()), set(filter(Path.is_file, candidates)))


class _CompileListener(event.Listener):
    """Reports to `compile_progress` while numba compiles one of our kernels, with its callees."""

    def __init__(self) -> None:
        self._stacks: list[ExitStack] = []  # One for each compilation in progress; they nest.

    def on_start(self, compile_event: Any) -> None:
        stack = ExitStack()
        module_name = compile_event.data["dispatcher"].__module__
        if not self._stacks and module_name.startswith(_PACKAGE_DIRECTORY.name):
            stack.enter_context(compile_progress.track_kernel())
        work_clock.pause()
        stack.callback(work_clock.resume)
        self._stacks.append(stack)

    def on_end(self, compile_event: Any) -> None:
        self._stacks.pop().close()


event.register("numba:compile", _CompileListener())
