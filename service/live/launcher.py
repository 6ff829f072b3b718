"""The thread that drives one group."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Mapping
from queue import SimpleQueue
from typing import Any, NamedTuple

from colonnade.service.types.problems import Problem
from colonnade.service.workers.group import GroupFailure
from colonnade.service.workers.proxy import PoolProxy


class _Call(NamedTuple):
    pool: PoolProxy
    work: Callable[[PoolProxy], Any]
    is_long: bool
    future: asyncio.Future[Any]


class Launcher:
    """Lives as long as its group's workers do, so no call can reach their replacements.

    Short calls go in order, and all that are waiting go before the next part of a long job.
    """

    def __init__(self, pools: Mapping[str, PoolProxy]) -> None:
        self.refusal: Problem | None = None
        self.long_jobs = 0  # Unfinished.
        self.pools = pools
        self._loop = asyncio.get_running_loop()
        self._queue: SimpleQueue[_Call | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="colonnade-launcher", daemon=True)
        self._thread.start()

    def submit(
        self, model: str, work: Callable[[PoolProxy], Any], is_long: bool
    ) -> asyncio.Future[Any]:
        """The call is in line when this returns."""
        self.check()
        call = _Call(self.pools[model], work, is_long, self._loop.create_future())
        self.long_jobs += is_long
        self._queue.put(call)
        return call.future

    def check(self) -> None:
        if self.refusal:
            raise self.refusal.again()

    def refuse(self, refusal: Problem) -> None:
        """Every call from now on, and those that are waiting. The thread then ends."""
        self.refusal = refusal
        self._queue.put(None)

    def join(self) -> None:
        self._thread.join()

    def _serve(self) -> None:
        long: deque[_Call] = deque()
        is_open = True
        while is_open or long:
            for _ in range(self._queue.qsize() or int(not long)):
                if (call := self._queue.get()) is None:
                    is_open = False
                elif call.is_long:
                    long.append(call)
                else:
                    self._run(call)
            call = None  # Or it would keep a request's columns for as long as nothing comes.
            if long:
                self._run(long.popleft())

    def _run(self, call: _Call) -> None:
        try:
            self.check()
            self._loop.call_soon_threadsafe(self._finish, call, call.work(call.pool), None)
        except Exception as error:
            failure = restarting(error) if isinstance(error, GroupFailure) else error
            self._loop.call_soon_threadsafe(self._finish, call, None, failure)

    def _finish(self, call: _Call, result: Any, error: Exception | None) -> None:
        self.long_jobs -= call.is_long
        if not call.future.cancelled():
            call.future.set_exception(error) if error else call.future.set_result(result)


def restarting(failure: Exception) -> Problem:
    return Problem(503, "restarting", f"a group was lost ({failure}); send the request again")
