"""The data folder, open.

New points are committed to log.db a batch at a time, and stay in memory as the tail. Compaction
sorts the tail by stream into segments. history.db holds what is derived from the log: the list of
segments, and incidents. It has a writer of its own, so it never holds up a commit of points.
"""

import asyncio
import shutil
import sqlite3
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from colonnade.service.store import (
    alerts,
    batches,
    catalog,
    marks,
    outages,
    receipts,
    retention,
    segments,
)
from colonnade.service.store.batches import Logged, Packed
from colonnade.service.store.blobs import pack
from colonnade.service.store.compaction import compact
from colonnade.service.store.database import Database
from colonnade.service.store.errors import StoreError, unwritable
from colonnade.service.store.files import Files
from colonnade.service.store.folder import (
    BATCHES,
    HISTORY,
    LOG,
    MARKER,
    SEGMENTS,
    SNAPSHOTS,
    Folder,
)
from colonnade.service.store.history import History
from colonnade.service.store.journal import Journal
from colonnade.service.store.losses import Losses
from colonnade.service.store.migration import migrate
from colonnade.service.store.progress import UNSTARTED, advance
from colonnade.service.store.reserve import Reserve
from colonnade.service.store.rows import Index, Rows, Table
from colonnade.service.store.segments import Segment, Segments
from colonnade.service.store.snapshots import SnapshotFiles
from colonnade.service.store.tail import Tail
from colonnade.service.types.problems import Problem

T = TypeVar("T")
Statements = Callable[[sqlite3.Connection], T]

TAIL_ROOM = 1 << 22  # Points. A tail that outgrows it is moved.
_LOG_SCHEMA = batches.SCHEMA + catalog.SCHEMA + alerts.SCHEMA + receipts.SCHEMA + outages.SCHEMA
_RIDING_BYTES = 256  # A receipt with a longer outcome goes straight to its table.
_DELETED_AT_ONCE = 500  # Rows. Small transactions, so that commits of points slip in between.
_TRIM_SECONDS = 2.0  # At a time, so that compaction is not kept waiting.
_NO_RESERVE = OSError("the disk is nearly full")


class Recovered(NamedTuple):
    streams: list[catalog.StoredStream]
    progress: Table
    unfollowed: list[Logged]  # The batches that incidents do not yet reflect.


