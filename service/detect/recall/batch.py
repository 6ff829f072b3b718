"""Recall by itself over arrays, for benchmarks and for checking the GPU's kernel."""

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.service.detect.recall.search import forget, search
from colonnade.service.detect.records import Record


@jit
def search_runs(
    memories: Record,
    offsets: NDArray[np.int64],
    values: NDArray[np.float64],
    is_joined: NDArray[np.bool_],
    found: Record,
) -> None:
    """Stream `i` has the points from `offsets[i]` up to `offsets[i + 1]`."""
    for stream in range(len(memories)):
        for point in range(offsets[stream], offsets[stream + 1]):
            search(memories[stream], values[point], is_joined[point], found[point])


@jit
def forget_runs(
    memories: Record, offsets: NDArray[np.int64], is_trouble: NDArray[np.bool_]
) -> None:
    """For the points that `search_runs` has just taken, at most LAG of each stream."""
    for stream in range(len(memories)):
        for point in range(offsets[stream], offsets[stream + 1]):
            if is_trouble[point]:
                forget(memories[stream], offsets[stream + 1] - 1 - point)
