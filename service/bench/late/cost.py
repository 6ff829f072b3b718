"""The processor time that a fleet's points take, in order and out of order."""

import time
from collections.abc import Iterator

import numpy as np

from colonnade.service.bench.late.streams import DISORDERS, IN_ORDER, START, Index
from colonnade.service.live.core import Core
from colonnade.service.live.ids import Ids
from colonnade.service.live.submission import Submission
from colonnade.service.types.clock import SECOND

PAST, SETTLING, TIMED, STEP = 600, 40, 160, 10
ORDERS = IN_ORDER, "jitter", "lagging sender", "backlog"


def _requests(name: str, streams: int) -> Iterator[Index]:
    """Each has one row of every stream. A stream's rows come in an order of its own."""
    random, rows = np.random.default_rng(0), np.arange(PAST, PAST + SETTLING + TIMED)
    yield from np.stack([np.concatenate(DISORDERS[name](random, rows)) for _ in range(streams)]).T


async def measure(core: Core, name: str, streams: int) -> tuple[float, float]:
    """Microseconds for each stream's first points, in all, and then for each point."""
    ids, index = Ids.of([f"{name} {number}" for number in range(streams)]), np.arange(streams)
    random, spent = np.random.default_rng(0), []
    past = [np.full(streams, row) for row in range(PAST)]
    batches = [np.stack(past[first : first + 10]) for first in range(0, PAST, 10)]
    for rows in [*batches, *(each[None] for each in _requests(name, streams))]:
        times, values = (START + STEP * rows.ravel()) * SECOND, random.normal(100, 1, rows.size)
        began = time.process_time()
        await core.write(Submission(ids, np.tile(index, len(rows)), times, values))
        spent.append(1e6 * (time.process_time() - began) / streams)
    return sum(spent[-TIMED - SETTLING : -TIMED]), sum(spent[-TIMED:]) / TIMED
