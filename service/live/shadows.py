"""Second detectors, which follow streams through history in order of time.

A stream's own detector has moved past its late points, so a copy of it is set back to judge them.
This shadow is kept, and while late points come in order of time it only has to catch up with each.
Shadows are a cache: they live on the front end's CPU, and are never stored.
"""

import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from colonnade.kernels.cpu.engine import CpuEngine
from colonnade.kernels.devices import free_bytes, model_bytes
from colonnade.kernels.presets import PRESETS
from colonnade.service.detect.model_slots import Budget, NoRoom
from colonnade.service.detect.pool import StreamPool, state_bytes
from colonnade.service.detect.rewind import rewind
from colonnade.service.detect.snapshot import Snapshot
from colonnade.service.live.placement import stretches
from colonnade.service.store.rows import Index, Rows, offsets_of, spans
from colonnade.service.types.points import NO_TIME
from colonnade.service.types.problems import invalid
from colonnade.service.types.settings import Settings

T = TypeVar("T")

IDLE_SECONDS = 900
_SHARE_OF_FREE = 0.25  # Of the memory, when the first shadow is made.


class Original(NamedTuple):
    """The stream that a shadow follows."""

    key: int
    version: tuple[int, int]  # It changes with the stream's model, settings or marks.
    settings: Settings


@dataclass
class _Shadow:
    original: Original
    slot: int
    head: int = NO_TIME  # The time of the last late point that it judged.
    used: float = 0.0


class Shadows:
    """One call at a time. They block."""

    def __init__(self) -> None:
        self._budget = Budget(int(_SHARE_OF_FREE * free_bytes("cpu")))
        self._pools: dict[str, StreamPool] = {}
        self._free: dict[str, list[int]] = {}
        self._resting: OrderedDict[int, _Shadow] = OrderedDict()  # By key, the latest used last.
        self._working: dict[int, _Shadow] = {}

    def room(self, model: str) -> int:
        """How many of the preset's models fit."""
        return max(self._budget.total // _bytes_of(model), 1)

    def take(self, originals: Sequence[Original]) -> Index:
        """Begin work on these streams. Returns their shadows' heads, or NO_TIME."""
        for shadow in self._working.values():  # Their work failed halfway.
            self._release(shadow)
        self._working, heads = {}, []
        for original in originals:
            if original.key not in self._resting:
                heads.append(NO_TIME)
                continue
            own = self._working[original.key] = self._resting.pop(original.key)
            heads.append(own.head if own.original.version == original.version else NO_TIME)
        return np.array(heads, np.int64)

    def start(self, original: Original, copy: Snapshot | None, timestamp: int) -> None:
        """From a copy of the stream's detector, set back to that time; or else untrained."""
        model = original.settings.model
        pool = self._pool(model)
        if shadow := self._working.pop(original.key, None):
            self._release(shadow)
        while not self._free[model]:
            self._evict(NoRoom(_bytes_of(model)))
        slot = self._free[model].pop()
        self._working[original.key] = _Shadow(original, slot)
        if copy is None:
            return self._with_room(partial(pool.open, slot, original.settings))
        copy = replace(copy, state=rewind(copy.state, timestamp))
        self._with_room(partial(pool.load, slot, copy))
        pool.reset(slot)

    def score(self, model: str, keys: Index, starts: Index, stops: Index, rows: Rows) -> None:
        """In place, for each stream the rows from `starts[i]` to `stops[i]`."""
        pool, paused = self._pool(model), rows.records["paused"]
        slots = np.array([self._working[key].slot for key in keys.tolist()], np.int32)
        for some, firsts, counts, learn in stretches(starts, stops - starts, paused):
            if not len(index := spans(firsts, counts)):
                continue
            points = rows.points(slots[some], offsets_of(counts), index)
            try:
                pool.check(points)
            except ValueError as error:
                raise invalid("value", str(error)) from None
            rows.set_scores(index, self._with_room(partial(pool.score, points, learn)))

    def put_back(self, keys: Index, heads: Index) -> None:
        now = time.monotonic()
        for key, head in zip(keys.tolist(), heads.tolist(), strict=True):
            shadow = self._resting[key] = self._working.pop(key)
            shadow.head, shadow.used = head, now
        while self._resting and now - next(iter(self._resting.values())).used > IDLE_SECONDS:
            self._release(self._resting.popitem(last=False)[1])

    def _pool(self, model: str) -> StreamPool:
        if model not in self._pools:
            engine = CpuEngine(PRESETS[model], room := self.room(model))
            self._pools[model] = StreamPool(engine, room, self._budget, _bytes_of(model))
            self._free[model] = list(range(room))[::-1]
        return self._pools[model]

    def _with_room(self, work: Callable[[], T]) -> T:
        while True:
            try:
                return work()
            except NoRoom as shortage:
                self._evict(shortage)

    def _evict(self, shortage: NoRoom) -> None:
        """A fleet's points come round in turn, so the shadow used last is needed last."""
        if not self._resting:
            raise shortage
        self._release(self._resting.popitem()[1])

    def _release(self, shadow: _Shadow) -> None:
        self._pools[model := shadow.original.settings.model].release(shadow.slot)
        self._free[model].append(shadow.slot)


def _bytes_of(model: str) -> int:
    return model_bytes(PRESETS[model], "cpu") + state_bytes(1)
