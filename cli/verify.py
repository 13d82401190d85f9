"""`mf verify`."""

import typer

from .console import (
    JsonOption,
    SourcesArgument,
    print_json,
    print_message,
    print_result,
    show_progress,
)


def run_command(
    src: SourcesArgument,
    as_json: JsonOption = False,
) -> None:
    """Check that every file round-trips byte for byte. Fails if one differs, or none is MIDI."""
    from midifaithful.corpus.verify import verify_round_trips

    with show_progress("Verifying") as report:
        result = verify_round_trips(src, report)
    problems = {"refused": result.refused, "different": result.different}
    counts = {
        "files": result.file_count,
        "identical": result.identical_count,
        "repaired": result.repaired_count,
    }
    counts |= {kind: len(files) for kind, files in problems.items()}
    for kind, files in problems.items():
        for path, cause in files:
            print_message(f"{kind}: {path}: {cause}")
    if as_json:
        entries = [file._asdict() for files in problems.values() for file in files]
        print_json({**counts, "problems": entries})
    else:
        print_result(", ".join(f"{kind} {count:,}" for kind, count in counts.items()))
    if result.different or not result.identical_count:
        raise typer.Exit(1)
