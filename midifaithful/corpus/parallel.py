"""Ordered `map` on a thread pool. Threads suffice: zlib, the codec and Parquet release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from ..io.progress import ProgressCallback

_PENDING_JOBS_PER_THREAD = 2


def count_available_cores() -> int:
    """Return the number of cores that this process may run on."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1


def map_parallel[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], report: ProgressCallback | None = None
) -> Iterator[Result]:
    """Yield `function(job)` for each of `jobs` in order, computed with one thread per core."""
    for done_count, result in enumerate(map_prefetched(function, jobs, count_available_cores()), 1):
        if report:
            report(done_count, len(jobs))
        yield result


def map_prefetched[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job], thread_count: int
) -> Iterator[Result]:
    """Yield `function(job)` in order. The number of pending results is bounded; `jobs` is not."""
    pool = ThreadPoolExecutor(thread_count)
    remaining_jobs = iter(jobs)
    try:
        first_jobs = islice(remaining_jobs, _PENDING_JOBS_PER_THREAD * thread_count)
        futures = deque(pool.submit(function, job) for job in first_jobs)
        while futures:
            yield futures.popleft().result()
            futures.extend(pool.submit(function, job) for job in islice(remaining_jobs, 1))
    finally:
        pool.shutdown(cancel_futures=True)
