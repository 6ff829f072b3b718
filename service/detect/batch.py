"""Scores a batch or a table in flights, on the device that holds the streams."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect.device.host import Host
from colonnade.service.detect.device.interface import ENCODING
from colonnade.service.detect.field_layout import FieldBatch
from colonnade.service.detect.fields import Entries
from colonnade.service.detect.flights import FieldFlight, Flight, Ground, PlainFlight, TableFlight
from colonnade.service.detect.model_slots import Slots
from colonnade.service.detect.streams import Streams
from colonnade.service.types.points import Points, Scores

# A block of a table on the host, which bounds the memory that scoring it takes.
BLOCK_STREAMS, BLOCK_POINTS = 4096, 1 << 21
_CHUNKS_ARRIVING = 2


class Scoring:
    """One call, for streams that have all the models and fields that it needs."""

    def __init__(self, ground: Ground, streams: Streams, models: Slots) -> None:
        self._ground, self._streams, self._models = ground, streams, models

    def plain(self, points: Points) -> Scores:
        with self._flying():
            _fly([flight := PlainFlight(self._ground, points)])
        return flight.out

    def mixed(self, points: Points, entries: Entries) -> Scores:
        """Streams of named fields, and any plain ones beside them."""
        streams, slots, ground = self._streams, entries.slots, self._ground
        is_home, lengths = streams.are_home(points.slots), np.diff(points.offsets)
        fields, bits = streams.slots.lists.joined(slots), ground.engine.shape.input_bits
        batch = FieldBatch(points, entries, streams.keys, fields, is_home[entries.streams], bits)
        others = np.delete(np.arange(len(points.slots)), entries.streams)
        plain, plain_rows, _ = replace(points, fields=None).take(others)
        with self._flying():
            named = FieldFlight(ground, batch, self._models.lists.joined(slots))
            flights: list[Flight] = [named, PlainFlight(ground, plain)] if len(others) else [named]
            _fly(flights)

        out = named.out
        if len(batch.rows) < (rows := int(lengths[is_home].sum())):
            places = np.cumsum(is_own := np.repeat(is_home, lengths)) - 1
            out = Scores.missing(replace(plain, values=np.empty(rows)))
            out.put(places[batch.rows], slice(None), named.out)
            for flight in flights[1:]:
                out.put(places[plain_rows[is_own[plain_rows]]], slice(None), flight.out)
        if points.fields is None:
            return out
        return replace(out, contributions=batch.contributions(named.shares))

    def table(
        self, slots: NDArray[np.int32], timestamps: NDArray[np.int64], values: NDArray[Any]
    ) -> Scores:
        """Plain numbers as points × streams, all of whose streams are this rank's."""
        out, card = Scores.blank(values.shape), cast(Any, self._ground.device)
        if isinstance(card, Host):
            self._in_blocks(slots, timestamps, values, out)
            return out
        height = max(card.chunk_points // len(slots), 1)

        def send(first: int) -> Flight:
            rows = slice(first, first + height)
            own = Scores(**{name: column[rows] for name, column in out.columns().items()})
            return TableFlight(self._ground, slots, timestamps[rows], values[rows], own)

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
        height = BLOCK_POINTS // width
        for stream, row in product(range(0, len(slots), width), range(0, len(values), height)):
            block = np.s_[row : row + height, stream : stream + width]
            rows, streams = values[block].shape
            offsets, times = np.arange(streams + 1) * rows, timestamps[block].T.flatten()
            numbers = values[block].T.astype(np.float64, "C")
            scores = self.plain(Points(slots[block[1]], offsets, times, numbers.ravel()))
            for name, column in scores.columns().items():
                getattr(out, name)[block] = column.reshape(streams, rows).T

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
