"""Deletes the streams that have been quiet for too long, and frees what quiet streams hold."""

import logging
import sqlite3
from functools import partial

import numpy as np

from colonnade.service.live.metrics import LiveMetrics
from colonnade.service.live.scheduler import Handles
from colonnade.service.live.streams import Streams
from colonnade.service.store import catalog, outages
from colonnade.service.store.rows import places_in
from colonnade.service.types import clock

log = logging.getLogger("colonnade")

_STREAMS_AT_ONCE = 500
_MISSED_POINTS = 2  # A stream that has missed so many is taken to have stopped.
_PAUSE = 0.2


class Expiry:
    """Time in which the server was off does not count, or an old backup would expire whole."""

    def __init__(self, streams: Streams, metrics: LiveMetrics) -> None:
        self._streams, self._metrics = streams, metrics
        self._outage = int(streams.registry.progress["last_arrival"].max()), clock.now()
        self._recorded = False

    async def record_outage(self) -> None:
        """The one that this start ended. It is taken to have begun with the last point."""

        def write(db: sqlite3.Connection) -> None:
            outages.record(db, *self._outage)
            outages.forget(db, self._cutoff(db))

        if not self._recorded:
            await self._streams.store.journal.commit(write)
            self._recorded = True

    async def expire(self) -> float:
        """Returns the seconds until its next run. The first is skipped, while observers join."""
        streams, registry = self._streams, self._streams.registry
        period = min(60, streams.config.expire_after / 4)
        await self.record_outage()
        if self._outage[1] > clock.ago(period):
            return period
        before, stored = streams.store.read_now(self._cutoff), registry.stored()
        quiet = stored[registry.progress["last_arrival"][stored] < before]
        for first in range(0, len(quiet), _STREAMS_AT_ONCE):
            some = quiet[first : first + _STREAMS_AT_ONCE]
            self._metrics.expired.inc(await streams.expire(some, before))
        return period

    async def shed(self) -> float:
        """Let the size limit have the points of streams that have stopped.

        A brief one loses its model with them, since a snapshot would take more room than it frees.
        """
        streams, registry = self._streams, self._streams.registry
        stranded, streams.upkeep.stranded = streams.upkeep.stranded, {}
        if not stranded:
            return _PAUSE
        stored = registry.stored()
        places = places_in(np.array(list(stranded)), registry.progress["key"][stored])
        handles = stored[places >= 0]
        progress = registry.progress.take(handles)
        created, ended = (registry.state[name][handles] for name in ("created", "ended"))
        # By either clock, since a backfill's points arrive together.
        lifetimes = progress["last_arrival"] - created
        arrivals = lifetimes // (progress["position"] - 1).clip(1)
        intervals = np.maximum(arrivals, np.array(list(stranded.values()))[places[places >= 0]])
        patience = np.maximum(_MISSED_POINTS * intervals, streams.config.idle_after * clock.SECOND)
        has_stopped = ended | (progress["last_arrival"] + patience < clock.now())
        if not len(handles := handles[has_stopped]):
            return _PAUSE
        keys, is_brief = progress["key"][has_stopped], registry.brief()[handles]
        brief, forgotten = handles[is_brief], 0
        arrived = progress["last_arrival"][has_stopped][is_brief]
        for first in range(0, len(brief), _STREAMS_AT_ONCE):
            some, then = (each[first : first + _STREAMS_AT_ONCE] for each in (brief, arrived))
            # No job holds these, so this one starts before any point can come.
            is_free = ~streams.loop.scheduler.is_busy(some) & registry.brief()[some]
            if len(some := some[is_free & (registry.progress["last_arrival"][some] == then)]):
                await streams.loop.run(registry.table.ids(some), self._forget)
                forgotten += len(some)
        if forgotten:
            self._metrics.forgotten.inc(forgotten)
            log.warning(
                "%d short-lived streams that have stopped lost their models with their points, to "
                "keep history within --history-size",
                forgotten,
            )
        streams.upkeep.free_history(keys[~is_brief].tolist())
        return _PAUSE

    async def _forget(self, handles: Handles) -> None:
        registry = self._streams.registry
        progress = registry.progress.take(handles)
        rows = progress[["key", "position", "scored"]].tolist()
        await self._streams.store.journal.commit(partial(catalog.forget_models, streams=rows))
        self._streams.placement.release(handles)
        registry.state["covered"][handles] = progress["position"]
        registry.state["seen_offset"][handles] = -progress["scored"]
        registry.state["imported"][handles] += 1
        for handle in handles.tolist():
            registry.damaged.pop(handle, None)

    def _cutoff(self, db: sqlite3.Connection) -> int:
        return outages.push_back(db, clock.ago(self._streams.config.expire_after))
