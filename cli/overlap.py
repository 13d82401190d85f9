"""`mf overlap`."""

from pathlib import Path
from typing import Annotated

import typer

from .console import (
    JsonOption,
    SourcesArgument,
    print_json,
    print_result,
    print_table,
    show_progress,
)

ReferenceArgument = Annotated[Path, typer.Argument(help="The corpus to compare with.")]
SplitOption = Annotated[str | None, typer.Option(help="Only this split of SRC.")]
ReferenceSplitOption = Annotated[str | None, typer.Option(help="Only this split of the reference.")]
_MAX_LISTED_PIECES = 20


def run_command(
    src: SourcesArgument,
    reference: ReferenceArgument,
    split: SplitOption = None,
    reference_split: ReferenceSplitOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the passages that SRC shares with a reference corpus, in any key and tempo."""
    from midifaithful.corpus.overlap import compute_copied_fraction, find_overlap

    with show_progress("Searching") as report:
        pieces = find_overlap(
            src, reference, split=split, reference_split=reference_split, report=report
        )
    copied = compute_copied_fraction(pieces)
    if as_json:
        entries = [
            piece._asdict() | {"matches": [match._asdict() for match in piece.matches]}
            for piece in pieces
        ]
        print_json({"copied": copied, "pieces": entries})
        return
    matched = sorted((piece for piece in pieces if piece.matches), key=lambda piece: -piece.copied)
    print_result(
        f"{len(matched):,} of {len(pieces):,} pieces share a passage; {copied:.1%} of all notes do"
    )
    rows = [
        (
            path,
            f"{fraction:.0%}",
            _format_bar_range(longest.bars),
            longest.reference,
            _format_bar_range(longest.reference_bars),
            f"{longest.semitones:+}",
        )
        for path, _, fraction, (longest, *_) in matched[:_MAX_LISTED_PIECES]
    ]
    if rows:
        print_table(("piece", "copied", "longest: bars", "also in", "bars", "semitones"), rows)
    if len(matched) > _MAX_LISTED_PIECES:
        print_result(f"and {len(matched) - _MAX_LISTED_PIECES:,} more, which --json lists")


def _format_bar_range(bars: tuple[int, int]) -> str:
    return "{} to {}".format(*bars)
