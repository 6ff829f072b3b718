"""Takes labelled samples, as remote write brings them, through the rules to a commit."""

import asyncio
import collections
import sqlite3
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from prometheus_client import Counter

from colonnade.service.alerting.alerter import Alerter
from colonnade.service.alerting.rules import Rules
from colonnade.service.inputs.histograms import stage
from colonnade.service.inputs.histograms.routing import Arrivals
from colonnade.service.inputs.prometheus.labelled import LabelledSamples, digest
from colonnade.service.inputs.prometheus.rates import OUTCOMES, Floats, Integers
from colonnade.service.inputs.prometheus.router import Fault, Router, Samples
from colonnade.service.inputs.prometheus.series import SCHEMA, Conversion, SeriesLog, SeriesTable
from colonnade.service.inputs.prometheus.wire import (
    MalformedBodyError,
    OversizedBodyError,
    read_request,
)
from colonnade.service.live.core import Core
from colonnade.service.live.ids import Ids
from colonnade.service.live.observer import Observer
from colonnade.service.live.submission import MAX_STREAMS, REFUSED, Submission
from colonnade.service.store import rows
from colonnade.service.types import clock
from colonnade.service.types.brief import pick
from colonnade.service.types.points import Status
from colonnade.service.types.problems import RETRYABLE, Problem, quote, too_large

FAULTS_NAMED = 3
TIDYING_SECONDS = 600


class RemoteWrite(Observer):
    def __init__(self, core: Core, rules: Rules) -> None:
        self.use(rules)
        self._core = core
        samples = Counter(
            "colonnade_remote_write_samples",
            "Samples received by remote write, by what became of them.",
            ["outcome"],
            registry=core.metrics.registry,
        )
        # All exist from the start, or their first increase would not be seen.
        self._counters = {outcome: samples.labels(outcome) for outcome in (*OUTCOMES, "dropped")}
        self._table, self._log = SeriesTable(), SeriesLog()
        self._waiting = 0  # Samples, of histograms too.
        self.histograms = stage.Histograms(core)

    def use(self, rules: Rules) -> None:
        self.router = Router(rules)

    def recover(self, db: sqlite3.Connection) -> None:
        for statement in SCHEMA:
            db.execute(statement)
        db.execute(stage.SCHEMA)
        self._table.update(self._log.compact(db, _now()))

    def recall_ends(self) -> None:
        """After `recover`. Or pods that are gone would count against the pool again."""
        registry, ends = self._core.registry, self._table.ends()
        if not ends:
            return
        stored = registry.stored()
        last_times = registry.progress["last_time"][stored].tolist()
        self._core.idle(
            Ids.of(
                stream
                for stream, last_time in zip(registry.ids_of(stored), last_times, strict=True)
                if (end := ends.get(digest(stream))) and last_time <= end * 1000
            )
        )

    def removed(self, connection: sqlite3.Connection, ids: list[str]) -> None:
        self._log.erase(connection, self._table.members(ids), _now())

    def forget(self, ids: list[str]) -> None:
        self._table.remove(ids)

    def purge(self, connection: sqlite3.Connection) -> None:
        self._log.compact(connection, _now())

    async def keep_tidy(self) -> None:
        while True:
            await asyncio.to_thread(self._table.forget_idle, _now())
            await asyncio.sleep(TIDYING_SECONDS)

    async def receive(self, body: bytes, version: int = 1) -> tuple[int, int]:
        """Store all that can be stored, and then raise a Problem if anything was refused.

        Returns how many samples and native histograms it held.
        """
        sizes = 0, 0

        def read() -> LabelledSamples:
            nonlocal sizes
            request = self._read(body, version)
            sizes = len(request.values), len(request.histograms)
            return request

        if faults := await self.ingest(read):
            raise Problem(400, "refused_series", describe(faults))
        return sizes

    async def ingest(
        self, read: Callable[[], LabelledSamples], tally: collections.Counter[str] | None = None
    ) -> list[Fault]:
        """Commit the points that samples of any source make, and return what was refused.

        `read` is called in a thread. After a Problem with status 503, the same may be sent again.
        `tally` takes the numbers of samples that were `dropped` and `refused`.
        """
        core = self._core
        latest = _now() + int(core.config.max_future * 1000)

        def sort_out() -> tuple[Samples, list[_Request]]:
            samples = replace(self.router.sort_out(read(), latest), tally=tally)
            # A write needs a slot for each of its streams, and a rollout can bring twice as many.
            requests = list(map(_Request.of, samples.parts(min(core.slots(), MAX_STREAMS))))
            for request in requests:
                core.registry.table.find(request.ids)  # Remembered, which spares the event loop.
            return samples, requests

        samples, requests = await asyncio.to_thread(sort_out)
        if self._waiting > core.config.max_queued_points:
            raise _try_again("too many samples are waiting to be scored")
        faults, arrivals = list(samples.faults), samples.histograms
        self._waiting += (size := len(samples.times) + len(arrivals or ()))
        try:
            for request in requests:
                refused = (await core.write(request, convert=self._convert)).refused
                faults += [(request.ids[place], why.detail) for place, why in refused.items()]
            if arrivals:
                faults += await self._store_histograms(arrivals, tally)
            return faults
        except Problem as problem:
            raise _try_again(problem.detail) if problem.status in RETRYABLE else problem from None
        finally:
            self._waiting -= size

    async def _store_histograms(
        self, arrivals: Arrivals, tally: collections.Counter[str] | None
    ) -> list[Fault]:
        async def store(derived: LabelledSamples) -> list[Fault]:
            return await self.ingest(lambda: derived, tally) if len(derived.values) else []

        faults = await self.histograms.ingest(arrivals, store)
        self._counters["absorbed"].inc(len(arrivals))
        return faults

    def _read(self, body: bytes, version: int) -> LabelledSamples:
        config = self._core.config
        try:
            return read_request(body, config.max_body_bytes, config.max_points, version)
        except MalformedBodyError as error:
            raise Problem(400, "malformed", str(error)) from None
        except OversizedBodyError as error:
            raise too_large(str(error)) from None

    def _convert(self, requests: Sequence["_Request"]) -> "_Rates":
        parts = [request.samples for request in requests]
        made = self._table.convert(parts, _now())
        return _Rates(parts, made, self._table, self._log, self._counters)


