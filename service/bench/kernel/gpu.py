"""The GPU's part of `bench kernel`. Models start untrained unless a case says so, and all learn.

Times are the kernel's, by the device's clock, except in the rows that say "from the host".
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from statistics import harmonic_mean, median

import cupy
import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.devices import free_bytes, model_bytes
from colonnade.kernels.engine import Batch
from colonnade.kernels.gpu.engine import GpuEngine
from colonnade.kernels.gpu.launch import current_card
from colonnade.kernels.gpu.plan import LaunchOptions
from colonnade.kernels.presets import PRESETS
from colonnade.kernels.shape import ModelShape
from colonnade.service.bench.kernel.figures import Figure
from colonnade.service.bench.kernel.host import host
from colonnade.service.bench.kernel.inputs import (
    encode,
    even_streams,
    repeated_batch,
)
from colonnade.service.bench.kernel.resident import resident
from colonnade.service.bench.kernel.traffic import bytes_per_step
from colonnade.service.bench.memory import random_read_ceiling
from colonnade.service.bench.modes import MODES
from colonnade.service.types.points import Points

SMALL = PRESETS["small"]
MANY_STREAMS = {"small": 16_384, "default": 4096}
LIVE_STREAMS, MODE_STREAMS = 100_000, 1024
SCALING_STREAMS = (1, 4, 16, 64, 256, 1024, 4096, 16_384)
AGED_POINTS = 50_000
LIVE_LAUNCHES = 200
RUNS = 3
SCAN_BYTES = 512  # The run of memory that one pass of the kernel's scan reads.
_STEPS_AT_ONCE = 256
_SPARE_BYTES = 2 << 30


class GpuBench:
    """Each public method is a case. A card that is short of memory takes fewer streams."""

    def __init__(self, points: Points, most_streams: int | None = None) -> None:
        self._points, self._most_streams = points, most_streams
        self._encoded = cache(partial(encode, points))

    def many(self) -> Iterator[Figure]:
        ceiling = random_read_ceiling(SCAN_BYTES)
        for name, wanted in MANY_STREAMS.items():
            with self._engine(wanted, PRESETS[name]) as engine:
                streams, rate = engine.capacity, self._median_rate(engine)
                moved = bytes_per_step(engine, self._inputs(engine)[:streams])
            note = (
                f"{model_bytes(PRESETS[name], 'cuda') / 1e6:.2f} MB a model; {moved:,.0f} bytes a "
                f"step, {moved * rate / ceiling:.0%} of {ceiling / 1e9:,.0f} GB/s in random reads"
            )
            yield Figure("many", f"new {name} models", streams, rate, note)

    def lone(self) -> Iterator[Figure]:
        for name in MANY_STREAMS:
            with self._engine(1, PRESETS[name]) as engine:
                files = self._inputs(engine)[:, None]
                rates = [self._rate(engine, repeated_batch(file, 1)) for file in files]
            rate, note = harmonic_mean(rates), f"slowest {1e6 / min(rates):.2f} µs"
            yield Figure("lone", f"{name}, each file in turn", 1, rate, note)

    def live(self) -> Iterator[Figure]:
        """One step a launch, once the models have seen half of their file."""
        inputs = self._encoded(SMALL)
        half = inputs.shape[1] // 2
        with self._engine(LIVE_STREAMS) as engine:
            streams, kernel, wall = engine.capacity, [], []
            for first in range(0, half, _STEPS_AT_ONCE):
                engine.run(
                    self._batch(engine, streams, slice(first, min(first + _STEPS_AT_ONCE, half)))
                )
            for step in range(half, inputs.shape[1])[:LIVE_LAUNCHES]:
                batch = repeated_batch(inputs[:, step : step + 1], streams)
                start = time.perf_counter()
                engine.run(batch)
                wall.append(time.perf_counter() - start)
                kernel.append(engine.kernel_seconds)
        yield Figure("live", "one step a launch", streams, streams / median(kernel))
        yield Figure("live", "the same, from the host", streams, streams / median(wall))

    def aged(self) -> Iterator[Figure]:
        """Each model takes one file after another, which fills its columns."""
        steps = self._encoded(SMALL).shape[1]
        rounds = -(-AGED_POINTS // steps)
        for name, wanted in MANY_STREAMS.items():
            with self._engine(wanted, PRESETS[name]) as engine:
                streams, batch = engine.capacity, self._batch(engine, engine.capacity)
                for turn in range(rounds + 1):
                    engine.run(replace(batch, slots=np.roll(batch.slots, turn)))
                rate = len(batch.inputs) / engine.kernel_seconds
            yield Figure("aged", f"{name}, after {rounds * steps:,} points", streams, rate)

    def host(self) -> Iterator[Figure]:
        return host(self._points, self._most_streams)

    def resident(self) -> Iterator[Figure]:
        return resident(self._points, self._most_streams)

    def loads(self) -> Iterator[Figure]:
        choices = [LaunchOptions(input_loads="plain")]
        if current_card().architecture >= 90:
            choices.append(LaunchOptions(input_loads="tma"))
        for wanted in (1, MANY_STREAMS["default"]):
            for options in choices:
                with self._engine(wanted, PRESETS["default"], options) as engine:
                    what = f"{options.input_loads} input loads"
                    yield Figure("loads", what, engine.capacity, self._median_rate(engine))

    def modes(self) -> Iterator[Figure]:
        for name, shape in MODES.items():
            with self._engine(MODE_STREAMS, shape) as engine:
                rate = self._rate(engine, self._batch(engine, engine.capacity))
                note = f"{model_bytes(shape, 'cuda') / 1e6:.2f} MB a stream"
                yield Figure("modes", name, engine.capacity, rate, note)

    def scaling(self) -> Iterator[Figure]:
        with self._engine(max(SCALING_STREAMS)) as engine:
            for streams in sorted({min(count, engine.capacity) for count in SCALING_STREAMS}):
                rate = self._rate(engine, self._batch(engine, streams))
                yield Figure("scaling", "new models", streams, rate)

    @contextmanager
    def _engine(
        self, streams: int, shape: ModelShape = SMALL, options: LaunchOptions | None = None
    ) -> Iterator[GpuEngine]:
        stream_bytes = model_bytes(shape, "cuda") + 2 * self._encoded(shape)[0].nbytes
        room = max((free_bytes("cuda") - _SPARE_BYTES) // stream_bytes, 1)
        engine = GpuEngine(shape, min(streams, room, self._most_streams or room), options=options)
        try:
            engine.run(
                repeated_batch(self._inputs(engine)[:, :2], engine.capacity)
            )  # Loads the kernels.
            self._clear(engine)
            yield engine
        finally:
            engine.close()
            cupy.get_default_memory_pool().free_all_blocks()

    def _inputs(self, engine: GpuEngine) -> NDArray[np.uint32]:
        return self._encoded(engine.shape)

    def _batch(self, engine: GpuEngine, streams: int, steps: slice = slice(None)) -> Batch:
        """`repeated_batch`, made on the device: it can take gigabytes."""
        files = cupy.asarray(np.ascontiguousarray(self._inputs(engine)[:, steps]))
        rows = files[cupy.asarray(np.arange(streams) % len(files))].reshape(-1, files.shape[2])
        learn = cupy.ones(len(rows), np.bool_)
        cupy.cuda.get_current_stream().synchronize()
        return Batch(*even_streams(streams, files.shape[1]), rows, learn)

    def _median_rate(self, engine: GpuEngine) -> float:
        batch = self._batch(engine, engine.capacity)
        return median(self._rate(engine, batch) for _ in range(RUNS))

    def _rate(self, engine: GpuEngine, batch: Batch) -> float:
        self._clear(engine)
        engine.run(batch)
        return len(batch.inputs) / engine.kernel_seconds

    @staticmethod
    def _clear(engine: GpuEngine) -> None:
        for slot in range(engine.capacity):
            engine.clear(slot, slot)
