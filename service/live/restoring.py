"""Loads the streams in use, at the start and whenever a group comes or goes."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from colonnade.service.live.loop import Loop
from colonnade.service.live.placement import Demand, Placement
from colonnade.service.live.recovery import WAVES_AT_ONCE, Recovery
from colonnade.service.live.registry import NO_POOL, Registry
from colonnade.service.live.scheduler import Handles
from colonnade.service.live.supervisor import Supervisor
from colonnade.service.live.turns import finish_all
from colonnade.service.types import clock

log = logging.getLogger("colonnade")


@dataclass
class Restorer:
    """A request does not wait for it, but loads its own streams."""

    registry: Registry
    placement: Placement
    recovery: Recovery
    groups: Supervisor
    loop: Loop
    idle_after: float

    async def run(self) -> None:
        """Until it is cancelled."""
        groups = self.groups
        while True:
            groups.changed.clear()
            pools = groups.serving
            self.reserve_slots()
            try:
                await self._load_placed()
            except Exception as error:
                if not groups.changed.is_set():
                    log.error("streams will be restored only as their points come: %s", error)
            groups.restored(pools)
            await groups.changed.wait()

    def reserve_slots(self) -> None:
        """For the streams that were in use when the last point came, however long ago."""
        registry = self.registry
        stored = registry.stored()
        stored = stored[registry.progress["position"][stored] > 0]
        arrivals = registry.progress["last_arrival"][stored]
        recent = arrivals >= arrivals.max(initial=0) - self.idle_after * clock.SECOND
        recent &= ~registry.state["ended"][stored] & ~np.isin(stored, list(registry.damaged))
        recent &= ~self.loop.scheduler.is_busy(stored)  # Only its job may move such a stream.
        self.placement.reserve(stored[recent][np.argsort(-arrivals[recent], kind="stable")])

    async def _load_placed(self) -> None:
        """Each pool has waves of its own, so that groups restore side by side."""
        stored, lanes = self.registry.stored(), []
        stored = stored[~self.placement.loaded(stored)]
        for pool, members in self.placement.split(stored):
            if not pool.launcher.refusal:
                waves = iter(list(self.recovery.waves(pool, stored[members])))
                lanes += [self._load_waves(waves) for _ in range(WAVES_AT_ONCE)]
        await finish_all(lanes)

    async def _load_waves(self, waves: Iterator[Handles]) -> None:
        registry = self.registry
        for wave in waves:
            is_left = registry.state["stored"][wave] & ~self.placement.loaded(wave)
            wave = wave[is_left & ~self.loop.scheduler.is_held_long(wave)]
            await self.loop.run(registry.table.ids(wave), self._load, is_long=True)

    async def _load(self, handles: Handles) -> None:
        placed = handles[self.registry.state["pool"][handles] != NO_POOL]
        await self.recovery.load(placed, Demand(len(handles)))
