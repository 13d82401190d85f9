"""The options that commands share, and console output that escapes untrusted text."""

import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer

from midifaithful.io.progress import ProgressCallback, work_clock

ForceOption = Annotated[
    bool, typer.Option("--force", help="Replace an output that already exists.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
SourcesArgument = Annotated[
    list[Path],
    typer.Argument(help="MIDI files, directories, archives or datasets.", metavar="SRC..."),
]
SeedOption = Annotated[
    int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")
]

# Control characters, bidirectional overrides, and the surrogates for undecodable bytes.
_UNSAFE_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMERIC_CELL = re.compile(r"[-+]?\d[\d,.]*( ?[%a-z]{1,2}| ± [\d.]+)?|-|")
_PROGRESS_INTERVAL_SECONDS = 10


def escape_text(text: object) -> str:
    """Return `text` on one line, with terminal control characters as backslash escapes."""
    return _UNSAFE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], str(text))


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the right number, such as "1 bar" or "1,024 bars"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def print_result(text: object = "") -> None:
    """Print a line of a result on standard output."""
    print(escape_text(text))


def print_message(text: object) -> None:
    """Print a line of progress, warning or error on standard error."""
    print(escape_text(text), file=sys.stderr, flush=True)


def print_json(report: dict[str, Any]) -> None:
    """Print a command's `--json` output. NaN and infinity, which JSON lacks, become null."""
    text = json.dumps(report)
    if "NaN" in text or "Infinity" in text:
        text = json.dumps(json.loads(text, parse_constant=lambda _: None))
    print(text)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print a table with numeric columns right-aligned. Cells are never truncated."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.text import Text

    lines = [[escape_text(cell) for cell in row] for row in (headers, *rows)]
    for column in range(len(headers)):
        width = max(cell_len(line[column]) for line in lines)
        is_numeric = all(_NUMERIC_CELL.fullmatch(line[column]) for line in lines[1:])
        for line in lines:
            padding = " " * (width - cell_len(line[column]))
            line[column] = padding + line[column] if is_numeric else line[column] + padding
    header_line, *body_lines = ("  ".join(line).rstrip() for line in lines)
    heading = f"{escape_text(title)}\n{header_line}" if title else header_line
    Console(soft_wrap=True).print(Text(heading, style="bold"))
    print(*body_lines, sep="\n")


@contextmanager
def show_progress(label: str) -> Iterator[ProgressCallback]:
    """Yield `report(done, total, detail="")`: a bar on a terminal, else a line every 10 s."""
    if not sys.stderr.isatty():
        yield _make_line_reporter(label)
        return
    from rich import progress as rich_progress

    columns = (
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(bar_width=20),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeRemainingColumn(),
        rich_progress.TextColumn("{task.fields[detail]}", markup=False),
    )
    console = _get_error_console()
    with rich_progress.Progress(
        *columns, console=console, get_time=work_clock, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(escape_text(label), total=None, detail="")
        yield lambda done, total, detail="": bar.update(
            task, completed=done, total=total, detail=escape_text(detail)
        )


def show_spinner(text: str) -> AbstractContextManager:
    """Return a context that shows a spinner and `text` on the terminal, below any progress bar."""
    from rich.live import Live
    from rich.spinner import Spinner

    spinner = Spinner("line", text)
    return Live(
        spinner,
        console=_get_error_console(),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=8,
    )


@cache
def _get_error_console() -> Any:
    """Return the rich console on standard error. Live displays can nest only on one console."""
    from rich.console import Console

    return Console(stderr=True)


def _make_line_reporter(label: str) -> ProgressCallback:
    """Return a callback that prints the progress and the time left every 10 seconds."""
    start_fraction = math.inf
    start_time = last_print_time = work_clock()

    def report_progress(done: float, total: float, detail: str = "") -> None:
        nonlocal start_fraction, start_time, last_print_time
        now, fraction = work_clock(), done / (total or 1)
        if fraction < start_fraction:  # A new job has started, so restart the estimate.
            start_fraction = fraction
            start_time = last_print_time = now
        if now - last_print_time >= _PROGRESS_INTERVAL_SECONDS and fraction > start_fraction:
            last_print_time = now
            seconds_left = (now - start_time) * (1 - fraction) / (fraction - start_fraction)
            print_message(f"{label}: {fraction:.0%}, {seconds_left:.0f} s left  {detail}".rstrip())

    return report_progress
