"""The service without HTTP: joins the store, the groups and the loop between them."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import numpy as np
from numpy.typing import NDArray

from colonnade.service.live.background import keep_running
from colonnade.service.live.batch import HEAVY_CELLS, Converter, Write
from colonnade.service.live.config import Config
from colonnade.service.live.erasure import Eraser
from colonnade.service.live.expiry import Expiry
from colonnade.service.live.follower import Follower
from colonnade.service.live.ids import UNKNOWN, Ids
from colonnade.service.live.log_events import Ended
from colonnade.service.live.loop import Loop
from colonnade.service.live.metrics import Level, Levels, LiveMetrics
from colonnade.service.live.pauses import Pauses
from colonnade.service.live.placement import Placement
from colonnade.service.live.recovery import Recovery
from colonnade.service.live.registry import Registry
from colonnade.service.live.restoring import Restorer
from colonnade.service.live.scheduler import Handles, Scheduler
from colonnade.service.live.snapshots import Snapshots
from colonnade.service.live.streams import Streams
from colonnade.service.live.submission import Outcome, Submission, check_size
from colonnade.service.live.supervisor import Supervisor
from colonnade.service.live.upkeep import Upkeep
from colonnade.service.live.warm_up import warm_up
from colonnade.service.live.writer import Writer
from colonnade.service.store.history import EARLIEST, LATEST, Window
from colonnade.service.store.rows import Index, Rows
from colonnade.service.store.store import Recovered, Store
from colonnade.service.types import clock
from colonnade.service.types.problems import Problem
from colonnade.service.types.settings import Settings

log = logging.getLogger("colonnade")

_LONGEST_TAIL = 6  # Times its limit. Beyond this, writes wait for compaction to catch up.
_UNFOLLOWED_POINTS = 8_000_000  # Likewise for incident tracking.
_PAUSE_AFTER_FAILURE = 2.0


class Core:
    """Used from the event loop only. Get one from `open_core`."""

    def __init__(
        self,
        config: Config,
        store: Store,
        recovered: Recovered,
        groups: Supervisor,
        metrics: LiveMetrics,
    ) -> None:
        self.config, self.store, self.groups, self.metrics = config, store, groups, metrics
        self.journal, self.folder = store.journal, store.folder
        self.read = store.journal.read
        defaults = Settings.parse({"model": config.models[0]})
        self.initial_settings: Callable[[str], Settings] = lambda _: defaults
        self.stopping = asyncio.Event()

        def initial_settings(stream_id: str) -> Settings:
            return self.initial_settings(stream_id)

        scheduler = Scheduler()
        self.registry = registry = Registry(recovered.streams, recovered.progress, store.last_key)
        self.follower = follower = Follower(store, registry, recovered)
        self.placement = Placement(registry, groups, scheduler, config.idle_after)
        self.recovery = Recovery(registry, self.placement, store)
        models = registry, self.placement, self.recovery, groups
        self.pauses = Pauses(registry)
        policies = config.max_future, self.pauses, initial_settings
        writer = Writer(*models, scheduler, store, follower, metrics, *policies)
        self.loop = loop = Loop(scheduler, registry, self.placement, writer)
        follower.release_ids = loop.release_ids
        self.restorer = Restorer(*models, loop, config.idle_after)
        snapshots = Snapshots(config, *models, loop, store, metrics)
        self.upkeep = upkeep = Upkeep(config, registry, store, follower, snapshots)
        self.streams = Streams(
            config, *models, loop, store, follower, upkeep, self.pauses, initial_settings
        )
        self.observers, self.expiry = self.streams.observers, Expiry(self.streams, metrics)
        self.eraser = Eraser(self.streams)
        metrics.registry.register(Levels(self._gauges, self._counters))

    async def write(
        self, submission: Submission, *, key: str | None = None, convert: Converter | None = None
    ) -> Outcome:
        """Score and commit, all or nothing.

        With `convert`, the submission holds samples, which that turns into points. Their sender
        cannot choose among its streams, so one that cannot be had is left out and does not fail
        the rest, and a full pool takes new streams for as long as a rollout lasts.
        """
        check_size(len(submission), self.config.max_points, len(submission.ids))
        self.check_room(len(submission))
        write = Write(
            handles=self.registry.enter(submission.ids),
            key=key or None,
            is_long=not self.groups.pools[0].pace.fits(submission),
            submission=submission,
            convert=convert,
            arrived=clock.now(),
        )
        outcome = await self.loop.write(write)
        if len(submission) >= HEAVY_CELLS:
            await self.follower.hold_back()
        return outcome

    async def catch_up_unless_busy(self) -> None:
        """For a reader that would rather be a little behind than wait for heavy writes."""
        is_busy = self.loop.queued_writes or self.follower.is_holding_back
        if self.follower.waiting_points < HEAVY_CELLS or not is_busy:
            await self.follower.catch_up()

    def check_room(self, points: int = 0) -> None:
        config, loop = self.config, self.loop
        if loop.queued_writes and (
            loop.queued_writes >= config.max_queued_requests
            or loop.queued_points + points > config.max_queued_points
        ):
            raise Problem(429, "busy", "too many points are waiting; send the request again")
        tails = sum(tail.size for tail in tuple(self.store.tails))
        if tails > _LONGEST_TAIL * self.upkeep.tail_limit():
            raise Problem(429, "busy", "the disk is behind with history; send the request again")
        if self.follower.waiting_points > _UNFOLLOWED_POINTS:
            raise Problem(429, "busy", "incident tracking is behind; send the request again")

    async def history(
        self, stream_id: str, start: int | None = None, end: int | None = None
    ) -> Rows:
        key = self.registry.key(self.registry.require(stream_id))
        window = Window(EARLIEST if start is None else start, LATEST if end is None else end)
        return await asyncio.to_thread(self.store.history().page, key, window, LATEST)

    def settings_of(self, stream_id: str) -> Settings:
        """A stream's, or those that it would start with. It only reads, so any thread may ask."""
        handle = int(self.registry.find([stream_id])[0])
        return self.registry.settings[handle] if handle else self.initial_settings(stream_id)

    def idle(self, ids: Ids) -> None:
        """These streams have ended, so others may have their slots at once."""
        handles = self.registry.table.find(ids)
        self.registry.state["ended"][handles := handles[handles != UNKNOWN]] = True
        self.follower.offer(0, Ended(handles))

    def loaded(self, handles: Index) -> NDArray[np.bool_]:
        return self.placement.loaded(handles)

    def slots(self) -> int:
        """For streams of the preset that new ones get."""
        pools = self.groups.serving
        return sum(pool.capacity for pool in pools if pool.model == self.config.models[0])

    def active_streams(self) -> int:
        return int(self.registry.active(self.config.idle_after).sum())

    def damaged(self) -> Handles:
        """The streams that cannot be restored, or that are known to have lost points."""
        registry, lacking = self.registry, np.empty(0, np.int64)
        if losses := self.store.losses():
            lacking = (stored := registry.stored())[losses.affect(registry.progress["key"][stored])]
        return np.union1d(lacking, np.array(list(registry.damaged), np.int64))

    def problems(self) -> list[str]:
        """Why the service is not ready; empty when it is."""
        problems = self.groups.problems()
        problems += filter(None, [self.store.failure or self.follower.failure])
        return problems + ["the server is stopping"] * self.stopping.is_set()

    async def rest(self, seconds: float) -> None:
        """Sleep, but no longer than the service runs."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.stopping.wait(), seconds)

    def keep_running(self, name: str, work: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """A background task. When it fails, it is logged, counted and started again."""
        return keep_running(name, work, self.metrics.upkeep_failures)

    async def repeat(self, chore: Callable[[], Awaitable[float]]) -> None:
        while not self.stopping.is_set():
            try:
                pause = await chore()
            except Exception as error:
                expected = isinstance(error, Problem | OSError | sqlite3.OperationalError)
                log.error("%s failed: %s", chore.__name__, error, exc_info=not expected)
                self.metrics.upkeep_failures.labels(chore.__name__).inc()
                pause = _PAUSE_AFTER_FAILURE
            await self.rest(pause)

    def _gauges(self) -> Iterator[Level]:
        registry = self.registry
        yield "ready", "1 when /readyz succeeds.", not self.problems()
        yield "streams", "Streams, loaded or not.", len(registry)
        yield "active_streams", "Streams that count against the pool.", self.active_streams()
        yield (
            "damaged_streams",
            "Streams that lost their model or points.",
            len(self.damaged()),
        )
        yield "unerased_streams", "Deleted streams still on disk.", len(self.store.erased)
        yield "groups_down", "Groups that are lost or restarting.", self.groups.count_down()
        yield "pool_slots", "Streams that fit at once.", self.slots()
        yield "queued_points", "Points in writes under way.", self.loop.queued_points
        yield "untracked_points", "Points that await tracking.", self.follower.waiting_points
        yield "replay_points", "Points that follow their snapshots.", registry.backlog().sum()
        yield "history_bytes", "Compacted history on disk.", self.store.history_bytes

    def _counters(self) -> Iterator[Level]:
        yield "unloads", "Streams that gave up their slot.", self.placement.unloads
        yield "replayed_points", "Points replayed to restore streams.", self.recovery.replayed
        yield "group_restarts", "Groups replaced.", sum(m.restarts for m in self.groups.members)
        in_workers = sum(member.group.run_seconds for member in self.groups.members)
        yield "worker_seconds", "The part of launches spent with workers.", in_workers
        yield "tracking_seconds", "Processor time for incident tracking.", self.follower.seconds
        yield "compaction_seconds", "Time spent sorting history.", self.upkeep.compaction_seconds


@asynccontextmanager
async def open_core(config: Config) -> AsyncIterator[Core]:
    """On leaving, the jobs under way are finished first."""
    async with AsyncExitStack() as stack:
        metrics = LiveMetrics()
        groups = Supervisor(config, metrics.count_launch)
        store = Store(config.data_dir)
        stack.callback(store.close)
        stack.push_async_callback(groups.close)
        starting = asyncio.create_task(groups.start())
        stack.callback(starting.cancel)
        recovered = await asyncio.to_thread(store.recover)
        await starting
        await warm_up(groups.first_pools(), store.history())
        core = Core(config, store, recovered, groups, metrics)
        del recovered
        core.restorer.reserve_slots()
        with suppress(Problem):  # On a full disk, upkeep must run; it then tries again.
            await core.expiry.record_outage()
        async with _background(core):
            yield core


@asynccontextmanager
async def _background(core: Core) -> AsyncIterator[None]:
    restoring = core.keep_running("watch_group", core.restorer.run)
    expiry = core.expiry
    every_chore = *core.upkeep.chores, expiry.expire, expiry.shed, core.eraser.erase_when_due
    chores = [asyncio.create_task(core.repeat(chore)) for chore in every_chore]
    try:
        yield
    finally:
        core.stopping.set()
        restoring.cancel()
        await asyncio.wait([restoring, *chores])
        await core.loop.drain()
        await core.follower.catch_up(for_good=True)
