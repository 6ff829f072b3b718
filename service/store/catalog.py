"""The streams in log.db: their settings, their snapshots, and the changes since those."""

import json
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from colonnade.service.store.database import insert_rows
from colonnade.service.store.errors import StoreError
from colonnade.service.types.points import NO_TIME
from colonnade.service.types.settings import ALGORITHM, Settings

SCHEMA = f"""
CREATE TABLE IF NOT EXISTS streams (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    created INTEGER NOT NULL,
    algorithm INTEGER NOT NULL,           -- As in `settings`, for a release that cannot read those.
    settings TEXT NOT NULL,
    first_settings TEXT NOT NULL,         -- Replay starts from these until there is a snapshot.
    snapshot TEXT,                        -- A file's name.
    covered INTEGER NOT NULL DEFAULT 0,   -- The position at which the snapshot was taken.
    seen_offset INTEGER NOT NULL DEFAULT 0,            -- What an import adds to points_seen.
    imported_time INTEGER NOT NULL DEFAULT {NO_TIME},  -- The last timestamp of an import.
    imported INTEGER NOT NULL DEFAULT 0                -- When that import arrived.
);
CREATE TABLE IF NOT EXISTS changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    stream INTEGER NOT NULL,
    position INTEGER NOT NULL,            -- It comes before the point at this position.
    settings TEXT                         -- NULL for a reset; [kind, arguments] for the rest.
);
CREATE INDEX IF NOT EXISTS changes_by_stream ON changes (stream);
CREATE TABLE IF NOT EXISTS erased (       -- Deleted streams, until no byte of them is on disk.
    key INTEGER PRIMARY KEY,
    deleted INTEGER NOT NULL
);
"""

RESET, CONFIGURE = "reset", "configure"
_IN_KEYS = "IN (SELECT value FROM json_each(?))"


class StoredStream(NamedTuple):
    key: int
    id: str
    created: int
    settings: Settings
    covered: int = 0
    seen_offset: int = 0
    imported_time: int = NO_TIME
    imported: int = 0


class Change(NamedTuple):
    position: int
    kind: str
    arguments: dict[str, Any]  # JSON, but for the `settings` of CONFIGURE.

    @classmethod
    def parse(cls, position: int, text: str | None) -> "Change":
        if text and text.startswith("["):
            return cls(position, *json.loads(text))
        return (
            cls(position, CONFIGURE, {"settings": _parse(text)})
            if text
            else cls(position, RESET, {})
        )

    def dump(self) -> str | None:
        if self.kind == CONFIGURE:
            return _dump(self.arguments["settings"])
        return None if self.kind == RESET else json.dumps([self.kind, self.arguments])


class SnapshotPlace(NamedTuple):
    """Where in its stream's log a snapshot was taken."""

    key: int
    imported: int
    position: int
    change: int  # It includes the changes up to this one.


@dataclass
class Origin:
    """What a stream's points are replayed onto, and the changes among them."""

    settings: Settings
    snapshot: str | None
    covered: int
    changes: list[Change] = field(default_factory=list)


# A fleet shares a few settings among thousands of streams.
_parse = lru_cache(256)(Settings.from_stored)
_dump = lru_cache(256)(Settings.model_dump_json)


def read_streams(db: sqlite3.Connection) -> list[StoredStream]:
    (newest,) = db.execute("SELECT coalesce(max(algorithm), 0) FROM streams").fetchone()
    if newest > ALGORITHM:
        raise StoreError(
            f"the data folder has streams of algorithm version {newest}, and this release runs "
            f"up to {ALGORITHM}: upgrade Colonnade"
        )
    found = db.execute(
        "SELECT key, id, created, settings, covered, seen_offset, imported_time, imported "
        "FROM streams ORDER BY key"
    ).fetchall()  # Or a corrupt row would leave the cursor, and so the database, open.
    return [StoredStream(*row[:3], _parse(row[3]), *row[4:]) for row in found]  # type: ignore[call-arg]


def last_key(db: sqlite3.Connection) -> int:
    found = db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'streams'").fetchone()
    return int(found[0]) if found else 0


def reserve_keys(db: sqlite3.Connection, highest: int) -> None:
    """No new stream will get one up to this."""
    if highest > last_key(db):
        db.execute("DELETE FROM sqlite_sequence WHERE name = 'streams'")
        db.execute("INSERT INTO sqlite_sequence VALUES ('streams', ?)", (highest,))


def keys(db: sqlite3.Connection) -> list[int]:
    return [key for (key,) in db.execute("SELECT key FROM streams")]


def snapshot_names(db: sqlite3.Connection) -> set[str]:
    return {name for (name,) in db.execute("SELECT snapshot FROM streams") if name}


