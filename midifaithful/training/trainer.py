"""Optimizer steps and validation for one model on one device. This module does no file I/O."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils._triton import has_triton

from ..corpus.loader import Batch, WindowDataset, evaluation_batches
from ..corpus.packing import PackedSplit
from ..model.music import MusicModel
from ..tokens.transforms import Augmentation
from .devices import ProcessGroup, choose_dtype, make_autocast
from .loop import Schedule, Step, train_steps
from .loss_totals import COUNT, FIELD_NATS, sum_losses
from .optimizers import make_optimizers
from .settings import Settings
from .source import Inputs, iter_inputs
from .training_data import TrainingData

_MAX_VALIDATION_POSITIONS = {"cpu": 52_000, "mps": 200_000, "cuda": 500_000}
"""A larger validation split is sampled, with the same windows each time."""
_LABEL_DROPOUT = 0.2
"""The probability of hiding a label in training, so that the model also works without it."""
_MAX_GRADIENT_NORM = 1.0


def create_model(
    settings: Settings, data: TrainingData, labels: dict[str, list[str]] | None = None
) -> MusicModel:
    """Return an untrained model whose heads start at the frequencies in a sample of `data`."""
    sample = WindowDataset(data.train, data.view, length=256, batch_size=256).batch(0)
    torch.manual_seed(settings.seed)
    return MusicModel(settings, sample["rows"][sample["mask"]], labels)


class Trainer:
    """Trains `model` in place. Within a step, the host never synchronizes with the device."""

    def __init__(
        self, model: MusicModel, settings: Settings, data: TrainingData, processes: ProcessGroup
    ) -> None:
        device = processes.device
        self.model = model.to(device)
        self.settings = settings
        self.data = data
        self.processes = processes
        self.dtype = choose_dtype(settings.precision, device)
        self.optimizers = make_optimizers(
            model, settings.learning_rate, settings.weight_decay, self.dtype
        )
        positions_per_batch = settings.batch * settings.context
        positions_per_step = positions_per_batch * settings.accumulate * processes.world_size
        self.events_per_step = positions_per_step * data.events_per_position
        self.step_limit = settings.compute_step_limit(self.events_per_step)
        self.max_validation_positions = _MAX_VALIDATION_POSITIONS[device.type]
        self._loss_totals = torch.zeros(len(model.view.fields) + 1, device=device)
        weights = torch.tensor([settings.loss_weights.get(name, 1.0) for name in model.view.fields])
        # The divisor is constant, so that a position has the same weight in every batch.
        self._field_weights = (weights / positions_per_batch).to(device)
        self.is_compiled = settings.compile
        if self.is_compiled is None:
            self.is_compiled = device.type == "cuda" and has_triton()
        self._wrapped_model: nn.Module = model.train()
        if self.is_compiled:
            # A CUDA graph overwrites its gradients at each replay, so they cannot be accumulated.
            uses_graphs = settings.accumulate == processes.world_size == 1
            mode = "reduce-overhead" if uses_graphs else "default"
            self._wrapped_model = torch.compile(model, dynamic=False, mode=mode)  # type: ignore[assignment]
        if processes.world_size > 1:
            self._wrapped_model = DistributedDataParallel(self._wrapped_model)

    def iter_steps(self, first_step: int, first_batch: int, schedule: Schedule) -> Iterator[Step]:
        """Return an endless iterator of updates, which reads batches from index `first_batch`."""
        settings, processes, train = self.settings, self.processes, self.data.train
        windows = WindowDataset(
            train,
            settings.view,
            length=settings.context,
            batch_size=settings.batch,
            seed=settings.seed,
            rank=processes.rank,
            world_size=processes.world_size,
            augmentation=Augmentation() if settings.augment else None,
            fills=True,
        )
        metadata = train.metadata if isinstance(train, PackedSplit) else [{}] * settings.batch
        labels = self.model.labels.encode_metadata(metadata)

        def make_inputs(batch_index: int) -> Inputs:
            rng = np.random.default_rng((batch_index, processes.rank))
            is_label_kept = rng.random(labels.shape) > _LABEL_DROPOUT
            batch, is_cuda = windows.batch(batch_index), processes.device.type == "cuda"
            return Inputs.of(batch, settings.view, labels * is_label_kept, pin_memory=is_cuda)

        make_inputs(first_batch)  # Load or compile the kernels before the budget's clock starts.
        return train_steps(
            self._wrapped_model,
            self._seed_dropout(
                iter_inputs(make_inputs, first_batch, processes.device), first_batch
            ),
            self._compute_loss,
            self.optimizers,
            schedule=schedule,
            first_step=first_step,
            accumulate=settings.accumulate,
            max_gradient_norm=_MAX_GRADIENT_NORM,
        )

    def _seed_dropout(self, batches: Iterator[Inputs], first_index: int) -> Iterator[Inputs]:
        """Seed torch by batch index, which lets a run resume without stored RNG state."""
        for batch_index, batch in enumerate(batches, first_index):
            if self.settings.dropout:
                torch.manual_seed(hash((self.settings.seed, batch_index, self.processes.rank)))
            yield batch

    def _compute_loss(self, inputs: Inputs) -> Tensor:
        """Return a batch's weighted loss, and add its unweighted nats to the loss totals."""
        rows, scored, features = inputs
        with make_autocast(self.processes.device, self.dtype):
            nats = self._wrapped_model(rows, features)
        totals = sum_losses(nats, scored)
        self._loss_totals += totals.detach()
        return (totals[FIELD_NATS] * self._field_weights).sum()

    def pop_loss_totals(self) -> list[float]:
        """Return and reset the training loss totals of all processes. It waits for the device."""
        totals = self.processes.sum_values(self._loss_totals.tolist())
        self._loss_totals.zero_()
        totals[COUNT] *= self.data.events_per_position
        return totals

    @torch.no_grad()
    def compute_validation_totals(self, model: MusicModel | None = None) -> list[float] | None:
        """Return the validation loss totals of all processes, or None without that split.

        `model` defaults to the one in training, and runs without dropout.
        """
        packed, device = self.data.validation, self.processes.device
        if packed is None:
            return None
        model = (model or self.model).to(device)
        labels = model.labels.encode_metadata(packed.metadata)
        totals = torch.zeros(len(model.view.fields) + 1, dtype=torch.float64)
        was_training = model.training
        model.eval()
        with make_autocast(device, self.dtype):
            for batch in self._iter_validation_batches(packed):
                rows, scored, features = Inputs.of(batch, packed.view, labels).to(device)
                totals += sum_losses(model(rows, features), scored).cpu()
        model.train(was_training)
        totals[COUNT] *= packed.events / packed.positions
        return self.processes.sum_values(totals.tolist())

    def _iter_validation_batches(self, packed: PackedSplit) -> Iterator[Batch]:
        """Return this process's batches: of all of `packed` if it is small, else of a sample."""
        context, batch_size = self.settings.context, self.settings.batch
        world_size = self.processes.world_size
        shard: dict[str, Any] = {"rank": self.processes.rank, "world_size": world_size}
        window_count = np.ceil(packed.lengths / context).sum()
        if window_count * context <= self.max_validation_positions:
            return evaluation_batches(packed, context, batch_size, **shard)
        windows = WindowDataset(packed, length=context, batch_size=batch_size, **shard)
        batch_count = self.max_validation_positions // (batch_size * context * world_size)
        return map(windows.batch, range(max(1, batch_count)))
