"""`train`: sets up a new, resumed or fine-tuning run, and runs it."""

import logging
import math
from contextlib import nullcontext
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..corpus.packing import PackedSplit
from ..corpus.store.manifest import check_outside_datasets
from ..errors import SettingsError, TrainingError
from ..io.output_directories import claim_directory
from ..io.output_files import StrPath
from ..io.progress import ProgressCallback
from ..model.config import ModelConfig
from ..model.music import MusicModel
from ..tokens.views import get_view
from .checkpoint import (
    LAST_FILE,
    STARTER,
    Checkpoint,
    RunProgress,
    find_checkpoint_path,
    load_checkpoint,
    read_checkpoint,
)
from .devices import choose_device, is_main_process, join_process_group, translate_memory_errors
from .known_music import KnownMusic
from .metadata_columns import collect_label_values
from .migration import matches_training_data, migrate_run
from .model_card import format_model_card
from .optimizers import restore_optimizer_state
from .primers import measure_chord_transitions, select_primers
from .run_directory import RunDirectory
from .run_loop import RunLoop, TrainingResult
from .settings import (
    BUDGET_SETTINGS,
    MACHINE_SETTINGS,
    MAX_FLASH_HEAD_SIZE,
    PRESETS,
    Options,
    Settings,
    choose_default_view,
    complete_settings,
    merge_options,
    read_options,
    validate_options,
)
from .trainer import Trainer, create_model
from .training_data import TrainingData, open_training_data

_CHANGEABLE_ON_RESUME = (
    *BUDGET_SETTINGS,
    *MACHINE_SETTINGS,
    "batch",
    "accumulate",
    "learning_rate",
    "validate_every",
)
_CHANGEABLE_ON_INIT = "context", "dropout", "controls"
_FIXED_BY_WEIGHTS = (
    "preset",
    *(item.name for item in fields(ModelConfig) if item.name not in _CHANGEABLE_ON_INIT),
)
_FINE_TUNING_LR_FACTOR = 0.25
_PRETRAINED_CHORD_WEIGHT = np.float32(0.02)
"""A fine-tuned model plans its own corpus's chords, smoothed by those of the pretraining."""
_SMALL_CORPUS_EVENTS = 2_000_000
_STARTER_VIEW = "bars"
_MEMORY_ADVICE = (
    "halve --batch and double --accumulate, which keeps the effective batch size; "
    "no checkpoint was lost"
)

_log = logging.getLogger(__name__)


def train(
    src: Any,
    run: StrPath,
    *,
    config: StrPath | None = None,
    resume: bool = False,
    init: StrPath | None = None,
    force: bool = False,
    report: ProgressCallback | None = None,
    **options: Any,
) -> TrainingResult:
    """Train on `src`, a corpus or `synth:KIND`, and write the results to the directory `run`.

    `options` are the fields of `Settings`, such as `preset="tiny"` or `minutes=10`, and override
    the TOML file `config`. `resume` continues `run`; `init` starts from another run's weights.
    """
    options = merge_options(read_options(config) if config else {}, validate_options(options))
    check_outside_datasets(run)
    check_outside_datasets(Path(run, LAST_FILE))  # `run` itself may be a dataset.
    with claim_directory(run, force=True) if is_main_process() else nullcontext():
        directory = RunDirectory(Path(run), config, resume=resume, force=force)
        try:
            return _train_in_directory(src, directory, init, options, report)
        finally:
            if is_main_process():
                directory.remove_unsaved_run()


