"""A group of incidents that started together: its record and its table."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import orjson

from colonnade.service.alerting import incidents
from colonnade.service.alerting.incidents import (
    ENDED,
    Acknowledgement,
    Condition,
    Incident,
    Severity,
)
from colonnade.service.store.history import Window

TABLE = "fleet_groups"
SCHEMA = (
    """CREATE TABLE IF NOT EXISTS fleet_groups (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        started INTEGER NOT NULL,
        closed INTEGER,  -- When it was resolved, by our clock.
        record TEXT NOT NULL
    )""",
    "CREATE INDEX IF NOT EXISTS fleet_groups_by_closing ON fleet_groups (closed)",
    f"CREATE INDEX IF NOT EXISTS fleet_groups_by_end ON fleet_groups ({ENDED}) "
    "WHERE closed IS NOT NULL",
)


@dataclass
class Group:
    """Stored as JSON, so the names are part of the data format. Times are in microseconds."""

    id: int
    labels: dict[str, str]  # Those that its streams share.
    started: int
    ended: int | None = None
    incidents: int = 0
    open_incidents: int = 0
    ongoing_incidents: int = 0  # Open, and not calm again.
    accepted: int = 0  # Incidents that ended at a new normal.
    severity: Severity = "warning"
    suspects: list[tuple[int, float]] = field(default_factory=list)  # Incident and score.
    muted: bool = False
    acknowledged: bool = False
    acknowledgement: Acknowledgement | None = None  # Of the whole, which later members inherit.
    due: int | None = None  # When it is to be told.
    notified: bool = False
    # While receivers hold it as open: its labels in Alertmanager, and what they last heard.
    alert_labels: dict[str, str] | None = None
    told_at: int = 0
    told_deviations: list[tuple[int, float]] = field(default_factory=list)
    told_critical: bool = False  # These four are as an incident's.
    is_escalation: bool = False
    worsened: int = 0
    turns_from: int = 0
    names_deleted: bool = False  # `alert_labels` are a deleted stream's, and needed to resolve it.

    def drop(self, numbers: set[int], count: int) -> None:
        """It has lost `count` incidents, which are among these."""
        self.incidents -= count
        self.suspects = [each for each in self.suspects if each[0] not in numbers]
        self.told_deviations = [each for each in self.told_deviations if each[0] not in numbers]


@dataclass(frozen=True)
class Report:
    """A group with the incidents of its suspects."""

    group: Group
    suspects: list[tuple[Incident, float]]

    @classmethod
    def parse(cls, record: dict[str, Any]) -> Self:
        suspects = [(Incident.parse(one), score) for one, score in record["suspects"]]
        return cls(Group(**record["group"]), suspects)

    def summary(self) -> str:
        first = self.suspects[0][0].summary() if self.suspects else "its incidents have expired"
        if (others := self.group.incidents - 1) < 1:
            return first
        text = f"{first}. {others:,} more incident{'s' * (others > 1)} started with it"
        if accepted := self.group.accepted:
            text += f"; {accepted:,} of the {others + 1:,} ended at a new normal"
        return text


def save(db: sqlite3.Connection, groups: list[Group], now: int) -> None:
    db.execute(
        "INSERT OR REPLACE INTO fleet_groups SELECT json_extract(value, '$.id'), "
        "json_extract(value, '$.started'), "
        "iif(json_extract(value, '$.ended') IS NULL, NULL, ?), value FROM json_each(?)",
        (now, orjson.dumps(groups).decode()),
    )


def read_open(db: sqlite3.Connection) -> list[Group]:
    return _parse(db.execute("SELECT record FROM fleet_groups WHERE closed IS NULL"))


def read(db: sqlite3.Connection, number: int) -> list[Group]:
    """One or none."""
    return _parse(db.execute("SELECT record FROM fleet_groups WHERE id = ?", (number,)))


def page(
    db: sqlite3.Connection,
    status: str | None,
    window: Window,
    cursor: int | None,
    limit: int,
    newest_first: bool,
    search: Sequence[Condition] = (),
) -> list[Group]:
    paging = window, cursor, limit, newest_first
    return _parse(incidents.select_page(db, TABLE, {}, search, status, *paging))


def reports(
    db: sqlite3.Connection, groups: list[Group], current: Callable[[Incident], Incident]
) -> list[Report]:
    numbers = [number for group in groups for number, _ in group.suspects]
    found = {one.id: current(one) for one in incidents.read(db, numbers)}
    return [
        Report(group, [(found[n], score) for n, score in group.suspects if n in found])
        for group in groups
    ]


def _parse(rows: Iterable[tuple[str]]) -> list[Group]:
    return [Group(**orjson.loads(record)) for (record,) in rows]
