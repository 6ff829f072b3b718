"""The stages of a batch of writes: admit, load and score it, and then commit it.

A batch is one transaction. If it fails, its streams are loaded again from committed state, so a
failed write changes no model.
"""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect.model_slots import NoRoom
from colonnade.service.live import late_points, replies
from colonnade.service.live.admission import Admission
from colonnade.service.live.batch import Batch, Converter, Write, is_large
from colonnade.service.live.follower import Follower
from colonnade.service.live.ids import Ids
from colonnade.service.live.late_judge import LateJudge
from colonnade.service.live.late_points import LatePoints
from colonnade.service.live.log_events import Ended, ScoredBatch
from colonnade.service.live.metrics import LiveMetrics
from colonnade.service.live.pauses import Pauses
from colonnade.service.live.placement import Demand, Placement, Unplaced, all_held, no_memory
from colonnade.service.live.recovery import Recovery
from colonnade.service.live.registry import Registry
from colonnade.service.live.runner import Runner
from colonnade.service.live.scheduler import Handles, Scheduler
from colonnade.service.live.submission import Outcome, id_problem
from colonnade.service.live.supervisor import Supervisor
from colonnade.service.live.turns import finish_all, off_loop
from colonnade.service.store import alerts, catalog, receipts
from colonnade.service.store.batches import Packed
from colonnade.service.store.progress import advance
from colonnade.service.store.rows import Index, Rows, offsets_of, spans, tally
from colonnade.service.store.store import Store
from colonnade.service.types import clock
from colonnade.service.types.brief import jit_brief, pick
from colonnade.service.types.problems import Problem, invalid
from colonnade.service.types.settings import Settings
from colonnade.service.workers.proxy import PoolProxy

Flags = NDArray[np.bool_]

_MANY_STREAMS = 256  # New ones, which each take some Python.


class Lane(NamedTuple):
    """What writes must have in common to share a batch."""

    pools: tuple[Runner, ...]
    convert: Converter | None

    @property
    def launch_points(self) -> int:
        return min(pool.pace.launch_points for pool in self.pools)

    @property
    def has_long_job(self) -> bool:
        return any(pool.launcher.long_jobs for pool in self.pools)


class Admitted(NamedTuple):
    batch: Batch
    admission: Admission
    late: LatePoints | None
    rows: Rows  # The admitted points, by stream.


@dataclass
class Scored:
    """A batch between its two stages."""

    writes: Sequence[Write]
    admitted: Admitted
    is_heavy: bool  # Its work on columns is done in threads, and not on the event loop.
    arrived: int
    refused: dict[int, Problem]  # By place in the batch's handles.
    receipts: Awaitable[list[receipts.Receipt | None]] | None
    since: float  # When the stage under way began.