class Store:
    """Used from the event loop. Files leave, and segments change, under `_tidying`."""

    def __init__(self, path: Path) -> None:
        with ExitStack() as opened:
            self.folder = opened.enter_context(closing(Folder(path)))
            migrate(self.folder)
            self._log = opened.enter_context(closing(Database(path / LOG, _LOG_SCHEMA)))
            schema = segments.SCHEMA + marks.SCHEMA
            self._history = opened.enter_context(closing(Database(path / HISTORY, schema)))
            self.journal = opened.enter_context(closing(Journal(self._log)))
            self.derived = opened.enter_context(closing(Journal(self._history)))
            self.reserve = opened.enter_context(closing(Reserve(self.folder.scratch)))
            self._opened = opened.pop_all()
        self._tidying, self._trimming = asyncio.Lock(), asyncio.Lock()
        self.deletions = 0
        self._deleted: list[int] = []  # Since the last trim.
        self._has_trimmed = False  # Until then, any segment may hold deleted streams.
        self.tails = deque([Tail(TAIL_ROOM)])  # All but the last are sealed, to be compacted.
        self._seals: deque[tuple[int, Table]] = deque()  # Their last batches, and the progress.
        self._receipts: dict[str, receipts.Stored] = {}  # Those that ride in batches.

    @property
    def history_bytes(self) -> int:
        return self._segments.size

    @property
    def failure(self) -> str | None:
        """Why the disk takes no writes, if it does not."""
        spent = f"cannot write to the data folder: {_NO_RESERVE}" if self.reserve.is_spent else None
        return self.journal.failure or spent

    def recover(self) -> Recovered:
        """Call it once, before anything else. Blocks."""
        try:
            with self._log.reading() as log, self._history.reading() as history:
                recovered = self._read(log, history)
        except (sqlite3.DatabaseError, StoreError) as error:
            raise StoreError(f"cannot open {self.folder.path}: {error}") from None
        self.reserve.fill()
        return recovered

    def _read(self, log: sqlite3.Connection, history: sqlite3.Connection) -> Recovered:
        path, streams = self.folder.path, catalog.read_streams(log)
        self.last_key, self.followed = catalog.last_key(log), marks.read_followed(history)
        self._segments = segments.read_all(history, path / SEGMENTS)
        self._segment_files = Files(path / SEGMENTS, (s.path.name for s in self._segments.all))
        self._batch_files = Files(path / BATCHES, batches.file_names(log))
        self.snapshots = SnapshotFiles(path / SNAPSHOTS, catalog.snapshot_names(log))
        self._compacted, checkpoint = marks.read_checkpoint(history)
        self._last_batch = max(self._compacted, self.followed)

        keys = np.array([stream.key for stream in streams], np.int64)
        # The last record takes the points of streams that have since been deleted.
        progress, unfollowed = np.full(len(keys) + 1, UNSTARTED), []
        progress["key"][:-1] = keys

        def places(wanted: Index) -> Index:
            found = keys.searchsorted(wanted)
            return np.where(progress["key"][found] == wanted, found, len(keys))

        progress[places(checkpoint["key"])] = checkpoint
        for batch in batches.read_all(log, self._batch_files, min(self._compacted, self.followed)):
            if batch.id > self._compacted and len(rows := batch.rows):
                self.tails[0].append(rows, batch.arrived)
                offsets = rows.runs()
                owners = places(rows.records["key"][offsets[:-1]])
                advance(progress, owners, offsets, rows.records.words, batch.arrived)
            unfollowed += [batch] * (batch.id > self.followed)
            self._receipts |= {receipt.key: receipt for receipt in batch.receipts}
            self._last_batch = max(self._last_batch, batch.id)
        progress = progress[:-1]
        touched = np.array([max(stream.created, stream.imported) for stream in streams], np.int64)
        progress["last_arrival"] = np.maximum(progress["last_arrival"], touched)
        return Recovered(streams, progress, unfollowed)

    def check_space(self) -> None:
        if self.reserve.is_spent:
            raise unwritable(_NO_RESERVE)

    def pack(self, rows: Rows) -> Packed:
        """Any thread may call it. It writes a file if the rows are many."""
        return batches.pack(self._batch_files, rows)

    async def append(
        self,
        rows: Rows,
        packed: Packed,
        arrived: int,
        stored: Sequence[receipts.Stored],
        also: Statements[object],
        applied: Callable[[int], None],
    ) -> None:
        """Commit `rows` in one transaction with `also`. `applied` is told the batch's number."""
        number = self._last_batch = self._last_batch + 1
        riding = [receipt for receipt in stored if len(receipt.outcome) <= _RIDING_BYTES]

        def write(db: sqlite3.Connection) -> None:
            batches.insert(db, number, arrived, packed, riding)
            receipts.insert(db, [each for each in stored if len(each.outcome) > _RIDING_BYTES])
            also(db)

        def remember() -> None:
            self.tails[-1].append(rows, arrived)
            self._receipts.update((receipt.key, receipt) for receipt in riding)

        try:
            await self.journal.commit(write, committed=remember, applied=partial(applied, number))
        except Exception:
            self._batch_files.discard([packed.file] if packed.file else [])
            raise

    async def remove(
        self,
        keys: list[int],
        ids: list[str],
        now: int,
        also: Statements[object],
        applied: Callable[[int], None],
    ) -> None:
        """Delete streams, likewise. Their history goes at a later trim."""

        def write(number: int, db: sqlite3.Connection) -> list[str]:
            batches.insert(db, number, now, Packed(b""), removed=ids)
            also(db)
            alerts.remove(db, keys)
            return catalog.remove(db, keys)

        async def attempt() -> None:
            number = self._last_batch = self._last_batch + 1
            done = partial(applied, number)
            self.snapshots.discard(await self.journal.commit(partial(write, number), applied=done))

        if self.failure:
            self.reserve.spend()  # Compaction and retention need it too.
        try:
            await attempt()
        except Problem:
            self.reserve.spend()
            try:
                await attempt()
            except Problem:
                await asyncio.to_thread(self.reserve.fill)
                raise
        self._deleted += keys
        self.deletions += 1

    def receipt(self, key: str) -> receipts.Stored | None:
        return self._receipts.get(key) or self._log.look_up(partial(receipts.find, key=key))

    def history(self) -> History:
        return History(self._segments, tuple(tail.view for tail in tuple(self.tails)))

    def losses(self) -> Losses:
        return Losses(self._segments)

    def read_now(self, query: Statements[T]) -> T:
        """On the caller's thread, for one statement that is quicker than a change of threads."""
        return self._log.look_up(query)

    async def compact(self, progress: Callable[[], Table], now: int) -> None:
        """Move the oldest tail into segments. `progress` copies that of every stream."""
        async with self._tidying:
            await self._compact(progress, now)

    async def _compact(self, progress: Callable[[], Table], now: int) -> None:
        if not self._seals:
            last, room = self._last_batch, max(TAIL_ROOM, 2 * self.tails[-1].view.length)
            # In line with the commits, so that the tail and the progress end at the same batch.
            await self.journal.commit(
                lambda _: None,
                committed=lambda: self.tails.append(Tail(room)),
                applied=lambda: self._seals.append((last, progress())),
            )
            keys = self._seals[0][1]["key"]
        else:
            keys = progress()["key"]  # Another try may fit, if streams have been deleted since.
        (last, checkpoint), files, old = self._seals[0], self._segment_files, self._segments.all
        packed = await asyncio.to_thread(pack, [checkpoint])
        first_id = old[-1].id + 1 if old else 1
        new = await asyncio.to_thread(compact, files, self.tails[0].view, keys, first_id, now)

        def write(db: sqlite3.Connection) -> None:
            segments.insert(db, new)
            marks.set_checkpoint(db, last, packed)

        await self._change_segments(write, new, [])
        self._compacted = last
        self.tails.popleft()
        self._seals.popleft()

    async def drop_batches(self) -> None:
        """Those that are both in segments and reflected in incidents."""
        last = min(self._compacted, self.followed)
        remove, count = partial(batches.remove, last=last, most=_DELETED_AT_ONCE), _DELETED_AT_ONCE
        async with self._tidying:  # A backup may have a view of history.db that still needs them.
            while count == _DELETED_AT_ONCE:
                count, files, keys = await self.journal.commit(remove)
                self._batch_files.discard(files)
                for key in keys:
                    del self._receipts[key]

    async def trim(
        self, streams: Callable[[], retention.Streams], limits: retention.Limits
    ) -> retention.Plan:
        """Apply the limits on history for a while. Returns the plan, with the steps still to go."""
        async with self._trimming:
            async with self._tidying:  # Or a segment on its way could hold deleted streams.
                deleted = np.array(self._deleted, np.int64)
                given = streams(), deleted if self._has_trimmed else None, limits
                planning = asyncio.to_thread(retention.plan, self._segments, *given)
            plan = await planning  # It may read every segment, so compaction goes on meanwhile.
            async with self._tidying:
                deadline = time.monotonic() + _TRIM_SECONDS
                while plan.steps and time.monotonic() < deadline:
                    await self._thin(*plan.steps.popleft())
                    await self._sweep()
            if not plan.steps:
                del self._deleted[: len(deleted)]
                self._has_trimmed = True
            return plan

    async def _thin(self, old: Segment, keys: Index) -> None:
        if len(keys) and (new := await asyncio.to_thread(old.thinned, self._segment_files, keys)):
            await self._change_segments(partial(segments.insert, segments=[new]), [new], [old])
        else:
            await self._change_segments(partial(segments.remove, segment=old), [], [old])

    async def _change_segments(
        self, write: Statements[None], new: list[Segment], old: list[Segment]
    ) -> None:
        try:
            await self.derived.commit(write)
        except Exception:
            self._segment_files.discard(segment.path.name for segment in new)
            raise
        self._segments = Segments({*self._segments.all, *new}.difference(old))
        for segment in old:  # A read that is under way may still need it.
            weakref.finalize(segment, self._segment_files.discard, [segment.path.name])

    async def sweep(self) -> None:
        async with self._tidying:
            await self._sweep()

    async def _sweep(self) -> None:
        for files in (self.snapshots, self._batch_files, self._segment_files):
            if files.unwanted:
                await asyncio.to_thread(files.sweep)

    async def prune(self, table: str, before: int, most_rows: int) -> None:
        """Drop the rows of `alerts` or `receipts` that arrived `before`, or are too many."""
        query = (
            f"DELETE FROM {table} WHERE id IN (SELECT id FROM {table} ORDER BY id LIMIT ?) "
            f"AND (arrived < ? OR id <= (SELECT max(id) FROM {table}) - ?)"
        )
        arguments = (_DELETED_AT_ONCE, before, most_rows)
        while await self.journal.commit(lambda db: db.execute(query, arguments).rowcount):
            pass

    async def copy_to(self, target: Path) -> None:
        """Fill an empty folder with the store as of one commit, while writes go on."""
        with ExitStack() as reading:
            async with self._tidying:
                log = reading.enter_context(self._log.reading())
                history = reading.enter_context(self._history.reading())
                marks.read_followed(history)  # Fixes its view first, so that it is not ahead.
                await asyncio.to_thread(self._link_files, log, target)
            await asyncio.to_thread(_copy_database, log, target / LOG)
            await asyncio.to_thread(_copy_database, history, target / HISTORY)
        shutil.copyfile(self.folder.path / MARKER, target / MARKER)

    def _link_files(self, log: sqlite3.Connection, target: Path) -> None:
        self.snapshots.copy(catalog.snapshot_names(log), target)
        self._batch_files.copy(batches.file_names(log), target)
        self._segment_files.copy((segment.path.name for segment in self._segments.all), target)

    def close(self) -> None:
        self._opened.close()


def _copy_database(source: sqlite3.Connection, path: Path) -> None:
    with closing(sqlite3.connect(path)) as copy:
        source.backup(copy)
