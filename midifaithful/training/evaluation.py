"""A model's code length on a split: every position is scored once, by normalised distributions."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..corpus.loader import evaluation_batches
from ..corpus.packing import PackedSplit
from ..corpus.slicing import resolve_corpus_view
from ..corpus.store import Corpus, is_stored, open_corpus
from ..corpus.synth import Synthesizer
from ..errors import TrainingError
from ..io.output_files import StrPath
from ..io.progress import ProgressCallback, scale_progress
from ..io.validation import validate_integer
from ..model.music import MusicModel
from ..tokens.views import View
from .checkpoint import Checkpoint, find_checkpoint_path, load_checkpoint
from .devices import choose_device, translate_memory_errors
from .loss_totals import COUNT, compute_field_bits, sum_losses
from .source import Inputs
from .training_data import SYNTHETIC_PIECE_COUNT, parse_synthetic_kind

ALL_SPLITS = "all"
"""The `split` that selects every piece."""
_POSITIONS_PER_BATCH = {"cpu": 2048, "mps": 8192, "cuda": 16384}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """A model's bits on one split. A rate is None if the split has no notes, or no duration."""

    split: str
    view: str
    pieces: int
    events: int
    parameters: int
    bits_per_event: float
    bits_per_note: float | None
    bits_per_second: float | None
    fields: dict[str, float]
    """Bits per event for each field. They sum to `bits_per_event`."""
    seen_in_training: int
    """The number of pieces in the split that the model was trained on, in any version."""
    entropy_floor: float | None
    """For a synthetic set, the entropy of the generator's random choices, in bits per event."""
    labels: list[str]
    """The metadata columns on which the model was conditioned for at least one piece."""


class _EvaluationSplit(NamedTuple):
    """The pieces to score, packed in the model's view."""

    name: str
    packed: PackedSplit
    seen_count: int
    entropy_floor: float | None


def evaluate(
    run: StrPath,
    src: Any,
    split: str | None = None,
    *,
    about_events: int | None = None,
    device: str = "auto",
    report: ProgressCallback | None = None,
) -> Evaluation:
    """Score a split of `src` in the run's view. The default is validation, else test, else train.

    MIDI files without declared splits are all scored, if the run was trained on none of them.
    Windows overlap by half, so that past a piece's start a position has at least half a context.
    Every position is scored once, unless `about_events` requests an evenly spaced sample.
    """
    (result,) = evaluate_runs(
        [run], src, split, about_events=about_events, device=device, report=report
    )
    return result


def evaluate_runs(
    runs: Sequence[StrPath],
    src: Any,
    split: str | None = None,
    *,
    about_events: int | None = None,
    device: str = "auto",
    report: ProgressCallback | None = None,
) -> list[Evaluation]:
    """Return `evaluate` of each of `runs`, all on the same split. `src` is read once."""
    checkpoints = [load_checkpoint(run) for run in runs]
    devices = [choose_device(device, checkpoint.settings.tick_head) for checkpoint in checkpoints]
    _warn_if_incomparable([checkpoint.model.view for checkpoint in checkpoints])
    splits = _iter_splits(checkpoints, src, split)
    results = []
    for index, (run, checkpoint, run_device, run_split) in enumerate(
        zip(runs, checkpoints, devices, splits, strict=True)
    ):
        model = checkpoint.model.to(run_device)
        run_report = scale_progress(report, index / len(runs), (index + 1) / len(runs))
        results.append(_evaluate_model(run, model, run_split, about_events, run_report))
        model.cpu()  # Free the device's memory for the next run.
    return results


def is_run(path: StrPath) -> bool:
    """Return whether `path` names a run directory, a `.safetensors` file or the starter."""
    try:
        return find_checkpoint_path(path).suffix == ".safetensors"
    except TrainingError:
        return False


def _warn_if_incomparable(views: Sequence[View]) -> None:
    """Log a warning if `views` keep different events, so that they encode different music."""
    if len({view.events for view in views}) > 1:
        names = ", ".join(dict.fromkeys(view.name for view in views))
        _log.warning(
            f"warning: the views {names} do not all keep the same events, "
            "so their bits are not comparable"
        )


