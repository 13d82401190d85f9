"""`mf generate`."""

from pathlib import Path
from typing import Annotated

import typer

from .console import ForceOption, JsonOption, SeedOption, show_progress
from .generation_options import (
    ChordsOption,
    DensityOption,
    EndingOption,
    HighestOption,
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
    out: OutOption,
    prompt: Annotated[Path | None, typer.Option(help="A MIDI or token file to continue.")] = None,
    prompt_seconds: Annotated[
        float | None, typer.Option(help="Use only the prompt's first seconds.")
    ] = None,
    prompt_bars: Annotated[
        int | None, typer.Option(help="Use only the prompt's first bars.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(help="New music, in seconds.", show_default="30")
    ] = None,
    bars: Annotated[int | None, typer.Option(help="New music, in bars.")] = None,
    events: Annotated[int | None, typer.Option(help="New music, in rows.")] = None,
    tempo: Annotated[float | None, typer.Option(help="Quarter notes per minute.")] = None,
    meter: Annotated[str | None, typer.Option(help="Such as 3/4 or 6/8.")] = None,
    instruments: Annotated[
        str | None, typer.Option(help="Allowed, by name or program from 0: piano,33,drums.")
    ] = None,
    chords: ChordsOption = None,
    key: KeyOption = None,
    density: DensityOption = None,
    register: RegisterOption = None,
    polyphony: PolyphonyOption = None,
    velocity: VelocityOption = None,
    variation: VariationOption = None,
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
    """Generate music with a trained model, with or without a prompt."""
    outputs = OutputFiles((out, png, wav), samples, force, run, prompt)
    allowed_instruments = None if instruments is None else _parse_instruments(instruments)
    from midifaithful.training import generate

    with show_progress("Sampling") as report, prefix_token_errors(prompt):
        pieces = generate(
            run,
            prompt=prompt,
            prompt_seconds=prompt_seconds,
            prompt_bars=prompt_bars,
            events=events,
            seconds=seconds,
            bars=bars,
            tempo=tempo,
            meter=meter,
            instruments=allowed_instruments,
            device=device,
            chords=chords,
            key=key,
            density=density,
            register=register,
            polyphony=polyphony,
            velocity=velocity,
            variation=variation,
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


def _parse_instruments(text: str) -> list[int]:
    """Parse a comma-separated list of instruments, in which "drums" allows every kit."""
    from midifaithful.tokens.names import parse_instrument

    kits = range(128, 256) if "drums" in map(str.strip, text.lower().split(",")) else ()
    return [*map(parse_instrument, text.split(",")), *kits]
