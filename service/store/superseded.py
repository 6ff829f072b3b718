"""What a stream was before its settings changed or it was deleted.

After a crash, incident tracking needs that for the batches that it has yet to see. A row goes
with the batch that it follows.
"""

import sqlite3
from functools import cache
from typing import NamedTuple

from colonnade.service.types.settings import Settings

_KEEP = """BEGIN
    INSERT OR IGNORE INTO superseded
    SELECT id, old.key, old.id, old.settings FROM batches ORDER BY id DESC LIMIT 1;
END"""
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS superseded (
    batch INTEGER NOT NULL,  -- The last before the change. A deletion is itself a batch.
    key INTEGER NOT NULL,
    id TEXT NOT NULL,
    settings TEXT NOT NULL,
    PRIMARY KEY (batch, key)
);
CREATE TRIGGER IF NOT EXISTS keep_changed BEFORE UPDATE OF settings ON streams {_KEEP};
CREATE TRIGGER IF NOT EXISTS keep_deleted BEFORE DELETE ON streams {_KEEP};
"""


class Superseded(NamedTuple):
    batch: int
    key: int
    id: str
    settings: Settings


def read_after(db: sqlite3.Connection, batch: int) -> list[Superseded]:
    """In order. Of namesakes, the earlier has the lower key."""
    query = "SELECT * FROM superseded WHERE batch > ? ORDER BY batch, key"
    found, parse = db.execute(query, (batch,)).fetchall(), cache(Settings.from_stored)
    return [Superseded(number, key, name, parse(text)) for number, key, name, text in found]


def remove(db: sqlite3.Connection, last_batch: int) -> None:
    db.execute("DELETE FROM superseded WHERE batch <= ?", (last_batch,))
