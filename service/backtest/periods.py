"""Turns points that are read in any order into periods of time, each sorted by stream and time."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.service.store.history import LATEST
from colonnade.service.store.rows import Rows, offsets_of, spans
from colonnade.service.types.points import Fields

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Part:
    """Points as they were read. It is quickest if each stream's are together and in order."""

    handles: NDArray[np.int32]
    times: Integers
    values: NDArray[np.float64]
    paused: NDArray[np.bool_]
    rows: Rows | None = None  # The same points, if any of them has fields.

    @classmethod
    def of(cls, handles: NDArray[np.int32], rows: Rows) -> Self:
        # Copies, so that the stored scores beside these columns are freed.
        times, values, paused = (rows.records[n].copy() for n in ("timestamp", "value", "paused"))
        return cls(handles, times, values, paused, rows if len(rows.entries) else None)

    @cached_property
    def earliest(self) -> int:
        return int(self.times.min(initial=LATEST))

    def where(self, chosen: NDArray[np.bool_]) -> "Part":
        if chosen.all():
            return self
        columns = self.handles[chosen], self.times[chosen], self.values[chosen], self.paused[chosen]
        return Part(*columns, self.rows.where(chosen) if self.rows else None)

    def run_starts(self) -> Integers:
        """Where another stream begins, or time goes back."""
        is_break = (self.handles[1:] != self.handles[:-1]) | (self.times[1:] < self.times[:-1])
        return np.append(0, np.flatnonzero(is_break) + 1)


class Arrival(NamedTuple):
    parts: Sequence[Part]
    complete: int  # No point that is still to come is earlier.
    progress: float  # The share of the history that has been read.


@dataclass(frozen=True)
class Period:
    """Stream `handles[i]` has the points from `offsets[i]` to `offsets[i + 1]`, at least one."""

    handles: Integers
    offsets: Integers
    times: Integers
    values: NDArray[np.float64]
    paused: NDArray[np.bool_]
    fields: Fields | None
    end: int  # This and the next are as an `Arrival`'s.
    progress: float

    def of_streams(self, places: Integers) -> "Period":
        """`places` rise. Neighbours are not copied."""
        if len(places) == len(self.handles):
            return self
        starts, stops = self.offsets[places], self.offsets[places + 1]
        if self.fields is None and places[-1] - places[0] == len(places) - 1:
            own = slice(starts[0], stops[-1])
            times, values, paused = self.times[own], self.values[own], self.paused[own]
            columns = self.handles[places], offsets_of(stops - starts), times, values, paused
            return Period(*columns, None, self.end, self.progress)
        return self.take(places, starts, stops - starts)

    def take(self, places: Integers, starts: Integers, counts: Integers) -> "Period":
        """So many rows from `starts[i]` on, of the stream at `places[i]`."""
        taken = self.reordered(spans(starts, counts))
        return replace(taken, handles=self.handles[places], offsets=offsets_of(counts))

    def reordered(self, rows: Integers) -> "Period":
        fields = self.fields.take(rows)[0] if self.fields else None
        return replace(
            self,
            times=self.times[rows],
            values=self.values[rows],
            paused=self.paused[rows],
            fields=fields if fields and len(fields.values) else None,
        )


def in_periods(arrivals: Iterable[Arrival], points: int, threads: Executor) -> Iterator[Period]:
    """A period holds half so many points or more, but for the last, which may have none."""
    waiting: list[Part] = []
    for parts, complete, progress in arrivals:
        waiting += [part for part in parts if len(part.times)]
        due = [part for part in waiting if part.earliest < complete]
        are_ready = list(threads.map(np.less, [part.times for part in due], [complete] * len(due)))
        if progress < 1 and 2 * sum(map(np.count_nonzero, are_ready)) < points:
            continue
        waiting = [part for part in waiting if part.earliest >= complete]
        rests = threads.map(Part.where, due, map(np.logical_not, are_ready))
        waiting += [rest for rest in rests if len(rest.times)]
        yield merged(list(threads.map(Part.where, due, are_ready)), complete, progress, threads)


def merged(parts: Sequence[Part], end: int, progress: float, threads: Executor) -> Period:
    """It sorts runs of points, which are few, and not the points themselves."""
    runs = list(threads.map(_runs, parts))
    handles, firsts, lasts, counts = np.concatenate([np.empty((4, 0), np.int64), *runs], axis=1)
    order = np.lexsort((lasts, firsts, handles))
    edges, targets = offsets_of(counts[order]), np.empty(len(order), np.int64)
    targets[order] = edges[:-1]
    times, values, paused = (np.empty(edges[-1], kind) for kind in (np.int64, np.float64, np.bool_))

    def copy(part: Part, first: int, stop: int) -> tuple[Integers, Rows] | None:
        rows = spans(targets[first:stop], counts[first:stop])
        times[rows], values[rows], paused[rows] = part.times, part.values, part.paused
        return (rows, part.rows) if part.rows else None

    bounds = offsets_of(np.array([each.shape[1] for each in runs], np.int64)).tolist()
    with_fields = list(filter(None, threads.map(copy, parts, bounds, bounds[1:])))
    fields = _fields(with_fields, len(times)) if with_fields else None
    handles, firsts, lasts = handles[order], firsts[order], lasts[order]
    begins = np.diff(handles, prepend=0) != 0
    offsets = np.append(edges[:-1][begins], edges[-1])
    period = Period(handles[begins], offsets, times, values, paused, fields, end, progress)
    overlaps = ~begins[1:] & (firsts[1:] < lasts[:-1])  # As late points make them.
    return _sorted(period, handles[1:][overlaps]) if overlaps.any() else period


def _runs(part: Part) -> Integers:
    """For each run, a column of its stream, its first and last times, and its length."""
    starts = part.run_starts()
    stops = np.append(starts[1:], len(part.times))
    ends = part.times[starts], part.times[stops - 1]
    return np.array([part.handles[starts], *ends, stops - starts], np.int64)


def _fields(placed: list[tuple[Integers, Rows]], length: int) -> Fields | None:
    places = np.concatenate([own for own, _ in placed])
    rows = Rows.join([own for _, own in placed]).take(order := np.argsort(places))
    counts = np.zeros(length, np.int64)
    counts[places[order]] = rows.records["entries"]
    fields = rows.fields()
    return replace(fields, offsets=offsets_of(counts)) if fields else None


def _sorted(period: Period, handles: Integers) -> Period:
    rows = np.arange(len(period.times))
    for place in period.handles.searchsorted(np.unique(handles)).tolist():
        first, stop = period.offsets[place : place + 2]
        rows[first:stop] = first + np.argsort(period.times[first:stop], kind="stable")
    return period.reordered(rows)
