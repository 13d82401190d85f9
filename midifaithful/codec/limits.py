"""File name suffixes and size limits of MIDI input."""

MIDI_SUFFIXES = frozenset({".mid", ".midi", ".kar", ".rmi"})
"""Lowercase suffixes that select files in a directory. The content decides if a file is MIDI."""
MUSICXML_ZIP_SUFFIX = ".mxl"

MAX_FILE_BYTES = 256 << 20
MAX_ROWS = MAX_FILE_BYTES // 2
"""The row count of a file of `MAX_FILE_BYTES` with only two-byte events."""
MAX_TRACKS = 1_000_000
MAX_HEADER_OFFSET = 64 << 10
"""The number of bytes that may precede the header chunk."""
