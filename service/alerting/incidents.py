"""An incident: its record and its table."""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypedDict, get_args

import numpy as np
import orjson

from colonnade.service.alerting.readings import Reading
from colonnade.service.store.database import insert_rows
from colonnade.service.store.history import Window
from colonnade.service.types.clock import SECOND
from colonnade.service.types.labels import exported
from colonnade.service.types.settings import THRESHOLDS

TABLE = "fleet_incidents"
GROUP = "json_extract(record, '$.group')"
ENDED = "json_extract(record, '$.ended')"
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
    f"CREATE INDEX IF NOT EXISTS fleet_incidents_by_group ON fleet_incidents ({GROUP})",
    f"CREATE INDEX IF NOT EXISTS fleet_incidents_without_group ON fleet_incidents ({ENDED}) "
    f"WHERE {GROUP} IS NULL",
)
MOST_KEPT = 1_000_000

WORSE = 3.0  # A turn is much worse at this many times the deviation that was last told,
SETTLING_SECONDS, SETTLING_POINTS = 60, 5  # once the shorter of these has passed.
_LEAST_WIDTH = 0.05  # Of `expected`, where there is no band.
_GREATEST_DEVIATION = 1e100

Kind = Literal["anomaly", "silence", "peer"]
KINDS: tuple[Kind, ...] = get_args(Kind)
Resolution = Literal["recovered", "accepted", "no_data", "muted", "removed", "expected"]
Severity = Literal["warning", "critical"]
Condition = tuple[str, Sequence[object]]  # SQL, and the values for its question marks.

