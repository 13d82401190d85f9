"""`mf demo`."""

import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from .console import ForceOption, print_result, show_progress


def run_command(
    out: Annotated[Path, typer.Option("--out", "-o", help="The output directory.")] = Path(
        "mf-demo"
    ),
    seconds: Annotated[float, typer.Option(min=0.1, help="The training time.")] = 25,
    force: ForceOption = False,
) -> None:
    """Tokenize the embedded MIDI files, train a model and generate music."""
    from midifaithful.demo import run_demo

    with show_progress("Demo") as report:
        has_trained = run_demo(out, seconds, force=force, report=report)
    picture = out / ("more.png" if has_trained else "song.png")
    print_result(f"The output is in {out}. Look at {picture} first.")
    if not has_trained:
        print_result('To train and generate too: in the project directory, pip install ".[train]"')
    if not find_spec("fastapi"):
        print_result('The browser page needs: in the project directory, pip install ".[serve]"')
    serve = shlex.join([_find_program(), "serve", str(out)])
    print_result(f"To look and listen in a browser: {serve}")


def _find_program() -> str:
    """Return `mf`, or the path by which it was run if it is not on PATH, as under `make demo`."""
    is_script = Path(sys.argv[0]).stem == "mf"
    return sys.argv[0] if is_script and not shutil.which("mf") else "mf"
