"""Sorts a table's rows by stream and time, and takes cells in that order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit
from colonnade.kernels.threads import across_streams, core_count
from colonnade.service.tables.columns import Rows

PADDING = -1  # Stands for a row, after the end of a stream that is shorter than others.
_LEAST_ROWS = 1 << 15  # What is worth a thread.
_TILE_STREAMS = 64
_MOST_IN_A_BUCKET = 32

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Groups:
    """Stream `s` has the rows `order[starts[s] : starts[s] + counts[s]]`, from first to last."""

    order: Numbers
    starts: Numbers
    counts: Numbers

    def take(self, streams: NDArray[np.intp] | slice) -> "Groups":
        return Groups(self.order, self.starts[streams], self.counts[streams])

    def longest_first(self) -> NDArray[np.intp]:
        """The streams that have rows."""
        return np.argsort(-self.counts, kind="stable")[: np.count_nonzero(self.counts)]

    def rectangle(self, first: int, stop: int) -> Numbers:
        """The row of each stream's points `first` to `stop`, as points × streams."""
        rows = np.empty((stop - first, len(self.starts)), np.int64)
        starts, counts = self.starts + first, self.counts - first
        across_streams(
            lambda a, b: _transpose(self.order, starts, counts, a, b, rows),
            np.arange(len(starts) + 1) * len(rows),
            _LEAST_ROWS,
        )
        return rows


def group_rows(rows: Rows, tie_breakers: list[int]) -> Groups:
    """A counting sort by stream, and then a sort of each stream by time.

    Rows with equal times go by these fields' values, or without any in the table's order.
    """
    count, streams = len(rows.streams), len(rows.names)
    parts = max(min(core_count(), count // max(streams, _LEAST_ROWS)), 1)
    edges = np.arange(parts + 1) * count // parts
    places = np.zeros((parts, streams), np.int64)

    def each_part(work: Callable[[int, int, Numbers], None]) -> None:
        def run(first: int, stop: int) -> None:
            for part in range(first, stop):
                work(int(edges[part]), int(edges[part + 1]), places[part])

        across_streams(run, np.arange(parts + 1), 1)

    each_part(lambda first, stop, own: _count(rows.streams, first, stop, own))
    counts = places.sum(axis=0)
    offsets = np.concatenate([[0], np.cumsum(counts)])
    places = offsets[:-1] + np.cumsum(places, axis=0) - places
    order, times = (np.empty(offsets[-1], np.int64) for _ in range(2))

    def touch(part: slice) -> None:
        """Each core a part of its own, since random writes would race for each new page."""
        order[part] = times[part] = 0

    across_rows(touch, len(order))
    each_part(lambda a, b, own: _distribute(rows.streams, rows.times, a, b, own, order, times))
    bits, fields = rows.values.view(np.int64), np.array(tie_breakers, np.int64)
    across_streams(
        lambda first, stop: _sort(offsets[first : stop + 1], order, times, bits, fields),
        offsets,
        _LEAST_ROWS,
    )
    return Groups(order, offsets[:-1], counts)


def gather(column: NDArray[Any], rows: Numbers, padding: float) -> NDArray[Any]:
    cells, flat = np.empty(rows.size, column.dtype), rows.ravel()
    blank = column.dtype.type(padding)
    across_rows(lambda part: _gather(column, flat[part], blank, cells[part]), rows.size)
    return cells.reshape(rows.shape)


def across_rows(work: Callable[[slice], None], count: int) -> None:
    edges = np.append(np.arange(0, count, _LEAST_ROWS), count)
    across_streams(lambda first, stop: work(slice(edges[first], edges[stop])), edges, _LEAST_ROWS)


@jit
def _count(streams: NDArray[np.int32], first: int, stop: int, counts: Numbers) -> None:
    for stream in streams[first:stop]:
        if stream >= 0:
            counts[stream] += 1


@jit
def _distribute(
    streams: NDArray[np.int32],
    times: Numbers,
    first: int,
    stop: int,
    places: Numbers,
    order: Numbers,
    grouped_times: Numbers,
) -> None:
    for row in range(first, stop):
        stream = streams[row]
        if stream >= 0:
            place = places[stream]
            order[place], grouped_times[place], places[stream] = row, times[row], place + 1


@jit
def _sort(offsets: Numbers, order: Numbers, times: Numbers, bits: Numbers, fields: Numbers) -> None:
    for stream in range(len(offsets) - 1):
        first, stop = offsets[stream], offsets[stream + 1]
        rows, keys = order[first:stop], times[first:stop]
        _sort_by(keys, rows)
        start = 0
        for end in range(1, len(rows) + 1):
            if end < len(rows) and keys[end] == keys[start]:
                continue
            if end - start > 1:
                for field in fields[::-1]:
                    for place in range(start, end):
                        number = bits[field, rows[place]]  # Flipped, negative floats sort rightly.
                        keys[place] = number ^ (number >> 63 & 0x7FFF_FFFF_FFFF_FFFF)
                    _sort_by(keys[start:end], rows[start:end])
            start = end


@inline
def _sort_by(keys: Numbers, rows: Numbers) -> None:
    """Stable, and in place."""
    for place in range(1, len(keys)):
        if keys[place] < keys[place - 1]:
            moves = _sorting_order(keys)
            old_keys, old_rows = keys.copy(), rows.copy()
            for new in range(len(keys)):
                keys[new], rows[new] = old_keys[moves[new]], old_rows[moves[new]]
            return


@inline
def _sorting_order(keys: Numbers) -> Numbers:
    """A bucket sort where the keys are evenly spread, as times mostly are; else a merge sort."""
    count, lowest = len(keys), float(keys.min())
    scale = (count - 1) / max(float(keys.max()) - lowest, 1.0)
    ends = np.zeros(count + 1, np.int64)
    for key in keys:
        ends[int((key - lowest) * scale) + 1] += 1
    if ends.max() > _MOST_IN_A_BUCKET:
        return np.argsort(keys, kind="mergesort")
    starts = np.cumsum(ends)
    ends, moves = starts.copy(), np.empty(count, np.int64)
    for index in range(count):
        bucket = int((keys[index] - lowest) * scale)
        place = ends[bucket]
        ends[bucket] += 1
        while place > starts[bucket] and keys[moves[place - 1]] > keys[index]:
            moves[place] = moves[place - 1]
            place -= 1
        moves[place] = index
    return moves


@jit
def _transpose(
    order: Numbers, starts: Numbers, counts: Numbers, first: int, stop: int, rows: Numbers
) -> None:
    for tile in range(first, stop, _TILE_STREAMS):
        for point in range(len(rows)):
            for stream in range(tile, min(tile + _TILE_STREAMS, stop)):
                is_there = point < counts[stream]
                rows[point, stream] = order[starts[stream] + point] if is_there else PADDING


@jit
def _gather(column: NDArray[Any], rows: Numbers, padding: Any, cells: NDArray[Any]) -> None:
    for place, row in enumerate(rows):
        cells[place] = column[row] if row >= 0 else padding
