"""The data folder, open.

New points are committed to log.db a batch at a time, and stay in memory as the tail. Compaction
sorts the tail by stream into segments. history.db holds what is derived from the log: the list of
segments, and incidents. It has a writer of its own, so it never holds up a commit of points.
"""

import asyncio
import logging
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
    copying,
    marks,
    opening,
    outages,
    receipts,
    retention,
    segments,
    superseded,
)
from colonnade.service.store.batches import Logged, Packed
from colonnade.service.store.blobs import pack
from colonnade.service.store.compaction import compact
from colonnade.service.store.database import Database, keep_temporary_files_in
from colonnade.service.store.errors import unwritable
from colonnade.service.store.files import Files
from colonnade.service.store.folder import (
    BATCHES,
    HISTORY,
    LOG,
    SEGMENTS,
    SNAPSHOTS,
    UNCLAIMED,
    Folder,
)
from colonnade.service.store.history import History
from colonnade.service.store.journal import Journal
from colonnade.service.store.losses import Losses
from colonnade.service.store.migration import migrate
from colonnade.service.store.reserve import Reserve
from colonnade.service.store.rows import Index, Rows, Table
from colonnade.service.store.segments import Segment, Segments
from colonnade.service.store.snapshots import SnapshotFiles
from colonnade.service.store.tail import Tail
from colonnade.service.store.witness import Witness
from colonnade.service.types.problems import Problem

log = logging.getLogger("colonnade")

T = TypeVar("T")
Statements = Callable[[sqlite3.Connection], T]

TAIL_ROOM = 1 << 22  # Points. A tail that outgrows it is moved.
_LOG_SCHEMA = marks.LOG_SCHEMA + "".join(
    each.SCHEMA for each in (batches, catalog, alerts, receipts, outages, superseded)
)
_RIDING_BYTES = 256  # A receipt with a longer outcome goes straight to its table.
_DELETED_AT_ONCE = 500  # Rows. Small transactions, so that commits of points slip in between.
_TRIM_SECONDS = 2.0  # At a time, so that compaction is not kept waiting.
_NO_RESERVE = OSError("the disk is nearly full")


class Recovered(NamedTuple):
    streams: list[catalog.StoredStream]
    progress: Table
    unfollowed: list[Logged]  # The batches that incidents do not yet reflect.
    changes: list[superseded.Superseded]  # What streams were, before they changed among those.


