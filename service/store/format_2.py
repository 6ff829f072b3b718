"""Steps that bring the tables of format 2 to format 3."""

import sqlite3
import struct

import numpy as np

from colonnade.service.store.blobs import pack, unpack
from colonnade.service.store.progress import PROGRESS

# A write that creates a stream arrives a little before the stream is made.
_CREATION_MICROSECONDS = 60_000_000
_SERIES_BYTES = 83
# `returned`, `absence`, `held` and `lag`. With no earlier sum to judge by, nobody seems replaced.
_SERIES_ADDED = np.frombuffer(struct.pack("<qqdi", 0, 0, np.inf, 0), np.uint8)
_PROGRESS = np.dtype(
    [(name, "<i8") for name in ("key", "position", "scored")]
    + [(name, "<i8") for name in ("last_time", "last_arrival", "last_alert")]
    + [(name, "<f8") for name in ("last_value", "last_score", "last_raw", "heat")]
    + [("last_status", "<i8")]
)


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


def widen_progress(history: sqlite3.Connection) -> None:
    """A stream's progress gains its run of nulls, which is counted from here on."""
    if has_table(history, "checkpoint"):
        for (blob,) in history.execute("SELECT progress FROM checkpoint").fetchall():
            (old,) = unpack(blob, [_PROGRESS])
            new = np.zeros(len(old), PROGRESS)
            for name in {*(_PROGRESS.names or ())} - {"last_raw"}:
                new[name] = old[name]
            history.execute("UPDATE checkpoint SET progress = ?", (pack([new]),))


def widen_series(log: sqlite3.Connection) -> None:
    """Records of Prometheus series are packed, and gain what sums need."""
    if has_table(log, "fleet_series"):
        for number, blob in log.execute("SELECT id, records FROM fleet_series").fetchall():
            records = np.frombuffer(blob, np.uint8).reshape(-1, _SERIES_BYTES)
            records = np.hstack([records, np.tile(_SERIES_ADDED, (len(records), 1))])
            wider = pack([records.view(f"V{records.shape[1]}")[:, 0]])
            log.execute("UPDATE fleet_series SET records = ? WHERE id = ?", (wider, number))
