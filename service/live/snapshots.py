"""Saves a stream's model once replaying its log would cost more."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from colonnade.service.detect.snapshot import Snapshot
from colonnade.service.live.config import Config
from colonnade.service.live.loop import Loop
from colonnade.service.live.metrics import LiveMetrics
from colonnade.service.live.placement import Demand, Placement
from colonnade.service.live.recovery import Recovery
from colonnade.service.live.registry import MODELS, UNKNOWN, Registry
from colonnade.service.live.scheduler import Handles
from colonnade.service.live.supervisor import Supervisor
from colonnade.service.store import catalog
from colonnade.service.store.store import Store
from colonnade.service.types import clock
from colonnade.service.workers.proxy import PoolProxy

# Points that come in bulk would soon outdate a snapshot, so then one is taken only after this many,
# which keeps its share of the bytes written small.
BULK_POINTS = 65_536
BULK_SECONDS = 600
IDLE_POINTS = 4096  # An idle stream may be unloaded, and then replays alone, a step at a time.

_PAUSE = 1.0
_CALLS_A_ROUND = 8  # A round's files share a sync.
_ROUND_SECONDS = 0.25
_ENGINE_SHARE = 0.1  # Of the engines' time, at most.


class _Taken(NamedTuple):
    handle: int
    place: catalog.SnapshotPlace
    snapshot: Snapshot


@dataclass
class Snapshots:
    config: Config
    registry: Registry
    placement: Placement
    recovery: Recovery
    groups: Supervisor
    loop: Loop
    store: Store
    metrics: LiveMetrics
    overdue: set[int] = field(default_factory=set)  # Keys that get one whatever their backlog.
    saved: int = 0
    _saving: asyncio.Lock = field(default_factory=asyncio.Lock)
    _started: int = field(default_factory=lambda: clock.now())

    async def snapshot(self) -> float:
        """Returns the seconds until it should run again."""
        began, due = time.perf_counter(), self._due()
        if not len(due):
            return _PAUSE
        # A job that also took free streams would keep their points waiting behind the long one.
        scheduler = self.loop.scheduler
        if all_held := (is_held := scheduler.is_held_long(due)).all():
            due = due[scheduler.tickets(due) == scheduler.tickets(due[:1])]
        else:
            due = due[~is_held]
        # Of one preset, since another's models may be a thousand times the size.
        models = self.registry.state["model"][due]
        pools = (pool for pool in self.groups.serving if pool.model == MODELS[models[0]])
        in_a_call = max((pool.snapshots_in_a_call for pool in pools), default=1)
        due = due[models == models[0]][: _CALLS_A_ROUND * in_a_call]
        choosing = time.perf_counter() - began
        saving = await self._save(due, len(due) if all_held else in_a_call)
        return min((choosing + saving) * (1 / _ENGINE_SHARE - 1), 5.0) if saving else _PAUSE

    async def save(self, ids: list[str]) -> None:
        """Due or not."""
        await self._save(self.registry.find(ids), len(ids))

    def _due(self) -> Handles:
        """Those with the most to replay first."""
        registry, pools, config = self.registry, self.groups.pools, self.config
        state, keys, backlog = registry.state, registry.progress["key"], registry.backlog()
        usual = config.snapshot_points or pools[0].pace.snapshot_points
        least = usual if config.snapshot_points else min(usual, IDLE_POINTS)
        due = np.flatnonzero(backlog >= 0.75 * least)
        due = due[self.placement.loaded(due)]
        since = np.maximum(state["saved"][due], state["created"][due]).clip(self._started)
        in_bulk = (since > clock.ago(BULK_SECONDS)) & (not config.snapshot_points)
        is_idle = registry.idle(config.idle_after)[due]
        points = np.where(is_idle, least, np.where(in_bulk, BULK_POINTS, usual))
        # Streams that began together should not all fall due together.
        due = due[backlog[due] >= points * (0.75 + keys[due] % 17 / 32)]
        if self.overdue:
            overdue = np.flatnonzero(np.isin(keys, list(self.overdue)) & state["stored"])
            overdue = np.setdiff1d(overdue, list(registry.damaged))
            due, self.overdue = np.union1d(due, overdue), set(keys[overdue].tolist())
        due = due if self.groups.serving else due[:0]
        return due[np.argsort(-backlog[due])]

    async def _save(self, handles: Handles, in_a_call: int) -> float:
        """Returns how long the engines took."""
        taken: list[_Taken] = []
        seconds = 0.0
        async with self._saving:
            for first in range(0, len(handles), in_a_call):
                some = handles[first : first + in_a_call]
                some = some[self.registry.state["stored"][some]]
                if first:  # A long write may have come meanwhile.
                    some = some[~self.loop.scheduler.is_held_long(some)]
                calls = await self.loop.run(self.registry.table.ids(some), self._export)
                for exported, took in await asyncio.gather(*calls):
                    taken, seconds = taken + exported, seconds + took
                if seconds > _ROUND_SECONDS:
                    break
            if taken:
                await self._write(taken)
        return seconds

    async def _export(self, handles: Handles) -> list[Awaitable[tuple[list[_Taken], float]]]:
        """The job ends once the calls are in line, since later ones cannot overtake them."""
        registry = self.registry
        handles = handles[registry.state["stored"][handles] & (handles != UNKNOWN)]
        self.overdue.difference_update(registry.progress["key"][handles].tolist())
        await self.recovery.load(handles, Demand(len(handles)))
        handles = handles[self.placement.loaded(handles)]
        change = self.store.read_now(catalog.last_change)

        def place_of(handle: int) -> tuple[int, catalog.SnapshotPlace, int]:
            imported, slot = (int(registry.state[name][handle]) for name in ("imported", "slot"))
            key, position = registry.key(handle), registry.position(handle)
            return handle, catalog.SnapshotPlace(key, imported, position, change), slot

        return [
            pool.call(partial(_copy_out, list(map(place_of, handles[members].tolist()))))
            for pool, members in self.placement.split(handles)
        ]

    async def _write(self, taken: list[_Taken]) -> None:
        files, registry = self.store.snapshots, self.registry
        self.store.check_space()
        contents = [(each.place.key, each.place.position, each.snapshot) for each in taken]
        names = await asyncio.to_thread(files.save, contents)

        def write(db: sqlite3.Connection) -> list[str]:
            placed = zip((each.place for each in taken), names, strict=True)
            return [old for place, name in placed for old in catalog.set_snapshot(db, place, name)]

        try:
            unwanted = await self.store.journal.commit(write)
        except Exception:
            files.discard(names)
            raise
        for (handle, place, _), name in zip(taken, names, strict=True):
            state = registry.state
            is_current = (registry.key(handle), state["imported"][handle]) == place[:2]
            if is_current and name not in unwanted:
                state["covered"][handle] = place.position
                state["saved"][handle] = max(clock.now(), state["saved"][handle] + 1)
                self.metrics.snapshots.inc()
                self.saved += 1
        files.discard(unwanted)


def _copy_out(
    places: list[tuple[int, catalog.SnapshotPlace, int]], pool: PoolProxy
) -> tuple[list[_Taken], float]:
    began = time.perf_counter()
    snapshots = pool.export(np.array([slot for _, _, slot in places], np.int32))
    taken = [_Taken(*place[:2], each) for place, each in zip(places, snapshots, strict=True)]
    return taken, time.perf_counter() - began
