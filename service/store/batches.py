"""The log's newest part on disk: a row in log.db for each batch, in the order of their commits."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import orjson

from colonnade.service.store import marks, receipts, superseded
from colonnade.service.store.blobs import pack_rows, unpack_rows
from colonnade.service.store.errors import StoreError
from colonnade.service.store.files import Files, unique_name
from colonnade.service.store.rows import Rows

SCHEMA = """
CREATE TABLE IF NOT EXISTS batches (
    id INTEGER PRIMARY KEY,
    arrived INTEGER NOT NULL,
    rows BLOB NOT NULL,   -- Empty if they are in a file, or this is a deletion.
    file TEXT,
    receipts BLOB,        -- Here they cost no page of their own. Compaction indexes them.
    removed BLOB          -- JSON: the ids of expired streams, or {"erased": ids} for a DELETE.
);
"""
# SQLite writes every byte twice, so from here on a file is worth its two syncs.
FILE_BYTES = 128 << 10


class Packed(NamedTuple):
    blob: bytes
    file: str | None = None


class Logged(NamedTuple):
    id: int
    arrived: int
    rows: Rows
    receipts: list[receipts.Stored]
    removed: list[str]
    is_erasure: bool  # Whether a user deleted them.


def pack(files: Files, rows: Rows) -> Packed:
    """It blocks only for rows that pack to FILE_BYTES or more."""
    if len(blob := pack_rows(rows, in_haste=True)) < FILE_BYTES:
        return Packed(blob)
    files.write([name := unique_name(f"{len(rows)}-{len(blob)}", "batch")], [blob])
    return Packed(b"", name)


def insert(
    db: sqlite3.Connection,
    number: int,
    arrived: int,
    packed: Packed,
    riding: Sequence[receipts.Stored] = (),
    removed: Sequence[str] = (),
    is_erasure: bool = False,
) -> None:
    listed = orjson.dumps({"erased": removed} if is_erasure else removed) if removed else None
    row = number, arrived, *packed, receipts.dump(riding), listed
    db.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?)", row)


def read_all(db: sqlite3.Connection, files: Files, after: int) -> Iterator[Logged]:
    """Batches up to `after` come without their rows."""
    for number, arrived, blob, file, riding, removed in db.execute(
        "SELECT * FROM batches ORDER BY id"
    ):
        try:
            blob = (files.directory / file).read_bytes() if file and number > after else blob
            rows = unpack_rows(blob) if number > after and not removed else Rows.join([])
        except FileNotFoundError as error:
            raise StoreError(f"{error.filename} is missing: restore a backup") from None
        except StoreError as error:
            source = files.directory / file if file else f"its batch {number}"
            raise StoreError(f"{source} is damaged ({error}): restore a backup") from None
        ids = orjson.loads(removed or b"[]")
        is_erasure = isinstance(ids, dict)
        ids = ids["erased"] if is_erasure else ids
        yield Logged(number, arrived, rows, receipts.load(riding), ids, is_erasure)


def last_id(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM batches").fetchone()[0])


def file_names(db: sqlite3.Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT file FROM batches WHERE file IS NOT NULL")]


def remove(db: sqlite3.Connection, last: int, most: int) -> tuple[int, list[str], list[str]]:
    """The oldest, up to `last`. Returns their number, their files and their receipts' keys."""
    found = db.execute(
        "DELETE FROM batches WHERE id IN (SELECT id FROM batches WHERE id <= ? ORDER BY id LIMIT ?)"
        " RETURNING file, receipts, id",
        (last, most),
    ).fetchall()
    if found:
        marks.set_dropped(db, dropped := max(number for _, _, number in found))
        superseded.remove(db, dropped)
    moved = [receipt for _, riding, _ in found for receipt in receipts.load(riding)]
    receipts.insert(db, moved)
    return len(found), [file for file, _, _ in found if file], [receipt.key for receipt in moved]
