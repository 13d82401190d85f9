"""Compares the chained head with a softmax at predicting piano ticks from the previous 13 rows.

python tests/benchmarks/chained_head.py MAESTRO_DIRECTORY
"""

import math
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

import midifaithful as mf
from midifaithful.distributions import make_head
from midifaithful.tokens.row_columns import DELTA_TICKS
from midifaithful.tokens.views import apply_view
from midifaithful.training.loop import make_warmup_cosine_schedule, train_steps

WIDTH, STEPS, CLASS_COUNT = 128, 1000, 1024


class Softmax(nn.Linear):
    """A softmax head, initialized to the targets' histogram like the chained head."""

    def __init__(self, targets):
        super().__init__(WIDTH, CLASS_COUNT)
        nn.init.zeros_(self.weight)
        self.bias = nn.Parameter((targets.bincount(minlength=CLASS_COUNT) + 0.3).log())

    def forward(self, hidden):
        return Categorical(logits=super().forward(hidden), validate_args=False)


def read_rows(files):
    stacks = [apply_view(mf.tokenize(file), "notes").stack() for file in files]
    return torch.from_numpy(np.concatenate(stacks).astype(np.int64))


def sample_examples(rows, count):
    """Return the features and target ticks of `count` random windows of `rows`."""
    ends = torch.randint(13, len(rows), (count,))
    event, pitch, *_, tick = rows[ends[:, None] - torch.arange(14)].float().unbind(-1)
    features = [event * 2 - 1, pitch.diff().abs() / 12, tick[:, 1:].log1p() - 2]
    return torch.cat(features, dim=1), rows[ends, DELTA_TICKS].clamp(max=CLASS_COUNT - 1)


def train_and_evaluate(head, train, test):
    """Train a small network under `head`, and return its bits per tick on `test`."""
    torch.manual_seed(0)
    layers = nn.Linear(test[0].shape[1], WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH)
    model = nn.Sequential(*layers, nn.LayerNorm(WIDTH), head)

    def compute_bits(batch):
        features, ticks = batch
        return -model(features).log_prob(ticks).mean() / math.log(2)

    batches = (sample_examples(train, 512) for _ in range(STEPS))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in train_steps(
        model,
        batches,
        compute_bits,
        [optimizer],
        schedule=make_warmup_cosine_schedule(STEPS),
        max_gradient_norm=1,
    ):
        pass
    return compute_bits(test).item()


def measure_milliseconds(action):
    """Return the mean CPU time of `action` over 50 calls."""
    started = time.process_time()
    for _ in range(50):
        action()
    return (time.process_time() - started) * 20


def report_head(name, head, train, test):
    bits = train_and_evaluate(head, train, test)
    hidden, ticks = torch.randn(4096, WIDTH, requires_grad=True), test[1][:4096]
    step_ms = measure_milliseconds(lambda: head(hidden).log_prob(ticks).mean().backward())
    with torch.no_grad():
        sample_ms = measure_milliseconds(lambda: head(hidden[0]).sample())
    print(f"{name}: {bits:.3f} bits, {step_ms:.1f} ms for 4,096 rows, {sample_ms:.2f} ms a sample")


torch.set_num_threads(1)
torch.manual_seed(0)
files = sorted(Path(sys.argv[1]).rglob("*.midi"))
train, test = read_rows(files[::16]), sample_examples(read_rows(files[7::48]), 30_000)
targets = sample_examples(train, 50_000)[1]
report_head("softmax", Softmax(targets), train, test)
report_head("chained", make_head("chained", WIDTH, targets=targets), train, test)