def snapshots_of(db: sqlite3.Connection, keys: list[int]) -> dict[int, str]:
    query = f"SELECT key, snapshot FROM streams WHERE snapshot NOT NULL AND key {_IN_KEYS}"
    return dict(db.execute(query, (orjson.dumps(keys).decode(),)))


def read_origins(db: sqlite3.Connection, keys: list[int]) -> list[Origin]:
    wanted = (orjson.dumps(keys).decode(),)
    origins = {
        key: Origin(_parse(settings), snapshot, covered)
        for key, settings, snapshot, covered in db.execute(
            f"SELECT key, first_settings, snapshot, covered FROM streams WHERE key {_IN_KEYS}",
            wanted,
        )
    }
    for key, position, settings in db.execute(
        f"SELECT stream, position, settings FROM changes WHERE stream {_IN_KEYS} ORDER BY id",
        wanted,
    ):
        origins[key].changes.append(Change.parse(position, settings))
    return [origins[key] for key in keys]


def insert(db: sqlite3.Connection, streams: Iterable[StoredStream]) -> None:
    streams = list(streams)
    # By identity, since hashing settings for each of a fleet's streams is slow.
    texts = {
        number: _dump(own) for number, own in {id(s.settings): s.settings for s in streams}.items()
    }
    rows = [(*s[:3], s.settings.algorithm, *[texts[id(s.settings)]] * 2) for s in streams]
    insert_rows(
        db, "INSERT INTO streams (key, id, created, algorithm, settings, first_settings)", rows
    )


def log_changes(db: sqlite3.Connection, changes: Mapping[int, Change]) -> None:
    for key, change in changes.items():
        settings = change.dump()
        db.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?)", (key, change.position, settings))
        if change.kind == CONFIGURE:
            db.execute("UPDATE streams SET settings = ? WHERE key = ?", (settings, key))


def last_change(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM changes").fetchone()[0])


def set_snapshot(db: sqlite3.Connection, place: SnapshotPlace, name: str) -> list[str]:
    """Returns the file that is not needed: this one, if the stream was deleted or replaced."""
    query = "SELECT snapshot FROM streams WHERE key = ? AND imported = ?"
    if not (found := db.execute(query, (place.key, place.imported)).fetchone()):
        return [name]
    query = "UPDATE streams SET snapshot = ?, covered = ? WHERE key = ?"
    db.execute(query, (name, place.position, place.key))
    db.execute("DELETE FROM changes WHERE stream = ? AND id <= ?", (place.key, place.change))
    return [found[0]] if found[0] else []


def set_import(db: sqlite3.Connection, stream: StoredStream, name: str) -> list[str]:
    settings = stream.settings.algorithm, _dump(stream.settings)
    db.execute(
        "UPDATE streams SET algorithm = ?, settings = ?, seen_offset = ?, imported_time = ?, "
        "imported = ? WHERE key = ?",
        (*settings, stream.seen_offset, stream.imported_time, stream.imported, stream.key),
    )
    place = SnapshotPlace(stream.key, stream.imported, stream.covered, last_change(db))
    return set_snapshot(db, place, name)


def forget_models(db: sqlite3.Connection, streams: Sequence[tuple[int, int, int]]) -> None:
    """Each is a key, its position and its points scored. None may have a snapshot.

    Replay then starts at that position, with a new model.
    """
    db.executemany(
        "UPDATE streams SET first_settings = settings, covered = ?, seen_offset = -?, "
        "imported = imported + 1 WHERE key = ?",
        [(position, scored, key) for key, position, scored in streams],
    )
    db.executemany("DELETE FROM changes WHERE stream = ?", [each[:1] for each in streams])


def remove(db: sqlite3.Connection, keys: Sequence[int]) -> list[str]:
    """Returns the snapshot files that are no longer needed."""
    wanted = (orjson.dumps(keys).decode(),)
    db.execute(f"DELETE FROM changes WHERE stream {_IN_KEYS}", wanted)
    found = db.execute(f"DELETE FROM streams WHERE key {_IN_KEYS} RETURNING snapshot", wanted)
    return [name for (name,) in found if name]


def read_erased(db: sqlite3.Connection) -> dict[int, int]:
    """When each was deleted, by its key."""
    return dict(db.execute("SELECT key, deleted FROM erased"))


def add_erased(db: sqlite3.Connection, keys: Sequence[int], now: int) -> None:
    insert_rows(db, "INSERT INTO erased", [(key, now) for key in keys])


def drop_erased(db: sqlite3.Connection, keys: Sequence[int]) -> None:
    db.execute(f"DELETE FROM erased WHERE key {_IN_KEYS}", (orjson.dumps(keys).decode(),))
