"""Running kernels that release the GIL on several threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from itertools import pairwise
from typing import Any

WORKER_COUNT = min(os.cpu_count() or 1, 4)


def run_row_chunks(kernel: Callable[..., None], row_count: int, *arguments: Any) -> None:
    """Run `kernel(first_row, end_row, *arguments)` over all rows, on several cores."""
    boundaries = [row_count * chunk // WORKER_COUNT for chunk in range(WORKER_COUNT + 1)]
    run_in_parallel(*(partial(kernel, *chunk, *arguments) for chunk in pairwise(boundaries)))


def run_in_parallel(first: Callable[[], Any], *others: Callable[[], Any]) -> list[Any]:
    """Run jobs concurrently and return their results. `first` runs on this thread, and only it may nest this call."""
    futures = [_get_executor(os.getpid()).submit(job) for job in others]
    try:
        return [first(), *(job.result() for job in futures)]
    finally:
        wait(futures)


@cache
def _get_executor(process_id: int) -> ThreadPoolExecutor:
    """Return the shared thread pool. It is keyed by `process_id` because a forked process needs its own."""
    return ThreadPoolExecutor(2 * WORKER_COUNT, "kernels")