@dataclass(frozen=True, kw_only=True)
class _Request(Submission):
    """Samples, as they wait in line for their streams."""

    samples: Samples

    @classmethod
    def of(cls, samples: Samples) -> Self:
        index = pick(samples.streams, samples.owners)
        return cls(samples.ids, index, samples.times, samples.values, samples=samples)


@dataclass(frozen=True)
class _Rates:
    """The points of a batch of requests, and what follows from their commit."""

    parts: list[Samples]
    made: Conversion
    table: SeriesTable
    log: SeriesLog
    counters: dict[str, Counter]

    @property
    def points(self) -> tuple[rows.Index, Integers, Floats]:
        return self.made.streams, self.made.timestamps, self.made.values

    @property
    def ended(self) -> rows.Index:
        return self.made.ended

    def save(self, db: sqlite3.Connection) -> None:
        self.log.append(db, self.made.changed, _now())

    def remember(self, statuses: NDArray[np.uint8], refused: Collection[int]) -> None:
        """Streams are refused only when a request goes alone."""
        changed, lost = self.made.changed, [self.parts[0].ids[place] for place in refused]
        self.table.update(changed.without(lost) if lost else changed)
        owed = self.made.owed
        points = rows.tally(np.delete(statuses, owed), REFUSED + 1).tolist()
        left_out, repeated = points[REFUSED], points[Status.DUPLICATE]
        outcomes = rows.tally(self.made.outcomes, len(OUTCOMES)).tolist()
        counts = collections.Counter(dict(zip(OUTCOMES, outcomes, strict=True)))
        counts.update(point=-left_out - repeated, repeated=repeated)
        for part in self.parts:
            own = {"dropped": part.dropped, "refused": part.refused + left_out}
            counts.update(own)
            if part.tally is not None:
                part.tally.update(own)
        for outcome, count in counts.items():
            if count:
                self.counters[outcome].inc(count)


@asynccontextmanager
async def open_remote_write(core: Core, alerter: Alerter) -> AsyncIterator[RemoteWrite]:
    remote_write = RemoteWrite(core, alerter.rules)
    await core.journal.commit(remote_write.recover)
    remote_write.recall_ends()
    core.observers += [remote_write, remote_write.histograms]
    alerter.on_rules.append(remote_write.use)
    tidying = core.keep_running("forget_series", remote_write.keep_tidy)
    forgetting = core.keep_running("forget_histograms", remote_write.histograms.keep_tidy)
    try:
        yield remote_write
    finally:
        forgetting.cancel()
        tidying.cancel()


def _now() -> int:
    return clock.now() // 1000


def _try_again(detail: str) -> Problem:
    """Not 429, on which Prometheus by default drops the samples."""
    return Problem(503, "try_again", detail)


def describe(faults: list[Fault]) -> str:
    examples = {why: series for series, why in reversed(faults)}
    named = [f"{quote(series)}: {why}" for why, series in list(examples.items())[:FAULTS_NAMED]]
    return f"refused {len(faults):,} series and stored the rest. {'; '.join(named)}"
