"""Work in the background: compaction, retention, and a watch on the disk."""

import asyncio
import sqlite3
import time
from contextlib import suppress

from colonnade.service.live import heap
from colonnade.service.live.config import DAY, Config
from colonnade.service.live.follower import Follower
from colonnade.service.live.registry import Registry
from colonnade.service.live.scrubber import Scrubber
from colonnade.service.live.snapshots import Snapshots
from colonnade.service.store import retention
from colonnade.service.store.columns import RECORD
from colonnade.service.store.store import Store
from colonnade.service.types import clock
from colonnade.service.types.problems import Problem

TICK = 0.1
TAIL_BYTES = 128 << 20
TAIL_POINTS_A_STREAM = 16  # In a large fleet, so that a day of one stream lies in few blocks.
TAIL_BATCHES = 100_000  # Each is unpacked at start-up.
TAIL_AGE_SHARE = 1 / 14  # Of history's age.
RECEIPT_AGE = DAY
MOST_ALERTS = MOST_RECEIPTS = 1_000_000

_PROBE_PERIOD = 1.0
_RELEASE_PERIOD = 15.0
_BUSY_POINTS = 1_000_000  # In that period.
_TRIM_SHARE = 0.1  # Of the time, at most, while history is over its size.


class Upkeep:
    """Each chore returns the seconds until it should run again."""

    def __init__(
        self,
        config: Config,
        registry: Registry,
        store: Store,
        follower: Follower,
        snapshots: Snapshots,
    ) -> None:
        self._config, self._registry, self._store = config, registry, store
        self._follower, self._snapshots = follower, snapshots
        self._trim_period = min(60, config.history_age / 4, config.expire_after / 4)
        self._next_trim = self._soonest_trim = 0.0
        self._freed = self._points = self._saved = 0  # Deletions, points and snapshots, last time.
        self._undropped = self._untrimmed = False  # Since the last compaction.
        self._refilling = asyncio.Lock()
        self.compaction_seconds = 0.0
        self.stranded: dict[int, int] = {}  # As in the last plan of retention.
        self.save, self.scrubber = snapshots.save, Scrubber(registry, store, snapshots)
        self.chores = (
            snapshots.snapshot,
            self.tidy,
            self.drop_batches,
            self.retain,
            self.probe,
            self.release_memory,
            self.scrubber.scrub,
        )

    def tail_limit(self) -> int:
        """In bytes."""
        return max(TAIL_BYTES, TAIL_POINTS_A_STREAM * RECORD.itemsize * len(self._registry.table))

    async def tidy(self) -> float:
        """It waits for neither retention nor tracking, since the tail grows meanwhile."""
        store = self._store
        await store.sweep()
        if store.reserve.is_spent or not self._tail_is_full():
            return TICK
        await self._compact()
        return 0.0

    async def drop_batches(self) -> float:
        if self._undropped:
            await self._drop_batches(hurry=False)
        return TICK

    async def retain(self) -> float:
        now, is_over = time.monotonic(), self._store.history_bytes > self._config.history_bytes
        may_free = is_over and (self._untrimmed or self._snapshots.saved > self._saved)
        if now >= self._next_trim or (may_free and now >= self._soonest_trim):
            await self.trim()
        return TICK

    def free_history(self, keys: list[int]) -> None:
        """Take snapshots of these streams, and then trim again."""
        self._snapshots.overdue.update(keys)
        self._untrimmed = True

    async def probe(self) -> float:
        """A server that is not ready gets no writes, so it tries the disk itself."""
        store = self._store
        await self.refill_reserve()
        await asyncio.to_thread(store.sync_witnesses)
        if store.journal.failure and not store.reserve.is_spent:
            await store.journal.commit(_write_and_undo)
        return _PROBE_PERIOD

    async def release_memory(self) -> float:
        """Not while points come in bulk, which would only have to fault it in again."""
        points, self._points = self._points, int(self._registry.progress["position"].sum())
        if self._points - points < _BUSY_POINTS:
            await asyncio.to_thread(heap.release_freed_memory)
        return _RELEASE_PERIOD

    async def compact(self) -> None:
        """Every point so far, due or not."""
        newest = self._store.tails[-1]
        while newest in tuple(self._store.tails):
            await self._compact()
        await self._drop_batches(hurry=True)

    async def trim(self) -> None:
        """Likewise."""
        config, registry, store = self._config, self._registry, self._store
        began, before = time.monotonic(), clock.ago(config.history_age)
        self._next_trim, self._untrimmed = began + self._trim_period, False
        self._saved = self._snapshots.saved

        def streams() -> retention.Streams:
            stored = registry.stored()
            keys, positions = (registry.progress[name][stored] for name in ("key", "position"))
            is_dormant = registry.brief() & registry.idle(config.history_age / 2)
            covered = registry.state["covered"][stored]
            return retention.Streams(keys, covered, positions, is_dormant[stored])

        plan = await store.trim(streams, retention.Limits(before, config.history_bytes))
        self._snapshots.overdue |= plan.held
        self.stranded = plan.stranded
        self._soonest_trim = began + (time.monotonic() - began) / _TRIM_SHARE
        if plan.steps:
            self._next_trim = 0.0
        await store.prune("alerts", before, MOST_ALERTS)
        await store.prune("receipts", clock.ago(RECEIPT_AGE), MOST_RECEIPTS)
        await store.sweep()

    async def refill_reserve(self) -> None:
        """First give back what deleted streams took, wherever it lies, with its room to work in."""
        store = self._store
        if not store.reserve.is_spent:
            return
        async with self._refilling:
            if store.deletions > self._freed:
                self._freed = store.deletions
                for step in (self.trim, self.compact):
                    await store.sweep()
                    with suppress(Problem):
                        await step()
                await store.sweep()
            await asyncio.to_thread(store.reserve.fill)

    async def _compact(self) -> None:
        began = time.monotonic()
        await self._store.compact(self._registry.checkpoint, clock.now())
        self._undropped = self._untrimmed = True
        self.compaction_seconds += time.monotonic() - began

    async def _drop_batches(self, hurry: bool) -> None:
        self._undropped = False
        await self._follower.commit(lambda _: None, hurry)
        await self._store.drop_batches()

    def _tail_is_full(self) -> bool:
        *sealed, tail = tuple(self._store.tails)
        config = self._config
        return bool(sealed) or (
            tail.size >= min(self.tail_limit(), config.history_bytes // 4)
            or tail.batches >= TAIL_BATCHES
            or 0 < tail.first_arrival < clock.ago(config.history_age * TAIL_AGE_SHARE)
        )


def _write_and_undo(db: sqlite3.Connection) -> None:
    db.execute("INSERT INTO batches (id, arrived, rows) VALUES (0, 0, zeroblob(1 << 20))")
    db.execute("DELETE FROM batches WHERE id = 0")
