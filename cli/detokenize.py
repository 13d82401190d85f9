"""`mf detokenize`."""

from pathlib import Path
from typing import Annotated

import typer

from .console import ForceOption, print_result, show_progress


def run_command(
    src: Annotated[Path, typer.Argument(help="A .npz or .json token file, or a dataset.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="A MIDI file, or a directory.")],
    rows_only: Annotated[
        bool,
        typer.Option("--rows-only", help="Ignore the layout, as needed after editing rows."),
    ] = False,
    force: ForceOption = False,
) -> None:
    """Convert a token file back to its MIDI file, or a dataset to its directory tree."""
    if src.is_dir():
        from midifaithful.corpus.restore import restore_tree

        with show_progress("Restoring") as report:
            file_count = restore_tree(src, out, force, report, rows_only=rows_only)
        print_result(f"{out}: {file_count:,} files")
        return
    from midifaithful.codec.token_files import restore_file

    byte_count = restore_file(src, out, rows_only=rows_only, force=force)
    print_result(f"{out}: {byte_count:,} bytes")
