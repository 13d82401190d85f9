"""`mf study intervals`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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

if TYPE_CHECKING:
    from midifaithful.studies.intervals.results import Result, Study

_MAX_WORKER_COUNT = 8


def run_command(
    src: Annotated[
        str,
        typer.Argument(
            help="Melodies as MIDI, ABC or kern (a file, directory, zip or dataset), "
            "`essen`, or a book of it such as `essen:kinder0`."
        ),
    ],
    context: Annotated[
        str, typer.Option(metavar="N,...", help="Context lengths, in notes.")
    ] = "2,3,4,5,6,7,8,9",
    best: Annotated[
        bool, typer.Option("--best", help="Run only the strongest model and the baselines.")
    ] = False,
    cell: Annotated[str, typer.Option(help="The recurrent cell: lstm, gru or rnn.")] = "lstm",
    folds: Annotated[int, typer.Option(min=2, help="Folds of cross-validation.")] = 5,
    png: Annotated[Path | None, typer.Option(help="Also plot the tables to this file.")] = None,
    seed: SeedOption = 0,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Compare melody models with and without interval relations, in bits per note."""
    import torch

    from midifaithful.io.output_files import check_outputs
    from midifaithful.studies.intervals.reading import read_melodies
    from midifaithful.studies.intervals.results import list_paper_tables
    from midifaithful.studies.intervals.study import study_intervals, validate_contexts

    try:
        numbers = [int(word) for word in context.replace(",", " ").split()]
    except ValueError:
        raise typer.BadParameter("give numbers, such as 2,5,9", param_hint="--context") from None
    contexts = validate_contexts(numbers)
    list_paper_tables(cell)  # Validates `cell` before the slow read.
    check_outputs(png, inputs=[src], force=force)

    with show_progress("Reading") as report:
        melodies, skipped = read_melodies(src, report)
    with show_progress("Training") as report:
        study = study_intervals(
            melodies, contexts=contexts, best=best, cell=cell, folds=folds, seed=seed,
            workers=min(torch.get_num_threads(), _MAX_WORKER_COUNT), report=report,
        )  # fmt: skip
    if as_json:
        print_json({**study.to_dict(), "skipped": [entry._asdict() for entry in skipped]})
    else:
        _print_study(study)
    if png is not None:
        from midifaithful.studies.intervals.plot import save_plot

        save_plot(study, png, force=force)


def _print_study(study: "Study") -> None:
    """Print the result tables, the significance tests and the best models."""
    from midifaithful.studies.intervals.results import BEST

    print_result(
        f"{study.melodies:,} melodies ({study.distinct:,} distinct), {study.notes:,} notes"
    )
    print_result(f"Bits per note ± their standard deviation over {study.folds} folds, and accuracy")
    for title, models in study.list_tables().items():
        by_context = zip(*map(study.get_results, models), strict=True)
        print_result()
        rows = [[results[0].context, *map(_format_result, results)] for results in by_context]
        print_table(["context", *models], rows, title)
    if comparisons := study.compare_models():
        print_result()
        print_table(
            ["model", "against", "bits saved", "contexts won", "p"],
            [
                [c.model, c.against, f"{c.gain:+.3f}", f"{c.wins} of {c.contexts}", f"{c.p:.3f}"]
                for c in comparisons
            ],
            "Kopparti and Weyde's claims, by Wilcoxon's signed-rank test over the contexts",
        )
    print_result()
    print_result(
        f"Best n-gram:  {_format_result(study.best_ngram)}  (context {study.best_ngram.context})"
    )
    for result in study.get_results(BEST):
        print_result(f"Best model:   {_format_result(result)}  (the melody so far)")
        print_result(f"Bits saved:   {study.best_ngram.bits - result.bits:.3f} per note")


def _format_result(result: "Result") -> str:
    """Format the bits, their standard deviation and the accuracy of `result`."""
    return f"{result.bits:.3f} ± {result.bits_sd:.3f} {result.accuracy:4.0%}"
