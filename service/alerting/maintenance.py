"""Keeps the maintenance windows."""

import asyncio
import sqlite3
from collections.abc import Callable
from dataclasses import asdict, replace

import orjson

from colonnade.service.alerting.windows import MaintenanceWindow, Schedule
from colonnade.service.live.core import Core
from colonnade.service.store import receipts
from colonnade.service.store.receipts import Receipt
from colonnade.service.types import clock
from colonnade.service.types.problems import Problem

SCHEMA = """CREATE TABLE IF NOT EXISTS fleet_maintenance (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    request TEXT UNIQUE,  -- Version 0.1.0 kept its Idempotency-Key here, and not in a receipt.
    record TEXT NOT NULL
)"""
MOST_WINDOWS = 1000  # That are not over. As many are kept of those that are.
KEPT_SECONDS = 3600  # After its end, for the points from inside it that arrive late.


class Maintenance:
    def __init__(self, core: Core, on_change: Callable[[Schedule], None]) -> None:
        self.schedule = Schedule()
        self._core, self._on_change = core, on_change
        self._editing = asyncio.Lock()
        self._pausing: tuple[MaintenanceWindow, ...] = ()

    async def recover(self) -> None:
        def read(db: sqlite3.Connection) -> tuple[list[MaintenanceWindow], list[str] | None]:
            db.execute(SCHEMA)
            stored = db.execute("SELECT id, record FROM fleet_maintenance ORDER BY id")
            windows = [MaintenanceWindow(**orjson.loads(text) | {"id": n}) for n, text in stored]
            if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'fleet_paused'").fetchone():
                return windows, None
            query = "SELECT id FROM streams JOIN fleet_paused ON key = stream"
            return windows, [stream for (stream,) in db.execute(query)]

        core = self._core
        windows, paused = await core.journal.commit(read)
        await self._use(windows)
        # Version 0.1.0 paused streams by their own setting. Giving it back takes their logs, which
        # a migration of the tables cannot reach.
        if paused is not None:
            await core.streams.configure_many({stream: {"learning": True} for stream in paused})
            await core.journal.commit(lambda db: db.execute("DROP TABLE fleet_paused").rowcount)

    async def add(
        self, make: Callable[[], MaintenanceWindow], receipt: Receipt | None
    ) -> MaintenanceWindow:
        """It gets its id here. A request that comes again gets the window that it made."""

        def insert(window: MaintenanceWindow, db: sqlite3.Connection) -> MaintenanceWindow:
            statement = "INSERT INTO fleet_maintenance (record) VALUES (?)"
            row = db.execute(statement, (orjson.dumps(asdict(window)).decode(),))
            window = replace(window, id=row.lastrowid or 0)
            if receipt:
                receipts.insert(db, [receipt.stored(window.added, orjson.dumps(asdict(window)))])
            return window

        async def add() -> MaintenanceWindow:
            async with self._editing:
                if receipt and (stored := self._core.store.receipt(receipt.key)):
                    receipt.check(stored)
                    return MaintenanceWindow(**orjson.loads(stored.outcome))
                window = await asyncio.to_thread(self._admitted, make())
                await self._core.follower.catch_up(for_good=True)  # Under the earlier windows.
                added = await self._core.journal.commit(lambda db: insert(window, db))
                await self._use([*self.schedule.windows, added])
            return added

        return await asyncio.shield(add())

    async def remove(self, numbers: set[int]) -> None:
        async def remove() -> None:
            statement, rows = "DELETE FROM fleet_maintenance WHERE id = ?", [*zip(numbers)]
            async with self._editing:
                await self._core.follower.catch_up(for_good=True)
                await self._core.journal.commit(lambda db: db.executemany(statement, rows).rowcount)
                await self._use([one for one in self.schedule.windows if one.id not in numbers])

        await asyncio.shield(remove())

    async def prune(self) -> None:
        """One that pauses learning stays as long as history does, for backfill and relearning."""
        now, over = clock.now(), set()
        past = [one for one in self.schedule.windows if not one.occurrence(now)]
        for one in past:
            since = clock.ago(self._core.config.history_age if one.pause_learning else KEPT_SECONDS)
            if one.added < since and not one.occurrence(since):
                over.add(one.id)
        over.update([one.id for one in past if one.id not in over][:-MOST_WINDOWS])
        if over:
            await self.remove(over)

    def _admitted(self, window: MaintenanceWindow) -> MaintenanceWindow:
        now, windows = clock.now(), self.schedule.windows
        coming = sum(bool(one.occurrence(now)) for one in windows)
        if coming >= MOST_WINDOWS or len(windows) >= 3 * MOST_WINDOWS:
            detail = f"there may be {MOST_WINDOWS:,} windows; delete some, or use a selector"
            raise Problem(409, "too_many_windows", detail)
        return replace(window, added=now)

    async def _use(self, windows: list[MaintenanceWindow]) -> None:
        pausing = tuple(one for one in windows if one.pause_learning)
        if pausing != self._pausing:
            schedule, self._pausing = await asyncio.to_thread(Schedule, pausing), pausing
            self._core.pauses.follow(schedule if pausing else None)
        self.schedule = await asyncio.to_thread(Schedule, windows)
        self._on_change(self.schedule)
