"""Takes the incidents of streams that a user has deleted out of the tables."""

import sqlite3
from collections import Counter

import orjson

from colonnade.service.alerting import groups, incidents
from colonnade.service.alerting.incidents import Incident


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
    return erased


def is_undelivered(db: sqlite3.Connection, until: int) -> bool:
    """Whether a receiver has yet to be told something that names a stream deleted by then."""
    query = (
        "SELECT 1 FROM fleet_outbox "
        "WHERE queued <= ? OR json_extract(incident, '$.group.names_deleted') UNION ALL "
        "SELECT 1 FROM fleet_groups "
        "WHERE closed IS NULL AND json_extract(record, '$.names_deleted')"
    )
    return bool(db.execute(query, (until,)).fetchone())
