"""The options and the outputs that `mf generate` and `mf fill` share."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from midifaithful.errors import SettingsError, TokenError
from midifaithful.io.output_files import check_outputs, create_output_file

from .console import print_json, print_result

_MAX_SHOWN_CHORDS_LENGTH = 300


def _make_option(help_text: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel="Sampling", **options)


OutOption = Annotated[Path, typer.Option("--out", "-o", help="The MIDI file to write.")]
PngOption = Annotated[
    Path | None, typer.Option(help="Also draw a piano roll, with the new notes marked.")
]
WavOption = Annotated[Path | None, typer.Option(help="Also render the audio.")]
SamplesOption = Annotated[
    int,
    _make_option("The number of pieces, written as F-1.mid, F-2.mid and so on.", min=1, max=256),
]
TemperatureOption = Annotated[
    float | None,
    _make_option("Lower is more predictable, higher is more varied.", show_default="by view"),
]
TopPOption = Annotated[
    float | None,
    _make_option(
        "Sample from the likeliest values with this total probability.", show_default="by view"
    ),
]
LowestOption = Annotated[int, _make_option("The lowest new pitch. 60 is middle C.")]
HighestOption = Annotated[int, _make_option("The highest new pitch.")]
LabelOption = Annotated[
    list[str] | None, _make_option("Condition the model on this label.", metavar="COLUMN=VALUE")
]
LabelStrengthOption = Annotated[
    float, _make_option("The guidance scale. Above 1, labels have more effect.")
]


def _make_control(help_text: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel="Controls", **options)


def _make_part_control(help_text: str, metavar: str) -> Any:
    return _make_control(f"{help_text} Or one for each part: Bass=2,Keys=1.", metavar=metavar)


ChordsOption = Annotated[
    str | None, _make_control('One chord a bar, as in "Am F C G", or with bar lines: "Am F | C".')
]
KeyOption = Annotated[str | None, _make_control('The key of the new notes, as in "A minor".')]
DensityOption = Annotated[str | None, _make_part_control("A factor on the note count.", "F")]
RegisterOption = Annotated[str | None, _make_part_control("A shift in semitones.", "N")]
PolyphonyOption = Annotated[str | None, _make_part_control("Notes at a time.", "N")]
VelocityOption = Annotated[str | None, _make_part_control("The mean velocity, from 1 to 127.", "N")]
VariationOption = Annotated[
    str | None, _make_part_control("The share of bars that are new, from 0 to 1.", "V")
]
KeepOption = Annotated[
    str | None,
    _make_control(
        "What stays of the rewritten notes. `notes` redraws only velocity and timing.",
        metavar="rhythm|pitches|notes",
    ),
]
EndingOption = Annotated[bool, _make_control("Close the piece on its tonic chord.", "--ending")]
LoopOption = Annotated[bool, _make_control("Lead back into the first bar.", "--loop")]


def parse_labels(arguments: list[str] | None) -> dict[str, str]:
    """Parse the COLUMN=VALUE `arguments` of --label."""
    labels = {}
    for text in arguments or []:
        column, equals, value = text.partition("=")
        if not equals or column.strip() in labels:
            raise SettingsError(f"--label is {text!r}; write it as style=funk, once per column")
        labels[column.strip()] = value
    return labels


@contextmanager
def prefix_token_errors(song: Path | None) -> Iterator[None]:
    """Prefix a `TokenError` with the path `song`, unless its message already has it."""
    try:
        yield
    except TokenError as error:
        if song is None or str(song) in str(error):
            raise
        raise TokenError(f"{song}: {error}") from error


class OutputFiles:
    """The MIDI, PNG and WAV paths of `samples` pieces, validated before any work is done."""

    def __init__(
        self,
        paths: tuple[Path, Path | None, Path | None],
        samples: int,
        force: bool,
        run: Path,
        song: Path | None,
    ) -> None:
        self._force = force
        self._sample_paths = [
            [_number_path(path, number, samples) for path in paths]
            for number in range(1, samples + 1)
        ]
        output_paths = [path for paths in self._sample_paths for path in paths if path]
        checkpoint_paths = [*run.glob("*.safetensors")] or [run]
        check_outputs(*output_paths, inputs=[song, *checkpoint_paths], force=force)

    def save(self, pieces: Sequence[Any], as_json: bool) -> None:
        """Write the files of each piece, and print a summary of it."""
        from midifaithful.codec.decode import detokenize

        takes = []
        for (path, png, wav), piece in zip(self._sample_paths, pieces, strict=True):
            with create_output_file(path, force=self._force) as temporary_path:
                temporary_path.write_bytes(detokenize(piece))
            new_note_count = int(piece.is_new[piece.notes().row].sum())
            take = {"path": str(path), "events": len(piece), "seconds": piece.duration()}
            take |= {"new_notes": new_note_count, "chords": piece.chords}
            takes.append(take | {"seed": piece.seed, "options": piece.options})
            if not as_json:
                _print_take(takes[-1])
            if png:
                from midifaithful.render.piano_roll import save_piano_roll

                save_piano_roll(piece, png, path.name, self._force, is_new=piece.is_new)
            if wav:
                from midifaithful.render.audio import save_wav

                save_wav(piece, wav, self._force)
        if as_json:
            print_json({"takes": takes})


def _print_take(take: dict[str, Any]) -> None:
    length = f"{take['events']:,} events, {take['seconds']:.1f} s"
    print_result(f"{take['path']}: {length}, {take['new_notes']:,} new notes")
    if chords := take["chords"]:
        shown = textwrap.shorten(chords, _MAX_SHOWN_CHORDS_LENGTH, placeholder=" ... (see --json)")
        print_result(f"  chords: {shown}")


def _number_path(path: Path | None, number: int, count: int) -> Any:
    """Return `path` with a zero-padded `number` in its name, if `count` is above 1."""
    if path is None or count == 1:
        return path
    return path.parent / f"{path.stem}-{number:0{len(str(count))}}{path.suffix}"
