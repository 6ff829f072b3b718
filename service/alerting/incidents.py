"""An incident: its record and its table."""

import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypedDict

import numpy as np
import orjson

from colonnade.service.alerting.readings import Reading
from colonnade.service.store.history import Window
from colonnade.service.types.clock import SECOND
from colonnade.service.types.settings import THRESHOLDS

TABLE = "fleet_incidents"
_GROUP = "json_extract(record, '$.group')"
SCHEMA = (
    """CREATE TABLE IF NOT EXISTS fleet_incidents (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        stream TEXT NOT NULL,
        started INTEGER NOT NULL,
        closed INTEGER,  -- When it was resolved, by our clock.
        record TEXT NOT NULL
    )""",
    "CREATE INDEX IF NOT EXISTS fleet_incidents_by_stream ON fleet_incidents (stream)",
    "CREATE INDEX IF NOT EXISTS fleet_incidents_by_closing ON fleet_incidents (closed)",
    f"CREATE INDEX IF NOT EXISTS fleet_incidents_by_group ON fleet_incidents ({_GROUP})",
)
MOST_KEPT = 1_000_000

WORSE = 3.0  # A turn is much worse at this many times the deviation that was last told,
SETTLING_SECONDS, SETTLING_POINTS = 60, 5  # once the shorter of these has passed.
_LEAST_WIDTH = 0.05  # Of `expected`, where there is no band.
_GREATEST_DEVIATION = 1e100

Kind = Literal["anomaly", "silence"]
Resolution = Literal["recovered", "no_data", "muted", "removed", "expected"]
Severity = Literal["warning", "critical"]

_CAUSES = {
    "sequence": "an unfamiliar pattern",
    "spike": "a spike",
    "shift": "a shift in level",
    "range": "a value out of range",
    "flat": "a flat line",
    "category": "an unfamiliar category",
    "rhythm": "a missing regular job",
    "trend": "a creeping level",
    "relation": "a break with the other fields",
    "shape": "an unfamiliar shape",
}
_ENDINGS = {
    "recovered": "back to normal",
    "no_data": "no more data",
    "muted": "muted",
    "removed": "no longer watched",
    "expected": "marked as expected",
}


class Acknowledgement(TypedDict):
    at: int
    by: str | None
    note: str | None


class Feedback(TypedDict):
    at: int
    expected: bool
    note: str | None


