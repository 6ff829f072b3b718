"""Scores streams of unlike lengths side by side, into columns that are in the table's order."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.devices import check_room, free_bytes, model_bytes, open_engine
from colonnade.kernels.shape import ModelShape
from colonnade.kernels.threads import core_count
from colonnade.service.detect.pool import StreamPool, fills_a_gpu, state_bytes
from colonnade.service.tables.columns import Roles, Rows
from colonnade.service.tables.grouping import PADDING, Groups, gather, group_rows
from colonnade.service.tables.results import Results
from colonnade.service.types.points import NO_TIME, Fields, Points
from colonnade.service.types.settings import Settings

_GPU_STREAMS, _STREAMS_A_CORE = 32_768, 64
# A GPU overlaps its copies with its work within a call, so calls there are few and large.
_GPU_CELLS, _HOST_CELLS = 1 << 27, 1 << 21
_BYTES_A_CELL = 72  # A row's number, a time, a value and their results.
_LEAST_FILL = 0.75  # Of a rectangle. The rest is padding.


def order_rows(rows: Rows, roles: Roles) -> Groups:
    """Values break ties, by their names, so that no order of rows or columns changes a result."""
    by_name = sorted(range(len(roles.values)), key=lambda field: str(roles.values[field]))
    return group_rows(rows, [] if roles.time is None else by_name)


def open_pool(shape: ModelShape, device: str, streams: int, roles: Roles) -> StreamPool:
    engine = open_engine(shape, device, streams * len(roles.values))
    return StreamPool(engine, streams, resident=fills_a_gpu(streams))


def score_rows(
    rows: Rows, roles: Roles, settings: Settings, shape: ModelShape, device: str
) -> Results:
    """Every stream starts anew, and a wave of them at a time has models."""
    groups, results = order_rows(rows, roles), Results(len(rows.streams), roles)
    if not len(streams := groups.longest_first()):
        return results
    check_room(shape, device, len(roles.values))
    useful = _GPU_STREAMS if device == "cuda" else _STREAMS_A_CORE * core_count()
    stream_bytes = (model_bytes(shape, device) + state_bytes()) * len(roles.values)
    fitting = free_bytes(device) // 2 // stream_bytes
    waves = np.array_split(streams, -(-len(streams) // max(min(useful, fitting), 1)))
    pool = open_pool(shape, device, len(waves[0]), roles)
    try:
        for wave in waves:
            slots = np.arange(len(wave), dtype=np.int32)
            pool.open_many(slots, settings)
            score_groups(pool, device, slots, groups.take(wave), rows, results)
    finally:
        pool.close()
    return results


def score_groups(
    pool: StreamPool,
    device: str,
    slots: NDArray[np.int32],
    groups: Groups,
    rows: Rows,
    results: Results,
) -> None:
    """`groups` has a stream for each slot, longest first."""
    roles, cells = results.roles, _HOST_CELLS // len(rows.values)
    if device == "cuda" and not roles.has_fields:
        cells = min(_GPU_CELLS, free_bytes("cpu") // 2 // _BYTES_A_CELL)
    for streams, first, stop in _rectangles(groups.counts, cells):
        places = groups.take(slice(streams)).rectangle(first, stop)
        if roles.has_fields:
            counts = np.minimum(groups.counts[:streams], stop) - first
            places = places.T[places.T != PADDING]
            matrix = rows.values[:, places].T
            fields = Fields.from_matrix(list(map(str, roles.values)), matrix, rows.kinds)
            offsets, plain = np.append(0, np.cumsum(counts)), np.full(len(places), np.nan)
            scores = pool.score(Points(slots[:streams], offsets, rows.times[places], plain, fields))
            assert scores.contributions is not None
            results.contributions[:, places] = scores.contributions.reshape(matrix.shape).T
        else:  # Padding is a missing value, which leaves a stream as it was.
            times = gather(rows.times, places, NO_TIME)
            scores = pool.score_table(
                slots[:streams], times, gather(rows.values[0], places, np.nan)
            )
        results.put(scores, places)


def _rectangles(counts: NDArray[np.int64], most_cells: int) -> Iterator[tuple[int, int, int]]:
    """Covers streams that come longest first: so many of them, from one point to another."""
    first = 0
    while streams := int(np.count_nonzero(counts > first)):
        heights = counts[:streams][::-1] - first
        # The points that a rectangle would hold, if it ended where each stream does.
        points = np.cumsum(heights) + heights * np.arange(streams)[::-1]
        height = heights[points >= _LEAST_FILL * streams * heights][-1]
        stop = first + int(min(height, max(most_cells // streams, 1)))
        yield streams, first, stop
        first = stop
