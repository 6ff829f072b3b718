"""Writes the demo streams into a running service, as a client would."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import numpy as np

from colonnade.service.live.core import Core
from colonnade.service.live.ids import UNKNOWN, Ids
from colonnade.service.live.submission import Submission
from colonnade.service.types import clock
from colonnade.service.types.points import Fields
from colonnade.service.types.problems import Problem
from colonnade.service.web.demo import FAULT, STREAMS, demo_points

log = logging.getLogger("colonnade")

TICK_SECONDS = 2.0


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
    refused: set[str] = set()
    while not core.stopping.is_set():
        for stream in STREAMS:
            try:
                await _catch_up(core, stream)
            except Problem as problem:
                if stream not in refused:
                    log.warning("cannot write %s, and will try again: %s", stream, problem.detail)
                refused.add(stream)
        await core.rest(TICK_SECONDS)


async def _catch_up(core: Core, stream: str) -> None:
    registry, now = core.registry, clock.now()
    last = int(registry.progress["last_time"][registry.find([stream])[0]])
    shop = registry.find(list(FAULT))
    first_run = int(registry.state["created"][shop[shop != UNKNOWN]].min(initial=now))
    points = demo_points(stream, *(time / clock.SECOND for time in (last, now, first_run)))
    if count := len(points.timestamps):
        fields = Fields.from_matrix(points.fields, points.values) if points.fields else None
        index, plain = np.zeros(count, np.int32), points.values[:, 0].copy()
        await core.write(Submission(Ids.of([stream]), index, points.timestamps, plain, fields))