class Store:
    """Used from the event loop. Files leave, and segments change, under `_tidying`."""

    def __init__(self, path: Path) -> None:
        with ExitStack() as opened:
            self.folder = opened.enter_context(closing(Folder(path)))
            keep_temporary_files_in(self.folder.scratch)
            self._was_converted = migrate(self.folder)
            # Both first, so that a refusal leaves every file as it was.
            recent, history = Witness(path / LOG), Witness(path / HISTORY)
            self._log = opened.enter_context(closing(Database(recent, _LOG_SCHEMA)))
            schema = segments.SCHEMA + marks.SCHEMA
            self._history = opened.enter_context(closing(Database(history, schema)))
            self.journal = opened.enter_context(closing(Journal(self._log)))
            self.derived = opened.enter_context(closing(Journal(self._history)))
            self.reserve = opened.enter_context(closing(Reserve(self.folder.scratch)))
            self._opened = opened.pop_all()
        self._tidying, self._trimming = asyncio.Lock(), asyncio.Lock()
        self._copying = asyncio.Lock()  # A backup's readers would keep a rewritten log in use.
        self.deletions = 0
        self._too_old = 0  # Segments written before this are in no reply.
        self.erased: dict[int, int] = {}  # When users deleted the keys that may still be on disk.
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
        with self._log.reading() as recent, self._history.reading() as history:
            recovered = self._read(recent, history)
        databases = {LOG: self._log.witness, HISTORY: self._history.witness}
        if unverified := {name: own for name, own in databases.items() if not own.is_verified}:
            # If commits have been lost, a file that no database names may be a sound one.
            unclaimed = self.folder.path / UNCLAIMED
            if moved := sum(files.set_aside(unclaimed) for files in self._files()):
                log.warning("moved %d files that no database names to %s", moved, unclaimed)
            for name, witness in unverified.items():
                if not self._was_converted:
                    log.warning("%s has no sound %s-check, so it is taken as it is", name, name)
                witness.begin()
        self.reserve.fill()
        return recovered

    def _read(self, recent: sqlite3.Connection, history: sqlite3.Connection) -> Recovered:
        path = self.folder.path
        with opening.reading_from(path / HISTORY):
            self.followed = marks.read_followed(history)
            self._compacted, checkpoint = marks.read_checkpoint(history)
            self._set_segments(segments.read_all(history, path / SEGMENTS))
            self._segment_files = Files(path / SEGMENTS, (s.path.name for s in self._segments.all))
        self._last_batch, unfollowed = max(self._compacted, self.followed), []
        with opening.reading_from(path / LOG):
            if not (self._log.witness.is_verified or self._was_converted):
                with self._log.writing() as db:
                    opening.accept_loss(db, self.followed, checkpoint, self._segments)
            streams, self.last_key = catalog.read_streams(recent), catalog.last_key(recent)
            self.erased = catalog.read_erased(recent)
            self._batch_files = Files(path / BATCHES, batches.file_names(recent))
            self.snapshots = SnapshotFiles(path / SNAPSHOTS, catalog.snapshot_names(recent))
            opening.check_marks(path, recent, self._compacted, self.followed)
            tally = opening.Tally(path, streams, self.last_key, checkpoint)
            needless = min(self._compacted, self.followed)
            for batch in batches.read_all(recent, self._batch_files, needless):
                if batch.id > self._compacted and len(batch.rows):
                    self.tails[0].append(batch.rows, batch.arrived)
                    tally.add(batch)
                unfollowed += [batch] * (batch.id > self.followed)
                self._receipts |= {receipt.key: receipt for receipt in batch.receipts}
                self._last_batch = max(self._last_batch, batch.id)
            changes = superseded.read_after(recent, self.followed)
        return Recovered(streams, tally.finish(), unfollowed, changes)

    def _files(self) -> tuple[Files, ...]:
        return self.snapshots, self._batch_files, self._segment_files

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
        is_erasure: bool,
        also: Statements[object],
        applied: Callable[[int], None],
    ) -> None:
        """Delete streams, likewise. Their history goes at a later trim, or erasure."""

        def write(number: int, db: sqlite3.Connection) -> list[str]:
            batches.insert(db, number, now, Packed(b""), removed=ids, is_erasure=is_erasure)
            catalog.add_erased(db, keys if is_erasure else [], now)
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
        if is_erasure:  # A new one, since reads that are under way have the old.
            self.erased = self.erased | dict.fromkeys(keys, now)
        self.deletions += 1

    def receipt(self, key: str) -> receipts.Stored | None:
        return self._receipts.get(key) or self._log.look_up(partial(receipts.find, key=key))

    def history(self, whole: bool = False) -> History:
        """With `whole`, also the points past the age limit that are kept for a replay."""
        tails = tuple(tail.view for tail in tuple(self.tails))
        return History(self._segments if whole else self._shown, tails, self.erased)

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
            await self._settle_history()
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
                self._too_old = limits.before
                self._set_segments(self._segments)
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

    async def purge(self, keys: list[int], existing: Callable[[], Index]) -> None:
        """Write anew every segment and database that may hold these deleted streams.

        The tail and the log must be rid of them already.
        """
        async with self._trimming:
            wanted = np.array(keys, np.int64)
            holding = await asyncio.to_thread(retention.holding, self._segments, wanted)
            staying = existing()
            while holding:
                async with self._tidying:
                    await self._thin(holding.pop(), staying)
                    await self._sweep()
        async with self._copying:
            for database in (self._history, self._log):
                await asyncio.to_thread(database.rewrite)
        await self.sweep()

    async def forget_erased(self, keys: list[int]) -> None:
        await self.journal.commit(partial(catalog.drop_erased, keys=keys))
        self.erased = {key: self.erased[key] for key in self.erased.keys() - keys}

    async def _thin(self, old: Segment, keys: Index) -> None:
        thin = partial(old.thinned, self._segment_files, keys, old.written >= self._too_old)
        if len(keys) and (new := await asyncio.to_thread(thin)):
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
        self._set_segments(Segments({*self._segments.all, *new}.difference(old)))
        for segment in old:  # A read that is under way may still need it.
            weakref.finalize(segment, self._segment_files.discard, [segment.path.name])

    def _set_segments(self, every: Segments) -> None:
        shown = [segment for segment in every.all if segment.written >= self._too_old]
        self._segments = every
        self._shown = every if len(shown) == len(every.all) else Segments(shown)

    async def sweep(self) -> None:
        async with self._tidying:
            await self._sweep()

    async def _settle_history(self) -> None:
        """Before what it replaces is dropped, so that no point depends on its write-ahead log."""
        await asyncio.to_thread(self._history.checkpoint)

    async def _sweep(self) -> None:
        if self._segment_files.unwanted:
            await self._settle_history()
        for files in self._files():
            if files.unwanted:
                await asyncio.to_thread(files.sweep)

    def sync_witnesses(self) -> None:
        """Blocks."""
        for database in (self._log, self._history):
            if database.witness.has_changed:
                database.witness.sync()

    def room_to_copy(self) -> int:
        """The free bytes that a backup or an erasure needs, so as not to fill the disk."""
        return 2 * sum((self.folder.path / name).stat().st_size for name in (LOG, HISTORY))

    async def prune(self, table: str, before: int, most_rows: int) -> None:
        """Drop the rows of `alerts` or `receipts` that arrived `before`, or are too many."""
        query = (
            f"DELETE FROM {table} WHERE id IN (SELECT id FROM {table} ORDER BY id LIMIT ?) "
            f"AND (arrived < ? OR id <= (SELECT max(id) FROM {table}) - ?)"
        )
        arguments = (_DELETED_AT_ONCE, before, most_rows)
        while await self.journal.commit(lambda db: db.execute(query, arguments).rowcount):
            pass

    async def copy_to(self, target: Path) -> copying.Damage:
        """Fill an empty folder with the store as of one commit, while writes go on."""

        def view(database: Database) -> copying.View:
            reader = reading.enter_context(database.reading())
            return copying.View(reader, database.fix_view(reader))

        async with self._copying:
            with ExitStack() as reading:
                async with self._tidying:
                    history = await asyncio.to_thread(view, self._history)  # First: it follows.
                    recent = await asyncio.to_thread(view, self._log)
                    await asyncio.to_thread(self._link_files, recent.db, target)
                    parts = self.folder.path, recent, history, self._segments
                return await asyncio.to_thread(copying.finish_copy, *parts, target)

    def _link_files(self, recent: sqlite3.Connection, target: Path) -> None:
        self.snapshots.copy(catalog.snapshot_names(recent), target)
        self._batch_files.copy(batches.file_names(recent), target)
        self._segment_files.copy((segment.path.name for segment in self._segments.all), target)

    def close(self) -> None:
        self._opened.close()
