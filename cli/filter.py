"""`mf filter`."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import typer

from midifaithful.errors import SettingsError

from .console import (
    ForceOption,
    JsonOption,
    SourcesArgument,
    print_json,
    print_result,
    print_table,
    show_progress,
)

_MAX_LISTED_CAUSES = 10
_CAUSE_DETAILS = re.compile(r":.*| of .*| [-\d.e+]+,")
"""The parts of a cause that are specific to one piece: a value or another piece's path."""


def run_command(
    src: SourcesArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="The output directory.")],
    where: Annotated[
        list[str] | None,
        typer.Option(help="A SQL condition: \"key LIKE '%minor' AND tempo > 120\". Repeatable."),
    ] = None,
    at_least: Annotated[
        list[str] | None, typer.Option("--min", help="A lower bound: notes=100. Repeatable.")
    ] = None,
    at_most: Annotated[
        list[str] | None, typer.Option("--max", help="An upper bound: seconds=600. Repeatable.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(help="Drop paths that match, such as '*karaoke*'.")
    ] = None,
    only: Annotated[Path | None, typer.Option(help="Keep the files in this table or list.")] = None,
    one_per_song: Annotated[
        bool, typer.Option("--one-per-song", help="Keep each song's version with the most notes.")
    ] = False,
    drop_broken: Annotated[
        bool, typer.Option("--drop-broken", help="Drop broken pieces as well.")
    ] = False,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a subset of a dataset. With no rules, drop only the broken pieces."""
    from midifaithful.corpus.filtering import filter_dataset

    with show_progress("Filtering") as report:
        manifest = filter_dataset(
            src,
            out,
            where=where,
            at_least=_parse_bounds("--min", at_least),
            at_most=_parse_bounds("--max", at_most),
            exclude=exclude or (),
            only=only,
            one_per_song=one_per_song,
            drop_broken=drop_broken,
            force=force,
            report=report,
        )
    if as_json:
        print_json(manifest)
        return
    dropped = manifest["dropped"]
    counts = ", ".join(f"{split['records']:,} {name}" for name, split in manifest["splits"].items())
    summary = f"{out}: pieces: {counts}; {len(dropped):,} dropped"
    print_result(f"{summary}, listed in manifest.json" if dropped else summary)
    if dropped:
        _print_causes(dropped)


def _print_causes(dropped: list[dict[str, str]]) -> None:
    """Print the most frequent kinds of cause in `dropped`, each with its count and an example."""
    pieces_by_kind = defaultdict(list)
    for piece in dropped:
        pieces_by_kind[_CAUSE_DETAILS.sub("", piece["cause"])].append(piece)
    groups = sorted(pieces_by_kind.values(), key=len, reverse=True)[:_MAX_LISTED_CAUSES]
    rows = [(f"{len(pieces):,}", pieces[0]["path"], pieces[0]["cause"]) for pieces in groups]
    print_table(("dropped", "such as", "cause"), rows)


def _parse_bounds(flag: str, arguments: list[str] | None) -> dict[str, float]:
    """Return `{"notes": 100.0}` for the `arguments` `["notes=100"]` of `flag`."""
    try:
        pairs = (argument.rsplit("=", 1) for argument in arguments or ())
        return {name.strip(): float(value) for name, value in pairs}
    except ValueError:
        raise SettingsError(f"write {flag} as a feature and a number: {flag} notes=100") from None