CAUSES = {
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
    "peer": "unlike its peers",
}
_ENDINGS = {
    "recovered": "back to normal",
    "accepted": "the change has lasted and is accepted as the new normal",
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


class EventNote(TypedDict):
    id: int
    time: int
    text: str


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
    held: bool = False  # It is calm, and waits for the end of its stream's hold-off.
    # The fields that led its trouble, and have had no value in a calm point since. Copies share it.
    unseen: list[str] = field(default_factory=list)
    ended: int | None = None
    resolution: Resolution | None = None
    lower: float | None = None
    upper: float | None = None
    interval: int = field(default=0, compare=False)  # Between its stream's points, if known.
    # None for a silence. Format 1 kept only the first alert, so its incidents never have these.
    # `latest` stops at the first calm point; Tracker.current adds later ones while it is open.
    latest: Reading | None = field(default=None, compare=False)
    peak: Reading | None = None
    baseline: float | None = None  # Where the stream would have been at the peak.
    deviation: float = 0.0  # The peak's.
    highest_score: float = 0.0
    told_at: int = 0
    told_deviation: float = 0.0
    told_critical: bool = False  # Receivers of nothing less have been told.
    is_escalation: bool = False  # Only in a notification: it is for those receivers alone.
    worsened: int = 0
    # Receivers know a notification by its `worsened`, so after a mute that goes on from here.
    turns_from: int = 0
    muted: bool = False  # Its stream is, or was when it resolved.
    group: int | None = field(default=None, compare=False)
    acknowledged: Acknowledgement | None = None
    feedback: Feedback | None = None
    last_alike: int | None = None  # For a `shape`: when the stream last looked most like it.
    peers: int | None = None  # For a `peer`: how many it was last among, itself included.
    event: EventNote | None = None  # That it began soon after.
    stream_key: int = 0  # Tells its stream from a later one with the same id.
    mark: dict[str, Any] | None = None  # What its stream was told to expect.
    marks_taken_back: int = 0

    @classmethod
    def at(cls, stream: str, point: Reading, reason: str, interval: int, key: int) -> Self:
        """An anomaly that begins with this point. It has no id yet."""
        first = point.anomaly_score, point.value, point.expected, point.field
        new = cls(0, stream, "anomaly", point.time, reason, *first, stream_key=key)
        new.lower, new.upper, new.interval, new.latest = point.lower, point.upper, interval, point
        return new

    @classmethod
    def parse(cls, record: dict[str, Any]) -> Self:
        """From any release's record."""
        points = {name: Reading(**record[name]) for name in ("latest", "peak") if record.get(name)}
        record = {"highest_score": record["anomaly_score"] or 0.0} | record | points
        record.pop("least_calm", None)
        if "baseline" not in record:  # Version 0.1.0 came to expect trouble that lasted.
            is_other = (peak := points.get("peak")) and peak.field != record["top_field"]
            record["baseline"] = peak.expected if peak and is_other else record["expected"]
        incident = cls(**record)
        if "told_critical" not in record:
            incident.told_critical = incident.notified and incident.severity() == "critical"
        return incident

    def copy(self) -> Self:
        """Ten times quicker than `replace`, which a storm would notice."""
        copy = object.__new__(type(self))
        copy.__dict__ = self.__dict__.copy()
        return copy

    def ended_by_mute(self, now: int) -> Self:
        """As receivers are told of it."""
        copy = self.copy()
        copy.resolution, copy.ended = "muted", max(now, self.started)
        return copy

    def was_ever_told(self) -> bool:
        return self.notified or self.turns_from > 0

    def deviation_of(self, point: Reading) -> float:
        """Its distance from what was expected, where 1 is the edge of the first alert's band."""
        first = self if point.field == self.top_field else point
        if point.value is None or point.expected is None:
            return 0.0
        if first.value is None or first.expected is None:
            return 0.0
        if first.lower is not None and first.upper is not None:
            width = max(first.upper - first.expected, first.expected - first.lower)
        else:
            width = max(abs(first.value - first.expected), _LEAST_WIDTH * abs(first.expected))
        width = width or abs(first.value - first.expected)
        return min(abs(point.value - point.expected) / width, _GREATEST_DEVIATION) if width else 0.0

    def take_in(self, point: Reading) -> float:
        """Count a point of trouble towards the peak, and return its deviation."""
        self.highest_score = max(self.highest_score, point.anomaly_score or 0.0)
        if self.latest is None:
            return 0.0
        deviation = self.deviation_of(point)
        if self.peak is None or deviation > self.deviation:
            self.peak, self.baseline, self.deviation = point, point.expected, deviation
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

    def has_turned_critical(self) -> bool:
        is_open = self.notified and not self.resolution
        return is_open and not self.told_critical and self.severity() == "critical"

    def alert_labels(self) -> dict[str, str]:
        return exported(self.stream, {"alertname": f"Colonnade{self.kind.title()}", **self.labels})

    def summary(self) -> str:
        if self.kind == "silence":
            what = f"no data since {format_time(self.started)[:19]}Z"
        else:
            what = self._cause() + self._numbers()
        if self.last_alike is not None:
            what += f"; it last looked most like this at {format_time(self.last_alike)[:19]}Z"
        what += self._sequel()
        if self.resolution:
            return f"{self.stream}: {_ENDINGS[self.resolution]}, after {what}"
        return f"{self.stream}: {what}"

    def worst_value(self) -> float | None:
        return self.peak.value if self.peak else self.value

    def _sequel(self) -> str:
        if self.event is None:
            return ""
        minutes = (self.started - self.event["time"]) // (60 * SECOND)
        text = " ".join(self.event["text"].split())  # A new line could pass for other news.
        return f"; it began {f'{minutes} min' if minutes > 0 else 'just'} after “{text}”"

    def _cause(self) -> str:
        worst, usual = self.worst_value(), self.baseline
        if self.reason == "spike" and worst is not None and usual is not None and worst < usual:
            return "a drop"
        if self.peers:
            return f"{'being ' * bool(self.resolution)}unlike its {self.peers - 1:,} peers"
        return CAUSES.get(self.reason, "an anomaly")

    def _numbers(self) -> str:
        name = self.peak.field if self.peak else self.top_field
        where, value, latest = f" in {name}" if name else "", self.worst_value(), self.latest
        if value is None or self.baseline is None:
            return where
        worst, usual = _tell_apart(value, self.baseline)
        plain = f"{where}, {worst} where about {usual} was expected"
        if latest is None or latest.value is None or latest.field != name:
            return plain
        if self.ended is not None and latest.time > self.ended:  # As version 0.1.0 stored.
            return plain
        if self.calm_since is not None and latest.time < self.calm_since:  # Of late trouble.
            return plain
        expected = self.baseline if latest.expected is None else latest.expected
        last, usual = _tell_apart(latest.value, self.baseline if self.resolution else expected)
        if last == worst:
            return plain
        if self.resolution:
            return f"{plain}; last value {last}"
        return f"{where}, now {last} where about {usual} was expected; peak {worst}"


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
    rows = [
        (one.id, one.stream, one.started, one.resolution and now, orjson.dumps(one).decode())
        for one in incidents
    ]
    update = "SET record = excluded.record, closed = coalesce(closed, excluded.closed)"
    insert_rows(db, "INSERT INTO fleet_incidents", rows, f"ON CONFLICT (id) DO UPDATE {update}")


def read_open(db: sqlite3.Connection) -> list[Incident]:
    return _parse(db.execute("SELECT record FROM fleet_incidents WHERE closed IS NULL"))


def read(db: sqlite3.Connection, numbers: list[int]) -> list[Incident]:
    query = "SELECT record FROM fleet_incidents WHERE id IN (SELECT value FROM json_each(?))"
    return _parse(db.execute(query, (orjson.dumps(numbers).decode(),)))


def expected(db: sqlite3.Connection, stream: str, kind: Kind) -> list[Incident]:
    """Those that are marked so, in the order of their marking."""
    query = (
        "SELECT record FROM fleet_incidents WHERE stream = ? "
        "AND json_extract(record, '$.feedback.expected') AND json_extract(record, '$.kind') = ? "
        "ORDER BY json_extract(record, '$.feedback.at')"
    )
    return _parse(db.execute(query, (stream, kind)))


def spans(db: sqlite3.Connection, stream: str, kind: Kind, since: int) -> list[tuple[int, int]]:
    """The starts and ends of the stream's resolved incidents that lasted until `since` or later."""
    query = (
        f"SELECT started, {ENDED} FROM fleet_incidents "
        f"WHERE stream = ? AND json_extract(record, '$.kind') = ? AND {ENDED} >= ?"
    )
    return db.execute(query, (stream, kind, since)).fetchall()


def begun_between(db: sqlite3.Connection, start: int, end: int) -> list[Incident]:
    """One is closed after it begins, so the index of closing times serves."""
    query = (
        "SELECT record FROM fleet_incidents "
        "WHERE (closed IS NULL OR closed >= ?1) AND started BETWEEN ?1 AND ?2"
    )
    return _parse(db.execute(query, (start, end)))


def resolved_members(db: sqlite3.Connection, groups: list[int]) -> list[Incident]:
    query = f"SELECT record FROM fleet_incidents WHERE {GROUP} = ? AND +closed IS NOT NULL"
    return [one for group in groups for one in _parse(db.execute(query, (group,)))]


def resolved_during(db: sqlite3.Connection, stream: str, start: int, end: int) -> Incident | None:
    """The stream's latest resolved anomaly that overlaps this span of time."""
    query = (
        "SELECT record FROM fleet_incidents WHERE stream = ? AND started <= ? "
        "AND json_extract(record, '$.ended') >= ? AND json_extract(record, '$.kind') = 'anomaly' "
        "ORDER BY started DESC LIMIT 1"
    )
    return next(iter(_parse(db.execute(query, (stream, end, start)))), None)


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
    search: Sequence[Condition] = (),
) -> list[Incident]:
    equal = {"stream": stream, GROUP: group}
    paging = window, cursor, limit, newest_first
    return _parse(select_page(db, TABLE, equal, search, status, *paging))


def select_page(
    db: sqlite3.Connection,
    table: str,
    equal: Mapping[str, object],
    search: Sequence[Condition],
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
    where = " AND ".join([*given, *closed, *(text for text, _ in search)])
    values = [*given.values(), *(value for _, own in search for value in own), limit]
    query = f"SELECT record FROM {table} WHERE {where} ORDER BY id {direction} LIMIT ?"
    return db.execute(query, values)


def prune(db: sqlite3.Connection, table: str, closed_before: int) -> None:
    db.execute(f"DELETE FROM {table} WHERE closed < ?", (closed_before,))
    oldest = last_id(db, table) - MOST_KEPT
    db.execute(f"DELETE FROM {table} WHERE id <= ? AND closed IS NOT NULL", (oldest,))


def _parse(rows: Iterable[tuple[str]]) -> list[Incident]:
    return [Incident.parse(orjson.loads(record)) for (record,) in rows]
