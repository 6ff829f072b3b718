"""Writes the demo streams into a running service, as a client would."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import numpy as np

from colonnade.service.alerting import events
from colonnade.service.alerting.events import Event
from colonnade.service.alerting.rules import Rule, Rules
from colonnade.service.live.core import Core
from colonnade.service.live.ids import UNKNOWN, Ids
from colonnade.service.live.submission import Submission
from colonnade.service.store.receipts import Receipt
from colonnade.service.types import clock
from colonnade.service.types.points import Fields
from colonnade.service.types.problems import Problem
from colonnade.service.web.demo import DEPLOY_MATCH, FAULT, PODS, STREAMS, demo_events, demo_points

log = logging.getLogger("colonnade")

TICK_SECONDS = 2.0
DEMO_RULES = Rules(rules=(Rule.model_validate({"match": DEPLOY_MATCH, "peers_across": ["pod"]}),))


@asynccontextmanager
async def feed_demo(core: Core) -> AsyncIterator[None]:
    feeding = core.keep_running("demo", lambda: _feed(core))
    try:
        yield
    finally:
        feeding.cancel()
        await asyncio.wait([feeding])


async def _feed(core: Core) -> None:
    log.info("feeding %d generated streams, named demo…", len(STREAMS))
    refused, recorded = set[str](), set[str]()
    while not core.stopping.is_set():
        for stream in STREAMS:
            try:
                if (
                    stream == PODS[0]
                ):  # Before their points, so that an incident can name its deploy.
                    await _record_events(core, recorded)
                await _catch_up(core, stream)
            except Problem as problem:
                if stream not in refused:
                    log.warning("cannot write %s, and will try again: %s", stream, problem.detail)
                refused.add(stream)
        await core.rest(TICK_SECONDS)


def _first_run(core: Core) -> int:
    shop = core.registry.find(list(FAULT))
    return int(core.registry.state["created"][shop[shop != UNKNOWN]].min(initial=clock.now()))


async def _record_events(core: Core, recorded: set[str]) -> None:
    def add(event: Event, db: sqlite3.Connection) -> None:
        receipt = Receipt.of(f"demo {event.text}", b"")
        if not events.made_by(db, receipt.key):  # Before a restart.
            events.insert(db, event, receipt, clock.now())

    for time, text in demo_events(clock.now() / clock.SECOND, _first_run(core) / clock.SECOND):
        if text not in recorded:
            event = Event(0, round(time * clock.SECOND), text, DEPLOY_MATCH)
            await core.follower.commit(partial(add, event))
            recorded.add(text)


async def _catch_up(core: Core, stream: str) -> None:
    registry, now = core.registry, clock.now()
    last = int(registry.progress["last_time"][registry.find([stream])[0]])
    points = demo_points(stream, *(time / clock.SECOND for time in (last, now, _first_run(core))))
    if count := len(points.timestamps):
        fields = Fields.from_matrix(points.fields, points.values) if points.fields else None
        index, plain = np.zeros(count, np.int32), points.values[:, 0].copy()
        await core.write(Submission(Ids.of([stream]), index, points.timestamps, plain, fields))
