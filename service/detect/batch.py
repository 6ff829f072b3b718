"""Scores a batch or a table in flights, on the device that holds the streams."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect.device.host import Host
from colonnade.service.detect.device.interface import ENCODING
from colonnade.service.detect.field_layout import FieldBatch, first_rows
from colonnade.service.detect.fields import Entries
from colonnade.service.detect.flights import FieldFlight, Flight, Ground, PlainFlight, PlainStreams
from colonnade.service.detect.model_slots import Slots
from colonnade.service.detect.streams import Streams
from colonnade.service.types.points import Points, Scores

BLOCK_STREAMS = 4096  # Of a table, on the host.
_CHUNKS_ARRIVING = 2


class Scoring:
    """One call, for streams that have all the models and fields that it needs."""

    def __init__(self, ground: Ground, streams: Streams, models: Slots) -> None:
        self._ground, self._streams, self._models = ground, streams, models

    def plain(self, points: Points) -> Scores:
        with self._flying():
            flight = self._plain_flight(points)
            _fly([flight])
        self._note_points(points.slots, flight)
        return flight.out

    def mixed(self, points: Points, entries: Entries) -> Scores:
        """Streams of named fields, and any plain ones beside them."""
        streams, slots = self._streams, entries.slots
        fields, bits = streams.slots.lists.joined(slots), self._ground.engine.shape.input_bits
        is_home = streams.are_home(slots)
        batch = FieldBatch(entries, streams.keys, fields, is_home, points.timestamps, bits)
        others = np.delete(np.arange(len(points.slots)), entries.streams)
        plain, plain_rows, _ = replace(points, fields=None).take(others)
        with self._flying():
            named = FieldFlight(self._ground, batch, self._models.lists.joined(slots))
            flights: list[Flight] = [named, self._plain_flight(plain)] if len(others) else [named]
            _fly(flights)

        is_own = np.repeat(streams.are_home(points.slots), np.diff(points.offsets))
        out, places = named.out, np.cumsum(is_own) - 1
        if len(batch.rows) < (rows := int(np.count_nonzero(is_own))):
            out = Scores.missing(Points(plain.slots, plain.offsets, *np.zeros((2, rows), np.int64)))
            out.put(places[batch.rows], slice(None), named.out)
        if len(others):
            out.put(places[plain_rows[is_own[plain_rows]]], slice(None), flights[1].out)
            self._note_points(plain.slots, flights[1])
        if points.fields is None:
            return out
        batch.share_out(named.shares, contributions := np.zeros(len(points.fields.values)))
        return replace(out, contributions=contributions)

    def table(
        self, slots: NDArray[np.int32], timestamps: NDArray[np.int64], values: NDArray[Any]
    ) -> Scores:
        """Plain numbers as points × streams, all of whose streams are this rank's."""
        out, device = Scores.blank(values.shape), self._ground.device
        if isinstance(device, Host):
            self._in_blocks(slots, timestamps, values, out)
            return out
        height, starts = max(device.chunk_points // len(slots), 1), np.arange(len(slots))

        def send(first: int) -> Flight:
            rows = slice(first, first + height)
            counts = np.full(len(slots), len(values[rows]))
            own = Scores(**{name: column[rows] for name, column in out.columns().items()})
            streams = self._plain_streams(slots, starts, counts, starts)
            return PlainFlight(self._ground, streams, timestamps[rows], values[rows], own)

        def encode(flight: Flight) -> Flight:
            flight.encode()
            return flight

        # While the engine has one chunk, the next is encoded, the one after it is sent, and the
        # last ones are received.
        arriving: deque[Flight] = deque()
        with self._flying():
            for flight in _ahead(map(encode, _ahead(map(send, range(0, len(values), height))))):
                flight.step()
                flight.judge()
                self._note_points(slots, flight)
                arriving.append(flight)
                if len(arriving) > _CHUNKS_ARRIVING:
                    for copy in arriving[0].copies:
                        copy.result()
                    arriving.popleft()
        return out

    def _in_blocks(
        self,
        slots: NDArray[np.int32],
        timestamps: NDArray[np.int64],
        values: NDArray[Any],
        out: Scores,
    ) -> None:
        """A core wants each stream's points together, so a block is turned on its side."""
        width = min(len(slots), BLOCK_STREAMS)
        height = self._ground.device.chunk_points // width
        for stream, row in product(range(0, len(slots), width), range(0, len(values), height)):
            block = np.s_[row : row + height, stream : stream + width]
            rows, streams = values[block].shape
            offsets, times = np.arange(streams + 1) * rows, timestamps[block].T.flatten()
            numbers = values[block].T.astype(np.float64, "C")
            scores = self.plain(Points(slots[block[1]], offsets, times, numbers.ravel()))
            for name, column in scores.columns().items():
                getattr(out, name)[block] = column.reshape(streams, rows).T

    def _plain_flight(self, points: Points) -> PlainFlight:
        starts, rows = points.offsets[:-1], len(points.values)
        counts, firsts = points.offsets[1:] - starts, starts
        if self._ground.engine.shard.count > 1:
            is_home = self._streams.are_home(points.slots)
            firsts, rows = first_rows(counts, is_home), int(counts[is_home].sum())
        streams = self._plain_streams(points.slots, starts, counts, firsts)
        own = points.timestamps, points.values, Scores.blank((rows,))
        return PlainFlight(self._ground, streams, *own)

    def _plain_streams(self, slots: NDArray[np.int32], *runs: NDArray[np.int64]) -> PlainStreams:
        models = self._models.first[slots].astype(np.int32)
        return PlainStreams(slots, self._streams.slots.first[slots], models, *runs)

    def _note_points(self, slots: NDArray[np.int32], flight: Flight) -> None:
        self._streams.keys.has_points[slots[flight.offsets[1:] > flight.offsets[:-1]]] = True

    @contextmanager
    def _flying(self) -> Iterator[None]:
        try:
            with self._ground.device.queue(ENCODING):  # Its memory is reused from flight to flight.
                yield
        finally:  # After a failure too, since the buffers are about to be reused.
            self._ground.device.finish()


def _fly(flights: Sequence[Flight]) -> None:
    """Ranks wait for each other only in `step`, with a deadline. Their judges take unlike times."""
    for flight in flights:
        flight.encode()
    for flight in flights:
        flight.step()
    for flight in flights:
        flight.judge()


def _ahead(flights: Iterable[Flight]) -> Iterator[Flight]:
    """Each flight, once the next has been started too."""
    waiting: list[Flight] = []
    for flight in flights:
        yield from waiting
        waiting = [flight]
    yield from waiting
