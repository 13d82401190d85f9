"""Measure training speed on a GPU with the real loader, as a share of the card's matmul rate.

    mf tokenize lakh-songs.zip --metadata lakh-splits.csv -o lakh
    python tests/benchmarks/gpu_training.py lakh tiny small base

The first command can run on another machine: reading its dataset needs none of mido, pretty_midi
and datasets. FLOP are counted as 6 for each weight of a linear layer, plus causal attention.
"""

import argparse
import json
import time
from itertools import islice

import torch

from midifaithful.training.devices import ProcessGroup, choose_device
from midifaithful.training.loss_totals import COUNT
from midifaithful.training.settings import PRESETS, complete_settings
from midifaithful.training.trainer import Trainer, create_model
from midifaithful.training.training_data import open_training_data

WARMUP_STEPS = 40
"""Enough to compile, to capture the CUDA graph, and to drain the loader's prefetched batches."""


def measure_seconds(work, device):
    """Return the wall time of `work()`, including the kernels that it queues on `device`."""
    synchronize = getattr(torch, device.type).synchronize
    synchronize()
    start_time = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - start_time


def measure_matmul_flops(device):
    """Return the FLOP/s of large bf16 matrix products."""
    size = 8192 if device.type == "cuda" else 1024
    matrix = torch.randn(size, size, device=device, dtype=torch.bfloat16)

    def multiply_matrices():
        for _ in range(50):
            matrix @ matrix

    multiply_matrices()
    return 50 * 2 * size**3 / measure_seconds(multiply_matrices, device)


def measure_training_speed(data, device, preset, seconds, is_compiled):
    """Return events/s and FLOP/s. On CUDA, a host synchronization in a step is an error."""
    options = {"preset": preset, "view": data.view, "controls": data.view == "bars"}
    settings = complete_settings(options | {"compile": is_compiled}, device, data.event_count)
    trainer = Trainer(create_model(settings, data), settings, data, ProcessGroup(device))
    updates = trainer.iter_steps(0, 0, lambda step: 0.1)
    list(islice(updates, 5))
    warmup_seconds = measure_seconds(lambda: list(islice(updates, WARMUP_STEPS)), device)
    trainer.pop_loss_totals()

    def run_steps():
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("error")
        list(islice(updates, int(WARMUP_STEPS * seconds / warmup_seconds) + 1))
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")

    elapsed_seconds = measure_seconds(run_steps, device)
    speed = trainer.pop_loss_totals()[COUNT] / elapsed_seconds
    layers = (layer for layer in trainer.model.modules() if isinstance(layer, torch.nn.Linear))
    weights = sum(layer.weight.numel() for layer in layers)
    causal_attention = settings.layers * settings.context * settings.width
    return speed, speed / data.events_per_position * 6 * (weights + causal_attention)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("presets", nargs="+", choices=PRESETS)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=4, help="timed for each preset")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction)
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    peak_flops = measure_matmul_flops(device)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    print(json.dumps({"device": name, "matmul_tflops": round(peak_flops / 1e12, 1)}), flush=True)
    views = {preset: PRESETS[preset].get("view", "bars") for preset in arguments.presets}
    data = {view: open_training_data(arguments.dataset, view) for view in set(views.values())}
    for preset, view in views.items():
        speed, flops = measure_training_speed(
            data[view], device, preset, arguments.seconds, arguments.compile
        )
        share = round(flops / peak_flops, 3)
        figures = {"preset": preset, "events_per_second": round(speed), "matmul_share": share}
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
