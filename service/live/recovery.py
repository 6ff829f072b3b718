"""Brings streams' models to their committed state: the snapshot, then the log after it.

This is the one way in, whether a stream is new, was unloaded, or lost its worker.
"""

import asyncio
import logging
import sqlite3
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from colonnade.service.detect.model_slots import NoRoom
from colonnade.service.detect.pool import StreamPool
from colonnade.service.detect.snapshot import Snapshot
from colonnade.service.live.placement import (
    Demand,
    Placement,
    Unplaced,
    all_held,
    no_memory,
    release_slots,
)
from colonnade.service.live.registry import Registry
from colonnade.service.live.replay import STRETCH, replay
from colonnade.service.live.runner import Runner
from colonnade.service.live.scheduler import Handles
from colonnade.service.live.turns import finish_all
from colonnade.service.store.catalog import Origin, read_origins
from colonnade.service.store.errors import StoreError
from colonnade.service.store.rows import offsets_of
from colonnade.service.store.store import Store
from colonnade.service.types.problems import Problem, quote
from colonnade.service.types.settings import Settings

log = logging.getLogger("colonnade")

WAVES_AT_ONCE = 4  # So that some read the disk while another has the engine.
_WAVE_STREAMS = 4096
_LEAST_WAVE_POINTS = 1 << 18
_OPENED_AT_ONCE, _SNAPSHOTS_AT_ONCE = 1024, 8  # About the time of a launch.


