"""`mf ids`."""

from pathlib import Path
from typing import Annotated

import typer

from midifaithful.errors import SettingsError

from .console import (
    ForceOption,
    JsonOption,
    SourcesArgument,
    print_json,
    print_table,
    show_progress,
)


def run_command(
    src: SourcesArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="The output directory.")],
    view: Annotated[
        str | None, typer.Option(help="full, pedal or notes.", show_default="the rows as stored")
    ] = None,
    merges_to: Annotated[
        int | None, typer.Option(help="Learn BPE merges up to this vocabulary size, such as 16000.")
    ] = None,
    vocabulary: Annotated[
        Path | None, typer.Option(help="Use the vocabulary saved in this directory.")
    ] = None,
    length: Annotated[int, typer.Option(help="The maximum number of ids in a window.")] = 1024,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a dataset of input_ids for any language model, with its tokenizer."""
    from midifaithful.corpus.ids import write_ids
    from midifaithful.vocabulary import Vocabulary

    if vocabulary and merges_to is not None:
        raise SettingsError("--merges-to and --vocabulary cannot be used together")
    with show_progress("Encoding") as report:
        manifest = write_ids(
            src,
            out,
            view=view,
            merges_to=merges_to,
            length=length,
            vocabulary=Vocabulary.load(vocabulary) if vocabulary else None,
            force=force,
            report=report,
        )
    if as_json:
        print_json(manifest)
        return
    splits = manifest["splits"].items()
    table_rows = ((name, f"{split['records']:,}", f"{split['events']:,}") for name, split in splits)
    title = f"{out}: a vocabulary of {manifest['ids']['vocabulary_size']:,} ids"
    print_table(("split", "windows", "events"), table_rows, title=title)
