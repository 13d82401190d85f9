"""Maat's Appendix B.4: one variational autoencoder under three pixel distributions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn.functional import cross_entropy, logsigmoid

from ..distributions.activations import compute_clamped_exp
from ..distributions.base import choose_at_random
from ..distributions.heads import make_contin, make_weibull
from ..errors import DatasetError, SettingsError
from ..io.output_files import StrPath
from ..io.progress import ProgressCallback
from ..render.figure import create_figure
from ..training.loop import make_warmup_cosine_schedule, read_finite_loss, train_steps
from .shuffling import iter_shuffled_batches, seed_torch

DECODERS = ("contin", "gumbel-softmax", "dweibull")
WHITE = 255
LATENT_COUNT = 16
HIDDEN_UNITS = 256
# The decoder's outputs per pixel. One shared layer maps them to distribution parameters.
PIXEL_FEATURES = 4
BATCH_SIZE = 32
LEARNING_RATE = 2e-3
SAMPLE_COUNT = 24
MIN_IMAGE_COUNT = 10


@dataclass(frozen=True)
class Result:
    """The negative evidence lower bound on the test images, as two terms in bits per pixel."""

    decoder: str
    reconstruction: float
    divergence: float
    samples: Tensor

    def to_dict(self) -> dict[str, str | float]:
        """Return the metrics. `bits_per_pixel` is an upper bound on the code length."""
        return {
            "decoder": self.decoder,
            "bits_per_pixel": self.reconstruction + self.divergence,
            "reconstruction": self.reconstruction,
            "divergence": self.divergence,
        }


class GumbelSoftmax:
    """A categorical distribution over the 256 grey levels: Gumbel-softmax at temperature 0.

    Only that limit assigns a probability to a grey level. Black or not is predicted first, so four
    pixels in five skip the softmax over the other 255 levels.
    """

    def __init__(self, features: Tensor, level_layer: nn.Module) -> None:
        self.features = features
        self.level_layer = level_layer
        self.nonzero_logit = features[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        is_nonzero = value > 0
        losses = cross_entropy(
            self.level_layer(self.features[is_nonzero]), value[is_nonzero] - 1, reduction="none"
        )
        log_prob = logsigmoid(torch.where(is_nonzero, self.nonzero_logit, -self.nonzero_logit))
        return log_prob.index_put((is_nonzero,), -losses, accumulate=True)

    def sample(self) -> Tensor:
        is_nonzero = self.nonzero_logit.sigmoid().bernoulli().long()
        return is_nonzero * (1 + choose_at_random(self.level_layer(self.features)))


class Autoencoder(nn.Module):
    """A variational autoencoder with normal latents and the pixel distribution `decoder`."""

    def __init__(self, decoder: str, train: Tensor) -> None:
        super().__init__()
        self.decoder = decoder
        pixel_count = train.shape[1]
        self.encode = _make_perceptron(pixel_count, 2 * LATENT_COUNT)
        self.decode = _make_perceptron(LATENT_COUNT, pixel_count * PIXEL_FEATURES)
        initial_bias = {
            "contin": torch.tensor([-2.0, 3.0]),
            "dweibull": torch.tensor([0.0, -1.0]),
            "gumbel-softmax": (train.flatten().bincount(minlength=WHITE + 1)[1:] + 1).log(),
        }[decoder]
        self.pixel = nn.Linear(PIXEL_FEATURES, len(initial_bias))
        self.pixel.bias = nn.Parameter(initial_bias)

    def predict_pixels(self, latents: Tensor) -> Distribution | GumbelSoftmax:
        """Return the distribution of every pixel, of batch shape (images, pixels)."""
        features = self.decode(latents).unflatten(-1, (-1, PIXEL_FEATURES))
        if self.decoder == "gumbel-softmax":
            return GumbelSoftmax(features, self.pixel)
        level, spread = self.pixel(features).unbind(-1)
        if self.decoder == "contin":
            return make_contin(WHITE * level.sigmoid(), spread, high=WHITE)
        return make_weibull(compute_clamped_exp(level), spread)

    def forward(self, images: Tensor) -> Tensor:
        """Return each image's reconstruction loss and KL divergence, (N, 2), in bits per pixel."""
        mean, log_variance = self.encode(images / WHITE).chunk(2, dim=-1)
        latents = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        reconstruction = -self.predict_pixels(latents).log_prob(images.long()).sum(-1)
        divergence = (mean**2 + log_variance.exp() - 1 - log_variance).sum(-1) / 2
        return torch.stack([reconstruction, divergence], dim=-1) / (images.shape[1] * math.log(2))


def run_study(
    images: np.ndarray,
    decoders: Sequence[str] = DECODERS,
    *,
    steps: int,
    seed: int = 0,
    report: ProgressCallback | None = None,
) -> list[Result]:
    """Train on 90% of the uint8 `images` (N, height, width), and evaluate on the rest."""
    for decoder in set(decoders) - set(DECODERS):
        raise SettingsError(f"no decoder {decoder!r}; choose from {', '.join(DECODERS)}")
    if len(images) < MIN_IMAGE_COUNT:
        raise DatasetError(f"the study needs at least {MIN_IMAGE_COUNT} images, not {len(images)}")
    shuffled = torch.from_numpy(np.random.default_rng(seed).permutation(images)).flatten(1)
    test, train = shuffled.tensor_split([len(images) // 10])
    results: list[Result] = []

    def report_step(step: int) -> None:
        if report:
            report(len(results) * steps + step, len(decoders) * steps, decoders[len(results)])

    for decoder in decoders:
        with seed_torch(seed):
            model = _train_autoencoder(decoder, train, steps, report_step)
            with torch.no_grad():
                losses = torch.cat([model(batch) for batch in test.split(BATCH_SIZE)])
                reconstruction, divergence = losses.mean(0).tolist()
                samples = (
                    model.predict_pixels(torch.randn(SAMPLE_COUNT, LATENT_COUNT))
                    .sample()
                    .clamp(max=WHITE)
                )
        samples = samples.view(SAMPLE_COUNT, *images.shape[1:])
        results.append(Result(decoder, reconstruction, divergence, samples))
    return results


def save_samples(results: Sequence[Result], path: StrPath, force: bool = False) -> None:
    """Save an image with two rows of samples from each decoder."""
    with create_figure(path, size=(8, 1.7 * len(results)), force=force) as figure:
        for panel, result in enumerate(results, 1):
            mosaic = torch.cat([torch.cat(list(row), dim=1) for row in result.samples.chunk(2)])
            axes = figure.add_subplot(len(results), 1, panel, title=result.decoder)
            axes.imshow(mosaic.numpy(), cmap="gray", vmin=0, vmax=WHITE, interpolation="nearest")
            axes.set_axis_off()


def _train_autoencoder(
    decoder: str, train: Tensor, steps: int, report_step: Callable[[int], None]
) -> Autoencoder:
    """Train an autoencoder on `train` (N, pixels), calling `report_step` after each step."""
    model = Autoencoder(decoder, train)
    for step in train_steps(
        model,
        islice(iter_shuffled_batches(len(train), BATCH_SIZE), steps),
        lambda index: model(train[index]).sum(-1).mean(),
        [torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)],
        schedule=make_warmup_cosine_schedule(steps),
        max_gradient_norm=1,
    ):
        read_finite_loss(step)
        report_step(step.number)
    return model


def _make_perceptron(in_features: int, out_features: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(in_features, HIDDEN_UNITS), nn.ReLU(), nn.Linear(HIDDEN_UNITS, out_features)
    )
