"""Resuming a run in format 1 or 2, whose source may now give other splits and rows."""

import hashlib
import logging
from pathlib import Path

import numpy as np

from ..corpus.fingerprint import are_copies
from ..corpus.packing import PackedSplit
from ..tokens.row_columns import CHANNEL, DATA1, DATA2, EVENT
from .checkpoint import (
    BEST_FILE,
    VERSION_1_DIGEST_PREFIX,
    VERSION_2_DIGEST_PREFIX,
    Checkpoint,
    read_checkpoint,
)
from .loss_totals import compute_field_bits
from .primers import select_primers
from .trainer import Trainer
from .training_data import TrainingData

_MIN_KNOWN_FRACTION = 0.6
_COMPARED_COLUMNS = [EVENT, DATA1, DATA2, CHANNEL]

_log = logging.getLogger(__name__)


def matches_training_data(checkpoint: Checkpoint, data: TrainingData) -> bool:
    """Return whether the run was started on `data`, as far as its format records that."""
    source = checkpoint.progress.source
    digest = _remove_version_prefix(source)
    if digest in (source, data.digest) or not isinstance(data.train, PackedSplit):
        return digest == data.digest
    if source.startswith(VERSION_2_DIGEST_PREFIX) and set(data.fingerprints) <= set(
        checkpoint.fingerprints[-len(data.fingerprints) :]
    ):
        return False  # The split is the same, so its rows were changed.
    digest_input = b"".join(data.fingerprints) + data.train.lengths.tobytes()
    if digest == hashlib.sha256(digest_input).hexdigest():
        # Fingerprints ignore transposition and velocity, but the primers keep both.
        current_primers = select_primers(data, checkpoint.model.labels)
        return all(
            np.array_equal(
                stored.to_stored_rows()[:, _COMPARED_COLUMNS],
                current.to_stored_rows()[:, _COMPARED_COLUMNS],
            )
            for stored, current in zip(checkpoint.primers, current_primers, strict=False)
        )
    # The same files can give other splits and rows than they did in that format.
    is_known = are_copies(data.recorded_fingerprints, checkpoint.fingerprints)
    return len(is_known) > 0 and bool(is_known.mean() >= _MIN_KNOWN_FRACTION)


def migrate_run(checkpoint: Checkpoint, trainer: Trainer, directory: Path) -> None:
    """Update an older `checkpoint` in place: record the current data and revalidate `BEST_FILE`."""
    progress, data = checkpoint.progress, trainer.data
    is_unchanged = progress.source.removeprefix(VERSION_2_DIGEST_PREFIX) == data.digest
    progress.source = data.digest
    if is_unchanged:
        return
    progress.best_bits = None
    fingerprints = checkpoint.fingerprints + data.recorded_fingerprints
    checkpoint.fingerprints = list(dict.fromkeys(fingerprints))
    checkpoint.song_signatures += data.song_signatures
    if not (directory / BEST_FILE).is_file():
        return
    if totals := trainer.compute_validation_totals(read_checkpoint(directory / BEST_FILE).model):
        progress.best_bits = sum(compute_field_bits(totals, trainer.model.view.fields).values())
        _log.info(f"Revalidated the best checkpoint: {progress.best_bits:.3f} bits per event.")


def _remove_version_prefix(source: str) -> str:
    return source.removeprefix(VERSION_1_DIGEST_PREFIX).removeprefix(VERSION_2_DIGEST_PREFIX)
