"""The work between training steps: the budget, metrics, validation, checkpoints and signals."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from torch._dynamo.exc import TorchDynamoException

from ..errors import TrainingError
from ..io.progress import ProgressCallback
from .checkpoint import BEST_FILE, LAST_FILE, Checkpoint
from .loss_totals import COUNT, compute_field_bits
from .metrics import MetricsLog
from .optimizers import export_optimizer_state
from .run_directory import RunDirectory
from .trainer import Trainer

_LOG_INTERVAL_STEPS = {"cpu": 10, "mps": 10, "cuda": 50}
_SAVE_INTERVAL_SECONDS = 300
_PLOT_AFTER_SECONDS = 600
"""From this time on, each validation updates the plot. Until then, only the end of the run does."""
_MAX_SCHEDULED_VALIDATIONS = 10
_MAX_WARMUP_STEPS = 50
_DECAY_FRACTION = 0.7
"""The final fraction of the budget, over which the learning rate decays to 0."""
_MIN_DISPLAYED_BITS = 0.005

_log = logging.getLogger(__name__)


class DivergedError(TrainingError):
    """A loss or a weight is not finite. The checkpoints on disk predate the divergence."""


class TrainingResult(NamedTuple):
    """A finished run. `best_bits` is per validation event, and None without a validation split."""

    steps: int
    events: int
    seconds: float
    parameters: int
    best_step: int
    best_bits: float | None


class RunLoop:
    """Runs a `Trainer` from `checkpoint` to the end of its budget.

    All processes make the same decisions, from the clock of rank 0. Only rank 0 writes files.
    """

    def __init__(
        self,
        trainer: Trainer,
        checkpoint: Checkpoint,
        directory: RunDirectory,
        report: ProgressCallback | None,
    ) -> None:
        self._trainer = trainer
        self._processes = trainer.processes
        self._step_limit = trainer.step_limit
        self._fields = trainer.model.view.fields
        self._directory = directory
        self._checkpoint = checkpoint
        self._settings = checkpoint.settings
        self._progress = checkpoint.progress
        self._validation_count = self._count_scheduled_validations()
        is_main_process = self._processes.is_main_process
        self._report = report if is_main_process else None
        self._metrics = MetricsLog(directory.path, self._progress.step) if is_main_process else None
        self._saved_seconds = self._progress.seconds
        self._saved_step = self._progress.step
        self._status_text = ""

    def run_to_end(self) -> TrainingResult:
        """Train until the budget is spent. Raise `DivergedError` if the loss is not finite."""
        progress = self._progress
        try:
            if self._fraction_done < 1:
                self._run_steps()
            self._publish_staged_run()
        except FloatingPointError:
            resume_hint = "nothing was saved yet"
            if self._saved_step:
                resume_hint = f"--resume continues from step {self._saved_step:,}"
            raise DivergedError(
                f"the loss is no longer finite at step {progress.step:,}; "
                f"try a --learning-rate below {self._settings.learning_rate:g} "
                f"or --precision float32 ({resume_hint})"
            ) from None
        except TorchDynamoException as error:
            cause = str(error).strip().partition("\n")[0]
            raise TrainingError(f"torch.compile failed ({cause}); use --no-compile") from error
        return TrainingResult(
            steps=progress.step,
            events=progress.events,
            seconds=progress.seconds,
            parameters=self._trainer.model.count_parameters(),
            best_step=progress.best_step,
            best_bits=progress.best_bits,
        )

    def _run_steps(self) -> None:
        """Step until the budget is spent, or until any process receives SIGINT or SIGTERM."""
        progress, processes = self._progress, self._processes
        steps = self._trainer.iter_steps(progress.step, progress.batches, self._compute_lr_factor)
        # A compiled run's clock starts after its first step: compilation is not part of the budget.
        start_time = None if self._trainer.is_compiled else time.monotonic() - progress.seconds
        with _defer_signals() as signals:
            for step in steps:
                previous_fraction = self._fraction_done
                now = time.monotonic()
                if start_time is None:
                    start_time = now - progress.seconds
                # One reduction shares every process's signals and the clock of rank 0.
                elapsed_seconds = now - start_time if processes.is_main_process else 0.0
                interrupted, terminated, progress.seconds = processes.sum_values(
                    [signal.SIGINT in signals, signal.SIGTERM in signals, elapsed_seconds]
                )
                progress.step = step.number
                progress.batches += self._settings.accumulate
                self._finish_step(previous_fraction)
                if self._fraction_done >= 1:
                    return
                if interrupted or terminated:
                    self._save_before_exit()
                    raise KeyboardInterrupt if interrupted else SystemExit(128 + signal.SIGTERM)

    def _save_before_exit(self) -> None:
        self._save_last_checkpoint()
        if self._metrics:
            self._metrics.save_plot()
            _log.warning(f"Stopped and saved at step {self._progress.step:,}; --resume continues.")
        self._processes.wait_for_all()

    def _finish_step(self, previous_fraction: float) -> None:
        """Log, validate, save, plot and report, each if it is due after the current step."""
        progress, fraction = self._progress, self._fraction_done
        should_validate = self._is_validation_due(previous_fraction)
        if should_validate or progress.step % _LOG_INTERVAL_STEPS[self._processes.device.type] == 0:
            self._log_training_loss()
        if should_validate:
            self._validate_model()
        if should_validate or progress.seconds - self._saved_seconds > _SAVE_INTERVAL_SECONDS:
            self._save_last_checkpoint()
        if should_validate:
            self._publish_staged_run()
        should_plot = fraction >= 1 or (should_validate and progress.seconds > _PLOT_AFTER_SECONDS)
        if self._metrics and should_plot:
            self._metrics.save_plot()
        if self._report:
            self._report(fraction, 1, self._status_text)

    def _is_validation_due(self, previous_fraction: float) -> bool:
        """Return whether the last step ended a budget interval, `validate_every` or 2**k epochs."""
        step, count = self._progress.step, self._validation_count
        return (
            int(self._fraction_done * count) > int(previous_fraction * count)
            or step % self._settings.validate_every == 0
            # Under a long budget, a small corpus has its best validation loss early.
            or self._count_epochs(step).bit_length() > self._count_epochs(step - 1).bit_length()
        )

    def _publish_staged_run(self) -> None:
        if self._metrics and self._directory.is_staged:
            self._directory.publish_staged_run()
            self._metrics.set_directory(self._directory.path)

    def _count_scheduled_validations(self) -> int:
        """Return the number of evenly spaced validations: fewer if they would dominate the run."""
        if self._step_limit is None:
            affordable_count = int(_MAX_SCHEDULED_VALIDATIONS * (self._settings.minutes or 0))
        else:
            training_events = self._step_limit * self._trainer.events_per_step
            validation = self._trainer.data.validation
            validation_events = min(
                validation.events if validation else math.inf,
                self._trainer.max_validation_positions,
            )
            affordable_count = int(training_events / (2 * validation_events))
        return max(1, min(_MAX_SCHEDULED_VALIDATIONS, affordable_count))

    def _count_epochs(self, step: int) -> int:
        """Return the number of complete passes over the training data after `step` steps."""
        return int(step * self._trainer.events_per_step / self._trainer.data.event_count)

    @property
    def _fraction_done(self) -> float:
        """The fraction of the budget that is spent, from 0 to 1."""
        if self._step_limit:
            return min(1.0, self._progress.step / self._step_limit)
        return min(1.0, self._progress.seconds / 60 / (self._settings.minutes or 1))

    def _compute_lr_factor(self, step: int) -> float:
        """Return the learning rate factor: linear warmup, a plateau, then linear decay to 0."""
        warmup_steps = min(_MAX_WARMUP_STEPS, (self._step_limit or math.inf) / 10)
        return min((step + 1) / warmup_steps, (1 - self._fraction_done) / _DECAY_FRACTION, 1.0)

    def _collect_loss_totals(self) -> None:
        """Move the trainer's loss totals into `progress.unlogged`, and count their events."""
        progress = self._progress
        totals = self._trainer.pop_loss_totals()
        if not math.isfinite(sum(totals)):
            raise FloatingPointError
        progress.events += round(totals[COUNT])
        progress.unlogged = list(map(sum, zip_longest(progress.unlogged, totals, fillvalue=0.0)))

    def _log_training_loss(self) -> None:
        """Record the training loss since the last record, and update the status text."""
        self._collect_loss_totals()
        progress = self._progress
        totals = progress.unlogged
        progress.unlogged = [0.0] * len(totals)
        speed = progress.events / max(progress.seconds, 1e-3)
        bits = self._record_metrics("train", totals, events_per_second=round(speed, 1))
        field_text = " ".join(
            f"{name} {field_bits:.2f}"
            for name, field_bits in compute_field_bits(totals, self._fields).items()
            if field_bits >= _MIN_DISPLAYED_BITS
        )
        self._status_text = f"{speed:,.0f} events/s, training loss {bits:.2f} ({field_text})"

    def _validate_model(self) -> None:
        """Record the validation loss, and save `BEST_FILE` if it improved or cannot be measured."""
        progress = self._progress
        totals = self._trainer.compute_validation_totals()
        bits = self._record_metrics("validation", totals) if totals else None
        is_best = bits is None or progress.best_bits is None or bits < progress.best_bits
        if is_best:
            progress.best_step = progress.step
            progress.best_bits = bits
        if self._processes.is_main_process:
            if is_best:
                self._checkpoint.save(self._directory.path / BEST_FILE)
            if bits is not None:
                _log.info(f"step {progress.step:,}: {bits:.3f} bits per event on validation")

    def _record_metrics(self, split: str, totals: list[float], **extra_values: float) -> float:
        """Add a metrics record for the loss totals of `split`, and return the bits per event."""
        progress = self._progress
        field_bits = compute_field_bits(totals, self._fields)
        bits = sum(field_bits.values())
        if not math.isfinite(bits):
            raise FloatingPointError
        if self._metrics:
            self._metrics.add_record(
                {
                    "split": split,
                    "step": progress.step,
                    "events": progress.events,
                    "bits_per_event": round(bits, 4),
                    "seconds": round(progress.seconds, 2),
                    **extra_values,
                    "fields": {name: round(value, 4) for name, value in field_bits.items()},
                }
            )
        return bits

    def _save_last_checkpoint(self) -> None:
        """Save `LAST_FILE`, with the optimizer state. Every process must call this."""
        self._collect_loss_totals()
        if self._processes.is_main_process:
            state = export_optimizer_state(self._trainer.optimizers)
            replace(self._checkpoint, optimizer_state=state).save(self._directory.path / LAST_FILE)
        self._saved_seconds = self._progress.seconds
        self._saved_step = self._progress.step


@contextmanager
def _defer_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in a list, so that the current step can finish and be saved."""
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()

    def record_signal(number: int, _frame: object) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 2:  # Under torchrun, the first Ctrl-C arrives twice.
            raise KeyboardInterrupt

    previous_handlers = {number: signal.signal(number, record_signal) for number in signal_numbers}
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
