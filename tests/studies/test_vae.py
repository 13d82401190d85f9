import gzip
import struct

import numpy as np
import pytest
import torch

from midifaithful.studies.images import read_images
from midifaithful.studies.vae import DECODERS, LATENT_COUNT, Autoencoder, run_study

NOISE = np.random.default_rng(0).integers(256, size=(200, 4, 5), dtype=np.uint8)
IDX = struct.pack(">4I", 0x803, *NOISE.shape) + NOISE.tobytes()


@pytest.mark.parametrize("decoder", ["contin", "gumbel-softmax"])
def test_pixel_probabilities_sum_to_one(decoder):
    torch.manual_seed(0)
    pixels = Autoencoder(decoder, torch.tensor([[0, 9, 255]])).predict_pixels(
        torch.randn(LATENT_COUNT).expand(256, -1)
    )
    mass = pixels.log_prob(torch.arange(256)[:, None].expand(-1, 3)).exp().sum(0)
    torch.testing.assert_close(mass, torch.ones(3))


def test_noise_costs_eight_bits_and_patterns_cost_less():
    patterns = (NOISE[:2] > 128)[NOISE[:, 0, 0] % 2].astype(np.uint8) * 255
    assert all(result.to_dict()["bits_per_pixel"] > 7.95 for result in run_study(NOISE, steps=30))
    bounds = [result.to_dict()["bits_per_pixel"] for result in run_study(patterns, steps=100)]
    assert max(bounds) < 7
    # One bit picks the pattern, and only the categorical can peak at both black and white.
    assert 1 / 20 < bounds[DECODERS.index("gumbel-softmax")] < 0.5


def test_the_command_reports_each_bound_and_saves_samples(run_mf, tmp_path):
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(IDX))
    assert np.array_equal(read_images(tmp_path), NOISE)
    png = tmp_path / "sheet.png"
    report = run_mf("study", "vae", tmp_path, "--steps", 2, "--png", png, "--json").json()
    assert tuple(result["decoder"] for result in report["results"]) == DECODERS
    assert png.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels", struct.pack(">2I", 0x801, 20) + bytes(20), "not an IDX file of images"),
        ("short", IDX[:-7], "ends after"),
        ("short.gz", gzip.compress(IDX)[:-99], "ended before"),
        ("huge", struct.pack(">4I", 0x803, 2**31, 28, 28), "over the limit"),
    ],
    ids=["labels", "short", "short gzip", "huge"],
)
def test_invalid_file_error_names_the_file(run_mf, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    result = run_mf("study", "vae", tmp_path / name, "--png", tmp_path / "sheet.png")
    assert result.status == 1
    assert name in result.err
    assert message in result.err
