"""Hands the log to incident tracking as events, so that no commit to the log waits for it.

Its tables are in history.db, with the number of the last batch that they reflect. After a crash
it takes up the log from there, so nothing is lost or repeated.
"""

import asyncio
import logging
import sqlite3
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from math import inf
from time import thread_time
from typing import Protocol, TypeVar

import numpy as np

from colonnade.service.live import unfollowed
from colonnade.service.live.log_events import (
    Configured,
    LogEvent,
    Removal,
    ScoredBatch,
    Start,
    Tick,
)
from colonnade.service.live.registry import Registry
from colonnade.service.live.scheduler import Handles
from colonnade.service.store import marks
from colonnade.service.store.store import Recovered, Store
from colonnade.service.types import clock
from colonnade.service.types.problems import Problem
from colonnade.service.types.settings import Settings

T = TypeVar("T")

log = logging.getLogger("colonnade")

_GATHER_SECONDS = 0.05  # So that it takes many small batches at once, and after their replies.
_RETRY_SECONDS = 1.0
_JOINED_SECONDS, _JOINED_POINTS = 0.25, 20_000
_POINTS_AT_ONCE = 1_000_000  # Unless it is hurried. Compaction's commits wait for its own.
_HOLDING_POINTS = 4_000_000  # Further behind, it holds back the replies to large writes.

_Numbered = tuple[int, LogEvent]  # By its batch in the log, or 0 if it is none.


class Consumer(Protocol):
    """Called on the follower's thread."""

    def follow(self, db: sqlite3.Connection, event: LogEvent) -> None: ...

    def committed(self) -> None: ...

    def rolled_back(self) -> None:
        """The events since the last commit will come again."""


