"""Takes the incidents of streams that a user has deleted out of the tables and the outbox."""

import sqlite3
from collections import Counter
from dataclasses import replace

import orjson

from colonnade.service.alerting import groups, incidents, outbox
from colonnade.service.alerting.grouper import alert_labels_of
from colonnade.service.alerting.groups import Report
from colonnade.service.alerting.incidents import Incident

NAMELESS = "(deleted stream)"
# What a receiver needs to match news to what it has heard, and to know if it is for it.
_KEPT = (
    *("anomaly_score", "highest_score", "alerts", "notified", "labels", "ended", "resolution"),
    *("told_critical", "is_escalation", "worsened", "turns_from", "group"),
)
_NAMES_DELETED = "json_extract(incident, '$.group.names_deleted')"


def erase(db: sqlite3.Connection, streams: list[str]) -> list[Incident]:
    """They must all be resolved. A group goes with its last incident. Returns those erased."""
    found = db.execute(
        "DELETE FROM fleet_incidents WHERE stream IN (SELECT value FROM json_each(?)) "
        "RETURNING record",
        (orjson.dumps(streams).decode(),),
    )
    erased = [Incident.parse(orjson.loads(record)) for (record,) in found]
    numbers = {one.id for one in erased}
    for number, count in Counter(one.group for one in erased if one.group).items():
        for group in groups.read(db, number):
            if group.ended is not None and not incidents.resolved_members(db, [number]):
                db.execute("DELETE FROM fleet_groups WHERE id = ?", (number,))
            else:
                group.drop(numbers, count)
                record = orjson.dumps(group).decode()
                db.execute("UPDATE fleet_groups SET record = ? WHERE id = ?", (record, number))
    if named := {(one.group, *alert_labels_of(one).items()) for one in erased}:
        for row, news in outbox.select(db, "json_type(incident, '$.suspects') NOT NULL"):
            told = news.group if isinstance(news, Report) else None
            if told and (told.id, *(told.alert_labels or {}).items()) in named:
                told.names_deleted = True
                outbox.rewrite(db, row, news)
    return erased


def is_undelivered(db: sqlite3.Connection, until: int) -> bool:
    """Whether a receiver may have yet to be told of a stream that was deleted by then."""
    query = f"SELECT 1 FROM fleet_outbox WHERE queued <= ? OR {_NAMES_DELETED}"
    return bool(db.execute(query, (until,)).fetchone())


def redact(db: sqlite3.Connection, until: int) -> bool:
    """Take the names and values of those streams out of the notifications that still wait.

    An open group's alert keeps its labels, since new ones would page again. Returns whether
    there is no such group.
    """
    named = {group.id for group in groups.read_open(db) if group.names_deleted}

    def redacted(one: Incident) -> Incident:
        if incidents.read(db, [one.id]):
            return one
        kept = {name: getattr(one, name) for name in _KEPT}
        return Incident(one.id, NAMELESS, one.kind, one.started, one.reason, **kept)

    for row, news in outbox.select(db, f"queued <= ? OR {_NAMES_DELETED}", until):
        if isinstance(news, Incident):
            outbox.rewrite(db, row, redacted(news))
            continue
        group = news.group if groups.read(db, news.group.id) else replace(news.group, labels={})
        if group.names_deleted and group.id not in named:
            labels = {"alertname": (group.alert_labels or {})["alertname"], "stream": NAMELESS}
            group = replace(group, alert_labels=labels, names_deleted=False)
        suspects = [(redacted(one), score) for one, score in news.suspects]
        outbox.rewrite(db, row, Report(group, suspects))
    return not named
