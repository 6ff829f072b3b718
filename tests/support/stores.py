"""The service's core without HTTP, for tests that start it many times."""

import numpy as np

from colonnade.service.live.config import Config
from colonnade.service.live.core import open_core
from colonnade.service.live.ids import Ids
from colonnade.service.live.submission import Submission


def opened(data, **options):
    return open_core(Config(data, "cpu", **{"models": ("small",), "max_streams": 16} | options))


async def write(core, stream, times, values):
    """`times` are epoch seconds."""
    index = np.zeros(len(times), np.int32)
    outcome = await core.write(Submission(Ids.of([stream]), index, times * 10**6, values))
    return points_of(outcome.rows)


def points_of(rows):
    names = "timestamp", "value", "anomaly_score", "raw_score"
    return list(zip(*(rows.records[name].tolist() for name in names), strict=True))
