"""The best model: predicts relative to an inferred tonic, and attends to earlier repeats.

Training transposes every melody to one key, so each melody covers all its transpositions. A test
melody's key is unknown: the network predicts it under several tonics, which are weighted by their
posterior given the notes so far. Like the baselines, it uses only pitches.
"""

from collections.abc import Iterator, Sequence
from math import ceil

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ...model.relations import ABSENT, classify_intervals, shift_to_pitches
from ...training.loop import make_warmup_cosine_schedule, train_steps
from .folds import PITCH_COUNT, Melody, MelodyGroup, flatten_groups
from .repeats import (
    CONTEXTS,
    ContinuationCounts,
    RepeatAttention,
    convert_to_scale_steps,
    gather_lags,
    shift_later,
)

CHUNK_NOTE_COUNT = 256
"""A longer melody is split into chunks, because attention is quadratic in the length."""
CANDIDATE_TONIC_COUNT = 16
"""The candidate tonics make the first note one of the most frequent first degrees."""

_MAJOR_SCALE_LOG_WEIGHTS = np.log([5, 0.1, 4, 0.2, 5, 3.5, 0.2, 5, 0.1, 3, 0.3, 2])
_FLOOR_PROBABILITY = 1e-3  # Spread over all pitches, however far from the tonic.
_OCTAVE = 12
_HEAD_COUNT = 4
_USAGE_FEATURE_COUNT = 6
_MAX_SCALE_STEPS = 7
_BATCH_NOTES = 512
_LEARNING_RATE = 0.02
_TRAINING_NOTE_BUDGET = 150_000  # Sets the epoch count, within the bounds below.
_MIN_EPOCHS, _MAX_EPOCHS = 6, 14


class DegreeNetwork(nn.Module):
    """Predicts degrees: semitones from the tonic, offset to range from 0 to `size` - 1.

    A GRU encodes the melody. A small network then scores each candidate degree from the GRU state,
    the continuations in other melodies, this melody's repeats and its degree usage so far.
    """

    def __init__(self, size: int, width: int = 32) -> None:
        super().__init__()
        self.size = size
        interval_class_count = 2 * _OCTAVE + 2
        feature_count = 2 * len(CONTEXTS) + 2 * _HEAD_COUNT + _USAGE_FEATURE_COUNT
        self.degree_in = nn.Embedding(size + 1, width)
        self.interval_in = nn.Embedding(interval_class_count, width)
        self.position_in = nn.Linear(2, width)
        self.gru = nn.GRU(width, width, batch_first=True)
        self.dropout = nn.Dropout(0.3)
        self.attention = RepeatAttention(_HEAD_COUNT)
        self.degree_out = nn.Embedding(size, width)
        self.interval_out = nn.Embedding(interval_class_count, width)
        self.from_state = nn.Linear(width, width)
        self.from_features = nn.Linear(feature_count, width)
        self.hidden_out = nn.Linear(width, 1)
        self.state_out = nn.Linear(width, size)
        self.feature_weights = nn.Linear(width, feature_count)
        for embedding in (self.degree_in, self.interval_in, self.degree_out, self.interval_out):
            nn.init.normal_(embedding.weight, std=0.2)

    def forward(self, degrees: Tensor, counts: Tensor, notes: Tensor) -> Tensor:
        """Return (B, T, size) logits for (B, T) `degrees` and their continuation `counts`.

        `notes` is the same music in any key. It may be (1, T) if all B rows are one melody.
        """
        previous = shift_later(degrees, fill=ABSENT)
        before_previous = shift_later(previous, fill=ABSENT)[..., None]
        previous_interval = classify_intervals(previous, before_previous, _OCTAVE)[..., 0]
        time = torch.arange(degrees.shape[1])
        position = torch.stack([time.log1p() / 2, time.clamp(max=60) / 30], -1)
        inputs = (
            self.degree_in(previous + 1)
            + self.interval_in(previous_interval)
            + self.position_in(position)
        )
        state = self.dropout(self.gru(self.dropout(inputs))[0])

        counts = counts.view(*degrees.shape, len(CONTEXTS), self.size)
        frequencies = counts / (counts.sum(-1, keepdim=True) + 1)
        repeats = self._compute_repeat_features(degrees, notes)
        count_features = counts.log1p() / 2, 2 * frequencies
        repeat_features = 2 * repeats, (repeats + 0.02).log() / 2 + 2
        usage = self._compute_usage_features(degrees)
        features = torch.cat([*count_features, *repeat_features, usage], 2).mT  # (B, T, size, F)
        interval_vectors = self.interval_out(
            classify_intervals(previous, torch.arange(self.size), _OCTAVE)
        )
        hidden = self.from_features(features) + self.from_state(state)[:, :, None]
        hidden = self.hidden_out((hidden + self.degree_out.weight + interval_vectors).relu())
        weighted_features = features @ (0.2 * self.feature_weights(state))[..., None]
        return self.state_out(state) + (hidden + weighted_features)[..., 0]

    def _compute_repeat_features(self, degrees: Tensor, notes: Tensor) -> Tensor:
        """Return (B, T, heads, size) attention mass by pitch, or in the last head by step."""
        weights = self.attention(notes).transpose(1, 2)
        previous = shift_later(degrees)
        same_pitch = _sum_weights_by_value(weights[:, :, :-1], degrees, self.size)
        step_classes = convert_to_scale_steps(degrees - previous) + _MAX_SCALE_STEPS
        by_step = _sum_weights_by_value(weights[:, :, -1:], step_classes, 2 * _MAX_SCALE_STEPS + 1)
        candidate_steps = convert_to_scale_steps(torch.arange(self.size) - previous[..., None])
        same_step = by_step.gather(-1, candidate_steps[:, :, None] + _MAX_SCALE_STEPS)
        return torch.cat([same_pitch, same_step], 2)

    def _compute_usage_features(self, degrees: Tensor) -> Tensor:
        """Return (B, T, 6, size) features: each degree's use so far, and if it widens the range."""
        uses = shift_later(functional.one_hot(degrees, self.size)).cumsum(1).float()
        degree = torch.arange(self.size)
        in_any_octave = uses @ ((degree[:, None] - degree) % _OCTAVE == 0).float()
        below, total = uses.cumsum(-1), uses.sum(-1, keepdim=True)
        flags = uses > 0, in_any_octave > 0, below == 0, below - uses == total
        return torch.stack([uses.log1p(), 3 * uses / (total + 1), *flags], 2)


