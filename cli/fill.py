"""`mf fill`."""

from pathlib import Path
from typing import Annotated

import typer

from .console import ForceOption, JsonOption, SeedOption, show_progress
from .generation_options import (
    ChordsOption,
    DensityOption,
    EndingOption,
    HighestOption,
    KeepOption,
    KeyOption,
    LabelOption,
    LabelStrengthOption,
    LoopOption,
    LowestOption,
    OutOption,
    OutputFiles,
    PngOption,
    PolyphonyOption,
    RegisterOption,
    SamplesOption,
    TemperatureOption,
    TopPOption,
    VariationOption,
    VelocityOption,
    WavOption,
    parse_labels,
    prefix_token_errors,
)
from .train import DeviceOption, RunArgument


def run_command(
    run: RunArgument,
    song: Annotated[Path, typer.Argument(help="A MIDI or token file.")],
    out: OutOption,
    bars: Annotated[
        str | None, typer.Option(help="Counted from 1, as in 5-8.", show_default="all")
    ] = None,
    tracks: Annotated[
        str | None, typer.Option(help="Tracks to rewrite, by name or counted from 1, as in 2,Bass.")
    ] = None,
    channels: Annotated[
        str | None, typer.Option(help="Channels to rewrite, counted from 1, as in 2,10.")
    ] = None,
    add: Annotated[
        str | None,
        typer.Option(
            help="Parts to add, by name or program, and perhaps a role: bass,48,piano:chords."
        ),
    ] = None,
    insert: Annotated[
        bool, typer.Option("--insert", help="Insert the bars, and delay the later ones.")
    ] = False,
    chords: ChordsOption = None,
    key: KeyOption = None,
    density: DensityOption = None,
    register: RegisterOption = None,
    polyphony: PolyphonyOption = None,
    velocity: VelocityOption = None,
    variation: VariationOption = None,
    keep: KeepOption = None,
    ending: EndingOption = False,
    loop: LoopOption = False,
    samples: SamplesOption = 1,
    temperature: TemperatureOption = None,
    top_p: TopPOption = None,
    lowest: LowestOption = 0,
    highest: HighestOption = 127,
    label: LabelOption = None,
    label_strength: LabelStrengthOption = 1.0,
    png: PngOption = None,
    wav: WavOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Rewrite some bars or tracks of a song, or add parts. All else is preserved."""
    outputs = OutputFiles((out, png, wav), samples, force, run, song)
    from midifaithful.generation.inference import load_model

    with show_progress("Sampling") as report, prefix_token_errors(song):
        pieces = load_model(run, device=device).fill(
            song,
            bars=bars,
            tracks=() if tracks is None else tracks,
            channels=() if channels is None else channels,
            add=() if add is None else add.split(","),
            insert=insert,
            chords=chords,
            key=key,
            density=density,
            register=register,
            polyphony=polyphony,
            velocity=velocity,
            variation=variation,
            keep=keep,
            ending=ending,
            loop=loop,
            samples=samples,
            temperature=temperature,
            top_p=top_p,
            pitches=(lowest, highest),
            labels=parse_labels(label),
            label_strength=label_strength,
            seed=seed,
            report=report,
        )
    outputs.save(pieces, as_json)
