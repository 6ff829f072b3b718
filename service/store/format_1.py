"""Converts format 1, which kept incidents in log.db and history as rows of history.db."""

import logging
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from colonnade.service.store import marks, segments
from colonnade.service.store.blobs import unpack_rows
from colonnade.service.store.errors import StoreError
from colonnade.service.store.files import Files
from colonnade.service.store.rows import Rows

log = logging.getLogger("colonnade")

_INCIDENT_TABLES = ("fleet_incidents", "fleet_outbox", "fleet_receivers")


def has_chunks(history: sqlite3.Connection) -> bool:
    return bool(_schema(history, "chunks"))


def convert(
    old: sqlite3.Connection,
    recent: sqlite3.Connection,
    history: sqlite3.Connection,
    directory: Path,
) -> None:
    """`old` is the original history.db. The other two are the copies."""
    history.executescript(f"{segments.SCHEMA} {marks.SCHEMA} BEGIN;")
    _move_incidents(recent, history)
    if "receipts" not in _schema(recent, "batches")[0]:
        for column in ("file TEXT", "receipts BLOB", "removed BLOB"):
            recent.execute(f"ALTER TABLE batches ADD COLUMN {column}")
    files = Files(directory, ())
    for last, written, rows in _gather_chunks(old):
        rows = rows.take(np.argsort(rows.records["key"], kind="stable"))
        segments.insert(history, [segments.write(files, last, rows, written)])


def _schema(db: sqlite3.Connection, table: str) -> list[str]:
    query = (
        "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql IS NOT NULL ORDER BY type DESC"
    )
    return [statement for (statement,) in db.execute(query, (table,))]


def _move_incidents(recent: sqlite3.Connection, history: sqlite3.Connection) -> None:
    """Format 1 committed them with the points, so they reflect every batch."""
    for table in _INCIDENT_TABLES:
        if (statements := _schema(recent, table)) and not _schema(history, table):
            for statement in statements:
                history.execute(statement)
            history.executemany(
                "INSERT INTO sqlite_sequence VALUES (?, ?)",
                recent.execute("SELECT * FROM sqlite_sequence WHERE name = ?", (table,)),
            )
            rows = recent.execute(f"SELECT * FROM {table}")
            places = ",".join("?" * len(rows.description))
            history.executemany(f"INSERT INTO {table} VALUES ({places})", rows)
        recent.execute(f"DROP TABLE IF EXISTS {table}")
    (last,) = recent.execute("SELECT coalesce(max(id), 0) FROM batches").fetchone()
    marks.set_followed(history, last)


def _gather_chunks(db: sqlite3.Connection) -> Iterator[tuple[int, int, Rows]]:
    """A segment's worth at a time, each after the id and the time of its last chunk."""
    parts: list[Rows] = []
    cells = number = written = 0
    for number, key, written, blob in db.execute(
        "SELECT id, stream, written, rows FROM chunks ORDER BY id"
    ):
        try:
            parts.append(unpack_rows(blob))
            cells += len(parts[-1]) + len(parts[-1].entries)
        except StoreError as error:
            log.error("leaving out some history of the stream with key %d: %s", key, error)
        if cells >= segments.SEGMENT_CELLS:
            yield number, written, Rows.join(parts)
            parts, cells = [], 0
    if cells:
        yield number, written, Rows.join(parts)
