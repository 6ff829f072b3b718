"""Removes from the disk every trace of the streams that users have deleted."""

import asyncio
import shutil
import sqlite3
import time
from collections.abc import Callable

from colonnade.service.live.streams import Streams
from colonnade.service.store.errors import unwritable
from colonnade.service.store.rows import Index
from colonnade.service.types import clock
from colonnade.service.types.problems import Problem

# It may rewrite all of history, so deletions wait to share it. The promise is a day.
DELAY_SECONDS = 12 * 3600
DELIVERY_SECONDS = 5.0  # How long it waits for notifications that name the streams.
_START_PAUSE, _PAUSE, _RETRY_SECONDS = 0.2, 60.0, 600.0


class Eraser:
    def __init__(self, streams: Streams) -> None:
        # Whether history.db has notifications to deliver about streams deleted up to that time.
        self.is_undelivered: Callable[[sqlite3.Connection, int], bool] = lambda db, until: False
        # Takes those streams out of them, and says whether history.db then names none.
        self.redact: Callable[[sqlite3.Connection, int], bool] = lambda db, until: True
        self._streams, self._lock = streams, asyncio.Lock()
        self._not_before = 0

    async def erase_when_due(self) -> float:
        """Returns the seconds until it should run again."""
        if not self._streams.follower.is_running:  # Until then the log must keep its batches.
            return _START_PAUSE
        deleted = self._streams.store.erased.values()
        if deleted and min(deleted) < clock.ago(DELAY_SECONDS) and self._not_before < clock.now():
            self._not_before = clock.ago(-_RETRY_SECONDS)
            await self.erase()
            self._not_before = clock.ago(-DELAY_SECONDS)
        return _PAUSE

    async def erase(self) -> None:
        """Those deleted so far. If an open alert is named after one, it is done again later."""
        streams, store, registry = self._streams, self._streams.store, self._streams.registry

        def existing() -> Index:
            return registry.progress["key"][registry.stored()]

        def purge_tables(db: sqlite3.Connection) -> None:
            for observer in streams.observers:
                observer.purge(db)

        async with self._lock:
            if not (deleted := dict(store.erased)):
                return
            if shutil.disk_usage(store.folder.path).free < (needed := store.room_to_copy()):
                detail = f"erasing deleted streams needs {needed:,} bytes free in the data folder"
                raise Problem(507, "no_room", f"{detail}; make room")
            await streams.upkeep.compact()
            await store.journal.commit(purge_tables)
            await self._await_delivery(until := max(deleted.values()))
            is_last = await streams.follower.commit(lambda db: self.redact(db, until))
            try:
                await store.purge(list(deleted), existing)
            except sqlite3.OperationalError as error:
                raise unwritable(error) from error
            if is_last:
                await store.forget_erased(list(deleted))

    async def _await_delivery(self, until: int) -> None:
        deadline, check = time.monotonic() + DELIVERY_SECONDS, self.is_undelivered
        while await self._streams.follower.read(lambda db: check(db, until)):
            if time.monotonic() >= deadline:
                return
            await asyncio.sleep(0.1)
