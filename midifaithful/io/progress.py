"""Progress reporting for long jobs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import monotonic
from typing import Protocol

_FIRST_COMPILE_LOG_SECONDS = 5
_logger = logging.getLogger(__name__)


class ProgressCallback(Protocol):
    """Called periodically with the completed and the total amount of work, in the same unit."""

    def __call__(self, done: float, total: float, detail: str = "", /) -> object: ...


class WorkClock:
    """A monotonic clock in seconds that excludes pauses, so that estimates ignore compile time."""

    def __init__(self) -> None:
        self._pause_depth = 0
        self._pause_start = 0.0
        self._paused_seconds = 0.0

    def __call__(self) -> float:
        now = self._pause_start if self._pause_depth else monotonic()
        return now - self._paused_seconds

    def pause(self) -> None:
        """Stop the clock. Calls may nest."""
        if not self._pause_depth:
            self._pause_start = monotonic()
        self._pause_depth += 1

    def resume(self) -> None:
        """Undo one `pause`."""
        self._pause_depth -= 1
        if not self._pause_depth:
            self._paused_seconds += monotonic() - self._pause_start


work_clock = WorkClock()


class CompileProgress:
    """Reports the compilation of numba kernels, with a spinner or with a few log lines."""

    def __init__(self) -> None:
        self.show_spinner: Callable[[str], AbstractContextManager] | None = None
        """Shows a text while its context is open. The CLI sets this on a terminal."""
        self.on_first_kernel: Callable[[], None] | None = None
        """Called when this process starts to compile."""
        self._kernel_count = 0
        self._seconds = 0.0
        self._next_log_seconds: float = _FIRST_COMPILE_LOG_SECONDS

    @contextmanager
    def track_kernel(self) -> Iterator[None]:
        """Report the compilation of one kernel, which happens inside the block."""
        self._kernel_count += 1
        text = f"compiling kernel {self._kernel_count}, {self._seconds:.0f} s so far"
        if self._kernel_count == 1:
            _logger.warning("Compiling for this machine; later runs skip this.")
            if self.on_first_kernel:
                self.on_first_kernel()
        elif not self.show_spinner and self._seconds >= self._next_log_seconds:
            _logger.info(text)
            self._next_log_seconds = 2 * self._seconds
        start_time = monotonic()
        with self.show_spinner(text) if self.show_spinner else nullcontext():
            yield
        self._seconds += monotonic() - start_time


compile_progress = CompileProgress()


def scale_progress(
    report: ProgressCallback | None, start: float, end: float
) -> ProgressCallback | None:
    """Return the callback for one stage of a job, or None if `report` is None.

    It passes the stage's progress to `report` as a fraction of the job, from `start` to `end`.
    """
    if report is None:
        return None
    return lambda done, total, detail="": report(start + (end - start) * done / total, 1)
