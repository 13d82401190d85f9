"""`mf compare`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from midifaithful.io.output_files import check_outputs

from .console import (
    ForceOption,
    JsonOption,
    SeedOption,
    print_json,
    print_message,
    print_result,
    print_table,
    show_progress,
)

if TYPE_CHECKING:
    from midifaithful.studies.compare.study import Result


def run_command(
    src: Annotated[Path, typer.Argument(help="A MIDI file, a directory, a zip or a dataset.")],
    files: Annotated[int, typer.Option(min=1, help="Measure a sample of this many files.")] = 100,
    peers: Annotated[
        str | None, typer.Option(help="MidiTok tokenizers, as in REMI,Octuple.", show_default="all")
    ] = None,
    png: Annotated[Path | None, typer.Option(help="Plot the results to this file.")] = None,
    seed: SeedOption = 0,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Compare this tokenizer with MidiTok's on round-trip loss, sequence length and speed."""
    from midifaithful.studies.compare.adapters import PEERS
    from midifaithful.studies.compare.study import compare

    check_outputs(png, inputs=[src], force=force)
    peer_names = PEERS if peers is None else peers.split(",")
    with show_progress("Comparing") as report:
        comparison = compare(src, files=files, peers=peer_names, seed=seed, report=report)
    title = f"{src.resolve().name}: {comparison.files:,} of {comparison.files_in_source:,} files"
    if as_json:
        print_json(asdict(comparison))
    else:
        _print_tables(title, comparison.results)
    if png:
        from midifaithful.studies.compare.chart import save_chart

        save_chart(comparison, png, title, force)
        print_message(f"wrote {png}")


def _print_tables(title: str, results: "list[Result]") -> None:
    """Print the metrics in two tables, and then each tokenizer's first failed file."""
    note_columns = {
        "refused": ("refused", _format_number),
        "identical": ("identical", _format_number),
        "notes back": ("notes_returned", _format_percentage),
        "notes exact": ("notes_exact", _format_percentage),
        "onset ms": ("onset_error_ms", _format_number),
        "restoring bits/note": ("restoring_bits_per_note", _format_number),
    }
    other_columns = {
        "controllers": ("controllers_kept", _format_percentage),
        "bends": ("bends_kept", _format_percentage),
        "tempos": ("tempos_kept", _format_percentage),
        "text": ("text_kept", _format_percentage),
        "positions/note": ("positions_per_note", _format_number),
        "encode MB/s": ("encode_mb_per_second", _format_number),
        "decode MB/s": ("decode_mb_per_second", _format_number),
    }
    print_result(title)
    for columns in (note_columns, other_columns):  # One table would not fit a terminal.
        print_result()
        cells = [
            [format_cell(getattr(result, field)) for field, format_cell in columns.values()]
            for result in results
        ]
        rows = [
            (result.tokenizer, result.setting, *row)
            for result, row in zip(results, cells, strict=True)
        ]
        print_table(("tokenizer", "setting", *columns), rows)
    first_failures = [
        (result.tokenizer, result.setting, *result.refusals[0].values())
        for result in results
        if result.refusals
    ]
    if first_failures:
        print_result()
        print_table(("tokenizer", "setting", "first refused", "cause"), first_failures)


def _format_percentage(fraction: float | None) -> str:
    """Format `fraction` as a percentage, which reads 100% only if it is exactly 1."""
    if fraction is None:
        return "-"
    return f"{fraction:.0%}" if fraction in (0, 1) else f"{min(fraction, 0.9999):.2%}"


def _format_number(value: float | None) -> str:
    """Format `value`, with two decimals if it is a float below 100."""
    if value is None:
        return "-"
    decimals = 2 if isinstance(value, float) and value < 100 else 0
    return f"{value:,.{decimals}f}"
