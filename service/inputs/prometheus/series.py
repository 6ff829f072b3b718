"""What is remembered of each Prometheus series' last sample, in memory and on disk.

Nothing is remembered until the points that a request made are committed, and then in the same
transaction. So a retry, or a restart, computes the same rates as the first attempt.
"""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from threading import Lock
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.service.inputs.prometheus.labelled import digest
from colonnade.service.inputs.prometheus.late_samples import DISORDER_MS, KEPT, Arrivals, settle
from colonnade.service.inputs.prometheus.lookup import (
    mark_newest,
    merge,
    order_by,
    overwrite,
    run_starts,
)
from colonnade.service.inputs.prometheus.rates import (
    LATE,
    NEVER,
    POINT,
    SERIES,
    STALE,
    Floats,
    Integers,
    Series,
    convert,
)
from colonnade.service.inputs.prometheus.router import Samples
from colonnade.service.store.blobs import first_length, pack, unpack
from colonnade.service.store.rows import Index, offsets_of, opaque, spans
from colonnade.service.types.brief import end_to_end, pick

SCHEMA = [
    f"CREATE TABLE IF NOT EXISTS {table} (id INTEGER PRIMARY KEY, records BLOB NOT NULL)"
    for table in ("fleet_series", "fleet_kept_samples")
]

FORGET_AFTER_MS = 86_400_000
LOG_RECORDS = 100_000  # The log is compacted when it has this many, or thrice the live ones.


class Records(NamedTuple):
    """Each is sorted by stream and key, and has no series twice."""

    series: Series
    kept: Series  # Of `late_samples.KEPT`, for the few series that have any.

    def without(self, streams: list[str]) -> "Records":
        hashes = list(map(digest, streams))
        return Records(*(each.compress(~np.isin(each["stream"], hashes)) for each in self))


@dataclass(frozen=True)
class Conversion:
    streams: Index  # For each point, a place among the ids of all the parts.
    timestamps: Integers  # In microseconds.
    values: Floats
    outcomes: Integers  # One for each sample, in no order.
    owed: Integers  # The points whose samples came in earlier requests.
    changed: Records
    ended: Index  # Likewise the streams whose last series has ended.


class _Joined(NamedTuple):
    """The columns of `Samples` that share no stream."""

    streams: Integers
    blanks: Series
    owners: Integers
    times: Integers
    values: Floats
    starts: Integers

    @classmethod
    def of(cls, parts: Sequence[Samples]) -> Self:
        sizes = [(len(part.ids), len(part.blanks), len(part.times)) for part in parts]
        ids, series, samples = np.array(sizes).T
        first_ids, first_series = offsets_of(ids)[:-1], offsets_of(series)[:-1]
        starts = (np.zeros(len(p.times), np.int64) if p.starts is None else p.starts for p in parts)
        return cls(
            end_to_end([part.streams for part in parts], np.int64) + first_ids.repeat(series),
            end_to_end([part.blanks for part in parts], SERIES),
            end_to_end([part.owners for part in parts], np.int64) + first_series.repeat(samples),
            end_to_end([part.times for part in parts], np.int64),
            end_to_end([part.values for part in parts], np.float64),
            end_to_end(starts, np.int64),
        )


class _Sorted:
    """Records by stream and key."""

    def __init__(self, layout: np.dtype[np.void]) -> None:
        self.replace(np.empty(0, layout))

    def replace(self, records: Series) -> None:
        # A search of the field itself would first copy it.
        self.records, self.streams = records, records["stream"].copy()

    def update(self, records: Series) -> None:
        places = overwrite(self.records, self.streams, records)
        if len(new := np.flatnonzero(places >= 0)):
            table = np.insert(opaque(self.records), places[new], opaque(records)[new])
            self.replace(table.view(records.dtype))


