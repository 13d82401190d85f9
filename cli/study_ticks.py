"""`mf study ticks`."""

import logging
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from .console import JsonOption, SeedOption, print_json, print_result, print_table, show_progress
from .train import DeviceOption


def run_command(
    src: Annotated[
        Path | None, typer.Argument(help="A corpus to add to the synthetic sets, such as MAESTRO.")
    ] = None,
    out: Annotated[
        Path, typer.Option("--out", "-o", help="The output directory. A rerun resumes it.")
    ] = Path("mf-ticks"),
    preset: Annotated[str, typer.Option(help="tiny, small, base or paper.")] = "tiny",
    events: Annotated[
        int | None, typer.Option(min=1, help="Training rows per model.", show_default="by preset")
    ] = None,
    kinds: Annotated[
        str | None, typer.Option(help="Synthetic sets, comma-separated.", show_default="all")
    ] = None,
    heads: Annotated[
        str | None, typer.Option(help="Tick heads, comma-separated.", show_default="all")
    ] = None,
    activations: Annotated[
        str | None,
        typer.Option(help="Activations, comma-separated.", show_default="abs,para,siglin"),
    ] = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Compare the tick heads by code length, with the entropy floors and Maat's results."""
    from midifaithful.studies.ticks import study_ticks

    list_options: dict[str, Any] = {
        name: text.replace(",", " ").split()
        for name, text in (("kinds", kinds), ("heads", heads), ("activations", activations))
        if text is not None
    }
    logging.getLogger("midifaithful").setLevel(logging.WARNING)
    with show_progress("Training") as report:
        results = study_ticks(
            out,
            src,
            preset=preset,
            events=events,
            seed=seed,
            device=device,
            report=report,
            **list_options,
        )
    if as_json:
        print_json({"results": results})
        return
    for name, group in groupby(results, lambda result: result["set"]):
        set_results = list(group)
        floor = next(
            (result["entropy_floor"] for result in set_results if result["entropy_floor"]), None
        )
        print_table(
            ("head", "activation", "bits", "tick", "data1", "test", "paper", "paper's 32-bit mean"),
            map(_format_row, set_results),
            title=name + (f": entropy floor {floor:.3f}" if floor else ""),
        )
        print_result()


def _format_row(result: dict[str, Any]) -> list[str]:
    """Format one result as table cells."""
    fields = result["fields"] or {}
    metrics = [result["bits"], fields.get("tick"), fields.get("data1")]
    metrics += [result[key] for key in ("test_bits", "paper_bits", "paper_bitwise_mean")]
    cells = ("-" if x is None else f"{x:.3f}" if x < 1e4 else f"{x:.0e}" for x in metrics)
    return [result["head"], result["activation"] or "-", *cells]
