"""The `host` case of `bench kernel`: from host arrays to final results, through a DetectorSet."""

import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.devices import free_bytes, model_bytes
from colonnade.kernels.presets import PRESETS
from colonnade.kernels.threads import core_count
from colonnade.service.bench.kernel.figures import Figure
from colonnade.service.detect.detector_set import DetectorSet, SetResult
from colonnade.service.detect.pool import state_bytes
from colonnade.service.detect.results import ScoredPoint
from colonnade.service.types.points import Points
from colonnade.service.types.settings import Settings

STREAMS = 32_768
RUNS = 3
_HOST_BYTES_A_POINT = 64  # A time, a value and their results.


def host(points: Points, most_streams: int | None = None) -> Iterator[Figure]:
    """Stream `s` takes file `s` modulo the number of files, each point with its own time."""
    settings, files = Settings(), len(points.slots)
    size = model_bytes(PRESETS[settings.model], "cuda") + state_bytes()
    values = points.values.reshape(files, -1).T
    times = points.timestamps.reshape(files, -1).T.astype("datetime64[us]")
    fitting = min(
        free_bytes("cuda") // 2 // size,
        free_bytes("cpu") // 2 // (_HOST_BYTES_A_POINT * len(values)),
    )
    streams = max(min(most_streams or STREAMS, STREAMS, fitting), 1)
    sources = np.arange(streams) % files
    table, table_times = (array.take(sources, axis=1) for array in (values, times))

    expected, seconds = DetectorSet(device="cpu").score(values, times), []
    for run in range(RUNS + 1):  # The first compiles.
        detectors = DetectorSet(device="cuda")
        start = time.perf_counter()
        result = detectors.score(table, table_times)
        seconds.append(time.perf_counter() - start)
        detectors.close()
        if run == RUNS:
            _require_equal(result, expected, files)
        del result
    note = f"{core_count()} cores; {size / 1e6:.2f} MB a stream; equal to the CPU's"
    yield Figure(
        "host", "values to scores, DetectorSet", streams, table.size / median(seconds[1:]), note
    )


def _require_equal(result: SetResult, expected: SetResult, files: int) -> None:
    """Every number of every stream, and the text of the first of each file."""
    sources = np.arange(len(result.streams)) % files
    for name in ScoredPoint._fields:
        if name in ("status", "reason"):
            firsts = result.streams[:files]
            same = all(
                (getattr(result[s], name) == getattr(expected[s], name)).all() for s in firsts
            )
        else:
            rows = zip(_bits(getattr(result, name)), _bits(getattr(expected, name)), strict=True)
            same = all(np.array_equal(ours, theirs[sources]) for ours, theirs in rows)
        if not same:
            raise RuntimeError(f"{name} on the GPU differs from the CPU's")


def _bits(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(f"u{array.itemsize}")
