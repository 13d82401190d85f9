"""`mf synth`."""

from pathlib import Path
from typing import Annotated

import typer

from .console import (
    ForceOption,
    JsonOption,
    SeedOption,
    print_json,
    print_result,
    print_table,
    show_progress,
)


def run_command(
    kind: Annotated[
        str,
        typer.Argument(
            help="random-scales, scales, scales-extending, rhythm-only or rhythmic-random-scales."
        ),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The output directory.")],
    pieces: Annotated[int, typer.Option(min=1, help="The total number of pieces.")] = 10_000,
    seed: SeedOption = 0,
    midi: Annotated[
        bool, typer.Option("--midi", help="Write MIDI files by split, not a dataset.")
    ] = False,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Generate one of Maat's synthetic sets, and report its entropy floor."""
    from midifaithful.corpus.synth_sets import write_synthetic

    with show_progress("Generating") as report:
        summary = write_synthetic(
            kind, out, pieces=pieces, seed=seed, midi=midi, force=force, report=report
        )
    if as_json:
        print_json(summary)
        return
    counts = ((split, f"{count:,}") for split, count in summary["pieces"].items())
    print_table(("split", "pieces"), counts, title=f"{out}: {kind}")
    if floors := summary["entropy_floor"]:
        by_view = ", ".join(f"{view} {bits:.4f}" for view, bits in floors.items())
        print_result(f"Entropy floor on validation, in bits per event, by view: {by_view}")
