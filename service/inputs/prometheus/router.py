"""Finds the stream of each series in a request, and leaves out what is dropped or invalid."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import repeat
from threading import Lock
from typing import Any

import numpy as np

from colonnade.service.alerting.rules import Merge, Route, Rules
from colonnade.service.inputs.histograms.buckets import NOT_A_COUNT, HistogramSample, is_count
from colonnade.service.inputs.histograms.routing import (
    Arrivals,
    Bucket,
    Target,
    route_bucket,
    route_whole,
)
from colonnade.service.inputs.prometheus.labelled import (
    MEMBER,
    STALE_MARKER,
    LabelledSamples,
    counter_in,
    digest,
    is_derived,
    labels_in,
)
from colonnade.service.inputs.prometheus.rates import MERGES, NEVER, SERIES, Floats, Series
from colonnade.service.live.ids import UNKNOWN, Ids, IdTable, Integers, distinct_handles
from colonnade.service.store.rows import Index
from colonnade.service.types.brief import all_between, pick
from colonnade.service.types.labels import stream_id

CACHE_BYTES = 256 << 20
UNTIMELY = "its timestamp is in the future, or before 1970; check the sender's clock"

Fault = tuple[str, str]  # A series, and why it is refused.

_DROPPED, _INVALID, _BUCKET = -1, -2, -3  # In place of a stream's handle.
_LEARNED_AT_ONCE = 2000
_SHOWN_BYTES, _TARGET_BYTES = 500, 1500
_HISTOGRAMS_REMEMBERED = 100_000
_NO_RECORD = (0,) * len(SERIES.descr)


@dataclass(frozen=True)
class Samples:
    ids: Ids  # Of their streams, each once.
    streams: Index  # Places in `ids`. This and `blanks` have one for each series kept.
    blanks: Series  # Its record before any sample.
    owners: Integers  # For each sample, an index into those two.
    times: Integers
    values: Floats
    faults: list[Fault]
    refused: int  # This and `dropped` count samples.
    dropped: int
    tally: Counter[str] | None = None  # For a sender that is told what became of its samples.
    starts: Integers | None = None  # As in `LabelledSamples`.
    histograms: Arrivals | None = None  # They go another way, and are in no other field.

    def parts(self, most_streams: int) -> Iterator["Samples"]:
        """At least one. Only the first has the counts."""
        if len(self.ids) <= most_streams:
            yield self
            return
        whole = self
        for first in range(0, len(self.ids), most_streams):
            stop = min(first + most_streams, len(self.ids))
            series = (self.streams >= first) & (self.streams < stop)
            own = series[self.owners]
            yield replace(
                whole,
                ids=self.ids.take(np.arange(first, stop)),
                streams=self.streams[series] - first,
                blanks=self.blanks.compress(series),
                owners=(np.cumsum(series) - 1)[self.owners[own]],
                times=self.times[own],
                values=self.values[own],
                starts=None if self.starts is None else self.starts[own],
            )
            whole = replace(self, refused=0, dropped=0)


class Router:
    """Applies the rules to a series once, not to each of its samples. Any thread may use it."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._known = rules, _Known(rules)
        self._target = lru_cache(_HISTOGRAMS_REMEMBERED)(
            lambda key: route_whole(rules, labels_in(key))
        )

    def sort_out(self, request: LabelledSamples, latest: int) -> Samples:
        """Samples after `latest`, in milliseconds, are refused."""
        if self._known.nbytes > CACHE_BYTES:
            self._known = _Known(self._rules)
        known = self._known
        handles = known.handles_of(request.keys)
        streams = pick(known.streams, handles)
        series, times, values = request.series, request.milliseconds, request.values
        faults, refused = [], 0
        starts, arrivals = request.starts, Arrivals([], [])
        if not (_are_known(streams) and all_between(times, 0, latest)):
            kept = streams > UNKNOWN
            invalid, wanted = streams == _INVALID, kept[series]
            untimely = wanted & ((times < 0) | (times > latest))
            rows = np.flatnonzero((streams == _BUCKET)[series])
            buckets = map(known.buckets.__getitem__, handles[series[rows]].tolist())
            unfit = _take_buckets(buckets, times[rows], values[rows], latest, arrivals)
            refused = int(np.count_nonzero(invalid[series] | untimely)) + len(unfit)
            faults = [known.faults[handle] for handle in handles[invalid].tolist()]
            faults += dict.fromkeys(unfit)
            faults += zip(known.table.ids(streams[np.unique(series[untimely])]), repeat(UNTIMELY))
            taken = wanted & ~untimely
            series, times, values = (
                (np.cumsum(kept) - 1)[series[taken]],
                times[taken],
                values[taken],
            )
            starts = None if starts is None else starts[taken]
            handles, streams = handles[kept], streams[kept]
        if request.histograms:
            unfit = self._take_whole(request.histograms, latest, arrivals)
            faults, refused = [*faults, *dict.fromkeys(unfit)], refused + len(unfit)
        sent = len(request.series) + len(request.histograms) + request.dropped
        dropped = sent - len(series) - len(arrivals) - refused
        _, streams, places = distinct_handles(streams)
        columns = (
            known.table.ids(streams),
            places,
            pick(known.blanks, handles),
            series,
            times,
            values,
        )
        return Samples(*columns, faults, refused, dropped, starts=starts, histograms=arrivals)

    def _take_whole(
        self, histograms: Iterable[HistogramSample], latest: int, arrivals: Arrivals
    ) -> list[Fault]:
        """Adds those that the rules keep, and returns a fault for each that is refused."""
        faults = []
        for key, time, snapshot in histograms:
            try:
                target: Target | None = self._target(key)
            except ValueError as error:
                faults.append((_shown(key), str(error)))
                continue
            if target is None:
                continue
            if isinstance(snapshot, str):
                faults.append((target.series, snapshot))
            elif not 0 <= time <= latest:
                faults.append((target.series, UNTIMELY))
            else:
                arrivals.snapshots.append((target, time, snapshot))
        return faults