@dataclass
class Writer:
    """The jobs that it is given hold their streams."""

    registry: Registry
    placement: Placement
    recovery: Recovery
    groups: Supervisor
    scheduler: Scheduler
    store: Store
    follower: Follower
    metrics: LiveMetrics
    max_future: float
    pauses: Pauses
    initial_settings: Callable[[str], Settings] = field(repr=False)

    def __post_init__(self) -> None:
        self._late_judge = LateJudge(self.registry)

    def lane(self, write: Write) -> Lane | None:
        """None if the write cannot share a batch: it is long, or must wait for a load."""
        if write.is_long or write.submission.fields:
            return None
        pools, used = self.groups.pools, self._pools_of(write)
        try:
            if not used or (write.key and self.store.receipt(write.key)):
                return None
        except sqlite3.Error:
            return None  # `alone` meets it again, and fails only this write.
        return Lane(tuple(pools[index] for index in used), write.convert)

    def _pools_of(self, write: Write) -> list[int]:
        state, serving = self.registry.state, self.groups.is_serving
        return _pools_used(state["pool"], state["stored"], state["loaded"], write.handles, serving)

    async def alone(self, write: Write) -> Outcome:
        if write.key is None or (stored := self.store.receipt(write.key)) is None:
            try:
                scored = await self.run([write])
            except Problem as problem:
                if not self.groups.can_take_over(problem):
                    raise
                scored = await self.run([write])
            return (await self.commit(scored))[0]
        (await asyncio.to_thread(write.submission.receipt, write.key)).check(stored)
        earlier = Batch.of([write]), stored.outcome, self.store.history()
        return Outcome(await asyncio.to_thread(replies.repeat, *earlier), {})

    async def run(self, writes: Sequence[Write]) -> Scored:
        stages, first = self.metrics.stages, writes[0]
        since, arrived = stages.passed("wait", first.queued), max(w.arrived for w in writes)
        self.store.check_space()
        joined, refused = cache(partial(Batch.of, writes)), dict[int, Problem]()
        heavy = bool(first.convert) or self.pauses.has_windows or is_large(writes)
        if len(writes) == 1 and len(self.registry.unstored(first.handles)):
            refused = await self._create(first.submission.ids, await off_loop(heavy, joined))
            self._refuse(writes, refused)
        # A small batch is heavy too if it turns out to need the disk.
        decided = None if heavy else self._decide(joined(), refused, arrived)
        heavy = decided is None or decided.needs_history
        admitted = await off_loop(heavy, self._admit, joined, refused, arrived, decided)
        batch = admitted.batch
        self._note_ends(writes, admitted)
        since = stages.passed("admit", since)

        demand = Demand(len(batch.handles), may_surge=bool(first.convert))
        left = Unplaced()
        if not all(map(self._pools_of, writes)):
            left = await self.recovery.load(admitted.admission.handles, demand)
        if left.refused:
            places = np.flatnonzero(np.isin(batch.handles, list(left.refused)))
            unloaded = {place: left.refused[batch.handles[place]] for place in places.tolist()}
            self._refuse(writes, unloaded)
            refused |= unloaded
            admitted = await off_loop(heavy, self._admit, joined, refused, arrived)
        since = stages.passed("load", since)

        hashing = None
        if heavy and any(write.key for write in writes):  # It takes about as long as scoring.
            hashing = asyncio.get_running_loop().run_in_executor(None, _receipts, writes)
        _, admission, late, rows = admitted
        try:
            await self._score(admission, late, rows, left.deferred, demand)
        except BaseException as error:
            self.placement.invalidate(admission.handles)
            if isinstance(error, NoRoom):
                raise no_memory(error) from None
            raise
        since = stages.passed("score", since)
        return Scored(writes, admitted, heavy, arrived, refused, hashing, since)

    async def commit(self, scored: Scored) -> list[Outcome]:
        (batch, admission, _, _), writes = scored.admitted, scored.writes
        try:
            reply = await self._commit(scored)
        except BaseException:
            self.placement.invalidate(admission.handles)
            raise
        statuses = reply.records["status"]
        self.metrics.count_points(statuses)
        if made := batch.converted:
            if len(ended := batch.handles[made.ended]):
                self.registry.state["ended"][ended] = True  # Its points undid that.
                self.follower.offer(0, Ended(ended))
            await asyncio.to_thread(made.remember, statuses, scored.refused)
        self.metrics.stages.passed("commit", scored.since)
        ends = accumulate((0 if made else len(write.submission) for write in writes), initial=0)
        return [Outcome(reply.run(*run), scored.refused) for run in pairwise(ends)]

    async def _create(self, ids: Ids, batch: Batch) -> dict[int, Problem]:
        """Begin the streams that are new and have points. Returns the refused."""
        handles = batch.handles
        has_points = tally(batch.index, len(handles)) > 0
        places = np.flatnonzero(has_points & ~self.registry.state["stored"][handles])

        def choose() -> list[Problem | Settings]:
            return [id_problem(each) or self.initial_settings(each) for each in ids.take(places)]

        chosen = await off_loop(len(places) >= _MANY_STREAMS, choose)
        is_sound = np.array([isinstance(each, Settings) for each in chosen], np.bool_)
        self.registry.begin(
            handles[places[is_sound]], [c for c in chosen if isinstance(c, Settings)]
        )
        placed = zip(places.tolist(), chosen, strict=True)
        return {place: why for place, why in placed if isinstance(why, Problem)}

    def _note_ends(self, writes: Sequence[Write], admitted: Admitted) -> None:
        """Before any load, so that their slots can go to successors in this very request."""
        batch = admitted.batch
        if batch.converted and len(ended := batch.handles[batch.converted.ended]):
            self.registry.state["ended"][ended] = True
            unused = np.setdiff1d(ended, admitted.admission.handles)
            for write in writes:
                self.scheduler.spare(write, unused)

    def _refuse(self, writes: Sequence[Write], refused: dict[int, Problem]) -> None:
        if refused and len(writes) == 1:
            self.metrics.count_refusals(refused.values())
        if refused and not (len(writes) == 1 and writes[0].convert):
            raise next(iter(refused.values())).again()

    def _admit(
        self,
        joined: Callable[[], Batch],
        refused: dict[int, Problem],
        now: int,
        decided: Admission | None = None,
    ) -> Admitted:
        batch, late = joined(), None
        admission = decided or self._decide(batch, refused, now)
        if not admission.is_sorted:
            known = self.registry.progress, self.store.history(), now
            admission, late = late_points.sort_out(batch, admission, *known)
        rows = admission.rows(batch, self.registry.progress)
        self.pauses.mark(admission.handles, admission.offsets, rows)
        return Admitted(batch, admission, late, rows)

    def _decide(self, batch: Batch, refused: dict[int, Problem], now: int) -> Admission:
        is_refused = np.zeros(len(batch.handles), np.bool_)
        if refused:
            is_refused[list(refused)] = True
        last_times = pick(self.registry.progress["last_time"], batch.handles)
        repeats = pick(self.registry.state["repeats"], batch.handles)
        horizon = now + int(self.max_future * clock.SECOND)
        return Admission.decide(batch, last_times, repeats, is_refused, now, horizon)

    async def _score(
        self,
        admission: Admission,
        late: LatePoints | None,
        rows: Rows,
        deferred: Handles,
        demand: Demand,
    ) -> None:
        """Streams that outnumber the slots take turns. The commit is all that they need to keep."""
        handles, offsets, placement = admission.handles, admission.offsets, self.placement
        starts, counts = offsets[:-1], offsets[1:] - offsets[:-1]
        behind = late.counts if late else np.zeros_like(counts)
        if late:
            starts, counts = starts + behind, counts - behind
        while True:
            parts = list(placement.split(handles))
            for pool, _ in parts:
                pool.launcher.check()
            slots = pick(self.registry.state["slot"], handles)
            for pool, i in parts if late and len(rows.entries) else ():
                await pool.call(
                    partial(_check_fields, slots[i], starts[i] + counts[i], offsets, rows)
                )
            if late:
                for pool, i in parts:
                    own = handles[i], starts[i] - behind[i], behind[i]
                    await self._late_judge.judge(pool, *own, rows, late)
            taught = [(pool, i[counts[i] > 0]) for pool, i in parts] if late else parts
            await finish_all(
                [
                    placement.score(pool, pick(slots, i), pick(starts, i), pick(counts, i), rows)
                    for pool, i in taught
                    if len(i)
                ]
            )
            if not len(deferred):
                return
            if not parts:
                raise all_held()
            is_next = np.isin(handles, deferred)
            placement.unloads += len(handles) - len(deferred)
            placement.release(handles[~is_next])
            handles, starts, counts = handles[is_next], starts[is_next], counts[is_next]
            behind = behind[is_next]
            left = await self.recovery.load(handles, demand)
            for problem in left.refused.values():
                raise all_held() if demand.may_surge else problem.again()
            deferred = left.deferred

    async def _commit(self, scored: Scored) -> Rows:
        registry, store, arrived = self.registry, self.store, scored.arrived
        batch, admission, _, rows = scored.admitted
        handles, offsets = admission.handles, admission.offsets
        hashed = await scored.receipts if scored.receipts else _receipts(scored.writes)
        unstored = registry.unstored(handles)

        def prepare() -> tuple[Rows, list[receipts.Stored], list[alerts.AlertRow], Packed]:
            keys = pick(registry.progress["key"], batch.handles)
            history = store.history() if admission.needs_history else None
            reply = replies.assemble(batch, admission, keys, rows, history)
            stored = self._summarise(scored, hashed, keys)
            return reply, stored, alerts.gather(rows, arrived), store.pack(rows)

        reply, stored, raised, packed = await off_loop(scored.is_heavy, prepare)

        def write(db: sqlite3.Connection) -> None:
            if len(unstored):
                catalog.insert(db, registry.entries(unstored))
            alerts.insert(db, raised)
            if batch.converted:
                batch.converted.save(db)

        def applied(number: int) -> None:
            advance(registry.progress, handles, offsets, rows.records.words, arrived)
            _mark_written(registry.state["stored"], registry.state["ended"], handles)
            self.follower.offer(number, ScoredBatch(handles, offsets, rows, arrived))
            self.metrics.alerts.inc(len(raised))

        scored.since = self.metrics.stages.passed("pack", scored.since)
        if len(rows):
            await store.append(rows, packed, arrived, stored, write, applied)
        elif stored or batch.converted:
            await store.journal.commit(partial(_without_points, stored, write))
        return reply

    def _summarise(
        self, scored: Scored, hashed: list[receipts.Receipt | None], keys: Index
    ) -> list[receipts.Stored]:
        if not any(hashed):
            return []
        batch, admission, _, _ = scored.admitted
        positions, stored = pick(self.registry.progress["position"], batch.handles), []
        rows = streams = slice(0, 0)
        for write, receipt in zip(scored.writes, hashed, strict=True):
            rows = slice(rows.stop, rows.stop + len(write.submission))
            streams = slice(streams.stop, streams.stop + len(write.handles))
            if receipt:
                own = admission.verdicts[rows], keys[streams], positions[streams]
                stored.append(receipt.stored(scored.arrived, replies.summarise(*own)))
        return stored