@dataclass
class Incident:
    """Stored as JSON, so the names are part of the data format. Times are in microseconds."""

    id: int
    stream: str
    kind: Kind
    started: int
    reason: str
    # These four, and the band below, describe the first alert.
    anomaly_score: float | None = None
    value: float | None = None
    expected: float | None = None
    top_field: str | None = None
    alerts: int = 0
    notified: bool = False
    # From the rules. Fixed once notified, since Alertmanager knows an alert by its labels.
    labels: dict[str, str] = field(default_factory=dict)
    calm_since: int | None = None
    least_calm: int = 0  # Seconds. Set by a relapse, so a flapping stream stays in one incident.
    ended: int | None = None
    resolution: Resolution | None = None
    lower: float | None = None
    upper: float | None = None
    interval: int = field(default=0, compare=False)  # Since the point before the first, if known.
    # None for a silence. Format 1 kept only the first alert, so its incidents never have these.
    latest: Reading | None = field(default=None, compare=False)  # See Tracker.current.
    peak: Reading | None = None
    deviation: float = 0.0  # The peak's.
    highest_score: float = 0.0
    told_at: int = 0
    told_deviation: float = 0.0
    worsened: int = 0
    group: int | None = field(default=None, compare=False)
    acknowledged: Acknowledgement | None = None
    feedback: Feedback | None = None

    @classmethod
    def at(cls, stream: str, point: Reading, reason: str, interval: int) -> Self:
        """An anomaly that begins with this point. It has no id yet."""
        first = point.anomaly_score, point.value, point.expected, point.field
        new = cls(0, stream, "anomaly", point.time, reason, *first)
        new.lower, new.upper, new.interval, new.latest = point.lower, point.upper, interval, point
        return new

    @classmethod
    def parse(cls, record: dict[str, Any]) -> Self:
        points = {name: Reading(**record[name]) for name in ("latest", "peak") if record.get(name)}
        record = {"highest_score": record["anomaly_score"] or 0.0} | record | points
        return cls(**record)

    def copy(self) -> Self:
        """Ten times quicker than `replace`, which a storm would notice."""
        copy = object.__new__(type(self))
        copy.__dict__ = self.__dict__.copy()
        return copy

    def continued(self, new: Self) -> Self:
        """`new`, measured against what was expected before this one began."""
        kept = "reason", "anomaly_score", "value", "expected", "top_field", "lower", "upper"
        first = {name: getattr(self, name) for name in kept}
        return replace(new, **first, highest_score=self.anomaly_score or 0.0)

    def deviation_of(self, point: Reading) -> float:
        """Its distance from what was expected, where 1 is the edge of the band.

        A stream comes to expect trouble that lasts, so the first alert's band is the measure.
        """
        first = self if point.field == self.top_field else point
        if point.value is None or first.value is None or first.expected is None:
            return 0.0
        if first.lower is not None and first.upper is not None:
            width = max(first.upper - first.expected, first.expected - first.lower)
        else:
            width = max(abs(first.value - first.expected), _LEAST_WIDTH * abs(first.expected))
        width = width or abs(first.value - first.expected)
        return min(abs(point.value - first.expected) / width, _GREATEST_DEVIATION) if width else 0.0

    def take_in(self, point: Reading) -> float:
        """Count a point of trouble towards the peak, and return its deviation."""
        self.highest_score = max(self.highest_score, point.anomaly_score or 0.0)
        if self.latest is None:
            return 0.0
        deviation = self.deviation_of(point)
        if self.peak is None or deviation > self.deviation:
            self.peak, self.deviation = point, deviation
        return deviation

    def may_worsen(self, deviation: float) -> bool:
        is_worse = deviation >= WORSE * max(self.told_deviation, 1.0)
        return is_worse and self.notified and not self.acknowledged

    def has_settled(self, time: int) -> bool:
        wait = SETTLING_SECONDS * SECOND
        return time - self.told_at >= min(wait, SETTLING_POINTS * self.interval or wait)

    def severity(self) -> Severity:
        is_critical = self.kind == "silence" or self.highest_score >= THRESHOLDS["paging"]
        return "critical" if is_critical else "warning"

    def summary(self) -> str:
        if self.kind == "silence":
            what = f"no data since {format_time(self.started)[:19]}Z"
        else:
            what = _CAUSES.get(self.reason, "an anomaly") + self._numbers()
        if self.resolution:
            return f"{self.stream}: {_ENDINGS[self.resolution]}, after {what}"
        return f"{self.stream}: {what}"

    def _numbers(self) -> str:
        peak = self.peak or Reading(self.started, self.value, field=self.top_field)
        where = f" in {peak.field}" if peak.field else ""
        expected = self.expected if peak.field == self.top_field else peak.expected
        if peak.value is None or expected is None:
            return where
        latest = self.latest.value if self.latest and self.latest.field == peak.field else None
        # Points that the detector has come to expect set no peak, though they may lie beyond it.
        is_beyond = latest is not None and abs(latest - expected) > abs(peak.value - expected)
        farthest = latest if latest is not None and is_beyond else peak.value
        worst, usual = _tell_apart(farthest, expected)
        now = worst if latest is None else _tell_apart(latest, expected)[0]
        if now == worst:
            return f"{where}, {worst} where about {usual} was expected"
        if self.resolution:
            return f"{where}, {worst} where about {usual} was expected; now {now}"
        return f"{where}, now {now} where about {usual} was expected; peak {worst}"


def format_time(microseconds: int) -> str:
    return f"{np.datetime64(microseconds, 'us')}Z".replace(".000000", "")