def _sum_weights_by_value(weights: Tensor, values: Tensor, size: int) -> Tensor:
    """Sum (B, T, heads, T) attention `weights` by the (B, T) `values` they attend to."""
    targets = gather_lags(values, 0)[:, :, None].expand(-1, -1, weights.shape[2], -1)
    totals = weights.new_zeros(*targets.shape[:-1], size)
    return totals.scatter_add(-1, targets, weights.expand_as(targets))


class BestModel:
    """A `Predictor` that is trained on `training` at construction."""

    def __init__(self, training: Sequence[MelodyGroup], seed: int = 0) -> None:
        torch.manual_seed(seed)
        chunks = [
            [chunk for melody in group for chunk in _split_into_chunks(melody)]
            for group in training
        ]
        tonics = [find_tonic(chunk) for chunk in flatten_groups(chunks)]
        centred = [[chunk - find_tonic(chunk) for chunk in group] for group in chunks]
        self.max_offset = 2 + max(int(abs(chunk).max()) for chunk in flatten_groups(centred))
        size = 2 * self.max_offset + 1
        groups = [[chunk + self.max_offset for chunk in group] for group in centred]
        self.tonic_prior = _estimate_prior(tonics, PITCH_COUNT)
        self.first_degree_prior = _estimate_prior(
            [degrees[0] for degrees in flatten_groups(groups)], size
        )
        self.continuations = ContinuationCounts(flatten_groups(groups), size)
        self.network = DegreeNetwork(size)
        self._train_network(groups)

    def __call__(self, melody: Melody) -> NDArray[np.floating]:
        return torch.cat(
            [self._predict_chunk(chunk) for chunk in _split_into_chunks(melody)]
        ).numpy()

    def _train_network(self, groups: Sequence[MelodyGroup]) -> None:
        """Train the network on `groups`, whose melodies are given as degrees."""
        # A melody's group is subtracted from its counts, since a test melody is not in them either.
        examples = []
        for group in groups:
            group_counts = ContinuationCounts(group, self.network.size)
            examples += [
                (chunk, self.continuations.get_counts(chunk) - group_counts.get_counts(chunk))
                for chunk in group
            ]
        lengths = torch.tensor([len(degrees) for degrees, _ in examples])
        note_count = int(lengths.sum())
        batches_per_epoch = min(len(examples), max(4, ceil(note_count / _BATCH_NOTES)))
        epochs = min(max(_TRAINING_NOTE_BUDGET // note_count, _MIN_EPOCHS), _MAX_EPOCHS)

        def compute_loss(indexes: Tensor) -> Tensor:
            batch = [examples[index] for index in indexes.tolist()]
            targets = pad_sequence([torch.tensor(degrees) for degrees, _ in batch], True, ABSENT)
            counts = pad_sequence([torch.from_numpy(sparse.toarray()) for _, sparse in batch], True)
            degrees = targets.clamp(min=0)
            logits = self.network(degrees, counts, degrees).flatten(0, 1)
            loss = functional.cross_entropy(
                logits, targets.flatten(), ignore_index=ABSENT, reduction="sum"
            )
            return loss * batches_per_epoch / note_count

        batches = (
            batch for _ in range(epochs) for batch in _batch_by_length(lengths, batches_per_epoch)
        )
        optimizer = torch.optim.AdamW(
            self.network.parameters(), _LEARNING_RATE, weight_decay=0.1, fused=True
        )
        schedule = make_warmup_cosine_schedule(epochs * batches_per_epoch)
        for _ in train_steps(
            self.network,
            batches,
            compute_loss,
            [optimizer],
            schedule=schedule,
            max_gradient_norm=1.0,
        ):
            pass
        self.network.eval()

    @torch.no_grad()
    def _predict_chunk(self, chunk: Melody) -> Tensor:
        """Return (T, 128) pitch probabilities for `chunk`, averaged over the candidate tonics."""
        notes = torch.tensor(chunk)
        ranked_degrees = self.first_degree_prior.argsort(descending=True, stable=True)
        first_degrees = ranked_degrees[:CANDIDATE_TONIC_COUNT]
        # The tonic implied by each possible first pitch and each candidate first degree.
        implied_tonics = torch.arange(PITCH_COUNT)[:, None] + self.max_offset - first_degrees
        implied_tonics = implied_tonics.clamp(0, PITCH_COUNT - 1)
        joint = self.tonic_prior[implied_tonics] * self.first_degree_prior[first_degrees]
        tonics = implied_tonics[notes[0]]

        unclamped = notes - tonics[:, None] + self.max_offset  # (tonics, T)
        degrees = unclamped.clamp(0, 2 * self.max_offset)
        counts = torch.from_numpy(self.continuations.get_counts(degrees.numpy()).toarray())
        probabilities = self.network(degrees, counts, notes[None]).softmax(-1).double()
        likelihoods = probabilities.gather(-1, degrees[..., None])[..., 0] * (degrees == unclamped)
        likelihoods += _FLOOR_PROBABILITY / PITCH_COUNT
        likelihoods[:, 0] = joint[notes[0]]
        # The posterior over the tonics, given the notes before each note.
        posterior = shift_later(likelihoods.log()).cumsum(1).softmax(0)
        weighted = probabilities * posterior[..., None]
        rows = shift_to_pitches(
            weighted.transpose(0, 1), tonics.expand(len(notes), -1), PITCH_COUNT
        )
        rows[0] = joint.sum(1) / joint.sum()
        return functional.normalize(rows + _FLOOR_PROBABILITY / PITCH_COUNT, p=1, dim=-1)


def find_tonic(melody: Melody) -> int:
    """Return the pitch whose major scale best fits `melody`, just below the melody's centre."""
    intervals = melody[:, None] - np.arange(PITCH_COUNT)
    # A scale profile, plus a Gaussian register prior centred 3 semitones above the tonic.
    log_weights = _MAJOR_SCALE_LOG_WEIGHTS[intervals % _OCTAVE] - (intervals - 3) ** 2 / 72
    return int(log_weights.sum(0).argmax())


def _split_into_chunks(melody: Melody) -> list[Melody]:
    return np.split(melody, range(CHUNK_NOTE_COUNT, len(melody), CHUNK_NOTE_COUNT))


def _estimate_prior(values: Sequence[int], size: int) -> Tensor:
    """Return the distribution of `values` over 0 to `size` - 1, smoothed across neighbours."""
    counts = torch.tensor(values).bincount(minlength=size).double()
    distance = (torch.arange(size)[:, None] - torch.arange(size)).abs()
    spread = (-distance.double() / 4).softmax(-1)
    return functional.normalize(counts + counts @ spread * 8 / len(values), p=1, dim=0)


def _batch_by_length(lengths: Tensor, batch_count: int) -> Iterator[Tensor]:
    """Return one epoch's index batches in random order, each with melodies of similar length."""
    groups = (lengths * (1 + 0.3 * torch.rand(len(lengths)))).argsort().tensor_split(batch_count)
    return (groups[index] for index in torch.randperm(batch_count).tolist())