def _train_in_directory(
    src: Any,
    directory: RunDirectory,
    init: StrPath | None,
    options: Options,
    report: ProgressCallback | None,
) -> TrainingResult:
    """Run `train` in a directory that this process group has locked."""
    pretrained = None
    if directory.is_resuming:
        checkpoint = read_checkpoint(directory.path / LAST_FILE)
        options = _merge_resume_options(checkpoint.settings, options, directory.root)
    elif init is not None:
        directory.check_preserves(find_checkpoint_path(init))
        pretrained = load_checkpoint(init)
        options = _merge_fine_tuning_options(pretrained.settings, options)
    device = choose_device(options.get("device", "auto"), options.get("tick_head"))
    processes = join_process_group(device)
    with translate_memory_errors(_MEMORY_ADVICE), torch.random.fork_rng([]):
        if directory.is_resuming:
            checkpoint.settings = Settings(**options)
            data = _open_resumed_data(src, checkpoint, directory.root)
        else:
            checkpoint, data = _initialize_run(src, pretrained, options, device)
        trainer = Trainer(checkpoint.model, checkpoint.settings, data, processes)
        migrate_run(checkpoint, trainer, directory.path)
        if checkpoint.optimizer_state:
            restore_optimizer_state(trainer.optimizers, checkpoint.optimizer_state)
            checkpoint.optimizer_state = {}
        processes.wait_for_all()  # Every process reads the directory before rank 0 changes it.
        if processes.is_main_process:
            _log_run_summary(trainer, checkpoint.progress.step)
            directory.start_run(checkpoint)
        result = RunLoop(trainer, checkpoint, directory, report).run_to_end()
        if processes.is_main_process:
            directory.write_card(format_model_card(checkpoint, result))
    processes.wait_for_all()  # No process returns before rank 0 has saved.
    return result


def _merge_fine_tuning_options(pretrained: Settings, options: Options) -> Options:
    """Return `options` with the architecture of `pretrained` and a lower default learning rate."""
    fixed = {name: getattr(pretrained, name) for name in _FIXED_BY_WEIGHTS}
    _check_unchanged(fixed, options, "the weights of --init need")
    learning_rate = PRESETS[pretrained.preset]["learning_rate"] * _FINE_TUNING_LR_FACTOR
    if pretrained.controls:
        _check_unchanged({"controls": True}, options, "the weights of --init need")
        fixed["controls"] = True
    return fixed | {"context": pretrained.context, "learning_rate": learning_rate} | options


def _initialize_run(
    src: Any, pretrained: Checkpoint | None, options: Options, device: torch.device
) -> tuple[Checkpoint, TrainingData]:
    """Return the checkpoint at step 0, from random or `pretrained` weights, and the run's data."""
    known_music = pretrained.known_music if pretrained else KnownMusic()
    labels = pretrained.model.labels.values if pretrained else {}
    label_columns = list(dict.fromkeys([*labels, *options.get("labels", [])]))
    preset = PRESETS.get(options.get("preset", ""), {})
    data = open_training_data(
        src,
        options.get("view") or preset.get("view"),
        default_view=choose_default_view(options),
        known_music=known_music,
        label_columns=label_columns,
        weight_column=options.get("weights"),
        optional_columns=list(labels),
        has_controls=options.get("controls", True),
    )
    is_small_corpus = data.event_count < _SMALL_CORPUS_EVENTS and not data.is_synthetic
    if pretrained is None and is_small_corpus and data.view == _STARTER_VIEW:
        _log.info(f"This corpus is small. --init {STARTER} starts from a pretrained model.")
    defaults: Options = {"augment": False} if data.is_synthetic else {}
    defaults["controls"] = get_view(data.view).has_controls and isinstance(data.train, PackedSplit)
    options = defaults | options | {"view": data.view, "labels": label_columns}
    settings = complete_settings(
        options, device, data.event_count, is_fine_tuning=pretrained is not None
    )
    if isinstance(data.train, PackedSplit):
        labels = collect_label_values(data.train, label_columns, labels)
    if pretrained:
        model = _copy_pretrained_model(settings, pretrained.model, labels)
    else:
        model = create_model(settings, data, labels)
    checkpoint = Checkpoint(
        model=model,
        settings=settings,
        progress=RunProgress(source=data.digest),
        fingerprints=list(dict.fromkeys([*known_music.fingerprints, *data.recorded_fingerprints])),
        primers=select_primers(data, model.labels),
        song_signatures=[*known_music.song_signatures, *data.song_signatures],
    )
    if settings.controls:
        checkpoint.chord_transitions = measure_chord_transitions(data)
        if pretrained and pretrained.chord_transitions is not None:
            checkpoint.chord_transitions += _PRETRAINED_CHORD_WEIGHT * pretrained.chord_transitions
    return checkpoint, data


