"""The data folder, open.

New points go to log.db, a blob for each batch, and stay in memory as the tail. Compaction sorts
the tail by stream into history.db. That is a second file so that its long transactions never
hold up a commit.
"""

import asyncio
import shutil
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from colonnade.service.store import alerts, catalog, chunks, outages, receipts
from colonnade.service.store.blobs import unpack_rows
from colonnade.service.store.database import Database
from colonnade.service.store.errors import StoreError
from colonnade.service.store.folder import HISTORY, LOG, MARKER, SNAPSHOTS, Folder
from colonnade.service.store.history import History, index_in
from colonnade.service.store.journal import Journal
from colonnade.service.store.progress import UNSTARTED, advance
from colonnade.service.store.rows import Rows, Table, stream_order
from colonnade.service.store.snapshots import SnapshotFiles
from colonnade.service.store.tail import Tail

T = TypeVar("T")

_BATCHES = """
CREATE TABLE IF NOT EXISTS batches (
    id INTEGER PRIMARY KEY,
    arrived INTEGER NOT NULL,
    rows BLOB NOT NULL
);
"""
_DELETION_STEPS = 32  # Small transactions, so that commits of points slip in between them.
_PRUNE_ROWS = 2000


class Store:
    """Used from the event loop. `tidying` is held to compact, trim or sweep."""

    def __init__(self, path: Path, settled: Callable[[bool], None]) -> None:
        with ExitStack() as opened:
            self.folder = opened.enter_context(closing(Folder(path)))
            schema = _BATCHES + catalog.SCHEMA + alerts.SCHEMA + receipts.SCHEMA + outages.SCHEMA
            self._log = opened.enter_context(closing(Database(path / LOG, schema)))
            self._chunks = opened.enter_context(closing(Database(path / HISTORY, chunks.SCHEMA)))
            self.journal = opened.enter_context(closing(Journal(self._log, settled)))
            with self._log.reading() as db:
                self.snapshots = SnapshotFiles(self.folder.snapshots, catalog.snapshot_names(db))
                self.last_key = catalog.last_key(db)
            self._opened = opened.pop_all()
        self.tidying = asyncio.Lock()
        self.tails = [Tail()]  # All but the last are being compacted.
        self.history_bytes = 0
        self._removed: set[int] = set()
        self._compacted = self._last_issued = self._last_batch = 0

    def recover(self) -> tuple[list[catalog.StoredStream], Table]:
        """Read back the tail. Returns every stream and its progress. Blocks."""
        try:
            with self._log.reading() as log, self._chunks.reading() as history:
                streams = catalog.read_streams(log)
                self._compacted, checkpoint = chunks.read_checkpoint(history)
                sizes = chunks.sizes(history)
                arrivals = self._read_tail(log)
        except (sqlite3.DatabaseError, StoreError) as error:
            raise StoreError(f"cannot open {self.folder.path}: {error}") from None
        self.history_bytes = sum(sizes.values())
        self._removed = set(sizes) - {stream.key for stream in streams}
        return streams, _progress(streams, checkpoint, self.tails[0].view().rows, arrivals)

    def _read_tail(self, db: sqlite3.Connection) -> dict[int, int]:
        """Returns when each stream's last point arrived."""
        arrivals: dict[int, int] = {}
        self._last_batch = self._compacted
        query = "SELECT id, arrived, rows FROM batches WHERE id > ? ORDER BY id"
        for batch, arrived, blob in db.execute(query, (self._compacted,)):
            rows = unpack_rows(blob)
            self.tails[0].append(rows, arrived)
            arrivals |= dict.fromkeys(rows.records["key"].tolist(), arrived)
            self._last_batch = batch
        self._last_issued = self._last_batch
        return arrivals

    async def append(
        self,
        rows: Rows,
        blob: bytes,
        arrived: int,
        also: Callable[[sqlite3.Connection], None],
        applied: Callable[[], None],
    ) -> None:
        """Commit `rows`, packed as `blob`, in one transaction with `also`."""
        self._last_issued += 1
        batch = self._last_issued

        def write(db: sqlite3.Connection) -> None:
            db.execute("INSERT INTO batches VALUES (?, ?, ?)", (batch, arrived, blob))
            also(db)

        def remember() -> None:
            self.tails[-1].append(rows, arrived)
            self._last_batch = batch
            applied()

        await self.journal.commit(write, remember)

    def history(self) -> History:
        return History(self._chunks, self._compacted, tuple(tail.view() for tail in self.tails))

    def read_now(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """On the caller's thread, for one statement that is quicker than a change of threads."""
        return self._log.look_up(query)

    async def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        def in_one_view() -> T:
            with self._log.reading() as db:
                return query(db)

        return await asyncio.to_thread(in_one_view)

    def forget(self, keys: list[int]) -> None:
        """These streams have left the catalog; their chunks go at the next trim."""
        self._removed.update(keys)

    async def compact(self, progress: Callable[[], Table], now: int) -> None:
        """Move the tail into chunks. `progress` copies that of every stream as it stands."""
        if self.tails[-1].batches:
            self.tails.append(Tail())
        sealed = [tail.view().rows for tail in self.tails[:-1]]
        first, last, checkpoint = self._compacted, self._last_batch, progress()

        def write() -> int:
            with self._chunks.writing() as db:
                return chunks.compact(db, Rows.join(sealed), checkpoint, last, now)

        self.history_bytes += await asyncio.to_thread(write)
        self._compacted, self.tails = last, self.tails[-1:]
        for stop in np.unique(np.linspace(first, last, _DELETION_STEPS, dtype=np.int64)).tolist():
            await self.journal.commit(partial(_delete_batches, stop))

    async def trim(self, covered: Mapping[int, int], before: int, most_bytes: int) -> set[int]:
        """Apply the limits on history. Returns the streams that need a snapshot to meet them."""
        removed = set(self._removed)

        def write() -> tuple[int, set[int]]:
            with self._chunks.writing() as db:
                left = self.history_bytes - chunks.purge(db, removed)
                trimmed = chunks.trim(db, covered, before, left - most_bytes)
            return left - trimmed.size, trimmed.held

        self.history_bytes, held = await asyncio.to_thread(write)
        self._removed -= removed
        await asyncio.to_thread(self._chunks.shrink)
        return held

    async def prune(self, table: str, before: int, most_rows: int) -> None:
        """Drop the rows of `alerts` or `receipts` that arrived `before`, or are too many."""
        query = (
            f"DELETE FROM {table} WHERE id IN (SELECT id FROM {table} ORDER BY id LIMIT ?) "
            f"AND (arrived < ? OR id <= (SELECT max(id) FROM {table}) - ?)"
        )
        arguments = (_PRUNE_ROWS, before, most_rows)
        while await self.journal.commit(lambda db: db.execute(query, arguments).rowcount):
            pass

    async def copy_to(self, target: Path) -> None:
        """Fill an empty folder with the store as of one commit, while writes go on."""
        with ExitStack() as reading:
            async with self.tidying:
                log = reading.enter_context(self._log.reading())
                history = reading.enter_context(self._chunks.reading())
                history.execute("SELECT count(*) FROM checkpoint").fetchall()  # Fixes its view.
                names = await asyncio.to_thread(catalog.snapshot_names, log)
                await asyncio.to_thread(self.snapshots.copy, names, target / SNAPSHOTS)
            await asyncio.to_thread(_copy_database, log, target / LOG)
            await asyncio.to_thread(_copy_database, history, target / HISTORY)
        shutil.copyfile(self.folder.path / MARKER, target / MARKER)

    def close(self) -> None:
        self._opened.close()


def _delete_batches(last: int, db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM batches WHERE id <= ?", (last,))


def _copy_database(source: sqlite3.Connection, path: Path) -> None:
    with closing(sqlite3.connect(path)) as copy:
        source.backup(copy)


def _progress(
    streams: list[catalog.StoredStream], checkpoint: Table, tail: Rows, arrivals: dict[int, int]
) -> Table:
    progress = np.full(len(streams), UNSTARTED)
    progress["key"] = keys = np.array([stream.key for stream in streams], np.int64)
    checkpoint = checkpoint[np.isin(checkpoint["key"], keys)]
    progress[index_in(keys, checkpoint["key"])] = checkpoint
    tail = tail.where(np.isin(tail.records["key"], keys))
    order, advanced, offsets = stream_order(tail)
    numbers = index_in(keys, advanced)
    advance(progress, numbers, offsets, tail.take(order).records, 0)
    progress["last_arrival"][numbers] = [arrivals[key] for key in advanced.tolist()]
    touched = [max(stream.created, stream.imported) for stream in streams]
    progress["last_arrival"] = np.maximum(progress["last_arrival"], np.array(touched, np.int64))
    return progress
