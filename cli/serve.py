"""`mf serve`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from .console import JsonOption, print_json, print_message, print_result, show_progress


def run_command(
    src: Annotated[
        list[Path] | None,
        typer.Argument(help="MIDI files, directories, archives or datasets.", metavar="[SRC...]"),
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(help="A run or a checkpoint.", metavar="RUN", show_default="starter"),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free port.")] = 0,
    no_open: Annotated[bool, typer.Option("--no-open", help="Do not open a browser.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Browse, hear and rewrite music in a browser. Only this computer can connect."""
    import webbrowser
    from threading import Thread

    from midifaithful.web.server import Server

    with show_progress("Reading") as report:
        server = Server(src or (), model, port, report)
    if as_json:
        print_json({"url": server.access.url})
    else:
        print_result(server.access.url)
        print_message("Ctrl-C stops the server. Edits are kept until then: download what you want.")
    sys.stdout.flush()
    if not no_open:
        url = server.access.create_single_use_url()
        Thread(target=webbrowser.open, args=(url,), daemon=True).start()
    with suppress(KeyboardInterrupt):
        server.serve_forever()
