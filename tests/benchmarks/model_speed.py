"""Notes per second in training and in sampling, for the views `bars` and `full`, interleaved.

python tests/benchmarks/model_speed.py DATASET BARS_RUN FULL_RUN
"""

import sys
import time
from itertools import islice

import numpy as np
import torch

import midifaithful as mf
from midifaithful.training.checkpoint import load_checkpoint
from midifaithful.training.devices import ProcessGroup
from midifaithful.training.loss_totals import COUNT
from midifaithful.training.trainer import Trainer
from midifaithful.training.training_data import open_training_data

ROUND_COUNT = 5
STEPS_PER_ROUND = 8


def make_training_workload(dataset, run):
    """Return a function that trains for one round and returns the number of notes processed."""
    checkpoint = load_checkpoint(run)
    data = open_training_data(dataset, checkpoint.settings.view)
    processes = ProcessGroup(torch.device("cpu"))
    trainer = Trainer(checkpoint.model, checkpoint.settings, data, processes)
    steps = trainer.iter_steps(0, 0, lambda step: 0.01)

    def run_round(_round_index):
        list(islice(steps, STEPS_PER_ROUND))
        return trainer.pop_loss_totals()[COUNT] * data.train.notes / data.train.events

    return run_round


def make_sampling_workload(dataset, run, sample_count):
    """Return a function that continues one song and returns the number of notes generated."""
    model = mf.load_model(run)
    records = mf.open_corpus(dataset).split("validation").records()
    songs = [record.tokens for record in islice(records, 0, None, 9)]

    def run_round(round_index):
        pieces = model.generate(
            prompt=songs[round_index], prompt_seconds=30, events=800, samples=sample_count
        )
        return sum(piece.is_new[piece.notes().row].sum() for piece in pieces)

    return run_round


def compare_speeds(name, workloads):
    """Print the notes per second of the `bars` and `full` workloads, after one warmup round."""
    note_counts = np.zeros(len(workloads))
    seconds = np.zeros(len(workloads))
    for run_round in workloads:
        run_round(0)
    for round_index in range(1, ROUND_COUNT + 1):
        for index, run_round in enumerate(workloads):
            start_time = time.perf_counter()
            note_counts[index] += run_round(round_index)
            seconds[index] += time.perf_counter() - start_time
    bars, full = note_counts / seconds
    print(
        f"{name}: {bars:,.0f} notes per second against {full:,.0f}: {bars / full:.2f} times",
        flush=True,
    )


def main(dataset, *runs):
    for sample_count in (1, 16):
        workloads = [make_sampling_workload(dataset, run, sample_count) for run in runs]
        compare_speeds(f"sampling {sample_count}", workloads)
    compare_speeds("training", [make_training_workload(dataset, run) for run in runs])


if __name__ == "__main__":
    main(*sys.argv[1:])
