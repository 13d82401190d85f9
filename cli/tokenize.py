"""`mf tokenize`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .console import (
    ForceOption,
    JsonOption,
    SourcesArgument,
    print_json,
    print_message,
    print_result,
    show_progress,
)

_MAX_LISTED_LINES = 5


def run_command(
    src: SourcesArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="A .npz or .json file, or a directory.")],
    bits: Annotated[bool, typer.Option("--bits", help="Add each tick as 32 bits.")] = False,
    metadata: Annotated[
        Path | None, typer.Option(help="A CSV or JSON table of metadata and optional splits.")
    ] = None,
    file_column: Annotated[
        list[str] | None, typer.Option(help="The table's column of file paths. Repeatable.")
    ] = None,
    split_column: Annotated[str | None, typer.Option(help="The table's split column.")] = None,
    directory_labels: Annotated[
        str | None,
        typer.Option(help="Store directory names in these columns, such as composer,form."),
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="Shares of train, validation, test.", show_default="80,10,10")
    ] = None,
    group_by: Annotated[
        str | None,
        typer.Option(help="Keep each value of this column, or each 'folder', in one split."),
    ] = None,
    stratify_by: Annotated[
        str | None, typer.Option(help="Give each value of this column the same split shares.")
    ] = None,
    resplit: Annotated[bool, typer.Option("--resplit", help="Ignore declared splits.")] = False,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Convert a MIDI file to a token file, or directories, archives and datasets to a dataset."""
    from midifaithful.corpus.sources.files import is_corpus
    from midifaithful.errors import SettingsError

    options: dict[str, Any] = {
        "metadata": metadata,
        "file_column": file_column or (),
        "split_column": split_column,
        "split": split,
        "group_by": group_by,
        "stratify_by": stratify_by,
        "directory_labels": () if directory_labels is None else directory_labels,
        "resplit": resplit,
    }
    if len(src) == 1 and not is_corpus(src[0]):
        corpus_flags = [name.replace("_", "-") for name, value in options.items() if value]
        if corpus_flags and src[0].exists():
            raise SettingsError(
                f"{src[0]}: is one file; --{corpus_flags[0]} requires a directory or an archive"
            )
        _tokenize_file(src[0], out, bits, force, as_json)
    elif out.suffix.lower() in (".npz", ".json"):
        raise SettingsError(f"{out}: holds only one MIDI file's tokens; name a directory after -o")
    else:
        _tokenize_corpus(src, out, as_json, options | {"bits": bits, "force": force})


def _tokenize_corpus(src: list[Path], out: Path, as_json: bool, options: dict[str, Any]) -> None:
    """Call `build_dataset` with `options`, and print the manifest or a summary of it."""
    from midifaithful.corpus.build import build_dataset
    from midifaithful.corpus.precompile import precompile_analysis
    from midifaithful.corpus.store.card import describe_split_method

    with precompile_analysis(), show_progress("Tokenizing") as report:
        manifest = build_dataset(src, out, report=report, **options)
    if non_midi_counts := manifest["left_out"]:
        suffix_counts = ", ".join(
            f"{count:,} {suffix}" for suffix, count in non_midi_counts.items()
        )
        print_message(f"left out, since they are not MIDI: {suffix_counts}")
    if as_json:
        print_json(manifest)
        return
    splits, skipped = manifest["splits"], manifest["skipped"]
    for file in skipped[:_MAX_LISTED_LINES]:
        print_message(f"skipped {file['path']}: {file['cause']}")
    piece_counts = ", ".join(f"{split['records']:,} {name}" for name, split in splits.items())
    event_count = sum(split["events"] for split in splits.values())
    skipped_note = f"; {len(skipped):,} skipped, listed in manifest.json" if skipped else ""
    print_result(f"{out}: {event_count:,} events; pieces: {piece_counts}{skipped_note}")
    print_result(f"{manifest['songs']:,} songs. {describe_split_method(manifest)}")


def _tokenize_file(src: Path, out: Path, bits: bool, force: bool, as_json: bool) -> None:
    """Write the token file `out`, and print its size and the repairs that `src` needed."""
    from midifaithful.codec.encode import tokenize
    from midifaithful.codec.token_files import save_tokens
    from midifaithful.io.output_files import check_outputs

    check_outputs(out, inputs=[src], force=force)
    tokens = tokenize(src)
    save_tokens(tokens, out, bits=bits, force=force)
    if as_json:
        print_json({"events": len(tokens), "ppq": tokens.ppq, "repairs": tokens.repairs})
        return
    for repair in tokens.repairs[:_MAX_LISTED_LINES]:
        print_message(f"{src}: {repair}")
    if len(tokens.repairs) > _MAX_LISTED_LINES:
        print_message(f"{src}: more repairs are listed by --json")
    print_result(f"{out}: {len(tokens):,} events at {tokens.ppq} PPQ")
