"""`mf show`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from midifaithful.errors import SettingsError
from midifaithful.io.output_files import check_outputs
from midifaithful.tokens.events import Event

from .console import (
    ForceOption,
    JsonOption,
    format_count,
    print_json,
    print_message,
    print_result,
    print_table,
    show_progress,
)
from .train import DeviceOption

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from midifaithful.tokens.piece import Tokens

_DEFAULT_TERMINAL_ROWS = 30
_MAX_LISTED = 10


def run_command(
    src: Annotated[Path, typer.Argument(help="A MIDI or token file; a dataset, directory or zip.")],
    png: Annotated[
        Path | None, typer.Option(help="Draw the piano roll, or a dataset's distributions.")
    ] = None,
    wav: Annotated[Path | None, typer.Option(help="Write the piece as audio.")] = None,
    rows: Annotated[
        int | None,
        typer.Option(min=0, help="List at most this many rows.", show_default="30; all in a pipe"),
    ] = None,
    start: Annotated[float, typer.Option(help="Start of the time range, in seconds.")] = 0,
    end: Annotated[float | None, typer.Option(help="End of the time range, in seconds.")] = None,
    model: Annotated[
        Path | None,
        typer.Option(help="Colour the piano roll by each pitch's bits under this run, or starter."),
    ] = None,
    device: DeviceOption = "auto",
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show a piece's rows, piano roll and audio, or a dataset's statistics."""
    from midifaithful.corpus.sources.files import is_corpus

    check_outputs(png, wav, inputs=[src], force=force)
    if model and not png:
        raise SettingsError("--model colours the piano roll, so it needs --png")
    if is_corpus(src):
        if wav or model or start or end is not None or rows is not None:
            raise SettingsError(
                f"{src}: contains several pieces; "
                "--wav, --model, --rows, --start and --end take one file"
            )
        _show_corpus(src, png, force, as_json)
        return

    from midifaithful.codec.token_files import load_piece
    from midifaithful.render.summary import find_row_range

    tokens = load_piece(src)
    row_range = find_row_range(tokens, start, end)
    note_bits = _compute_pitch_bits(tokens, model, device) if model else None
    if wav:
        from midifaithful.render.audio import save_wav

        with show_progress("Rendering") as report:
            save_wav(tokens, wav, force, start_seconds=start, end_seconds=end, report=report)
        print_message(f"wrote {wav}")
    if png:
        from midifaithful.render.piano_roll import save_piano_roll

        save_piano_roll(
            tokens, png, src.name, force, start_seconds=start, end_seconds=end, note_bits=note_bits
        )
        print_message(f"wrote {png}")
    if rows is None and (png or wav):
        rows = 0
    elif rows is None and sys.stdout.isatty() and not as_json:
        rows = _DEFAULT_TERMINAL_ROWS
    _print_piece(src, tokens, row_range, rows, as_json)


def _compute_pitch_bits(tokens: "Tokens", run: Path, device: str) -> "NDArray[np.float32] | None":
    """Return the bits of each note's pitch under the model of `run`, or None without notes."""
    from midifaithful.generation.inference import load_model

    model = load_model(run, device=device)
    return model.score(tokens).pitch_bits if len(tokens.notes()) else None


def _print_piece(
    src: Path, tokens: "Tokens", row_range: range, max_rows: int | None, as_json: bool
) -> None:
    """Print the summary of a piece, and up to `max_rows` of the rows in `row_range`."""
    from midifaithful.render.summary import (
        ROW_COLUMNS,
        describe_rows,
        format_headline,
        summarize_piece,
    )

    summary, listed_rows = summarize_piece(tokens), row_range[:max_rows]
    if as_json:
        rows = list(describe_rows(tokens, listed_rows))
        print_json(summary | {"columns": ROW_COLUMNS, "rows": rows})
        return
    size = f"{format_count(summary['bars'], 'bar')}; {len(tokens):,} events at {tokens.ppq} PPQ"
    print_result(f"{src}: {format_headline(tokens, summary['key'])}; {size}")
    _print_section(
        ("channel", "instrument", "name", "role", "notes", "tracks"),
        [
            (
                part["channel"],
                part["instrument"],
                part["name"],
                part["role"],
                f"{part['notes']:,}",
                _format_tracks(part["tracks"]),
            )
            for part in summary["parts"]
        ],
    )
    _print_section(("repairs",), [(repair,) for repair in summary["repairs"]], _MAX_LISTED)
    if listed_rows:
        _print_rows(tokens, listed_rows)
        if omitted_count := len(row_range) - len(listed_rows):
            print_result(f"and {omitted_count:,} more rows: use --rows, --start or a pipe")


