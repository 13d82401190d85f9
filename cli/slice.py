"""`mf slice`."""

from pathlib import Path
from typing import Annotated

import typer

from .console import (
    ForceOption,
    JsonOption,
    SourcesArgument,
    print_json,
    print_result,
    print_table,
    show_progress,
)


def run_command(
    src: SourcesArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="The output directory.")],
    length: Annotated[int, typer.Option(min=1, help="Rows per window.")] = 512,
    stride: Annotated[
        int | None, typer.Option(min=1, help="Window step in rows.", show_default="the length")
    ] = None,
    view: Annotated[
        str | None, typer.Option(help="full, pedal or notes.", show_default="full")
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Slice every piece into windows, each stored with its initial channel state."""
    from midifaithful.corpus.slicing import slice_dataset

    with show_progress("Slicing") as report:
        manifest = slice_dataset(
            src, out, length=length, stride=stride, view=view, force=force, report=report
        )
    if as_json:
        print_json(manifest)
        return
    counts = (
        (name, f"{split['records']:,}", f"{split['events']:,}")
        for name, split in manifest["splits"].items()
    )
    print_table(("split", "windows", "events"), counts, title=f"{out}: {manifest['view']} view")
    if manifest["skipped"]:
        print_result(
            f"Files skipped: {len(manifest['skipped']):,}. manifest.json gives the causes."
        )
