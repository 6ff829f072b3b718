"""Recall's part of `bench kernel`: by itself, on a GPU and on one core beside STUMPY."""

import sys
import time
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import pairwise
from statistics import median

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.devices import free_bytes
from colonnade.service.bench.kernel.figures import Figure
from colonnade.service.detect.recall.batch import search_runs
from colonnade.service.detect.recall.gpu import search_on_device
from colonnade.service.detect.recall.memory import BLOCK, FOUND, LAG, LENGTH, RECALL, SCALES, SLOTS
from colonnade.service.types.points import Points

STREAMS = 16_384
LIVE_STREAMS, LIVE_POINTS = 16_384, 18  # Their memories are too many for a processor's caches.
RUNS = 3
NO_STUMPY = "STUMPY is not installed; `pip install stumpy` adds it to the comparison."
_POINTS_TO_FILL = (SLOTS[-1] + 2) * BLOCK * SCALES[-1]


def on_gpu(points: Points, most_streams: int | None) -> Iterator[Figure]:
    import cupy

    for what, start, values in _loads(points):
        files, steps = values.shape
        room = free_bytes("cuda") // 2 // (steps * (FOUND.itemsize + 9) + RECALL.itemsize)
        streams = max(min(most_streams or STREAMS, STREAMS, room), 1)
        records = cupy.arange(streams, dtype=np.int64)
        sources = records % files
        table, is_joined = cupy.asarray(values)[sources], cupy.ones((streams, steps), np.bool_)
        bounds = cupy.asarray(np.r_[0:steps:LAG, steps][:, None] + np.arange(streams) * steps)
        found = cupy.zeros((streams, steps * FOUND.itemsize), np.uint8)
        began, ended, seconds = cupy.cuda.Event(), cupy.cuda.Event(), []
        for _ in range(RUNS + 1):  # The first compiles.
            memories = cupy.asarray(start.view(np.uint8).reshape(files, -1))[sources]
            by_point = table.data.ptr, is_joined.data.ptr, found.data.ptr
            began.record()
            for begins, ends in pairwise(bounds):
                by_stream = records.data.ptr, begins.data.ptr, ends.data.ptr
                search_on_device(memories.data.ptr, RECALL.itemsize, streams, *by_stream, *by_point)
            ended.record()
            ended.synchronize()
            seconds.append(cupy.cuda.get_elapsed_time(began, ended) / 1e3)
        wanted = cupy.asarray(_search(start.copy(), values)[0].view(np.uint8).reshape(files, -1))
        if not all((found[file::files] == wanted[file]).all() for file in range(files)):
            raise RuntimeError("recall on the GPU differs from the CPU's")
        rate = table.size / median(seconds[1:])
        del table, is_joined, found, memories
        cupy.get_default_memory_pool().free_all_blocks()
        yield Figure("recall", what, streams, rate, "equal to the CPU's")


def on_one_core(points: Points) -> Iterator[Figure]:
    """In CPU time."""
    size, loads = f"{len(SCALES)} time scales in {RECALL.itemsize / 1e3:.1f} kB", _loads(points)
    for what, start, values in loads:
        seconds = median(_search(start.copy(), values)[1] for _ in range(RUNS))
        yield Figure("recall-core", what, 1, values.size / seconds, size)
    _, start, values = loads[-1]
    sources = np.arange(LIVE_STREAMS) % len(start)
    memories = start[sources]
    seconds = sum(_search(memories, values[sources, row, None])[1] for row in range(LIVE_POINTS))
    rate = LIVE_STREAMS * LIVE_POINTS / seconds
    yield Figure("recall-core", "the same, a point for each in turn", LIVE_STREAMS, rate)
    if find_spec("stumpy"):
        yield _stumpy(values[0])
    else:
        print(NO_STUMPY, file=sys.stderr)


def _loads(points: Points) -> list[tuple[str, NDArray[np.void], NDArray[np.float64]]]:
    """Each one's name, the memories that it starts from, and its values by stream.

    Noise in full memories is the most work, since the search can skip nothing.
    """
    values = points.values.reshape(len(points.slots), -1)
    new, full, random = *np.zeros((2, len(values)), RECALL), np.random.default_rng(0)
    _search(full, random.normal(size=(len(values), _POINTS_TO_FILL)))
    noise = random.normal(size=values.shape)
    return [("recall, new streams", new, values), ("recall, noise in full memories", full, noise)]


def _search(
    memories: NDArray[np.void], values: NDArray[np.float64]
) -> tuple[NDArray[np.void], float]:
    """What it finds, and the CPU time that it takes."""
    found, is_joined = np.zeros(values.size, FOUND), np.ones(values.size, np.bool_)
    found.view(np.uint8).fill(0)  # Touches the pages.
    offsets = np.arange(len(values) + 1) * values.shape[1]
    start = time.process_time()
    search_runs(memories, offsets, values.ravel(), is_joined, found)
    return found, time.process_time() - start


def _stumpy(values: NDArray[np.float64]) -> Figure:
    """Its streaming matrix profile, with the window, memory and distance of our finest level."""
    import stumpy

    kept = SLOTS[0] * BLOCK
    profile = stumpy.stumpi(values[:kept], LENGTH, egress=True, normalize=False, p=1.0)
    profile.update(values[kept])  # Compiles.
    later = values[kept + 1 :].tolist()
    start = time.process_time()
    for value in later:
        profile.update(value)
    rate = len(later) / (time.process_time() - start)
    size = sum(each.nbytes for each in vars(profile).values() if isinstance(each, np.ndarray))
    what = f"STUMPY, {LENGTH} points against {kept:,}"
    return Figure("recall-core", what, 1, rate, f"1 time scale in {size / 1e3:.0f} kB")