def _print_rows(tokens: "Tokens", rows: range) -> None:
    """Print `rows` as a table. Column widths are computed first, so that the rows can stream."""
    from midifaithful.render.summary import ROW_COLUMNS, describe_rows

    row_width = max(len(str(rows[-1])), 3)
    seconds_width = len(f"{tokens.seconds()[rows[-1]]:7.3f}")
    tick_width = max(len(str(tokens.tick[rows.start : rows.stop].max())), 4)
    template = f"%{row_width}s  %{seconds_width}s  %-16s  %5s  %5s  %7s  %10s  %{tick_width}s  %s"
    event_names = [event.name for event in Event]
    print_result()
    print_result(template % ROW_COLUMNS)
    sys.stdout.writelines(
        (template % (index, f"{time:.3f}", event_names[event], *fields)).rstrip() + "\n"
        for index, time, event, *fields in describe_rows(tokens, rows)
    )


def _format_tracks(tracks: list[dict[str, Any]]) -> str:
    """Return the first three `tracks`, by the numbers and names that `mf fill --tracks` takes."""
    labels = (f"{track['number']} {track['name'][:30]}".strip() for track in tracks[:3])
    return ", ".join(labels) + ", ..." * (len(tracks) > 3)


def _show_corpus(src: Path, png: Path | None, force: bool, as_json: bool) -> None:
    """Print the statistics of a corpus, and plot them to `png` if it is given."""
    from midifaithful.corpus.statistics import compute_dataset_statistics
    from midifaithful.corpus.store import open_corpus
    from midifaithful.render.summary import summarize_dataset

    with show_progress("Reading") as report:
        corpus = open_corpus(src, report)
        statistics = compute_dataset_statistics(corpus, report)
    if png:
        from midifaithful.render.histograms import save_histograms

        save_histograms(statistics, png, src.resolve().name, force)
        print_message(f"wrote {png}")
    summary = summarize_dataset(statistics, corpus.manifest)
    if as_json:
        print_json(summary)
    else:
        _print_corpus(src, summary)


def _print_corpus(src: Path, summary: dict[str, Any]) -> None:
    """Print the result of `summarize_dataset` as tables."""
    unit = "windows" if "view" in summary else "pieces"
    if "view" in summary:
        print_result(f"{src}: windows of the {summary['view']} view")
    elif "synthetic" in summary:
        print_result(f"{src}: the synthetic set {summary['synthetic']['kind']}")
    else:
        skipped_count, duplicate_count = len(summary["skipped"]), len(summary["duplicates"])
        repaired_count = summary["repaired"]
        print_result(
            f"{src}: {repaired_count:,} repaired, {skipped_count:,} skipped, "
            f"{duplicate_count:,} with duplicates"
        )
    _print_section(
        ("split", unit, "hours", "events", "notes"),
        [
            (
                name,
                f"{counts[unit]:,}",
                f"{counts['hours']:,.2f}",
                f"{counts['events']:,}",
                f"{counts['notes']:,}",
            )
            for name, counts in (summary["splits"] | {"all": summary}).items()
        ],
    )
    print_result(
        f"{summary['songs']:,} songs; the median piece lasts {summary['median_seconds']:.0f} s. "
        "Hours count no gap for more than 30 s."
    )
    _print_section(("event", "rows", "share"), _format_frequencies(summary["event_kinds"]))
    notes = {entry["name"]: entry["notes"] for entry in summary["instruments"]}
    _print_section(("instrument", "notes", "share"), _format_frequencies(notes), _MAX_LISTED)
    for kind in ("duplicates", "versions"):
        groups = [
            (
                len(group),
                ", ".join(dict.fromkeys(piece["split"] for piece in group)),
                *(piece["path"] for piece in group[:2]),
            )
            for group in summary[kind]
        ]
        _print_section((kind, "in", "such as", "and"), groups, _MAX_LISTED)
    gaps = [(entry["path"], f"{entry['longest_gap'] / 60:,.1f}") for entry in summary["outliers"]]
    _print_section(("outlier", "longest gap, minutes"), gaps, _MAX_LISTED)
    _print_section(
        ("skipped", "cause"),
        [(entry["path"], entry["cause"]) for entry in summary["skipped"]],
        _MAX_LISTED,
    )


def _format_frequencies(counts: dict[str, int]) -> list[tuple[str, str, str]]:
    """Return a table row with the name, count and percentage of each nonzero count."""
    total = sum(counts.values())
    return [(name, f"{count:,}", f"{count / total:.1%}") for name, count in counts.items() if count]


def _print_section(
    headers: Sequence[str], rows: Sequence[Sequence[object]], max_rows: int | None = None
) -> None:
    """Print a blank line and a table of up to `max_rows` of `rows`, unless there are none."""
    if rows:
        print_result()
        print_table(headers, rows[:max_rows])
    if max_rows and len(rows) > max_rows:
        print_result(f"and {len(rows) - max_rows:,} more, which --json lists")