def _take_buckets(
    buckets: Iterable[Bucket], times: Integers, counts: Floats, latest: int, arrivals: Arrivals
) -> list[Fault]:
    """As `Router._take_whole`, for the series of classic histograms."""
    faults, stale = [], (counts.view(np.int64) == STALE_MARKER).tolist()
    for bucket, time, count, ends in zip(
        buckets, times.tolist(), counts.tolist(), stale, strict=True
    ):
        if not 0 <= time <= latest:
            faults.append((bucket.target.series, UNTIMELY))
        elif ends or is_count(count):
            arrivals.buckets.append((bucket, time, None if ends else count))
        else:
            faults.append((bucket.target.series, NOT_A_COUNT))
    return faults


def _are_known(handles: Integers) -> bool:
    return all_between(handles, UNKNOWN + 1, sys.maxsize)


def _shown(key: bytes) -> str:
    return (
        b" ".join(key[:_SHOWN_BYTES].split(b"\xff")).partition(b"\xfe")[0].decode(errors="replace")
    )


class _Known:
    """The series seen so far, in arrays by the handle of their key. It only grows."""

    def __init__(self, rules: Rules) -> None:
        self.table = IdTable()  # Of their streams.
        self.streams, self.blanks = np.zeros(1, np.int64), np.zeros(1, SERIES)
        self.faults: dict[int, Fault] = {}
        self.buckets: dict[int, Bucket] = {}
        self._keys, self._rules, self._lock = IdTable(), rules, Lock()

    @property
    def nbytes(self) -> int:
        """Roughly. About half of each array is room to grow."""
        arrays = self._keys.nbytes + self.table.nbytes + self.blanks.nbytes
        return arrays // 2 + _SHOWN_BYTES * len(self.faults) + _TARGET_BYTES * len(self.buckets)

    def handles_of(self, keys: Ids) -> Integers:
        handles = self._keys.find(keys)
        if _are_known(handles):
            return handles
        new, _ = keys.take(np.flatnonzero(handles == UNKNOWN)).distinct(len(keys))
        for first in range(0, len(new), _LEARNED_AT_ONCE):
            self._learn(new.take(np.arange(first, min(first + _LEARNED_AT_ONCE, len(new)))))
        return self._keys.find(keys)

    def _learn(self, keys: Ids) -> None:
        fates = [self._route(keys.raw(place)) for place in range(len(keys))]
        with self._lock:
            new = np.flatnonzero(self._keys.find(keys) == UNKNOWN)
            first, stop = self._keys.capacity, self._keys.capacity + len(new)
            if stop > len(self.streams):
                self.streams = np.concatenate([self.streams, np.zeros(stop, np.int64)])
                self.blanks = np.concatenate([self.blanks, np.zeros(stop, SERIES)])
            self.blanks[first:stop] = [fates[place][1] for place in new]
            self.streams[first:stop] = _DROPPED
            routed = {}
            for handle, place in enumerate(new.tolist(), first):
                if isinstance(fate := fates[place][0], str):
                    routed[handle] = fate
                elif isinstance(fate, Bucket):
                    self.streams[handle], self.buckets[handle] = _BUCKET, fate
                elif fate:
                    self.streams[handle], self.faults[handle] = _INVALID, fate
            ids, index = Ids.of(routed.values()).distinct(len(routed))
            self.table.add(ids.take(np.flatnonzero(self.table.find(ids) == UNKNOWN)))
            self.streams[list(routed)] = self.table.find(ids)[index]
            self._keys.add(keys.take(new))  # Last, since readers take no lock.

    def _route(self, key: bytes) -> tuple[str | Bucket | Fault | None, tuple[Any, ...]]:
        """Its stream, histogram or fault, or None if it is dropped; and its blank record."""
        try:
            labels = labels_in(key)
            if is_derived(key):
                stream = stream_id({name: text for name, text in labels.items() if name != MEMBER})
                merge: Merge | None = "sum" if MEMBER in labels else None
                route: Route | None = Route(stream, bool(counter_in(key)), merge)
            elif counter_in(key) is not False and (bucket := route_bucket(self._rules, labels)):
                return bucket, _NO_RECORD
            else:
                route = self._rules.route(labels, counter_in(key))
            if route is None:
                return None, _NO_RECORD
            if not route.stream:
                raise ValueError("the rules drop every label that it has")
        except ValueError as error:
            return (_shown(key), str(error)), _NO_RECORD
        # With the route in the key, a series that new rules send elsewhere starts afresh.
        name = stream_id(labels) if route.merge else route.stream
        identity = f"{name}\n{route.stream}\n{route.counter}\n{route.merge}"
        hashes, times = (digest(identity), digest(route.stream)), (0, NEVER, 0, NEVER, NEVER)
        kind = route.counter, MERGES.index(route.merge)
        return route.stream, (*hashes, *times, *[np.nan] * 3, *kind, False, 0, 0, np.nan, 0)
