"""A *flight* takes some of a batch's streams through a device: encode, step the models, judge."""

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.engine import Engine
from colonnade.kernels.jit import jit, plain_array
from colonnade.service.detect import field_steps, plain_steps
from colonnade.service.detect.device.interface import JUDGING, Buffer, Device
from colonnade.service.detect.device.threads import Kernel, Threads
from colonnade.service.detect.field_layout import FieldBatch
from colonnade.service.detect.field_stages import Decision
from colonnade.service.detect.intake.sample import Sample
from colonnade.service.detect.plain_steps import Given, Plain, Taken
from colonnade.service.detect.reading import Reading
from colonnade.service.detect.recall.memory import FOUND, LAG
from colonnade.service.detect.tables import Results, Searches, Steps, Tables
from colonnade.service.types.points import Points, Scores

# The rows of a plan, which has a column for each plain stream and one more. They go to a device in
# one copy, for Given, Searches and Plain.
_STARTS, _COUNTS, _RECORDS, _SLOTS, _FIELDS, _FIRST_ROWS, _OFFSETS, _JUDGED = range(8)


@dataclass(frozen=True)
class Ground:
    """What the flights of one call share."""

    device: Device
    engine: Engine
    tables: Tables
    firsts: tuple[NDArray[np.int64], NDArray[np.int64]]  # By slot: the first model and field,
    has_points: NDArray[np.bool_]  # and whether a plain stream has had a value.
    is_rehearsal: bool  # The models are left out.


