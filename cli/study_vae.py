"""`mf study vae`: pixel distributions in a variational autoencoder."""

from pathlib import Path
from typing import Annotated

import typer

from .console import (
    ForceOption,
    JsonOption,
    SeedOption,
    print_json,
    print_message,
    print_table,
    show_progress,
)


def run_command(
    images: Annotated[Path, typer.Argument(help="MNIST's IDX file of images, or its directory.")],
    png: Annotated[Path, typer.Option("--png", "-o", help="The output image of samples.")] = Path(
        "vae-samples.png"
    ),
    steps: Annotated[int, typer.Option(min=1, help="Training steps per model.")] = 2000,
    seed: SeedOption = 0,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Model MNIST's pixels with two-way CONTIN, Gumbel-softmax and the discrete Weibull."""
    from midifaithful.io.output_files import check_outputs
    from midifaithful.studies.images import read_images
    from midifaithful.studies.vae import run_study, save_samples

    check_outputs(png, inputs=[images], force=force)
    with show_progress("Training") as report:
        results = run_study(read_images(images), steps=steps, seed=seed, report=report)
    metrics = [result.to_dict() for result in results]
    if as_json:
        print_json({"results": metrics, "samples": str(png)})
    else:
        rows = [[name, *(f"{x:.3f}" for x in bits)] for name, *bits in map(dict.values, metrics)]
        headers = ["decoder", "bound", "reconstruction", "divergence"]
        print_table(headers, rows, "Bits per pixel on held-out images")
    save_samples(results, png, force)
    print_message(f"Saved samples to {png}")
