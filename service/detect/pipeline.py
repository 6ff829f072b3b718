"""One batch's way through encoding, the engine and judging."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.cpu.engine import CpuEngine
from colonnade.kernels.engine import Engine
from colonnade.service.detect.batch import BatchScoring
from colonnade.service.types.points import Points, Scores

# A chunk needs enough streams to fill a GPU, and enough points to be worth a launch.
CHUNK_STREAMS = 1024
CHUNK_POINTS = 1 << 19
# A smaller batch still gains from a few chunks, where the host would otherwise wait for the engine.
SMALL_CHUNKS, SMALL_CHUNK_STREAMS, SMALL_CHUNK_POINTS = 4, 512, 1 << 17
# A block of a table, which bounds the memory that scoring it takes.
BLOCK_STREAMS = 4096
BLOCK_POINTS = 1 << 21


def run(engine: Engine, scoring: BatchScoring, streams: int) -> Scores:
    chunks = min(streams // CHUNK_STREAMS, scoring.steps // CHUNK_POINTS)
    if not isinstance(engine, CpuEngine):
        small = min(streams // SMALL_CHUNK_STREAMS, scoring.steps // SMALL_CHUNK_POINTS)
        chunks = max(chunks, min(small, SMALL_CHUNKS))
    if chunks > 1:
        _run_overlapped(engine, scoring, [streams * chunk // chunks for chunk in range(chunks + 1)])
    elif scoring.steps:
        scoring.judge(0, streams, engine.run(scoring.encode(0, streams)).raw_score)
    return scoring.scores()


def run_in_blocks(
    score: Callable[[Points], Scores],
    slots: NDArray[np.int32],
    timestamps: NDArray[np.int64],
    values: NDArray[Any],
    out: Scores,
) -> None:
    """Score arrays of points × streams on the host, into `out` of the same shape."""
    width = min(len(slots), BLOCK_STREAMS)
    height = BLOCK_POINTS // width
    for stream, row in product(range(0, len(slots), width), range(0, len(values), height)):
        block = np.s_[row : row + height, stream : stream + width]
        rows, streams = values[block].shape
        offsets, numbers = np.arange(streams + 1) * rows, values[block].T.astype(np.float64, "C")
        times = timestamps[block].T.flatten()
        scores = score(Points(slots[block[1]], offsets, times, numbers.ravel()))
        for name, column in vars(scores).items():
            if column is not None:
                getattr(out, name)[block] = column.reshape(streams, rows).T


def _run_overlapped(engine: Engine, scoring: BatchScoring, edges: list[int]) -> None:
    """While the engine has one chunk, the next is encoded and the last is judged."""
    chunks = list(pairwise(edges))
    with ThreadPoolExecutor(2, thread_name_prefix="colonnade-score") as helpers:
        encoding, judging = helpers.submit(scoring.encode, *chunks[0]), []
        for following, chunk in enumerate(chunks, 1):
            batch = encoding.result()
            if following < len(chunks):
                encoding = helpers.submit(scoring.encode, *chunks[following])
            judging.append(helpers.submit(scoring.judge, *chunk, engine.run(batch).raw_score))
        for future in judging:
            future.result()
