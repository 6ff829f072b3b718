"""Stores small requests together, since each costs far more Python than its samples do."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import numpy as np

from colonnade.kernels.threads import core_count
from colonnade.service.inputs.prometheus.router import Fault, Samples
from colonnade.service.live.ids import Ids

# None says that nothing was stored, and that each request must go alone.
Store = Callable[[list[Samples]], Awaitable[list[Fault] | None]]

# One is converted, one scored and one committed, and requests gather behind them. With few cores
# the stages could not overlap, so fewer and larger batches do better.
AT_ONCE = min(max(core_count() // 2, 1), 3)


class _Request(NamedTuple):
    samples: Samples
    faults: asyncio.Future[list[Fault] | None]


class Gathering:
    """The requests that it has at one time must share no stream."""

    def __init__(self, store: Store, room: Callable[[], int]) -> None:
        """`room` gives the most samples that may go together."""
        self._store, self._room = store, room
        self._waiting: deque[_Request] = deque()
        self._under_way: set[asyncio.Task[None]] = set()

    async def store(self, samples: Samples) -> list[Fault] | None:
        if len(samples.times) > self._room():
            return None
        request = _Request(samples, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self._start()
        return await asyncio.shield(request.faults)

    def _start(self) -> None:
        while self._waiting and len(self._under_way) < AT_ONCE:
            task = asyncio.create_task(self._carry_out(self._take()))
            self._under_way.add(task)
            task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._under_way.remove(task)
        self._start()

    def _take(self) -> list[_Request]:
        """The oldest, and as many after it as fit. New rules bring a new table."""
        taken = [self._waiting.popleft()]
        table, room = taken[0].samples.table, self._room() - len(taken[0].samples.times)
        while self._waiting and self._waiting[0].samples.table is table:
            if (room := room - len(self._waiting[0].samples.times)) < 0:
                break
            taken.append(self._waiting.popleft())
        return taken

    async def _carry_out(self, requests: list[_Request]) -> None:
        try:
            faults = await self._store([request.samples for request in requests])
        except Exception as error:
            if len(requests) == 1:
                return requests[0].faults.set_exception(error)
            faults = None  # So that only the one at fault fails.
        table = requests[0].samples.table
        streams = table.find(Ids.of(stream for stream, _ in faults)) if faults else None
        for samples, future in requests:
            if faults is None or streams is None:
                future.set_result(faults)
            else:
                own = np.flatnonzero(np.isin(streams, samples.streams))
                future.set_result([faults[place] for place in own])