def _tell_apart(value: float, expected: float) -> tuple[str, str]:
    """Both numbers in few digits, but enough to show that they differ."""
    for digits in range(4, 18):
        texts = f"{value:.{digits}g}", f"{expected:.{digits}g}"
        if texts[0] != texts[1] or value == expected:
            break
    return texts


def save(db: sqlite3.Connection, incidents: list[Incident], now: int) -> None:
    # One statement, because each further one would have to win back the interpreter's lock.
    db.execute(
        "INSERT OR REPLACE INTO fleet_incidents SELECT json_extract(value, '$.id'), "
        "json_extract(value, '$.stream'), json_extract(value, '$.started'), "
        "iif(json_extract(value, '$.resolution') IS NULL, NULL, ?), value FROM json_each(?)",
        (now, orjson.dumps(incidents).decode()),
    )


def read_open(db: sqlite3.Connection) -> list[Incident]:
    return _parse(db.execute("SELECT record FROM fleet_incidents WHERE closed IS NULL"))


def latest_anomaly(db: sqlite3.Connection, stream: str) -> Incident | None:
    query = (
        "SELECT record FROM fleet_incidents WHERE stream = ? "
        "AND json_extract(record, '$.kind') = 'anomaly' ORDER BY id DESC LIMIT 1"
    )
    return next(iter(_parse(db.execute(query, (stream,)))), None)


def read(db: sqlite3.Connection, numbers: list[int]) -> list[Incident]:
    query = "SELECT record FROM fleet_incidents WHERE id IN (SELECT value FROM json_each(?))"
    return _parse(db.execute(query, (orjson.dumps(numbers).decode(),)))


def resolved_members(db: sqlite3.Connection, groups: list[int]) -> list[Incident]:
    query = f"SELECT record FROM fleet_incidents WHERE {_GROUP} = ? AND +closed IS NOT NULL"
    return [one for group in groups for one in _parse(db.execute(query, (group,)))]


def last_id(db: sqlite3.Connection, table: str = TABLE) -> int:
    found = db.execute("SELECT seq FROM sqlite_sequence WHERE name = ?", (table,)).fetchone()
    return int(found[0]) if found else 0


def page(
    db: sqlite3.Connection,
    status: str | None,
    stream: str | None,
    window: Window,
    cursor: int | None,
    limit: int,
    newest_first: bool = True,
    group: int | None = None,
) -> list[Incident]:
    equal = {"stream": stream, _GROUP: group}
    return _parse(select_page(db, TABLE, equal, status, window, cursor, limit, newest_first))


def select_page(
    db: sqlite3.Connection,
    table: str,
    equal: Mapping[str, object],
    status: str | None,
    window: Window,
    cursor: int | None,
    limit: int,
    newest_first: bool,
) -> sqlite3.Cursor:
    """Records that started in the window, in order of opening, continuing after the id `cursor`."""
    direction, beyond = ("DESC", "<") if newest_first else ("ASC", ">")
    terms = {"started >= ?": window.start, "started < ?": window.end, f"id {beyond} ?": cursor}
    given = terms | {f"{column} = ?": value for column, value in equal.items()}
    given = {term: value for term, value in given.items() if value is not None}
    closed = {"open": ["closed IS NULL"], "resolved": ["closed IS NOT NULL"]}.get(status or "", [])
    query = f"SELECT record FROM {table} WHERE {' AND '.join([*given, *closed])} ORDER BY id"
    return db.execute(f"{query} {direction} LIMIT ?", [*given.values(), limit])


def prune(db: sqlite3.Connection, table: str, closed_before: int) -> None:
    db.execute(f"DELETE FROM {table} WHERE closed < ?", (closed_before,))
    oldest = last_id(db, table) - MOST_KEPT
    db.execute(f"DELETE FROM {table} WHERE id <= ? AND closed IS NOT NULL", (oldest,))


def _parse(rows: Iterable[tuple[str]]) -> list[Incident]:
    return [Incident.parse(orjson.loads(record)) for (record,) in rows]
