"""Trains on a benchmark's training split, and measures the code length of its validation split."""

import math
import tempfile
from dataclasses import fields
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...codec.decode import detokenize
from ...corpus.store import Corpus, open_corpus
from ...errors import DatasetError
from ...io.output_files import StrPath
from ...io.progress import ProgressCallback
from ...io.validation import validate_choice
from ...training import evaluate, train
from ...training.checkpoint import LAST_FILE
from . import chorales, maestro

_SMALL_CORPUS_OPTIONS = {"events": 1_000_000, "batch": 4, "dropout": 0.2, "weight_decay": 1.0}
BENCHMARKS: dict[str, tuple[Any, dict[str, Any], str, float]] = {
    "maestro": (maestro, {"events": 20_000_000}, "Perceiver AR", 1.90),
    "chorales": (chorales, _SMALL_CORPUS_OPTIONS, "Music Transformer", 0.335),
}
"""Each benchmark's module, default options, published model, and that model's nats per token."""


class _UnfilteredCorpus(Corpus):
    """A corpus in which each piece is a separate song, so that the published splits stay intact."""

    @cached_property
    def songs(self) -> dict[str, NDArray[np.int64]]:
        song_ids = count()
        return {
            name: np.fromiter(song_ids, np.int64, len(split)) for name, split in self.splits.items()
        }


def study_published(
    name: str,
    src: Any,
    out: StrPath | None = None,
    *,
    report: ProgressCallback | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train and evaluate on the benchmark `name`, and return its metrics.

    `options` are passed to `train`. An existing run in `out` is resumed.
    """
    benchmark, defaults, published_model, published_nats = BENCHMARKS[
        validate_choice("benchmark", name, BENCHMARKS)
    ]
    options = defaults | {key: value for key, value in options.items() if value is not None}
    with tempfile.TemporaryDirectory() as temporary_directory:
        midi_directory = Path(temporary_directory, "music")
        run = Path(out or Path(temporary_directory, "run"))
        token_count = 0
        for index, (split, piece, length) in enumerate(benchmark.iter_pieces(src)):
            if split == "test":
                continue
            (midi_directory / split).mkdir(parents=True, exist_ok=True)
            (midi_directory / split / f"{index:06}.mid").write_bytes(detokenize(piece))
            token_count += length * (split == "validation")
        if not token_count or not (midi_directory / "train").is_dir():
            raise DatasetError(f"{src}: needs a training split and a validation split")
        corpus = open_corpus(midi_directory)
        related_count = int(corpus.find_shared_songs("validation", "train").sum())
        corpus = _UnfilteredCorpus(
            **{field.name: getattr(corpus, field.name) for field in fields(corpus)}
        )
        outcome = train(
            corpus,
            run,
            view=benchmark.VIEW,
            resume=(run / LAST_FILE).is_file(),
            report=report,
            **options,
        )
        result = evaluate(run, corpus, "validation", device=options.get("device", "auto"))
    bits = sum(result.fields[field] for field in benchmark.SCORED_FIELDS) * result.events
    return {
        "benchmark": name,
        "nats_per_token": bits * math.log(2) / token_count,
        "bits_per_note": (result.bits_per_note or 0) * bits / result.events / result.bits_per_event,
        "tokens": token_count,
        "published_model": published_model,
        "published_nats_per_token": published_nats,
        "parameters": result.parameters,
        "training_events": outcome.events,
        "pieces_with_a_version_in_training": related_count,
    }