class Follower:
    """A deleted stream's id keeps its handle until its removal has been followed.

    So the registry's table of ids is right for any event that waits, and needs no copy.
    """

    def __init__(self, store: Store, registry: Registry, recovered: Recovered) -> None:
        self.seconds = 0.0  # Of processor time.
        self.failure: str | None = None
        self.release_ids: Callable[[Handles], None] = lambda _: None
        self._store, self._registry = store, registry
        self._consumer: Consumer | None = None
        self._queue: deque[_Numbered] = deque()
        self._offered_points = self._followed_points = 0
        self._is_offered, self._has_tried = asyncio.Event(), asyncio.Event()
        self._removed: Counter[int] = Counter()  # The handles in removals that wait.
        self._passed: deque[Removal] = deque()  # Those that no longer do.
        self._fed = 0  # Of the queue's events, in the open transaction.
        # Batch numbers. The first two run ahead while a transaction is open.
        self._last = self._marked = self._done = store.followed
        store.derived.rolled_back.append(self._rolled_back)
        start, events = unfollowed.recall(registry, recovered)
        self._starts, registry.on_configure = [start], self._offer_settings
        for number, event in events:
            self.offer(number, event)

    @property
    def is_running(self) -> bool:
        return self._consumer is not None

    @property
    def waiting_points(self) -> int:
        return self._offered_points - self._followed_points

    @property
    def is_holding_back(self) -> bool:
        return self.waiting_points > _HOLDING_POINTS and self.is_running and not self.failure

    def take_start(self) -> Start:
        """For the consumer, once."""
        return self._starts.pop()

    def offer(self, number: int, event: LogEvent) -> None:
        """`number` is that of its batch in the log, or 0 if it is none."""
        if isinstance(event, Removal):
            self._removed.update(event.handles.tolist())
        self._offered_points += _points(event)
        self._queue.append((number, event))
        self._is_offered.set()

    def unneeded(self, handles: Handles) -> Handles:
        """Those whose ids no waiting removal needs."""
        return handles[[handle not in self._removed for handle in handles.tolist()]]

    async def run(self, consumer: Consumer) -> None:
        """Until it is cancelled. Nothing is followed before it starts."""
        self._consumer = consumer
        while await self._is_offered.wait():
            if self.failure or self.waiting_points < _POINTS_AT_ONCE:
                await asyncio.sleep(_RETRY_SECONDS if self.failure else _GATHER_SECONDS)
            self._is_offered.clear()
            try:
                await self._transact(lambda _: None, mark=False, hurry=False)
                self.failure = None
            except Exception as error:
                if not self.failure:
                    log.error("cannot track incidents", exc_info=not isinstance(error, Problem))
                self.failure = f"cannot track incidents: {error}"
            if self._queue or self.failure:
                self._is_offered.set()
            self._has_tried.set()
            self._has_tried.clear()

    async def hold_back(self) -> None:
        """Slows a backfill to its own pace, so that live points are not refused along with it."""
        while self.is_holding_back:
            await self._has_tried.wait()

    async def commit(self, write: Callable[[sqlite3.Connection], T], hurry: bool = True) -> T:
        """Change the consumer's tables, after it has seen every event so far.

        Without `hurry`, it takes only a part of a backlog.
        """
        return await self._transact(write, mark=True, hurry=hurry)

    async def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """The consumer's tables, likewise."""
        await self.catch_up()
        return await self._store.derived.read(query)

    async def catch_up(self, for_good: bool = False) -> None:
        """Unless the disk is full. With `for_good`, no batch so far comes again after a crash."""
        if (self._queue or for_good) and not self.failure:
            with suppress(Problem):
                await self._transact(lambda _: None, mark=for_good, hurry=True)

    def _offer_settings(self, handles: Handles, settings: Sequence[Settings]) -> None:
        if len(handles):
            self.offer(0, Configured(handles, self._registry.progress["key"][handles], settings))

    async def _transact(
        self, write: Callable[[sqlite3.Connection], T], mark: bool, hurry: bool
    ) -> T:
        def follow_and_write(db: sqlite3.Connection) -> T:
            changes, began = db.total_changes, thread_time()
            has_ticked = self._feed(db, inf if hurry else _POINTS_AT_ONCE)
            result = write(db)
            # Batches that changed nothing may be seen twice, which saves a sync for most.
            if self._last > self._marked and (mark or has_ticked or db.total_changes > changes):
                marks.set_followed(db, self._last)
                self._marked = self._last
            self.seconds += thread_time() - began
            return result

        commit = self._store.derived.commit
        return await commit(follow_and_write, committed=self._committed, applied=self._release)

    def _feed(self, db: sqlite3.Connection, points: float) -> bool:
        """Returns whether there was a tick."""
        waiting, has_ticked = deque(islice(self._queue.copy(), self._fed, None)), False
        while self._consumer and waiting and points > 0:
            count = len(waiting)
            number, event = self._take(waiting)
            points -= _points(event)
            self._consumer.follow(db, event)
            self._fed, self._last = self._fed + count - len(waiting), number or self._last
            has_ticked |= isinstance(event, Tick)
        return has_ticked

    def _take(self, waiting: deque[_Numbered]) -> _Numbered:
        """The next event. Small batches that the scheduler might have made one come as one.

        Each costs the tracker some Python, however few of its points are trouble.
        """
        number, first = waiting.popleft()
        if not isinstance(first, ScoredBatch) or not waiting:
            return number, first
        parts, points = [first], len(first.rows)
        is_taken = np.zeros(self._registry.table.capacity, np.bool_)
        while waiting and isinstance(batch := waiting[0][1], ScoredBatch):
            is_near = abs(batch.arrived - first.arrived) < _JOINED_SECONDS * clock.SECOND
            if not is_near or (points := points + len(batch.rows)) > _JOINED_POINTS:
                break
            is_taken[parts[-1].handles] = True
            if is_taken[batch.handles].any():
                break
            number = waiting.popleft()[0]
            parts.append(batch)
        return number, ScoredBatch.join(parts) if len(parts) > 1 else first

    def _committed(self) -> None:
        self._done, self._store.followed = self._last, self._marked
        for _ in range(self._fed):
            _, event = self._queue.popleft()
            self._followed_points += _points(event)
            if isinstance(event, Removal):
                self._passed.append(event)
        self._fed = 0
        if self._consumer:
            self._consumer.committed()

    def _release(self) -> None:
        while self._passed:
            handles = self._passed.popleft().handles
            self._removed -= Counter(handles.tolist())
            self.release_ids(handles.astype(np.int64))

    def _rolled_back(self) -> None:
        self._fed, self._last, self._marked = 0, self._done, self._store.followed
        if self._consumer:
            self._consumer.rolled_back()


def _points(event: LogEvent) -> int:
    return len(event.rows) if isinstance(event, ScoredBatch) else 0