class Flight:
    """It holds its buffers, so keep it until its copies have ended."""

    _judge: Kernel
    # `encode` sets these: the engine's batch, and the judge's threads and arguments.
    _models: NDArray[np.int32]
    _offsets: NDArray[np.int64]
    _threads: Threads
    _arguments: tuple[Any, ...]

    def __init__(self, ground: Ground, out: Scores) -> None:
        self._ground, self._device, self.out = ground, ground.device, out
        self.copies: list[Future[None]] = []

    def encode(self) -> None:
        raise NotImplementedError

    def step(self) -> None:
        """Every rank must call it. It waits for the others."""
        with self._device.queue(JUDGING, after=self._encoded):
            if self._ground.is_rehearsal or not self._offsets[-1]:
                self._raw_scores = self._device.zeros((int(self._offsets[-1]),), np.float64)
            else:
                batch = self._models, self._offsets, self._steps
                self._raw_scores = self._device.step(self._ground.engine, *batch)

    def judge(self) -> None:
        device = self._device
        with device.queue(JUDGING):
            if len(self._threads.offsets) > 1:
                device.judge(self._judge, self._threads, *self._arguments, self._raw_scores)
            judged = device.mark()
        for mirror, array in self._mirrors:
            self.copies += device.fetch(mirror, array, judged)

    def _make_room(self, records: Buffer, values: int, steps: int) -> None:
        """For so many values of the fields with these records, and for their results."""
        device, engine, by_series = self._device, self._ground.engine, records.shape
        self._searches = Searches(
            records,
            device.zeros(by_series, np.int64),  # A plan's last column is then a series of nothing.
            device.zeros(by_series, np.int64),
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


class PlainFlight(Flight):
    """Its points start on their way as it is made."""

    _judge = plain_steps.JUDGE

    def __init__(self, ground: Ground, points: Points) -> None:
        put, shard = ground.device.put, ground.engine.shard
        self._points = put(points.timestamps), put(points.values, np.float64)
        given = plain_array(points.slots), plain_array(points.offsets), plain_array(points.values)
        plan = _plan(*given, *ground.firsts, ground.has_points, shard.rank, shard.count)
        self._plan, self._models, loads, rows, longest = plan
        self._threads = Threads(loads, turns=-(-longest // LAG))
        super().__init__(ground, Scores.blank((rows,)))

    def encode(self) -> None:
        self._encode(1)

    def _encode(self, stride: int) -> None:
        device, self._offsets = self._device, self._plan[_OFFSETS]
        starts, counts, records, *by_stream = device.put_rows(self._plan)
        self._make_room(records, steps := int(self._offsets[-1]), steps)
        batch = Plain._make([*by_stream, device.empty((steps,), Taken.dtype)])
        self._arguments = self._ground.tables, batch, self._searches, self._results
        further = Given(starts, counts, stride, *self._points), self._steps
        device.launch(plain_steps.ENCODE, Threads(self._offsets), *self._arguments, *further)
        self._encoded = device.mark()


class TableFlight(PlainFlight):
    """Rows of a table of points × streams, on a GPU that judges them all."""

    def __init__(
        self,
        ground: Ground,
        slots: NDArray[np.int32],
        timestamps: NDArray[np.int64],
        values: NDArray[Any],
        out: Scores,
    ) -> None:
        none = np.zeros(len(slots) + 1, np.int64)
        super().__init__(ground, Points(slots, none, none[:0], np.zeros(0)))
        self._points = ground.device.put(timestamps), ground.device.put(values, np.float64)
        self._plan[[_STARTS, _FIRST_ROWS]], self._plan[_COUNTS] = np.arange(len(none)), len(values)
        self.out, self._slots = out, slots

    def encode(self) -> None:
        card: Any = self._device
        runs, stride = self._plan[[_STARTS, _COUNTS], :-1], len(self._slots)
        starts, counts = card.put_rows(np.ascontiguousarray(runs))
        steps = card.count_steps(Given(starts, counts, stride, *self._points))
        self._ground.has_points[self._slots[steps > 0]] = True
        np.cumsum(steps, out=(offsets := self._plan[_OFFSETS])[1:])
        is_long = runs[1, 0] >= LAG // 2
        self._threads = Threads(offsets, turns=-(-int(steps.max()) // LAG), is_table=is_long)
        self._encode(stride)


class FieldFlight(Flight):
    _judge = field_steps.JUDGE

    def __init__(self, ground: Ground, batch: FieldBatch, models: NDArray[np.int64]) -> None:
        super().__init__(ground, Scores.blank(batch.rows.shape))
        is_busy, layout, self._batch = batch.model_steps > 0, batch.layout, batch
        self._models = models[is_busy].astype(np.int32)
        self._offsets = np.append(0, np.cumsum(batch.model_steps[is_busy]))
        loads = np.append(batch.offsets[layout.judged], batch.offsets[-1])
        team = ground.device.team_for(len(layout.slots), batch.widest)
        self._threads = Threads(loads, team, -(-int(batch.lengths.max()) // LAG))
        self.shares = np.zeros(len(layout.values) + 1)

    def encode(self) -> None:
        device, layout, team = self._device, self._batch.layout, self._threads.team
        records = device.put(layout.fields // self._ground.engine.shard.count)
        self._make_room(records, len(layout.values), int(self._offsets[-1]))
        self._mirrors.append((shares := device.mirror(self.shares[:-1]), self.shares[:-1]))
        work = field_steps.Work(
            team,
            device.empty(layout.values.shape, Sample.dtype),
            shares,
            device.empty(layout.fields.shape, Reading.dtype),
            device.empty(layout.fields.shape, np.int64),
            device.empty(layout.slots.shape, Decision.dtype),
            device.empty(layout.slots.shape, np.int64),
        )
        batch = field_steps.Layout(*(device.put(array, array.dtype) for array in layout))
        arguments = self._ground.tables, batch, self._searches, work
        threads = Threads(self._batch.offsets, team)
        device.launch(field_steps.ENCODE, threads, *arguments, self._steps)
        self._arguments, self._encoded = (*arguments, self._results), device.mark()


@jit
def _plan(
    slots: NDArray[np.int32],
    offsets: NDArray[np.int64],
    values: NDArray[np.float64],
    model_of: NDArray[np.int64],
    field_of: NDArray[np.int64],
    has_points: NDArray[np.bool_],
    rank: int,
    ranks: int,
) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.int64], int, int]:
    """The plan and the models; and for this rank's streams, their steps, rows and most steps."""
    plan, models = np.zeros((_JUDGED + 1, len(offsets)), np.int64), np.empty(len(slots), np.int32)
    loads, judged, rows, longest = np.zeros(len(offsets), np.int64), 0, 0, 0
    for stream, slot in enumerate(slots):
        first, stop, steps = offsets[stream], offsets[stream + 1], 0
        for row in range(first, stop):
            steps += np.isfinite(values[row])
        has_points[slot] |= steps > 0
        models[stream], field = model_of[slot], field_of[slot]
        plan[_STARTS, stream], plan[_COUNTS, stream] = first, stop - first
        plan[_SLOTS, stream], plan[_FIELDS, stream], plan[_FIRST_ROWS, stream] = slot, field, -1
        plan[_OFFSETS, stream + 1] = plan[_OFFSETS, stream] + steps
        if slot % ranks == rank:
            plan[_RECORDS, stream], plan[_FIRST_ROWS, stream] = field // ranks, rows
            plan[_JUDGED, judged], loads[judged + 1] = stream, loads[judged] + steps
            judged, rows, longest = judged + 1, rows + stop - first, max(longest, steps)
    return plan, models, loads[: judged + 1], rows, longest