def _copy_pretrained_model(
    settings: Settings, pretrained: MusicModel, labels: dict[str, list[str]]
) -> MusicModel:
    """Return a model with `pretrained` weights, which predicts as `pretrained` does.

    New label values copy the no-label embedding. The weights for controls are the last rows of
    their tensors, and start at 0 if `pretrained` has none.
    """
    model = MusicModel(settings, labels=labels)
    weights = pretrained.state_dict()
    for name, table in model.labels.state_dict(prefix="labels.").items():
        pretrained_table = weights.get(name, torch.zeros_like(table))
        new_embeddings = pretrained_table[:1].expand(len(table) - len(pretrained_table), -1)
        weights[name] = torch.cat([pretrained_table, new_embeddings])
    for name, tensor in model.state_dict().items():
        new_rows = torch.zeros_like(tensor[len(weights[name]) :])
        weights[name] = torch.cat([weights[name], new_rows])
    model.load_state_dict(weights)
    return model


def _merge_resume_options(saved: Settings, options: Options, directory: Path) -> Options:
    """Return the `saved` settings updated with `options`, if a resumed run may change those."""
    recorded = asdict(saved)
    fixed = {name: value for name, value in recorded.items() if name not in _CHANGEABLE_ON_RESUME}
    _check_unchanged(fixed, options, f"{directory} was started with")
    return merge_options(recorded, options)


def _open_resumed_data(src: Any, checkpoint: Checkpoint, directory: Path) -> TrainingData:
    """Open `src` to resume `checkpoint`. Raise `TrainingError` if the data has changed."""
    settings = checkpoint.settings
    data = open_training_data(
        src,
        settings.view,
        known_music=checkpoint.known_music,
        label_columns=settings.labels,
        weight_column=settings.weights,
        optional_columns=settings.labels,
        has_controls=settings.controls,
    )
    if not matches_training_data(checkpoint, data):
        raise TrainingError(
            f"{data.name}: is not the music that {directory} was started on; "
            f"to continue with other music, use --init {directory} and a new directory"
        )
    return data


def _check_unchanged(fixed: Options, options: Options, reason: str) -> None:
    """Raise `SettingsError`, citing `reason`, if `options` change a value in `fixed`."""
    for name, value in options.items():
        if fixed.get(name, value) != value:
            raise SettingsError(f"{name} is {value!r}, but {reason} {fixed[name]!r}")


def _log_run_summary(trainer: Trainer, first_step: int) -> None:
    """Log the model, budget, data and device, with warnings about the setup."""
    settings, data, processes = trainer.settings, trainer.data, trainer.processes
    step_limit = trainer.step_limit
    budget = f"{step_limit:,} steps" if step_limit else f"{settings.minutes:.3g} minutes"
    event_count = "endless" if math.isinf(data.event_count) else f"{data.event_count:,}"
    _log.info(
        f"Training {settings.preset} "
        f"({trainer.model.count_parameters():,} parameters) for {budget} "
        f"on {event_count} events in the {settings.view} view; "
        f"{processes.world_size} x {processes.device.type}, "
        f"{str(trainer.dtype).removeprefix('torch.')}{', compiled' if trainer.is_compiled else ''}"
        + (f"; resuming at step {first_step:,}" if first_step else "")
    )
    if processes.device.type == "cuda" and settings.width // settings.heads > MAX_FLASH_HEAD_SIZE:
        _log.warning(
            f"Flash attention needs a head size of at most {MAX_FLASH_HEAD_SIZE}; increase --heads."
        )
    if data.validation is None:
        _log.warning(
            "No piece is left for validation, so overfitting is not measured, "
            "and the best checkpoint is the last one."
        )
