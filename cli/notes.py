"""`mf notes`."""

from pathlib import Path
from typing import Annotated

import typer

from .console import (
    ForceOption,
    JsonOption,
    SourcesArgument,
    format_count,
    print_json,
    print_result,
    show_progress,
)
from .train import DeviceOption


def run_command(
    src: SourcesArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="A .parquet or .csv file.")],
    model: Annotated[
        Path | None, typer.Option(help="Add each note's bits under this run, or starter.")
    ] = None,
    device: DeviceOption = "auto",
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a table with a row for every note: its times, bar, beat, chord and surprise."""
    from midifaithful.corpus.note_table import write_notes

    loaded_model = None
    if model is not None:
        from midifaithful.generation.inference import load_model

        loaded_model = load_model(model, device=device)
    with show_progress("Writing notes") as report:
        size = write_notes(src, out, model=loaded_model, force=force, report=report)
    if as_json:
        print_json(size._asdict())
    else:
        print_result(
            f"{out}: {format_count(size.notes, 'note')} of {format_count(size.pieces, 'piece')}"
        )
