"""The stages of a batch of writes: admit, load and score it, and then commit it.

A batch is one transaction. If it fails, its streams are loaded again from committed state, so a
failed write changes no model.
"""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from colonnade.service.detect.model_slots import NoRoom
from colonnade.service.detect.pool import StreamPool
from colonnade.service.live import late_points, replies
from colonnade.service.live.admission import Admission
from colonnade.service.live.batch import Batch, Write, is_heavy
from colonnade.service.live.follower import Follower, ScoredBatch
from colonnade.service.live.ids import Ids
from colonnade.service.live.late_points import LatePoints
from colonnade.service.live.metrics import LiveMetrics
from colonnade.service.live.pauses import Pauses
from colonnade.service.live.placement import Demand, Placement, all_held, no_memory
from colonnade.service.live.recovery import Recovery
from colonnade.service.live.registry import Registry
from colonnade.service.live.runner import Runner
from colonnade.service.live.scheduler import Handles
from colonnade.service.live.submission import Outcome, id_problem
from colonnade.service.live.supervisor import Supervisor
from colonnade.service.live.turns import finish_all, off_loop
from colonnade.service.store import alerts, catalog, receipts
from colonnade.service.store.batches import FILE_BYTES
from colonnade.service.store.progress import advance
from colonnade.service.store.rows import Index, Rows, offsets_of, spans
from colonnade.service.store.store import Store
from colonnade.service.types import clock
from colonnade.service.types.problems import Problem, invalid
from colonnade.service.types.settings import Settings

_MANY_STREAMS = 256  # New ones, which each take some Python.


