"""Steps that bring the tables of format 2 to format 3."""

import sqlite3

# A write that creates a stream arrives a little before the stream is made.
_CREATION_MICROSECONDS = 60_000_000


def has_table(db: sqlite3.Connection, name: str) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone())


def tie_incidents_to_streams(log: sqlite3.Connection, history: sqlite3.Connection) -> None:
    """An incident had only its stream's id. One that closed earlier is a deleted namesake's."""
    if has_table(history, "fleet_incidents"):
        history.executemany(
            "UPDATE fleet_incidents SET record = json_set(record, '$.stream_key', ?) "
            "WHERE stream = ? AND (closed IS NULL OR closed > ?) "
            "AND json_extract(record, '$.resolution') IS NOT 'removed'",
            log.execute("SELECT key, id, created - ? FROM streams", (_CREATION_MICROSECONDS,)),
        )
