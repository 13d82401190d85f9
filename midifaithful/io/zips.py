"""Opens zip members as streams that decompress only as much as the caller reads."""

import bz2
import copy
import io
import lzma
import struct
import zipfile
import zlib
from typing import IO, Any

READ_ERRORS = (
    OSError, EOFError, ValueError, RuntimeError, struct.error, zipfile.BadZipFile, zlib.error,
    lzma.LZMAError,
)  # fmt: skip
"""The exceptions that reading a corrupt archive can raise."""

_ENCRYPTED_FLAG = 0x1
_INPUT_BLOCK_BYTES = 1 << 16
_MAX_OUTPUT_BLOCK_BYTES = 1 << 20
_UNKNOWN_SIZE = -1


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    """Open `member` like `archive.open`, which puts no bound on bzip2 and LZMA output."""
    if member.flag_bits & _ENCRYPTED_FLAG:
        raise ValueError("it is encrypted; unzip it with its password first")
    if member.compress_type not in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        return archive.open(member)
    raw_member = copy.copy(member)
    raw_member.compress_type = zipfile.ZIP_STORED
    raw_member.file_size = member.compress_size
    del raw_member.CRC  # The checksum covers the decompressed bytes.
    return io.BufferedReader(_DecompressingReader(archive.open(raw_member), member), 512)


class _DecompressingReader(io.RawIOBase):
    """Decompresses the bzip2 or LZMA stream of `member` in bounded blocks, and checks its CRC."""

    def __init__(self, compressed: IO[bytes], member: zipfile.ZipInfo) -> None:
        self._compressed = compressed
        self._member = member
        self._remaining_bytes = member.file_size
        self._crc = 0
        self._decompressor: Any = bz2.BZ2Decompressor()
        if member.compress_type == zipfile.ZIP_LZMA:
            # A zip stores a version and a length, then the first five bytes of an .lzma header.
            _, _, properties, dictionary_size = struct.unpack("<HHBI", compressed.read(9))
            dictionary_size = min(dictionary_size, member.file_size)
            header = struct.pack("<BIq", properties, dictionary_size, _UNKNOWN_SIZE)
            self._decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE)
            self._decompressor.decompress(header)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        max_bytes = min(len(buffer), self._remaining_bytes, _MAX_OUTPUT_BLOCK_BYTES)
        data = b""
        while max_bytes and not data:
            needs_input = self._decompressor.needs_input
            block = self._compressed.read(_INPUT_BLOCK_BYTES) if needs_input else b""
            if needs_input and not block:
                raise EOFError
            data = self._decompressor.decompress(block, max_bytes)
        self._remaining_bytes -= len(data)
        self._crc = zlib.crc32(data, self._crc)
        if not self._remaining_bytes and self._crc != self._member.CRC:
            raise zipfile.BadZipFile("Bad CRC-32")
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._compressed.close()
        super().close()
