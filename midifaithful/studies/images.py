"""A reader for greyscale images in MNIST's IDX format."""

import gzip
import struct
import zlib
from pathlib import Path

import numpy as np

from ..errors import DatasetError
from ..io.output_files import StrPath

MAX_SIDE = 64
MAX_PIXELS = 2**29
_MAGIC = b"\0\0\x08\x03"
_HEADER = struct.Struct(">4sIII")


def read_images(path: StrPath) -> np.ndarray:
    """Return the uint8 images (N, height, width) of an IDX file, which may be gzipped.

    If `path` is a directory, read its largest file that matches `*images*idx3*`.
    """
    path = Path(path)
    if path.is_dir():
        files = [file for file in path.glob("*images*idx3*") if file.is_file()]
        if not files:
            raise DatasetError(f"{path}: contains no file named like t10k-images-idx3-ubyte.gz")
        path = max(files, key=lambda file: file.stat().st_size)
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            magic, image_count, height, width = _HEADER.unpack(file.read(16).ljust(16, b"\xff"))
            pixel_count = image_count * height * width
            if magic != _MAGIC or not pixel_count:
                raise DatasetError(
                    f"{path}: is not an IDX file of images, like t10k-images-idx3-ubyte"
                )
            if pixel_count > MAX_PIXELS or max(height, width) > MAX_SIDE:
                limits = f"{MAX_SIDE} pixels per side and {MAX_PIXELS:,} in total"
                raise DatasetError(f"{path}: is over the limit of {limits}")
            pixels = file.read(pixel_count)
    except (OSError, EOFError, zlib.error) as error:
        raise DatasetError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    if len(pixels) < pixel_count:
        raise DatasetError(f"{path}: ends after {len(pixels):,} of its {pixel_count:,} pixels")
    return np.frombuffer(pixels, np.uint8).reshape(image_count, height, width).copy()
