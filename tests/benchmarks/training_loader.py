"""The speed of the training loader: windows, augmentation, controls and features.

python tests/benchmarks/training_loader.py SRC [--view bars] [--batch-size 64]

The rate of one thread is per second of CPU time, so it holds on a busy machine. The estimates for
more threads follow from the share of that time outside the kernels, all of which is taken to hold
the GIL. The rates by the wall clock need as many idle cores as threads.
"""

import argparse
import sys
import time
from contextlib import ExitStack
from unittest.mock import patch

from numba.core.dispatcher import Dispatcher

from midifaithful.corpus.loader import WindowDataset
from midifaithful.corpus.packing import PackedSplit
from midifaithful.corpus.parallel import map_prefetched
from midifaithful.corpus.store import open_corpus
from midifaithful.tokens.transforms import Augmentation
from midifaithful.training.source import Inputs

CONTEXT = 512
WINDOW_COUNT = 2560


def measure_position_rate(batches, clock):
    """Return the positions per second of `clock` that the lazy iterator `batches` yields."""
    start_time = clock()
    position_count = sum(int(inputs.scored.sum()) for inputs in batches)
    return position_count / (clock() - start_time)


def measure_gil_share(batches):
    """Return the share of the CPU time for `batches` that is spent outside compiled kernels."""
    kernel_seconds = 0.0

    def time_kernel(kernel):
        def run_kernel(*arguments):
            nonlocal kernel_seconds
            start_time = time.thread_time()
            result = kernel(*arguments)
            kernel_seconds += time.thread_time() - start_time
            return result

        return run_kernel

    modules = [module for name, module in sys.modules.items() if name.startswith("midifaithful.")]
    with ExitStack() as patches:
        for module in modules:
            for name, value in list(vars(module).items()):
                if isinstance(value, Dispatcher):
                    patches.enter_context(patch.object(module, name, time_kernel(value)))
        start_time = time.thread_time()
        for _ in batches:
            pass
        return 1 - kernel_seconds / (time.thread_time() - start_time)


def estimate_speedup(gil_share, thread_count):
    """Return the speedup of threads that queue for one lock, by mean value analysis."""
    queue_length = 0.0
    for count in range(1, thread_count + 1):
        lock_time = gil_share * (1 + queue_length)
        speedup = count / (1 - gil_share + lock_time)
        queue_length = speedup * lock_time
    return speedup


def main(src, view, batch_size):
    packed = PackedSplit(open_corpus(src).split("train"), view, has_controls=True)
    windows = WindowDataset(
        packed, length=CONTEXT, batch_size=batch_size, augmentation=Augmentation(), fills=True
    )

    def make_inputs(index):
        return Inputs.of(windows.batch(index), view)

    byte_count = sum(tensor.nbytes for tensor in make_inputs(0))  # Also loads the kernels.
    print(f"{byte_count / (batch_size * CONTEXT):,.0f} bytes per position")
    indexes = range(max(WINDOW_COUNT // batch_size, 1))
    rate = measure_position_rate(map(make_inputs, indexes), time.process_time)
    print(f"1 thread: {rate:,.0f} positions per CPU second")
    gil_share = measure_gil_share(map(make_inputs, indexes))
    print(f"{gil_share:.1%} of that time is outside the kernels")
    for thread_count in (2, 12):
        speedup = estimate_speedup(gil_share, thread_count)
        print(f"{thread_count} threads, estimated: {rate * speedup:,.0f} ({speedup:.2f} times)")
    for thread_count in (1, 2):
        batches = map_prefetched(make_inputs, indexes, thread_count)
        wall_rate = measure_position_rate(batches, time.perf_counter)
        print(f"pool of {thread_count}: {wall_rate:,.0f} positions per second by the wall clock")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("src")
    parser.add_argument("--view", default="bars")
    parser.add_argument("--batch-size", type=int, default=64)
    main(**vars(parser.parse_args()))
