"""Spreads the streams of a batch over the CPU's cores."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.cgroup import allowed_cores

# Streams differ in cost and cores in speed, so each core takes many short runs to finish together.
RUNS_PER_CORE = 16
_THREAD_BYTES = 2 << 20  # About the least that is worth copying on a thread of its own.
_quotas = [allowed_cores()]


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return int(min(len(os.sched_getaffinity(0)), *_quotas))
    return int(min(os.cpu_count() or 1, *_quotas))


@contextmanager
def at_most_cores(cores: int) -> Iterator[None]:
    """For a process that a scheduler has given a share of the machine."""
    _quotas.append(cores)
    try:
        yield
    finally:
        _quotas.remove(cores)


@cache
def _executor(process: int) -> ThreadPoolExecutor:
    """Keyed on the process, since a fork does not inherit threads."""
    return ThreadPoolExecutor(core_count(), thread_name_prefix="colonnade-cpu")


def across_streams(
    work: Callable[[int, int], None], offsets: NDArray[np.int64], least_points: int
) -> None:
    """Call `work(first, stop)` on runs of streams that together cover the batch.

    `work` must release the GIL. A run holds about `least_points` points or more, so that small
    batches stay on the calling thread.
    """
    edges, threads = cut_runs(offsets, least_points)
    waiting = deque(pairwise(edges))

    def take_runs() -> None:
        try:
            while True:
                try:
                    run = waiting.popleft()
                except IndexError:
                    return
                work(*run)
        finally:
            waiting.clear()

    on_threads(take_runs, threads)


def cut_runs(
    offsets: NDArray[np.int64], least_points: int, cores: int | None = None
) -> tuple[list[int], int]:
    """The streams at which runs begin and end, and the number of threads that they are worth."""
    streams, points = len(offsets) - 1, int(offsets[-1])
    runs = min(streams, points // least_points)
    cores = 1 if runs <= 1 else cores or core_count()
    if cores == 1:
        return [0, streams], 1
    runs = min(runs, cores * RUNS_PER_CORE)
    cuts = np.searchsorted(offsets, np.arange(1, runs) * points // runs)
    return sorted({0, streams, *cuts.tolist()}), min(runs, cores)


def on_threads(work: Callable[[], None], threads: int) -> None:
    """The caller is one of them. Those that have not begun when its call ends are left out."""
    if threads == 1:
        return work()
    helpers = [_executor(os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


def copy_array(source: NDArray[Any], target: NDArray[Any]) -> None:
    """Threads share a large one by its first axis."""
    if source.nbytes < 2 * _THREAD_BYTES:
        target[...] = source
        return
    edges = np.linspace(0, len(source), source.nbytes // _THREAD_BYTES + 1, dtype=np.int64)

    def copy(first: int, stop: int) -> None:
        target[edges[first] : edges[stop]] = source[edges[first] : edges[stop]]

    across_streams(copy, edges, 1)
