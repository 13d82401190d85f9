"""TensorBoard event files. TensorBoard's own writer fails on a path that is not UTF-8."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class EventFile:
    """A new event file in `directory`. It hides older files' events from `first_step` on."""

    def __init__(self, directory: Path, first_step: int) -> None:
        directory.mkdir(exist_ok=True)
        self._path = directory / f"events.out.tfevents.{time.time():017.6f}.{os.getpid()}"
        self._append_event(file_version="brain.Event:2")
        self._append_event(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        """Record the value of each tag in `scalars` at `step`."""
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._append_event(step=step, summary=Summary(value=values))

    def _append_event(self, **fields: object) -> None:
        with self._path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())
