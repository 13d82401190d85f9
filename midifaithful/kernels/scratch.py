"""A thread-local scratch buffer that kernels reuse from one file to the next.

The allocator returns large blocks to the operating system when they are freed. The page faults of
allocating them again for each file would take a third of the run time.
"""

import threading

import numpy as np
from numpy.typing import NDArray

from .jit import compile_kernel

_BUFFER_WORDS = 2**21
"""16 MiB of address space. Only the pages that are written take physical memory."""
_MAX_BUFFER_WORDS = 2**28 + 2**26
_thread_local = threading.local()


def get_scratch_buffer(word_count: int = 0) -> NDArray[np.int64]:
    """Return this thread's buffer. Its contents are valid until the thread's next kernel call.

    If `word_count` exceeds its size, return a new buffer instead: numpy requests huge pages for
    it, which an allocation inside a kernel would not.
    """
    if word_count > _BUFFER_WORDS:
        return np.empty(min(word_count, _MAX_BUFFER_WORDS), np.int64)
    try:
        return _thread_local.buffer
    except AttributeError:
        _thread_local.buffer = np.empty(_BUFFER_WORDS, np.int64)
        return _thread_local.buffer


@compile_kernel
def allocate_scratch(
    buffer: NDArray[np.int64], word_count: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return an uninitialized array of `word_count` words, and the unused rest of `buffer`.

    The array is a slice of `buffer`, or a new allocation if `buffer` is too small.
    """
    if word_count > len(buffer):
        return np.empty(word_count, np.int64), buffer
    return buffer[:word_count], buffer[word_count:]
