"""`mf study published`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from .console import JsonOption, SeedOption, print_json, print_result, show_progress
from .train import DeviceOption


def run_command(
    name: Annotated[str, typer.Argument(help="maestro or chorales.")],
    src: Annotated[Path, typer.Argument(help="MAESTRO, or Jsb16thSeparated.json.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The run directory. A rerun resumes it.")
    ] = None,
    preset: Annotated[str | None, typer.Option(help="tiny, small or base.")] = None,
    events: Annotated[
        int | None, typer.Option(min=1, help="Rows to train on.", show_default="by benchmark")
    ] = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Train a model on a published benchmark, and score it per token of that benchmark."""
    from midifaithful.studies.published.study import study_published

    logging.getLogger("midifaithful.corpus.splits").setLevel(logging.ERROR)  # No piece is excluded.
    with show_progress("Training") as report:
        metrics = study_published(
            name, src, out, preset=preset, events=events, seed=seed, device=device, report=report
        )
    if as_json:
        print_json(metrics)
        return
    print_result(
        f"{metrics['nats_per_token']:.3f} nats a token, "
        f"or {metrics['bits_per_note']:.2f} bits a note, "
        f"over the {metrics['tokens']:,} tokens of the validation split"
    )
    print_result(
        f"{metrics['published_model']}: {metrics['published_nats_per_token']:.3f} in its paper; "
        "that model is larger, with a longer context"
    )
