"""The entry point of `mf`: registers the commands, and turns errors into short messages."""

import atexit
import gc
import io
import logging
import signal
import sys
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from midifaithful.errors import MidiFaithfulError
from midifaithful.io.progress import compile_progress

from .console import print_message, show_spinner

COMMANDS = (
    "demo", "tokenize", "detokenize", "verify", "show", "analyze", "notes", "filter", "overlap",
    "synth", "slice", "ids", "train", "eval", "generate", "fill", "serve", "judge", "compare",
)  # fmt: skip
STUDIES = ("counts", "vae", "intervals", "ticks", "published")
EXTRAS = {
    "train": ("torch", "safetensors", "scipy", "tensorboard"),
    "serve": ("fastapi", "pydantic", "uvicorn"),
    "scores": ("music21",),
    "compare": ("miditok", "symusic"),
}
_MAX_ERROR_LENGTH = 1000


def _hide_flag_metavars(base: Any) -> Any:
    """Return a subclass of `base` whose help does not print `<bool>` after each flag."""

    class WithoutFlagMetavars(base):
        def get_params(self, context: Any) -> list[Any]:
            params = super().get_params(context)
            for param in params:
                if getattr(param, "is_flag", False):
                    param.metavar = ""
            return params

    return WithoutFlagMetavars


def _create_command_group(
    description: str, names: tuple[str, ...], prefix: str = ""
) -> typer.Typer:
    """Return a group with the `run_command` of the module `prefix + name` for each name."""
    group = typer.Typer(
        cls=_hide_flag_metavars(TyperGroup),
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    group.callback()(lambda: None)
    for name in names:
        module = import_module(f".{prefix}{name}", __package__)
        group.command(name, cls=_hide_flag_metavars(TyperCommand))(module.run_command)
    return group


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


def main() -> None:
    """Run `mf`. An expected error prints one line and exits with status 1."""
    # Garbage collection while numba and torch load, and at exit, takes a third of a short run.
    gc.set_threshold(200_000)
    atexit.register(_skip_final_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app = _create_command_group(
        "MIDI to tokens and back, byte for byte; datasets; training.", COMMANDS
    )
    app.add_typer(
        _create_command_group("Rerun published experiments.", STUDIES, "study_"), name="study"
    )
    logger = logging.getLogger("midifaithful")
    logger.handlers, logger.propagate = [_ConsoleHandler()], False
    logger.setLevel(logging.INFO)
    compile_progress.show_spinner = show_spinner if sys.stderr.isatty() else None
    # Like Ctrl-C, SIGTERM unwinds the stack, so that temporary outputs are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="mf")
    except MidiFaithfulError as error:
        _exit_with_error(str(error))
    except OSError as error:
        cause = error.strerror or str(error)
        _exit_with_error(f"{error.filename}: {cause}" if error.filename else cause)
    except MemoryError:
        _exit_with_error("out of memory")
    except ModuleNotFoundError as error:
        for extra, modules in EXTRAS.items():
            if error.name in modules:
                _exit_with_error(
                    f'this needs {error.name}: in the project directory, pip install ".[{extra}]"'
                )
        raise


def _skip_final_collection() -> None:
    """Freeze all objects, so that the interpreter does not collect them as it shuts down.

    Triton, which torch's optimizers import, needs that collection: its bindings report every
    object that outlives the interpreter as a leak.
    """
    if "triton" not in sys.modules:
        gc.freeze()


def _exit_with_error(message: str) -> None:
    """Print `message` and exit. It may quote file contents of any length, so it is shortened."""
    half = _MAX_ERROR_LENGTH // 2
    shortened = message if len(message) <= 2 * half else f"{message[:half]} ... {message[-half:]}"
    print_message(f"error: {shortened}")
    sys.exit(1)
