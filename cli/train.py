"""`mf train`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from midifaithful.errors import SettingsError

from .console import ForceOption, JsonOption, print_json, print_result, show_progress


def _make_option(panel: str, help_text: str) -> Any:
    """Return an option that `--help` lists under `panel`."""
    return typer.Option(help=help_text, rich_help_panel=panel, show_default=False)


DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
RunArgument = Annotated[
    Path, typer.Argument(help="A run directory, one of its checkpoints, or starter.")
]
TrainingSourceArgument = Annotated[
    list[str],
    typer.Argument(
        help="MIDI files, directories, archives, datasets, or synth:KIND.", metavar="SRC..."
    ),
]


def run_command(
    src: TrainingSourceArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="The run directory.")],
    config: Annotated[Path | None, typer.Option(help="A TOML file of these options.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run exactly.")] = False,
    init: Annotated[
        Path | None, typer.Option(help="Fine-tune this run's weights, or starter's.")
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
    steps: Annotated[int | None, _make_option("Budget", "Total optimizer steps.")] = None,
    events: Annotated[int | None, _make_option("Budget", "Total events (rows).")] = None,
    minutes: Annotated[float | None, _make_option("Budget", "Total training time.")] = None,
    preset: Annotated[str | None, _make_option("Model", "tiny, small, base or paper.")] = None,
    view: Annotated[str | None, _make_option("Model", "bars, full, pedal or notes.")] = None,
    tick_head: Annotated[
        str | None, _make_option("Model", "chained, mixture, bitwise, contin, dnormal or dweibull.")
    ] = None,
    activation: Annotated[str | None, _make_option("Model", "Such as abs, para or siglin.")] = None,
    layers: Annotated[int | None, _make_option("Model", "Transformer blocks.")] = None,
    heads: Annotated[int | None, _make_option("Model", "Attention heads.")] = None,
    width: Annotated[int | None, _make_option("Model", "The hidden size.")] = None,
    context: Annotated[int | None, _make_option("Model", "Positions per window.")] = None,
    controls: Annotated[
        bool | None, _make_option("Model", "Learn to follow chords and other controls.")
    ] = None,
    relations: Annotated[bool | None, _make_option("Model", "Intervals to recent notes.")] = None,
    labels: Annotated[
        str | None,
        _make_option("Model", "Metadata columns to condition on, such as composer,style."),
    ] = None,
    weights: Annotated[
        str | None, _make_option("Optimization", "The metadata column of sampling weights.")
    ] = None,
    batch: Annotated[
        int | None, _make_option("Optimization", "Windows per batch and device.")
    ] = None,
    accumulate: Annotated[
        int | None, _make_option("Optimization", "Batches per optimizer step.")
    ] = None,
    learning_rate: Annotated[
        float | None, _make_option("Optimization", "The peak learning rate.")
    ] = None,
    weight_decay: Annotated[float | None, _make_option("Optimization", "As in AdamW.")] = None,
    dropout: Annotated[float | None, _make_option("Optimization", "From 0 to 0.9.")] = None,
    augment: Annotated[
        bool | None, _make_option("Optimization", "Vary key, tempo and velocity.")
    ] = None,
    loss_weights: Annotated[
        str | None, _make_option("Optimization", "Such as tick=0.5,data1=2.")
    ] = None,
    validate_every: Annotated[
        int | None, _make_option("Optimization", "Maximum steps between validations.")
    ] = None,
    seed: Annotated[
        int | None, _make_option("Optimization", "The same seed gives the same run.")
    ] = None,
    device: Annotated[
        str | None, _make_option("Machine", "auto, cpu, cuda, cuda:N or mps.")
    ] = None,
    precision: Annotated[str | None, _make_option("Machine", "auto, bf16 or float32.")] = None,
    compile: Annotated[bool | None, _make_option("Machine", "torch.compile; on for CUDA.")] = None,
) -> None:
    """Train a model. The defaults depend on the device and the corpus."""
    options = dict(locals())
    for name in ("src", "out", "as_json"):
        del options[name]
    options["loss_weights"] = _parse_loss_weights(loss_weights) if loss_weights else None
    from midifaithful.training import train
    from midifaithful.training.devices import is_main_process

    should_print = is_main_process()
    with show_progress("Training") if should_print else nullcontext() as report:
        result = train(src, out, report=report, **options)
    if should_print and as_json:
        print_json(result._asdict())
    elif should_print:
        print_result(
            f"{out}: {result.steps:,} steps, {result.events:,} events, {result.seconds:.0f} s"
        )
        if result.best_bits is not None:
            print_result(
                f"Best, at step {result.best_step:,}: {result.best_bits:.3f} bits per event"
            )


def _parse_loss_weights(text: str) -> dict[str, float]:
    """Return the weight of each field in `text`, such as `tick=0.5,data1=2`."""
    try:
        pairs = (item.split("=") for item in text.split(","))
        return {name.strip(): float(weight) for name, weight in pairs}
    except ValueError:
        raise SettingsError(f"--loss-weights is {text!r}; write it as tick=0.5,data1=2") from None