class SeriesTable:
    """The committed records. Any thread may use it."""

    def __init__(self) -> None:
        self._tables = self._series, self._kept = _Sorted(SERIES), _Sorted(KEPT)
        self._disordered = 0  # When the last late sample arrived.
        self._lock = Lock()

    def convert(self, parts: Sequence[Samples], now: int) -> Conversion:
        """Work out the points that these samples make, and change nothing."""
        samples = _Joined.of(parts)
        blanks, owners = samples.blanks, samples.owners
        order = order_by(blanks["stream"], blanks["key"])  # Members are summed in order of key.
        with self._lock:
            series, places = merge(self._series.records, self._series.streams, blanks, order)
        streams = series["stream"].copy()
        order = order_by(pick(streams, pick(places, owners)), samples.times)
        columns = owners, samples.times, samples.values, samples.starts
        owners, times, given, starts = (pick(column, order) for column in columns)
        members = pick(places, owners)
        outcomes, values, follow_gaps = convert(series, members, times, given, starts, now)
        series["arrived"][members] = now
        if len(stale := owners[outcomes == STALE]):
            stale = stale[~np.isin(blanks["stream"][stale], streams[~series["ended"]])]

        arrivals = Arrivals(members, times, given, starts, follow_gaps, outcomes, values)
        kept, extra = self._settle_late(series, streams, arrivals, now)
        points, touched = np.flatnonzero(outcomes == POINT), series["arrived"] == now
        times, values, owed = pick(times, points), pick(values, points), points[:0]
        if extra is not None:
            at = points.searchsorted(extra.owners)
            times, values = np.insert(times, at, extra.times), np.insert(values, at, extra.values)
            points, owed = np.insert(points, at, extra.owners), at + np.arange(len(at))
        return Conversion(
            pick(samples.streams, pick(owners, points)),
            times * 1000,
            values,
            outcomes,
            owed,
            Records(series if touched.all() else series.compress(touched), kept),
            samples.streams[stale],
        )

    def _settle_late(
        self, series: Series, streams: Integers, new: Arrivals, now: int
    ) -> tuple[Series, Arrivals | None]:
        """As `late_samples.settle`, for the streams that need it. Gives the changed records too."""
        is_odd = new.follow_gaps | (new.outcomes == LATE)
        if self._disordered > now - DISORDER_MS:
            is_odd |= self._are_disordered(streams[new.owners], now)
        if not is_odd.any():
            return np.empty(0, KEPT), None
        is_chosen = np.isin(streams, streams[new.owners[is_odd]])
        after, rows = series.compress(is_chosen), np.flatnonzero(is_chosen[new.owners])
        before, kept = after.copy(), np.zeros(len(after), KEPT)
        before["time"], kept["key"], kept["stream"] = NEVER, after["key"], after["stream"]
        order = np.arange(len(after))
        with self._lock:
            before, kept = (
                np.take(*merge(table.records, table.streams, blanks, order))
                for table, blanks in zip(self._tables, (before, kept), strict=True)
            )
        own, counts = Arrivals._make(column[rows] for column in new), kept["count"].copy()
        own = own._replace(owners=(np.cumsum(is_chosen) - 1)[own.owners])
        extra = settle(before, after, kept, own, now)
        replaced = np.flatnonzero(is_chosen)[np.isnan(after["held"])]
        replaced = replaced[~np.isnan(series["held"][replaced])]
        series["held"][replaced], series["arrived"][replaced] = np.nan, now
        new.outcomes[rows], new.values[rows] = own.outcomes, own.values
        return kept.compress(kept["count"] > counts), extra._replace(owners=rows[extra.owners])

    def _are_disordered(self, streams: Integers, now: int) -> NDArray[np.bool_]:
        """Whether any member of each has had a late sample recently."""
        with self._lock:
            firsts = self._kept.streams.searchsorted(streams)
            stops = self._kept.streams.searchsorted(streams, "right")
            own = np.flatnonzero(run_starts(streams) & (stops > firsts))
            members = spans(firsts[own], stops[own] - firsts[own])
            is_recent = self._kept.records["disordered"][members] > now - DISORDER_MS
            return np.isin(streams, self._kept.streams[members[is_recent]])

    def update(self, changed: Records) -> None:
        with self._lock:
            self._series.update(changed.series)
            if len(changed.kept):
                self._kept.update(changed.kept)
                self._disordered = max(self._disordered, int(changed.kept["disordered"].max()))

    def members(self, streams: list[str]) -> Records:
        """A copy of these streams' records."""
        hashes = list(map(digest, streams))
        with self._lock:
            return Records(*(t.records.compress(np.isin(t.streams, hashes)) for t in self._tables))

    def remove(self, streams: list[str]) -> None:
        hashes = list(map(digest, streams))
        with self._lock:
            for table in self._tables:
                if (gone := np.isin(table.streams, hashes)).any():
                    table.replace(table.records.compress(~gone))

    def ends(self) -> dict[int, int]:
        """When each stream whose series have all ended did so, by the hash of its id."""
        with self._lock:
            records, streams = self._series.records, self._series.streams
            ended = np.sort(records[~np.isin(streams, streams[~records["ended"]])], order="time")
        return dict(zip(ended["stream"].tolist(), ended["time"].tolist(), strict=True))

    def forget_idle(self, now: int) -> None:
        with self._lock:
            for table in self._tables:
                table.replace(_recent(table.records, now))


class SeriesLog:
    """Counters, merged series and stale markers on disk: a blob a request, compacted at times."""

    def __init__(self) -> None:
        self._logs = _Log("fleet_series", SERIES), _Log("fleet_kept_samples", KEPT)

    def append(self, connection: sqlite3.Connection, records: Records, now: int) -> None:
        series = records.series
        series = series.compress(series["counter"] | (series["merge"] != 0) | series["ended"])
        for log, own in zip(self._logs, (series, records.kept), strict=True):
            log.append(connection, own, now)

    def erase(self, connection: sqlite3.Connection, records: Records, now: int) -> None:
        for each in records:
            each["arrived"] = 0  # So long ago that compaction drops them.
        self.append(connection, records, now)

    def compact(self, connection: sqlite3.Connection, now: int) -> Records:
        """Gives the records that are left."""
        return Records(*(log.compact(connection, now) for log in self._logs))


class _Log:
    def __init__(self, table: str, layout: np.dtype[np.void]) -> None:
        self._table, self._layout, self._room = table, layout, LOG_RECORDS

    def append(self, connection: sqlite3.Connection, records: Series, now: int) -> None:
        if len(records):
            self._insert(connection, records)
            self._room -= len(records)
        if self._room < 0:
            self.compact(connection, now)

    def compact(self, connection: sqlite3.Connection, now: int) -> Series:
        table, layout = self._table, self._layout
        blobs = [*chain(*connection.execute(f"SELECT records FROM {table} ORDER BY id DESC"))]
        seen = np.zeros(2 << sum(map(first_length, blobs)).bit_length(), np.int64)
        parts = [opaque(np.empty(0, layout))]
        for blob in blobs:
            (part,) = unpack(blob, [layout])
            parts.append(opaque(part).compress(mark_newest(part, seen)))
        records = _recent(np.concatenate(parts).view(layout), now)
        records = records.take(order_by(records["stream"], records["key"]))
        connection.execute(f"DELETE FROM {table}")
        self._insert(connection, records)
        self._room = max(LOG_RECORDS, 3 * len(records))
        return records

    def _insert(self, connection: sqlite3.Connection, records: Series) -> None:
        connection.execute(f"INSERT INTO {self._table} VALUES (NULL, ?)", [pack([records])])


def _recent(records: Series, now: int) -> Series:
    return records.compress(records["arrived"] > now - FORGET_AFTER_MS)
