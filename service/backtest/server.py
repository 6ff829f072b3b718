"""A server's backtests: one at a time, each of its history as it is when that one's turn comes."""

import asyncio
import sqlite3
from collections.abc import AsyncGenerator

import numpy as np

from colonnade.service.alerting import events
from colonnade.service.alerting.alerter import Alerter
from colonnade.service.alerting.configure import Changes
from colonnade.service.alerting.rules import Rules
from colonnade.service.backtest.paging import Circumstances
from colonnade.service.backtest.process import PROGRESS, BacktestProcess, Job, StoredFleet
from colonnade.service.backtest.results import Budget
from colonnade.service.backtest.stored import StoredHistory
from colonnade.service.live.core import Core
from colonnade.service.store import outages
from colonnade.service.store.history import History, Window
from colonnade.service.types import clock
from colonnade.service.types.settings import Settings

# These keys of a rule have done their work before a point is stored.
_ROUTING = ("keep", "counter", "drop_labels", "merge", "quantiles")
_STOPPING = b'{"error":"the server is stopping"}\n'


async def backtest(
    core: Core,
    alerter: Alerter,
    rules: Rules,
    window: Window,
    budget: Budget | None,
    device: str,
) -> AsyncGenerator[bytes, None]:
    """The process's lines, after an empty one once the rules are accepted. Closing this ends it."""
    changes = await alerter.configurer.changes(rules)
    yield b""
    async with alerter.configurer.trying:
        history = core.store.history()  # Its files stay for as long as it is held.
        fleet = await _fleet(core, alerter, history, rules, changes, window)
        given = rules.model_dump(mode="json", exclude_defaults=True)
        process = await asyncio.to_thread(BacktestProcess)
        try:
            await asyncio.to_thread(process.send, Job(fleet, given, window.start, device, budget))
            while (line := await asyncio.to_thread(process.read)).startswith(PROGRESS):
                if core.stopping.is_set():
                    line = _STOPPING
                    break
                yield line
            yield line
        finally:
            # Not awaited: a cancelled caller could not, and a starved process is slow to end.
            asyncio.get_running_loop().run_in_executor(None, process.close)


async def _fleet(
    core: Core, alerter: Alerter, history: History, rules: Rules, changes: Changes, window: Window
) -> StoredFleet:
    registry = core.registry
    handles = registry.stored()
    handles = handles[np.argsort(registry.progress["key"][handles])]
    keys, last_times = (registry.progress[name][handles] for name in ("key", "last_time"))
    ids, present = registry.table.ids(handles), [registry.settings[h] for h in handles.tolist()]
    # A sender's clock may be ahead of ours.
    end = min(window.end, max(clock.now(), int(last_times.max(initial=0)) + 1))
    circumstances = Circumstances(
        alerter.maintenance.schedule.windows,
        await core.follower.read(_events),
        await core.read(outages.read),
    )

    def gather() -> StoredFleet:
        streams, stored = ids.tolist(), StoredHistory.of(history, keys, end)
        columns = streams, last_times, present, _changed(streams, present, changes)
        return StoredFleet(
            stored, *columns, _not_simulated(alerter.rules, rules, changes), circumstances
        )

    return await asyncio.to_thread(gather)


def _events(db: sqlite3.Connection) -> list[events.Event]:
    return events.page(db, Window(), None, events.MOST_KEPT, newest_first=False)


def _changed(streams: list[str], present: list[Settings], changes: Changes) -> list[Settings]:
    """Streams that are alike share their settings and their changes, and so the result."""
    made: dict[tuple[int, int], Settings] = {}

    def of(stream: str, settings: Settings) -> Settings:
        if (own := changes.get(stream)) is None:
            return settings
        if (kind := (id(settings), id(own))) not in made:
            made[kind] = settings.changed(own)
        return made[kind]

    return list(map(of, streams, present))


def _not_simulated(present: Rules, candidate: Rules, changes: Changes) -> list[str]:
    def uses(rules: Rules, key: str) -> list[object]:
        given = [(rule.match, rule.stream, getattr(rule, key)) for rule in rules.rules]
        return [each for each in given if each[-1] not in (None, ())]

    def queries(rules: Rules) -> set[object]:
        return {(query.name, query.expr, query.every) for query in rules.queries}

    keys = [key for key in _ROUTING if uses(present, key) != uses(candidate, key)]
    keys += ["queries"] * bool(queries(candidate) - queries(present))
    return keys + ["learning"] * any("learning" in own for own in changes.values())
