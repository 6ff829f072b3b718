"""A stream's next model, which is taught its stored history while the present one serves."""

import asyncio
from dataclasses import dataclass
from typing import Any

import numpy as np

from colonnade.service.detect.model_slots import NoRoom
from colonnade.service.detect.snapshot import Snapshot
from colonnade.service.live.pauses import Pauses
from colonnade.service.live.placement import Placement, no_memory
from colonnade.service.live.replay import EXPECT
from colonnade.service.live.runner import Runner
from colonnade.service.store.catalog import CONFIGURE
from colonnade.service.store.history import History, Window
from colonnade.service.types.points import Status
from colonnade.service.types.problems import Problem
from colonnade.service.types.settings import Settings
from colonnade.service.workers.proxy import PoolProxy


@dataclass
class Successor:
    """It has a slot of its own. Nothing that it scores is stored or raises an alert."""

    placement: Placement
    pauses: Pauses
    pool: Runner
    slot: int
    handle: int  # This and the next are the stream's.
    key: int
    position: int = 0
    is_warm: bool = False

    async def learn(self, history: History, stop: int) -> None:
        """The stream's points up to that position, in order of time."""
        pages = history.pages(self.key, Window(first=self.position, stop=stop))
        slots, starts = np.array([self.slot]), np.zeros(1, np.int64)
        while (rows := await asyncio.to_thread(next, pages, None)) is not None:
            if self.position:  # What came late since the last round is late for this model too.
                rows = rows.where(rows.records["status"] != Status.OUT_OF_ORDER)
            placed = np.array([self.handle]), np.array([0, len(rows)]), rows
            await asyncio.to_thread(self.pauses.mark_windows, *placed)
            try:
                await self.placement.score(self.pool, slots, starts, starts + len(rows), rows, True)
            except NoRoom as error:
                raise no_memory(error) from None
            self.is_warm |= bool((rows.records["status"] == Status.OK).any())
        self.position = stop

    async def finish(self, settings: Settings, marks: list[dict[str, Any]]) -> Snapshot:
        def export(pool: PoolProxy) -> Snapshot:
            changes = [(self.slot, CONFIGURE, {"settings": settings})]
            pool.change(changes + [(self.slot, EXPECT, mark) for mark in marks])
            return pool.export(np.array([self.slot], np.int32))[0]

        return await self.pool.call(export)

    def check_worth(self, snapshot: Snapshot, points_seen: int, was_warm: bool) -> None:
        """Raises if the present model, which has seen so many points, knows more."""
        if snapshot.points_seen < points_seen:
            stored = snapshot.points_seen
            loss = f"its model has seen {points_seen:,} points, and {stored:,} are stored"
        elif was_warm and not self.is_warm:
            loss = "so much of its history is paused that it would have to warm up again"
        else:
            return
        raise Problem(409, "less_history", f"{loss}; send more history, or give allow_less=true")
