"""The `resident` case of `bench kernel`: a worker's calls, for streams that stay on their GPU."""

import time
from collections.abc import Iterator
from statistics import median

import numpy as np

from colonnade.kernels.devices import free_bytes, model_bytes, open_engine
from colonnade.kernels.presets import PRESETS
from colonnade.service.bench.kernel.figures import Figure
from colonnade.service.detect.pool import StreamPool, state_bytes
from colonnade.service.types.points import Fields, Points
from colonnade.service.types.settings import Settings

FIELDS = 10
CALLS = 9
_AGEING_CALLS, _AGEING_POINTS = 6, 20  # They take the streams past their warm-up.
_LOADS = ((100_000, 1), (4000, 250), (1, 1), (1, 250))  # Values in a row, and rows in a call.


def resident(points: Points, most_streams: int | None = None) -> Iterator[Figure]:
    """Field `f` takes file `f` modulo the number of files, and each value counts as a step."""
    settings = Settings()
    shape, files = PRESETS[settings.model], points.values.reshape(len(points.slots), -1)
    fitting = free_bytes("cuda") // 2 // (model_bytes(shape, "cuda") + state_bytes())
    for width in (1, FIELDS):
        for values, rows in _LOADS:
            streams = max(min(min(values, fitting) // width, most_streams or values), 1)
            pool = StreamPool(open_engine(shape, "cuda", streams * width), streams)
            pool.open_many(slots := np.arange(streams, dtype=np.int32), settings)
            sources, seconds, done = np.arange(streams * width).reshape(streams, 1, width), [], 0
            for count in [_AGEING_POINTS] * _AGEING_CALLS + [rows] * CALLS:
                ages, done = np.arange(done, done + count), done + count
                table = files[sources % len(files), ages[:, None] % files.shape[1]]
                table, times = table.reshape(-1, width), np.tile(ages * 300_000_000, streams)
                fields = Fields.from_matrix(list(map(str, range(width))), table)
                columns = times, table[:, 0].copy(), fields if width > 1 else None
                batch = Points(slots, np.arange(streams + 1) * count, *columns)
                start = time.perf_counter()
                pool.score(batch)
                seconds.append(time.perf_counter() - start)
            pool.close()
            call = median(seconds[-CALLS:])
            what = f"{rows} a call, {'plain' if width == 1 else f'of {width} fields'}"
            rate = streams * width * rows / call
            yield Figure("resident", what, streams, rate, f"{1e3 * call:.1f} ms a call")
