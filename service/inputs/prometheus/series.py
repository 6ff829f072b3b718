"""What is remembered of each Prometheus series' last sample, in memory and on disk.

Nothing is remembered until the points that a request made are committed, and then in the same
transaction. So a retry, or a restart, computes the same rates as the first attempt.
"""

import sqlite3
from dataclasses import dataclass
from threading import Lock

import numpy as np

from colonnade.service.inputs.prometheus.labelled import digest
from colonnade.service.inputs.prometheus.lookup import (
    mark_newest,
    merge,
    order_by,
    overwrite,
    run_starts,
)
from colonnade.service.inputs.prometheus.rates import (
    LATE,
    POINT,
    REPEATED,
    SERIES,
    STALE,
    Integers,
    Series,
    convert,
)
from colonnade.service.inputs.prometheus.router import Samples
from colonnade.service.live.ids import Ids
from colonnade.service.live.submission import Submission
from colonnade.service.store.rows import opaque

SCHEMA = "CREATE TABLE IF NOT EXISTS fleet_series (id INTEGER PRIMARY KEY, records BLOB NOT NULL)"

FORGET_AFTER_MS = 86_400_000
LOG_RECORDS = 100_000  # The log is compacted when it has this many, or thrice the live ones.

_NO_IDS = Ids.of([])


@dataclass(frozen=True)
class Conversion:
    submission: Submission
    outcomes: Integers  # One for each sample, in no order.
    changed: Series  # Sorted, as the table is.
    ended: Ids  # Streams whose last series has ended.
    late: Ids  # Streams with a sample that is older than its series' latest.


class SeriesTable:
    """The committed records, sorted by stream and key. Any thread may use it."""

    def __init__(self) -> None:
        self._keep(np.empty(0, SERIES))
        self._lock = Lock()

    def convert(self, samples: Samples, now: int) -> Conversion:
        """Work out the points that these samples make, and change nothing."""
        blanks, owners = samples.blanks, samples.owners
        order = order_by(blanks["stream"], blanks["key"])  # Members are summed in order of key.
        with self._lock:
            series, places = merge(self._records, self._streams, blanks, order)
        streams = series["stream"].copy()
        order = order_by(streams[places[owners]], samples.times)
        owners, times, values = owners[order], samples.times[order], samples.values[order]
        members, outcomes = places[owners], np.empty(len(order), np.int64)
        convert(series, members, times, values, samples.all_starts()[order], outcomes)
        series["arrived"][members] = now
        if len(late := np.flatnonzero(outcomes == LATE)):
            # A retry reaches its series' latest sample. History that came too late does not.
            outcomes[late[np.isin(members[late], members[outcomes == REPEATED])]] = REPEATED
            late = np.unique(owners[outcomes == LATE])
        if len(stale := owners[outcomes == STALE]):
            stale = stale[~np.isin(blanks["stream"][stale], streams[~series["ended"]])]

        points, touched = np.flatnonzero(outcomes == POINT), np.zeros(len(series), np.bool_)
        firsts, touched[members] = run_starts(streams[members[points]]), True
        ids, index = samples.ids(owners[points[firsts]]), np.cumsum(firsts, dtype=np.int32) - 1
        return Conversion(
            Submission(ids, index, times[points] * 1000, values[points]),
            outcomes,
            series if touched.all() else series.compress(touched),
            samples.ids(stale) if len(stale) else _NO_IDS,
            samples.ids(late) if len(late) else _NO_IDS,
        )

    def update(self, records: Series) -> None:
        """They must be sorted, and no series may come twice."""
        with self._lock:
            places = overwrite(self._records, self._streams, records)
            if len(new := np.flatnonzero(places >= 0)):
                table = np.insert(opaque(self._records), places[new], opaque(records)[new])
                self._keep(table.view(SERIES))

    def members(self, streams: list[str]) -> Series:
        """A copy of these streams' records."""
        with self._lock:
            return self._records.compress(np.isin(self._streams, list(map(digest, streams))))

    def remove(self, streams: list[str]) -> None:
        with self._lock:
            if (gone := np.isin(self._streams, list(map(digest, streams)))).any():
                self._keep(self._records.compress(~gone))

    def ends(self) -> dict[int, int]:
        """When each stream whose series have all ended did so, by the hash of its id."""
        with self._lock:
            running = self._streams[~self._records["ended"]]
            ended = np.sort(self._records[~np.isin(self._streams, running)], order="time")
        return dict(zip(ended["stream"].tolist(), ended["time"].tolist(), strict=True))

    def forget_idle(self, now: int) -> None:
        with self._lock:
            self._keep(_recent(self._records, now))

    def _keep(self, records: Series) -> None:
        # A search of the field itself would first copy it.
        self._records, self._streams = records, records["stream"].copy()


class SeriesLog:
    """Counters, merged series and stale markers on disk: a blob a request, compacted at times."""

    def __init__(self) -> None:
        self._room = LOG_RECORDS

    def append(self, connection: sqlite3.Connection, records: Series, now: int) -> None:
        records = records.compress(records["counter"] | (records["merge"] != 0) | records["ended"])
        if len(records):
            connection.execute("INSERT INTO fleet_series VALUES (NULL, ?)", [opaque(records).data])
            self._room -= len(records)
        if self._room < 0:
            self.compact(connection, now)

    def erase(self, connection: sqlite3.Connection, records: Series, now: int) -> None:
        records["arrived"] = 0  # So long ago that compaction drops them.
        self.append(connection, records, now)

    def compact(self, connection: sqlite3.Connection, now: int) -> Series:
        """Gives the records that are left, sorted."""
        (size,) = connection.execute("SELECT total(length(records)) FROM fleet_series").fetchone()
        seen = np.zeros(2 << (int(size) // SERIES.itemsize).bit_length(), np.int64)
        parts = [opaque(np.empty(0, SERIES))]
        for (blob,) in connection.execute("SELECT records FROM fleet_series ORDER BY id DESC"):
            part = np.frombuffer(blob, SERIES)
            parts.append(opaque(part).compress(mark_newest(part, seen)))
        records = _recent(np.concatenate(parts).view(SERIES), now)
        records = records.take(order_by(records["stream"], records["key"]))
        connection.execute("DELETE FROM fleet_series")
        connection.execute("INSERT INTO fleet_series VALUES (NULL, ?)", [opaque(records).data])
        self._room = max(LOG_RECORDS, 3 * len(records))
        return records


def _recent(records: Series, now: int) -> Series:
    return records.compress(records["arrived"] > now - FORGET_AFTER_MS)
