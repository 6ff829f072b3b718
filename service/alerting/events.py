"""Events, such as deploys: their table, and the one that an incident began soon after."""

import sqlite3
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from colonnade.service.alerting import incidents
from colonnade.service.alerting.incidents import EventNote, Incident
from colonnade.service.query.streams import by_re2, matches
from colonnade.service.store.history import LATEST, Window
from colonnade.service.store.receipts import Receipt
from colonnade.service.types.clock import SECOND
from colonnade.service.types.labels import Selector
from colonnade.service.types.scopes import Scope, ScopeIndex

SCHEMA = (
    """CREATE TABLE IF NOT EXISTS fleet_events (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        time INTEGER NOT NULL,
        text TEXT NOT NULL,
        selector TEXT,
        added INTEGER NOT NULL,  -- By our clock.
        request TEXT UNIQUE,     -- Its Idempotency-Key,
        fingerprint BLOB         -- and a hash of its body.
    )""",
    "CREATE INDEX IF NOT EXISTS fleet_events_by_time ON fleet_events (time)",
)
MOST_KEPT = 100_000
# A silence starts at the last point, which may have come just before what stopped the stream.
_SILENCE_SLACK = 60 * SECOND
_SELECT = "SELECT id, time, text, selector FROM fleet_events"


@dataclass(frozen=True)
class Event:
    id: int
    time: int  # In microseconds.
    text: str
    match: str | None

    @cached_property
    def scope(self) -> Scope:
        return Scope(Selector.parse(self.match or "{}"), None)


class Precedents:
    """Finds each incident's event. It remembers what it reads, so it serves one change alone."""

    def __init__(self, db: sqlite3.Connection, window_seconds: int) -> None:
        self._db, self._window = db, window_seconds * SECOND
        self._periods: dict[int, tuple[list[Event], ScopeIndex]] = {}

    def of(self, incident: Incident) -> EventNote | None:
        """The latest that selects its stream, within the window before it began."""
        began = incident.started + _SILENCE_SLACK * (incident.kind == "silence")
        period = began // self._window
        if self._periods and period not in self._periods:  # A backfill has many, and few events.
            first, last = self._span
            if not first <= began <= last + self._window:
                return None
        events, index = self._near(period)
        if not (count := bisect_right(events, began, key=lambda event: event.time)):
            return None
        (mask,) = index.masks([incident.stream])
        if not (mask := mask & (1 << count) - 1):
            return None
        event = events[mask.bit_length() - 1]
        is_soon = began - event.time <= self._window
        return EventNote(id=event.id, time=event.time, text=event.text) if is_soon else None

    @cached_property
    def _span(self) -> tuple[int, int]:
        """The times of the first event and the last."""
        query = "SELECT (SELECT min(time) FROM fleet_events), (SELECT max(time) FROM fleet_events)"
        first, last = self._db.execute(query).fetchone()
        return (LATEST, 0) if first is None else (first, last)

    def _near(self, period: int) -> tuple[list[Event], ScopeIndex]:
        if period not in self._periods:
            span = (period - 1) * self._window, (period + 1) * self._window
            query = f"{_SELECT} WHERE time >= ? AND time < ? ORDER BY time, id"
            events = _parse(self._db.execute(query, span))
            self._periods[period] = events, ScopeIndex([one.scope for one in events], by_re2)
        return self._periods[period]


def insert(db: sqlite3.Connection, event: Event, receipt: Receipt | None, now: int) -> Event:
    """It gets its id here."""
    request = (receipt.key, receipt.fingerprint) if receipt else (None, None)
    row = event.time, event.text, event.match, now, *request
    number = db.execute("INSERT INTO fleet_events VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
    return replace(event, id=number or 0)


def made_by(db: sqlite3.Connection, key: str) -> tuple[Event, bytes] | None:
    """What a request with this Idempotency-Key made, and its fingerprint."""
    query = "SELECT id, time, text, selector, fingerprint FROM fleet_events WHERE request = ?"
    found = db.execute(query, (key,)).fetchone()
    return found and (Event(*found[:-1]), found[-1])


def incidents_after(db: sqlite3.Connection, event: Event, window_seconds: int) -> list[Incident]:
    """Those that may have begun soon after it, for an event that is told of afterwards."""
    start, end = event.time - _SILENCE_SLACK, event.time + window_seconds * SECOND
    return incidents.begun_between(db, start, end)


def page(
    db: sqlite3.Connection,
    window: Window,
    cursor: int | None,
    limit: int,
    newest_first: bool,
    stream: str | None = None,
) -> list[Event]:
    """In order of time, after the event `cursor`. With `stream`, only those that select it."""
    direction, beyond = ("DESC", "<") if newest_first else ("ASC", ">")
    after = f"(time, id) {beyond} (SELECT time, id FROM fleet_events WHERE id = ?1)"
    terms = f"(?1 IS NULL OR {after}) AND time >= ?2 AND time < ?3"
    query = f"{_SELECT} WHERE {terms} ORDER BY time {direction}, id {direction}"
    with closing(db.execute(query, (cursor, window.start, window.end))) as rows:
        found: Iterable[Event] = (Event(*row) for row in rows)
        return list(islice(found if stream is None else _selecting(found, stream), limit))


def _selecting(events: Iterable[Event], stream: str) -> Iterator[Event]:
    verdicts: dict[str | None, bool] = {}
    for event in events:
        if event.match not in verdicts:
            verdicts[event.match] = bool(matches([stream], event.scope.selector)[0])
        if verdicts[event.match]:
            yield event


def prune(db: sqlite3.Connection, before: int) -> None:
    oldest = incidents.last_id(db, "fleet_events") - MOST_KEPT
    db.execute("DELETE FROM fleet_events WHERE max(time, added) < ? OR id <= ?", (before, oldest))


def _parse(rows: Iterable[tuple[int, int, str, str | None]]) -> list[Event]:
    return [Event(*row) for row in rows]
