"""`mf study counts`: every head on a table of counts."""

from pathlib import Path
from typing import Annotated, Any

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
    table: Annotated[Path, typer.Argument(help="A CSV file with a header row.")],
    target: Annotated[str, typer.Option(metavar="COL", help="The column of counts to predict.")],
    drop: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Columns to exclude.")
    ] = None,
    categorical: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Columns whose values are labels.")
    ] = None,
    heads: Annotated[
        list[str] | None,
        typer.Option(
            metavar="H,...",
            help="Any of contin, dnormal, dweibull, bitwise, mixture, chained. Default: all.",
        ),
    ] = None,
    activation: Annotated[
        str | None, typer.Option(help="exp (the default), abs, para, siglin or softplus.")
    ] = None,
    tune: Annotated[
        bool, typer.Option("--tune", help="Search Maat's grid on the validation split.")
    ] = False,
    steps: Annotated[
        int | None,
        typer.Option(min=1, help="Training steps per model. Default: by the row count."),
    ] = None,
    png: Annotated[Path | None, typer.Option(help="Plot predictions against the targets.")] = None,
    seed: SeedOption = 0,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Predict a column of counts with each head, and report test bits and RMSE."""
    from midifaithful.distributions import HEADS
    from midifaithful.io.output_files import check_outputs
    from midifaithful.io.tables import read_table
    from midifaithful.studies.counts.examples import prepare_examples
    from midifaithful.studies.counts.study import run_study

    check_outputs(png, inputs=[table], force=force)
    examples = prepare_examples(
        read_table(table),
        target,
        drop=_split_names(drop),
        categorical=_split_names(categorical),
        seed=seed,
    )
    with show_progress("Training") as report:
        results = run_study(
            examples,
            _split_names(heads) or HEADS,
            activation=activation,
            tune=tune,
            steps=steps,
            seed=seed,
            report=report,
        )
    summary = {**examples.to_dict(), "results": [result.to_dict() for result in results]}
    if as_json:
        print_json(summary)
    else:
        _print_summary(summary, tune)
    if png:
        from midifaithful.studies.counts.plot import save_predictions

        save_predictions(results, examples.test.targets, png, target, force)


def _split_names(options: list[str] | None) -> list[str]:
    """Flatten repeated, comma-separated option values into one list of names."""
    return [name.strip() for name in ",".join(options or ()).split(",") if name.strip()]


def _print_summary(summary: dict[str, Any], tune: bool) -> None:
    """Print the test metrics of each head, and with `tune` its selected settings."""
    formats = {"head": "", "activation": "", "bits": ".3f", "rmse": ",.2f"}
    if tune:
        formats |= {"validation_bits": ".3f", "alpha": "g", "beta": "g", "learning_rate": ".5f"}
    rows = [
        ["-" if result[key] is None else format(result[key], spec) for key, spec in formats.items()]
        for result in summary["results"]
    ]
    sizes = "{train:,} training, {validation:,} validation and {test:,} test rows"
    title = f"{sizes.format_map(summary['rows'])}; {summary['features']:,} features"
    print_table([key.replace("_", " ") for key in formats], rows, title)
    for result in summary["results"]:
        if mean := result.get("paper_mean_over_32_bits"):
            print_result(f"Bitwise's bits are a sum. Maat's mean over 32 bits is {mean:.3f} here.")
