"""Scores periods with new models, in calls that are large enough for a GPU."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.devices import free_bytes, model_bytes, open_engine
from colonnade.kernels.presets import PRESETS
from colonnade.service.backtest.periods import Integers, Period
from colonnade.service.detect.model_slots import NoRoom
from colonnade.service.detect.pool import StreamPool, state_bytes
from colonnade.service.store.rows import spans
from colonnade.service.types.points import Points, Scores
from colonnade.service.types.settings import Settings

CALL_POINTS = {"cpu": 1 << 21, "cuda": 1 << 24}
_MEMORY_SHARE = 0.4  # Of what is free. There may be two scorers, and a server beside them.
_MODELS = tuple(PRESETS)
_UNSEEN, _LEFT_OUT = -1, -2


class Scorer:
    """`settings_of` goes by handle, and gives None for a stream that is not to be scored."""

    def __init__(self, device: str, settings_of: Callable[[int], Settings | None]) -> None:
        self._device, self._settings_of = device, settings_of
        self._pools: dict[int, StreamPool] = {}  # By the place of their preset in `_MODELS`.
        self._free: dict[int, NDArray[np.bool_]] = {}  # Their slots.
        self._models, self._slots = np.zeros((2, 0), np.int32)  # By handle.

    def score(self, period: Period) -> Iterator[tuple[Period, Scores]]:
        """Some of its streams at a time."""
        try:
            self._open(period.handles)
            for model, places in self._calls(period):
                own = period.of_streams(places)
                yield own, self._score(self._pools[model], own)
        except NoRoom:
            raise ValueError(
                f"the {self._device} device has too little free memory for so many streams; "
                "try fewer series, or another device"
            ) from None

    def release(self, handles: Integers) -> None:
        """These streams have no more points."""
        handles = handles[handles < len(self._models)]
        for handle in handles[self._models[handles] >= 0].tolist():
            model, slot = int(self._models[handle]), int(self._slots[handle])
            self._pools[model].release(slot)
            self._free[model][slot], self._models[handle] = True, _LEFT_OUT

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def _open(self, handles: Integers) -> None:
        if (short := int(handles.max(initial=0)) + 1 - len(self._models)) > 0:
            self._models = np.append(self._models, np.full(short, _UNSEEN, np.int32))
            self._slots = np.append(self._slots, np.zeros(short, np.int32))
        alike: dict[int, list[int]] = defaultdict(list)  # By identity, since hashing is slow.
        new = handles[self._models[handles] == _UNSEEN].tolist()
        for handle, own in zip(new, list(map(self._settings_of, new)), strict=True):
            alike[id(own)].append(handle)
        for members in alike.values():
            if (settings := self._settings_of(members[0])) is None:
                self._models[members] = _LEFT_OUT
                continue
            pool = self._pool(model := _MODELS.index(settings.model))
            slots = np.flatnonzero(self._free[model])[: len(members)].astype(np.int32)
            if len(slots) < len(members):
                raise NoRoom(len(members) - len(slots))
            # Each point says whether it was learned from, as it does when a stream relearns.
            pool.open_many(slots, settings.model_copy(update={"learning": True}))
            self._free[model][slots] = False
            self._models[members], self._slots[members] = model, slots

    def _pool(self, model: int) -> StreamPool:
        """Slots that are not used cost only address space."""
        if model not in self._pools:
            shape, device = PRESETS[_MODELS[model]], self._device
            room = (
                _MEMORY_SHARE * free_bytes(device) / (model_bytes(shape, device) + state_bytes(1))
            )
            pool = self._pools[model] = StreamPool(open_engine(shape, device, max(int(room), 1)))
            self._free[model] = np.ones(pool.capacity, np.bool_)
        return self._pools[model]

    def _calls(self, period: Period) -> Iterator[tuple[int, Integers]]:
        """Streams with fields or pauses go apart, so that they do not slow the rest."""
        if not len(period.handles):
            return
        sizes, models = np.diff(period.offsets), self._models[period.handles]
        is_special = np.logical_or.reduceat(period.paused, period.offsets[:-1])
        if period.fields:
            entries = np.diff(period.fields.offsets[period.offsets])
            sizes, is_special = sizes + entries, is_special | (entries > 0)
        for model in self._pools:
            for chosen in (~is_special, is_special):
                if len(places := np.flatnonzero(chosen & (models == model))):
                    ends = sizes[places].cumsum()
                    calls = -(-int(ends[-1]) // CALL_POINTS[self._device])
                    cuts = ends.searchsorted(np.arange(calls + 1) * ends[-1] // calls, "right")
                    yield from ((model, places[a:b]) for a, b in pairwise(np.unique(cuts)))

    def _score(self, pool: StreamPool, period: Period) -> Scores:
        if not period.paused.any():
            return pool.score(self._points(period))
        scores, paused = Scores.missing(self._points(period)), period.paused
        edges = np.append(np.flatnonzero(paused[1:] != paused[:-1]) + 1, len(paused))
        starts, stops, learn = period.offsets[:-1].copy(), period.offsets[1:], True
        while len(left := np.flatnonzero(starts < stops)):
            if len(some := left[paused[starts[left]] != learn]):
                ends = np.minimum(edges[edges.searchsorted(starts[some], "right")], stops[some])
                stretch = period.take(some, starts[some], counts := ends - starts[some])
                rows = spans(starts[some], counts)
                entries = period.fields.take(rows)[1] if period.fields else rows[:0]
                scores.put(rows, entries, pool.score(self._points(stretch), learn))
                starts[some] = ends
            learn = not learn
        return scores

    def _points(self, period: Period) -> Points:
        slots = self._slots[period.handles]
        return Points(slots, period.offsets, period.times, period.values, period.fields)
