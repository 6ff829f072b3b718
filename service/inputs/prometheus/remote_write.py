"""Takes labelled samples, as remote write brings them, through the rules to a commit."""

import asyncio
import collections
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from prometheus_client import Counter

from colonnade.service.alerting.alerter import Alerter
from colonnade.service.alerting.rules import Rules
from colonnade.service.inputs.histograms import stage
from colonnade.service.inputs.histograms.routing import Arrivals
from colonnade.service.inputs.prometheus.gathering import Gathering
from colonnade.service.inputs.prometheus.labelled import LabelledSamples, digest
from colonnade.service.inputs.prometheus.rates import OUTCOMES
from colonnade.service.inputs.prometheus.router import Fault, Router, Samples
from colonnade.service.inputs.prometheus.series import SCHEMA, Conversion, SeriesLog, SeriesTable
from colonnade.service.inputs.prometheus.turns import SampleTurns
from colonnade.service.inputs.prometheus.wire import (
    MalformedBodyError,
    OversizedBodyError,
    read_request,
)
from colonnade.service.live.core import Core
from colonnade.service.live.ids import Ids
from colonnade.service.live.observer import Observer
from colonnade.service.live.submission import MAX_STREAMS, REFUSED, Outcome
from colonnade.service.live.turns import off_loop
from colonnade.service.types import clock
from colonnade.service.types.points import Status
from colonnade.service.types.problems import RETRYABLE, Problem, quote, too_large

FAULTS_NAMED = 3
TIDYING_SECONDS = 600
_HEAVY_SERIES = 10_000  # Fewer are remembered in less than a millisecond.
_GATHERED_SAMPLES = 40_000  # More would leave the stages too few batches to overlap.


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
        self._turns, self._gathering = SampleTurns(), Gathering(self._store_together, self._room)
        self._waiting = 0  # Samples.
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

    async def drain(self) -> None:
        await self._turns.drain()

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
        `tally` takes the number of samples of each outcome.
        """
        latest = _now() + int(self._core.config.max_future * 1000)
        samples = await asyncio.to_thread(lambda: self.router.sort_out(read(), latest))
        if self._waiting > self._core.config.max_queued_points:
            raise _try_again("too many samples are waiting to be scored")
        arrivals = samples.histograms
        self._waiting += (size := len(samples.times) + len(arrivals or ()))
        try:
            store = partial(self._store, replace(samples, tally=tally))
            faults = await self._turns.run(samples.table, samples.streams, store)
            if arrivals:
                faults += await self._store_histograms(arrivals, tally)
            return faults
        finally:
            self._waiting -= size

    async def _store_histograms(
        self, arrivals: Arrivals, tally: collections.Counter[str] | None
    ) -> list[Fault]:
        async def store(derived: LabelledSamples) -> list[Fault]:
            return await self.ingest(lambda: derived, tally) if len(derived.values) else []

        try:
            faults = await self.histograms.ingest(arrivals, store)
        except Problem as problem:
            raise _try_again(problem.detail) if problem.status in RETRYABLE else problem from None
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

    async def _store(self, samples: Samples) -> list[Fault]:
        faults = await self._gathering.store(samples) if samples.tally is None else None
        return [*samples.faults, *(await self._store_alone(samples) if faults is None else faults)]

    def _room(self) -> int:
        return min(self._core.launch_points(), _GATHERED_SAMPLES)

    async def _store_together(self, requests: list[Samples]) -> list[Fault] | None:
        """Only if none would have to wait for a load or a long job, which would hold up all."""
        samples, made = await asyncio.to_thread(self._convert, requests)
        return await self._write(samples, made) if self._core.is_prompt(made.submission) else None

    async def _store_alone(self, samples: Samples) -> list[Fault]:
        """A write needs a slot for each of its streams, and a rollout can bring twice as many."""
        most, faults = min(self._core.slots(), MAX_STREAMS), []
        for part in await off_loop(len(samples.streams) > most, lambda: list(samples.parts(most))):
            faults += await self._write(*await asyncio.to_thread(self._convert, [part]))
        return faults

    async def _write(self, samples: Samples, made: Conversion) -> list[Fault]:
        core = self._core
        if made.ended:
            core.idle(made.ended)  # Their slots can go to successors in this very request.
        remember = partial(self._log.append, records=made.changed, now=_now())
        try:
            outcome = await core.write(made.submission, partial=True, attach=remember)
        except Problem as problem:
            raise _try_again(problem.detail) if problem.status in RETRYABLE else problem from None
        if made.ended:
            core.idle(made.ended)  # A stream's last point, if it was here, has undone that.
        heavy = len(made.changed.series) >= _HEAVY_SERIES or bool(outcome.refused)
        return await off_loop(heavy, self._settle, samples, made, outcome)

    def _convert(self, requests: list[Samples]) -> tuple[Samples, Conversion]:
        samples = Samples.join(requests) if len(requests) > 1 else requests[0]
        made = self._table.convert(samples, _now())
        # The ids remember their handles, which spares the event loop.
        self._core.registry.table.find(made.submission.ids)
        return samples, made

    def _settle(self, samples: Samples, made: Conversion, outcome: Outcome) -> list[Fault]:
        """Remember the series whose points were committed."""
        changed, statuses = made.changed, outcome.rows.records["status"]
        ids = made.submission.ids
        refused = [(ids[place], why.detail) for place, why in outcome.refused.items()]
        self._table.update(changed.without([name for name, _ in refused]) if refused else changed)
        self._count(samples, made, np.delete(statuses, made.owed) if len(made.owed) else statuses)
        return refused

    def _count(self, samples: Samples, made: Conversion, statuses: NDArray[np.uint8]) -> None:
        outcomes = np.bincount(made.outcomes, minlength=len(OUTCOMES)).tolist()
        points = np.bincount(statuses, minlength=REFUSED + 1).tolist()
        counts = dict(zip(OUTCOMES, outcomes, strict=True), dropped=samples.dropped)
        lost, repeated = points[REFUSED], points[Status.DUPLICATE]
        counts["point"] -= lost + repeated
        counts["refused"] += lost + samples.refused
        counts["repeated"] += repeated
        if samples.tally is not None:
            samples.tally.update(counts)
        for outcome, count in counts.items():
            if count:
                self._counters[outcome].inc(count)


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
        await remote_write.drain()


def _now() -> int:
    return clock.now() // 1000


def _try_again(detail: str) -> Problem:
    """Not 429, on which Prometheus by default drops the samples."""
    return Problem(503, "try_again", detail)


def describe(faults: list[Fault]) -> str:
    examples = {why: series for series, why in reversed(faults)}
    named = [f"{quote(series)}: {why}" for why, series in list(examples.items())[:FAULTS_NAMED]]
    return f"refused {len(faults):,} series and stored the rest. {'; '.join(named)}"
