"""Joins remote write, the rules and incidents to a running service."""

import asyncio
import logging
import signal
import sqlite3
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count

import numpy as np

from colonnade.service.cluster import clock
from colonnade.service.cluster.core import Core
from colonnade.service.cluster.observer import Observer, ScoredBatch
from colonnade.service.cluster.options import Options
from colonnade.service.cluster.registry import UNKNOWN
from colonnade.service.detect.settings import Settings
from colonnade.service.fleet import configure, incidents, outbox, series
from colonnade.service.fleet.configure import Applied, Configurer
from colonnade.service.fleet.courier import Courier
from colonnade.service.fleet.metrics import Metrics
from colonnade.service.fleet.receiver import RemoteWrite
from colonnade.service.fleet.router import Router
from colonnade.service.fleet.rules import Rules, RulesError
from colonnade.service.fleet.tracker import Tracker
from colonnade.service.problems import Problem
from colonnade.service.store.rows import Rows

log = logging.getLogger(__name__)

TICK_SECONDS = 1.0
TICKS_A_TIDYING = 600
DELIVERY_SECONDS = 86_400  # A notification is given up after this long.


def read_rules(options: Options) -> Rules:
    rules = Rules.load(options.rules) if options.rules else Rules()
    rules.check_models(options.models)
    return rules


class Fleet(Observer):
    """Get one from `open_fleet`."""

    def __init__(self, core: Core, rules: Rules) -> None:
        self._core, self._metrics = core, Metrics(core.metrics.registry)
        progress = core.registry.progress
        live_from = progress["last_arrival"] - rules.backfill_seconds * clock.SECOND
        live = ((progress["position"] > 0) & (progress["last_time"] >= live_from)).nonzero()[0]
        arrivals = progress["last_arrival"][live].tolist()
        heard = dict(zip(core.registry.ids_of(live), arrivals, strict=True))
        self.tracker = Tracker(self._settings_of, self._has_ended, heard, clock.now())
        self.remote_write = RemoteWrite(core, self._metrics, rules)
        self.configurer = Configurer(core)
        self._couriers: list[asyncio.Task[None]] = []
        self._reloading = asyncio.Lock()
        self._metrics.open_incidents.set_function(self.tracker.count)

    def scored(self, connection: sqlite3.Connection, batch: ScoredBatch) -> None:
        self.tracker.scored(connection, batch.ids, batch.offsets, batch.rows, batch.arrived)

    def removed(self, connection: sqlite3.Connection, ids: list[str]) -> None:
        self.tracker.removed(connection, ids, clock.now())
        self.remote_write.removed(connection, ids)

    def forget(self, ids: list[str]) -> None:
        self.remote_write.forget(ids)

    def settled(self, committed: bool) -> None:
        self.tracker.settled(committed)

    async def reload(self) -> Applied:
        if self._core.options.rules is None:
            raise Problem(409, "no_rules_file", "the server has no rules file; give it --rules")
        async with self._reloading:
            try:
                return await self.adopt(await asyncio.to_thread(read_rules, self._core.options))
            except RulesError as error:
                raise Problem(422, "bad_rules", f"{error}. The rules in force stay") from None

    async def reload_on_hangup(self) -> None:
        """SIGHUP reloads Prometheus, so its operators will send it here too."""
        if self._core.options.rules and threading.current_thread() is threading.main_thread():
            hangup = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)
            while await hangup.wait():
                hangup.clear()
                try:
                    await self.reload()
                    log.info("reloaded %s", self._core.options.rules)
                except Problem as problem:
                    log.error("%s", problem.detail)

    async def adopt(self, rules: Rules) -> Applied:
        applied = await self.configurer.apply(rules)
        await self._core.journal.commit(lambda db: self.tracker.use(db, rules, clock.now()))
        self.remote_write.router = Router(rules)
        await self.stop_couriers()
        self._metrics.pending.clear()
        receivers = {outbox.queue_of(one): (n, one) for n, one in enumerate(rules.notify, 1)}
        for number, receiver in receivers.values():
            name = f"{'webhook' if receiver.webhook else 'alertmanager'} #{number}"
            courier = Courier(self._core, self._metrics, receiver, name, rules.dashboard_url)
            self._couriers.append(asyncio.create_task(courier.run()))
        if applied.changed_streams:
            log.info("the rules changed the settings of %d streams", applied.changed_streams)
        if applied.fixed_settings:
            log.warning("only new streams take on the rules' %s", ", ".join(applied.fixed_settings))
        return applied

    async def stop_couriers(self) -> None:
        couriers, self._couriers = self._couriers, []
        for courier in couriers:
            courier.cancel()
        await asyncio.gather(*couriers, return_exceptions=True)

    def recover(self, db: sqlite3.Connection) -> None:
        for statement in (series.SCHEMA, configure.SCHEMA, *incidents.SCHEMA, *outbox.SCHEMA):
            db.execute(statement)
        self.remote_write.recover(db)
        self.configurer.recover(db)
        # An empty batch, so that the first real one does not wait for the compiler.
        self.tracker.scored(db, [], np.zeros(1, np.int64), Rows.join([]), clock.now())

    async def keep_time(self) -> None:
        journal = self._core.journal
        for tick in count():
            if self._core.problems():
                self.tracker.excuse(clock.now())
            try:
                await journal.commit(lambda db: self.tracker.tick(db, clock.now()))
                if tick % TICKS_A_TIDYING == 0:
                    await self._tidy()
            except Problem:
                pass  # The disk is full, which /readyz reports. The next tick tries again.
            except Exception:
                log.exception("cannot check for silent streams and ended incidents")
            await asyncio.sleep(TICK_SECONDS)

    async def _tidy(self) -> None:
        def prune(db: sqlite3.Connection) -> int:
            incidents.prune(db, clock.ago(self._core.options.history_age))
            return outbox.expire(db, clock.ago(DELIVERY_SECONDS))

        self.remote_write.tidy()
        if expired := await self._core.journal.commit(prune):
            self._metrics.notifications.labels("expired").inc(expired)
            log.error("gave up on %d notifications that could not be delivered for a day", expired)

    def _settings_of(self, stream: str) -> Settings:
        registry = self._core.registry
        return registry.settings[registry.numbers.get(stream, UNKNOWN)]

    def _has_ended(self, stream: str) -> bool:
        registry = self._core.registry
        return bool(registry.state["ended"][registry.numbers.get(stream, UNKNOWN)])


@asynccontextmanager
async def open_fleet(core: Core, rules: Rules) -> AsyncIterator[Fleet]:
    fleet = Fleet(core, rules)
    await core.journal.commit(fleet.recover)
    fleet.remote_write.recall_ends()
    await fleet.adopt(rules)
    core.observers.append(fleet)
    chores = [asyncio.create_task(chore()) for chore in (fleet.keep_time, fleet.reload_on_hangup)]
    try:
        yield fleet
    finally:
        for chore in chores:
            chore.cancel()
        await fleet.stop_couriers()
        await fleet.remote_write.drain()