@jit_brief
def _pools_used(
    pools: Index, stored: Flags, loaded: Flags, handles: Handles, is_serving: Flags
) -> list[int]:
    """Empty unless all these streams are stored and loaded."""
    is_used = np.zeros(len(is_serving), np.bool_)
    for handle in handles:
        pool = pools[handle]
        if not (stored[handle] and loaded[handle] and is_serving[pool]):
            is_used[:] = False
            break
        is_used[pool] = True
    return [pool for pool in range(len(is_used)) if is_used[pool]]


@jit_brief
def _mark_written(stored: Flags, ended: Flags, handles: Handles) -> None:
    for handle in handles:
        stored[handle], ended[handle] = True, False


def _check_fields(slots: Index, stops: Index, offsets: Index, rows: Rows, pool: PoolProxy) -> None:
    """Late points must fit their streams too, which relearn from them. A stream ends at a stop."""
    starts = offsets[offsets.searchsorted(stops) - 1]
    index = spans(starts, stops - starts)
    try:
        pool.check(rows.points(slots.astype(np.int32), offsets_of(stops - starts), index))
    except ValueError as error:
        raise invalid("value", str(error)) from None


def _receipts(writes: Sequence[Write]) -> list[receipts.Receipt | None]:
    return [None if w.key is None else w.submission.receipt(w.key) for w in writes]


def _without_points(
    stored: list[receipts.Stored],
    write: Callable[[sqlite3.Connection], None],
    db: sqlite3.Connection,
) -> None:
    receipts.insert(db, stored)
    write(db)
