"""Scores plain streams on a GPU, so that only times and values go up and results come down.

The streams' state goes up before a call's first chunk and comes back after its last. While the
engine has one chunk, the next is encoded, the one after it sent, and the last ones received.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect.device import steps
from colonnade.service.detect.device.program import DeviceProgram
from colonnade.service.detect.device.tiles import tiled_shape
from colonnade.service.detect.field import Field
from colonnade.service.detect.intake.sample import Sample
from colonnade.service.detect.reading import Reading
from colonnade.service.detect.recall.memory import FOUND, LAG
from colonnade.service.types.points import Scores

if TYPE_CHECKING:
    from colonnade.service.detect.device.card import Buffer, Card

IN_PLACE_STREAMS = 4096  # So few fit in the caches, and gain nothing from local memory.

_ENCODING, _JUDGING = range(2)  # The card's queues.
_CHUNKS_ARRIVING = 2


@dataclass(frozen=True)
class Chunk:
    """Flat, stream `i` has `counts[i]` elements, `stride` apart from `starts[i]`."""

    timestamps: NDArray[np.int64]
    values: NDArray[Any]
    out: Scores  # Of the same shape.
    starts: NDArray[np.int64]
    counts: NDArray[np.int64]
    stride: int


class DeviceScoring:
    """One call. `engine` is a GpuEngine on that card, and `models` has a slot for each stream."""

    def __init__(
        self,
        card: "Card",
        engine: Any,
        program: DeviceProgram,
        slots: NDArray[np.int32],
        models: NDArray[np.int32],
    ) -> None:
        self.card, self.engine, self.program, self.models = card, engine, program, models
        in_order = (np.diff(slots) == 1).all()
        self._own = slice(slots[0], slots[-1] + 1) if in_order else slots
        self._copies: list[Future[None]] = []

    def run(self, chunks: Sequence[Chunk]) -> None:
        try:
            with self.card.queue(_ENCODING):  # Its memory is then reused from chunk to chunk.
                self._run(chunks)
        finally:  # After a failure too, since the buffers are about to be reused.
            wait(self._copies)
            self.card.finish()

    def _run(self, chunks: Sequence[Chunk]) -> None:
        card, program = self.card, self.program
        # As bare numbers, which NumPy copies far faster than records.
        states = program.states.view(np.float64).reshape(len(program.states), -1)
        numbers, options = states[self._own], program.options[self._own]
        self.states = card.empty((len(numbers),), program.states.dtype)
        flat = self.states.viewed(numbers.shape, np.float64)
        sending = self.upload(numbers, flat)
        self.options, self.zones = self.put(options), self.put(program.zones)
        is_tiled = len(numbers) > IN_PLACE_STREAMS
        self.judge = steps.judge_tiled if is_tiled else steps.judge_in_place
        self.tiles = card.empty(tiled_shape(Field.dtype, len(numbers) * is_tiled), np.int64)
        self.readings = card.empty((1,), Reading.dtype)

        arriving: deque[_Flight] = deque()
        sent = _ahead(_Flight(self, chunk) for chunk in chunks)
        _await(sending)
        if is_tiled:
            card.launch(steps.fill_tiles, len(numbers), self.states, self.tiles)
        for flight in _ahead(flight.encode() for flight in sent):
            arriving.append(flight.judge())
            if len(arriving) > _CHUNKS_ARRIVING:
                _await(arriving[0].copies)
                arriving.popleft()
        with card.queue(_JUDGING):
            if is_tiled:
                card.launch(steps.empty_tiles, len(numbers), self.states, self.tiles)
            ended = card.mark()
        _await(self.download(flat, numbers, ended))
        _await(self._copies)
        if not isinstance(self._own, slice):
            states[self._own] = numbers

    def upload(self, source: NDArray[Any], target: "Buffer") -> list[Future[None]]:
        self._copies += (copies := self.card.upload(source, target))
        return copies

    def download(self, source: "Buffer", target: NDArray[Any], after: Any) -> list[Future[None]]:
        self._copies += (copies := self.card.download(source, target, after))
        return copies

    def put(self, array: NDArray[Any]) -> "Buffer":
        return self.card.put(np.ascontiguousarray(array))


class _Flight:
    """One chunk's buffers, from its upload to its download."""

    def __init__(self, call: DeviceScoring, chunk: Chunk) -> None:
        self._call, self._chunk, size = call, chunk, (chunk.values.size,)
        self._timestamps = call.card.empty(size, np.int64)
        self._values = call.card.empty(size, np.float64)
        self.copies = call.upload(chunk.timestamps, self._timestamps)
        self.copies += call.upload(chunk.values, self._values)

    def encode(self) -> "_Flight":
        call, card, chunk = self._call, self._call.card, self._chunk
        streams, runs = len(chunk.starts), call.put(np.stack([chunk.starts, chunk.counts], 1))
        counts = card.empty((streams,), np.int64)
        _await(self.copies)
        card.launch(steps.count_steps, streams, runs, chunk.stride, self._values, counts)
        self._offsets = np.concatenate([[0], np.cumsum(card.get(counts))])
        size, turns = (int(self._offsets[-1]),), -(-int(chunk.counts.max()) // LAG)
        self._inputs = card.zeros((*size, call.engine.shape.input_words), np.uint32)
        self._learn = card.empty(size, np.bool_)
        self._recalled = card.empty(size, np.float64), card.empty(size, np.bool_)
        self._found = card.empty(size, FOUND)
        self._bounds = card.empty((turns + 1, streams), np.int64)
        samples = card.empty(self._values.shape, Sample.dtype)
        points = (runs, chunk.stride, self._bounds, self._timestamps, self._values, samples)
        self._arguments: tuple[Buffer | int, ...] = (call.states, call.options, *points)
        further = (call.put(self._offsets), call.zones, self._inputs, self._learn, *self._recalled)
        card.launch(steps.encode, streams, *self._arguments, *further)
        self._encoded = card.mark()
        return self

    def judge(self) -> "_Flight":
        call, card = self._call, self._call.card
        columns = [column for column in vars(self._chunk.out).values() if column is not None]
        self._results = [card.empty(self._values.shape, column.dtype) for column in columns]
        with card.queue(_JUDGING, after=self._encoded):
            rows = (self._inputs.array(), self._learn.array())
            activity = call.engine.run_on_device(call.models, self._offsets, *rows)
            self._raw_score = card.wrap(activity.raw_score)
            further = (call.tiles, call.readings, self._found, self._raw_score, *self._results)
            for turn in range(self._bounds.shape[0] - 1):
                card.recall(call.states, self._bounds, turn, *self._recalled, self._found)
                card.launch(call.judge, len(call.models), *self._arguments, turn, *further)
            judged = card.mark()
        for result, column in zip(self._results, columns, strict=True):
            self.copies += call.download(result, column, judged)
        return self


def _ahead(flights: Iterable[_Flight]) -> Iterator[_Flight]:
    """Each flight, once the next has been started too."""
    waiting: list[_Flight] = []
    for flight in flights:
        yield from waiting
        waiting = [flight]
    yield from waiting


def _await(copies: list[Future[None]]) -> None:
    for copy in copies:
        copy.result()
