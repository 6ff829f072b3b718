"""Notifications that are not yet delivered: a queue on disk for each receiver."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256

import orjson

from colonnade.service.alerting.groups import Report
from colonnade.service.alerting.incidents import Incident
from colonnade.service.alerting.sections import Receiver
from colonnade.service.types.labels import NAME

SCHEMA = (
    """CREATE TABLE IF NOT EXISTS fleet_outbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        receiver TEXT NOT NULL,
        queued INTEGER NOT NULL,
        incident TEXT NOT NULL  -- Its record when it was told, or its group's report.
    )""",
    "CREATE INDEX IF NOT EXISTS fleet_outbox_by_receiver ON fleet_outbox (receiver)",
    "CREATE TABLE IF NOT EXISTS fleet_receivers (receiver TEXT PRIMARY KEY)",
)


def queue_of(receiver: Receiver) -> str:
    """A webhook's URL is often its secret, so it stays out of the data folder and its backups."""
    name = f"{receiver.alertmanager} {receiver.webhook}" + " groups" * (receiver.per == "group")
    if receiver.match or receiver.min_severity != "warning":
        name += f" {receiver.min_severity} {receiver.match}"
    return sha256(name.encode()).hexdigest()[:16]


def is_for(receiver: Receiver, news: Incident | Report) -> bool:
    """Neither test can stop holding, so a receiver hears the end of all that it has heard of."""
    subject = news.group if isinstance(news, Report) else news
    is_strict = receiver.min_severity == "critical"
    if (is_strict and not subject.told_critical) or (subject.is_escalation and not is_strict):
        return False
    if not receiver.match:
        return True
    labels = (news.group.alert_labels or {}) if isinstance(news, Report) else news.alert_labels()
    return receiver.selector.matches({NAME: labels.get("metric", ""), **labels})


def enrol(db: sqlite3.Connection, receivers: Sequence[Receiver]) -> list[Receiver]:
    """Remember these in place of the last ones. Returns those that are new."""
    known = {queue for (queue,) in db.execute("SELECT receiver FROM fleet_receivers")}
    db.execute("DELETE FROM fleet_receivers")
    queues = [(queue_of(receiver),) for receiver in receivers]
    db.executemany("INSERT OR IGNORE INTO fleet_receivers VALUES (?)", queues)
    return [receiver for receiver in receivers if queue_of(receiver) not in known]


def put(
    db: sqlite3.Connection,
    receivers: Iterable[Receiver],
    incidents: list[Incident],
    reports: list[Report],
    now: int,
) -> None:
    if not incidents and not reports:
        return
    for queue, receiver in {queue_of(receiver): receiver for receiver in receivers}.items():
        offered: Sequence[Incident | Report] = reports if receiver.per == "group" else incidents
        if news := [one for one in offered if is_for(receiver, one)]:
            db.execute(
                "INSERT INTO fleet_outbox SELECT NULL, ?, ?, value FROM json_each(?) ORDER BY key",
                (queue, now, orjson.dumps(news).decode()),
            )


def peek(db: sqlite3.Connection, queue: str, limit: int) -> dict[int, Incident | Report]:
    query = "SELECT id, incident FROM fleet_outbox WHERE receiver = ? ORDER BY id LIMIT ?"
    return {number: _parse(record) for number, record in db.execute(query, (queue, limit))}


def select(
    db: sqlite3.Connection, condition: str, *values: int
) -> Iterator[tuple[int, Incident | Report]]:
    """Of all queues. Each may be rewritten before the next is taken."""
    for (number,) in db.execute(
        f"SELECT id FROM fleet_outbox WHERE {condition}", values
    ).fetchall():
        found = db.execute("SELECT incident FROM fleet_outbox WHERE id = ?", (number,))
        yield number, _parse(found.fetchone()[0])


def rewrite(db: sqlite3.Connection, number: int, news: Incident | Report) -> None:
    record = orjson.dumps(news).decode()
    db.execute("UPDATE fleet_outbox SET incident = ? WHERE id = ?", (record, number))


def _parse(text: str) -> Incident | Report:
    record = orjson.loads(text)
    return (Report if "suspects" in record else Incident).parse(record)


def remove(db: sqlite3.Connection, queue: str, last: int) -> None:
    db.execute("DELETE FROM fleet_outbox WHERE receiver = ? AND id <= ?", (queue, last))


def size(db: sqlite3.Connection, queue: str) -> int:
    query = "SELECT count(*) FROM fleet_outbox WHERE receiver = ?"
    return int(db.execute(query, (queue,)).fetchone()[0])


def expire(db: sqlite3.Connection, queued_before: int) -> int:
    return db.execute("DELETE FROM fleet_outbox WHERE queued < ?", (queued_before,)).rowcount
