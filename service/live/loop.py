"""The scheduling loop: schedule, run, commit.

Everything that touches a stream is a job in one queue, and holds its streams until it is committed.
Only `step` starts jobs. It runs on the event loop and never waits, so one batch commits while the
next runs and a third is read.
"""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from colonnade.service.live.batch import Write
from colonnade.service.live.ids import UNKNOWN, Ids
from colonnade.service.live.placement import Placement
from colonnade.service.live.registry import Registry
from colonnade.service.live.scheduler import Handles, Job, Scheduler
from colonnade.service.live.submission import Outcome
from colonnade.service.live.writer import Lane, Writer

T = TypeVar("T")

_BATCHES_RUNNING = 2  # In each lane: one has the engine while the next is admitted.
_PATIENCE_SECONDS = 60.0


@dataclass(eq=False, kw_only=True)
class _Task(Job):
    work: Callable[[Handles], Awaitable[Any]]


class Loop:
    """A job is finished even if its caller is cancelled."""

    def __init__(
        self, scheduler: Scheduler, registry: Registry, placement: Placement, writer: Writer
    ) -> None:
        self.scheduler = scheduler
        self.queued_points = self.queued_writes = 0
        self._registry, self._placement, self._writer = registry, placement, writer
        self._results: dict[Job, asyncio.Future[Any]] = {}
        self._waiting: dict[Lane, deque[Write]] = defaultdict(deque)  # Their streams are free.
        self._running: Counter[Lane] = Counter()
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_woken = False

    def write(self, write: Write) -> Awaitable[Outcome]:
        self.queued_points += len(write.submission)
        self.queued_writes += 1
        return self._submit(write)

    def run(
        self,
        ids: Ids,
        work: Callable[[Handles], Awaitable[T]],
        key: str | None = None,
        is_long: bool = False,
    ) -> Awaitable[T]:
        """Take a place in line now. `work` gets a handle for each id, stream or not."""
        handles = self._registry.enter(ids)
        return self._submit(_Task(handles=handles, key=key, is_long=is_long, work=work))

    async def run_patiently(self, ids: Ids, work: Callable[[Handles], Awaitable[T]]) -> T:
        """For many streams. It lets long jobs end first, or all would wait behind those."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            holders = self.scheduler.holders(self._registry.table.find(ids))
            if not (results := [self._results[job] for job in holders if job.is_long]):
                break
            await asyncio.wait(results, timeout=left)
        return await self.run(ids, work)

    def release_ids(self, handles: Handles) -> None:
        """An id keeps its handle while it is a stream's, or a job or the follower needs it."""
        free = self._registry.unstored(handles[~self.scheduler.is_busy(handles)])
        self._registry.table.remove(self._writer.follower.unneeded(free))

    async def drain(self) -> None:
        while self._results:
            await asyncio.wait(self._results.values())

    def step(self) -> None:
        self._is_woken = False
        for job in self.scheduler.take_ready():
            if isinstance(job, _Task):
                self._start(self._settle(job, partial(job.work, job.handles)))
            elif isinstance(job, Write) and (lane := self._writer.lane(job)):
                self._waiting[lane].append(job)
            elif isinstance(job, Write):
                self._start(self._settle(job, partial(self._writer.alone, job)))
        for lane, writes in list(self._waiting.items()):
            # Writes gather while the engine has work. Behind a long job, they go at once.
            while writes and (self._running[lane] < _BATCHES_RUNNING or lane.has_long_job):
                self._running[lane] += 1
                self._start(self._carry_out(lane, _take_launch(writes, lane.launch_points)))
            if not writes:
                del self._waiting[lane]

    async def _carry_out(self, lane: Lane, writes: list[Write]) -> None:
        try:
            try:
                batch = await self._writer.run(writes)
            finally:
                self._running[lane] -= 1
                if not self._running[lane]:
                    del self._running[lane]
                if self._waiting:
                    self._wake()
            outcomes = await self._writer.commit(batch)
        except Exception as error:
            if len(writes) == 1 and not self._writer.groups.can_take_over(error):
                return self._finish(writes[0], None, error)
            for write in writes:  # So that only the one at fault fails.
                self._start(self._settle(write, partial(self._writer.alone, write)))
        else:
            for write, outcome in zip(writes, outcomes, strict=True):
                self._finish(write, outcome, None)

    async def _settle(self, job: Job, work: Callable[[], Awaitable[Any]]) -> None:
        try:
            result = await work()
        except Exception as error:
            self._finish(job, None, error)
        else:
            self._finish(job, result, None)

    def _submit(self, job: Job) -> asyncio.Future[Any]:
        self.scheduler.add(job)
        result = self._results[job] = asyncio.get_running_loop().create_future()
        self._wake()
        return asyncio.shield(result)

    def _finish(self, job: Job, result: Any, error: Exception | None) -> None:
        if job.followers:
            self._wake()
        self.scheduler.finish(job)
        if isinstance(job, Write):
            self.queued_points -= len(job.submission)
            self.queued_writes -= 1
        future = self._results.pop(job)
        future.set_exception(error) if error else future.set_result(result)
        if len(unstored := self._registry.unstored(job.handles)):
            self._forget(np.setdiff1d(unstored, [UNKNOWN]))

    def _forget(self, handles: Handles) -> None:
        """These were deleted, or never committed."""
        self._placement.release(handles)
        self._registry.clear(handles)
        self.release_ids(handles)

    def _wake(self) -> None:
        if not self._is_woken:
            self._is_woken = True
            asyncio.get_running_loop().call_soon(self.step)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _take_launch(writes: deque[Write], room: int) -> list[Write]:
    """The oldest, and as many after it as fit."""
    taken = [writes.popleft()]
    room -= len(taken[0].submission)
    while writes and (room := room - len(writes[0].submission)) >= 0:
        taken.append(writes.popleft())
    return taken
