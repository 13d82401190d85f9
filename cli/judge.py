"""`mf judge`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from midifaithful.errors import SettingsError
from midifaithful.io.output_files import check_outputs

from .console import ForceOption, JsonOption, print_json, print_result, print_table, show_progress
from .overlap import ReferenceSplitOption, SplitOption

if TYPE_CHECKING:
    from midifaithful.corpus.judging import SetComparison


def _make_model_option(help_text: str, *names: str, default: str | bool = False) -> Any:
    return typer.Option(
        *names, help=help_text, show_default=default, rich_help_panel="Continuations"
    )


def run_command(
    paths: Annotated[
        list[Path],
        typer.Argument(
            help="The music to judge, and then the real music. With --model, only the real music.",
            metavar="SRC... [REFERENCE]",
        ),
    ],
    split: SplitOption = None,
    reference_split: ReferenceSplitOption = None,
    png: Annotated[Path | None, typer.Option(help="Plot the distribution of each measure.")] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
    model: Annotated[
        Path | None,
        _make_model_option("Continue the songs of SRC's validation split with this run."),
    ] = None,
    songs: Annotated[int | None, _make_model_option("Songs to continue.", default="100")] = None,
    prompt_bars: Annotated[int | None, _make_model_option("Bars of prompt.", default="24")] = None,
    bars: Annotated[int | None, _make_model_option("Bars to generate.", default="16")] = None,
    seed: Annotated[int | None, _make_model_option("The sampling seed.", default="0")] = None,
    temperature: Annotated[float | None, _make_model_option("As in mf generate.")] = None,
    top_p: Annotated[float | None, _make_model_option("As in mf generate.")] = None,
    device: Annotated[str | None, _make_model_option("As in mf generate.")] = None,
    out: Annotated[
        Path | None, _make_model_option("Save the continuations in this directory.", "--out", "-o")
    ] = None,
) -> None:
    """Compare generated music with real music, or a model's continuations with the real ones."""
    check_outputs(png, inputs=[*paths, model], force=force)
    model_options: dict[str, Any] = {
        "songs": songs,
        "prompt_bars": prompt_bars,
        "bars": bars,
        "seed": seed,
        "temperature": temperature,
        "top_p": top_p,
        "device": device,
        "out": out,
    }
    model_options = {name: value for name, value in model_options.items() if value is not None}
    result: SetComparison
    if model is None:
        if model_options:
            raise SettingsError(f"--{next(iter(model_options)).replace('_', '-')} needs --model")
        if len(paths) < 2:
            raise SettingsError("give a REFERENCE to compare SRC with, or --model to continue SRC")
        from midifaithful.corpus.judging import judge

        with show_progress("Measuring") as report:
            result = judgement = judge(
                paths[:-1], paths[-1], split=split, reference_split=reference_split, report=report
            )
        footer = f"{judgement.copied:.1%} of the judged notes lie in passages of the reference."
    else:
        if reference_split:
            raise SettingsError("with --model there is no REFERENCE; use --split")
        from midifaithful.generation.continuation_judging import judge_continuations

        with show_progress("Continuing") as report:
            result = continuations = judge_continuations(
                model, paths, split=split or "validation", force=force, report=report,
                **model_options,
            )  # fmt: skip
        footer = f"The continuations have {continuations.note_ratio:.2f} times the real note count."

    if png:
        from midifaithful.render.judgement import save_judgement

        save_judgement(result, png, force)
    if as_json:
        print_json(result.to_dict())
    else:
        _print_comparison(result)
        print_result(footer)


def _print_comparison(result: "SetComparison") -> None:
    """Print a table row for each measure, and the classifier's AUC."""
    print_table(
        ("", "judged", "reference", "distance", "between halves"),
        (
            (name.replace("_", " "), *("-" if value is None else f"{value:.2f}" for value in row))
            for name, row in result.features.items()
        ),
        title=result.describe_scope(),
    )
    print_result(
        "A distance near that between halves of the reference is as close as real music comes."
    )
    print_result(result.describe_auc())
