"""A *flight* takes some of a batch's streams through a device: encode, step the models, judge."""

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.engine import Engine
from colonnade.service.detect import field_steps, plain_steps
from colonnade.service.detect.device.interface import JUDGING, Buffer, Device
from colonnade.service.detect.device.threads import Kernel
from colonnade.service.detect.field_layout import FieldBatch
from colonnade.service.detect.intake.sample import Sample
from colonnade.service.detect.plain_steps import Given, Plain, Taken
from colonnade.service.detect.reading import Reading
from colonnade.service.detect.recall.memory import FOUND, LAG
from colonnade.service.detect.tables import Results, Searches, Steps, Tables
from colonnade.service.types.points import Scores


@dataclass(frozen=True)
class Ground:
    """What the flights of one call share."""

    device: Device
    engine: Engine
    tables: Tables
    is_rehearsal: bool  # The models are left out.


class Flight:
    """It holds its buffers, so keep it until its copies have ended."""

    _judge: Kernel
    _is_table = False
    # `encode` sets these: the engine's batch, the judge's work by thread, and its arguments.
    _models: NDArray[np.int32]
    offsets: NDArray[np.int64]
    _loads: NDArray[np.int64]
    _longest: int
    _arguments: tuple[Any, ...]

    def __init__(self, ground: Ground, out: Scores) -> None:
        self._ground, self._device, self.out = ground, ground.device, out
        self.copies: list[Future[None]] = []

    def encode(self) -> None:
        raise NotImplementedError

    def step(self) -> None:
        """Every rank must call it. It waits for the others."""
        with self._device.queue(JUDGING, after=self._encoded):
            if self._ground.is_rehearsal or not self.offsets[-1]:
                self._raw_scores = self._device.zeros((int(self.offsets[-1]),), np.float64)
            else:
                batch = self._models, self.offsets, self._steps
                self._raw_scores = self._device.step(self._ground.engine, *batch)

    def judge(self) -> None:
        device, turns = self._device, -(-self._longest // LAG)
        with device.queue(JUDGING):
            if len(self._loads) > 1:
                arguments = *self._arguments, self._raw_scores
                device.judge(self._judge, self._loads, turns, self._is_table, *arguments)
            judged = device.mark()
        for mirror, array in self._mirrors:
            self.copies += device.fetch(mirror, array, judged)

    def _make_room(self, fields: NDArray[np.int64], values: int, steps: int) -> None:
        """For so many values of these fields, and for their results."""
        device, engine, by_series = self._device, self._ground.engine, (len(fields),)
        self._searches = Searches(
            device.put(fields // engine.shard.count),
            device.empty(by_series, np.int64),
            device.empty(by_series, np.int64),
            device.empty((values,), np.float64),
            device.empty((values,), np.bool_),
            device.empty((values,), FOUND),
        )
        inputs = device.zeros((steps + 1, engine.shape.input_words), np.uint32)
        self._steps = Steps(inputs, device.empty((steps,), np.bool_))
        self._mirrors = [(device.mirror(array), array) for array in self.out.columns().values()]
        columns: Any = [mirror for mirror, _ in self._mirrors]
        self._results = Results(columns.pop(2), tuple(columns))
        self._encoded: Any = None


@dataclass(frozen=True)
class PlainStreams:
    """Arrays with an element for each stream. `Given` and `Plain` say what they hold."""

    slots: NDArray[np.int32]
    fields: NDArray[np.int64]
    models: NDArray[np.int32]
    starts: NDArray[np.int64]
    counts: NDArray[np.int64]
    first_rows: NDArray[np.int64]


class PlainFlight(Flight):
    """Its points start on their way as it is made. Those of a table are points × streams."""

    _judge = plain_steps.JUDGE

    def __init__(
        self,
        ground: Ground,
        streams: PlainStreams,
        timestamps: NDArray[np.int64],
        values: NDArray[Any],
        out: Scores,
    ) -> None:
        super().__init__(ground, out)
        put, stride = ground.device.put, values.shape[1] if values.ndim > 1 else 1
        self._streams, self._models = streams, streams.models
        self._is_table = values.ndim > 1 and len(values) >= LAG // 2
        points = put(timestamps), put(values, np.float64)
        self._given = Given(put(streams.starts), put(streams.counts), stride, *points)

    def encode(self) -> None:
        device, streams, tables = self._device, self._streams, self._ground.tables
        self.offsets = offsets = np.zeros(len(streams.slots) + 1, np.int64)
        np.cumsum(streams.counts, out=offsets[1:])
        counts = device.empty(streams.slots.shape, np.int64)
        device.launch(plain_steps.COUNT, offsets, self._given, counts)
        np.cumsum(counts := device.get(counts), out=offsets[1:])
        steps, judged = int(offsets[-1]), np.flatnonzero(streams.first_rows >= 0)
        self._loads, self._longest = np.append(offsets[judged], steps), int(counts.max())
        self._make_room(streams.fields, steps, steps)
        by_stream = streams.slots, streams.fields, streams.first_rows, offsets, judged
        batch = Plain._make([*map(device.put, by_stream), device.empty((steps,), Taken.dtype)])
        self._arguments = tables, batch, self._searches, self._results
        device.launch(plain_steps.ENCODE, offsets, *self._arguments, self._given, self._steps)
        self._encoded = device.mark()


class FieldFlight(Flight):
    _judge = field_steps.JUDGE

    def __init__(self, ground: Ground, batch: FieldBatch, models: NDArray[np.int64]) -> None:
        super().__init__(ground, Scores.blank(batch.rows.shape))
        is_busy, layout = batch.model_steps > 0, batch.layout
        self._models = models[is_busy].astype(np.int32)
        self.offsets = np.append(0, np.cumsum(batch.model_steps[is_busy]))
        self._loads = np.append(batch.offsets[layout.judged], batch.offsets[-1])
        self._longest, self._batch = int(batch.lengths.max()), batch
        self.shares = np.empty(len(layout.values))

    def encode(self) -> None:
        device, layout = self._device, self._batch.layout
        self._make_room(layout.fields, len(layout.values), int(self.offsets[-1]))
        shares: Buffer = device.mirror(self.shares)
        self._mirrors.append((shares, self.shares))
        work = field_steps.Work(
            device.empty(layout.values.shape, Sample.dtype),
            shares,
            device.empty(layout.fields.shape, Reading.dtype),
            device.empty(layout.fields.shape, np.int64),
            device.empty(layout.slots.shape, np.int64),
        )
        batch = field_steps.Layout(*(device.put(array, array.dtype) for array in layout))
        arguments = self._ground.tables, batch, self._searches, work
        device.launch(field_steps.ENCODE, self._batch.offsets, *arguments, self._steps)
        self._arguments, self._encoded = (*arguments, self._results), device.mark()
