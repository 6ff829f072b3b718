"""Hands what the log has committed to incident tracking, which no commit of points waits for.

Its tables are in history.db, with the number of the last batch that they reflect. After a crash
it takes up the log from there, so nothing is lost or repeated.
"""

import asyncio
import logging
import sqlite3
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from time import thread_time
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from colonnade.service.live.registry import Registry
from colonnade.service.live.scheduler import Handles
from colonnade.service.store import marks
from colonnade.service.store.batches import Logged
from colonnade.service.store.rows import Rows, offsets_of, places_in, spans
from colonnade.service.store.store import Store
from colonnade.service.types import clock
from colonnade.service.types.problems import Problem

T = TypeVar("T")

log = logging.getLogger("colonnade")

_GATHER_SECONDS = 0.05  # So that it takes many small batches at once, and after their replies.
_RETRY_SECONDS = 1.0
_JOINED_SECONDS, _JOINED_POINTS = 0.25, 200_000
_POINTS_AT_ONCE = 1_000_000  # Unless it is hurried. Compaction's commits wait for its own.
_HOLDING_POINTS = 4_000_000  # Further behind, it holds back the replies to large writes.


@dataclass(frozen=True)
class ScoredBatch:
    """Committed points: stream `handles[i]` has the rows from `offsets[i]` to `offsets[i + 1]`."""

    handles: Handles
    offsets: NDArray[np.int64]
    rows: Rows
    arrived: int

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """They must share no stream."""
        return cls(
            np.concatenate([part.handles for part in parts]),
            offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            Rows.join([part.rows for part in parts]),
            max(part.arrived for part in parts),
        )


class Removal(NamedTuple):
    ids: list[str]
    handles: Handles  # Other streams may have them next. Empty after a restart.
    arrived: int
    is_erasure: bool = False  # A user deleted them, so nothing of them may stay.


_Numbered = tuple[int, ScoredBatch | Removal]


class Consumer(Protocol):
    """Called on the follower's thread, in a transaction and in the log's order."""

    def scored(self, db: sqlite3.Connection, batch: ScoredBatch) -> None: ...

    def removed(self, db: sqlite3.Connection, removal: Removal) -> None: ...

    def rolled_back(self) -> None:
        """The calls since the last commit will be made again."""


class Follower:
    def __init__(self, store: Store, registry: Registry, unfollowed: list[Logged]) -> None:
        self.seconds = 0.0  # Of processor time.
        self.failure: str | None = None
        self.as_of = 0  # The open transaction has the batches that arrived before this.
        self._store, self._registry = store, registry
        self._consumer: Consumer | None = None
        self._queue: deque[_Numbered] = deque()
        self._offered_points = self._followed_points = 0
        self._is_offered, self._has_tried = asyncio.Event(), asyncio.Event()
        # Batch numbers. The first two run ahead while a transaction is open.
        self._fed = self._marked = self._done = store.followed
        store.derived.rolled_back.append(self._rolled_back)
        for batch in unfollowed:
            self.offer(batch.id, self._recalled(batch))

    @property
    def is_running(self) -> bool:
        return self._consumer is not None

    @property
    def waiting_points(self) -> int:
        return self._offered_points - self._followed_points

    @property
    def is_holding_back(self) -> bool:
        return self.waiting_points > _HOLDING_POINTS and self.is_running and not self.failure

    def offer(self, number: int, event: ScoredBatch | Removal) -> None:
        self._offered_points += _points(event)
        self._queue.append((number, event))
        self._is_offered.set()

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
        """Change the consumer's tables, after it has seen every batch committed so far.

        Without `hurry`, it takes only a part of a backlog: the batches up to `as_of`.
        """
        return await self._transact(write, mark=True, hurry=hurry)

    async def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """The consumer's tables, likewise."""
        await self.catch_up()
        return await self._store.derived.read(query)

    async def catch_up(self) -> None:
        """Unless the disk is full."""
        if self._queue and not self.failure:
            with suppress(Problem):
                await self._transact(lambda _: None, mark=False, hurry=True)

    async def _transact(
        self, write: Callable[[sqlite3.Connection], T], mark: bool, hurry: bool
    ) -> T:
        def follow_and_write(db: sqlite3.Connection) -> T:
            changes, began = db.total_changes, thread_time()
            self._feed(db, inf if hurry else _POINTS_AT_ONCE)
            result = write(db)
            # Batches that changed nothing may be seen twice, which saves a sync for most.
            if self._fed > self._marked and (mark or db.total_changes > changes):
                marks.set_followed(db, self._fed)
                self._marked = self._fed
            self.seconds += thread_time() - began
            return result

        return await self._store.derived.commit(follow_and_write, committed=self._committed)

    def _feed(self, db: sqlite3.Connection, points: float) -> None:
        if self._consumer is None:
            return
        self.as_of = clock.now()
        waiting = deque(each for each in self._queue.copy() if each[0] > self._fed)
        while waiting and points > 0:
            number, event = self._take(waiting)
            points -= _points(event)
            if isinstance(event, Removal):
                self._consumer.removed(db, event)
            else:
                self._consumer.scored(db, self._without_deleted(event))
            self._fed = number
        if waiting:
            self.as_of = waiting[0][1].arrived

    def _take(self, waiting: deque[_Numbered]) -> _Numbered:
        """The next event. Batches that the scheduler might have made one come as one.

        Each costs the tracker much Python, however few of its points are trouble.
        """
        number, first = waiting.popleft()
        if isinstance(first, Removal) or not waiting:
            return number, first
        parts, points = [first], len(first.rows)
        is_taken = np.zeros(len(self._registry.progress), np.bool_)
        while waiting and isinstance(batch := waiting[0][1], ScoredBatch):
            is_taken[parts[-1].handles] = True
            is_near = abs(batch.arrived - first.arrived) < _JOINED_SECONDS * clock.SECOND
            points += len(batch.rows)
            if not is_near or points > _JOINED_POINTS or is_taken[batch.handles].any():
                break
            number = waiting.popleft()[0]
            parts.append(batch)
        return number, ScoredBatch.join(parts) if len(parts) > 1 else first

    def _committed(self) -> None:
        self._done, self._store.followed = self._fed, self._marked
        while self._queue and self._queue[0][0] <= self._done:
            self._followed_points += _points(self._queue.popleft()[1])

    def _rolled_back(self) -> None:
        self._fed, self._marked = self._done, self._store.followed
        if self._consumer:
            self._consumer.rolled_back()

    def _without_deleted(self, batch: ScoredBatch) -> ScoredBatch:
        """A deletion waits for the follower, so there are none unless the disk was full."""
        keys = batch.rows.records["key"][batch.offsets[:-1]]
        if (kept := self._registry.progress["key"][batch.handles] == keys).all():
            return batch
        starts, counts = batch.offsets[:-1][kept], np.diff(batch.offsets)[kept]
        rows = batch.rows.take(spans(starts, counts))
        return ScoredBatch(batch.handles[kept], offsets_of(counts), rows, batch.arrived)

    def _recalled(self, batch: Logged) -> ScoredBatch | Removal:
        if batch.removed:
            return Removal(batch.removed, np.empty(0, np.int64), batch.arrived, batch.is_erasure)
        offsets = batch.rows.runs()
        keys = batch.rows.records["key"][offsets[:-1]]
        handles = places_in(self._registry.progress["key"], keys).clip(0)
        return ScoredBatch(handles, offsets, batch.rows, batch.arrived)


def _points(event: ScoredBatch | Removal) -> int:
    return len(event.rows) if isinstance(event, ScoredBatch) else 0
