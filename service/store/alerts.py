"""An index of the points that raised an alert, committed with them."""

import sqlite3
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from colonnade.service.store.blobs import pack_runs, unpack_rows
from colonnade.service.store.columns import RECORD_LAYOUTS, Columns
from colonnade.service.store.database import insert_rows
from colonnade.service.store.history import Window
from colonnade.service.store.rows import Rows, opaque

SCHEMA = """
CREATE TABLE IF NOT EXISTS alerts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    arrived INTEGER NOT NULL,
    stream INTEGER NOT NULL,
    timestamp INTEGER NOT NULL,
    record BLOB,   -- A plain point's record, as it is.
    rows BLOB      -- Or a point with fields, packed.
);
CREATE INDEX IF NOT EXISTS alerts_by_time ON alerts (timestamp);
CREATE INDEX IF NOT EXISTS alerts_by_stream ON alerts (stream, timestamp);
"""

_LAYOUTS = {layout.itemsize: layout for layout in RECORD_LAYOUTS}

AlertRow = tuple[int, int, int, bytes | None, bytes | None]


class Alerts(NamedTuple):
    numbers: list[int]
    streams: list[str]
    rows: Rows


def gather(rows: Rows, arrived: int) -> list[AlertRow]:
    if not len(raised := rows.records["is_anomaly"].nonzero()[0]):
        return []
    records = rows.records[raised]
    plain = opaque(records).tolist()
    packed: list[bytes | None] = [None] * len(raised)
    if len(named := records["entries"].nonzero()[0]):
        blobs = pack_runs(rows.take(raised[named]), np.arange(len(named) + 1))
        for place, blob in zip(named.tolist(), blobs, strict=True):
            plain[place], packed[place] = None, blob
    keys, times = records["key"].tolist(), records["timestamp"].tolist()
    return list(zip(repeat(arrived), keys, times, plain, packed))


def insert(db: sqlite3.Connection, alerts: Sequence[AlertRow]) -> None:
    insert_rows(db, "INSERT INTO alerts (arrived, stream, timestamp, record, rows)", alerts)


def remove(db: sqlite3.Connection, keys: Sequence[int]) -> None:
    db.executemany("DELETE FROM alerts WHERE stream = ?", [(key,) for key in keys])


def page(
    db: sqlite3.Connection,
    key: int | None,
    window: Window,
    after: Sequence[int],
    limit: int,
    newest_first: bool,
) -> Alerts:
    """Alerts in order of timestamp, continuing `after` the one with that timestamp and number."""
    direction, beyond = ("DESC", "<") if newest_first else ("ASC", ">")
    conditions, arguments = "timestamp >= ? AND timestamp < ?", [window.start, window.end]
    if key is not None:
        conditions += " AND stream = ?"
        arguments.append(key)
    if after:
        conditions += f" AND (timestamp, alerts.id) {beyond} (?, ?)"
        arguments += after
    found = db.execute(
        "SELECT alerts.id, streams.id, record, rows FROM alerts CROSS JOIN streams ON key = stream "
        f"WHERE {conditions} ORDER BY timestamp {direction}, alerts.id {direction} LIMIT ?",
        [*arguments, limit],
    ).fetchall()
    rows = [
        Rows(Columns.from_records(np.frombuffer(record, _LAYOUTS[len(record)])))
        if record
        else unpack_rows(packed)
        for _, _, record, packed in found
    ]
    return Alerts([row[0] for row in found], [row[1] for row in found], Rows.join(rows))
