"""`mf eval`."""

from dataclasses import asdict
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .console import JsonOption, format_count, print_json, print_table, show_progress
from .train import DeviceOption, RunArgument

if TYPE_CHECKING:
    from midifaithful.training.evaluation import Evaluation


def run_command(
    run: RunArgument,
    arguments: Annotated[
        list[str],
        typer.Argument(
            help="Any further runs, then MIDI files, directories, archives, datasets, "
            "or synth:KIND.",
            metavar="[RUN...] SRC...",
        ),
    ],
    split: Annotated[
        str | None,
        typer.Option(
            help="train, validation, test or all.",
            show_default="all for unseen MIDI files, else validation",
        ),
    ] = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Measure the code length of one or more models on a split, each in its training view."""
    from midifaithful.training.evaluation import evaluate_runs, is_run

    further_runs = list(takewhile(is_run, arguments[:-1]))
    runs = [run, *map(Path, further_runs)]
    src = arguments[len(further_runs) :]
    with show_progress("Scoring") as report:
        results = evaluate_runs(runs, src, split, device=device, report=report)
    named_results = list(zip(map(str, runs), results, strict=True))
    if as_json and further_runs:
        print_json({"runs": [{"run": name, **asdict(result)} for name, result in named_results]})
    elif as_json:
        print_json(asdict(results[0]))
    elif further_runs:
        _print_comparison(named_results)
    else:
        _print_evaluation(results[0])


def _print_evaluation(result: "Evaluation") -> None:
    """Print one run's bits, in total and by field."""
    bits_by_row = {
        "per event": result.bits_per_event,
        **{f"  {name}": bits for name, bits in result.fields.items()},
        "per note": result.bits_per_note,
        "per second": result.bits_per_second,
        "entropy floor": result.entropy_floor,
    }
    print_table(
        ("", "bits"),
        ((name, _format_bits(bits)) for name, bits in bits_by_row.items() if bits is not None),
        title=f"{_format_split(result)}, {result.view} view: "
        f"{format_count(result.pieces, 'piece')}, {result.events:,} events"
        + (f"; conditioned on {', '.join(result.labels)}" if result.labels else ""),
    )


def _print_comparison(named_results: list[tuple[str, "Evaluation"]]) -> None:
    """Print a row for each run. A column that is empty for every run is omitted."""
    rows = [
        {
            "run": name,
            "view": result.view,
            "parameters": f"{result.parameters:,}",
            "pieces": f"{result.pieces:,}",
            "seen": f"{result.seen_in_training:,}",
            "bits/note": _format_bits(result.bits_per_note),
            "bits/second": _format_bits(result.bits_per_second),
            "bits/event": _format_bits(result.bits_per_event),
            "entropy floor": _format_bits(result.entropy_floor),
            "labels": ", ".join(result.labels),
        }
        for name, result in named_results
    ]
    headers = [header for header in rows[0] if any(row[header] for row in rows)]
    _, first_result = named_results[0]
    cells = ([row[header] for header in headers] for row in rows)
    print_table(headers, cells, title=_format_split(first_result))


def _format_split(result: "Evaluation") -> str:
    from midifaithful.training.evaluation import describe_split

    return describe_split(result.split).removeprefix("the ")


def _format_bits(bits: float | None) -> str:
    return "" if bits is None else f"{bits:.3f}"
