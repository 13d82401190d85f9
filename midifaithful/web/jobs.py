"""Runs the model in the background, with progress and cancellation."""

from dataclasses import dataclass, field
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Literal
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ..codec.decode import detokenize
from ..errors import MidiFaithfulError, SettingsError
from ..generation.new_notes import accumulate_new_notes
from ..tokens.piece import Tokens
from .commands import format_command, format_path
from .documents import MAX_TAKE_COUNT, Document, Take, Version
from .job_request import JobRequest

if TYPE_CHECKING:
    from ..generation.inference import TrainedModel
    from ..generation.splicing import GeneratedTokens


class JobCancelledError(Exception):
    """Raised from the progress callback, to unwind the sampler."""


@dataclass
class Job:
    """One request for takes. `detail` is its stage, or its error message."""

    label: str
    state: Literal["running", "done", "cancelled", "failed"] = "running"
    progress: float = 0.0
    detail: str = "Waiting for the model"
    cancellation: Event = field(default_factory=Event)

    def report_progress(self, done: float, total: float, detail: str = "") -> None:
        if self.cancellation.is_set():
            raise JobCancelledError
        self.progress, self.detail = done / (total or 1), detail


class JobRunner:
    """Owns the model, which does one thing at a time. `run` is None if there is no model."""

    def __init__(self, run: str | None) -> None:
        self.run = run
        self.jobs: WeakKeyDictionary[Document, Job] = WeakKeyDictionary()
        """The latest job of each document."""
        self._model: TrainedModel | None = None
        self._model_lock = Lock()
        self._threads: list[Thread] = []

    def load_model(self) -> "TrainedModel":
        """Return the model. It is loaded on first use, so that browsing does not import torch."""
        if self.run is None:
            raise SettingsError(
                'this needs torch: in the project directory, pip install ".[train]"'
            )
        from ..generation.inference import load_model

        self._model = self._model or load_model(self.run)
        return self._model

    def score_notes(self, version: Version) -> NDArray[np.float32]:
        with self._model_lock:
            return self.load_model().score(version.load_tokens()).note_bits

    def start_job(self, document: Document, request: JobRequest) -> None:
        with document.lock:
            if document in self.jobs and self.jobs[document].state == "running":
                raise SettingsError("takes are already being made for this song; wait or cancel")
            document.has_work = True
            self.jobs[document] = job = Job(request.format_label())
            thread = Thread(target=self._run_job, args=(job, document, document.current, request))
            self._threads = [*filter(Thread.is_alive, self._threads), thread]
            thread.start()

    def cancel_job(self, document: Document) -> None:
        """End the job at once for the user. Its thread stops at its next progress report."""
        with document.lock:
            if (job := self.jobs.get(document)) and job.state == "running":
                job.cancellation.set()
                job.state = "cancelled"

    def stop_jobs(self) -> None:
        for document in list(self.jobs):
            self.cancel_job(document)
        for thread in self._threads:
            thread.join()

    def _run_job(self, job: Job, document: Document, source: Version, request: JobRequest) -> None:
        try:
            song = source.load_tokens()
            pieces = self._sample_pieces(job, song, request)
            takes = [self._make_take(document, source, song, piece, request) for piece in pieces]
            with document.lock:
                if job.state == "running":
                    source.takes = [*source.takes, *takes][-MAX_TAKE_COUNT:]
                    job.state = "done"
        except JobCancelledError:
            pass
        except MidiFaithfulError as error:
            job.detail, job.state = str(error), "failed"
        except Exception:
            job.detail, job.state = "The model failed. The terminal shows the cause.", "failed"
            raise

    def _sample_pieces(
        self, job: Job, song: Tokens, request: JobRequest
    ) -> list["GeneratedTokens"]:
        options = request.build_options(song) | {"report": job.report_progress}
        with self._model_lock:
            job.report_progress(0, 1, "Loading the model")
            model = self.load_model()
            job.report_progress(0, 1, "Reading the song")
            if request.is_fill:
                return model.fill(song, **options)
            return model.generate(prompt=song if request.kind == "continue" else None, **options)

    def _make_take(
        self,
        document: Document,
        source: Version,
        song: Tokens,
        piece: "GeneratedTokens",
        request: JobRequest,
    ) -> Take:
        number, notes = next(document.take_numbers), piece.notes()
        is_new = piece.is_new[notes.row]
        is_generated = accumulate_new_notes(song.notes(), source.is_generated, notes, is_new)
        file_name = f"{document.stem}-take-{number}.mid"
        run, input_path = format_path(str(self.run)), format_path(source.path or source.file_name)
        if request.is_fill:
            arguments = ["fill", run, input_path]
        else:
            arguments = ["generate", run, *["--prompt", input_path] * (request.kind == "continue")]
        options = piece.options | {"seed": piece.seed}
        command = format_command([*arguments, "-o", file_name], options)
        version = Version(detokenize(piece), file_name, is_new, is_generated)
        return Take(version, number, request.format_label(), piece.chords, command)
