"""A run's metrics, as JSON Lines, TensorBoard events and a plot."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from ..io.output_files import create_output_file
from ..io.validation import matches_schema
from ..render.figure import create_figure
from .event_file import EventFile

METRICS_FILE = "metrics.jsonl"
TENSORBOARD_DIRECTORY = "tensorboard"
PLOT_FILE = "loss.png"
_RECORD_SCHEMA = {"split": str, "step": int, "bits_per_event": float, "fields": {str: float}}
_LINE_STYLES = {"train": "-", "validation": "o-"}


class MetricsLog:
    """The metrics in `directory`, continued after `step`. Records of later steps are dropped."""

    def __init__(self, directory: Path, step: int) -> None:
        self._directory = directory
        self._first_step = step + 1
        self._records = [record for record in read_metrics(directory) if record["step"] <= step]
        with create_output_file(directory / METRICS_FILE, force=True) as temporary_path:
            lines = (json.dumps(record) + "\n" for record in self._records)
            temporary_path.write_text("".join(lines))

    @cached_property
    def _event_file(self) -> EventFile:
        return EventFile(self._directory / TENSORBOARD_DIRECTORY, self._first_step)

    def add_record(self, record: dict[str, Any]) -> None:
        """Append `record`, which has at least `split`, `step`, `bits_per_event` and `fields`."""
        self._records.append(record)
        with (self._directory / METRICS_FILE).open("a") as file:
            file.write(json.dumps(record) + "\n")
        self._write_scalars(record)

    def set_directory(self, directory: Path) -> None:
        """Continue in `directory`, where the metrics file has moved, with a new event file."""
        vars(self).pop("_event_file", None)
        self._directory = directory
        self._first_step = 0
        for record in self._records:
            self._write_scalars(record)

    def _write_scalars(self, record: dict[str, Any]) -> None:
        """Write the floats of `record` to TensorBoard, tagged `split/name`."""
        scalars = {
            f"{record['split']}/{name}": value
            for name, value in (record | record["fields"]).items()
            if isinstance(value, float)
        }
        self._event_file.add_scalars(scalars, record["step"])

    def save_plot(self) -> None:
        """Plot bits against steps: the total of each split, and the fields of the last split."""
        records_by_split = {
            split: records
            for split in _LINE_STYLES
            if (records := [record for record in self._records if record["split"] == split])
        }
        if not records_by_split:
            return
        with create_figure(self._directory / PLOT_FILE, size=(10, 4), force=True) as figure:
            total_axes, field_axes = figure.subplots(1, 2)
            for split, records in records_by_split.items():
                steps = [record["step"] for record in records]
                bits = [record["bits_per_event"] for record in records]
                total_axes.plot(steps, bits, _LINE_STYLES[split], label=split)
            for field in records[0]["fields"]:
                bits = [record["fields"][field] for record in records]
                field_axes.plot(steps, bits, ".-", label=field)
            for axes, title in ((total_axes, "All fields"), (field_axes, f"By field, {split}")):
                axes.set(title=title, xlabel="step", ylabel="bits per event")
            total_axes.legend()
            field_axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def read_metrics(directory: Path) -> list[dict[str, Any]]:
    """Return a run's metrics records, up to the first line that a crash truncated."""
    path = directory / METRICS_FILE
    records = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            record = json.loads(line)
        except ValueError:
            break
        if matches_schema(record, _RECORD_SCHEMA):
            records.append(record)
    return records
