"""`mf demo`: tokenization, a dataset, training and generation, on the embedded music."""

import logging
from importlib.util import find_spec
from pathlib import Path

from midifaithful.data.compose import compose_demo_files

from .codec.decode import detokenize
from .codec.encode import tokenize
from .codec.token_files import restore_file, save_tokens
from .corpus.build import build_dataset
from .errors import TokenError
from .io.output_directories import check_replaceable, create_output_directory
from .io.output_files import StrPath
from .io.progress import ProgressCallback
from .render.audio import save_wav
from .render.piano_roll import save_piano_roll

_WALTZ_COUNT = 200  # A model would memorize a dozen.
_STRINGS_PROGRAM = 48
_OUTPUT_NAMES = (
    "song.mid", "song.json", "song.png", "restored.mid", "midi", "dataset", "run", "new.mid",
    "new.png", "new.wav", "more.mid", "more.png", "more.wav",
)  # fmt: skip
_log = logging.getLogger(__name__)


def run_demo(
    output_directory: StrPath,
    seconds: float,
    *,
    force: bool = False,
    report: ProgressCallback | None = None,
) -> bool:
    """Write the demo's files, training for `seconds`. Return whether torch was available."""
    midi_files = compose_demo_files(_WALTZ_COUNT)
    with create_output_directory(output_directory, force=force) as directory:
        song = Path(output_directory, "song.mid")
        has_earlier_demo = song.is_file() and song.read_bytes() == midi_files["song.mid"]
        if not has_earlier_demo:
            check_replaceable(
                (Path(output_directory, name) for name in _OUTPUT_NAMES), owned_paths=()
            )
        (directory / "midi").mkdir()
        for name, data in midi_files.items():
            (directory / ("" if name == "song.mid" else "midi") / name).write_bytes(data)
        _run_round_trip(directory)
        splits = build_dataset(directory / "midi", directory / "dataset")["splits"]
        pieces = ", ".join(f"{split['records']} {name}" for name, split in splits.items())
        _log_output("dataset/", f"the pieces of midi/: {pieces}")
        can_train = find_spec("torch") is not None
        if can_train:
            _extend_with_starter(directory)
            _train_and_generate(directory, seconds, report)
    return can_train


def _run_round_trip(directory: Path) -> None:
    """Tokenize song.mid, verify that it is restored exactly, and draw its piano roll."""
    tokens = tokenize(directory / "song.mid")
    save_tokens(tokens, directory / "song.json")
    _log_output("song.json", f"song.mid as {len(tokens):,} rows")
    size = restore_file(directory / "song.json", directory / "restored.mid")
    if (directory / "restored.mid").read_bytes() != (directory / "song.mid").read_bytes():
        raise TokenError("song.mid was not restored byte for byte; this installation is faulty")
    _log_output("restored.mid", f"decoded from song.json: all {size:,} bytes are identical")
    save_piano_roll(tokens, directory / "song.png", "song.mid")
    _log_output("song.png", "its piano roll, with pedal, bends, tempo and lyrics")


def _extend_with_starter(directory: Path) -> None:
    """Continue song.mid and add a part to it with the starter model."""
    from .generation.inference import load_model

    starter = load_model("starter")
    (continuation,) = starter.generate(prompt=directory / "song.mid", prompt_bars=8, bars=8)
    (piece,) = starter.fill(continuation, add=[_STRINGS_PROGRAM])
    (directory / "more.mid").write_bytes(detokenize(piece))
    _log_output(
        "more.mid", "eight bars of song.mid, to which the starter model added eight and strings"
    )
    is_new = piece.is_new | (piece.absolute_ticks() >= piece.bars()[8])
    save_piano_roll(piece, directory / "more.png", "more.mid", is_new=is_new)
    save_wav(piece, directory / "more.wav")
    _log_output("more.png, .wav", "its piano roll and its audio")


def _train_and_generate(directory: Path, seconds: float, report: ProgressCallback | None) -> None:
    """Train a tiny model on the demo's dataset for `seconds`, and generate a piece with it."""
    from .training import generate, train

    run = directory / "run"
    outcome = train(directory / "dataset", run, preset="tiny", minutes=seconds / 60, report=report)
    _log_output("run/", f"a model at {outcome.best_bits:.2f} bits per event on validation")
    (piece,) = generate(run, seconds=20)
    (directory / "new.mid").write_bytes(detokenize(piece))
    _log_output("new.mid", f"{piece.duration():.0f} s of new music")
    save_piano_roll(piece, directory / "new.png", "new.mid")
    save_wav(piece, directory / "new.wav")
    _log_output("new.png, new.wav", "its piano roll and its audio")


def _log_output(name: str, description: str) -> None:
    _log.info(f"{name:<17} {description}")