@dataclass
class Scored:
    """A batch between its two stages."""

    writes: Sequence[Write]
    batch: Batch
    admission: Admission
    rows: Rows  # The admitted points, by stream.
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
    store: Store
    follower: Follower
    metrics: LiveMetrics
    max_future: float
    pauses: Pauses
    initial_settings: Callable[[str], Settings] = field(repr=False)

    def shared_pool(self, write: Write) -> Runner | None:
        """The one that has all of a write's streams loaded, if the write can share a batch."""
        pools, state = self.groups.pools, self.registry.state
        if write.is_long or write.submission.fields or not len(write.handles):
            return None
        pool = pools[state["pool"][write.handles[0]]]
        if (state["generation"][write.handles] != pool.generation).any():
            return None
        try:
            return None if write.key and self.store.receipt(write.key) else pool
        except sqlite3.Error:
            return None  # `alone` meets it again, and fails only this write.

    async def alone(self, write: Write) -> Outcome:
        if write.key is None or (stored := self.store.receipt(write.key)) is None:
            return (await self.commit(await self.run([write])))[0]
        (await asyncio.to_thread(write.submission.receipt, write.key)).check(stored)
        earlier = Batch.of([write]), stored.outcome, self.store.history()
        return Outcome(await asyncio.to_thread(replies.repeat, *earlier), {})

    async def run(self, writes: Sequence[Write]) -> Scored:
        stages, heavy, pools = self.metrics.stages, is_heavy(writes), self.groups.pools
        since, arrived = stages.passed("wait", writes[0].queued), max(w.arrived for w in writes)
        self.store.check_space()
        batch = await off_loop(heavy, Batch.of, writes)
        refused = await self._create(writes[0].submission.ids, batch.handles)
        self._refuse(writes, refused)
        admission, late = await self._admit(batch, refused, arrived, heavy)
        since = stages.passed("admit", since)

        demand = Demand(len(batch.handles), may_surge=writes[0].partial)
        left = await self.recovery.load(admission.handles, pools, demand)
        if left.refused:
            places = np.flatnonzero(np.isin(batch.handles, list(left.refused)))
            unloaded = {place: left.refused[batch.handles[place]] for place in places.tolist()}
            self._refuse(writes, unloaded)
            refused |= unloaded
            admission, late = await self._admit(batch, refused, arrived, heavy)
        since = stages.passed("load", since)

        # Hashing a large request takes about as long as scoring it, so the two go side by side.
        hashing = asyncio.create_task(asyncio.to_thread(_receipts, writes)) if heavy else None
        rows = await off_loop(heavy, admission.rows, batch, self.registry.progress)
        placed = admission.handles, admission.offsets, rows
        await off_loop(self.pauses.has_windows, self.pauses.mark, *placed)
        if late:
            own = [self.registry.settings[h] for h in admission.handles[late.counts > 0].tolist()]
            await asyncio.to_thread(late.judge, rows, admission.offsets, own)
        try:
            await self._score(admission, late, rows, left.deferred, pools, demand)
        except BaseException as error:
            self.placement.invalidate(admission.handles)
            if isinstance(error, NoRoom):
                raise no_memory(error) from None
            raise
        since = stages.passed("score", since)
        return Scored(writes, batch, admission, rows, arrived, refused, hashing, since)

    async def commit(self, scored: Scored) -> list[Outcome]:
        try:
            reply = await self._commit(scored)
        except BaseException:
            self.placement.invalidate(scored.admission.handles)
            raise
        self.metrics.stages.passed("commit", scored.since)
        self.metrics.count_points(reply.records["status"])
        if len(scored.writes) == 1:
            return [Outcome(reply, scored.refused)]
        ends = np.cumsum([len(write.submission) for write in scored.writes]).tolist()
        return [Outcome(reply.run(*run), {}) for run in zip([0, *ends], ends, strict=False)]

    async def _create(self, ids: Ids, handles: Handles) -> dict[int, Problem]:
        """Begin the streams that are new, which a shared batch never has. Returns the refused."""
        places = np.flatnonzero(~self.registry.state["stored"][handles])
        if not len(places):
            return {}

        def choose() -> list[Problem | Settings]:
            return [id_problem(each) or self.initial_settings(each) for each in ids.take(places)]

        chosen = await off_loop(len(places) >= _MANY_STREAMS, choose)
        is_sound = np.array([isinstance(each, Settings) for each in chosen])
        self.registry.begin(
            handles[places[is_sound]], [c for c in chosen if isinstance(c, Settings)]
        )
        placed = zip(places.tolist(), chosen, strict=True)
        return {place: why for place, why in placed if isinstance(why, Problem)}

    def _refuse(self, writes: Sequence[Write], refused: dict[int, Problem]) -> None:
        if refused and len(writes) == 1:
            self.metrics.count_refusals(refused.values())
        if refused and not (len(writes) == 1 and writes[0].partial):
            raise next(iter(refused.values())).again()

    async def _admit(
        self, batch: Batch, refused: dict[int, Problem], now: int, heavy: bool
    ) -> tuple[Admission, LatePoints | None]:
        admission = await off_loop(heavy, self._decide, batch, refused, now)
        if admission.is_sorted:
            return admission, None
        known = self.registry.progress, self.store.history(), now
        return await asyncio.to_thread(late_points.sort_out, batch, admission, *known)

    def _decide(self, batch: Batch, refused: dict[int, Problem], now: int) -> Admission:
        is_refused = np.zeros(len(batch.handles), np.bool_)
        if refused:
            is_refused[list(refused)] = True
        last_times = self.registry.progress["last_time"][batch.handles]
        repeats = self.registry.state["repeats"][batch.handles]
        horizon = now + int(self.max_future * clock.SECOND)
        return Admission.decide(batch, last_times, repeats, is_refused, now, horizon)

    async def _score(
        self,
        admission: Admission,
        late: LatePoints | None,
        rows: Rows,
        deferred: Handles,
        pools: Sequence[Runner],
        demand: Demand,
    ) -> None:
        """Streams that outnumber the slots take turns. The commit is all that they need to keep."""
        handles, offsets, placement = admission.handles, admission.offsets, self.placement
        starts, counts = offsets[:-1], offsets[1:] - offsets[:-1]
        if late:
            starts, counts = starts + late.counts, counts - late.counts
        while True:
            parts = list(placement.split(handles, pools))
            for pool, _ in parts:
                pool.launcher.check()
            slots = self.registry.state["slot"][handles]
            for pool, i in parts if late and len(rows.entries) else ():
                await pool.call(
                    partial(_check_fields, slots[i], starts[i] + counts[i], offsets, rows)
                )
            taught = [(pool, i[counts[i] > 0]) for pool, i in parts] if late else parts
            await finish_all(
                [
                    placement.score(pool, slots[i], starts[i], counts[i], rows)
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
            left = await self.recovery.load(handles, pools, demand)
            for problem in left.refused.values():
                raise all_held() if demand.may_surge else problem.again()
            deferred = left.deferred

    async def _commit(self, scored: Scored) -> Rows:
        registry, store, rows, arrived = self.registry, self.store, scored.rows, scored.arrived
        handles, offsets = scored.admission.handles, scored.admission.offsets
        needs_history = len(rows) < len(scored.batch) and bool(len(scored.admission.duplicates()))
        history = store.history() if needs_history else None
        hashed = await scored.receipts if scored.receipts else _receipts(scored.writes)
        unstored = handles[~registry.state["stored"][handles]]

        def prepare() -> tuple[Rows, list[receipts.Stored], list[alerts.AlertRow]]:
            keys = registry.progress["key"][scored.batch.handles]
            reply = replies.assemble(scored.batch, scored.admission, keys, rows, history)
            return reply, self._summarise(scored, hashed, keys), alerts.gather(rows, arrived)

        if len(rows.entries) or rows.records.words.nbytes >= FILE_BYTES // 2:
            packing = asyncio.get_running_loop().run_in_executor(None, store.pack, rows)
            heavy = needs_history or scored.receipts is not None
            (reply, stored, raised), packed = await asyncio.gather(
                off_loop(heavy, prepare), packing
            )
        else:
            reply, stored, raised = await off_loop(needs_history, prepare)
            packed = store.pack(rows)
        attachments = [write.attach for write in scored.writes if write.attach]

        def write(db: sqlite3.Connection) -> None:
            if len(unstored):
                catalog.insert(db, registry.entries(unstored))
            alerts.insert(db, raised)
            for attach in attachments:
                attach(db)

        def applied(number: int) -> None:
            advance(registry.progress, handles, offsets, rows.records.words, arrived)
            registry.state["stored"][unstored], registry.state["ended"][handles] = True, False
            self.follower.offer(number, ScoredBatch(handles, offsets, rows, arrived))
            self.metrics.alerts.inc(len(raised))

        scored.since = self.metrics.stages.passed("pack", scored.since)
        if len(rows):
            await store.append(rows, packed, arrived, stored, write, applied)
        elif stored or attachments:
            await store.journal.commit(partial(_without_points, stored, write))
        return reply

    def _summarise(
        self, scored: Scored, hashed: list[receipts.Receipt | None], keys: Index
    ) -> list[receipts.Stored]:
        if not any(hashed):
            return []
        positions, stored = self.registry.progress["position"][scored.batch.handles], []
        rows = streams = slice(0, 0)
        for write, receipt in zip(scored.writes, hashed, strict=True):
            rows = slice(rows.stop, rows.stop + len(write.submission))
            streams = slice(streams.stop, streams.stop + len(write.handles))
            if receipt:
                own = scored.admission.verdicts[rows], keys[streams], positions[streams]
                stored.append(receipt.stored(scored.arrived, replies.summarise(*own)))
        return stored


def _check_fields(slots: Index, stops: Index, offsets: Index, rows: Rows, pool: StreamPool) -> None:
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