class Recovery:
    """The caller's job holds the streams."""

    def __init__(self, registry: Registry, placement: Placement, store: Store) -> None:
        self.replayed = 0
        self._registry, self._placement, self._store = registry, placement, store
        self._room = asyncio.Semaphore(WAVES_AT_ONCE)

    async def load(self, handles: Handles, pools: Sequence[Runner], demand: Demand) -> Unplaced:
        """Returns the streams that it did not load."""
        registry, placement = self._registry, self._placement
        handles = handles[~placement.loaded(handles, pools)]
        if not len(handles):
            return Unplaced()
        sound = handles[~np.isin(handles, list(registry.damaged))]
        left, loads = placement.place(sound, pools, demand), []
        for pool, members in placement.split(sound, pools):
            stored = registry.state["stored"][own := sound[members]]
            loads += [self._restore(pool, wave, left) for wave in self.waves(pool, own[stored])]
            if not stored.all():
                loads.append(self._open(pool, own[~stored], left))
        await finish_all(loads)
        damaged = handles[np.isin(handles, list(registry.damaged))]
        left.refused |= {handle: registry.damaged[handle] for handle in damaged.tolist()}
        return left

    async def require(self, handle: int, pools: Sequence[Runner]) -> tuple[Runner, int]:
        """Load one stream. Returns its pool and its slot."""
        left = await self.load(np.array([handle]), pools, Demand())
        if left.refused or len(left.deferred):
            raise left.refused[handle].again() if left.refused else all_held()
        state = self._registry.state[handle]
        return pools[int(state["pool"])], int(state["slot"])

    def waves(self, pool: Runner, handles: Handles) -> Iterator[Handles]:
        """Runs of streams that lie together on disk, with enough to replay for a large launch."""
        progress, most = self._registry.progress, max(pool.pace.launch_points, _LEAST_WAVE_POINTS)
        handles = handles[np.argsort(progress["key"][handles])]
        backlog = progress["position"][handles] - self._registry.state["covered"][handles]
        ends, first = offsets_of(np.minimum(backlog, STRETCH)), 0
        while first < len(handles):
            stop = int(ends.searchsorted(ends[first] + most, "right")) - 1
            stop = min(max(stop, first + 1), first + _WAVE_STREAMS)
            yield handles[first:stop]
            first = stop

    async def _open(self, pool: Runner, handles: Handles, left: Unplaced) -> None:
        """New streams, as many as fit."""
        registry, is_long = self._registry, len(handles) > _OPENED_AT_ONCE
        while len(handles):
            some = handles[:_OPENED_AT_ONCE]
            starts = [registry.settings[handle] for handle in some.tolist()]
            has_claim = bool(registry.progress["position"][some].all())  # Only a successor has.
            try:
                faults = await self._install(pool, some, starts, is_long, has_claim)
            except NoRoom as error:
                fitting = max(len(some) - pool.models_in(error.lacking), 0)
                left.refused |= dict.fromkeys(handles[fitting:].tolist(), no_memory(error))
                self._placement.release(handles[fitting:])
                handles = handles[:fitting]
                continue
            registry.state["generation"][some], handles = pool.generation, handles[len(some) :]
            for handle, fault in faults.items():
                left.refused[handle] = Problem(422, "invalid", str(fault), "settings")
            self._placement.release(np.array(list(faults), np.int64))

    async def _restore(self, pool: Runner, handles: Handles, left: Unplaced) -> None:
        if len(handles) == 1:  # A lone stream's point does not wait for waves.
            return await self._restore_or_quarantine(pool, handles, left)
        async with self._room:
            await self._restore_or_quarantine(pool, handles, left)

    async def _restore_or_quarantine(self, pool: Runner, handles: Handles, left: Unplaced) -> None:
        saved = self._registry.state["saved"][handles]
        try:
            await self._rebuild(pool, handles)
            self._registry.state["generation"][handles] = pool.generation
        except sqlite3.OperationalError:
            raise  # The disk may work again; what follows is damage.
        except (StoreError, sqlite3.DatabaseError, NoRoom) as error:
            if (self._registry.state["saved"][handles] != saved).any():
                # A newer snapshot has taken the place of what it was reading.
                await self._restore_or_quarantine(pool, handles, left)
            elif len(handles) > 1:
                await pool.call(partial(release_slots, self._registry.state["slot"][handles]))
                for half in np.array_split(handles, 2):
                    await self._restore_or_quarantine(pool, half, left)
            elif isinstance(error, NoRoom):
                self._placement.release(handles)
                left.deferred = np.concatenate([left.deferred, handles])
            else:
                self._quarantine(int(handles[0]), error)

    async def _rebuild(self, pool: Runner, handles: Handles) -> None:
        progress = self._registry.progress
        keys, ends = progress["key"][handles], progress["position"][handles]
        origins = await self._store.journal.read(partial(read_origins, keys=keys.tolist()))
        step = _SNAPSHOTS_AT_ONCE if any(each.snapshot for each in origins) else _OPENED_AT_ONCE
        for first in range(0, len(handles), step):
            starts = await asyncio.to_thread(self._read_starts, origins[first : first + step])
            some, is_long = handles[first : first + step], len(handles) > 1
            for fault in (
                await self._install(pool, some, starts, is_long, has_claim=True)
            ).values():
                raise StoreError(str(fault))
        slots = self._registry.state["slot"][handles]
        await replay(self._placement, pool, self._store, keys, slots, origins, ends)
        self.replayed += int(ends.sum()) - sum(origin.covered for origin in origins)

    def _read_starts(self, origins: list[Origin]) -> list[Snapshot | Settings]:
        read = self._store.snapshots.read
        return [read(origin.snapshot) if origin.snapshot else origin.settings for origin in origins]

    async def _install(
        self,
        pool: Runner,
        handles: Handles,
        starts: Sequence[Snapshot | Settings],
        is_long: bool,
        has_claim: bool,
    ) -> dict[int, ValueError]:
        """Returns the streams that the pool refuses."""
        slots = self._registry.state["slot"][handles]

        def install(streams: StreamPool) -> dict[int, ValueError]:
            faults: dict[int, ValueError] = {}
            # A fleet shares a few settings, and those that share them are opened in one call.
            places = sorted(range(len(starts)), key=lambda place: id(starts[place]))
            for _, alike in groupby(places, key=lambda place: id(starts[place])):
                own = list(alike)
                try:
                    if isinstance(start := starts[own[0]], Snapshot):
                        streams.load(int(slots[own[0]]), start)
                    else:
                        streams.open_many(slots[own], start)
                except ValueError as error:
                    faults |= dict.fromkeys(handles[own].tolist(), error)
            return faults

        return await self._placement.call(pool, install, is_long, has_claim)

    def _quarantine(self, handle: int, error: Exception) -> None:
        lost = self._store.losses().describe(self._registry.key(handle))
        cause = f"{error} ({lost})" if lost else error
        detail = (
            f"stream {quote(self._registry.table.name(handle))} cannot be restored: {cause}. PUT "
            "a sound snapshot, restore a backup, or DELETE the stream to start it afresh"
        )
        log.error("%s", detail)
        self._registry.damaged[handle] = Problem(409, "stream_damaged", detail, "stream")
        self._placement.release(np.array([handle]))
