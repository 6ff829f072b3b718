"""How far through the log's batches the parts of history.db, and its own trimming, have come."""

import sqlite3

import numpy as np

from colonnade.service.store.blobs import unpack
from colonnade.service.store.progress import PROGRESS
from colonnade.service.store.rows import Table

SCHEMA = """
CREATE TABLE IF NOT EXISTS checkpoint (
    id INTEGER PRIMARY KEY CHECK (id = 0),
    batch INTEGER NOT NULL,       -- Batches up to this one are in segments.
    progress BLOB NOT NULL        -- Every stream's progress at that batch.
);
CREATE TABLE IF NOT EXISTS followed (
    id INTEGER PRIMARY KEY CHECK (id = 0),
    batch INTEGER NOT NULL        -- Incidents reflect the batches up to this one.
);
"""
LOG_SCHEMA = """
CREATE TABLE IF NOT EXISTS dropped (
    id INTEGER PRIMARY KEY CHECK (id = 0),
    batch INTEGER NOT NULL        -- The log has let go of the batches up to this one.
);
"""


def read_checkpoint(db: sqlite3.Connection) -> tuple[int, Table]:
    found = db.execute("SELECT batch, progress FROM checkpoint").fetchone()
    return (found[0], unpack(found[1], [PROGRESS])[0]) if found else (0, np.empty(0, PROGRESS))


def set_checkpoint(db: sqlite3.Connection, batch: int, progress: bytes) -> None:
    db.execute("REPLACE INTO checkpoint VALUES (0, ?, ?)", (batch, progress))


def read_followed(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT coalesce(max(batch), 0) FROM followed").fetchone()[0])


def set_followed(db: sqlite3.Connection, batch: int) -> None:
    db.execute("REPLACE INTO followed VALUES (0, ?)", (batch,))


def read_dropped(log: sqlite3.Connection) -> int | None:
    """None if no batch has been dropped since the folder got its present format."""
    found = log.execute("SELECT batch FROM dropped").fetchone()
    return int(found[0]) if found else None


def set_dropped(log: sqlite3.Connection, batch: int) -> None:
    log.execute("REPLACE INTO dropped VALUES (0, ?)", (batch,))