def _evaluate_model(
    run: StrPath,
    model: MusicModel,
    evaluation_split: _EvaluationSplit,
    about_events: int | None,
    report: ProgressCallback | None,
) -> Evaluation:
    """Score `evaluation_split` with `model`. Messages name it as `run`."""
    split, packed, seen_count, entropy_floor = evaluation_split
    if seen_count:
        _log.warning(
            f"warning: {run} was trained on {seen_count:,} of the {len(packed.lengths):,} "
            f"pieces in {describe_split(split)}, or on versions of them; these bits are not those "
            "of unseen music"
        )
    sample_events = validate_integer("about_events", about_events or packed.events, 1)
    batch_stride = max(1, packed.events // sample_events)
    totals = torch.zeros(len(model.view.fields) + 1, dtype=torch.float64)
    for nats, scored in iter_code_lengths(model, packed, batch_stride):
        totals += sum_losses(nats, scored).cpu()
        if report:
            report(int(totals[COUNT]), packed.positions // batch_stride)
    if totals.isnan().any():
        raise TrainingError(f"{run}: the model's output is NaN, so its weights are damaged")
    totals[COUNT] *= packed.events / packed.positions
    field_bits = compute_field_bits(totals.tolist(), model.view.fields)
    total_bits = sum(field_bits.values()) * packed.events
    is_label_used = model.labels.encode_metadata(packed.metadata).any(0)
    return Evaluation(
        split=split,
        view=model.view.name,
        pieces=len(packed.lengths),
        events=round(float(totals[COUNT])),
        parameters=model.count_parameters(),
        bits_per_event=sum(field_bits.values()),
        bits_per_note=total_bits / packed.notes if packed.notes else None,
        bits_per_second=total_bits / packed.seconds if packed.seconds else None,
        fields=field_bits,
        seen_in_training=seen_count,
        entropy_floor=entropy_floor,
        labels=list(compress(model.labels.values, is_label_used)),
    )


def describe_split(name: str) -> str:
    """Return the split `name` as a noun phrase for messages."""
    return "all splits" if name == ALL_SPLITS else f"the {name} split"


@torch.no_grad()
def iter_code_lengths(
    model: MusicModel, packed: PackedSplit, batch_stride: int = 1
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the nats (B, L, F) and the `scored` mask (B, L) of every `batch_stride`-th batch.

    With a stride of 1, the scored positions are those of `packed`, each once and in order.
    """
    context = model.config.context
    device = next(model.parameters()).device
    batch_size = max(1, _POSITIONS_PER_BATCH[device.type] // context)
    labels = model.labels.encode_metadata(packed.metadata)
    with translate_memory_errors("try --device cpu"):
        for batch in evaluation_batches(
            packed, context, batch_size, stride=context // 2, world_size=batch_stride
        ):
            rows, scored, features = Inputs.of(batch, packed.view, labels).to(device)
            yield model(rows, features), scored


def _iter_splits(
    checkpoints: Sequence[Checkpoint], src: Any, name: str | None
) -> Iterator[_EvaluationSplit]:
    """Yield the split `name` of `src`, or its default split, packed for each of `checkpoints`."""
    if (kind := parse_synthetic_kind(src)) is not None:
        synthesizer = Synthesizer(kind, name or "validation")
        # Training selects its best checkpoint on the pieces of seed 0.
        pieces = synthesizer.pieces(SYNTHETIC_PIECE_COUNT, seed=1)
        for view in (checkpoint.settings.view for checkpoint in checkpoints):
            entropy_floor = synthesizer.entropy_floor(pieces, view)
            yield _EvaluationSplit(synthesizer.split, PackedSplit(pieces, view), 0, entropy_floor)
        return
    corpus = open_corpus(src)
    name = name or _choose_split(corpus, checkpoints, is_dataset=is_stored(src))
    for checkpoint in checkpoints:
        yield _pack_split(checkpoint, corpus, name)


def _pack_split(checkpoint: Checkpoint, corpus: Corpus, name: str) -> _EvaluationSplit:
    """Pack the split `name` of `corpus` in the view of `checkpoint`, and count its seen pieces."""
    view, known_music = checkpoint.settings.view, checkpoint.known_music
    split = corpus.merge_splits(name) if name == ALL_SPLITS else corpus.split(name)
    seen_paths = {
        path
        for member in (corpus.splits if name == ALL_SPLITS else [name])
        for path in compress(corpus.splits[member].paths, known_music.match_split(corpus, member))
    }
    floors_by_view = corpus.manifest.get("synthetic", {}).get("entropy_floor", {})
    return _EvaluationSplit(
        name,
        PackedSplit(split, resolve_corpus_view(corpus, view), checkpoint.settings.labels),
        len(seen_paths),
        floors_by_view.get(view) if name == "validation" else None,
    )


def _choose_split(corpus: Corpus, checkpoints: Sequence[Checkpoint], *, is_dataset: bool) -> str:
    """Return the default split. Random splits of files matter only to a run that used them."""
    has_fixed_splits = is_dataset or corpus.has_declared_splits
    if not has_fixed_splits and not any(
        checkpoint.known_music.match_split(corpus, name).any()
        for checkpoint in checkpoints
        for name in corpus.splits
    ):
        return ALL_SPLITS
    return next(name for name in ("validation", "test", "train") if name in corpus.splits)
