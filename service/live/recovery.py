"""Brings streams' models to their committed state: the snapshot, then the log after it.

This is the one way in, whether a stream is new, was unloaded, or lost its worker.
"""

import asyncio
import logging
import sqlite3
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from colonnade.service.detect.model_slots import NoRoom
from colonnade.service.live.placement import (
    Demand,
    Placement,
    Unplaced,
    all_held,
    no_memory,
)
from colonnade.service.live.registry import Registry
from colonnade.service.live.replay import STRETCH, replay
from colonnade.service.live.runner import Runner
from colonnade.service.live.scheduler import Handles
from colonnade.service.live.turns import finish_all
from colonnade.service.store.catalog import read_origins
from colonnade.service.store.errors import StoreError
from colonnade.service.store.rows import offsets_of
from colonnade.service.store.snapshots import check_notes, unreadable
from colonnade.service.store.store import Store
from colonnade.service.types.problems import Problem, quote
from colonnade.service.types.settings import Settings
from colonnade.service.workers.proxy import PoolProxy

log = logging.getLogger("colonnade")

WAVES_AT_ONCE = 3  # For each pool, so that some read the disk while another has the group.
_WAVE_STREAMS = 4096
_OPENED_AT_ONCE = 4096  # About the time of a launch.


class Recovery:
    """The caller's job holds the streams."""

    def __init__(self, registry: Registry, placement: Placement, store: Store) -> None:
        self.replayed = 0
        self._registry, self._placement, self._store = registry, placement, store
        self._room: dict[Runner, asyncio.Semaphore] = {}

    async def load(self, handles: Handles, demand: Demand) -> Unplaced:
        """Returns the streams that it did not load."""
        registry, placement = self._registry, self._placement
        handles = handles[~placement.loaded(handles)]
        if not len(handles):
            return Unplaced()
        sound = handles[~np.isin(handles, list(registry.damaged))]
        left, loads = placement.place(sound, demand), []
        for pool, members in placement.split(sound):
            stored = registry.state["stored"][own := sound[members]]
            loads += [self._restore(pool, wave, left) for wave in self.waves(pool, own[stored])]
            if not stored.all():
                loads.append(self._open(pool, own[~stored], left))
        await finish_all(loads)
        damaged = handles[np.isin(handles, list(registry.damaged))]
        left.refused |= {handle: registry.damaged[handle] for handle in damaged.tolist()}
        return left

    async def require(self, handle: int) -> tuple[Runner, int]:
        """Load one stream. Returns its pool and its slot."""
        left = await self.load(np.array([handle]), Demand())
        if left.refused or len(left.deferred):
            raise left.refused[handle].again() if left.refused else all_held()
        ((pool, _),) = self._placement.split(np.array([handle]))
        return pool, int(self._registry.state["slot"][handle])

    def waves(self, pool: Runner, handles: Handles) -> Iterator[Handles]:
        """Runs of streams that lie together on disk, with enough to replay for a large launch."""
        progress, most = self._registry.progress, pool.pace.wave_points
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
                faults = await self._begin(pool, some, starts, is_long, has_claim)
            except NoRoom as error:
                fitting = max(len(some) - pool.models_in(error.lacking), 0)
                left.refused |= dict.fromkeys(handles[fitting:].tolist(), no_memory(error))
                self._placement.release(handles[fitting:])
                handles = handles[:fitting]
                continue
            registry.state["loaded"][some], handles = True, handles[len(some) :]
            for handle, fault in faults.items():
                left.refused[handle] = Problem(422, "invalid", fault, "settings")
            self._placement.release(np.array(list(faults), np.int64))

    async def _restore(self, pool: Runner, handles: Handles, left: Unplaced) -> None:
        if len(handles) == 1:  # A lone stream's point does not wait for waves.
            return await self._restore_or_quarantine(pool, handles, left)
        async with self._room.setdefault(pool, asyncio.Semaphore(WAVES_AT_ONCE)):
            await self._restore_or_quarantine(pool, handles, left)

    async def _restore_or_quarantine(self, pool: Runner, handles: Handles, left: Unplaced) -> None:
        saved = self._registry.state["saved"][handles]
        try:
            await self._rebuild(pool, handles)
            self._registry.state["loaded"][handles] = True
        except sqlite3.OperationalError:
            raise  # The disk may work again; what follows is damage.
        except (StoreError, sqlite3.DatabaseError, NoRoom) as error:
            if (self._registry.state["saved"][handles] != saved).any():
                # A newer snapshot has taken the place of what it was reading.
                await self._restore_or_quarantine(pool, handles, left)
            elif len(handles) > 1:
                slots = self._registry.state["slot"][handles]
                await pool.call(partial(PoolProxy.release, slots=slots))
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
        is_long = len(handles) > 1
        if fresh := [place for place, origin in enumerate(origins) if not origin.snapshot]:
            settings = [origins[place].settings for place in fresh]
            faults = await self._begin(pool, handles[fresh], settings, is_long, has_claim=True)
            for fault in faults.values():
                raise StoreError(fault)
        saved = {place: each.snapshot for place, each in enumerate(origins) if each.snapshot}
        places, step = list(saved), pool.snapshots_in_a_call
        for some in (places[first : first + step] for first in range(0, len(places), step)):
            await self._load_snapshots(pool, handles[some], [saved[p] for p in some], is_long)
        slots = self._registry.state["slot"][handles]
        await replay(self._placement, pool, self._store, keys, slots, origins, ends)
        self.replayed += int(ends.sum()) - sum(origin.covered for origin in origins)

    async def _begin(
        self,
        pool: Runner,
        handles: Handles,
        settings: Sequence[Settings],
        is_long: bool,
        has_claim: bool,
    ) -> dict[int, str]:
        """Give streams untrained models. Returns, by handle, why the pool refuses any."""
        slots = self._registry.state["slot"][handles]
        begin = partial(PoolProxy.open, slots=slots, settings=settings)
        faults = await self._placement.call(pool, begin, is_long, has_claim)
        return {int(handles[slots == slot][0]): fault for slot, fault in faults.items()}

    async def _load_snapshots(
        self, pool: Runner, handles: Handles, names: list[str], is_long: bool
    ) -> None:
        snapshots, slots = self._store.snapshots, self._registry.state["slot"][handles]
        files = await asyncio.to_thread(snapshots.read_many, names)
        load = partial(PoolProxy.load, slots=slots, files=files)
        try:
            notes = await self._placement.call(pool, load, is_long, has_claim=True)
        except ValueError as error:  # The caller narrows it down to one stream.
            raise unreadable(names[0], error) from None
        for name, own in zip(names, notes, strict=True):
            check_notes(name, own)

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
