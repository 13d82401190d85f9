"""`ArrayBuffer`: an array that is built by appending, in memory or in a temporary file."""

import tempfile
from io import BytesIO
from typing import IO

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray


class ArrayBuffer:
    """Grows along its first axis until it is closed. On disk, it is mapped from a nameless file."""

    array: NDArray
    """All items, once the buffer is closed."""

    def __init__(self, dtype: DTypeLike, on_disk: bool, *item_shape: int) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile() if on_disk else BytesIO()  # noqa: SIM115
        self._dtype = dtype
        self._item_shape = item_shape
        self._length = 0

    def extend(self, items: ArrayLike) -> None:
        """Append `items` along the first axis."""
        array = np.ascontiguousarray(items, self._dtype)
        self._file.write(array.ravel().data)
        self._length += len(array)

    def close(self) -> None:
        """Set `array`. Nothing can be appended afterwards."""
        with self._file as file:
            if isinstance(file, BytesIO):
                flat = np.frombuffer(bytearray(file.getbuffer()), self._dtype)
            elif self._length:
                flat = np.asarray(np.memmap(file, self._dtype))
            else:  # An empty file cannot be mapped.
                flat = np.empty(0, self._dtype)
        self.array = flat.reshape(self._length, *self._item_shape)

    def __len__(self) -> int:
        return self._length

    def __del__(self) -> None:
        self._file.close()
