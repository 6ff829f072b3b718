"""Reads every stored file once a day, so that damage is known before the file is needed."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterable

from colonnade.service.live.config import DAY
from colonnade.service.live.registry import Registry
from colonnade.service.live.snapshots import Snapshots
from colonnade.service.store import catalog
from colonnade.service.store.errors import StoreError
from colonnade.service.store.segments import Loss
from colonnade.service.store.store import Store

log = logging.getLogger("colonnade")

FIRST_PASS_SECONDS = 30.0  # After the start, which has other reading to do.
_TIME_SHARE = 0.02
_PAUSE = 1.0
_SNAPSHOTS_AT_ONCE = 16


class Scrubber:
    """A stream whose snapshot or replay is damaged gets a new snapshot from its loaded model.

    If it is not loaded, the attempt marks it as damaged.
    """

    def __init__(self, registry: Registry, store: Store, snapshots: Snapshots) -> None:
        self._registry, self._store, self._snapshots = registry, store, snapshots
        self._next_pass = time.monotonic() + FIRST_PASS_SECONDS
        self._segments: deque[int] = deque()  # Ids, since a segment would keep its file on disk.
        self._keys: list[int] = []
        self._known: list[Loss] = []

    async def scrub(self) -> float:
        """Returns the seconds until it should run again."""
        began, history = time.monotonic(), self._store.history(whole=True)
        await self._rescue_models()
        if self._segments:
            number = self._segments.popleft()
            for segment in (each for each in history.segments.all if each.id == number):
                await asyncio.to_thread(segment.read_all)
        elif self._keys:
            keys = self._keys[-_SNAPSHOTS_AT_ONCE:]
            del self._keys[-_SNAPSHOTS_AT_ONCE:]
            await self.check_snapshots(keys)
        elif began >= self._next_pass:
            self._next_pass = began + DAY
            self._segments += [segment.id for segment in history.segments.all]
            self._keys = self._registry.progress["key"][self._registry.stored()].tolist()
        else:
            return _PAUSE
        return min((time.monotonic() - began) / _TIME_SHARE, 10 * _PAUSE)

    async def check_snapshots(self, keys: list[int]) -> None:
        async def names() -> dict[int, str]:
            return await self._store.journal.read(lambda db: catalog.snapshots_of(db, keys))

        def check(names: dict[int, str]) -> Iterable[tuple[int, str, StoreError]]:
            for key, name in names.items():
                try:
                    self._store.snapshots.read(name)
                except StoreError as error:
                    yield key, name, error

        for key, name, error in await asyncio.to_thread(list, check(await names())):
            if (await names()).get(key) == name:  # Otherwise a newer one has replaced it.
                log.error("a stream is at risk, since %s", error)
                self._snapshots.overdue.add(key)

    async def _rescue_models(self) -> None:
        registry, history = self._registry, self._store.history(whole=True)
        found = [loss for segment in history.segments.all if (loss := segment.loss)]
        if list(map(id, found)) == list(map(id, self._known)):
            return
        self._known, stored, losses = found, registry.stored(), self._store.losses()
        stored = stored[losses.affect(registry.progress["key"][stored])]
        keys, covered = registry.progress["key"][stored], registry.state["covered"][stored]
        pairs = zip(keys.tolist(), covered.tolist(), strict=True)
        at_risk = (key for key, position in pairs if losses.last_position(key) >= position)
        wanted = await asyncio.to_thread(set, at_risk)
        self._snapshots.overdue |= wanted
