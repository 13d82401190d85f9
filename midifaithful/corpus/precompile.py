"""Shortens the first dataset build on a machine by compiling on two cores.

numba compiles one kernel at a time in a process. So while a build compiles the parser, a second
process runs this module, which leaves the analysis kernels in the disk cache.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ..io.progress import compile_progress
from .parallel import count_available_cores


@contextmanager
def precompile_analysis() -> Iterator[None]:
    """Start the second process if a kernel compiles inside the block, and stop it at the end."""
    with ExitStack() as stack:

        def start_process() -> None:
            # -P keeps the working directory, which may hold other people's files, off sys.path.
            command = [sys.executable, "-P", "-m", __name__]
            silent = subprocess.DEVNULL
            with suppress(OSError):  # The build then compiles these kernels itself.
                process = subprocess.Popen(command, stdin=silent, stdout=silent, stderr=silent)
                stack.callback(process.wait)
                stack.callback(process.terminate)

        if count_available_cores() > 1:
            compile_progress.on_first_kernel = start_process
            stack.callback(setattr, compile_progress, "on_first_kernel", None)
        yield


def _analyze_sample() -> None:
    """Analyze a scale. It is given as rows, so that the parser is not compiled twice."""
    from ..analysis.analyze import analyze
    from ..tokens.events import NOTE_OFF, NOTE_ON
    from ..tokens.piece import Tokens

    rows = []
    for pitch in (60, 62, 64, 65, 67, 69, 71, 72):
        rows += [[NOTE_ON, pitch, 80, 0, 0, 0], [NOTE_OFF, pitch, 0, 0, 0, 480]]
    analyze(Tokens.from_stack(rows))


if __name__ == "__main__":
    import gc

    gc.disable()  # The process is short-lived, and collection would take a tenth of its time.
    _analyze_sample()
