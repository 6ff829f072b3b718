"""Polls the queries of the rules file, each on its own, and scores their results.

Steps fall on multiples of `every`, and a cursor on disk follows the commit of their points. So
whatever fails, a query goes on from its cursor, and steps that come twice change nothing.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import httpx
from prometheus_client import CollectorRegistry, Counter, Gauge
from pydantic import BaseModel, Field

from colonnade.service.alerting import query_cursors
from colonnade.service.alerting.alerter import Alerter
from colonnade.service.alerting.endpoints import EndpointError, client_for
from colonnade.service.alerting.incidents import format_time
from colonnade.service.alerting.rules import Rules
from colonnade.service.alerting.sections import Prometheus, Query
from colonnade.service.inputs.prometheus import query_api
from colonnade.service.inputs.prometheus.query_api import QueryError
from colonnade.service.inputs.prometheus.remote_write import RemoteWrite, describe
from colonnade.service.live.core import Core
from colonnade.service.types.clock import SECOND
from colonnade.service.types.problems import Problem
from colonnade.service.types.settings import duration_seconds

log = logging.getLogger(__name__)

MOST_STEPS = 10_000  # Prometheus refuses a range of more than 11,000.
FIRST_STEPS, WANTED_SAMPLES = 250, 100_000
CATCHING_UP_AT_ONCE = 2  # Long ranges are heavy for Prometheus.
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 60.0
OFFSET_CHECK_SECONDS = 60


class QueryStatus(BaseModel):
    name: str
    status: Literal["learning", "live", "failing"]
    error: str | None = Field(description="Of the last poll. A live one may have refused series.")
    series: int = Field(description="Results at the last step.")
    scored_until: str | None
    delay_seconds: int = Field(description="Its `delay`, or more if the server holds back longer.")


class _Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.failures = Counter(
            "colonnade_query_failures", "Polls that failed.", ["query"], registry=registry
        )
        self.lag = Gauge(
            "colonnade_query_lag_seconds",
            "For how long a query's next step has been due.",
            ["query"],
            registry=registry,
        )
        self.series = Gauge(
            "colonnade_query_series", "Results at the last step.", ["query"], registry=registry
        )


@dataclass(frozen=True)
class _Shared:
    core: Core
    remote_write: RemoteWrite
    metrics: _Metrics
    catching_up: asyncio.Semaphore


class _Poller:
    def __init__(self, shared: _Shared, query: Query, server: Prometheus) -> None:
        self.query, self.server, self._shared = query, server, shared
        self._step, self._delay = duration_seconds(query.every), duration_seconds(query.delay)
        self._began = self._done = 0  # Epoch seconds, once they are read from disk.
        self._steps, self._most_steps = FIRST_STEPS, MOST_STEPS
        self._current: frozenset[bytes] = frozenset()
        self._error: str | None = None
        self._is_failing, self._offset_due = False, 0.0
        self._failures = shared.metrics.failures.labels(query.name)
        shared.metrics.lag.labels(query.name).set_function(lambda: max(self._overdue(), 0))
        shared.metrics.series.labels(query.name).set_function(lambda: len(self._current))
        self.task = shared.core.keep_running("query", self._run)

    def status(self) -> QueryStatus:
        is_live = 0 < self._began - self._delay <= self._done + self._step
        return QueryStatus(
            name=self.query.name,
            status="failing" if self._is_failing else "live" if is_live else "learning",
            error=self._error,
            series=len(self._current),
            scored_until=format_time(self._done * SECOND) if self._began else None,
            delay_seconds=self._delay,
        )

    def _next_step(self) -> int:
        return (self._done // self._step + 1) * self._step

    def _overdue(self) -> float:
        return time.time() - self._delay - self._next_step() if self._began else 0

    async def _run(self) -> None:
        pause = FIRST_PAUSE_SECONDS
        while True:
            try:
                # A new client after each failure, so that a renewed `ca_file` is read.
                async with await asyncio.to_thread(client_for, self.server) as client:
                    while True:
                        await self._poll(client)
                        self._is_failing, pause = False, FIRST_PAUSE_SECONDS
            except Exception as error:
                if str(error) != self._error:
                    is_ours = not isinstance(error, QueryError | EndpointError | Problem)
                    log.warning("query %s: %s", self.query.name, error, exc_info=is_ours)
                self._is_failing, self._error = True, str(error)
                self._failures.inc()
                self._offset_due = 0  # The server may come back with other flags.
            await asyncio.sleep(pause)
            pause = min(2 * pause, max(self._step, 4), LONGEST_PAUSE_SECONDS)

    async def _poll(self, client: httpx.AsyncClient) -> None:
        if not self._began:
            cursor = partial(query_cursors.read, name=self.query.name)
            self._began, self._done = await self._shared.core.follower.read(cursor)
        if time.monotonic() >= self._offset_due:
            offset = await query_api.latency_offset(client, self.server, int(time.time()))
            self._delay = max(duration_seconds(self.query.delay), offset)
            self._offset_due = time.monotonic() + OFFSET_CHECK_SECONDS
        while (overdue := self._overdue()) < 0:
            await asyncio.sleep(-overdue)
        steps = min(int(overdue // self._step) + 1, self._steps)
        while True:
            try:
                async with self._shared.catching_up if steps >= FIRST_STEPS else nullcontext():
                    samples = await self._score(client, steps)
                break
            except QueryError:  # Each server reports a range that is too long in its own way.
                if steps == 1:
                    self._most_steps = MOST_STEPS  # The length was not to blame.
                    raise
                steps = self._most_steps = self._steps = steps // 2
        # The limit creeps back up, since a failure may have had another cause.
        self._most_steps = min(self._most_steps + self._most_steps // 8 + 1, MOST_STEPS)
        fitting = WANTED_SAMPLES * steps // max(samples, 1)
        self._steps = max(min(4 * self._steps, fitting, self._most_steps), 1)

    async def _score(self, client: httpx.AsyncClient, steps: int) -> int:
        """Returns how many samples these steps had."""
        query, core, first = self.query, self._shared.core, self._next_step()
        last = first + (steps - 1) * self._step
        reply = await query_api.ask(client, self.server, query, first, last)
        answer = await asyncio.to_thread(query_api.read, *reply, query, first, last, self._current)
        if (count := len(answer.samples.values)) > core.config.max_points:
            raise QueryError(f"it has over {core.config.max_points:,} results; aggregate it")
        faults = await self._shared.remote_write.ingest(lambda: answer.samples) if count else []
        await core.follower.commit(partial(query_cursors.advance, query=query, done=last))
        self._done, self._current = last, answer.current
        error, self._error = self._error, describe(faults) if faults else None
        if self._error and self._error != error:
            log.warning("query %s: %s", query.name, self._error)
        return count


class Queries:
    """Get one from `open_queries`."""

    def __init__(self, core: Core, remote_write: RemoteWrite) -> None:
        metrics = _Metrics(core.metrics.registry)
        self._shared = _Shared(core, remote_write, metrics, asyncio.Semaphore(CATCHING_UP_AT_ONCE))
        self._pollers: dict[str, _Poller] = {}

    def statuses(self) -> list[QueryStatus]:
        return [poller.status() for poller in self._pollers.values()]

    def use(self, rules: Rules) -> None:
        """Queries that are unchanged run on undisturbed."""
        wanted = {
            query.name: (query, server)
            for query in rules.queries
            if (server := query.prometheus or rules.prometheus)
        }
        for name, poller in list(self._pollers.items()):
            if wanted.get(name) != (poller.query, poller.server):
                self._pollers.pop(name).task.cancel()
                for metric in vars(self._shared.metrics).values():
                    metric.remove(name)
        self._pollers = {
            name: self._pollers.get(name) or _Poller(self._shared, *own)
            for name, own in wanted.items()
        }

    async def close(self) -> None:
        for poller in self._pollers.values():
            poller.task.cancel()
            with suppress(asyncio.CancelledError):
                await poller.task


@asynccontextmanager
async def open_queries(
    core: Core, alerter: Alerter, remote_write: RemoteWrite
) -> AsyncIterator[Queries]:
    queries = Queries(core, remote_write)
    queries.use(alerter.rules)
    alerter.on_rules.append(queries.use)
    try:
        yield queries
    finally:
        await queries.close()
