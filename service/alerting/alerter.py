"""Joins the rules and incidents to a running service."""

import asyncio
import logging
import signal
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from colonnade.service.alerting import erasure, events, groups, incidents, outbox
from colonnade.service.alerting.configure import Applied, Configurer
from colonnade.service.alerting.delivery import Sender
from colonnade.service.alerting.endpoints import EndpointError, client_for, read_token
from colonnade.service.alerting.maintenance import Maintenance
from colonnade.service.alerting.metrics import AlertMetrics
from colonnade.service.alerting.responses import Responses
from colonnade.service.alerting.rules import Rules, RulesError
from colonnade.service.alerting.tracker import Tracker, create_tables
from colonnade.service.live.core import Core
from colonnade.service.live.log_events import Start, Tick
from colonnade.service.store.rows import Index
from colonnade.service.types import clock
from colonnade.service.types.problems import Problem

log = logging.getLogger(__name__)

TICK_SECONDS = 1.0
TIDYING_SECONDS = 600
STALL_SECONDS = 10.0  # So long without a tick, the process was stopped or starved.
DELIVERY_SECONDS = 86_400  # A notification is given up after this long.


def read_rules(file: Path | None, models: Sequence[str]) -> Rules:
    rules = Rules.load(file) if file else Rules()
    rules.check_models(models)
    for place, endpoint in rules.endpoints().items():
        try:
            client_for(endpoint)
            # A query reads its own at once, but a receiver not until there is trouble.
            if endpoint in rules.notify and endpoint.credentials_file:
                read_token(endpoint.credentials_file)
        except EndpointError as error:
            raise RulesError(f"{file}: {place}: {error}") from None
    return rules


class Alerter:
    """Get one from `open_alerter`."""

    def __init__(self, core: Core, rules: Rules, rules_file: Path | None) -> None:
        self.rules, self.rules_file = rules, rules_file
        self.on_rules: list[Callable[[Rules], None]] = []  # Told of each change of the rules.
        self._core, self._metrics = core, AlertMetrics(core.metrics.registry)
        self.tracker = Tracker(core.registry.table, clock.now(), core.store.history)
        self.configurer, self.responses = Configurer(core), Responses(core, self.tracker)
        core.streams.marks_of = self.responses.marks_of
        self.maintenance = Maintenance(core, partial(setattr, self.tracker, "schedule"))
        self._senders: list[asyncio.Task[None]] = []
        self._reloading = asyncio.Lock()
        self._metrics.open_incidents.set_function(self.tracker.count)

    def open_incidents(self, handles: Index) -> Index:
        """The id of each stream's, or 0. Any thread may ask this and the next."""
        of_kind = partial(self.tracker.watchlist.open_incidents, handles)
        return np.asarray(np.maximum.reduce([*map(of_kind, incidents.KINDS)]))

    def muted(self, handles: Index) -> NDArray[np.bool_]:
        """By its setting, or by a maintenance window."""
        registry = self._core.registry
        muted = np.array([registry.settings[h].mute for h in handles.tolist()], np.bool_)
        if (moment := self.maintenance.schedule.at(clock.now())).mask:
            muted |= np.array(moment.mutes(registry.ids_of(handles)), np.bool_)
        return muted

    async def reload(self) -> Applied:
        if self.rules_file is None:
            raise Problem(409, "no_rules_file", "the server has no rules file; give it --rules")
        async with self._reloading:
            try:
                models = self._core.config.models
                return await self.adopt(
                    await asyncio.to_thread(read_rules, self.rules_file, models)
                )
            except RulesError as error:
                raise Problem(422, "bad_rules", f"{error}. The rules in force stay") from None

    async def reload_on_hangup(self) -> None:
        """SIGHUP reloads Prometheus, so its operators will send it here too."""
        if self.rules_file and threading.current_thread() is threading.main_thread():
            hangup = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)
            while await hangup.wait():
                hangup.clear()
                try:
                    await self.reload()
                    log.info("reloaded %s", self.rules_file)
                except Problem as problem:
                    log.error("%s", problem.detail)

    async def adopt(self, rules: Rules) -> Applied:
        applied = await self.configurer.apply(rules)
        await self._core.follower.commit(lambda db: self.tracker.use(db, rules, clock.now()))
        self.rules = rules
        for listener in self.on_rules:
            listener(rules)
        await self.stop_senders()
        self._metrics.pending.clear()
        receivers = {outbox.queue_of(one): (n, one) for n, one in enumerate(rules.notify, 1)}
        for number, receiver in receivers.values():
            name = f"{'webhook' if receiver.webhook else 'alertmanager'} #{number}"
            link, current = rules.dashboard_url, self.tracker.current
            sender = Sender(self._core, self._metrics, receiver, name, link, current)
            self._senders.append(self._core.keep_running("notify", sender.run))
        if applied.changed_streams:
            log.info("the rules changed the settings of %d streams", applied.changed_streams)
        if applied.fixed_settings:
            log.warning("only new streams take on the rules' %s", ", ".join(applied.fixed_settings))
        return applied

    async def stop_senders(self) -> None:
        senders, self._senders = self._senders, []
        for sender in senders:
            sender.cancel()
        await asyncio.gather(*senders, return_exceptions=True)

    def recover(self, start: Start, db: sqlite3.Connection) -> None:
        create_tables(db)
        self.tracker.resume(db, start, self.rules)

    async def keep_time(self) -> None:
        """Ticks take their place among the batches, so they say the same however late they are."""
        core, since, last = self._core, 0, time.monotonic()
        while True:
            # While points cannot get in, no stream is to blame for silence.
            if core.problems() or time.monotonic() - last > STALL_SECONDS:
                since = clock.now()
            last = time.monotonic()
            if not core.follower.failure:  # Or they would pile up.
                core.follower.offer(0, Tick(clock.now(), since))
            await asyncio.sleep(TICK_SECONDS)

    async def keep_tidy(self) -> None:
        while True:
            with suppress(Problem):  # The disk is full, which /readyz reports.
                await self._tidy()
            await asyncio.sleep(TIDYING_SECONDS)

    async def _tidy(self) -> None:
        def prune(db: sqlite3.Connection) -> int:
            for table in (incidents.TABLE, groups.TABLE):
                incidents.prune(db, table, clock.ago(self._core.config.history_age))
            events.prune(db, clock.ago(self._core.config.history_age))
            return outbox.expire(db, clock.ago(DELIVERY_SECONDS))

        if expired := await self._core.follower.commit(prune):
            self._metrics.notifications.labels("expired").inc(expired)
            log.error("gave up on %d notifications that could not be delivered for a day", expired)
        await self.maintenance.prune()


@asynccontextmanager
async def open_alerter(core: Core, rules: Rules, file: Path | None) -> AsyncIterator[Alerter]:
    alerter = Alerter(core, rules, file)
    await core.journal.commit(alerter.configurer.recover)
    await alerter.maintenance.recover()
    await core.follower.commit(partial(alerter.recover, core.follower.take_start()))
    core.eraser.is_undelivered, core.eraser.redact = erasure.is_undelivered, erasure.redact
    await alerter.adopt(rules)
    chores = [
        core.keep_running("track_incidents", partial(core.follower.run, alerter.tracker)),
        core.keep_running("keep_time", alerter.keep_time),
        core.keep_running("prune_incidents", alerter.keep_tidy),
        core.keep_running("reload_on_hangup", alerter.reload_on_hangup),
    ]
    try:
        yield alerter
    finally:
        for chore in chores:
            chore.cancel()
        await alerter.stop_senders()
