"""`mf analyze`."""

import sys
from typing import TYPE_CHECKING

from .console import (
    JsonOption,
    SourcesArgument,
    print_json,
    print_result,
    print_table,
    show_progress,
)

if TYPE_CHECKING:
    from midifaithful.analysis.tables import Analysis

_LISTED_CHORD_COUNT = 32


def run_command(src: SourcesArgument, as_json: JsonOption = False) -> None:
    """Find each piece's key, chords and part roles. Prints JSON unless output is a terminal."""
    from midifaithful.analysis.analyze import analyze
    from midifaithful.corpus.pieces import map_pieces

    with show_progress("Analyzing") as report:
        results = list(map_pieces(lambda path, tokens: (path, analyze(tokens)), src, None, report))
    if as_json or not sys.stdout.isatty():
        print_json({"pieces": [{"path": path, **result.to_dict()} for path, result in results]})
        return
    for path, result in results:
        _print_analysis(path, result)


def _print_analysis(path: str, analysis: "Analysis") -> None:
    from midifaithful.tokens.names import get_instrument_name

    print_result(f"{path}: {analysis.key or 'no pitched notes'}")
    if chord_count := len(analysis.chords):
        symbols = " ".join(analysis.chords[:_LISTED_CHORD_COUNT].symbol)
        unlisted_count = chord_count - _LISTED_CHORD_COUNT
        suffix = f" and {unlisted_count:,} more, which --json lists" if unlisted_count > 0 else ""
        print_result(
            f"{'chord markers' if analysis.has_chord_markers else 'chords'}: {symbols}{suffix}"
        )
    rows = [
        (
            part["track"] + 1,
            part["channel"] + 1,
            get_instrument_name(part["instrument"]),
            part["role"],
        )
        for part in analysis.parts
    ]
    if rows:
        print_table(("track", "channel", "instrument", "role"), rows)
    print_result()
